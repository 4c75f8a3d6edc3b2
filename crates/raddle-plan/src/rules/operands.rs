//! Brings the operands of a stage into the form that its loops need, whatever their spelling.

use raddle_ir::{Load, Tensor, TensorId};
use raddle_schedule::Action;

use super::blocks::BlockProduct;
use super::contraction::{TiledProduct, operands};
use super::inline::{MAX_SHORT_AXIS, after_products};
use crate::planner::Planner;

/// Casts, factors and offsets move out of a contraction, to where they are computed once.
pub fn precompute(planner: &mut Planner) {
    let mut stages = planner.graph().live();
    stages.reverse();
    while let Some(id) = stages.pop() {
        let tensor = &planner.graph()[id];
        let is_plain = tensor.contraction().is_some_and(|own| own.uncast_operands().is_some())
            || planner.narrowed.contains(&id)
            || BlockProduct::includes(planner, id);
        let is_free = planner.is_unscheduled(id) && !planner.has_steps(id);
        if !is_free || !tensor.is_reduction() {
            let is_map = is_free && tensor.recurrence().is_none() && !planner.is_constant(id);
            is_map.then(|| planner.rewrite(id, Action::Precompute));
            continue;
        }
        let is_tiled = |own: &Tensor| operands(own).is_some();
        if planner.rewriter().repeater(id).is_some_and(|own| planner.is_unscheduled(own.0)) {
            planner.rewrite(id, Action::Precompute);
        } else if !is_plain
            && planner.trial().would_precompute(id, |own| is_tiled(own) || !own.is_reduction())
        {
            stages.extend(planner.rewrite(id, Action::Precompute).into_iter().flatten());
        }
    }
}

/// A tensor with a short last axis, such as xyz, that is read many times over gets a plane for each.
pub fn make_planar(planner: &mut Planner) {
    let after_products = after_products(planner);
    for id in planner.graph().live() {
        let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
        let is_free =
            planner.is_unscheduled(id) && !planner.has_steps(id) && tensor.limits().is_empty();
        if !is_free
            || after_products.contains(&id)
            || planner.is_constant(id)
            || TiledProduct::of(planner, id).is_some()
            || graph.serves_loop(id)
        {
            continue;
        }
        let is_interleaved = |load: &Load| {
            let (source, shape) = (&graph[load.tensor], graph[load.tensor].shape());
            let is_short = matches!(shape[..], [.., rows, 2..=MAX_SHORT_AXIS] if rows >= 2 * planner.lanes(id));
            let is_reused = tensor.points() >= 32 * source.elements();
            is_short
                && is_reused
                && load.affine().is_some()
                && load.tensor != id
                && graph.successor(load.tensor).is_none()
        };
        let loads = tensor.stage().expect("it is unscheduled").body.loads();
        let mut sources = Vec::from_iter(
            loads.into_iter().filter(|load| is_interleaved(load)).map(|load| load.tensor),
        );
        sources.sort();
        sources.dedup();
        for source in sources {
            let rows = planner.graph()[source].rank() - 2;
            read_with_innermost(planner, id, source, rows);
        }
    }
}

/// Stores `source` with `axis` innermost or, if its layout is not free, has `reader` read such a copy.
pub fn read_with_innermost(planner: &mut Planner, reader: TensorId, source: TensorId, axis: usize) {
    if !planner.store_innermost(source, axis) {
        let tensor = planner.graph()[source].name.clone();
        let added = planner.rewrite(reader, Action::Pack { tensor, at: None, name: None });
        added.into_iter().flatten().for_each(|copy| _ = planner.store_innermost(copy, axis));
    }
}
