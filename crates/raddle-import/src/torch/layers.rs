//! Products, convolutions, pools, normalisations and attention.

use raddle_ir::{Expr, Extent, Index, Reducer};
use raddle_ops::attention::Attention;
use raddle_ops::conv::{add_bias, conv, kernel_of};
use raddle_ops::conv_transpose::ConvTranspose;
use raddle_ops::matmul::{Gemm, matmul};
use raddle_ops::normalize::{GroupNorm, LayerNorm, batch_norm};
use raddle_ops::pool::{average, max_indices, pool};
use raddle_ops::reduce::Reduction;
use raddle_ops::reshape::{reshaped, squeeze, unsqueeze};
use raddle_ops::shape::{product, sizes};
use raddle_ops::window::{Padding, Window, check_settings};
use raddle_ops::{Result, Value, ensure};

use super::call::{Call, Lowered, working};
use super::shapes::{unreshaped, view};

pub fn lower(call: &mut Call) -> Lowered {
    Ok(Some(match call.operator() {
        "mm" | "addmm" => vec![linear(call)?],
        "bmm" => {
            let (left, right) = (call.wide(0)?, call.wide(1)?);
            vec![matmul(call.b(), &left, &right)?]
        }
        "convolution" => vec![convolution(call)?],
        "max_pool2d_with_indices" | "avg_pool2d" => pooled(call, 2)?,
        "max_pool3d_with_indices" | "avg_pool3d" => pooled(call, 3)?,
        "native_layer_norm" => {
            let (x, epsilon) = (call.wide(0)?, epsilon(call)?);
            let axis = x.rank() - call.list("normalized_shape").len();
            let (gain, bias) =
                (or_filled(call, "weight", &x, &[], 1.0)?, call.optional("bias", x.dtype)?);
            let statistics = (call.wants(1) || call.wants(2)).then_some(x.dtype);
            LayerNorm { axis, gain, bias, epsilon, statistics }.apply(call.b(), &x)?
        }
        "native_group_norm" => {
            call.skip(&["N", "C", "HxW"]);
            let (x, epsilon, groups) = (call.wide(0)?, epsilon(call)?, call.int("group")?);
            let [gain, bias] = affine(call, &x)?;
            GroupNorm { groups, gain, bias, is_by_group: false, epsilon }
                .apply(call.b(), &x)?
                .into()
        }
        "_native_batch_norm_legit_no_training" => {
            call.skip(&["momentum"]);
            let (x, epsilon) = (call.wide(0)?, epsilon(call)?);
            let [gain, bias] = affine(call, &x)?;
            let (mean, variance) = (call.tensor("running_mean")?, call.tensor("running_var")?);
            let none = call.b().fill("none", &[0.into()], Expr::number(x.dtype, 0.0))?;
            let y = batch_norm(call.b(), &x, [&gain, &bias, &mean, &variance], epsilon)?;
            vec![y, none.clone(), none]
        }
        "_scaled_dot_product_flash_attention_for_cpu" => attention(call, "attn_mask")?,
        "_scaled_dot_product_flash_attention"
        | "_scaled_dot_product_efficient_attention"
        | "_scaled_dot_product_cudnn_attention" => {
            // They ask for those further results.
            _ = ["compute_log_sumexp", "return_debug_mask"].map(|name| call.flag(name));
            let is_inference = !(1..9).any(|result| call.wants(result));
            ensure!(
                is_inference,
                Unsupported,
                "its gradient needs what only PyTorch's kernel gives"
            );
            let [queries, keys] =
                [call.wide(0)?, call.wide(1)?].map(|own| own.shape.get(2).cloned());
            // Those kernels do not agree on where the diagonal then lies.
            let is_clear = !call.flag("is_causal") || queries == keys;
            ensure!(is_clear, Unsupported, "it is causal, with more or fewer keys than queries");
            attention(call, "attn_bias")?
        }
        _ => return Ok(None),
    }))
}

fn epsilon(call: &mut Call) -> Result<f64> {
    Ok(call.number("eps")?.unwrap_or_default())
}

fn or_filled(call: &mut Call, name: &str, x: &Value, shape: &[Extent], fill: f64) -> Result<Value> {
    let given = call.optional(name, x.dtype)?;
    given.map_or_else(|| call.b().fill(name, shape, Expr::number(x.dtype, fill)), Ok)
}

/// Each channel's gain and bias.
fn affine(call: &mut Call, x: &Value) -> Result<[Value; 2]> {
    let channels = &x.shape[1..2];
    Ok([or_filled(call, "weight", x, channels, 1.0)?, or_filled(call, "bias", x, channels, 0.0)?])
}

