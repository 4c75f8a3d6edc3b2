//! The depth and the widths of a time loop's tiles, from what a wavefront keeps in the cache.

use raddle_ir::index::ceil_div;
use raddle_ir::{Graph, TensorId, TimeLoop, Var};
use raddle_schedule::Action;
use raddle_schedule::time_loop::{Skew, SkewedAxis, ring_of};
use rustc_hash::FxHashMap;

use super::footprint::Footprint;
use super::sweep::Sweep;
use crate::planner::Planner;
use crate::rules::domains::is_listed;

const MAX_DEPTH: i64 = 32;
const MAX_STAGES: usize = 32;
/// The points whose traffic takes as long as testing whether a source or a receiver is in a window.
const POINTS_FOR_EACH_TEST: f64 = 4.0;
/// The traffic that takes as long as cores wait for each other, if each has one tile that is all slope.
const UNEVEN_TILES: f64 = 0.3;
/// The share of the traffic that misses again if tiles take all of a core's part of the last cache.
const CROWDED_CACHE: f64 = 0.25;
/// What a stencil on four fields of `f32` moves for each point.
const USUAL_POINT_BYTES: i64 = 16;

struct Wavefront<'a> {
    axes: &'a [SkewedAxis],
    steps: i64,
    cores: i64,
    /// Of all the memories that a step uses.
    point_bytes: i64,
    /// The fewest planes in a window.
    front: i64,
    /// Of sources and receivers, in each window.
    tests: i64,
    /// What a tile's widths are multiples of.
    units: Vec<i64>,
}

struct Tiles {
    depth: i64,
    front: i64,
    widths: Vec<i64>,
    /// As a share of a plain loop's, with what the tests add.
    traffic: f64,
    /// What threads lose in waiting for each other, in the same unit.
    waiting: f64,
}

impl Tiles {
    fn cost(&self) -> f64 {
        self.traffic + self.waiting
    }
}

/// The `time_tile` step, if one pays.
pub fn choose(planner: &Planner, each: &TimeLoop, sweeps: &[Sweep]) -> Option<Action> {
    let (graph, target) = (planner.graph(), planner.target);
    (each.body(graph).len() <= MAX_STAGES).then_some(())?;
    let skew = Skew::of(graph, each).ok()?;
    let cost: u32 = skew.stages.iter().filter_map(|&id| Some(graph[id].stage()?.body.cost())).sum();
    let unit = |axis: usize| sweeps.iter().map(|sweep| sweep.tile[axis]).max().unwrap_or(1);
    let units: Vec<_> = (0..skew.axes.len()).map(unit).collect();
    units.first()?;
    let plane: i64 = skew.axes[1..].iter().map(|axis| axis.extent).product();
    // Each turn of the wavefront tests every source and receiver.
    let tests = |&id: &TensorId| {
        let (tensor, limits) = (&graph[id], graph[id].limits());
        let is_tested = |axis: usize| match tensor.stage().is_some_and(|own| own.has_one_term) {
            true => limits.first().is_some_and(|own| own.value.uses(Var::axis(axis))),
            false => axis >= tensor.rank(),
        };
        let axes = tensor.all_axes().enumerate().filter(|own| is_tested(own.0));
        axes.map(|own| own.1.size()).product::<i64>()
    };
    let has_tests = |&&id: &&TensorId| graph[id].is_reduction() && !is_listed(&graph[id]);
    let tests = skew.stages.iter().filter(has_tests).map(tests).sum();
    let wavefront = Wavefront {
        axes: &skew.axes,
        steps: each.steps,
        cores: target.cores,
        point_bytes: point_bytes(graph, each, &skew),
        front: ceil_div(ceil_div(planner.core.front_points, plane), units[0]) * units[0],
        tests,
        units,
    };
    let all_bytes = wavefront.point_bytes.saturating_mul(plane * skew.axes[0].extent);
    let most_cost =
        planner.core.memory_bound_cost * (wavefront.point_bytes / USUAL_POINT_BYTES).max(1) as u32;
    if cost > most_cost || all_bytes <= target.l2_bytes * target.cores {
        return None;
    }
    let (near, far) = (target.l2_bytes * 3 / 4, target.l3_bytes / 2 / target.cores.clamp(2, 8));
    let slower = planner.core.far_cache_traffic;
    let fitting =
        [(near, 0.0), (far, slower), (2 * far, slower + CROWDED_CACHE)].map(|(cache, more)| {
            let own = wavefront.best(cache, planner.core.time_tile_traffic)?;
            Some((own.cost() + more, (own.depth, cache)))
        });
    let own = fitting.into_iter().flatten().min_by(|a, b| a.0.total_cmp(&b.0)).map(|own| own.1);
    let ((depth, cache), id) = (own.unwrap_or((1, far)), *skew.stages.last()?);
    let depth = planner.choose(id, "depth", depth, &[1, 2, 3, 4, 5, 7, 10, 14, 20, MAX_DEPTH]);
    let cache = planner.choose(id, "tile_bytes", cache, &[near / 2, near, 2 * near, far / 2, far]);
    let Tiles { depth, front, widths, .. } =
        wavefront.tiles(depth.min(each.steps), cache).filter(|own| own.depth > 1)?;
    Some(Action::TimeTile { depth, front, tiles: widths })
}

