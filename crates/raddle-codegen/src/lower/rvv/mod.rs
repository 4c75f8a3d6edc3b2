//! Lowering for vectors whose length is known only at run time, as RISC-V's are.
//!
//! A vector loop becomes a loop over strips, each as long as the machine allows. Inside it, every
//! vector has the strip's length. A statement that has no such form keeps vectors of fixed length,
//! which the C compiler fits into the least length that the machine can have.

mod groups;
mod lanes;
mod masks;
mod strips;
mod uniforms;

use raddle_ir::Var;
use raddle_ir::index::StripVar;

pub use groups::choose_groups;
pub use masks::reveal_lanes;
pub use strips::make_strips;
pub use uniforms::hoist_uniforms;

const STRIP: Var = Var::Strip(StripVar::Start);
const WHOLE: Var = Var::Strip(StripVar::Whole);
const LANE: Var = Var::Strip(StripVar::Lane);
const POSITION: Var = Var::Strip(StripVar::Position);
