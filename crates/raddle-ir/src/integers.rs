//! What values an integer can take.

use std::cell::Cell;

use crate::{
    BinaryOp, DType, Definition, Expr, ExprKind, Function, Graph, Interval, Load, Tensor, UnaryOp,
};

/// How many stages are looked through.
const MAX_STAGES: u32 = 16;

/// What reading all of an integer constant shows.
#[derive(Clone, Copy, Debug)]
pub struct Contents {
    pub values: Interval,
    /// The largest sum of the magnitudes that share a position along the first axis.
    pub slice_sum: i64,
}

impl DType {
    /// Of a signed type, or of one of at most 32 bits.
    pub fn values(self) -> Interval {
        Interval::new(self.lowest().as_i64(), self.highest().as_i64())
    }

    pub fn is_small_integer(self) -> bool {
        self.is_integer() && self.bytes() <= 4
    }
}

impl Tensor {
    /// Code may depend on this, so whatever caches code must key it by these constants' bytes.
    pub fn contents(&self) -> Option<Contents> {
        let Definition::Constant(data) = &self.definition else { return None };
        *self.contents.get_or_init(|| {
            let has_any = self.dtype.is_small_integer() && self.elements() > 0;
            let array = has_any.then(|| data.load().ok()).flatten()?;
            // A tuner's workload has no data until a trial gives it small numbers.
            if array.is_empty() {
                return Some(Contents { values: Interval::new(0, 1), slice_sum: 0 });
            }
            let length = array.len() / array.shape().first().unwrap_or(&1);
            let (mut values, mut slice_sum) = (Interval::new(i64::MAX, i64::MIN), 0);
            for start in (0..array.len()).step_by(length) {
                let slice = start..start + length;
                let bytes = || array.bytes()[slice.clone()].iter();
                let [min, max, sum] = match self.dtype {
                    DType::I8 => summary(bytes().map(|&byte| (byte as i8).into())),
                    DType::U8 => summary(bytes().map(|&byte| byte.into())),
                    _ => summary(slice.clone().map(|position| array.get(position).as_i64())),
                };
                (values, slice_sum) = (values.hull(Interval::new(min, max)), slice_sum.max(sum));
            }
            Some(Contents { values, slice_sum })
        })
    }
}

fn summary(values: impl Iterator<Item = i64>) -> [i64; 3] {
    values.fold([i64::MAX, i64::MIN, 0], |[min, max, sum], value| {
        [min.min(value), max.max(value), sum.wrapping_add(value.wrapping_abs())]
    })
}

impl Graph {
    /// As [`Expr::integer_values`], with what the constants and the stages that it reads hold.
    pub fn integer_values(&self, value: &Expr) -> Interval {
        self.values_through(value, &Cell::new(MAX_STAGES))
    }

    fn values_through(&self, value: &Expr, stages: &Cell<u32>) -> Interval {
        value.integer_values(&|load| {
            let tensor = &self[load.tensor];
            tensor.update().is_none().then_some(())?;
            match tensor.stage() {
                Some(own) if own.is_reduction() => None,
                Some(own) => {
                    stages.set(stages.get().checked_sub(1)?);
                    Some(self.values_through(&own.body, stages))
                }
                None => Some(tensor.contents()?.values),
            }
        })
    }
}

impl Expr {
    /// Bounds on a value of a signed type or of at most 32 bits.
    pub fn integer_values(&self, of_load: &impl Fn(&Load) -> Option<Interval>) -> Interval {
        let (whole, of) = (self.dtype().values(), |own: &Expr| own.integer_values(of_load));
        let found = match self.kind() {
            _ if !self.dtype().is_small_integer() => None,
            ExprKind::Constant(own) => Some(Interval::new(own.as_i64(), own.as_i64())),
            ExprKind::Cast(own) if own.dtype().is_small_integer() => Some(of(own)),
            ExprKind::Cast(own) => {
                rounded_limit(own).map(|most| Interval::new(i32::MIN.into(), most))
            }
            ExprKind::Load(load) => of_load(load),
            ExprKind::If(_, a, b) | ExprKind::Select(_, a, b) => Some(of(a).hull(of(b))),
            ExprKind::Binary(op, a, b) => match (op, of(a), of(b)) {
                (BinaryOp::Add, a, b) => Some(Interval::new(a.min + b.min, a.max + b.max)),
                (BinaryOp::Sub, a, b) => Some(Interval::new(a.min - b.max, a.max - b.min)),
                (BinaryOp::Min, a, b) => Some(Interval::new(a.min.min(b.min), a.max.min(b.max))),
                (BinaryOp::Max, a, b) => Some(Interval::new(a.min.max(b.min), a.max.max(b.max))),
                (BinaryOp::BitAnd, _, b) if b.min >= 0 => Some(Interval::new(0, b.max)),
                (BinaryOp::Shr, a, b) if b.min == b.max && (0..32).contains(&b.min) => {
                    Some(Interval::new(a.min >> b.min, a.max >> b.min))
                }
                _ => None,
            },
            _ => None,
        };
        // What does not fit has wrapped.
        found.filter(|own| own.min <= own.max && whole.contains(*own)).unwrap_or(whole)
    }
}

/// The `c` of `rint(min(x, c))`, rounded up.
fn rounded_limit(value: &Expr) -> Option<i64> {
    let ExprKind::Unary(UnaryOp::Library(Function::Rint), least) = value.kind() else {
        return None;
    };
    let ExprKind::Binary(BinaryOp::Min, _, limit) = least.kind() else { return None };
    Some(limit.as_constant()?.as_f64().ceil() as i64)
}
