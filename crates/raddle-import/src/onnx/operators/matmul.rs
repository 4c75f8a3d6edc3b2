//! Matrix products.

use raddle_ir::{Axis, Expr, Index, Reducer, Stage};

use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, broadcast_indices, broadcast_shape, shown};

fn operands(node: &Node) -> Result<(Value, Value)> {
    let a = node.number_input(0)?;
    let b = node.input_of(1, a.dtype)?;
    Ok((a, b))
}

pub fn matmul(node: &mut Node) -> Result<Value> {
    let (a, b) = operands(node)?;
    multiply(node, &a, &b)
}

/// NumPy's `matmul`: leading axes broadcast, and a vector has no row or column axis.
pub fn multiply(node: &mut Node, a: &Value, b: &Value) -> Result<Value> {
    let (a_batch, b_batch) = (a.rank().saturating_sub(2), b.rank().saturating_sub(2));
    ensure!(
        a.rank() > 0 && b.rank() > 0 && a.shape[a.rank() - 1].equals(&b.shape[b_batch]),
        "shapes {} and {} cannot be multiplied",
        shown(&a.shape),
        shown(&b.shape)
    );
    let batch = broadcast_shape([&a.shape[..a_batch], &b.shape[..b_batch]])?;
    let batch_at = Index::axes(batch.len());
    let mut a_at = broadcast_indices(&a.shape[..a_batch], &batch, &batch_at);
    let mut b_at = broadcast_indices(&b.shape[..b_batch], &batch, &batch_at);
    let batch_axis = |(n, extent)| Axis::new(format!("b{n}"), extent);
    let mut axes: Vec<_> = batch.into_iter().enumerate().map(batch_axis).collect();
    if a.rank() > 1 {
        a_at.push(Index::axis(axes.len()));
        axes.push(Axis::new("i", a.shape[a_batch].clone()));
    }
    let column = (b.rank() > 1).then(|| {
        axes.push(Axis::new("j", b.shape[b_batch + 1].clone()));
        Index::axis(axes.len() - 1)
    });
    let k = Index::axis(axes.len());
    a_at.push(k.clone());
    b_at.extend([k].into_iter().chain(column));
    let reduction = vec![Axis::new("k", b.shape[b_batch].clone())];
    node.stage("", axes, Stage::reduce(Reducer::Sum, reduction, a.at(&a_at) * b.at(&b_at)))
}

pub fn gemm(node: &mut Node) -> Result<Value> {
    let (a, b) = operands(node)?;
    ensure!(a.rank() == 2 && b.rank() == 2, "{:?} and {:?} must be matrices", a.sizes(), b.sizes());
    // Where each operand has the axis that is summed over.
    let a_depth = usize::from(!node.flag("transA", false)?);
    let b_depth = usize::from(node.flag("transB", false)?);
    ensure!(
        a.shape[a_depth].equals(&b.shape[b_depth]),
        "shapes {} and {} cannot be multiplied: the inner sizes are {} and {}",
        shown(&a.shape),
        shown(&b.shape),
        a.size(a_depth),
        b.size(b_depth)
    );
    let read = |x: &Value, depth: usize, own_axis: usize| {
        x.at(&[0, 1].map(|n| Index::axis(if n == depth { 2 } else { own_axis })))
    };
    let shape = [a.shape[1 - a_depth].clone(), b.shape[1 - b_depth].clone()];
    let reduction = vec![Axis::new("k", a.shape[a_depth].clone())];
    let stage = Stage::reduce(Reducer::Sum, reduction, read(&a, a_depth, 0) * read(&b, b_depth, 1));
    let product = node.stage("", Axis::lettered(shape.clone()), stage)?;

    let (alpha, beta) = (node.float_or("alpha", 1.0)?, node.float_or("beta", 1.0)?);
    ensure!(
        a.dtype.is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0),
        "alpha and beta must be whole numbers for integer matrices"
    );
    let scaled = |x: Expr, factor: f64| if factor == 1.0 { x } else { x * factor };
    match node.optional_of(2, a.dtype)?.filter(|_| beta != 0.0) {
        None if alpha == 1.0 => Ok(product),
        None => node.then("scaled", &product, |x, _| x * alpha),
        Some(bias) => {
            let bias = bias.fitting(&shape)?;
            node.then("bias", &product, |x, at| {
                scaled(x, alpha) + scaled(bias.broadcast(&shape, at), beta)
            })
        }
    }
}
