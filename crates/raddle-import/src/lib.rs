//! Readers for other projects' formats: ONNX models, PyTorch's graphs, and XTC's graphs and descriptors.

mod growth;
pub mod onnx;
pub mod torch;
pub mod xtc;
