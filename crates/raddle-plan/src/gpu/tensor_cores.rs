//! Products and convolutions on the tensor cores: whole tiles from a pipeline of bulk copies, and `wgmma`.

use raddle_ir::index::{ceil_div, gcd};
use raddle_ir::{DType, Index, TensorId, Var};
use raddle_schedule::Action;
use raddle_schedule::gpu::{GpuIndex, WARPGROUP, WGMMA_BYTES, WGMMA_ROWS};
use raddle_target::Gpu;

use super::operands::{self, SWIZZLE, Tile};
use super::product::Product;
use super::{bind, bind_blocks, finisher};
use crate::planner::{Loop, Planner, uses_axis, whole_loops};

const COLUMNS: [i64; 6] = [256, 192, 128, 64, 32, 16];
const MIN_TERMS: i64 = 16;
/// An operand can be copied as it lies along an axis that is no window, which is worth some padding.
const PLAIN_DEPTH_BONUS: i64 = 4;
/// Instructions for each result, besides those of the epilogue.
const STORE_COST: i64 = 4;

pub struct Candidate {
    pub product: Product,
    pub dtype: DType,
    /// The summed axis that instructions take.
    pub depth: usize,
    /// The stage that takes the results: an epilogue, or the product itself.
    pub result: TensorId,
}

/// A product that has been rounded up to these tiles.
pub struct Tiling {
    whole: TensorId,
    result: TensorId,
    /// The rows' operand and the columns', and the axes of each side.
    operands: [TensorId; 2],
    sides: [Vec<usize>; 2],
    depth: usize,
    /// Along each axis.
    sizes: Vec<i64>,
    shape: Shape,
}

#[derive(Clone, Copy)]
struct Shape {
    rows: i64,
    columns: i64,
    warpgroups: i64,
    /// The blocks on each multiprocessor, or 0 if there is one for each tile.
    resident: i64,
    buffers: i64,
    band: i64,
    stores_in_bulk: bool,
}

impl Candidate {
    pub fn of(planner: &Planner, gpu: &Gpu, id: TensorId) -> Option<Candidate> {
        let (graph, product) = (planner.graph(), Product::of(planner, gpu, id)?);
        let (tensor, [dtype, other]) =
            (&graph[id], product.operands.each_ref().map(|own| graph[own.tensor].dtype));
        let may_round = dtype == DType::F32 && graph.may_round_products && !planner.is_exact(id);
        let is_fit = (dtype.is_half() || may_round)
            && (dtype, tensor.dtype) == (other, DType::F32)
            && tensor.points() >= MIN_TERMS * tensor.elements()
            && planner.is_unscheduled(id)
            && (graph.is_output(id) || !graph.is_kept(id));
        let merit = |&(axis, length): &(usize, i64)| {
            let is_window = |own: &Index| own.uses(Var::axis(axis)) && own.vars().len() > 1;
            let mut subscripts = product.operands.iter().flat_map(|own| own.affine()).flatten();
            length * if subscripts.any(|own| is_window(&own)) { 1 } else { PLAIN_DEPTH_BONUS }
        };
        let summed = tensor.all_axes().map(|axis| axis.size()).enumerate().skip(tensor.rank());
        let shared =
            summed.filter(|own| product.operands.iter().all(|load| uses_axis(load, own.0)));
        let depth = shared.max_by_key(merit).filter(|_| is_fit)?.0;
        Some(Candidate { result: finisher(planner, gpu, id).unwrap_or(id), product, dtype, depth })
    }

    /// The elements of the sum that one bulk copy brings: a swizzle's span, unless a narrower one
    /// saves much padding.
    pub fn panel(&self, planner: &Planner) -> i64 {
        let length =
            planner.graph()[self.product.id].all_axes().nth(self.depth).map_or(1, |own| own.size());
        let bytes = length * self.dtype.bytes() as i64;
        let padded = |span: i64| ceil_div(bytes, span) * span;
        let is_tight = |&span: &i64| 4 * padded(span) <= 5 * padded(WGMMA_BYTES);
        [SWIZZLE, SWIZZLE / 2].into_iter().find(is_tight).unwrap_or(WGMMA_BYTES)
            / self.dtype.bytes() as i64
    }

