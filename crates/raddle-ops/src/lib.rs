//! Tensor operators, as functions that add stages to a graph. The crate knows no file format: a
//! front end reads its own attributes and calls these functions.
//!
//! An operator takes the [`Builder`] as `b`, its operands as [`Value`]s, and plain parameters. It
//! refuses shapes that do not fit. The caller sees to the rest:
//!
//! - operands that meet in arithmetic have one type, and it suits the operator;
//! - an `f16` operand is cast to `f32` where the operator's own numbers need the precision;
//! - an axis has a dynamic size only where `docs/operators.md` allows a range.

#[macro_use]
mod error;
#[macro_use]
mod lists;

pub mod activation;
pub mod attention;
pub mod bits;
pub mod boxes;
mod builder;
pub mod cache;
pub mod classical;
pub mod conv;
pub mod conv_transpose;
pub mod einsum;
pub mod elementwise;
pub mod formats;
pub mod gather;
pub mod generate;
pub mod loss;
pub mod matmul;
pub mod normalize;
pub mod pad;
pub mod pool;
pub mod quantize;
pub mod random;
pub mod rearrange;
pub mod recurrent;
pub mod reduce;
pub mod region;
pub mod reshape;
pub mod resize;
pub mod sample;
pub mod scan;
pub mod scatter;
pub mod shape;
pub mod signal;
mod sizes;
pub mod sort;
mod stages;
mod symbolic;
mod value;
pub mod window;

pub use builder::{Builder, Checkpoint};
pub use error::{Error, Result};
pub use sizes::Assumptions;
pub use value::Value;
