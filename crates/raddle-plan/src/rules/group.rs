//! Stages that share their rows run as one kernel, a block of rows at a time. That makes one kernel
//! of a softmax, a normalisation or a whole attention.

use raddle_ir::index::ceil_div;
use raddle_ir::{Index, TensorId, Var};

use super::contraction::{TiledProduct, finished_by, has_weights};
use super::walk::work;
use super::{
    Region, can_pause, even_block, is_short_row, long_sum, recurrence, schedule_region, tasks_for,
};
use crate::planner::{Loop, Planner, whole_loops};

const MAX_MEMBERS: usize = 24;
/// The fewest very long rows that keep the threads busy by themselves.
const MIN_LONG_ROWS: i64 = 16;
/// A number of rows that the usual register tiles divide.
const ANY_TILE_ROWS: i64 = 24;
/// Rows that are worth most of the first cache.
const OVERLAPPED_ROWS: i64 = 8;

/// A stage, and its axis for each of the root's that it is computed piecewise along.
pub(crate) struct Member {
    pub id: TensorId,
    pub axes: Vec<Option<usize>>,
}

pub fn schedule_kernel(planner: &mut Planner, root: TensorId, epilogues: Vec<TensorId>) {
    let loops = whole_loops(&planner.graph()[root]);
    schedule_group(
        planner,
        Region { id: root, loops, outer: Vec::new(), is_whole: true, epilogues },
        &|_| true,
    );
}

/// Whether an epilogue also needs a reduction of what its contraction reads, as an attention does that
/// divides at the end. Only with the epilogue as their root can all those share their rows.
pub fn finishes_rows(planner: &Planner, id: TensorId) -> bool {
    let Some(source) = finished_by(planner, id).filter(|&source| !has_weights(planner, source))
    else {
        return false;
    };
    let (graph, all) = (planner.graph(), members(planner, id, &|_| true));
    let operands = graph[source]
        .sources()
        .into_iter()
        .filter(|own| all.iter().any(|member| member.id == *own));
    { operands }.any(|own| planner.readers(own).len() > 1)
}

/// Schedules the region's stage with those producers that `is_eligible` allows and that can join it.
fn schedule_group(
    planner: &mut Planner,
    mut region: Region,
    is_eligible: &dyn Fn(TensorId) -> bool,
) {
    let (root, members) = (region.id, members(planner, region.id, is_eligible));
    let Some(Blocks { shared, rows }) =
        blocks(planner, &region, &members).filter(|_| members.len() > 1)
    else {
        return schedule_region(planner, &region);
    };
    for guest in &members[1..] {
        transpose_short_rows(planner, guest, shared[shared.len() - 1], rows);
        align_rows(planner, guest.id);
    }
    let is_parallel = region.is_whole && tasks_for(planner, total_work(planner, &members)) > 1;
    let mut steps = planner.edit(root);
    for (position, &axis) in shared.iter().enumerate() {
        let [blocks, within] =
            steps.split(&region.loops[axis], if position + 1 == shared.len() { rows } else { 1 });
        if is_parallel {
            steps.parallel(&blocks);
        }
        region.outer.push(blocks);
        region.loops[axis] = within;
    }
    steps.reorder(region.outer.iter().chain(&region.loops));

    // Between contractions, the other stages form a group of their own, with smaller blocks.
    let light: Vec<_> = members
        .iter()
        .map(|member| member.id)
        .filter(|&id| TiledProduct::of(planner, id).is_none())
        .collect();
    let regroups = light.len() < members.len();
    for guest in &members[1..] {
        if !planner.is_unscheduled(guest.id) {
            continue;
        }
        let mut loops = whole_loops(&planner.graph()[guest.id]);
        for (axis, own) in
            guest.axes.iter().enumerate().filter_map(|(axis, own)| Some((axis, (*own)?)))
        {
            loops[own] = Loop { name: loops[own].name.clone(), ..region.loops[axis] };
        }
        planner.edit(guest.id).compute_at(root, &region.outer[region.outer.len() - 1].name);
        if let Some(row) =
            guest.axes[shared[shared.len() - 1]].filter(|_| rows == 1 && region.is_whole)
        {
            fetch_next_row(planner, guest.id, &loops[row], &members);
        }
        let part = Region::guest(guest.id, loops);
        schedule_group(planner, part, &|id| {
            regroups && light.contains(&guest.id) && light.contains(&id)
        });
    }
    schedule_region(planner, &Region { is_whole: false, ..region });
}

