//! What the numerics contract makes of a graph: the precision that values have, and the roundings
//! that must happen as they are written.

mod exact_halves;
mod half_products;
mod halves;
mod roundings;

pub use exact_halves::store_exact_halves;
pub use half_products::half_behind;
pub use halves::widen_halves;
pub use roundings::{exact_tensors, pin_roundings};
