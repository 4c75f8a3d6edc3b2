//! What every way of running a module offers.

use std::time::{Duration, Instant};

use raddle_ir::Array;
use raddle_module::Module;

use crate::Error;

/// A module that is ready to run: in this process, in another, or on a device.
pub trait Loaded: Send {
    fn module(&self) -> &Module;

    /// The bytes that it keeps: weights, arena and scratch.
    fn memory_bytes(&self) -> usize;

    /// Copies in the value of the input at `position`, which stays until it is set again.
    fn set_input(&mut self, position: usize, value: &Array) -> Result<(), Error>;

    /// Makes all the calls.
    fn run(&mut self) -> Result<(), Error>;

    /// Makes one of the module's calls. Its results mean something only in the order of a run,
    /// since later calls reuse the memory of its arguments.
    fn run_call(&mut self, position: usize) -> Result<(), Error>;

    /// A row-major copy of a buffer, whatever its layout. An intermediate is valid from the call
    /// that writes it until just after its last reader. `None` if only the setup used it.
    fn read_buffer(&self, position: usize) -> Result<Option<Array>, Error>;

    /// Chooses the dynamic sizes, which start as the largest. Inputs whose shapes change must be
    /// set again.
    fn set_sizes(&mut self, sizes: &[i64]) -> Result<(), Error> {
        assert!(sizes.is_empty(), "only processors have dynamic sizes");
        Ok(())
    }

    /// A copy of the output at `position`, as the last run left it.
    fn output(&self, position: usize) -> Result<Array, Error> {
        let buffer = self.module().outputs[position];
        Ok(self.read_buffer(buffer)?.expect("every output is placed"))
    }

    /// Sets an input, freeing the value as it goes, so that a large one is never in memory twice.
    fn give_input(&mut self, position: usize, value: Array) -> Result<(), Error> {
        self.set_input(position, &value)
    }

    /// All the outputs, freeing its own memory as it copies them.
    fn into_outputs(self: Box<Self>) -> Result<Vec<Array>, Error> {
        (0..self.module().outputs.len()).map(|position| self.output(position)).collect()
    }

    /// Drops the weights from the processor's caches, where it can.
    fn evict_weights(&self) {}

    /// Makes one call or, with `None`, a whole run, and says how long it took.
    fn time(&mut self, call: Option<usize>) -> Result<Duration, Error> {
        let start = Instant::now();
        match call {
            Some(position) => self.run_call(position),
            None => self.run(),
        }?;
        Ok(start.elapsed())
    }
}
