//! Operators that slide a window over an image: convolution and pooling.

use raddle_ir::index::ceil_div;
use raddle_ir::{Axis, Condition, Expr, Extent, Index, Reducer, Stage};

use super::generate::steps_between;
use super::rearrange::padded;
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, checked, ensure};
use crate::onnx::value::{Value, check_shape, sizes};

/// The largest kernel size, stride, dilation or padding. Products of them stay within 64 bits.
const MAX_SETTING: i64 = 1 << 20;
/// The names of an image's axes and of a window's. Fewer than three take the last ones.
const IMAGE_AXES: [&str; 3] = ["d", "h", "w"];
const WINDOW_AXES: [&str; 3] = ["q", "r", "s"];

/// How the window moves along one axis of the image.
struct Slide {
    kernel: i64,
    stride: i64,
    dilation: i64,
    before: i64,
    after: i64,
    /// How far the last window reaches past the padding, under `ceil_mode`.
    overhang: i64,
    positions: Extent,
}

impl Slide {
    /// The element of the padded image that `tap` of the window at `position` lies on.
    fn index(&self, position: usize, tap: usize) -> Index {
        Index::axis(position) * self.stride + Index::axis(tap) * self.dilation
    }
}

fn settings(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    check_settings(name, node.ints(name)?.unwrap_or_else(|| vec![least; count]), count, least)
}

fn check_settings(name: &str, values: Vec<i64>, count: usize, least: i64) -> Result<Vec<i64>> {
    ensure!(
        values.len() == count && values.iter().all(|value| (least..=MAX_SETTING).contains(value)),
        "{name} is {values:?}, but must be {count} numbers from {least} to {MAX_SETTING}"
    );
    Ok(values)
}

fn slides(node: &Node, x: &Value, kernel: Vec<i64>, ceil_mode: bool) -> Result<Vec<Slide>> {
    ensure!(
        (3..=2 + IMAGE_AXES.len()).contains(&x.rank()),
        "shape {:?} must be a batch, channels and one to three image axes",
        x.sizes()
    );
    let rank = x.rank() - 2;
    let kernel = check_settings("kernel_shape", kernel, rank, 1)?;
    let strides = settings(node, "strides", rank, 1)?;
    let dilations = settings(node, "dilations", rank, 1)?;
    let pads = settings(node, "pads", 2 * rank, 0)?;
    let mode = node.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""])?;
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

fn named(names: &[&str], extents: impl ExactSizeIterator<Item = Extent>) -> Vec<Axis> {
    let names = &names[names.len() - extents.len()..];
    names.iter().zip(extents).map(|(name, extent)| Axis::new(*name, extent)).collect()
}

fn image_axes(channel_name: &str, shape: &[Extent]) -> Vec<Axis> {
    let leading = named(&["n", channel_name], shape[..2].iter().cloned());
    [leading, named(&IMAGE_AXES, shape[2..].iter().cloned())].concat()
}

fn result_shape(x: &Value, channels: &Extent, slides: &[Slide]) -> Result<Vec<Extent>> {
    let positions = slides.iter().map(|slide| &slide.positions);
    let shape: Vec<_> = [&x.shape[0], channels].into_iter().chain(positions).cloned().collect();
    check_shape(&shape)?;
    Ok(shape)
}

fn window_axes(slides: &[Slide]) -> Vec<Axis> {
    named(&WINDOW_AXES, slides.iter().map(|slide| slide.kernel.into()))
}

/// The element under the window, in a stage whose window axes start at `first_tap`.
fn under_window(image: &Value, channel: Index, slides: &[Slide], first_tap: usize) -> Expr {
    let spatial = slides.iter().enumerate().map(|(n, slide)| slide.index(2 + n, first_tap + n));
    image.at(&[Index::axis(0), channel].into_iter().chain(spatial).collect::<Vec<_>>())
}

fn pad_image(node: &mut Node, x: &Value, slides: &[Slide], fill: Expr) -> Result<Value> {
    let spatial = slides.iter().map(|slide| (slide.before, slide.after + slide.overhang));
    let margins: Vec<_> = [(0, 0); 2].into_iter().chain(spatial).collect();
    if margins.iter().all(|&margin| margin == (0, 0)) {
        return Ok(x.clone());
    }
    let (shape, body) = padded(x, &margins, fill)?;
    node.stage("pad", image_axes("c", &shape), Stage::map(body))
}

