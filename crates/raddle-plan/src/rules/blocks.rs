//! Products whose weights have a scale for each block: a sum over the blocks, of sums of integers.

use raddle_ir::index::ceil_div;
use raddle_ir::{DType, Index, TensorId, Var};
use raddle_schedule::Action;

use super::integers::word_axis;
use super::{Region, even_block, tasks_for};
use crate::planner::{Loop, Planner, count, uses_axis, whole_loops};

/// Registers for the weights, their mask, a row's word and what a dot product needs.
const OPERAND_REGISTERS: i64 = 6;
/// A tile of fewer rows unpacks its weights too often to be worth a second vector.
const MIN_ROWS: i64 = 6;

/// Its columns are the stage's last axis.
pub struct BlockProduct {
    /// The stage of each block's integers.
    pub sums: TensorId,
    weights: TensorId,
}

impl BlockProduct {
    pub fn of(planner: &Planner, id: TensorId) -> Option<BlockProduct> {
        let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
        let (rank, stage) = (tensor.rank(), tensor.contraction().and(tensor.stage())?);
        let is_sums = |own: TensorId| {
            graph[own].dtype == DType::I32
                && planner.is_movable(own)
                && planner.only_reader(own) == Some(id)
        };
        let mut loads =
            stage.body.loads().into_iter().filter(|_| rank > 0 && stage.reduction.len() == 1);
        let at = |id| graph.load(id, Index::axes(rank + 1)).simplified(&tensor.ranges());
        let sums = loads.find(|own| {
            let found = graph.load(own.tensor, own.subscripts.clone());
            is_sums(own.tensor) && found.simplified(&tensor.ranges()) == at(own.tensor)
        })?;
        let [a, b] = graph[sums.tensor].contraction()?.factors.map(|own| own.fields());
        let (a, b) = (a?[0].load, b?[0].load);
        let (weights, rows) = if uses_axis(a, rank - 1) { (a, b) } else { (b, a) };
        (planner.is_constant(weights.tensor) && !uses_axis(rows, rank - 1))
            .then_some(BlockProduct { sums: sums.tensor, weights: weights.tensor })
    }

    /// Whether the stage is either of the two.
    pub fn includes(planner: &Planner, id: TensorId) -> bool {
        let of_reader = planner.only_reader(id).and_then(|own| BlockProduct::of(planner, own));
        of_reader.is_some_and(|own| own.sums == id) || BlockProduct::of(planner, id).is_some()
    }

    /// Both levels have a register tile. A panel of weights passes once, and meets all the rows.
    pub fn schedule(&self, planner: &mut Planner, region: &Region) {
        let (id, graph, lanes) = (region.id, planner.graph(), planner.lanes(region.id));
        let (column, inner) = (graph[id].rank() - 1, &graph[self.sums]);
        let row = (0..column).rfind(|&axis| region.loops[axis].extent > 1);
        let room = (planner.target.vector_registers - OPERAND_REGISTERS) / 2;
        let vectors = planner.choose(id, "tile_vectors", (room / MIN_ROWS).max(1), &[1, 2, 3, 4]);
        let height = planner.choose(id, "tile_rows", (room / vectors).max(1), &[2, 3, 4, 5, 6, 8]);
        let mut dots = planner.dots().map(|own| own.0).filter(|own| own.computes(graph, inner));
        let dot = dots.find_map(|own| Some((own, word_axis(graph, inner, own.terms())?)));
        let (terms, blocks) = (inner.points() / inner.elements(), &region.loops[column + 1]);
        let is_parallel =
            region.is_whole && tasks_for(planner, count(&region.loops) * terms / lanes) > 1;
        let cached_rows = planner.target.l2_bytes / 2 / (terms * blocks.extent);
        let block_bytes = graph[self.weights].bytes() / inner.axes[column].size() / blocks.extent;
        let ahead = ceil_div(planner.core.prefetch_bytes / 2, block_bytes.max(1) * vectors * lanes);
        let ahead = planner.choose(id, "blocks_ahead", ahead, &[2, 4, 8, 16, 32]);
        let loads = graph[id].stage().expect("it is a product").body.loads().into_iter();
        let scales = loads.filter(|own| planner.is_constant(own.tensor) && uses_axis(own, column));
        let scales = Vec::from_iter(scales.map(|own| own.tensor));
        let mut own_loops = whole_loops(inner);
        let is_field = |axis: usize| {
            let fields = inner.stage().expect("it is a product").body.loads();
            fields.iter().all(|own| own.tensor != self.weights || !uses_axis(own, axis))
                && inner.stage().is_some_and(|own| own.body.uses(Var::axis(axis)))
        };
        let (fields, words): (Vec<_>, Vec<_>) =
            (column + 2..own_loops.len()).partition(|&own| is_field(own));
        let others = Vec::from_iter((0..column).filter(|&axis| Some(axis) != row));

        let mut steps = planner.edit(id);
        let [panel, vector] = steps.split(&region.loops[column], vectors * lanes);
        let (mut shared, mut tiles, mut rows) =
            (vec![panel.clone()], region.loops_of(&others), None);
        if let Some(all) = row.map(|axis| &region.loops[axis]) {
            let [all, within] = steps.split(all, height);
            let most = (cached_rows / height).max(1);
            let [block, tile] = steps
                .split(&all, if all.is_dynamic { most } else { even_block(all.extent, most, 1) });
            shared.insert(0, block);
            tiles.push(tile);
            rows = Some(within);
        }
        let tile = rows.iter().chain([&vector]);
        steps.reorder(region.outer.iter().chain(&shared).chain(&tiles).chain([blocks]).chain(tile));
        rows.iter().for_each(|own| steps.unroll(own));
        steps.vectorize(&vector);
        shared.iter().filter(|_| is_parallel).for_each(|own| steps.parallel(own));
        for &scale in &scales {
            steps.pack(scale, &panel);
            steps.prefetch(scale, blocks, ahead);
        }
        steps.prefetch(self.weights, blocks, ahead);
        for &epilogue in &region.epilogues {
            planner.edit(epilogue).compute_at(id, &tiles.last().unwrap_or(&panel).name);
        }

        let mut steps = planner.edit(self.sums);
        steps.compute_at(id, &blocks.name);
        let term = dot.map(|(dot, axis)| {
            let [words, term] = steps.split(&own_loops[axis], dot.terms());
            own_loops[axis] = words;
            (term, dot)
        });
        if let Some((axis, own)) = row.zip(rows) {
            own_loops[axis] = Loop { name: own_loops[axis].name.clone(), is_dynamic: false, ..own };
        }
        let unrolled = Vec::from_iter(fields.into_iter().chain(row));
        let order = [&others[..], &[column + 1], &words, &unrolled, &[column]].concat();
        steps.reorder(
            order.iter().map(|&axis| &own_loops[axis]).chain(term.as_ref().map(|own| &own.0)),
        );
        for &axis in &unrolled {
            steps.push(Action::Unroll { of: own_loops[axis].name.clone(), factor: None });
        }
        steps.vectorize(&own_loops[column]);
        term.iter().for_each(|(term, dot)| steps.tensorize(term, *dot));
        steps.pack(self.weights, &own_loops[column + 1]);
    }
}
