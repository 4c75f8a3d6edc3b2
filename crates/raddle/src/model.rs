//! A compiled program, as the library's users see it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use raddle_driver::inputs::find;
use raddle_driver::{Origin, Pipeline, Result, guarded};
use raddle_ir::Array;
use raddle_runtime::{Destination, State};

use crate::signature::Signature;
use crate::{DType, Declaration, Options, Stream, Tensor};

/// A compiled program, which owns its weights, its memory and its threads.
///
/// Any number of threads may run it. As many runs go on at once as can each have
/// [`Options::threads`] processors, and the others wait. Its threads sleep while it is idle, and a
/// forked process starts its own.
pub struct Model {
    pub(crate) compiled: Arc<Compiled>,
    target: raddle_target::Isa,
    notes: Vec<String>,
}

/// What a model shares with its streams.
pub(crate) struct Compiled {
    pub runner: raddle_runtime::Concurrent,
    pub signature: Arc<Signature>,
}

impl Model {
    /// Compiles a `.onnx` model, a `.rad` kernel, a `.mlir` stencil or an XTC graph in a `.yaml` file.
    pub fn compile(path: impl AsRef<Path>, options: &Options) -> Result<Model> {
        Model::new(Origin::File(path.as_ref()), options)
    }

    /// Compiles the bytes of an ONNX model, which must hold all its weights.
    pub fn compile_onnx(bytes: impl Into<Vec<u8>>, options: &Options) -> Result<Model> {
        Model::new(Origin::Onnx(bytes.into()), options)
    }

    /// Compiles text in the kernel language.
    pub fn compile_kernel(text: &str, options: &Options) -> Result<Model> {
        Model::new(Origin::Kernel(text), options)
    }

    #[doc(hidden)]
    pub fn new(origin: Origin, options: &Options) -> Result<Model> {
        #[cfg(feature = "tuning")]
        let open = raddle_tune::open;
        #[cfg(not(feature = "tuning"))]
        let open = Pipeline::open;
        let model = guarded(|| Model::load(&open(origin, options.0.clone())?));
        raddle_runtime::return_freed();
        model
    }

    pub(crate) fn load(pipeline: &Pipeline) -> Result<Model> {
        let (source, mut notes) = (&pipeline.source, pipeline.source.notes.clone());
        let module = pipeline.module(|warning| notes.push(source.steps.warning(warning)))?;
        let signature = Arc::new(Signature::of(source)?);
        let runner = pipeline.machine.load_concurrent(&module)?;
        let target = pipeline.machine.target.isa;
        Ok(Model { compiled: Arc::new(Compiled { runner, signature }), target, notes })
    }

    /// What a run takes, besides any state.
    pub fn inputs(&self) -> &[Declaration] {
        &self.compiled.signature.inputs
    }

    /// What a run gives, besides any state.
    pub fn outputs(&self) -> &[Declaration] {
        &self.compiled.signature.outputs
    }

    /// What the compiler ignored, assumed or warns of, and how many tuning records it used.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    #[doc(hidden)]
    pub fn has_sizes(&self) -> bool {
        !self.compiled.signature.sizes.is_empty()
    }

    /// For a GPU, whether it is emulated.
    #[doc(hidden)]
    pub fn gpu(&self) -> Option<bool> {
        use raddle_target::Isa::{Cuda, CudaEmulated};
        matches!(self.target, Cuda | CudaEmulated).then_some(self.target == CudaEmulated)
    }

    /// A stream whose [state](Options::state) is empty along an axis that grows, and otherwise zero.
    pub fn stream(&self) -> Stream {
        Stream { model: self.compiled.clone(), state: State::default() }
    }

    /// Computes the outputs. Inputs are read where they lie, and never changed. One that a shape
    /// was computed from may be left out, since it can have only the value that it was compiled for.
    /// With state, each run is the first of a stream.
    pub fn run(&self, inputs: &[(&str, Tensor)]) -> Result<Outputs> {
        self.run_into(inputs, Vec::new(), None)
    }

    /// The same, but ends with [`crate::ErrorKind::Interrupted`] once `should_stop` says so. That is
    /// called on this thread, at most ten times a second, between and within parallel loops.
    pub fn run_interruptible(
        &self,
        inputs: &[(&str, Tensor)],
        should_stop: impl Fn() -> bool,
    ) -> Result<Outputs> {
        self.run_into(inputs, Vec::new(), Some(&should_stop))
    }

    /// Writes some outputs into the caller's memory, and their tensors in the result mean nothing.
    #[doc(hidden)]
    pub fn run_into(
        &self,
        inputs: &[(&str, Tensor)],
        given: Vec<(DType, Destination)>,
        should_stop: Option<&dyn Fn() -> bool>,
    ) -> Result<Outputs> {
        self.compiled.run(inputs, &mut State::default(), given, should_stop)
    }
}

impl Compiled {
    pub fn run(
        &self,
        inputs: &[(&str, Tensor)],
        state: &mut State,
        given: Vec<(DType, Destination)>,
        should_stop: Option<&dyn Fn() -> bool>,
    ) -> Result<Outputs> {
        let (sizes, inputs) = self.signature.bind(inputs, state)?;
        let inputs = Vec::from_iter(
            inputs.into_iter().map(|own| own.map_or_else(Array::bytes, Tensor::bytes)),
        );
        let (mut destinations, outputs) = (Vec::new(), &self.signature.outputs);
        for (dtype, destination) in given {
            let position = self.signature.destination(destination.name, dtype)?;
            destinations.resize_with(outputs.len(), || None);
            destinations[position] = Some(destination);
        }
        let results = self.runner.run(&sizes, (&inputs, state), &mut destinations, should_stop)?;
        let tensors = results.into_iter().zip(outputs);
        let tensors = tensors.map(|((shape, bytes), own)| Tensor::owning(own.dtype, shape, bytes));
        Ok(Outputs { tensors: tensors.collect(), signature: self.signature.clone() })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let list =
            |all: &[Declaration]| Vec::from_iter(all.iter().map(Declaration::to_string)).join(", ");
        write!(f, "Model({} -> {})", list(self.inputs()), list(self.outputs()))
    }
}

/// The results of one run. Later runs do not change them.
pub struct Outputs {
    tensors: Vec<Tensor<'static>>,
    signature: Arc<Signature>,
}

impl Outputs {
    /// The output of this name.
    pub fn get(&self, name: &str) -> Result<&Tensor<'static>> {
        let names = self.signature.outputs.iter().map(|output| &*output.name);
        Ok(&self.tensors[find("output", name, names)?])
    }

    /// All of them, in the order of [`Model::outputs`].
    pub fn into_tensors(self) -> Vec<Tensor<'static>> {
        self.tensors
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = self.signature.outputs.iter().map(|output| &output.name);
        f.debug_map().entries(names.zip(&self.tensors)).finish()
    }
}
