//! What an operator may assume of dynamic sizes, and the sizes that it computes from data.
//!
//! A question that the ranges do not settle is answered as for an example of the inputs, and the
//! answer becomes a guard that each run checks.

use std::collections::BTreeMap;

use raddle_ir::limits::{MAX_SIZE, MAX_SIZES};
use raddle_ir::{Axis, Condition, DType, Definition, Expr, Extent, Index, Size, SizeSource, Stage};
use raddle_ir::{TYPICAL_LENGTH, TensorId, Var, identifier, interpreter};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Builder, Error, Result, Value};

#[derive(Clone, Default)]
pub struct Assumptions {
    /// For each size, its value in the example, if that is known.
    pub examples: Vec<Option<i64>>,
    /// As [`raddle_ir::Bindings::example`].
    pub found: Option<BTreeMap<String, i64>>,
    /// How many times its typical value a computed size may be. With `None`, no size is computed.
    pub growth: Option<i64>,
    /// Each extent that is known to equal a simpler one.
    aliases: Vec<[Extent; 2]>,
    /// The elements of tensors that have become sizes.
    pub(crate) computed: FxHashMap<(TensorId, usize), Extent>,
}

fn positions(index: &Index) -> impl Iterator<Item = usize> + use<> {
    index.vars().into_iter().filter_map(Var::as_size)
}

impl Builder {
    /// The spelling that it shares with all the extents that are known to equal it.
    pub fn canonical(&self, extent: &Extent) -> Extent {
        let follow =
            |own: Extent, [from, to]: &[Extent; 2]| if own.equals(from) { to.clone() } else { own };
        self.assumptions.aliases.iter().fold(extent.clone(), follow)
    }

    /// Its value in the example, with typical sizes for those that are not known.
    pub(crate) fn example(&self, index: &Index) -> i64 {
        index.evaluate(&|var| {
            let position = var.as_size().expect("it has only sizes");
            self.assumptions.examples[position].unwrap_or(self.graph.sizes[position].typical)
        })
    }

    fn is_guessed(&self, index: &Index) -> bool {
        positions(index).any(|position| self.assumptions.examples[position].is_none())
    }

    /// Whether it depends on a size that a run computes.
    pub(crate) fn is_computed(&self, index: &Index) -> bool {
        positions(index).any(|position| self.graph.sizes[position].stage().is_some())
    }

    pub(crate) fn guard(&mut self, condition: Condition) {
        if !self.graph.proves(&condition) {
            self.graph.guards.push(condition.simplified(&Default::default()));
        }
    }

    /// Whether `a <= b` in all the runs that the program will accept.
    pub fn is_at_most(&mut self, a: &Extent, b: &Extent) -> Result<bool> {
        if let Some(always) = crate::symbolic::compare(&self.graph, a, b) {
            return Ok(always);
        }
        let holds = Condition::at_least(b.index(), a.index());
        // A declared range is a promise to take all of it.
        if positions(&holds.0).all(|position| self.graph.sizes[position].is_declared) {
            return Err(Error::UndecidedComparison(a.to_string(), b.to_string()));
        }
        let answer = self.example(&holds.0) >= 0;
        self.guard(if answer { holds } else { holds.negated() });
        Ok(answer)
    }

    /// The same where a run must fail otherwise, so that a guess at a size does not count.
    pub(crate) fn assume_at_most(&mut self, a: &Extent, b: &Extent) -> Result<bool> {
        let is_open = crate::symbolic::compare(&self.graph, a, b).is_none();
        let room = b.index() - a.index();
        let is_promised = positions(&room).all(|position| self.graph.sizes[position].is_declared);
        if is_open && (self.is_computed(&room) || self.is_guessed(&room) && !is_promised) {
            self.guard(Condition(room));
        }
        self.is_at_most(a, b)
    }

    /// Whether `a < b`, which is taken for granted where their sizes are only guessed.
    pub(crate) fn may_grow(&mut self, a: &Extent, b: &Extent) -> Result<bool> {
        let is_guess = self.is_guessed(&(a.index() - b.index()));
        let cannot = crate::symbolic::compare(&self.graph, b, a) == Some(true);
        if is_guess && !cannot { self.assume_at_most(a, b) } else { Ok(!self.is_at_most(b, a)?) }
    }

