//! How far each stage of a time step must trail the one before it.

use std::ops::Range;

use raddle_ir::{Graph, Index, Tensor, TensorId, TimeLoop};
use rustc_hash::FxHashMap;

use crate::Refusal;
use crate::limits::MAX_BLOCKS;
use crate::order::{Uses, sorted};
use crate::verify::reuse::least_delay;

/// The stages of a step, laid over one grid so that their arrays have the same middle.
pub struct Skew {
    /// In an order in which they can run.
    pub stages: Vec<TensorId>,
    pub axes: Vec<SkewedAxis>,
}

pub struct SkewedAxis {
    /// Of the grid. It holds all the points of all the stages.
    pub extent: i64,
    /// How far a step trails the one before.
    pub per_step: i64,
    /// For each stage, how far it trails the foremost of its step.
    pub lags: Vec<i64>,
    /// For each stage, the subscript that lies at the start of the grid.
    pub starts: Vec<i64>,
    /// Whether the points near one end read those near the other.
    pub is_periodic: bool,
}

impl SkewedAxis {
    /// How far the hindmost stage of `depth` steps trails the foremost.
    pub fn total(&self, depth: i64) -> i64 {
        self.per_step * (depth - 1) + self.lags.iter().max().unwrap_or(&0)
    }
}

/// A stage's write, or its reads of one tensor.
struct Touch {
    stage: usize,
    access: (TensorId, bool),
    /// Along each axis, the furthest that a cell lies from the point.
    reach: Vec<i64>,
}

/// The second stage, so many steps later, must trail the first by the distance.
type Dependence = ([usize; 2], i64, i64);

/// The least lags of so many stages that keep every dependence, if steps are `per_step` apart.
fn least_lags(count: usize, all: &[Dependence], per_step: i64) -> Option<Vec<i64>> {
    let mut lags = vec![0; count];
    for _ in 0..=count {
        let before = lags.clone();
        for &([early, late], delay, distance) in all {
            lags[late] = lags[late].max(lags[early] + distance - delay * per_step);
        }
        if lags == before {
            return Some(lags);
        }
    }
    None
}

/// What names the memory of `id` throughout a time loop: the same for buffers that rotate.
pub fn ring_of(graph: &Graph, each: &TimeLoop, id: TensorId) -> TensorId {
    let ring = each.state_of(graph, id).map(|state| each.ring(graph, state));
    ring.into_iter().flatten().min().map_or(graph.owner(id), |state| each.states[state].current)
}

/// The positions of the axes that lie along the grid. A search for one cell has them in its reduction.
pub fn grid_axes(tensor: &Tensor) -> Range<usize> {
    match tensor.stage().is_some_and(|stage| stage.has_one_term) {
        true => tensor.rank()..tensor.all_axes().count(),
        false => 0..tensor.rank(),
    }
}

