//! A module that is ready to run, and keeps its inputs and results from one run to the next.

use std::collections::HashMap;
use std::slice;
use std::time::{Duration, Instant};

use raddle_ir::Array;
use raddle_module::Module;
use raddle_toolchain::Build;

use crate::arguments::{Arguments, as_stored, row_major};
use crate::interrupt::Interrupt;
use crate::shared::CodeAndWeights;
use crate::workspace::Workspace;
use crate::{Loaded, Result};

const MOVED_AT_ONCE: usize = 16 << 20;

pub struct Executable {
    workspace: Workspace,
    arguments: Arguments,
}

impl Executable {
    /// Packs the weights and starts the threads. C needs a `build`, and machine code none.
    pub fn load(module: &Module, build: Option<&Build>, threads: usize) -> Result<Executable> {
        let workspace = Workspace::new(CodeAndWeights::load(module, &[], build, threads)?)?;
        Ok(Executable { workspace, arguments: Arguments::new(module) })
    }

    /// Counts the input as set, and says where its value goes.
    fn accept(&mut self, position: usize, value: &Array) -> Result<*mut u8> {
        self.workspace.enter(0)?;
        let (module, sizes) = (&self.workspace.shared.module, &self.workspace.sizes);
        self.arguments.accept(module, sizes, position, value)?;
        Ok(self.workspace.pointer(module.inputs[position]).expect("every input is placed"))
    }

    /// A buffer as it lies in memory.
    pub fn stored(&self, position: usize) -> Option<&[u8]> {
        let start = self.workspace.pointer(position)?;
        let bytes = self.module().buffers[position].bytes_at(self.sizes());
        // SAFETY: the buffer lies in its region, and kernels write only under `&mut self`.
        Some(unsafe { slice::from_raw_parts(start, bytes) })
    }
}

impl Loaded for Executable {
    fn module(&self) -> &Module {
        &self.workspace.shared.module
    }

    fn memory_bytes(&self) -> usize {
        self.workspace.shared.placement.weight_bytes + self.workspace.bytes()
    }

    fn evict_weights(&self) {
        self.workspace.shared.evict_weights();
    }

    fn set_sizes(&mut self, sizes: &[i64]) -> Result<()> {
        self.arguments.set_sizes(&self.workspace.shared.module, &mut self.workspace.sizes, sizes);
        self.workspace.enter(0)
    }

    fn sizes(&self) -> &[i64] {
        &self.workspace.sizes
    }

    fn set_input(&mut self, position: usize, value: &Array) -> Result<()> {
        let start = self.accept(position, value)?;
        let bytes = as_stored(self.module(), self.module().inputs[position], self.sizes(), value);
        // SAFETY: the buffer is large enough, and `&mut self` shows that nothing is using it.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn give_input(&mut self, position: usize, value: Array) -> Result<()> {
        if self.module().is_appended(self.module().inputs[position]) {
            return self.set_input(position, &value);
        }
        let (to, mut bytes) = (self.accept(position, &value)?, value.into_bytes());
        for start in (0..bytes.len()).step_by(MOVED_AT_ONCE).rev() {
            let part = &bytes[start..];
            // SAFETY: as in `set_input`.
            unsafe { to.add(start).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            bytes.truncate(start);
            bytes.shrink_to_fit();
        }
        Ok(())
    }

    fn into_outputs(self: Box<Self>) -> Result<Vec<Array>> {
        if !self.module().states.is_empty() {
            return self.outputs();
        }
        let mut moved = HashMap::new();
        let output = |&position: &usize| {
            let dtype = self.module().buffers[position].dtype;
            let shape = self.module().shape(position, self.sizes());
            let placed = self.workspace.place(position).zip(self.stored(position));
            let ((region, offset), stored) = placed.expect("every output is placed");
            let length = shape.iter().product::<usize>() * dtype.bytes();
            let mut bytes = Vec::with_capacity(length);
            for part in stored[..length].chunks(MOVED_AT_ONCE) {
                bytes.extend_from_slice(part);
                // SAFETY: outputs do not overlap, each is read once, and no one shares the weights.
                unsafe { region.release(offset..offset + bytes.len()) };
            }
            Array::from_bytes(dtype, shape, bytes)
        };
        let once =
            |position| Array::clone(moved.entry(position).or_insert_with(|| output(position)));
        Ok(self.module().outputs.iter().map(once).collect())
    }

    fn launch(&mut self, call: Option<usize>) -> Result<Duration> {
        self.arguments.require_inputs(self.module())?;
        let (start, shared) = (Instant::now(), self.workspace.shared.clone());
        if call.is_none() {
            self.arguments.start_run(&shared.module, &mut self.workspace.sizes);
        }
        for (number, phase) in shared.placement.phases.iter().enumerate() {
            if call.is_some_and(|position| position + 1 < phase.calls.start) {
                break;
            }
            self.workspace.enter(number)?;
            for position in phase.calls.clone().filter(|&n| call.is_none_or(|own| own == n)) {
                // SAFETY: the phases so far were entered, and every argument has a place.
                unsafe { self.workspace.call(position, &Interrupt::default())? };
            }
        }
        Ok(start.elapsed())
    }

    fn read_buffer(&self, position: usize) -> Result<Option<Array>> {
        Ok(self.stored(position).map(|own| row_major(self.module(), position, self.sizes(), own)))
    }
}
