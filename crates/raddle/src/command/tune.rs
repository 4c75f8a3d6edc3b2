//! `raddle tune` and `raddle records`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum, value_parser};
use raddle_driver::{Error, ErrorKind, Result, counted, files, processors};
use raddle_tune::records::{Store, Verdict};
use raddle_tune::search::Method;
use raddle_tune::workers::Workers;
use raddle_tune::{Aim, Plan, Session, Watch, audit, delegate};
use serde_json::json;

use super::console::{self, Bar, print};
use super::shared::Shared;
use super::{Launcher, signals};

const DEFAULT_DB: &str = "raddle.db";
const MAX_SECONDS: f64 = 1e8;

#[derive(Args)]
pub struct Tune {
    /// How long to search for, such as 90s, 5m or 2h [default: 60s, unless --trials is given]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    budget: Option<Duration>,
    /// Stop once the database holds so many trials of this program and space
    #[arg(long, value_name = "N")]
    trials: Option<usize>,
    /// One of XTC's spaces, such as tile_oo, tile_goto or prt:PPRPRP [default: the rules' choices]
    #[arg(long, value_name = "NAME")]
    strategy: Option<String>,
    /// The most vectors in a strategy's unrolled loops; negative for no limit
    #[arg(long, value_name = "N", default_value_t = 256, allow_negative_numbers = true)]
    max_unroll: i64,
    #[arg(long, value_name = "HOW", ignore_case = true, default_value = "guided")]
    search: Search,
    /// Try the samples in column X of this CSV file
    #[arg(long, value_name = "FILE", conflicts_with = "search")]
    replay: Option<PathBuf>,
    /// How long to time each trial; with 0, trials are only checked and no winner is chosen
    #[arg(long, value_name = "S", default_value = "0.03", value_parser = duration)]
    seconds: Duration,
    /// Write the trials with XTC's columns
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Draw the best time against the trials
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    delegate: Option<PathBuf>,
    #[arg(long, hide = true)]
    end_with_caller: bool,
    #[command(flatten)]
    processes: Processes,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Search {
    /// Changes to the best samples, ranked by a learned cost model
    Guided,
    Random,
    /// In order
    Exhaustive,
}

/// The processes that run trials.
#[derive(Args)]
pub struct Processes {
    /// How many trials to compile and check at once [default: one for each processor]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// The time limit of one trial [default: 60s; for `tune`, 10s and 20 runs of the program]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// Keep the trials' compiled code in this folder, and use what is there
    #[arg(long, value_name = "DIR")]
    keep_code: Option<PathBuf>,
}

impl Processes {
    fn workers(&self, launcher: Launcher, runner: Option<&str>) -> Result<Workers> {
        let own = || std::env::current_exe().map(|path| vec![path.into()]);
        let mut command =
            launcher.map_or_else(own, Ok).map_err(|cause| Error::refused(cause.to_string()))?;
        command.push("trials".into());
        command.extend(runner.map(|line| format!("--runner={line}").into()));
        command.push("--".into());
        let count = self.jobs.map_or_else(processors, usize::from);
        let mut workers = Workers::new(count, command, self.keep_code.as_deref())?;
        workers.limit = self.timeout;
        Ok(workers)
    }
}

#[derive(Args)]
pub struct Records {
    /// The database
    #[arg(long, value_name = "FILE", default_value = DEFAULT_DB, global = true)]
    db: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Print a line for each workload
    #[command(after_help = "Example:
  raddle records list")]
    List,
    /// Replay, verify, run and compare every record
    #[command(after_help = "Example:
  raddle records validate")]
    Validate {
        /// Start at the record with this number
        #[arg(long, value_name = "N", default_value_t = 1)]
        from: i64,
        #[command(flatten)]
        running: Running,
    },
    /// Print the records as JSON lines
    #[command(after_help = "Example:
  raddle records export --kept > winners.jsonl")]
    Export {
        /// Only the winners, which are all that --db uses
        #[arg(long)]
        kept: bool,
    },
    /// Check JSON lines, and add them all or none
    #[command(after_help = "Example:
  raddle records import winners.jsonl --db other.db")]
    Import {
        /// [default: the standard input]
        file: Option<PathBuf>,
        #[command(flatten)]
        running: Running,
    },
}

#[derive(Args)]
pub struct Running {
    /// A command that runs the program whose path is added to it
    #[arg(long, value_name = "COMMAND")]
    runner: Option<String>,
    #[command(flatten)]
    processes: Processes,
}

pub fn tune(arguments: &Tune, launcher: Launcher) -> Result<()> {
    let Tune { shared, seconds, trials, csv, plot, .. } = arguments;
    arguments.end_with_caller.then(signals::end_with_caller);
    let mut options = shared.options()?;
    if !options.state.is_empty() {
        return Err(Error::usage("a program with state cannot be tuned; leave out --state"));
    }
    let (db, runner) = (options.db.take().unwrap_or(DEFAULT_DB.into()), options.runner.clone());
    let compiler = options.compiler;
    let plan = Plan {
        aim: Aim::take(&mut options)?,
        strategy: arguments.strategy.clone(),
        most_unrolled: if arguments.max_unroll < 0 { i64::MAX } else { arguments.max_unroll },
        method: match arguments.search {
            Search::Guided => Method::Guided,
            Search::Random => Method::Random,
            Search::Exhaustive => Method::Exhaustive,
        },
        replay: arguments.replay.clone(),
        wants_csv: csv.is_some(),
        seconds: *seconds,
    };
    let pipeline = shared.open(options)?;
    shared.require_all_or_none(&pipeline.source)?;
    pipeline.machine.runner()?;
    // A report must not fail after the search, or replace another of its files.
    let mut protected = shared.protected(&pipeline.source);
    protected.push((db.clone(), "the database"));
    protected.extend(plan.replay.clone().map(|path| (path, "the file of --replay")));
    for path in [csv, plot].into_iter().flatten() {
        files::require_writable(path, &protected)?;
        protected.push((path.clone(), "the file of --csv"));
    }
    let is_emulated = pipeline.machine.is_emulated();
    let mut session = Session::new(pipeline, Store::create(&db)?, &plan)?;
    if is_emulated {
        console::tell("warning: the times are the emulator's, which say nothing of real speed");
    }

    let mut workers = arguments.processes.workers(launcher, runner.as_deref())?;
    (workers.delegate, workers.compiler) = (arguments.delegate.clone(), compiler);
    let mut watch = Watch::new(Bar::new(), &db);
    watch.uses_cc = compiler == Some(raddle_driver::Compiler::Cc);
    let summary = session.search(&mut workers, &mut watch, arguments.budget, *trials)?;
    let counts = BTreeMap::from(Verdict::ALL.map(|each| (each.to_string(), watch.count(each))));
    let (wrong, faults) = (watch.count(Verdict::Wrong), { watch }.faults);
    if !arguments.json {
        print(summary)?;
    }
    if session.trials() == 0 && *trials != Some(0) {
        let advice = "give a longer --budget or --timeout";
        return Err(Error::refused(format!("no trial was made, so nothing is tuned; {advice}")));
    }
    plot.iter().try_for_each(|path| files::write(path, session.plot().as_bytes()))?;
    csv.iter().try_for_each(|path| files::write(path, &session.csv()?))?;
    let winners = (!seconds.is_zero()).then(|| session.keep_winners()).transpose()?;
    if arguments.json {
        let [start, tuned] = [0, 1].map(|n| winners.as_ref().map(|(_, times)| times[n]));
        console::print_json(&json!({ "verdicts": counts, "start_ms": start, "tuned_ms": tuned }))?;
    } else if let Some((table, _)) = winners {
        print(table)?;
    }
    if wrong > 0 {
        let message =
            format!("{} gave a wrong result; see {}", counted(wrong, "trial"), faults.display());
        return Err(Error::new(ErrorKind::Differs, message));
    }
    Ok(())
}

pub fn records(Records { db, action }: &Records, launcher: Launcher) -> Result<()> {
    let workers = |own: &Running| own.processes.workers(launcher, own.runner.as_deref());
    match action {
        Action::List => print(audit::list(&Store::open(db)?)?),
        Action::Validate { from, running } => {
            let (store, watch) = (Store::open(db)?, Watch::new(Bar::new(), db));
            let (summary, outcome) = audit::validate(&store, *from, &workers(running)?, watch)?;
            print(summary).and(outcome)
        }
        Action::Export { kept } => {
            let store = Store::open_damaged(db)?;
            let mut wanted = store.salvage()?.into_iter().filter(|each| each.kept || !kept);
            wanted.try_for_each(|record| console::print_json(&record.to_json()))?;
            store.sound().map(drop)
        }
        Action::Import { file, running } => {
            print(audit::import(db, file.as_deref(), &workers(running)?)?)
        }
    }
}

pub fn delegated_trials(launcher: Launcher) -> Result<()> {
    let workers =
        Processes { jobs: Some(1), timeout: None, keep_code: None }.workers(launcher, None)?;
    delegate::serve(workers).map_err(|cause| Error::refused(cause.to_string()))
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.to_lowercase();
    let units = [("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = units
        .into_iter()
        .find_map(|(name, unit)| Some(text.strip_suffix(name)?.trim().parse::<f64>().ok()? * unit));
    let seconds = seconds.filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a time such as 30ms, 90s, 5m or 2h")
}
