use std::fmt;
use std::sync::Arc;

/// A position in a CSL file. Lines and columns count from 1, columns in characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// Why a program was refused or could not finish.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}{message}",
    .place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default(),
    .element.map(|(x, y)| format!("element ({x}, {y}): ")).unwrap_or_default())]
pub struct Error {
    pub place: Option<Place>,
    pub element: Option<(usize, usize)>,
    pub message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Error { place: None, element: None, message: message.into() }
    }

    /// Adds a place, unless a more exact one is already known.
    pub(crate) fn at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
        self
    }

    pub(crate) fn on(self, element: Option<(usize, usize)>) -> Self {
        Error { element, ..self }
    }
}

/// Returns an error, formatted as by `format!`.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::csl::Error::new(format!($($message)*)).into())
    };
}
macro_rules! refuse_if {
    ($condition:expr, $($message:tt)*) => {
        if $condition {
            $crate::csl::error::refuse!($($message)*);
        }
    };
}
pub(crate) use {refuse, refuse_if};