fn point_bytes(graph: &Graph, each: &TimeLoop, skew: &Skew) -> i64 {
    let points: i64 = skew.axes.iter().map(|axis| axis.extent).product();
    let reads =
        skew.stages.iter().flat_map(|&id| Footprint::all(graph, id)).map(|read| read.tensor);
    let memory = |id| {
        let buffers = each.state_of(graph, id).map_or(1, |state| each.ring(graph, state).len());
        (ring_of(graph, each, id), (buffers * graph[id].dtype.bytes()) as i64)
    };
    // The tables of sources and receivers take no room in a window.
    let is_field = |&id: &TensorId| graph[id].elements() >= points / 4;
    let fields = reads.chain(skew.stages.clone()).filter(is_field);
    fields.map(memory).collect::<FxHashMap<_, _>>().values().sum::<i64>().max(1)
}

impl Wavefront<'_> {
    fn best(&self, cache: i64, most_traffic: f64) -> Option<Tiles> {
        let all = (2..=self.steps.min(MAX_DEPTH)).filter_map(|depth| self.tiles(depth, cache));
        all.filter(|own| own.traffic <= most_traffic).min_by(|a, b| a.cost().total_cmp(&b.cost()))
    }

    /// A thicker front makes fewer tests.
    fn tiles(&self, depth: i64, cache: i64) -> Option<Tiles> {
        let fronts =
            (0..if self.tests > 0 { 8 } else { 1 }).map(|doublings| self.front << doublings);
        let all = fronts.flat_map(|front| {
            [2, 1, 0].into_iter().filter_map(move |each| self.widest(depth, front, cache, each))
        });
        all.min_by(|a, b| a.cost().total_cmp(&b.cost()))
    }

    /// The widest that fit. Only the first two axes are tiled, and never along vectors unless there is
    /// no other. The second has at least `each` tiles of a kind for each core, or is whole for 0.
    fn widest(&self, depth: i64, front: i64, cache: i64, each: i64) -> Option<Tiles> {
        let (first, has_rows) = (&self.axes[0], self.axes.len() > 2);
        // The seams of a periodic grid are not tiled, so they must stay a small part of it.
        let is_narrow =
            |axis: &SkewedAxis| !axis.is_periodic || 8 * axis.total(depth) <= axis.extent;
        self.axes[..1 + usize::from(has_rows)].iter().all(is_narrow).then_some(())?;
        let planes = first.total(depth) + first.per_step + front;
        let inner = &self.axes[1 + usize::from(has_rows)..];
        let length = inner.iter().map(|axis| axis.extent).product::<i64>();
        let (row, mut window) = (length * self.point_bytes, length * front);
        let rows = Some(cache / (planes * row)).filter(|&rows| rows > 0)?;
        let (mut widths, mut overlap, mut tasks) = (vec![first.extent], 1.0, 1);
        if has_rows {
            let second = &self.axes[1];
            let room = rows - second.total(depth) - 2 * second.per_step;
            let (share, span) = (self.cores.min(2), second.extent + second.total(depth));
            let (mean, pairs) = match each {
                0 => (rows >= second.extent).then_some((second.extent, 1))?,
                _ => self.divide(1, depth, room.min(ceil_div(span, 2 * each * share)), share)?,
            };
            widths.push(if mean == second.extent { mean } else { mean - second.total(depth) });
            overlap +=
                if mean == second.extent { 0.0 } else { second.total(depth) as f64 / mean as f64 };
            (tasks, window) = (pairs, window * mean);
        }
        if tasks < self.cores || tasks % self.cores != 0 && tasks < 4 * self.cores {
            let (mean, pairs) =
                self.divide(0, depth, first.extent, ceil_div(self.cores, tasks).max(2))?;
            tasks *= pairs;
            widths[0] = mean - first.total(depth);
            overlap *= 1.0 + first.total(depth) as f64 / mean as f64;
        }
        let traffic = overlap * ceil_div(self.steps, depth) as f64 / self.steps as f64;
        let testing = overlap * POINTS_FOR_EACH_TEST * self.tests as f64 / window as f64;
        // With two tiles for each core, one that is small or slowed can leave work to the other.
        let is_coarse = self.cores > 1 && tasks < 2 * self.cores;
        let waiting = if is_coarse { UNEVEN_TILES * (overlap - 1.0) } else { 0.0 };
        Some(Tiles { depth, front, widths, traffic: traffic + testing, waiting })
    }

    /// The mean width, of at most `most`, of tiles that divide an axis evenly, and how many there are
    /// of each kind: a multiple of `share`.
    fn divide(&self, axis: usize, depth: i64, most: i64, share: i64) -> Option<(i64, i64)> {
        let (total, unit) = (self.axes[axis].total(depth), self.units[axis]);
        let span = self.axes[axis].extent + total;
        let pairs = ceil_div(ceil_div(span, 2 * most.max(1)), share) * share;
        let narrow = ceil_div(ceil_div(span, 2 * pairs) - total, unit) * unit;
        (narrow > 0).then_some((narrow + total, pairs))
    }
}
