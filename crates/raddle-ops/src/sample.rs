//! Operators that interpolate an image at positions that depend on data.

use raddle_ir::{DType, Expr, Extent, Function, Index, Reducer, Subscript};

use crate::conv::kernel_of;
use crate::shape::check_limits;
use crate::window::Window;
use crate::{Builder, Result, Value};

/// Keeps a coordinate within the range of integers.
const FAR: f64 = (1 << 30) as f64;
/// The most samples along a side of a bin, where its box decides them.
const MAX_SAMPLES: i64 = 256;

/// Its value is the number of taps along each axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    Nearest = 1,
    Linear = 2,
    Cubic = 4,
}

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// How an image is read at a point.
#[derive(Clone, Copy)]
pub struct Sampler {
    pub interpolation: Interpolation,
    pub outside: Outside,
    /// Whether the image ends in the middle of its outermost elements, and not at their edge.
    pub aligns_corners: bool,
}

const BILINEAR: Sampler = Sampler {
    interpolation: Interpolation::Linear,
    outside: Outside::Zeros,
    aligns_corners: false,
};

/// Along one axis of an image, what each coordinate reads. The taps are the last axis.
struct Taps {
    places: Value,
    weights: Value,
}

/// Its value, as a number of this type.
pub(crate) fn number(extent: &Extent, dtype: DType) -> Expr {
    match extent.is_dynamic() {
        true => extent.index().to_expr().cast(dtype),
        false => Expr::number(dtype, extent.get() as f64),
    }
}

fn cubic(distance: Expr) -> Expr {
    const A: f64 = -0.75;
    let x = distance.abs();
    let near = (&x * (A + 2.0) - (A + 3.0)) * x.squared() + 1.0;
    x.at_most(1.0).pick(near, (((&x - 5.0) * x.clone() + 8.0) * x - 4.0) * A)
}

impl Sampler {
    /// The last axis of `grid` holds a point's coordinates, from -1 to 1, innermost axis first.
    pub fn grid_sample(self, b: &mut Builder, x: &Value, grid: &Value) -> Result<Value> {
        let (rank, own, input) = (x.rank().saturating_sub(2), grid.sizes(), x.sizes());
        ensure!(
            rank > 0 && own.len() == x.rank(),
            "a grid of shape {own:?} does not fit an input of shape {input:?}"
        );
        grid.check_shape("the grid", &shape![x.shape[0], grid.shape[1..=rank], rank as i64])?;
        let along = |n: usize| {
            let size = number(&x.shape[2 + n], x.dtype);
            let coordinates = b.map("at", &grid.shape[..=rank], |at| {
                let unit = load!(grid, at, (rank - 1 - n) as i64).cast(x.dtype) + 1.0;
                match self.aligns_corners {
                    true => unit * 0.5 * (size - 1.0),
                    false => (unit * size - 1.0) * 0.5,
                }
            })?;
            self.taps(b, &coordinates, &x.shape[2 + n])
        };
        let taps = (0..rank).map(along).collect::<Result<Vec<_>>>()?;
        let shape = shape![x.shape[..2], grid.shape[1..=rank]];
        b.sum("", &shape, &shape![vec![self.interpolation as i64; rank]], |at, r| {
            term(x, (at[0].clone().into(), &at[1]), &taps, |n| indices![at[0], at[2..], r[n]])
        })
    }

    fn taps(self, b: &mut Builder, coordinates: &Value, size: &Extent) -> Result<Taps> {
        ensure!(b.assume_at_most(&1.into(), size)?, "the image is empty");
        let (rank, last, count) =
            (coordinates.rank(), (size.index() - 1).to_expr(), self.interpolation as i64);
        let (shape, gap) = (shape![coordinates.shape, count], f64::from(!self.aligns_corners));
        let period = ((&last + gap) * 2.0).max(1.0);
        let coordinate = coordinates.at(&Index::axes(rank));
        let coordinate = match self.outside {
            Outside::Reflection => coordinate.remainder(period.clone().cast(coordinates.dtype)),
            _ => coordinate.clamp(-FAR, FAR),
        };
        // Far out, floating point cannot tell neighbours apart, so the taps are counted from here.
        let base = if count == 1 { coordinate.call(Function::Rint) } else { coordinate.floor() };
        let offset = (Index::axis(rank) - (count - 1) / 2).to_expr();
        let index = base.clone().cast(DType::I64) + offset.clone();
        let places = b.map("places", &shape, |_| {
            let Outside::Reflection = self.outside else { return index.max(0.0).min(&last) };
            let turn = index.modulo(&period);
            turn.min(&period - gap - turn.clone())
        })?;
        let distance = offset.cast(coordinates.dtype) - (coordinate - base);
        let weight = match self.interpolation {
            Interpolation::Nearest => distance.like(1.0),
            Interpolation::Linear => distance.like(1.0) - distance.abs(),
            Interpolation::Cubic => cubic(distance),
        };
        let is_outside = index.below(0.0).or(index.above(last));
        let weights = b.map("weights", &shape, |_| match self.outside {
            Outside::Zeros => is_outside.and(weight.is_nan().not()).not().pick(weight, 0.0),
            _ => weight,
        })?;
        Ok(Taps { places, weights })
    }
}

