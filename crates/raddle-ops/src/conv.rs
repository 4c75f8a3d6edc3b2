//! Convolutions. Their weights have filters, the channels of one group, and the window's axes.

use raddle_ir::{Axis, Expr, Index, Reducer, Stage};

use crate::activation::sigmoid;
use crate::rearrange::concat;
use crate::shape::{all_fixed, fixed};
use crate::window::{Slide, Window, check_settings};
use crate::window::{pad_image, result_axes, under_window, window_axes};
use crate::{Builder, Result, Value};

/// The window's kernel is that of [`kernel_of`].
pub fn conv(
    b: &mut Builder,
    x: &Value,
    weights: &Value,
    groups: i64,
    window: &Window,
) -> Result<Value> {
    kernel_of(x, weights, groups, false)?;
    let slides = window.slides(b, &x.shape)?;
    sum_windows(b, x, weights, groups, &slides)
}

/// The sizes of the window, if the weights fit the input.
pub fn kernel_of(x: &Value, weights: &Value, groups: i64, is_transposed: bool) -> Result<Vec<i64>> {
    let (own, input) = (all_fixed(&weights.shape)?, x.sizes());
    x.shape.get(1).map(fixed).transpose()?;
    let channels = || if is_transposed { Some(own[0]) } else { own[1].checked_mul(groups) };
    let has_ranks = own.len() == input.len() && input.len() > 2;
    ensure!(
        has_ranks && groups > 0 && channels() == Some(input[1]) && own[0] % groups == 0,
        "weights of shape {own:?} in {groups} groups do not fit an input of shape {input:?}"
    );
    Ok(own[2..].to_vec())
}

pub(crate) fn sum_windows(
    b: &mut Builder,
    x: &Value,
    weights: &Value,
    groups: i64,
    slides: &[Slide],
) -> Result<Value> {
    let axes = result_axes(x, Axis::new("f", weights.shape[0].clone()), slides)?;
    let image = pad_image(b, x, slides, Expr::number(x.dtype, 0.0))?;
    let (rank, at) = (x.rank(), Index::axes(2 * x.rank() - 1));
    let group = if groups > 1 { &at[1] / (weights.size(0) / groups).max(1) } else { 0.into() };
    let channel = group * weights.size(1) + &at[rank];
    let body = under_window(&image, channel, slides, rank + 1) * load!(weights, at[1], at[rank..]);
    let reduction = [vec![Axis::new("c", weights.shape[1].clone())], window_axes(slides)].concat();
    b.stage("", axes, Stage::reduce(Reducer::Sum, reduction, body))
}

/// Adds a number to each channel, if there is a bias.
pub fn add_bias(b: &mut Builder, sum: Value, bias: Option<Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(sum) };
    let (found, filters) = (all_fixed(&bias.shape)?, sum.size(1));
    ensure!(found == [filters], "the bias has shape {found:?}, for {filters} filters");
    b.pointwise("bias", &sum, |sum, at| sum + load!(bias, at[1]))
}

/// A depthwise convolution along a sequence, which reads no later element.
pub struct CausalConv {
    pub weights: Value,
    pub bias: Option<Value>,
    /// The end of the sequence so far. The default is zeros.
    pub past: Option<Value>,
    pub dilation: i64,
    pub applies_silu: bool,
}

impl CausalConv {
    /// The result, and the next call's `past`.
    pub fn apply(self, b: &mut Builder, x: &Value) -> Result<[Value; 2]> {
        let CausalConv { weights, bias, past, dilation, applies_silu } = self;
        let [batch, channels, length] = x.extents()?;
        let kernel = check_settings("the kernel", vec![weights.extents::<3>()?[2].get()], 1, 1)?[0];
        weights.check_shape("the weight", &shape![channels, 1, kernel])?;
        let shape = shape![batch, channels, (kernel - 1) * dilation];
        let past = past.map_or_else(|| b.fill("past", &shape, Expr::number(x.dtype, 0.0)), Ok)?;
        past.check_shape("past_state", &shape)?;
        let all = concat(b, "all", &[past, x.clone()], 2)?;
        let slide = Slide::dense(&all.shape[2], kernel, dilation, 0)?;
        let sum = sum_windows(b, &all, &weights, all.size(1), &[slide])?;
        let mut y = add_bias(b, sum, bias)?;
        if applies_silu {
            y = b.pointwise("silu", &y, |y, _| sigmoid(y.clone()) * y)?;
        }
        Ok([y, b.map("present", &shape, |at| load!(all, at[..2], &at[2] + length.index()))?])
    }
}
