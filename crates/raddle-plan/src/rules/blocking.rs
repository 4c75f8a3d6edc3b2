//! The loops of a contraction: blocks of rows, panels of columns, parts of the reduction, tiles.

use raddle_ir::index::{ceil_div, gcd};
use raddle_ir::{Index, TensorId, Var};
use raddle_schedule::Action;

use super::contraction::TiledProduct;
use super::inline::is_padding;
use super::pooling::Pooling;
use super::tile::{Tile, best_tile};
use super::{Region, TASKS, can_pause, even_block, nest, state, tasks_for};
use crate::planner::{Loop, Planner, count, sure_count, whole_loops};

/// The most rows of a block, as a tuner may choose them.
const BLOCK_ROWS: [i64; 12] = [12, 24, 36, 48, 72, 100, 150, 200, 300, 400, 800, 3200];

/// Lines are taken together only while that leaves so many blocks.
const MIN_BLOCKS_OF_LINES: i64 = 2;

/// Terms whose weights are widened together, where only one tile reads them.
const WIDENED_TERMS: i64 = 32;

/// The stage's loops, by what they do.
struct Roles {
    batch: Vec<Loop>,
    rows: Vec<Loop>,
    column: Loop,
    summed: Vec<Loop>,
    /// The axis of each of those.
    order: Vec<usize>,
}

struct Sizes {
    tile: Tile,
    /// Columns that share their rows' operand.
    width: i64,
    /// Whether each tile stays within one line of the innermost axis of the rows.
    keeps_lines: bool,
    /// `None` if all tiles are one block.
    block_tiles: Option<i64>,
    /// How many of the product's `lines` a block has.
    block_lines: i64,
    /// How many parts the reduction is taken in, so that a panel does not crowd the cache.
    parts: i64,
    is_parallel: bool,
    pads: bool,
    packs: bool,
    /// How far ahead panels are prefetched, or 0.
    panels_ahead: i64,
    pooling: Option<Pooling>,
}

impl TiledProduct {
    fn roles(&self, planner: &Planner, region: &Region) -> Roles {
        let (rank, loops) = (planner.graph()[region.id].rank(), &region.loops);

        // The reduction walks along the memory of the rows' operand.
        let address = planner.load_address(region.id, &self.rows_operand);
        let stride = |axis| address.stride(Var::axis(axis)).filter(|&stride| stride != 0);
        let mut summed: Vec<_> = (rank..loops.len()).collect();
        summed.sort_by_key(|&axis| std::cmp::Reverse(stride(axis).map_or(i64::MAX, i64::abs)));
        summed.sort_by_key(|&axis| self.dot.is_some_and(|own| own.1 == axis));
        let batch: Vec<_> =
            (0..rank).filter(|axis| *axis != self.column && !self.rows.contains(axis)).collect();
        Roles {
            batch: region.loops_of(&batch),
            rows: region.loops_of(&self.rows),
            column: loops[self.column].clone(),
            summed: region.loops_of(&summed),
            order: summed,
        }
    }

    /// The register tile and, if tiles are to stay within lines, a line's length in whole tiles.
    /// Where lines do not lie end to end, a tile across them needs an address for each row.
    fn tile(&self, planner: &Planner, region: &Region, width: i64) -> (Tile, Option<i64>) {
        // A term that is more than a product needs registers of its own.
        let mut target = planner.target_for(self.dot.map(|own| own.0));
        let term = planner.graph()[region.id].reduction_domain().map(|domain| domain.term);
        let term = term.as_ref().or(planner.graph()[region.id].stage().map(|stage| &stage.body));
        if term.is_some_and(|own| own.kind().operands().iter().any(|each| each.size() > 2)) {
            target.vector_registers -= 4;
        }
        let best = |rows| {
            best_tile(
                &target,
                planner.lanes(region.id),
                [rows, width],
                self.suits(planner, region.id),
            )
        };
        let height: i64 = self.rows.iter().map(|&axis| region.loops[axis].extent).product();
        let (across, address) = (best(height), planner.load_address(region.id, &self.rows_operand));
        let [.., outer, inner] = self.rows[..] else {
            return (across.or_chosen(planner, region.id), None);
        };
        let (line, stride) = (region.loops[inner].extent, |axis| address.stride(Var::axis(axis)));
        let within = best(line);
        let crosses = stride(outer) == stride(inner).map(|step| step * line)
            || within.cost * (height / line) as f64 > planner.core.address_cost * across.cost;
        if planner.choose_whether(region.id, "crosses_lines", crosses) {
            return (across.or_chosen(planner, region.id), None);
        }
        let within = within.or_chosen(planner, region.id);
        (within, Some(ceil_div(line, within.rows) * within.rows))
    }

