//! Operators that interpolate an image at positions that depend on data.

use raddle_ir::{DType, Expr, Extent, Function, Index, Reducer, Subscript};

use super::convolution::{add_bias, checked_kernel};
use super::window::slides;
use crate::onnx::expression::{Formula, position, subscripts};
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, check_shape, extents, sizes};

/// Keeps a coordinate within the range of integers.
const FAR: f64 = (1 << 30) as f64;

#[derive(Clone, Copy)]
enum Outside {
    Zeros,
    Border,
    /// With whether the mirror passes through the middle of the last element.
    Mirror(bool),
}

/// Along one axis of an image, what each coordinate reads. The taps are the last axis.
struct Taps {
    places: Value,
    weights: Value,
}

fn cubic(distance: Expr) -> Expr {
    const A: f64 = -0.75;
    let x = distance.abs();
    let near = (x.clone() * (A + 2.0) - (A + 3.0)) * x.squared() + 1.0;
    x.at_most(1.0).pick(near, (((x.clone() - 5.0) * x.clone() + 8.0) * x - 4.0) * A)
}

impl Taps {
    /// One tap is the nearest element, two are linear and four cubic.
    fn new(
        node: &mut Node,
        coordinates: &Value,
        size: i64,
        count: i64,
        outside: Outside,
    ) -> Result<Taps> {
        ensure!(size > 0, "the image is empty");
        let (rank, last) = (coordinates.rank(), (size - 1) as f64);
        let shape = [&coordinates.shape[..], &[count.into()]].concat();
        let period = match outside {
            Outside::Mirror(is_aligned) => (2.0 * last + f64::from(!is_aligned) * 2.0).max(1.0),
            _ => f64::INFINITY,
        };
        let coordinate = |at: &[Index]| match outside {
            Outside::Mirror(_) => coordinates.at(&at[..rank]).rem(period),
            _ => coordinates.at(&at[..rank]).clamp(-FAR, FAR),
        };
        // Far out, floating point cannot tell neighbours apart, so the taps are counted from here.
        let base = |at: &[Index]| match count {
            1 => coordinate(at).call(Function::Rint),
            _ => coordinate(at).floor(),
        };
        let offset = |at: &[Index]| position(&(at[rank].clone() - (count - 1) / 2));
        let index = |at: &[Index]| base(at).cast(DType::I64) + offset(at);
        let places = node.map("places", &shape, |at| {
            let Outside::Mirror(is_aligned) = outside else { return index(at).clamp(0.0, last) };
            let turn = index(at).modulo(period);
            turn.min(turn.like(period - f64::from(!is_aligned)) - turn.clone())
        })?;
        let weights = node.map("weights", &shape, |at| {
            let distance = offset(at).cast(coordinates.dtype) - (coordinate(at) - base(at));
            let weight = match count {
                1 => distance.like(1.0),
                2 => distance.like(1.0) - distance.abs(),
                _ => cubic(distance),
            };
            let is_outside = index(at).below(0.0).or(index(at).above(last));
            match outside {
                Outside::Zeros => is_outside.and(weight.nan().not()).not().pick(weight, 0.0),
                _ => weight,
            }
        })?;
        Ok(Taps { places, weights })
    }
}

/// One term of an interpolation. `entry` gives, for an axis, the indices of its coordinate and tap.
fn term(
    x: &Value,
    mut leading: Vec<Subscript>,
    taps: &[Taps],
    entry: impl Fn(usize) -> Vec<Index>,
) -> Expr {
    leading.extend(taps.iter().enumerate().map(|(n, each)| each.places.at(&entry(n)).looked_up()));
    let weights = taps.iter().enumerate().map(|(n, each)| each.weights.at(&entry(n)));
    x.lookup(leading).weighted(weights.reduce(|a, b| a * b).expect("an image has axes"))
}

