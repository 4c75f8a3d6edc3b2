//! Interval bounds of indices.

use rustc_hash::FxHashMap;

use super::{Atom, Index, Var};

/// The integers from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub min: i64,
    pub max: i64,
}

/// Bounds at least this large stand for "unbounded".
const HUGE: i64 = 1 << 60;

impl Interval {
    pub const ANY: Interval = Interval { min: -HUGE, max: HUGE };

    pub fn new(min: i64, max: i64) -> Interval {
        Interval { min, max }
    }

    /// The values of a loop of this extent.
    pub fn below(extent: i64) -> Interval {
        Interval { min: 0, max: extent - 1 }
    }

    pub fn count(self) -> i64 {
        self.max - self.min + 1
    }

    pub fn is_bounded(self) -> bool {
        -HUGE < self.min && self.max < HUGE
    }

    pub fn contains(self, other: Interval) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    pub fn hull(self, other: Interval) -> Interval {
        Interval { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub fn intersect(self, other: Interval) -> Interval {
        Interval { min: self.min.max(other.min), max: self.max.min(other.max) }
    }
}

/// The values that each variable can take. One that is not listed can take any.
#[derive(Clone, Debug, Default)]
pub struct Ranges(FxHashMap<Var, Interval>);

impl Ranges {
    /// Axis `n` runs over `extents[n]`.
    pub fn of_axes(extents: impl IntoIterator<Item = i64>) -> Ranges {
        extents.into_iter().enumerate().map(|(n, extent)| (Var::axis(n), extent)).collect()
    }

    pub fn get(&self, var: Var) -> Interval {
        self.0.get(&var).copied().unwrap_or(Interval::ANY)
    }

    pub fn set(&mut self, var: Var, range: Interval) {
        self.0.insert(var, range);
    }
}

impl FromIterator<(Var, i64)> for Ranges {
    fn from_iter<I: IntoIterator<Item = (Var, i64)>>(extents: I) -> Ranges {
        Ranges(extents.into_iter().map(|(var, extent)| (var, Interval::below(extent))).collect())
    }
}

impl Atom {
    pub fn bounds(&self, ranges: &Ranges) -> Interval {
        match self {
            Atom::Var(var) => ranges.get(*var),
            Atom::Div(inner, divisor) => match inner.bounds(ranges) {
                unbounded if !unbounded.is_bounded() => Interval::ANY,
                Interval { min, max } => {
                    Interval::new(min.div_euclid(*divisor), max.div_euclid(*divisor))
                }
            },
            Atom::Mod(inner, divisor) => {
                let range @ Interval { min, max } = inner.bounds(ranges);
                if range.is_bounded() && min.div_euclid(*divisor) == max.div_euclid(*divisor) {
                    return Interval::new(min.rem_euclid(*divisor), max.rem_euclid(*divisor));
                }
                let step = super::gcd(inner.step(), *divisor);
                let first = inner.constant.rem_euclid(step);
                Interval::new(first, divisor - step + first)
            }
        }
    }
}

impl Index {
    pub fn bounds(&self, ranges: &Ranges) -> Interval {
        let (mut min, mut max) = (i128::from(self.constant), i128::from(self.constant));
        for (atom, coefficient) in &self.terms {
            let range = atom.bounds(ranges);
            if !range.is_bounded() {
                return Interval::ANY;
            }
            let [a, b] = [range.min, range.max].map(|n| i128::from(n) * i128::from(*coefficient));
            (min, max) = (min + a.min(b), max + a.max(b));
        }
        if min <= (-HUGE).into() || max >= HUGE.into() {
            return Interval::ANY;
        }
        Interval::new(min as i64, max as i64)
    }

    /// A number that divides the difference between any two values of the index.
    pub fn step(&self) -> i64 {
        self.terms.iter().fold(0, |step, term| super::gcd(step, term.1))
    }
}