    /// Whether a tile stays within the blocks of a domain and of a cache, and leaves few tails of rows
    /// that a run has a multiple of.
    fn suits(&self, planner: &Planner, id: TensorId) -> impl Fn([i64; 2]) -> bool {
        let (graph, row) = (planner.graph(), self.rows.last().copied());
        let conditions = graph[id].reduction_domain().map_or(Vec::new(), |own| own.conditions);
        let mut blocks = Vec::from_iter(conditions.iter().flat_map(|own| own.0.blocks()));
        let cache = graph.appended(self.columns_operand.tensor).map(|own| own.1);
        blocks.extend(
            (cache.is_some() && cache == self.panel_axis()).then_some((self.column, state::BLOCK)),
        );
        let step = row.map(|axis| graph[id].axes[axis].extent.index().step());
        let step = step.filter(|own| [2, 3, 4, 6, 8].contains(own)).unwrap_or(1);
        move |[rows, columns]| {
            let along = |axis| {
                if axis == self.column {
                    columns
                } else if Some(axis) == row {
                    rows
                } else {
                    1
                }
            };
            blocks.iter().all(|&(axis, block)| block % along(axis) == 0)
                && (rows % step == 0 || step % rows == 0)
        }
    }

    fn sizes(&self, planner: &Planner, region: &Region, roles: &Roles) -> Sizes {
        let (graph, target, lanes) = (planner.graph(), planner.target, planner.lanes(region.id));
        let source = self.columns_operand.tensor;
        let bytes = graph[self.rows_operand.tensor].dtype.bytes() as i64;
        let (width, depth) = (self.run.min(roles.column.extent), count(&roles.summed));
        let (tile, line) = self.tile(planner, region, width);
        let height = count(&roles.rows)
            / line.map_or(1, |_| roles.rows[roles.rows.len() - 1].extent)
            * line.unwrap_or(1);
        let (panels, panel_bytes) = (ceil_div(width, tile.columns), depth * tile.columns * bytes);
        let parts = if roles.rows.is_empty() || !can_pause(&graph[region.id]) {
            1
        } else {
            let own = ceil_div(panel_bytes, target.l2_bytes / 4);
            planner.choose(region.id, "parts", own, &[1, 2, 3, 4, 6, 8]).min(roles.summed[0].extent)
        };

        let lines = self.lines.map_or(1, |axis| region.loops[axis].extent);
        let row_bytes =
            (graph[self.rows_operand.tensor].elements() / height / lines).clamp(1, depth) * bytes;
        let cached_rows = target.l2_bytes / 2 / row_bytes;
        let for_cache = if cached_rows >= planner.core.cached_rows {
            cached_rows
        } else {
            planner.core.streamed_rows
        };
        let tasks =
            if region.is_whole { tasks_for(planner, count(&region.loops) / lanes) } else { 1 };
        // With rows enough for all the tasks, each block pads what it reads and takes every panel.
        let pads = self.is_padded(planner, region)
            && planner.choose_whether(
                region.id,
                "fuses_padding",
                height >= TASKS * planner.core.task_rows,
            );
        let other_tasks =
            count(&roles.batch) * (roles.column.extent / width) * if pads { 1 } else { panels };
        // Each block widens the weights again.
        let is_widened = self.widens_weights(planner, region.id);
        let least = if is_widened { planner.core.packing_rows } else { planner.core.task_rows };
        let for_tasks = ceil_div(height, ceil_div(tasks, other_tasks)).max(least);
        let block_lines = (for_cache / height).clamp(1, (lines / MIN_BLOCKS_OF_LINES).max(1));
        // A run may have more rows than were planned for.
        let has_blocks = roles.rows.iter().any(|each| each.is_dynamic);
        let most = planner.choose(region.id, "block_rows", for_cache.min(for_tasks), &BLOCK_ROWS);
        let mut block_rows =
            even_block(height, most, line.filter(|&line| line <= most).unwrap_or(tile.rows));

        // A pooling needs blocks of whole bands of windows, and a panel of those must stay cached.
        let mut pooling = None;
        if let Some((found, band)) = self.pooling(planner, region, line).filter(|_| parts == 1) {
            let (least, result_bytes) = (
                band / gcd(band, tile.rows) * tile.rows,
                tile.columns * graph[region.id].dtype.bytes() as i64,
            );
            if least * result_bytes <= target.l2_bytes / 2 {
                block_rows =
                    least * (block_rows.min(target.l1_bytes / result_bytes) / least).max(1);
                pooling = Some(found);
            }
        }

        let is_contiguous =
            planner.load_address(region.id, &self.columns_operand).stride(Var::axis(self.column))
                == Some(1);
        let is_reused = block_rows > 2 * tile.rows
            && graph[source].elements() * bytes > target.l1_bytes / 2
            && graph.appended(source).is_none();
        let is_constant = planner.is_constant(source);
        let packs = source != self.rows_operand.tensor
            && (is_constant
                || !is_contiguous
                || self.dot.is_some()
                || planner.choose_whether(region.id, "packs", is_reused));
        let fetches_panels = is_constant
            && packs
            && height > tile.rows
            && panels > 1
            && panels * panel_bytes > target.l2_bytes / 4;
        let panels_ahead =
            planner.choose(region.id, "panels_ahead", fetches_panels.into(), &[0, 1, 2]);
        // Each block also pads the rows that it shares with its neighbours.
        let pads =
            pads && block_rows < height && block_rows >= roles.rows[roles.rows.len() - 1].extent;
        Sizes {
            pads,
            tile,
            keeps_lines: line.is_some(),
            width,
            block_tiles: (block_rows < height || has_blocks).then_some(block_rows / tile.rows),
            block_lines,
            parts,
            is_parallel: tasks > 1,
            packs,
            panels_ahead,
            pooling,
        }
    }

