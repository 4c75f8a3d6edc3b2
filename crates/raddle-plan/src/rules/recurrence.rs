//! Recurrences: vectors run across an axis on which no element depends on another, and only the
//! part that is still to be read is stored.

use raddle_ir::{Index, Load, TensorId};
use raddle_schedule::Action;

use super::operands::read_with_innermost;
use super::walk::{Walk, work};
use super::{MIN_VECTOR_ROW, Region, even_block, is_repeatable, tasks_for};
use crate::planner::{Planner, sure_count};

/// Where the order runs along memory, a recurrence and what it reads are stored across it.
pub fn prepare(planner: &mut Planner) {
    for mut id in planner.graph().live() {
        if planner.graph()[id].recurrence().is_none()
            || !planner.is_unscheduled(id)
            || planner.has_steps(id)
        {
            continue;
        }
        planner.rewrite(id, Action::Precompute);
        if let Some(axis) =
            across(planner, id).filter(|&axis| planner.contiguous_axis(id) != Some(axis))
        {
            if !planner.store_innermost(id, axis) {
                let tensor = planner.graph()[id].name.clone();
                let added = planner.rewrite(id, Action::Pack { tensor, at: None, name: None });
                id = added.and_then(|mut own| own.pop()).unwrap_or(id);
                planner.store_innermost(id, axis);
            }
            for (source, along) in sources_along(planner, id, axis) {
                // What is read once is transposed in registers.
                let (tensor, own) = (&planner.graph()[id], &planner.graph()[source]);
                match tensor.elements() >= 2 * own.elements() || own.dtype.bytes() < 4 {
                    true => read_with_innermost(planner, id, source, along),
                    false if own.recurrence().is_some() => {
                        _ = planner.store_innermost(source, along)
                    }
                    false => {}
                }
            }
        }
        if let Some((axis, length)) = window(planner, id) {
            let axis = planner.graph()[id].axes[axis].name.clone();
            planner.add_storage_step(id, Action::Fold { axis, length });
        }
    }
}

/// The axis for its vectors: the innermost free one that fills some.
fn across(planner: &Planner, id: TensorId) -> Option<usize> {
    let tensor = &planner.graph()[id];
    let is_free = |axis: &usize| {
        !tensor.is_ordered_along(*axis) && 2 * tensor.axes[*axis].size() >= planner.lanes(id).max(4)
    };
    planner.storage_order(id).into_iter().rfind(is_free)
}

/// Each tensor that a stage reads along one of its axes, with the axis of its own that that is.
fn sources_along(planner: &Planner, id: TensorId, axis: usize) -> Vec<(TensorId, usize)> {
    let loads = planner.graph()[id].stage().expect("it is a stage").body.loads();
    let along = |load: &&Load| {
        let own = load.affine()?.iter().position(|index| *index == Index::axis(axis))?;
        Some((load.tensor, own))
            .filter(|_| load.tensor != id && planner.graph().successor(load.tensor).is_none())
    };
    let mut sources = Vec::from_iter(loads.iter().filter_map(along));
    sources.sort();
    sources.dedup_by_key(|own| own.0);
    sources
}

/// Its outermost ordered axis, and how much of that is needed at once, if that is far from all.
fn window(planner: &Planner, id: TensorId) -> Option<(usize, i64)> {
    let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
    let &(axis, descends) =
        tensor.recurrence()?.order.iter().find(|own| tensor.is_ordered_along(own.0))?;
    let (last, mut length) = (
        tensor.axes[axis].extent.index() - 1,
        tensor.own_offsets().iter().map(|own| own[axis].abs() + 1).max()?,
    );
    for &reader in planner.readers(id) {
        for load in graph[reader].stage()?.body.loads().into_iter().filter(|load| load.tensor == id)
        {
            let at = load.subscripts[axis].as_affine()?.clone();
            length = length.max(
                if descends { at } else { last.clone() - at }.bounds(&graph[reader].ranges()).max
                    + 1,
            );
        }
    }
    let length = (length as u64).next_power_of_two() as i64;
    (planner.is_movable(id) && !graph.is_kept(id) && 4 * length <= tensor.axes[axis].size())
        .then_some((axis, length))
}

/// The recurrence of which `id` is a copy in another layout.
pub fn copied_by(planner: &Planner, id: TensorId) -> Option<TensorId> {
    let source = planner.graph()[id].stage()?.body.as_load()?.tensor;
    let is_own = planner.only_reader(source) == Some(id) && planner.is_movable(source);
    let is_transposed = planner.contiguous_axis(source) != planner.contiguous_axis(id);
    planner.graph()[source].recurrence()?;
    (is_own && is_transposed && planner.reads_in_place(id, source)).then_some(source)
}