    /// The lesser of the two or, with `is_greater`, the greater.
    pub fn extreme(&mut self, a: &Extent, b: &Extent, is_greater: bool) -> Result<Extent> {
        let compare = |a, b| crate::symbolic::compare(&self.graph, a, b);
        let rises = match (compare(a, b), compare(b, a)) {
            _ if a.equals(b) => return Ok(a.clone()),
            (_, Some(true)) => false,
            (None, _) if self.is_computed(&(a.index() - b.index())) && self.can_compute_sizes() => {
                let [a, b] = [a, b].map(Extent::index);
                let value = if is_greater {
                    a.to_expr().max(b.to_expr())
                } else {
                    a.to_expr().min(b.to_expr())
                };
                let most = if is_greater {
                    MAX_SIZE
                } else {
                    a.as_constant().or(b.as_constant()).unwrap_or(MAX_SIZE)
                };
                let size = self.compute_size(value, most)?;
                for other in [a, b].map(|own| own - size.index()) {
                    self.guard(Condition(if is_greater { -other } else { other }));
                }
                return Ok(size);
            }
            _ => self.is_at_most(a, b)?,
        };
        Ok(if rises == is_greater { b } else { a }.clone())
    }

    /// Makes two extents one, if they are in the example. If only one of them is 1 there, and
    /// `may_stretch`, it becomes 1. Says whether that changed anything.
    pub fn unify(&mut self, [a, b]: &[Extent; 2], may_stretch: bool) -> Result<bool> {
        let [mut a, mut b] = [a, b].map(|own| self.canonical(own));
        let is_one =
            |own: &Extent| !self.is_guessed(&own.index()) && self.example(&own.index()) == 1;
        let difference = a.index() - b.index();
        if may_stretch && is_one(&a) != is_one(&b) && !self.is_guessed(&difference) {
            *(if is_one(&a) { &mut b } else { &mut a }) = 1.into();
        } else if !self.is_guessed(&difference) && self.example(&difference) != 0 {
            return Ok(false);
        }
        let length =
            |own: &Extent| (self.is_computed(&own.index()), own.factor_count(), own.index());
        let [to, from] = if length(&a) <= length(&b) { [a, b] } else { [b, a] };
        let given = from
            .index()
            .as_var()
            .and_then(Var::as_size)
            .filter(|_| !self.is_computed(&from.index()));
        match given {
            _ if to.equals(&from) || !from.is_dynamic() => return Ok(false),
            Some(size) if !to.is_dynamic() && self.graph.sizes[size].is_declared => {
                return Ok(false);
            }
            Some(_) if !to.is_dynamic() => {
                return Err(Error::NeedsFixedSize { size: from, only: Some(to.get()) });
            }
            _ => {}
        }
        let [rises, falls] = Condition::equal(to.index(), from.index());
        if self.graph.proves(&rises.negated()) || self.graph.proves(&falls.negated()) {
            return Ok(false);
        }
        if let Some(position) = from.index().as_var().and_then(Var::as_size) {
            let known = (!self.is_guessed(&to.index())).then(|| self.example(&to.index()));
            self.assumptions.examples[position] = self.assumptions.examples[position].or(known);
        }
        self.guard(rises);
        self.guard(falls);
        self.assumptions.aliases.push([from, to]);
        Ok(true)
    }

    /// Guards that two counts are equal, unless they differ in the example.
    pub(crate) fn assume_equal(&mut self, a: &Extent, b: &Extent) -> bool {
        let (difference, is_dynamic) = (a.index() - b.index(), a.is_dynamic() || b.is_dynamic());
        let is_likely = self.is_guessed(&difference) || self.example(&difference) == 0;
        let is_declared = positions(&difference).all(|n| self.graph.sizes[n].is_declared);
        let both = Condition::equal(difference, 0);
        if a.equals(b) || !is_dynamic || is_declared || !is_likely {
            return a.equals(b) || is_dynamic && both.iter().all(|own| self.graph.proves(own));
        }
        both.into_iter().for_each(|own| self.guard(own));
        true
    }

    /// Guards that the axes of `x` are not empty, if none is in the example. Says whether that is new.
    pub fn assume_filled(&mut self, x: &Value) -> bool {
        let before = self.graph.guards.len();
        for extent in x.shape.iter().filter(|own| own.is_dynamic()) {
            self.is_at_most(&1.into(), extent).ok();
        }
        self.graph.guards.len() > before
    }

