//! A module as a folder of C source that needs no raddle.
//!
//! The `.c`, `.h` and `.mk` files here say `model_` and `MODEL_` for the program's name, and
//! `@part@` where generated text goes.

mod cpu;
mod entry;
mod gpu;
mod interface;
pub mod mpi;
mod runner;
mod text;
mod weights;

use std::io::Read;

use raddle_module::Module;
use raddle_target::Target;

pub use cpu::workspace::workspace_bytes;
pub use interface::Interface;
pub use text::{MARK, identifier};
pub use weights::Weights;

/// Each text file's name and contents. The weights go in `NAME.weights`.
pub fn sources(interface: &Interface, module: &Module, target: &Target) -> Vec<(String, String)> {
    match target.gpu() {
        Some(own) => gpu::sources(interface, module, own),
        None => cpu::sources(interface, module, target),
    }
}

/// Whether a file starts as those of an export do.
pub fn is_own(file: impl Read) -> bool {
    let mut start = Vec::new();
    file.take(256).read_to_end(&mut start).ok();
    let is_marked = |line: &str| line.contains(MARK);
    start.starts_with(weights::SIGNATURE)
        || String::from_utf8_lossy(&start).lines().next().is_some_and(is_marked)
}
