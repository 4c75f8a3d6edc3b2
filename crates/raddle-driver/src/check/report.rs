//! How computed values stand to their bounds.

use std::fmt;

use raddle_ir::interpreter::{Bound, Held};
use raddle_ir::{Array, DType, Index, Scalar};

use crate::error::{Error, ErrorKind, Result};

#[derive(Default)]
pub struct Report {
    compared: usize,
    /// Those of them that rounding may give any value.
    undecided: usize,
    /// The largest distance from the middle of a bound, and half the width of that bound.
    largest: [f64; 2],
    /// About the first wrong element, which is the nearest to the cause.
    failure: Option<String>,
    notes: Vec<String>,
}

impl Report {
    pub fn verdict(&self) -> Result<()> {
        let differs = |text| Err(Error::new(ErrorKind::Differs, format!("results differ: {text}")));
        self.failure.as_ref().map_or(Ok(()), differs)
    }

    /// Takes row-major positions, each with its bound. `oracle` says where those come from.
    pub fn add(
        &mut self,
        (name, found): (&str, &Array),
        oracle: &str,
        bounds: impl Iterator<Item = (usize, Bound)>,
    ) {
        let dtype = found.dtype();
        for (position, bound) in bounds {
            let (value, limits) = (found.get(position), bound.limits(dtype));
            self.compared += 1;
            if bound.is_anything(dtype) {
                self.undecided += 1;
                continue;
            }
            let [low, high] = limits.map(Scalar::as_f64);
            let own = [(value.as_f64() - low.midpoint(high)).abs(), (high - low) / 2.0];
            // At an end, as after a ReLU, the middle says nothing about the true value.
            let is_inside = low < value.as_f64() && value.as_f64() < high;
            if dtype.is_float() && is_inside && own[1].is_finite() && own > self.largest {
                self.largest = own;
            }
            if self.failure.is_none() && !bound.holds(dtype, value) {
                let shape = Vec::from_iter(found.shape().iter().map(|&size| size as i64));
                let point = Index::from(position as i64).unflatten(&shape);
                let point = Vec::from_iter(point.iter().map(Index::offset));
                let [value, low, high] = [value, limits[0], limits[1]].map(|own| shown(own, dtype));
                let expected = if low == high { low } else { format!("{low} to {high}") };
                self.failure =
                    Some(format!("`{name}`{point:?} is {value}, but {oracle} gives {expected}"));
            }
        }
    }

    /// For values that must be the same, however they were rounded.
    pub fn add_equal(&mut self, found: (&str, &Array), oracle: &str, expected: &Array) {
        if found.1 == expected {
            self.compared += expected.len();
            return;
        }
        self.add_whole(found, oracle, &Held::Exact(expected.clone()));
    }

    pub fn add_whole(&mut self, found: (&str, &Array), oracle: &str, bounds: &Held) {
        self.add(found, oracle, (0..found.1.len()).map(|n| (n, bounds.get(n))));
    }

    /// Notes an output that many wrong programs would give too.
    pub fn note_output(&mut self, name: &str, found: &Array) {
        let is_all = |test: fn(f64) -> bool| found.values().all(|value| test(value.as_f64()));
        let tests = [("NaN", f64::is_nan as fn(f64) -> bool), ("zero", |value| value == 0.0)];
        if let Some((value, _)) = tests.iter().find(|test| !found.is_empty() && is_all(test.1)) {
            self.notes
                .push(format!("`{name}` is all {value}, which proves little; try other inputs"));
        }
    }
}

fn shown(value: Scalar, dtype: DType) -> String {
    match (value, dtype) {
        (Scalar::Float(value), DType::F64) => format!("{value:e}"),
        (Scalar::Float(value), _) => format!("{:e}", value as f32),
        (Scalar::Int(value), DType::U64) => (value as u64).to_string(),
        (Scalar::Int(value), _) => value.to_string(),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Report { compared, undecided, .. } = self;
        let [error, tolerance] = self.largest;
        let outcome = if self.failure.is_none() { "passed" } else { "failed" };
        write!(f, "check {outcome}: largest error {error:.1e}, in an element with a tolerance")?;
        write!(f, " of {tolerance:.1e} ({compared} compared)")?;
        if *undecided > 0 {
            write!(f, "\nnote: rounding may give {undecided} of them any value")?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
