//! Stages that are no contraction: elementwise ones, windows, and reductions along rows.

use raddle_ir::index::ceil_div;
use raddle_ir::{Load, TensorId, Var};
use raddle_schedule::Action;

use super::inline::MAX_SHORT_AXIS;
use super::walk::{Walk, seams, work};
use super::{Region, even_block, is_repeatable, is_short_row, tasks_for};
use crate::planner::{Loop, Planner, Steps, count, sure_count, uses_axis};

/// A window of up to this many points is unrolled whole, and a larger one a row at a time.
pub const MAX_UNROLLED_WINDOW: i64 = 16;
const BAND_ROWS: i64 = 64;
const MAX_SEGMENTS: usize = 64;
/// The most vectors in a task, where a run may have far fewer than its loop allows.
const DYNAMIC_STRIP_VECTORS: i64 = 1024;

/// The loops of a stage, by what they will do.
struct Loops {
    outer: Vec<Loop>,
    reduced: Vec<Loop>,
    vector: Loop,
    lanes: i64,
}

pub fn schedule(planner: &mut Planner, region: &Region) {
    schedule_loops(planner, region, None);
}

/// For a stage that slides along `axis`. The loops up to that one stay where they are.
pub fn schedule_within(planner: &mut Planner, region: &Region, axis: usize) {
    schedule_loops(planner, region, Some(axis));
}

