//! Losses of classification. Scores have a batch, classes, and any further axes.

use raddle_ir::{DType, Expr, Index, Reducer};

use crate::lists::removed;
use crate::reduce::Reduction;
use crate::{Builder, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LossReduction {
    None,
    Sum,
    /// The sum, divided by that of the weights.
    Mean,
}

pub struct NegativeLogLikelihood {
    /// For each class.
    pub weights: Option<Value>,
    pub ignored_label: Option<i64>,
    pub reduction: LossReduction,
}

impl NegativeLogLikelihood {
    pub fn apply(&self, b: &mut Builder, x: &Value, labels: &Value) -> Result<Value> {
        labels.check_shape("the target", &removed(&x.shape, 1))?;
        self.weights.iter().try_for_each(|each| each.check_shape("the weight", &x.shape[1..2]))?;
        let unless_ignored = |at: &[Index], value: Expr| match self.ignored_label {
            Some(label) => labels.at(at).cast(DType::I64).differs(label as f64).pick(value, 0.0),
            None => value,
        };
        let weight = |at: &[Index]| match &self.weights {
            Some(weights) => load!(weights, labels.at(at).looked_up()),
            None => Expr::number(x.dtype, 1.0),
        };
        let losses = b.map("each", &labels.shape, |at| {
            unless_ignored(at, -load!(x, at[0], labels.at(at).looked_up(), at[1..]) * weight(at))
        })?;
        if self.reduction == LossReduction::None {
            return Ok(losses);
        }
        let all = Reduction::over(&losses, 0..losses.rank());
        let sum = all.of_elements(b, "", Reducer::Sum)?;
        if self.reduction == LossReduction::Sum {
            return Ok(sum);
        }
        let total = all.stage(b, "weight", Reducer::Sum, |at| unless_ignored(at, weight(at)))?;
        b.pointwise("mean", &sum, |sum, _| sum / total.first())
    }
}
