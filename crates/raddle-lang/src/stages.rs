//! Turns definitions into stages. One that fails is skipped, and so is whatever reads it.

use indexmap::IndexMap;
use raddle_ir::limits::MAX_AXES;
use raddle_ir::{Axis, DType, Extent, Graph, GraphError, Message, Reducer, Stage, TensorId};
use raddle_schedule::did_you_mean;
use rustc_hash::FxHashSet;

use super::arguments::{Dimensions, add_argument, explain_size};
use super::syntax::{Binder, Definition, Form, Kernel, Name};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use raddle_ir::Bindings;

/// What names mean inside a definition.
pub struct Scope<'a, 'k> {
    pub graph: Graph,
    pub dimensions: Dimensions<'a>,
    /// With `None` for a tensor whose definition failed.
    pub tensors: IndexMap<&'a str, Option<TensorId>>,
    /// The indices of the definition at hand: spatial, then reduced.
    pub indices: Vec<&'a str>,
    /// Each subscript of that definition: its tensor, its dimension, how it prints and where it is.
    pub subscripts: Vec<(TensorId, usize, String, Span)>,
    pub errors: &'k mut Diagnostics,
    kernel: &'k Kernel<'a>,
}

/// The graph, and the `const` arguments that had no value.
pub fn build<'a>(
    kernel: &Kernel<'a>,
    bindings: &'a Bindings,
    errors: &mut Diagnostics,
) -> (Graph, Vec<String>) {
    let mut graph = Graph::new(kernel.name.text);
    let dimensions = Dimensions::bind(kernel, bindings, &mut graph.sizes, errors);
    let mut scope = Scope {
        graph,
        dimensions,
        tensors: IndexMap::new(),
        indices: Vec::new(),
        subscripts: Vec::new(),
        errors,
        kernel,
    };
    for argument in &kernel.arguments {
        let id =
            add_argument(&mut scope.graph, argument, &scope.dimensions, bindings, scope.errors);
        scope.declare(&argument.name, id);
    }
    for name in bindings.inputs.keys().filter(|name| !scope.tensors.contains_key(name.as_str())) {
        let error = Diagnostic::new(format!("the kernel has no argument `{name}`"));
        scope.errors.push(error.help(did_you_mean(name, scope.tensors.keys().copied())));
    }
    for (name, definition) in &kernel.definitions {
        let id = definition.as_ref().and_then(|definition| scope.define(name, definition));
        scope.declare(name, id);
    }
    let mut listed = FxHashSet::default();
    for result in &kernel.results {
        if !listed.insert(result.text) {
            scope.fail::<()>(&result.span, format!("result `{}` is listed twice", result.text));
        } else if let Some(id) = scope.tensor(result) {
            scope.graph.add_output(result.text, id);
        }
    }
    let constants = kernel.arguments.iter().filter(|argument| argument.is_constant);
    let names = constants.map(|argument| argument.name.text.to_owned());
    (scope.graph, names.filter(|name| !bindings.inputs.contains_key(name)).collect())
}

