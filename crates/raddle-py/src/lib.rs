//! `raddle._native`: running, which must be quick, and the doors to everything else. The package's
//! interface is in `python/raddle`.

#![cfg(feature = "python")]

mod arrays;
mod device;
mod dlpack;
mod errors;
mod model;
mod program;
mod signals;
mod stream;
mod torch;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: raddle::bindings::Allocator = raddle::bindings::Allocator;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use raddle::bindings::{Spelling, Toolchain, nvrtc};

    #[pymodule_export]
    use crate::device::{DeviceMemory, has_gpu, run_on_device, transfer};
    #[pymodule_export]
    use crate::dlpack::{new_capsule, open_capsule};
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::program::{Snapshot, compile, onnx_interface, snapshot, texts};
    #[pymodule_export]
    use crate::stream::Stream;
    #[pymodule_export]
    use crate::torch::{TorchGraph, run_on_team};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn main(py: Python, launcher: Vec<OsString>, arguments: Vec<OsString>, keywords: bool) -> u8 {
        let spelling = if keywords { Spelling::Keywords } else { Spelling::Flags };
        py.detach(|| raddle::command::main(arguments, Some(launcher), spelling))
    }

    #[pyfunction]
    fn offer_tools(spare_compiler: Option<Vec<String>>, nvidia_folders: Vec<PathBuf>) {
        spare_compiler.into_iter().for_each(Toolchain::set_fallback);
        nvrtc::set_package_folders(nvidia_folders);
    }
}