/// One term of an interpolation. `entry` gives, for an axis, the indices of its coordinate and tap.
fn term(
    x: &Value,
    (image, channel): (Subscript, &Index),
    taps: &[Taps],
    entry: impl Fn(usize) -> Vec<Index>,
) -> Expr {
    let places = taps.iter().enumerate().map(|(n, each)| each.places.at(&entry(n)).looked_up());
    let weights = taps.iter().enumerate().map(|(n, each)| each.weights.at(&entry(n)));
    let weight = weights.reduce(|a, b| a * b).expect("an image has axes");
    load!(x, image, channel, Vec::from_iter(places)).weighted(weight)
}

/// The grid that the matrices `theta` make of the points of an image of shape `size`.
pub fn affine_grid(
    b: &mut Builder,
    theta: &Value,
    size: &[Extent],
    aligns_corners: bool,
) -> Result<Value> {
    check_limits(size)?;
    ensure!(matches!(size.len(), 4 | 5), "the size must have 4 or 5 elements");
    let rank = size.len() as i64 - 2;
    theta.check_shape("theta", &shape![size[0].get(), rank, rank + 1])?;
    b.map("", &shape![size[0], size[2..], rank], |at| {
        let factor = |column: i64| load!(theta, at[0], at.last(), column);
        (0..rank).fold(factor(rank), |sum, column| {
            let axis = (rank - column) as usize;
            let (index, length) =
                (at[axis].to_expr().cast(theta.dtype), size[axis + 1].get() as f64);
            let unit = match aligns_corners {
                true => index * 2.0 / (length - 1.0).max(1.0),
                false => (index * 2.0 + 1.0) / length,
            };
            sum + factor(column) * (unit - 1.0)
        })
    })
}

/// Pools boxes of an image into a fixed number of bins.
pub struct RoiAlign {
    /// Down and across.
    pub bins: [i64; 2],
    /// Along each side of a bin. The default is one for each element of the image.
    pub samples: Option<i64>,
    /// From the boxes' coordinates to the image's.
    pub scale: f64,
    /// Whether the middle of the first element is at 0.5.
    pub is_half_pixel: bool,
    /// Whether a bin is the mean of its terms, and not the largest.
    pub is_mean: bool,
}

