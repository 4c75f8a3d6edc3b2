//! How far computed values are from the interpreter's.

use raddle_ir::{DType, Scalar};

/// Values past this are masks, such as the lowest `f32`. They would hide any error in the others.
const LARGEST_ORDINARY: f64 = 1e30;

/// The error allowed to results that passed through `dtype`, as a share of the largest value.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1e-2,
        DType::F32 => 1e-4,
        DType::F64 => 1e-10,
        _ => 0.0,
    }
}

/// The element of one tensor that is furthest from its expected value.
#[derive(Clone, Debug)]
pub struct Difference {
    /// Its place among the pairs that were compared.
    pub position: usize,
    pub found: Scalar,
    pub expected: Scalar,
    /// A share of the largest expected value. Infinite for a wrong integer, NaN or infinity.
    pub error: f64,
}

impl Difference {
    /// Takes pairs of what was found and what was expected. `None` if there are none.
    pub fn largest(pairs: impl Iterator<Item = (Scalar, Scalar)> + Clone) -> Option<Difference> {
        let sizes = pairs.clone().map(|(_, expected)| expected.as_f64().abs());
        let scale = sizes.filter(|&size| size < LARGEST_ORDINARY).fold(0.0, f64::max);
        let difference = |(position, (found, expected))| Difference {
            position,
            found,
            expected,
            error: error(found, expected, scale),
        };
        let worse = |a: Difference, b: Difference| if b.error > a.error { b } else { a };
        pairs.enumerate().map(difference).reduce(worse)
    }
}

fn error(found: Scalar, expected: Scalar, scale: f64) -> f64 {
    match (found, expected) {
        (Scalar::Float(a), Scalar::Float(b)) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        (Scalar::Float(a), Scalar::Float(b)) if a.is_finite() && b.is_finite() => {
            let scale = scale.max(b.abs());
            (a - b).abs() / if scale == 0.0 { 1.0 } else { scale }
        }
        _ if found == expected => 0.0,
        _ => f64::INFINITY,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn largest(pairs: &[(f64, f64)]) -> (usize, f64) {
        let pairs = pairs.iter().map(|&(a, b)| (Scalar::Float(a), Scalar::Float(b)));
        Difference::largest(pairs).map(|worst| (worst.position, worst.error)).unwrap()
    }

    #[test]
    fn errors_are_shares_of_the_largest_ordinary_value() {
        assert_eq!(largest(&[(-8.0, -8.0), (1.0, 0.0)]), (1, 0.125));
        assert_eq!(largest(&[(-3e38, -3e38), (1.0, 2.0)]), (1, 0.5));
    }

    #[test]
    fn special_values_and_integers_must_match() {
        let (nan, infinity) = (f64::NAN, f64::INFINITY);
        assert_eq!(largest(&[(nan, -nan), (infinity, infinity), (0.0, -0.0)]).1, 0.0);
        for wrong in [(nan, 1.0), (1.0, nan), (infinity, -infinity), (1.0, infinity)] {
            assert_eq!(largest(&[wrong]).1, infinity);
        }
        assert_eq!(error(Scalar::Int(i64::MAX), Scalar::Int(i64::MAX - 1), 1e19), infinity);
    }
}
