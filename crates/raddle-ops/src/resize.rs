//! Resizing, an axis at a time. The taps and their weights are stages of their own.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{DType, Expr, Extent, Index};

use crate::lists::replaced;
use crate::sample::number;
use crate::shape::{checked, fixed};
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
    from: Extent,
    to: Extent,
    /// Without one, it is the ratio of the two sizes.
    scale: Option<f64>,
    region: [f64; 2],
}

impl Stretch {
    pub fn to_size(x: &Value, axis: usize, to: Extent) -> Stretch {
        Stretch { axis, from: x.shape[axis].clone(), to, scale: None, region: [0.0, 1.0] }
    }

    /// Rounds down, in `f32`: ten times 0.7 is 7, though an `f32` of 0.7 is a little less.
    pub fn by_scale(b: &mut Builder, x: &Value, axis: usize, scale: f64) -> Result<Stretch> {
        let (from, inverse) = (&x.shape[axis], scale.recip());
        let to = if !from.is_dynamic() {
            (DType::F32.round(scale * from.get() as f64).floor() as i64).into()
        } else if scale.fract() == 0.0 {
            checked(from.checked_mul(&(scale as i64).into()))?
        } else if inverse.fract() == 0.0 && (inverse as u64).is_power_of_two() {
            checked(from.checked_div(&(inverse as i64).into()))?
        } else {
            b.compute_size(
                (number(from, DType::F64) * scale).cast(DType::F32).floor(),
                MAX_ELEMENTS,
            )?
        };
        Ok(Stretch { scale: Some(scale), ..Stretch::to_size(x, axis, to) })
    }

    pub fn by_scale_to_nearest(x: &Value, axis: usize, scale: f64) -> Result<Stretch> {
        let to = (scale * x.fixed_size(axis)? as f64).round() as i64;
        Ok(Stretch { scale: Some(scale), ..Stretch::to_size(x, axis, to.into()) })
    }

    /// The two sizes, and the length that the scale gives before it is rounded.
    fn lengths(&self) -> [Expr; 3] {
        let [from, to] = [&self.from, &self.to].map(|own| number(own, DType::F64));
        [from.clone(), to.clone(), self.scale.map_or(to, |own| from * own)]
    }

    /// The whole number that it multiplies the axis by, if there is one.
    fn factor(&self) -> Option<i64> {
        let factor = self.scale.unwrap_or(self.to.get() as f64 / self.from.get() as f64);
        let is_whole = factor.fract() == 0.0 && factor > 0.0 && self.region == [0.0, 1.0];
        let product = self.from.checked_mul(&(factor as i64).into()).filter(|_| is_whole)?;
        product.equals(&self.to).then_some(factor as i64)
    }

    /// With the part that [`Coordinates::Crop`] takes. The whole axis is from 0 to 1.
    pub fn within(self, region: [f64; 2]) -> Stretch {
        Stretch { region, ..self }
    }
}

impl Resize {
    pub fn apply(&self, b: &mut Builder, x: &Value, mut stretches: Vec<Stretch>) -> Result<Value> {
        stretches.retain(|each| {
            each.factor() != Some(1) && !(each.from.get() == 0 && each.to.get() == 0)
        });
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
        stretches.sort_by_key(|each| {
            (b.example(&(each.to.index() - each.from.index())) > 0, std::cmp::Reverse(each.axis))
        });
        for stretch in stretches {
            x = self.along(b, &x, &stretch)?;
        }
        // Truncation must not take a level from a flat region, whose weights add up to nearly 1.
        match is_byte && !is_copy {
            true => b.pointwise("narrow", &x, |x, _| (x * (1.0 + 1e-6)).cast(dtype)),
            false => b.cast("narrow", &x, dtype),
        }
    }

    /// Where an element of the result lies in the source, as an `f64`.
    fn source(&self, stretch: &Stretch, index: &Index) -> Expr {
        use Coordinates::*;
        let ([from, to, exact], [start, end]) = (stretch.lengths(), stretch.region);
        let (index, last) = (index.to_expr().cast(DType::F64), &from - 1.0);
        let centred = (&index + 0.5) * from.clone() / exact.clone() - 0.5;
        let unless_alone = |own: Expr, alone: Expr| to.differs(1.0).pick(own, alone);
        let source = match self.coordinates {
            HalfPixel => centred,
            HalfPixelOrFirst => unless_alone(centred, to.like(0.0)),
            HalfPixelSymmetric => from / 2.0 * (to.like(1.0) - &to / exact) + centred,
            HalfPixelShifted => centred + 0.5,
            AlignCorners => unless_alone(index * last / (&to - 1.0), to.like(0.0)),
            Asymmetric => index * from / exact,
            Crop { .. } => {
                unless_alone(
                    index * (end - start) / (&to - 1.0) + start,
                    to.like((start + end) / 2.0),
                ) * last
            }
        };
        // Rounding to the scale's own type keeps a tie from tipping over.
        if let ResizeMode::Nearest(_) = self.mode {
            source.cast(DType::F32).cast(DType::F64)
        } else {
            source
        }
    }

    fn weight(&self, distance: Expr) -> Expr {
        let x = distance.abs();
        let ResizeMode::Cubic(a) = self.mode else { return (x.like(1.0) - x).max(0.0) };
        let near = (&x * (a + 2.0) - (a + 3.0)) * x.clone() * x.clone() + 1.0;
        let far = (((&x - 5.0) * x.clone() + 8.0) * x.clone() - 4.0) * a;
        x.at_most(1.0).pick(near, x.below(2.0).pick(far, 0.0))
    }

