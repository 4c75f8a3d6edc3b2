//! Interval bounds of indices.

use super::{Atom, Condition, Index, Var};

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

/// The values that each variable can take. One that is not listed, and is no size, can take any.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    /// Sorted.
    vars: Vec<(Var, Interval)>,
    /// Tighter bounds of whole sums, such as the guard of a ragged split gives.
    sums: Vec<(Index, Interval)>,
}

impl Ranges {
    /// Axis `n` runs over `extents[n]`.
    pub fn of_axes(extents: impl IntoIterator<Item = i64>) -> Ranges {
        extents.into_iter().enumerate().map(|(n, extent)| (Var::axis(n), extent)).collect()
    }

    pub fn get(&self, var: Var) -> Interval {
        self.position(var).map(|own| self.vars[own].1).unwrap_or(match var {
            Var::Size { most, can_be_zero, .. } => {
                Interval::new((!can_be_zero).into(), most.into())
            }
            _ => Interval::ANY,
        })
    }

    pub fn set(&mut self, var: Var, range: Interval) {
        match self.position(var) {
            Ok(position) => self.vars[position].1 = range,
            Err(position) => self.vars.insert(position, (var, range)),
        }
    }

    pub fn extend(&mut self, other: &Ranges) {
        other.vars.iter().for_each(|&(var, range)| self.set(var, range));
        self.sums.extend_from_slice(&other.sums);
    }

    fn position(&self, var: Var) -> Result<usize, usize> {
        self.vars.binary_search_by_key(&var, |own| own.0)
    }

    /// The ranges where `conditions` hold. An index simplified with them is right only there.
    pub fn assuming<'a>(&self, conditions: impl IntoIterator<Item = &'a Condition>) -> Ranges {
        let mut ranges = self.clone();
        for condition in conditions {
            let Condition(index) = condition.simplified(self);
            let (sum, offset) = (index.without_offset(), index.offset());
            let (sum, range) = match sum.terms.first() {
                None => continue,
                Some((_, 1..)) => (sum, Interval::new(-offset, HUGE)),
                Some(_) => (-sum, Interval::new(-HUGE, offset)),
            };
            let range = range.intersect(sum.bounds(&ranges));
            match sum.as_var() {
                _ if range.count() <= 0 => {}
                Some(var) => ranges.set(var, range),
                None => ranges.sums.push((sum, range)),
            }
        }
        ranges
    }

    /// Bounds of `index` that count one known sum within it as a whole.
    fn bounds_through_sums(&self, index: &Index) -> Interval {
        self.sums.iter().fold(Interval::ANY, |best, (sum, range)| {
            let (first, unit) = &sum.terms[0];
            let found = index.terms.iter().find(|(atom, c)| atom == first && c % unit == 0);
            let Some(scale) = found.map(|term| term.1 / unit) else { return best };
            let has = |(atom, c): &(Atom, i64)| {
                index
                    .terms
                    .iter()
                    .any(|term| term.0 == *atom && Some(term.1) == c.checked_mul(scale))
            };
            if !range.is_bounded() || !sum.terms.iter().all(has) {
                return best;
            }
            let rest = (index.clone() - sum.clone() * scale).bounds(self);
            let [a, b] = [range.min, range.max].map(|n| n.saturating_mul(scale).clamp(-HUGE, HUGE));
            let whole = Interval::new(rest.min + a.min(b), rest.max + a.max(b));
            let tighter = best.intersect(whole);
            if rest.is_bounded() && whole.is_bounded() && tighter.count() > 0 {
                tighter
            } else {
                best
            }
        })
    }
}

impl FromIterator<(Var, i64)> for Ranges {
    fn from_iter<I: IntoIterator<Item = (Var, i64)>>(extents: I) -> Ranges {
        let mut ranges = Ranges::default();
        extents.into_iter().for_each(|(var, extent)| ranges.set(var, Interval::below(extent)));
        ranges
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
            Atom::Product(a, b) => {
                let (a, b) = (a.bounds(ranges), b.bounds(ranges));
                let mut corners = [(a.min, b.min), (a.min, b.max), (a.max, b.min), (a.max, b.max)]
                    .map(|(a, b)| a.saturating_mul(b));
                corners.sort();
                let product = Interval::new(corners[0], corners[3]);
                let is_bounded = [a, b, product].iter().all(|each| each.is_bounded());
                if is_bounded { product } else { Interval::ANY }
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
        let plain = Interval::new(min as i64, max as i64);
        Some(plain.intersect(ranges.bounds_through_sums(self)))
            .filter(|both| both.count() > 0)
            .unwrap_or(plain)
    }

    /// The axes of which it uses a quotient, each with the divisor.
    pub fn blocks(&self) -> Vec<(usize, i64)> {
        let of_term = |(atom, _): &(Atom, i64)| match atom {
            Atom::Div(own, by) if let Some(Var::Axis(axis)) = own.as_var() => {
                vec![(axis as usize, *by)]
            }
            Atom::Div(own, _) => own.blocks(),
            _ => Vec::new(),
        };
        self.terms.iter().flat_map(of_term).collect()
    }

    /// A number that divides the difference between any two values of the index.
    pub fn step(&self) -> i64 {
        self.terms.iter().fold(0, |step, term| super::gcd(step, term.1))
    }
}