fn schedule_loops(planner: &mut Planner, region: &Region, sliding_axis: Option<usize>) {
    let (id, loops) = (region.id, &region.loops);
    let (tensor, lanes, walk) = (&planner.graph()[id], planner.lanes(id), Walk::of(planner, id));
    let whole: Vec<_> = tensor.all_axes().map(|axis| axis.size()).collect();
    let is_own = |axis: &usize| Some(*axis) > sliding_axis;
    let is_long = |axis: &usize| loops[*axis].extent > 1 && is_own(axis);

    let mut spatial: Vec<_> = planner.storage_order(id).into_iter().filter(is_long).collect();
    let mut reduced: Vec<_> = (tensor.rank()..loops.len()).filter(is_long).collect();
    let idle: Vec<_> = (0..loops.len()).filter(|axis| is_own(axis) && !is_long(axis)).collect();
    let window = count(&region.loops_of(&reduced));

    // The results along a short axis are computed together, and what they share only once.
    let is_short = is_repeatable(planner, id);
    let mut written_out = Vec::from_iter(short_axis(planner, id).filter(|axis| {
        let is_row = window == 1 && spatial.last() == Some(axis);
        is_short && !is_row && spatial.contains(axis) && spatial.len() > 1
    }));
    spatial.retain(|axis| !written_out.contains(axis));
    let is_shared = |axis: usize| !written_out.is_empty() && walk.is_shared_along(axis);

    // A reduction takes its vectors from an axis that it reads along, a spatial one if it can.
    let across = spatial.iter().rposition(|&axis| {
        (walk.reads_along(axis) || is_shared(axis)) && 2 * loops[axis].extent >= lanes
    });
    let along = reduced.iter().rposition(|&axis| walk.reads_along(axis));
    let is_along =
        across.is_none() && along.is_some() && (window >= 2 * lanes || spatial.is_empty());
    let (axes, chosen) = if is_along {
        (&mut reduced, along)
    } else {
        (&mut spatial, across.filter(|_| window > 1))
    };
    if let Some(place) = chosen {
        axes[place..].rotate_left(1);
    }
    // The axes that lie end to end in memory become one vector loop.
    let joins = |outer: usize, inner: usize| {
        walk.continues(outer, inner, whole[inner])
            && !loops[inner].is_dynamic
            && loops[inner].extent == whole[inner]
            && whole[outer] % loops[outer].extent == 0
    };
    let mut run =
        axes.split_off((1..axes.len()).rfind(|&n| !joins(axes[n - 1], axes[n])).unwrap_or(0));
    // Short rows are written out, with a row in each lane.
    let length = count(&region.loops_of(&run));
    if let Some(&rows) = spatial.last()
        && window == 1
        && is_short
        && written_out.is_empty()
        && is_short_row(length, lanes)
        && loops[rows].extent >= 2 * lanes
        && (walk.reads_along(rows)
            || length <= MAX_SHORT_AXIS && walk.reads_rows_along(rows, length))
        && seams(tensor).is_none()
    {
        written_out = std::mem::replace(&mut run, spatial.split_off(spatial.len() - 1));
    }
    let Some(&vector_axis) = run.last() else {
        planner.edit(id);
        return;
    };

    let transposed = spatial.iter().position(|&axis| {
        is_short && walk.is_transposed(vector_axis, axis) && loops[axis].extent >= 4
    });
    let sliding = spatial.last().and_then(|&axis| {
        reduced.iter().position(|&tap| walk.overlaps(axis, tap, loops[tap].extent))
    });
    let (weights, registers) =
        (strided_weights(planner, id, vector_axis), planner.target.vector_registers);
    let tasks = if region.is_whole { tasks_for(planner, work(planner, id)) } else { 1 };

    // Pixels of many channels lie so far apart that a large window of them crowds the first cache.
    let is_crowding = is_short
        && window > MAX_UNROLLED_WINDOW
        && sliding.is_some()
        && region.is_whole
        && spatial.len() > 1
        && !reduced.iter().any(|&tap| walk.overlaps(vector_axis, tap, loops[tap].extent))
        && loops[vector_axis].extent >= 8 * lanes;
    let crowding = is_crowding.then(|| tensor.loaded());

    let is_cuttable = |(axis, at): &(usize, Vec<i64>)| {
        let is_own_loop = spatial.contains(axis) || run == [*axis];
        let is_guest = !region.is_whole && region.outer.is_empty();
        let has_all =
            loops[*axis].extent == whole[*axis] && (!is_guest || is_read_whole(planner, id, *axis));
        window == 1
            && written_out.is_empty()
            && sliding_axis.is_none()
            && is_own_loop
            && has_all
            && at.len() < MAX_SEGMENTS
    };
    let seams = seams(tensor).filter(is_cuttable);

    let mut steps = planner.edit(id);
    let order = if is_along {
        [&idle[..], &spatial, &reduced, &run, &written_out]
    } else {
        [&idle[..], &spatial, &run, &reduced, &written_out]
    };
    steps.reorder(region.outer.iter().chain(&region.loops_of(&order.concat())));
    let mut nest = Loops {
        outer: region.loops_of(&spatial),
        reduced: region.loops_of(&reduced),
        vector: steps.fuse(&region.loops_of(&run)),
        lanes,
    };
    match transposed {
        _ if is_along && !written_out.is_empty() => {
            nest.tile_sums(&mut steps, &region.loops_of(&written_out))
        }
        _ if is_along || seams.is_some() => {}
        _ if !written_out.is_empty() => {
            nest.split_for_tasks(&mut steps, tasks);
            nest.tile_rows(&mut steps, &region.loops_of(&written_out));
        }
        _ if let Some(sources) = &crowding => nest.tile_channels(&mut steps, sliding, sources),
        _ if window > 1 && !is_short => nest.tile_one_vector(&mut steps),
        _ if window > 1 => nest.tile_window(&mut steps, sliding, registers, weights),
        Some(place) => nest.tile_transposition(&mut steps, place),
        None => nest.split_for_tasks(&mut steps, tasks),
    }
    steps.vectorize(&nest.vector);
    for (position, each) in nest.outer.iter().enumerate() {
        if sure_count(&nest.outer[..position]) < tasks {
            steps.parallel(each);
        }
    }
    if let Some((axis, seams)) = seams {
        cut_at_seams(&mut steps, &loops[axis], &seams);
    }
    if let Some(at) = nest.outer.last().or(region.outer.last()) {
        region
            .epilogues
            .iter()
            .for_each(|&epilogue| planner.edit(epilogue).compute_at(id, &at.name));
    }
}

