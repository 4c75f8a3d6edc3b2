//! Matrix products, and determinants.

use raddle_ir::{Axis, Expr, Index, Reducer, Stage};

use crate::region::Carried;
use crate::shape::{broadcast_indices, broadcast_shape, require_equal, shown};
use crate::sort::top_k;
use crate::{Builder, Result, Value};

/// NumPy's `matmul`: leading axes broadcast, and a vector has no row or column axis.
pub fn matmul(b: &mut Builder, left: &Value, right: &Value) -> Result<Value> {
    let (left_batch, left_matrix) = left.shape.split_at(left.rank().saturating_sub(2));
    let (right_batch, right_matrix) = right.shape.split_at(right.rank().saturating_sub(2));
    let refusal =
        || error!("shapes {} and {} cannot be multiplied", shown(&left.shape), shown(&right.shape));
    let (own, other) = left_matrix.last().zip(right_matrix.first()).ok_or_else(refusal)?;
    require_equal(&shape![own], &shape![other], refusal)?;
    let batch = broadcast_shape([left_batch, right_batch])?;
    let batch_at = |own| broadcast_indices(own, &batch, &Index::axes(batch.len()));
    let batch_axis = |n: usize| Axis::new(format!("b{n}"), batch[n].clone());
    let mut axes: Vec<_> = (0..batch.len()).map(batch_axis).collect();
    let mut add_axis = |axis: Axis| {
        axes.push(axis);
        Index::axis(axes.len() - 1)
    };
    let i = (left.rank() > 1).then(|| add_axis(Axis::new("i", left_matrix[0].clone())));
    let j = (right.rank() > 1).then(|| add_axis(Axis::new("j", right_matrix[1].clone())));
    let k = Index::axis(axes.len());
    let body = load!(left, batch_at(left_batch), i, k) * load!(right, batch_at(right_batch), k, j);
    let reduction = vec![Axis::new("k", right_matrix[0].clone())];
    b.stage("", axes, Stage::reduce(Reducer::Sum, reduction, body))
}

/// `alpha * left * right + beta * bias`, of matrices.
pub struct Gemm {
    /// For each operand.
    pub is_transposed: [bool; 2],
    pub alpha: f64,
    pub beta: f64,
    pub bias: Option<Value>,
}

impl Gemm {
    pub fn apply(self, b: &mut Builder, left: &Value, right: &Value) -> Result<Value> {
        let Gemm { is_transposed, alpha, beta, bias } = self;
        let are_matrices = left.rank() == 2 && right.rank() == 2;
        ensure!(are_matrices, "{:?} and {:?} must be matrices", left.sizes(), right.sizes());
        // Where each operand has the axis that is summed over.
        let [left_k, right_k] = [!is_transposed[0], is_transposed[1]].map(usize::from);
        let (own, other) = (&left.shape[left_k], &right.shape[right_k]);
        require_equal(&shape![own], &shape![other], || {
            let [left, right] = [left, right].map(|x| shown(&x.shape));
            let [own, other] = [own, other].map(|size| size.show_value());
            error!(
                "shapes {left} and {right} cannot be multiplied: the inner sizes are {own} and {other}"
            )
        })?;
        let read = |x: &Value, k: usize, own_axis: usize| {
            x.at(&[0, 1].map(|n| Index::axis(if n == k { 2 } else { own_axis })))
        };
        let shape = shape![left.shape[1 - left_k], right.shape[1 - right_k]];
        let body = read(left, left_k, 0) * read(right, right_k, 1);
        let stage =
            Stage::reduce(Reducer::Sum, vec![Axis::new("k", left.shape[left_k].clone())], body);
        let product = b.stage("", Axis::lettered(shape.clone()), stage)?;
        let is_exact = left.dtype.is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0);
        ensure!(is_exact, "alpha and beta must be whole numbers for integer matrices");
        let scaled = |x: Expr, factor: f64| if factor == 1.0 { x } else { x * factor };
        match bias.filter(|_| beta != 0.0) {
            None if alpha == 1.0 => Ok(product),
            None => b.pointwise("scaled", &product, |x, _| x * alpha),
            Some(bias) => {
                bias.check_broadcast(&shape)?;
                b.pointwise("bias", &product, |x, at| {
                    scaled(x, alpha) + scaled(bias.broadcast(&shape, at), beta)
                })
            }
        }
    }
}

/// The determinant of each matrix, by elimination with partial pivoting.
pub fn determinant(b: &mut Builder, x: &Value) -> Result<Value> {
    let row = x.axis(-2)?;
    let (batch, size) = (&x.shape[..row], &x.shape[row..=row]);
    x.check_shape("the input", &shape![batch, size, size])?;
    let one = b.fill("one", batch, Expr::number(x.dtype, 1.0))?;
    let step = |b: &mut Builder, step: &Value, states: &[Value]| {
        let (a, k) = (&states[0], step.first());
        let sizes = b.map("sizes", &shape![batch, size], |at| {
            at[row].to_expr().below(&k).not().pick(load!(a, at, k.checked()).abs(), -1.0)
        })?;
        let [_, best] = top_k(b, &sizes, row, &1.into(), true)?;
        let best = |at: &[Index]| load!(best, at[..row], 0);
        let pivot = |at: &[Index]| load!(a, at[..row], best(at).checked(), k.checked());
        // The pivot's row is done with, and row `k` takes its place.
        let next = b.map("reduced", &x.shape, |at| {
            let own = at[row].to_expr();
            let source = own.equals(best(at)).pick(k.clone(), own).checked();
            let factor = pivot(at)
                .differs(0.0)
                .pick(load!(a, at[..row], source, k.checked()) / pivot(at), 0.0);
            load!(a, at[..row], source, at[row + 1])
                - factor * load!(a, at[..row], best(at).checked(), at[row + 1])
        })?;
        let product = b.pointwise("", &states[1], |own, at| {
            own * best(at).equals(&k).pick(pivot(at), -pivot(at))
        })?;
        Ok(Carried { states: vec![next, product], slices: Vec::new() })
    };
    Ok(b.repeat(&size[0], vec![x.clone(), one], step)?.states.remove(1))
}
