//! Turns definitions into stages. One that fails is skipped, and so is whatever reads it.

use indexmap::IndexMap;
use raddle_ir::limits::MAX_AXES;
use raddle_ir::{
    Axis, Bindings, DType, Expr, Extent, Graph, GraphError, Index, Message, Stage, Tensor, TensorId,
};
use raddle_schedule::did_you_mean;
use rustc_hash::FxHashSet;

use super::arguments::{Dimensions, add_argument, explain_size};
use super::conditions::Test;
use super::syntax::{Binder, Form, Kernel, Name, Statement, Term};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};

/// What names mean inside a definition.
pub struct Scope<'a, 'k> {
    pub graph: Graph,
    pub dimensions: Dimensions<'a>,
    /// With `None` for a tensor whose definition failed.
    pub tensors: IndexMap<&'a str, Option<TensorId>>,
    /// The counter of the loop at hand, and the names that it collects.
    pub collecting: Option<(&'a str, Vec<&'a str>)>,
    /// The definition at hand.
    pub own: Own<'a>,
    /// Its indices so far, one for each axis: spatial, then reduced.
    pub indices: Vec<Local<'a>>,
    /// The tests that hold at the term at hand.
    pub path: Vec<Test>,
    /// Each subscript of that definition: its tensor, its dimension, how it prints and where it is.
    pub subscripts: Vec<(TensorId, usize, String, Span)>,
    pub clamps_are_lookups: bool,
    pub errors: &'k mut Diagnostics,
    kernel: &'k Kernel<'a>,
}

#[derive(Default)]
pub struct Own<'a> {
    /// That of its stage. The stages of its parts are called after it.
    pub label: String,
    /// The name by which it may read its own elements.
    pub name: Option<&'a str>,
    pub rank: usize,
    pub dtype: Option<DType>,
}

/// What such a read refers to until the stage has an id.
pub const OWN: TensorId = TensorId(u32::MAX);

