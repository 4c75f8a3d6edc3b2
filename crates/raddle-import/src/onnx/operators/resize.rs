//! Resizing, an axis at a time. The taps and their weights are worked out while importing.

use raddle_ir::{DType, Expr, Index};

use crate::onnx::expression::{Formula, subscripts};
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, fixed, replaced, resolve_axes};

/// The most entries in the table of one axis.
const MAX_TAPS: f64 = (1 << 24) as f64;
/// More taps than this are a reduction.
const MAX_WRITTEN_TAPS: i64 = 4;
const TRANSFORMS: [&str; 7] = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
];

struct Method {
    mode: &'static str,
    transform: &'static str,
    rounding: &'static str,
    cubic: f64,
    excludes_outside: bool,
    is_smoothed: bool,
    outside: f64,
}

/// What becomes of one axis.
struct Stretch {
    axis: usize,
    from: i64,
    to: i64,
    /// The length that the scale gives, before it is rounded.
    exact: f64,
    region: [f64; 2],
}

pub fn resize(node: &mut Node) -> Result<Value> {
    if node.opset < 11 {
        return upsample(node);
    }
    let method = Method {
        mode: node.choice("mode", &["nearest", "linear", "cubic"])?,
        transform: node.choice("coordinate_transformation_mode", &TRANSFORMS)?,
        rounding: node.choice(
            "nearest_mode",
            &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
        )?,
        cubic: node.float_or("cubic_coeff_a", -0.75)?,
        excludes_outside: node.flag("exclude_outside", false)?,
        is_smoothed: node.flag("antialias", false)?,
        outside: node.float_or("extrapolation_value", 0.0)?,
    };
    let x = node.input(0)?;
    let axes = resolve_axes(
        &node.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect()),
        x.rank(),
    )?;
    let policy =
        node.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let scales = node.numbers(2)?;
    let sizes = if node.optional(3).is_some() { node.extents(3)? } else { Vec::new() };
    let crops = method.transform == "tf_crop_and_resize";
    let region =
        if crops { node.numbers(1)? } else { [0.0, 1.0].map(|end| vec![end; axes.len()]).concat() };
    ensure!(
        scales.len().min(sizes.len()) == 0
            && scales.len() + sizes.len() == axes.len()
            && region.len() == 2 * axes.len(),
        "give either scales or sizes, for each of {} axes, and for a crop also its roi",
        axes.len()
    );
    let ratios =
        sizes.iter().zip(&axes).map(|(size, &axis)| size.get() as f64 / x.size(axis) as f64);
    let common = ratios
        .reduce(if policy == "not_larger" { f64::min } else { f64::max })
        .filter(|_| policy != "stretch");
    let mut stretches = Vec::new();
    for (n, &axis) in axes.iter().enumerate() {
        let (from, region) = (x.size(axis), [region[n], region[axes.len() + n]]);
        let (exact, to) = match (sizes.get(n), common) {
            (Some(_), Some(scale)) => (scale * from as f64, (scale * from as f64).round()),
            (Some(size), None) if size.equals(&x.shape[axis]) => (from as f64, from as f64),
            (Some(size), None) => {
                x.fixed(axis)?;
                [fixed(size)? as f64; 2].into()
            }
            (None, _) => (scales[n] * from as f64, scaled(from, scales[n])),
        };
        stretches.push(Stretch { axis, from, to: to as i64, exact, region });
    }
    method.apply(node, x, stretches)
}

/// In `f32`, as the scale is: ten times 0.7 is 7, though that scale is a little less.
fn scaled(size: i64, scale: f64) -> f64 {
    DType::F32.round(size as f64 * scale).floor()
}

/// Also `Resize` before opset 11.
pub fn upsample(node: &mut Node) -> Result<Value> {
    let x = node.input(0)?;
    let scales = node.floats("scales")?.map_or_else(|| node.numbers(1), Ok)?;
    ensure!(scales.len() == x.rank(), "scales {scales:?} do not fit rank {}", x.rank());
    let mode = node.choice("mode", &["nearest", "linear"])?;
    ensure!(
        mode == "linear" || scales.iter().all(|&scale| scale >= 1.0),
        "before opset 11 nothing says which neighbour is nearest when shrinking; use a newer opset"
    );
    let method = Method {
        mode,
        transform: "asymmetric",
        rounding: "floor",
        cubic: 0.0,
        excludes_outside: false,
        is_smoothed: false,
        outside: 0.0,
    };
    let stretch = |(axis, &scale): (usize, &f64)| {
        let from = x.size(axis);
        Stretch {
            axis,
            from,
            to: scaled(from, scale) as i64,
            exact: scale * from as f64,
            region: [0.0, 1.0],
        }
    };
    let stretches = scales.iter().enumerate().map(stretch).collect();
    method.apply(node, x, stretches)
}

impl Method {
    fn apply(&self, node: &mut Node, x: Value, mut stretches: Vec<Stretch>) -> Result<Value> {
        stretches.retain(|each| each.exact != each.from as f64 || each.region != [0.0, 1.0]);
        let dtype = x.dtype;
        let is_copy = self.mode == "nearest" || stretches.is_empty();
        ensure!(is_copy || dtype.is_float(), "only `nearest` applies to {dtype}");
        let mut x = if is_copy { x } else { node.cast("wide", x, dtype.max(DType::F32))? };
        // Those that shrink go first, and of the others the last axis, whose taps are the dearest.
        stretches.sort_by_key(|each| (each.to > each.from, std::cmp::Reverse(each.axis)));
        for stretch in stretches {
            x.fixed(stretch.axis)?;
            x = self.along(node, &x, &stretch)?;
        }
        node.cast("narrow", x, dtype)
    }

