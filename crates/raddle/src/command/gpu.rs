//! What the commands say about GPUs.

use raddle_module::Module;
use raddle_runtime::cuda;
use raddle_target::{Gpu, Isa, Target};
use serde_json::json;

use super::console::print;
use crate::error::{Error, Result};

/// The module's tensor maps, as JSON.
pub fn tensor_maps(module: &Module) -> serde_json::Value {
    let launches = module.setup.iter().chain(&module.calls).filter_map(|call| call.launch.as_ref());
    let entry = |(_, map): &(usize, raddle_module::gpu::TensorMap)| {
        json!({
            "dims": map.dims, "strides": map.strides, "box": map.box_dims,
            "element_strides": map.element_strides, "swizzle": map.swizzle,
        })
    };
    launches.flat_map(|launch| &launch.maps).map(entry).collect()
}

pub fn assembly(module: &Module, gpu: &Gpu) -> Result<String> {
    raddle_toolchain::nvrtc::assembly(module, gpu).map_err(Error::from)
}

/// The lines of `doctor`.
pub fn doctor() -> Result<()> {
    let gpu = Target::new(Isa::Cuda).gpu().expect("it is a GPU");
    let nvrtc = raddle_toolchain::nvrtc::version().map(|(major, minor)| format!("{major}.{minor}"));
    let device = cuda::device_name(gpu).map(|name| format!("runs on the {name}"));
    let emulator = raddle_toolchain::CudaEmulator::compiler()
        .map(|found| format!("compiles with {}", found.path().display()));
    for (name, state) in [
        ("NVRTC", nvrtc.map_err(Into::into)),
        ("cuda", device),
        ("cuda-emulated", emulator.map_err(Into::into)),
    ] {
        print(format_args!("{name:<12} {}", state.unwrap_or_else(|error| error.to_string())))?;
    }
    Ok(())
}
