//! `raddle._native`: running, which must be quick, and the doors to everything else. The package's
//! interface is in `python/raddle`.

#![cfg(feature = "python")]

mod arrays;
mod errors;
mod model;
mod program;
mod signals;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::program::{Snapshot, compile, onnx_interface, shaping_inputs, snapshot};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn main(py: Python, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        raddle::command::set_launcher(launcher);
        py.detach(|| raddle::command::main(arguments))
    }

    #[pyfunction]
    fn set_nvidia_folders(folders: Vec<std::path::PathBuf>) {
        raddle::bindings::set_nvidia_folders(folders);
    }

    #[pyfunction]
    fn set_spare_compiler(words: Vec<String>) {
        raddle::bindings::set_spare_compiler(words);
    }
}
