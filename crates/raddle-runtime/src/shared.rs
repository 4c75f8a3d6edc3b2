//! What all runs of a module share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::slice;
use std::sync::Arc;

use raddle_module::{Buffer, Module, Placement, padded};
use raddle_toolchain::Build;

use crate::arguments::check_threads;
use crate::interrupt::Interrupt;
use crate::library::{Library, Pool};
use crate::memory::{self, Region};
use crate::{Error, Result};

pub struct CodeAndWeights {
    /// Without its constants, which are in `weights` now.
    pub module: Module,
    pub placement: Placement,
    pub threads: usize,
    /// The bytes for each thread.
    scratch: usize,
    library: Arc<Library>,
    pub weights: Region,
}

impl CodeAndWeights {
    /// Compiles what is not cached, and packs the weights. The `external` buffers get no place.
    pub fn load(
        module: &Module,
        external: &[usize],
        build: &Build,
        threads: usize,
    ) -> Result<Arc<CodeAndWeights>> {
        check_threads(threads)?;
        let placement = Placement::new(module, external);
        let scratch = padded(module.scratch_bytes().max(1));
        memory::require(placement.bytes.saturating_add(scratch.saturating_mul(threads)))?;
        let weights = Region::new(placement.weight_bytes)?;
        let (library, module) = (Library::load(module, build)?.into(), module.clone());
        let mut shared = CodeAndWeights { module, placement, threads, scratch, library, weights };
        shared.set_up()?;
        shared.module.buffers.iter_mut().for_each(|buffer| buffer.constant = None);
        Ok(Arc::new(shared))
    }

    /// What only the setup needs gets memory of its own, from its first use to its last.
    fn set_up(&self) -> Result<()> {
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
        let (mut pool, sizes) = (self.start_pool(&scratch, 0)?, module.sizes.largest());
        let last_use = module.last_uses_in_setup();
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

    pub fn start_pool(&self, region: &Region, offset: usize) -> Result<Pool> {
        let areas = (0..self.threads).map(|thread| region.pointer(offset + thread * self.scratch));
        Pool::start(self.library.clone(), &Vec::from_iter(areas))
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

fn fill_constant(buffer: &Buffer, region: &Region, offset: usize) -> Result<()> {
    let Some(constant) = &buffer.constant else { return Ok(()) };
    assert!(constant.byte_len() <= buffer.bytes);
    // SAFETY: the buffer lies in the region, and no kernel is running.
    let bytes = unsafe { slice::from_raw_parts_mut(region.pointer(offset), constant.byte_len()) };
    constant.read_into(bytes).map_err(Error::unreadable(buffer))
}