pub struct Local<'a> {
    pub name: &'a str,
    /// `None` if it has none, which is an error of its own.
    pub extent: Option<Extent>,
    /// What the name stands for: its axis plus the start of its range. It is data if that start is.
    pub value: Result<Index, Expr>,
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
        collecting: None,
        clamps_are_lookups: bindings.clamps_are_lookups,
        own: Own::default(),
        indices: Vec::new(),
        path: Vec::new(),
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
    for statement in &kernel.statements {
        match statement {
            Statement::Loop(own) => scope.repeat(own),
            Statement::Definition(own) => {
                let id = own.body.as_ref().and_then(|body| match own.is_next {
                    true => scope.fail(&own.name.span, "`next` belongs inside a loop"),
                    false => scope.define(&own.name, own.name.text, &own.axes, body),
                });
                if !own.is_next || !scope.tensors.contains_key(own.name.text) {
                    scope.declare(&own.name, id);
                }
            }
        }
    }
    scope.own = Own::default();
    let mut listed = FxHashSet::default();
    for [result, tensor] in &kernel.results {
        if !listed.insert(result.text) {
            scope.fail::<()>(&result.span, format!("result `{}` is listed twice", result.text));
        } else if let Some(id) = scope.tensor(tensor) {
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
        if let Some(found) = self.kernel.definitions().find(|each| each.name.text == *text) {
            let is_inside = |own: &Statement| matches!(own, Statement::Loop(own) if own.definitions.iter().any(|each| std::ptr::eq(each, found)));
            if self.collecting.is_none() && self.kernel.statements.iter().any(is_inside) {
                let help =
                    "carry it with `with`, or collect it by giving it the loop's index first";
                return self.advise(span, format!("`{text}` exists only inside its loop"), help);
            }
            let help = "a definition reads only the arguments, the definitions above it and its own earlier elements";
            return self.advise(span, format!("`{text}` is not defined yet"), help);
        }
        let help = did_you_mean(text, self.tensors.keys().copied());
        self.advise(span, format!("unknown tensor `{text}`"), &help)
    }

    pub fn declare(&mut self, name: &Name<'a>, id: Option<TensorId>) {
        if self.tensors.contains_key(name.text) {
            let help = "tensors never change: give this one a new name";
            self.advise::<()>(&name.span, format!("`{}` is defined twice", name.text), help);
        }
        self.tensors.entry(name.text).or_insert(id);
    }

    pub fn local(&self, name: &str) -> Option<&Local<'a>> {
        self.indices.iter().find(|own| own.name == name)
    }

    /// Adds the stage `label`. If that is its name, it may read its own elements.
    pub fn define(
        &mut self,
        name: &Name<'a>,
        label: &str,
        binders: &[Binder<'a>],
        body: &Term<'a>,
    ) -> Option<TensorId> {
        self.define_like(name, label, binders, body, None)
    }

    /// The same. What the definition leaves unsaid of its type and its shape, `like` says.
    pub fn define_like(
        &mut self,
        name: &Name<'a>,
        label: &str,
        binders: &[Binder<'a>],
        body: &Term<'a>,
        like: Option<&Tensor>,
    ) -> Option<TensorId> {
        let is_new = !self.tensors.contains_key(name.text) && !binders.is_empty();
        self.own = Own {
            label: label.to_owned(),
            name: is_new.then_some(name.text),
            rank: binders.len(),
            dtype: None,
        };
        (self.indices, self.path, self.subscripts) = Default::default();
        let mut unbounded = Vec::new();
        for (position, binder) in binders.iter().enumerate() {
            let axis = like.and_then(|like| like.axes.get(position));
            match axis.filter(|_| {
                binder.end.is_none() && self.lone_uses(binder.name.text, body).is_empty()
            }) {
                Some(axis) => self.push_index(
                    &binder.name,
                    Some(axis.extent.clone()),
                    Ok(Index::axis(position)),
                )?,
                None => self.bind(binder, body, &mut unbounded)?,
            }
        }
        self.own.dtype = self.type_like(body, like.map(|like| like.dtype));
        let stage = match &body.form {
            Form::Reduce(own) => self.reduction(own, &body.span),
            _ => self.value_as(body, self.own.dtype).map(Stage::map),
        };
        self.report_unbounded(unbounded.iter().filter(|_| stage.is_some()));
        let (axes, stage) = (self.axes()?, stage?);
        let stage = Stage { body: stage.body.redirect(OWN, self.graph.next_id()), ..stage };
        let added = self.graph.add_stage(label, axes, stage);
        let explained = added.map_err(|error| self.explain(&error, &name.span));
        self.errors.keep(explained)
    }

    /// Those of the indices so far.
    pub fn axes(&self) -> Option<Vec<Axis>> {
        self.indices.iter().map(|own| Some(Axis::new(own.name, own.extent.clone()?))).collect()
    }

    /// Declares an index that runs from 0, over its bound or over what it reads in `within`.
    pub fn bind(
        &mut self,
        binder: &Binder<'a>,
        within: &Term<'a>,
        unbounded: &mut Vec<Name<'a>>,
    ) -> Option<()> {
        let (Binder { name, end, .. }, index) = (binder, binder.name.text);
        let uses = self.lone_uses(index, within);
        let extent = match (end, uses.first()) {
            (Some(end), _) => self.dimensions.extent(end, self.errors),
            (None, None) => {
                unbounded.push(name.clone());
                None
            }
            (None, Some((extent, tensor, _))) => {
                match uses.iter().find(|each| each.0.index() != extent.index()) {
                    None => Some(extent.clone()),
                    Some((other, second, at)) => {
                        let [extent, other] = [extent, other].map(Extent::show_value);
                        let message = format!(
                            "`{index}` runs over {extent} in `{tensor}`, but {other} in `{second}`"
                        );
                        self.advise(
                            at,
                            message,
                            format!("make the shapes agree, or give it a bound: `{index} < SIZE`"),
                        )
                    }
                }
            }
        };
        self.push_index(name, extent, Ok(Index::axis(self.indices.len())))
    }

    pub fn push_index(
        &mut self,
        name: &Name<'a>,
        mut extent: Option<Extent>,
        value: Result<Index, Expr>,
    ) -> Option<()> {
        let Name { text: index, span } = name;
        if self.indices.len() == MAX_AXES {
            return self.fail(span, GraphError::TooManyAxes(self.own.label.clone()).to_string());
        } else if self.local(index).is_some() {
            extent = self.fail(span, format!("index `{index}` is declared twice"));
        } else if self.dimensions.get(index).is_some() {
            extent = self.advise(span, format!("`{index}` is a dimension"), "rename the index");
        }
        self.indices.push(Local { name: index, extent, value });
        Some(())
    }

    /// An error in the body may be why an index has no extent, so this comes after it.
    pub fn report_unbounded<'n>(&mut self, names: impl Iterator<Item = &'n Name<'n>>) {
        for Name { text: index, span } in names {
            let message = format!("`{index}` stands alone in no subscript, so it has no extent");
            self.advise::<()>(span, message, &format!("give it a bound: `{index} < SIZE`"));
        }
    }

    /// Wherever `index` is a whole subscript: that dimension's extent, the tensor and the place.
    pub fn lone_uses(&self, index: &str, within: &Term) -> Vec<(Extent, String, Span)> {
        let mut uses = Vec::new();
        within.visit(&mut |term| {
            let Form::Load(name, subscripts) = &term.form else { return };
            let Some(&Some(id)) = self.tensors.get(name.text) else { return };
            let (axes, subscripts) =
                (&self.graph[id].axes, self.within_step(name, subscripts).unwrap_or(&[]));
            let pairs = subscripts.iter().zip(axes).filter(|_| subscripts.len() == axes.len());
            for (subscript, axis) in pairs.filter(|pair| pair.0.as_name() == Some(index)) {
                uses.push((axis.extent.clone(), name.text.to_owned(), subscript.span.clone()));
            }
        });
        uses
    }

    pub fn explain(&self, error: &GraphError, at: &Span) -> Diagnostic {
        let help = match error {
            GraphError::OutOfBounds { tensor, dimension, subscript, .. } => {
                let found = self.subscripts.iter().find(|(id, position, text, _)| {
                    let label = if *id == OWN { &self.own.label } else { &self.graph[*id].label };
                    (label, position, text) == (tensor, dimension, subscript)
                });
                let help = "narrow the bounds, or guard the read with `if ... then ... else ...`";
                return Diagnostic::at(found.map_or(at, |found| &found.3), error.to_string())
                    .help(help);
            }
            GraphError::VaryingOffset(_) => {
                "read them as in `y[i - 1]`, or write the steps as a `loop`"
            }
            GraphError::NoOrder { .. } => {
                "an element would need itself: go each way in a definition of its own, or use a `loop`"
            }
            _ => return explain_size(error, at),
        };
        let own = self.subscripts.iter().find(|each| each.0 == OWN);
        Diagnostic::at(own.map_or(at, |found| &found.3), error.to_string()).help(help)
    }
}
