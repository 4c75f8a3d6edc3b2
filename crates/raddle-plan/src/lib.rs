//! Graph simplification, and the rules that choose steps where the user gave none.

mod planner;
mod rules;
mod simplify;

pub use rules::plan;
pub use simplify::simplify;
