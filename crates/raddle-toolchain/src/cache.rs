//! Compiled files, kept under the hash of all that went into them.
//!
//! An entry is built in a private folder and renamed into place. It ends with a checksum, which
//! linkers and loaders ignore, so a damaged one is simply built again. Processes hold a shared lock
//! while they use entries, and files are deleted only under the exclusive lock. What lies here gets
//! executed, so nothing is used that another user could have written.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::{Group, User, geteuid};

use crate::{Error, Result, cleanup};

const DEFAULT_LIMIT: u64 = 4 << 30;
const WORK_PREFIX: &str = "raddle-work-";

#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    limit: u64,
}

/// The name of an entry that is made from `parts`.
pub(crate) fn key<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
    }
    hasher.finalize().to_hex().to_string()
}

/// The bits of a mode that let the group write, and the others.
const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;

/// Whether it is this user's or root's, and has none of the `barred` bits in its mode.
fn is_trusted(about: &Metadata, barred: u32) -> bool {
    [0, geteuid().as_raw()].contains(&about.uid()) && about.mode() & barred == 0
}

/// Many systems give each user a group of one, and a umask that lets it write.
fn is_in_private_group(about: &Metadata) -> bool {
    let (user, group) = (User::from_uid(geteuid()), Group::from_gid(about.gid().into()));
    let (Ok(Some(user)), Ok(Some(group))) = (user, group) else { return false };
    about.gid() != 0 && group.name == user.name && group.mem.iter().all(|name| *name == user.name)
}

impl Cache {
    /// The folder that `RADDLE_CACHE` names, or else `raddle` in the user's cache folder.
    pub fn find() -> Result<Cache> {
        let named = std::env::var_os("RADDLE_CACHE").filter(|name| !name.is_empty());
        let usual = || Some(dirs::cache_dir().filter(|all| all.is_absolute())?.join("raddle"));
        named.map(PathBuf::from).or_else(usual).map(Cache::at).ok_or(Error::NoCache)
    }

    /// The folder is made when it is first needed.
    pub fn at(folder: impl Into<PathBuf>) -> Cache {
        let folder = folder.into();
        Cache { folder: std::path::absolute(&folder).unwrap_or(folder), limit: DEFAULT_LIMIT }
    }

    /// One that deletes nothing, for many programs that each run once.
    pub fn unlimited(folder: impl Into<PathBuf>) -> Cache {
        Cache::at(folder).with_limit(u64::MAX)
    }

    /// Past `bytes`, the entries that were used longest ago are deleted.
    pub fn with_limit(self, bytes: u64) -> Cache {
        Cache { limit: bytes, ..self }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The bytes that its entries take.
    pub fn size(&self) -> u64 {
        self.entries().iter().map(|entry| entry.1).sum()
    }

    /// Deletes every entry, once no other process is compiling. Other files are left alone.
    pub fn clear(&self) -> Result<()> {
        let lock = self.lock_file()?;
        lock.lock().and_then(|()| self.shrink_to(0)).map_err(|cause| self.error(cause))
    }

    /// Enforces the limit, unless another process is using the cache: the last to finish does it.
    pub(crate) fn trim(&self) {
        if self.limit == u64::MAX {
            return;
        }
        let lock = self.lock_file().ok().filter(|lock| lock.try_lock().is_ok());
        if let Some(Err(cause)) = lock.as_ref().map(|_| self.shrink_to(self.limit)) {
            tracing::warn!(%cause, "cannot trim the cache");
        }
    }

    pub(crate) fn open(&self) -> Result<OpenCache<'_>> {
        let lock = self.lock_file()?;
        // Where there are no locks, nothing can take the exclusive one and delete files either.
        if let Err(cause) = lock.lock_shared() {
            tracing::warn!(%cause, "cannot lock the cache");
        }
        Ok(OpenCache { cache: self, lock })
    }

    pub fn error(&self, cause: io::Error) -> Error {
        Error::Cache { folder: self.folder.clone(), cause }
    }

    /// Writes a file of a build, and gives its path back.
    pub(crate) fn write(&self, path: PathBuf, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        fs::write(&path, contents).map(|()| path).map_err(|cause| self.error(cause))
    }

    fn store(&self) -> PathBuf {
        self.folder.join("compiled")
    }

