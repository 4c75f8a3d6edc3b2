//! Narrow weights stay narrow in memory, and are widened where a product uses them.

use raddle_ir::{Atom, ExprKind, Index, Load, TensorId, Var};
use raddle_schedule::{Action, Digit, LayoutDimension};

use super::contraction::TiledProduct;
use crate::planner::{Loop, Planner, whole_loops};

/// The most instructions that widening one weight may take.
const MAX_COST: u32 = 64;
const UNROLLED_TERMS: i64 = 8;

/// A float that one instruction converts is read as it is stored.
pub fn widen_in_registers(planner: &mut Planner) {
    for id in planner.graph().live() {
        let Some(found) = TiledProduct::of(planner, id).filter(|_| planner.is_unscheduled(id))
        else {
            continue;
        };
        let source = found.columns_operand.tensor;
        let is_conversion = planner.graph()[source].stage().is_some_and(|own| {
            matches!(own.body.kind(), ExprKind::Cast(half) if half.dtype().is_half() && half.as_load().is_some())
        });
        if is_conversion && found.widens_weights(planner, id) {
            planner.rewrite(source, Action::Inline);
        }
    }
}

impl TiledProduct {
    /// Whether the columns' operand is a constant that is made of much smaller ones.
    pub fn widens_weights(&self, planner: &Planner, id: TensorId) -> bool {
        let (graph, source) = (planner.graph(), self.columns_operand.tensor);
        let stage =
            graph[source].stage().filter(|own| !own.is_reduction() && own.body.cost() <= MAX_COST);
        let stored: i64 = graph[source].loaded().iter().map(|&own| graph[own].bytes()).sum();
        planner.is_constant(source)
            && !planner.is_constant(id)
            && planner.is_movable(source)
            && planner.only_reader(source) == Some(id)
            && stage.is_some_and(|own| own.recurrence.is_none() && !own.body.has_lookup())
            && 3 * stored <= 2 * graph[source].bytes()
            && graph[source].bytes() > planner.target.l1_bytes / 4
            && self.weight_axes().is_some()
    }

    /// For each axis of the columns' operand, the product's own that it is.
    fn weight_axes(&self) -> Option<Vec<usize>> {
        self.columns_operand.affine()?.iter().map(|own| own.as_var()?.as_axis()).collect()
    }

    /// The weights along `axis` that share a scale.
    pub(super) fn block_length(&self, planner: &Planner, axis: usize) -> i64 {
        let own = self.weight_axes().and_then(|all| all.iter().position(|&each| each == axis));
        let stage = planner.graph()[self.columns_operand.tensor].stage();
        let loads = stage.map_or(Vec::new(), |stage| stage.body.loads());
        let divisor = |index: Index| match index.as_atom()? {
            Atom::Div(number, by) if number.as_var() == own.map(Var::axis) => Some(*by),
            _ => None,
        };
        loads.into_iter().filter_map(Load::affine).flatten().filter_map(divisor).max().unwrap_or(1)
    }

    /// Widens, in each iteration of `at`, what its tiles read. `order` has the axes of the sum,
    /// outermost first, and `extents` the length there of each of the product's axes. Returns the
    /// largest of the constants, which are packed in that same order.
    pub(super) fn widen(
        &self,
        planner: &mut Planner,
        (id, at): (TensorId, &Loop),
        order: &[usize],
        extents: &[i64],
    ) -> Option<TensorId> {
        let (source, axes) = (self.columns_operand.tensor, self.weight_axes()?);
        let whole = whole_loops(&planner.graph()[source]);
        let own = |axis: &usize| {
            let place = axes.iter().position(|each| each == axis)?;
            Some(Loop { extent: extents[*axis], ..whole[place].clone() })
        };
        let batch = axes.iter().filter(|axis| !order.contains(axis) && **axis != self.column);
        let mut loops = Vec::from_iter(batch.chain(order).filter_map(own));
        let (column, last) = (own(&self.column)?, own(order.last()?)?);
        let block = self.block_length(planner, *order.last()?);
        let mut constants = planner.graph()[source].loaded();
        constants.retain(|&own| planner.graph()[own].elements() > whole_extent(&whole, &column));
        constants.sort_by_key(|&own| planner.graph()[own].bytes());

        let mut steps = planner.edit(source);
        steps.compute_at(id, &at.name);
        let mut dimensions = Vec::from_iter(
            loops.iter().chain([&column]).map(|own| LayoutDimension::whole(&own.name)),
        );
        let (place, mut vector) = (loops.len() - 1, vec![column]);
        let mut unrolled = None;
        if let Some((dot, _)) = self.dot {
            dimensions[place] = LayoutDimension::digit(&last.name, Digit::Div(dot.terms()));
            dimensions.push(LayoutDimension::digit(&last.name, Digit::Mod(dot.terms())));
        }
        if let Some((dot, _)) = self.dot.filter(|_| block == 1) {
            let [words, term] = steps.split(&last, dot.terms());
            loops[place] = words;
            vector.push(term);
        } else if block > 1 {
            let [blocks, within] = steps.split(&last, block);
            loops.splice(place.., [blocks, within.clone()]);
            unrolled = Some(within);
        }
        steps.push(Action::Layout { dimensions });
        steps.reorder(loops.iter().chain(&vector));
        let vector = steps.fuse(&vector);
        steps.vectorize(&vector);
        let innermost = unrolled.as_ref().unwrap_or(&loops[place]);
        constants.iter().for_each(|&own| steps.pack(own, &loops[0]));
        let factor = Some(if unrolled.is_some() { UNROLLED_TERMS } else { UNROLLED_TERMS / 2 });
        if factor.is_some_and(|own| innermost.extent % own == 0) {
            steps.push(Action::Unroll { of: innermost.name.clone(), factor });
        }
        constants.pop()
    }
}

fn whole_extent(whole: &[Loop], part: &Loop) -> i64 {
    whole.iter().find(|own| own.name == part.name).map_or(1, |own| own.extent)
}
