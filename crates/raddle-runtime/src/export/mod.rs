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

pub use cpu::{kernel_parts, workspace_bytes};
pub use interface::{Interface, Port};
pub use text::{MARK, fill, identifier, list};
pub use weights::Weights;

/// Each text file's name and contents. The weights go in `NAME.weights`.
pub fn sources(interface: &Interface, module: &Module, target: &Target) -> Vec<(String, String)> {
    match target.gpu() {
        Some(_) => gpu::sources(interface, module),
        None => cpu::sources(interface, module, target),
    }
}

/// Which of the caller's inputs and outputs a kernel uses for `buffer`. A field is changed in the
/// output, so that no input is ever written.
fn port(module: &raddle_ir::module::Module, buffer: usize) -> Option<usize> {
    let is_field = module.overwritten_inputs().iter().any(|&input| module.inputs[input] == buffer);
    let ports = module.inputs.iter().chain(&module.outputs).enumerate();
    let mut ports = ports.skip(if is_field { module.inputs.len() } else { 0 });
    ports.find(|port| *port.1 == buffer).map(|port| port.0)
}
