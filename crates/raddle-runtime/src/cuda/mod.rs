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
pub use driver::{download, first_gpu, upload};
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

/// Whether there is a GPU that some target serves, and a compiler for it.
pub fn is_usable() -> bool {
    first_gpu().is_ok_and(|own| Target::for_gpu(own.1).is_some()) && nvrtc::version().is_ok()
}

/// Memory that belongs to no program.
pub fn allocate(bytes: usize) -> Result<Memory> {
    let device: Arc<dyn device::Device> = Arc::new(Hardware::open(&[])?);
    Memory::new(&device, bytes, Queue::Own)
}
