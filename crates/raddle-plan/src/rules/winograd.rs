//! Where Winograd's algorithm pays, and how its stages share a kernel.

use raddle_ir::index::ceil_div;
use raddle_ir::{Axis, DType, Index, TensorId, Var};
use raddle_schedule::{Action, Convolution, Digit, LayoutDimension};

use super::blocking::streams;
use super::inline::is_padding;
use super::layout::CONFLICT_PADDING;
use super::pooling::Pooling;
use super::tile::{Tile, best_tile};
use super::{even_block, is_repeatable};
use crate::planner::{Loop, Planner, whole_loops};

/// Tiles over which reading the weights from memory is paid off.
const MIN_BLOCK_TILES: i64 = 24;
/// Blocks of tiles that are enough to share between threads.
const MIN_BLOCKS: i64 = 8;
/// How far ahead the stream of weights is fetched.
const PREFETCH_BYTES: i64 = 8192;

/// A convolution after the `winograd` step.
pub struct Transformed {
    convolution: Convolution,
    size: i64,
    /// The stage that stores the result: the convolution, or what it was inlined into.
    root: TensorId,
    /// The stages that the step added, in its order.
    stages: [TensorId; 6],
}

/// How the tiles of one convolution are worked through.
struct Blocking {
    tile: Tile,
    /// Tiles in one block.
    block: i64,
    /// In multiply-adds of vectors.
    cost: f64,
}

/// Multiply-adds of vectors that fit in the time that a vector takes to come from memory.
const MEMORY_COST: f64 = 18.0;
/// The same for loading, transforming twice and storing one vector of a tile.
const TRANSFORM_COST: f64 = 14.0;
/// Steps of the reduction that starting and finishing a register tile cost.
const TILE_OVERHEAD: f64 = 4.0;

fn blocking(
    planner: &Planner,
    id: TensorId,
    size: i64,
    [tiles, channels, filters]: [i64; 3],
) -> Blocking {
    let (lanes, points) = (planner.lanes(id), (size + 2) * (size + 2));
    let tile = best_tile(planner.target, lanes, tiles, filters);
    let cached = planner.target.l2_bytes / 2 / (points * (channels + tile.columns) * 4);
    let weight_bytes = points * channels * filters * 4;
    let least = if weight_bytes > 4 * planner.target.l2_bytes {
        3 * MIN_BLOCK_TILES
    } else {
        MIN_BLOCK_TILES
    };
    let block = even_block(tiles, cached.max(least), tile.rows);
    let arithmetic = points as f64 * tile.cost * (channels as f64 + TILE_OVERHEAD);
    let transforms = (points * tiles) as f64
        * (ceil_div(channels, lanes) + ceil_div(filters, lanes)) as f64
        * TRANSFORM_COST;
    Blocking { tile, block, cost: overlapped(arithmetic, weight_bytes / 4 / lanes) + transforms }
}

/// Prefetching hides most of the shorter of the arithmetic and the reading of the weights.
fn overlapped(arithmetic: f64, weight_vectors: i64) -> f64 {
    let memory = weight_vectors as f64 * MEMORY_COST;
    arithmetic.max(memory) + 0.3 * arithmetic.min(memory)
}

/// Applies the step to each convolution that gains by it.
pub fn transform(planner: &mut Planner) -> Vec<Transformed> {
    let mut transformed: Vec<Transformed> = Vec::new();
    for id in planner.graph().live() {
        let Some(convolution) = Convolution::of(planner.graph(), id) else { continue };
        let is_free = planner.is_movable(id)
            && planner.graph()[id].dtype == DType::F32
            && !planner.is_constant(id);
        let size = (is_free && planner.is_constant(convolution.weights.tensor))
            .then(|| best_size(planner, id, &convolution))
            .flatten();
        let Some((size, added)) =
            size.and_then(|tile| Some((tile, planner.rewrite(id, Action::Winograd { tile })?)))
        else {
            continue;
        };
        let is_epilogue = |&reader: &TensorId| {
            let is_free =
                planner.is_movable(reader) && transformed.iter().all(|each| each.root != reader);
            is_free && is_repeatable(planner, reader) && planner.reads_in_place(reader, id)
        };
        let root = planner
            .only_reader(id)
            .filter(is_epilogue)
            .filter(|_| planner.rewrite(id, Action::Inline).is_some())
            .unwrap_or(id);
        let stages = added.try_into().expect("the step adds six stages");
        let found = Transformed { convolution, size, root, stages };
        found.absorb_padding(planner);
        transformed.push(found);
    }
    transformed
}

