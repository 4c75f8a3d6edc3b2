//! Finds the C compiler and runs it.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use raddle_target::{Architecture, Target};

use crate::{Error, Result, cleanup};

/// Lines of the compiler's output that an error repeats.
const REPORTED_LINES: usize = 30;
/// Clang compiles for every architecture. The tested version comes first.
const CROSS_COMPILERS: [&str; 5] = ["clang-19", "clang-20", "clang-21", "clang-18", "clang"];

static FALLBACK: OnceLock<Vec<String>> = OnceLock::new();

#[derive(Clone, Debug)]
pub struct Toolchain {
    program: PathBuf,
    /// The words after the first in a command such as `ccache gcc`.
    arguments: Vec<String>,
    identity: String,
    /// What it compiles for, if that is not this machine.
    foreign: Option<&'static Architecture>,
}

impl Toolchain {
    /// The compiler that `CC` names, or else `cc`, or else the fallback. Starts no process.
    pub fn find() -> Result<Toolchain> {
        if let Some(name) = named_compiler() {
            return Toolchain::named(&name);
        }
        let fallback = || Toolchain::of_words(FALLBACK.get()?);
        Toolchain::named("cc").or_else(|missing| fallback().ok_or(missing))
    }

    /// Names a program, and its first arguments, for machines that have no `cc`.
    pub fn set_fallback(words: Vec<String>) {
        FALLBACK.set(words).ok();
    }

    /// For another architecture, `CC` counts only if its name has `clang` or the architecture's in
    /// it: otherwise it is this machine's compiler.
    pub fn for_target(target: &Target) -> Result<Toolchain> {
        let Some(architecture) = target.foreign_architecture() else { return Toolchain::find() };
        let missing =
            |compiler: &str| Error::NoCrossCompiler { compiler: compiler.to_owned(), architecture };
        let named =
            named_compiler().map(|name| Toolchain::named(&name).map_err(|_| missing(&name)));
        let is_cross =
            |each: &Toolchain| each.is_called("clang") || each.is_called(architecture.name);
        let usual = || CROSS_COMPILERS.iter().find_map(|name| Toolchain::named(name).ok());
        let found = named.transpose()?.filter(is_cross).or_else(usual);
        let mut toolchain = found.ok_or_else(|| missing(CROSS_COMPILERS[0]))?;
        // A static program needs nothing of the system that runs it.
        let mut flags = vec!["-static".to_owned()];
        if toolchain.is_called("clang") {
            let triple = format!("--target={}", architecture.triple());
            flags.extend([triple, "-fuse-ld=lld".to_owned(), "-Qunused-arguments".to_owned()]);
        }
        toolchain.identity += &flags.join(" ");
        toolchain.arguments.extend(flags);
        Ok(Toolchain { foreign: Some(architecture), ..toolchain })
    }

    /// Whether the compiler's name, or that of the one behind a wrapper, contains `part`.
    fn is_called(&self, part: &str) -> bool {
        let wrapped = self.arguments.first().filter(|word| !word.starts_with('-')).map(Path::new);
        let mut names = [&*self.program].into_iter().chain(wrapped).filter_map(Path::file_name);
        names.any(|name| name.to_string_lossy().contains(part))
    }

    /// `command` is a program, perhaps followed by arguments. No shell reads it.
    pub fn named(command: &str) -> Result<Toolchain> {
        let words: Vec<_> = match which::which(command) {
            Ok(_) => vec![command],
            Err(_) => command.split_whitespace().collect(),
        };
        Toolchain::of_words(&words).ok_or_else(|| Error::NoCompiler(command.to_owned()))
    }

    fn of_words(words: &[impl AsRef<str>]) -> Option<Toolchain> {
        let words = || words.iter().map(AsRef::as_ref);
        let program = which::which(words().next()?).ok()?;
        // Zig compiles for this very processor unless told otherwise, as `-march=native` does.
        let identity = words().map(|word| format!("{word:?} {:?}", fingerprint(word)));
        let identity = identity.chain([raddle_target::host_features()]).collect();
        let arguments = words().skip(1).map(str::to_owned).collect();
        Some(Toolchain { program, arguments, identity, foreign: None })
    }

    pub fn path(&self) -> &Path {
        &self.program
    }

    /// The first line that the compiler prints about itself.
    pub fn version(&self) -> Result<String> {
        let text = self.run(["--version"]).map_err(|output| self.unusable(output))?;
        Ok(text.lines().next().unwrap_or_default().to_owned())
    }

    /// Text that changes when the compiler is replaced or upgraded, or runs on another processor.
    pub(crate) fn identity(&self) -> &str {
        &self.identity
    }

    /// What the compiler printed, or on failure its complaint.
    pub(crate) fn run(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String, String> {
        let mut command = Command::new(&self.program);
        let arguments = arguments.into_iter().map(|each| self.spelled(each.as_ref()));
        command.args(&self.arguments).args(arguments).stdin(Stdio::null());
        tracing::debug!(?command, "running the C compiler");
        let output = cleanup::output(&mut command).map_err(|cause| cause.to_string())?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        let lines = complaint.lines().take(REPORTED_LINES).map(|line| format!("{line:.300}\n"));
        Err(format!("{}({})", lines.collect::<String>(), output.status))
    }

    /// Zig has its own names for processors, such as `x86_64_v3`.
    fn spelled(&self, argument: &OsStr) -> OsString {
        match argument.to_str().and_then(|flag| flag.strip_prefix("-march=")) {
            Some(name) if self.is_called("zig") => {
                format!("-march={}", name.replace('-', "_")).into()
            }
            _ => argument.into(),
        }
    }

    pub(crate) fn unusable(&self, output: String) -> Error {
        let compiler = self.program.display().to_string();
        match self.foreign {
            None => Error::UnusableCompiler { compiler, output },
            Some(architecture) => Error::UnusableCrossCompiler { compiler, architecture, output },
        }
    }
}

fn named_compiler() -> Option<String> {
    let named = std::env::var_os("CC").map(|name| name.to_string_lossy().into_owned());
    named.filter(|name| !name.trim().is_empty())
}

/// Where a program really is, its size and when it was last changed.
fn fingerprint(program: &str) -> Option<(PathBuf, u64, i64, i64)> {
    let path = which::which(program).ok()?.canonicalize().ok()?;
    let about = path.metadata().ok()?;
    Some((path, about.len(), about.mtime(), about.mtime_nsec()))
}
