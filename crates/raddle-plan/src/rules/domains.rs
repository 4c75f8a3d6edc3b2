//! Reductions that data limits: scatters, and sums over ranges. The loops that data limits go inside
//! those that the data depends on, where lowering narrows them.

use indexmap::IndexSet;
use raddle_ir::index::ceil_div;
use raddle_ir::{Relation, Tensor, TensorId, Var};
use raddle_schedule::{Action, Points};

use super::walk::{Walk, work};
use super::{Region, can_pause, even_block, long_sum, tasks_for};
use crate::planner::{Planner, count, whole_loops};

/// The most copies of a scatter's results, and the most threads that each look at all its points.
const MAX_SHARES: i64 = 16;
/// The points for each element of a copy that make it worth adding up.
const POINTS_FOR_EACH_COPY: i64 = 32;
const MIN_LISTED_POINTS: i64 = 512;
/// A smaller grid stays in the cache without tiles.
const MIN_LISTED_GRID: i64 = 1 << 16;

/// A scatter that is added to something costs only its points.
pub fn inline_scatters(planner: &mut Planner) {
    for id in planner.graph().live() {
        let is_free = |(reader, ..): &(TensorId, _, _)| {
            planner.is_unscheduled(*reader) && !planner.has_steps(*reader)
        };
        let sums = planner.rewriter().sparse_sums(id);
        if planner.is_movable(id) && sums.is_some_and(|all| all.iter().all(is_free)) {
            planner.rewrite(id, Action::Inline);
        }
    }
}

/// With many sources or receivers, each time tile should find its own without a test of all.
pub fn list_points(planner: &mut Planner) {
    for each in planner.graph().time_loops().to_vec() {
        for id in each.body(planner.graph()) {
            let pays = |own: Points| {
                own.shape.iter().product::<i64>() >= MIN_LISTED_POINTS
                    && own.grid.iter().product::<i64>() >= MIN_LISTED_GRID
            };
            let collected = each.collected.iter().filter(|own| own.slice == id);
            let changed = collected.flat_map(|own| own.first.into_iter().chain([own.last]));
            let is_free = planner.is_unscheduled(id)
                && !changed.chain([id]).any(|own| planner.has_steps(own));
            if is_free && each.steps > 1 && Points::of(planner.graph(), id).is_some_and(pays) {
                planner.rewrite(id, Action::Precompute);
            }
        }
    }
}

/// Whether each row of the grid has a range of its points.
pub fn is_listed(tensor: &Tensor) -> bool {
    let limits = tensor.limits();
    let count = |relation| limits.iter().filter(|own| own.relation == relation).count();
    count(Relation::AtLeast) > 0 && count(Relation::Equal) > 1
}

/// A scatter of many points into few cells is made in parts, which are added in their order.
pub fn make_private_copies(planner: &mut Planner) {
    for id in planner.graph().live() {
        let (tensor, scattered) = (&planner.graph()[id], planner.graph()[id].scattered_axes());
        let long =
            reduced_axes(planner, id).into_iter().filter_map(|own| tensor.all_axes().nth(own));
        let Some(outer) = long.into_iter().find(|axis| axis.size() > 1).cloned() else { continue };
        let is_shared =
            |axis: usize| tensor.limits().iter().any(|limit| limit.value.uses(Var::axis(axis)));
        if scattered.is_empty()
            || !planner.is_movable(id)
            || !can_pause(tensor)
            || (0..tensor.rank()).any(is_shared)
        {
            continue;
        }
        let worth = tensor.visited_points() / tensor.elements() / POINTS_FOR_EACH_COPY;
        let copies =
            worth.min(tasks_for(planner, work(planner, id))).min(MAX_SHARES).min(outer.size());
        let factor = ceil_div(outer.size(), copies.max(1));
        if let Some(partial) =
            (copies > 1).then(|| long_sum::factor_by(planner, id, outer, factor)).flatten()
        {
            planner.store_last_outermost(partial);
        }
    }
}

