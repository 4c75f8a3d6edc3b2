//! An attention as one kernel. Its softmax streams over blocks of keys, and every stage between the
//! two products keeps its elements in the registers in which the tensor cores leave them.

use raddle_ir::index::ceil_div;
use raddle_ir::{Index, TensorId, Var};
use raddle_schedule::gpu::{GpuIndex, Space, WGMMA_BYTES, WGMMA_ROWS, WGMMA_XY};
use raddle_schedule::{Action, Softmax};
use raddle_target::Gpu;

use super::operands::Tile;
use super::tensor_cores::Candidate;
use super::{bind, bind_blocks};
use crate::planner::{Loop, Planner, Steps, whole_loops};

/// More features than these do not fit the registers, or shared memory.
const MAX_VALUE_FEATURES: i64 = 128;
const MAX_KEY_FEATURES: i64 = 256;
/// The least block of keys, and of the values' features.
const UNIT: i64 = 16;

pub struct Attention {
    /// The product with the values, and that of the queries and the keys.
    sum: Candidate,
    scores: Candidate,
    /// The stage between the latter and the softmax, and the total that an epilogue divides by.
    inlined: Vec<TensorId>,
    /// The axes of the queries and of the features in `sum`, and of the queries and the keys in `scores`.
    sum_axes: [usize; 2],
    score_axes: [usize; 2],
}

/// A product that has been rounded up: its operands, itself, and its tile.
struct Rounded {
    stages: Vec<TensorId>,
    sizes: Vec<i64>,
}

impl Attention {
    pub fn of(planner: &Planner, gpu: &Gpu, id: TensorId) -> Option<Attention> {
        let (graph, sum) = (planner.graph(), Candidate::of(planner, gpu, id)?);
        let softmax =
            Softmax::weighting(planner.rewriter(), id).filter(|own| own.dtype == sum.dtype)?;
        let (tensor, key) = (&graph[id], Index::axis(graph[id].rank()));
        let weighted =
            sum.product.operands.iter().position(|own| softmax.stages.contains(&own.tensor))?;
        let (&query, &[feature]) =
            (sum.product.sides[weighted].last()?, &sum.product.sides[1 - weighted][..])
        else {
            return None;
        };

        // The scores are a product's, or an elementwise function of those.
        let between = softmax
            .score
            .as_load()
            .filter(|own| graph[own.tensor].stage().is_some_and(|it| it.is_plain_map()));
        let inner =
            between.and_then(|own| Some(graph[own.tensor].stage()?.body.at(&own.affine()?)));
        let score = inner.unwrap_or(softmax.score.clone()).simplified(&tensor.ranges());
        let (scores, read) = score.loads().into_iter().find_map(|load| {
            Some((Candidate::of(planner, gpu, load.tensor)?, load.affine()?))
                .filter(|own| own.1.contains(&key))
        })?;
        let score_axes =
            [Index::axis(query), key.clone()].map(|own| read.iter().position(|at| *at == own));
        let score_axes = [score_axes[0]?, score_axes[1]?];
        let is_apart = |(axis, at): (usize, &Index)| {
            score_axes.contains(&axis)
                || !at.uses(Var::axis(query)) && !at.uses(Var::axis(tensor.rank()))
        };
        let side = |axis: usize| scores.product.sides.iter().position(|own| own.contains(&axis));

        let total = softmax.later_total.map(|own| own.0);
        let mut inside =
            [&softmax.stages[..], &[scores.product.id], &Vec::from_iter(total)].concat();
        inside.extend(between.map(|own| own.tensor));
        let is_private = |&own: &TensorId| {
            let reads = |reader: &TensorId| {
                inside.contains(reader)
                    || *reader == id
                    || (Some(own) == total && *reader == sum.result)
            };
            planner.is_movable(own)
                && !graph.is_output(own)
                && planner.readers(own).iter().all(reads)
        };
        let features = &graph[scores.product.id].stage()?.reduction;
        let is_short =
            |axis: &raddle_ir::Axis, most: i64| !axis.extent.is_dynamic() && axis.size() <= most;
        let fits = sum.dtype.is_half()
            && scores.dtype == sum.dtype
            && side(score_axes[0])? != side(score_axes[1])?
            && read.iter().enumerate().all(is_apart)
            && score.loads().iter().filter(|own| own.tensor == scores.product.id).count() == 1
            && matches!(&features[..], [only] if is_short(only, MAX_KEY_FEATURES))
            && is_short(&tensor.axes[feature], MAX_VALUE_FEATURES)
            && inside.iter().all(is_private)
            && planner.choose_whether(id, "streams", true);
        let inlined = between.map(|own| own.tensor).into_iter().chain(total).collect();
        fits.then_some(Attention { sum, scores, inlined, sum_axes: [query, feature], score_axes })
    }

