//! Sums of products of two tensors: matrix products and convolutions.

use raddle_ir::index::{ceil_div, gcd};
use raddle_ir::{Atom, Axis, BinaryOp, ExprKind, Index, Load, Reducer, TensorId, Var};
use raddle_schedule::Action;
use raddle_schedule::verify::{Verdict, judge};

use super::pooling::Pooling;
use super::tile::{Tile, best_tile};
use super::{Region, even_block, tasks_for};
use crate::planner::{Planner, count, uses_axis};

/// Axes are given by position.
pub struct Contraction {
    /// The operand whose elements are broadcast, one for each row of a tile.
    pub rows_operand: Load,
    /// The operand that is read in vectors.
    pub columns_operand: Load,
    /// The axis along the vectors.
    pub column: usize,
    /// How many consecutive columns share their rows' operand, as those of a group do.
    run: i64,
    /// The axes that only the rows' operand has.
    rows: Vec<usize>,
}

impl Contraction {
    pub fn of(planner: &Planner, id: TensorId) -> Option<Contraction> {
        let stage = planner.graph()[id]
            .stage()
            .filter(|stage| stage.is_reduction() && stage.reducer == Reducer::Sum)?;
        let ExprKind::Binary(BinaryOp::Mul, a, b) = stage.body.kind() else { return None };
        let (a, b) = (a.as_load()?, b.as_load()?);
        let candidates = [(b, a), (a, b)]
            .into_iter()
            .filter_map(|(rows, columns)| Contraction::with_roles(planner, id, rows, columns));
        // Weights are packed for free, and so are the better operand to need in vectors.
        let merit = |each: &Contraction| {
            (
                each.run >= planner.lanes(id),
                planner.is_constant(each.columns_operand.tensor),
                each.column,
            )
        };
        candidates.max_by_key(merit)
    }

    fn with_roles(
        planner: &Planner,
        id: TensorId,
        rows_operand: &Load,
        columns_operand: &Load,
    ) -> Option<Contraction> {
        let tensor = &planner.graph()[id];
        let (subscripts, _) = (rows_operand.affine()?, columns_operand.affine()?);
        let long_axes = || (0..tensor.rank()).filter(|&axis| tensor.axes[axis].size() > 1);
        let run = |axis: usize| {
            let mut uses = subscripts
                .iter()
                .flat_map(Index::terms)
                .filter(|term| term.0.any_var(&mut |var| var == Var::axis(axis)));
            match (uses.next(), uses.next()) {
                (None, _) => tensor.axes[axis].size(),
                (Some((Atom::Div(number, group), _)), None) if **number == Index::axis(axis) => {
                    *group
                }
                _ => 1,
            }
        };
        let column =
            long_axes().rfind(|&axis| uses_axis(columns_operand, axis) && run(axis) > 1)?;
        let rows: Vec<_> = long_axes().filter(|&axis| !uses_axis(columns_operand, axis)).collect();
        // A matrix that is read once, along its rows, is better summed in vectors than transposed.
        let is_along_rows =
            planner.load_address(id, columns_operand).stride(Var::axis(column)) != Some(1);
        let is_transposed = is_along_rows && !planner.is_constant(columns_operand.tensor);
        // A window that one filter slides along the columns is a stencil.
        let slides = columns_operand.affine()?.iter().any(|index| {
            index.uses(Var::axis(column)) && index.any_var(|var| var.0 as usize >= tensor.rank())
        });
        if rows.is_empty() && (is_transposed || slides) {
            return None;
        }
        Some(Contraction {
            rows_operand: rows_operand.clone(),
            columns_operand: columns_operand.clone(),
            column,
            run: run(column),
            rows,
        })
    }

