//! Operators whose elements follow from their positions.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Condition, DType, Expr, Extent};

use crate::lists::{inserted, removed};
use crate::shape::{fixed, steps_between};
use crate::{Builder, Result, Value};

/// From `start` up to `end`. Each operand has one element.
pub fn range(b: &mut Builder, start: &Value, end: &Value, step: &Value) -> Result<Value> {
    let dtype = start.dtype;
    let is_known = [start, end, step].iter().all(|own| b.is_parameter(own));
    let count = if !is_known && (dtype.is_float() || step.scalar.is_none()) {
        let [start, end, step] = [start, end, step].map(|own| own.first().cast(DType::F64));
        b.compute_size((-((start - end) / step).floor()).max(0.0), MAX_ELEMENTS)?
    } else if dtype.is_float() {
        let mut number = |x| b.evaluate_numbers(x).map(|all| all[0]);
        let count = ((number(end)? - number(start)?) / number(step)?).ceil();
        ensure!(count.abs() <= MAX_ELEMENTS as f64, Limit, "a range cannot have {count} elements");
        Extent::from(count.max(0.0) as i64)
    } else {
        let step = fixed(&b.evaluate_extents(step)?[0])?;
        ensure!(step != 0, "the step is zero");
        let (start, end) =
            (b.evaluate_extents(start)?.remove(0), b.evaluate_extents(end)?.remove(0));
        steps_between(&start, &b.extreme(&end, &start, step > 0)?, step)?
    };
    let working = if dtype.is_float() { dtype.max(DType::F32) } else { dtype };
    let (start, step) = (start.first().cast(working), step.first().cast(working));
    b.map("", &[count], |at| (start + at[0].to_expr().cast(working) * step).cast(dtype))
}

/// Ones on the diagonal that lies `shift` above the main one.
pub fn eye(b: &mut Builder, shape: &[Extent; 2], dtype: DType, shift: i64) -> Result<Value> {
    let (one, shift) = (Expr::number(dtype, 1.0), shift.clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
    b.map("", shape, |at| one.only_where(Condition::equal(&at[0] + shift, &at[1])))
}

/// Keeps one side of each matrix, from the diagonal that lies `shift` above the main one.
pub fn triangle(b: &mut Builder, x: &Value, shift: Expr, is_upper: bool) -> Result<Value> {
    let row = x.axis(-2)?;
    b.pointwise("", x, |x, at| {
        let diagonal = (&at[row + 1] - &at[row]).to_expr();
        if is_upper { shift.at_most(diagonal) } else { diagonal.at_most(shift) }.pick(x, 0.0)
    })
}

/// Adds an axis of `depth` classes.
pub struct OneHot {
    pub axis: usize,
    pub depth: i64,
    /// Whether a negative class counts from the end.
    pub wraps: bool,
    pub on: Expr,
    pub off: Expr,
}

impl OneHot {
    pub fn apply(self, b: &mut Builder, classes: &Value) -> Result<Value> {
        let OneHot { axis, depth, wraps, on, off } = self;
        b.map("", &inserted(&classes.shape, axis, depth), |at| {
            let class = classes.at(&removed(at, axis)).cast(DType::I64);
            let class =
                if wraps { class.below(0.0).pick(&class + depth as f64, class) } else { class };
            class.equals(at[axis].to_expr()).pick(on, off)
        })
    }
}
