fn main() -> std::process::ExitCode {
    pi_loop_cli::pi_loop()
}