pub fn grid_sample(node: &mut Node) -> Result<Value> {
    let (x, grid) = (node.float_input(0)?, node.float_input(1)?);
    let rank = x.rank().saturating_sub(2);
    ensure!(
        rank > 0
            && grid.rank() == x.rank()
            && grid.size(0) == x.size(0)
            && grid.size(rank + 1) == rank as i64,
        "a grid of shape {:?} does not fit an input of shape {:?}",
        grid.sizes(),
        x.sizes()
    );
    let count = match node.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])? {
        "nearest" => 1,
        "linear" | "bilinear" => 2,
        _ => 4,
    };
    let is_aligned = node.flag("align_corners", false)?;
    let outside = match node.choice("padding_mode", &["zeros", "border", "reflection"])? {
        "zeros" => Outside::Zeros,
        "border" => Outside::Border,
        _ => Outside::Mirror(is_aligned),
    };
    let along = |n: usize| {
        let size = x.size(2 + n);
        let coordinates = node.map("at", &grid.shape[..=rank], |at| {
            let unit =
                grid.at(&[at, &[((rank - 1 - n) as i64).into()]].concat()).cast(x.dtype) + 1.0;
            if is_aligned {
                unit * 0.5 * (size - 1) as f64
            } else {
                (unit * size as f64 - 1.0) * 0.5
            }
        })?;
        Taps::new(node, &coordinates, size, count, outside)
    };
    let taps = (0..rank).map(along).collect::<Result<Vec<_>>>()?;
    let shape = [&x.shape[..2], &grid.shape[1..=rank]].concat();
    node.sum("", &shape, &vec![count.into(); rank], |at, r| {
        term(&x, subscripts(&at[..2]), &taps, |n| [&at[..1], &at[2..], &r[n..=n]].concat())
    })
}

pub fn affine_grid(node: &mut Node) -> Result<Value> {
    let (size, is_aligned) = (node.extents(1)?, node.flag("align_corners", false)?);
    check_shape(&size)?;
    ensure!(matches!(size.len(), 4 | 5), "the size must have 4 or 5 elements");
    let rank = size.len() as i64 - 2;
    let theta = node.float_input(0)?.shaped("theta", &extents(&[size[0].get(), rank, rank + 1]))?;
    node.map("", &[&size[..1], &size[2..], &[rank.into()]].concat(), |at| {
        let factor =
            |column: i64| theta.at(&[at[0].clone(), at[at.len() - 1].clone(), column.into()]);
        (0..rank).fold(factor(rank), |sum, column| {
            let axis = (rank - column) as usize;
            let (index, length) =
                (position(&at[axis]).cast(theta.dtype), size[axis + 1].get() as f64);
            let unit = if is_aligned {
                index * 2.0 / (length - 1.0).max(1.0)
            } else {
                (index * 2.0 + 1.0) / length
            };
            sum + factor(column) * (unit - 1.0)
        })
    })
}

pub fn roi_align(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let ([_, channels, ..], images) = (x.extents::<4>()?, node.index_input(2)?);
    let [count] = images.extents()?;
    let boxes = node.input_of(1, x.dtype)?.shaped("rois", &[count.clone(), 4.into()])?;
    let modes = if node.opset >= 16 {
        &["half_pixel", "output_half_pixel"][..]
    } else {
        &["output_half_pixel"]
    };
    let is_centred = node.choice("coordinate_transformation_mode", modes)? == "half_pixel";
    let samples = required("sampling_ratio", node.count("sampling_ratio")?)?;
    let (scale, is_mean) =
        (node.float_or("spatial_scale", 1.0)?, node.choice("mode", &["avg", "max"])? == "avg");
    let bins =
        [node.count("output_height")?.unwrap_or(1), node.count("output_width")?.unwrap_or(1)];
    let mut along = |n: usize| {
        let size = x.size(2 + n);
        let coordinates = node.map("at", &extents(&[count.get(), bins[n], samples]), |at| {
            let end = |column: usize| {
                boxes.at(&[at[0].clone(), (column as i64).into()]) * scale
                    - if is_centred { 0.5 } else { 0.0 }
            };
            let (start, length) = (end(1 - n), end(3 - n) - end(1 - n));
            let step =
                if is_centred { length } else { length.max(1.0) } / (bins[n] * samples) as f64;
            let place = start
                + (position(&(at[1].clone() * samples + at[2].clone())).cast(x.dtype) + 0.5) * step;
            place
                .below(-1.0)
                .or(place.above(size as f64))
                .not()
                .pick(place.clamp(0.0, (size - 1) as f64), -FAR)
        })?;
        Taps::new(node, &coordinates, size, 2, Outside::Zeros)
    };
    let taps = [along(0)?, along(1)?];
    let shape = [count.clone(), channels, bins[0].into(), bins[1].into()];
    let (reducer, share) = if is_mean {
        (Reducer::Sum, 1.0 / (samples * samples) as f64)
    } else {
        (Reducer::Maximum, 1.0)
    };
    node.reduce("", &shape, (reducer, &extents(&[samples, samples, 2, 2])), |at, r| {
        let leading = vec![images.at(&at[..1]).looked_up(), at[1].clone().into()];
        term(&x, leading, &taps, |n| {
            [&at[0], &at[2 + n], &r[n], &r[2 + n]].map(Index::clone).into()
        }) * share
    })
}

