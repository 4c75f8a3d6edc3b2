//! A module as a folder of C source that needs no raddle.
//!
//! The `.c`, `.h` and `.mk` files here say `model_` and `MODEL_` for the program's name, and
//! `@part@` where generated text goes.

mod cpu;
mod interface;
mod runner;
mod text;
mod weights;

pub use cpu::{sources, workspace_bytes};
pub use interface::{Interface, Port};
pub use text::{MARK, identifier};
pub use weights::Weights;
