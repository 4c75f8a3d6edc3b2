//! The choices that compiling takes.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use raddle_driver::{Compiler, Options as Inner, Precision, Steps};

use crate::Tensor;

/// How to compile a program. Each method stands for the command's flag of the same name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options(pub(crate) Inner);

impl Options {
    /// The defaults: this machine, all its processors, and the default rules.
    pub fn new() -> Options {
        Options::default()
    }

    /// Gives the value of a kernel's `const` argument, or of an input that a shape is computed
    /// from. Of any other input only the shape counts, which binds named dimensions.
    pub fn input(mut self, name: impl Into<String>, value: &Tensor) -> Options {
        self.0.inputs.insert(name.into(), value.to_array());
        self
    }

    /// Binds a named dimension.
    pub fn dim(self, name: impl Into<String>, size: usize) -> Options {
        self.dim_range(name, size..=size)
    }

    /// Lets the inputs of each run give a named dimension any of these sizes.
    pub fn dim_range(mut self, name: impl Into<String>, sizes: RangeInclusive<usize>) -> Options {
        self.0.dimensions.insert(name.into(), sizes);
        self
    }

    /// Lets them give it any size, from 0 up.
    pub fn any_dim(self, name: impl Into<String>) -> Options {
        self.dim_range(name, 0..=usize::MAX)
    }

    /// A file of steps, or an XTC descriptor.
    pub fn schedule(self, path: impl Into<PathBuf>) -> Options {
        Options(Inner { schedule: Some(Steps::File(path.into())), ..self.0 })
    }

    /// The contents of such a file.
    pub fn schedule_text(self, text: impl Into<String>) -> Options {
        Options(Inner { schedule: Some(Steps::Text(text.into())), ..self.0 })
    }

    /// A database of tuning records, whose winners replace the default rules.
    #[cfg(feature = "tuning")]
    pub fn db(self, path: impl Into<PathBuf>) -> Options {
        Options(Inner { db: Some(path.into()), ..self.0 })
    }

    /// Aims the schedule at one node.
    pub fn node(self, name: impl Into<String>) -> Options {
        Options(Inner { node: Some(name.into()), ..self.0 })
    }

    /// The function of a stencil program, if its file has several.
    pub fn entry(self, name: impl Into<String>) -> Options {
        Options(Inner { entry: Some(name.into()), ..self.0 })
    }

    /// The default is one for each processor that the process may use.
    pub fn threads(self, count: usize) -> Options {
        Options(Inner { threads: Some(count), ..self.0 })
    }

    /// `native`, which is the default, or another name that the command takes.
    pub fn target(self, name: impl Into<String>) -> Options {
        Options(Inner { target: Some(name.into()), ..self.0 })
    }

    /// The default is [`Compiler::Builtin`] where that serves the target.
    pub fn compiler(self, compiler: Compiler) -> Options {
        Options(Inner { compiler: Some(compiler), ..self.0 })
    }

    /// Keeps the rules from choosing an algorithm that loses accuracy, such as Winograd's.
    pub fn exact(self, exact: bool) -> Options {
        Options(Inner { exact, ..self.0 })
    }

    /// Makes `output` the value of `input` in the next run of a [stream](crate::Model::stream). A `*`
    /// stands for the same text in both. Each dimension that is given no size then takes any.
    pub fn state(mut self, input: impl Into<String>, output: impl Into<String>) -> Options {
        self.0.state.push((input.into(), output.into()));
        self
    }

    /// Computes only the last position along an axis of an output, which then has the length 1. A
    /// negative axis counts from the end.
    pub fn keep_last(mut self, output: impl Into<String>, axis: i64) -> Options {
        self.0.keep_last.insert(output.into(), axis);
        self
    }

    /// [`Precision::Fast`] trades accuracy for speed.
    pub fn precision(self, precision: Precision) -> Options {
        Options(Inner { precision, ..self.0 })
    }
}
