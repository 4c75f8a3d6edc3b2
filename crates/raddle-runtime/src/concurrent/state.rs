//! What a stream keeps from one run to the next.

use memmap2::MmapMut;
use raddle_module::Module;

use super::binding::Output;
use crate::cuda::{Memory, Queue};
use crate::{AlignedBytes, Error, Result, memory};

/// It has nothing before its first run.
#[derive(Default)]
pub struct State(pub(crate) Vec<Held>);

pub(crate) struct Held {
    pub shape: Vec<usize>,
    pub elements: Elements,
}

pub(crate) enum Elements {
    Dense(AlignedBytes),
    /// As the kernels store them, with the axis and the bytes that the last run needed.
    Appended {
        memory: MmapMut,
        axis: usize,
        used: usize,
    },
    /// Either of those, on a GPU.
    OnDevice {
        memory: Memory,
        axis: Option<usize>,
        used: usize,
    },
}

fn mapped(bytes: usize) -> Result<MmapMut> {
    MmapMut::map_anon(bytes.max(1)).map_err(|_| Error::OutOfMemory(bytes))
}

/// Pages that are never touched cost nothing, and Linux moves the others without copying them.
fn grow(memory: &mut MmapMut, bytes: usize) -> Result<()> {
    memory::require(bytes - memory.len())?;
    let room = bytes.saturating_mul(2);
    #[cfg(target_os = "linux")]
    // SAFETY: the map has no file to outgrow.
    return unsafe { memory.remap(room, memmap2::RemapOptions::new().may_move(true)) }
        .map_err(|_| Error::OutOfMemory(room));
    #[cfg(not(target_os = "linux"))]
    mapped(room).map(|mut larger| {
        larger[..memory.len()].copy_from_slice(memory);
        *memory = larger;
    })
}

impl State {
    /// Zeros, for a first run with these sizes.
    fn first(module: &Module, sizes: &[i64]) -> Result<State> {
        let held = |([input, _], pair): ([usize; 2], &raddle_ir::StatePair)| {
            let shape = module.input_shape(input, sizes);
            let element = module.buffers[module.inputs[input]].dtype.bytes();
            let bytes = shape.iter().fold(element, |all, &own| all.saturating_mul(own));
            let elements = match pair.appends {
                Some(axis) => Elements::Appended { memory: mapped(0)?, axis, used: 0 },
                None => Elements::Dense(AlignedBytes::copy_of(&mapped(bytes)?[..bytes])?),
            };
            Ok(Held { shape, elements })
        };
        module.state_ports().map(held).collect::<Result<_>>().map(State)
    }

    /// Makes room for what `run` appends and, if that succeeds, takes the last of its outputs.
    pub(super) fn pass_through(
        &mut self,
        module: &Module,
        sizes: &[i64],
        run: impl FnOnce(&mut [Held]) -> Result<Vec<Output>>,
    ) -> Result<Vec<Output>> {
        if self.0.len() < module.states.len() {
            let mut first = State::first(module, sizes)?;
            return first.pass_through(module, sizes, run).inspect(|_| *self = first);
        }
        for (held, ([input, _], _)) in self.0.iter_mut().zip(module.state_ports()) {
            assert_eq!(
                held.shape,
                module.input_shape(input, sizes),
                "the sizes must suit the state"
            );
            if let Elements::Appended { memory, used, .. } = &mut held.elements {
                let bytes = module.buffers[module.inputs[input]].bytes_at(sizes);
                (bytes > memory.len()).then(|| grow(memory, bytes)).transpose()?;
                *used = bytes;
            }
        }
        let mut outputs = run(&mut self.0)?;
        let last = outputs.split_off(outputs.len() - self.0.len());
        for (held, (shape, bytes)) in self.0.iter_mut().zip(last) {
            held.shape = shape;
            if let Elements::Dense(own) = &mut held.elements {
                *own = bytes;
            }
        }
        Ok(outputs)
    }

    pub fn shapes(&self) -> impl ExactSizeIterator<Item = &[usize]> {
        self.0.iter().map(|held| &held.shape[..])
    }

    /// That of the first tensor that is appended to, or 0.
    pub fn length(&self) -> usize {
        self.0.iter().find_map(|held| Some(held.shape[held.elements.growing_axis()?])).unwrap_or(0)
    }

    /// Forgets the positions from `length` on. That cannot be done unless every tensor is appended to.
    pub fn truncate(&mut self, length: usize) {
        for held in &mut self.0 {
            if let Some(axis) = held.elements.growing_axis() {
                held.shape[axis] = held.shape[axis].min(length);
            }
        }
    }

    pub fn try_clone(&self) -> Result<State> {
        let copy = |held: &Held| {
            let elements = match held.elements {
                Elements::Dense(ref bytes) => Elements::Dense(AlignedBytes::copy_of(bytes)?),
                Elements::Appended { memory: ref old, axis, used } => {
                    let mut memory = memory::require(used).and_then(|()| mapped(used))?;
                    memory[..used].copy_from_slice(&old[..used]);
                    Elements::Appended { memory, axis, used }
                }
                Elements::OnDevice { ref memory, axis, used } => Elements::OnDevice {
                    memory: memory.resized(used, used, Queue::Own)?,
                    axis,
                    used,
                },
            };
            Ok(Held { shape: held.shape.clone(), elements })
        };
        self.0.iter().map(copy).collect::<Result<_>>().map(State)
    }
}

impl Elements {
    fn growing_axis(&self) -> Option<usize> {
        match *self {
            Elements::Dense(_) => None,
            Elements::Appended { axis, .. } => Some(axis),
            Elements::OnDevice { axis, .. } => axis,
        }
    }

    pub fn dense(&self) -> &[u8] {
        if let Elements::Dense(bytes) = self { bytes } else { &[] }
    }

    pub fn stored(&self) -> &[u8] {
        match self {
            Elements::Dense(bytes) => bytes,
            Elements::Appended { memory, used, .. } => &memory[..*used],
            Elements::OnDevice { .. } => unreachable!("a stream stays with its model"),
        }
    }
}
