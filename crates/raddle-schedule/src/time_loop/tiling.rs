//! `time_tile`: several steps at a time, in tiles that a wavefront passes through.
//!
//! Along a tiled axis, tiles alternate. The first kind narrows by the skew at each step, so it needs
//! nothing from its neighbours, and the second widens to fill the gaps. Tiles that are of the same
//! kinds along all axes are independent, and run in parallel.

use raddle_ir::index::ceil_div;
use raddle_ir::{Condition, Graph, Index, TensorId, TimeLoop, Var};

use super::skew::{Skew, SkewedAxis, grid_axes};
use super::{Window, adopted};
use crate::limits::MAX_TIME_TILE;
use crate::nest::{Kernel, Loop, LoopKind, Node, Vars, for_each_block};
use crate::{Refusal, Span};

pub struct Tiling {
    pub(super) skew: Skew,
    time_loop: TimeLoop,
    pub(super) depth: i64,
    /// How far the wavefront moves along the first axis at a time.
    front: i64,
    /// For each axis, the width of a tile at its narrow end, unless the axis is left whole.
    tiles: Vec<Option<i64>>,
}

/// Where one stage's window lies along one axis, in one step of one tile.
pub(super) struct Placed {
    pub origin: Index,
    /// For each range that the stage keeps to, its first position and the one after its last.
    pub limits: Vec<[Index; 2]>,
}

impl Tiling {
    pub fn new(
        graph: &Graph,
        each: &TimeLoop,
        depth: i64,
        front: i64,
        tiles: &[i64],
    ) -> Result<Tiling, Refusal> {
        if !(1..=MAX_TIME_TILE).contains(&depth) || tiles.iter().chain([&front]).any(|&n| n < 1) {
            let help =
                format!("use a depth from 1 to {MAX_TIME_TILE}, and other sizes of 1 or more");
            return Err(Refusal::new("a size is out of range", help));
        }
        let skew = Skew::of(graph, each)?;
        if skew.axes.is_empty() || tiles.len() > skew.axes.len() {
            let reason = format!("the stages have {} axes", skew.axes.len());
            return Err(Refusal::new(reason, "give at most one tile for each axis"));
        }
        let tile = |(n, axis): (usize, &SkewedAxis)| {
            tiles.get(n).copied().filter(|&width| width < axis.extent)
        };
        let (depth, tiles) =
            (depth.min(each.steps), skew.axes.iter().enumerate().map(tile).collect());
        let front = front.min(skew.axes[0].extent);
        let tiling = Tiling { skew, time_loop: each.clone(), depth, front, tiles };
        let mut seams = tiling.skew.axes.iter().enumerate().filter(|own| tiling.has_seam(own.0));
        if seams.any(|(_, own)| 2 * own.total(depth) > own.extent) {
            return Err(Refusal::new(
                "so many steps reach round a periodic axis",
                "use a smaller depth",
            ));
        }
        Ok(tiling)
    }

    /// The most values that a stage's window has along each axis, unless that is all of them.
    pub fn counts(&self) -> Vec<Option<i64>> {
        let widest =
            |axis: usize| Some(self.tiles[axis]? + 2 * self.skew.axes[axis].total(self.depth));
        [Some(self.front)].into_iter().chain((1..self.tiles.len()).map(widest)).collect()
    }

    pub fn depth(&self) -> i64 {
        self.depth
    }

    /// Whether there are tiles for threads to share.
    pub fn is_parallel(&self) -> bool {
        self.tiles.iter().any(Option::is_some)
    }

    /// Each origin is a loop of its own, over more than all the places that a window can have.
    pub(super) fn window(&self, graph: &Graph, id: TensorId) -> Window {
        let (mut window, mut vars) = (Window::default(), Vars::default());
        let mut domain = graph[id].domain();
        window.spans.extend(
            domain.drain(..grid_axes(&graph[id]).start).map(|own| Span::whole(own.1.get())),
        );
        for (axis, (count, (first, whole))) in self.counts().into_iter().zip(domain).enumerate() {
            let Some(count) = count else {
                window.spans.push(Span { origin: first.into(), count: whole.get() });
                continue;
            };
            let (var, margin) = (vars.fresh(), self.margin(axis));
            let extent = graph[id].all_axes().nth(window.spans.len()).map_or(0, |own| own.size())
                + 2 * margin;
            window.origins.push(self.header(var, extent, "origin"));
            window.spans.push(Span { origin: Index::from(var) - margin, count });
        }
        window
    }

    fn margin(&self, axis: usize) -> i64 {
        8 * (self.skew.axes[axis].extent + self.skew.axes[axis].total(self.depth))
    }

    pub(super) fn header(&self, var: Var, extent: i64, name: &str) -> Loop {
        Loop::serial(var, extent, name.to_owned(), self.time_loop.counter, false)
    }

