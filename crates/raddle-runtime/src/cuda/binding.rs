//! Runs on a caller's inputs and outputs, in the host's memory or on the device, and on a stream's state.

use std::collections::HashSet;

use raddle_ir::DType;

use super::{Memory, Program, Queue};
use crate::arguments::number_run;
use crate::concurrent::{Elements, Held};
use crate::{AlignedBytes, Destination, Error, Result, State};

/// Kernels and the copy engine need a buffer to start at a multiple of this.
const ALIGNMENT: u64 = 16;

/// The elements of an input.
#[derive(Clone, Copy)]
pub enum Given<'a> {
    Host(&'a [u8]),
    Device(u64),
}

/// Where the caller wants an output.
pub enum Wanted<'a, 'b> {
    OnHost,
    Into(&'a mut Destination<'b>),
    OnDevice,
    /// In its own memory on the device, which has room for this shape.
    At {
        name: &'a str,
        shape: &'a [usize],
        address: u64,
    },
}

pub enum Delivered {
    OnHost(AlignedBytes),
    OnDevice(Memory),
    InPlace,
}

impl Program {
    /// `wanted` has an entry for each output but those of the state, which is passed on if the run
    /// succeeds. Unless it `waits` or something must be read back, the run is only queued.
    pub(crate) fn run_on(
        &mut self,
        (sizes, number): (&[i64], u64),
        (inputs, state): (&[Given], &mut State),
        wanted: &mut [Wanted],
        (queue, waits): (Queue, bool),
    ) -> Result<Vec<(Vec<usize>, Delivered)>> {
        (self.queue, self.sizes) = (queue, sizes.to_vec());
        number_run(&self.module, &mut self.sizes, number);
        self.device.follow(queue)?;
        let mut first = Vec::new();
        let held = if state.0.is_empty() { &mut first } else { &mut state.0 };
        let outcome = self.pass_through(inputs, held, wanted);
        self.elsewhere.fill(None);
        self.device.mark(queue)?;
        if waits {
            self.device.read(self.weights.address, &mut [0], queue)?;
        }
        outcome.inspect(|_| state.0.append(&mut first))
    }

    fn pass_through(
        &mut self,
        inputs: &[Given],
        held: &mut Vec<Held>,
        wanted: &mut [Wanted],
    ) -> Result<Vec<(Vec<usize>, Delivered)>> {
        self.enter(0)?;
        let (module, queue) = (self.module.clone(), self.queue);
        let mut inputs = inputs.to_vec();
        for (position, ([input, _], pair)) in module.state_ports().enumerate() {
            let (buffer, axis) = (module.inputs[input], pair.appends);
            let needed = module.buffers[buffer].bytes_at(&self.sizes);
            if position == held.len() {
                let memory = Memory::new(&self.device, needed, queue)?;
                axis.map_or_else(
                    || self.device.write(memory.address, &vec![0; needed], queue),
                    |_| Ok(()),
                )?;
                let elements = Elements::OnDevice { memory, axis, used: 0 };
                held.push(Held { shape: module.input_shape(input, &self.sizes), elements });
            }
            let Elements::OnDevice { memory, used, .. } = &mut held[position].elements else {
                unreachable!("a stream stays with its model")
            };
            if needed > memory.bytes {
                *memory = memory.resized(needed.saturating_mul(2), *used, queue)?;
            }
            *used = needed;
            memory.share_with(queue)?;
            self.elsewhere[buffer] = axis.map(|_| memory.address);
            inputs.push(Given::Device(memory.address));
        }
        let mut outputs = self.deliver(&inputs, wanted)?;
        for (own, (shape, next)) in held.iter_mut().zip(outputs.split_off(wanted.len())) {
            own.shape = shape;
            if let Delivered::OnDevice(memory) = next {
                own.elements = Elements::OnDevice { used: memory.bytes, memory, axis: None };
            }
        }
        Ok(outputs)
    }

