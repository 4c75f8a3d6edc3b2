//! A module that any number of threads may run, each on its own inputs and outputs.

mod ports;
mod turns;

use std::sync::{Arc, Mutex};

use raddle_ir::Array;
use raddle_module::{Module, Sizes};

use crate::arguments::check_sizes;
use crate::fork::PerProcess;
use crate::interrupt::Interrupt;
use crate::placement::place_without;
use crate::resident::{Resident, Workspace};
use crate::{AlignedBytes, Build, Error, Loaded};
use ports::Ports;
use turns::Turns;

/// A result's shape and its elements.
pub type Output = (Vec<usize>, AlignedBytes);

pub struct Concurrent(Kind);

enum Kind {
    Here {
        resident: Arc<Resident>,
        ports: Ports,
        turns: PerProcess<Turns>,
        most: usize,
    },
    /// A forked process has `None`, since the device or the pipes are its parent's.
    Elsewhere(PerProcess<Mutex<Option<Box<dyn Loaded>>>>),
}

impl Concurrent {
    /// As many runs go on at once as have `threads` processors each. Others wait for their turn.
    pub fn load(module: &Module, build: &Build, threads: usize) -> Result<Concurrent, Error> {
        let resident =
            Resident::load(module, place_without(module, &module.outputs), build, threads)?;
        let turns = PerProcess::new(Turns::starting_with(Workspace::new(resident.clone())?));
        let most = (std::thread::available_parallelism().map_or(1, usize::from) / threads).max(1);
        Ok(Concurrent(Kind::Here { ports: Ports::of(&resident), resident, turns, most }))
    }

    /// For a module on a device or in another process, which makes one run at a time.
    pub fn in_turns(loaded: Box<dyn Loaded>) -> Concurrent {
        Concurrent(Kind::Elsewhere(PerProcess::new(Mutex::new(Some(loaded)))))
    }

    /// `should_stop` is asked ten times a second, on this thread, while the run is in this process.
    ///
    /// # Panics
    /// If an input has not the bytes of its shape at these sizes.
    pub fn run(
        &self,
        sizes: &[i64],
        inputs: &[&[u8]],
        should_stop: Option<&dyn Fn() -> bool>,
    ) -> Result<Vec<Output>, Error> {
        match &self.0 {
            Kind::Here { resident, ports, turns, most } => {
                check_sizes(&resident.module, sizes)?;
                let interrupt = Interrupt::new(should_stop);
                let mut turn = turns.get().take(resident, *most, &interrupt)?;
                ports.run(turn.workspace(), sizes, inputs, &interrupt)
            }
            Kind::Elsewhere(loaded) => {
                let mut loaded =
                    loaded.get().lock().unwrap_or_else(|poisoned| poisoned.into_inner());
                run_by_copying(loaded.as_deref_mut().ok_or(Error::Forked)?, sizes, inputs)
            }
        }
    }
}

/// The shape of an input or an output in a run with these sizes.
fn shape_at(
    module: &Module,
    buffer: usize,
    open: Option<&Vec<raddle_ir::Index>>,
    sizes: &[i64],
) -> Vec<usize> {
    let unsigned = |shape: &[i64]| shape.iter().map(|&extent| extent as usize).collect();
    match open.filter(|_| !sizes.is_empty()) {
        Some(shape) => unsigned(&Sizes::evaluate(shape, sizes)),
        None => unsigned(&module.buffers[buffer].shape),
    }
}

fn run_by_copying(
    loaded: &mut dyn Loaded,
    sizes: &[i64],
    inputs: &[&[u8]],
) -> Result<Vec<Output>, Error> {
    loaded.set_sizes(sizes)?;
    for (position, bytes) in inputs.iter().enumerate() {
        let (module, mut bytes) = (loaded.module(), bytes.to_vec());
        let buffer = module.inputs[position];
        let (dtype, open) = (module.buffers[buffer].dtype, module.sizes.inputs.get(position));
        ports::normalise(dtype, &mut bytes);
        let value = Array::from_bytes(dtype, shape_at(module, buffer, open, sizes), bytes);
        loaded.set_input(position, &value)?;
    }
    loaded.run()?;
    let output = |position| {
        let array = loaded.output(position)?;
        Ok((array.shape().to_vec(), AlignedBytes::copy_of(array.bytes())?))
    };
    (0..loaded.module().outputs.len()).map(output).collect()
}
