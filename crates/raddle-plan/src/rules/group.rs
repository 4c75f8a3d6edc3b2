//! Stages that share their rows run as one kernel, a block of rows at a time. That makes one kernel
//! of a softmax, a normalisation or a whole attention.

use raddle_ir::index::ceil_div;
use raddle_ir::{Index, TensorId};

use super::contraction::{Contraction, finished_by, has_weights};
use super::{Region, even_block, schedule_region, tasks_for};
use crate::planner::{Planner, whole_loops};

const MAX_MEMBERS: usize = 24;
/// Rows over which packing a contraction's other operand is paid off.
const MIN_CONTRACTION_ROWS: i64 = 96;

/// A stage, and its axis for each of the root's that it is computed piecewise along.
struct Member {
    id: TensorId,
    axes: Vec<Option<usize>>,
}

pub fn schedule_kernel(planner: &mut Planner, root: TensorId, epilogue: Option<TensorId>) {
    let members = members(planner, root);
    let mut loops = whole_loops(&planner.graph()[root]);
    let is_shared = |axis: &usize| members.iter().all(|member| member.axes[*axis].is_some());
    let mut shared: Vec<_> = planner.storage_order(root).into_iter().filter(is_shared).collect();
    let bytes: i64 = members
        .iter()
        .map(|member| {
            planner.graph()[member.id].elements() * planner.graph()[member.id].dtype.bytes() as i64
        })
        .sum();
    let row_bytes =
        |shared: &[usize]| bytes / shared.iter().map(|&axis| loops[axis].extent).product::<i64>();
    let block_bytes = planner.target.l1_bytes / 4;
    // Inner axes stay whole for as long as a block holds them.
    while shared.len() > 1 && row_bytes(&shared[..shared.len() - 1]) <= block_bytes {
        shared.pop();
    }
    let row_bytes = row_bytes(&shared);
    let (Some((&last, leading)), [_, guests @ ..]) =
        (shared.split_last().filter(|_| members.len() > 1), &members[..])
    else {
        return schedule_region(
            planner,
            &Region { id: root, loops, outer: Vec::new(), is_whole: true, epilogue },
        );
    };

    let graph = planner.graph();
    let (extent, rows) =
        (loops[last].extent, shared.iter().map(|&axis| loops[axis].extent).product::<i64>());

    let work: i64 = members
        .iter()
        .map(|member| super::nest::work(planner, member.id))
        .fold(0, i64::saturating_add);
    let tasks = tasks_for(work);
    let for_tasks = ceil_div(extent, ceil_div(tasks, rows / extent));
    let is_vector = members.iter().any(|member| {
        member.axes[last] == planner.contiguous_axis(member.id)
            && graph[member.id].elements() > rows
    });
    let block = if members.iter().any(|member| Contraction::of(planner, member.id).is_some()) {
        even_block(
            extent,
            (planner.target.l2_bytes / 2 / row_bytes).min(for_tasks).max(2 * MIN_CONTRACTION_ROWS),
            2 * planner.lanes(root),
        )
    } else {
        let unit = if is_vector || row_bytes < 64 { 4 * planner.lanes(root) } else { 1 };
        even_block(extent, (block_bytes / row_bytes).min(for_tasks), unit)
    };

    let mut steps = planner.edit(root);
    let mut outer = Vec::new();
    for (axis, factor) in leading.iter().map(|&axis| (axis, 1)).chain([(last, block)]) {
        let [blocks, within] = steps.split(&loops[axis], factor);
        outer.push(blocks);
        loops[axis] = within;
    }
    steps.reorder(outer.iter().chain(&loops));
    outer.iter().filter(|_| tasks > 1).for_each(|each| steps.parallel(each));
    let at = outer[outer.len() - 1].name.clone();
    for guest in guests {
        let mut own = whole_loops(&planner.graph()[guest.id]);
        for &axis in &shared {
            own[guest.axes[axis].expect("all members have it")].extent = loops[axis].extent;
        }
        planner.edit(guest.id).compute_at(root, &at);
        schedule_region(
            planner,
            &Region {
                id: guest.id,
                loops: own,
                outer: Vec::new(),
                is_whole: false,
                epilogue: None,
            },
        );
    }
    schedule_region(planner, &Region { id: root, loops, outer, is_whole: false, epilogue });
}

/// The root, and the producers that can join it with no element computed twice.
fn members(planner: &Planner, root: TensorId) -> Vec<Member> {
    let graph = planner.graph();
    let has_weights = |id| has_weights(planner, id);
    let axes =
        graph[root].axes.iter().enumerate().map(|(axis, each)| (each.size() > 1).then_some(axis));
    let mut members = vec![Member { id: root, axes: axes.collect() }];
    let may_join = |id: TensorId| {
        let is_free = planner.is_movable(id)
            && !graph.is_output(id)
            && planner.is_constant(id) == planner.is_constant(root);
        is_free && !has_weights(id) && !finished_by(planner, id).is_some_and(has_weights)
    };
    while members.len() < MAX_MEMBERS && !has_weights(root) {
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
        let size = graph[members[0].id].axes[root_axis].size();
        let is_shared = members.iter().all(|member| member.axes[root_axis].is_some());
        (0..graph[id].rank()).find(|&axis| {
            is_shared
                && graph[id].axes[axis].size() == size
                && readers.iter().all(|reader| follows(axis, reader))
        })
    };
    let axes: Vec<_> = (0..members[0].axes.len()).map(own_axis).collect();
    // Once rows are what is shared, a stage that has only some of them would undo the blocking.
    let shared = |axes: &[Option<usize>]| axes.iter().flatten().count();
    let has_rows =
        members.iter().any(|member| graph[member.id].is_reduction()) && members.len() > 1;
    let narrows = shared(&axes) < shared(&members[members.len() - 1].axes);
    (shared(&axes) > 0 && !(has_rows && narrows)).then_some(Member { id, axes })
}