/// PyTorch folds a batch into the rows. Where its size varies, the product is taken of the batch.
fn linear(call: &mut Call) -> Result<Value> {
    let (first, dtype) = (usize::from(call.operator() == "addmm"), working(call.dtype));
    let bias = (first == 1).then(|| call.wide(0)).transpose()?;
    let [alpha, beta] = [call.number("alpha")?, call.number("beta")?].map(|own| own.unwrap_or(1.0));
    let (rows, right) = (call.tensor(first)?, call.wide(first + 1)?);
    let batch = unreshaped(call, &rows);
    let is_plain = alpha == 1.0 && beta == 1.0 && bias.iter().all(|own| own.rank() == 1);
    if is_plain && batch.rank() > 2 && batch.shape[batch.rank() - 1].equals(&rows.shape[1]) {
        let (left, b) = (call.b().cast("operand", &batch, dtype)?, call.b());
        let mut y = matmul(b, &left, &right)?;
        if let Some(bias) = bias {
            y = b.elementwise([&y, &bias], |[y, bias]| y + bias)?;
        }
        return view(call, &y);
    }
    let left = call.wide(first)?;
    Gemm { is_transposed: [false; 2], alpha, beta, bias }.apply(call.b(), &left, &right)
}

/// One number stands for all `rank` axes, and none for `default`.
fn settings(call: &mut Call, name: &str, default: &[i64], least: i64) -> Result<Vec<i64>> {
    let values = match &call.ints(name)?[..] {
        [] => default.to_vec(),
        [one] => vec![*one; default.len()],
        all => all.to_vec(),
    };
    check_settings(name, values, default.len(), least)
}

fn window(call: &mut Call, kernel: Vec<i64>) -> Result<Window> {
    let margins = settings(call, "padding", &vec![0; kernel.len()], 0)?;
    Ok(Window {
        strides: settings(call, "stride", &kernel, 1)?,
        dilations: settings(call, "dilation", &vec![1; kernel.len()], 1)?,
        padding: Padding::Explicit(margins.into_iter().map(|own| [own; 2]).collect()),
        rounds_up: call.flag("ceil_mode"),
        kernel,
    })
}

fn convolution(call: &mut Call) -> Result<Value> {
    let (x, weights, groups) = (call.wide(0)?, call.wide(1)?, call.int("groups")?);
    let (bias, is_transposed) = (call.optional("bias", x.dtype)?, call.flag("transposed"));
    let window = window(call, kernel_of(&x, &weights, groups, is_transposed)?)?;
    let extra = settings(call, "output_padding", &vec![0; window.kernel.len()], 0)?;
    let sum = match is_transposed {
        true => ConvTranspose { groups, window, extra, sizes: None }.apply(call.b(), &x, &weights),
        false => conv(call.b(), &x, &weights, groups, &window),
    };
    add_bias(call.b(), sum?, bias)
}

/// The image may have no batch. A position counts within its own channel.
fn pooled(call: &mut Call, rank: usize) -> Result<Vec<Value>> {
    let (given, kernel) = (call.wide(0)?, settings(call, "kernel_size", &vec![1; rank], 1)?);
    let (window, has_batch) = (window(call, kernel)?, given.rank() == rank + 2);
    let x = if has_batch { given } else { unsqueeze(call.b(), &given, &[0])? };
    let (divisor, counts_padding) =
        (call.number("divisor_override")?, call.flag("count_include_pad"));
    let (is_maximum, wants_positions, b) =
        (call.operator().starts_with("max"), call.wants(1), call.b());
    let mut results = vec![match divisor {
        _ if is_maximum => pool(b, &x, &window, Reducer::Maximum)?,
        None => average(b, &x, &window, counts_padding)?,
        Some(divisor) => {
            let sum = pool(b, &x, &window, Reducer::Sum)?;
            b.pointwise("mean", &sum, |sum, _| sum / divisor)?
        }
    }];
    if wants_positions {
        let in_all = max_indices(b, [&x, &results[0]], &window, false)?;
        let (plane, strides) = (product(&x.shape[2..])?.get(), sizes(&x.shape));
        results.push(b.pointwise("positions", &in_all, |own, at| {
            own - (Index::flatten(&at[..2], &strides) * plane).to_expr()
        })?);
    }
    if has_batch { Ok(results) } else { results.iter().map(|own| squeeze(b, own, &[0])).collect() }
}

/// The second result is the logarithm of each softmax's divisor, or 0 for a query that sees no key.
fn attention(call: &mut Call, mask: &str) -> Result<Vec<Value>> {
    let operands = [call.wide(0)?, call.wide(1)?, call.wide(2)?];
    ensure!(call.number("dropout_p")? == Some(0.0), Unsupported, "dropout is not supported");
    let attention = Attention {
        scale: call.number("scale")?,
        mask: call.has(mask).then(|| call.tensor(mask)).transpose()?,
        ahead: call.flag("is_causal").then_some(0),
        ..Attention::default()
    };
    let (wants_divisors, b) = (call.wants(1), call.b());
    let mask = attention.mask.as_ref().filter(|own| own.dtype.is_float());
    let mask = mask.map(|own| b.cast("mask", own, operands[0].dtype)).transpose()?;
    let attention = Attention { mask: mask.or(attention.mask.clone()), ..attention };
    let (y, [_, _, masked, _]) = attention.apply(b, operands.each_ref())?;
    if !wants_divisors {
        return Ok(vec![y]);
    }
    let logs = Reduction::over(&masked, [3]).log_sum_exp(b)?;
    let logs =
        b.pointwise("divisors", &logs, |own, _| own.differs(f64::NEG_INFINITY).pick(own, 0.0))?;
    Ok(vec![y, reshaped(b, "divisors", &logs, &operands[0].shape[..3])?])
}
