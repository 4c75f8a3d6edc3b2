//! Methods that make a formula read from left to right.

use crate::{BinaryOp, Condition, DType, Expr, Function, Index, Subscript, UnaryOp};

/// The other operand of a method: an expression, or a number of the same type.
pub trait Operand {
    fn beside(self, other: &Expr) -> Expr;
}

impl Operand for f64 {
    fn beside(self, other: &Expr) -> Expr {
        other.like(self)
    }
}

impl Operand for Expr {
    fn beside(self, _: &Expr) -> Expr {
        self
    }
}

impl Operand for &Expr {
    fn beside(self, _: &Expr) -> Expr {
        self.clone()
    }
}

macro_rules! binary_methods {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&self, other: impl Operand) -> Expr {
            self.clone().binary(BinaryOp::$op, other.beside(self))
        }
    )*};
}

macro_rules! unary_methods {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&self) -> Expr {
            self.clone().unary(UnaryOp::$op)
        }
    )*};
}

impl Expr {
    binary_methods!(below Lt, at_most Le, equals Eq, differs Ne, and And, or Or);
    binary_methods!(max Max, min Min, remainder Rem, bit_and BitAnd, pow Pow);
    unary_methods!(abs Abs, not Not, is_nan IsNan, floor Floor);
    unary_methods!(exp Exp, log Log, sqrt Sqrt, tanh Tanh);

    /// A number of the same type.
    pub fn like(&self, value: f64) -> Expr {
        Expr::number(self.dtype(), value)
    }

    pub fn above(&self, other: impl Operand) -> Expr {
        other.beside(self).below(self)
    }

    /// `then` where this holds.
    pub fn pick(&self, then: Expr, otherwise: impl Operand) -> Expr {
        let otherwise = otherwise.beside(&then);
        Expr::select(self.clone(), then, otherwise)
    }

    /// It where all the conditions hold, and 0 elsewhere.
    pub fn only_where(self, conditions: impl IntoIterator<Item = Condition>) -> Expr {
        let zero = self.like(0.0);
        Expr::when(conditions.into_iter().collect(), self, zero)
    }

    pub fn clamp(&self, least: f64, most: f64) -> Expr {
        self.max(least).min(most)
    }

    pub fn call(&self, function: Function) -> Expr {
        self.clone().unary(UnaryOp::Library(function))
    }

    pub fn reciprocal(&self) -> Expr {
        self.like(1.0) / self.clone()
    }

    pub fn squared(&self) -> Expr {
        self * self.clone()
    }

    /// The remainder that has the divisor's sign.
    pub fn modulo(&self, divisor: impl Operand) -> Expr {
        let divisor = divisor.beside(self);
        let rest = self.remainder(&divisor);
        let is_short = rest.differs(0.0).and(rest.below(0.0).differs(divisor.below(0.0)));
        let result = is_short.pick(&rest + divisor.clone(), &rest);
        match rest.dtype().is_float() {
            true => rest.equals(0.0).pick(divisor.below(0.0).pick(rest.like(-0.0), 0.0), result),
            false => result,
        }
    }

    /// `f16` and `bf16` as `f32`, and any other type as it is.
    pub fn widened(self) -> Expr {
        if self.dtype().is_half() { self.cast(DType::F32) } else { self }
    }

    /// It times `weight`, or 0 if that is 0, even where it is not finite itself.
    pub fn weighted(self, weight: Expr) -> Expr {
        weight.differs(0.0).pick(self * weight, 0.0)
    }

    /// As a subscript that is checked at run time, and is never negative.
    pub fn checked(&self) -> Subscript {
        Subscript::Lookup { position: self.clone().cast(DType::I64), wraps: false }
    }

    /// As a subscript that is checked at run time. -1 is the last element.
    pub fn looked_up(&self) -> Subscript {
        Subscript::Lookup { position: self.clone().cast(DType::I64), wraps: true }
    }
}

impl Index {
    /// Its value, as an `i64`.
    pub fn to_expr(&self) -> Expr {
        Expr::index(self.clone())
    }
}

/// The first of `pieces` whose end lies beyond `index`.
pub fn piecewise(index: &Index, pieces: &[(Index, Expr)]) -> Expr {
    /// A longer chain of choices is halved, to stay within the limit on an expression's depth.
    const LONGEST_CHAIN: usize = 32;
    if let [(_, only)] = pieces {
        return only.clone();
    }
    let count = if pieces.len() > LONGEST_CHAIN { pieces.len() / 2 } else { 1 };
    let (before, after) = pieces.split_at(count);
    let within = Condition::less(index, &before[count - 1].0);
    Expr::when(vec![within], piecewise(index, before), piecewise(index, after))
}

/// The element of `choices` at `index`.
pub fn one_of(index: &Index, choices: impl IntoIterator<Item = Expr>) -> Expr {
    piecewise(index, &Vec::from_iter((1..).map(Index::from).zip(choices)))
}
