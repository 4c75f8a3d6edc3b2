//! What all runs of a module share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::{io, slice};

use memmap2::{Mmap, MmapOptions};
use raddle_ir::Constant;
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
                    free.insert(Temporary::of(&module.buffers[each])?);
                }
            }
            let pointer = |buffer: &usize| match offsets[*buffer] {
                Some(offset) => self.weights.pointer(offset),
                None => temporary[buffer].pointer(),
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

/// What only the setup uses. It reads a constant where that lies.
enum Temporary<'a> {
    Computed(Region),
    InMemory(&'a [u8]),
    InFile(Mmap),
}

impl<'a> Temporary<'a> {
    fn of(buffer: &'a Buffer) -> Result<Temporary<'a>> {
        match buffer.constant.as_ref().filter(|own| own.byte_len() == buffer.bytes) {
            Some(Constant::Memory(array)) => Ok(Temporary::InMemory(array.bytes())),
            Some(Constant::File { file, offset, .. }) => {
                let map = || {
                    // Past the end of a file, a mapped page is a fatal signal.
                    let is_whole = file.metadata()?.len() >= offset + buffer.bytes as u64;
                    is_whole.then_some(()).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
                    // SAFETY: the pages are only read, and only by kernels.
                    unsafe { MmapOptions::new().offset(*offset).len(buffer.bytes).map(&**file) }
                };
                map().map(Temporary::InFile).map_err(Error::unreadable(buffer))
            }
            None => {
                memory::require(buffer.bytes)?;
                let region = Region::new(padded(buffer.bytes))?;
                fill_constant(buffer, &region, 0).map(|()| Temporary::Computed(region))
            }
        }
    }

    fn pointer(&self) -> *mut u8 {
        match self {
            Temporary::Computed(region) => region.pointer(0),
            Temporary::InMemory(bytes) => bytes.as_ptr().cast_mut(),
            Temporary::InFile(pages) => pages.as_ptr().cast_mut(),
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
