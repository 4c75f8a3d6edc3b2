//! A module that is compiled, has its memory and its weights, and is ready to run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::slice;

use raddle_ir::module::{Buffer, Call, Module};
use raddle_ir::{Array, Index, Var};

use crate::arguments::Arguments;
use crate::error::shape_of;
use crate::library::Library;
use crate::memory::{self, Region};
use crate::placement::{padded, place};
use crate::weight_cache::WeightEntry;
use crate::{Build, Error};

pub const MAX_THREADS: usize = 1024;
const MOVED_AT_ONCE: usize = 16 << 20;

pub struct Executable {
    /// Declared first, so that its threads stop before their memory goes.
    library: Library,
    module: Module,
    memory: Region,
    memory_bytes: usize,
    weight_bytes: usize,
    offsets: Vec<Option<usize>>,
    /// For each of the module's calls.
    arguments: Vec<Vec<*mut u8>>,
    given: Arguments,
}

// SAFETY: the pointers are into memory that it owns, and the pool serves any one calling thread.
unsafe impl Send for Executable {}

impl Executable {
    /// Compiles what is not cached, starts the threads and packs the weights.
    pub fn load(module: &Module, build: &Build, threads: usize) -> Result<Executable, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Threads(threads));
        }
        let placement = place(module);
        let scratch = padded(scratch_bytes(module.setup.iter().chain(&module.calls)));
        let memory_bytes = placement.bytes.saturating_add(scratch.saturating_mul(threads));
        memory::require(memory_bytes)?;
        let memory = Region::new(memory_bytes)?;
        let mut library = build.load(module)?;
        let areas = (0..threads).map(|thread| memory.pointer(placement.bytes + thread * scratch));
        library.start_threads(&areas.collect::<Vec<_>>())?;

        let pointer = |&buffer: &usize| {
            memory.pointer(placement.offsets[buffer].expect("every argument of a run is placed"))
        };
        let arguments = module.calls.iter().map(|c| c.arguments.iter().map(pointer).collect());
        let mut executable = Executable {
            library,
            module: module.clone(),
            arguments: arguments.collect(),
            memory,
            memory_bytes,
            weight_bytes: placement.weight_bytes,
            offsets: placement.offsets,
            given: Arguments::new(module),
        };
        let (start, bytes) = (executable.memory.pointer(0), placement.weight_bytes);
        let entry = WeightEntry::of(module, build, &executable.offsets, bytes);
        // SAFETY: the weights are the start of the region, and no kernel is running.
        if !entry.as_ref().is_some_and(|entry| {
            entry.read_into(unsafe { slice::from_raw_parts_mut(start, bytes) })
        }) {
            executable.set_up(module)?;
            // SAFETY: as above.
            entry.inspect(|entry| entry.write(unsafe { slice::from_raw_parts(start, bytes) }));
        }
        Ok(executable)
    }

    /// What only the setup needs gets memory of its own, from its first use to its last.
    fn set_up(&mut self, module: &Module) -> Result<(), Error> {
        for (buffer, offset) in module.buffers.iter().zip(&self.offsets) {
            if let Some(offset) = offset {
                fill_constant(buffer, &self.memory, *offset)?;
            }
        }
        let uses = module.setup.iter().enumerate();
        let last_use: HashMap<_, _> =
            uses.flat_map(|(n, call)| call.arguments.iter().map(move |&each| (each, n))).collect();
        let mut temporary = HashMap::new();
        for (position, call) in module.setup.iter().enumerate() {
            for &each in call.arguments.iter().filter(|&&each| self.offsets[each].is_none()) {
                if let Entry::Vacant(free) = temporary.entry(each) {
                    let buffer = &module.buffers[each];
                    memory::require(buffer.bytes)?;
                    fill_constant(buffer, free.insert(Region::new(padded(buffer.bytes))?), 0)?;
                }
            }
            let pointer = |buffer: &usize| match self.offsets[*buffer] {
                Some(offset) => self.memory.pointer(offset),
                None => temporary[buffer].pointer(0),
            };
            let arguments: Vec<_> = call.arguments.iter().map(pointer).collect();
            // SAFETY: each argument has memory of its own, and the scratch suits every call.
            unsafe { self.library.call(call, &arguments, self.given.sizes())? };
            temporary.retain(|buffer, _| last_use[buffer] > position);
        }
        Ok(())
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The bytes that it keeps: weights, arena and scratch.
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Drops the weights from the caches of an x86 processor, as the rest of a large model would.
    pub fn evict_weights(&self) {
        for line in (0..self.weight_bytes).step_by(64).map(|offset| self.memory.pointer(offset)) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the line is in the region, and keeps its contents.
            unsafe {
                std::arch::x86_64::_mm_clflush(line)
            };
            std::hint::black_box(line);
        }
    }

    /// Chooses the run-time sizes, which start as the largest. Inputs whose shapes change must be set again.
    pub fn set_sizes(&mut self, sizes: &[i64]) -> Result<(), Error> {
        self.given.set_sizes(&self.module, sizes)
    }

    /// Copies in the value of the input at `position`, which stays until it is set again.
    pub fn set_input(&mut self, position: usize, value: &Array) -> Result<(), Error> {
        let buffer = self.module.inputs[position];
        self.given.accept(&self.module, position, value)?;
        assert!(value.bytes().len() <= self.module.buffers[buffer].bytes);
        let start = self.memory.pointer(self.offsets[buffer].expect("every input is placed"));
        // SAFETY: the buffer is large enough, and `&mut self` shows that nothing is using it.
        unsafe { start.copy_from_nonoverlapping(value.bytes().as_ptr(), value.bytes().len()) };
        Ok(())
    }

    /// The same, freeing the value as it goes, so that a large one is never in memory twice.
    pub fn give_input(&mut self, position: usize, value: Array) -> Result<(), Error> {
        let buffer = self.module.inputs[position];
        self.given.accept(&self.module, position, &value)?;
        let (offset, mut bytes) =
            (self.offsets[buffer].expect("every input is placed"), value.into_bytes());
        assert!(bytes.len() <= self.module.buffers[buffer].bytes);
        for start in (0..bytes.len()).step_by(MOVED_AT_ONCE).rev() {
            let (to, part) = (self.memory.pointer(offset + start), &bytes[start..]);
            // SAFETY: as in `set_input`.
            unsafe { to.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            bytes.truncate(start);
            bytes.shrink_to_fit();
        }
        Ok(())
    }

    /// All the outputs, freeing its own memory as it copies them.
    pub fn into_outputs(self) -> Vec<Array> {
        let mut moved = HashMap::new();
        let output = |&position: &usize| {
            let (buffer, offset) =
                (self.given.buffer(&self.module, position), self.offsets[position]);
            let (Some(offset), Some(stored)) = (offset, self.stored(position)) else {
                unreachable!("every output is placed")
            };
            let length = shape_of(&buffer).iter().product::<usize>() * buffer.dtype.bytes();
            let mut bytes = Vec::with_capacity(length);
            for part in stored[..length].chunks(MOVED_AT_ONCE) {
                bytes.extend_from_slice(part);
                // SAFETY: outputs do not overlap, and each is read once.
                unsafe { self.memory.release(offset..offset + bytes.len()) };
            }
            Array::from_bytes(buffer.dtype, shape_of(&buffer), bytes)
        };
        let once =
            |position| Array::clone(moved.entry(position).or_insert_with(|| output(position)));
        self.module.outputs.iter().map(once).collect()
    }

    /// Makes all the calls. It allocates nothing.
    pub fn run(&mut self) -> Result<(), Error> {
        self.given.require_inputs(&self.module)?;
        (0..self.arguments.len()).try_for_each(|position| self.run_call(position))
    }

    /// Makes one of the module's calls. Its results mean something only in the order of a run,
    /// since later calls reuse the memory of its arguments.
    pub fn run_call(&mut self, position: usize) -> Result<(), Error> {
        self.given.require_inputs(&self.module)?;
        let (call, arguments) = (&self.module.calls[position], &self.arguments[position]);
        // SAFETY: the placement keeps one call's arguments apart, and the scratch suits every call.
        unsafe { self.library.call(call, arguments, self.given.sizes()) }
    }

    /// A copy of the output at `position`, as the last run left it.
    pub fn output(&self, position: usize) -> Array {
        self.read_buffer(self.module.outputs[position]).expect("every output is placed")
    }

    /// A row-major copy of a buffer, whatever its layout. An intermediate is valid from the call
    /// that writes it until just after its last reader. `None` if only the setup used it.
    pub fn read_buffer(&self, position: usize) -> Option<Array> {
        Some(row_major(&self.given.buffer(&self.module, position), self.stored(position)?))
    }

    /// A buffer as it lies in memory.
    pub(crate) fn stored(&self, position: usize) -> Option<&[u8]> {
        let start = self.memory.pointer(self.offsets[position]?);
        // SAFETY: the buffer lies in the region, and kernels write only under `&mut self`.
        Some(unsafe { slice::from_raw_parts(start, self.module.buffers[position].bytes) })
    }
}

