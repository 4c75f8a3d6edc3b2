//! What all runs of a module share, which is its code and weights, and what each needs for itself.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::slice;
use std::sync::Arc;

use raddle_module::{Buffer, Call, Module};

use crate::arguments::largest_sizes;
use crate::interrupt::Interrupt;
use crate::library::{Library, Pool};
use crate::memory::{self, Region};
use crate::placement::{Placement, padded};
use crate::{Build, Error};

pub const MAX_THREADS: usize = 1024;
/// An arena is laid out for the largest sizes, and smaller ones leave gaps all over it. It gets huge
/// pages once the product of a run's sizes is this share of the largest.
pub const DENSE_SHARE: f64 = 0.5;

pub struct Resident {
    /// Without its constants, which are in `weights` now.
    pub module: Module,
    pub placement: Placement,
    pub threads: usize,
    /// The bytes for each thread.
    scratch: usize,
    library: Arc<Library>,
    weights: Region,
}

impl Resident {
    /// Compiles what is not cached, and packs the weights.
    pub fn load(
        module: &Module,
        placement: Placement,
        build: &Build,
        threads: usize,
    ) -> Result<Arc<Resident>, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Threads(threads));
        }
        let scratch = padded(scratch_bytes(module.setup.iter().chain(&module.calls)).max(1));
        memory::require(placement.bytes.saturating_add(scratch.saturating_mul(threads)))?;
        let (weights, library) = (Region::new(placement.weight_bytes)?, build.load(module)?.into());
        let mut resident =
            Resident { module: module.clone(), placement, threads, scratch, library, weights };
        resident.set_up()?;
        resident.module.buffers.iter_mut().for_each(|buffer| buffer.constant = None);
        Ok(Arc::new(resident))
    }

    /// What only the setup needs gets memory of its own, from its first use to its last.
    fn set_up(&self) -> Result<(), Error> {
        let (module, offsets) = (&self.module, &self.placement.offsets);
        for (buffer, offset) in module.buffers.iter().zip(offsets) {
            if let Some(offset) = offset {
                fill_constant(buffer, &self.weights, *offset)?;
            }
        }
        if module.setup.is_empty() {
            return Ok(());
        }
        let scratch = Region::new(self.scratch * self.threads)?;
        let (mut pool, sizes) = (self.start_pool(&scratch, 0)?, largest_sizes(module));
        let uses = module.setup.iter().enumerate();
        let last_use: HashMap<_, _> =
            uses.flat_map(|(n, call)| call.arguments.iter().map(move |&each| (each, n))).collect();
        let mut temporary = HashMap::new();
        for (position, call) in module.setup.iter().enumerate() {
            for &each in call.arguments.iter().filter(|&&each| offsets[each].is_none()) {
                if let Entry::Vacant(free) = temporary.entry(each) {
                    let buffer = &module.buffers[each];
                    memory::require(buffer.bytes)?;
                    fill_constant(buffer, free.insert(Region::new(padded(buffer.bytes))?), 0)?;
                }
            }
            let pointer = |buffer: &usize| match offsets[*buffer] {
                Some(offset) => self.weights.pointer(offset),
                None => temporary[buffer].pointer(0),
            };
            let arguments: Vec<_> = call.arguments.iter().map(pointer).collect();
            // SAFETY: each argument has memory of its own, and the scratch suits every call.
            unsafe { pool.call(call, &arguments, &sizes, &Interrupt::default())? };
            temporary.retain(|buffer, _| last_use[buffer] > position);
        }
        Ok(())
    }

    fn start_pool(&self, region: &Region, offset: usize) -> Result<Pool, Error> {
        let areas = (0..self.threads).map(|thread| region.pointer(offset + thread * self.scratch));
        Pool::start(self.library.clone(), &Vec::from_iter(areas))
    }

    fn arena_bytes(&self) -> usize {
        self.placement.bytes - self.placement.weight_bytes
    }

    /// The bytes of the weights and of one workspace.
    pub fn memory_bytes(&self) -> usize {
        self.placement.bytes + self.scratch * self.threads
    }

    /// Drops the weights from the caches of an x86 processor, as the rest of a large model would.
    pub fn evict_weights(&self) {
        for offset in (0..self.placement.weight_bytes).step_by(64) {
            let line = self.weights.pointer(offset);
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the line is in the region, and keeps its contents.
            unsafe {
                std::arch::x86_64::_mm_clflush(line)
            };
            std::hint::black_box(line);
        }
    }
}

/// The threads and the memory of one run at a time.
pub struct Workspace {
    /// Declared first, so that its threads stop before their memory goes.
    pool: Pool,
    arena: Region,
    is_dense: bool,
    /// For each of the module's calls. A buffer that has no place is null.
    pub arguments: Vec<Vec<*mut u8>>,
    pub resident: Arc<Resident>,
}

// SAFETY: the pointers are into memory that it keeps, and the pool serves any one calling thread.
unsafe impl Send for Workspace {}

impl Workspace {
    pub fn new(resident: Arc<Resident>) -> Result<Workspace, Error> {
        let bytes = resident.memory_bytes() - resident.placement.weight_bytes;
        memory::require(bytes)?;
        let is_dense = resident.module.sizes.ranges.is_empty();
        let arena = if is_dense { Region::new(bytes) } else { Region::sparse(bytes) }?;
        let pool = resident.start_pool(&arena, resident.arena_bytes())?;
        let mut workspace = Workspace { pool, arena, is_dense, arguments: Vec::new(), resident };
        let pointer = |&buffer: &usize| workspace.pointer(buffer).unwrap_or_default();
        let calls = workspace.resident.module.calls.iter();
        workspace.arguments =
            calls.map(|call| call.arguments.iter().map(pointer).collect()).collect();
        Ok(workspace)
    }

    /// The region of a buffer that has a place, and its offset there.
    pub fn place(&self, buffer: usize) -> Option<(&Region, usize)> {
        let Resident { placement, weights, .. } = &*self.resident;
        Some(match (placement.offsets[buffer]?, placement.is_weight[buffer]) {
            (offset, true) => (weights, offset),
            (offset, false) => (&self.arena, offset - placement.weight_bytes),
        })
    }

    pub fn pointer(&self, buffer: usize) -> Option<*mut u8> {
        self.place(buffer).map(|(region, offset)| region.pointer(offset))
    }

    /// # Safety
    /// `sizes` are within the module's ranges. Any of the call's arguments that has no place here,
    /// or was changed, points at memory that suits those sizes.
    pub unsafe fn call(
        &mut self,
        position: usize,
        sizes: &[i64],
        interrupt: &Interrupt,
    ) -> Result<(), Error> {
        let shares = self.resident.module.sizes.ranges.iter().zip(sizes);
        let shares = shares.map(|(range, &size)| size as f64 / range.most as f64);
        if !self.is_dense && shares.product::<f64>() >= DENSE_SHARE {
            self.is_dense = true;
            self.arena.advise(true);
        }
        let (call, arguments) = (&self.resident.module.calls[position], &self.arguments[position]);
        // SAFETY: the placement keeps one call's arguments apart, and the scratch suits every call.
        unsafe { self.pool.call(call, arguments, sizes, interrupt) }
    }
}

pub fn scratch_bytes<'a>(calls: impl IntoIterator<Item = &'a Call>) -> usize {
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
