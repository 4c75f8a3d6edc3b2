//! A product of `f16` matrices: swizzled tiles from a pipeline of bulk copies, and `wgmma`.

use raddle_ir::index::{ceil_div, gcd};
use raddle_ir::{DType, Load};
use raddle_schedule::gpu::{GpuIndex, WGMMA_DEPTH, WGMMA_ROWS};
use raddle_schedule::{Action, Digit, LayoutDimension, Step};
use raddle_target::Gpu;

use super::bind;
use super::product::Product;
use crate::planner::{Loop, Planner, whole_loops};

const SWIZZLE: i64 = 128;
/// The elements in a row of one swizzle span.
const PANEL: i64 = SWIZZLE / 2;
/// Rows and columns of a block's tile. The first to fill the GPU is taken.
const TILES: [(i64, i64); 4] = [(128, 256), (128, 128), (64, 128), (64, 64)];

impl Product {
    pub fn on_tensor_cores(
        &self,
        planner: &mut Planner,
        gpu: &Gpu,
        tile_steps: &mut Vec<Step>,
    ) -> Option<Loop> {
        let tensor = &planner.graph()[self.id];
        let (loops, rank) = (whole_loops(tensor), tensor.rank());
        let (&[row], &[column], [depth]) = (&self.sides[0][..], &self.sides[1][..], &loops[rank..])
        else {
            return None;
        };
        let layouts = [
            layout(planner, &self.operands[0], row, rank)?,
            layout(planner, &self.operands[1], column, rank)?,
        ];
        let is_fit = tensor.dtype == DType::F32
            && depth.extent >= PANEL
            && self.operands[0].tensor != self.operands[1].tensor;
        let mut tiles = TILES
            .into_iter()
            .filter(|&(m, n)| is_fit && m <= loops[row].extent && n <= loops[column].extent);
        let fills = |&(m, n): &(i64, i64)| {
            4 * ceil_div(tensor.elements(), m * n) >= 3 * gpu.multiprocessors
        };
        let (rows, columns) = tiles.clone().find(fills).or(tiles.next_back())?;
        let rows = planner.choose(self.id, "block_rows", rows, &[64, 128, 256]);
        let columns = planner.choose(self.id, "block_columns", columns, &[64, 128, 256]);
        let together = planner.choose(self.id, "band", gpu.cached_tile_rows, &[1, 2, 4, 8, 16]);
        let buffers = planner.choose(self.id, "buffers", gpu.pipeline_buffers, &[2, 3, 4, 5, 6]);

        let mut steps = planner.edit(self.id);
        let [row_tiles, tile_rows] = steps.split(&loops[row], rows);
        let [bands, band] = steps.split(&row_tiles, gcd(row_tiles.extent, together));
        let [warpgroups, own_rows] = steps.split(&tile_rows, WGMMA_ROWS);
        let [column_tiles, own_columns] = steps.split(&loops[column], columns);
        let [panels, panel] = steps.split(depth, PANEL);
        let [instructions, own_depth] = steps.split(&panel, WGMMA_DEPTH);
        let batch =
            (0..rank).filter(|axis| ![row, column].contains(axis)).map(|axis| loops[axis].clone());
        let outer: Vec<_> = batch.chain([bands, column_tiles, band]).collect();
        steps.reorder(outer.iter().chain([
            &panels,
            &warpgroups,
            &instructions,
            &own_rows,
            &own_columns,
            &own_depth,
        ]));
        let block = steps.fuse(&outer);
        bind(&mut steps, &block, GpuIndex::Block(0));
        bind(&mut steps, &warpgroups, GpuIndex::Thread(1));
        steps.unroll(&instructions);
        steps.push(Action::Tensorize { of: own_rows.name, instruction: "wgmma".into() });
        steps.push(Action::Pipeline { at: panels.name.clone(), buffers });
        for (operand, layout) in self.operands.iter().zip(layouts) {
            let actions = [layout, Action::Swizzle { bytes: SWIZZLE }, Action::Tma];
            self.pack(planner, operand.tensor, &panels, actions, tile_steps);
        }
        Some(block)
    }
}

/// The layout of an operand's tile, if the copy engine can read it: it is a batch of whole `f16`
/// matrices, over the axes `side` and `depth` in either order, with aligned rows.
fn layout(planner: &Planner, operand: &Load, side: usize, depth: usize) -> Option<Action> {
    let (source, subscripts) = (&planner.graph()[operand.tensor], operand.affine()?);
    let (batch, [outer, inner]) = subscripts.split_last_chunk()?;
    let axes = [outer.as_var()?.as_axis()?, inner.as_var()?.as_axis()?];
    let is_batch = |index: &raddle_ir::Index| {
        !index.any_var(|var| var.as_axis().is_some_and(|axis| axes.contains(&axis)))
    };
    let last = source.rank() - 1;
    let mut dimensions =
        Vec::from_iter(source.axes.iter().map(|axis| LayoutDimension::whole(&axis.name)));
    let digit = |digit| LayoutDimension::digit(&source.axes[last].name, digit);
    if axes == [depth, side] {
        dimensions[last] = digit(Digit::Mod(PANEL));
        dimensions.insert(last - 1, digit(Digit::Div(PANEL)));
    }
    let is_plain = source.dtype == DType::F16
        && batch.iter().all(|index| {
            is_batch(index) && (index.as_var().is_some() || index.as_constant().is_some())
        })
        && (axes == [depth, side] || axes == [side, depth])
        && source.axes[last].size() % 8 == 0
        && (source.stage().is_none()
            || planner.is_movable(operand.tensor)
            || planner.graph().is_output(operand.tensor));
    is_plain.then_some(Action::Layout { dimensions })
}