    pub fn products(&self) -> [TensorId; 2] {
        [self.sum.product.id, self.scores.product.id]
    }

    pub fn claim_layouts(&self, planner: &mut Planner) {
        [&self.scores, &self.sum].into_iter().for_each(|own| own.claim_layouts(planner));
    }

    pub fn schedule(&self, planner: &mut Planner, gpu: &Gpu) -> Option<()> {
        let ([id, product], [query, feature]) = (self.products(), self.sum_axes);
        let (loops, rank) = (whole_loops(&planner.graph()[id]), planner.graph()[id].rank());
        let whole_units = |length: i64| ceil_div(length, UNIT) * UNIT;
        let features = whole_units(loops[feature].extent);
        let keys = if loops[rank].is_dynamic {
            gpu.streamed_keys
        } else {
            whole_units(loops[rank].extent).min(gpu.streamed_keys)
        };
        let keys = planner.choose(id, "keys", keys, &[32, 64, 128]);
        let rows = planner.choose(id, "block_rows", WGMMA_ROWS, &[64, 128, 192]);
        let resident = planner.choose(id, "resident", 0, &[0, 1, 2, 3]);
        let buffers = planner.choose(id, "buffers", 2, &[1, 2, 3, 4]);

        let added = planner.rewrite(id, Action::Stream { block: keys })?;
        let &[scores, top, peak, powers, part, total, kept, scale, weights, values, block, mean] =
            &added[..]
        else {
            unreachable!("`stream` adds those")
        };
        self.inlined.iter().try_for_each(|&own| planner.rewrite(own, Action::Inline).map(drop))?;
        let panel = self.scores.panel(planner);
        let first = Rounded::of(
            planner,
            product,
            &[(self.score_axes[0], rows), (self.score_axes[1], keys), (self.scores.depth, panel)],
        )?;
        let second =
            Rounded::of(planner, block, &[(query, rows), (feature, features), (rank + 1, keys)])?;
        [weights, values]
            .into_iter()
            .try_for_each(|own| planner.rewrite(own, Action::Inline).map(drop))?;

        let mut steps = planner.edit(id);
        let [row_tiles, own_rows] = steps.split(&loops[query], rows);
        let batch =
            (0..rank).filter(|axis| !self.sum_axes.contains(axis)).map(|axis| loops[axis].clone());
        let tiles = Vec::from_iter(batch.chain([row_tiles]));
        steps.reorder(tiles.iter().chain([&own_rows, &loops[feature]]));
        let tile = bind_blocks(&mut steps, &tiles);
        like_results(&mut steps, &[], &own_rows, Some((&loops[feature], false)));
        steps.push(Action::Specialize);
        if resident > 0 {
            steps.push(Action::Persist { blocks: resident });
        }
        if self.sum.result != id {
            planner.edit(self.sum.result).compute_at(id, &tile.name);
        }

        let [turn, key] = [rank, rank + 1]
            .map(|axis| whole_loops(&planner.graph()[second.stages[2]]).swap_remove(axis));
        let own_rows = Loop { extent: rows, is_dynamic: false, ..loops[query].clone() };
        for stage in [mean, scores, top, peak, powers, part, total, kept, scale, second.stages[0]] {
            let (tensor, named) = (&planner.graph()[stage], |own: &Loop| own.name.clone());
            let (is_reduction, is_recurrence) =
                (tensor.is_reduction(), tensor.recurrence().is_some());
            let along = if stage == mean { &loops[feature] } else { &key };
            let (mut outer, all) = (vec![turn.clone()], whole_loops(tensor));
            let along = Some(along).filter(|own| all.iter().any(|each| each.name == own.name));
            outer.extend(all.into_iter().filter(|own| {
                ![&turn, &own_rows].into_iter().chain(along).any(|it| named(it) == own.name)
            }));
            let mut steps = planner.edit(stage);
            like_results(&mut steps, &outer, &own_rows, along.map(|own| (own, is_reduction)));
            steps.push(Action::StoreIn { space: Space::Local });
            if stage == mean {
                steps.compute_at(id, &tile.name);
                steps.push(Action::Pipeline { at: turn.name.clone(), buffers });
            } else {
                steps.compute_at(mean, &turn.name);
                is_recurrence.then(|| steps.store_at(id, &tile));
            }
            if is_recurrence {
                steps.push(Action::Fold {
                    axis: turn.name.clone(),
                    length: if stage == mean { 1 } else { 2 },
                });
            }
        }
        let place = (mean, &*turn.name);
        first.multiply(planner, [self.score_axes[0], self.score_axes[1], self.scores.depth], place);
        second.multiply(planner, [query, feature, rank + 1], place);
        let mut sizes = first.sizes.clone();
        sizes[self.scores.depth] =
            whole_loops(&planner.graph()[first.stages[2]])[self.scores.depth].extent;
        for (&axis, at) in self.score_axes.iter().zip([(id, &*tile.name), place]) {
            let side = self.scores.product.sides.iter().position(|own| own.contains(&axis))?;
            let operand = first.stages[side ^ usize::from(self.scores.product.is_swapped)];
            Tile::of(planner, (first.stages[2], operand), &sizes, &[axis], self.scores.depth)
                .fetch(planner, at);
        }
        Tile::of(
            planner,
            (second.stages[2], second.stages[1]),
            &second.sizes,
            &[feature],
            rank + 1,
        )
        .fetch(planner, place);
        Some(())
    }
}

