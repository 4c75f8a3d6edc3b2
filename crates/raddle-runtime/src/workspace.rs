//! What each run of a module needs for itself.

use std::sync::Arc;

use raddle_module::padded;

use crate::Result;
use crate::arguments::check_sizes;
use crate::interrupt::Interrupt;
use crate::memory::{self, Region};
use crate::pool::Pool;
use crate::shared::CodeAndWeights;

/// The threads and the memory of one run at a time. The memory grows with the sizes.
pub struct Workspace {
    /// The pool comes first, so that its threads stop before their scratch goes.
    threads: Option<(Pool, Region)>,
    /// For each phase, with the key of its layout.
    arenas: Vec<Option<(Region, Vec<usize>)>>,
    /// The arena of each buffer, and its offset there.
    places: Vec<Option<(usize, usize)>>,
    /// Where kernels find each buffer, unless it is in its place.
    pub elsewhere: Vec<Option<*mut u8>>,
    arguments: Vec<*mut u8>,
    spare: Vec<Region>,
    /// Those that the run has not yet computed are left from the last.
    pub sizes: Vec<i64>,
    pub shared: Arc<CodeAndWeights>,
}

// SAFETY: the pointers are into memory that it keeps, or are set by each run. The pool serves any
// one calling thread.
unsafe impl Send for Workspace {}

impl Workspace {
    pub fn new(shared: Arc<CodeAndWeights>) -> Result<Workspace> {
        let count = shared.module.buffers.len();
        let mut workspace = Workspace {
            threads: None,
            arenas: shared.placement.phases.iter().map(|_| None).collect(),
            places: vec![None; count],
            elsewhere: vec![None; count],
            arguments: Vec::new(),
            spare: Vec::new(),
            sizes: shared.module.sizes.typical(),
            shared,
        };
        if workspace.sizes.is_empty() {
            workspace.enter(0)?;
        }
        Ok(workspace)
    }

    /// Checks the sizes that a phase knows, and gives it memory for them.
    pub fn enter(&mut self, number: usize) -> Result<()> {
        if self.sizes.is_empty() && self.arenas[number].is_some() {
            return Ok(());
        }
        let CodeAndWeights { module, placement, threads, .. } = &*self.shared;
        let (phase, sizes) = (&placement.phases[number], &self.sizes);
        check_sizes(module, phase, sizes)?;
        let (key, scratch) = (phase.layout_key(module, sizes), phase.scratch_bytes(sizes));
        // Room that is never touched costs nothing, and spares slightly larger sizes their page faults.
        let roomy = |bytes: usize| {
            padded(bytes.saturating_add(if sizes.is_empty() { 0 } else { bytes / 2 }))
        };
        if self.threads.as_ref().is_none_or(|own| own.1.bytes() / threads < scratch) {
            self.threads = None;
            memory::require(scratch.saturating_mul(*threads))?;
            let region = Region::new(roomy(scratch) * threads)?;
            self.threads = Some((self.shared.start_pool(&region)?, region));
        }
        if self.arenas[number].as_ref().is_some_and(|own| own.1 == key) {
            return Ok(());
        }
        let places = phase.lay_out(module, sizes);
        let bytes = places.iter().map(|place| place.end).max().unwrap_or(0);
        let region = match self.arenas[number].take().filter(|own| own.0.bytes() >= bytes) {
            Some((region, _)) => region,
            None => memory::require(bytes).and_then(|()| Region::new(roomy(bytes)))?,
        };
        for (slot, place) in phase.slots.iter().zip(places) {
            self.places[slot.buffer] = Some((number, place.start));
        }
        self.arenas[number] = Some((region, key));
        Ok(())
    }

    /// The region of a buffer that has a place, and its offset there.
    pub fn place(&self, buffer: usize) -> Option<(&Region, usize)> {
        let CodeAndWeights { placement, weights, .. } = &*self.shared;
        if placement.is_weight[buffer] {
            return Some((weights, placement.offsets[buffer]?));
        }
        let (arena, offset) = self.places[buffer]?;
        Some((&self.arenas[arena].as_ref()?.0, offset))
    }

    pub fn pointer(&self, buffer: usize) -> Option<*mut u8> {
        self.place(buffer).map(|(region, offset)| region.pointer(offset))
    }

    /// Memory for an empty buffer that has no place, which a failed check of an index may read.
    pub fn room_for_empty(&mut self, buffer: usize) -> Result<*mut u8> {
        let bytes = self.shared.module.buffers[buffer].bytes_at(&self.sizes);
        if self.spare.last().is_none_or(|own| own.bytes() < bytes) {
            self.spare.push(Region::new(bytes.next_power_of_two())?);
        }
        Ok(self.spare[self.spare.len() - 1].pointer(0))
    }

    /// The bytes of its arenas and its scratch, as the last run needed them.
    pub fn bytes(&self) -> usize {
        let CodeAndWeights { module, placement, threads, .. } = &*self.shared;
        let ends = placement.phases.iter().filter_map(|phase| {
            phase.lay_out(module, &self.sizes).into_iter().map(|place| place.end).max()
        });
        ends.sum::<usize>() + padded(module.scratch_bytes(&self.sizes).max(1)) * threads
    }

    /// Makes a call, and notes any size that it computes.
    ///
    /// # Safety
    /// Its phase and those before have been entered. Each argument that is `elsewhere` has memory for
    /// the sizes.
    pub unsafe fn call(&mut self, position: usize, interrupt: &Interrupt) -> Result<()> {
        let (call, mut arguments) =
            (&self.shared.module.calls[position], std::mem::take(&mut self.arguments));
        let pointer = |&buffer: &usize| {
            self.elsewhere[buffer].or_else(|| self.pointer(buffer)).expect("it has memory")
        };
        arguments.clear();
        arguments.extend(call.arguments.iter().map(pointer));
        let yields = call.yields.map(|(size, buffer)| (size, pointer(&buffer)));
        let (pool, _) = self.threads.as_mut().expect("a phase was entered");
        // SAFETY: the placement keeps one call's arguments apart, and the scratch suits the phase.
        unsafe { pool.call(call, &arguments, &self.sizes, interrupt)? };
        if let Some((size, at)) = yields {
            // SAFETY: the call has written that `i64`.
            self.sizes[size] = unsafe { at.cast::<i64>().read_unaligned() };
        }
        self.arguments = arguments;
        Ok(())
    }
}