    /// Guards that an axis has no negative length, and that it is empty only where a size may be 0.
    pub(crate) fn check_extent(&mut self, extent: &Extent) -> Result<()> {
        let sizes = || positions(&extent.index()).map(|position| &self.graph.sizes[position]);
        let is_filled = sizes().all(|size| size.least > 0 && !size.is_declared);
        if is_filled && self.example(&extent.index()) > 0 {
            self.guard(Condition::at_least(extent.index(), 1));
        }
        ensure!(
            self.assume_at_most(&0.into(), extent)?,
            "an axis would have the negative length `{extent}`"
        );
        Ok(())
    }

    /// Whether one of these tensors, or what they are computed from, has that size in it.
    pub fn involves(&self, tensors: &[TensorId], size: &Size) -> bool {
        let uses = |id: TensorId| self.graph[id].any_index(|index| index.uses(size.var));
        let (shaped, others): (Vec<_>, Vec<_>) = tensors
            .iter()
            .partition(|&&id| self.graph[id].axes.iter().any(|axis| axis.extent.is_dynamic()));
        shaped.into_iter().chain(self.graph.needed_by(others)).any(uses)
    }

    pub fn can_compute_sizes(&self) -> bool {
        self.assumptions.growth.is_some() && self.can_open_loop()
    }

    /// An element of a shape that depends on data. A negative one, such as the -1 of a reshape, is
    /// no size, so each run only checks that it is the example's.
    pub(crate) fn compute_element(&mut self, value: Expr) -> Result<Extent> {
        let (value, label) = (value.cast(DType::I64), self.label("element"));
        let id = self.graph.add_stage(&label, Vec::new(), Stage::map(value.clone()))?;
        let Some(number) = self.example_of_stage(id).filter(|own| *own < 0) else {
            return self.compute_size(value, MAX_SIZE);
        };
        let expected = Expr::constant(DType::I64, raddle_ir::Scalar::Int(number));
        let differs = self.compute_size(value.binary(raddle_ir::BinaryOp::Ne, expected), 1)?;
        self.guard(Condition::less(differs.index(), 1));
        Ok(number.into())
    }

    /// Whether it is 0. One that a run computes is guarded if it is so in the example.
    pub(crate) fn is_zero(&mut self, extent: &Extent) -> Result<bool> {
        let own = extent.index();
        let is_likely = self.is_computed(&own) && !self.is_guessed(&own) && self.example(&own) == 0;
        Ok(extent.equals(&0.into()) || is_likely && self.is_at_most(extent, &0.into())?)
    }

    /// A size that each run computes as `value`, which must be from 0 to `most`.
    pub(crate) fn compute_size(&mut self, value: Expr, most: impl Into<Extent>) -> Result<Extent> {
        let (position, label) = (self.graph.sizes.len(), self.label("size"));
        let growth = self.assumptions.growth.filter(|_| self.can_open_loop());
        let growth = growth.ok_or_else(|| Error::DependsOnDynamicSize { tensor: label.clone() })?;
        let id = self.graph.add_stage(&label, Vec::new(), Stage::map(value.cast(DType::I64)))?;
        self.graph.await_all_sizes(id);
        let earlier =
            self.graph.sizes.iter().filter(|own| own.name.starts_with(&identifier(&label)));
        let name = format!("{}_{}", identifier(&label), earlier.count() + 1);
        let found = self.assumptions.found.as_ref().and_then(|all| all.get(&name).copied());
        let example = self.example_of_stage(id).or(found);
        let is_valid = example.is_none_or(|own| (0..=MAX_SIZE).contains(&own));
        ensure!(is_valid, Limit, "`{label}` is a size, and must be from 0 to {MAX_SIZE}");
        let typical = (example.unwrap_or(0).max(TYPICAL_LENGTH) as u64).next_power_of_two() as i64;
        let most: Extent = most.into();
        let expected =
            if most.is_dynamic() { typical.max(self.example(&most.index())) } else { typical };
        let most = most.get().min(expected.saturating_mul(growth)).clamp(2, MAX_SIZE);
        let size = Size::new(position, &name, 0, most)
            .ok_or_else(|| error!(Limit, "the model has more than {MAX_SIZES} dynamic sizes"))?;
        let (typical, source) = (typical.min(most), SizeSource::Stage(id));
        self.graph.sizes.push(Size { typical, is_declared: false, source, ..size });
        self.assumptions.examples.push(example);
        Ok(Extent::of_size(&self.graph.sizes[position]))
    }