    /// Loops over blocks of rows, panels of columns, tiles, and then the whole reduction.
    pub fn schedule(&self, planner: &mut Planner, region: &Region) {
        let (id, loops) = (region.id, &region.loops);
        let (tensor, target, lanes) = (&planner.graph()[id], planner.target, planner.lanes(id));
        let (rank, bytes) = (tensor.rank(), tensor.dtype.bytes() as i64);
        let pick =
            |axes: &[usize]| axes.iter().map(|&axis| loops[axis].clone()).collect::<Vec<_>>();

        // The reduction walks along the memory of the rows' operand.
        let rows_address = planner.load_address(id, &self.rows_operand);
        let mut summed: Vec<_> = (rank..loops.len()).collect();
        summed.sort_by_key(|&axis| {
            std::cmp::Reverse(
                rows_address
                    .stride(Var::axis(axis))
                    .filter(|&stride| stride != 0)
                    .map_or(i64::MAX, i64::abs),
            )
        });
        let (summed, rows) = (pick(&summed), pick(&self.rows));
        let mut batch = pick(
            &(0..rank)
                .filter(|axis| *axis != self.column && !self.rows.contains(axis))
                .collect::<Vec<_>>(),
        );
        let (height, width, depth) =
            (count(&rows), self.run.min(loops[self.column].extent), count(&summed));
        let Tile { rows: tile_rows, columns: tile_columns, .. } =
            best_tile(target, lanes, height, width);

        let (panels, source) = (ceil_div(width, tile_columns), self.columns_operand.tensor);
        let row_bytes =
            (planner.graph()[self.rows_operand.tensor].elements() / height).clamp(1, depth) * bytes;
        let tasks = if region.is_whole { tasks_for(count(loops) / lanes) } else { 1 };
        let other_tasks = count(&batch) * (loops[self.column].extent / width) * panels;
        let cached_rows = target.l2_bytes / 2 / (row_bytes + (width * bytes).min(row_bytes));
        let block_rows = cached_rows
            .max(MIN_BLOCK_ROWS)
            .min(ceil_div(height, ceil_div(tasks, other_tasks)).max(MIN_SHARED_ROWS));
        let mut block_rows = even_block(height, block_rows, tile_rows);
        // A pooling needs blocks of whole bands of windows, and a panel of those must stay cached.
        let pooling = self.pooling(planner, region).filter(|(_, band)| {
            let least = band / gcd(*band, tile_rows) * tile_rows;
            let fits = least * tile_columns * bytes <= target.l2_bytes / 2
                && depth * tile_columns * bytes <= target.l2_bytes / 4;
            block_rows = if fits {
                least * (block_rows.min(target.l1_bytes / tile_columns / bytes) / least).max(1)
            } else {
                block_rows
            };
            fits
        });

        let is_constant = planner.is_constant(source);
        let is_contiguous =
            planner.load_address(id, &self.columns_operand).stride(Var::axis(self.column))
                == Some(1);
        let is_reused = block_rows > 2 * tile_rows
            && planner.graph()[source].elements() * bytes > target.l1_bytes / 2;
        let packs =
            source != self.rows_operand.tensor && (is_constant || !is_contiguous || is_reused);

        let mut steps = planner.edit(id);
        steps.reorder(
            region
                .outer
                .iter()
                .chain(&batch)
                .chain(&rows)
                .chain([&loops[self.column]])
                .chain(&summed),
        );
        let mut column = loops[self.column].clone();
        if width < column.extent {
            let [group, within] = steps.split(&column, width);
            batch.push(group);
            column = within;
        }
        let [panel, vector] = steps.split(&column, tile_columns);
        let (mut shared, mut tile_loop, mut unrolled) = (batch, None, None);
        if !rows.is_empty() {
            let all = steps.fuse(&rows);
            let [mut tiles, row] = steps.split(&all, tile_rows);
            if block_rows < height {
                let [block, within] = steps.split(&tiles, block_rows / tile_rows);
                shared.push(block);
                tiles = within;
            }
            (tile_loop, unrolled) = (Some(tiles), Some(row));
        }
        shared.push(panel.clone());
        // A panel that would crowd the cache is taken a part of the reduction at a time.
        let mut summed = summed;
        let parts =
            ceil_div(depth * tile_columns * bytes, target.l2_bytes / 4).min(summed[0].extent);
        let part = (parts > 1 && tile_loop.is_some()).then(|| {
            let unit = if summed.len() == 1 { 4 * lanes } else { 1 };
            let [part, within] = steps.split(
                &summed[0],
                even_block(summed[0].extent, ceil_div(summed[0].extent, parts * unit) * unit, unit),
            );
            summed[0] = within;
            part
        });
        steps.reorder(
            shared
                .iter()
                .chain(&part)
                .chain(&tile_loop)
                .chain(&summed)
                .chain(&unrolled)
                .chain([&vector]),
        );
        unrolled.iter().for_each(|row| steps.unroll(row));
        steps.vectorize(&vector);
        let (last, products) = (&summed[summed.len() - 1], tile_rows * tile_columns / lanes);
        if last.extent <= MAX_UNROLLED_DEPTH && summed.len() > 1 {
            steps.unroll(last);
        } else if products <= MAX_ROLLED_PRODUCTS && last.extent % 2 == 0 {
            steps.push(Action::Unroll { of: last.name.clone(), factor: Some(2) });
        }
        if tasks > 1 {
            shared.iter().for_each(|each| steps.parallel(each));
        }

        // The epilogue goes in the last part, which is cut off for it.
        let (mut fetching, mut finishing) =
            (vec![part.clone().unwrap_or(panel.clone())], tile_loop.unwrap_or(panel.clone()).name);
        if let Some(part) = part.filter(|part| part.extent > 1 && region.epilogue.is_some()) {
            fetching = steps.cut(&part, part.extent - 1, ["early", "last"]).into();
            finishing = format!("{}.{finishing}", fetching[1].name);
        }
        if packs {
            steps.pack(source, &panel);
        }
        if is_constant
            && packs
            && panels > 1
            && height > tile_rows
            && depth * width * bytes > target.l2_bytes / 4
        {
            fetching.iter().for_each(|each| steps.prefetch(source, each, 1));
        }
        if let Some(epilogue) = region.epilogue {
            planner.edit(epilogue).compute_at(id, &finishing);
        }
        if let Some((pooling, _)) = pooling {
            pooling.schedule(planner, id, &panel, self.column, false);
        }
    }