    /// Asks for layouts in which the copy engine can read the operands.
    pub fn claim_layouts(&self, planner: &mut Planner) {
        for (load, side) in self.product.operands.iter().zip(&self.product.sides) {
            let across =
                Some(side[side.len() - 1]).filter(|_| self.dtype.is_half() && side.len() == 1);
            operands::claim(planner, load, self.depth, across);
        }
    }

    /// Stores the results with the weights' axis innermost, unless a reader has asked otherwise. Gives
    /// the side that then runs along memory.
    fn columns(&self, planner: &mut Planner) -> usize {
        let (Product { id, operands, sides, .. }, result) = (&self.product, self.result);
        let body = &planner.graph()[result].stage().expect("it is a stage").body;
        let read =
            body.loads().into_iter().find(|load| load.tensor == *id).and_then(|load| load.affine());
        let read = read.unwrap_or(Index::axes(planner.graph()[*id].rank()));
        let along = |side: usize, axis: usize| {
            sides[side].iter().any(|&own| read[own].uses(Var::axis(axis)))
        };
        let is_window = |side: &usize| {
            operands[*side].affine().iter().flatten().any(|own| own.vars().len() > 1)
        };
        let weights = (0..2).rfind(|&side| planner.is_constant(operands[side].tensor));
        let weights = weights.or((0..2).find(is_window).map(|side| 1 - side)).unwrap_or(1);
        let axis = (0..planner.graph()[result].rank()).rfind(|&axis| along(weights, axis));
        if let Some(axis) = axis.filter(|_| !planner.claimed.contains(&result)) {
            planner.store_innermost(result, axis);
        }
        planner
            .contiguous_axis(result)
            .map_or(1, |axis| usize::from(!along(0, axis) || along(1, axis)))
    }

    pub fn round_up(&self, planner: &mut Planner, gpu: &Gpu) -> Option<Tiling> {
        let (id, columns) = (self.product.id, self.columns(planner));
        let order = [1 - columns, columns];
        let sides = order.map(|side| self.product.sides[side].clone());
        let (loops, panel) = (whole_loops(&planner.graph()[id]), self.panel(planner));
        let sizes_for = |rows: i64, columns: i64| {
            let mut sizes = vec![1; loops.len()];
            sizes[self.depth] = panel;
            for (side, length) in sides.iter().zip([rows, columns]) {
                let parts =
                    deal_out(&Vec::from_iter(side.iter().map(|&axis| &loops[axis])), length)?;
                side.iter().zip(parts).for_each(|(&axis, size)| sizes[axis] = size);
            }
            Some(sizes)
        };
        let shape = self.shape(planner, gpu, &loops, &sizes_for);
        let sizes = sizes_for(shape.rows, shape.columns)?;
        let first = self.product.is_swapped as usize;
        let added = planner.rewrite(id, Action::RoundUp { units: sizes.clone() })?;
        if self.result != id {
            planner.rewrite(id, Action::Inline)?;
        }
        let operands = order.map(|side| added[side ^ first]);
        Some(Tiling {
            whole: added[2],
            result: self.result,
            operands,
            sides,
            depth: self.depth,
            sizes,
            shape,
        })
    }

