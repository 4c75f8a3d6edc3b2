//! `winograd(m)`: a 3x3 convolution as F(m x m, 3x3), which needs fewer multiplications.
//!
//! The transforms mix all the pixels of a tile, so a loud pixel's rounding reaches results that do not
//! depend on it. The step therefore watches the image, and takes such a tile from the direct sum.
//! Integers are exact, and need no watching.

use raddle_ir::limits::MAX_AXES;
use raddle_ir::{
    Axis, BinaryOp, Condition, DType, Expr, ExprKind, Extent, Graph, Index, Load, Ranges, Reducer,
    Stage, Tensor, TensorId, UnaryOp,
};

use super::Rewriter;
use super::convolution::Convolution;
use super::cook_toom::{Transforms, growth, product};
use crate::Refusal;

/// How many times as large a tile's loudest pixel may be as the quietest that a result is centred on.
const MAX_CONTRAST: f64 = 16.0;
/// Beyond this share of the largest number, a transform could overflow.
const MAX_LOUDNESS: f64 = 1.0 / (1 << 28) as f64;
/// A filter with fewer weights that are not zero sees too few channels for loudness to speak for it.
const MIN_WEIGHTS: i64 = 16;
/// Nor does the pixel that a result is centred on, if the other taps weigh this many times as much.
const MAX_OFF_CENTRE: f64 = 256.0;

/// A convolution after the step. Its own stage is the last pass.
#[derive(Clone)]
pub struct Winograd {
    pub convolution: Convolution,
    pub result: TensorId,
    pub tile: i64,
    /// `_taps` and `_weights` (the weights' two passes), `_rows` and `_tiles` (the image's),
    /// `_products` (the contraction) and `_sums`.
    pub passes: [TensorId; 6],
    /// `_patch` and `_direct`, which only a tile that would leak needs.
    pub direct: Option<[TensorId; 2]>,
    /// `_peaks`, which measures each pixel.
    pub peaks: Option<TensorId>,
    /// The roundings that it may add to each term of the sum, at the greatest contrast.
    pub roundings: f64,
}

impl Winograd {
    /// The stages that the step adds are named after the convolution, with these.
    pub const SUFFIXES: [&str; 15] = [
        "taps", "weights", "rows", "tiles", "products", "sums", "patch", "direct", "counts",
        "balances", "sparse", "scales", "peaks", "loud", "quiet",
    ];
}

struct Builder<'a> {
    rewriter: &'a mut Rewriter,
    tensor: Tensor,
    conv: &'a Convolution,
    tile: i64,
    /// Of the stage's axes, the reduction's included.
    sizes: Vec<i64>,
    /// The tiles along each of the axes that [`Convolution::grid`] numbers.
    grid: Vec<i64>,
    tiles: Axis,
    /// The others. Each stage of `tiled` has them first, and its body is written as if it had not.
    lines: Vec<Axis>,
    tiled: Vec<TensorId>,
}