    /// The pooling that follows the epilogue, and the rows in one band of its windows.
    fn pooling(&self, planner: &Planner, region: &Region) -> Option<(Pooling, i64)> {
        let (graph, epilogue) = (planner.graph(), region.epilogue.filter(|_| region.is_whole)?);
        let pooling = Pooling::after(planner, epilogue)?;
        let same_place = |index: &(usize, Index)| {
            index.1.simplified(&graph[epilogue].ranges())
                == Index::axis(index.0).simplified(&graph[epilogue].ranges())
        };
        let loads = graph[epilogue].stage()?.body.loads();
        let subscripts = loads.iter().find(|load| load.tensor == region.id)?.affine()?;
        let is_aligned = graph[epilogue].shape() == graph[region.id].shape()
            && subscripts.into_iter().enumerate().all(|each| same_place(&each));
        let [height, width] = self.rows[..] else { return None };
        let only_rows = is_aligned
            && pooling
                .window
                .iter()
                .enumerate()
                .all(|(axis, &window)| window == 1 || self.rows.contains(&axis));
        let band = pooling.window.get(height)? * region.loops[width].extent;
        only_rows.then_some((pooling, band))
    }
}

/// Rows over which reading a panel from beyond the cache is paid off.
const MIN_BLOCK_ROWS: i64 = 192;
/// The same for a panel that is read again only to make more tasks.
const MIN_SHARED_ROWS: i64 = 64;
/// An innermost reduction loop this short costs more in branches than in work.
const MAX_UNROLLED_DEPTH: i64 = 7;
/// A step of so few multiply-adds is taken twice in each iteration, to dilute the loop's own work.
const MAX_ROLLED_PRODUCTS: i64 = 12;

/// Whether it is a reduction over constants, which is work enough for a kernel of its own.
pub fn has_weights(planner: &Planner, id: TensorId) -> bool {
    let tensor = &planner.graph()[id];
    let is_product = |stage: &raddle_ir::Stage| {
        stage.is_reduction() && matches!(stage.body.kind(), ExprKind::Binary(BinaryOp::Mul, ..))
    };
    tensor.stage().is_some_and(is_product)
        && tensor.sources().iter().any(|&source| planner.is_constant(source))
}

/// The contraction that only `id` reads, an element for an element.
pub fn finished_by(planner: &Planner, id: TensorId) -> Option<TensorId> {
    let (graph, tensor) = (planner.graph(), &planner.graph()[id]);
    let loads = tensor.stage().filter(|stage| !stage.is_reduction())?.body.loads();
    let axes: Vec<_> = tensor
        .axes
        .iter()
        .map(Axis::size)
        .enumerate()
        .map(|(axis, size)| (Var::axis(axis), size))
        .collect();
    let is_finished = |load: &&&Load| {
        let source = load.tensor;
        planner.is_movable(source)
            && planner.only_reader(source) == Some(id)
            && planner.is_constant(source) == planner.is_constant(id)
            && loads.iter().filter(|other| other.tensor == source).count() == 1
            && (Contraction::of(planner, source).is_some() || has_weights(planner, source))
            && load.affine().is_some_and(|subscripts| {
                judge(&axes, &subscripts, &[], &graph[source].shape()) == Verdict::Exact
            })
    };
    loads
        .iter()
        .filter(is_finished)
        .map(|load| load.tensor)
        .max_by_key(|&source| graph[source].points())
}
