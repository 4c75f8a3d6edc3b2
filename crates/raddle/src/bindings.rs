//! What the Python package needs besides the library. None of it is promised to stay.

pub use raddle_driver::Origin;
use raddle_driver::{Machine, Pipeline, Result, Source, guarded};
use raddle_import::onnx;
pub use raddle_import::onnx::{Classes, Declared, Interface, Size};
pub use raddle_ir::{Flag, Spelling};
pub use raddle_runtime::Destination;
use raddle_toolchain::Cache;
pub use raddle_toolchain::{Toolchain, nvrtc};
use raddle_tune::Database;

use crate::{Model, Options};

/// Reads a program without compiling it, and names the inputs whose values its shapes depend on.
pub fn shaping_inputs(origin: Origin, options: Options) -> Result<Vec<String>> {
    guarded(|| {
        let source = Source::read(origin, &Machine::new(options.0)?)?;
        Ok(source.fixed_inputs.iter().map(|&id| source.graph[id].label.clone()).collect())
    })
}

/// An ONNX model's inputs, and its outputs.
pub fn onnx_interface(origin: Origin) -> Result<Interface> {
    guarded(|| Ok(origin.onnx()?.interface()))
}

/// An ONNX model and the winners of its database as they are now, for compiling later.
pub struct Snapshot {
    pub model: onnx::Model,
    winners: Option<Database>,
}

impl Snapshot {
    pub fn take(origin: Origin, db: Option<&std::path::Path>) -> Result<Snapshot> {
        guarded(|| {
            let cache = Cache::find()?;
            cache.prepare()?;
            // The cache comes first, since the other folder is often in memory. It may be read-only.
            let new_file =
                || tempfile::tempfile_in(cache.folder()).or_else(|_| tempfile::tempfile());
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