    /// Whether it repeats each element so many times.
    fn repeats(&self, factor: i64) -> bool {
        use {Coordinates::*, ResizeMode::Nearest, Rounding::*};
        match (self.mode, self.coordinates) {
            (Nearest(Floor), Asymmetric | HalfPixelShifted) => true,
            (Nearest(HalfDown), Asymmetric) => factor == 2,
            (Nearest(HalfDown | HalfUp), HalfPixel | HalfPixelSymmetric | HalfPixelOrFirst) => true,
            _ => false,
        }
    }

    /// For each element of the result, the places that it reads and, unless that is one, their weights.
    fn taps(
        &self,
        b: &mut Builder,
        stretch: &Stretch,
        dtype: DType,
    ) -> Result<(Value, Option<Value>)> {
        let (Stretch { from, to, .. }, last) = (stretch, &stretch.lengths()[0] - 1.0);
        let place = |index: &Expr| index.max(0.0).min(&last).cast(DType::I64);
        if let ResizeMode::Nearest(rounding) = self.mode {
            let nearest = |source: Expr| match rounding {
                Rounding::HalfDown => -(source.like(0.5) - source).floor(),
                Rounding::HalfUp => (source + 0.5).floor(),
                Rounding::Floor => source.floor(),
                Rounding::Ceil => -(-source).floor(),
            };
            return Ok((
                b.map("places", &shape![to, 1], |at| {
                    place(&nearest(self.source(stretch, &at[0])))
                })?,
                None,
            ));
        }
        let squeeze = match stretch.scale {
            _ if !self.antialiases => 1.0,
            Some(scale) => scale.min(1.0),
            None => (fixed(to)? as f64 / fixed(from)? as f64).min(1.0),
        };
        let reach = (if let ResizeMode::Cubic(_) = self.mode { 2.0 } else { 1.0 } / squeeze).ceil();
        let taps = 2.0 * reach * if to.is_dynamic() { 1.0 } else { to.get().max(1) as f64 };
        ensure!(taps <= MAX_TAPS, "a size of {} cannot be resized to {}", from.get(), to.get());
        let (shape, source) = (shape![to, 2 * reach as i64], self.source(stretch, &Index::axis(0)));
        let index =
            source.floor() + (Index::axis(1) + (1 - reach as i64)).to_expr().cast(DType::F64);
        let weights = b.map("shares", &shape, |_| {
            let weight = self.weight((&index - source) * squeeze);
            if self.excludes_outside {
                index.below(0.0).or(index.above(&last)).not().pick(weight, 0.0)
            } else {
                weight
            }
        })?;
        let totals = b.sum("totals", &shape[..1], &shape[1..], |at, r| load!(weights, at, r))?;
        let weights = b.pointwise("weights", &weights, |own, at| {
            let total = load!(totals, at[0]);
            total.differs(0.0).pick(&own / total, own).cast(dtype)
        })?;
        Ok((b.map("places", &shape, |_| place(&index))?, Some(weights)))
    }

    fn along(&self, b: &mut Builder, x: &Value, stretch: &Stretch) -> Result<Value> {
        let Stretch { axis, ref from, ref to, scale, .. } = *stretch;
        let exact = scale.map_or(to.get() as f64, |own| own * from.get() as f64);
        ensure!(
            from.get() > 0 && exact > 0.0,
            "a size of {} cannot be resized to {exact}",
            from.get()
        );
        let shape = replaced(&x.shape, axis, to);
        if let Some(factor) = stretch.factor().filter(|&own| self.repeats(own)) {
            return b.map("", &shape, |at| x.at_except(at, axis, &at[axis] / factor));
        }
        let fill =
            if let Coordinates::Crop { fill } = self.coordinates { Some(fill) } else { None };
        ensure!(
            fill.is_none() || scale.is_none() || (exact - fixed(to)? as f64).abs() <= 1e-6 * exact,
            Unsupported,
            "the scale makes {from} into {exact:.2}, and runtimes differ on where the corners then \
             are; give sizes"
        );
        let (places, weights) = self.taps(b, stretch, x.dtype)?;
        let known = weights.as_ref().map(|own| b.try_evaluate(own)).transpose()?.flatten();
        let has_idle_taps = known.is_none_or(|all| all.values().any(|own| own.as_f64() == 0.0));
        let term = |at: &[Index], tap: Index| {
            let value = x.at_except(at, axis, load!(places, at[axis], tap).checked());
            match weights.as_ref().map(|own| load!(own, at[axis], tap)) {
                None => value,
                Some(weight) if has_idle_taps => value.weighted(weight),
                Some(weight) => value * weight,
            }
        };
        let resized = match places.size(1) {
            count @ ..=MAX_WRITTEN_TAPS => b.map("", &shape, |at| {
                (1..count).fold(term(at, 0.into()), |sum, tap| sum + term(at, tap.into()))
            }),
            count => b.sum("", &shape, &shape![count], |at, r| term(at, r[0].clone())),
        }?;
        let Some(fill) = fill else { return Ok(resized) };
        b.pointwise("filled", &resized, |value, at| {
            let source = self.source(stretch, &at[axis]);
            source.below(0.0).or(source.above(&stretch.lengths()[0] - 1.0)).not().pick(value, fill)
        })
    }
}
