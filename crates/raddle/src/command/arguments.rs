//! The command line.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum, value_parser};
use raddle_ir::limits::MAX_SIZE;
use raddle_runtime::MAX_THREADS;
use raddle_runtime::npy;
use raddle_target::Target;

use super::tune::arguments::{Records, Trials, Tune};
use crate::Options;
use crate::error::{Error, Result};
use crate::files::Precious;
use crate::options::Steps;
use crate::source::Source;

const ENDING: &str = "\
Example:
  raddle run examples/convnet.onnx --check

Environment:
  CC            the C compiler [default: cc]
  RADDLE_CACHE  the folder for compiled code
  RADDLE_LOG    traces on stderr: info (the time of each phase) or debug

Exit status:
  0 done, 1 input or schedule refused, 2 usage, 3 results differ, 4 tool missing, 5 internal fault";

/// Compiles tensor programs to fast native code
#[derive(Parser)]
#[command(name = "raddle", bin_name = "raddle", version, after_help = ENDING)]
pub enum Command {
    /// Compile a program and run it
    #[command(after_help = "Examples:
  raddle run examples/convnet.onnx --check
  raddle run examples/kernels/dense.rad --dim N=126 --output results")]
    Run(Run),
    /// Time warm runs of a program
    #[command(after_help = "Examples:
  raddle bench examples/convnet.onnx --threads 1 --per-kernel
  raddle bench examples/convnet.onnx --report convnet.html")]
    Bench(Bench),
    /// Print a program at one stage of its compilation
    #[command(after_help = "Example:
  raddle show examples/convnet.onnx --stage schedule")]
    Show(Show),
    /// Write a program as C source, with a header, its weights and a Makefile
    #[command(after_help = "Example:
  raddle build examples/convnet.onnx --output convnet")]
    Build(Export),
    /// Search for faster schedules, checking each, and keep records of them
    #[command(after_help = "Example:
  raddle tune examples/convnet.onnx --budget 5s --db raddle.db")]
    Tune(Tune),
    /// List, validate, export or import tuning records
    #[command(after_help = "Example:
  raddle records list --db raddle.db")]
    Records(Records),
    #[command(hide = true)]
    Trials(Trials),
    #[command(hide = true)]
    DelegatedTrials,
    /// Say which tools were found, and how to get the others
    #[command(after_help = "Example:
  raddle doctor")]
    Doctor,
    /// Say where compiled code is kept, and how much there is
    #[command(after_help = "Example:
  raddle cache --clear")]
    Cache {
        /// Delete it
        #[arg(long)]
        clear: bool,
    },
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = "Examples:
  raddle completions bash > ~/.local/share/bash-completion/completions/raddle
  raddle completions fish > ~/.config/fish/completions/raddle.fish
  raddle completions zsh > ~/.zfunc/_raddle")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Run {
    /// Write NAME.npy for each output into this folder
    #[arg(long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Compare the results with the interpreter's
    #[arg(long, value_name = "HOW", ignore_case = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    pub check: Option<Check>,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Check {
    /// Some elements of each kernel's results, borders and tails included
    Sampled,
    /// Every element of each kernel's results
    Full,
}

