//! How a program is computed: schedule steps, the loop nest that they build, and its verifier.

mod step;

pub use step::{Action, Digit, LayoutDimension, Refusal, Schedule, Step, did_you_mean};
