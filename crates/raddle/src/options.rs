//! The choices that compiling takes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use raddle_ir::Array;
use raddle_lang::diagnostic::Source as Text;
use raddle_target::{Isa, Target};
use raddle_toolchain::{Cache, Runner};

use crate::Tensor;
use crate::error::{Error, Result};

/// How to compile a program. Each method stands for the command's flag of the same name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) inputs: BTreeMap<String, Array>,
    pub(crate) inputs_folder: Option<PathBuf>,
    pub(crate) dimensions: BTreeMap<String, i64>,
    /// The dimensions whose sizes each run chooses.
    pub(crate) ranges: BTreeMap<String, RangeInclusive<i64>>,
    /// Set for a program that is exported. A kernel's unbound dimensions then range up to this,
    /// and its unbound `const` arguments are inputs.
    pub(crate) default_most: Option<i64>,
    pub(crate) schedule: Option<Steps>,
    pub(crate) node: Option<String>,
    pub(crate) entry: Option<String>,
    pub(crate) threads: Option<usize>,
    pub(crate) target: Option<String>,
    pub(crate) runner: Option<String>,
    pub(crate) exact: bool,
    /// The tuning records to apply.
    pub(crate) db: Option<PathBuf>,
    /// Those of `db`, if they were read earlier.
    pub(crate) winners: Option<Vec<raddle_tune::records::Record>>,
    /// Where to compile, if not in the usual cache.
    pub(crate) cache: Option<Cache>,
    /// Makes the `const` arguments that were given no value. Without it they are refused.
    pub(crate) seed: Option<u64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Steps {
    File(PathBuf),
    Text(String),
}

impl Steps {
    pub fn text(&self) -> Result<Text> {
        match self {
            Steps::File(path) => Text::read(path),
            Steps::Text(text) => Text::given("schedule", text),
        }
        .map_err(Error::refused)
    }
}

impl Options {
    /// The defaults: this machine, all its processors, and the default rules.
    pub fn new() -> Options {
        Options::default()
    }

    /// Gives the value of a kernel's `const` argument, or of an input that a shape is computed
    /// from. Of any other input only the shape counts, which binds named dimensions.
    pub fn input(mut self, name: impl Into<String>, value: &Tensor) -> Options {
        self.inputs.insert(name.into(), value.to_array());
        self
    }

    /// Binds a named dimension.
    pub fn dim(self, name: impl Into<String>, size: usize) -> Options {
        self.dim_range(name, size..=size)
    }

    /// Lets the inputs of each run give a named dimension any of these sizes.
    pub fn dim_range(mut self, name: impl Into<String>, sizes: RangeInclusive<usize>) -> Options {
        let name = name.into();
        let [least, most] =
            [sizes.start(), sizes.end()].map(|&n| i64::try_from(n).unwrap_or(i64::MAX));
        if least == most {
            self.ranges.remove(&name);
            self.dimensions.insert(name, most);
        } else {
            self.dimensions.remove(&name);
            self.ranges.insert(name, least..=most);
        }
        self
    }

    /// A file of steps, or an XTC descriptor.
    pub fn schedule(self, path: impl Into<PathBuf>) -> Options {
        Options { schedule: Some(Steps::File(path.into())), ..self }
    }

    /// The contents of such a file.
    pub fn schedule_text(self, text: impl Into<String>) -> Options {
        Options { schedule: Some(Steps::Text(text.into())), ..self }
    }

    /// A database of tuning records, whose winners replace the default rules.
    pub fn db(self, path: impl Into<PathBuf>) -> Options {
        Options { db: Some(path.into()), ..self }
    }

    /// Aims the schedule at one node.
    pub fn node(self, name: impl Into<String>) -> Options {
        Options { node: Some(name.into()), ..self }
    }

    /// The function of a stencil program, if its file has several.
    pub fn entry(self, name: impl Into<String>) -> Options {
        Options { entry: Some(name.into()), ..self }
    }

    /// The default is one for each processor that the process may use.
    pub fn threads(self, count: usize) -> Options {
        Options { threads: Some(count), ..self }
    }

    /// `native`, which is the default, or another name that the command takes.
    pub fn target(self, name: impl Into<String>) -> Options {
        Options { target: Some(name.into()), ..self }
    }

    /// Keeps the rules from choosing an algorithm that loses accuracy, such as Winograd's.
    pub fn exact(self, exact: bool) -> Options {
        Options { exact, ..self }
    }

    pub(crate) fn chosen_target(&self) -> Result<Target> {
        let name = self.target.as_deref().unwrap_or("native");
        if raddle_mesh::csl::Arch::of_target(name).is_some() {
            return Err(Error::usage(format!(
                "`{name}` is a target of `run`, `build` and `show --stage source` only"
            )));
        }
        Target::named(name).map_err(Error::usage)
    }

    /// What starts the program, if it cannot run in this process or is not to.
    pub(crate) fn chosen_runner(&self, target: &Target) -> Result<Option<Runner>> {
        let runner = match &self.runner {
            Some(_) if target.gpu().is_some() => {
                return Err(Error::usage("--runner goes with a processor's target only"));
            }
            Some(command) => match shlex::split(command).filter(|words| !words.is_empty()) {
                Some(words) => Runner::new(words).map(Some),
                None => {
                    return Err(Error::usage("--runner needs a command, with its quotes closed"));
                }
            },
            None => Runner::emulator(target),
        };
        runner.map_err(Error::from)
    }

    pub(crate) fn is_emulated(&self, target: &Target) -> bool {
        (self.runner.is_none() && target.emulator().is_some()) || target.isa == Isa::CudaEmulated
    }

    pub(crate) fn chosen_threads(&self) -> usize {
        let available = std::thread::available_parallelism().map_or(1, usize::from);
        self.threads.unwrap_or(available.min(raddle_runtime::MAX_THREADS))
    }
}
