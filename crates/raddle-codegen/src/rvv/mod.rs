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

pub use strips::make_strips;

use crate::low::{Function, Range, Type};
use raddle_ir::index::StripVar;

const STRIP: Var = Var::Strip(StripVar::Start);
const WHOLE: Var = Var::Strip(StripVar::Whole);
const LANE: Var = Var::Strip(StripVar::Lane);
pub const POSITION: Var = Var::Strip(StripVar::Position);

/// The lanes that stand for a strip's in the shared passes. No fixed vector has a multiple of
/// three, and three are enough to show a stride. `choose_groups` multiplies it by the group.
const STAND_IN: u32 = 3;

/// What follows the shared passes.
pub fn finish(function: &mut Function) {
    masks::reveal_lanes(&mut function.body, &mut function.types);
    uniforms::hoist_uniforms(&mut function.body, &function.types);
    groups::choose_groups(function);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    Strips,
    Whole,
}

impl Range {
    /// How the loop uses scalable vectors, if it does.
    pub fn coverage(&self) -> Option<Coverage> {
        match self.var {
            STRIP => Some(Coverage::Strips),
            WHOLE => Some(Coverage::Whole),
            _ => None,
        }
    }
}

impl Type {
    /// If it is scalable, the registers that as many `f32` take.
    pub fn group(self) -> Option<u32> {
        self.lanes.is_multiple_of(STAND_IN).then_some(self.lanes / STAND_IN)
    }
}
