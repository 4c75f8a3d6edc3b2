//! A module on a device, real or emulated: where its buffers are, and how its calls become launches.

use std::ops::Range;
use std::sync::Arc;

use raddle_ir::Array;
use raddle_module::gpu::{Dispatch, Launch};
use raddle_module::{Call, Module, Placement, padded};

use super::device::{Batch, Device, Memory, Queue};
use crate::arguments::{Arguments, check_sizes};
use crate::pool::Fault;
use crate::{Error, Result};

const FAULT_BYTES: usize = 16;
/// The most launches of one time loop in a batch.
const MAX_REPEATED: i64 = 4096;
const KEPT_BATCHES: usize = 16;

pub struct Program {
    pub(super) device: Arc<dyn Device>,
    pub(super) module: Arc<Module>,
    pub(super) placement: Arc<Placement>,
    pub(super) weights: Memory,
    /// A record for each launch that has checks. `first_faults` has the first of each call.
    faults: Memory,
    first_faults: Vec<usize>,
    /// For each phase, with the key of its layout.
    pub(super) arenas: Vec<Option<(Memory, Vec<usize>)>>,
    places: Vec<Option<u64>>,
    /// Where kernels find each buffer, unless it is in its place.
    pub(super) elsewhere: Vec<Option<u64>>,
    pub(super) sizes: Vec<i64>,
    pub(super) queue: Queue,
    pub(super) arguments: Arguments,
    /// The most recent comes last.
    batches: Vec<(BatchKey, Box<dyn Batch>)>,
}

/// Calls, counted from the first of the setup, with their sizes and their buffers.
type BatchKey = (Range<usize>, Vec<i64>, Vec<Option<u64>>);

impl Program {
    /// Copies the constants to the device, and runs the setup.
    pub(super) fn start(module: &Module, device: Arc<dyn Device>) -> Result<Program> {
        let (placement, queue) = (Placement::new(module, &[]), Queue::Own);
        let all = module.setup.iter().chain(&module.calls);
        let counts = all.map(|call| if call.checks.is_empty() { 0 } else { call.launches.len() });
        let first_faults = counts.fold(vec![0], |mut all, count| {
            all.push(all[all.len() - 1] + count);
            all
        });
        let faults =
            Memory::new(&device, FAULT_BYTES * (first_faults[first_faults.len() - 1] + 1), queue)?;
        device.write(faults.address, &vec![0; faults.bytes], queue)?;

        // What only the setup uses is freed after it.
        let weights = Memory::new(&device, placement.weight_bytes, queue)?;
        let is_brief = |&n: &usize| placement.is_weight[n] && placement.offsets[n].is_none();
        let brief = Vec::from_iter((0..module.buffers.len()).filter(is_brief));
        let length = |n: usize| padded(module.buffers[n].bytes);
        let room = Memory::new(
            &device,
            brief.iter().map(|&n| length(n)).fold(0, usize::saturating_add),
            queue,
        )?;
        let mut elsewhere = vec![None; module.buffers.len()];
        brief.into_iter().fold(room.address, |start, n| {
            elsewhere[n] = Some(start);
            start + length(n) as u64
        });
        let place = |(offset, &is_weight): (&Option<usize>, &bool)| {
            offset.filter(|_| is_weight).map(|own| weights.address + own as u64)
        };
        let mut program = Program {
            places: placement.offsets.iter().zip(&placement.is_weight).map(place).collect(),
            arenas: placement.phases.iter().map(|_| None).collect(),
            sizes: module.sizes.typical(),
            arguments: Arguments::new(module),
            module: module.clone().into(),
            placement: placement.into(),
            batches: Vec::new(),
            device,
            weights,
            faults,
            first_faults,
            elsewhere,
            queue,
        };
        for (position, buffer) in module.buffers.iter().enumerate() {
            let Some((constant, to)) = buffer.constant.as_ref().zip(program.address(position))
            else {
                continue;
            };
            program.device.write(
                to,
                constant.load().map_err(Error::unreadable(buffer))?.bytes(),
                queue,
            )?;
        }
        program.launch_calls(0..module.setup.len())?;
        program.check_faults(0..module.setup.len())?;
        program.device.mark(queue)?;
        program.elsewhere.fill(None);
        program.batches.clear();
        room.release();
        if program.sizes.is_empty() {
            program.enter(0)?;
        }
        Ok(program)
    }