impl<'a> Scope<'a, '_> {
    pub fn fail<T>(&mut self, span: &Span, message: impl Into<Message>) -> Option<T> {
        self.errors.keep(Err(Diagnostic::at(span, message)))
    }

    pub fn advise<T>(
        &mut self,
        span: &Span,
        message: impl Into<Message>,
        help: impl Into<Message>,
    ) -> Option<T> {
        self.errors.keep(Err(Diagnostic::at(span, message).help(help)))
    }

    pub fn tensor(&mut self, name: &Name) -> Option<TensorId> {
        let Name { text, span } = name;
        if let Some(id) = self.tensors.get(text) {
            return *id;
        }
        if self.errors.is_full() {
            return None;
        }
        if self.kernel.definitions.iter().any(|(later, _)| later.text == *text) {
            let help = "a definition reads only the arguments and the definitions above it";
            return self.advise(span, format!("`{text}` is not defined yet"), help);
        }
        let help = did_you_mean(text, self.tensors.keys().copied());
        self.advise(span, format!("unknown tensor `{text}`"), &help)
    }

    fn declare(&mut self, name: &Name<'a>, id: Option<TensorId>) {
        if self.tensors.contains_key(name.text) {
            let help = "tensors never change: give this one a new name";
            self.advise::<()>(&name.span, format!("`{}` is defined twice", name.text), help);
        }
        self.tensors.entry(name.text).or_insert(id);
    }

    fn define(&mut self, name: &Name, definition: &Definition<'a>) -> Option<TensorId> {
        let reduced = definition.reduction.iter().flat_map(|(_, binders)| binders);
        let binders: Vec<_> = definition.axes.iter().chain(reduced).collect();
        if binders.len() > MAX_AXES {
            return self.fail(&name.span, GraphError::TooManyAxes(name.text.into()).to_string());
        }
        self.indices = binders.iter().map(|binder| binder.name.text).collect();
        self.subscripts.clear();
        let body = self.value_alone(&definition.body);
        let axes: Vec<_> = (0..binders.len())
            .map(|n| self.axis(&binders[..=n], definition, body.is_some()))
            .collect();
        let (mut axes, body): (Vec<_>, _) = (axes.into_iter().collect::<Option<_>>()?, body?);
        let stage = match definition.reduction {
            None => Stage::map(body),
            Some((Reducer::Sum | Reducer::Prod, _)) if body.dtype() == DType::Bool => {
                let help = "count with `sum(k) i32(...)`; `maximum` is any, and `minimum` is all";
                return self.advise(&definition.body.span, "booleans have no sum or product", help);
            }
            Some((reducer, _)) => {
                Stage::reduce(reducer, axes.split_off(definition.axes.len()), body)
            }
        };
        let added = self.graph.add_stage(name.text, axes, stage);
        let explained = added.map_err(|error| self.explain(&error, name));
        self.errors.keep(explained)
    }

    /// The axis of the last of `binders`. An error in the body may be why it has no extent.
    fn axis(&mut self, binders: &[&Binder], of: &Definition, is_sound: bool) -> Option<Axis> {
        let (Binder { name: Name { text: index, span }, bound }, earlier) = binders.split_last()?;
        if earlier.iter().any(|other| other.name.text == *index) {
            return self.fail(span, format!("index `{index}` is declared twice"));
        }
        if self.dimensions.get(index).is_some() {
            return self.advise(span, format!("`{index}` is a dimension"), "rename the index");
        }
        if let Some(bound) = bound {
            return Some(Axis::new(*index, self.dimensions.extent(bound, self.errors)?));
        }
        let uses = self.lone_uses(index, of);
        let advice = format!("give it a bound: `{index} < SIZE`");
        let Some((extent, tensor, _)) = uses.first() else {
            let message = format!("`{index}` stands alone in no subscript, so it has no extent");
            return is_sound.then(|| self.advise(span, message, &advice))?;
        };
        let Some((other, second, at)) = uses.iter().find(|each| each.0.index() != extent.index())
        else {
            return Some(Axis::new(*index, extent.clone()));
        };
        let [extent, other] = [extent, other].map(Extent::show_value);
        let message =
            format!("`{index}` runs over {extent} in `{tensor}`, but {other} in `{second}`");
        self.advise(at, message, format!("make the shapes agree, or {advice}"))
    }

    /// Wherever `index` is a whole subscript: that dimension's extent, the tensor and the place.
    fn lone_uses(&self, index: &str, definition: &Definition) -> Vec<(Extent, String, Span)> {
        let mut uses = Vec::new();
        definition.body.visit(&mut |term| {
            let Form::Load(name, subscripts) = &term.form else { return };
            let Some(&Some(id)) = self.tensors.get(name.text) else { return };
            let axes = &self.graph[id].axes;
            let pairs = subscripts.iter().zip(axes).filter(|_| subscripts.len() == axes.len());
            for (subscript, axis) in pairs.filter(|pair| pair.0.as_name() == Some(index)) {
                uses.push((axis.extent.clone(), name.text.to_owned(), subscript.span.clone()));
            }
        });
        uses
    }

    fn explain(&self, error: &GraphError, name: &Name) -> Diagnostic {
        let GraphError::OutOfBounds { tensor, dimension, subscript, .. } = error else {
            return explain_size(error, &name.span);
        };
        let found = self.subscripts.iter().find(|(id, position, text, _)| {
            (&self.graph[*id].label, position, text) == (tensor, dimension, subscript)
        });
        Diagnostic::at(found.map_or(&name.span, |found| &found.3), error.to_string())
            .help("narrow the bounds, or guard the read with `if ... then ... else ...`")
    }
}
