//! Matrix products and convolutions: a tile for each block, with both operands in shared memory,
//! and a smaller one in each thread's registers.

use raddle_ir::index::ceil_div;
use raddle_ir::{Index, Interval, Load, Ranges, TensorId, Var};
use raddle_schedule::gpu::{GpuIndex, Space};
use raddle_schedule::region::span;
use raddle_schedule::{Action, LayoutDimension, Step};
use raddle_target::Gpu;

use super::bind;
use crate::planner::{Loop, Planner, count, uses_axis, whole_loops};
use crate::rules::inline::is_padding;

/// The side of a block's tile, with that of a thread's. The first to fill the GPU is taken.
const TILES: [(i64, i64); 4] = [(128, 8), (64, 4), (32, 2), (16, 2)];
const MAX_WINDOW: i64 = 64;

pub struct Product {
    pub id: TensorId,
    /// The operand that has the rows, then the one that has the columns.
    pub operands: [Load; 2],
    /// The axes that only each of those has. The columns include the innermost.
    pub sides: [Vec<usize>; 2],
}

impl Product {
    pub fn of(planner: &Planner, gpu: &Gpu, id: TensorId) -> Option<Product> {
        let tensor = &planner.graph()[id];
        let mut operands = tensor.contraction()?.operands()?.map(Load::clone);
        let only = |own: usize| {
            let is_own = |&axis: &usize| {
                tensor.axes[axis].size() > 1
                    && uses_axis(&operands[own], axis)
                    && !uses_axis(&operands[1 - own], axis)
            };
            Vec::from_iter((0..tensor.rank()).filter(is_own))
        };
        let mut sides = [only(0), only(1)];
        if sides[0].last() > sides[1].last() {
            sides.reverse();
            operands.reverse();
        }
        let length =
            |side: &Vec<usize>| side.iter().map(|&axis| tensor.axes[axis].size()).product::<i64>();
        sides.iter().all(|side| length(side) >= gpu.shared_tile_side).then_some(Product {
            id,
            operands,
            sides,
        })
    }

