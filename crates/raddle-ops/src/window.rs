//! A window that slides over an image, as in convolution and pooling. An image has a batch,
//! channels and one to three spatial axes.

use raddle_ir::{Axis, Condition, Expr, Extent, Index, Stage};

use crate::pad::padded;
use crate::shape::{check_limits, checked, fixed, sizes, steps_between};
use crate::{Builder, Result, Value};

/// The largest kernel size, stride, count of heads or the like. Products of them stay within 64 bits.
pub const MAX_SETTING: i64 = 1 << 20;
/// The names of an image's axes and of a window's. Fewer than three take the last ones.
pub(crate) const IMAGE_AXES: [&str; 3] = ["d", "h", "w"];
const WINDOW_AXES: [&str; 3] = ["q", "r", "s"];

/// Each list has an entry for each spatial axis, and passes [`check_settings`].
#[derive(Clone, Debug)]
pub struct Window {
    pub kernel: Vec<i64>,
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    pub padding: Padding,
    /// Whether a last window that reaches past the padding counts.
    pub rounds_up: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Padding {
    /// Before and after each axis.
    Explicit(Vec<[i64; 2]>),
    /// What gives one window for each stride. An odd element goes at the end.
    SameUpper,
    /// The same, with the odd element at the start.
    SameLower,
}

/// How a window moves along one axis of an image.
pub(crate) struct Slide {
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub before: Extent,
    pub after: Extent,
    /// How far the last window reaches past the padding.
    pub overhang: Extent,
    pub positions: Extent,
}

/// Refuses all but `count` numbers from `least` to [`MAX_SETTING`].
pub fn check_settings(name: &str, values: Vec<i64>, count: usize, least: i64) -> Result<Vec<i64>> {
    ensure!(
        values.len() == count && values.iter().all(|value| (least..=MAX_SETTING).contains(value)),
        "{name} is {values:?}, but must be {count} numbers from {least} to {MAX_SETTING}"
    );
    Ok(values)
}

/// How many spatial axes an image has.
pub fn spatial_rank(image: &[Extent]) -> Result<usize> {
    let fits = (3..=2 + IMAGE_AXES.len()).contains(&image.len());
    ensure!(fits, "shape {:?} must be a batch, channels and one to three image axes", sizes(image));
    Ok(image.len() - 2)
}

impl Window {
    /// How many elements of an axis lie from the first tap to the last.
    pub(crate) fn span(&self, axis: usize) -> i64 {
        (self.kernel[axis] - 1) * self.dilations[axis] + 1
    }

    pub(crate) fn slides(&self, b: &mut Builder, image: &[Extent]) -> Result<Vec<Slide>> {
        (0..spatial_rank(image)?).map(|axis| self.slide(b, axis, &image[2 + axis])).collect()
    }

