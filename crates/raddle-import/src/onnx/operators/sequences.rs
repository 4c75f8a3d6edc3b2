//! Attention, recurrent layers and signals.

use std::slice;

use raddle_ir::{DType, Expr, Extent, Index};
use raddle_ops::attention::{self, Attention, LinearAttention, RotaryEmbedding};
use raddle_ops::conv::CausalConv;
use raddle_ops::recurrent::{Activation, Cell, Recurrent};
use raddle_ops::shape::{extents, fixed};
use raddle_ops::signal::{self, Dft};
use raddle_ops::{Result, Value, activation, ensure, error, rearrange};

use super::quantized::recurrent_weights;
use crate::onnx::node::{Node, required};
use crate::onnx::proto::AttributeKind;
use crate::onnx::storage;

/// An input as batch, heads, sequence and features. With three axes, `attribute` counts its heads.
fn heads(node: &mut Node, position: usize, attribute: &str) -> Result<Value> {
    let (x, count) = (node.input_of(position, node.float_input(0)?.dtype)?, node.count(attribute)?);
    if x.rank() == 4 {
        return Ok(x);
    }
    attention::split_heads(node.builder, &x, x.extents::<3>().and(required(attribute, count))?)
}

/// `y` with as many axes as the first input.
pub fn merged(node: &mut Node, y: Value) -> Result<Value> {
    if node.input(0)?.rank() == 4 { Ok(y) } else { attention::merge_heads(node.builder, &y) }
}

pub fn attention(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["softmax_precision"]);
    let queries = heads(node, 0, "q_num_heads")?;
    let mut cached = |position: usize| {
        let new = heads(node, position, "kv_num_heads")?;
        let Some(past) = node.optional_of(position + 3, new.dtype)? else { return Ok(new) };
        rearrange::concat(node.builder, "present", &[past, new], 2)
    };
    let (keys, values) = (cached(1)?, cached(2)?);
    let is_mask = |dtype| dtype == DType::Bool || dtype == queries.dtype;
    let mask = node.optional(3).map(|_| node.input_where(3, "bool or like the queries", is_mask));
    let (mask, key_counts) = (mask.transpose()?, node.optional_of(6, DType::I64)?);
    // A mask may leave out the last keys.
    let is_short = |length: i64| length < keys.size(2) && (length != 1 || node.opset >= 24);
    let mask_length = mask.as_ref().and_then(|mask| mask.shape.last().cloned());
    let batch = &queries.shape[..1];
    key_counts.iter().try_for_each(|own| own.check_shape("nonpad_kv_seqlen", batch))?;
    let past = node.optional(4).map(|past| past.shape[2].index());
    ensure!(past.is_none() || key_counts.is_none(), "nonpad_kv_seqlen cannot go with a past");
    let window = |name| node.int(name).map(|size| size.filter(|&size| size >= 0));
    let layer = Attention {
        scale: node.float("scale")?,
        softcap: node.float("softcap")?.filter(|&cap| cap > 0.0),
        mask,
        mask_length: mask_length.filter(|length| is_short(length.get())),
        past: past.unwrap_or(Index::from(0)),
        key_counts,
        behind: window("left_window_size")?,
        ahead: node.flag("is_causal", false)?.then_some(0).or(window("right_window_size")?),
        gives_scores: node.wants_output(3),
    };
    let (y, scores) = layer.apply(node.builder, [&queries, &keys, &values])?;
    let mode = node.int("qk_matmul_output_mode")?.unwrap_or(0);
    ensure!((0..4).contains(&mode), "qk_matmul_output_mode must be from 0 to 3");
    Ok(vec![merged(node, y)?, keys, values, scores[mode as usize].clone()])
}

pub fn rotary_embedding(node: &mut Node) -> Result<Value> {
    let x = heads(node, 0, "num_heads")?;
    let rotated = node.int("rotary_embedding_dim")?.filter(|&size| size != 0);
    let (is_interleaved, rows) = (node.flag("interleaved", false)?, node.optional_index(3)?);
    let (cosines, sines) = (node.input_of(1, x.dtype)?, node.input_of(2, x.dtype)?);
    let embedding = RotaryEmbedding { cosines, sines, rows, rotated, is_interleaved };
    embedding.apply(node.builder, &x).and_then(|y| merged(node, y))
}

