//! How the stages of a transformed convolution share a kernel.

use raddle_ir::index::ceil_div;
use raddle_ir::{Dot, TensorId};
use raddle_schedule::{Action, Digit, LayoutDimension, Winograd};

use super::{Blocking, Transformed, blocking, dot_of};
use crate::planner::{Loop, Planner, whole_loops};
use crate::rules::blocking::streams;
use crate::rules::pooling::Pooling;
use crate::rules::tile::Tile;

/// Blocks of tiles that are enough to share between threads.
const MIN_BLOCKS: i64 = 8;

struct Sizes {
    lanes: i64,
    dot: Option<Dot>,
    tile: Tile,
    /// Tiles in one block.
    block: i64,
    /// Whether each block transforms its own part of the image.
    is_fused: bool,
    bytes_ahead: i64,
    unrolled: i64,
    tiles_ahead: i64,
}

/// The loops of the result that other stages are placed in.
struct Places {
    blocks: Loop,
    panel: Loop,
    tiles: Loop,
}

impl Transformed {
    pub fn schedule(&self, planner: &mut Planner) {
        let sizes = self.sizes(planner);
        let places = self.schedule_result(planner, &sizes);
        self.schedule_products(planner, &sizes, &places);
        self.schedule_image(planner, &sizes, &places);
        self.schedule_weights(planner, &sizes);
    }

    fn sizes(&self, planner: &Planner) -> Sizes {
        let [_, _, _, tiles, products, _] = self.step.passes;
        let ([.., c], [.., f]) = (loops_of(planner, tiles), loops_of(planner, products));
        let [_, count] = super::tiles(planner, self.root, &self.step.convolution, self.step.tile);
        let dot = dot_of(planner, products).filter(|own| c.extent % own.terms() == 0);
        let Blocking { tile, block, .. } =
            blocking(planner, (products, dot), self.step.tile, [count, c.extent, f.extent]);
        let tile = tile.or_chosen(planner, products);
        let choose = |what, own, options: &[i64]| planner.choose(products, what, own, options);
        let block = choose("block_tiles", block, &[6, 12, 18, 24, 36, 54, 100, 200]);
        let block = ceil_div(block, tile.rows) * tile.rows;
        Sizes {
            lanes: planner.lanes(self.root),
            dot,
            tile,
            block,
            is_fused: planner.graph()[tiles].rank() > 4
                || planner.choose_whether(
                    products,
                    "fuses_image",
                    ceil_div(count, block) >= MIN_BLOCKS,
                ),
            bytes_ahead: choose(
                "bytes_ahead",
                planner.core.prefetch_bytes,
                &[0, 2048, 4096, 8192, 16384, 32768],
            ),
            unrolled: choose("unroll", 1, &[1, 2, 4]),
            tiles_ahead: choose("tiles_ahead", 1, &[0, 1, 2]),
        }
    }

    /// Blocks of tiles, panels of filters, and one tile of one vector innermost.
    fn schedule_result(&self, planner: &mut Planner, sizes: &Sizes) -> Places {
        let (root, conv, [.., sums]) = (self.root, &self.step.convolution, self.step.passes);
        let own = whole_loops(&planner.graph()[root]);
        let apart = conv.grid(&planner.graph()[root])[0].len();
        let mut streams = streams(planner, root, sums);
        streams.retain(|stream| !self.step.direct.is_some_and(|own| own.contains(stream)));
        let mut steps = planner.edit(root);
        let [[tile_row, row], [tile_column, column]] =
            conv.plane.map(|axis| steps.split(&own[axis], self.step.tile));
        let [panel, within] = steps.split(&own[conv.filter], sizes.tile.columns);
        let [vectors, vector] = steps.split(&within, sizes.lanes);
        let batch = conv.batch.iter().map(|&axis| own[axis].clone());
        let grid: Vec<_> = batch.chain([tile_row, tile_column]).collect();
        steps.reorder(grid.iter().chain([&panel, &vectors, &row, &column, &vector]));
        let all = steps.fuse(&grid[apart..]);
        let [blocks, tiles] = steps.split(&all, sizes.block);
        steps.reorder([&panel, &tiles]);
        steps.unroll(&row);
        steps.unroll(&column);
        steps.vectorize(&vector);
        grid[..apart].iter().chain([&blocks]).for_each(|each| steps.parallel(each));
        for &stream in streams.iter().filter(|_| sizes.tiles_ahead > 0) {
            steps.prefetch(stream, &tiles, sizes.tiles_ahead);
        }
        if !sizes.is_fused {
            steps.parallel(&panel);
        }
        first_pass(planner, sums, root, &vectors);

        let fits_tile = |pooling: &Pooling| {
            pooling.window.iter().enumerate().all(|(axis, &window)| {
                window == 1 || (conv.plane.contains(&axis) && self.step.tile % window == 0)
            })
        };
        if let Some(pooling) = Pooling::after(planner, root).filter(fits_tile) {
            pooling.schedule(planner, root, &vectors, conv.filter, true);
        }
        Places { blocks, panel, tiles }
    }

