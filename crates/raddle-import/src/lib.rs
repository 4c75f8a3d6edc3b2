//! Readers for the programs and schedules that raddle compiles.

pub mod diagnostic;
pub mod npy;
pub mod onnx;
pub mod rad;
pub mod xtc;
