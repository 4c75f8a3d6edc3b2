//! Where Winograd's algorithm pays.

mod loops;

use raddle_ir::index::ceil_div;
use raddle_ir::{Axis, DType, Dot, Graph, Index, TensorId};
use raddle_schedule::{Action, Convolution, Winograd};

use super::inline::is_padding;
use super::tile::{Tile, best_tile};
use super::{even_block, is_repeatable};
use crate::planner::Planner;
pub use loops::place_direct_sums;

/// Each later layer may magnify an error, so deep networks do without the tile that has the largest.
const MAX_LAYERS_AFTER_LARGEST_TILE: usize = 16;

/// A convolution after the `winograd` step, whose loops are left to the rules.
pub struct Transformed {
    step: Winograd,
    /// The stage that stores the result: the convolution, or what it was inlined into.
    root: TensorId,
}

/// How the tiles of one convolution are worked through.
struct Blocking {
    tile: Tile,
    /// Tiles in one block.
    block: i64,
    /// In multiply-adds of vectors.
    cost: f64,
}

fn blocking(
    planner: &Planner,
    (id, dot): (TensorId, Option<Dot>),
    size: i64,
    [tiles, channels, filters]: [i64; 3],
) -> Blocking {
    let (lanes, points) = (planner.lanes(id), (size + 2) * (size + 2));
    let bytes = if dot.is_some() { 2 } else { 4 };
    let speed = speed_of(planner, dot);
    let tile = best_tile(&planner.target_for(dot), lanes, [tiles, filters], |_| true);
    let cached = planner.target.l2_bytes / 2 / (points * (channels * bytes + tile.columns * 4));
    let weight_bytes = points * channels * filters * bytes;
    let least = if weight_bytes > 4 * planner.target.l2_bytes {
        3 * planner.core.winograd_tiles
    } else {
        planner.core.winograd_tiles
    };
    let block = even_block(tiles, cached.max(least), tile.rows);
    let arithmetic =
        points as f64 * tile.cost * (speed * channels as f64 + planner.core.tile_overhead);
    let transforms = (points * tiles) as f64
        * (ceil_div(channels * bytes / 4, lanes) + ceil_div(filters, lanes)) as f64
        * planner.core.transform_cost;
    Blocking {
        tile,
        block,
        cost: overlapped(planner, arithmetic, weight_bytes / 4 / lanes) + transforms,
    }
}

/// Prefetching hides most of the shorter of the arithmetic and the reading of the weights.
fn overlapped(planner: &Planner, arithmetic: f64, weight_vectors: i64) -> f64 {
    let memory = weight_vectors as f64 * planner.core.memory_cost;
    arithmetic.max(memory) + 0.3 * arithmetic.min(memory)
}

/// Whether the stage is one of those that a `winograd` step made of a convolution.
pub fn is_part(planner: &Planner, id: TensorId) -> bool {
    planner.rewriter().winograds().iter().any(|step| parts(step).contains(&id))
}

fn parts(step: &Winograd) -> Vec<TensorId> {
    step.passes.into_iter().chain(step.direct.into_iter().flatten()).chain([step.result]).collect()
}

