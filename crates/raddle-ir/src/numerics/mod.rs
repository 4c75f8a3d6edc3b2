//! What the numerics contract makes of a graph: the precision that values have, and the roundings
//! that must happen as they are written.

mod halves;
mod roundings;

pub use halves::widen_halves;
pub use roundings::{exact_tensors, pin_roundings};