impl Rounded {
    fn of(planner: &mut Planner, id: TensorId, units: &[(usize, i64)]) -> Option<Rounded> {
        let mut sizes = vec![1; planner.graph()[id].all_axes().count()];
        units.iter().for_each(|&(axis, unit)| sizes[axis] = unit);
        let stages = planner.rewrite(id, Action::RoundUp { units: sizes.clone() })?;
        planner.rewrite(id, Action::Inline).map(|_| Rounded { stages, sizes })
    }

    /// Makes instructions of the tile's rows, columns and depth.
    fn multiply(
        &self,
        planner: &mut Planner,
        axes @ [rows, columns, depth]: [usize; 3],
        (host, at): (TensorId, &str),
    ) {
        let (id, bytes) = (self.stages[2], planner.graph()[self.stages[0]].dtype.bytes() as i64);
        let loops = whole_loops(&planner.graph()[id]);
        let mut steps = planner.edit(id);
        steps.compute_at(host, at);
        let [groups, rows] =
            steps.split(&Loop { extent: self.sizes[rows], ..loops[rows].clone() }, WGMMA_ROWS);
        let [instructions, depth] = steps.split(&loops[depth], WGMMA_BYTES / bytes);
        let others = (0..loops.len()).filter(|axis| !axes.contains(axis)).map(|axis| &loops[axis]);
        steps.reorder(others.chain([&groups, &instructions, &rows, &loops[columns], &depth]));
        bind(&mut steps, &groups, GpuIndex::Thread(2));
        steps.unroll(&instructions);
        steps.push(Action::Tensorize { of: rows.name, instruction: WGMMA_XY.into() });
    }
}

/// Deals out rows, and any columns, as [`WGMMA_XY`] does. The columns say whether they are a reduction.
fn like_results(steps: &mut Steps, outer: &[Loop], rows: &Loop, columns: Option<(&Loop, bool)>) {
    let [groups, rest] = steps.split(rows, WGMMA_ROWS);
    let [warps, rest] = steps.split(&rest, 16);
    let [half, row] = steps.split(&rest, 8);
    let digits = columns.map(|(own, _)| {
        let [eights, rest] = steps.split(own, 8);
        let [quad, pair] = steps.split(&rest, 2);
        [quad, eights, pair]
    });
    let inner = match (&digits, columns) {
        (Some([quad, eights, pair]), Some((_, false))) => vec![quad, eights, &half, pair],
        _ => [&half].into_iter().chain(digits.iter().flatten()).collect(),
    };
    steps.reorder(outer.iter().chain([&groups, &warps, &row]).chain(inner));
    let threads = steps.fuse(&[warps, row]);
    bind(steps, &groups, GpuIndex::Thread(2));
    bind(steps, &threads, GpuIndex::Thread(1));
    steps.unroll(&half);
    if let Some(([quad, eights, pair], (_, is_reduction))) = digits.zip(columns) {
        bind(steps, &quad, GpuIndex::Thread(0));
        steps.unroll(&eights);
        if is_reduction { steps.unroll(&pair) } else { steps.vectorize(&pair) }
    }
}
