//! Brings quantised products to the dot products of the machine.

use raddle_ir::{DType, Dot, Graph, Index, Tensor, TensorId, Var};
use raddle_schedule::Action;

use super::blocks::BlockProduct;
use super::contraction::{TiledProduct, operands};
use super::winograd;
use crate::planner::Planner;

/// Shorter axes are not worth padding to whole words.
const MIN_TERMS: i64 = 3;
const MAX_WRITTEN_OUT: i64 = 4;
/// What moves out of a sum with an offset may be at most this share of the work.
const MAX_CORRECTION: i64 = 8;
/// The same for what capped weights leave over, in the column that has most, and the least depth
/// and number of columns over which adding it is paid off.
const MAX_EXCESS: i64 = 12;
const MIN_CAPPED: i64 = 256;
/// The least depth and number of columns over which rounding a row is paid off.
const MIN_QUANTIZED: i64 = 32;
/// The same for the rows over which rounding narrow weights in each run is.
const MIN_WIDENED_ROWS: i64 = 16;

/// Products of dequantised tensors become products of integers, as do others if they may be rounded.
pub fn make_integer(planner: &mut Planner) {
    for id in planner.graph().live() {
        let is_f32 = planner.graph()[id].dtype == DType::F32;
        if is_f32
            && is_free(planner, id)
            && planner.rewrite(id, Action::Factor).is_none()
            && is_worth_quantizing(planner, id)
        {
            planner.rewrite(id, Action::Quantize);
        }
    }
}

/// The steps look through the stages before a product, so those must have no steps of the user's.
fn is_free(planner: &Planner, id: TensorId) -> bool {
    let (graph, has_steps) = (planner.graph(), |id| planner.has_steps(id));
    let is_map = |id: &TensorId| graph[*id].stage().is_some_and(|own| !own.is_reduction());
    let maps_before = |ids: &Vec<TensorId>| {
        let mut all =
            Vec::from_iter(ids.iter().flat_map(|&own| graph[own].loaded()).filter(is_map));
        all.sort();
        all.dedup();
        Some(all)
    };
    graph[id].contraction().is_some()
        && planner.is_unscheduled(id)
        && !planner.is_constant(id)
        && !std::iter::successors(Some(vec![id]), maps_before).take(8).flatten().any(has_steps)
}

fn is_worth_quantizing(planner: &Planner, id: TensorId) -> bool {
    let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
    let is_allowed = graph.may_round(id) && !planner.is_exact(id);
    let Some(found) = is_allowed.then(|| TiledProduct::of(planner, id)).flatten() else {
        return false;
    };
    let weights = found.columns_operand.tensor;
    let stored = graph.needed_by([weights]).into_iter().filter(|&own| graph[own].stage().is_none());
    let is_narrow =
        stored.map(|own| graph[own].bytes()).sum::<i64>() < 2 * graph[weights].elements();
    planner.dots().any(|own| own.0 == Dot::I16)
        && planner.is_constant(weights)
        && (!is_narrow || tensor.elements() >= MIN_WIDENED_ROWS * found.run)
        && found.run >= MIN_QUANTIZED
        && tensor.all_axes().skip(tensor.rank()).any(|axis| axis.size() >= MIN_QUANTIZED)
        && !winograd::pays(planner, id, winograd::speed_of(planner, Some(Dot::I16)))
}

/// Gives each integer product the operands of the fastest instruction that can take them.
pub fn narrow(planner: &mut Planner) {
    for id in planner.graph().live() {
        let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
        if tensor.dtype != DType::I32 || planner.narrowed.contains(&id) || !is_free(planner, id) {
            continue;
        }
        // A squared distance is first expanded by `precompute`, and a sum over colours is written out.
        let is_square = tensor.contraction().is_some_and(|own| own.factors[0] == own.factors[1]);
        let is_short = tensor.points() <= MAX_WRITTEN_OUT * tensor.elements();
        if is_square || is_short || BlockProduct::includes(planner, id) {
            continue;
        }
        let found = TiledProduct::of(planner, id);
        if found.as_ref().and_then(|own| own.dot).map(|own| own.0) == Some(Dot::U8I7) {
            continue;
        }
        let axis = word_axis(graph, tensor, 1).filter(|&own| size_of(tensor, own) >= MIN_TERMS);
        let is_tiled = found.is_some() || operands(tensor).is_none();
        let along = axis.filter(|_| is_tiled).and_then(|own| tensor.all_axes().nth(own));
        let (along, points) = (along.map(|own| own.name.clone()), tensor.points());
        // A window that no instruction takes still reads less from narrow operands.
        let mut choices = vec![(Dot::U8I8, None), (Dot::I16, None)];
        if along.is_some() {
            let fastest = planner.dots().next().map_or(1.0, |own| own.1);
            let is_transformed = winograd::pays(planner, id, fastest);
            let dots = planner.dots().filter(|own| !is_transformed || own.0 == Dot::I16);
            choices = dots.map(|own| (own.0, along.clone())).collect();
        }
        let (depth, results) = (axis.map_or(0, |own| size_of(tensor, own)), tensor.elements());
        let is_large = found.as_ref().is_some_and(|own| {
            depth.min(own.run) >= MIN_CAPPED && results >= MIN_WIDENED_ROWS * own.run
        });
        let is_cheap = |own: &Tensor| {
            if own.stage().is_some_and(|stage| stage.is_reduction() && stage.body.has_lookup()) {
                return is_large && own.points() * MAX_EXCESS <= points;
            }
            own.contraction().is_some() && own.points() >= points
                || !own.is_reduction()
                || own.dtype != DType::I32
                || own.points() * MAX_CORRECTION <= points
                || own.axes.iter().filter(|axis| axis.size() > 1).count() < 2
        };
        let mut applies = |(dot, along): &(Dot, Option<String>)| {
            planner.trial().would_narrow((id, *dot, along.as_deref()), is_cheap)
        };
        if let Some((dot, along)) = choices.into_iter().find(&mut applies) {
            let added = planner.rewrite(id, Action::Narrow { dot, along }).unwrap_or_default();
            planner.narrowed.extend(added.into_iter().chain([id]));
        }
    }
}

fn size_of(tensor: &Tensor, axis: usize) -> i64 {
    tensor.all_axes().nth(axis).map_or(0, |own| own.size())
}

/// The summed axis whose neighbours are to share a word: one of a fixed length that `unit` divides,
/// along which both factors step by one. The longest is best, and a channel is better than a tap.
pub fn word_axis(graph: &Graph, tensor: &Tensor, unit: i64) -> Option<usize> {
    let loads = tensor.stage()?.body.loads();
    let is_large = |id: TensorId| graph[id].elements() > 1;
    let indices = loads.iter().filter(|own| is_large(own.tensor)).filter_map(|own| own.affine());
    let indices = Vec::from_iter(indices.flatten());
    let uses = |axis: usize| indices.iter().filter(move |own| own.uses(Var::axis(axis)));
    let is_bare = |axis: usize| uses(axis).all(|own| *own == Index::axis(axis));
    let summed = tensor.all_axes().enumerate().skip(tensor.rank()).filter(|(axis, own)| {
        let steps = uses(*axis).all(|index| index.stride(Var::axis(*axis)) == Some(1));
        !own.extent.is_dynamic() && own.size() % unit == 0 && own.size() > 1 && steps
    });
    summed.max_by_key(|(axis, own)| (is_bare(*axis), own.size())).map(|own| own.0)
}
