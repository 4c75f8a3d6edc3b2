//! Which elementwise stages need no storage of their own.

use raddle_ir::{Expr, ExprKind, Load, Stage, Tensor, TensorId, Var};
use raddle_schedule::Action;
use rustc_hash::FxHashSet;

use super::blocks::BlockProduct;
use super::contraction::{TiledProduct, finished_by};
use super::nest::MAX_UNROLLED_WINDOW;
use super::pooling::Pooling;
use super::{MAX_REPEATED_COST, winograd};
use crate::planner::{Planner, uses_axis};

pub const MAX_SHORT_AXIS: i64 = 4;
const MAX_WRITTEN_WINDOW: i64 = 25;
const MIN_TESTED_ROW: i64 = 64;
const MIN_EXPANSION: i64 = 32;
const MAX_PAIR_COST: u32 = 8;

/// From the outputs back, so that each stage sees its readers as they will be.
pub fn inline_cheap_stages(planner: &mut Planner) {
    for id in planner.graph().live().into_iter().rev() {
        let is_free = planner.is_movable(id) && !winograd::is_part(planner, id);
        if is_free && !planner.graph()[id].is_reduction() && pays(planner, id) {
            planner.rewrite(id, Action::Inline);
        }
    }
}

/// A window over an image, or a sum over xyz or RGB, gives no loop worth having.
pub fn write_out_short_reductions(planner: &mut Planner) {
    let (before, after_products) = (planner.step_count(), after_products(planner));
    for id in planner.graph().live().into_iter().rev() {
        let tensor = &planner.graph()[id];
        let terms = tensor.points() / tensor.elements().max(1);
        let is_small = tensor.stage().is_some_and(|stage| stage.body.cost() <= MAX_REPEATED_COST);
        let is_short_axis = |load: &&Load| {
            let last = load.subscripts.last().and_then(|own| own.as_affine()?.as_var()?.as_axis());
            last >= Some(tensor.rank()) && planner.graph()[load.tensor].elements() > 4 * terms
        };
        let loads = tensor.stage().map_or(Vec::new(), |stage| stage.body.loads());
        let is_short = terms <= MAX_SHORT_AXIS
            && is_small
            && (loads.iter().any(is_short_axis) || expands(planner, id));
        let is_window = terms <= MAX_WRITTEN_WINDOW
            && super::pipeline::is_window(planner, id)
            && !super::contraction::has_weights(planner, id);
        let is_free = tensor.is_reduction()
            && planner.is_movable(id)
            && !after_products.contains(&id)
            && !BlockProduct::includes(planner, id)
            && tensor.limits().is_empty();
        let reader = planner.only_reader(id).filter(|_| is_free && (is_short || is_window));
        if reader.is_some_and(|reader| is_read_once(planner, id, reader)) {
            planner.rewrite(id, Action::Inline);
        }
    }
    if planner.step_count() > before {
        inline_cheap_stages(planner);
    }
}

/// The stages that depend on a tiled product of some length. Those rules choose their layouts.
pub fn after_products(planner: &Planner) -> FxHashSet<TensorId> {
    let (graph, mut found) = (planner.graph(), FxHashSet::default());
    for id in graph.live() {
        let is_long = graph[id].points() > MAX_SHORT_AXIS * graph[id].elements();
        if is_long && TiledProduct::of(planner, id).is_some()
            || graph[id].sources().iter().any(|source| found.contains(source))
        {
            found.insert(id);
        }
    }
    found
}

