//! Why a program was not compiled or run.

use std::fmt::Display;

use raddle_ir::interpreter;
pub use raddle_runtime::ErrorKind;

/// A message for the user, and the kind of failure that it reports.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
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
}

#[doc(hidden)]
impl From<raddle_runtime::Error> for Error {
    fn from(error: raddle_runtime::Error) -> Error {
        Error::new(error.kind(), error)
    }
}

#[doc(hidden)]
impl From<raddle_toolchain::Error> for Error {
    fn from(error: raddle_toolchain::Error) -> Error {
        raddle_runtime::Error::from(error).into()
    }
}

#[doc(hidden)]
impl From<raddle_tune::Error> for Error {
    fn from(error: raddle_tune::Error) -> Error {
        Error::refused(error)
    }
}
