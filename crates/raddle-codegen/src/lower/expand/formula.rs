//! Values with Rust's operators, so that a formula reads as one. Each step writes an instruction.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use raddle_ir::{DType, Scalar, UnaryOp};

use super::writer::Writer;
use crate::low::{Arithmetic, Comparison, Op, Type, Value};

/// Hides a writer's lifetimes.
trait Shared {
    fn write(&self, step: &dyn Fn(&mut Writer) -> Value) -> Value;
    fn type_of(&self, value: Value) -> Type;
}

impl Shared for RefCell<&mut Writer<'_>> {
    fn write(&self, step: &dyn Fn(&mut Writer) -> Value) -> Value {
        step(&mut self.borrow_mut())
    }

    fn type_of(&self, value: Value) -> Type {
        self.borrow().type_of(value)
    }
}

#[derive(Clone, Copy)]
pub struct Formula<'a> {
    writer: &'a dyn Shared,
    value: Value,
}

impl Writer<'_> {
    pub fn formula<const N: usize>(
        &mut self,
        operands: [Value; N],
        result: impl for<'a> FnOnce([Formula<'a>; N]) -> Formula<'a>,
    ) -> Value {
        let writer = &RefCell::new(self);
        result(operands.map(|value| Formula { writer, value })).value
    }
}

/// A formula, or a number of the other operand's type.
pub trait Operand: Copy {
    fn beside(self, other: Formula) -> Value;
}

impl Operand for Formula<'_> {
    fn beside(self, _: Formula) -> Value {
        self.value
    }
}

impl Operand for Scalar {
    fn beside(self, other: Formula) -> Value {
        other.writer.write(&|writer| writer.constant(writer.type_of(other.value), self))
    }
}

impl Operand for f64 {
    fn beside(self, other: Formula) -> Value {
        Scalar::Float(self).beside(other)
    }
}

impl<'a> Formula<'a> {
    fn then(self, step: impl Fn(&mut Writer) -> Value) -> Self {
        Formula { value: self.writer.write(&step), ..self }
    }

    pub fn dtype(self) -> DType {
        self.writer.type_of(self.value).dtype
    }

    pub fn like(self, other: impl Operand) -> Self {
        Formula { value: other.beside(self), ..self }
    }

    pub fn with(self, op: Arithmetic, other: impl Operand) -> Self {
        let other = other.beside(self);
        self.then(|writer| writer.arithmetic(op, self.value, other))
    }

    fn test(self, op: Comparison, other: impl Operand) -> Self {
        let other = other.beside(self);
        self.then(|writer| writer.test(op, self.value, other))
    }

    pub fn equals(self, other: impl Operand) -> Self {
        self.test(Comparison::Eq, other)
    }

    pub fn below(self, other: impl Operand) -> Self {
        self.test(Comparison::Lt, other)
    }

    pub fn above(self, other: impl Operand) -> Self {
        self.like(other).below(self)
    }

    /// `then` where this holds.
    pub fn pick(self, then: Self, otherwise: impl Operand) -> Self {
        let otherwise = otherwise.beside(then);
        self.then(|writer| writer.select(self.value, then.value, otherwise))
    }

    /// It, but `other` where `test` holds.
    pub fn but(self, test: Self, other: impl Operand) -> Self {
        test.pick(self.like(other), self)
    }

    /// It, but the C library's `function` of `argument` where `test` holds.
    pub fn but_rarely(self, test: Self, function: &'static str, argument: Self) -> Self {
        let op =
            Op::Rarely { function, argument: argument.value, when: test.value, usual: self.value };
        self.then(|writer| writer.emit(writer.type_of(self.value), op.clone()))
    }

    /// A NaN passes through this and `at_least`.
    pub fn at_most(self, limit: f64) -> Self {
        self.like(limit).with(Arithmetic::Lesser, self)
    }

    pub fn at_least(self, limit: f64) -> Self {
        self.like(limit).with(Arithmetic::Greater, self)
    }

    /// It is fused only on machines that can do so.
    pub fn fma(self, factor: impl Operand, addend: impl Operand) -> Self {
        let (factor, addend) = (factor.beside(self), addend.beside(self));
        self.then(|writer| writer.fma(self.value, factor, addend))
    }

    pub fn abs(self) -> Self {
        let dtype = self.dtype();
        self.then(|writer| writer.unary(UnaryOp::Abs, dtype, self.value))
    }

    pub fn sqrt(self) -> Self {
        self.then(|writer| writer.emit(writer.type_of(self.value), Op::Sqrt(self.value)))
    }

    pub fn to(self, dtype: DType) -> Self {
        self.then(|writer| writer.convert(self.value, dtype))
    }

    pub fn read_as(self, dtype: DType) -> Self {
        if self.dtype() == dtype {
            self
        } else {
            self.then(|writer| writer.reinterpret(self.value, dtype))
        }
    }

    /// As an unsigned integer.
    pub fn bits(self) -> Self {
        self.read_as(Type::scalar(self.dtype()).unsigned().dtype)
    }

    /// Whether its highest bit is set.
    pub fn has_sign(self) -> Self {
        self.read_as(Type::scalar(self.dtype()).bits().dtype).below(0.0)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> $name<T> for Formula<'_> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.with(Arithmetic::$op, other)
            }
        }

        impl<'a> $name<Formula<'a>> for f64 {
            type Output = Formula<'a>;
            fn $method(self, other: Formula<'a>) -> Formula<'a> {
                other.like(self).with(Arithmetic::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Shl shl ShiftLeft, Shr shr ShiftRight);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl Neg for Formula<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.then(|writer| writer.emit(writer.type_of(self.value), Op::Negate(self.value)))
    }
}
