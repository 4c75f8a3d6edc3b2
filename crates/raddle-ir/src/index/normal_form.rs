//! The normal form of an index: a sum of `(x / a) % b * c`, with every division that the
//! variables' ranges settle taken out, and the digits of one number put back together.

use super::{Atom, Index, Ranges, gcd};

impl Index {
    /// An index with the same value wherever the variables lie in `ranges`. A variable with only
    /// one value is replaced by it, so loops of extent 1 make no difference.
    pub fn simplified(&self, ranges: &Ranges) -> Index {
        let sum = self.map_atoms(|atom| match atom {
            Atom::Var(var) => {
                let values = ranges.get(*var);
                (values.min == values.max && values.is_bounded()).then(|| values.min.into())
            }
            Atom::Div(inner, divisor) => Some(quotient(inner.simplified(ranges), *divisor, ranges)),
            Atom::Mod(inner, divisor) => {
                Some(remainder(inner.simplified(ranges), *divisor, ranges))
            }
            Atom::Product(a, b) => Some(a.simplified(ranges).times(&b.simplified(ranges))),
        });
        join_digits(sum, ranges)
    }

    /// `(high, low)` with `self == high * unit + low`, where `high` takes the terms that `unit`
    /// divides and the constant of `low` lies in `0..unit`.
    fn split_multiples(&self, unit: i64) -> (Index, Index) {
        let (mut high, low): (Vec<_>, _) =
            self.terms.iter().cloned().partition(|t| t.1 % unit == 0);
        high.iter_mut().for_each(|term| term.1 /= unit);
        (
            Index { terms: high, constant: self.constant.div_euclid(unit) },
            Index { terms: low, constant: self.constant.rem_euclid(unit) },
        )
    }
}

/// The quotient of `index` by `unit`, if it is the same throughout `ranges`.
fn fixed_quotient(index: &Index, unit: i64, ranges: &Ranges) -> Option<i64> {
    let bounds = index.bounds(ranges);
    let quotient = bounds.min.div_euclid(unit);
    (bounds.is_bounded() && quotient == bounds.max.div_euclid(unit)).then_some(quotient)
}

/// Writes `index` as `high * unit + low` with `0 <= low < unit`, for the largest `unit` above 1
/// that divides `divisor` and allows it.
fn low_digit(index: &Index, divisor: i64, ranges: &Ranges) -> Option<(Index, i64, Index)> {
    let mut coefficients: Vec<_> = index.terms.iter().map(|term| term.1.abs()).collect();
    coefficients.sort_by(|a, b| b.cmp(a));
    let mut unit = divisor;
    coefficients.into_iter().find_map(|coefficient| {
        unit = gcd(unit, coefficient);
        let (high, low) = (unit > 1 && unit < divisor).then(|| index.split_multiples(unit))?;
        let carry = fixed_quotient(&low, unit, ranges)?;
        Some((high + carry, unit, low - carry * unit))
    })
}

/// A term with coefficient 1 whose atom passes `test`, and the rest of the sum.
fn unit_term(index: &Index, test: impl Fn(&Atom) -> bool) -> Option<(&Atom, Index)> {
    let (atom, _) = index.terms.iter().find(|(atom, c)| *c == 1 && test(atom))?;
    Some((atom, index.clone() - atom.clone()))
}

fn quotient(index: Index, divisor: i64, ranges: &Ranges) -> Index {
    let (whole, rest) = index.split_multiples(divisor);
    if let Some(carry) = fixed_quotient(&rest, divisor, ranges) {
        return whole + carry;
    }
    if let Some((high, unit, _)) = low_digit(&rest, divisor, ranges) {
        return whole + quotient(high, divisor / unit, ranges);
    }
    if let Some((Atom::Div(inner, first), others)) =
        unit_term(&rest, |a| matches!(a, Atom::Div(..)))
        && let Some(both) = first.checked_mul(divisor).filter(|both| *both < 1 << 60)
    {
        let joined = join_digits((**inner).clone() + others * *first, ranges);
        return whole + quotient(joined, both, ranges);
    }
    if let Some(Atom::Mod(inner, modulus)) = rest.as_atom()
        && modulus % divisor == 0
    {
        let digits = quotient((**inner).clone(), divisor, ranges);
        return whole + remainder(digits, modulus / divisor, ranges);
    }
    whole + rest / divisor
}

fn remainder(index: Index, divisor: i64, ranges: &Ranges) -> Index {
    let (_, rest) = index.split_multiples(divisor);
    if let Some(carry) = fixed_quotient(&rest, divisor, ranges) {
        return rest - carry * divisor;
    }
    if let Some((high, unit, low)) = low_digit(&rest, divisor, ranges) {
        return remainder(high, divisor / unit, ranges) * unit + low;
    }
    let is_wider = |atom: &Atom| matches!(atom, Atom::Mod(_, modulus) if modulus % divisor == 0);
    if let Some((Atom::Mod(inner, _), others)) = unit_term(&rest, is_wider) {
        return remainder(join_digits((**inner).clone() + others, ranges), divisor, ranges);
    }
    rest % divisor
}

/// Turns `x / a * a + x % a` into `x`, and `x / a % b * a + x % a` into `x % (a * b)`.
fn join_digits(mut sum: Index, ranges: &Ranges) -> Index {
    // Each join removes an atom in all ordinary cases; the count bounds the others.
    for _ in 0..sum.size() {
        let Some(joined) = sum.terms.iter().find_map(|term| join_at(&sum, term, ranges)) else {
            break;
        };
        sum = joined;
    }
    sum
}

fn join_at(sum: &Index, (low, scale): &(Atom, i64), ranges: &Ranges) -> Option<Index> {
    let Atom::Mod(number, radix) = low else { return None };
    let high_scale = scale.checked_mul(*radix)?;
    let mut partners = sum
        .terms
        .iter()
        .filter(|(atom, c)| *c == high_scale && !matches!(atom, Atom::Var(_)))
        .peekable();
    partners.peek()?;
    let high = quotient((**number).clone(), *radix, ranges);
    partners.find_map(|(partner, _)| {
        let (digit, joined) = match partner {
            _ if high.terms.contains(&(partner.clone(), 1)) => (high.clone(), (**number).clone()),
            Atom::Mod(upper, count) => {
                // The upper digit may have taken in terms that the lower one dropped.
                let carried = (**upper).clone() - high.clone();
                if carried.size() >= upper.size() {
                    return None;
                }
                let whole = (**number).clone() + carried * *radix;
                (partner.clone().into(), remainder(whole, radix.checked_mul(*count)?, ranges))
            }
            _ => return None,
        };
        let result = sum.clone() + (joined - digit * *radix - low.clone()) * *scale;
        (result.size() < sum.size()).then_some(result)
    })
}
