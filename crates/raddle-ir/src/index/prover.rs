//! Proofs about indices. Intervals settle most questions; the rest go to integer elimination.

use rustc_hash::FxHashMap;

use super::omega::{Row, System};
use super::{Atom, Condition, Index, Ranges, Var};

/// What is known at one place of a program. Every answer is "proved" or "not proved".
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub ranges: Ranges,
    conditions: Vec<Condition>,
    contradictory: bool,
}

impl Facts {
    pub fn new(ranges: Ranges) -> Facts {
        Facts { ranges, conditions: Vec::new(), contradictory: false }
    }

    pub fn assume(&mut self, condition: &Condition) {
        let condition = condition.simplified(&self.ranges);
        match condition.decide(&self.ranges) {
            Some(holds) => self.contradictory |= !holds,
            None if self.conditions.contains(&condition) => {}
            None => self.conditions.push(condition),
        }
    }

    pub fn assuming<'a>(&self, conditions: impl IntoIterator<Item = &'a Condition>) -> Facts {
        let mut facts = self.clone();
        conditions.into_iter().for_each(|condition| facts.assume(condition));
        facts
    }

    pub fn proves(&self, goal: &Condition) -> bool {
        let goal = goal.simplified(&self.ranges);
        let implies = |known: &Condition| {
            known.0.terms() == goal.0.terms() && known.0.offset() <= goal.0.offset()
        };
        // A program's guards are many, and few proofs need them.
        let without_guards = || {
            let mut rest = self.conditions.clone();
            rest.retain(|known| known.0.any_var(|var| !var.is_size()));
            rest.len() < self.conditions.len() && self.refutes(vec![goal.negated()], &mut rest)
        };
        self.contradictory
            || goal.decide(&self.ranges) == Some(true)
            || self.conditions.iter().any(implies)
            || without_guards()
            || self.refutes(vec![goal.negated()], &mut self.conditions.clone())
    }

    /// Whether no values of the variables satisfy the facts.
    pub fn is_impossible(&self) -> bool {
        let mut rest = self.conditions.clone();
        while let Some(seed) = rest.pop() {
            if self.refutes(vec![seed], &mut rest) {
                return true;
            }
        }
        self.contradictory
    }

    /// Whether `group` cannot hold, together with the part of `rest` that shares variables with it.
    fn refutes(&self, mut group: Vec<Condition>, rest: &mut Vec<Condition>) -> bool {
        let mut vars: Vec<Var> = group.iter().flat_map(|condition| condition.0.vars()).collect();
        while let Some(linked) = rest.iter().position(|c| c.0.any_var(|var| vars.contains(&var))) {
            let condition = rest.swap_remove(linked);
            vars.extend(condition.0.vars());
            group.push(condition);
        }
        let mut linear =
            Linearizer { ranges: &self.ranges, columns: <_>::default(), system: <_>::default() };
        for condition in &group {
            let row = linear.row(&condition.0);
            linear.system.inequalities.push(row);
        }
        linear.system.has_no_solution()
    }
}

/// Gives each variable and each quotient a column, so that conditions become linear.
struct Linearizer<'a> {
    ranges: &'a Ranges,
    columns: FxHashMap<Atom, usize>,
    system: System,
}

impl Linearizer<'_> {
    fn row(&mut self, index: &Index) -> Row {
        index.terms().iter().fold(Row::constant(index.offset()), |sum, (atom, coefficient)| {
            sum.plus(&self.atom(atom), (*coefficient).into())
        })
    }

    fn atom(&mut self, atom: &Atom) -> Row {
        if let Atom::Mod(inner, divisor) = atom {
            let quotient = self.atom(&Atom::Div(inner.clone(), *divisor));
            return self.row(inner).plus(&quotient, (-divisor).into());
        }
        if let Some(&column) = self.columns.get(atom) {
            return Row::variable(column);
        }
        let value = Row::variable(self.columns.len());
        self.columns.insert(atom.clone(), self.columns.len());
        if let Atom::Div(inner, divisor) = atom {
            let remainder = self.row(inner).plus(&value, (-divisor).into());
            self.bound(&remainder, 0, divisor - 1);
        }
        let range = atom.bounds(self.ranges);
        if range.is_bounded() {
            self.bound(&value, range.min, range.max);
        }
        value
    }

    fn bound(&mut self, value: &Row, min: i64, max: i64) {
        let rows = [Row::constant(-min).plus(value, 1), Row::constant(max).plus(value, -1)];
        self.system.inequalities.extend(rows);
    }
}
