//! What can go wrong between a module and its results.

use std::io;
use std::path::PathBuf;

use raddle_ir::Array;
use raddle_module::{Buffer, IndexCheck};
use raddle_target::Architecture;

use crate::MAX_THREADS;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no C compiler: `{0}` was not found; install gcc or clang (`apt install gcc`, or with \
         the Python package `pip install 'raddle[cc]'`), or set CC to a compiler's path"
    )]
    NoCompiler(String),
    /// The compiler fails even on a trivial file.
    #[error(
        "the C compiler `{compiler}` does not work; set CC to gcc 11, clang 12 or later\n{output}"
    )]
    UnusableCompiler { compiler: String, output: String },
    #[error(
        "no C compiler for {}: `{compiler}` was not found; install one (`apt install {}`), or set \
         CC to clang 18 or later",
        architecture.name, architecture.cross_packages()
    )]
    NoCrossCompiler { compiler: String, architecture: &'static Architecture },
    #[error(
        "`{compiler}` cannot build a program for {}; install its linker and C library (`apt \
         install {}`)\n{output}",
        architecture.name, architecture.cross_packages()
    )]
    UnusableCrossCompiler { compiler: String, architecture: &'static Architecture, output: String },
    #[error(
        "no emulator: `{0}` was not found; install it (`apt install qemu-user`), or name a command \
         that runs the program with --runner"
    )]
    NoEmulator(String),
    /// The command that was to run a program did not.
    #[error("the runner `{command}` did not run the program: {cause}")]
    Runner { command: String, cause: String },
    /// A working compiler rejected generated code.
    #[error("`{compiler}` failed on generated code\n{output}")]
    CompilerFailed { compiler: String, output: String },
    #[error("this processor cannot run code for `{0}`; use the target `native`")]
    WrongProcessor(&'static str),
    #[error(
        "the processor behind `{command}` lacks an instruction of `{target}`; choose the target \
         that it has"
    )]
    IllegalInstruction { command: String, target: &'static str },
    #[error(
        "cannot use the cache in {}: {cause}; set RADDLE_CACHE to a writable folder",
        folder.display()
    )]
    Cache { folder: PathBuf, cause: io::Error },
    #[error("there is no home folder to keep the cache in; set RADDLE_CACHE to a writable folder")]
    NoCache,
    #[error(
        "{}: another user owns this folder or can write to it, so no code is loaded from there; \
         make it yours alone (`chmod go-w`), or set RADDLE_CACHE to a folder that is",
        .0.display()
    )]
    SharedCache(PathBuf),
    #[error(
        "cannot load the compiled program: {0}; RADDLE_CACHE must be on a file system that allows \
         execution"
    )]
    Load(String),
    #[error("the program needs {} MiB, which does not fit in memory", .0.div_ceil(1 << 20))]
    OutOfMemory(usize),
    #[error(
        "cannot start {0} threads; use from 1 to {MAX_THREADS}, or fewer if the system refuses"
    )]
    Threads(usize),
    #[error("cannot read the data of `{tensor}`: {cause}")]
    Unreadable { tensor: String, cause: io::Error },
    #[error("input `{tensor}` must be {expected}, but its value is {given}")]
    WrongInput { tensor: String, expected: String, given: String },
    #[error("`{name}` is {given}, but the program was compiled for {least} to {most}")]
    WrongSize { name: String, given: i64, least: i64, most: i64 },
    #[error("input `{0}` has no value")]
    MissingInput(String),
    #[error("{}", index_fault(check, &format!("index {index}")))]
    IndexOutOfRange { check: IndexCheck, index: i64 },
    #[error("the run was interrupted")]
    Interrupted,
    #[error(
        "a model for a GPU or an emulator cannot be used after a fork; compile it again in this \
         process"
    )]
    Forked,
    /// A program in another process crashed, or a sanitizer reported a fault.
    #[error("the compiled program failed: {0}")]
    Crashed(String),
    /// The driver, NVRTC, the device or the emulator's compiler is missing, with advice.
    #[error("{0}")]
    NoGpu(String),
}

pub(crate) fn index_fault(check: &IndexCheck, index: &str) -> String {
    let IndexCheck { reader, tensor, dimension, extent, wraps } = check;
    // The extent is 0 where it depends on a run-time size.
    let rule = match extent {
        0 => "is outside the tensor".to_owned(),
        _ => format!("must be within {}..{extent}", if *wraps { -extent } else { 0 }),
    };
    format!("`{reader}` reads `{tensor}` at {index} of dimension {dimension}, which {rule}")
}

pub(crate) fn shape_of(buffer: &Buffer) -> Vec<usize> {
    buffer.shape.iter().map(|&extent| extent as usize).collect()
}

pub(crate) fn check_input(buffer: &Buffer, value: &Array) -> Result<(), Error> {
    if value.dtype() == buffer.dtype && value.shape() == shape_of(buffer) {
        return Ok(());
    }
    Err(Error::WrongInput {
        tensor: buffer.label.clone(),
        expected: format!("{}{:?}", buffer.dtype, buffer.shape),
        given: format!("{}{:?}", value.dtype(), value.shape()),
    })
}