/// Rows that fill too little of a vector are kept side by side, a row in each lane.
fn transpose_short_rows(planner: &mut Planner, guest: &Member, shared: usize, rows: i64) {
    let (tensor, lanes) = (&planner.graph()[guest.id], planner.lanes(guest.id));
    let Some((axis, row)) = guest.axes[shared].zip(planner.contiguous_axis(guest.id)) else {
        return;
    };
    if is_short_row(tensor.axes[row].size(), lanes) && rows >= 2 * lanes && !tensor.is_reduction() {
        planner.store_innermost(guest.id, axis);
    }
}

/// Makes long rows start on whole vectors.
fn align_rows(planner: &mut Planner, id: TensorId) {
    let lanes = planner.lanes(id);
    let row = planner.contiguous_axis(id).map_or(0, |axis| planner.graph()[id].axes[axis].size());
    if row % lanes != 0 && row > 4 * lanes && planner.graph()[id].elements() > row {
        planner.pad_rows(id, lanes - row % lanes);
    }
}

/// A stage with much arithmetic has time to fetch the next row of a source that no cache holds.
fn fetch_next_row(planner: &mut Planner, id: TensorId, row: &Loop, members: &[Member]) {
    let graph = planner.graph();
    let is_busy = graph[id].stage().is_some_and(|stage| stage.body.cost() > stage.body.size());
    let is_far = |source: &TensorId| {
        graph[*source].bytes() > planner.target.l2_bytes
            && !graph[*source].is_dynamic()
            && members.iter().all(|member| member.id != *source)
    };
    if let Some(source) = graph[id].sources().into_iter().find(is_far).filter(|_| is_busy) {
        planner.edit(id).prefetch(source, row, 1);
    }
}

/// The root's axes that a group walks one index at a time, but for `rows` of the last.
struct Blocks {
    shared: Vec<usize>,
    rows: i64,
}

fn total_work(planner: &Planner, members: &[Member]) -> i64 {
    members.iter().map(|member| work(planner, member.id)).fold(0, i64::saturating_add)
}

fn blocks(planner: &Planner, region: &Region, members: &[Member]) -> Option<Blocks> {
    let (graph, root, lanes) = (planner.graph(), region.id, planner.lanes(region.id));
    let is_shared = |axis: &usize| members.iter().all(|member| member.axes[*axis].is_some());
    let mut shared: Vec<_> = planner.storage_order(root).into_iter().filter(is_shared).collect();
    // A product's rows are what it needs many of, so its batches go outside them.
    let products = Vec::from_iter(
        members.iter().filter_map(|own| Some((own, TiledProduct::of(planner, own.id)?))),
    );
    let is_batch = |axis: usize| {
        products.iter().any(|(own, found)| {
            own.axes[axis].is_some_and(|own| own != found.column && !found.rows.contains(&own))
        })
    };
    shared.sort_by_key(|&axis| !is_batch(axis));
    let bytes: i64 =
        members.iter().map(|member| recurrence::stored_bytes(planner, member.id)).sum();
    let rows = |shared: &[usize]| {
        shared.iter().map(|&axis| graph[root].axes[axis].size()).product::<i64>()
    };
    // A few very long rows give the threads more to share if each is taken in parts.
    let is_in_parts = |member: &Member| {
        graph[member.id].is_reduction()
            && TiledProduct::of(planner, member.id).is_none()
            && can_pause(&graph[member.id])
            && graph[member.id].points() / rows(&shared) >= long_sum::MIN_LENGTH
    };
    if region.is_whole && rows(&shared) < MIN_LONG_ROWS && members.iter().any(is_in_parts) {
        return None;
    }
    let block_bytes = planner.target.l1_bytes / 3;
    // Inner axes stay whole for as long as a block holds them.
    while shared.len() > 1 && bytes / rows(&shared[..shared.len() - 1]) <= block_bytes {
        shared.pop();
    }
    let (&last, leading) = shared.split_last()?;
    let (extent, row_bytes) = (region.loops[last].extent, (bytes / rows(&shared)).max(1));
    let tasks = if region.is_whole { tasks_for(planner, total_work(planner, members)) } else { 1 };
    let for_tasks = ceil_div(extent, ceil_div(tasks, rows(leading)));
    let is_vector = |member: &Member| {
        member.axes[last] == planner.contiguous_axis(member.id)
            && graph[member.id].elements() > rows(&shared)
    };
    let recurring =
        members.iter().filter(|own| is_vector(own) && graph[own.id].recurrence().is_some());
    let rows = if !products.is_empty() {
        even_block(
            extent,
            (planner.target.l2_bytes / row_bytes).min(for_tasks).max(planner.core.packing_rows),
            ANY_TILE_ROWS,
        )
    } else if let Some(width) = recurring.map(|member| recurrence::width(planner, member.id)).min()
    {
        let cached = (planner.target.l2_bytes / 2 / row_bytes).min(extent / planner.target.cores);
        even_block(extent, cached.min(width), width.min(2 * lanes))
    } else if members.iter().any(is_vector) || row_bytes < 64 {
        even_block(extent, (block_bytes / row_bytes).min(for_tasks), 4 * lanes)
    } else {
        // Each row waits for its sums and its square root, so several must be under way.
        let cached =
            (block_bytes / row_bytes).max((2 * block_bytes / row_bytes).min(OVERLAPPED_ROWS));
        // A power of two divides the block of a group around this one.
        1 << cached.min(for_tasks).max(1).ilog2()
    };
    let rows =
        planner.choose(root, "group_rows", rows, &[1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256]);
    Some(Blocks { shared, rows })
}

