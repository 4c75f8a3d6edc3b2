//! The command lines of `tune` and `records`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum, value_parser};
use raddle_toolchain::Cache;
use raddle_tune::workers::Workers;

use crate::command::arguments::Shared;
use crate::error::{Error, ErrorKind, Result};
use crate::files;
use crate::source::Source;

pub const DEFAULT_DB: &str = "raddle.db";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_SECONDS: f64 = 1e8;

#[derive(Args)]
pub struct Tune {
    /// How long to search for, such as 90s, 5m or 2h [default: 60s, unless --trials is given]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub budget: Option<Duration>,
    /// Stop once the database holds so many trials of this program and space
    #[arg(long, value_name = "N")]
    pub trials: Option<usize>,
    /// One of XTC's spaces, such as tile_oo, tile_goto or prt:PPRPRP [default: the rules' choices]
    #[arg(long, value_name = "NAME")]
    pub strategy: Option<String>,
    /// The most vectors in a strategy's unrolled loops; negative for no limit
    #[arg(long, value_name = "N", default_value_t = 256, allow_negative_numbers = true)]
    pub max_unroll: i64,
    #[arg(long, value_name = "HOW", ignore_case = true, default_value = "guided")]
    pub search: Search,
    /// Try the samples in column X of this CSV file
    #[arg(long, value_name = "FILE", conflicts_with = "search")]
    pub replay: Option<PathBuf>,
    /// How long to time each trial; with 0, trials are only checked and no winner is chosen
    #[arg(long, value_name = "S", default_value = "0.03", value_parser = duration)]
    pub seconds: Duration,
    /// Write the trials with XTC's columns
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,
    /// Draw the best time against the trials
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[arg(long, hide = true)]
    pub delegate: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub end_with_caller: bool,
    #[command(flatten)]
    pub processes: Processes,
    #[command(flatten)]
    pub shared: Shared,
}

impl Tune {
    /// Refuses the reports that would fail after the search, or replace another of its files.
    pub fn require_writable(&self, db: &Path, source: &Source) -> Result<()> {
        let mut precious = self.shared.precious(source);
        precious.push((db.to_owned(), "the database"));
        precious.extend(self.replay.clone().map(|path| (path, "the file of --replay")));
        for path in [&self.csv, &self.plot].into_iter().flatten() {
            files::require_writable(path, &precious)?;
            precious.push((path.clone(), "the file of --csv"));
        }
        Ok(())
    }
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
    pub timeout: Option<Duration>,
    /// Keep the trials' compiled code in this folder, and use what is there
    #[arg(long, value_name = "DIR")]
    pub keep_code: Option<PathBuf>,
}

impl Processes {
    /// One, with the defaults.
    pub const SINGLE: Processes = Processes { jobs: Some(1), timeout: None, keep_code: None };

    pub fn workers(&self, runner: Option<&str>) -> Result<Workers> {
        let flag =
            |name: &str, value: &std::ffi::OsStr| OsString::from_iter([name.as_ref(), value]);
        let mut command = crate::command::launcher()?;
        command.push("trials".into());
        command.extend(runner.map(|command| flag("--runner=", command.as_ref())));
        command.extend(self.keep_code.iter().map(|path| flag("--keep-code=", path.as_ref())));
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        let count = self.jobs.map_or(available, usize::from);
        let cache = Cache::find()?;
        let kept = self.keep_code.as_ref().map(Cache::at);
        kept.iter().chain([&cache]).try_for_each(Cache::prepare)?;
        let limit = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        Workers::new(count, command, cache.folder(), limit).map_err(|cause| {
            let error = raddle_toolchain::Error::Cache { folder: cache.folder().into(), cause };
            Error::new(ErrorKind::Missing, error)
        })
    }
}

/// What [`Processes::workers`] starts.
#[derive(Args)]
pub struct Trials {
    #[arg(long)]
    pub runner: Option<String>,
    #[arg(long)]
    pub keep_code: Option<PathBuf>,
    pub folder: PathBuf,
}

#[derive(Args)]
pub struct Records {
    /// The database
    #[arg(long, value_name = "FILE", default_value = DEFAULT_DB, global = true)]
    pub db: PathBuf,
    #[command(subcommand)]
    pub action: Action,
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
    pub runner: Option<String>,
    #[command(flatten)]
    pub processes: Processes,
}

/// The folder for the reproducers of a database's faults.
pub fn faults_folder(db: &Path) -> PathBuf {
    db.with_added_extension("faults")
}

fn duration(text: &str) -> std::result::Result<Duration, &'static str> {
    let text = text.to_lowercase();
    let units = [("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = units
        .into_iter()
        .find_map(|(name, unit)| Some(text.strip_suffix(name)?.trim().parse::<f64>().ok()? * unit));
    let seconds = seconds.filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a time such as 30ms, 90s, 5m or 2h")
}