/// How many independent rows a recurrence takes at once. Each vector waits for the one before it,
/// so a few must be under way, unless their rows lie far apart and would crowd the first cache.
pub fn width(planner: &Planner, id: TensorId) -> i64 {
    let vectors = if crosses_memory(planner, id) { 1 } else { planner.core.chains };
    (vectors * planner.lanes(id)).max(MIN_VECTOR_ROW)
}

fn crosses_memory(planner: &Planner, id: TensorId) -> bool {
    let is_copied = planner.only_reader(id).is_some_and(|reader| {
        planner.reads_in_place(reader, id)
            && planner.contiguous_axis(reader) != planner.contiguous_axis(id)
    });
    is_copied
        || planner.contiguous_axis(id).is_some_and(|own| Walk::of(planner, id).gathers_along(own))
}

pub fn stored_bytes(planner: &Planner, id: TensorId) -> i64 {
    let tensor = &planner.graph()[id];
    window(planner, id)
        .map_or(tensor.bytes(), |(axis, length)| tensor.bytes() / tensor.axes[axis].size() * length)
}

pub fn schedule(planner: &mut Planner, region: &Region) {
    let (id, lanes, tensor) = (region.id, planner.lanes(region.id), &planner.graph()[region.id]);
    let is_ordered = |axis: &usize| tensor.is_ordered_along(*axis);
    let order = Vec::from_iter(
        tensor.recurrence().expect("it is one").order.iter().map(|own| own.0).filter(is_ordered),
    );
    let contiguous = planner.contiguous_axis(id);
    // Where all that it reads lies in earlier rows, a row itself has no order.
    let is_row = |axis: &usize| {
        order.last() == Some(axis)
            && tensor
                .own_offsets()
                .iter()
                .all(|own| order.iter().any(|outer| outer != axis && own[*outer] != 0))
    };
    let vector = contiguous.filter(|axis| !is_ordered(axis) || is_row(axis));
    let free = Vec::from_iter(
        planner
            .storage_order(id)
            .into_iter()
            .filter(|axis| !is_ordered(axis) && Some(*axis) != vector),
    );
    let may_share = vector.is_some_and(|axis| !is_ordered(&axis));
    let mut ordered = region
        .loops_of(&Vec::from_iter(order.iter().copied().filter(|axis| Some(*axis) != vector)));
    let (mut outer, mut vector) =
        (region.loops_of(&free), vector.map(|axis| region.loops[axis].clone()));
    let tasks = if region.is_whole { tasks_for(planner, work(planner, id)) } else { 1 };
    let (least, width) = (planner.core.task_vectors / 4 * lanes, width(planner, id));
    let (is_crossing, is_short) = (crosses_memory(planner, id), is_repeatable(planner, id));

    let mut steps = planner.edit(id);
    if let Some(row) = vector.as_mut().filter(|_| may_share) {
        let is_shared = sure_count(&outer) < tasks && row.extent >= 2 * least;
        let strip = match is_crossing {
            true => width,
            false if is_shared => {
                even_block(row.extent, (row.extent / tasks.min(4)).max(least), width)
            }
            false => row.extent,
        };
        if strip < row.extent {
            let [strips, within] = steps.split(row, strip);
            outer.push(strips);
            *row = within;
        }
    }
    // Unrolled steps pass their values on in registers, and together use whole lines of memory.
    let is_narrow = vector.as_ref().is_none_or(|row| row.extent <= width);
    let unrolled = ordered.last_mut().filter(|_| is_narrow && is_short).map(|last| {
        let [turns, own] =
            steps.split(last, if is_crossing { steps.core.line_bytes / 4 } else { 4 });
        *last = turns;
        own
    });
    steps
        .reorder(region.outer.iter().chain(&outer).chain(&ordered).chain(&unrolled).chain(&vector));
    outer.iter().filter(|_| tasks > 1).for_each(|each| steps.parallel(each));
    unrolled.iter().for_each(|each| steps.unroll(each));
    vector.iter().for_each(|each| steps.vectorize(each));
    let turns = ordered.last().filter(|_| unrolled.is_some());
    if let Some((epilogue, at)) = region.only_epilogue().zip(turns) {
        planner.edit(epilogue).compute_at(id, &at.name);
    }
}
