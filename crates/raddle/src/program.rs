//! A compiled program, as the library's users see it.

use std::path::Path;

use raddle_ir::{Array, Tensor};
use raddle_runtime::Loaded;

use crate::Options;
use crate::error::{Error, Result};
use crate::inputs::{check_type, find, sizes_in};
use crate::pipeline::{self, Pipeline};

/// A compiled program, which owns its memory and its threads.
pub struct Program {
    executable: Box<dyn Loaded>,
    inputs: Vec<Input>,
    outputs: Vec<String>,
    /// Of the dimensions that have ranges.
    sizes: Vec<i64>,
    /// Whether the outputs hold the results of the present inputs.
    has_results: bool,
}

struct Input {
    tensor: Tensor,
    /// The only value that it may have, if a shape was computed from it.
    fixed: Option<Array>,
}

impl Program {
    /// Compiles a `.onnx` model, a `.rad` kernel, a `.mlir` stencil or an XTC graph in a `.yaml` file.
    pub fn compile(path: impl AsRef<Path>, options: &Options) -> Result<Program> {
        let path = path.as_ref();
        pipeline::guarded(|| {
            let pipeline = Pipeline::open(path, options)?;
            let module = pipeline.module(|_| {})?;
            let mut executable = pipeline::load(&module, &pipeline.target, options, &|_, _| {})?;
            let (source, mut inputs) = (&pipeline.source, Vec::new());
            let sizes = source.sizes()?;
            executable.set_sizes(&sizes).map_err(Error::from_runtime)?;
            for (position, (id, value)) in source.inputs().enumerate() {
                if let Some(value) = value {
                    executable.set_input(position, value).map_err(Error::from_runtime)?;
                }
                let fixed = value.filter(|_| source.fixed_inputs.contains(&id)).cloned();
                inputs.push(Input { tensor: source.graph[id].clone(), fixed });
            }
            let outputs = source.graph.outputs().iter().map(|output| output.name.clone()).collect();
            Ok(Program { executable, inputs, outputs, sizes, has_results: false })
        })
    }

    pub fn input_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.inputs.iter().map(|input| input.tensor.label.as_str())
    }

    pub fn output_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.outputs.iter().map(String::as_str)
    }

    /// Copies in a value, which stays until it is set again. If its shape gives a new size to a
    /// dimension that has a range, the other inputs with that dimension need new values too.
    pub fn set_input(&mut self, name: &str, value: &Array) -> Result<()> {
        let position = find("input", name, self.input_names())?;
        let input = &self.inputs[position];
        check_type(&input.tensor, value)?;
        if input.fixed.as_ref().is_some_and(|fixed| fixed != value) {
            return Err(Error::refused(format!(
                "a shape depends on the value of `{name}`; compile again to change it"
            )));
        }
        self.has_results = false;
        if sizes_in(&input.tensor, value).any(|(position, size)| self.sizes[position] != size) {
            let mut sizes = self.sizes.clone();
            sizes_in(&input.tensor, value).for_each(|(position, size)| sizes[position] = size);
            self.executable.set_sizes(&sizes).map_err(Error::from_runtime)?;
            self.sizes = sizes;
        }
        self.executable.set_input(position, value).map_err(Error::from_runtime)
    }

    /// Computes the outputs. It allocates nothing.
    pub fn run(&mut self) -> Result<()> {
        let outcome = self.executable.run();
        self.has_results = outcome.is_ok();
        outcome.map_err(Error::from_runtime)
    }

    /// A copy of an output. The program must have run since its inputs were last set.
    pub fn output(&self, name: &str) -> Result<Array> {
        let position = find("output", name, self.output_names())?;
        match self.has_results {
            true => self.executable.output(position).map_err(Error::from_runtime),
            false => Err(Error::usage(format!("`{name}` has no value yet; call `run` first"))),
        }
    }
}
