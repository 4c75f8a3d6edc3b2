//! `if`: comparisons of positions become guards, which the proof of bounds can use.

use raddle_ir::limits::MAX_EXPRESSION_DEPTH;
use raddle_ir::{Condition, DType, Expr};

use super::parser::too_deep;
use super::stages::Scope;
use super::syntax::{Form, Term, is_comparison};

/// Conditions in one guard. More are nested, and so meet the limit on depth.
const MAX_GUARD: usize = 64;

#[derive(Clone)]
pub enum Test {
    /// All the conditions hold, or with `false` not all do.
    Guard(Vec<Condition>, bool),
    Data(Expr),
    Not(Box<Test>),
    Both(Box<[Test; 2]>),
}

impl Test {
    fn negated(self) -> Test {
        match self {
            Test::Guard(conditions, true) if conditions.len() == 1 => {
                Test::Guard(vec![conditions[0].negated()], true)
            }
            Test::Guard(conditions, holds) => Test::Guard(conditions, !holds),
            Test::Not(inner) => *inner,
            other => Test::Not(Box::new(other)),
        }
    }

    pub fn and(self, other: Test) -> Test {
        match (self, other) {
            (Test::Guard(first, true), Test::Guard(second, true))
                if first.len() + second.len() <= MAX_GUARD =>
            {
                Test::Guard([first, second].concat(), true)
            }
            // The guard goes first, so that it also covers the loads of the other test.
            (data @ Test::Data(_), other) => Test::Both(Box::new([other, data])),
            (first, second) => Test::Both(Box::new([first, second])),
        }
    }

    /// `None` if the result is nested too deep.
    pub fn choose(self, then: Expr, otherwise: Expr) -> Option<Expr> {
        let chosen = match self {
            Test::Guard(conditions, true) => Expr::when(conditions, then, otherwise),
            Test::Guard(conditions, false) => Expr::when(conditions, otherwise, then),
            Test::Data(condition) => Expr::select(condition, then, otherwise),
            Test::Not(inner) => inner.choose(otherwise, then)?,
            Test::Both(tests) => {
                let [first, second] = *tests;
                first.choose(second.choose(then, otherwise.clone())?, otherwise)?
            }
        };
        (chosen.depth() <= MAX_EXPRESSION_DEPTH).then_some(chosen)
    }
}

impl<'a> Scope<'a, '_> {
    pub fn choice(
        &mut self,
        [test, then, otherwise]: &[Term<'a>; 3],
        dtype: DType,
    ) -> Option<Expr> {
        let holds = self.test(test);
        let then = self.given(holds.clone(), |this| this.value(then, dtype));
        let otherwise =
            self.given(holds.clone().map(Test::negated), |this| this.value(otherwise, dtype));
        let chosen = holds?.choose(then?, otherwise?);
        self.errors.keep(chosen.ok_or_else(|| too_deep(&test.span)))
    }

    /// Does `work` in a place where `test` holds.
    pub fn given<T>(&mut self, test: Option<Test>, work: impl FnOnce(&mut Self) -> T) -> T {
        let depth = self.path.len();
        self.path.extend(test);
        let result = work(self);
        self.path.truncate(depth);
        result
    }

    fn has_guard(&self, term: &Term) -> bool {
        match &term.form {
            Form::Prefix("not", _) | Form::Infix("and" | "or", _) => {
                term.form.operands().iter().any(|operand| self.has_guard(operand))
            }
            Form::Infix(symbol, operands) if is_comparison(symbol) => {
                operands.iter().all(|operand| self.is_position(operand))
            }
            _ => false,
        }
    }

    pub fn test(&mut self, term: &Term<'a>) -> Option<Test> {
        match &term.form {
            Form::Prefix(_, inner) if self.has_guard(term) => Some(self.test(inner)?.negated()),
            Form::Infix(symbol @ ("and" | "or"), operands) if self.has_guard(term) => {
                let a = self.test(&operands[0]);
                let reached =
                    a.clone().map(|own| if *symbol == "and" { own } else { own.negated() });
                let b = self.given(reached, |this| this.test(&operands[1]));
                Some(if *symbol == "and" {
                    a?.and(b?)
                } else {
                    a?.negated().and(b?.negated()).negated()
                })
            }
            Form::Infix(symbol, operands) if self.has_guard(term) => {
                let [a, b] = operands.each_ref().map(|operand| self.index(operand));
                let conditions = match *symbol {
                    "<" => vec![Condition::less(a?, b?)],
                    ">" => vec![Condition::less(b?, a?)],
                    ">=" => vec![Condition::at_least(a?, b?)],
                    "<=" => vec![Condition::at_least(b?, a?)],
                    _ => Condition::equal(a?, b?).to_vec(),
                };
                Some(Test::Guard(conditions, *symbol != "!="))
            }
            _ => self.value(term, DType::Bool).map(Test::Data),
        }
    }
}
