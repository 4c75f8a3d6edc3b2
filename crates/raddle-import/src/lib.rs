//! Readers for other projects' formats: ONNX models, and XTC's graphs and descriptors.

pub mod onnx;
pub mod xtc;
