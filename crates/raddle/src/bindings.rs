//! What the Python package needs besides the library. None of it is promised to stay.

pub use raddle_import::onnx::{Declared, Size};

use crate::error::{Error, Result};
pub use crate::source::Origin;
use crate::source::Source;
use crate::{Model, Options, pipeline};

pub fn compile(origin: Origin, options: &Options) -> Result<Model> {
    Model::new(origin, options)
}

/// Reads a program without compiling it, and names the inputs whose values its shapes depend on.
pub fn shaping_inputs(origin: Origin, options: &Options) -> Result<Vec<String>> {
    pipeline::guarded(|| {
        let source = Source::read(origin, options)?;
        Ok(source.fixed_inputs.iter().map(|&id| source.graph[id].label.clone()).collect())
    })
}

/// An ONNX model's inputs, and its outputs.
pub fn onnx_interface(origin: Origin) -> Result<[Vec<Declared>; 2]> {
    pipeline::guarded(|| {
        let model = match origin {
            Origin::File(path) => raddle_import::onnx::Model::open(path),
            Origin::Onnx(bytes) => raddle_import::onnx::Model::from_bytes(bytes),
            Origin::Kernel(_) => return Err(Error::usage("a kernel is no ONNX model")),
        };
        Ok(model.map_err(Error::refused)?.interface())
    })
}

/// Names a program, and its first arguments, for machines that have no `cc`.
pub fn set_spare_compiler(words: Vec<String>) {
    raddle_runtime::Toolchain::set_spare(words);
}
