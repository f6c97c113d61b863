name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        include:
          - {os: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {os: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {os: macos-15, target: aarch64-apple-darwin}
          - {os: macos-15, target: x86_64-apple-darwin}
    runs-on: ${{ matrix.os }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: |
          rustup toolchain install 1.100 --profile minimal --target "$TARGET"
          cargo +1.100 build --release --locked --target "$TARGET"
      - name: Check that it is static and runs from an empty folder
        if: matrix.target != 'x86_64-apple-darwin'
        run: |
          binary=$PWD/target/$TARGET/release/bootfit
          if [ "$RUNNER_OS" = Linux ]; then file "$binary" | grep -E 'static(-pie|ally) linked'; fi
          cd "$(mktemp -d)" && "$binary" analyze --sample --out report
      - run: |
          mkdir package
          cp "target/$TARGET/release/bootfit" LICENSE README.md package/
          ln -s bootfit package/kubectl-bootfit
          tar -C package -czf "bootfit-$GITHUB_REF_NAME-$TARGET.tar.gz" .
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: bootfit-*.tar.gz
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum bootfit-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes bootfit-*.tar.gz SHA256SUMS
