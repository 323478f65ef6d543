//! The `rowtide` command.

fn main() -> std::process::ExitCode {
    rowtide::cli::main()
}
