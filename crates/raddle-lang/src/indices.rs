//! Arithmetic on positions: the terms that depend on no data.

use raddle_ir::limits::MAX_COEFFICIENT;
use raddle_ir::{Flag, Index, Subscript, TensorId, Var, message};
use raddle_schedule::did_you_mean;

use super::stages::Scope;
use super::syntax::{Form, Term};

/// Terms in one index, nested ones included. Proofs about it get slow long before memory ends.
const MAX_INDEX_SIZE: usize = 128;

impl Scope<'_, '_> {
    /// Whether it is made only of indices, dimensions and whole numbers.
    pub fn is_position(&self, term: &Term) -> bool {
        !term.any(&|term| match term.form {
            Form::Name(name) => {
                !self.indices.contains(&name) && self.dimensions.get(name).is_none()
            }
            Form::Integer(_) | Form::Prefix("-", _) => false,
            Form::Infix(symbol, _) => !matches!(symbol, "+" | "-" | "*" | "/" | "%"),
            _ => true,
        })
    }

    /// Whether it is a position that changes from one element to the next.
    pub fn is_varying_position(&self, term: &Term) -> bool {
        let is_index =
            |term: &Term| term.as_name().is_some_and(|name| self.indices.contains(&name));
        self.is_position(term) && term.any(&is_index)
    }

    /// Of a term that [`Self::is_position`].
    pub fn index(&mut self, term: &Term) -> Option<Index> {
        let index = match &term.form {
            Form::Integer(value) => i64::try_from(*value).ok().map(Index::from),
            Form::Name(name) => match self.indices.iter().position(|index| index == name) {
                Some(position) => Some(Index::axis(position)),
                None => Some(self.dimensions.get(name)??.index()),
            },
            Form::Infix(symbol, operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.index(operand));
                let (a, b) = (a?, b?);
                let as_data = match a.is_dynamic() || b.is_dynamic() {
                    true => message!(
                        "a dimension is a constant once `{}` gives it one size",
                        Flag::Bare("dim")
                    ),
                    false => "`i64(i)` turns an index into a value, which has no such limit".into(),
                };
                match (*symbol, a.as_constant(), b.as_constant()) {
                    ("+", ..) => Some(a + b),
                    ("-", ..) => Some(a - b),
                    ("*", _, Some(factor)) => a.checked_scale(factor),
                    ("*", Some(factor), _) => b.checked_scale(factor),
                    ("/", _, Some(divisor @ 1..)) => Some(a / divisor),
                    ("%", _, Some(divisor @ 1..)) => Some(a % divisor),
                    ("*", ..) => {
                        return self.advise(
                            &term.span,
                            "indices multiply only by constants",
                            as_data,
                        );
                    }
                    _ => {
                        let message = "an index is divided only by a positive constant";
                        return self.advise(&operands[1].span, message, as_data);
                    }
                }
            }
            form => Some(-self.index(form.operands().first()?)?),
        };
        match index.and_then(|index| index.checked_scale(1)) {
            Some(index) if index.size() <= MAX_INDEX_SIZE => Some(index),
            Some(_) => {
                self.fail(&term.span, format!("an index has at most {MAX_INDEX_SIZE} terms"))
            }
            None => {
                let limit = MAX_COEFFICIENT.ilog2();
                self.fail(&term.span, format!("the numbers in an index must stay within 2^{limit}"))
            }
        }
    }

    pub fn subscript(&mut self, tensor: TensorId, at: usize, term: &Term) -> Option<Subscript> {
        if self.is_position(term) {
            let index = self.index(term)?;
            let shown = index.show(&|var: Var| match var.as_size() {
                Some(size) => self.graph.sizes[size].name.clone(),
                None => self.indices[var.expect_axis()].to_owned(),
            });
            self.subscripts.push((tensor, at, shown, term.span.clone()));
            return Some(index.into());
        }
        let position = self.value_alone(term)?;
        if !position.dtype().is_integer() {
            let message =
                format!("a subscript must be an integer, but this is {}", position.dtype());
            return self.advise(&term.span, message, "convert it with `i64(...)`");
        }
        Some(Subscript::Lookup { position: position.cast(raddle_ir::DType::I64), wraps: false })
    }

    pub fn unknown_name<T>(&mut self, name: &str, term: &Term) -> Option<T> {
        if self.errors.is_full() {
            return None;
        }
        let near = did_you_mean(name, self.indices.iter().copied().chain(self.dimensions.names()));
        let help =
            format!("{near}\nan index is declared before the `=`, or by a reducer: `sum({name})`");
        self.advise(&term.span, format!("unknown index `{name}`"), &help)
    }
}
