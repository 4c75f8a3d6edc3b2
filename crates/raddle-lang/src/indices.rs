//! Arithmetic on positions: the terms that depend on no data.

use raddle_ir::limits::MAX_COEFFICIENT;
use raddle_ir::{
    Condition, DType, Expr, ExprKind, Flag, Index, Ranges, Subscript, TensorId, Var, message,
};
use raddle_schedule::did_you_mean;

use super::stages::{Local, Scope};
use super::syntax::{Form, Name, Term};

/// Terms in one index, nested ones included. Proofs about it get slow long before memory ends.
const MAX_INDEX_SIZE: usize = 128;

/// The cases that `min` and `max` may make of one read. Past them it is a lookup.
const MAX_CASES: u32 = 729;

impl<'a> Scope<'a, '_> {
    /// Whether it is made only of indices, dimensions and whole numbers.
    pub fn is_position(&self, term: &Term) -> bool {
        !term.any(&|term| match term.form {
            Form::Name(name) => self
                .local(name)
                .map_or(self.dimensions.get(name).is_none(), |own| own.value.is_err()),
            Form::Integer(_) | Form::Prefix("-", _) => false,
            Form::Infix(symbol, _) => !matches!(symbol, "+" | "-" | "*" | "/" | "%"),
            _ => true,
        })
    }

    /// Whether it is a position that changes from one element to the next.
    pub fn is_varying_position(&self, term: &Term) -> bool {
        let is_index = |term: &Term| term.as_name().is_some_and(|name| self.local(name).is_some());
        self.is_position(term) && term.any(&is_index)
    }

    /// Of a term that [`Self::is_position`].
    pub fn index(&mut self, term: &Term) -> Option<Index> {
        let index = match &term.form {
            Form::Integer(value) => i64::try_from(*value).ok().map(Index::from),
            Form::Name(name) => match self.local(name) {
                Some(own) => own.value.clone().ok(),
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

    /// What is known of the indices so far.
    pub fn ranges(&self) -> Ranges {
        let known =
            |(axis, own): (usize, &Local)| Some((Var::axis(axis), own.extent.as_ref()?.get()));
        self.indices.iter().enumerate().filter_map(known).collect()
    }

    /// Into how many cases `min` and `max` may divide a position, if it is one but for those.
    fn count_cases(&self, term: &Term) -> Option<u32> {
        let mut counts = term.form.operands().into_iter().map(|each| self.count_cases(each));
        let (all, count) = (
            counts.try_fold(1u32, |all, own| Some(all.saturating_mul(own?))),
            term.form.operands().len(),
        );
        match &term.form {
            _ if self.is_position(term) => Some(1),
            Form::Infix("+" | "-", _) => all,
            Form::Call(name, _)
                if matches!((name.text, count), ("min" | "max", 2) | ("clamp", 3)) =>
            {
                Some(all?.saturating_mul(count as u32))
            }
            _ => None,
        }
    }

    /// Such a position as choices between indices.
    fn cases(&mut self, term: &Term) -> Option<Expr> {
        if self.is_position(term) {
            return self.index(term).map(Expr::index);
        }
        let (ranges, terms) = (self.ranges(), term.form.operands());
        let operands = Vec::from_iter(terms.into_iter().map(|each| self.cases(each)));
        let mut operands = operands.into_iter().collect::<Option<Vec<_>>>()?.into_iter();
        let symbols = match &term.form {
            Form::Call(name, _) if name.text == "clamp" => vec!["max", "min"],
            Form::Call(Name { text, .. }, _) | Form::Infix(text, _) => vec![*text],
            _ => unreachable!("its cases were counted"),
        };
        let combine = |a: Expr, (b, symbol): (Expr, &str)| {
            in_each_case(&a, &ranges, &|a, ranges| {
                in_each_case(&b, ranges, &|b, _| match symbol {
                    "+" => (a.clone() + b.clone()).to_expr(),
                    "-" => (a.clone() - b.clone()).to_expr(),
                    _ => {
                        // The usual case is the first side, and holds wherever it can.
                        let (own, bound) = if a.as_constant().is_some() { (b, a) } else { (a, b) };
                        let [above, below] = Condition::equal(own.clone(), bound.clone());
                        Expr::when(
                            vec![if symbol == "max" { above } else { below }],
                            own.to_expr(),
                            bound.to_expr(),
                        )
                    }
                })
            })
        };
        let first = operands.next()?;
        Some(operands.zip(symbols).fold(first, combine))
    }

    /// A read of `tensor`. One that is clamped becomes a choice between reads that are not.
    pub fn read(&mut self, tensor: TensorId, dtype: DType, terms: &[Term<'a>]) -> Option<Expr> {
        let (mut room, mut positions) =
            (if self.clamps_are_lookups { 1 } else { MAX_CASES }, Vec::new());
        for (dimension, term) in terms.iter().enumerate() {
            let Some(count) = self.count_cases(term).filter(|&count| count <= room) else {
                positions.push(self.lookup(term).map(Err));
                continue;
            };
            room /= count;
            let cases = self.cases(term);
            cases.iter().for_each(|cases| {
                cases.visit(&mut |node| {
                    let ExprKind::Index(index) = node.kind() else { return };
                    let shown = index.show(&|var: Var| match var.as_size() {
                        Some(size) => self.graph.sizes[size].name.clone(),
                        None => self.indices[var.expect_axis()].name.to_owned(),
                    });
                    self.subscripts.push((tensor, dimension, shown, term.span.clone()));
                })
            });
            positions.push(cases.map(Ok));
        }
        let positions = positions.into_iter().collect::<Option<Vec<_>>>()?;
        Some(read_in_each_case(&positions, &[], &self.ranges(), &|at| {
            Expr::load(tensor, dtype, at.to_vec())
        }))
    }

    fn lookup(&mut self, term: &Term<'a>) -> Option<Subscript> {
        let position = self.value_alone(term)?;
        if !position.dtype().is_integer() {
            let message =
                format!("a subscript must be an integer, but this is {}", position.dtype());
            return self.advise(&term.span, message, "convert it with `i64(...)`");
        }
        Some(Subscript::Lookup { position: position.cast(DType::I64), wraps: false })
    }

    pub fn unknown_name<T>(&mut self, name: &str, term: &Term) -> Option<T> {
        if self.errors.is_full() {
            return None;
        }
        let near = did_you_mean(
            name,
            self.indices.iter().map(|own| own.name).chain(self.dimensions.names()),
        );
        let help =
            format!("{near}\nan index is declared before the `=`, or by a reducer: `sum({name})`");
        self.advise(&term.span, format!("unknown index `{name}`"), &help)
    }
}

/// Replaces each index among `cases` that `ranges` allow.
fn in_each_case(cases: &Expr, ranges: &Ranges, value: &dyn Fn(&Index, &Ranges) -> Expr) -> Expr {
    match cases.kind() {
        ExprKind::If(own, a, b) => {
            let side =
                |side, known: Condition| in_each_case(side, &ranges.assuming([&known]), value);
            match own[0].decide(ranges) {
                Some(holds) => in_each_case(if holds { a } else { b }, ranges, value),
                None => Expr::when(own.clone(), side(a, own[0].clone()), side(b, own[0].negated())),
            }
        }
        ExprKind::Index(index) => value(index, ranges),
        _ => unreachable!("cases are choices between indices"),
    }
}

fn read_in_each_case(
    rest: &[Result<Expr, Subscript>],
    chosen: &[Subscript],
    ranges: &Ranges,
    read: &dyn Fn(&[Subscript]) -> Expr,
) -> Expr {
    let with = |own: Subscript, ranges: &Ranges| {
        read_in_each_case(&rest[1..], &[chosen, &[own]].concat(), ranges, read)
    };
    match rest.first() {
        None => read(chosen),
        Some(Ok(cases)) => {
            in_each_case(cases, ranges, &|index, ranges| with(index.clone().into(), ranges))
        }
        Some(Err(lookup)) => with(lookup.clone(), ranges),
    }
}
