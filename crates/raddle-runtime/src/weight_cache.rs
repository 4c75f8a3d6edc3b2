//! Packed weights in the cache, so that a second start packs nothing.
//!
//! An entry is the weights as they lie in memory, and then a checksum of each chunk. It is copied
//! into place, not mapped: pages of a file are small, and a run streams through all of them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use raddle_ir::Constant;
use raddle_ir::module::Module;
use rayon::prelude::*;

use crate::cache::key;
use crate::placement::Placement;
use crate::{Build, Cache};

/// Smaller weights are packed sooner than they are looked up.
const LEAST_BYTES: usize = 1 << 20;
/// Small enough to be checked while it is still in the processor's cache.
const CHUNK_BYTES: usize = 256 << 10;
/// A file that changed this recently could change again and keep its time.
const CLOCK_TICK: Duration = Duration::from_secs(2);

pub(crate) struct WeightEntry<'a> {
    cache: &'a Cache,
    name: String,
}

/// Text that is the same only for the same values.
fn identity(constant: &Constant) -> Option<String> {
    match constant {
        Constant::Memory(array) => Some(blake3::hash(array.bytes()).to_string()),
        Constant::File { file, offset, .. } => {
            let about = file.metadata().ok()?;
            let changed = SystemTime::UNIX_EPOCH
                + Duration::new(
                    about.ctime().try_into().ok()?,
                    about.ctime_nsec().try_into().ok()?,
                );
            let place =
                (about.dev(), about.ino(), about.len(), about.modified().ok()?, changed, offset);
            (changed.elapsed().ok()? > CLOCK_TICK).then(|| format!("{place:?}"))
        }
    }
}

impl<'a> WeightEntry<'a> {
    /// For the weights of a module, if they are worth keeping.
    pub fn of(
        module: &Module,
        build: &Build<'a>,
        placement: &Placement,
    ) -> Option<WeightEntry<'a>> {
        let (bytes, places) = (placement.weight_bytes, placement.offsets.iter());
        let offsets =
            Vec::from_iter(places.zip(&placement.is_weight).map(|(at, &is)| at.filter(|_| is)));
        if module.setup.is_empty()
            || build.cache.is_for_code
            || bytes < LEAST_BYTES
            || bytes as u64 > build.cache.limit() / 2
        {
            return None;
        }
        let constants = module.buffers.iter().filter_map(|buffer| buffer.constant.as_ref());
        let mut parts: Vec<_> = constants.map(identity).collect::<Option<_>>()?;
        parts.extend([
            serde_json::to_string(module).ok()?,
            format!("{offsets:?}"),
            build.toolchain.identity().to_owned(),
            build.target.name().to_owned(),
        ]);
        Some(WeightEntry {
            cache: build.cache,
            name: format!("{}.weights", key(parts.iter().map(String::as_str))),
        })
    }

    /// Says whether `weights` now holds a whole entry.
    pub fn read_into(&self, weights: &mut [u8]) -> bool {
        let Ok(cache) = self.cache.open() else { return false };
        let Ok(file) = File::open(cache.path(&self.name)) else { return false };
        file.set_modified(SystemTime::now()).ok();
        let mut checksums = vec![[0; 4]; weights.len().div_ceil(CHUNK_BYTES)];
        let is_whole = |(n, (chunk, checksum)): (usize, (&mut [u8], &[u8; 4]))| {
            file.read_exact_at(chunk, (n * CHUNK_BYTES) as u64).is_ok()
                && crc32fast::hash(chunk).to_le_bytes() == *checksum
        };
        file.read_exact_at(checksums.as_flattened_mut(), weights.len() as u64).is_ok()
            && weights.par_chunks_mut(CHUNK_BYTES).zip(&checksums).enumerate().all(is_whole)
    }

    /// A failure costs only time at the next start, so it is logged and no more.
    pub fn write(&self, weights: &[u8]) {
        let checksums: Vec<_> = weights
            .par_chunks(CHUNK_BYTES)
            .map(|chunk| crc32fast::hash(chunk).to_le_bytes())
            .collect();
        let written = self.cache.open().and_then(|cache| {
            let work = cache.work_folder()?;
            let path = work.path().join("weights");
            let write = || -> io::Result<()> {
                let mut file = File::create(&path)?;
                file.write_all(weights)?;
                file.write_all(checksums.as_flattened())?;
                fs::rename(&path, cache.path(&self.name))
            };
            write().map_err(|cause| self.cache.error(cause))
        });
        match written {
            Ok(()) => self.cache.trim(),
            Err(cause) => tracing::warn!(%cause, "cannot keep the packed weights"),
        }
    }
}