    pub(super) fn schedule(&self, planner: &mut Planner, region: &Region) {
        let (id, lanes, roles) = (region.id, planner.lanes(region.id), self.roles(planner, region));
        let sizes = self.sizes(planner, region, &roles);
        let Roles { batch: mut shared, rows, mut column, mut summed, order } = roles;
        let widens = self.widens_weights(planner, id);
        // With one tile of rows nothing is used twice, so weights are widened a little at a time.
        let is_once = count(&rows) <= sizes.tile.rows
            && sure_count(&rows) == count(&rows)
            && sizes.block_lines == 1;
        let chunk = self.block_length(planner, order[order.len() - 1]).max(WIDENED_TERMS);
        let is_chunked = widens
            && is_once
            && sizes.parts == 1
            && matches!(&summed[..], [only] if !only.is_dynamic && only.extent > chunk);
        let mut extents = Vec::from_iter(region.loops.iter().map(|own| own.extent));
        let is_short = count(&summed) <= planner.core.fetching_depth
            && sizes.pooling.is_none()
            && sizes.parts == 1;
        let epilogue = region.only_epilogue().filter(|_| is_short && region.is_whole);
        let streams = epilogue.map_or(Vec::new(), |epilogue| streams(planner, epilogue, id));
        let ahead = planner.choose(id, "tiles_ahead", 1, &[0, 1, 2, 4]);
        let streams = if ahead == 0 { Vec::new() } else { streams };
        let is_small =
            sizes.tile.rows * sizes.tile.columns / lanes <= planner.core.doubled_products;
        let unrolled = planner.choose(id, "unroll", 1 + i64::from(is_small), &[1, 2, 4, 8]);
        let panels_first = !sizes.pads && planner.choose_whether(id, "panels_first", false);

        let mut steps = planner.edit(id);
        steps.reorder(
            region.outer.iter().chain(&shared).chain(&rows).chain([&column]).chain(&summed),
        );
        let mut lines = None;
        if let Some(axis) = self.lines.filter(|_| sizes.block_lines > 1) {
            let all = shared.iter_mut().find(|each| each.name == region.loops[axis].name);
            let all = all.expect("the lines are among the batch");
            let [blocks, within] = steps.split(all, sizes.block_lines);
            (*all, lines) = (blocks, Some(within));
        }
        if sizes.width < column.extent {
            let [group, within] = steps.split(&column, sizes.width);
            shared.push(group);
            column = within;
        }
        let [panel, vector] = steps.split(&column, sizes.tile.columns);
        let (mut tiles, mut row) = (None, None);
        if let Some((line, lines)) = rows.split_last().filter(|_| sizes.keeps_lines) {
            let [along, within] = steps.split(line, sizes.tile.rows);
            (tiles, row) = (Some(steps.fuse(&[lines, &[along]].concat())), Some(within));
        } else if !rows.is_empty() {
            let all = steps.fuse(&rows);
            [tiles, row] = steps.split(&all, sizes.tile.rows).map(Some);
        }
        if let Some((all, block_tiles)) = tiles.as_mut().zip(sizes.block_tiles) {
            let [block, within] = steps.split(all, block_tiles);
            shared.push(block);
            *all = within;
        }
        let is_swapped = panels_first && sizes.block_tiles.is_some() && tiles.is_some();
        shared.insert(shared.len() - usize::from(is_swapped), panel.clone());
        let part = (sizes.parts > 1).then(|| {
            let (extent, unit) =
                (summed[0].extent, if summed.len() == 1 { 4 * lanes.max(4) } else { 1 });
            let [part, within] =
                steps.split(&summed[0], ceil_div(extent, sizes.parts * unit) * unit);
            summed[0] = within;
            part
        });
        let mut widening = panel.clone();
        if is_chunked {
            let [chunks, within] = steps.split(&summed[0], chunk);
            (widening, extents[order[0]], summed) = (chunks.clone(), chunk, vec![chunks, within]);
        }
        let term = self.dot.map(|(dot, _)| {
            let last = summed.len() - 1;
            let [words, term] = steps.split(&summed[last], dot.terms());
            summed[last] = words;
            (term, dot)
        });
        steps.reorder(
            shared
                .iter()
                .chain(&part)
                .chain(&lines)
                .chain(&tiles)
                .chain(&summed)
                .chain(&row)
                .chain([&vector])
                .chain(term.as_ref().map(|own| &own.0)),
        );

        row.iter().for_each(|row| steps.unroll(row));
        steps.vectorize(&vector);
        term.iter().for_each(|(term, dot)| steps.tensorize(term, *dot));
        let last = &summed[summed.len() - 1];
        if last.extent <= steps.core.unrolled_depth && !last.is_dynamic && summed.len() > 1 {
            steps.unroll(last);
        } else if unrolled > 1 && last.extent % unrolled == 0 {
            steps.push(Action::Unroll { of: last.name.clone(), factor: Some(unrolled) });
        }
        let threaded = &shared[..shared.len() - usize::from(sizes.pads)];
        threaded.iter().filter(|_| sizes.is_parallel).for_each(|each| steps.parallel(each));

        // The epilogue goes in the last part, which is cut off for it.
        let mut fetching = vec![part.clone().unwrap_or(panel.clone())];
        let mut finishing = tiles.as_ref().unwrap_or(&panel).name.clone();
        if let Some(part) = part.filter(|part| part.extent > 1 && !region.epilogues.is_empty()) {
            fetching = steps.cut(&part, part.extent - 1, ["early", "last"]).into();
            finishing = format!("{}.{finishing}", fetching[1].name);
        }
        let mut source = self.columns_operand.tensor;
        extents[self.column] = vector.extent;
        if widens {
            let constant = self.widen(planner, (id, &widening), &order, &extents);
            fetching = Vec::from_iter(constant.map(|_| panel.clone()));
            source = constant.unwrap_or(source);
        } else if self.makes_panels(planner, id)
            && planner.contiguous_axis(source) == self.panel_axis()
        {
            self.compute_panels(planner, id, &panel, vector.extent);
        } else if sizes.packs {
            planner.edit(id).pack(source, &panel);
        }
        let cache = planner.graph().appended(source).filter(|_| !sizes.packs).map(|own| own.1);
        let row_bytes = sizes.tile.columns * planner.graph()[source].dtype.bytes() as i64;
        let rows_ahead = ceil_div(planner.core.prefetch_bytes, row_bytes);
        let mut steps = planner.edit(id);
        match cache {
            Some(_) if cache == self.panel_axis() => steps.prefetch(source, &panel, 1),
            Some(_) if let [only] = &summed[..] => steps.prefetch(source, only, rows_ahead),
            _ => {}
        }
        fetching
            .iter()
            .filter(|_| sizes.panels_ahead > 0)
            .for_each(|each| steps.prefetch(source, each, sizes.panels_ahead));
        tiles.inspect(|tiles| {
            streams.iter().for_each(|&stream| steps.prefetch(stream, tiles, ahead))
        });
        for &epilogue in &region.epilogues {
            planner.edit(epilogue).compute_at(id, &finishing);
        }
        if sizes.pads {
            let padded = self.rows_operand.tensor;
            planner.edit(padded).compute_at(id, &threaded[threaded.len() - 1].name);
            let loops = whole_loops(&planner.graph()[padded]);
            nest::schedule(planner, &Region::guest(padded, loops));
        }
        if let Some(pooling) = sizes.pooling {
            pooling.schedule(planner, id, &panel, self.column, false);
        }
    }

