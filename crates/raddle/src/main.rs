use raddle::command::{self, Spelling};

fn main() -> std::process::ExitCode {
    command::main(std::env::args_os(), None, Spelling::Flags).into()
}