    fn slide(&self, b: &mut Builder, axis: usize, size: &Extent) -> Result<Slide> {
        let (kernel, stride, dilation, span) =
            (self.kernel[axis], self.strides[axis], self.dilations[axis], self.span(axis));
        let sum = |parts: &[&Extent], more: i64| {
            checked(parts.iter().try_fold(Extent::from(more), |all, own| all.checked_add(own)))
        };
        // How far a distance is from the next multiple of the stride.
        let shortfall = |distance: &Extent| {
            let count = sum(&[distance], stride - 1)?.checked_div(&stride.into());
            checked(count.and_then(|own| own.checked_mul(&stride.into())?.checked_sub(distance)))
        };
        let [before, after] = match &self.padding {
            Padding::Explicit(margins) => margins[axis].map(Extent::from),
            side => {
                let both =
                    b.extreme(&sum(&[&shortfall(size)?], span - stride)?, &0.into(), true)?;
                let less = checked(both.checked_div(&2.into()))?;
                let more = checked(both.checked_sub(&less))?;
                if *side == Padding::SameUpper { [less, more] } else { [more, less] }
            }
        };
        let (slack, image_end) = (sum(&[size, &before, &after], -span)?, sum(&[size, &before], 0)?);
        let mut overhang = Extent::from(0);
        let is_explicit = matches!(self.padding, Padding::Explicit(_));
        // One more window is added if it starts before the end padding. So is the only one, where the
        // image is a little too small for it, as in ONNX Runtime.
        if self.rounds_up && is_explicit || !slack.is_dynamic() && slack.get() < 0 {
            let extra = shortfall(&slack)?;
            let start = sum(&[&slack, &extra], 0)?;
            if b.is_at_most(&0.into(), &start)? && !b.is_at_most(&image_end, &start)? {
                overhang = extra;
            }
        }
        let mut end = sum(&[&slack, &overhang], 1)?;
        let may_be_empty =
            size.is_dynamic() && !b.graph.proves(&Condition::at_least(size.index(), 1));
        let least = Extent::from(i64::from(stride > 1 || !may_be_empty));
        if is_explicit && !b.is_at_most(&least, &end)? {
            fixed(size)?;
            return Err(error!("a window of {span} does not fit an image of size {}", size.get()));
        }
        if self.rounds_up && !b.is_at_most(&end, &image_end)? {
            end = image_end;
        }
        let positions = steps_between(&0.into(), if is_explicit { &end } else { size }, stride)?;
        Ok(Slide { kernel, stride, dilation, before, after, overhang, positions })
    }
}

impl Slide {
    /// In steps of one, over an image with so much padding on each side.
    pub fn dense(size: &Extent, kernel: i64, dilation: i64, padding: i64) -> Result<Slide> {
        let positions = checked(size.checked_add(&(2 * padding - (kernel - 1) * dilation).into()))?;
        let [before, after, overhang] = [padding, padding, 0].map(Extent::from);
        Ok(Slide { kernel, stride: 1, dilation, before, after, overhang, positions })
    }

    /// The element of the padded image that `tap` of the window at `position` lies on.
    pub fn index(&self, position: usize, tap: usize) -> Index {
        Index::axis(position) * self.stride + Index::axis(tap) * self.dilation
    }
}

/// Axes with the last of `names`.
pub(crate) fn named_axes(names: &[&str], shape: &[Extent]) -> Vec<Axis> {
    let names = &names[names.len() - shape.len()..];
    names.iter().zip(shape).map(|(name, extent)| Axis::new(*name, extent.clone())).collect()
}

fn image_axes(channel_name: &str, shape: &[Extent]) -> Vec<Axis> {
    [named_axes(&["n", channel_name], &shape[..2]), named_axes(&IMAGE_AXES, &shape[2..])].concat()
}

/// The axes of an image that has an element for each window.
pub(crate) fn result_axes(x: &Value, channels: Axis, slides: &[Slide]) -> Result<Vec<Axis>> {
    let positions = Vec::from_iter(slides.iter().map(|slide| &slide.positions));
    let shape = shape![x.shape[0], channels.extent, positions];
    check_limits(&shape)?;
    Ok(image_axes(&channels.name, &shape))
}

pub(crate) fn window_axes(slides: &[Slide]) -> Vec<Axis> {
    named_axes(&WINDOW_AXES, &Vec::from_iter(slides.iter().map(|slide| slide.kernel.into())))
}

/// The element under the window, in a stage whose window axes start at `first_tap`.
pub(crate) fn under_window(x: &Value, channel: Index, slides: &[Slide], first_tap: usize) -> Expr {
    let spatial = slides.iter().enumerate().map(|(n, slide)| slide.index(2 + n, first_tap + n));
    load!(x, Index::axis(0), channel, Vec::from_iter(spatial))
}

pub(crate) fn pad_image(b: &mut Builder, x: &Value, slides: &[Slide], fill: Expr) -> Result<Value> {
    let mut margins = vec![[0, 0].map(Extent::from); 2];
    for slide in slides {
        margins.push([slide.before.clone(), checked(slide.after.checked_add(&slide.overhang))?]);
    }
    if margins.iter().flatten().all(|margin| margin.equals(&0.into())) {
        return Ok(x.clone());
    }
    let (shape, body) = padded(x, &margins, fill)?;
    b.stage("pad", image_axes("c", &shape), Stage::map(body))
}