    fn deliver(
        &mut self,
        inputs: &[Given],
        wanted: &mut [Wanted],
    ) -> Result<Vec<(Vec<usize>, Delivered)>> {
        let (module, placement, queue) = (self.module.clone(), self.placement.clone(), self.queue);
        let mut outputs = Vec::from_iter(module.outputs.iter().map(|_| None));
        for (number, phase) in placement.phases.iter().enumerate() {
            self.enter(number)?;
            for (position, &buffer) in module.outputs.iter().enumerate() {
                let is_known = module.buffers[buffer].extents.iter().all(|own| phase.knows(own));
                if is_known && outputs[position].is_none() {
                    outputs[position] = Some(self.place_output(buffer, wanted.get(position))?);
                }
            }
            if number == 0 {
                self.place_inputs(inputs)?;
            }
            self.call(phase.calls.clone())?;
        }
        self.check_run()?;
        let finish = |(position, (shape, mut delivered, target)): (usize, Placed)| {
            let buffer = module.outputs[position];
            let from = self.address(buffer).expect("every output is placed");
            let bytes = shape.iter().product::<usize>() * module.buffers[buffer].dtype.bytes();
            match (&mut delivered, target) {
                _ if let Some(Wanted::Into(own)) = wanted.get_mut(position) => {
                    self.device.read(from, own.bytes(), queue)?
                }
                (Delivered::OnHost(own), _) => self.device.read(from, own, queue)?,
                (_, Some(to)) if to != from => self.device.copy(to, from, bytes, queue)?,
                _ => {}
            }
            Ok((shape, delivered))
        };
        outputs.into_iter().flatten().enumerate().map(finish).collect()
    }

    /// That of a state is wanted on the device.
    fn place_output(&mut self, buffer: usize, wanted: Option<&Wanted>) -> Result<Placed> {
        let shape = self.module.shape(buffer, &self.sizes);
        let bytes = shape.iter().product::<usize>() * self.module.buffers[buffer].dtype.bytes();
        let (delivered, target) = match wanted {
            _ if self.module.is_appended(buffer) => (Delivered::InPlace, None),
            // SAFETY: it is returned only once it has been filled.
            Some(Wanted::OnHost) => {
                (Delivered::OnHost(unsafe { AlignedBytes::unwritten(bytes)? }), None)
            }
            Some(Wanted::Into(own)) => {
                own.check(&shape, self.module.buffers[buffer].dtype.bytes())?;
                (Delivered::InPlace, None)
            }
            Some(&Wanted::At { name, shape: given, .. }) if given != shape => {
                let (name, given) = (name.to_owned(), given.to_vec());
                return Err(Error::WrongDestination { name, expected: shape, given });
            }
            Some(&Wanted::At { address, .. }) => (Delivered::InPlace, Some(address)),
            Some(Wanted::OnDevice) | None => {
                let memory = Memory::new(&self.device, bytes, self.queue)?;
                let address = memory.address;
                (Delivered::OnDevice(memory), Some(address))
            }
        };
        let is_free =
            bytes > 0 && !self.placement.is_weight[buffer] && self.elsewhere[buffer].is_none();
        if is_free {
            self.elsewhere[buffer] = target.filter(|own| own.is_multiple_of(ALIGNMENT));
        }
        Ok((shape, delivered, target))
    }

    fn place_inputs(&mut self, inputs: &[Given]) -> Result<()> {
        let module = self.module.clone();
        let written = HashSet::<_>::from_iter(module.calls.iter().flat_map(|call| &call.writes));
        for (given, &buffer) in
            inputs.iter().zip(&module.inputs).filter(|own| !module.is_appended(*own.1))
        {
            let dtype = module.buffers[buffer].dtype;
            let bytes = module.shape(buffer, &self.sizes).iter().product::<usize>() * dtype.bytes();
            let to = self.address(buffer).expect("an input is placed");
            let is_only_read = !written.contains(&buffer) && self.elsewhere[buffer].is_none();
            match *given {
                Given::Host(own) if dtype == DType::Bool => {
                    let mut truths = own.to_vec();
                    crate::normalise(dtype, &mut truths);
                    self.device.write(to, &truths, self.queue)?
                }
                Given::Host(own) => {
                    assert_eq!(own.len(), bytes);
                    self.device.write(to, own, self.queue)?
                }
                Given::Device(from)
                    if is_only_read && bytes > 0 && from.is_multiple_of(ALIGNMENT) =>
                {
                    self.elsewhere[buffer] = Some(from)
                }
                Given::Device(from) => self.device.copy(to, from, bytes, self.queue)?,
            }
        }
        Ok(())
    }
}

/// An output's shape, its memory, and where on the device it must end up.
type Placed = (Vec<usize>, Delivered, Option<u64>);
