//! The `raddle` command.

mod arguments;
mod bench;
mod build;
mod console;
mod csl;
mod doctor;
mod gpu;
mod mpi;
mod records;
mod run;
mod session;
mod show;
mod tune;

use std::process::ExitCode;

use clap::Parser;

use crate::error::{ErrorKind, Result};
use crate::pipeline;
use arguments::Command;

pub fn main() -> ExitCode {
    let command = Command::parse();
    console::start_log();
    std::panic::set_hook(Box::new(console::report_panic));
    let Err(error) = pipeline::guarded(|| execute(command)) else { return ExitCode::SUCCESS };
    match error.kind() {
        ErrorKind::Internal => console::tell(format_args!(
            "error: internal fault: {error}\nThis is a bug in raddle. Please report it, with the \
             program and the command."
        )),
        _ if error.to_string().starts_with("error:") => console::tell(&error),
        _ => console::tell(format_args!("error: {error}")),
    }
    ExitCode::from(error.kind().exit_status())
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Show(arguments) => show::show(&arguments),
        Command::Build(arguments) => build::build(&arguments),
        Command::Tune(arguments) => tune::tune(&arguments),
        Command::Records(arguments) => records::records(&arguments),
        Command::Trials(arguments) => tune::trials(arguments),
        Command::Doctor => doctor::doctor(),
        Command::Cache { clear } => doctor::cache(clear),
    }
}
