//! The files that the command reads tensors from, and writes its results to.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use raddle_import::npy;
use raddle_ir::Array;

use crate::error::{Error, Result};

/// A tensor's name as a file's, without the extension.
pub fn file_stem(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    name.chars().map(|c| if is_plain(c) { c } else { '_' }).collect()
}

/// Refuses two tensors that would share a file.
pub fn check_distinct<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut owners = BTreeMap::new();
    for name in names {
        let stem = file_stem(name);
        if let Some(other) = owners.insert(stem.clone(), name).filter(|&other| other != name) {
            return Err(Error::refused(format!(
                "`{other}` and `{name}` would share the file {stem}.npy; rename one of them"
            )));
        }
    }
    Ok(())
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

pub fn write_all(folder: &Path, tensors: &[(&str, Array)]) -> Result<()> {
    let names = tensors.iter().map(|(name, _)| format!("{}.npy", file_stem(name)));
    write_together(folder, names, |position, file| npy::write(&tensors[position].1, file))
}

fn folder_and_name(path: &Path) -> Option<(&Path, String)> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    Some((folder.unwrap_or(Path::new(".")), path.file_name()?.to_str()?.to_owned()))
}

/// Refuses before a long job what would fail after it, or would replace one of the `precious`
/// files, each of which has a description.
pub fn require_writable(path: &Path, precious: &[(&Path, &str)]) -> Result<()> {
    let place =
        |path| folder_and_name(path).and_then(|(at, name)| Some((at.canonicalize().ok()?, name)));
    let cause = match place(path) {
        None => "its folder does not exist".to_owned(),
        _ if path.is_dir() => "it is a folder".to_owned(),
        own => match precious.iter().find(|(other, _)| own == place(other)) {
            Some((_, description)) => format!("it is {description}"),
            None => return Ok(()),
        },
    };
    Err(Error::refused(format!("{}: cannot write the output: {cause}", path.display())))
}

/// `path` has passed [`require_writable`].
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let (folder, name) = folder_and_name(path).expect("it was found writable");
    write_together(folder, [name].into_iter(), |_, mut file| file.write_all(bytes))
}

/// Writes every file under a temporary name before any takes its own, so that none is ever seen
/// half written and a full disk leaves the folder as it was.
pub fn write_together(
    folder: &Path,
    names: impl Iterator<Item = String>,
    write: impl Fn(usize, &File) -> io::Result<()>,
) -> Result<()> {
    let failed = |path: &Path, cause: io::Error| {
        Error::refused(format!("{}: cannot write the output: {cause}", path.display()))
    };
    fs::create_dir_all(folder).map_err(|cause| failed(folder, cause))?;
    let mut staged = Vec::new();
    for (position, name) in names.enumerate() {
        let path = folder.join(name);
        let stage = || {
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                _ => {}
            }
            let mut builder = tempfile::Builder::new();
            builder.prefix(".raddle-").permissions(Permissions::from_mode(0o666));
            let file = builder.tempfile_in(folder)?;
            write(position, file.as_file())?;
            Ok(file.into_temp_path())
        };
        staged.push((stage().map_err(|cause| failed(&path, cause))?, path));
    }
    let publish = |(file, path): (tempfile::TempPath, PathBuf)| {
        file.persist(&path).map_err(|refusal| failed(&path, refusal.error))
    };
    staged.into_iter().try_for_each(publish)
}