pub(crate) fn scratch_bytes<'a>(calls: impl IntoIterator<Item = &'a Call>) -> usize {
    calls.into_iter().map(|call| call.scratch).max().unwrap_or(0)
}

fn fill_constant(buffer: &Buffer, region: &Region, offset: usize) -> Result<(), Error> {
    let Some(constant) = &buffer.constant else { return Ok(()) };
    assert!(constant.byte_len() <= buffer.bytes);
    // SAFETY: the buffer lies in the region, and no kernel is running.
    let bytes = unsafe { slice::from_raw_parts_mut(region.pointer(offset), constant.byte_len()) };
    let unreadable = |cause| Error::Unreadable { tensor: buffer.label.clone(), cause };
    constant.read_into(bytes).map_err(unreadable)
}

pub(crate) fn row_major(buffer: &Buffer, stored: &[u8]) -> Array {
    let (shape, size) = (shape_of(buffer), buffer.dtype.bytes());
    let length = shape.iter().product::<usize>() * size;
    let dense = Index::flatten(&Index::axes(shape.len()), &buffer.shape);
    let is_unit = |var: Var| buffer.shape[var.0 as usize] == 1;
    let difference = (dense - buffer.address.clone()).substitute(&|v| is_unit(v).then(|| 0.into()));
    if length == 0 || difference.as_constant() == Some(0) {
        return Array::from_bytes(buffer.dtype, shape, stored[..length].to_vec());
    }
    let mut bytes = Vec::with_capacity(length);
    let mut point = vec![0; shape.len()];
    while bytes.len() < length {
        let address = buffer.address.evaluate(&|var| point[var.0 as usize]) as usize;
        bytes.extend_from_slice(&stored[address * size..][..size]);
        for (coordinate, &extent) in point.iter_mut().zip(&buffer.shape).rev() {
            *coordinate += 1;
            if *coordinate < extent {
                break;
            }
            *coordinate = 0;
        }
    }
    Array::from_bytes(buffer.dtype, shape, bytes)
}
