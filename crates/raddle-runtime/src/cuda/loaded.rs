//! Runs on inputs that stay on the device from one run to the next, as the command makes them.

use std::time::Duration;

use raddle_ir::Array;
use raddle_module::Module;
use raddle_module::gpu::Accesses;

use super::Program;
use crate::arguments::{as_stored, row_major};
use crate::{Loaded, Result};

impl Program {
    /// Queues one call or, with `None`, all.
    fn queue_calls(&mut self, call: Option<usize>) -> Result<()> {
        for (number, phase) in self.placement.clone().phases.iter().enumerate() {
            if call.is_some_and(|position| position + 1 < phase.calls.start) {
                break;
            }
            self.enter(number)?;
            match call {
                Some(position) if !phase.calls.contains(&position) => {}
                _ => self.call(call.map_or(phase.calls.clone(), |own| own..own + 1))?,
            }
        }
        Ok(())
    }
}

impl Loaded for Program {
    fn module(&self) -> &Module {
        &self.module
    }

    fn memory_bytes(&self) -> usize {
        self.weights.bytes + self.arenas.iter().flatten().map(|own| own.0.bytes).sum::<usize>()
    }

    fn set_sizes(&mut self, sizes: &[i64]) -> Result<()> {
        self.arguments.set_sizes(&self.module, &mut self.sizes, sizes);
        self.enter(0)
    }

    fn sizes(&self) -> &[i64] {
        &self.sizes
    }

    fn set_input(&mut self, position: usize, value: &Array) -> Result<()> {
        self.enter(0)?;
        self.arguments.accept(&self.module, &self.sizes, position, value)?;
        let buffer = self.module.inputs[position];
        let bytes = as_stored(&self.module, buffer, &self.sizes, value);
        self.device.write(self.address(buffer).expect("an input is placed"), &bytes, self.queue)
    }

    fn launch(&mut self, call: Option<usize>) -> Result<Duration> {
        self.arguments.require_inputs(&self.module)?;
        if call.is_none() {
            self.arguments.start_run(&self.module, &mut self.sizes);
        }
        let time = self.device.clone().timed(&mut || self.queue_calls(call))?;
        self.check_run().map(|()| time)
    }

    fn read_buffer(&self, position: usize) -> Result<Option<Array>> {
        let Some(start) = self.address(position) else { return Ok(None) };
        let mut stored = vec![0; self.module.buffers[position].bytes_at(&self.sizes)];
        self.device.read(start, &mut stored, self.queue)?;
        Ok(Some(row_major(&self.module, position, &self.sizes, &stored)))
    }

    fn time(&mut self, call: Option<usize>) -> Result<Duration> {
        self.arguments.require_inputs(&self.module)?;
        // An idle GPU would count the time that the host takes to start it.
        if call.is_none() && !self.device.is_emulated() {
            self.queue_calls(None)?;
        }
        self.launch(call)
    }

    fn accesses(&mut self, call: usize) -> Result<Option<Accesses>> {
        self.device.count_accesses();
        self.launch(Some(call)).map(|_| self.device.take_accesses())
    }
}