impl RoiAlign {
    /// Each box is left, top, right and bottom, in the item of the batch that `images` gives.
    pub fn apply(self, b: &mut Builder, x: &Value, boxes: &Value, images: &Value) -> Result<Value> {
        let RoiAlign { bins, samples, scale, is_half_pixel, is_mean } = self;
        let ([_, channels, _, _], [count]) = (x.extents()?, images.extents()?);
        boxes.check_shape("rois", &shape![count, 4])?;
        let shift = if is_half_pixel { 0.5 } else { 0.0 };
        // Where a box starts along an axis, its length, and the samples in each of its bins.
        let side = |own: &Index, n: usize| {
            let end = |column: usize| load!(boxes, own, column as i64) * scale - shift;
            let (start, length) = (end(1 - n), end(3 - n) - end(1 - n));
            let length = if is_half_pixel { length } else { length.max(1.0) };
            let fitting = || (-(&length / -bins[n] as f64).floor()).max(0.0);
            [start, length.clone(), samples.map_or_else(fitting, |own| length.like(own as f64))]
        };
        let mut along = |n: usize| {
            let most = match samples {
                Some(own) => own.into(),
                None => {
                    let most =
                        b.reduce("samples", &[], (Reducer::Maximum, &images.shape), |_, r| {
                            side(&r[0], n)[2].clone()
                        })?;
                    b.compute_size(most.first().max(1.0), MAX_SAMPLES)?
                }
            };
            let size = number(&x.shape[2 + n], x.dtype);
            let coordinates = b.map("at", &shape![count, bins[n], most], |at| {
                let [start, length, samples] = side(&at[0], n);
                let [bin, within] = [1, 2].map(|axis| at[axis].to_expr().cast(x.dtype));
                let place = start
                    + (bin * samples.clone() + within.clone() + 0.5)
                        * (length / (&samples * bins[n] as f64));
                let is_outside =
                    place.below(-1.0).or(place.above(&size)).or(samples.at_most(within));
                is_outside.not().pick(place.max(0.0).min(size - 1.0), -FAR)
            })?;
            Result::Ok((BILINEAR.taps(b, &coordinates, &x.shape[2 + n])?, most))
        };
        let [(down, rows), (across, columns)] = [along(0)?, along(1)?];
        let (taps, shape) = ([down, across], shape![count, channels, bins[..]]);
        ensure!(is_mean || samples.is_some(), Unsupported, "a maximum needs a sampling_ratio");
        let reducer = if is_mean { Reducer::Sum } else { Reducer::Maximum };
        let all = b.reduce("", &shape, (reducer, &shape![rows, columns, 2, 2]), |at, r| {
            let plane = (load!(images, at[0]).looked_up(), &at[1]);
            term(x, plane, &taps, |n| indices![at[0], at[2 + n], r[n], r[2 + n]])
        })?;
        if !is_mean {
            return Ok(all);
        }
        b.pointwise("mean", &all, |sum, at| {
            sum / (&side(&at[0], 0)[2] * side(&at[0], 1)[2].clone()).max(1.0)
        })
    }
}

/// A convolution whose taps are moved, at each position of the window.
pub struct DeformConv {
    pub groups: i64,
    pub window: Window,
    /// How many groups of channels have offsets of their own.
    pub offset_groups: i64,
    /// An image with a channel for each such group, tap and spatial axis.
    pub offsets: Value,
    /// An image of factors, with a channel for each such group and tap.
    pub mask: Option<Value>,
}

impl DeformConv {
    pub fn apply(self, b: &mut Builder, x: &Value, weights: &Value) -> Result<Value> {
        let DeformConv { groups, window, offset_groups: sets, offsets, mask } = self;
        let (kernel, slides) = (kernel_of(x, weights, groups, false)?, window.slides(b, &x.shape)?);
        let (channels, rank, count) = (x.size(1), kernel.len(), kernel.iter().product::<i64>());
        let divides = channels % sets == 0 && channels > 0;
        ensure!(divides, "offset_group does not divide {channels} channels");
        let image = Vec::from_iter(slides.iter().map(|each| &each.positions));
        let over = |middle: &[i64]| shape![x.shape[0], middle, image];
        check_limits(&over(&[sets, count, rank as i64]))?;
        offsets.check_shape("the offset", &over(&[sets * count * rank as i64]))?;
        mask.iter().try_for_each(|mask| mask.check_shape("the mask", &over(&[sets * count])))?;
        let along = |n: usize| {
            let coordinates = b.map("at", &over(&[sets * count]), |at| {
                let (tap, slide) = (&(&at[1] % count).unflatten(&kernel)[n], &slides[n]);
                let index = &at[2 + n] * slide.stride + tap * slide.dilation - slide.before.index();
                let offset = offsets.at_except(at, 1, &at[1] * rank as i64 + n as i64);
                index.to_expr().cast(x.dtype) + offset
            })?;
            BILINEAR.taps(b, &coordinates, &x.shape[2 + n])
        };
        let taps = (0..rank).map(along).collect::<Result<Vec<_>>>()?;
        let columns =
            b.sum("columns", &over(&[channels, count]), &shape![vec![2; rank]], |at, r| {
                let entry = indices![at[0], &at[1] / (channels / sets) * count + &at[2], at[3..]];
                let value =
                    term(x, (at[0].clone().into(), &at[1]), &taps, |n| indices![entry, r[n]]);
                mask.iter().fold(value, |value, mask| value * mask.at(&entry))
            })?;
        b.sum("", &over(&[weights.size(0)]), &weights.shape[1..], |at, r| {
            let channel = &at[1] / (weights.size(0) / groups).max(1) * weights.size(1) + &r[0];
            let tap = Index::flatten(&r[1..], &kernel);
            load!(columns, at[0], channel, tap, at[2..]) * load!(weights, at[1], r)
        })
    }
}
