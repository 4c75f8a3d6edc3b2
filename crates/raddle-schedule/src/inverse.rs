//! Undoes splits and fuses: from the values of some indices, the values of their variables.
//!
//! The answer is a guess that is right for anything made by splitting and fusing. Whoever relies
//! on it proves it, by putting it back into the indices.

use raddle_ir::{Atom, Index, Ranges, Var};
use rustc_hash::FxHashMap;

/// Values of `unknowns` that make each of `indices` equal to its target. Other variables count as
/// given. An unknown that the indices do not settle is left out. `ranges` is that of `indices`.
pub fn invert(
    indices: &[Index],
    targets: &[Index],
    unknowns: &[Var],
    ranges: &Ranges,
) -> FxHashMap<Var, Index> {
    let mut solver = Solver { unknowns, ranges, values: FxHashMap::default(), digits: Vec::new() };
    indices.iter().zip(targets).for_each(|(index, target)| solver.equate(index, target.clone()));
    while solver.join_digits(false) || solver.join_digits(true) {}
    solver.values
}

struct Solver<'a> {
    unknowns: &'a [Var],
    ranges: &'a Ranges,
    values: FxHashMap<Var, Index>,
    digits: Vec<Digit>,
}

/// A quotient or a remainder whose value is known.
struct Digit {
    atom: Atom,
    normal_form: Index,
    value: Index,
    used: bool,
}

impl Solver<'_> {
    /// Reads the terms of `index` as the digits of a mixed-radix number, largest first.
    fn equate(&mut self, index: &Index, value: Index) {
        let is_unsolved = |var| self.unknowns.contains(&var) && !self.values.contains_key(&var);
        let (unsolved, given) = index.partition(is_unsolved);
        let mut rest = value - given.substitute(&|var| self.values.get(&var).cloned());
        let mut terms = Vec::new();
        for (atom, coefficient) in unsolved.terms() {
            let bounds = atom.bounds(self.ranges);
            if bounds.count() == 1 {
                rest = rest - bounds.min * coefficient;
                self.learn(atom, bounds.min.into());
            } else {
                // A digit that counts down is read from its top.
                let top = (*coefficient < 0).then_some(bounds.max);
                rest = rest - top.unwrap_or(0) * coefficient;
                terms.push((atom, coefficient.abs(), top));
            }
        }
        terms.sort_by_key(|&(_, weight, _)| std::cmp::Reverse(weight));
        for (atom, weight, top) in terms {
            let digit = rest.clone() / weight;
            rest = rest % weight;
            self.learn(atom, top.map_or(digit.clone(), |top| Index::from(top) - digit));
        }
    }

    fn learn(&mut self, atom: &Atom, value: Index) {
        match atom {
            Atom::Var(var) => _ = self.values.entry(*var).or_insert(value),
            _ if self.digits.iter().any(|digit| digit.atom == *atom) => {}
            _ => {
                let normal_form = Index::from(atom.clone()).simplified(self.ranges);
                self.digits.push(Digit { atom: atom.clone(), normal_form, value, used: false });
            }
        }
    }

    /// The value of a quotient or remainder, and the digit that gave it.
    fn lookup(&self, wanted: &Index) -> Option<(Index, Option<usize>)> {
        let normal_form = wanted.simplified(self.ranges);
        let same = self.digits.iter().position(|digit| Some(&digit.atom) == wanted.as_atom());
        if same.is_none() && !normal_form.any_var(|var| self.unknowns.contains(&var)) {
            return Some((normal_form, None));
        }
        let found =
            same.or_else(|| self.digits.iter().position(|digit| digit.normal_form == normal_form))?;
        Some((self.digits[found].value.clone(), Some(found)))
    }

    /// Puts one number together from its quotient and remainder. With `guess`, a missing one takes
    /// its least value.
    fn join_digits(&mut self, guess: bool) -> bool {
        for position in (0..self.digits.len()).filter(|&n| !self.digits[n].used) {
            let (Atom::Div(number, radix) | Atom::Mod(number, radix)) =
                self.digits[position].atom.clone()
            else {
                unreachable!("variables are kept apart")
            };
            let part = |wanted: Index| {
                let least = || guess.then(|| (wanted.bounds(self.ranges).min.into(), None));
                self.lookup(&wanted).or_else(least)
            };
            let (Some(high), Some(low)) =
                (part((*number).clone() / radix), part((*number).clone() % radix))
            else {
                continue;
            };
            // A digit that matched only in normal form may still belong to another number.
            for each in [Some(position), high.1, low.1].into_iter().flatten() {
                let digit = &mut self.digits[each];
                digit.used |= matches!(&digit.atom, Atom::Div(n, r) | Atom::Mod(n, r) if *n == number && *r == radix);
            }
            self.equate(&number, high.0 * radix + low.0);
            return true;
        }
        false
    }
}
