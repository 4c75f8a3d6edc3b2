//! What the Python package needs besides the library. None of it is promised to stay.

use std::path::Path;

use raddle_import::onnx;
pub use raddle_import::onnx::{Declared, Size};
use raddle_toolchain::Cache;
use raddle_tune::records::{Record, Store};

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

fn decode(origin: Origin) -> Result<onnx::Model> {
    let model = match origin {
        Origin::File(path) => onnx::Model::open(path),
        Origin::Onnx(bytes) => onnx::Model::from_bytes(bytes),
        Origin::Decoded(model) => Ok(model.clone()),
        Origin::Kernel(_) => return Err(Error::usage("a kernel is no ONNX model")),
    };
    model.map_err(Error::refused)
}

/// An ONNX model's inputs, and its outputs.
pub fn onnx_interface(origin: Origin) -> Result<[Vec<Declared>; 2]> {
    pipeline::guarded(|| Ok(decode(origin)?.interface()))
}

/// An ONNX model and the winners of its database as they are now, for compiling later.
pub struct Snapshot {
    model: onnx::Model,
    winners: Option<Vec<Record>>,
}

impl Snapshot {
    pub fn take(origin: Origin, db: Option<&Path>) -> Result<Snapshot> {
        pipeline::guarded(|| {
            let cache = Cache::find().and_then(|cache| cache.prepare().map(|()| cache));
            let cache = cache?;
            // The cache comes first, since the other folder is often in memory. It may be read-only.
            let new_file =
                || tempfile::tempfile_in(cache.folder()).or_else(|_| tempfile::tempfile());
            let model = decode(origin)?.detached(&new_file).map_err(Error::refused)?;
            let all = db.map(|path| Store::open(path)?.all()).transpose()?;
            let records = all.map(|all| all.into_iter().map(|each| each.1));
            Ok(Snapshot {
                model,
                winners: records.map(|all| all.filter(|each| each.kept).collect()),
            })
        })
    }

    pub fn origin(&self) -> Origin<'_> {
        Origin::Decoded(&self.model)
    }

    pub fn with_winners(&self, options: Options) -> Options {
        Options { winners: self.winners.clone(), ..options }
    }
}

/// Names folders in which NVRTC may lie, at `*/lib`.
pub fn set_nvidia_folders(folders: Vec<std::path::PathBuf>) {
    raddle_toolchain::nvrtc::set_package_folders(folders);
}

/// Names a program, and its first arguments, for machines that have no `cc`.
pub fn set_spare_compiler(words: Vec<String>) {
    raddle_toolchain::Toolchain::set_fallback(words);
}
