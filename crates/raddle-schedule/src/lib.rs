//! Schedules as data, the loop nests that they make, and the verifier that those must pass.

pub mod accumulation;
mod build;
pub mod gpu;
mod inverse;
pub mod limits;
mod loops;
pub mod nest;
mod order;
mod place;
mod print;
mod refusal;
pub mod region;
mod rewrite;
mod step;
mod storage;
pub mod time_loop;
pub mod verify;

pub use build::{apply, build};
pub use inverse::invert;
pub use loops::Span;
pub use nest::Nest;
pub use order::Uses;
pub use place::spatial_skeleton;
pub use refusal::{Refusal, did_you_mean};
pub use rewrite::{
    Convolution, Points, ROUNDED_UP, Rewriter, STREAMED, Softmax, Winograd, padded_load, slack,
};
pub use step::{Action, Digit, LayoutDimension, Schedule, Step};
