//! The `raddle` command. It reads flags and prints: the work is done by `raddle-driver`,
//! `raddle-tune` and the crates below them.

mod arguments;
mod bench;
mod build;
mod console;
mod csl;
mod doctor;
mod run;
mod shared;
mod show;
mod signals;
mod tune;

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use raddle_driver::{ErrorKind, Result, guarded};
pub use raddle_ir::Spelling;
use raddle_ir::{Flag, Message};

use arguments::Command;

/// The words that start the command again, if it is not this process's own program.
type Launcher = Option<Vec<OsString>>;

/// Gives the exit status. The first argument is the program's name.
pub fn main(
    arguments: impl IntoIterator<Item = OsString>,
    launcher: Launcher,
    spelling: Spelling,
) -> u8 {
    let command =
        Command::try_parse_from(arguments).unwrap_or_else(|error| respell(error, spelling).exit());
    console::start_log();
    std::panic::set_hook(Box::new(console::report_panic));
    // A worker's compilers must stay in its group, which the tuner ends.
    let is_worker = matches!(command, Command::Trials { .. });
    let work = || guarded(|| execute(command, launcher));
    let Err(error) = (if is_worker { work() } else { signals::tidily(work) }) else { return 0 };
    let message = error.message().spelled(spelling);
    match error.kind() {
        ErrorKind::Internal => console::tell(format_args!(
            "error: internal fault: {message}\nThis is a bug in raddle. Please report it, with the \
             program and the command."
        )),
        _ => console::tell(format_args!("error: {message}")),
    }
    match error.kind() {
        ErrorKind::Usage => 2,
        ErrorKind::Differs => 3,
        ErrorKind::Missing => 4,
        ErrorKind::Internal => 5,
        _ => 1,
    }
}

/// Names the option whose value is out of range as its caller knows it.
fn respell(mut error: clap::Error, spelling: Spelling) -> clap::Error {
    let named = error.get(ContextKind::InvalidArg).map_or(String::new(), ToString::to_string);
    for flag in ["dim", "jobs"].map(|name| Message::from(Flag::Bare(name))) {
        if let Some(value) = named.strip_prefix(&format!("{flag} ")) {
            let spelled = format!("{} {value}", flag.spelled(spelling));
            error.insert(ContextKind::InvalidArg, ContextValue::String(spelled));
        }
    }
    error
}

fn execute(command: Command, launcher: Launcher) -> Result<()> {
    match command {
        Command::Run(run) if let Some(arch) = csl::chosen(&run.shared) => csl::run(&run, arch),
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Show(arguments) => show::show(&arguments),
        Command::Build(own) if let Some(arch) = csl::chosen(&own.shared) => csl::build(&own, arch),
        Command::Build(arguments) if arguments.mpi => build::distributed(&arguments),
        Command::Build(arguments) => build::build(&arguments),
        Command::Tune(arguments) => tune::tune(&arguments, launcher),
        Command::Records(arguments) => tune::records(&arguments, launcher),
        Command::Trials { runner, code, folder } => {
            raddle_tune::worker::serve(runner, code, folder);
            Ok(())
        }
        Command::DelegatedTrials => tune::delegated_trials(launcher),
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