    fn schedule_products(&self, planner: &mut Planner, sizes: &Sizes, places: &Places) {
        let [_, weights, _, tiles, products, _] = self.step.passes;
        let ([a, b, t, c], [.., f]) = (loops_of(planner, tiles), loops_of(planner, products));
        let (lines, bytes) =
            (lines_of(planner, products), planner.graph()[weights].dtype.bytes().min(4) as i64);
        let mut steps = planner.edit(products);
        steps.compute_at(self.root, &places.panel.name);
        let dimensions = lines
            .iter()
            .chain([&t, &a, &b, &f])
            .map(|each| LayoutDimension::whole(&each.name))
            .collect();
        steps.push(Action::Layout { dimensions });
        let [register_tiles, register_row] =
            steps.split(&Loop { extent: places.tiles.extent, ..t }, sizes.tile.rows);
        let channels = c.extent;
        let (c, term) = match sizes.dot.map(|dot| (steps.split(&c, dot.terms()), dot)) {
            Some(([words, term], dot)) => (words, Some((term, dot))),
            None => (c, None),
        };
        steps.reorder(
            [&a, &b, &register_tiles, &c, &register_row, &f]
                .into_iter()
                .chain(term.as_ref().map(|own| &own.0)),
        );
        let point = steps.fuse(&[a, b]);
        steps.unroll(&register_row);
        steps.vectorize(&f);
        term.iter().for_each(|(term, dot)| steps.tensorize(term, *dot));
        if sizes.unrolled > 1 {
            steps.push(Action::Unroll { of: c.name.clone(), factor: Some(sizes.unrolled) });
        }
        if sizes.bytes_ahead > 0 {
            let point_bytes = channels * sizes.tile.columns * bytes;
            steps.prefetch(weights, &point, ceil_div(sizes.bytes_ahead, point_bytes));
        }
    }

    fn schedule_image(&self, planner: &mut Planner, sizes: &Sizes, places: &Places) {
        let [_, _, rows, tiles, ..] = self.step.passes;
        let ([a, b, t, c], lanes) = (loops_of(planner, tiles), planner.lanes(tiles));
        let mut steps = planner.edit(tiles);
        if sizes.is_fused {
            steps.compute_at(self.root, &places.blocks.name);
        }
        steps.push(Action::Pad {
            axis: c.name.clone(),
            before: 0,
            after: steps.core.conflict_padding.max(lanes),
        });
        let [channels, channel] = steps.split(&c, lanes);
        steps.reorder([&t, &channels, &a, &b, &channel]);
        steps.unroll(&a);
        steps.unroll(&b);
        steps.vectorize(&channel);
        if !sizes.is_fused {
            steps.parallel(&t);
        }
        first_pass(planner, rows, tiles, &channels);
    }

    fn schedule_weights(&self, planner: &mut Planner, sizes: &Sizes) {
        let [taps, weights, ..] = self.step.passes;
        let ([a, b, c, f], columns) = (loops_of(planner, weights), sizes.tile.columns);
        let mut steps = planner.edit(weights);
        let mut dimensions = vec![
            LayoutDimension::digit(&f.name, Digit::Div(columns)),
            LayoutDimension::whole(&a.name),
            LayoutDimension::whole(&b.name),
            LayoutDimension::whole(&c.name),
            LayoutDimension::digit(&f.name, Digit::Mod(columns)),
        ];
        if let Some(dot) = sizes.dot {
            dimensions[3] = LayoutDimension::digit(&c.name, Digit::Div(dot.terms()));
            dimensions.push(LayoutDimension::digit(&c.name, Digit::Mod(dot.terms())));
        }
        steps.push(Action::Layout { dimensions });
        let [panel, within] = steps.split(&f, columns);
        let [vectors, vector] = steps.split(&within, sizes.lanes);
        steps.reorder([&panel, &c, &vectors, &a, &b, &vector]);
        steps.unroll(&a);
        steps.unroll(&b);
        steps.vectorize(&vector);
        steps.parallel(&panel);
        first_pass(planner, taps, weights, &vectors);
    }
}

/// Puts each direct sum where the transform of its tile ends. Lowering skips it there for all the
/// tiles that do not need it.
pub fn place_direct_sums(planner: &mut Planner) {
    for Winograd { convolution, passes, direct, .. } in planner.rewriter().winograds().to_vec() {
        let Some([patch, direct]) = direct else { continue };
        let places = planner.placements(passes[5]);
        if places.is_empty() || !planner.is_unscheduled(patch) || !planner.is_unscheduled(direct) {
            continue;
        }
        let (lanes, weights) = (planner.lanes(direct), convolution.weights.tensor);
        let (has_weights, mut loops) =
            (planner.is_constant(weights), whole_loops(&planner.graph()[direct]));
        let (summed, [a, b, t, f]) =
            (loops.split_off(planner.graph()[direct].rank()), loops_of(planner, direct));
        let mut steps = planner.edit(direct);
        places.iter().for_each(|place| steps.push(place.clone()));
        let ([vectors, vector], [pairs, row]) = (steps.split(&f, lanes), steps.split(&a, 2));
        steps.reorder([&t, &vectors, &pairs].into_iter().chain(&summed).chain([&row, &b, &vector]));
        steps.unroll(&row);
        steps.unroll(&b);
        steps.vectorize(&vector);
        has_weights.then(|| steps.pack(weights, &vectors));
        places.into_iter().for_each(|place| planner.edit(patch).push(place));
    }
}

/// The loops over lines of tiles, which a stage that the step added has first.
fn lines_of(planner: &Planner, id: TensorId) -> Vec<Loop> {
    whole_loops(&planner.graph()[id])[..planner.graph()[id].rank() - 4].to_vec()
}

/// Its other spatial loops.
fn loops_of(planner: &Planner, id: TensorId) -> [Loop; 4] {
    let loops = whole_loops(&planner.graph()[id]);
    std::array::from_fn(|axis| loops[planner.graph()[id].rank() - 4 + axis].clone())
}

/// One pass over one tile, in registers.
fn first_pass(planner: &mut Planner, id: TensorId, host: TensorId, at: &Loop) {
    let [a, b, middle, vector] = loops_of(planner, id);
    let mut steps = planner.edit(id);
    steps.compute_at(host, &at.name);
    steps.reorder([&middle, &b, &a, &vector]);
    steps.unroll(&b);
    steps.unroll(&a);
    steps.vectorize(&vector);
}