/// An axis as short as xyz or RGB, along which the results share their largest source or, in a long
/// reduction, lie side by side.
pub fn short_axis(planner: &Planner, id: TensorId) -> Option<usize> {
    let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
    let (loads, size) =
        (tensor.stage()?.body.loads(), |load: &&Load| graph[load.tensor].elements());
    let largest = loads.iter().map(size).max()?;
    let is_short = |&axis: &usize| {
        let length = tensor.axes[axis].size();
        let is_shared = loads.iter().any(|load| size(load) == largest && !uses_axis(load, axis));
        let is_row = tensor.is_reduction() && planner.contiguous_axis(id) == Some(axis);
        (2..=MAX_SHORT_AXIS).contains(&length)
            && tensor.elements() > length
            && (is_shared || is_row)
    };
    let is_long = tensor.points() >= 2 * planner.lanes(id) * tensor.elements();
    let suits = if tensor.is_reduction() { is_long } else { loads.len() > 2 };
    (0..tensor.rank()).rfind(is_short).filter(|_| suits && tensor.limits().is_empty())
}

/// In each segment of a concatenation, the choice of source is settled.
fn cut_at_seams(steps: &mut Steps, whole: &Loop, seams: &[i64]) {
    let (mut rest, mut start) = (whole.clone(), 0);
    for (number, &seam) in seams.iter().enumerate() {
        [_, rest] =
            steps.cut(&rest, seam - start, [&format!("part{number}"), &format!("rest{number}")]);
        start = seam;
    }
}

/// Whether each reader takes all of an axis. A guest computes only the part that is read.
fn is_read_whole(planner: &Planner, id: TensorId, axis: usize) -> bool {
    let graph = planner.graph();
    planner.readers(id).iter().all(|&reader| {
        let loads = graph[reader].stage().expect("readers are stages").body.loads();
        loads.iter().filter(|load| load.tensor == id).all(|load| {
            let own = load.subscripts[axis].as_affine().and_then(|index| index.as_var()?.as_axis());
            let own = own.and_then(|position| graph[reader].all_axes().nth(position));
            own.is_some_and(|own| own.size() == graph[id].axes[axis].size())
        })
    })
}

/// A constant that vectors along `axis` would have to gather.
fn strided_weights(planner: &Planner, id: TensorId, axis: usize) -> Option<TensorId> {
    let is_strided = |load: &&Load| {
        let is_weights =
            planner.is_constant(load.tensor) && !planner.is_constant(id) && load.affine().is_some();
        is_weights
            && planner
                .load_address(id, load)
                .stride(Var::axis(axis))
                .is_some_and(|stride| stride > 1)
    };
    planner.graph()[id].stage()?.body.loads().into_iter().find(is_strided).map(|load| load.tensor)
}

impl Loops {
    /// A few vectors of results in registers. Where windows overlap along the reduction loop at
    /// `sliding`, they are neighbours, and share their loads.
    fn tile_window(
        &mut self,
        steps: &mut Steps,
        sliding: Option<usize>,
        registers: i64,
        weights: Option<TensorId>,
    ) {
        let vectors = if sliding.is_some() {
            (registers / (4 * steps.core.chains)).max(1)
        } else {
            steps.core.chains
        };
        let [strips, within] = steps
            .split(&self.vector, even_block(self.vector.extent, vectors * self.lanes, self.lanes));
        let mut neighbours = None;
        if let Some((place, last)) = sliding.zip(self.outer.last_mut()) {
            let [tiles, position] = steps.split(last, steps.core.chains);
            (*last, neighbours) = (tiles, Some(position));
            self.reduced[place..].rotate_left(1);
        }
        self.outer.push(strips.clone());
        self.vector = within;
        steps.reorder(
            self.outer.iter().chain(&self.reduced).chain(&neighbours).chain([&self.vector]),
        );
        neighbours.iter().for_each(|each| steps.unroll(each));
        let row = &self.reduced[self.reduced.len() - 1];
        if count(&self.reduced) <= MAX_UNROLLED_WINDOW {
            self.reduced.iter().for_each(|each| steps.unroll(each));
        } else {
            steps.push(Action::Unroll {
                of: row.name.clone(),
                factor: (row.is_dynamic || row.extent > MAX_UNROLLED_WINDOW).then_some(2),
            });
        }
        weights.inspect(|&tensor| steps.pack(tensor, &strips));
    }

