//! The tuner: cuts a program into workloads, searches their schedules, and keeps records.

mod apply;
pub mod delegate;
pub mod records;
pub mod report;
pub mod search;
pub mod space;
mod task;
mod tuner;
pub mod workers;
pub mod workload;

pub use apply::{Applied, apply_records};
pub use task::Task;
pub use tuner::{Stop, Tuner};

/// A message for the user.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl Error {
    fn of(cause: impl ToString) -> Error {
        Error(cause.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
