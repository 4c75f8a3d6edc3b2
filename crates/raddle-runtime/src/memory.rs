//! Zeroed memory straight from the system, which goes back to it when dropped.

use std::fs;
use std::ops::Range;

use memmap2::{MmapMut, MmapRaw, UncheckedAdvice};

use crate::Error;

const HUGE_PAGE: usize = 2 << 20;
/// Smaller regions fit in the address cache as they are.
const LEAST_FOR_HUGE_PAGES: usize = 256 << 10;
/// Smaller programs are not worth asking the system about.
const LEAST_TO_CHECK: usize = 64 << 20;

pub struct Region {
    map: MmapRaw,
    /// Bytes before the first huge page's boundary.
    skipped: usize,
    bytes: usize,
}

impl Region {
    pub fn new(bytes: usize) -> Result<Region, Error> {
        let page = if bytes >= LEAST_FOR_HUGE_PAGES { HUGE_PAGE } else { 1 };
        let mapped = bytes.checked_next_multiple_of(page).and_then(|n| n.checked_add(page));
        let map = mapped.and_then(|length| MmapMut::map_anon(length).ok());
        let map = MmapRaw::from(map.ok_or(Error::OutOfMemory(bytes))?);
        let skipped = map.as_ptr().align_offset(page);
        #[cfg(target_os = "linux")]
        if page == HUGE_PAGE {
            // Only a hint: a system without transparent huge pages refuses it.
            map.advise_range(memmap2::Advice::HugePage, skipped, bytes.next_multiple_of(page)).ok();
        }
        Ok(Region { map, skipped, bytes })
    }

    pub fn pointer(&self, offset: usize) -> *mut u8 {
        assert!(offset <= self.bytes);
        self.map.as_mut_ptr().wrapping_add(self.skipped + offset)
    }

    /// Gives the whole pages within `range` back to the system.
    ///
    /// # Safety
    /// Nothing may read those bytes again.
    pub unsafe fn release(&self, range: Range<usize>) {
        let (start, end) =
            (range.start.next_multiple_of(HUGE_PAGE), range.end / HUGE_PAGE * HUGE_PAGE);
        if start < end {
            // SAFETY: the caller needs the bytes no more. A refusal costs only memory.
            unsafe {
                self.map
                    .unchecked_advise_range(
                        UncheckedAdvice::DontNeed,
                        self.skipped + start,
                        end - start,
                    )
                    .ok()
            };
        }
    }
}

/// Spares a large allocation most of its page faults.
pub fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    let skipped = start.align_offset(HUGE_PAGE);
    let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: the hint changes no byte.
        unsafe {
            libc::madvise(start.wrapping_add(skipped).cast(), whole, libc::MADV_HUGEPAGE)
        };
    }
}

/// Refuses what the system would grant, only to kill the process once it was used.
pub fn require(bytes: usize) -> Result<(), Error> {
    let fits = bytes < LEAST_TO_CHECK || available().is_none_or(|available| bytes <= available);
    fits.then_some(()).ok_or(Error::OutOfMemory(bytes))
}

fn available() -> Option<usize> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let field = |name: &str| -> Option<usize> {
        let line = table.lines().find_map(|line| line.strip_prefix(name))?;
        Some(line.trim().strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
    };
    let container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok();
    let limit = container.and_then(|text| text.trim().parse().ok()).unwrap_or(usize::MAX);
    Some(field("MemAvailable:")?.min(limit) + field("SwapFree:")?)
}
