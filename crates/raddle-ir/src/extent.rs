//! The length of an axis, as an expression of named dimensions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::limits::MAX_COEFFICIENT;
use crate::{Index, Ranges, Size};

/// A sum of products of named dimensions and floor divisions, together with the value that it
/// has under the program's binding of those dimensions. Equal polynomials compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Extent {
    /// The largest, if it is dynamic.
    value: i64,
    /// Its value as a function of the sizes that are known only at run time, if it has any.
    dynamic: Option<Index>,
    /// Each product's sorted factors, and its coefficient. The empty product is the constant.
    terms: BTreeMap<Vec<Factor>, i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Factor {
    Named(Arc<str>),
    Quotient(Arc<(Extent, Extent)>),
}

/// Past this many factors an extent keeps only its value, so that arithmetic stays cheap.
const MAX_FACTORS: usize = 64;
/// A dynamic one has no value to keep, and is refused.
const MAX_DYNAMIC_FACTORS: usize = 2048;

impl Extent {
    /// The dimension `name`, bound to `value`.
    pub fn named(name: &str, value: i64) -> Extent {
        Extent { value, dynamic: None, terms: [(vec![Factor::Named(name.into())], 1)].into() }
    }

    pub fn of_size(size: &Size) -> Extent {
        Extent { dynamic: Some(size.var.into()), ..Extent::named(&size.name, size.most) }
    }

    /// Its value or, if it is dynamic, the largest that it can have.
    pub fn get(&self) -> i64 {
        self.value
    }

    /// Whether it depends on a size that is known only at run time.
    pub fn is_dynamic(&self) -> bool {
        self.dynamic.is_some()
    }

    /// Its value in any run.
    pub fn index(&self) -> Index {
        self.dynamic.clone().unwrap_or_else(|| self.value.into())
    }

    /// Whether the two have the same value in every run.
    pub fn equals(&self, other: &Extent) -> bool {
        match (self.is_dynamic(), other.is_dynamic()) {
            (true, true) => self.terms == other.terms || self.dynamic == other.dynamic,
            (a, b) => a == b && self.value == other.value,
        }
    }

    /// Gives its sizes other variables, or values.
    pub(crate) fn change(&mut self, change: impl Fn(&Index) -> Index) {
        match self.dynamic.as_ref().map(change) {
            Some(index) if index.is_dynamic() => {
                (self.value, self.dynamic) = (index.bounds(&Ranges::default()).max, Some(index))
            }
            Some(index) => *self = index.offset().into(),
            None => {}
        }
    }

    /// 1 in a run where it is 0. It must be dynamic, and not negative.
    pub fn at_least_one(&self) -> Extent {
        let (most, own) = (self.value.max(1), self.index());
        let mut room = self.clone();
        room.terms.values_mut().for_each(|coefficient| *coefficient = -*coefficient);
        *room.terms.entry(Vec::new()).or_default() += most;
        room.dynamic = Some(-own.clone() + most);
        let mut terms = self.terms.clone();
        terms.insert(vec![Factor::Quotient(Arc::new((room, most.into())))], 1);
        let index = (own.clone() + -own / most + 1).simplified(&Ranges::default());
        Extent { value: index.bounds(&Ranges::default()).max, dynamic: Some(index), terms }
    }

    /// Its value or, if it is dynamic, its expression.
    pub fn show_value(&self) -> String {
        if self.is_dynamic() { self.to_string() } else { self.value.to_string() }
    }

    /// Makes it the `result` of `operands`, where one of those is dynamic.
    fn combined(
        self,
        operands: [&Extent; 2],
        result: impl Fn(Index, Index) -> Index,
    ) -> Option<Self> {
        if !operands.iter().any(|each| each.is_dynamic()) {
            return Some(if self.factor_count() > MAX_FACTORS { self.value.into() } else { self });
        }
        let [a, b] = operands.map(Extent::index);
        let largest = |index: &Index| {
            let bounds = index.bounds(&Ranges::default());
            bounds.max.max(bounds.min.saturating_neg())
        };
        if largest(&a).saturating_mul(largest(&b)) > MAX_COEFFICIENT << 16 {
            return None;
        }
        let index = result(a, b).simplified(&Ranges::default());
        let value = index.bounds(&Ranges::default()).max;
        let is_small =
            self.factor_count() <= MAX_DYNAMIC_FACTORS && index.checked_scale(1).is_some();
        is_small.then(|| match index.is_dynamic() && !self.is_fixed() {
            true => Extent { value, dynamic: Some(index), ..self },
            false if index.is_dynamic() => self.terms.values().sum::<i64>().into(),
            false => value.into(),
        })
    }

    /// Whether it depends on no named dimension.
    pub fn is_fixed(&self) -> bool {
        self.terms.keys().all(Vec::is_empty)
    }

    pub fn checked_add(&self, other: &Extent) -> Option<Extent> {
        let terms = self.terms.iter().chain(&other.terms).map(|(f, &c)| Some((f.clone(), c)));
        Extent::collect(self.value.checked_add(other.value)?, terms)?
            .combined([self, other], |a, b| a + b)
    }

    pub fn checked_sub(&self, other: &Extent) -> Option<Extent> {
        self.checked_add(&other.checked_mul(&Extent::from(-1))?)
    }

    pub fn checked_mul(&self, other: &Extent) -> Option<Extent> {
        let products = self.terms.iter().flat_map(|(left, a)| {
            other.terms.iter().map(move |(right, b)| {
                let mut factors = [&left[..], right].concat();
                factors.sort();
                Some((factors, a.checked_mul(*b)?))
            })
        });
        Extent::collect(self.value.checked_mul(other.value)?, products)?
            .combined([self, other], |a, b| a.times(&b))
    }

