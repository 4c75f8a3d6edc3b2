//! The allocator of the command and of the Python package.

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

/// Compiling makes millions of small allocations, at which mimalloc is twice as fast. Large ones stay
/// with the system, which resizes them in place and gives their pages back at once.
pub struct Allocator;

const MAX_SMALL_BYTES: usize = 32 << 10;

fn owner(bytes: usize) -> &'static dyn GlobalAlloc {
    if bytes <= MAX_SMALL_BYTES { &MiMalloc } else { &System }
}

// SAFETY: a block's size says which of the two made it, and each gets only its own back.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { owner(layout.size()).alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { owner(layout.size()).alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { owner(layout.size()).dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        unsafe {
            if (layout.size() <= MAX_SMALL_BYTES) == (bytes <= MAX_SMALL_BYTES) {
                return owner(bytes).realloc(block, layout, bytes);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(bytes));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
