//! Convolutions, and their transposes.

use raddle_ir::index::ceil_div;
use raddle_ir::{Array, Axis, Condition, Expr, Extent, Index, Reducer, Stage};

use super::rearrange::join;
use super::window::{
    Slide, check_settings, image_axes, image_rank, pad_image, padding_mode, result_shape, settings,
    slides, under_window, window_axes,
};
use crate::onnx::expression::Formula;
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, check_shape, extents, replaced, sizes};

pub fn conv(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let sum = convolve(node, &x, &node.input_of(1, x.dtype)?)?;
    add_bias(node, sum, 2)
}

/// As the node's attributes say.
pub fn convolve(node: &mut Node, x: &Value, weights: &Value) -> Result<Value> {
    let (groups, kernel) = checked_kernel(node, x, weights)?;
    let slides = slides(node, x, kernel, false)?;
    products(node, x, weights, groups, &slides)
}

/// The number of groups, and the sizes of the window.
pub fn checked_kernel(node: &Node, x: &Value, weights: &Value) -> Result<(i64, Vec<i64>)> {
    let groups = node.int("group")?.unwrap_or(1);
    let fits = || weights.size(1).checked_mul(groups) == Some(x.size(1));
    Ok((groups, window_of(node, x, weights, groups, fits)?))
}

fn window_of(
    node: &Node,
    x: &Value,
    weights: &Value,
    groups: i64,
    fits: impl Fn() -> bool,
) -> Result<Vec<i64>> {
    ensure!(
        weights.rank() == x.rank()
            && x.rank() > 2
            && groups > 0
            && fits()
            && weights.size(0) % groups == 0,
        "weights of shape {:?} in {groups} groups do not fit an input of shape {:?}",
        weights.sizes(),
        x.sizes()
    );
    let kernel = sizes(&weights.shape[2..]);
    if let Some(stated) = node.ints("kernel_shape")? {
        ensure!(stated == kernel, "kernel_shape is {stated:?}, but the weights have {kernel:?}");
    }
    Ok(kernel)
}

fn products(
    node: &mut Node,
    x: &Value,
    weights: &Value,
    groups: i64,
    slides: &[Slide],
) -> Result<Value> {
    let axes = image_axes("f", &result_shape(x, &weights.shape[0], slides)?);
    let image = pad_image(node, x, slides, Expr::number(x.dtype, 0.0))?;
    let (rank, filter) = (x.rank(), Index::axis(1));
    let group =
        if groups > 1 { filter.clone() / (weights.size(0) / groups).max(1) } else { 0.into() };
    let channel = group * weights.size(1) + Index::axis(rank);
    let taps: Vec<_> = [filter].into_iter().chain((rank..2 * rank - 1).map(Index::axis)).collect();
    let body = under_window(&image, channel, slides, rank + 1) * weights.at(&taps);
    let reduction = [vec![Axis::new("c", weights.shape[1].clone())], window_axes(slides)].concat();
    node.stage("", axes, Stage::reduce(Reducer::Sum, reduction, body))
}

/// Adds the input at `position` to each channel, if there is one.
pub fn add_bias(node: &mut Node, sum: Value, position: usize) -> Result<Value> {
    let Some(bias) = node.optional_of(position, sum.dtype)? else { return Ok(sum) };
    let (found, filters) = (bias.sizes(), sum.size(1));
    ensure!(found == [filters], "the bias has shape {found:?}, for {filters} filters");
    node.then("bias", &sum, |sum, at| sum + bias.at(&at[1..2]))
}

pub fn transposed(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let (weights, groups, rank) =
        (node.input_of(1, x.dtype)?, node.count("group")?.unwrap_or(1), image_rank(&x)?);
    let kernel = window_of(node, &x, &weights, groups, || weights.size(0) == x.size(1))?;
    let kernel = check_settings("kernel_shape", kernel, rank, 1)?;
    let (strides, dilations) =
        (settings(node, "strides", rank, 1)?, settings(node, "dilations", rank, 1)?);
    let spans = Vec::from_iter((0..rank).map(|n| (kernel[n] - 1) * dilations[n] + 1));
    let crops = crops(node, &x, &strides, &spans)?;
    let (own_filters, channels) = (weights.size(1), x.size(1) / groups);
    check_shape(&extents(&[&[groups, own_filters], &strides[..]].concat()))?;
    let sizes = crops.iter().map(|crop| crop.1.into());
    let shape =
        [x.shape[0].clone(), (groups * own_filters).into()].into_iter().chain(sizes).collect();
    let starts = crops.iter().map(|crop| crop.0).collect();
    let spread =
        Spread { groups, own_filters, channels, kernel, strides, dilations, starts, shape };
    // Zeros that fill out the phases or pad the image must not meet a NaN or an infinity.
    let is_even =
        (0..rank).all(|n| spans[n] == spread.kernel[n] && spans[n] % spread.strides[n] == 0);
    let is_finite = |array: Array| array.values().all(|value| value.as_f64().is_finite());
    let result = match is_even && node.builder.try_force(&weights)?.is_some_and(is_finite) {
        true => spread.in_phases(node, &x, &weights),
        false => spread.in_columns(node, &x, &weights),
    }?;
    add_bias(node, result, 2)
}

