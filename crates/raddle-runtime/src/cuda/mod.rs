//! Runs CUDA modules, on a GPU or emulated.

mod driver;
mod emulated;
mod program;

use raddle_module::Module;
use raddle_target::{Gpu, Isa, Target};
use raddle_toolchain::{Cache, Instrumentation, nvrtc};

pub use emulated::Emulator;

use crate::{Loaded, Result};
use driver::Hardware;
use program::Program;

pub fn load(module: &Module, target: &Target, cache: &Cache) -> Result<Box<dyn Loaded>> {
    if target.isa == Isa::CudaEmulated {
        return Emulator::build(&[module], cache, Instrumentation::Optimised)?.load(0);
    }
    let gpu = target.gpu().expect("the target is a GPU");
    let context = driver::find(gpu)?.0;
    let cubins = nvrtc::cubins(module, gpu, cache)?;
    Program::start(module, |plan| Hardware::open(&context, &cubins, plan))
}

/// The name of the GPU that would be used.
pub fn device_name(gpu: &Gpu) -> Result<String> {
    Ok(driver::find(gpu)?.1)
}
