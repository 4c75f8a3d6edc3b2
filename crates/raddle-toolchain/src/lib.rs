//! Finds and calls compilers and emulators, and keeps what they make in a cache.
//!
//! It turns text into files and processes. It loads no kernel and holds no tensor.

mod build;
mod cache;
pub mod cleanup;
mod compiler;
mod cuda_emulator;
mod error;
mod module_cache;
#[allow(unsafe_code, reason = "NVRTC is a C library")]
pub mod nvrtc;
mod runner;

pub use build::{Build, Instrumentation, Program, kernel_flags, kernel_units};
pub use cache::Cache;
pub use compiler::Toolchain;
pub use cuda_emulator::CudaEmulator;
pub use error::{Error, Result};
pub use module_cache::ModuleKey;
pub use runner::Runner;
