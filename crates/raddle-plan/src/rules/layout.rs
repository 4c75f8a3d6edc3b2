//! Contractions choose the axis that is stored innermost, and other stages follow what they read.

use raddle_ir::{Index, TensorId, Var};

use super::blocks::BlockProduct;
use super::contraction::TiledProduct;
use super::inline::is_padding;
use super::operands::read_with_innermost;
use super::winograd::Transformed;
use crate::planner::Planner;

pub fn choose_layouts(planner: &mut Planner, transformed: &[Transformed]) {
    transformed.iter().for_each(|convolution| convolution.choose_layouts(planner));
    for id in planner.graph().live() {
        if !planner.is_movable(id)
            || planner.is_constant(id)
            || planner.graph()[id].recurrence().is_some()
            || !planner.graph()[id].limits().is_empty()
            || BlockProduct::includes(planner, id)
            || transformed.iter().any(|each| each.owns(id))
        {
            continue;
        }
        let axis = match TiledProduct::of(planner, id) {
            Some(contraction) => Some(contraction.column),
            None => as_panels(planner, id)
                .or_else(|| as_words(planner, id))
                .or_else(|| wanted_by_reader(planner, id))
                .or_else(|| inherited(planner, id)),
        };
        axis.map(|axis| planner.store_innermost(id, axis));
    }
    for id in planner.graph().live() {
        let found = TiledProduct::of(planner, id).filter(|_| planner.is_unscheduled(id));
        if let Some((axis, found)) = found.and_then(|own| Some((own.word_axis()?, own))) {
            read_with_innermost(planner, id, found.rows_operand.tensor, axis);
        }
    }
    for id in planner.graph().live() {
        if has_conflicting_rows(planner, id) {
            planner.pad_rows(
                id,
                planner.core.conflict_padding * 4 / planner.graph()[id].dtype.bytes().min(4) as i64,
            );
        }
    }
}

/// Whether a contraction walks along several of its rows at once, and they would evict each other.
fn has_conflicting_rows(planner: &Planner, id: TensorId) -> bool {
    let tensor = &planner.graph()[id];
    let Some(axis) = planner.contiguous_axis(id).filter(|_| !planner.is_constant(id)) else {
        return false;
    };
    let walks_rows = |&reader: &TensorId| {
        TiledProduct::of(planner, reader).is_some_and(|found| {
            found.rows_operand.tensor == id
                && found.rows_operand.subscripts[axis].as_affine().and_then(Index::as_var).is_some()
        })
    };
    let row = tensor.axes[axis].size();
    row * tensor.dtype.bytes() as i64 % planner.core.conflict_bytes == 0
        && tensor.elements() > row
        && planner.readers(id).iter().any(walks_rows)
}

fn as_panels(planner: &Planner, id: TensorId) -> Option<usize> {
    let reader = planner.only_reader(id)?;
    let found =
        TiledProduct::of(planner, reader).filter(|found| found.columns_operand.tensor == id)?;
    found.panel_axis().filter(|_| found.makes_panels(planner, reader))
}

fn as_words(planner: &Planner, id: TensorId) -> Option<usize> {
    let products =
        planner.readers(id).iter().filter_map(|&reader| TiledProduct::of(planner, reader));
    products.filter(|own| own.rows_operand.tensor == id).find_map(|own| own.word_axis())
}

/// A padded copy is made in any case, so it may as well have the channels that a contraction sums
/// over side by side.
fn wanted_by_reader(planner: &Planner, id: TensorId) -> Option<usize> {
    let reader = planner.only_reader(id).filter(|_| is_padding(&planner.graph()[id]))?;
    let subscripts = TiledProduct::of(planner, reader)
        .filter(|own| own.rows_operand.tensor == id)?
        .rows_operand
        .affine()?;
    let is_channel = |(axis, index): &(usize, &Index)| {
        let is_summed =
            index.vars().iter().any(|var| var.as_axis() >= Some(planner.graph()[reader].rank()));
        is_summed
            && index.as_var().is_some()
            && planner.graph()[id].axes[*axis].size() >= planner.lanes(id)
    };
    subscripts.iter().enumerate().find(is_channel).map(|found| found.0)
}

/// The axis that walks along the memory of the largest source.
pub fn inherited(planner: &Planner, id: TensorId) -> Option<usize> {
    let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
    let loads = tensor.stage()?.body.loads();
    let is_reordered = |source: TensorId| !planner.storage_order(source).is_sorted();
    let source = loads
        .iter()
        .filter(|load| {
            !planner.is_constant(load.tensor)
                && 4 * graph[load.tensor].elements() >= tensor.elements()
        })
        .max_by_key(|load| (graph[load.tensor].elements(), is_reordered(load.tensor)))?;
    let address = planner.load_address(id, source);
    let is_long = |axis: usize| tensor.axes[axis].size() >= planner.lanes(id);
    (0..tensor.rank()).find(|&axis| address.stride(Var::axis(axis)) == Some(1) && is_long(axis))
}
