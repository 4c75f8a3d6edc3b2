//! A module that is ready to run in another process: under an emulator, or on another machine.

use std::cell::RefCell;
use std::ops::Range;
use std::slice;
use std::time::Duration;

use raddle_ir::Array;
use raddle_module::{Call, Module, Placement};
use raddle_toolchain::{Build, Instrumentation, Program, Runner, kernel_units};

use super::process::{Address, Process};
use crate::arguments::{Arguments, as_stored, check_sizes, check_threads, row_major};
use crate::pool::{POOL, with_pool_header};
use crate::{Error, Loaded, Result, memory};

pub struct Remote {
    process: RefCell<Process>,
    module: Module,
    /// The number of the module's first kernel among those of the program.
    first_kernel: usize,
    addresses: Vec<Option<Address>>,
    placement: Placement,
    layout: Layout,
    /// For each phase, where its buffers lie in its arena, and the memory that it has taken.
    arenas: Vec<(Vec<Range<usize>>, Vec<Address>)>,
    /// The bytes of each thread's scratch, and those areas.
    scratch: (usize, Vec<Address>),
    threads: usize,
    sizes: Vec<i64>,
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
        if runner.is_local && module.sizes.ranges.is_empty() {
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
        process: Process,
        module: &Module,
        first_kernel: usize,
        layout: Layout,
        threads: usize,
    ) -> Result<Remote> {
        check_threads(threads)?;
        let (placement, sizes) = (Placement::new(module, &[]), module.sizes.typical());
        let offsets = placement.offsets.clone();
        let mut remote = Remote {
            process: process.into(),
            module: module.clone(),
            first_kernel,
            addresses: vec![None; module.buffers.len()],
            arenas: vec![Default::default(); placement.phases.len()],
            placement,
            layout,
            scratch: Default::default(),
            threads,
            sizes,
            arguments: Arguments::new(module),
            _program: None,
        };
        let scratch = module.setup.iter().map(|call| call.scratch_bytes(&remote.sizes)).max();
        remote.start_threads(scratch.unwrap_or(0))?;
        for buffer in (0..offsets.len()).filter(|&n| offsets[n].is_some()) {
            if remote.placement.is_weight[buffer] {
                remote.make_buffer(buffer)?;
            }
        }
        // What only the setup needs has memory of its own, from its first use to its last.
        let last_use = module.last_uses_in_setup();
        for (position, call) in module.setup.iter().enumerate() {
            for &buffer in &call.arguments {
                if remote.addresses[buffer].is_none() {
                    remote.make_buffer(buffer)?;
                }
            }
            remote.make_calls(slice::from_ref(call))?;
            let is_spent = |each: &&usize| offsets[**each].is_none() && last_use[each] == position;
            for &buffer in call.arguments.iter().filter(is_spent) {
                let start = remote.addresses[buffer].take();
                start.map_or(Ok(()), |start| remote.process.get_mut().release(start))?;
            }
        }
        Ok(remote)
    }

    /// Gives each thread so much scratch, unless it has that.
    fn start_threads(&mut self, bytes: usize) -> Result<()> {
        if self.scratch.1.is_empty() || bytes > self.scratch.0 {
            let process = self.process.get_mut();
            let areas =
                (0..self.threads).map(|_| process.allocate(bytes)).collect::<Result<_>>()?;
            let (_, old) = std::mem::replace(&mut self.scratch, (bytes, areas));
            process.start_threads(&self.scratch.1)?;
            old.into_iter().try_for_each(|area| process.release(area))?;
        }
        Ok(())
    }

    /// Checks the sizes that a phase knows, and gives it memory for them.
    fn enter(&mut self, number: usize) -> Result<()> {
        let phase = &self.placement.phases[number];
        check_sizes(&self.module, phase, &self.sizes)?;
        let mut places = phase.lay_out(&self.module, &self.sizes);
        for (place, slot) in places.iter_mut().zip(&phase.slots) {
            place.end = place.start + self.module.buffers[slot.buffer].bytes_at(&self.sizes);
        }
        let (process, (old, taken)) = (self.process.get_mut(), &mut self.arenas[number]);
        if places != *old {
            taken.drain(..).try_for_each(|start| process.release(start))?;
            if let Layout::Packed = self.layout {
                taken.push(process.allocate(places.iter().map(|own| own.end).max().unwrap_or(0))?);
            }
            for (slot, place) in phase.slots.iter().zip(&places) {
                self.addresses[slot.buffer] = Some(match self.layout {
                    Layout::Packed => taken[0] + place.start,
                    Layout::Apart => {
                        process.allocate(place.len()).inspect(|&start| taken.push(start))?
                    }
                });
            }
            *old = places;
        }
        let calls = self.module.calls[phase.calls.clone()].iter();
        self.start_threads(calls.map(|call| call.scratch_bytes(&self.sizes)).max().unwrap_or(0))
    }

    /// Puts a buffer in new memory, with its data if it is a constant.
    fn make_buffer(&mut self, position: usize) -> Result<()> {
        let (process, buffer) = (self.process.get_mut(), &self.module.buffers[position]);
        let start = process.allocate(buffer.bytes)?;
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
        let outcome = self.process.borrow_mut().call(&requests, &self.sizes)?;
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
        let arenas = self.placement.phases.iter().filter_map(|phase| {
            phase.lay_out(&self.module, &self.sizes).into_iter().map(|place| place.end).max()
        });
        let scratch = self.module.scratch_bytes(&self.sizes) * self.threads;
        self.placement.weight_bytes + arenas.sum::<usize>() + scratch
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
        let start = self.addresses[self.module.inputs[position]].expect("every input is placed");
        let bytes = as_stored(&self.module, self.module.inputs[position], &self.sizes, value);
        self.process.get_mut().write(start, &bytes)
    }

    fn read_buffer(&self, position: usize) -> Result<Option<Array>> {
        let Some(start) = self.addresses[position] else { return Ok(None) };
        let bytes = self.module.buffers[position].bytes_at(&self.sizes);
        let stored = self.process.borrow_mut().read(start, bytes)?;
        Ok(Some(row_major(&self.module, position, &self.sizes, &stored)))
    }

    /// By the other machine's clock, so that the way there does not count.
    fn launch(&mut self, call: Option<usize>) -> Result<Duration> {
        self.arguments.require_inputs(&self.module)?;
        if call.is_none() {
            self.arguments.start_run(&self.module, &mut self.sizes);
        }
        let mut time = Duration::ZERO;
        for number in 0..self.placement.phases.len() {
            let mut own = self.placement.phases[number].calls.clone();
            if call.is_some_and(|position| position + 1 < own.start) {
                break;
            }
            self.enter(number)?;
            match call {
                Some(position) if own.contains(&position) => own = position..position + 1,
                Some(_) => continue,
                None => {}
            }
            time += self.make_calls(&self.module.calls[own.clone()])?;
            if let Some((size, buffer)) = self.module.calls[own].last().and_then(|it| it.yields) {
                self.sizes[size] = self.read_buffer(buffer)?.expect("it is placed").get(0).as_i64();
            }
        }
        Ok(time)
    }
}