/// How a transposed convolution spreads each pixel over its result.
struct Spread {
    groups: i64,
    /// Of one group.
    own_filters: i64,
    channels: i64,
    kernel: Vec<i64>,
    strides: Vec<i64>,
    dilations: Vec<i64>,
    /// Where the result starts in the full one.
    starts: Vec<i64>,
    shape: Vec<Extent>,
}

impl Spread {
    /// The elements of the result that lie a stride apart are an ordinary convolution, with every
    /// stride-th weight. So each filter becomes one for each such phase.
    fn in_phases(&self, node: &mut Node, x: &Value, weights: &Value) -> Result<Value> {
        let Spread { groups, own_filters, channels, ref kernel, ref strides, .. } = *self;
        let (rank, phases) = (kernel.len(), strides.iter().product::<i64>());
        let taps = Vec::from_iter((0..rank).map(|n| kernel[n] / strides[n]));
        let phased = node.map(
            "phases",
            &extents(&[&[phases * groups * own_filters, channels], &taps[..]].concat()),
            |at| {
                // Filters stay innermost, so that a result's channels are neighbours.
                let parts = at[0].unflatten(&[&[groups], &strides[..], &[own_filters]].concat());
                let leading =
                    [parts[0].clone() * channels + at[1].clone(), parts[rank + 1].clone()];
                let tap = |n: usize| {
                    (-at[2 + n].clone() + (taps[n] - 1)) * strides[n] + parts[1 + n].clone()
                };
                weights.at(&Vec::from_iter(leading.into_iter().chain((0..rank).map(tap))))
            },
        )?;
        let slides =
            Vec::from_iter((0..rank).map(|n| Slide::plain(x.size(2 + n), taps[n], 1, taps[n] - 1)));
        let sums = products(node, x, &phased, groups, &slides)?;
        node.map("interleaved", &self.shape, |at| {
            let place = |n: usize| at[2 + n].clone() + self.starts[n];
            let phase =
                Index::flatten(&Vec::from_iter((0..rank).map(|n| place(n) % strides[n])), strides);
            let [group, filter] =
                at[1].unflatten(&[groups, own_filters]).try_into().expect("there are two");
            let leading = vec![at[0].clone(), (group * phases + phase) * own_filters + filter];
            let inside = (0..rank)
                .flat_map(|n| Condition::within(&place(n), sums.size(2 + n) * strides[n]))
                .collect();
            Expr::when(
                inside,
                sums.at(&[leading, (0..rank).map(|n| place(n) / strides[n]).collect()].concat()),
                Expr::number(x.dtype, 0.0),
            )
        })
    }

    /// Multiplies each pixel by each tap, and then adds up the products that fall on one element.
    fn in_columns(&self, node: &mut Node, x: &Value, weights: &Value) -> Result<Value> {
        let Spread {
            groups, own_filters, channels, ref kernel, ref strides, ref dilations, ..
        } = *self;
        let (rank, digits) = (kernel.len(), [&[groups], &kernel[..], &[own_filters]].concat());
        check_shape(&extents(&digits))?;
        let count: i64 = digits.iter().product();
        let by_tap =
            node.map("taps", &extents(&[&[count, channels], &vec![1; rank][..]].concat()), |at| {
                let parts = at[0].unflatten(&digits);
                let leading =
                    [parts[0].clone() * channels + at[1].clone(), parts[rank + 1].clone()];
                weights.at(&[&leading, &parts[1..=rank]].concat())
            })?;
        let slides = Vec::from_iter((0..rank).map(|n| Slide::plain(x.size(2 + n), 1, 1, 0)));
        let columns = products(node, x, &by_tap, groups, &slides)?;
        // Without a dilation, only every stride-th tap can fall on an element.
        let step = |n: usize| if dilations[n] == 1 { strides[n] } else { 1 };
        let taps = Vec::from_iter((0..rank).map(|n| ceil_div(kernel[n], step(n))));
        node.sum("gathered", &self.shape, &extents(&taps), |at, r| {
            let (mut parts, mut pixel, mut exists) =
                (at[1].unflatten(&[groups, own_filters]), Vec::new(), Vec::new());
            for n in 0..rank {
                let place = at[2 + n].clone() + self.starts[n];
                let tap = place.clone() % step(n) + r[n].clone() * step(n);
                let source = place.clone() - tap.clone() * dilations[n];
                exists.push(Condition::less(tap.clone(), kernel[n]));
                exists.extend(
                    (dilations[n] > 1).then(|| Condition::less(source.clone() % strides[n], 1)),
                );
                pixel.push(if dilations[n] > 1 {
                    source / strides[n]
                } else {
                    place / strides[n] - r[n].clone()
                });
                exists.extend(Condition::within(&pixel[n], x.size(2 + n)));
                parts.insert(1 + n, tap);
            }
            let source = [vec![at[0].clone(), Index::flatten(&parts, &digits)], pixel].concat();
            Expr::when(exists, columns.at(&source), Expr::number(x.dtype, 0.0))
        })
    }
}