/// An open batch is planned for at its least, since more images only repeat the work of one.
fn planned(planner: &Planner, axis: &Axis) -> i64 {
    let least =
        |var: Var| planner.graph().sizes[var.as_size().expect("an extent has only sizes")].least;
    axis.extent.index().evaluate(&least)
}

/// The tile size that takes the least time, if any beats the direct sum.
fn best_size(planner: &Planner, id: TensorId, convolution: &Convolution) -> Option<i64> {
    let sizes: Vec<_> = planner.graph()[id].all_axes().map(|axis| planned(planner, axis)).collect();
    let (channels, filters, lanes) =
        (sizes[convolution.channel], sizes[convolution.filter], planner.lanes(id));
    let tiles = |size: i64| {
        convolution
            .batch
            .iter()
            .map(|&axis| sizes[axis])
            .chain(convolution.plane.map(|axis| ceil_div(sizes[axis], size)))
            .product()
    };
    let direct = best_tile(planner.target, lanes, tiles(1), filters).cost
        * (9.0 * channels as f64 + TILE_OVERHEAD);
    let direct = overlapped(direct, 9 * channels * filters / lanes);
    let costs = [2, 4, 6]
        .map(|size| (size, blocking(planner, id, size, [tiles(size), channels, filters]).cost));
    // A larger tile also costs memory and accuracy, so it must win clearly.
    let best = costs.into_iter().fold((None, direct), |best, (size, cost)| {
        if cost < 0.88 * best.1 { (Some(size), cost) } else { best }
    });
    let own = best.0.filter(|_| channels >= lanes).unwrap_or(0);
    Some(planner.choose(id, "winograd", own, &[0, 2, 4, 6])).filter(|&size| size > 0)
}

impl Transformed {
    pub fn owns(&self, id: TensorId) -> bool {
        id == self.root || self.stages.contains(&id)
    }

    /// The padding becomes part of the first pass, unless it also has to bring channels innermost.
    fn absorb_padding(&self, planner: &mut Planner) {
        let (image, graph) = (self.convolution.image.tensor, planner.graph());
        let pads = planner.is_movable(image)
            && planner.only_reader(image).is_some()
            && graph[image].stage().is_some_and(|stage| is_padding(&stage.body));
        if pads
            && graph[image].sources().iter().all(|&source| {
                graph[source].stage().is_some()
                    || self.channel_axis() == planner.storage_order(source).pop()
            })
        {
            planner.rewrite(image, Action::Inline);
        }
    }

    fn channel_axis(&self) -> Option<usize> {
        let channel = Index::axis(self.convolution.channel);
        self.convolution.image.subscripts.iter().position(|each| each.as_affine() == Some(&channel))
    }

    pub fn choose_layouts(&self, planner: &mut Planner) {
        planner.store_innermost(self.root, self.convolution.filter);
        self.channel_axis()
            .map(|axis| planner.store_innermost(self.convolution.image.tensor, axis));
    }