    /// The tiles that take the fewest cycles, by a model of one multiprocessor.
    fn shape(
        &self,
        planner: &Planner,
        gpu: &Gpu,
        loops: &[Loop],
        sizes_for: &dyn Fn(i64, i64) -> Option<Vec<i64>>,
    ) -> Shape {
        let (id, result) = (self.product.id, &planner.graph()[self.result]);
        let rank = planner.graph()[id].rank();
        let span = self.panel(planner) * self.dtype.bytes() as i64;
        let epilogue =
            result.stage().filter(|_| self.result != id).map_or(0, |own| own.body.cost());
        let counts = |rows, columns| {
            let parts =
                loops.iter().zip(sizes_for(rows, columns)?).map(|(own, n)| ceil_div(own.extent, n));
            let parts = Vec::from_iter(parts);
            Some([&parts[..rank], &parts[rank..]].map(|own| own.iter().product::<i64>()))
        };
        let cycles = |&(rows, columns): &(i64, i64)| {
            let Some([tiles, trips]) = counts(rows, columns) else { return i64::MAX };
            let trip = (rows * columns * span / 2 / gpu.wgmma_rate)
                .max((rows + columns) * span / gpu.copy_rate);
            let finish = rows * columns * (i64::from(epilogue) + STORE_COST) / gpu.instruction_rate;
            ceil_div(tiles, gpu.multiprocessors)
                .saturating_mul(trips * trip + finish + gpu.start_cycles / 4)
        };
        let all = [2 * WGMMA_ROWS, WGMMA_ROWS]
            .into_iter()
            .flat_map(|rows| COLUMNS.map(|own| (rows, own)));
        let (rows, columns) = all.min_by_key(cycles).expect("there are shapes");
        let rows = planner.choose(id, "block_rows", rows, &[64, 128, 256]);
        let columns = planner.choose(id, "block_columns", columns, &COLUMNS);
        let [tiles, trips] = counts(rows, columns).unwrap_or([1, 1]);

        let is_dynamic = loops.iter().any(|own| own.is_dynamic);
        let warpgroups =
            planner.choose(id, "warpgroups", rows / WGMMA_ROWS, &[1, 2]).min(rows / WGMMA_ROWS);
        let needed = rows * columns / (warpgroups * WARPGROUP) + 2 * gpu.wgmma_spare_registers;
        let fits = |blocks: &i64| {
            gpu.registers_for_each_of(blocks * (warpgroups * WARPGROUP + gpu.warp)) >= needed
        };
        let most = (1..=3).rfind(fits).unwrap_or(1).min(ceil_div(tiles, gpu.multiprocessors));
        let resident = if tiles > gpu.multiprocessors || is_dynamic { most } else { 0 };
        let resident = planner.choose(id, "resident", resident, &[0, 1, 2, 3]);
        let stores_in_bulk = planner.choose_whether(id, "bulk_stores", false);
        let staged = if stores_in_bulk { rows * columns * result.dtype.bytes() as i64 } else { 0 };
        let room = gpu.shared_bytes / resident.max(1) - staged - (2 << 10);
        let buffers = (room / ((rows + columns) * span)).clamp(1, gpu.pipeline_buffers);
        let buffers = if resident == 0 { buffers.min(trips) } else { buffers };
        Shape {
            buffers: planner.choose(id, "buffers", buffers, &[2, 3, 4, 5, 6, 8]),
            band: planner.choose(id, "band", gpu.cached_tile_rows, &[1, 2, 4, 8, 16]),
            rows,
            columns,
            warpgroups,
            resident,
            stores_in_bulk,
        }
    }
}

/// A tile's extent along each of some axes, with so many elements in all and the least padding.
fn deal_out(axes: &[&Loop], length: i64) -> Option<Vec<i64>> {
    let (inner, outer) = axes.split_last()?;
    if outer.is_empty() {
        return Some(vec![length]);
    }
    // An outer size that varies may well be 1.
    let padded = |sizes: &Vec<i64>| {
        let extent =
            |own: &Loop| if own.is_dynamic && own.name != inner.name { 1 } else { own.extent };
        axes.iter().zip(sizes).map(|(own, &n)| ceil_div(extent(own), n) * n).product::<i64>()
    };
    let parts = (0..=length.trailing_zeros()).map(|shift| length >> shift);
    let all = parts.filter_map(|own| Some([deal_out(outer, length / own)?, vec![own]].concat()));
    all.filter(|_| length.count_ones() == 1).min_by_key(padded)
}

impl Tiling {
    pub fn operands(&self) -> [TensorId; 2] {
        self.operands
    }