pub fn linear_attention(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["chunk_size"]);
    let value_heads = node.int("v_num_heads")?.unwrap_or(0);
    ensure!(value_heads == 0, Unsupported, "v_num_heads is not supported");
    node.input(0)?.extents::<3>()?;
    let queries = heads(node, 0, "q_num_heads")?;
    let (keys, values) = (heads(node, 1, "kv_num_heads")?, heads(node, 2, "kv_num_heads")?);
    let rules = ["gated_delta", "linear", "gated", "delta"];
    let rule = node.choice("update_rule", rules, rules)?;
    let layer = LinearAttention {
        decay: rule.contains("gated").then(|| heads(node, 4, "kv_num_heads")).transpose()?,
        rates: rule.contains("delta").then(|| node.input_of(5, keys.dtype)).transpose()?,
        state: node.optional_of(3, keys.dtype)?,
        scale: node.float("scale")?.filter(|&scale| scale != 0.0),
    };
    let [y, state] = layer.apply(node.builder, [&queries, &keys, &values])?;
    Ok(vec![merged(node, y)?, state])
}

pub fn causal_conv(node: &mut Node) -> Result<Vec<Value>> {
    let [x, weights] = node.pair(Node::float_input)?;
    let (bias, past) = (node.optional_of(2, x.dtype)?, node.optional_of(3, x.dtype)?);
    let dilation = node.count("dilation")?.unwrap_or(1);
    let applies_silu = node.choice("activation", ["none", "silu", "swish"], [false, true, true])?;
    let layer = CausalConv { weights, bias, past, dilation, applies_silu };
    layer.apply(node.builder, &x).map(Vec::from)
}

pub fn recurrent(node: &mut Node, cell: Cell) -> Result<Vec<Value>> {
    let (x, is_batch_first) = (node.float_input(0)?, node.flag("layout", false)?);
    let [first, second, width] = x.extents()?;
    let (batch, width) = (if is_batch_first { first } else { second }, fixed(&width)?);
    let is_coupled = cell == Cell::Lstm && node.flag("input_forget", false)?;
    ensure!(!is_coupled, Unsupported, "input_forget is not supported");
    let words = ["forward", "reverse", "bidirectional"];
    let is_backward = node.choice("direction", words, [&[false][..], &[true], &[false, true]])?;
    let mut scales = None;
    if node.proto.op_type == "DynamicQuantizeLSTM" {
        let [[input, first], [state, second]] =
            [recurrent_weights(node, 1)?, recurrent_weights(node, 2)?];
        ensure!(
            [x.dtype, first.dtype, second.dtype] == [DType::F32; 3],
            "the input and the scales must be f32"
        );
        (node.inputs[1], node.inputs[2], scales) =
            (Some(input), Some(state), Some([first, second]));
    }
    let hidden = node.count("hidden_size")?.unwrap_or(node.input(2)?.extents::<3>()?[2].get());
    let (count, units) = (is_backward.len() as i64, cell.gates() * hidden);
    let operand = |position: usize, role: &str, shape: &[Extent]| {
        let is_integer = scales.is_some() && position <= 2;
        let value = node.input_of(position, if is_integer { DType::I32 } else { x.dtype })?;
        value.check_shape(role, shape).map(|()| value)
    };
    let optional =
        |n, role, shape: &[Extent]| node.optional(n).map(|_| operand(n, role, shape)).transpose();
    let lengths = node.optional_index(4)?;
    lengths.iter().try_for_each(|own| own.check_shape("sequence_lens", slice::from_ref(&batch)))?;
    let mut state = [count.into(), batch, hidden.into()];
    state.swap(0, usize::from(is_batch_first));
    let layer = Recurrent {
        cell,
        is_backward,
        is_batch_first,
        input_weights: operand(1, "W", &extents(&[count, units, width]))?,
        state_weights: operand(2, "R", &extents(&[count, units, hidden]))?,
        scales: scales.clone(),
        bias: optional(3, "B", &extents(&[count, 2 * units]))?,
        peepholes: optional(7, "P", &extents(&[count, 3 * hidden]))?,
        lengths,
        initial: [optional(5, "initial_h", &state)?, optional(6, "initial_c", &state)?],
        activations: activations(node, cell, is_backward.len())?,
        clip: node.float("clip")?,
    };
    layer.apply(node.builder, &x)
}

pub fn gru(node: &mut Node) -> Result<Vec<Value>> {
    recurrent(node, Cell::Gru { resets_late: node.flag("linear_before_reset", false)? })
}

/// Those of each direction in turn.
fn activations(node: &Node, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let usual = match cell {
        Cell::Plain => ["Tanh"].repeat(directions),
        Cell::Gru { .. } => ["Sigmoid", "Tanh"].repeat(directions),
        Cell::Lstm => ["Sigmoid", "Tanh", "Tanh"].repeat(directions),
    };
    let given = node.attribute("activations", AttributeKind::Strings)?.map(|own| &own.texts);
    ensure!(
        given.is_none_or(|own| own.len() >= usual.len()),
        "it needs {} activations",
        usual.len()
    );
    let [alphas, betas] = ["activation_alpha", "activation_beta"].map(|name| node.floats(name));
    let (mut alphas, mut betas) = (alphas?.unwrap_or_default(), betas?.unwrap_or_default());
    let name = |n: usize| given.map_or(usual[n].into(), |own| String::from_utf8_lossy(&own[n]));
    (0..usual.len()).map(|n| activation(&name(n), [&mut betas, &mut alphas])).collect()
}

