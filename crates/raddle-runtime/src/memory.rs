//! Zeroed memory straight from the system, which goes back to it when dropped.

use std::fs;
use std::ops::Range;
use std::path::Path;

use memmap2::{MmapMut, MmapRaw, UncheckedAdvice};

use crate::{Error, Result};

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
    pub fn new(bytes: usize) -> Result<Region> {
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

    pub fn bytes(&self) -> usize {
        self.bytes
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
            let (advice, offset) = (UncheckedAdvice::DontNeed, self.skipped + start);
            // SAFETY: the caller needs the bytes no more. A refusal costs only memory.
            unsafe { self.map.unchecked_advise_range(advice, offset, end - start).ok() };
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
pub fn require(bytes: usize) -> Result<()> {
    let fits = bytes < LEAST_TO_CHECK || available().is_none_or(|available| bytes <= available);
    fits.then_some(()).ok_or(Error::OutOfMemory(bytes))
}

fn available() -> Option<usize> {
    let table = fs::read_to_string("/proc/meminfo").ok()?;
    let field = |name: &str| -> Option<usize> {
        let line = table.lines().find_map(|line| line.strip_prefix(name))?;
        Some(line.trim().strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
    };
    let limit = group_limit(Path::new("/")).unwrap_or(usize::MAX);
    Some(field("MemAvailable:")?.min(limit) + field("SwapFree:")?)
}

/// The least limit of this process's control group, of either version, and of those around it. A
/// container has its own group mounted as the outermost.
fn group_limit(root: &Path) -> Option<usize> {
    let least = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let file = match controllers {
            "" => "memory.max",
            _ if controllers.split(',').any(|each| each == "memory") => "memory.limit_in_bytes",
            _ => return None,
        };
        let mount = root.join("sys/fs/cgroup").join(controllers);
        let limit =
            |group| fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    };
    fs::read_to_string(root.join("proc/self/cgroup")).ok()?.lines().filter_map(least).min()
}

/// Allocators keep what a compile has freed, which can be more than the weights.
pub fn return_freed() {
    #[cfg(feature = "allocator")]
    mimalloc::collect(true);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_a_control_group_is_found_in_either_version() {
        for (groups, files) in [
            ("4:memory:/a/b\n1:cpu:/\n0::/", &[("memory/a/b/memory.limit_in_bytes", "7\n")][..]),
            ("4:memory:/docker/unmounted", &[("memory/memory.limit_in_bytes", "7\n")]),
            (
                "0::/a/b",
                &[("a/b/memory.max", "max\n"), ("a/memory.max", "7\n"), ("memory.max", "9")],
            ),
        ] {
            let root = tempfile::tempdir().unwrap();
            let files = files.iter().map(|(name, text)| (format!("sys/fs/cgroup/{name}"), *text));
            for (name, text) in files.chain([("proc/self/cgroup".into(), groups)]) {
                fs::create_dir_all(root.path().join(&name).parent().unwrap()).unwrap();
                fs::write(root.path().join(name), text).unwrap();
            }
            assert_eq!(group_limit(root.path()), Some(7), "{groups}");
        }
    }
}