impl Rewriter {
    pub(super) fn winograd(&mut self, id: TensorId, tile: i64) -> Result<(), Refusal> {
        let Some(conv) = Convolution::of(&self.graph, id) else {
            let reason = "the stage is not a dense convolution with a 3x3 window, stride 1 and fixed channels";
            return Err(Refusal::new(reason, "leave this step out"));
        };
        let Some(transforms) = Transforms::of(tile) else {
            return Err(Refusal::new(
                format!("there is no transform for a tile of {tile}"),
                "use 2, 4 or 6",
            ));
        };
        let transforms = match self.graph[id].dtype.is_float() {
            true => transforms,
            false => self.exact_transforms(id, &conv, tile).ok_or_else(|| {
                let reason =
                    "its operands are not `i16` that are known to stay in range when transformed";
                Refusal::new(reason, "put `narrow(dot_i16)` first, and use a tile of 2 or 4")
            })?,
        };
        let tensor = self.graph[id].clone();
        let sizes: Vec<_> = tensor.all_axes().map(Axis::size).collect();
        let too_many = || Refusal::new("there are too many tiles", "leave this step out");
        let tiles_along = |&axis: &usize| {
            let size = if conv.plane.contains(&axis) { tile } else { 1 };
            let whole = tensor.axes[axis].extent.checked_add(&(size - 1).into());
            whole.and_then(|own| own.checked_div(&size.into())).ok_or_else(too_many)
        };
        let [apart, grid] = conv
            .grid(&tensor)
            .map(|axes| axes.iter().map(tiles_along).collect::<Result<Vec<_>, _>>());
        let (apart, grid) = (apart?.into_iter().enumerate(), grid?);
        let lines = apart.map(|(n, extent)| Axis::new(format!("l{n}"), extent)).collect();
        let count = grid.iter().try_fold(Extent::from(1), |all, own| all.checked_mul(own));
        let tiles = Axis::new("t", count.ok_or_else(too_many)?);
        let grid = grid.iter().map(Extent::get).collect();
        let mut builder = Builder {
            rewriter: self,
            tensor,
            conv: &conv,
            tile,
            sizes,
            grid,
            tiles,
            lines,
            tiled: Vec::new(),
        };
        let passes = builder.passes(&transforms)?;
        let (mut direct, mut peaks, mut watch) = (None, None, None);
        if builder.tensor.dtype.is_float() {
            let (sums, measured) = (builder.direct()?, builder.peaks()?);
            (direct, peaks, watch) =
                (Some(sums), Some(measured), Some((sums[1], builder.is_even(measured)?)));
        }
        let body = builder.result(&transforms, passes[5], watch);
        self.redefine(id, Stage::map(body));
        let roundings = transforms.roundings * MAX_CONTRAST;
        self.winograds.push(Winograd {
            convolution: conv,
            result: id,
            tile,
            passes,
            direct,
            peaks,
            roundings,
        });
        Ok(())
    }

    /// Whether a convolution of integers can have this tile.
    pub fn is_exact_with(&self, id: TensorId, conv: &Convolution, tile: i64) -> bool {
        self.exact_transforms(id, conv, tile).is_some()
    }

    /// The transformed operands must fit 16 bits. Sums may wrap, but each result comes out as a
    /// multiple, and so loses a high bit for each factor of two in that.
    fn exact_transforms(&self, id: TensorId, conv: &Convolution, tile: i64) -> Option<Transforms> {
        let (graph, own) = (&self.graph, Transforms::exact(tile)?);
        let largest = |load: &Load, matrix| {
            let values = graph.integer_values(&graph.load(load.tensor, load.subscripts.clone()));
            let size = values.max.max(-values.min);
            (graph[load.tensor].dtype == DType::I16 && size * growth(matrix) <= i16::MAX.into())
                .then_some(size)
        };
        let (pixel, weight) =
            (largest(&conv.image, &own.image)?, largest(&conv.weights, &own.weights)?);
        let terms = 9 * graph[id].all_axes().nth(conv.channel)?.size();
        let filter = filter_sum(graph, conv).unwrap_or(terms * weight);
        let lost = 2 * own.multiple.trailing_zeros();
        (pixel.checked_mul(filter)? < 1 << (31 - lost)).then_some(own)
    }
}

/// The largest sum of one filter's magnitudes, if the weights are a cast of a constant.
fn filter_sum(graph: &Graph, conv: &Convolution) -> Option<i64> {
    let weights = graph.load(conv.weights.tensor, conv.weights.subscripts.clone());
    let widened = super::operand::behind(graph, &weights)?;
    let ExprKind::Cast(stored) = widened.kind() else { return None };
    let (at, tensor) = (stored.as_load()?.affine()?, &graph[stored.as_load()?.tensor]);
    let summed = [conv.channel, conv.window[0], conv.window[1]].map(axis);
    let is_plain =
        at.len() == 4 && at[0] == axis(conv.filter) && summed.iter().all(|own| at.contains(own));
    Some(tensor.contents().filter(|_| is_plain && tensor.dtype.bytes() == 1)?.slice_sum)
}

fn axis(position: usize) -> Index {
    Index::axis(position)
}

/// The position along one of the `lines`, until a stage is added.
fn line(position: usize) -> Index {
    axis(MAX_AXES + position)
}

