//! The files that the command reads tensors from, and writes its results to.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use raddle_ir::Graph;
use raddle_toolchain::cleanup;

use crate::error::{Error, Result};

/// Files that a command must not replace, each with what it is.
pub type Protected = Vec<(PathBuf, &'static str)>;

/// The tensors' names as those of files, without the extension. Characters outside ASCII are kept
/// only where they tell two tensors apart.
pub fn stems(names: &[&str]) -> Vec<String> {
    let spell = |name: &str, keeps_others: bool| -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        let is_kept = |c: char| is_plain(c) || (keeps_others && !c.is_ascii() && !c.is_control());
        name.chars().map(|c| if is_kept(c) { c } else { '_' }).collect()
    };
    let owners = BTreeMap::from_iter(names.iter().map(|name| (spell(name, false), name)));
    let shared = names.iter().map(|name| (spell(name, false), name));
    let shared = BTreeMap::from_iter(shared.filter(|(stem, name)| owners[stem] != *name));
    names.iter().map(|name| spell(name, shared.contains_key(&spell(name, false)))).collect()
}

/// The same, refusing two tensors that would share a file.
pub fn distinct_stems(names: &[&str]) -> Result<Vec<String>> {
    let (stems, mut owners) = (stems(names), BTreeMap::new());
    for (stem, name) in stems.iter().zip(names) {
        if let Some(other) = owners.insert(stem, name).filter(|&other| other != name) {
            return Err(Error::refused(format!(
                "`{other}` and `{name}` would share the file {stem}.npy; rename one of them"
            )));
        }
    }
    Ok(stems)
}

/// The folder's `.npy` files, by stem.
pub fn list(folder: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let paths = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = paths.map_err(|cause| {
        Error::refused(format!("{}: cannot read the folder: {cause}", folder.display()))
    })?;
    // Of `x.NPY` and `x.npy`, the later one wins.
    paths.sort();
    let entry = |path: PathBuf| {
        let (stem, extension) = path.file_name()?.to_str()?.rsplit_once('.')?;
        Some((extension.eq_ignore_ascii_case("npy").then(|| stem.to_owned())?, path))
    };
    Ok(paths.into_iter().filter_map(entry).collect())
}

/// The files of a program's outputs.
pub fn output_names(graph: &Graph) -> Result<impl Iterator<Item = String>> {
    let names = Vec::from_iter(graph.outputs().iter().map(|output| output.name.as_str()));
    Ok(distinct_stems(&names)?.into_iter().map(|stem| stem + ".npy"))
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::refused(format!("{}: cannot write the output: {cause}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// What is equal for all the names of a regular file, or of one that is yet to be made.
fn identity(path: &Path) -> Option<(u64, u64, Option<&OsStr>)> {
    let (about, name) = match path.metadata() {
        Ok(about) => (about.is_file().then_some(about)?, None),
        Err(_) => (folder_of(path).metadata().ok()?, path.file_name()),
    };
    Some((about.dev(), about.ino(), name))
}

pub fn require_other(path: &Path, protected: &Protected) -> Result<()> {
    let own = identity(path);
    match protected.iter().find(|(other, _)| own.is_some() && own == identity(other)) {
        Some((_, what)) => Err(unwritable(path, format!("it is {what}; choose another place"))),
        None => Ok(()),
    }
}

/// Refuses before a long job what would keep [`write()`] from writing, or what it must not replace.
pub fn require_writable(path: &Path, protected: &Protected) -> Result<()> {
    match path {
        _ if !folder_of(path).is_dir() => Err(unwritable(path, "its folder does not exist")),
        _ if path.is_dir() => Err(unwritable(path, "it is a folder")),
        _ => require_other(path, protected),
    }
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_each(&[path.to_owned()], |_, mut file| file.write_all(bytes))
}

pub fn write_together(
    folder: &Path,
    names: impl Iterator<Item = String>,
    write: impl Fn(usize, &File) -> io::Result<()>,
) -> Result<()> {
    let made = cleanup::uninterrupted(|| fs::create_dir_all(folder));
    made.map_err(|cause| unwritable(folder, cause))?;
    write_each(&Vec::from_iter(names.map(|name| folder.join(name))), write)
}

/// Writes every file under a temporary name before any takes its own, so that none is ever seen
/// half written and a full disk leaves them as they were. Links are followed, modes are kept, and
/// pipes and devices are written as they are.
fn write_each(paths: &[PathBuf], write: impl Fn(usize, &File) -> io::Result<()>) -> Result<()> {
    let mut staged = Vec::new();
    for (position, path) in paths.iter().enumerate() {
        let mut stage = || {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            let earlier = match real.symlink_metadata() {
                Ok(about) if about.is_file() => Some(about),
                Ok(_) => return write(position, &File::create(path)?),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
                Err(cause) => return Err(cause),
            };
            let file = cleanup::file(folder_of(&real), earlier.as_ref().map_or(0o666, |_| 0o600))?;
            if let Some(about) = earlier {
                // A rename alone would ignore that the file is read-only.
                File::options().append(true).open(&real)?;
                fchown(file.as_file(), Some(about.uid()), Some(about.gid())).ok();
                file.as_file().set_permissions(about.permissions())?;
            }
            write(position, file.as_file())?;
            staged.push((file, real));
            Ok(())
        };
        stage().map_err(|cause| unwritable(path, cause))?;
    }
    cleanup::uninterrupted(|| {
        staged.iter().try_for_each(|(file, real)| {
            fs::rename(file.path(), real).map_err(|cause| unwritable(real, cause))
        })
    })
}
