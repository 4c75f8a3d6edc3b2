//! What the Python package needs besides the library. None of it is promised to stay.

use std::collections::BTreeMap;

pub use raddle_driver::Origin;
use raddle_driver::{Pipeline, Result, guarded};
use raddle_import::onnx;
pub use raddle_import::onnx::{Classes, Declared, Interface, Size};
pub use raddle_import::torch;
pub use raddle_ir::{DType as ElementType, Flag, Spelling};
#[cfg(feature = "command")]
pub use raddle_runtime::Allocator;
pub use raddle_runtime::{Destination, Team, cuda};
use raddle_toolchain::Cache;
pub use raddle_toolchain::{Toolchain, nvrtc};
use raddle_tune::Database;

use crate::{Model, Options};

#[path = "device.rs"]
pub mod device;

/// Makes the inputs only an example of those to come. `computed` has what earlier runs found for
/// sizes that depend on data.
pub fn by_example(mut options: Options, computed: BTreeMap<String, i64>) -> Options {
    options.0.example = Some(computed);
    options
}

/// An output `Y` that is the input `X` with new rows then comes as `Y/rows of X` and `Y/positions`, so
/// that the caller can write them in place. The positions run along their last axis.
pub fn giving_new_rows(mut options: Options, gives: bool) -> Options {
    options.0.gives_new_rows = gives;
    options
}

/// An ONNX model's inputs, and its outputs.
pub fn onnx_interface(origin: Origin) -> Result<Interface> {
    guarded(|| Ok(origin.onnx()?.interface()))
}

/// The nodes that cannot be lowered.
pub fn refusals(program: &torch::Program, is_for_gpu: bool) -> Result<Vec<torch::Refusal>> {
    guarded(|| {
        program.refusals(is_for_gpu).map_err(|cause| raddle_driver::Error::refused(cause.message()))
    })
}

/// A program as the text of a kernel, and its steps.
pub fn texts(origin: Origin, options: Options) -> Result<[String; 2]> {
    guarded(|| {
        let pipeline = raddle_tune::open(origin, options.0)?;
        Ok([pipeline.simplify().to_string(), pipeline.schedule()?.0.to_string()])
    })
}

/// An ONNX model and the winners of its database as they are now, for compiling later.
pub struct Snapshot {
    pub model: onnx::Model,
    winners: Option<Database>,
}

impl Snapshot {
    pub fn take(origin: Origin, db: Option<&std::path::Path>) -> Result<Snapshot> {
        guarded(|| {
            // The cache comes first, since the other folder is often in memory. There may be none.
            let cache = Cache::find().ok().filter(|own| own.prepare().is_ok());
            let in_cache = || tempfile::tempfile_in(cache.as_ref()?.folder()).ok();
            let new_file = || in_cache().map_or_else(tempfile::tempfile, Ok);
            let model = origin.onnx()?.detached(&new_file)?;
            let mut winners = db.map(Database::read).transpose()?;
            winners.iter_mut().for_each(|all| all.records.retain(|record| record.kept));
            Ok(Snapshot { model, winners })
        })
    }

    pub fn compile(&self, options: Options) -> Result<Model> {
        guarded(|| {
            let mut pipeline = Pipeline::open(Origin::Decoded(&self.model), options.0)?;
            self.winners.iter().try_for_each(|winners| winners.apply(&mut pipeline))?;
            Model::load(&pipeline)
        })
    }
}

pub fn flushing(mut options: Options, flushes: bool) -> Options {
    options.0.flushes = flushes;
    options
}
