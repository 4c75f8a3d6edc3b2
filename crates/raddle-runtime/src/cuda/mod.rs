//! Runs CUDA modules, on a GPU or emulated.

mod binding;
mod device;
mod driver;
mod emulated;
mod loaded;
mod program;

use std::sync::Arc;

use raddle_module::Module;
use raddle_target::{Isa, Target};
use raddle_toolchain::{Cache, Instrumentation, nvrtc};

pub use binding::{Delivered, Given, Wanted};
pub use device::{Memory, Queue};
pub use driver::first_gpu;
pub use emulated::Emulator;
pub use program::Program;

use crate::Result;
use driver::Hardware;

pub fn load(module: &Module, target: &Target, cache: &Cache) -> Result<Program> {
    if target.isa == Isa::CudaEmulated {
        return Emulator::build(&[module], cache, Instrumentation::Optimised)?.load(0);
    }
    let gpu = target.gpu().expect("the target is a GPU");
    driver::require(gpu)?;
    Program::start(module, Arc::new(Hardware::open(&nvrtc::cubins(module, gpu, cache)?)?))
}
