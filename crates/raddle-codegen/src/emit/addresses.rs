//! Indices and pointers, each part computed in the outermost loop that fixes it.

use raddle_ir::{Atom, Condition, Index, Var};

use super::Printer;
use super::operations::{name, type_name};
use crate::low::{MemoryId, Place, Type, Value};

#[derive(PartialEq, Eq, Hash)]
pub enum Hoisted {
    Atom(Atom),
    Pointer(MemoryId, Index),
}

impl Printer<'_> {
    /// The innermost scope that binds one of the atom's variables, or the outermost if all are
    /// sizes. A value has none.
    fn depth(&self, atom: &Atom) -> Option<usize> {
        let binds = |scope: &super::Scope| atom.any_var(&mut |var| scope.vars.contains(&var));
        let uses_value = atom.any_var(&mut |var| Value::of_var(var).is_some());
        (!uses_value).then(|| self.scopes.iter().rposition(binds).unwrap_or(0))
    }

    fn hoist(
        &mut self,
        depth: usize,
        key: Hoisted,
        declared: &str,
        text: impl FnOnce(&mut Self) -> String,
    ) -> String {
        if let Some(known) = self.scopes[depth].hoisted.get(&key) {
            return known.clone();
        }
        let text = text(self);
        let name = format!(
            "{}{}",
            if matches!(key, Hoisted::Atom(_)) { 't' } else { 'p' },
            self.temporaries
        );
        self.temporaries += 1;
        self.scopes[depth].definitions.push(format!("{declared}const {name} = {text};"));
        self.scopes[depth].hoisted.insert(key, name.clone());
        name
    }

    fn var(&mut self, var: Var) -> String {
        if let Some(position) = var.as_size() {
            let key = Hoisted::Atom(Atom::Var(var));
            return self.hoist(0, key, "i64 ", |_| format!("call->sizes[{position}]"));
        }
        Value::of_var(var).map_or_else(|| self.loop_names[&var].clone(), name)
    }

    fn atom(&mut self, atom: &Atom) -> String {
        let (number, divisor, symbol, function) = match atom {
            Atom::Var(var) => return self.var(*var),
            Atom::Product(a, b) => return format!("({}) * ({})", self.index(a), self.index(b)),
            Atom::Div(number, divisor) => (number, divisor, '/', "raddle_div"),
            Atom::Mod(number, divisor) => (number, divisor, '%', "raddle_mod"),
        };
        let text = |this: &mut Self| match number.bounds(&this.ranges).min >= 0 {
            true => format!("(i64)((u64)({}) {symbol} {divisor})", this.index(number)),
            false => format!("{function}({}, {divisor})", this.index(number)),
        };
        match self.depth(atom) {
            Some(depth) => self.hoist(depth, Hoisted::Atom(atom.clone()), "i64 ", text),
            None => text(self),
        }
    }

    pub(super) fn index(&mut self, index: &Index) -> String {
        if self.is_cuda() {
            return self.cuda_index(index);
        }
        let mut terms = index.terms().to_vec();
        terms.sort_by_key(|(atom, _)| self.depth(atom).unwrap_or(usize::MAX));
        let term = |(atom, coefficient): &(Atom, i64)| match coefficient {
            1 => self.atom(atom),
            _ => format!("{} * {coefficient}", self.atom(atom)),
        };
        let mut parts: Vec<_> = terms.iter().map(term).collect();
        parts.extend((index.offset() != 0 || parts.is_empty()).then(|| index.offset().to_string()));
        parts.join(" + ").replace("+ -", "- ")
    }

    pub(super) fn test(&mut self, conditions: &[Condition]) -> String {
        let test = |condition: &Condition| {
            let (sum, offset) = (condition.0.without_offset(), condition.0.offset());
            match sum.terms().iter().all(|term| term.1 < 0) {
                true => format!("{} <= {offset}", self.index(&-sum)),
                false => format!("{} >= {}", self.index(&sum), -offset),
            }
        };
        conditions.iter().map(test).collect::<Vec<_>>().join(" && ")
    }

    /// A chain of pointers, each the last plus what one more loop adds, and then a constant.
    pub(super) fn pointer(&mut self, id: MemoryId, address: &Index) -> String {
        let memory = &self.function.memories[id.0];
        let declared = format!("{} *", type_name(Type::scalar(memory.dtype)));
        let turns = if let Place::Argument(n) = &memory.place { n.terms() } else { &[] };
        let first = turns.iter().filter_map(|term| self.depth(&term.0)).max().unwrap_or(0);
        let start = |this: &mut Self| match &memory.place {
            Place::Argument(n) => format!("call->buffers[{}]", this.index(n)),
            Place::Caller(offset) => {
                format!("({declared})(call->scratch + {})", this.index(offset))
            }
            Place::Private(offset) => {
                let offset = this.index(offset);
                format!("({declared})({} + {offset})", this.scratch)
            }
            Place::Block(_) | Place::Local => unreachable!("a GPU's cells have no pointers"),
        };
        let mut reached = Index::default();
        let mut pointer =
            self.hoist(first, Hoisted::Pointer(id, reached.clone()), &declared, start);
        for depth in first..self.scopes.len() {
            let is_due = |atom| self.depth(atom).map(|own| own.max(first)) == Some(depth);
            let step = Index::from_terms(
                address.terms().iter().filter(|term| is_due(&term.0)).cloned(),
                0,
            );
            if !step.terms().is_empty() {
                reached = reached + step.clone();
                pointer =
                    self.hoist(depth, Hoisted::Pointer(id, reached.clone()), &declared, |this| {
                        format!("{pointer} + ({})", this.index(&step))
                    });
            }
        }
        match address.clone() - reached {
            rest if rest == Index::default() => pointer,
            rest if rest.as_constant().is_some() => format!("{pointer} + {}", rest.offset()),
            rest => format!("{pointer} + ({})", self.index(&rest)),
        }
    }
}
