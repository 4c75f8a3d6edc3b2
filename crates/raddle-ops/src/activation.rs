//! The functions between layers, each of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use raddle_ir::{DType, Expr, Function, UnaryOp};

/// From here on `tanh(softplus(x))` is 1, in `f64` too.
const MISH_LIMIT: f64 = 20.0;

pub fn relu(x: Expr) -> Expr {
    x.max(0.0)
}

pub fn leaky_relu(x: Expr, slope: f64) -> Expr {
    prelu(x.clone(), x.like(slope))
}

pub fn prelu(x: Expr, slope: Expr) -> Expr {
    x.below(0.0).pick(&x * slope, x)
}

pub fn thresholded_relu(x: Expr, threshold: f64) -> Expr {
    x.above(threshold).pick(x, 0.0)
}

/// 0 within `limit`, and elsewhere moved towards 0 by `bias`.
pub fn shrink(x: Expr, limit: f64, bias: f64) -> Expr {
    let (dtype, x) = (x.dtype(), x.clone().cast(x.dtype().max(DType::F32)));
    let upper = x.above(limit).pick(&x - bias, 0.0);
    x.below(-limit).pick(x + bias, upper).cast(dtype)
}

pub fn clip(x: Expr, least: Option<Expr>, most: Option<Expr>) -> Expr {
    let raised = least.iter().fold(x, |x, least| x.max(least));
    most.iter().fold(raised, |x, most| x.min(most))
}

pub fn elu(x: Expr, alpha: f64) -> Expr {
    x.below(0.0).pick((x.exp() - 1.0) * alpha, x)
}

pub fn celu(x: Expr, alpha: f64) -> Expr {
    x.below(0.0).pick(((&x / alpha).exp() - 1.0) * alpha, x)
}

pub fn softplus(x: Expr) -> Expr {
    x.max(0.0) + (-x.abs()).exp().call(Function::Log1p)
}

pub fn sigmoid(x: Expr) -> Expr {
    ((-x).exp() + 1.0).reciprocal()
}

/// With `e = exp(x)`, the tanh of `log(1 + e)` is `n / (n + 2)` for `n = e * (e + 2)`.
pub fn mish(x: Expr) -> Expr {
    let power = x.min(MISH_LIMIT).exp();
    let n = &power * (&power + 2.0);
    x * (&n / (&n + 2.0))
}

pub fn hard_sigmoid(x: Expr, slope: f64, offset: f64) -> Expr {
    (x * slope + offset).clamp(0.0, 1.0)
}

pub fn hard_swish(x: Expr) -> Expr {
    x.clone() * hard_sigmoid(x, 1.0 / 6.0, 0.5)
}

pub fn swish(x: Expr, alpha: f64) -> Expr {
    &x * sigmoid(&x * alpha)
}

pub fn gelu(x: Expr) -> Expr {
    &x * 0.5 * ((x * FRAC_1_SQRT_2).unary(UnaryOp::Erf) + 1.0)
}

/// The approximation by `tanh`.
pub fn gelu_tanh(x: Expr) -> Expr {
    let cubic = &x + x.squared() * x.clone() * 0.044715;
    x * 0.5 * ((cubic * FRAC_2_PI.sqrt()).tanh() + 1.0)
}