    pub fn schedule(&self, planner: &mut Planner) {
        let [taps, weights, rows, tiles, products, sums] = self.stages;
        let (root, conv, lanes) = (self.root, &self.convolution, planner.lanes(self.root));
        let loops_of = |planner: &Planner, id| {
            <[Loop; 4]>::try_from(whole_loops(&planner.graph()[id])[..4].to_vec())
                .expect("four axes")
        };
        let ([a, b, t, c], [.., f]) = (loops_of(planner, tiles), loops_of(planner, products));
        let count = planned(planner, &planner.graph()[tiles].axes[2]);
        let Blocking { tile, block, .. } =
            blocking(planner, root, self.size, [count, c.extent, f.extent]);
        let tile = tile.or_chosen(planner, products);
        let block =
            planner.choose(products, "block_tiles", block, &[6, 12, 18, 24, 36, 54, 100, 200]);
        let block = ceil_div(block, tile.rows) * tile.rows;
        let is_fused = ceil_div(count, block) >= MIN_BLOCKS;
        let is_fused = planner.choose_whether(products, "fuses_image", is_fused);
        let fetched = [0, 2048, 4096, 8192, 16384, 32768];
        let fetched = planner.choose(products, "bytes_ahead", PREFETCH_BYTES, &fetched);
        let unrolled = planner.choose(products, "unroll", 1, &[1, 2, 4]);
        let ahead = planner.choose(products, "tiles_ahead", 1, &[0, 1, 2]);
        let dimension = |each: &Loop, digits: &[Digit]| LayoutDimension {
            axis: each.name.clone(),
            digits: digits.to_vec(),
        };
        let whole = |each: &Loop| dimension(each, &[]);

        // The result: blocks of tiles, panels of filters, and one tile of one vector innermost.
        let own = whole_loops(&planner.graph()[root]);
        let streams = streams(planner, root, sums);
        let mut steps = planner.edit(root);
        let [[tile_row, row], [tile_column, column]] =
            conv.plane.map(|axis| steps.split(&own[axis], self.size));
        let [panel, within] = steps.split(&own[conv.filter], tile.columns);
        let [vectors, vector] = steps.split(&within, lanes);
        let grid: Vec<_> = conv
            .batch
            .iter()
            .map(|&axis| own[axis].clone())
            .chain([tile_row, tile_column])
            .collect();
        steps.reorder(grid.iter().chain([&panel, &vectors, &row, &column, &vector]));
        let all = steps.fuse(&grid);
        let [blocks, one] = steps.split(&all, block);
        steps.reorder([&panel, &one]);
        steps.unroll(&row);
        steps.unroll(&column);
        steps.vectorize(&vector);
        steps.parallel(&blocks);
        streams
            .iter()
            .filter(|_| ahead > 0)
            .for_each(|&stream| steps.prefetch(stream, &one, ahead));
        if !is_fused {
            steps.parallel(&panel);
        }

        // One pass over one tile, in registers.
        let first_pass = |planner: &mut Planner, id: TensorId, host: TensorId, at: &Loop| {
            let [a, b, middle, vector] = loops_of(planner, id);
            let mut steps = planner.edit(id);
            steps.compute_at(host, &at.name);
            steps.reorder([&middle, &b, &a, &vector]);
            steps.unroll(&b);
            steps.unroll(&a);
            steps.vectorize(&vector);
        };
        first_pass(planner, sums, root, &vectors);

        let fits_tile = |pooling: &Pooling| {
            pooling.window.iter().enumerate().all(|(axis, &window)| {
                window == 1 || (conv.plane.contains(&axis) && self.size % window == 0)
            })
        };
        if let Some(pooling) = Pooling::after(planner, root).filter(fits_tile) {
            pooling.schedule(planner, root, &vectors, conv.filter, true);
        }

        let mut steps = planner.edit(products);
        steps.compute_at(root, &panel.name);
        steps.push(Action::Layout { dimensions: [&t, &a, &b, &f].map(whole).into() });
        let [register_tiles, register_row] =
            steps.split(&Loop { extent: one.extent, ..t.clone() }, tile.rows);
        steps.reorder([&a, &b, &register_tiles, &c, &register_row, &f]);
        let point = steps.fuse(&[a.clone(), b.clone()]);
        steps.unroll(&register_row);
        steps.vectorize(&f);
        if unrolled > 1 {
            steps.push(Action::Unroll { of: c.name.clone(), factor: Some(unrolled) });
        }
        if fetched > 0 {
            steps.prefetch(weights, &point, ceil_div(fetched, c.extent * tile.columns * 4));
        }

        let mut steps = planner.edit(tiles);
        if is_fused {
            steps.compute_at(root, &blocks.name);
        }
        steps.push(Action::Pad { axis: c.name.clone(), before: 0, after: CONFLICT_PADDING });
        let [channels, channel] = steps.split(&c, lanes);
        steps.reorder([&t, &channels, &a, &b, &channel]);
        steps.unroll(&a);
        steps.unroll(&b);
        steps.vectorize(&channel);
        if !is_fused {
            steps.parallel(&t);
        }
        first_pass(planner, rows, tiles, &channels);

        let mut steps = planner.edit(weights);
        let dimensions = vec![
            dimension(&f, &[Digit::Div(tile.columns)]),
            whole(&a),
            whole(&b),
            whole(&c),
            dimension(&f, &[Digit::Mod(tile.columns)]),
        ];
        steps.push(Action::Layout { dimensions });
        let [panel, within] = steps.split(&f, tile.columns);
        let [vectors, vector] = steps.split(&within, lanes);
        steps.reorder([&panel, &c, &vectors, &a, &b, &vector]);
        steps.unroll(&a);
        steps.unroll(&b);
        steps.vectorize(&vector);
        steps.parallel(&panel);
        first_pass(planner, taps, weights, &vectors);
    }
}
