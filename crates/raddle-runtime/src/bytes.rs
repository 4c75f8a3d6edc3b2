//! Memory for one tensor, which starts on a cache line.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;

use raddle_ir::DType;
use raddle_module::ALIGNMENT;

use crate::{Error, Result, memory};

pub struct AlignedBytes {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: it owns its memory, as a `Vec<u8>` does.
unsafe impl Send for AlignedBytes {}
unsafe impl Sync for AlignedBytes {}

fn layout(length: usize) -> Option<Layout> {
    Layout::from_size_align(length.max(1), ALIGNMENT).ok()
}

impl AlignedBytes {
    pub fn copy_of(bytes: &[u8]) -> Result<AlignedBytes> {
        // SAFETY: the copy fills it.
        unsafe {
            let copy = AlignedBytes::unwritten(bytes.len())?;
            copy.pointer().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(copy)
        }
    }

    /// # Safety
    /// Every byte must be written through [`Self::pointer`] before it is read.
    pub(crate) unsafe fn unwritten(length: usize) -> Result<AlignedBytes> {
        memory::require(length)?;
        // SAFETY: the layout is not empty.
        let start = layout(length).and_then(|layout| NonNull::new(unsafe { alloc::alloc(layout) }));
        let start = start.ok_or(Error::OutOfMemory(length))?;
        memory::prefer_huge_pages(start.as_ptr(), length);
        Ok(AlignedBytes { start, length })
    }

    pub(crate) fn pointer(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: it owns so many bytes, and they are written.
        unsafe { slice::from_raw_parts(self.pointer(), self.length) }
    }
}

impl DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.pointer(), self.length) }
    }
}

impl Drop for AlignedBytes {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.pointer(), layout(self.length).expect("it was allocated")) };
    }
}

/// Makes every boolean 0 or 1, which generated code relies on.
pub fn normalise(dtype: DType, bytes: &mut [u8]) {
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}