/// Applies the step to each convolution that gains by it, unless that is to be `exact`. Gives those,
/// and the user's own that have no other steps.
pub fn transform(planner: &mut Planner, exact: bool) -> Vec<Transformed> {
    let mut transformed: Vec<Transformed> = Vec::new();
    let layers = layers_after(planner.graph());
    for id in planner.graph().live() {
        let is_free = |convolution: &Convolution| {
            planner.is_movable(id)
                && !is_part(planner, id)
                && (planner.graph()[id].dtype == DType::F32 && !planner.is_exact(id)
                    || dot_of(planner, id).is_some())
                && !planner.is_constant(id)
                && planner.is_constant(convolution.weights.tensor)
        };
        let convolution = Convolution::of(planner.graph(), id).filter(|own| !exact && is_free(own));
        let is_shallow = layers[id.position()] <= MAX_LAYERS_AFTER_LARGEST_TILE;
        let best = |own: Convolution| {
            let is_allowed = |&size: &i64| match planner.graph()[id].dtype {
                DType::I32 => planner.rewriter().is_exact_with(id, &own, size),
                _ => is_shallow || size < 6,
            };
            let sizes = Vec::from_iter([2, 4, 6].into_iter().filter(is_allowed));
            let speed = speed_of(planner, dot_of(planner, id));
            let own = best_size(planner, id, &own, &sizes, speed).unwrap_or(0);
            Some(planner.choose(id, "winograd", own, &[0, 2, 4, 6])).filter(|&size| size > 0)
        };
        if let Some(tile) = convolution.and_then(best) {
            planner.rewrite(id, Action::Winograd { tile });
        }
        let is_left = |step: &&Winograd| {
            step.result == id && parts(step).iter().all(|&part| planner.is_movable(part))
        };
        let Some(step) = planner.rewriter().winograds().iter().find(is_left).cloned() else {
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
        let found = Transformed { step, root };
        found.absorb_padding(planner);
        transformed.push(found);
    }
    transformed
}

/// The instruction that the products of a convolution of integers take.
fn dot_of(planner: &Planner, id: TensorId) -> Option<Dot> {
    planner
        .dots()
        .map(|own| own.0)
        .find(|&own| own == Dot::I16 && planner.graph()[id].dtype == DType::I32)
}

/// The time of a multiply-add, as a share of one in `f32`.
pub fn speed_of(planner: &Planner, dot: Option<Dot>) -> f64 {
    planner.dots().find(|own| Some(own.0) == dot).map_or(1.0, |own| own.1)
}

/// Whether it is a convolution that would gain, over direct sums that take this share of the time of `f32`.
pub fn pays(planner: &Planner, id: TensorId, direct_speed: f64) -> bool {
    let can_be = planner.graph()[id].dtype == DType::F32 || dot_of(planner, id).is_some();
    let found = Convolution::of(planner.graph(), id)
        .filter(|own| can_be && planner.is_constant(own.weights.tensor));
    found.and_then(|own| best_size(planner, id, &own, &[2, 4], direct_speed)).is_some()
}

/// For each tensor, the most sums of products on a path from it to an output.
fn layers_after(graph: &Graph) -> Vec<usize> {
    let mut layers = vec![0; graph.ids().len()];
    for id in graph.live().into_iter().rev() {
        let sources = graph[id].sources();
        let own =
            layers[id.position()] + usize::from(graph[id].is_reduction() && sources.len() > 1);
        sources.iter().for_each(|each| layers[each.position()] = layers[each.position()].max(own));
    }
    layers
}

/// The sizes of a convolution's axes. A dynamic batch counts at its least, since more images only
/// repeat the work of one.
fn planned(planner: &Planner, id: TensorId, convolution: &Convolution) -> Vec<i64> {
    let least = Vec::from_iter(planner.graph().sizes.iter().map(|size| size.least.max(1)));
    let size = |(position, axis): (usize, &Axis)| match convolution.batch.contains(&position) {
        true => axis.extent.index().at_sizes(&least).max(1),
        false => axis.size(),
    };
    planner.graph()[id].all_axes().enumerate().map(size).collect()
}

/// The lines of tiles that are worked through apart, and the tiles in each.
fn tiles(planner: &Planner, id: TensorId, convolution: &Convolution, size: i64) -> [i64; 2] {
    let sizes = planned(planner, id, convolution);
    let along = |&axis: &usize| {
        ceil_div(sizes[axis], if convolution.plane.contains(&axis) { size } else { 1 })
    };
    convolution.grid(&planner.graph()[id]).map(|axes| axes.iter().map(along).product())
}

/// The tile size that takes the least time, if any beats the direct sum.
fn best_size(
    planner: &Planner,
    id: TensorId,
    convolution: &Convolution,
    allowed: &[i64],
    direct_speed: f64,
) -> Option<i64> {
    let sizes = planned(planner, id, convolution);
    let (channels, filters, lanes) =
        (sizes[convolution.channel], sizes[convolution.filter], planner.lanes(id));
    let [lines, pixels] = tiles(planner, id, convolution, 1);
    let direct = best_tile(planner.target, lanes, [pixels, filters], |_| true).cost
        * lines as f64
        * (9.0 * direct_speed * channels as f64 + planner.core.tile_overhead);
    let dot = dot_of(planner, id);
    let direct = overlapped(
        planner,
        direct,
        9 * channels * filters / lanes / if dot.is_some() { 4 } else { 1 },
    );
    let costs = allowed.iter().map(|&size| {
        let [lines, tiles] = tiles(planner, id, convolution, size);
        (size, lines as f64 * blocking(planner, (id, dot), size, [tiles, channels, filters]).cost)
    });
    // A larger tile also costs memory and accuracy, so it must win clearly.
    let best =
        costs.fold(
            (None, direct),
            |best, (size, cost)| {
                if cost < 0.88 * best.1 { (Some(size), cost) } else { best }
            },
        );
    best.0.filter(|_| channels >= lanes)
}

impl Transformed {
    pub fn owns(&self, id: TensorId) -> bool {
        id == self.root || parts(&self.step).contains(&id)
    }

    /// The padding becomes part of the first pass, unless it also has to bring channels innermost.
    fn absorb_padding(&self, planner: &mut Planner) {
        let (image, graph) = (self.step.convolution.image.tensor, planner.graph());
        let is_own = |reader: &TensorId| self.owns(*reader) || Some(*reader) == self.step.peaks;
        let pads = planner.is_movable(image)
            && planner.readers(image).iter().all(is_own)
            && is_padding(&graph[image]);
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
        let channel = Index::axis(self.step.convolution.channel);
        self.step
            .convolution
            .image
            .subscripts
            .iter()
            .position(|each| each.as_affine() == Some(&channel))
    }

    pub fn choose_layouts(&self, planner: &mut Planner) {
        planner.store_innermost(self.root, self.step.convolution.filter);
        self.channel_axis()
            .map(|axis| planner.store_innermost(self.step.convolution.image.tensor, axis));
    }
}
