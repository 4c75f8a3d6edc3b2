//! Finds the C compiler and runs it.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Error;

/// Lines of the compiler's output that an error repeats.
const REPORTED_LINES: usize = 30;

#[derive(Clone, Debug)]
pub struct Toolchain {
    program: PathBuf,
    /// The words after the first in a command such as `ccache gcc`.
    arguments: Vec<String>,
    identity: String,
}

impl Toolchain {
    /// The compiler that `CC` names, or else `cc`. Starts no process.
    pub fn find() -> Result<Toolchain, Error> {
        let named = std::env::var_os("CC").map(|name| name.to_string_lossy().into_owned());
        Toolchain::named(named.as_deref().filter(|name| !name.trim().is_empty()).unwrap_or("cc"))
    }

    /// `command` is a program, perhaps followed by arguments. No shell reads it.
    pub fn named(command: &str) -> Result<Toolchain, Error> {
        let words: Vec<_> = match which::which(command) {
            Ok(_) => vec![command],
            Err(_) => command.split_whitespace().collect(),
        };
        let program = words.first().and_then(|first| which::which(first).ok());
        let program = program.ok_or_else(|| Error::NoCompiler(command.to_owned()))?;
        let identity =
            words.iter().map(|word| format!("{word:?} {:?}", fingerprint(word))).collect();
        let arguments = words[1..].iter().map(|&word| word.to_owned()).collect();
        Ok(Toolchain { program, arguments, identity })
    }

    pub fn path(&self) -> &Path {
        &self.program
    }

    /// The first line that the compiler prints about itself.
    pub fn version(&self) -> Result<String, Error> {
        let text = self.run(["--version"]).map_err(|output| self.unusable(output))?;
        Ok(text.lines().next().unwrap_or_default().to_owned())
    }

    /// Text that changes when the compiler is replaced or upgraded.
    pub(crate) fn identity(&self) -> &str {
        &self.identity
    }

    /// What the compiler printed, or on failure its complaint.
    pub(crate) fn run(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String, String> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).args(arguments).stdin(Stdio::null());
        tracing::debug!(?command, "running the C compiler");
        let output = command.output().map_err(|cause| cause.to_string())?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        let lines = complaint.lines().take(REPORTED_LINES).map(|line| format!("{line:.300}\n"));
        Err(format!("{}({})", lines.collect::<String>(), output.status))
    }

    pub(crate) fn unusable(&self, output: String) -> Error {
        Error::UnusableCompiler { compiler: self.program.display().to_string(), output }
    }
}

/// Where a program really is, its size and when it was last changed.
fn fingerprint(program: &str) -> Option<(PathBuf, u64, i64, i64)> {
    let path = which::which(program).ok()?.canonicalize().ok()?;
    let about = path.metadata().ok()?;
    Some((path, about.len(), about.mtime(), about.mtime_nsec()))
}