    /// Floor division by a positive `divisor` that is not dynamic.
    pub fn checked_div(&self, divisor: &Extent) -> Option<Extent> {
        let value = (divisor.value > 0 && !divisor.is_dynamic())
            .then(|| self.value.div_euclid(divisor.value))?;
        if self.is_fixed() && divisor.is_fixed() && !self.is_dynamic() {
            return Some(value.into());
        }
        if let Some(flat) = self.nested_quotient(divisor) {
            return Some(flat);
        }
        let quotient = self.exact_quotient(divisor, value).or_else(|| {
            let quotient = Factor::Quotient(Arc::new((self.clone(), divisor.clone())));
            Extent::collect(value, [Some((vec![quotient], 1))].into_iter())
        });
        quotient?.combined([self, divisor], |a, _| a / divisor.value)
    }

    /// `(a / b + c) / d` as `(a + b * c) / (b * d)`, so that a chain of strides has one spelling.
    fn nested_quotient(&self, divisor: &Extent) -> Option<Extent> {
        let mut terms = self.terms.iter().filter(|term| !term.0.is_empty() && self.is_dynamic());
        let ((factors, 1), None) = (terms.next()?, terms.next()) else { return None };
        let [Factor::Quotient(pair)] = &factors[..] else { return None };
        let rest = Extent::from(self.terms.get(&Vec::new()).copied().unwrap_or(0));
        pair.0.checked_add(&pair.1.checked_mul(&rest)?)?.checked_div(&pair.1.checked_mul(divisor)?)
    }

    /// The quotient by a product of `sizes` that divides each of its terms.
    pub fn without_factor(&self, divisor: &Extent, sizes: &[Size]) -> Option<Extent> {
        let times = |product: Extent, factor: &Factor| {
            product.checked_mul(&match factor {
                Factor::Named(name) => {
                    Extent::of_size(sizes.iter().find(|own| own.name == **name)?)
                }
                Factor::Quotient(pair) => pair.0.checked_div(&pair.1)?,
            })
        };
        let quotient = self.exact_quotient(divisor, 0)?;
        quotient.terms.iter().try_fold(Extent::from(0), |sum, (factors, &coefficient)| {
            sum.checked_add(&factors.iter().try_fold(coefficient.into(), times)?)
        })
    }

    fn exact_quotient(&self, divisor: &Extent, value: i64) -> Option<Extent> {
        let (removed, &scale) = divisor.terms.first_key_value()?;
        let terms = self.terms.iter().map(|(factors, &coefficient)| {
            let mut rest = factors.clone();
            for factor in removed {
                rest.remove(rest.iter().position(|each| each == factor)?);
            }
            (coefficient.checked_rem(scale)? == 0).then(|| (rest, coefficient / scale))
        });
        (divisor.terms.len() == 1).then(|| Extent::collect(value, terms))?
    }

    fn collect(
        value: i64,
        parts: impl Iterator<Item = Option<(Vec<Factor>, i64)>>,
    ) -> Option<Extent> {
        let mut terms = BTreeMap::<Vec<Factor>, i64>::new();
        for part in parts {
            let (factors, coefficient) = part?;
            let sum = terms.entry(factors).or_default();
            *sum = sum.checked_add(coefficient)?;
        }
        terms.retain(|_, coefficient| *coefficient != 0);
        Some(Extent { value, dynamic: None, terms })
    }

    /// How long its expression is.
    pub fn factor_count(&self) -> usize {
        let count = |factor: &Factor| match factor {
            Factor::Named(_) => 1,
            Factor::Quotient(pair) => 1 + pair.0.factor_count() + pair.1.factor_count(),
        };
        self.terms.keys().flatten().map(count).sum()
    }
}

impl From<i64> for Extent {
    fn from(value: i64) -> Extent {
        Extent {
            value,
            dynamic: None,
            terms: (value != 0).then(|| (Vec::new(), value)).into_iter().collect(),
        }
    }
}

impl From<&Extent> for Extent {
    fn from(extent: &Extent) -> Extent {
        extent.clone()
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_fixed() {
            return write!(f, "{}", self.value);
        }
        let products = self.terms.iter().rev().map(|(factors, &coefficient)| {
            let names = factors.iter().map(|factor| match factor {
                Factor::Named(name) => name.to_string(),
                Factor::Quotient(pair) => format!("(({}) / ({}))", pair.0, pair.1),
            });
            let scale = (coefficient != 1 || factors.is_empty()).then(|| coefficient.to_string());
            scale.into_iter().chain(names).collect::<Vec<_>>().join(" * ")
        });
        f.write_str(&products.collect::<Vec<_>>().join(" + ").replace("+ -", "- "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshape_recovers_the_named_dimension() {
        let (batch, sequence) = (Extent::named("batch", 2), Extent::named("sequence", 7));
        let total = batch.checked_mul(&sequence).unwrap().checked_mul(&384.into()).unwrap();
        let rest = batch.checked_mul(&384.into()).unwrap();
        assert_eq!(total.checked_div(&rest), Some(sequence));
    }

    #[test]
    fn an_inexact_division_stays_an_expression() {
        let padded = Extent::named("H", 224).checked_sub(&1.into()).unwrap();
        let output = padded.checked_div(&2.into()).unwrap().checked_add(&1.into()).unwrap();
        assert_eq!((output.get(), output.to_string().as_str()), (112, "((H - 1) / (2)) + 1"));
    }

    #[test]
    fn overflow_is_reported() {
        assert_eq!(Extent::named("N", 1 << 40).checked_mul(&(1 << 40).into()), None);
    }
}
