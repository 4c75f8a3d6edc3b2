//! Caches, to which each run appends.

use raddle_schedule::{Action, Digit, LayoutDimension};

use super::contraction::TiledProduct;
use crate::planner::{Planner, whole_loops};

/// Positions that are stored together.
pub const BLOCK: i64 = 64;

/// A cache is stored as the panels that its product reads, so that no run packs it.
pub fn schedule(planner: &mut Planner) {
    for id in planner.graph().live() {
        let is_free = planner.is_unscheduled(id) && !planner.has_steps(id);
        let Some((_, axis)) = planner.graph().appended(id).filter(|_| is_free) else { continue };
        let columns = planner.readers(id).iter().find_map(|&reader| {
            let product = TiledProduct::of(planner, reader)?;
            product.panel_axis().filter(|_| product.columns_operand.tensor == id)
        });
        let panel = planner.lanes(id) * planner.target.vector_registers / 8;
        let loops = whole_loops(&planner.graph()[id]);
        let mut dimensions =
            Vec::from_iter(loops.iter().map(|own| LayoutDimension::whole(&own.name)));
        dimensions[axis].digits.push(Digit::Mod(BLOCK));
        if columns == Some(axis) {
            dimensions[axis..].rotate_left(1);
            planner.innermost.insert(id, axis);
        } else if let [row] = &loops[axis + 1..]
            && columns.is_some()
            && row.extent > panel
            && row.extent % panel == 0
        {
            dimensions[axis + 1].digits.push(Digit::Mod(panel));
            dimensions.insert(axis, LayoutDimension::digit(&row.name, Digit::Div(panel)));
        }
        dimensions.insert(0, LayoutDimension::digit(&loops[axis].name, Digit::Div(BLOCK)));
        // Lowering starts the plain loop of the axis at the first new position.
        let mut steps = planner.edit(id);
        steps.push(Action::Layout { dimensions });
        loops[axis + 1..].last().inspect(|row| steps.vectorize(row));
    }
}
