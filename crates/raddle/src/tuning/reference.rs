//! A workload's random inputs, and what the interpreter makes of them.

use std::fs::File;
use std::path::Path;

use raddle_import::npy;
use raddle_ir::{Array, Graph, interpreter};
use raddle_tune::workload::Workload;

use crate::error::{Error, ErrorKind, Result};
use crate::files;
use crate::random::RandomInputs;

pub struct Reference {
    pub workload: Workload,
    /// With values for its constants.
    pub graph: Graph,
    pub inputs: Vec<Array>,
    pub expected: Vec<Array>,
}

impl Reference {
    /// The inputs are those that `run` would draw. The results are computed once, and shared with
    /// the other workers through `folder`.
    pub fn new(text: &str, folder: &Path) -> Result<Reference> {
        let workload = Workload::read(text)?;
        let random = RandomInputs::new(&workload.graph, 0);
        let constants = workload.constants.iter().map(|&id| random.value(id));
        let graph = workload.bound(&constants.collect::<Result<Vec<_>>>()?);
        let inputs = graph.inputs().iter().map(|&id| random.value(id));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;

        let stem = raddle_tune::workload::digest(text);
        let names = || (0..graph.outputs().len()).map(|n| format!("{stem}-{n}.npy"));
        let lock = File::create(folder.join(format!("{stem}.lock"))).map_err(|cause| {
            Error::new(ErrorKind::Missing, format!("{}: cannot write: {cause}", folder.display()))
        })?;
        lock.lock().ok();
        let expected = match names().map(|name| npy::read(&folder.join(name))).collect() {
            Ok(expected) => expected,
            Err(_) => {
                let all = interpreter::run(&graph, &inputs).map_err(Error::from_interpreter)?;
                files::write_together(folder, names(), |n, file| npy::write(&all[n], file)).ok();
                all
            }
        };
        Ok(Reference { workload, graph, inputs, expected })
    }

    pub fn bytes(&self) -> usize {
        let constants = self.workload.constants.iter().map(|&id| &self.graph[id]);
        let constants = constants.map(|tensor| tensor.elements() as usize * tensor.dtype.bytes());
        self.inputs.iter().chain(&self.expected).map(|a| a.bytes().len()).chain(constants).sum()
    }
}
