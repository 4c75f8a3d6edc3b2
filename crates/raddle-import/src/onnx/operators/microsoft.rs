//! What ONNX Runtime's optimisers write, in the domain `com.microsoft`.

use raddle_ir::{DType, Expr, Extent, Index};
use raddle_ops::attention::{Attention, merge_heads, split_heads};
use raddle_ops::normalize::{self, LayerNorm};
use raddle_ops::{Result, Value, activation, ensure, error, gather, matmul, rearrange, reshape};

use super::images::convolve;
use super::products;
use crate::onnx::node::{Node, required};

/// `x`, with the input at `position` added if there is one.
pub fn plus(node: &mut Node, x: Value, position: usize) -> Result<Value> {
    match node.optional_of(position, x.dtype)? {
        Some(other) => node.builder.elementwise([&x, &other], |[a, b]| a + b),
        None => Ok(x),
    }
}

pub fn biased(node: &mut Node, function: fn(Expr) -> Expr) -> Result<Value> {
    let x = plus(node, node.float_input(0)?, 1)?;
    node.builder.elementwise([&x], |[x]| function(x))
}

pub fn fused_matmul(node: &mut Node) -> Result<Value> {
    let mut operand = |position: usize, name: &str| {
        let x = node.input_of(position, node.float_input(0)?.dtype)?;
        let (mut order, rank) = (Vec::from_iter(0..x.rank()), x.rank());
        if node.flag(&format!("transBatch{name}"), false)? && rank > 2 {
            order[..rank - 1].rotate_left(1);
        }
        if node.flag(&format!("trans{name}"), false)? && rank > 1 {
            order.swap(rank - 2, rank - 1);
        }
        reshape::transpose(node.builder, &x, &order)
    };
    let (left, right, alpha) = (operand(0, "A")?, operand(1, "B")?, node.float_or("alpha", 1.0)?);
    let product = matmul::matmul(node.builder, &left, &right)?;
    node.builder.pointwise("scaled", &product, |x, _| x * alpha)
}

fn activated(node: &mut Node, x: &Value, mut parameters: Vec<f64>) -> Result<Value> {
    let Some(name) = node.text("activation")? else { return Ok(x.clone()) };
    let function = match (&*name, &parameters[..]) {
        ("Clip", &[least, most]) => Box::new(move |x: Expr| x.clamp(least, most)),
        _ => super::sequences::activation(
            &name,
            [&mut parameters.split_off(1.min(parameters.len())), &mut parameters],
        )?,
    };
    node.builder.pointwise("activated", x, |x, _| function(x))
}

pub fn fused_conv(node: &mut Node) -> Result<Value> {
    let operands = node.pair(Node::float_input)?;
    let sum = convolve(node, operands, node.optional_of(2, node.input(0)?.dtype)?)?;
    let sum = plus(node, sum, 3)?;
    activated(node, &sum, node.floats("activation_params")?.unwrap_or_default())
}

pub fn fused_gemm(node: &mut Node) -> Result<Value> {
    let (sum, given) =
        (products::gemm(node)?, [node.float("activation_alpha")?, node.float("activation_beta")?]);
    activated(node, &sum, given.into_iter().flatten().collect())
}

fn layer_norm(node: &mut Node, x: &Value, gain: usize) -> Result<Value> {
    let (bias, gain) = (node.optional_of(gain + 1, x.dtype)?, node.input_of(gain, x.dtype)?);
    let (axis, epsilon) = (x.axis(-1)?, node.float_or("epsilon", 1e-12)?);
    Ok(LayerNorm { axis, gain, bias, epsilon, statistics: None }.apply(node.builder, x)?.remove(0))
}