/// A function by its operator's name. It takes the next of the betas and of the alphas, if it has such.
pub fn activation(name: &str, [betas, alphas]: [&mut Vec<f64>; 2]) -> Result<Activation> {
    let next =
        |all: &mut Vec<f64>, default: f64| if all.is_empty() { default } else { all.remove(0) };
    let with = |function: fn(Expr, f64) -> Expr, alpha| -> Activation {
        Box::new(move |x| function(x, alpha))
    };
    let with_both = |function: fn(Expr, f64, f64) -> Expr, alpha, beta| -> Activation {
        Box::new(move |x| function(x, alpha, beta))
    };
    Ok(match &*name.to_lowercase() {
        "sigmoid" => Box::new(activation::sigmoid),
        "tanh" => Box::new(|x| x.tanh()),
        "relu" => Box::new(activation::relu),
        "softsign" => Box::new(|x| &x / (x.abs() + 1.0)),
        "softplus" => Box::new(activation::softplus),
        "leakyrelu" => with(activation::leaky_relu, next(alphas, 0.01)),
        "thresholdedrelu" => with(activation::thresholded_relu, next(alphas, 1.0)),
        "elu" => with(activation::elu, next(alphas, 1.0)),
        "hardsigmoid" => with_both(activation::hard_sigmoid, next(alphas, 0.2), next(betas, 0.5)),
        "affine" => {
            with_both(|x, alpha, beta| x * alpha + beta, next(alphas, 1.0), next(betas, 0.0))
        }
        "scaledtanh" => with_both(
            |x, alpha, beta| (x * beta).tanh() * alpha,
            next(alphas, 1.0),
            next(betas, 1.0),
        ),
        _ => return Err(error!(Unsupported, "the activation `{name}` is not supported")),
    })
}

pub fn dft(node: &mut Node) -> Result<Value> {
    let x = node.float_input(0)?;
    let axis = x.axis(match node.opset {
        20.. => node.integer(2)?.unwrap_or(-2),
        _ => node.int("axis")?.unwrap_or(1),
    })?;
    let (is_inverse, is_one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let usual = if is_inverse && is_one_sided { 2 * (x.size(axis) - 1) } else { x.size(axis) };
    let length = node.integer(1)?.unwrap_or(usual);
    Dft { length, is_inverse, is_one_sided }.apply(node.builder, &x, axis)
}

pub fn stft(node: &mut Node) -> Result<Value> {
    let mut x = node.float_input(0)?;
    // PyTorch leaves out the axis of a real signal's one part.
    if x.rank() == 2 {
        x = raddle_ops::reshape::unsqueeze(node.builder, &x, &[2])?;
    }
    let ([_, samples, _], window) = (x.extents()?, node.optional_of(2, x.dtype)?);
    let step = required("frame_step", node.integer(1)?)?;
    let usual = || fixed(window.as_ref().and_then(|own| own.shape.last()).unwrap_or(&samples));
    let (length, is_one_sided) =
        (node.integer(3)?.map_or_else(usual, Ok)?, node.flag("onesided", true)?);
    let frames = signal::frames(node.builder, &x, length, step, window)?;
    Dft { length, is_inverse: false, is_one_sided }.apply(node.builder, &frames, 2)
}

pub fn window(node: &mut Node, weights: &[f64]) -> Result<Value> {
    let size = required("size", node.integer(0)?)?;
    let dtype = storage::dtype(node.int("output_datatype")?.unwrap_or(1))?;
    signal::cosine_window(node.builder, size, node.flag("periodic", true)?, weights, dtype)
}

pub fn hamming_window(node: &mut Node) -> Result<Value> {
    match node.opset {
        29.. => window(node, &[node.float_or("alpha", 0.54)?, -node.float_or("beta", 0.46)?]),
        _ => window(node, &[25.0 / 46.0, -21.0 / 46.0]),
    }
}

pub fn mel_weights(node: &mut Node) -> Result<Value> {
    let mut number = |position| required("an input", node.number(position)?);
    let (counts, edges) = ([number(0)?, number(1)?, number(2)?], [number(3)?, number(4)?]);
    let dtype = storage::dtype(node.int("output_datatype")?.unwrap_or(1))?;
    signal::mel_weights(node.builder, counts.map(|own| own as i64), edges, dtype)
}