    /// Returns the loop that is bound to blocks.
    pub fn schedule(&self, planner: &mut Planner, gpu: &Gpu, tile_steps: &mut Vec<Step>) -> Loop {
        if let Some(block) = self.on_tensor_cores(planner, gpu, tile_steps) {
            return block;
        }
        let tensor = &planner.graph()[self.id];
        let (loops, rank) = (whole_loops(tensor), tensor.rank());
        let blocks = |sizes: &[i64]| {
            loops[..rank].iter().zip(sizes).map(|(l, &n)| ceil_div(l.extent, n)).product::<i64>()
        };
        let fills = |&(side, _): &(i64, i64)| {
            4 * blocks(&self.sizes(&loops, rank, side, gpu.barrier_depth))
                >= 3 * gpu.multiprocessors
        };
        let (side, registers) = TILES.into_iter().find(fills).unwrap_or(TILES[TILES.len() - 1]);
        let side = planner.choose(self.id, "block_side", side, &[16, 32, 64, 128, 256]);
        let registers = planner.choose(self.id, "thread_side", registers, &[1, 2, 4, 8]);
        let depth = planner.choose(self.id, "depth", gpu.barrier_depth, &[4, 8, 16, 32, 64]);
        let sizes = self.sizes(&loops, rank, side, depth);

        let mut steps = planner.edit(self.id);
        let (outer, inner): (Vec<_>, Vec<_>) =
            loops.iter().zip(&sizes).map(|(l, &n)| steps.split(l, n).into()).unzip();
        let of = |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| inner[axis].clone()));
        let batch: Vec<_> = (0..rank).filter(|axis| !self.sides.concat().contains(axis)).collect();
        let (batch, rows, columns) = (of(&batch), of(&self.sides[0]), of(&self.sides[1]));
        steps.reorder(
            [&outer[..rank], &batch, &outer[rank..], &rows, &columns, &inner[rank..]]
                .into_iter()
                .flatten(),
        );
        let block = steps.fuse(&outer[..rank]);
        let [[row_threads, own_rows], [column_threads, own_columns]] =
            [rows, columns].map(|side| {
                let all = steps.fuse(&side);
                steps.split(&all, registers)
            });
        let threads = [row_threads, column_threads];
        steps.reorder(threads.iter().chain(&inner[rank..]).chain([&own_rows, &own_columns]));
        let threads = steps.fuse(&threads);
        bind(&mut steps, &block, GpuIndex::Block(0));
        bind(&mut steps, &threads, GpuIndex::Thread(0));
        steps.unroll(&own_rows);
        steps.vectorize(&own_columns);

        let is_square = self.operands[0].tensor == self.operands[1].tensor;
        for operand in self.operands.iter().filter(|_| !is_square && count(&inner[rank..]) > 1) {
            if tile_bytes(planner, operand, &loops, &sizes) <= gpu.shared_tile_bytes {
                self.share(planner, operand, &outer[outer.len() - 1], tile_steps);
            }
        }
        block
    }

    /// The tile's extent along each axis. Each side takes its innermost axes first.
    fn sizes(&self, loops: &[Loop], rank: usize, side: i64, depth: i64) -> Vec<i64> {
        let mut sizes = vec![1; loops.len()];
        let reduction: Vec<_> = (rank..loops.len()).collect();
        for (axes, mut room) in
            [(&self.sides[0], side), (&self.sides[1], side), (&reduction, depth)]
        {
            let mut taken = 1;
            for &axis in axes.iter().rev() {
                let extent = loops[axis].extent;
                let is_window = axis > rank && taken * extent <= MAX_WINDOW;
                let even = ceil_div(extent, ceil_div(extent, room));
                sizes[axis] = if is_window {
                    extent
                } else if extent % room == 0 || extent > 4 * room {
                    room
                } else {
                    even
                };
                (taken, room) = (taken * sizes[axis], (room / sizes[axis]).max(1));
            }
        }
        sizes
    }

    /// Brings an operand's tile to shared memory, with the reduction outermost. Padding is made there.
    fn share(&self, planner: &mut Planner, operand: &Load, at: &Loop, tile_steps: &mut Vec<Step>) {
        let (graph, source) = (planner.graph(), operand.tensor);
        let subscripts = operand.affine().expect("operands are affine");
        let is_spatial = |axis: &usize| {
            subscripts[*axis].any_var(|var| var.expect_axis() < graph[self.id].rank())
        };
        let mut order: Vec<_> = (0..subscripts.len()).collect();
        order.sort_by_key(is_spatial);
        let whole = |axis: usize| LayoutDimension::whole(&graph[source].axes[axis].name);
        let actions = [
            Action::StoreIn { space: Space::Shared },
            Action::Layout { dimensions: order.into_iter().map(whole).collect() },
        ];
        let is_made_here = planner.is_movable(source)
            && planner.only_reader(source) == Some(self.id)
            && is_padding(&graph[source]);
        if is_made_here {
            let mut steps = planner.edit(source);
            steps.compute_at(self.id, &at.name);
            actions.into_iter().for_each(|action| steps.push(action));
        } else {
            self.pack(planner, source, at, actions, tile_steps);
        }
    }

    pub fn pack(
        &self,
        planner: &mut Planner,
        source: TensorId,
        at: &Loop,
        actions: impl IntoIterator<Item = Action>,
        tile_steps: &mut Vec<Step>,
    ) {
        let graph = planner.graph();
        let tensor = graph[source].name.clone();
        let mut name = format!("{tensor}_tile{}", self.id.position());
        while graph.find(&name).is_some() {
            name.push('_');
        }
        tile_steps.extend(actions.into_iter().map(|action| Step::new(&name, action)));
        planner.edit(self.id).push(Action::Pack {
            tensor,
            at: Some(at.name.clone()),
            name: Some(name),
        });
    }
}

/// The size of the box that one step of a block reads. Only sums of axes are certain to give it.
fn tile_bytes(planner: &Planner, operand: &Load, loops: &[Loop], sizes: &[i64]) -> i64 {
    let (mut ranges, mut outer, mut point) = (Ranges::default(), Vec::new(), Vec::new());
    for (position, (each, &size)) in loops.iter().zip(sizes).enumerate() {
        let [tile, within] = [0, 1].map(|n| Var::Loop(2 * position as u32 + n));
        ranges.set(tile, Interval::below(ceil_div(each.extent, size)));
        ranges.set(within, Interval::below(size));
        outer.push(tile);
        point.push(Index::from(tile) * size + within);
    }
    let source = &planner.graph()[operand.tensor];
    let extent = |(index, whole): (&Index, i64)| match index
        .vars()
        .iter()
        .all(|&var| index.stride(var).is_some())
    {
        true => span(&index.at(&point).simplified(&ranges), &outer, &ranges).count.min(whole),
        false => whole,
    };
    let subscripts = operand.affine().expect("operands are affine");
    subscripts
        .iter()
        .zip(source.shape())
        .map(extent)
        .fold(source.dtype.bytes() as i64, i64::saturating_mul)
}
