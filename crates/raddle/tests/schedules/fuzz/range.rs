//! Bounds on a value's size and on its rounding error, which give each output its own tolerance.
//! Most programs keep to whole numbers that their type holds exactly, and then it is zero.

use raddle_ir::DType;

use crate::road::LARGEST_INPUT;

/// A program is not used if rounding could explain a larger difference than this.
const MAX_ERROR: f64 = 2e-3;
/// The error of `exp` and its kin, in roundings.
const FUNCTION_ROUNDINGS: f64 = 8.0;

#[derive(Clone, Copy)]
pub struct Range {
    pub dtype: DType,
    pub largest: f64,
    /// Zero only for whole numbers.
    pub error: f64,
}

impl Range {
    pub fn exact(dtype: DType, largest: f64) -> Range {
        Range { dtype, largest, error: 0.0 }
    }

    pub fn input(dtype: DType) -> Range {
        Range::exact(dtype, LARGEST_INPUT as f64)
    }

    pub fn is_exact(self) -> bool {
        self.error == 0.0
    }

    fn epsilon(self) -> f64 {
        match self.dtype {
            DType::F16 => 0.5f64.powi(10),
            DType::BF16 => 0.5f64.powi(7),
            DType::F32 => f32::EPSILON.into(),
            _ => f64::EPSILON,
        }
    }

    /// Integers wrap, so any size of them is exact.
    pub fn is_usable(self) -> bool {
        !self.dtype.is_float() || self.largest * self.epsilon() < 1.0 && self.error <= MAX_ERROR
    }

    fn rounded(self, times: f64) -> Range {
        let error = self.error + times * self.epsilon() * self.largest;
        if self.is_exact() { self } else { Range { error, ..self } }
    }

    /// Of a minimum, a maximum or a choice.
    pub fn either(self, other: Range) -> Range {
        Range {
            largest: self.largest.max(other.largest),
            error: self.error.max(other.error),
            ..self
        }
    }

    pub fn plus(self, other: Range) -> Range {
        Range { largest: self.largest + other.largest, error: self.error + other.error, ..self }
            .rounded(1.0)
    }

    pub fn times(self, other: Range) -> Range {
        let error = self.error * (other.largest + other.error) + other.error * self.largest;
        Range { largest: (self.largest * other.largest).clamp(1.0, 1e30), error, ..self }
            .rounded(1.0)
    }

    pub fn summed(self, count: i64) -> Range {
        let count = count as f64;
        Range { largest: self.largest * count, error: self.error * count, ..self }.rounded(count)
    }

    /// Of a function whose values stay within `largest`, and whose slope within `slope`.
    pub fn through(self, slope: f64, largest: f64) -> Range {
        let error = self.error * slope + FUNCTION_ROUNDINGS * self.epsilon() * largest;
        Range { largest, error, ..self }
    }

    /// `None` if the result could be inexact or unspecified.
    pub fn cast(self, to: DType) -> Option<Range> {
        let is_unsigned = |dtype: DType| dtype.is_integer() && !dtype.is_signed();
        let fits = |dtype: DType| !dtype.is_integer() || self.largest < 127.0;
        let is_defined = match (self.dtype.is_float(), to.is_float()) {
            (true, false) => fits(to) && !is_unsigned(to),
            // A small negative number has wrapped to a large one.
            (false, true) => !is_unsigned(self.dtype),
            _ => true,
        };
        let wraps = is_unsigned(self.dtype) && to.bytes() > self.dtype.bytes();
        let largest = if wraps { 1e30 } else { self.largest };
        (self.is_exact() && is_defined).then(|| Range::exact(to, largest))
    }
}
