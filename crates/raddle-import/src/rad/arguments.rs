//! A kernel's arguments, its named dimensions and the extents that are written with them.

use std::collections::BTreeMap;

use raddle_ir::{Constant, Extent, Graph, TensorId};
use raddle_schedule::did_you_mean;
use rustc_hash::FxHashSet;

use super::syntax::{Argument, Form, Kernel, Term};
use crate::diagnostic::{Diagnostic, Diagnostics, quoted};
use crate::onnx::Bindings;

/// Each named dimension's value, or `None` once its lack of one has been reported.
pub struct Dimensions<'a>(BTreeMap<&'a str, Option<i64>>);

impl<'a> Dimensions<'a> {
    pub fn bind(kernel: &Kernel<'a>, bindings: &'a Bindings, errors: &mut Diagnostics) -> Self {
        let flags = bindings.dimensions.iter();
        let mut bound: BTreeMap<_, _> = flags.map(|(name, &n)| (&**name, (n, None))).collect();
        for argument in &kernel.arguments {
            let shape = bindings.inputs.get(argument.name.text).map(|array| array.shape());
            let shape = shape.filter(|shape| shape.len() == argument.shape.len());
            for (term, &size) in argument.shape.iter().zip(shape.unwrap_or_default()) {
                let Some(name) = term.as_name() else { continue };
                let here = argument.name.text;
                let (first, origin) = *bound.entry(name).or_insert((size as i64, Some(here)));
                if first != size as i64 {
                    let origin = origin.map_or("--dim".to_owned(), quoted);
                    let message =
                        format!("`{name}` is {first} in {origin}, but {size} in `{here}`");
                    errors.push(Diagnostic::at(&term.span, message));
                }
            }
        }
        let mut values: BTreeMap<_, _> = bound.into_iter().map(|(k, v)| (k, Some(v.0))).collect();
        for term in kernel.arguments.iter().flat_map(|argument| &argument.shape) {
            term.visit(&mut |term| {
                let Some(name) = term.as_name().filter(|name| !values.contains_key(name)) else {
                    return;
                };
                values.insert(name, None);
                let error = Diagnostic::at(&term.span, format!("dimension `{name}` has no value"));
                errors.push(error.help(format!("give the inputs, or `--dim {name}=SIZE`")));
            });
        }
        let dimensions = Dimensions(values);
        dimensions.check_all_used(kernel, bindings, errors);
        dimensions
    }

    fn check_all_used(&self, kernel: &Kernel, bindings: &Bindings, errors: &mut Diagnostics) {
        let mut terms: Vec<_> = kernel.arguments.iter().flat_map(|each| &each.shape).collect();
        for (_, definition) in &kernel.definitions {
            let Some(definition) = definition else { return };
            let reduced = definition.reduction.iter().flat_map(|(_, binders)| binders);
            terms.extend(definition.axes.iter().chain(reduced).flat_map(|binder| &binder.bound));
            terms.push(&definition.body);
        }
        let mut used = FxHashSet::default();
        terms.iter().for_each(|term| term.visit(&mut |term| used.extend(term.as_name())));
        for name in bindings.dimensions.keys().filter(|name| !used.contains(name.as_str())) {
            let error = Diagnostic::new(format!("the kernel has no dimension {}", quoted(name)));
            errors.push(error.help(did_you_mean(name, self.names().filter(|n| used.contains(n)))));
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }

    /// `Some(None)` for a dimension with no value.
    pub fn get(&self, name: &str) -> Option<Option<i64>> {
        self.0.get(name).copied()
    }

    pub fn extent(&self, term: &Term, errors: &mut Diagnostics) -> Option<Extent> {
        let result = match &term.form {
            Form::Integer(value) => i64::try_from(*value).ok().map(Extent::from),
            Form::Name(name) => match self.get(name) {
                Some(value) => Some(Extent::named(name, value?)),
                None if errors.is_full() => return None,
                None => {
                    let near = did_you_mean(name, self.names());
                    let error = Diagnostic::at(&term.span, format!("unknown dimension `{name}`"));
                    errors.push(error.help(format!("`--dim {name}=SIZE` defines it; else {near}")));
                    return None;
                }
            },
            Form::Prefix("-", operand) => {
                Extent::from(0).checked_sub(&self.extent(operand, errors)?)
            }
            Form::Infix(symbol @ ("+" | "-" | "*" | "/" | "%"), operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.extent(operand, errors));
                let (a, b) = (a?, b?);
                match *symbol {
                    "+" => a.checked_add(&b),
                    "-" => a.checked_sub(&b),
                    "*" => a.checked_mul(&b),
                    "/" => a.checked_div(&b),
                    _ => a.checked_div(&b).and_then(|q| a.checked_sub(&q.checked_mul(&b)?)),
                }
            }
            _ => {
                let help = "it is made of whole numbers, named dimensions and `+ - * / %`";
                errors.push(Diagnostic::at(&term.span, "this is not an extent").help(help));
                return None;
            }
        };
        let message = "this extent overflows, or divides by a number that is not positive";
        errors.keep(result.ok_or_else(|| Diagnostic::at(&term.span, message)))
    }
}

/// Adds an input, or a constant if the argument is `const` and has a value.
pub fn add_argument(
    graph: &mut Graph,
    argument: &Argument,
    dimensions: &Dimensions,
    bindings: &Bindings,
    errors: &mut Diagnostics,
) -> Option<TensorId> {
    let shape: Vec<_> = argument.shape.iter().map(|term| dimensions.extent(term, errors)).collect();
    let (shape, dtype): (Vec<_>, _) = (shape.into_iter().collect::<Option<_>>()?, argument.dtype?);
    let (name, span) = (argument.name.text, &argument.name.span);
    let value = bindings.inputs.get(name);
    if let Some(array) = value {
        let expected = format!("{dtype}{:?}", Vec::from_iter(shape.iter().map(Extent::get)));
        let given = format!("{}{:?}", array.dtype(), array.shape());
        if expected != given {
            let message = format!("`{name}` must be {expected}, but its value is {given}");
            errors.push(Diagnostic::at(span, message));
            return None;
        }
    }
    let added = match value.filter(|_| argument.is_constant) {
        Some(array) => graph.add_constant(name, Constant::Memory(array.clone())),
        None => graph.add_input(name, dtype, shape),
    };
    errors.keep(added.map_err(|error| Diagnostic::at(span, error.to_string())))
}
