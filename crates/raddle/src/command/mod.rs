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
mod signals;
mod tune;

use std::ffi::OsString;
use std::sync::OnceLock;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::error::{Error, ErrorKind, Result};
use crate::pipeline;
use arguments::Command;

static LAUNCHER: OnceLock<Vec<OsString>> = OnceLock::new();

/// Says how to start the command again, if it is not this process's own program.
pub fn set_launcher(words: Vec<OsString>) {
    LAUNCHER.set(words).ok();
}

fn launcher() -> Result<Vec<OsString>> {
    let own = || Ok(vec![std::env::current_exe().map_err(Error::refused)?.into()]);
    LAUNCHER.get().cloned().map_or_else(own, Ok)
}

/// Gives the exit status. The first argument is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = Command::parse_from(arguments);
    console::start_log();
    std::panic::set_hook(Box::new(console::report_panic));
    // A worker's compilers must stay in its group, which the tuner ends.
    let is_worker = matches!(command, Command::Trials(_));
    let work = || pipeline::guarded(|| execute(command));
    let Err(error) = (if is_worker { work() } else { signals::tidily(work) }) else { return 0 };
    match error.kind() {
        ErrorKind::Internal => console::tell(format_args!(
            "error: internal fault: {error}\nThis is a bug in raddle. Please report it, with the \
             program and the command."
        )),
        _ if error.to_string().starts_with("error:") => console::tell(&error),
        _ => console::tell(format_args!("error: {error}")),
    }
    match error.kind() {
        ErrorKind::Usage => 2,
        ErrorKind::Differs => 3,
        ErrorKind::Missing => 4,
        ErrorKind::Internal => 5,
        _ => 1,
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Show(arguments) => show::show(&arguments),
        Command::Build(arguments) => build::build(&arguments),
        Command::Tune(arguments) => {
            arguments.end_with_caller.then(signals::end_with_caller);
            tune::tune(&arguments)
        }
        Command::Records(arguments) => records::records(&arguments),
        Command::Trials(arguments) => tune::trials(arguments),
        Command::DelegatedTrials => tune::delegated_trials(),
        Command::Completions { shell } => completions(shell),
        Command::Doctor => doctor::doctor(),
        Command::Cache { clear } => doctor::cache(clear),
    }
}

fn completions(shell: Shell) -> Result<()> {
    // The generator offers hidden commands too.
    let (all, mut script) = (Command::command(), Vec::new());
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("raddle").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    clap_complete::generate(shell, &mut command, "raddle", &mut script);
    console::print(String::from_utf8_lossy(&script))
}
