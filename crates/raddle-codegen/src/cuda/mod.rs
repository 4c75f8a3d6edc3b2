//! From a verified nest to CUDA.

use raddle_ir::module::Module;
use raddle_schedule::{Nest, Refusal};
use raddle_target::Gpu;

pub fn generate(_: &Nest, _: &Gpu) -> Result<Module, Refusal> {
    Err(Refusal::new("this build cannot generate CUDA", "use a CPU target"))
}
