//! Caches, to which each run appends.

use raddle_ir::TensorId;
use raddle_schedule::{Action, Digit, LayoutDimension};

use super::contraction::TiledProduct;
use crate::planner::{Planner, whole_loops};

/// Positions that are stored together. Every register tile's vectors divide it.
const BLOCK: i64 = 64;

/// A cache is stored as the panels that its product reads, so that no run packs it.
pub fn schedule(planner: &mut Planner) {
    for id in planner.graph().live() {
        let is_free = planner.is_unscheduled(id) && planner.rewriter().steps(id).is_empty();
        let Some((_, axis)) = planner.graph().appended(id).filter(|_| is_free) else { continue };
        let wants_columns = |&reader: &TensorId| {
            TiledProduct::of(planner, reader).is_some_and(|own| {
                own.columns_operand.tensor == id && own.panel_axis() == Some(axis)
            })
        };
        let loops = whole_loops(&planner.graph()[id]);
        let mut dimensions =
            Vec::from_iter(loops.iter().map(|own| LayoutDimension::whole(&own.name)));
        dimensions[axis].digits.push(Digit::Mod(BLOCK));
        if planner.readers(id).iter().any(wants_columns) {
            dimensions[axis..].rotate_left(1);
            planner.innermost.insert(id, axis);
        }
        dimensions.insert(0, LayoutDimension::digit(&loops[axis].name, Digit::Div(BLOCK)));
        // Lowering starts the plain loop of the axis at the first new position.
        let mut steps = planner.edit(id);
        steps.push(Action::Layout { dimensions });
        loops[axis + 1..].last().inspect(|row| steps.vectorize(row));
    }
}
