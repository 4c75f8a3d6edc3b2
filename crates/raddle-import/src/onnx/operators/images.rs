//! Convolution, pooling, resizing and sampling.

use raddle_ir::Reducer;
use raddle_ops::conv_transpose::{self, ConvTranspose};
use raddle_ops::resize::{Coordinates, Resize, ResizeMode, Rounding, Stretch};
use raddle_ops::sample::{self, DeformConv, Interpolation, Outside, RoiAlign, Sampler};
use raddle_ops::shape::{all_fixed, check_limits, extents, resolve_axes, sizes};
use raddle_ops::window::{Padding, Window, check_settings, spatial_rank};
use raddle_ops::{Result, Value, conv, ensure, pool};

use crate::onnx::node::{Node, required};

fn settings(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    check_settings(name, node.ints(name)?.unwrap_or_else(|| vec![least; count]), count, least)
}

fn pads(node: &Node, rank: usize) -> Result<Padding> {
    let pads = settings(node, "pads", 2 * rank, 0)?;
    Ok(Padding::Explicit((0..rank).map(|n| [pads[n], pads[rank + n]]).collect()))
}

fn window(node: &Node, rank: usize, kernel: Vec<i64>) -> Result<Window> {
    let kernel = check_settings("kernel_shape", kernel, rank, 1)?;
    let strides = settings(node, "strides", rank, 1)?;
    let dilations = settings(node, "dilations", rank, 1)?;
    let (stated, none) = (pads(node, rank)?, Padding::Explicit(vec![[0, 0]; rank]));
    let valid = if node.proto.op_type == "ConvTranspose" { &stated } else { &none };
    let words = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""];
    let meanings = [&stated, valid, &Padding::SameUpper, &Padding::SameLower, &stated];
    let padding = node.choice("auto_pad", words, meanings)?.clone();
    Ok(Window { kernel, strides, dilations, padding, rounds_up: false })
}

/// The window of a convolution, whose weights have this `kernel`.
fn conv_window(node: &Node, x: &Value, kernel: Vec<i64>) -> Result<Window> {
    if let Some(stated) = node.ints("kernel_shape")? {
        ensure!(stated == kernel, "kernel_shape is {stated:?}, but the weights have {kernel:?}");
    }
    window(node, spatial_rank(&x.shape)?, kernel)
}

fn groups_and_window(node: &Node, x: &Value, weights: &Value) -> Result<(i64, Window)> {
    let groups = node.int("group")?.unwrap_or(1);
    Ok((groups, conv_window(node, x, conv::kernel_of(x, weights, groups, false)?)?))
}

pub fn conv(node: &mut Node) -> Result<Value> {
    let operands = node.pair(Node::float_input)?;
    convolve(node, operands, node.optional_of(2, node.input(0)?.dtype)?)
}

/// As the node's attributes say.
pub fn convolve(node: &mut Node, [x, weights]: [Value; 2], bias: Option<Value>) -> Result<Value> {
    let (groups, window) = groups_and_window(node, &x, &weights)?;
    let sum = conv::conv(node.builder, &x, &weights, groups, &window)?;
    conv::add_bias(node.builder, sum, bias)
}

pub fn conv_transpose(node: &mut Node) -> Result<Value> {
    let [x, weights] = node.pair(Node::float_input)?;
    let (groups, rank) = (node.count("group")?.unwrap_or(1), spatial_rank(&x.shape)?);
    let window = conv_window(node, &x, conv::kernel_of(&x, &weights, groups, true)?)?;
    let extra = settings(node, "output_padding", rank, 0)?;
    let sizes = node.ints("output_shape")?.map(|all| all[all.len().saturating_sub(rank)..].into());
    let sizes = sizes.map(|sizes| check_settings("output_shape", sizes, rank, 1)).transpose()?;
    let sum = ConvTranspose { groups, window, extra, sizes }.apply(node.builder, &x, &weights)?;
    conv::add_bias(node.builder, sum, node.optional_of(2, x.dtype)?)
}

pub fn deform_conv(node: &mut Node) -> Result<Value> {
    let [x, weights] = node.pair(Node::float_input)?;
    let (groups, window) = groups_and_window(node, &x, &weights)?;
    let offset_groups = node.count("offset_group")?.unwrap_or(1);
    let (offsets, mask) = (node.input_of(2, x.dtype)?, node.optional_of(4, x.dtype)?);
    let layer = DeformConv { groups, window, offset_groups, offsets, mask };
    let sum = layer.apply(node.builder, &x, &weights)?;
    conv::add_bias(node.builder, sum, node.optional_of(3, x.dtype)?)
}

