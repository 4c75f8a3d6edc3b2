//! Compiles a [`raddle_module::Module`] with the system's C compiler, loads it and runs it.
//!
//! A module is trusted: its C runs in this process, on buffers of the sizes that it states.

#![allow(unsafe_code)]

mod arguments;
mod build;
mod bytes;
mod cache;
mod concurrent;
pub mod cuda;
mod error;
mod executable;
pub mod export;
mod fork;
mod interrupt;
mod library;
mod loaded;
mod memory;
mod module_cache;
pub mod npy;
mod placement;
mod process;
mod remote;
mod resident;
mod standalone;
mod toolchain;
pub mod transient;

pub use build::{Build, c_source};
pub use bytes::AlignedBytes;
pub use cache::Cache;
pub use concurrent::Concurrent;
pub use error::Error;
pub use executable::Executable;
pub use loaded::Loaded;
pub use module_cache::ModuleKey;
pub use process::Runner;
pub use remote::Remote;
pub use resident::MAX_THREADS;
pub use standalone::{Instrumentation, Standalone};
pub use toolchain::Toolchain;
