//! Resizing, an axis at a time. The taps and their weights are worked out when compiling.

use raddle_ir::{DType, Extent, Index};

use crate::lists::replaced;
use crate::shape::fixed;
use crate::{Builder, Result, Value};

/// The most entries in the table of one axis.
const MAX_TAPS: f64 = (1 << 24) as f64;
/// More taps than this are a reduction.
const MAX_WRITTEN_TAPS: i64 = 4;

pub struct Resize {
    pub mode: ResizeMode,
    pub coordinates: Coordinates,
    /// Whether taps outside the source count for nothing, and not for its edge.
    pub excludes_outside: bool,
    /// Whether shrinking widens the filter.
    pub antialiases: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResizeMode {
    Nearest(Rounding),
    Linear,
    /// With the filter's coefficient, which is usually -0.75.
    Cubic(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
}

/// Where an element of the result lies in the source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinates {
    /// Elements are cells, and the two tensors' outer edges meet.
    HalfPixel,
    /// The same, but centred where the scale gives no whole size.
    HalfPixelSymmetric,
    /// The same, but a result of one element is the source's first.
    HalfPixelOrFirst,
    /// The same, moved on by half an element of the source.
    HalfPixelShifted,
    /// The first elements meet, and so do the last.
    AlignCorners,
    /// The first elements meet, and the scale places the others.
    Asymmetric,
    /// As `AlignCorners`, with the ends of each axis's region. What lies outside is `fill`.
    Crop { fill: f64 },
}

/// What becomes of one axis.
pub struct Stretch {
    axis: usize,
    from: i64,
    to: i64,
    /// The length that the scale gives, before it is rounded.
    exact: f64,
    region: [f64; 2],
}

impl Stretch {
    fn new(x: &Value, axis: usize, exact: f64, to: f64) -> Stretch {
        Stretch { axis, from: x.size(axis), to: to as i64, exact, region: [0.0, 1.0] }
    }

    /// Rounds down, in `f32`: ten times 0.7 is 7, though an `f32` of 0.7 is a little less.
    pub fn by_scale(x: &Value, axis: usize, scale: f64) -> Stretch {
        let exact = scale * x.size(axis) as f64;
        Stretch::new(x, axis, exact, DType::F32.round(exact).floor())
    }

    pub fn by_scale_to_nearest(x: &Value, axis: usize, scale: f64) -> Stretch {
        let exact = scale * x.size(axis) as f64;
        Stretch::new(x, axis, exact, exact.round())
    }

    pub fn to_size(x: &Value, axis: usize, size: &Extent) -> Result<Stretch> {
        if !size.equals(&x.shape[axis]) {
            x.fixed_size(axis).and(fixed(size))?;
        }
        Ok(Stretch::new(x, axis, size.get() as f64, size.get() as f64))
    }

    /// With the part that [`Coordinates::Crop`] takes. The whole axis is from 0 to 1.
    pub fn within(self, region: [f64; 2]) -> Stretch {
        Stretch { region, ..self }
    }
}

impl Resize {
    pub fn apply(&self, b: &mut Builder, x: &Value, mut stretches: Vec<Stretch>) -> Result<Value> {
        stretches.retain(|each| each.exact != each.from as f64 || each.region != [0.0, 1.0]);
        let dtype = x.dtype;
        let is_copy = matches!(self.mode, ResizeMode::Nearest(_)) || stretches.is_empty();
        let is_byte = matches!(dtype, DType::U8 | DType::I8) && self.mode == ResizeMode::Linear;
        ensure!(
            is_copy || is_byte || dtype.is_float(),
            Unsupported,
            "this mode does not apply to {dtype}"
        );
        let wide = if is_byte { DType::F32 } else { dtype.max(DType::F32) };
        let mut x = b.cast("wide", x, if is_copy { dtype } else { wide })?;
        // Those that shrink go first, and of the others the last axis, whose taps are the dearest.
        stretches.sort_by_key(|each| (each.to > each.from, std::cmp::Reverse(each.axis)));
        for stretch in stretches {
            x.fixed_size(stretch.axis)?;
            x = self.along(b, &x, &stretch)?;
        }
        // Truncation must not take a level from a flat region, whose weights add up to nearly 1.
        match is_byte && !is_copy {
            true => b.pointwise("narrow", &x, |x, _| (x * (1.0 + 1e-6)).cast(dtype)),
            false => b.cast("narrow", &x, dtype),
        }
    }

