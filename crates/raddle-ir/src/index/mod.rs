//! Quasi-affine integer expressions: sums of variables, floor divisions and remainders.
//!
//! The operators here only collect like terms, so an index still shows the splits and fuses that
//! made it. [`Index::simplified`] gives the normal form, and [`Facts`] proves things about it.

mod condition;
mod interval;
mod normal_form;
mod omega;
mod prover;
mod var;

use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use condition::Condition;
pub use interval::{Interval, Ranges};
pub use prover::Facts;
pub use var::{StripVar, Var};

use crate::limits::MAX_COEFFICIENT;

/// One term of a sum, without its coefficient. Divisors are positive and division rounds down.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Atom {
    Var(Var),
    Div(Arc<Index>, i64),
    Mod(Arc<Index>, i64),
    /// A position times a stride that depends on run-time sizes. Proofs know only its bounds.
    Product(Arc<Index>, Arc<Index>),
}

impl Atom {
    pub fn any_var(&self, test: &mut impl FnMut(Var) -> bool) -> bool {
        match self {
            Atom::Var(var) => test(*var),
            Atom::Div(inner, _) | Atom::Mod(inner, _) => {
                inner.terms.iter().any(|(atom, _)| atom.any_var(test))
            }
            Atom::Product(a, b) => a.terms.iter().chain(&b.terms).any(|term| term.0.any_var(test)),
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Index {
    /// Sorted by atom, with no zero coefficient.
    terms: Vec<(Atom, i64)>,
    constant: i64,
}

impl Index {
    pub fn axis(position: usize) -> Index {
        Var::axis(position).into()
    }

    /// The first `count` axes, in order.
    pub fn axes(count: usize) -> Vec<Index> {
        (0..count).map(Index::axis).collect()
    }

    pub fn from_terms(terms: impl IntoIterator<Item = (Atom, i64)>, constant: i64) -> Index {
        let mut terms: Vec<_> = terms.into_iter().collect();
        if !terms.is_sorted_by(|a, b| a.0 < b.0) {
            terms.sort_by(|a, b| a.0.cmp(&b.0));
            terms.dedup_by(|later, kept| {
                let same = later.0 == kept.0;
                kept.1 += if same { later.1 } else { 0 };
                same
            });
        }
        terms.retain(|term| term.1 != 0);
        Index { terms, constant }
    }

    /// The row-major position of `indices` in an array of `shape`.
    pub fn flatten(indices: &[Index], shape: &[i64]) -> Index {
        let digits = indices.iter().zip(shape);
        digits.fold(Index::default(), |sum, (index, &extent)| sum * extent + index.clone())
    }

    /// The inverse of [`Index::flatten`], for a position inside the array.
    pub fn unflatten(&self, shape: &[i64]) -> Vec<Index> {
        let mut rest = self.clone();
        let mut indices = Vec::new();
        for (axis, &extent) in shape.iter().enumerate().rev() {
            let is_leading = shape[..axis].iter().all(|&outer| outer == 1) && extent > 1;
            indices.push(if is_leading { rest.clone() } else { rest.clone() % extent.max(1) });
            rest = rest / extent.max(1);
        }
        indices.reverse();
        indices
    }

    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    /// The constant term.
    pub fn offset(&self) -> i64 {
        self.constant
    }

    pub fn without_offset(&self) -> Index {
        Index { terms: self.terms.clone(), constant: 0 }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match &self.terms[..] {
            [(atom, 1)] if self.constant == 0 => Some(atom),
            _ => None,
        }
    }

    pub fn as_var(&self) -> Option<Var> {
        match self.as_atom()? {
            Atom::Var(var) => Some(*var),
            _ => None,
        }
    }

    pub fn any_var(&self, mut test: impl FnMut(Var) -> bool) -> bool {
        self.terms.iter().any(|(atom, _)| atom.any_var(&mut test))
    }

    pub fn uses(&self, var: Var) -> bool {
        self.any_var(|each| each == var)
    }

    pub fn vars(&self) -> Vec<Var> {
        let mut vars = Vec::new();
        self.any_var(|var| {
            vars.push(var);
            false
        });
        vars.sort();
        vars.dedup();
        vars
    }

    /// How much the index grows per unit of `var`, unless `var` is under a division.
    pub fn stride(&self, var: Var) -> Option<i64> {
        let mut stride = 0;
        for (atom, coefficient) in &self.terms {
            match atom {
                Atom::Var(each) if *each == var => stride = *coefficient,
                _ if atom.any_var(&mut |each| each == var) => return None,
                _ => {}
            }
        }
        Some(stride)
    }

    /// The terms that use a variable passing `test`, and the others with the constant.
    pub fn partition(&self, mut test: impl FnMut(Var) -> bool) -> (Index, Index) {
        let (with, without) = self.terms.iter().cloned().partition(|t| t.0.any_var(&mut test));
        (Index { terms: with, constant: 0 }, Index { terms: without, constant: self.constant })
    }

    /// Replaces, all at once, each variable for which `value` gives an index.
    pub fn substitute(&self, value: &impl Fn(Var) -> Option<Index>) -> Index {
        self.map_atoms(|atom| match atom {
            Atom::Var(var) => value(*var),
            Atom::Div(inner, divisor) => Some(inner.substitute(value) / *divisor),
            Atom::Mod(inner, divisor) => Some(inner.substitute(value) % *divisor),
            Atom::Product(a, b) => Some(a.substitute(value).times(&b.substitute(value))),
        })
    }

    pub fn replace(&self, var: Var, value: &Index) -> Index {
        self.substitute(&|each| (each == var).then(|| value.clone()))
    }

    /// Replaces axis `n` by `values[n]`.
    pub fn at(&self, values: &[Index]) -> Index {
        self.substitute(&|var| values.get(var.as_axis()?).cloned())
    }

    pub fn evaluate(&self, value: &impl Fn(Var) -> i64) -> i64 {
        let term = |(atom, coefficient): &(Atom, i64)| {
            coefficient
                * match atom {
                    Atom::Var(var) => value(*var),
                    Atom::Div(inner, divisor) => inner.evaluate(value).div_euclid(*divisor),
                    Atom::Mod(inner, divisor) => inner.evaluate(value).rem_euclid(*divisor),
                    Atom::Product(a, b) => a.evaluate(value) * b.evaluate(value),
                }
        };
        self.constant + self.terms.iter().map(term).sum::<i64>()
    }

    /// The product with `stride`, term by term, so that each term still depends on its own loops.
    pub fn times(&self, stride: &Index) -> Index {
        if let Some(factor) = stride.as_constant() {
            return self.clone() * factor;
        }
        let stride = Arc::new(stride.clone());
        let terms = self.terms.iter().map(|(atom, coefficient)| {
            (Atom::Product(Arc::new(atom.clone().into()), stride.clone()), *coefficient)
        });
        Index::from_terms(terms, 0) + (*stride).clone() * self.constant
    }

    /// Whether it depends on a size that is known only at run time.
    pub fn is_dynamic(&self) -> bool {
        self.any_var(Var::is_size)
    }

    /// The product, if every number in it stays within [`MAX_COEFFICIENT`].
    pub fn checked_scale(&self, factor: i64) -> Option<Index> {
        let fits = |n: i64| (i128::from(n) * i128::from(factor)).abs() <= MAX_COEFFICIENT.into();
        let all_fit = fits(self.constant) && self.terms.iter().all(|term| fits(term.1));
        all_fit.then(|| self.clone() * factor)
    }

    /// The number of atoms, nested ones included.
    pub fn size(&self) -> usize {
        let size = |(atom, _): &(Atom, i64)| match atom {
            Atom::Var(_) => 1,
            Atom::Div(inner, _) | Atom::Mod(inner, _) => 1 + inner.size(),
            Atom::Product(a, b) => a.size() + b.size(),
        };
        self.terms.iter().map(size).sum()
    }

    /// The index in the kernel language's notation, largest coefficient first.
    pub fn show(&self, name: &dyn Fn(Var) -> String) -> String {
        let mut terms: Vec<_> = self.terms.iter().collect();
        terms.sort_by_key(|(_, coefficient)| (*coefficient < 0, -coefficient.abs()));
        let mut text = String::new();
        for (atom, coefficient) in terms {
            let operand = |inner: &Index| match inner.as_atom() {
                Some(_) => inner.show(name),
                None => format!("({})", inner.show(name)),
            };
            let shown = match atom {
                Atom::Var(var) => name(*var),
                Atom::Div(inner, divisor) => format!("{} / {divisor}", operand(inner)),
                Atom::Mod(inner, divisor) => format!("{} % {divisor}", operand(inner)),
                Atom::Product(a, b) => format!("{} * {}", operand(a), operand(b)),
            };
            text += match (text.is_empty(), *coefficient < 0) {
                (true, false) => "",
                (true, true) => "0 - ",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += &shown;
            if coefficient.abs() != 1 {
                text += &format!(" * {}", coefficient.abs());
            }
        }
        match (text.strip_prefix("0 - "), self.constant) {
            (Some(rest), constant) => format!("{constant} - {rest}"),
            (_, constant) if text.is_empty() => constant.to_string(),
            (_, 0) => text,
            (_, constant) if constant < 0 => format!("{text} - {}", -constant),
            (_, constant) => format!("{text} + {constant}"),
        }
    }

    /// An atom with no replacement stays.
    fn map_atoms(&self, mut replacement: impl FnMut(&Atom) -> Option<Index>) -> Index {
        let mut constant = self.constant;
        let mut terms = Vec::with_capacity(self.terms.len());
        for (atom, coefficient) in &self.terms {
            let Some(part) = replacement(atom) else {
                terms.push((atom.clone(), *coefficient));
                continue;
            };
            constant += part.constant * coefficient;
            terms.extend(part.terms.into_iter().map(|(atom, c)| (atom, c * coefficient)));
        }
        Index::from_terms(terms, constant)
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.show(&|var| var.to_string()))
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Index {
        Index { terms: Vec::new(), constant }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Index {
        Index { terms: vec![(atom, 1)], constant: 0 }
    }
}

impl From<Var> for Index {
    fn from(var: Var) -> Index {
        Atom::Var(var).into()
    }
}

impl<T: Into<Index>> Add<T> for Index {
    type Output = Index;
    fn add(mut self, other: T) -> Index {
        let other = other.into();
        self.constant += other.constant;
        if other.terms.is_empty() {
            return self;
        }
        if self.terms.is_empty() {
            return Index { constant: self.constant, ..other };
        }
        self.terms.extend(other.terms);
        Index::from_terms(self.terms, self.constant)
    }
}

impl<T: Into<Index>> Sub<T> for Index {
    type Output = Index;
    fn sub(self, other: T) -> Index {
        self.add(-other.into())
    }
}

impl Neg for Index {
    type Output = Index;
    fn neg(self) -> Index {
        self * -1
    }
}

impl Mul<i64> for Index {
    type Output = Index;
    fn mul(mut self, factor: i64) -> Index {
        if factor == 0 {
            return Index::default();
        }
        self.terms.iter_mut().for_each(|term| term.1 *= factor);
        self.constant *= factor;
        self
    }
}

impl Div<i64> for Index {
    type Output = Index;
    fn div(self, divisor: i64) -> Index {
        assert!(divisor > 0, "an index is divided by {divisor}");
        match self.as_constant() {
            Some(value) => value.div_euclid(divisor).into(),
            None if divisor == 1 => self,
            None => Atom::Div(Arc::new(self), divisor).into(),
        }
    }
}

impl Rem<i64> for Index {
    type Output = Index;
    fn rem(self, divisor: i64) -> Index {
        assert!(divisor > 0, "an index is divided by {divisor}");
        match self.as_constant() {
            Some(value) => value.rem_euclid(divisor).into(),
            None if divisor == 1 => Index::default(),
            None => Atom::Mod(Arc::new(self), divisor).into(),
        }
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

/// The quotient rounded up, for a positive `divisor`.
pub fn ceil_div(value: i64, divisor: i64) -> i64 {
    (value + divisor - 1).div_euclid(divisor)
}
