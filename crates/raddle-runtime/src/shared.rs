//! What all runs of a module share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::slice;
use std::sync::Arc;

use raddle_module::{Buffer, Module, Placement, padded};
use raddle_toolchain::Build;

use crate::arguments::check_threads;
use crate::code::Code;
use crate::interrupt::Interrupt;
use crate::memory::{self, Region};
use crate::pool::Pool;
use crate::{Error, Result};

pub struct CodeAndWeights {
    /// Without its constants, which are in `weights` now.
    pub module: Module,
    pub placement: Placement,
    pub threads: usize,
    code: Arc<Code>,
    pub weights: Region,
}

impl CodeAndWeights {
    /// Compiles what is not cached, and packs the weights. The `external` buffers get no place.
    pub fn load(
        module: &Module,
        external: &[usize],
        build: Option<&Build>,
        threads: usize,
    ) -> Result<Arc<CodeAndWeights>> {
        check_threads(threads)?;
        let placement = Placement::new(module, external);
        let is_fixed = module.sizes.ranges.is_empty();
        memory::require(if is_fixed { placement.bytes } else { placement.weight_bytes })?;
        let weights = Region::new(placement.weight_bytes)?;
        let (code, module) = (Code::load(module, build)?.into(), module.clone());
        let mut shared = CodeAndWeights { module, placement, threads, code, weights };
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
        let sizes = module.sizes.typical();
        let most = module.setup.iter().map(|call| call.scratch_bytes(&sizes)).fold(1, usize::max);
        let scratch = Region::new(padded(most).saturating_mul(self.threads))?;
        let mut pool = self.start_pool(&scratch)?;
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

    /// Each thread gets an equal share of `scratch`.
    pub fn start_pool(&self, scratch: &Region) -> Result<Pool> {
        let areas = (0..self.threads).map(|n| scratch.pointer(scratch.bytes() / self.threads * n));
        Pool::start(self.code.clone(), &Vec::from_iter(areas))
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
