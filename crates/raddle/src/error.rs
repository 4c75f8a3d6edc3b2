//! Why a program was not compiled or run.

use std::fmt::Display;

use raddle_ir::interpreter;

/// A message for the user, and the kind of failure that it reports.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What kind of failure an [`Error`] reports.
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

impl ErrorKind {
    pub(crate) fn exit_status(self) -> u8 {
        match self {
            ErrorKind::Refused | ErrorKind::Input | ErrorKind::Interrupted => 1,
            ErrorKind::Usage => 2,
            ErrorKind::Differs => 3,
            ErrorKind::Missing => 4,
            ErrorKind::Internal => 5,
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Error {
        Error { kind, message: message.to_string() }
    }

    pub(crate) fn refused(message: impl Display) -> Error {
        Error::new(ErrorKind::Refused, message)
    }

    pub(crate) fn input(message: impl Display) -> Error {
        Error::new(ErrorKind::Input, message)
    }

    pub(crate) fn usage(message: impl Display) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub(crate) fn from_interpreter(error: interpreter::Error) -> Error {
        Error::refused(error)
    }

    pub(crate) fn from_runtime(error: raddle_runtime::Error) -> Error {
        use raddle_runtime::Error::*;
        let kind = match error {
            NoCompiler(_) | UnusableCompiler { .. } | WrongProcessor(_) => ErrorKind::Missing,
            NoCrossCompiler { .. } | UnusableCrossCompiler { .. } => ErrorKind::Missing,
            NoEmulator(_) | Runner { .. } | IllegalInstruction { .. } => ErrorKind::Missing,
            Cache { .. } | NoCache | SharedCache(_) | Load(_) | NoGpu(_) => ErrorKind::Missing,
            Threads(_) | Forked => ErrorKind::Usage,
            WrongInput { .. } | WrongSize { .. } | MissingInput(_) | IndexOutOfRange { .. } => {
                ErrorKind::Input
            }
            Interrupted => ErrorKind::Interrupted,
            CompilerFailed { .. } | Crashed(_) => ErrorKind::Internal,
            _ => ErrorKind::Refused,
        };
        Error::new(kind, error)
    }
}

#[doc(hidden)]
impl From<raddle_tune::Error> for Error {
    fn from(error: raddle_tune::Error) -> Error {
        Error::refused(error)
    }
}
