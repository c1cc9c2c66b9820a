fn main() -> std::process::ExitCode {
    kollector::cli::main()
}