impl Skew {
    pub fn of(graph: &Graph, each: &TimeLoop) -> Result<Skew, Refusal> {
        let body = each.body(graph);
        let alone = |&id: &TensorId| Uses::of_stages(graph, [(id, graph[id].loaded())]);
        let order = sorted(&Vec::from_iter(body.iter().map(alone)));
        let stages: Vec<_> = order.into_iter().map(|n| body[n]).collect();
        let refuse = |reason: String| Err(Refusal::new(reason, "remove this step"));
        if each.condition.is_some() {
            return refuse("each step must end before `while` can be tested".to_owned());
        }
        if body.len() > MAX_BLOCKS {
            return refuse(format!("a step has more than {MAX_BLOCKS} stages"));
        }
        let rank = grid_axes(&graph[body[0]]).len();
        if let Some(&id) = body
            .iter()
            .find(|&&id| grid_axes(&graph[id]).len() != rank || !graph[id].has_fixed_points())
        {
            let (own, first) = (&graph[id].name, &graph[body[0]].name);
            return refuse(format!("`{own}` and `{first}` do not have the same fixed axes"));
        }
        if let Some(&id) = body.iter().find(|&&id| graph[id].recurrence().is_some()) {
            return refuse(format!("`{}` reads its own elements", graph[id].name));
        }
        let mut by_memory = FxHashMap::<_, Vec<Touch>>::default();
        for (stage, &id) in stages.iter().enumerate() {
            let write = Touch { stage, access: (id, true), reach: vec![0; rank] };
            by_memory.entry(ring_of(graph, each, id)).or_default().push(write);
        }
        let mut is_periodic = vec![false; rank];
        let along = |id: TensorId, axis: usize| grid_axes(&graph[id]).start + axis;
        let size = |id: TensorId, axis| {
            graph[id].all_axes().nth(along(id, axis)).map_or(1, |own| own.size())
        };
        let middle = |id: TensorId, axis: usize| size(id, axis) / 2;
        for (position, &id) in stages.iter().enumerate() {
            let mut loads = Vec::new();
            let body = &graph[id].stage().expect("a body has stages").body;
            body.guarded_loads(&mut |load, known| {
                loads.push((load, graph[id].ranges().assuming(known)))
            });
            for (load, ranges) in loads {
                let Some(touches) = by_memory.get_mut(&ring_of(graph, each, load.tensor)) else {
                    continue;
                };
                let Some(subscripts) = load.affine() else {
                    let (reader, read) = (&graph[id].name, &graph[load.tensor].name);
                    return refuse(format!(
                        "`{reader}` reads `{read}` at positions that depend on data"
                    ));
                };
                let access = (load.tensor, false);
                let known =
                    touches.iter().position(|own| (own.stage, own.access) == (position, access));
                let known = known.unwrap_or_else(|| {
                    touches.push(Touch { stage: position, access, reach: vec![0; rank] });
                    touches.len() - 1
                });
                for (axis, subscript) in subscripts.into_iter().enumerate() {
                    let own = Index::axis(along(id, axis)) - middle(id, axis);
                    let offset = (subscript - middle(load.tensor, axis) - own).bounds(&ranges);
                    let (most, period) = (offset.max.max(-offset.min), size(load.tensor, axis));
                    let wraps =
                        offset.count() == 1 && 2 * most > period && period == size(id, axis);
                    is_periodic[axis] |= wraps;
                    let reach = &mut touches[known].reach[axis];
                    *reach = if wraps { period - most } else { most }.max(*reach);
                }
            }
        }
        // A stage must neither read what is not yet written, nor overwrite what is not yet read.
        let pairs = by_memory
            .values()
            .flat_map(|all| all.iter().flat_map(move |a| all.iter().map(move |b| (a, b))));
        let pairs = pairs.filter(|(early, late)| early.access.1 || late.access.1).filter_map(
            |(early, late)| {
                let delay = least_delay(graph, Some(each), early.access, late.access)?;
                (delay > 0 || early.stage != late.stage).then_some((early, late, delay))
            },
        );
        let pairs = Vec::from_iter(pairs);
        let skewed = |axis: usize| {
            let mut all = Vec::from_iter(pairs.iter().map(|(early, late, delay)| {
                ([early.stage, late.stage], *delay, early.reach[axis] + late.reach[axis])
            }));
            all.sort();
            let (mut least, mut per_step) = (0, all.iter().map(|own| own.2).sum::<i64>());
            while least < per_step {
                match (least + per_step) / 2 {
                    middle if least_lags(stages.len(), &all, middle).is_some() => per_step = middle,
                    middle => least = middle + 1,
                }
            }
            let ends = |&id: &TensorId| {
                let (first, count) = graph[id].domain()[along(id, axis)];
                [first, first + count.get()].map(|end| end - middle(id, axis))
            };
            let ends: Vec<_> = stages.iter().flat_map(ends).collect();
            let (low, high) =
                ends.iter().fold((ends[0], ends[0]), |(a, b), &end| (a.min(end), b.max(end)));
            SkewedAxis {
                extent: high - low,
                is_periodic: is_periodic[axis],
                per_step,
                lags: least_lags(stages.len(), &all, per_step).expect("a step has an order"),
                starts: stages.iter().map(|&id| low + middle(id, axis)).collect(),
            }
        };
        Ok(Skew { axes: (0..rank).map(skewed).collect(), stages })
    }
}
