//! A workload's random inputs, and what its results are judged by.

use std::fs::File;
use std::path::{Path, PathBuf};

use raddle_driver::{RandomInputs, check, files};
use raddle_ir::interpreter::{Held, Slack};
use raddle_ir::{Array, Graph};
use raddle_runtime::npy;

use crate::workload::{Workload, digest};
use crate::{Error, ErrorKind, Result};

pub struct Reference {
    pub workload: Workload,
    /// With values for its constants.
    pub graph: Graph,
    pub inputs: Vec<Array>,
    /// The last results that passed. Most schedules give the same bits.
    pub passed: Vec<Array>,
    bounds: Vec<(Slack, Vec<Held>)>,
    /// Through which the workers share the bounds.
    folder: PathBuf,
}

impl Reference {
    /// The inputs are those that `run` would draw.
    pub fn new(text: &str, folder: &Path) -> Result<Reference> {
        let workload = Workload::read(text)?;
        let random = RandomInputs::new(&workload.graph, 0);
        let constants = workload.constants.iter().map(|&id| random.value(id));
        let graph = workload.bound(&constants.collect::<Result<Vec<_>>>()?);
        let inputs = graph.inputs().iter().map(|&id| random.value(id)).collect::<Result<_>>()?;
        let (passed, bounds) = Default::default();
        let mut reference =
            Reference { workload, graph, inputs, passed, bounds, folder: folder.into() };
        if !reference.workload.is_stencil() {
            reference.bounds(&Slack::default())?;
        }
        Ok(reference)
    }

    /// Compares every element with its bound.
    pub fn judge(&mut self, found: &[Array], slack: &Slack) -> Result<()> {
        let mut within = |slack: &Slack| {
            let position = self.bounds(slack)?;
            check::compare(&self.graph, found, &self.bounds[position].1).verdict()
        };
        within(&Slack::default()).or_else(|_| within(slack))
    }

    fn bounds(&mut self, slack: &Slack) -> Result<usize> {
        if let Some(position) = self.bounds.iter().position(|own| own.0 == *slack) {
            return Ok(position);
        }
        let (folder, stem) = (&self.folder, digest(&format!("{}{slack:?}", self.workload.text)));
        let names = || (0..self.graph.outputs().len()).map(|n| format!("{stem}-{n}.npy"));
        let lock = File::create(folder.join(format!("{stem}.lock"))).map_err(|cause| {
            Error::new(ErrorKind::Missing, format!("{}: cannot write: {cause}", folder.display()))
        })?;
        lock.lock().ok();
        // A workload's outputs are stages, so each has both ends.
        let shared = names().map(|name| npy::read(&folder.join(name)).map(Held::Bounded)).collect();
        let bounds = match shared {
            Ok(bounds) => bounds,
            Err(_) => {
                let all = check::bounds(&self.graph, &self.inputs, slack)?;
                files::write_together(folder, names(), |n, file| npy::write(all[n].array(), file))
                    .ok();
                all
            }
        };
        self.bounds.push((slack.clone(), bounds));
        Ok(self.bounds.len() - 1)
    }

    pub fn bytes(&self) -> usize {
        let constants = self.workload.constants.iter().map(|&id| self.graph[id].bytes() as usize);
        let bounds = self.bounds.iter().flat_map(|own| &own.1).map(Held::array);
        let arrays = self.inputs.iter().chain(&self.passed).chain(bounds);
        arrays.map(|array| array.bytes().len()).chain(constants).sum()
    }
}