    /// Checks the sizes that a phase knows, and gives it memory for them.
    pub(super) fn enter(&mut self, number: usize) -> Result<()> {
        let (module, phase, sizes) = (&self.module, &self.placement.phases[number], &self.sizes);
        check_sizes(module, phase, sizes)?;
        let key = phase.layout_key(module, sizes);
        if self.arenas[number].as_ref().is_some_and(|own| own.1 == key) {
            return Ok(());
        }
        let places = phase.lay_out(module, sizes);
        let bytes = places.iter().map(|place| place.end).max().unwrap_or(0);
        let memory = match self.arenas[number].take() {
            Some((memory, _)) if memory.bytes >= bytes => memory,
            old => {
                old.into_iter().for_each(|own| own.0.release());
                Memory::new(&self.device, bytes, self.queue)?
            }
        };
        for (slot, place) in phase.slots.iter().zip(places) {
            self.places[slot.buffer] = Some(memory.address + place.start as u64);
        }
        self.arenas[number] = Some((memory, key));
        Ok(())
    }

    pub(super) fn address(&self, buffer: usize) -> Option<u64> {
        self.elsewhere[buffer].or(self.places[buffer])
    }

    /// Makes some of the calls of a phase that has been entered, and notes any size that they compute.
    pub(super) fn call(&mut self, calls: Range<usize>) -> Result<()> {
        let first = self.module.setup.len();
        self.launch_calls(first + calls.start..first + calls.end)?;
        if let Some((size, buffer)) = self.module.calls[calls].last().and_then(|call| call.yields) {
            self.check_run()?;
            self.sizes[size] = self.integer(buffer)?;
        }
        Ok(())
    }

    /// Reports the first index that was out of range. It waits for the device only if one can be.
    pub(super) fn check_run(&self) -> Result<()> {
        self.check_faults(self.module.setup.len()..self.first_faults.len() - 1)
    }

    fn check_faults(&self, calls: Range<usize>) -> Result<()> {
        if self.first_faults[calls.start] == self.first_faults[calls.end] {
            return Ok(());
        }
        let mut bytes = vec![0; self.faults.bytes];
        self.device.read(self.faults.address, &mut bytes, self.queue)?;
        if bytes.iter().all(|&byte| byte == 0) {
            return Ok(());
        }
        self.device.write(self.faults.address, &vec![0; bytes.len()], self.queue)?;
        for position in calls {
            let (call, records) = (self.numbered(position), bytes.chunks(FAULT_BYTES));
            let own =
                records.take(self.first_faults[position + 1]).skip(self.first_faults[position]);
            for (launch, record) in call.launches.iter().zip(own) {
                let [check, value] = [0, 1].map(|n| i64::from_le_bytes(record.as_chunks().0[n]));
                let check = if check == 0 { 0 } else { check + launch.checks.start as i64 };
                Fault { check, value }.check(call)?;
            }
        }
        Ok(())
    }

    fn numbered(&self, position: usize) -> &Call {
        let Module { setup, calls, .. } = &*self.module;
        setup.get(position).unwrap_or_else(|| &calls[position - setup.len()])
    }

    fn integer(&self, buffer: usize) -> Result<i64> {
        let dtype = self.module.buffers[buffer].dtype;
        let mut bytes = vec![0; dtype.bytes()];
        self.device.read(self.address(buffer).expect("it has memory"), &mut bytes, self.queue)?;
        Ok(Array::from_bytes(dtype, Vec::new(), bytes).get(0).as_i64())
    }

    /// Calls that need no decision of the host's make one batch.
    fn launch_calls(&mut self, mut calls: Range<usize>) -> Result<()> {
        while !calls.is_empty() {
            let is_steered = |&position: &usize| {
                let call = self.numbered(position);
                call.repeat.as_ref().is_some_and(|own| {
                    own.count.is_some()
                        || own.condition.is_some()
                        || own.steps > MAX_REPEATED / call.launches.len() as i64
                })
            };
            let steered = calls.clone().find(is_steered);
            self.launch_batch(calls.start..steered.unwrap_or(calls.end))?;
            steered.map(|position| self.steer(position)).transpose()?;
            calls.start = steered.map_or(calls.end, |position| position + 1);
        }
        Ok(())
    }

