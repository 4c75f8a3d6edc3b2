//! Temporary files and child processes. A command tracks them, so that it can leave none behind
//! when a signal ends it. The library tracks nothing: signals are its host's business.

use std::fs::{self, Permissions};
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::{Builder, NamedTempFile, TempDir};

/// How long children get to remove their own files.
const GRACE: Duration = Duration::from_secs(1);

static LIST: OnceLock<Mutex<Vec<Leftover>>> = OnceLock::new();

#[derive(Clone, PartialEq)]
enum Leftover {
    Path(PathBuf),
    /// Negative for a whole group.
    Process(i32),
}

pub struct Tracked<T> {
    value: T,
    _entry: Entry,
}

pub type Folder = Tracked<TempDir>;

struct Entry(Leftover);

impl Drop for Entry {
    fn drop(&mut self) {
        list().iter_mut().for_each(|list| list.retain(|each| *each != self.0));
    }
}

impl<T> Deref for Tracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Tracked<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

fn list() -> Option<MutexGuard<'static, Vec<Leftover>>> {
    Some(LIST.get()?.lock().unwrap_or_else(PoisonError::into_inner))
}

fn tracked<T>(
    make: impl FnOnce() -> io::Result<T>,
    describe: impl FnOnce(&T) -> Leftover,
) -> io::Result<Tracked<T>> {
    let mut list = list();
    let value = make()?;
    let leftover = describe(&value);
    list.iter_mut().for_each(|list| list.push(leftover.clone()));
    Ok(Tracked { value, _entry: Entry(leftover) })
}

/// A folder for this user alone.
pub fn folder(parent: &Path, prefix: &str) -> io::Result<Folder> {
    let private = Permissions::from_mode(0o700);
    let make = || Builder::new().prefix(prefix).permissions(private).tempdir_in(parent);
    tracked(make, |made| Leftover::Path(made.path().into()))
}

/// A hidden file. The umask applies to `mode`.
pub fn file(parent: &Path, mode: u32) -> io::Result<Tracked<NamedTempFile>> {
    let mode = Permissions::from_mode(mode);
    let make = || Builder::new().prefix(".raddle-").permissions(mode).tempfile_in(parent);
    tracked(make, |made| Leftover::Path(made.path().into()))
}

/// In a group of its own, a child can be ended with all that it started, but cannot use the terminal.
pub fn spawn(command: &mut Command, has_own_group: bool) -> io::Result<Tracked<Child>> {
    let (command, sign) = if has_own_group { (command.process_group(0), -1) } else { (command, 1) };
    tracked(|| command.spawn(), |child| Leftover::Process(sign * child.id() as i32))
}

/// Runs a command to its end. Untracked, it stays in this group, so that Ctrl-C reaches it.
pub(crate) fn output(command: &mut Command) -> io::Result<Output> {
    let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let Tracked { value: child, _entry } = spawn(command, LIST.get().is_some())?;
    child.wait_with_output()
}

/// Does `work` wholly before [`clean_up`], or never. It must not make or drop a [`Tracked`].
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _list = list();
    work()
}

pub fn start_tracking() {
    LIST.get_or_init(Mutex::default);
}

/// Ends the children and removes the files. Any thread that then makes or drops a [`Tracked`]
/// waits for ever, so none takes this for a failure of its own. The process must end.
pub fn clean_up() {
    let Some(list) = list() else { return };
    let reaches_any = |signal: Option<Signal>| {
        let reaches = |each: &&Leftover| match each {
            Leftover::Process(id) => kill(Pid::from_raw(*id), signal).is_ok(),
            Leftover::Path(_) => false,
        };
        list.iter().filter(reaches).count() > 0
    };
    let (start, mut signal) = (Instant::now(), Some(Signal::SIGTERM));
    while reaches_any(signal.take()) && start.elapsed() < GRACE {
        std::thread::sleep(GRACE / 200);
    }
    reaches_any(Some(Signal::SIGKILL));
    for each in list.iter() {
        // Another thread may add a file while a folder is emptied.
        if let Leftover::Path(path) = each {
            _ = (0..10).any(|_| fs::remove_file(path).or(fs::remove_dir_all(path)).is_ok());
        }
    }
    std::mem::forget(list);
}
