//! Loads a [`raddle_module::Module`] and runs it: in this process, in another, or on a GPU.
//!
//! A module is trusted: its code runs in this process, on buffers of the sizes that it states.

#![allow(unsafe_code)]

#[cfg(feature = "allocator")]
mod allocator;
mod arguments;
mod bytes;
mod code;
mod concurrent;
pub mod cuda;
mod error;
mod executable;
mod fork;
mod interrupt;
mod loaded;
mod memory;
pub mod npy;
mod pool;
mod remote;
mod shared;
mod workspace;

#[cfg(feature = "allocator")]
pub use allocator::Allocator;
pub use bytes::{AlignedBytes, normalise};
pub use concurrent::{Concurrent, Destination, State};
pub use error::{Error, ErrorKind, MAX_THREADS, Result};
pub use executable::Executable;
pub use interrupt::is_signal_ignored;
pub use loaded::Loaded;
pub use memory::return_freed;
pub use pool::{POOL, Team};
pub use remote::{Isolated, Remote};
