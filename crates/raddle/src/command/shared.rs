//! The flags that most commands share, and the way from them to a loaded program.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{Args, value_parser};
use raddle_driver::files::Protected;
use raddle_driver::{Compiler, Error, Options, Origin, Pipeline, Precision, Result, Source, Steps};
use raddle_ir::limits::MAX_SIZE;
use raddle_ir::{Flag, message};
use raddle_runtime::{Loaded, MAX_THREADS, npy};
use raddle_schedule::Refusal;
use raddle_target::Target;

use super::console;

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
    /// The size of a named dimension; NAME=LEAST..MOST compiles once for all those sizes, and
    /// NAME=.. for any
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
    /// `cc` makes C and compiles that [default: builtin, for x86-64 in this process]
    #[arg(long, value_name = "builtin|cc")]
    compiler: Option<Compiler>,
    /// Let the rules use no algorithm that loses accuracy, such as Winograd's
    #[arg(long)]
    exact: bool,
    /// `fast` lets f32 products round their operands to 16 bits
    #[arg(long, value_name = "full|fast", default_value = "full")]
    precision: Precision,
    /// Make an output the next run's input; `*` stands for the same text in both
    #[arg(long, value_name = "IN=OUT", value_parser = named::<String>)]
    state: Vec<(String, String)>,
    /// Compute only the last position along an axis of an output
    #[arg(long, value_name = "OUT=AXIS", value_parser = named::<i64>)]
    keep_last: Vec<(String, i64)>,
    /// The seed of random inputs, of the samples that are checked, and of a search
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl Shared {
    pub fn gives_inputs(&self) -> bool {
        self.inputs.is_some() || !self.input.is_empty()
    }

    /// All the files that a command reads to make `source` of these flags.
    pub fn protected(&self, source: &Source) -> Protected {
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
            compiler: self.compiler,
            exact: self.exact,
            precision: self.precision,
            state: self.state.clone(),
            ..Options::default()
        };
        let twice = |flag, name| Error::usage(format!("{flag} gives `{name}` twice"));
        for (name, sizes) in &self.dim {
            if options.dimensions.insert(name.clone(), sizes.clone()).is_some() {
                return Err(twice("--dim", name));
            }
        }
        for (name, axis) in &self.keep_last {
            if options.keep_last.insert(name.clone(), *axis).is_some() {
                return Err(twice("--keep-last", name));
            }
        }
        for (name, path) in &self.input {
            if options.inputs.contains_key(name) {
                return Err(twice("--input", name));
            }
            options.inputs.insert(name.clone(), npy::read(path)?);
        }
        Ok(options)
    }

    /// The same, for a command that needs the source.
    pub fn options_for_source(&self) -> Result<Options> {
        if self.compiler == Some(Compiler::Builtin) {
            return Err(Error::usage(
                "the built-in compiler makes no source; leave out --compiler",
            ));
        }
        Ok(Options { compiler: Some(Compiler::Cc), ..self.options()? })
    }

    /// The program, once the reader's notes are printed.
    pub fn open(&self, options: Options) -> Result<Pipeline> {
        let pipeline = raddle_tune::open(Origin::File(&self.program), options)?;
        tell_notes(&pipeline.source);
        Ok(pipeline)
    }

    /// Refuses to mix given inputs with random ones: a misnamed file would go unnoticed. Gives the
    /// line that says that inputs are random, if they are.
    pub fn require_all_or_none(&self, source: &Source) -> Result<Option<String>> {
        let (missing, strays) = (source.missing(), &source.given.strays);
        let unused = format!("no input is named like {}.npy", strays.join(".npy, "));
        let unused = Some(unused).filter(|_| !strays.is_empty());
        let Some(name) = missing.first().filter(|_| self.gives_inputs()) else {
            unused.inspect(|text| console::tell(format_args!("warning: {text}")));
            return Ok(missing.first().map(|_| format!("inputs: random (seed {})", self.seed)));
        };
        let stem = source.given.absent.get(*name).map_or(*name, String::as_str);
        let (names, note) =
            (missing.join("`, `"), unused.map_or(String::new(), |text| format!("\nnote: {text}")));
        Err(Error::refused(message!(
            "no value was given for `{names}`; put {stem}.npy in the --inputs folder, or add {}{note}",
            Flag::Input(stem.into())
        )))
    }
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("write it as NAME=FILE")?;
    Ok((name.to_owned(), path.into()))
}

fn named<T: std::str::FromStr>(text: &str) -> Result<(String, T), &'static str> {
    let (name, value) = text.rsplit_once('=').ok_or("it needs an `=`")?;
    Ok((name.trim().to_owned(), value.trim().parse().map_err(|_| "an axis is a whole number")?))
}

fn named_size(text: &str) -> Result<(String, RangeInclusive<usize>), &'static str> {
    let (name, size) = text.rsplit_once('=').ok_or("write it as NAME=N")?;
    let number =
        |text: &str| text.trim().parse().map_err(|_| "N must be a whole number from 0 to 2^40");
    let range = match size.split_once("..") {
        None => number(size)?..=number(size)?,
        Some(("", "")) => 0..=usize::MAX,
        Some((least, most)) => Some(number(least)?..=number(most)?)
            .filter(|range| !range.is_empty() && *range.end() <= MAX_SIZE as usize)
            .ok_or("a range must rise, and lie within 0..16777216; `..` alone is any size")?,
    };
    Ok((name.to_owned(), range))
}

pub fn tell_notes(source: &Source) {
    source.notes.iter().for_each(|note| console::tell(format_args!("note: {note}")));
}

pub fn warn(pipeline: &Pipeline) -> impl Fn(&Refusal) {
    |warning| console::tell(pipeline.source.steps.warning(warning))
}

pub fn load(pipeline: &Pipeline) -> Result<Box<dyn Loaded>> {
    let module = pipeline.module(warn(pipeline))?;
    let mut loaded = console::with_progress(|progress| pipeline.machine.load(&module, progress))?;
    loaded.set_sizes(&pipeline.source.sizes()?)?;
    Ok(loaded)
}

/// Sets every input, keeping no value.
pub fn give_inputs(source: &mut Source, loaded: &mut dyn Loaded, seed: u64) -> Result<()> {
    let mut values = source.take_values(seed).enumerate();
    values.try_for_each(|(n, value)| Ok(loaded.give_input(n, value?)?))
}