    /// The tensors that `id` is computed from, if none is large and all pass `test`.
    fn few_sources(&self, id: TensorId, test: impl Fn(TensorId) -> bool) -> Option<Vec<TensorId>> {
        const MAX_POINTS: i64 = 1 << 22;
        let (mut needed, mut seen, mut points) = (vec![id], FxHashSet::default(), 0i64);
        for position in 0.. {
            let Some(&own) = needed.get(position) else { break };
            let (tensor, length) =
                (&self.graph[own], |axis: &Axis| self.example(&axis.extent.index()));
            points =
                points.saturating_add(tensor.all_axes().map(length).fold(1, i64::saturating_mul));
            (points <= MAX_POINTS && test(own)).then_some(())?;
            needed.extend(tensor.loaded().into_iter().filter(|&source| seen.insert(source)));
        }
        Some(needed)
    }

    /// Its value for the given inputs, if that is cheap to find.
    fn example_of_stage(&self, id: TensorId) -> Option<i64> {
        self.few_sources(id, |own| match &self.graph[own] {
            tensor if tensor.any_index(|index| self.is_guessed(index)) => false,
            tensor if matches!(tensor.definition, Definition::Input) => {
                self.given.contains_key(&own)
            }
            _ => self.graph.loop_of(own).is_none(),
        })?;
        let sizes =
            Vec::from_iter(self.graph.sizes.iter().map(|size| self.example(&size.var.into())));
        let given = |own| self.given.get(&own).cloned();
        Some(
            interpreter::evaluate(&self.graph.at_sizes(&sizes), &[id], given).ok()?[0]
                .get(0)
                .as_i64(),
        )
    }

    /// Whether it depends on no data but through sizes.
    pub fn is_of_sizes(&self, value: &Value) -> bool {
        let is_plain = |id| {
            matches!(self.graph[id].definition, Definition::Stage(_) | Definition::Constant(_))
        };
        self.few_sources(value.id, is_plain).is_some()
    }

    /// Whether a truth that depends on data holds in all the runs that the program will accept.
    pub fn assume_truth(&mut self, test: &Value) -> Result<bool> {
        let size = self.compute_size(test.first(), 1)?.index();
        let holds = !self.is_guessed(&size) && self.example(&size) > 0;
        self.guard(if holds { Condition::at_least(size, 1) } else { Condition::less(size, 1) });
        Ok(holds)
    }

    /// Whether a run has found that sizes from data broke a guard.
    pub fn has_failed_guard(&self) -> bool {
        self.assumptions.found.as_ref().is_some_and(|all| !all.is_empty())
    }

    /// `then` or `otherwise`, whose shapes may differ, as the truth `test` says.
    pub fn choose(&mut self, test: &Value, [then, otherwise]: [&Value; 2]) -> Result<Value> {
        let are_alike = then.dtype == otherwise.dtype && then.rank() == otherwise.rank();
        ensure!(are_alike, "their types or their ranks differ");
        let mut shape = then.shape.clone();
        for (own, other) in shape.iter_mut().zip(&otherwise.shape).filter(|(a, b)| !a.equals(b)) {
            let size = test.first().pick(own.index().to_expr(), other.index().to_expr());
            *own = self.compute_size(size, if own.get() > other.get() { &*own } else { other })?;
        }
        self.map("", &shape, |at| {
            let read = |x: &Value| {
                let subscript = |n: usize| match x.shape[n].equals(&shape[n]) {
                    true => at[n].clone().into(),
                    false => at[n].to_expr().checked(),
                };
                if x.sizes().contains(&0) {
                    Expr::number(x.dtype, 0.0)
                } else {
                    x.lookup((0..x.rank()).map(subscript).collect())
                }
            };
            test.first().pick(read(then), read(otherwise))
        })
    }

    /// The number of the run, counted from 0.
    pub(crate) fn run_number(&mut self) -> Result<Expr> {
        if self.graph.sizes.iter().all(|size| size.source != SizeSource::RunNumber) {
            let size =
                Size::new(self.graph.sizes.len(), "run_number", 0, MAX_SIZE).ok_or_else(|| {
                    error!(Limit, "the model has more than {MAX_SIZES} dynamic sizes")
                })?;
            self.graph.sizes.push(Size { source: SizeSource::RunNumber, ..size });
            self.assumptions.examples.push(None);
        }
        let size = self.graph.sizes.iter().find(|size| size.source == SizeSource::RunNumber);
        Ok(Index::from(size.expect("it was added").var).to_expr())
    }
}
