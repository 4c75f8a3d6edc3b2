//! Readers for the programs and schedules that raddle compiles.

pub mod npy;
pub mod onnx;
