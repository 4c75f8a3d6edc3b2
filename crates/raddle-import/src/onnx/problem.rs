//! The cause of a refusal, before the file and the node are put in front of it.

use std::fmt::Display;

use raddle_ir::GraphError;

#[derive(Debug)]
pub struct Problem(pub String);

pub type Result<T> = std::result::Result<T, Problem>;

impl Problem {
    pub fn at(self, place: impl Display) -> Problem {
        Problem(format!("{place}: {}", self.0))
    }
}

impl From<GraphError> for Problem {
    fn from(error: GraphError) -> Problem {
        Problem(error.to_string())
    }
}

macro_rules! problem {
    ($($message:tt)*) => { $crate::onnx::problem::Problem(format!($($message)*)) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::onnx::problem::problem!($($message)*));
        }
    };
}

pub(super) use {ensure, problem};

/// The result of checked arithmetic on sizes.
pub fn checked<T>(result: Option<T>) -> Result<T> {
    result.ok_or_else(|| problem!("a size overflows 64 bits"))
}

/// `[a, b, c]`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}