    /// Makes the folders, or refuses them if another user could put code there.
    pub fn prepare(&self) -> Result<()> {
        for folder in [self.folder.clone(), self.store()] {
            let make = || DirBuilder::new().recursive(true).mode(0o700).create(&folder);
            let about = cleanup::uninterrupted(make).and_then(|()| folder.metadata());
            let about = about.map_err(|cause| self.error(cause))?;
            let is_open_to_group = about.mode() & GROUP_WRITES != 0
                && (folder != self.folder || !is_in_private_group(&about));
            if !is_trusted(&about, OTHERS_WRITE) || is_open_to_group {
                return Err(Error::SharedCache(folder));
            }
        }
        Ok(())
    }

    fn lock_file(&self) -> Result<File> {
        self.prepare()?;
        let path = self.store().join("lock");
        let opened = File::options().read(true).append(true).create(true).open(&path);
        let read_only = |cause| File::open(&path).map_err(|_| cause);
        opened.or_else(read_only).map_err(|cause| self.error(cause))
    }

    fn files_named(&self, test: impl Fn(&str) -> bool) -> impl Iterator<Item = fs::DirEntry> {
        let files = fs::read_dir(self.store()).into_iter().flatten().flatten();
        files.filter(move |file| file.file_name().to_str().is_some_and(&test))
    }

    /// Each entry's last use, size and path.
    fn entries(&self) -> Vec<(SystemTime, u64, PathBuf)> {
        let is_key = |name: &str| blake3::Hash::from_hex(name).is_ok();
        let files = self.files_named(|name| name.split_once('.').is_some_and(|n| is_key(n.0)));
        let describe = |file: fs::DirEntry| {
            let about = file.metadata().ok()?;
            Some((about.modified().ok()?, about.len(), file.path()))
        };
        files.filter_map(describe).collect()
    }

    /// Needs the exclusive lock, under which a work folder can only be a killed process's.
    fn shrink_to(&self, limit: u64) -> io::Result<()> {
        let mut entries = self.entries();
        entries.sort();
        let mut size: u64 = entries.iter().map(|entry| entry.1).sum();
        for (_, bytes, path) in entries {
            if size <= limit && limit > 0 {
                break;
            }
            fs::remove_file(path)?;
            size -= bytes;
        }
        let mut abandoned = self.files_named(|name| name.starts_with(WORK_PREFIX));
        abandoned.try_for_each(|folder| fs::remove_dir_all(folder.path()))
    }
}

/// While it lives, no entry is deleted.
pub(crate) struct OpenCache<'a> {
    cache: &'a Cache,
    lock: File,
}

impl OpenCache<'_> {
    pub fn path(&self, name: &str) -> PathBuf {
        self.cache.store().join(name)
    }

    /// Whether the entry is there and whole. Counts as a use.
    pub fn has(&self, name: &str) -> bool {
        self.read(name).is_some()
    }

    /// The entry, if it is there and whole. Counts as a use.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let (mut file, mut content) = (File::open(self.path(name)).ok()?, Vec::new());
        // The folder may have been open to others once.
        file.metadata().ok().filter(|about| is_trusted(about, GROUP_WRITES | OTHERS_WRITE))?;
        file.read_to_end(&mut content).ok()?;
        let checksum = content.split_off(content.len().checked_sub(blake3::OUT_LEN)?);
        // A read-only cache still serves what it has.
        file.set_modified(SystemTime::now()).ok();
        (blake3::hash(&content) == checksum[..]).then_some(content)
    }

    pub fn work_folder(&self) -> Result<cleanup::Folder> {
        cleanup::folder(&self.cache.store(), WORK_PREFIX).map_err(|cause| self.cache.error(cause))
    }

    /// Stores the file that `build` makes. It is given a work folder, and the file's path there.
    pub fn insert(&self, name: &str, build: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<()> {
        let work = self.work_folder()?;
        let built = work.path().join(name);
        build(work.path(), &built)?;
        let insert = || {
            let checksum = blake3::hash(&fs::read(&built)?);
            File::options().append(true).open(&built)?.write_all(checksum.as_bytes())?;
            fs::set_permissions(&built, Permissions::from_mode(0o755))?;
            fs::rename(&built, self.path(name))
        };
        insert().map_err(|cause| self.cache.error(cause))
    }

    pub fn insert_bytes(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.insert(name, |_, path| self.cache.write(path.into(), bytes).map(drop))
    }
}

impl Drop for OpenCache<'_> {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is starting shares the descriptor.
        self.lock.unlock().ok();
    }
}
