//! Products of one tensor with several weights, such as attention's three projections, as one.

use raddle_ir::TensorId;
use raddle_schedule::Action;

use super::contraction::{TiledProduct, finished_by};
use crate::planner::Planner;

/// Each has its own epilogue in the kernel, so more would only add code.
const MAX_SIBLINGS: usize = 4;

/// Returns each merged product, with the epilogues that now read slices of it.
pub fn merge_siblings(planner: &mut Planner) -> Vec<(TensorId, Vec<TensorId>)> {
    let mut merged = Vec::new();
    for source in planner.graph().live() {
        let mut siblings: Vec<_> = planner
            .readers(source)
            .iter()
            .filter_map(|&id| Some((id, epilogue(planner, id, source)?)))
            .collect();
        siblings.sort();
        siblings.truncate(MAX_SIBLINGS);
        let [(first, _), others @ ..] = &siblings[..] else { continue };
        let others = others.iter().map(|(id, _)| planner.graph()[*id].name.clone()).collect();
        if let Some(added) = planner.rewrite(*first, Action::Merge { others, name: None }) {
            siblings.iter().for_each(|(id, _)| _ = planner.rewrite(*id, Action::Inline));
            merged.push((added[1], siblings.into_iter().map(|(_, epilogue)| epilogue).collect()));
        }
    }
    merged
}

/// The epilogue of a product of `source` and weights, if it needs nothing that comes later.
fn epilogue(planner: &Planner, id: TensorId, source: TensorId) -> Option<TensorId> {
    let (found, reader) = (TiledProduct::of(planner, id)?, planner.only_reader(id)?);
    let columns = planner.graph()[id].axes[found.column].size();
    let is_plain = found.rows_operand.tensor == source
        && found.run == columns
        && found.dot.is_none()
        && !found.widens_weights(planner, id)
        && columns % planner.lanes(id) == 0;
    let has_weights =
        planner.is_constant(found.columns_operand.tensor) && !planner.is_constant(source);
    let is_ready = planner.graph()[reader]
        .sources()
        .iter()
        .all(|&each| each == id || planner.is_constant(each));
    (is_plain
        && has_weights
        && is_ready
        && planner.is_movable(reader)
        && finished_by(planner, reader) == Some(id))
    .then_some(reader)
}
