//! Short ways to write the bodies of stages.

use raddle_ir::{BinaryOp, Condition, DType, Expr, Function, Index, Subscript, UnaryOp};

/// The other operand of a method: an expression, or a number of the same type.
pub trait Operand {
    fn beside(self, other: &Expr) -> Expr;
}

impl Operand for f64 {
    fn beside(self, other: &Expr) -> Expr {
        Expr::number(other.dtype(), self)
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
        fn $name(&self, other: impl Operand) -> Expr {
            self.own().binary(BinaryOp::$op, other.beside(&self.own()))
        }
    )*};
}

macro_rules! unary_methods {
    ($($name:ident $op:ident),*) => {$(
        fn $name(&self) -> Expr {
            self.own().unary(UnaryOp::$op)
        }
    )*};
}

pub trait Formula {
    fn own(&self) -> Expr;

    binary_methods!(below Lt, at_most Le, equals Eq, differs Ne, and And, or Or);
    binary_methods!(max Max, min Min, rem Rem, bit_and BitAnd, pow Pow);
    unary_methods!(abs Abs, not Not, nan IsNan, exp Exp, log Log, sqrt Sqrt, tanh Tanh, floor Floor);

    fn like(&self, value: f64) -> Expr {
        value.beside(&self.own())
    }

    fn above(&self, other: impl Operand) -> Expr {
        other.beside(&self.own()).below(self.own())
    }

    /// `then` where this holds.
    fn pick(&self, then: Expr, otherwise: impl Operand) -> Expr {
        let otherwise = otherwise.beside(&then);
        Expr::select(self.own(), then, otherwise)
    }

    fn clamp(&self, least: f64, most: f64) -> Expr {
        self.max(least).min(most)
    }

    fn call(&self, function: Function) -> Expr {
        self.own().unary(UnaryOp::Library(function))
    }

    fn inverse(&self) -> Expr {
        self.like(1.0) / self.own()
    }

    fn squared(&self) -> Expr {
        self.own() * self.own()
    }

    fn sigmoid(&self) -> Expr {
        ((-self.own()).exp() + 1.0).inverse()
    }

    /// The remainder that has the divisor's sign.
    fn modulo(&self, divisor: impl Operand) -> Expr {
        let divisor = divisor.beside(&self.own());
        let rest = self.rem(&divisor);
        let is_short = rest.differs(0.0).and(rest.below(0.0).differs(divisor.below(0.0)));
        let result = is_short.pick(rest.clone() + divisor.clone(), &rest);
        match rest.dtype().is_float() {
            true => rest.equals(0.0).pick(divisor.below(0.0).pick(rest.like(-0.0), 0.0), result),
            false => result,
        }
    }

    /// `f16` as `f32`, and any other type as it is.
    fn widened(&self) -> Expr {
        let own = self.own();
        if own.dtype() == DType::F16 { own.cast(DType::F32) } else { own }
    }

    /// It times `weight`, or 0 if that is 0, even where it is not finite itself.
    fn weighted(&self, weight: Expr) -> Expr {
        weight.differs(0.0).pick(self.own() * weight, 0.0)
    }

    /// The nearest value of `dtype`, for a floating-point one.
    fn saturated(&self, dtype: DType) -> Expr {
        match dtype.is_float() {
            true => self.own().cast(dtype),
            false => (self.call(Function::Rint))
                .clamp(dtype.lowest().as_f64(), dtype.highest().as_f64())
                .cast(dtype),
        }
    }

    /// As a subscript that is checked at run time. -1 is the last element.
    fn looked_up(&self) -> Subscript {
        Subscript::Lookup { position: self.own().cast(DType::I64), wraps: true }
    }
}

impl Formula for Expr {
    fn own(&self) -> Expr {
        self.clone()
    }
}

pub fn position(index: &Index) -> Expr {
    Expr::index(index.clone())
}

pub fn subscripts(indices: &[Index]) -> Vec<Subscript> {
    indices.iter().cloned().map(Subscript::from).collect()
}

/// The first of `pieces` whose end lies beyond `index`.
pub fn by_position(index: &Index, pieces: &[(Index, Expr)]) -> Expr {
    /// A longer chain of choices is halved, to stay within the limit on an expression's depth.
    const LONGEST_CHAIN: usize = 32;
    if let [(_, only)] = pieces {
        return only.clone();
    }
    let count = if pieces.len() > LONGEST_CHAIN { pieces.len() / 2 } else { 1 };
    let (before, after) = pieces.split_at(count);
    let within = Condition::less(index.clone(), before[count - 1].0.clone());
    Expr::when(vec![within], by_position(index, before), by_position(index, after))
}

/// The element of `choices` at `index`.
pub fn one_of(index: &Index, choices: impl IntoIterator<Item = Expr>) -> Expr {
    by_position(index, &Vec::from_iter((1..).map(Index::from).zip(choices)))
}