pub fn columns_to_image(node: &mut Node) -> Result<Value> {
    let (x, image, kernel) = (node.number_input(0)?, node.extents(1)?, node.extents(2)?);
    let window = check_limits(&kernel).and(window(node, image.len(), sizes(&kernel)))?;
    conv_transpose::columns_to_image(node.builder, &x, &image, &window)
}

fn pool_window(node: &Node, x: &Value) -> Result<Window> {
    let kernel = required("kernel_shape", node.ints("kernel_shape")?)?;
    let rounds_up = node.flag("ceil_mode", false)?;
    Ok(Window { rounds_up, ..window(node, spatial_rank(&x.shape)?, kernel)? })
}

pub fn max_pool(node: &mut Node) -> Result<Vec<Value>> {
    let (x, is_column_major) = (node.number_input(0)?, node.flag("storage_order", false)?);
    let window = pool_window(node, &x)?;
    let mut results = vec![pool::pool(node.builder, &x, &window, Reducer::Maximum)?];
    if node.wants_output(1) {
        results.push(pool::max_indices(node.builder, [&x, &results[0]], &window, is_column_major)?);
    }
    Ok(results)
}

pub fn average_pool(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    pool::average(node.builder, &x, &pool_window(node, &x)?, node.flag("count_include_pad", false)?)
}

pub fn lp_pool(node: &mut Node) -> Result<Value> {
    let (x, p) = (node.float_input(0)?, node.count("p")?.unwrap_or(2));
    pool::lp(node.builder, &x, &pool_window(node, &x)?, p)
}

pub fn max_unpool(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let (rank, indices) = (spatial_rank(&x.shape)?, node.index_input(1)?);
    let kernel = required("kernel_shape", node.ints("kernel_shape")?)?;
    let kernel = check_settings("kernel_shape", kernel, rank, 1)?;
    let (strides, pads) =
        (settings(node, "strides", rank, 1)?, settings(node, "pads", 2 * rank, 0)?);
    let size = |n: usize| (x.size(2 + n) - 1) * strides[n] + kernel[n] - pads[n] - pads[rank + n];
    let shape = [&x.shape[..2], &extents(&Vec::from_iter((0..rank).map(size)))].concat();
    check_limits(&shape)?;
    ensure!(
        node.optional(2).is_none() || sizes(&node.extents(2)?) == sizes(&shape),
        Unsupported,
        "runtimes differ on what the indices mean with an output_shape other than {:?}",
        sizes(&shape)
    );
    pool::unpool(node.builder, &x, &indices, &shape)
}

fn resize_method(node: &Node) -> Result<Resize> {
    use {Coordinates::*, Rounding::*};
    let words = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let nearest =
        ResizeMode::Nearest(node.choice("nearest_mode", words, [HalfDown, HalfUp, Floor, Ceil])?);
    let cubic = ResizeMode::Cubic(node.float_or("cubic_coeff_a", -0.75)?);
    let mode =
        node.choice("mode", ["nearest", "linear", "cubic"], [nearest, ResizeMode::Linear, cubic])?;
    let all = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        ("pytorch_half_pixel", HalfPixelOrFirst),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_crop_and_resize", Crop { fill: node.float_or("extrapolation_value", 0.0)? }),
        ("tf_half_pixel_for_nn", HalfPixelShifted),
    ];
    let name = "coordinate_transformation_mode";
    let coordinates = node.choice(name, all.map(|each| each.0), all.map(|each| each.1))?;
    let excludes_outside = node.flag("exclude_outside", false)?;
    Ok(Resize { mode, coordinates, excludes_outside, antialiases: node.flag("antialias", false)? })
}

