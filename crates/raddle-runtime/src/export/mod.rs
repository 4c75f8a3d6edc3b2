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

use std::io::Read;

use raddle_module::Module;
use raddle_target::Target;

pub use cpu::{kernel_parts, workspace_bytes};
pub use interface::{Interface, Port};
pub use text::{MARK, fill, identifier, list};
pub use weights::Weights;

/// The parts of templates that every exported command and its Makefile share.
fn shared_parts() -> [(&'static str, String); 2] {
    let files = [include_str!("npy.c"), include_str!("outputs.c")].join("\n");
    [("npy", files), ("guard", include_str!("guard.mk").to_owned())]
}

/// Each text file's name and contents. The weights go in `NAME.weights`.
pub fn sources(interface: &Interface, module: &Module, target: &Target) -> Vec<(String, String)> {
    match target.gpu() {
        Some(_) => gpu::sources(interface, module),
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

/// Which of the caller's inputs and outputs a kernel uses for `buffer`. A field is changed in the
/// output, so that no input is ever written.
fn port(module: &raddle_module::Module, buffer: usize) -> Option<usize> {
    let is_field = module.overwritten_inputs().iter().any(|&input| module.inputs[input] == buffer);
    let ports = module.inputs.iter().chain(&module.outputs).enumerate();
    let mut ports = ports.skip(if is_field { module.inputs.len() } else { 0 });
    ports.find(|port| *port.1 == buffer).map(|port| port.0)
}