pub fn deform_conv(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let weights = node.input_of(1, x.dtype)?;
    let (groups, kernel) = checked_kernel(node, &x, &weights)?;
    let (slides, rank) = (slides(node, &x, kernel.clone(), false)?, kernel.len());
    let sets = node.count("offset_group")?.unwrap_or(1);
    ensure!(
        x.size(1) % sets == 0 && x.size(1) > 0,
        "offset_group does not divide {} channels",
        x.size(1)
    );
    let (window, image): (i64, Vec<_>) =
        (kernel.iter().product(), slides.iter().map(|each| each.positions.clone()).collect());
    let over =
        |middle: &[i64]| -> Vec<Extent> { [&x.shape[..1], &extents(middle), &image].concat() };
    check_shape(&over(&[sets, window, rank as i64]))?;
    let offsets =
        node.input_of(2, x.dtype)?.shaped("the offset", &over(&[sets * window * rank as i64]))?;
    let mask = node
        .optional_of(4, x.dtype)?
        .map(|mask| mask.shaped("the mask", &over(&[sets * window])))
        .transpose()?;
    let along = |n: usize| {
        let coordinates = node.map("at", &over(&[sets * window]), |at| {
            let tap = (at[1].clone() % window).unflatten(&kernel)[n].clone();
            let index =
                at[2 + n].clone() * slides[n].stride + tap * slides[n].dilation - slides[n].before;
            let entry = [&at[..1], &[at[1].clone() * rank as i64 + n as i64], &at[2..]].concat();
            position(&index).cast(x.dtype) + offsets.at(&entry)
        })?;
        Taps::new(node, &coordinates, x.size(2 + n), 2, Outside::Zeros)
    };
    let taps = (0..rank).map(along).collect::<Result<Vec<_>>>()?;
    let columns =
        node.sum("columns", &over(&[x.size(1), window]), &vec![2.into(); rank], |at, r| {
            let entry = [
                &at[..1],
                &[at[1].clone() / (x.size(1) / sets) * window + at[2].clone()],
                &at[3..],
            ]
            .concat();
            let value = term(&x, subscripts(&at[..2]), &taps, |n| [&entry, &r[n..=n]].concat());
            mask.iter().fold(value, |value, mask| value * mask.at(&entry))
        })?;
    let sum = node.sum("", &over(&[weights.size(0)]), &weights.shape[1..], |at, r| {
        let channel =
            at[1].clone() / (weights.size(0) / groups).max(1) * weights.size(1) + r[0].clone();
        let tap = Index::flatten(&r[1..], &sizes(&weights.shape[2..]));
        columns.at(&[&at[..1], &[channel, tap], &at[2..]].concat())
            * weights.at(&[&at[1..2], r].concat())
    })?;
    add_bias(node, sum, 3)
}