    /// Computes the columns' operand inside `panel`, so many columns at a time.
    fn compute_panels(&self, planner: &mut Planner, id: TensorId, panel: &Loop, columns: i64) {
        let source = self.columns_operand.tensor;
        let mut loops = whole_loops(&planner.graph()[source]);
        for (own, subscript) in loops.iter_mut().zip(&self.columns_operand.subscripts) {
            let axis = subscript.as_affine().and_then(Index::as_var).and_then(Var::as_axis);
            own.extent = match axis {
                Some(axis) if axis == self.column => columns,
                Some(axis) if axis >= planner.graph()[id].rank() => own.extent,
                _ => 1,
            };
        }
        planner.edit(source).compute_at(id, &panel.name);
        nest::schedule(planner, &Region::guest(source, loops));
    }

    /// Whether the rows are those of one image, read from a padded copy that nothing else needs.
    fn is_padded(&self, planner: &Planner, region: &Region) -> bool {
        let (padded, is_dense) =
            (self.rows_operand.tensor, self.run == region.loops[self.column].extent);
        let is_own = planner.is_movable(padded)
            && planner.only_reader(padded) == Some(region.id)
            && !planner.is_constant(padded);
        let pads = is_padding(&planner.graph()[padded]);
        region.is_whole && is_dense && self.rows.len() == 2 && is_own && pads
    }

