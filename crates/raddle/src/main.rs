fn main() -> std::process::ExitCode {
    raddle::command::main(std::env::args_os()).into()
}
