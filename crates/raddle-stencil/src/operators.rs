//! The operations of `arith` and `math`, on numbers or on columns.

use raddle_ir::{BinaryOp, DType, Expr, UnaryOp};

use crate::Result;
use crate::syntax::Op;

/// In the order of their numbers in generic syntax.
pub const FLOAT_PREDICATES: [&str; 16] = [
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule",
    "une", "uno", "true",
];
pub const INTEGER_PREDICATES: [&str; 6] = ["eq", "ne", "slt", "sle", "sgt", "sge"];

/// The largest exponent that `fpowi` multiplies out.
const MAX_POWER: i64 = 64;

/// What an operation asks of a type.
pub type Class = fn(DType) -> bool;
const FLOAT: Class = DType::is_float;
const INTEGER: Class = DType::is_integer;
const TRUTH: Class = |dtype| dtype == DType::Bool;

#[derive(Clone, Copy)]
pub enum Operator {
    Unary(UnaryOp, Class),
    Binary(BinaryOp, Class),
    /// A minimum or a maximum that ignores a NaN.
    OfNumbers(BinaryOp),
    Compare(&'static [&'static str], Class),
    Cast(Class, Class),
    Select,
    Rsqrt,
    Fma,
    Powi,
}

impl Operator {
    pub fn named(name: &str) -> Option<Operator> {
        use {BinaryOp::*, Operator::*, UnaryOp::*};
        Some(match name {
            "arith.addf" => Binary(Add, FLOAT),
            "arith.subf" => Binary(Sub, FLOAT),
            "arith.mulf" => Binary(Mul, FLOAT),
            "arith.divf" => Binary(Div, FLOAT),
            "arith.maximumf" => Binary(Max, FLOAT),
            "arith.minimumf" => Binary(Min, FLOAT),
            "arith.maxnumf" => OfNumbers(Max),
            "arith.minnumf" => OfNumbers(Min),
            "arith.negf" => Unary(Neg, FLOAT),
            "arith.addi" => Binary(Add, INTEGER),
            "arith.subi" => Binary(Sub, INTEGER),
            "arith.muli" => Binary(Mul, INTEGER),
            "arith.divsi" => Binary(Div, INTEGER),
            "arith.remsi" => Binary(Rem, INTEGER),
            "arith.maxsi" => Binary(Max, INTEGER),
            "arith.minsi" => Binary(Min, INTEGER),
            "arith.andi" => Binary(And, TRUTH),
            "arith.ori" => Binary(Or, TRUTH),
            "arith.xori" => Binary(Ne, TRUTH),
            "arith.cmpf" => Compare(&FLOAT_PREDICATES, FLOAT),
            "arith.cmpi" => Compare(&INTEGER_PREDICATES, INTEGER),
            "arith.select" => Select,
            "arith.sitofp" => Cast(INTEGER, FLOAT),
            "arith.uitofp" => Cast(TRUTH, FLOAT),
            "arith.fptosi" => Cast(FLOAT, INTEGER),
            "arith.extui" => Cast(TRUTH, INTEGER),
            "arith.extf" | "arith.truncf" => Cast(FLOAT, FLOAT),
            "arith.extsi" | "arith.trunci" | "arith.index_cast" => Cast(INTEGER, INTEGER),
            "math.absf" => Unary(Abs, FLOAT),
            "math.absi" => Unary(Abs, INTEGER),
            "math.floor" => Unary(Floor, FLOAT),
            "math.ceil" => Unary(Ceil, FLOAT),
            "math.sqrt" => Unary(Sqrt, FLOAT),
            "math.exp" => Unary(Exp, FLOAT),
            "math.log" => Unary(Log, FLOAT),
            "math.erf" => Unary(Erf, FLOAT),
            "math.tanh" => Unary(Tanh, FLOAT),
            "math.powf" => Binary(Pow, FLOAT),
            "math.rsqrt" => Rsqrt,
            "math.fma" => Fma,
            "math.fpowi" => Powi,
            _ => return None,
        })
    }

    pub fn accepts(self, operands: &[DType], result: DType) -> bool {
        match (self, operands) {
            (Operator::Unary(_, class), &[a]) => class(a) && a == result,
            (Operator::Rsqrt, &[a]) => FLOAT(a) && a == result,
            (Operator::Binary(_, class), &[a, b]) => class(a) && [a, b] == [result; 2],
            (Operator::OfNumbers(_), &[a, b]) => FLOAT(a) && [a, b] == [result; 2],
            (Operator::Compare(_, class), &[a, b]) => class(a) && a == b && TRUTH(result),
            (Operator::Cast(from, to), &[a]) => from(a) && to(result),
            (Operator::Select, &[test, a, b]) => TRUTH(test) && [a, b] == [result; 2],
            (Operator::Fma, &[a, b, c]) => FLOAT(a) && [a, b, c] == [result; 3],
            (Operator::Powi, &[a, n]) => FLOAT(a) && a == result && INTEGER(n),
            _ => false,
        }
    }

