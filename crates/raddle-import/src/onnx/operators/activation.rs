//! The functions between layers.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use raddle_ir::{DType, Expr, Function, UnaryOp};

use super::elementwise::{apply, number_pair, on_float};
use crate::onnx::expression::Formula;
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::Value;

/// From here on `tanh(softplus(x))` is 1, in `f64` too.
const MISH_LIMIT: f64 = 20.0;

pub fn relu(node: &mut Node) -> Result<Value> {
    apply(node, [node.number_input(0)?], |[x]| x.max(0.0))
}

fn leaky(x: Expr, slope: Expr) -> Expr {
    x.below(0.0).pick(x.clone() * slope, x)
}

pub fn leaky_relu(node: &mut Node) -> Result<Value> {
    let slope = node.float_or("alpha", 0.01)?;
    on_float(node, |x| leaky(x.clone(), x.like(slope)))
}

pub fn prelu(node: &mut Node) -> Result<Value> {
    let [x, slope] = number_pair(node)?;
    let slope = slope.fitting(&x.shape)?;
    apply(node, [x, slope], |[x, slope]| leaky(x, slope))
}

pub fn thresholded_relu(node: &mut Node) -> Result<Value> {
    let threshold = node.float_or("alpha", 1.0)?;
    on_float(node, |x| x.above(threshold).pick(x, 0.0))
}

pub fn shrink(node: &mut Node) -> Result<Value> {
    let (bias, limit) = (node.float_or("bias", 0.0)?, node.float_or("lambd", 0.5)?);
    apply(node, [node.number_input(0)?], |[x]| {
        let (dtype, x) = (x.dtype(), x.clone().cast(x.dtype().max(DType::F32)));
        let upper = x.above(limit).pick(x.clone() - bias, 0.0);
        x.below(-limit).pick(x + bias, upper).cast(dtype)
    })
}

pub fn clip(node: &mut Node) -> Result<Value> {
    let x = node.number_input(0)?;
    // Before opset 11 the bounds are attributes, whose defaults are those of `f32`.
    let finite = if node.opset < 11 { x.dtype.min(DType::F32) } else { x.dtype }.precision()[2];
    let bound = |position, name, default: f64| -> Result<_> {
        let stated = node.float(name)?.or(x.dtype.is_float().then_some(default));
        Ok(node.optional_scalar(position, x.dtype)?.or(stated.map(|n| Expr::number(x.dtype, n))))
    };
    let (least, most) = (bound(1, "min", -finite)?, bound(2, "max", finite)?);
    node.then("", &x, |x, _| {
        let raised = least.iter().fold(x, |x, least| x.max(least));
        most.iter().fold(raised, |x, most| x.min(most))
    })
}

fn exponential(x: Expr, alpha: f64, exponent: Expr) -> Expr {
    x.below(0.0).pick((exponent.exp() - 1.0) * alpha, x)
}

pub fn elu(node: &mut Node) -> Result<Value> {
    let alpha = node.float_or("alpha", 1.0)?;
    on_float(node, |x| exponential(x.clone(), alpha, x))
}

pub fn celu(node: &mut Node) -> Result<Value> {
    let alpha = node.float_or("alpha", 1.0)?;
    on_float(node, |x| exponential(x.clone(), alpha, x / alpha))
}

pub fn selu(node: &mut Node) -> Result<Value> {
    let alpha = node.float_or("alpha", 1.673_263_192_176_818_8)?;
    let gamma = node.float_or("gamma", 1.050_701_022_148_132_3)?;
    on_float(node, |x| exponential(x.clone(), alpha, x) * gamma)
}

pub fn softplus(node: &mut Node) -> Result<Value> {
    on_float(node, |x| x.max(0.0) + (-x.abs()).exp().call(Function::Log1p))
}

/// With `e = exp(x)`, the tanh of `log(1 + e)` is `n / (n + 2)` for `n = e * (e + 2)`.
pub fn mish(node: &mut Node) -> Result<Value> {
    on_float(node, |x| {
        let power = x.min(MISH_LIMIT).exp();
        let n = power.clone() * (power + 2.0);
        x * (n.clone() / (n + 2.0))
    })
}

pub fn hard_sigmoid(node: &mut Node) -> Result<Value> {
    let (slope, offset) = (node.float_or("alpha", 0.2)?, node.float_or("beta", 0.5)?);
    on_float(node, |x| (x * slope + offset).clamp(0.0, 1.0))
}

pub fn hard_swish(node: &mut Node) -> Result<Value> {
    on_float(node, |x| x.clone() * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0))
}

pub fn swish(node: &mut Node) -> Result<Value> {
    let alpha = node.float_or("alpha", 1.0)?;
    on_float(node, |x| x.clone() * (x * alpha).sigmoid())
}

pub fn gelu(node: &mut Node) -> Result<Value> {
    let approximate = node.choice("approximate", &["none", "tanh"])? == "tanh";
    on_float(node, |x| {
        let step = if approximate {
            let cubic = x.clone() + x.squared() * x.clone() * 0.044715;
            (cubic * FRAC_2_PI.sqrt()).tanh()
        } else {
            (x.clone() * FRAC_1_SQRT_2).unary(UnaryOp::Erf)
        };
        x * 0.5 * (step + 1.0)
    })
}

/// The second input times an `activation` of the first.
pub fn gated(node: &mut Node, activation: fn(&mut Node) -> Result<Value>) -> Result<Value> {
    let gate = activation(node)?;
    let linear = node.input_of(1, gate.dtype)?.shaped("the second input", &gate.shape)?;
    apply(node, [gate, linear], |[gate, linear]| gate * linear)
}

pub fn dropout(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["ratio", "seed"]);
    let is_training = node.number(2)?.is_some_and(|mode| mode != 0.0);
    ensure!(!is_training || node.number(1)? == Some(0.0), "training mode is not supported");
    let x = node.float_input(0)?;
    let kept = Expr::number(if node.opset < 10 { x.dtype } else { DType::Bool }, 1.0);
    let mask = node.wants_output(1).then(|| node.map("mask", &x.shape, |_| kept)).transpose()?;
    Ok([x].into_iter().chain(mask).collect())
}