pub fn skip_norm(node: &mut Node, is_simplified: bool) -> Result<Vec<Value>> {
    ensure!(
        !node.wants_output(1) && !node.wants_output(2),
        Unsupported,
        "its statistics are not supported"
    );
    let sum = plus(node, node.float_input(0)?, 1)?;
    let sum = plus(node, sum, if is_simplified { 3 } else { 4 })?;
    let y = match is_simplified {
        true => {
            let (gain, epsilon) = (node.input_of(2, sum.dtype)?, node.float_or("epsilon", 1e-12)?);
            normalize::rms_norm(node.builder, &sum, &gain, sum.axis(-1)?, epsilon)?
        }
        false => layer_norm(node, &sum, 2)?,
    };
    Ok(vec![y, sum.clone(), sum.clone(), sum])
}

pub fn embed_norm(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["mask_index_type"]);
    let (ids, dtype) = (node.index_input(0)?, node.float_input(2)?.dtype);
    let [batch, length] = ids.extents()?;
    let places = match node.optional_index(8)? {
        Some(given) => given,
        None => node.builder.map("places", std::slice::from_ref(&length), |at| at[0].to_expr())?,
    };
    let mut sum = gather::gather(node.builder, &node.input(2)?, &ids, 0)?;
    for (rows, table) in [(Some(places), 3), (node.optional_index(1)?, 4)] {
        let Some(rows) = rows else { continue };
        let term = gather::gather(node.builder, &node.input_of(table, dtype)?, &rows, 0)?;
        sum = node.builder.elementwise([&sum, &term], |[a, b]| a + b)?;
    }
    let mask = node.optional_index(7)?;
    mask.iter().try_for_each(|own| own.check_shape("the mask", &ids.shape))?;
    let lengths = node.builder.sum("lengths", &[batch], &[length], |at, r| match mask {
        Some(mask) => mask.at(&[at, r].concat()).equals(1.0).cast(DType::I32),
        None => Expr::number(DType::I32, 0.0),
    })?;
    Ok(vec![layer_norm(node, &sum, 5)?, lengths, sum])
}

/// The sum of the inputs at `mask` and `bias`, as what to add to the scores.
fn added_scores(
    node: &mut Node,
    [mask, bias]: [usize; 2],
    [queries, keys]: [&Value; 2],
) -> Result<Option<Value>> {
    let hidden = Expr::number(queries.dtype, node.float_or("mask_filter_value", -1e4)?);
    let Some(mask) = node.optional_index(mask)? else {
        return node.optional_of(bias, queries.dtype);
    };
    let (batch, rows, columns) = (&queries.shape[0], &queries.shape[2], &keys.shape[2]);
    let has_starts = mask.rank() == 1 && !batch.is_dynamic() && mask.size(0) == 2 * batch.get();
    let expected = match mask.rank() {
        1 if has_starts => mask.shape.clone(),
        1 => vec![batch.clone()],
        2 => vec![batch.clone(), columns.clone()],
        _ => vec![batch.clone(), rows.clone(), columns.clone()],
    };
    mask.check_shape("the mask", &expected)?;
    let shape = [
        batch.clone(),
        1.into(),
        if mask.rank() == 3 { rows.clone() } else { 1.into() },
        columns.clone(),
    ];
    let added = node.builder.map("mask", &shape, |at| {
        let (item, key) = (at[0].clone(), at[3].to_expr().cast(mask.dtype));
        let is_seen = match mask.rank() {
            1 if has_starts => {
                key.below(mask.at(&at[..1])).and(mask.at(&[item + batch.get()]).at_most(key))
            }
            1 => key.below(mask.at(&[item])),
            2 => mask.at(&[item, at[3].clone()]).above(0.0),
            _ => mask.at(&[item, at[2].clone(), at[3].clone()]).above(0.0),
        };
        is_seen.pick(hidden.like(0.0), &hidden)
    })?;
    plus(node, added, bias).map(Some)
}

fn attend(node: &mut Node, operands: [&Value; 3], past: Index, masks: [usize; 2]) -> Result<Value> {
    let layer = Attention {
        scale: node.float("scale")?.filter(|&scale| scale != 0.0),
        mask: added_scores(node, masks, [operands[0], operands[1]])?,
        ahead: node.flag("unidirectional", false)?.then_some(0),
        past,
        ..Attention::default()
    };
    let (y, _) = layer.apply(node.builder, operands)?;
    merge_heads(node.builder, &y)
}

