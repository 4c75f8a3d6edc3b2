use raddle::command::{self, Spelling};

#[global_allocator]
static ALLOCATOR: raddle_runtime::Allocator = raddle_runtime::Allocator;

fn main() -> std::process::ExitCode {
    command::main(std::env::args_os(), None, Spelling::Flags).into()
}
