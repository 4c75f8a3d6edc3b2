//! A module that is ready to run in another process: under an emulator, or on another machine.

use std::cell::RefCell;
use std::slice;
use std::time::Duration;

use raddle_ir::Array;
use raddle_module::{Call, Module, Placement};
use raddle_toolchain::{Build, Instrumentation, Program, Runner, kernel_units};

use super::process::{Address, Process};
use crate::arguments::{Arguments, check_threads};
use crate::library::{POOL, with_pool_header};
use crate::{Error, Loaded, Result, memory};

pub struct Remote {
    process: RefCell<Process>,
    module: Module,
    /// The number of the module's first kernel among those of the program.
    first_kernel: usize,
    addresses: Vec<Option<Address>>,
    memory_bytes: usize,
    arguments: Arguments,
    /// Unless someone else keeps it.
    _program: Option<Program>,
}

/// Where a module's buffers lie.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// As in an [`crate::Executable`].
    Packed,
    /// Each in an allocation of its own, which a sanitizer can guard.
    Apart,
}

/// C that defines the harness's table of kernels.
pub(crate) fn kernel_table(symbols: &[String]) -> String {
    let declare = |name| format!("void {name}(const struct raddle_call *);\n");
    let entries: String = symbols.iter().map(|name| format!("{name}, ")).collect();
    format!(
        "struct raddle_call;\n{}void (*const raddle_kernels[])(const struct raddle_call *) = \
         {{{entries}0}};\n",
        symbols.iter().map(declare).collect::<String>()
    )
}

/// The C files that make a program of kernels and their table.
pub(crate) fn harness() -> [String; 2] {
    [POOL[1], include_str!("harness.c")].map(with_pool_header)
}

impl Remote {
    /// Compiles what is not cached, starts the program and has it pack the weights.
    pub fn load(module: &Module, build: &Build, runner: &Runner, threads: usize) -> Result<Remote> {
        if runner.is_local {
            memory::require(Placement::new(module, &[]).bytes)?;
        }
        let (symbols, mut units) = kernel_units(module);
        units.extend(harness());
        let program =
            build.program(Instrumentation::Optimised, &units, &[kernel_table(&symbols)])?;
        let process = Process::start(runner, &program, build.target.name())?;
        let remote = Remote::set_up(process, module, 0, Layout::Packed, threads)?;
        Ok(Remote { _program: Some(program), ..remote })
    }

    pub(crate) fn set_up(
        mut process: Process,
        module: &Module,
        first_kernel: usize,
        layout: Layout,
        threads: usize,
    ) -> Result<Remote> {
        check_threads(threads)?;
        let (placement, scratch) = (Placement::new(module, &[]), module.scratch_bytes());
        let areas =
            (0..threads).map(|_| process.allocate(scratch)).collect::<Result<Vec<_>, _>>()?;
        process.start_threads(&areas)?;
        let region = match layout {
            Layout::Packed => Some(process.allocate(placement.bytes)?),
            Layout::Apart => None,
        };
        let mut remote = Remote {
            process: process.into(),
            module: module.clone(),
            first_kernel,
            addresses: vec![None; module.buffers.len()],
            memory_bytes: placement.bytes + scratch * threads,
            arguments: Arguments::new(module),
            _program: None,
        };
        for (buffer, offset) in placement.offsets.iter().enumerate() {
            if let Some(offset) = offset {
                remote.make_buffer(buffer, region.map(|start| start + offset))?;
            }
        }
        // What only the setup needs has memory of its own, from its first use to its last.
        let last_use = module.last_uses_in_setup();
        for (position, call) in module.setup.iter().enumerate() {
            for &buffer in &call.arguments {
                if remote.addresses[buffer].is_none() {
                    remote.make_buffer(buffer, None)?;
                }
            }
            remote.make_calls(slice::from_ref(call))?;
            let is_spent =
                |each: &&usize| placement.offsets[**each].is_none() && last_use[each] == position;
            for &buffer in call.arguments.iter().filter(is_spent) {
                let start = remote.addresses[buffer].take();
                start.map_or(Ok(()), |start| remote.process.get_mut().release(start))?;
            }
        }
        Ok(remote)
    }

    /// Puts a buffer at `start` or else in new memory, with its data if it is a constant.
    fn make_buffer(&mut self, position: usize, start: Option<Address>) -> Result<()> {
        let (process, buffer) = (self.process.get_mut(), &self.module.buffers[position]);
        let start = start.map_or_else(|| process.allocate(buffer.bytes), Ok)?;
        self.addresses[position] = Some(start);
        let Some(constant) = &buffer.constant else { return Ok(()) };
        process.write(start, constant.load().map_err(Error::unreadable(buffer))?.bytes())
    }

    fn make_calls(&self, calls: &[Call]) -> Result<Duration> {
        let address = |&buffer: &usize| self.addresses[buffer].expect("every argument has memory");
        let request = |call: &Call| {
            (self.first_kernel + call.source, call.arguments.iter().map(address).collect())
        };
        let requests: Vec<_> = calls.iter().map(request).collect();
        let outcome = self.process.borrow_mut().call(&requests, self.arguments.sizes())?;
        let last = calls.iter().take(outcome.made).next_back();
        last.map_or(Ok(()), |last| outcome.fault.check(last))?;
        Ok(outcome.time)
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.process.into_inner().finish()
    }
}

impl Loaded for Remote {
    fn module(&self) -> &Module {
        &self.module
    }

    fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    fn set_sizes(&mut self, sizes: &[i64]) -> Result<()> {
        self.arguments.set_sizes(&self.module, sizes)
    }

    fn set_input(&mut self, position: usize, value: &Array) -> Result<()> {
        self.arguments.accept(&self.module, position, value)?;
        let start = self.addresses[self.module.inputs[position]].expect("every input is placed");
        self.process.get_mut().write(start, value.bytes())
    }

    fn read_buffer(&self, position: usize) -> Result<Option<Array>> {
        let Some(start) = self.addresses[position] else { return Ok(None) };
        let (module, buffer) = (&self.module, &self.module.buffers[position]);
        let elements: usize = module.shape(position, self.arguments.sizes()).iter().product();
        let is_dense = module.is_input_or_output(position);
        let bytes = if is_dense { elements * buffer.dtype.bytes() } else { buffer.bytes };
        let stored = self.process.borrow_mut().read(start, bytes)?;
        Ok(Some(self.arguments.row_major(module, position, &stored)))
    }

    /// By the other machine's clock, so that the way there does not count.
    fn launch(&mut self, call: Option<usize>) -> Result<Duration> {
        self.arguments.require_inputs(&self.module)?;
        let calls = &self.module.calls;
        self.make_calls(call.map_or(calls, |position| &calls[position..=position]))
    }
}
