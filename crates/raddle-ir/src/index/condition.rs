//! Inequalities between indices.

use std::fmt;

use super::{Atom, Index, Ranges, Var};

/// The statement that an index is zero or more.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Condition(pub Index);

impl Condition {
    pub fn at_least(a: impl Into<Index>, b: impl Into<Index>) -> Condition {
        Condition(a.into() - b)
    }

    pub fn less(a: impl Into<Index>, b: impl Into<Index>) -> Condition {
        Condition(b.into() - a - 1)
    }

    pub fn equal(a: impl Into<Index>, b: impl Into<Index>) -> [Condition; 2] {
        let difference = a.into() - b;
        [Condition(difference.clone()), Condition(-difference)]
    }

    /// `0 <= index < extent`.
    pub fn within(index: &Index, extent: i64) -> [Condition; 2] {
        [Condition(index.clone()), Condition::less(index.clone(), extent)]
    }

    pub fn negated(&self) -> Condition {
        Condition(-self.0.clone() - 1)
    }

    pub fn map(&self, change: impl FnOnce(&Index) -> Index) -> Condition {
        Condition(change(&self.0))
    }

    /// Its truth, where interval bounds settle it.
    pub fn decide(&self, ranges: &Ranges) -> Option<bool> {
        let bounds = self.0.bounds(ranges);
        if bounds.min >= 0 { Some(true) } else { (bounds.max < 0).then_some(false) }
    }

    /// An equivalent condition in normal form, with a lone division multiplied out.
    pub fn simplified(&self, ranges: &Ranges) -> Condition {
        let mut index = self.0.simplified(ranges);
        let step = index.step().max(1);
        index.terms.iter_mut().for_each(|term| term.1 /= step);
        index.constant = index.constant.div_euclid(step);
        if !index.terms.iter().any(|term| matches!(term, (Atom::Div(..), 1 | -1))) {
            return Condition(index);
        }
        // Run-time sizes count with the constant.
        let (moving, steady) = index.partition(|var| !var.is_size());
        match moving.terms() {
            [(Atom::Div(inner, divisor), 1)] => {
                Condition::at_least((**inner).clone(), -steady * *divisor).simplified(ranges)
            }
            [(Atom::Div(inner, divisor), -1)] => {
                Condition::less((**inner).clone(), (steady + 1) * *divisor).simplified(ranges)
            }
            _ => Condition(index),
        }
    }

    /// Its weakest form over all values of the variables that pass `is_free`.
    pub fn relaxed(&self, ranges: &Ranges, is_free: impl Fn(Var) -> bool) -> Condition {
        let (moving, steady) = self.0.partition(|var| !var.is_size() && is_free(var));
        Condition(steady + moving.bounds(ranges).max)
    }

    /// The first value of `var` for which it fails, if it holds for all lower ones and no higher.
    pub fn end_of(&self, var: Var) -> Option<Index> {
        let stride = self.0.stride(var).filter(|&stride| stride < 0)?;
        Some(self.0.replace(var, &Index::default()) / -stride + 1)
    }

    pub fn show(&self, name: &dyn Fn(Var) -> String) -> String {
        let (variable, offset) = (self.0.without_offset(), self.0.offset());
        match variable.terms().iter().all(|term| term.1 < 0) {
            true => format!("{} < {}", (-variable).show(name), offset + 1),
            false => format!("{} >= {}", variable.show(name), -offset),
        }
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.show(&|var| var.to_string()))
    }
}