    /// The whole time loop. Each of `sweeps` was built over its window.
    pub(super) fn nest(&self, graph: &Graph, sweeps: &[Kernel]) -> Vec<Node> {
        let mut vars = Vars::default();
        let blocks = self.header(vars.fresh(), ceil_div(self.time_loop.steps, self.depth), "steps");
        let tiled: Vec<_> =
            (0..self.tiles.len()).filter(|&axis| self.tiles[axis].is_some()).collect();
        let phase = |number: usize| {
            let mut widens = vec![false; self.tiles.len()];
            for (digit, &axis) in tiled.iter().enumerate() {
                widens[axis] = number >> digit & 1 == 1;
            }
            self.phase(graph, sweeps, counter(&blocks) * self.depth, &widens, &mut vars)
        };
        let mut phases: Vec<_> = (0..1 << tiled.len()).flat_map(phase).collect();
        phases.extend(self.seam(graph, sweeps, counter(&blocks) * self.depth, &mut vars));
        blocks.around(phases)
    }

    /// All the tiles of one kind, from `first_step` on.
    fn phase(
        &self,
        graph: &Graph,
        sweeps: &[Kernel],
        first_step: Index,
        widens: &[bool],
        vars: &mut Vars,
    ) -> Vec<Node> {
        let (mut headers, mut corners) = (Vec::new(), Vec::new());
        let mut length = self.skew.axes[0].extent + self.skew.axes[0].total(self.depth);
        for (axis, own) in self.skew.axes.iter().enumerate() {
            let (total, Some(narrow)) = (own.total(self.depth), self.tiles[axis]) else {
                corners.push(Index::default());
                continue;
            };
            // The first tile starts before the grid, so that it leaves no gap there.
            let (period, first) =
                (2 * (narrow + total), if widens[axis] { narrow } else { -total });
            let first_stage = &graph[sweeps[0].root];
            let name = format!(
                "tile_{}",
                first_stage.axis_name(Var::axis(grid_axes(first_stage).start + axis))
            );
            let each = self.header(vars.fresh(), ceil_div(own.extent - first, period), &name);
            corners.push(counter(&each) * period + first);
            headers.push(Loop { kind: LoopKind::Parallel, ..each });
            length = if axis == 0 { narrow + 2 * total } else { length };
        }
        let wave = self.header(vars.fresh(), ceil_div(length, self.front), "front");
        let step = self.header(vars.fresh(), self.depth, "step");
        let time = first_step + counter(&step);

        let mut body = Vec::new();
        for sweep in sweeps {
            let stage = self.stage_of(sweep);
            let place = |(axis, own): (usize, &SkewedAxis)| {
                let lag = counter(&step) * own.per_step + own.lags[stage];
                let mut placed = self.placed(
                    axis,
                    corners[axis].clone() + own.starts[stage],
                    lag.clone(),
                    widens[axis],
                );
                if axis == 0 {
                    let ahead = if widens[0] { own.total(self.depth) } else { 0 };
                    placed.origin = corners[0].clone()
                        + own.starts[stage]
                        + ahead
                        + counter(&wave) * self.front
                        - lag;
                }
                placed.limits.extend(
                    self.has_seam(axis).then(|| self.inside_seam(axis, stage, &counter(&step))),
                );
                placed
            };
            let places: Vec<_> = self.skew.axes.iter().enumerate().map(place).collect();
            body.extend(self.placed_sweep(graph, sweep, &places, &time, vars));
        }
        headers.extend([wave, Loop { time: Some(time), ..step }]);
        headers.into_iter().rfold(body, |body, each| each.around(body))
    }

    pub(super) fn stage_of(&self, sweep: &Kernel) -> usize {
        self.skew.stages.iter().position(|&id| id == sweep.root).expect("it is in the body")
    }

    pub(super) fn placed_sweep(
        &self,
        graph: &Graph,
        sweep: &Kernel,
        places: &[Placed],
        time: &Index,
        vars: &mut Vars,
    ) -> Vec<Node> {
        let windowed = self.counts().into_iter().enumerate().filter(|own| own.1.is_some());
        let origins: Vec<_> =
            windowed.map(|(axis, _)| places[axis].origin.clone() + self.margin(axis)).collect();
        let mut nodes = adopted(&sweep.body, &origins, vars);
        for_each_block(&mut nodes, &mut |block| {
            block.guards.push(Condition::less(time.clone(), self.time_loop.steps));
            let along = block.bindings.iter().skip(grid_axes(&graph[block.stage]).start);
            for (placed, at) in places.iter().zip(along).filter(|_| block.stage == sweep.root) {
                let inside = |[first, end]: [Index; 2]| {
                    [Condition::at_least(at.clone(), first), Condition::less(at.clone(), end)]
                };
                block.guards.extend(placed.limits.iter().cloned().flat_map(inside));
            }
        });
        nodes
    }

    /// A tile is at its widest from `corner` on.
    fn placed(&self, axis: usize, corner: Index, lag: Index, widens: bool) -> Placed {
        let total = self.skew.axes[axis].total(self.depth);
        let inset = if widens { -lag + total } else { lag };
        let origin = corner.clone() + inset.clone();
        let limits =
            self.tiles[axis].map(|narrow| [origin.clone(), corner + (narrow + 2 * total) - inset]);
        Placed { origin, limits: limits.into_iter().collect() }
    }
}

/// A loop that runs once may vanish in lowering, so nothing refers to it.
pub(super) fn counter(each: &Loop) -> Index {
    if each.extent == 1 { Index::default() } else { each.var.into() }
}
