# From the repository's root: docker build -f deploy/Dockerfile -t bootfit .
FROM rust:1.100-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY queries queries
COPY sample-data sample-data
RUN cargo build --release --locked

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/release/bootfit /usr/local/bin/bootfit
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/bootfit"]
