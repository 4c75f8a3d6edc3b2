//! What can go wrong between a module and its results.

use std::io;

use raddle_ir::{Flag, Message, message};
use raddle_module::{Buffer, IndexCheck};

pub const MAX_THREADS: usize = 1024;

/// What kind of failure an error reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program or its schedule was refused, or it does not fit in memory.
    Refused,
    /// A name, a type, a shape or an index in the inputs does not suit the program.
    Input,
    /// An option or a call has no meaning.
    Usage,
    /// The compiled program and the interpreter disagree.
    Differs,
    /// A tool or a device is missing.
    Missing,
    /// The caller stopped a run.
    Interrupted,
    /// A fault in raddle itself.
    Internal,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Toolchain(#[from] raddle_toolchain::Error),
    #[error("this processor cannot run code for `{0}`; use the target `native`")]
    WrongProcessor(&'static str),
    #[error(
        "the processor behind `{command}` lacks an instruction of `{target}`; choose the target \
         that it has"
    )]
    IllegalInstruction { command: String, target: &'static str },
    #[error(
        "cannot load the compiled program: {0}; RADDLE_CACHE must be on a file system that allows \
         execution"
    )]
    Load(String),
    #[error("{}", self.message())]
    NoExecutableMemory(io::Error),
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
    #[error("output `{name}` has the shape {expected:?}, but its array has {given:?}")]
    WrongDestination { name: String, expected: Vec<usize>, given: Vec<usize> },
    /// A range or a guard does not hold. It has the sizes that the run computed until then.
    #[error("{reason}")]
    UnsuitedSizes { reason: String, computed: Vec<(String, i64)> },
    #[error("these sizes are too large for the GPU's kernel `{kernel}`: {what}")]
    TooLargeForGpu { kernel: String, what: String },
    #[error("input `{0}` has no value")]
    MissingInput(String),
    #[error("{}", check.message(&format!("index {index}")))]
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
    /// The driver or the device is missing, with advice.
    #[error("{0}")]
    NoGpu(Message),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn kind(&self) -> ErrorKind {
        use Error::*;
        match self {
            Toolchain(raddle_toolchain::Error::CompilerFailed { .. }) => ErrorKind::Internal,
            Toolchain(_) | Load(_) | NoExecutableMemory(_) | NoGpu(_) => ErrorKind::Missing,
            WrongProcessor(_) | IllegalInstruction { .. } => ErrorKind::Missing,
            OutOfMemory(_) | Unreadable { .. } | TooLargeForGpu { .. } => ErrorKind::Refused,
            Threads(_) | Forked => ErrorKind::Usage,
            WrongInput { .. } | UnsuitedSizes { .. } | MissingInput(_) => ErrorKind::Input,
            IndexOutOfRange { .. } | WrongDestination { .. } => ErrorKind::Input,
            Interrupted => ErrorKind::Interrupted,
            Crashed(_) => ErrorKind::Internal,
        }
    }

    pub fn message(&self) -> Message {
        match self {
            Error::Toolchain(error) => error.message(),
            Error::NoGpu(message) => message.clone(),
            Error::NoExecutableMemory(cause) => message!(
                "this system forbids memory that holds generated code: {cause}; use {}",
                Flag::Cc
            ),
            plain => plain.to_string().into(),
        }
    }

    pub(crate) fn unreadable(buffer: &Buffer) -> impl FnOnce(io::Error) -> Error {
        |cause| Error::Unreadable { tensor: buffer.label.clone(), cause }
    }
}
