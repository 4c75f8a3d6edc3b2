//! A folder to run the command in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use raddle_ir::{Array, DType, Scalar};
use raddle_runtime::npy;
use tempfile::TempDir;

use crate::model::Model;

pub const CONVNET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/convnet.onnx");

const TOLERANCE: f64 = 1e-4;

pub fn floats(shape: &[usize], values: &[f64]) -> Array {
    Array::from_values(DType::F32, shape.to_vec(), values.iter().copied().map(Scalar::Float))
}

pub fn integers(shape: &[usize], values: &[i64]) -> Array {
    Array::from_values(DType::I64, shape.to_vec(), values.iter().copied().map(Scalar::Int))
}

/// Signed values with no short period.
pub fn weights(shape: &[usize]) -> Array {
    let values = (0..shape.iter().product()).map(|n: usize| (n as f64 * 1.7).sin() / 2.0);
    floats(shape, &values.collect::<Vec<_>>())
}

pub struct Workspace {
    folder: TempDir,
    environment: Vec<(&'static str, PathBuf)>,
}

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Workspace {
    pub fn new() -> Workspace {
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let environment = vec![
            ("RADDLE_CACHE", scratch.join("cache")),
            ("RADDLE", env!("CARGO_BIN_EXE_raddle").into()),
        ];
        Workspace { folder: TempDir::new_in(scratch).unwrap(), environment }
    }

    /// One that holds `model.onnx`.
    pub fn of(model: Model) -> Workspace {
        Workspace::new().file("model.onnx", model.bytes())
    }

    pub fn convnet() -> Workspace {
        Workspace::new().file("model.onnx", fs::read(CONVNET).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Workspace {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn array(self, name: &str, value: &Array) -> Workspace {
        let mut bytes = Vec::new();
        npy::write(value, &mut bytes).unwrap();
        self.file(name, bytes)
    }

    pub fn variable(mut self, name: &'static str, value: impl Into<PathBuf>) -> Workspace {
        self.environment.push((name, value.into()));
        self
    }

    /// Has every command go through this C compiler.
    pub fn with_cc(self, compiler: &str) -> Workspace {
        self.variable("CC", compiler).variable("RADDLE_COMPILER", "cc")
    }

    /// Makes `CC` a script that does `action` to each kernel's `$file`, and then runs `cc`.
    pub fn with_faulty_compiler(self, action: &str) -> Workspace {
        let script = format!(
            "for file; do case $file in *.c) grep -q 'define KERNEL' \"$file\" && {action};; esac; done\n\
             exec cc \"$@\"\n"
        );
        self.file("faulty-cc", script).with_cc("sh faulty-cc").variable("RADDLE_CACHE", "cache")
    }

    pub fn read(&self, name: &str) -> Array {
        npy::read(&self.path(name)).unwrap()
    }

    /// The sorted names in a folder, which need not exist.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `line` is split at its spaces.
    pub fn raddle(&self, line: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_raddle"));
        self.outcome(command.args(line.split(' ')))
    }

    /// As [`Workspace::raddle`], without waiting for it.
    pub fn start(&self, line: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_raddle"));
        self.inside(command.args(line.split(' '))).stdout(Stdio::piped()).spawn().unwrap()
    }

    /// As [`Workspace::shell`], without waiting for it. `$RADDLE` is the command.
    pub fn start_shell(&self, line: &str) -> Child {
        self.inside(Command::new("sh").args(["-c", line])).stdin(Stdio::piped()).spawn().unwrap()
    }

    fn inside<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .current_dir(&self.folder)
            .env_remove("RADDLE_LOG")
            .envs(self.environment.iter().cloned())
    }

    fn outcome(&self, command: &mut Command) -> Outcome {
        let output = self.inside(command).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        self.raddle(line).expect(line, 0, &[])
    }

    /// The command must end with `expected`, and say all of `phrases` on stderr.
    #[track_caller]
    pub fn fails(&self, line: &str, expected: i32, phrases: &[&str]) {
        self.raddle(line).expect(line, expected, phrases);
    }

    /// As [`Workspace::succeeds`], for a line of the shell.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        self.outcome(Command::new("sh").args(["-c", line])).expect(line, 0, &[])
    }

    #[track_caller]
    pub fn shell_fails(&self, line: &str, expected: i32, phrases: &[&str]) {
        self.outcome(Command::new("sh").args(["-c", line])).expect(line, expected, phrases);
    }

    /// Whether two folders hold the same tensors, to within rounding. A sum that cancels has the
    /// error of its neighbours, so each element may also differ by a share of the typical size.
    pub fn has_close_files(&self, found: &str, expected: &str) -> bool {
        self.has_files_within(found, expected, |typical, own| TOLERANCE * (typical + own.abs()))
    }

    /// `allowed` gives an element's error from its tensor's median size and its own value.
    pub fn has_files_within(
        &self,
        found: &str,
        expected: &str,
        allowed: impl Fn(f64, f64) -> f64,
    ) -> bool {
        let (names, read) =
            (self.list(expected), |folder, name| self.read(&format!("{folder}/{name}")));
        let is_right = |name: &String| {
            is_close(&read(found, name.clone()), &read(expected, name.clone()), &allowed)
        };
        !names.is_empty() && names == self.list(found) && names.iter().all(is_right)
    }
}

impl Outcome {
    #[track_caller]
    fn expect(self, line: &str, expected: i32, phrases: &[&str]) -> String {
        let Outcome { status, stdout, stderr } = self;
        assert_eq!(status, Some(expected), "{line}\n{stdout}{stderr}");
        assert!(phrases.iter().all(|phrase| stderr.contains(phrase)), "{phrases:?}\n{stderr}");
        stdout
    }
}

pub fn is_close(found: &Array, expected: &Array, allowed: impl Fn(f64, f64) -> f64) -> bool {
    let sizes = expected.values().map(|value| value.as_f64().abs());
    let mut sizes = Vec::from_iter(sizes.filter(|size| size.is_normal()));
    sizes.sort_by(f64::total_cmp);
    let typical = sizes.get(sizes.len() / 2).copied().unwrap_or_default();
    let close = |pair| match pair {
        (Scalar::Float(a), Scalar::Float(b)) => {
            let is_near = b.is_finite() && (a - b).abs() <= allowed(typical, b);
            a == b || is_near || (a.is_nan() && b.is_nan())
        }
        // Only a case of bytes can allow a whole step.
        (a, b) => {
            a == b
                || found.dtype().bytes() == 1
                    && (a.as_f64() - b.as_f64()).abs() <= allowed(0.0, 0.0)
        }
    };
    (found.dtype(), found.shape()) == (expected.dtype(), expected.shape())
        && found.values().zip(expected.values()).all(close)
}
