//! What every way of running a module offers.

use std::time::{Duration, Instant};

use raddle_ir::Array;
use raddle_ir::module::Module;

use crate::{Error, Executable};

/// A module that is ready to run: in this process, in another, or on a device.
/// [`Executable`] documents the methods.
pub trait Loaded: Send {
    fn module(&self) -> &Module;
    fn memory_bytes(&self) -> usize;
    fn set_input(&mut self, position: usize, value: &Array) -> Result<(), Error>;
    fn run(&mut self) -> Result<(), Error>;
    fn run_call(&mut self, position: usize) -> Result<(), Error>;
    fn read_buffer(&self, position: usize) -> Result<Option<Array>, Error>;

    fn set_sizes(&mut self, sizes: &[i64]) -> Result<(), Error> {
        assert!(sizes.is_empty(), "only processors have run-time sizes");
        Ok(())
    }

    fn output(&self, position: usize) -> Result<Array, Error> {
        let buffer = self.module().outputs[position];
        Ok(self.read_buffer(buffer)?.expect("every output is placed"))
    }

    fn give_input(&mut self, position: usize, value: Array) -> Result<(), Error> {
        self.set_input(position, &value)
    }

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

impl Loaded for Executable {
    fn module(&self) -> &Module {
        Executable::module(self)
    }

    fn memory_bytes(&self) -> usize {
        Executable::memory_bytes(self)
    }

    fn evict_weights(&self) {
        Executable::evict_weights(self);
    }

    fn set_sizes(&mut self, sizes: &[i64]) -> Result<(), Error> {
        Executable::set_sizes(self, sizes)
    }

    fn set_input(&mut self, position: usize, value: &Array) -> Result<(), Error> {
        Executable::set_input(self, position, value)
    }

    fn give_input(&mut self, position: usize, value: Array) -> Result<(), Error> {
        Executable::give_input(self, position, value)
    }

    fn into_outputs(self: Box<Self>) -> Result<Vec<Array>, Error> {
        Ok(Executable::into_outputs(*self))
    }

    fn run(&mut self) -> Result<(), Error> {
        Executable::run(self)
    }

    fn run_call(&mut self, position: usize) -> Result<(), Error> {
        Executable::run_call(self, position)
    }

    fn read_buffer(&self, position: usize) -> Result<Option<Array>, Error> {
        Ok(Executable::read_buffer(self, position))
    }
}