/// For each axis of a transposed convolution, where its result starts in the full one, and its size.
fn crops(node: &Node, x: &Value, strides: &[i64], spans: &[i64]) -> Result<Vec<(i64, i64)>> {
    let rank = strides.len();
    let (pads, extra) =
        (settings(node, "pads", 2 * rank, 0)?, settings(node, "output_padding", rank, 0)?);
    let mode = padding_mode(node)?;
    let stated = node
        .ints("output_shape")?
        .map(|sizes| {
            check_settings(
                "output_shape",
                sizes[sizes.len().saturating_sub(rank)..].to_vec(),
                rank,
                1,
            )
        })
        .transpose()?;
    let crop = |n: usize| {
        let full = strides[n] * (x.size(2 + n) - 1) + spans[n] + extra[n];
        let same = mode.starts_with("SAME").then(|| x.size(2 + n) * strides[n]);
        match stated.as_ref().map(|sizes| sizes[n]).or(same) {
            Some(size) => (((full - size).max(0) + i64::from(mode != "SAME_UPPER")) / 2, size),
            None => (pads[n], full - pads[n] - pads[rank + n]),
        }
    };
    Ok((0..rank).map(crop).collect())
}

pub fn causal(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.float_input(0)?;
    let ([batch, channels, length], weights) = (x.extents()?, node.input_of(1, x.dtype)?);
    let kernel = check_settings("the kernel", vec![weights.extents::<3>()?[2].get()], 1, 1)?[0];
    let (weights, dilation) = (
        weights.shaped("the weight", &[channels.clone(), 1.into(), kernel.into()])?,
        node.count("dilation")?.unwrap_or(1),
    );
    let shape: [Extent; 3] = [batch, channels, ((kernel - 1) * dilation).into()];
    let past = match node.optional_of(3, x.dtype)? {
        Some(past) => past.shaped("past_state", &shape)?,
        None => node.map("past", &shape, |_| Expr::number(x.dtype, 0.0))?,
    };
    let all = join(node, "all", &[past, x], 2)?;
    let sum = products(
        node,
        &all,
        &weights,
        all.size(1),
        &[Slide::plain(all.size(2), kernel, dilation, 0)],
    )?;
    let mut y = add_bias(node, sum, 2)?;
    if node.choice("activation", &["none", "silu", "swish"])? != "none" {
        y = node.then("silu", &y, |y, _| y.sigmoid() * y)?;
    }
    Ok(vec![
        y,
        node.map("present", &shape, |at| all.at(&replaced(at, 2, at[2].clone() + length.get())))?,
    ])
}

/// Adds up windows that lie side by side as columns.
pub fn columns_to_image(node: &mut Node) -> Result<Value> {
    let (x, image, kernel) = (node.number_input(0)?, node.extents(1)?, sizes(&node.extents(2)?));
    let [batch, rows, _] = x.extents()?;
    check_shape(&extents(&kernel))?;
    let window = kernel.iter().product::<i64>().max(1);
    let shape = [vec![batch.clone(), (rows.get() / window).into()], image].concat();
    check_shape(&shape)?;
    let slides = slides(node, &Value { shape: shape.clone(), ..x.clone() }, kernel.clone(), false)?;
    let counts = Vec::from_iter(slides.iter().map(|slide| slide.positions.get()));
    check_shape(&extents(&counts))?;
    let x = x.shaped(
        "the input",
        &[batch, (shape[1].get() * window).into(), counts.iter().product::<i64>().into()],
    )?;
    node.sum("", &shape, &extents(&kernel), |at, r| {
        let (mut column, mut exists) = (Vec::new(), Vec::new());
        for (n, slide) in slides.iter().enumerate() {
            let offset = at[2 + n].clone() + slide.before - r[n].clone() * slide.dilation;
            exists.push(Condition::less(offset.clone() % slide.stride, 1));
            column.push(offset / slide.stride);
            exists.extend(Condition::within(&column[n], counts[n]));
        }
        let source = [
            at[0].clone(),
            at[1].clone() * window + Index::flatten(r, &kernel),
            Index::flatten(&column, &counts),
        ];
        Expr::when(exists, x.at(&source), Expr::number(x.dtype, 0.0))
    })
}