    /// Where an element of the result lies in the source.
    fn source(&self, stretch: &Stretch, index: i64) -> f64 {
        let Stretch { exact, region: [start, end], .. } = *stretch;
        let (from, to, index) = (stretch.from as f64, stretch.to as f64, index as f64);
        let centred = (index + 0.5) * from / exact - 0.5;
        match self.transform {
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / exact) + centred,
            "pytorch_half_pixel" | "align_corners" if to == 1.0 => 0.0,
            "align_corners" => index * (from - 1.0) / (to - 1.0),
            "asymmetric" => index * from / exact,
            "tf_half_pixel_for_nn" => centred + 0.5,
            "tf_crop_and_resize" if to == 1.0 => (start + end) / 2.0 * (from - 1.0),
            "tf_crop_and_resize" => (start + index * (end - start) / (to - 1.0)) * (from - 1.0),
            _ => centred,
        }
    }

    fn weight(&self, distance: f64) -> f64 {
        let (x, a) = (distance.abs(), self.cubic);
        match self.mode {
            "linear" => (1.0 - x).max(0.0),
            _ if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            _ if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            _ => 0.0,
        }
    }

    /// The elements around `source`, `reach` to each side, and their weights.
    fn taps(&self, stretch: &Stretch, source: f64, reach: i64, squeeze: f64) -> Vec<(f64, f64)> {
        let last = (stretch.from - 1) as f64;
        let nearest = match self.rounding {
            "round_prefer_floor" => (source - 0.5).ceil(),
            "round_prefer_ceil" => (source + 0.5).floor(),
            "floor" => source.floor(),
            _ => source.ceil(),
        };
        if self.mode == "nearest" {
            return vec![(nearest.clamp(0.0, last), 1.0)];
        }
        let tap = |step: i64| {
            let index = source.floor() + step as f64;
            let counts = !self.excludes_outside || (0.0..=last).contains(&index);
            (
                index.clamp(0.0, last),
                if counts { self.weight((index - source) * squeeze) } else { 0.0 },
            )
        };
        let taps: Vec<_> = (1 - reach..=reach).map(tap).collect();
        let total = Some(taps.iter().map(|tap| tap.1).sum::<f64>()).filter(|&sum| sum != 0.0);
        taps.into_iter().map(|(index, weight)| (index, weight / total.unwrap_or(1.0))).collect()
    }

    fn along(&self, node: &mut Node, x: &Value, stretch: &Stretch) -> Result<Value> {
        let Stretch { axis, from, to, exact, .. } = *stretch;
        let squeeze = if self.is_smoothed { (exact / from as f64).min(1.0) } else { 1.0 };
        let reach = (if self.mode == "cubic" { 2.0 } else { 1.0 } / squeeze).ceil();
        ensure!(
            from > 0 && exact > 0.0 && 2.0 * reach * exact.max(1.0) <= MAX_TAPS,
            "a size of {from} cannot be resized to {exact}"
        );
        ensure!(
            !matches!(self.transform, "align_corners" | "tf_crop_and_resize")
                || (exact - to as f64).abs() <= 1e-6 * exact,
            "the scale makes {from} into {exact:.2}, and runtimes differ on where the corners then are; give sizes"
        );
        // Rounding to the scale's own type keeps a tie from tipping over.
        let rounded =
            |source: f64| if self.mode == "nearest" { DType::F32.round(source) } else { source };
        let sources: Vec<_> = (0..to).map(|index| rounded(self.source(stretch, index))).collect();
        let taps: Vec<_> = sources
            .iter()
            .flat_map(|&source| self.taps(stretch, source, reach as i64, squeeze))
            .collect();
        let (count, shape) = (taps.len() as i64 / to.max(1), replaced(&x.shape, axis, to.into()));
        let factor = (to / from).max(1);
        let repeats = count == 1
            && to % from == 0
            && (0..).zip(&taps).all(|(n, tap)| tap.0 == (n / factor) as f64);
        let places =
            node.table("places", DType::I64, &[to, count], taps.iter().map(|tap| tap.0))?;
        let weights = node.table("weights", x.dtype, &[to, count], taps.iter().map(|tap| tap.1))?;
        let has_idle_taps = taps.iter().any(|tap| tap.1 == 0.0);
        let term = |at: &[Index], tap: Index| {
            let entry = [at[axis].clone(), tap];
            let value = x.lookup(replaced(&subscripts(at), axis, places.at(&entry).looked_up()));
            match count {
                1 => value,
                _ if has_idle_taps => value.weighted(weights.at(&entry)),
                _ => value * weights.at(&entry),
            }
        };
        let resized = match count {
            _ if repeats => {
                node.map("", &shape, |at| x.at(&replaced(at, axis, at[axis].clone() / factor)))
            }
            ..=MAX_WRITTEN_TAPS => node.map("", &shape, |at| {
                (1..count).fold(term(at, 0.into()), |sum, tap| sum + term(at, tap.into()))
            }),
            _ => node.sum("", &shape, &[count.into()], |at, r| term(at, r[0].clone())),
        }?;
        if self.transform != "tf_crop_and_resize" {
            return Ok(resized);
        }
        let is_inside =
            sources.iter().map(|source| f64::from((0.0..=(from - 1) as f64).contains(source)));
        let is_inside = node.table("inside", DType::Bool, &[to], is_inside)?;
        node.then("filled", &resized, |value, at| {
            Expr::select(is_inside.at(&at[axis..=axis]), value.clone(), value.like(self.outside))
        })
    }
}