#[derive(Args)]
pub struct Bench {
    /// How long to time for
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    pub seconds: Duration,
    /// Add each kernel's time, GFLOP/s and share of the machine's peak
    #[arg(long)]
    pub per_kernel: bool,
    /// Write a page with the time of each kernel, a roofline, and each kernel's steps and code
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Export {
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    pub output: PathBuf,
    /// What the exported names start with [default: the name of the program's file]
    #[arg(long)]
    pub name: Option<String>,
    /// Write a stencil as a program that shares its fields between the ranks of MPI
    #[arg(long, conflicts_with_all = ["name", "schedule", "db"])]
    pub mpi: bool,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Show {
    #[arg(long, ignore_case = true)]
    pub stage: Stage,
    /// How to write the graph
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stage {
    /// The stages that schedules refer to
    Graph,
    /// The steps, both yours and the rules'
    Schedule,
    /// The loop nest
    Loops,
    /// The generated C
    Source,
    /// What the C compiler makes of it
    Asm,
    /// The tensor maps of a GPU's copy engine, as JSON
    Tma,
    /// A stencil in x and y, on columns along z
    Tensorized,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// The kernel language
    Rad,
    /// XTC's graph YAML
    Xtc,
}

#[derive(Args)]
pub struct Shared {
    /// A .onnx model, a .rad kernel, a .mlir stencil, an XTC graph (.yaml), or xtc:PROBLEM
    pub program: PathBuf,
    /// A folder with NAME.npy for each input [default: seeded random values]
    #[arg(long, value_name = "DIR")]
    inputs: Option<PathBuf>,
    /// The .npy file of one input
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file)]
    input: Vec<(String, PathBuf)>,
    /// The size of a named dimension; NAME=LEAST..MOST compiles once for all those sizes
    #[arg(long, value_name = "NAME=N", value_parser = named_size)]
    dim: Vec<(String, RangeInclusive<usize>)>,
    /// A file of steps, or an XTC descriptor
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
    /// The tuning records to use [default: none; for `tune`, raddle.db]
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
    /// The node that the schedule is for, or that is tuned
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The function to take from a .mlir file that has several
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// [default: one for each processor]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_THREADS as i64))]
    threads: Option<u16>,
    #[arg(long, value_name = "T")]
    #[arg(help = Target::names().collect::<Vec<_>>().join(", ") + ", csl, csl-wse2 [default: native]")]
    pub target: Option<String>,
    /// A command that runs the program whose path is added to it [default: qemu-user, for a
    /// foreign target]
    #[arg(long, value_name = "COMMAND")]
    runner: Option<String>,
    /// Let the rules use no algorithm that loses accuracy, such as Winograd's
    #[arg(long)]
    exact: bool,
    /// The seed of random inputs, of the samples that are checked, and of a search
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl Shared {
    pub fn gives_inputs(&self) -> bool {
        self.inputs.is_some() || !self.input.is_empty()
    }

    /// All the files that a command reads to make `source` of these flags.
    pub fn precious(&self, source: &Source) -> Precious {
        let mut all = vec![(self.program.clone(), "the program")];
        all.extend(self.schedule.clone().map(|path| (path, "the schedule")));
        all.extend(self.db.clone().map(|path| (path, "the database")));
        all.extend(self.input.iter().map(|(_, path)| (path.clone(), "an input")));
        all.extend(source.weights.iter().map(|path| (path.clone(), "the model's weights")));
        [all, source.given.files.clone()].concat()
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = Options {
            inputs_folder: self.inputs.clone(),
            schedule: self.schedule.clone().map(Steps::File),
            db: self.db.clone(),
            node: self.node.clone(),
            entry: self.entry.clone(),
            runner: self.runner.clone(),
            threads: self.threads.map(usize::from),
            seed: Some(self.seed),
            target: self.target.clone(),
            ..Options::new().exact(self.exact)
        };
        let twice = |flag, name| Error::usage(format!("{flag} gives `{name}` twice"));
        for (name, size) in &self.dim {
            if options.dimensions.contains_key(name) || options.ranges.contains_key(name) {
                return Err(twice("--dim", name));
            }
            options = options.dim_range(name, size.clone());
        }
        for (name, path) in &self.input {
            if options.inputs.contains_key(name) {
                return Err(twice("--input", name));
            }
            options.inputs.insert(name.clone(), npy::read(path).map_err(Error::refused)?);
        }
        Ok(options)
    }
}

fn named_file(text: &str) -> std::result::Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("write it as NAME=FILE")?;
    Ok((name.to_owned(), path.into()))
}

fn named_size(text: &str) -> std::result::Result<(String, RangeInclusive<usize>), &'static str> {
    let (name, size) = text.rsplit_once('=').ok_or("write it as NAME=N")?;
    let number =
        |text: &str| text.trim().parse().map_err(|_| "N must be a whole number from 0 to 2^40");
    let range = match size.split_once("..") {
        None => number(size)?..=number(size)?,
        Some((least, most)) => Some(number(least)?..=number(most)?)
            .filter(|range| {
                *range.start() >= 1 && !range.is_empty() && *range.end() <= MAX_SIZE as usize
            })
            .ok_or("a range must rise, and lie within 1..16777216")?,
    };
    Ok((name.to_owned(), range))
}

fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let duration = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    duration.ok_or("S must be a number of seconds, such as 0.5")
}
