//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};

use super::shared::Shared;
use super::tune::{Records, Tune};

const ENDING: &str = "\
Example:
  raddle run examples/convnet.onnx --check

Environment:
  CC               the C compiler [default: cc]
  RADDLE_CACHE     the folder for compiled code
  RADDLE_COMPILER  `cc` makes that the default of --compiler
  RADDLE_LOG       traces on stderr: info (the time of each phase) or debug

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
    Trials {
        #[arg(long)]
        runner: Option<String>,
        code: PathBuf,
        folder: PathBuf,
    },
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
    /// With a cache as state, the tokens of the first run
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    pub prompt: u32,
    /// How many runs of one token follow it
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    pub tokens: u32,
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
    /// Write a stencil or a kernel as a program that shares its fields between the ranks of MPI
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
    /// Each kernel in the typed form that its source is written from
    Low,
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

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let duration = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    duration.ok_or("S must be a number of seconds, such as 0.5")
}