    /// A band of rows by two vectors of channels at a time, from dense copies of the sources.
    fn tile_channels(&mut self, steps: &mut Steps, sliding: Option<usize>, sources: &[TensorId]) {
        let (rows, columns) = (self.outer.len() - 2, self.outer.len() - 1);
        let [bands, band] =
            steps.split(&self.outer[rows], even_block(self.outer[rows].extent, BAND_ROWS, 1));
        let [tiles, neighbours] = steps.split(&self.outer[columns], steps.core.chains);
        let [strips, within] = steps.split(&self.vector, 2 * self.lanes);
        self.outer.splice(rows.., [bands, strips.clone()]);
        self.vector = within;
        sliding.inspect(|&place| self.reduced[place..].rotate_left(1));
        let inner =
            [&band, &tiles].into_iter().chain(&self.reduced).chain([&neighbours, &self.vector]);
        steps.reorder(self.outer.iter().chain(inner));
        steps.unroll(&neighbours);
        self.reduced
            .last()
            .filter(|row| row.extent <= MAX_UNROLLED_WINDOW)
            .inspect(|row| steps.unroll(row));
        sources.iter().for_each(|&source| steps.pack(source, &strips));
    }

    fn split_into_vectors(&mut self, steps: &mut Steps) {
        let [strips, within] = steps.split(&self.vector, self.lanes);
        self.outer.push(strips);
        self.vector = within;
    }

    /// One vector of results in a register, for a body too long to repeat.
    fn tile_one_vector(&mut self, steps: &mut Steps) {
        self.split_into_vectors(steps);
        steps.reorder(self.reduced.iter().chain([&self.vector]));
    }

    /// One vector of rows by the whole of `row`.
    fn tile_rows(&mut self, steps: &mut Steps, row: &[Loop]) {
        // A reduction needs more results under way.
        let vectors = if self.reduced.is_empty() { 1 } else { 2 };
        let [strips, within] = steps.split(&self.vector, vectors * self.lanes);
        self.outer.push(strips);
        self.vector = within;
        steps.reorder(self.reduced.iter().chain(row).chain([&self.vector]));
        row.iter().for_each(|each| steps.unroll(each));
    }

    /// One vector of partial results for each of `row`.
    fn tile_sums(&mut self, steps: &mut Steps, row: &[Loop]) {
        [_, self.vector] = steps.split(&self.vector, self.lanes);
        steps.reorder(row.iter().chain([&self.vector]));
        row.iter().for_each(|each| steps.unroll(each));
    }

    /// One vector by one cache line of the outer loop at `place`, along which the source lies.
    fn tile_transposition(&mut self, steps: &mut Steps, place: usize) {
        let [lines, line] = steps.split(&self.outer.remove(place), steps.core.line_bytes / 4);
        self.outer.push(lines);
        self.split_into_vectors(steps);
        steps.reorder(self.outer.iter().chain([&line]));
        steps.unroll(&line);
    }

    fn split_for_tasks(&mut self, steps: &mut Steps, tasks: i64) {
        let (extent, least) = (self.vector.extent, steps.core.task_vectors * self.lanes);
        if count(&self.outer) < tasks && extent >= 2 * least {
            let most = ceil_div(extent, ceil_div(tasks, count(&self.outer))).max(least);
            let most = if self.vector.is_dynamic {
                most.min(DYNAMIC_STRIP_VECTORS * self.lanes)
            } else {
                most
            };
            let [strips, within] =
                steps.split(&self.vector, even_block(extent, most, 8 * self.lanes));
            self.outer.push(strips);
            self.vector = within;
        }
    }
}