pub fn conv(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let weights = node.input_of(1, x.dtype)?;
    let groups = node.int("group")?.unwrap_or(1);
    ensure!(
        weights.rank() == x.rank()
            && x.rank() > 2
            && groups > 0
            && weights.size(1).checked_mul(groups) == Some(x.size(1))
            && weights.size(0) % groups == 0,
        "weights of shape {:?} in {groups} groups do not fit an input of shape {:?}",
        weights.sizes(),
        x.sizes()
    );
    let (filters, kernel) = (weights.size(0), sizes(&weights.shape[2..]));
    if let Some(stated) = node.ints("kernel_shape")? {
        ensure!(stated == kernel, "kernel_shape is {stated:?}, but the weights have {kernel:?}");
    }
    let slides = slides(node, &x, kernel, false)?;
    let axes = image_axes("f", &result_shape(&x, &weights.shape[0], &slides)?);
    let image = pad_image(node, &x, &slides, Expr::number(x.dtype, 0.0))?;

    let (rank, filter) = (x.rank(), Index::axis(1));
    let group = if groups > 1 { filter.clone() / (filters / groups).max(1) } else { 0.into() };
    let channel = group * weights.size(1) + Index::axis(rank);
    let taps: Vec<_> = [filter].into_iter().chain((rank..2 * rank - 1).map(Index::axis)).collect();
    let body = under_window(&image, channel, &slides, rank + 1) * weights.at(&taps);
    let reduction = [vec![Axis::new("c", weights.shape[1].clone())], window_axes(&slides)].concat();
    let sum = node.stage("", axes, Stage::reduce(Reducer::Sum, reduction, body))?;

    let Some(bias) = node.optional_of(2, x.dtype)? else { return Ok(sum) };
    let found = bias.sizes();
    ensure!(found == [filters], "the bias has shape {found:?}, for {filters} filters");
    node.then("bias", &sum, |sum, at| sum + bias.at(&at[1..2]))
}

fn pool(node: &mut Node, x: &Value, reducer: Reducer) -> Result<(Value, Vec<Slide>)> {
    let kernel = required("kernel_shape", node.ints("kernel_shape")?)?;
    let slides = slides(node, x, kernel, node.flag("ceil_mode", false)?)?;
    let axes = image_axes("c", &result_shape(x, &x.shape[1], &slides)?);
    let image = pad_image(node, x, &slides, reducer.identity(x.dtype))?;
    let body = under_window(&image, Index::axis(1), &slides, x.rank());
    Ok((node.stage("", axes, Stage::reduce(reducer, window_axes(&slides), body))?, slides))
}

pub fn max_pool(node: &mut Node) -> Result<Value> {
    node.ignore(&["storage_order"]);
    Ok(pool(node, &node.number_input(0)?, Reducer::Maximum)?.0)
}

pub fn average_pool(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let (sum, slides) = pool(node, &x, Reducer::Sum)?;
    let counts_padding = node.flag("count_include_pad", false)?;
    let mut counted = Vec::new();
    for (n, slide) in slides.iter().enumerate() {
        let (start, end) = match counts_padding {
            true => (0, slide.before + x.size(2 + n) + slide.after),
            false => (slide.before, slide.before + x.size(2 + n)),
        };
        // The overhang is never counted, as in ONNX Runtime and PyTorch.
        if (start, end) != (0, slide.before + x.size(2 + n) + slide.after + slide.overhang) {
            let index = slide.index(n, slides.len() + n) - start;
            counted.extend(Condition::within(&index, end - start));
        }
    }
    if counted.is_empty() {
        let taps: f64 = slides.iter().map(|slide| slide.kernel as f64).product();
        return node.then("mean", &sum, |sum, _| sum / taps);
    }
    let [one, zero] = [1.0, 0.0].map(|value| Expr::number(x.dtype, value));
    let stage = Stage::reduce(Reducer::Sum, window_axes(&slides), Expr::when(counted, one, zero));
    let count = node.stage("count", named(&IMAGE_AXES, sum.shape[2..].iter().cloned()), stage)?;
    node.then("mean", &sum, |sum, at| sum / count.at(&at[2..]))
}