    /// The operands are of types that it accepts.
    pub fn apply(self, op: &Op, operands: &[Expr], result: DType) -> Result<Expr> {
        let at = |n: usize| operands[n].clone();
        Ok(match self {
            Operator::Unary(op, _) => at(0).unary(op),
            Operator::Binary(op, _) => folded(op, at(0), at(1)),
            Operator::OfNumbers(op) => {
                let of_both = Expr::select(is_nan(at(1)), at(0), at(0).binary(op, at(1)));
                Expr::select(is_nan(at(0)), at(1), of_both)
            }
            Operator::Compare(names, _) => compare(predicate(op, names)?, at(0), at(1)),
            Operator::Cast(..) => match at(0).as_constant().filter(|_| !at(0).dtype().is_float()) {
                Some(value) if !result.is_float() => Expr::constant(result, value),
                _ => at(0).explicit_cast(result),
            },
            Operator::Select => Expr::select(at(0), at(1), at(2)),
            Operator::Rsqrt => Expr::number(result, 1.0) / at(0).unary(UnaryOp::Sqrt),
            Operator::Fma if at(2).as_constant().is_some() => at(0) * at(1) + at(2),
            Operator::Fma => at(0) * at(1) + at(2).rounded(),
            Operator::Powi => match at(1).as_constant().map(|n| n.as_i64()) {
                Some(n) if (0..=MAX_POWER).contains(&n) => power(at(0), n),
                Some(n) if (-MAX_POWER..0).contains(&n) => {
                    Expr::number(result, 1.0) / power(at(0), -n)
                }
                _ => at(0).binary(BinaryOp::Pow, at(1).cast(result)),
            },
        })
    }
}

pub fn predicate(op: &Op, names: &[&'static str]) -> Result<&'static str> {
    let known = usize::try_from(op.integer("predicate")?).ok().and_then(|n| names.get(n));
    let unknown =
        || op.refuse("has an unknown predicate", format!("use one of {}", names.join(", ")));
    known.copied().map_or_else(unknown, Ok)
}

/// Whole numbers are folded, so that a loop's bounds can be computed.
fn folded(op: BinaryOp, a: Expr, b: Expr) -> Expr {
    let whole =
        |value: &Expr| Some(value.as_constant().filter(|_| value.dtype().is_integer())?.as_i64());
    let value = whole(&a).zip(whole(&b)).and_then(|(a, b)| match op {
        BinaryOp::Add => a.checked_add(b),
        BinaryOp::Sub => a.checked_sub(b),
        BinaryOp::Mul => a.checked_mul(b),
        BinaryOp::Div => a.checked_div(b),
        BinaryOp::Rem => a.checked_rem(b),
        _ => None,
    });
    let dtype = a.dtype();
    value.map_or_else(|| a.binary(op, b), |n| Expr::constant(dtype, raddle_ir::Scalar::Int(n)))
}

fn is_nan(value: Expr) -> Expr {
    value.unary(UnaryOp::IsNan)
}

fn compare(predicate: &str, a: Expr, b: Expr) -> Expr {
    let not = |opposite| compare(opposite, a.clone(), b.clone()).unary(UnaryOp::Not);
    match predicate {
        "false" => Expr::number(DType::Bool, 0.0),
        "oeq" | "eq" => a.binary(BinaryOp::Eq, b),
        "une" | "ne" => a.binary(BinaryOp::Ne, b),
        "olt" | "slt" => a.binary(BinaryOp::Lt, b),
        "ole" | "sle" => a.binary(BinaryOp::Le, b),
        "ogt" | "sgt" => b.binary(BinaryOp::Lt, a),
        "oge" | "sge" => b.binary(BinaryOp::Le, a),
        "one" => compare("olt", a.clone(), b.clone()).binary(BinaryOp::Or, compare("ogt", a, b)),
        "uno" => is_nan(a).binary(BinaryOp::Or, is_nan(b)),
        "ord" => not("uno"),
        "ueq" => not("one"),
        "ugt" => not("ole"),
        "uge" => not("olt"),
        "ult" => not("oge"),
        "ule" => not("ogt"),
        _ => not("false"),
    }
}

/// By squaring, as LLVM does.
fn power(base: Expr, exponent: i64) -> Expr {
    match exponent {
        0 => Expr::number(base.dtype(), 1.0),
        1 => base,
        _ if exponent % 2 == 0 => power(base.clone() * base, exponent / 2),
        _ => base.clone() * power(base.clone() * base, exponent / 2),
    }
}
