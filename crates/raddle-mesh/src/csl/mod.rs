//! CSL, the language of Cerebras wafers: a parser, and a simulator of the parsed text.

mod error;
mod simulator;
pub mod syntax;

pub use error::{Error, Place};
pub use simulator::{
    Arch, ElementReport, MAX_ELEMENTS, MEMORY_BYTES, Options, Region, Report, Simulator,
};