    /// The pooling that follows the epilogue, and the rows in one band of its windows.
    fn pooling(
        &self,
        planner: &Planner,
        region: &Region,
        line: Option<i64>,
    ) -> Option<(Pooling, i64)> {
        let epilogue = region
            .only_epilogue()
            .filter(|&epilogue| region.is_whole && planner.reads_in_place(epilogue, region.id))?;
        let (pooling, [height, width]) =
            (Pooling::after(planner, epilogue)?, <[usize; 2]>::try_from(&self.rows[..]).ok()?);
        let only_rows = pooling
            .window
            .iter()
            .enumerate()
            .all(|(axis, &window)| window == 1 || self.rows.contains(&axis));
        let band = pooling.window[height] * line.unwrap_or(region.loops[width].extent);
        only_rows.then_some((pooling, band))
    }
}

/// The tensors of the result's size that an epilogue reads and writes, if they are too large to be
/// cached. A panel takes a little of each of their rows, which no hardware prefetcher follows.
pub fn streams(planner: &Planner, epilogue: TensorId, result: TensorId) -> Vec<TensorId> {
    let (graph, tensor) = (planner.graph(), &planner.graph()[epilogue]);
    let is_large = tensor.bytes() > planner.target.l2_bytes / 4;
    let is_stream =
        |id: &TensorId| is_large && *id != result && graph[*id].elements() == tensor.elements();
    tensor.sources().into_iter().chain([epilogue]).filter(is_stream).collect()
}
