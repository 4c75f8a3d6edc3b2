//! Modules that run in another process, which harness.c serves.

mod isolated;
mod loaded;
mod process;

pub use isolated::Isolated;
pub use loaded::Remote;