    fn launch_batch(&mut self, calls: Range<usize>) -> Result<()> {
        let addresses = (0..self.places.len()).map(|buffer| self.address(buffer)).collect();
        let key = (calls.clone(), self.sizes.clone(), addresses);
        let mut batch = match self.batches.iter().rposition(|own| own.0 == key) {
            Some(position) => self.batches.remove(position).1,
            None => {
                let mut all = Vec::new();
                for position in calls {
                    let call = self.numbered(position);
                    let steps = call.repeat.as_ref().map_or(1, |own| own.steps);
                    all.extend(self.dispatches(position, 0..steps, 0..call.launches.len())?);
                }
                self.device.clone().prepare(all)?
            }
        };
        batch.launch(self.queue)?;
        self.batches.push((key, batch));
        self.batches.drain(..self.batches.len().saturating_sub(KEPT_BATCHES));
        Ok(())
    }

    /// Takes the steps of a loop that is long, or that data end.
    fn steer(&self, position: usize) -> Result<()> {
        let call = self.numbered(position);
        let (repeat, all) = (call.repeat.as_ref().expect("it is a loop"), call.launches.len());
        let count = repeat.count.map(|own| self.integer(call.arguments[own])).transpose()?;
        let steps = count.unwrap_or(repeat.steps).clamp(0, repeat.steps);
        let launch = |steps: Range<i64>, launches: Range<usize>| {
            self.device
                .clone()
                .prepare(self.dispatches(position, steps, launches)?)?
                .launch(self.queue)
        };
        let Some((tested, truth)) = repeat.condition else {
            let mut starts = (0..steps).step_by(MAX_REPEATED as usize);
            return starts
                .try_for_each(|start| launch(start..steps.min(start + MAX_REPEATED), 0..all));
        };
        for step in 0..steps {
            launch(step..step + 1, 0..tested)?;
            if self.integer(call.arguments[truth])? == 0 {
                break;
            }
            launch(step..step + 1, tested..all)?;
        }
        Ok(())
    }

    fn dispatches(
        &self,
        position: usize,
        steps: Range<i64>,
        launches: Range<usize>,
    ) -> Result<Vec<Dispatch>> {
        let all = steps.flat_map(|step| launches.clone().map(move |number| (step, number)));
        all.filter_map(|(step, number)| self.dispatch(position, number, step).transpose()).collect()
    }

    /// `None` if these sizes leave it no block.
    fn dispatch(&self, position: usize, number: usize, step: i64) -> Result<Option<Dispatch>> {
        let (call, sizes) = (self.numbered(position), &self.sizes);
        let launch @ &Launch { source, block, shared_bytes, resident, .. } = &call.launches[number];
        let too_large = |what: String| Error::TooLargeForGpu { kernel: call.name.clone(), what };
        let mut grid = launch.blocks(sizes);
        if grid.contains(&0) {
            return Ok(None);
        } else if grid[0] > i32::MAX.into() || grid[1].max(grid[2]) > u16::MAX.into() {
            return Err(too_large(format!("it would have {grid:?} blocks")));
        }
        grid[0] = resident
            .map_or(grid[0], |own| grid[0].min(i64::from(own) * self.device.multiprocessors()));

        let address = |buffer: usize| self.address(buffer).expect("it has memory");
        let present =
            |turns: &Vec<usize>| address(call.arguments[turns[step as usize % turns.len()]]);
        let mut pointers = Vec::from_iter(launch.arguments.iter().map(present));
        let maps = launch.maps.iter().map(|(argument, map)| {
            let map = map.at_sizes(sizes);
            map.broken_rule().map_or(Ok((pointers[*argument], map)), |rule| Err(too_large(rule)))
        });
        let maps = maps.collect::<Result<_>>()?;
        let record = self.first_faults[position] + if call.checks.is_empty() { 0 } else { number };
        pointers.push(self.faults.address + (record * FAULT_BYTES) as u64);
        let numbers = launch.sizes.iter().map(|&size| sizes[size]);
        let is_new = |&&(buffer, tensor): &&(usize, _)| {
            let is_own = self.module.buffers[buffer].tensor == tensor;
            is_own && call.repeat.is_none() && !self.module.is_appended(buffer)
        };
        let whole = |&(buffer, _): &(usize, _)| {
            (address(buffer), self.module.buffers[buffer].bytes_at(sizes))
        };
        Ok(Some(Dispatch {
            source,
            grid: grid.map(|n| n as u32),
            block,
            shared_bytes,
            maps,
            pointers,
            numbers: numbers.chain(call.repeat.as_ref().map(|_| step)).collect(),
            results: call.results.iter().filter(is_new).map(whole).collect(),
        }))
    }
}