    fn source(&self, stretch: &Stretch, index: i64) -> f64 {
        use Coordinates::*;
        let Stretch { exact, region: [start, end], .. } = *stretch;
        let (from, to, index) = (stretch.from as f64, stretch.to as f64, index as f64);
        let centred = (index + 0.5) * from / exact - 0.5;
        let source = match self.coordinates {
            HalfPixelOrFirst | AlignCorners if to == 1.0 => 0.0,
            HalfPixel | HalfPixelOrFirst => centred,
            HalfPixelSymmetric => from / 2.0 * (1.0 - to / exact) + centred,
            HalfPixelShifted => centred + 0.5,
            AlignCorners => index * (from - 1.0) / (to - 1.0),
            Asymmetric => index * from / exact,
            Crop { .. } if to == 1.0 => (start + end) / 2.0 * (from - 1.0),
            Crop { .. } => (start + index * (end - start) / (to - 1.0)) * (from - 1.0),
        };
        // Rounding to the scale's own type keeps a tie from tipping over.
        if let ResizeMode::Nearest(_) = self.mode { DType::F32.round(source) } else { source }
    }

    fn weight(&self, distance: f64) -> f64 {
        let x = distance.abs();
        match self.mode {
            ResizeMode::Cubic(a) if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            ResizeMode::Cubic(a) if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            _ => (1.0 - x).max(0.0),
        }
    }

    /// The elements around `source`, `reach` to each side, and their weights.
    fn taps(&self, stretch: &Stretch, source: f64, reach: i64, squeeze: f64) -> Vec<(f64, f64)> {
        let last = (stretch.from - 1) as f64;
        if let ResizeMode::Nearest(rounding) = self.mode {
            let nearest = match rounding {
                Rounding::HalfDown => (source - 0.5).ceil(),
                Rounding::HalfUp => (source + 0.5).floor(),
                Rounding::Floor => source.floor(),
                Rounding::Ceil => source.ceil(),
            };
            return vec![(nearest.clamp(0.0, last), 1.0)];
        }
        let tap = |step: i64| {
            let index = source.floor() + step as f64;
            let counts = !self.excludes_outside || (0.0..=last).contains(&index);
            let weight = if counts { self.weight((index - source) * squeeze) } else { 0.0 };
            (index.clamp(0.0, last), weight)
        };
        let taps: Vec<_> = (1 - reach..=reach).map(tap).collect();
        let total = Some(taps.iter().map(|tap| tap.1).sum::<f64>()).filter(|&sum| sum != 0.0);
        taps.into_iter().map(|(index, weight)| (index, weight / total.unwrap_or(1.0))).collect()
    }

    fn along(&self, b: &mut Builder, x: &Value, stretch: &Stretch) -> Result<Value> {
        let Stretch { axis, from, to, exact, .. } = *stretch;
        let squeeze = if self.antialiases { (exact / from as f64).min(1.0) } else { 1.0 };
        let reach = (if let ResizeMode::Cubic(_) = self.mode { 2.0 } else { 1.0 } / squeeze).ceil();
        let fits = from > 0 && exact > 0.0 && 2.0 * reach * exact.max(1.0) <= MAX_TAPS;
        ensure!(fits, "a size of {from} cannot be resized to {exact}");
        ensure!(
            !matches!(self.coordinates, Coordinates::Crop { .. })
                || (exact - to as f64).abs() <= 1e-6 * exact,
            Unsupported,
            "the scale makes {from} into {exact:.2}, and runtimes differ on where the corners then \
             are; give sizes"
        );
        let sources: Vec<_> = (0..to).map(|index| self.source(stretch, index)).collect();
        let taps = sources.iter().flat_map(|&at| self.taps(stretch, at, reach as i64, squeeze));
        let (places, weights): (Vec<_>, Vec<_>) = taps.unzip();
        let (count, shape) = (places.len() as i64 / to.max(1), replaced(&x.shape, axis, to));
        let factor = (to / from).max(1);
        let is_regular = (0..).zip(&places).all(|(n, &place)| place == (n / factor) as f64);
        let has_idle_taps = weights.contains(&0.0);
        let places = b.table("places", DType::I64, &[to, count], places)?;
        let weights = b.table("weights", x.dtype, &[to, count], weights)?;
        let term = |at: &[Index], tap: Index| {
            let value = x.at_except(at, axis, load!(places, at[axis], tap).looked_up());
            match count {
                1 => value,
                _ if has_idle_taps => value.weighted(load!(weights, at[axis], tap)),
                _ => value * load!(weights, at[axis], tap),
            }
        };
        let resized = match count {
            1 if to % from == 0 && is_regular => {
                b.map("", &shape, |at| x.at_except(at, axis, &at[axis] / factor))
            }
            ..=MAX_WRITTEN_TAPS => b.map("", &shape, |at| {
                (1..count).fold(term(at, 0.into()), |sum, tap| sum + term(at, tap.into()))
            }),
            _ => b.sum("", &shape, &shape![count], |at, r| term(at, r[0].clone())),
        }?;
        let Coordinates::Crop { fill } = self.coordinates else { return Ok(resized) };
        let is_inside = sources.iter().map(|at| f64::from((0.0..=(from - 1) as f64).contains(at)));
        let is_inside = b.table("inside", DType::Bool, &[to], is_inside)?;
        b.pointwise("filled", &resized, |value, at| load!(is_inside, at[axis]).pick(value, fill))
    }
}
