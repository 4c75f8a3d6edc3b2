//! What values an integer can take, and the dot product of pairs that processors have for small ones.

use crate::{BinaryOp, DType, Expr, ExprKind, Graph, Interval};

/// How many stages are looked through.
const MAX_DEPTH: u32 = 3;
const HALF: f64 = 16.0;

impl Graph {
    /// Bounds on a value of a signed type or of at most 32 bits.
    pub fn integer_values(&self, value: &Expr) -> Interval {
        self.values_through(value, MAX_DEPTH)
    }

    fn values_through(&self, value: &Expr, stages: u32) -> Interval {
        let (dtype, of) = (value.dtype(), |own: &Expr| self.values_through(own, stages));
        let whole = Interval::new(dtype.lowest().as_i64(), dtype.highest().as_i64());
        let is_small = |own: &Expr| own.dtype().is_integer() && own.dtype().bytes() <= 4;
        let found = match value.kind() {
            _ if !is_small(value) => None,
            ExprKind::Constant(own) => Some(Interval::new(own.as_i64(), own.as_i64())),
            ExprKind::Cast(own) if is_small(own) => Some(of(own)),
            ExprKind::Load(load) if stages > 0 && self[load.tensor].update().is_none() => {
                let stage = self[load.tensor].stage().filter(|own| !own.is_reduction());
                stage
                    .filter(|own| own.body.size() <= 16)
                    .map(|own| self.values_through(&own.body, stages - 1))
            }
            ExprKind::If(_, a, b) | ExprKind::Select(_, a, b) => Some(of(a).hull(of(b))),
            ExprKind::Binary(op, a, b) => match (op, of(a), of(b)) {
                (BinaryOp::Add, a, b) => Some(Interval::new(a.min + b.min, a.max + b.max)),
                (BinaryOp::Sub, a, b) => Some(Interval::new(a.min - b.max, a.max - b.min)),
                (BinaryOp::Min, a, b) => Some(Interval::new(a.min.min(b.min), a.max.min(b.max))),
                (BinaryOp::Max, a, b) => Some(Interval::new(a.min.max(b.min), a.max.max(b.max))),
                _ => None,
            },
            _ => None,
        };
        // What does not fit has wrapped.
        found.filter(|own| whole.contains(*own)).unwrap_or(whole)
    }
}

impl Expr {
    /// Two `i32` that fit in 16 bits, side by side in one.
    pub fn paired_with(self, high: Expr) -> Expr {
        let low = self.binary(BinaryOp::BitAnd, high.like(65535.0));
        low.binary(BinaryOp::BitOr, high.clone().binary(BinaryOp::Shl, high.like(HALF)))
    }

    /// Of two such pairs.
    pub fn dot_of_pairs(self, other: Expr) -> Expr {
        let shifted = |own: Expr, op| own.binary(op, Expr::number(DType::I32, HALF));
        let high = |own: &Expr| shifted(own.clone(), BinaryOp::Shr);
        let low = |own: &Expr| high(&shifted(own.clone(), BinaryOp::Shl));
        low(&self) * low(&other) + high(&self) * high(&other)
    }

    pub fn as_dot_of_pairs(&self) -> Option<[&Expr; 2]> {
        let ExprKind::Binary(BinaryOp::Add, _, highs) = self.kind() else { return None };
        let ExprKind::Binary(BinaryOp::Mul, a, b) = highs.kind() else { return None };
        let (ExprKind::Binary(BinaryOp::Shr, a, _), ExprKind::Binary(BinaryOp::Shr, b, _)) =
            (a.kind(), b.kind())
        else {
            return None;
        };
        (self.dtype() == DType::I32 && a.clone().dot_of_pairs(b.clone()) == *self).then_some([a, b])
    }
}