pub fn resize(node: &mut Node) -> Result<Value> {
    if node.opset < 11 {
        return upsample(node);
    }
    let (method, x) = (resize_method(node)?, node.input(0)?);
    let axes = resolve_axes(&node.ints("axes")?.unwrap_or(x.all_axes()), x.rank())?;
    let policies = [None, Some(f64::min as fn(f64, f64) -> f64), Some(f64::max)];
    let words = ["stretch", "not_larger", "not_smaller"];
    let policy = node.choice("keep_aspect_ratio_policy", words, policies)?;
    let (count, scales) = (axes.len(), node.numbers(2)?);
    let sizes = if node.optional(3).is_some() { node.extents(3)? } else { Vec::new() };
    let crops = matches!(method.coordinates, Coordinates::Crop { .. });
    let region =
        if crops { node.numbers(1)? } else { [vec![0.0; count], vec![1.0; count]].concat() };
    let has_one = [[count, 0], [0, count]].contains(&[scales.len(), sizes.len()]);
    ensure!(
        has_one && region.len() == 2 * count,
        "give either scales or sizes, for each of {count} axes, and for a crop also its roi"
    );
    policy.map(|_| all_fixed(&sizes)).transpose()?;
    let ratios = sizes.iter().zip(&axes).map(|(size, &n)| size.get() as f64 / x.size(n) as f64);
    let common = policy.and_then(|choose| ratios.reduce(choose));
    let mut stretch = |n: usize| match (sizes.get(n), common) {
        (_, Some(scale)) => Stretch::by_scale_to_nearest(&x, axes[n], scale),
        (Some(size), None) => Ok(Stretch::to_size(&x, axes[n], size.clone())),
        (None, None) => Stretch::by_scale(node.builder, &x, axes[n], scales[n]),
    };
    let stretches = (0..count).map(|n| Ok(stretch(n)?.within([region[n], region[count + n]])));
    let stretches = stretches.collect::<Result<_>>()?;
    method.apply(node.builder, &x, stretches)
}

/// Also `Resize` before opset 11.
pub fn upsample(node: &mut Node) -> Result<Value> {
    let (x, scales) = (node.input(0)?, node.floats("scales")?.map_or_else(|| node.numbers(1), Ok)?);
    ensure!(scales.len() == x.rank(), "scales {scales:?} do not fit rank {}", x.rank());
    let modes = [ResizeMode::Nearest(Rounding::Floor), ResizeMode::Linear];
    let (mode, coordinates) =
        (node.choice("mode", ["nearest", "linear"], modes)?, Coordinates::Asymmetric);
    ensure!(
        mode == ResizeMode::Linear || scales.iter().all(|&scale| scale >= 1.0),
        Unsupported,
        "before opset 11 nothing says which neighbour is nearest when shrinking; use a newer opset"
    );
    let stretches = (0..x.rank())
        .map(|axis| Stretch::by_scale(node.builder, &x, axis, scales[axis]))
        .collect::<Result<_>>()?;
    let method = Resize { mode, coordinates, excludes_outside: false, antialiases: false };
    method.apply(node.builder, &x, stretches)
}

pub fn grid_sample(node: &mut Node) -> Result<Value> {
    use {Interpolation::*, Outside::*};
    let (x, grid) = (node.float_input(0)?, node.float_input(1)?);
    let words = ["linear", "bilinear", "nearest", "cubic", "bicubic"];
    let interpolation = node.choice("mode", words, [Linear, Linear, Nearest, Cubic, Cubic])?;
    let aligns_corners = node.flag("align_corners", false)?;
    let words = ["zeros", "border", "reflection"];
    let outside = node.choice("padding_mode", words, [Zeros, Border, Reflection])?;
    Sampler { interpolation, outside, aligns_corners }.grid_sample(node.builder, &x, &grid)
}

pub fn affine_grid(node: &mut Node) -> Result<Value> {
    let (size, aligns_corners) = (node.extents(1)?, node.flag("align_corners", false)?);
    sample::affine_grid(node.builder, &node.float_input(0)?, &size, aligns_corners)
}

pub fn roi_align(node: &mut Node) -> Result<Value> {
    let ([x, boxes], images) = (node.pair(Node::float_input)?, node.index_input(2)?);
    let name = "coordinate_transformation_mode";
    let is_half_pixel = match node.opset {
        16.. => node.choice(name, ["half_pixel", "output_half_pixel"], [true, false])?,
        _ => node.choice(name, ["output_half_pixel"], [false])?,
    };
    let samples = match node.int("sampling_ratio")? {
        None | Some(0) => None,
        _ => node.count("sampling_ratio")?,
    };
    let scale = node.float_or("spatial_scale", 1.0)?;
    let is_mean = node.choice("mode", ["avg", "max"], [true, false])?;
    let bins = [node.count("output_height")?, node.count("output_width")?].map(|n| n.unwrap_or(1));
    let layer = RoiAlign { bins, samples, scale, is_half_pixel, is_mean };
    layer.apply(node.builder, &x, &boxes, &images)
}
