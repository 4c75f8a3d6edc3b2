//! Functions of floating point that are named after those of the C library.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Expm1,
    Log1p,
    /// The nearest whole number, and of two the even one.
    Rint,
}

type Evaluation = fn(f64) -> f64;

/// In the order of the variants.
const TABLE: [(Function, &str, Evaluation); 14] = [
    (Function::Sin, "sin", libm::sin),
    (Function::Cos, "cos", libm::cos),
    (Function::Tan, "tan", libm::tan),
    (Function::Asin, "asin", libm::asin),
    (Function::Acos, "acos", libm::acos),
    (Function::Atan, "atan", libm::atan),
    (Function::Sinh, "sinh", libm::sinh),
    (Function::Cosh, "cosh", libm::cosh),
    (Function::Asinh, "asinh", libm::asinh),
    // `libm` gives a number for some arguments that are far below zero.
    (Function::Acosh, "acosh", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    (Function::Atanh, "atanh", libm::atanh),
    (Function::Expm1, "expm1", libm::expm1),
    (Function::Log1p, "log1p", libm::log1p),
    (Function::Rint, "rint", libm::rint),
];

impl Function {
    pub fn all() -> impl Iterator<Item = Function> + Clone {
        TABLE.into_iter().map(|row| row.0)
    }

    /// In C, and in the kernel language.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub(crate) fn evaluate(self, x: f64) -> f64 {
        TABLE[self as usize].2(x)
    }
}
