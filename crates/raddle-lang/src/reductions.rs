//! Reducers: their ranges and conditions, those that give a position, and those inside a value.

use raddle_ir::{Axis, Condition, DType, Expr, Extent, GraphError, Index, Reducer, Stage, Var};

use super::conditions::Test;
use super::parser::too_deep;
use super::stages::{OWN, Scope};
use super::syntax::{Binder, Form, Name, Reduction, Term};
use crate::diagnostic::{Diagnostic, Span};

/// The longest range from data over which nothing is read directly.
const MAX_RANGE: i64 = i32::MAX as i64;
/// The most terms of a reduction over a recurrence's own elements, which are written out.
const MAX_OWN_TERMS: i64 = 256;

impl<'a> Scope<'a, '_> {
    /// The stage of a definition that is one reduction.
    pub fn reduction(&mut self, own: &Reduction<'a>, at: &Span) -> Option<Stage> {
        self.reduction_as(own, self.own.dtype, at)
    }

    /// A reduction inside a value becomes a stage over the indices that it uses.
    pub fn inner_reduction(
        &mut self,
        own: &Reduction<'a>,
        dtype: DType,
        at: &Span,
    ) -> Option<Expr> {
        let stage = self.reduction_as(own, Some(dtype), at)?;
        if stage.is_reduction() {
            self.part(stage.reducer.name(), stage, at)
        } else {
            Some(stage.body)
        }
    }

    fn reduction_as(
        &mut self,
        own: &Reduction<'a>,
        dtype: Option<DType>,
        at: &Span,
    ) -> Option<Stage> {
        let (rank, depth) = (self.indices.len(), self.path.len());
        let parts = self.domain_and_term(own, dtype, at);
        let (axes, tests) = (self.axes(), self.path.split_off(depth));
        let position = self
            .indices
            .split_off(rank)
            .pop()
            .map(|last| last.value.map_or_else(|data| data, Expr::index));
        let (term, reduction) = (parts?, axes?.split_off(rank));
        let reduce = |reducer: Reducer, term: Expr| {
            let identity = reducer.identity(term.dtype());
            let body = tests
                .iter()
                .cloned()
                .try_rfold(term, |term, test| test.choose(term, identity.clone()));
            body.map(|body| Stage::reduce(reducer, reduction.clone(), body))
                .ok_or_else(|| too_deep(at))
        };
        if matches!(own.reducer, Reducer::Sum | Reducer::Prod) && term.dtype() == DType::Bool {
            let help = "count with `sum(k) i32(...)`; `maximum` is any, and `minimum` is all";
            return self.advise(&own.body.span, "booleans have no sum or product", help);
        }
        if !own.is_position {
            let stage = self.errors.keep(reduce(own.reducer, term))?;
            return if reads_own(&stage.body) { self.written_out(stage, at) } else { Some(stage) };
        }
        if own.binders.len() > 1 {
            let help = "use one index over all the points, with `/` and `%` in the subscripts";
            return self.advise(&own.binders[1].name.span, "a position is along one index", help);
        }
        // The best value is found first, and then the least position that has it.
        let is_short = reduction[0].size() < i32::MAX.into() && own.binders[0].start.is_none();
        let term = match tests.is_empty() && term.as_load().is_none() {
            true => self.part_over("values", &reduction, Stage::map(term), at)?,
            false => term,
        };
        let best = self.errors.keep(reduce(own.reducer, term.clone()))?;
        let mut is_best = term.equals(self.part("best", best, at)?);
        if term.dtype().is_float() {
            is_best = is_best.or(term.is_nan());
        }
        let position = position?.cast(if is_short { DType::I32 } else { DType::I64 });
        let none = Reducer::Minimum.identity(position.dtype());
        let first =
            self.errors.keep(reduce(Reducer::Minimum, is_best.pick(position, none.clone())))?;
        let first = self.part("first", first, at)?;
        let may_be_empty = !tests.is_empty() || reduction[0].size() == 0;
        let found =
            if may_be_empty { first.differs(none).pick(first.clone(), -1.0) } else { first };
        Some(Stage::map(found.cast(DType::I64)))
    }

    /// Declares the indices, adds the tests of the domain to the path, and returns what is reduced.
    fn domain_and_term(
        &mut self,
        own: &Reduction<'a>,
        dtype: Option<DType>,
        at: &Span,
    ) -> Option<Expr> {
        let whole = Term { form: Form::Reduce(Box::new(own.clone())), span: at.clone(), depth: 0 };
        let (mut unbounded, mut is_sound) = (Vec::new(), true);
        for binder in &own.binders {
            match binder {
                Binder { name, start: Some(start), end: Some(end) } => {
                    self.bind_range(name, [start, end], &whole)?
                }
                _ => self.bind(binder, &whole, &mut unbounded)?,
            }
        }
        if let Some(condition) = &own.condition {
            let test = self.test(condition);
            is_sound = test.is_some();
            self.path.extend(test);
        }
        let term = self
            .value_as(&own.body, if own.is_position { self.type_alone(&own.body) } else { dtype });
        self.report_unbounded(unbounded.iter().filter(|_| is_sound && term.is_some()));
        term.filter(|_| is_sound)
    }

    fn bind_range(
        &mut self,
        name: &Name<'a>,
        ends: [&Term<'a>; 2],
        within: &Term<'a>,
    ) -> Option<()> {
        let own = Index::axis(self.indices.len());
        if ends.iter().all(|end| self.is_position(end)) {
            let [start, end] = ends.map(|end| self.index(end));
            let (start, end, ranges) = (start?, end?, self.ranges());
            let (length, least) = (end.clone() - start.clone(), start.bounds(&ranges).min);
            let first = if length.as_constant().is_some() { start.clone() } else { least.into() };
            let count = Some((end.clone() - first.clone()).bounds(&ranges))
                .filter(|own| own.is_bounded() && start.bounds(&ranges).is_bounded());
            let value = first + own.clone();
            let inside =
                [Condition::at_least(value.clone(), start), Condition::less(value.clone(), end)];
            self.push_index(name, count.map(|own| own.max.max(0).into()), Ok(value))?;
            let ranges = self.ranges();
            let undecided =
                Vec::from_iter(inside.into_iter().filter(|own| own.decide(&ranges) != Some(true)));
            self.path.extend((!undecided.is_empty()).then_some(Test::Guard(undecided, true)));
            return Some(());
        }
        let [start, end] = ends.map(|end| {
            let value = self.value_alone(end)?;
            let message =
                format!("the end of a range must be an integer, but this is {}", value.dtype());
            if value.dtype().is_integer() {
                Some(value.cast(DType::I64))
            } else {
                self.advise(&end.span, message, "convert it with `i64(...)`")
            }
        });
        let (start, end, uses) = (start?, end?, self.lone_uses(name.text, within));
        let position = own.to_expr();
        let Some(extent) = uses.into_iter().map(|own| own.0).min_by_key(Extent::get) else {
            // With no axis to run along, it counts from its start, and each read by it is a lookup.
            let outer: i64 = self
                .indices
                .iter()
                .map(|own| own.extent.as_ref().map_or(1, Extent::get).max(1))
                .fold(1, i64::saturating_mul);
            let most = MAX_RANGE.min((raddle_ir::limits::MAX_POINTS >> 8) / outer).max(1);
            let length = start.below(&end).pick(end - start.clone(), 0.0);
            self.path.push(Test::Data(position.below(length.within(most.into()))));
            return self.push_index(name, Some(most.into()), Err(start + position));
        };
        let [start, end] = [start, end].map(|own| own.within(extent.index()));
        self.path.push(Test::Data(start.at_most(&position).and(position.below(end))));
        self.push_index(name, Some(extent), Ok(own))
    }

    /// A short reduction as one expression, in which each read has a constant offset.
    fn written_out(&mut self, stage: Stage, at: &Span) -> Option<Stage> {
        let written = stage.written_out(self.indices.len(), MAX_OWN_TERMS).map(Stage::map);
        let error = || GraphError::VaryingOffset(self.own.label.clone());
        let explained = written.ok_or_else(|| self.explain(&error(), at));
        self.errors.keep(explained)
    }

    fn part(&mut self, suffix: &str, stage: Stage, at: &Span) -> Option<Expr> {
        self.part_over(suffix, &[], stage, at)
    }

    /// Adds a stage over those that it uses of the indices at hand and of `more`, and reads it.
    fn part_over(&mut self, suffix: &str, more: &[Axis], stage: Stage, at: &Span) -> Option<Expr> {
        let (label, outer) =
            (format!("{}_{suffix}", self.own.label), [self.axes()?, more.to_vec()].concat());
        if reads_own(&stage.body) {
            let error = self.explain(&GraphError::VaryingOffset(self.own.label.clone()), at);
            return self.errors.keep(Err(error));
        }
        let identity = stage.reducer.identity(stage.body.dtype());
        let mut tests = self.path.iter().cloned();
        let guarded =
            tests.try_rfold(stage.body.clone(), |body, test| test.choose(body, identity.clone()));
        let guarded = guarded.filter(|body| !reads_own(body));
        let mut add = |body: Expr| {
            let kept = Vec::from_iter((0..outer.len()).filter(|&axis| body.uses(Var::axis(axis))));
            let place = |axis: usize| match axis.checked_sub(outer.len()) {
                Some(reduced) => Index::axis(kept.len() + reduced),
                None => Index::axis(kept.iter().position(|&own| own == axis).unwrap_or(0)),
            };
            let body =
                body.at(&Vec::from_iter((0..outer.len() + stage.reduction.len()).map(place)));
            let axes = kept.iter().map(|&axis| outer[axis].clone()).collect();
            let id = self.graph.add_stage(&label, axes, Stage { body, ..stage.clone() })?;
            Ok(self.graph.load(id, kept.into_iter().map(Index::axis)))
        };
        // The tests around it are repeated only if its reads need them.
        let added = match guarded {
            Some(guarded) if stage.body.has_lookup() => add(guarded),
            guarded => add(stage.body.clone()).or_else(|error| guarded.map_or(Err(error), add)),
        };
        let explained: Result<_, Diagnostic> = added.map_err(|error| self.explain(&error, at));
        self.errors.keep(explained)
    }
}

fn reads_own(value: &Expr) -> bool {
    value.loads().iter().any(|load| load.tensor == OWN)
}
