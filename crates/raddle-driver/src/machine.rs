//! The choices that compiling takes, and the machine that they name.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use raddle_ir::{Array, Flag, Graph, message};
use raddle_lang::diagnostic::Source as Text;
use raddle_module::{Compiler, Module};
use raddle_plan::phase;
use raddle_runtime::{Concurrent, Executable, Loaded, MAX_THREADS, Remote, cuda};
use raddle_schedule::{Nest, Refusal, Schedule};
use raddle_target::{Isa, Target};
use raddle_toolchain::{Build, Cache, Runner, Toolchain};

use crate::error::{Error, Result};

/// Told how many C files are compiled, and of how many.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub inputs: BTreeMap<String, Array>,
    pub inputs_folder: Option<PathBuf>,
    /// Where a range has several sizes, each run chooses one. That of all numbers declares nothing.
    pub dimensions: BTreeMap<String, RangeInclusive<usize>>,
    /// As [`raddle_ir::Bindings::example`].
    pub example: Option<BTreeMap<String, i64>>,
    /// As [`raddle_ir::Bindings::gives_new_rows`].
    pub gives_new_rows: bool,
    /// Set for a program that is exported. A kernel's unbound dimensions then range up to this,
    /// and its unbound `const` arguments are inputs.
    pub default_most: Option<i64>,
    pub schedule: Option<Steps>,
    pub node: Option<String>,
    pub entry: Option<String>,
    pub threads: Option<usize>,
    pub target: Option<String>,
    pub runner: Option<String>,
    /// By default the built-in one, if the code is to run in this process and it serves the target.
    pub compiler: Option<Compiler>,
    pub exact: bool,
    pub precision: Precision,
    /// As [`raddle_ir::Graph::flushes_subnormals`], whatever the precision.
    pub flushes: bool,
    /// Patterns for inputs, each with that for the outputs that give their next values.
    pub state: Vec<(String, String)>,
    /// Outputs, each with an axis of which only the last position is wanted.
    pub keep_last: BTreeMap<String, i64>,
    /// The tuning records, which are the tuner's to apply.
    pub db: Option<PathBuf>,
    /// Where to compile, if not in the usual cache.
    pub cache: Option<Cache>,
    /// Makes the `const` arguments that were given no value. Without it they are refused.
    pub seed: Option<u64>,
}

/// How accurate products must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Precision {
    /// As the program's own types are.
    #[default]
    Full,
    /// Products of `f32` may round their operands to 16 bits.
    Fast,
}

impl std::str::FromStr for Precision {
    type Err = String;
    fn from_str(text: &str) -> Result<Precision, String> {
        match &*text.to_lowercase() {
            "full" => Ok(Precision::Full),
            "fast" => Ok(Precision::Fast),
            _ => Err(format!("the precision is `{text}`; use `full` or `fast`")),
        }
    }
}

impl Options {
    /// The names of the dimensions whose sizes each run chooses.
    pub fn dynamic_dimensions(&self) -> impl Iterator<Item = &String> {
        self.dimensions.iter().filter(|(_, sizes)| sizes.start() != sizes.end()).map(|each| each.0)
    }
}

#[derive(Clone, Debug)]
pub enum Steps {
    File(PathBuf),
    Text(String),
}

impl Steps {
    pub fn text(&self) -> Result<Text> {
        Ok(match self {
            Steps::File(path) => Text::read(path)?,
            Steps::Text(text) => Text::given("schedule", text)?,
        })
    }
}

/// What programs are compiled for and run on.
#[derive(Clone)]
pub struct Machine {
    pub target: Target,
    pub compiler: Compiler,
    pub threads: usize,
    pub options: Options,
}

impl Machine {
    pub fn new(options: Options) -> Result<Machine> {
        let name = options.target.as_deref().unwrap_or("native");
        if raddle_mesh::csl::Arch::of_target(name).is_some() {
            return Err(Error::usage(format!(
                "`{name}` is a target of `run`, `build` and `show --stage source` only"
            )));
        }
        let target = Target::named(name).map_err(|error| Error::usage(error.to_string()))?;
        // Plain `cuda` is the GPU that this machine has, and Hopper where it has none.
        let found = (target == Target::new(Isa::Cuda)).then(|| cuda::first_gpu().ok()).flatten();
        let target = found.and_then(|own| Target::for_gpu(own.1)).unwrap_or(target);
        let threads = options.threads.unwrap_or_else(|| processors().min(MAX_THREADS));
        let may_be_builtin =
            raddle_codegen::has_builtin_compiler(&target) && options.runner.is_none();
        let usual = std::env::var("RADDLE_COMPILER").ok().filter(|own| !own.is_empty());
        let usual = usual.map(|own| own.parse()).transpose();
        let usual = usual.map_err(|cause| Error::usage(format!("RADDLE_COMPILER: {cause}")))?;
        let compiler = match options.compiler.or(usual.filter(|&own| own == Compiler::Cc)) {
            Some(Compiler::Builtin) if !may_be_builtin => {
                return Err(Error::usage(message!(
                    "the built-in compiler serves x86-64-v3 and x86-64-v4, with no runner; use {}",
                    Flag::Cc
                )));
            }
            Some(chosen) => chosen,
            None if may_be_builtin && target.runs_here() => Compiler::Builtin,
            None => Compiler::Cc,
        };
        Ok(Machine { target, compiler, threads, options })
    }

