//! A module as a folder of C source that needs no raddle.
//!
//! The `.c`, `.h` and `.mk` files here say `model_` and `MODEL_` for the program's name, and
//! `@part@` where generated text goes.

mod cpu;
mod gpu;
mod interface;
mod runner;
mod text;
mod weights;

use raddle_ir::module::Module;
use raddle_target::Target;

pub use cpu::workspace_bytes;
pub use interface::{Interface, Port};
pub use text::{MARK, identifier};
pub use weights::Weights;

/// Each text file's name and contents. The weights go in `NAME.weights`.
pub fn sources(interface: &Interface, module: &Module, target: &Target) -> Vec<(String, String)> {
    match target.gpu() {
        Some(_) => gpu::sources(interface, module),
        None => cpu::sources(interface, module, target),
    }
}