/// The axes of a scatter's points, in the order in which they lie in memory.
fn reduced_axes(planner: &Planner, id: TensorId) -> Vec<usize> {
    let tensor = &planner.graph()[id];
    let mut axes = Vec::from_iter(tensor.rank()..tensor.all_axes().count());
    if axes.len() > 1 && !tensor.scattered_axes().is_empty() {
        let walk = Walk::of(planner, id);
        axes.sort_by_key(|&axis| -walk.widest_stride(axis));
    }
    axes
}

/// For a stage whose box others choose.
pub fn schedule_plainly(planner: &mut Planner, id: TensorId) {
    let (tensor, loops) = (&planner.graph()[id], whole_loops(&planner.graph()[id]));
    let (mut order, limits) = (Vec::new(), tensor.limits());
    if tensor.stage().is_some_and(|own| own.has_one_term) || is_listed(tensor) {
        // A search tests each coordinate as soon as it can, and so rules out many samples at once.
        for limit in &limits {
            let used = (0..loops.len()).filter(|&axis| limit.value.uses(Var::axis(axis)));
            order.extend(used.chain(limit.position.as_var().and_then(Var::as_axis)));
        }
    } else {
        order.extend((0..loops.len()).filter(|axis| !tensor.scattered_axes().contains(axis)));
    }
    let order: IndexSet<_> = order.into_iter().chain(0..loops.len()).collect();
    planner.edit(id).reorder(order.iter().map(|&axis| &loops[axis]));
}

pub fn schedule(planner: &mut Planner, region: &Region) {
    if planner.graph()[region.id].stage().is_some_and(|own| own.has_one_term) {
        return schedule_plainly(planner, region.id);
    }
    let (id, lanes) = (region.id, planner.lanes(region.id));
    let (tensor, limits) = (&planner.graph()[id], planner.graph()[id].limits());
    let (scattered, order) = (tensor.scattered_axes(), planner.storage_order(id));
    let is_free = |axis: &usize| {
        limits
            .iter()
            .all(|own| !own.position.uses(Var::axis(*axis)) && !own.value.uses(Var::axis(*axis)))
    };
    let vector =
        planner.contiguous_axis(id).filter(|axis| is_free(axis) && region.loops[*axis].extent > 1);
    let outer = Vec::from_iter(
        order.iter().copied().filter(|axis| !scattered.contains(axis) && Some(*axis) != vector),
    );
    let (mut outer, mut inner) = (region.loops_of(&outer), region.loops_of(&scattered));
    let reduced = region.loops_of(&reduced_axes(planner, id));
    let tasks = if region.is_whole { tasks_for(planner, work(planner, id)) } else { 1 };
    let held = (planner.target.vector_registers / 2).min(8) * lanes;

    let (mut steps, mut vector) = (planner.edit(id), vector.map(|axis| region.loops[axis].clone()));
    let mut shared = outer.len();
    match (&mut vector, inner.first_mut()) {
        // The results of a range stay in registers.
        (Some(row), None) => {
            let [strips, within] = steps.split(row, even_block(row.extent, held, lanes));
            outer.push(strips);
            (*row, shared) = (within, outer.len());
        }
        // Each thread owns some rows. It looks at every point, which costs little beside a long row.
        (Some(row), Some(cells)) if count(&outer) == 1 && tasks > 1 && row.extent >= 8 * lanes => {
            let owners = (row.extent / (4 * lanes)).min(tasks).min(MAX_SHARES);
            let [owner, within] = steps.split(cells, ceil_div(cells.extent, owners));
            outer.push(owner);
            (*cells, shared) = (within, outer.len());
        }
        _ => {}
    }
    // A row is too small a task, and rows of uneven length need many tasks.
    if let Some(rows) = outer.first().filter(|rows| tasks > 1 && rows.extent > 4 * tasks).cloned() {
        outer.splice(..1, steps.split(&rows, ceil_div(rows.extent, 2 * tasks)));
        shared = 1;
    }
    steps.reorder(region.outer.iter().chain(&outer).chain(&reduced).chain(&inner).chain(&vector));
    outer[..shared].iter().filter(|_| tasks > 1).for_each(|each| steps.parallel(each));
    vector.iter().for_each(|each| steps.vectorize(each));
    if let Some(last) = reduced.last().filter(|_| vector.is_none() && !inner.is_empty()) {
        steps.push(Action::Unroll { of: last.name.clone(), factor: Some(4) });
    }
}