    /// That of random inputs, of the samples that are checked, and of a search.
    pub fn seed(&self) -> u64 {
        self.options.seed.unwrap_or(0)
    }

    pub fn is_gpu(&self) -> bool {
        self.target.gpu().is_some()
    }

    pub fn is_emulated(&self) -> bool {
        (self.options.runner.is_none() && self.target.emulator().is_some())
            || self.target.isa == Isa::CudaEmulated
    }

    /// What starts the program, if it cannot run in this process or is not to.
    pub fn runner(&self) -> Result<Option<Runner>> {
        let Some(line) = &self.options.runner else { return Ok(Runner::emulator(&self.target)?) };
        if self.is_gpu() {
            return Err(Error::usage("--runner goes with a processor's target only"));
        }
        let words = shlex::split(line).filter(|words| !words.is_empty());
        let words =
            words.ok_or(Error::usage("--runner needs a command, with its quotes closed"))?;
        Ok(Some(Runner::new(words)?))
    }

    /// All the phases after simplification, for a graph and steps that are raddle's own.
    pub fn lower(&self, graph: &Graph, own: &Schedule, exact: bool) -> Result<Module> {
        let schedule = raddle_plan::plan(graph, own, &self.target, exact);
        let nest = schedule.and_then(|schedule| raddle_schedule::apply(graph, &schedule));
        nest.and_then(|nest| self.generate(&nest)).map_err(Error::internal)
    }

    pub fn generate(&self, nest: &Nest) -> Result<Module, Refusal> {
        phase("generate", || raddle_codegen::generate(nest, &self.target, self.compiler))
    }

    /// Compiles any C, packs the weights and starts the threads.
    pub fn load(&self, module: &Module, progress: Progress) -> Result<Box<dyn Loaded>> {
        let here = |build: Option<&Build>| {
            Ok(Box::new(Executable::load(module, build, self.threads)?) as _)
        };
        self.load_as(module, progress, here, |loaded| loaded)
    }

    /// The same, for runs from many threads.
    pub fn load_concurrent(&self, module: &Module) -> Result<Concurrent> {
        let here = |build: Option<&Build>| Ok(Concurrent::load(module, build, self.threads)?);
        if self.is_gpu() {
            self.runner()?;
            return phase("load", || {
                Ok(Concurrent::on_gpu(cuda::load(module, &self.target, &self.cache()?)?))
            });
        }
        self.load_as(module, &|_, _| {}, here, Concurrent::one_at_a_time)
    }

    fn cache(&self) -> Result<Cache> {
        Ok(self.options.cache.clone().map_or_else(Cache::find, Ok)?)
    }

    /// `here` loads a module that runs in this process, and `elsewhere` wraps any other.
    pub fn load_as<T>(
        &self,
        module: &Module,
        progress: Progress,
        here: impl FnOnce(Option<&Build>) -> Result<T>,
        elsewhere: impl FnOnce(Box<dyn Loaded>) -> T,
    ) -> Result<T> {
        phase("load", || {
            if self.compiler == Compiler::Builtin {
                let refusal = raddle_runtime::Error::WrongProcessor(self.target.name());
                return if self.target.runs_here() { here(None) } else { Err(refusal.into()) };
            }
            let runner = self.runner()?;
            let cache = self.cache()?;
            if self.is_gpu() {
                return Ok(elsewhere(Box::new(cuda::load(module, &self.target, &cache)?)));
            }
            let toolchain = Toolchain::for_target(&self.target)?;
            let build = Build { progress, ..Build::new(&toolchain, &cache, &self.target) };
            let Some(runner) = runner else { return here(Some(&build)) };
            Ok(elsewhere(Box::new(Remote::load(module, &build, &runner, self.threads)?)))
        })
    }
}

/// How many this process may use.
pub fn processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
