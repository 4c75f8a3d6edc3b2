//! What every way of running a module offers.

use std::time::Duration;

use raddle_ir::Array;
use raddle_module::Module;
use raddle_module::gpu::Accesses;

use crate::Result;

/// A module that is ready to run: in this process, in another, or on a device.
pub trait Loaded: Send {
    fn module(&self) -> &Module;

    /// The bytes that it keeps: weights, arena and scratch.
    fn memory_bytes(&self) -> usize;

    /// Copies in the value of the input at `position`, which stays until it is set again.
    fn set_input(&mut self, position: usize, value: &Array) -> Result<()>;

    /// Makes one of the module's calls or, with `None`, all, and says how long that took. One call's
    /// results mean something only in the order of a run, since later calls reuse its memory.
    fn launch(&mut self, call: Option<usize>) -> Result<Duration>;

    /// A row-major copy of a buffer, whatever its layout. An intermediate is valid from the call
    /// that writes it until just after its last reader. `None` if only the setup used it.
    fn read_buffer(&self, position: usize) -> Result<Option<Array>>;

    /// Chooses the dynamic sizes, which start as the typical ones. If they change, the inputs must
    /// be set again.
    fn set_sizes(&mut self, sizes: &[i64]) -> Result<()>;

    /// The dynamic sizes, with those that the last run computed.
    fn sizes(&self) -> &[i64];

    /// A copy of the output at `position`, as the last run left it.
    fn output(&self, position: usize) -> Result<Array> {
        let buffer = self.module().outputs[position];
        Ok(self.read_buffer(buffer)?.expect("every output is placed"))
    }

    fn outputs(&self) -> Result<Vec<Array>> {
        (0..self.module().outputs.len()).map(|position| self.output(position)).collect()
    }

    /// Sets an input, freeing the value as it goes, so that a large one is never in memory twice.
    fn give_input(&mut self, position: usize, value: Array) -> Result<()> {
        self.set_input(position, &value)
    }

    /// All the outputs, freeing its own memory as it copies them.
    fn into_outputs(self: Box<Self>) -> Result<Vec<Array>> {
        self.outputs()
    }

    /// Drops the weights from the processor's caches, where it can.
    fn evict_weights(&self) {}

    /// Sets the first inputs.
    fn set_inputs(&mut self, values: &[Array]) -> Result<()> {
        values.iter().enumerate().try_for_each(|(n, value)| self.set_input(n, value))
    }

    fn run(&mut self) -> Result<()> {
        self.launch(None).map(drop)
    }

    /// Makes a call, and says how its warps used memory. Only the GPU emulator knows.
    fn accesses(&mut self, _call: usize) -> Result<Option<Accesses>> {
        Ok(None)
    }

    /// As [`Loaded::launch`], where only the time is wanted.
    fn time(&mut self, call: Option<usize>) -> Result<Duration> {
        self.launch(call)
    }
}