fn pays(planner: &Planner, id: TensorId) -> bool {
    let (graph, Ok(rewritten)) = (planner.graph(), planner.rewriter().inlined(id)) else {
        return false;
    };
    let (tensor, body) = (&graph[id], &graph[id].stage().expect("it is a stage").body);
    let is_view =
        body.as_constant().is_some() || body.as_load().is_some_and(|load| load.affine().is_some());
    if is_view {
        // A table is worth a copy in the order of its lookups, unless that would be a second one.
        let looks_up = |&reader: &TensorId| {
            let loads = graph[reader].stage().map_or(Vec::new(), |own| own.body.loads());
            loads.iter().any(|own| own.tensor == id && own.affine().is_none())
        };
        let is_shared =
            |own: &TensorId| planner.is_constant(*own) && planner.readers(*own).len() > 1;
        if planner.readers(id).iter().any(looks_up) && !tensor.loaded().iter().any(is_shared) {
            return false;
        }
        // A division in every step of a reduction costs more than one copy.
        let divides = |reader: &Tensor, body: &Expr| {
            let subscripts = body.loads().into_iter().filter_map(Load::affine).flatten();
            subscripts.into_iter().any(|index| {
                (reader.rank()..reader.all_axes().count())
                    .any(|axis| index.stride(Var::axis(axis)).is_none())
            })
        };
        return rewritten.iter().all(|(reader, stage)| !divides(&graph[*reader], &stage.body));
    }
    if planner.is_loop_invariant(id) && !body.loads().is_empty() {
        return false;
    }
    // A table of all pairs is cheaper to compute again than to store, if no reader reuses it.
    let is_no_reuse = |(reader, stage): &(TensorId, Stage)| {
        graph[*reader].points() <= 2 * tensor.elements() && stage.body.cost() <= MAX_REPEATED_COST
    };
    if expands(planner, id) && body.cost() <= MAX_PAIR_COST && rewritten.iter().all(is_no_reuse) {
        return !planner.is_constant(id);
    }
    let [(reader, stage)] = &rewritten[..] else { return false };
    let old = &graph[*reader].stage().expect("readers are stages").body;
    if stage.body.cost() > MAX_REPEATED_COST
        || planner.is_constant(id) != planner.is_constant(*reader)
        || TiledProduct::of(planner, *reader).is_some()
        || Pooling::after(planner, id).is_some()
        || tensor.dtype.bytes() < 4
            && [id, *reader].into_iter().all(|own| finished_by(planner, own).is_some())
    {
        return false;
    }
    let window = graph[*reader].points() / graph[*reader].elements().max(1);
    // Most of a small image is border, where the tests of a large window are not settled.
    let is_small = tensor.axes.last().is_some_and(|row| row.size() < MIN_TESTED_ROW);
    let most_tested = if is_small { MAX_UNROLLED_WINDOW } else { planner.core.tested_window };
    (is_read_once(planner, id, *reader) && !is_chosen_by_position(old, id))
        || (is_padding(tensor) && (2..=most_tested).contains(&window))
}

/// Whether it combines small tensors into one far larger.
fn expands(planner: &Planner, id: TensorId) -> bool {
    let (graph, loads) = (planner.graph(), planner.graph()[id].stage().map(|own| own.body.loads()));
    let sizes = Vec::from_iter(loads.iter().flatten().map(|load| graph[load.tensor].elements()));
    sizes.len() > 1 && sizes.iter().sum::<i64>() <= graph[id].elements() / MIN_EXPANSION
}

/// Whether inlining would compute no element twice.
fn is_read_once(planner: &Planner, id: TensorId, reader: TensorId) -> bool {
    let graph = planner.graph();
    let mut loads = graph[reader].stage().map_or(Vec::new(), |stage| stage.body.loads());
    loads.retain(|load| load.tensor == id);
    let [load] = loads[..] else { return false };
    // The results of a short row are computed together, and what they share only once.
    let shared = super::nest::short_axis(planner, reader)
        .filter(|&axis| graph[reader].is_reduction() && !uses_axis(load, axis));
    let repeats = shared.map_or(1, |axis| graph[reader].axes[axis].size());
    graph[reader].visited_points() <= repeats * graph[id].elements()
}

pub fn is_padding(tensor: &Tensor) -> bool {
    let body = tensor.stage().filter(|stage| !stage.is_reduction()).map(|stage| stage.body.kind());
    let Some(ExprKind::If(_, inside, outside)) = body else { return false };
    inside.as_load().is_some() && outside.as_constant().is_some()
}

/// A stage that is padded or concatenated does better as the epilogue of what it reads.
fn is_chosen_by_position(body: &Expr, id: TensorId) -> bool {
    let mut is_chosen = false;
    body.guarded_loads(&mut |load, conditions| {
        is_chosen |= load.tensor == id && !conditions.is_empty()
    });
    is_chosen
}