/// The root, and the producers that can join it with no element computed twice.
pub(crate) fn members(
    planner: &Planner,
    root: TensorId,
    is_eligible: &dyn Fn(TensorId) -> bool,
) -> Vec<Member> {
    let graph = planner.graph();
    let has_weights = |id| has_weights(planner, id);
    let axes = graph[root].axes.iter().enumerate().map(|(axis, each)| {
        (each.size() > 1 && !graph[root].is_ordered_along(axis)).then_some(axis)
    });
    let mut members = vec![Member { id: root, axes: axes.collect() }];
    let may_join = |id: TensorId| {
        let is_free = planner.is_movable(id)
            && (graph[id].limits().is_empty() || !graph[id].scattered_axes().is_empty())
            && !graph.is_output(id)
            && planner.is_constant(id) == planner.is_constant(root);
        is_free
            && is_eligible(id)
            && !has_weights(id)
            && !finished_by(planner, id).is_some_and(has_weights)
    };
    while members.len() < MAX_MEMBERS && !has_weights(root) && graph[root].limits().is_empty() {
        let sources = members.iter().flat_map(|member| graph[member.id].sources());
        let is_new = |id: &TensorId| members.iter().all(|member| member.id != *id);
        let joiners = sources
            .filter(is_new)
            .filter(|&id| may_join(id))
            .filter_map(|id| joining(planner, &members, id));
        // The largest first, since each narrows the axes that the others may share.
        let Some(joiner) = joiners.max_by_key(|joiner| graph[joiner.id].elements()) else { break };
        members.push(joiner);
    }
    members
}

fn joining(planner: &Planner, members: &[Member], id: TensorId) -> Option<Member> {
    let graph = planner.graph();
    let readers: Vec<_> = planner
        .readers(id)
        .iter()
        .map(|&reader| members.iter().find(|member| member.id == reader))
        .collect::<Option<_>>()?;
    let own_axis = |root_axis: usize| {
        let follows = |axis: usize, reader: &&Member| {
            let loads = graph[reader.id].stage().expect("members are stages").body.loads();
            let mut own_loads = loads.iter().filter(|load| load.tensor == id);
            own_loads.all(|load| {
                load.subscripts[axis].as_affine()
                    == reader.axes[root_axis].map(Index::axis).as_ref()
                    && load.affine().is_some()
            })
        };
        let size = graph[members[0].id].axes[root_axis].extent.index();
        let is_shared = members.iter().all(|member| member.axes[root_axis].is_some());
        (0..graph[id].rank()).find(|&axis| {
            is_shared
                && !graph[id].is_ordered_along(axis)
                && graph[id].limits().iter().all(|own| {
                    !own.position.uses(Var::axis(axis)) && own.value.uses(Var::axis(axis))
                })
                && graph[id].axes[axis].extent.index() == size
                && readers.iter().all(|reader| follows(axis, reader))
        })
    };
    let axes: Vec<_> = (0..members[0].axes.len()).map(own_axis).collect();
    // Once rows are what is shared, a stage that has only some of them would undo the blocking.
    let shared = |axes: &[Option<usize>]| axes.iter().flatten().count();
    let has_rows =
        members.iter().any(|member| graph[member.id].is_reduction()) && members.len() > 1;
    let mut before = members[members.len() - 1].axes.clone();
    // The columns of a product that the root finishes are no rows.
    if let [root, product] = members
        && finished_by(planner, root.id) == Some(product.id)
        && let Some(found) = TiledProduct::of(planner, product.id)
    {
        before.retain(|own| *own != Some(found.column));
    }
    let narrows = shared(&axes) < shared(&before);
    (shared(&axes) > 0 && !(has_rows && narrows)).then_some(Member { id, axes })
}