    pub fn schedule(&self, planner: &mut Planner) {
        let (tensor, Shape { rows, warpgroups, resident, buffers, band, .. }) =
            (&planner.graph()[self.whole], self.shape);
        let (loops, rank) = (whole_loops(tensor), tensor.rank());
        let bytes = planner.graph()[self.operands[0]].dtype.bytes() as i64;
        let mut steps = planner.edit(self.whole);
        let parts = |(own, &size): (&Loop, &i64)| match size {
            1 => (own.clone(), None),
            _ => {
                let [tiles, within] = steps.split(own, size);
                (tiles, Some(within))
            }
        };
        let (outer, inner): (Vec<_>, Vec<_>) = loops.iter().zip(&self.sizes).map(parts).unzip();
        let of = |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| outer[axis].clone()));
        let within =
            |axes: &[usize]| Vec::from_iter(axes.iter().filter_map(|&axis| inner[axis].clone()));
        let batch = Vec::from_iter((0..rank).filter(|axis| !self.sides.concat().contains(axis)));
        let windows = (rank..loops.len()).filter(|&axis| axis != self.depth);
        let trips = of(&Vec::from_iter(windows.chain([self.depth])));
        let [mut row_tiles, column_tiles] = self.sides.each_ref().map(|side| of(side));
        let [own_rows, own_columns] = self.sides.each_ref().map(|side| within(side));

        // Neighbouring blocks take a band of rows, so that they share both operands in the cache.
        let last = row_tiles.pop_if(|own| !own.is_dynamic && gcd(own.extent, band) > 1);
        let banded = last.map(|own| steps.split(&own, gcd(own.extent, band)));
        let (bands, band) = banded.map(|[bands, band]| (bands, band)).unzip();
        let tiles =
            [of(&batch), row_tiles, Vec::from_iter(bands), column_tiles, Vec::from_iter(band)]
                .concat();
        let panel = within(&[self.depth]);
        steps.reorder([&tiles, &trips, &own_rows, &own_columns, &panel].into_iter().flatten());
        let block = bind_blocks(&mut steps, &tiles);
        let [own_rows, own_columns] = [own_rows, own_columns].map(|side| steps.fuse(&side));
        let [groups, own_rows] = steps.split(&own_rows, rows / warpgroups);
        let [turns, own_rows] = steps.split(&own_rows, WGMMA_ROWS);
        let [instructions, depth] = steps.split(&panel[0], WGMMA_BYTES / bytes);
        steps.reorder([&groups, &instructions, &turns, &own_rows, &own_columns, &depth]);
        bind(&mut steps, &groups, GpuIndex::Thread(1));
        [instructions, turns].iter().for_each(|own| steps.unroll(own));
        steps.push(Action::Tensorize { of: own_rows.name, instruction: "wgmma".into() });
        let trip = &trips[trips.len() - 1];
        steps.push(Action::Pipeline { at: trip.name.clone(), buffers });
        steps.push(Action::Specialize);
        if resident > 0 {
            steps.push(Action::Persist { blocks: resident });
        }
        for (&operand, side) in self.operands.iter().zip(&self.sides) {
            let tile = Tile::of(planner, (self.whole, operand), &self.sizes, side, self.depth);
            tile.fetch(planner, (self.whole, &trip.name));
        }
        self.store(planner, &block);
    }

    fn store(&self, planner: &mut Planner, block: &Loop) {
        let (graph, result) = (planner.graph(), self.result);
        let (tensor, name) = (&graph[result], graph[result].name.clone());
        let extents = |id: TensorId| {
            Vec::from_iter(
                graph[id].shape().into_iter().zip(&self.sizes).map(|(n, size)| ceil_div(n, *size)),
            )
        };
        let column = self.sides[1][self.sides[1].len() - 1];
        let bytes = tensor.dtype.bytes() as i64;
        let is_plain = self.shape.stores_in_bulk
            && tensor.rank() == graph[self.whole].rank()
            && extents(result) == extents(self.whole)
            && tensor.stage().iter().flat_map(|own| own.body.loads()).all(|load| {
                load.tensor != self.whole || load.affine() == Some(Index::axes(tensor.rank()))
            });
        let run = (SWIZZLE / bytes).min(self.sizes[column]);
        let order = planner.storage_order(result);
        let tile = Tile {
            id: result,
            sizes: self.sizes[..tensor.rank()].to_vec(),
            order,
            inner: column,
            run,
        };
        let is_whole = tensor.axes.iter().zip(&self.sizes).all(|(axis, &size)| axis.size() >= size);
        let copy = (is_plain && is_whole && tile.can_store(planner)).then(|| {
            planner.rewrite(result, Action::Pack { tensor: name, at: None, name: None })?.pop()
        });
        if let Some(copy) = copy.flatten() {
            let actions = tile.in_shared_memory(planner);
            let mut steps = planner.edit(copy);
            steps.compute_at(self.whole, &block.name);
            actions.into_iter().for_each(|action| steps.push(action));
            planner.edit(result).push(Action::Tma);
        }
        planner.edit(result).compute_at(self.whole, &block.name);
    }
}
