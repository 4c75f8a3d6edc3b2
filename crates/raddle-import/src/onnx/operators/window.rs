//! A window that slides over an image, as in convolution and pooling.

use raddle_ir::index::ceil_div;
use raddle_ir::{Axis, Expr, Extent, Index, Stage};

use super::generate::steps_between;
use super::pad::padded;
use crate::onnx::node::{MAX_SETTING, Node};
use crate::onnx::problem::{Result, checked, ensure};
use crate::onnx::value::{Value, check_shape};

/// The names of an image's axes and of a window's. Fewer than three take the last ones.
pub const IMAGE_AXES: [&str; 3] = ["d", "h", "w"];
const WINDOW_AXES: [&str; 3] = ["q", "r", "s"];

/// How the window moves along one axis of the image.
pub struct Slide {
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
    pub before: i64,
    pub after: i64,
    /// How far the last window reaches past the padding, under `ceil_mode`.
    pub overhang: i64,
    pub positions: Extent,
}

impl Slide {
    /// In steps of one, over an image with so much padding on each side.
    pub fn plain(size: i64, kernel: i64, dilation: i64, padding: i64) -> Slide {
        let positions = (size + 2 * padding - (kernel - 1) * dilation).into();
        Slide {
            kernel,
            stride: 1,
            dilation,
            before: padding,
            after: padding,
            overhang: 0,
            positions,
        }
    }

    /// The element of the padded image that `tap` of the window at `position` lies on.
    pub fn index(&self, position: usize, tap: usize) -> Index {
        Index::axis(position) * self.stride + Index::axis(tap) * self.dilation
    }
}

pub fn settings(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    check_settings(name, node.ints(name)?.unwrap_or_else(|| vec![least; count]), count, least)
}

pub fn check_settings(name: &str, values: Vec<i64>, count: usize, least: i64) -> Result<Vec<i64>> {
    ensure!(
        values.len() == count && values.iter().all(|value| (least..=MAX_SETTING).contains(value)),
        "{name} is {values:?}, but must be {count} numbers from {least} to {MAX_SETTING}"
    );
    Ok(values)
}

pub fn padding_mode(node: &Node) -> Result<&'static str> {
    node.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""])
}

/// How many axes the image has.
pub fn image_rank(x: &Value) -> Result<usize> {
    ensure!(
        (3..=2 + IMAGE_AXES.len()).contains(&x.rank()),
        "shape {:?} must be a batch, channels and one to three image axes",
        x.sizes()
    );
    Ok(x.rank() - 2)
}

pub fn slides(node: &Node, x: &Value, kernel: Vec<i64>, ceil_mode: bool) -> Result<Vec<Slide>> {
    let rank = image_rank(x)?;
    let kernel = check_settings("kernel_shape", kernel, rank, 1)?;
    let strides = settings(node, "strides", rank, 1)?;
    let dilations = settings(node, "dilations", rank, 1)?;
    let pads = settings(node, "pads", 2 * rank, 0)?;
    let mode = padding_mode(node)?;
    let slide = |n: usize| {
        let (kernel, stride, dilation, size) = (kernel[n], strides[n], dilations[n], x.size(2 + n));
        let span = (kernel - 1) * dilation + 1;
        let same = ((ceil_div(size, stride) - 1) * stride + span - size).max(0);
        let (before, after) = match mode {
            "VALID" => (0, 0),
            "SAME_UPPER" => (same / 2, same - same / 2),
            "SAME_LOWER" => (same - same / 2, same / 2),
            _ => (pads[n], pads[rank + n]),
        };
        let slack = size + before + after - span;
        // One more window is added if it starts before the end padding.
        let extra_start = ceil_div(slack, stride) * stride;
        let rounds_up = ceil_mode && extra_start >= 0 && extra_start < size + before;
        let overhang = if rounds_up { extra_start - slack } else { 0 };
        ensure!(slack + overhang >= 0, "a window of {span} does not fit an image of size {size}");
        let mut end = checked(x.shape[2 + n].checked_add(&(slack + overhang + 1 - size).into()))?;
        if ceil_mode && end.get() > size + before {
            end = checked(x.shape[2 + n].checked_add(&before.into()))?;
        }
        let positions = steps_between(&0.into(), &end, stride)?;
        Ok(Slide { kernel, stride, dilation, before, after, overhang, positions })
    };
    (0..rank).map(slide).collect()
}

pub fn named(names: &[&str], extents: impl ExactSizeIterator<Item = Extent>) -> Vec<Axis> {
    let names = &names[names.len() - extents.len()..];
    names.iter().zip(extents).map(|(name, extent)| Axis::new(*name, extent)).collect()
}

pub fn image_axes(channel_name: &str, shape: &[Extent]) -> Vec<Axis> {
    let leading = named(&["n", channel_name], shape[..2].iter().cloned());
    [leading, named(&IMAGE_AXES, shape[2..].iter().cloned())].concat()
}

pub fn result_shape(x: &Value, channels: &Extent, slides: &[Slide]) -> Result<Vec<Extent>> {
    let positions = slides.iter().map(|slide| &slide.positions);
    let shape: Vec<_> = [&x.shape[0], channels].into_iter().chain(positions).cloned().collect();
    check_shape(&shape)?;
    Ok(shape)
}

pub fn window_axes(slides: &[Slide]) -> Vec<Axis> {
    named(&WINDOW_AXES, slides.iter().map(|slide| slide.kernel.into()))
}

/// The element under the window, in a stage whose window axes start at `first_tap`.
pub fn under_window(image: &Value, channel: Index, slides: &[Slide], first_tap: usize) -> Expr {
    let spatial = slides.iter().enumerate().map(|(n, slide)| slide.index(2 + n, first_tap + n));
    image.at(&[Index::axis(0), channel].into_iter().chain(spatial).collect::<Vec<_>>())
}

pub fn pad_image(node: &mut Node, x: &Value, slides: &[Slide], fill: Expr) -> Result<Value> {
    let spatial = slides.iter().map(|slide| (slide.before, slide.after + slide.overhang));
    let margins: Vec<_> = [(0, 0); 2].into_iter().chain(spatial).collect();
    if margins.iter().all(|&margin| margin == (0, 0)) {
        return Ok(x.clone());
    }
    let (shape, body) = padded(x, &margins, fill)?;
    node.stage("pad", image_axes("c", &shape), Stage::map(body))
}
