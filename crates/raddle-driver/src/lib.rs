//! Takes a program through the phases, loads it, and holds its results against the interpreter.
//!
//! The library, the tuner and the command are all built on it. It knows no tuning record and no
//! command line, and prints nothing.

pub mod check;
mod error;
pub mod files;
pub mod inputs;
mod machine;
pub mod peak;
mod pipeline;
mod random;
mod source;
mod state;
mod stencil;
mod steps;

pub use error::{Error, ErrorKind, Result, caught, guarded};
pub use machine::{Machine, Options, Precision, Progress, Steps, processors};
pub use pipeline::Pipeline;
pub use raddle_module::Compiler;
pub use raddle_plan::phase;
pub use random::RandomInputs;
pub use source::{Origin, Source};
pub use stencil::Stencil;

/// Such as `1 thread` or `2 threads`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
