//! Runs CUDA modules, on a GPU or emulated.

mod driver;
mod emulator;
pub mod nvrtc;
mod program;

use raddle_module::Module;
use raddle_target::{Gpu, Isa, Target};

pub use emulator::{Emulator, compiler as emulator_compiler};

use crate::{Cache, Error, Instrumentation, Loaded};
use driver::Hardware;
use program::Program;

pub fn load(module: &Module, target: &Target, cache: &Cache) -> Result<Box<dyn Loaded>, Error> {
    if target.isa == Isa::CudaEmulated {
        return Emulator::build(&[module], cache, Instrumentation::Optimised)?.load(0);
    }
    let gpu = target.gpu().expect("the target is a GPU");
    let context = driver::find(gpu)?.0;
    let cubins = nvrtc::cubins(module, gpu, cache)?;
    Program::start(module, |plan| Hardware::open(&context, &cubins, plan))
}

/// The name of the GPU that would be used.
pub fn device_name(gpu: &Gpu) -> Result<String, Error> {
    Ok(driver::find(gpu)?.1)
}

/// All the module's kernels as one file, in which source `n` is `kernel_n`.
pub fn source(module: &Module) -> String {
    named_source(module, "kernel")
}

pub(crate) fn named_source(module: &Module, stem: &str) -> String {
    let kernels = module.sources.iter().enumerate();
    let kernels = kernels
        .map(|(n, source)| format!("\n#define KERNEL {stem}_{n}\n{}#undef KERNEL\n", source.text));
    module.prelude.clone() + &kernels.collect::<String>()
}
