//! What the commands say about GPUs.

use raddle_ir::module::Module;
use raddle_target::Gpu;
use serde_json::json;

use crate::error::{Error, Result};

/// The module's tensor maps, as JSON.
pub fn tensor_maps(module: &Module) -> serde_json::Value {
    let launches = module.setup.iter().chain(&module.calls).filter_map(|call| call.launch.as_ref());
    let entry = |(_, map): &(usize, raddle_ir::gpu::TensorMap)| {
        json!({
            "dims": map.dims, "strides": map.strides, "box": map.box_dims,
            "element_strides": map.element_strides, "swizzle": map.swizzle,
        })
    };
    launches.flat_map(|launch| &launch.maps).map(entry).collect()
}

pub fn source(module: &Module) -> String {
    raddle_runtime::c_source(module)
}

pub fn assembly(_: &Module, _: &Gpu) -> Result<String> {
    Err(Error::refused("this build cannot compile CUDA"))
}

/// The lines of `doctor`.
pub fn doctor() -> Result<()> {
    Ok(())
}
