fn main() -> std::process::ExitCode {
    raddle::command::main()
}
