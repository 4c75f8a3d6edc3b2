//! A window that slides over an image, as in convolution and pooling. An image has a batch,
//! channels and one to three spatial axes.

use raddle_ir::index::ceil_div;
use raddle_ir::{Axis, Expr, Extent, Index, Stage};

use crate::pad::padded;
use crate::shape::{check_limits, checked, sizes, steps_between};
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
    pub before: i64,
    pub after: i64,
    /// How far the last window reaches past the padding.
    pub overhang: i64,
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

    pub(crate) fn slides(&self, image: &[Extent]) -> Result<Vec<Slide>> {
        (0..spatial_rank(image)?).map(|axis| self.slide(axis, &image[2 + axis])).collect()
    }

    fn slide(&self, axis: usize, extent: &Extent) -> Result<Slide> {
        let (kernel, stride, dilation) =
            (self.kernel[axis], self.strides[axis], self.dilations[axis]);
        let (size, span) = (extent.get(), self.span(axis));
        let same = ((ceil_div(size, stride) - 1) * stride + span - size).max(0);
        let [before, after] = match &self.padding {
            Padding::Explicit(margins) => margins[axis],
            Padding::SameUpper => [same / 2, same - same / 2],
            Padding::SameLower => [same - same / 2, same / 2],
        };
        let slack = size + before + after - span;
        // One more window is added if it starts before the end padding.
        let extra_start = ceil_div(slack, stride) * stride;
        // So is the only one, where the image is a little too small for it, as in ONNX Runtime.
        let has_extra =
            (self.rounds_up || slack < 0) && extra_start >= 0 && extra_start < size + before;
        let overhang = if has_extra { extra_start - slack } else { 0 };
        ensure!(slack + overhang >= 0, "a window of {span} does not fit an image of size {size}");
        let mut end = checked(extent.checked_add(&(slack + overhang + 1 - size).into()))?;
        if self.rounds_up && end.get() > size + before {
            end = checked(extent.checked_add(&before.into()))?;
        }
        let positions = steps_between(&0.into(), &end, stride)?;
        Ok(Slide { kernel, stride, dilation, before, after, overhang, positions })
    }
}

impl Slide {
    /// In steps of one, over an image with so much padding on each side.
    pub fn dense(size: i64, kernel: i64, dilation: i64, padding: i64) -> Slide {
        let positions = (size + 2 * padding - (kernel - 1) * dilation).into();
        let (before, after) = (padding, padding);
        Slide { kernel, stride: 1, dilation, before, after, overhang: 0, positions }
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
    let spatial = slides.iter().map(|slide| [slide.before, slide.after + slide.overhang]);
    let margins: Vec<_> = [[0, 0]; 2].into_iter().chain(spatial).collect();
    if margins.iter().all(|&margin| margin == [0, 0]) {
        return Ok(x.clone());
    }
    let (shape, body) = padded(x, &margins, fill)?;
    b.stage("pad", image_axes("c", &shape), Stage::map(body))
}