pub fn refuse_flags(node: &Node, names: &[&str]) -> Result<()> {
    for name in names {
        ensure!(!node.flag(name, false)?, Unsupported, "{name} is not supported");
    }
    Ok(())
}

/// With its own projections.
pub fn attention(node: &mut Node) -> Result<Vec<Value>> {
    let [x, weights] = node.pair(Node::float_input)?;
    weights.extents::<2>()?;
    let product = matmul::matmul(node.builder, &x, &weights)?;
    let product = plus(node, product, 2)?;
    attend_projected(node, &product, 4, [3, 5])
}

/// The queries, keys and values lie side by side. The input at `past` has the keys and then the values.
pub fn attend_projected(
    node: &mut Node,
    product: &Value,
    past: usize,
    masks: [usize; 2],
) -> Result<Vec<Value>> {
    refuse_flags(node, &["do_rotary", "past_present_share_buffer"])?;
    let ([_, _, width], heads) =
        (product.extents()?, required("num_heads", node.count("num_heads")?)?);
    let sizes = node.ints("qkv_hidden_sizes")?.unwrap_or(vec![width.get() / 3; 3]);
    let parts = rearrange::split(
        node.builder,
        product,
        2,
        3,
        sizes.into_iter().map(Extent::from).collect(),
    )?;
    let mut all = parts
        .iter()
        .map(|part| split_heads(node.builder, part, heads))
        .collect::<Result<Vec<_>>>()?;
    let mut seen = Index::from(0);
    if let Some(past) = node.optional_of(past, product.dtype)? {
        seen = past.extents::<5>()?[3].index();
        for (half, own) in rearrange::split(node.builder, &past, 0, 2, vec![1.into(); 2])?
            .iter()
            .zip(&mut all[1..])
        {
            let half = reshape::squeeze(node.builder, half, &[0])?;
            *own = rearrange::concat(node.builder, "present", &[half, own.clone()], 2)?;
        }
    }
    let mut results = vec![attend(node, [&all[0], &all[1], &all[2]], seen, masks)?];
    if node.wants_output(1) {
        let halves = all[1..]
            .iter()
            .map(|own| reshape::unsqueeze(node.builder, own, &[0]))
            .collect::<Result<Vec<_>>>()?;
        results.push(rearrange::concat(node.builder, "present", &halves, 0)?);
    }
    Ok(results)
}

pub fn multi_head_attention(node: &mut Node) -> Result<Vec<Value>> {
    let (dtype, heads) =
        (node.float_input(0)?.dtype, required("num_heads", node.count("num_heads")?)?);
    let (bias, mut start, mut all) = (node.optional_of(3, dtype)?, 0, Vec::new());
    for position in 0..3 {
        let x = node
            .optional_of(position, dtype)?
            .filter(|own| own.rank() == 3 || own.rank() == 4 && position > 0);
        let mut x = x.ok_or_else(|| {
            error!(Unsupported, "packed queries, keys and values are not supported")
        })?;
        // Keys and values that have their heads are finished.
        if x.rank() == 3 {
            if let Some(bias) = &bias {
                bias.extents::<1>()?;
                x = node.builder.pointwise("biased", &x, |x, at| x + bias.at(&[&at[2] + start]))?;
            }
            start += x.size(2);
            x = split_heads(node.builder, &x, heads)?;
        }
        if let Some(past) = node.optional_of(5 + position, dtype)?.filter(|_| position > 0) {
            x = rearrange::concat(node.builder, "present", &[past, x], 2)?;
        }
        all.push(x);
    }
    let seen = node.optional(6).map_or(Index::from(0), |past| past.shape[2].index());
    all[0] = attend(node, [&all[0], &all[1], &all[2]], seen, [4, 5])?;
    Ok(all)
}

pub fn quick_gelu(node: &mut Node) -> Result<Value> {
    super::elementwise::with_alpha(node, 1.702, activation::swish)
}
