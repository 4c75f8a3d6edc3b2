//! `loop`: carried names, their next values, and the slices that the steps collect.

use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Axis, DType, Extent, Index, Stage, TensorId, TimeLoop};

use super::arguments::explain_size;
use super::stages::{Own, Scope};
use super::syntax::{Definition, Form, Loop, Name, Term};
use crate::diagnostic::Span;

/// The most steps, the tensor that may allow fewer, and the number of slices if the shapes give it.
struct Count {
    steps: i64,
    tensor: Option<TensorId>,
    extent: Option<Extent>,
}

impl<'a> Scope<'a, '_> {
    pub fn repeat(&mut self, own: &Loop<'a>) {
        let is_slice = |each: &&Definition| {
            !each.is_next
                && each.axes.first().is_some_and(|first| first.name.text == own.counter.text)
        };
        let slices = Vec::from_iter(own.definitions.iter().filter(is_slice));
        let before = self.tensors.clone();
        self.collecting = None;
        let lasts = self.build_loop(own, &slices);
        (self.tensors, self.collecting) = (before, None);
        let names =
            own.carried.iter().map(|each| &each.0).chain(slices.iter().map(|each| &each.name));
        for (position, name) in names.enumerate() {
            self.tensors.insert(name.text, lasts.as_ref().map(|all| all[position]));
        }
    }

    /// The subscripts within the step's slice, if the tensor is one that the loop at hand collects.
    /// `None` if they ask for another step's.
    pub fn within_step<'t, 's>(
        &self,
        name: &Name,
        subscripts: &'t [Term<'s>],
    ) -> Option<&'t [Term<'s>]> {
        let Some((counter, _)) = self.collecting.as_ref().filter(|own| own.1.contains(&name.text))
        else {
            return Some(subscripts);
        };
        subscripts.split_first().filter(|own| own.0.as_name() == Some(counter)).map(|own| own.1)
    }

    /// What the loop leaves under each carried name, and then each collected one.
    fn build_loop(&mut self, own: &Loop<'a>, slices: &[&Definition<'a>]) -> Option<Vec<TensorId>> {
        let (counter, at) = (own.counter.text, &own.counter.span);
        let count = self.count(own);
        let starts = own.carried.iter().map(|(name, start)| {
            Some((name.text, self.tensor_of(&format!("{}_start", name.text), start)?))
        });
        let firsts = Vec::from_iter(starts).into_iter().collect::<Option<Vec<_>>>();
        let (count, firsts) = (count?, firsts?);
        let opened = self.graph.open_loop(count.steps, counter, &firsts, false);
        let mut open = self.errors.keep(opened.map_err(|error| explain_size(&error, at)))?;
        self.declare(&own.counter, Some(open.counter));
        for ((name, start), current) in own.carried.iter().zip(open.currents()) {
            // `with u = u` goes on from a tensor under its own name.
            if start.as_name() == Some(name.text)
                && self
                    .tensors
                    .get(name.text)
                    .is_some_and(|own| own.is_some_and(|id| id < open.counter))
            {
                self.tensors.shift_remove(name.text);
            }
            self.declare(name, Some(current));
        }
        self.collecting = Some((counter, slices.iter().map(|each| each.name.text).collect()));

        let (mut nexts, mut collected) = (vec![None; own.carried.len()], Vec::new());
        for each in &own.definitions {
            if each.is_next {
                self.next(own, &open, each, &mut nexts);
            } else if slices.iter().any(|slice| std::ptr::eq(*slice, each)) {
                collected.push(self.slice(own, each, &count));
            } else {
                let id = each
                    .body
                    .as_ref()
                    .and_then(|body| self.define(&each.name, each.name.text, &each.axes, body));
                self.declare(&each.name, id);
            }
        }
        let condition = own.condition.as_ref().map(|term| self.condition(&open, term));
        for ((name, _), _) in own.carried.iter().zip(&nexts).filter(|each| each.1.is_none()) {
            let help = format!(
                "add `next {0}[...] = ...`, or read what `{0}` starts from if it never changes",
                name.text
            );
            self.advise::<()>(
                &name.span,
                format!("`{}` is carried, but has no `next`", name.text),
                &help,
            );
        }
        for (state, next) in open.states.iter_mut().zip(nexts) {
            state.next = next??;
        }
        open.count = count.tensor;
        open.condition = condition.map_or(Some(None), |own| own.map(Some))?;
        let closed =
            self.graph.close_loop(open, &collected.into_iter().collect::<Option<Vec<_>>>()?);
        let lasts =
            closed.map(|each| each.lasts().collect()).map_err(|error| explain_size(&error, at));
        self.errors.keep(lasts)
    }

    /// The tensor that `term` names, or else a stage for its value.
    fn tensor_of(&mut self, label: &str, term: &Term<'a>) -> Option<TensorId> {
        match term.as_name().and_then(|name| self.tensors.get(name)) {
            Some(id) => *id,
            None => self.define(&Name { text: "", span: term.span.clone() }, label, &[], term),
        }
    }

    fn count(&mut self, own: &Loop<'a>) -> Option<Count> {
        let (term, label) = (&own.count, format!("{}_count", own.counter.text));
        (self.own, self.indices) = (Own::default(), Vec::new());
        if term.any(&|each| {
            each.as_name().is_some_and(|name| {
                self.tensors.contains_key(name) && self.dimensions.get(name).is_none()
            }) || matches!(each.form, Form::Load(..))
        }) {
            let id = self.tensor_of(&label, term)?;
            if self.graph[id].rank() > 0 || !self.graph[id].dtype.is_integer() {
                let message = format!(
                    "the number of steps must be one integer, but this is {}",
                    self.graph[id].show_type()
                );
                return self.fail(&term.span, message);
            }
            return Some(Count { steps: MAX_ELEMENTS, tensor: Some(id), extent: None });
        }
        let extent = self.dimensions.extent(term, self.errors)?;
        if !(0..=MAX_ELEMENTS).contains(&extent.get()) {
            return self
                .fail(&term.span, format!("a loop has 0 to 2^40 steps, not {}", extent.get()));
        }
        let value = Stage::map(extent.index().to_expr());
        let tensor = (extent.is_dynamic() || extent.get() == 0)
            .then(|| self.add(&label, Vec::new(), value, &term.span));
        Some(Count { steps: extent.get().max(1), tensor: tensor.flatten(), extent: Some(extent) })
    }

    fn add(&mut self, label: &str, axes: Vec<Axis>, stage: Stage, at: &Span) -> Option<TensorId> {
        let added = self.graph.add_stage(label, axes, stage);
        self.errors.keep(added.map_err(|error| explain_size(&error, at)))
    }

    fn copy(&mut self, label: &str, of: TensorId, at: &Span) -> Option<TensorId> {
        let value = self.graph.load(of, Index::axes(self.graph[of].rank()));
        self.add(label, self.graph[of].axes.clone(), Stage::map(value), at)
    }

    fn next(
        &mut self,
        own: &Loop<'a>,
        open: &TimeLoop,
        each: &Definition<'a>,
        nexts: &mut [Option<Option<TensorId>>],
    ) {
        let Name { text, span } = &each.name;
        let Some(position) = own.carried.iter().position(|carried| carried.0.text == *text) else {
            let help = format!("add `with {text} = START` to the loop, or leave out `next`");
            return self
                .advise(span, format!("`{text}` is not carried by this loop"), &help)
                .unwrap_or(());
        };
        if nexts[position].is_some() {
            return self.fail(span, format!("`{text}` has two next values")).unwrap_or(());
        }
        let (label, current) =
            (format!("{text}_next"), self.graph[open.states[position].current].clone());
        let next = each.body.as_ref().and_then(|body| {
            match body.as_name().and_then(|name| self.tensors.get(name)) {
                Some(id) if each.axes.is_empty() => *id,
                _ => self.define_like(&each.name, &label, &each.axes, body, Some(&current)),
            }
        });
        let shape = |axes: &[Axis]| Vec::from_iter(axes.iter().map(|axis| axis.extent.index()));
        nexts[position] = Some(next.and_then(|id| {
            let next = &self.graph[id];
            if (next.dtype, shape(&next.axes)) == (current.dtype, shape(&current.axes)) {
                return Some(id);
            }
            let message = format!(
                "`{text}` starts as {}, but its next value is {}",
                current.show_type(),
                next.show_type()
            );
            self.advise(
                span,
                message,
                "a carried name keeps its type and its shape: change its start, or this definition",
            )
        }));
    }

    /// A stage that nothing reads, and the axis along which it is collected.
    fn slice(
        &mut self,
        own: &Loop<'a>,
        each: &Definition<'a>,
        count: &Count,
    ) -> Option<(TensorId, Axis)> {
        let Name { text, span } = &each.name;
        let terms =
            own.definitions.iter().filter_map(|each| each.body.as_ref()).chain(&own.condition);
        let is_read = { terms }.any(|term| term.reads(text));
        let is_plain = !is_read && !each.body.as_ref().is_some_and(Term::is_reduction);
        let label = if is_plain { text.to_string() } else { format!("{text}_step") };
        let id = each
            .body
            .as_ref()
            .and_then(|body| self.define(&each.name, &label, &each.axes[1..], body));
        self.declare(&each.name, id);
        if let Some(end) = &each.axes[0].end {
            return self.fail(&end.span, format!("`{}` has the loop's bound", own.counter.text));
        }
        let Some(extent) = count.extent.clone() else {
            let help = "make it a dimension, or give a bound and stop early with `while`";
            return self.advise(
                span,
                format!("`{text}` has no shape, since the number of steps is data"),
                help,
            );
        };
        let slice = if is_plain { id? } else { self.copy(text, id?, span)? };
        Some((slice, Axis::new(own.counter.text, extent)))
    }

    fn condition(&mut self, open: &TimeLoop, term: &Term<'a>) -> Option<TensorId> {
        let label = format!("{}_continues", self.graph[open.counter].name);
        let id = self.tensor_of(&label, term)?;
        let tensor = &self.graph[id];
        if tensor.rank() > 0 || tensor.dtype != DType::Bool {
            let message = format!("`while` needs one truth, but this is {}", tensor.show_type());
            return self.advise(
                &term.span,
                message,
                "compare it, or reduce it with `maximum` for any or `minimum` for all",
            );
        }
        let is_own = id > open.counter && tensor.stage().is_some();
        if is_own { Some(id) } else { self.copy(&label, id, &term.span) }
    }
}