impl Builder<'_> {
    fn add(&mut self, suffix: &str, axes: &[&Axis], stage: Stage) -> Result<TensorId, Refusal> {
        debug_assert!(Winograd::SUFFIXES.contains(&suffix));
        let is_tiled = axes.contains(&&self.tiles);
        let lines = if is_tiled { &self.lines[..] } else { &[] };
        let moved = (0..MAX_AXES).map(|n| axis(lines.len() + n)).chain(Index::axes(lines.len()));
        let stage = Stage { body: stage.body.at(&Vec::from_iter(moved)), ..stage };
        let axes = lines.iter().chain(axes.iter().copied()).cloned().collect();
        let id = self.rewriter.add(
            &format!("{}_{suffix}", self.tensor.name),
            &self.tensor.label,
            axes,
            stage,
        )?;
        self.tiled.extend(is_tiled.then_some(id));
        Ok(id)
    }

    fn load(&self, id: TensorId, at: impl IntoIterator<Item = Index>) -> Expr {
        let lines = (0..self.lines.len()).filter(|_| self.tiled.contains(&id)).map(line);
        self.rewriter.graph.load(id, lines.chain(at))
    }

    fn number(&self, value: f64) -> Expr {
        Expr::number(self.tensor.dtype, value)
    }

    fn channels_and_filters(&self) -> [Axis; 2] {
        [("c", self.conv.channel), ("f", self.conv.filter)]
            .map(|(name, axis)| Axis::new(name, self.sizes[axis]))
    }

    /// One of the convolution's own loads, with these values for some of its axes and 0 for the others.
    fn original(&self, load: &Load, values: impl Iterator<Item = (usize, Index)>) -> Expr {
        let mut point = vec![Index::default(); self.sizes.len()];
        values.for_each(|(axis, value)| point[axis] = value);
        self.rewriter.graph.load(load.tensor, load.subscripts.clone()).at(&point)
    }

    /// By row, column, channel and filter.
    fn weight(&self, at: [Index; 4]) -> Expr {
        let Convolution { window, channel, filter, .. } = *self.conv;
        self.original(
            &self.conv.weights,
            [window[0], window[1], channel, filter].into_iter().zip(at),
        )
    }

    /// `place` has the indices of the batch, and then of the plane.
    fn pixel(&self, place: Vec<Index>, channel: Index) -> Expr {
        let axes = self.conv.batch.iter().copied().chain(self.conv.plane);
        self.original(&self.conv.image, axes.zip(place).chain([(self.conv.channel, channel)]))
    }

    /// What `read` finds at an offset from the corner of a tile. The plane is `margin` longer than
    /// the result's, and a tile that reaches past it finds `outside`.
    fn in_tile(
        &self,
        (tile, offsets): (Index, [Index; 2]),
        (margin, outside): (i64, Expr),
        read: impl FnOnce(Vec<Index>) -> Expr,
    ) -> Expr {
        let (mut place, mut inside) = (
            Vec::from_iter((0..self.lines.len()).map(line).chain(tile.unflatten(&self.grid))),
            Vec::new(),
        );
        let plane = place[self.conv.batch.len()..].iter_mut().zip(self.conv.plane);
        for ((index, axis), offset) in plane.zip(offsets) {
            let size = self.tensor.axes[axis].extent.index();
            let is_whole = (&size % self.tile).simplified(&Ranges::default()) == 0.into();
            *index = index.clone() * self.tile + offset;
            inside.extend((!is_whole).then(|| Condition::less(index.clone(), size + margin)));
        }
        Expr::when(inside, read(place), outside)
    }

    /// For a stage with the axes `a, b, t, c`.
    fn tile_pixel(&self, row: Index) -> Expr {
        let padding = (2, Expr::number(self.rewriter.graph[self.conv.image.tensor].dtype, 0.0));
        self.in_tile((axis(2), [row, axis(1)]), padding, |place| self.pixel(place, axis(3)))
    }

    fn passes(&mut self, transforms: &Transforms) -> Result<[TensorId; 6], Refusal> {
        let ([c, f], t) = (self.channels_and_filters(), self.tiles.clone());
        let [a, b] = ["a", "b"].map(|name| Axis::new(name, self.tile + 2));
        // One pass along `along`, of a tensor with the same four axes.
        let pass = |this: &Self, matrix: &[Vec<f64>], source: TensorId, along: usize| {
            let element = |n: i64| {
                let at = (0..4).map(|each| if each == along { n.into() } else { axis(each) });
                this.load(source, at)
            };
            Stage::map(product(matrix, &axis(along), element))
        };
        let tap = |r: i64| self.weight([r.into(), axis(1), axis(2), axis(3)]);
        let taps = Stage::map(product(&transforms.weights, &axis(0), tap));
        let taps = self.add("taps", &[&a, &Axis::new("b", 3), &c, &f], taps)?;
        let weights =
            self.add("weights", &[&a, &b, &c, &f], pass(self, &transforms.weights, taps, 1))?;

        let rows = product(&transforms.image, &axis(0), |row| self.tile_pixel(row.into()));
        let rows = self.add("rows", &[&a, &b, &t, &c], Stage::map(rows))?;
        let tiles = self.add("tiles", &[&a, &b, &t, &c], pass(self, &transforms.image, rows, 1))?;

        let term = self.load(tiles, [0, 1, 2, 4].map(axis)).cast(self.tensor.dtype)
            * self.load(weights, [0, 1, 4, 3].map(axis)).cast(self.tensor.dtype);
        let products = Stage::reduce(Reducer::Sum, vec![c], term);
        let products = self.add("products", &[&a, &b, &t, &f], products)?;
        let axes = [&Axis::new("a", self.tile), &b, &t, &f];
        let sums = self.add("sums", &axes, pass(self, &transforms.result, products, 0))?;
        Ok([taps, weights, rows, tiles, products, sums])
    }

    fn direct(&mut self) -> Result<[TensorId; 2], Refusal> {
        let ([c, f], t) = (self.channels_and_filters(), self.tiles.clone());
        let [a, b] = ["a", "b"].map(|name| Axis::new(name, self.tile + 2));
        let patch = self.add("patch", &[&a, &b, &t, &c], Stage::map(self.tile_pixel(axis(0))))?;
        let term = self.load(patch, [axis(0) + axis(4), axis(1) + axis(5), axis(2), axis(6)])
            * self.weight([4, 5, 6, 3].map(axis));
        let sum = Stage::reduce(Reducer::Sum, vec![Axis::new("r", 3), Axis::new("s", 3), c], term);
        let [a, b] = ["a", "b"].map(|name| Axis::new(name, self.tile));
        Ok([patch, self.add("direct", &[&a, &b, &t, &f], sum)?])
    }

    /// The largest weight of each channel. All are NaN if a filter is too sparse or too hollow.
    fn scales(&mut self) -> Result<TensorId, Refusal> {
        let ([c, f], [r, s]) =
            (self.channels_and_filters(), ["r", "s"].map(|name| Axis::new(name, 3)));
        let is_used = self.weight([2, 3, 1, 0].map(axis)).binary(BinaryOp::Ne, self.number(0.0));
        let window = vec![c.clone(), r.clone(), s.clone()];
        let counts = self.add(
            "counts",
            &[&f],
            Stage::reduce(Reducer::Sum, window.clone(), is_used.cast(DType::I32)),
        )?;
        let size = self.weight([2, 3, 1, 0].map(axis)).unary(UnaryOp::Abs);
        let is_centre = [2, 3].map(|n| Condition::within(&(axis(n) - 1), 1)).concat();
        let share = size * Expr::when(is_centre, self.number(MAX_OFF_CENTRE), self.number(-1.0));
        let balances = self.add("balances", &[&f], Stage::reduce(Reducer::Sum, window, share))?;
        let is_hollow = self.load(balances, [axis(0)]).binary(BinaryOp::Lt, self.number(0.0));
        let fewest = Expr::number(DType::I32, MIN_WEIGHTS.min(9 * c.size()) as f64);
        let (count, none) = (self.load(counts, [axis(0)]), Expr::number(DType::I32, 0.0));
        let is_sparse = none
            .binary(BinaryOp::Lt, count.clone())
            .binary(BinaryOp::And, count.binary(BinaryOp::Lt, fewest))
            .binary(BinaryOp::Or, is_hollow);
        let sparse =
            self.add("sparse", &[], Stage::reduce(Reducer::Maximum, vec![f.clone()], is_sparse))?;
        // Even a channel that no filter uses is transformed, and so must be watched for overflow.
        let least = self.number(1.0 / (MAX_LOUDNESS * self.tensor.dtype.precision()[2]));
        let size =
            self.weight([2, 3, 0, 1].map(axis)).unary(UnaryOp::Abs).binary(BinaryOp::Max, least);
        let size = Expr::select(self.load(sparse, []), self.number(f64::NAN), size);
        self.add("scales", &[&c], Stage::reduce(Reducer::Maximum, vec![f, r, s], size))
    }

    /// The largest share that any channel of a pixel has in a result. Sizes are compared as their bits,
    /// which is cheap, and makes a NaN the largest.
    fn peaks(&mut self) -> Result<TensorId, Refusal> {
        let (scales, [c, _]) = (self.scales()?, self.channels_and_filters());
        let batch = self.conv.batch.iter().map(|&axis| self.tensor.axes[axis].extent.clone());
        let axes = Axis::lettered(batch.chain(self.conv.plane.map(|axis| {
            self.tensor.axes[axis].extent.checked_add(&2.into()).expect("the image has so many")
        })));
        let rank = axes.len();
        let scaled = self.pixel(Index::axes(rank), axis(rank)) * self.load(scales, [axis(rank)]);
        let bits = scaled.unary(UnaryOp::Abs).unary(UnaryOp::ToBits);
        self.add("peaks", &Vec::from_iter(&axes), Stage::reduce(Reducer::Maximum, vec![c], bits))
    }

    /// Whether tile `axis(0)` is even enough for the transforms.
    fn is_even(&mut self, peaks: TensorId) -> Result<Expr, Refusal> {
        let (dtype, t) = (self.rewriter.graph[peaks].dtype, self.tiles.clone());
        let mut extreme = |suffix, reducer: Reducer, border: i64| {
            let offsets = [1, 2].map(|n| axis(n) + border);
            let outside = (2 - border, reducer.identity(dtype));
            let peak = self.in_tile((axis(0), offsets), outside, |place| self.load(peaks, place));
            let window = ["a", "b"].map(|name| Axis::new(name, self.tile + 2 - 2 * border));
            let id = self.add(suffix, &[&t], Stage::reduce(reducer, window.into(), peak))?;
            Ok(self.load(id, [axis(0)]).unary(UnaryOp::FromBits))
        };
        let (loud, quiet) =
            (extreme("loud", Reducer::Maximum, 0)?, extreme("quiet", Reducer::Minimum, 1)?);
        let most = self.number(MAX_LOUDNESS * self.tensor.dtype.precision()[2]);
        Ok(loud.binary(BinaryOp::Le, (quiet * MAX_CONTRAST).binary(BinaryOp::Min, most)))
    }

    /// `watch` has the direct sums, and whether a tile does without them.
    fn result(
        &self,
        transforms: &Transforms,
        sums: TensorId,
        watch: Option<(TensorId, Expr)>,
    ) -> Expr {
        let (conv, tile) = (self.conv, self.tile);
        let batch = conv.batch.iter().copied().map(axis);
        let mut lines: Vec<_> = batch.chain(conv.plane.map(|each| axis(each) / tile)).collect();
        let place = lines.split_off(self.lines.len());
        let (number, [row, column]) =
            (Index::flatten(&place, &self.grid), conv.plane.map(|each| axis(each) % tile));
        let at = |b: Index| [row.clone(), b, number.clone(), axis(conv.filter)];
        let transformed = product(&transforms.result, &column, |b| self.load(sums, at(b.into())));
        let value = match watch {
            Some((direct, is_even)) => {
                let is_even = is_even.at(std::slice::from_ref(&number));
                Expr::select(is_even, transformed, self.load(direct, at(column)))
            }
            None => exact_quotient(transformed, transforms.multiple.pow(2) as u32),
        };
        value.at(&[Index::axes(MAX_AXES), lines].concat())
    }
}

/// Of a multiple that may have wrapped. The divisor's odd part has an inverse modulo 2^32.
fn exact_quotient(multiple: Expr, divisor: u32) -> Expr {
    let (twos, odd) = (divisor.trailing_zeros(), divisor >> divisor.trailing_zeros());
    let (inverse, shift) = (odd.wrapping_pow(u32::MAX >> 1) as i32, multiple.like(twos.into()));
    if odd == 1 { multiple } else { multiple * f64::from(inverse) }.binary(BinaryOp::Shr, shift)
}
