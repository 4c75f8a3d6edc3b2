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

/// Each kind's number is the command's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program, its inputs or its schedule was refused.
    Refused = 1,
    /// An option has no meaning.
    Usage = 2,
    /// The compiled program and the interpreter disagree.
    Differs = 3,
    /// A tool or a device is missing.
    Missing = 4,
    /// A fault in raddle itself.
    Internal = 5,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Error {
        Error { kind, message: message.to_string() }
    }

    pub(crate) fn refused(message: impl Display) -> Error {
        Error::new(ErrorKind::Refused, message)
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
            Cache { .. } | Load(_) | NoGpu(_) => ErrorKind::Missing,
            Threads(_) => ErrorKind::Usage,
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
