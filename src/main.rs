fn main() -> std::process::ExitCode {
    bootfit::cli::main()
}
