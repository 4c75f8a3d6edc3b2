//! A kernel's arguments, its named dimensions and the extents that are written with them.

use std::collections::BTreeMap;

use raddle_ir::limits::{MAX_SIZE, MAX_SIZES};
use raddle_ir::{
    Constant, Extent, Flag, Graph, GraphError, Message, Size, TYPICAL_LENGTH, TensorId, message,
};
use raddle_schedule::did_you_mean;
use rustc_hash::FxHashSet;

use super::syntax::{Argument, Form, Kernel, Term};
use crate::diagnostic::{Diagnostic, Diagnostics, Span, quoted};
use raddle_ir::Bindings;

/// Each named dimension's value, or `None` once its lack of one has been reported.
pub struct Dimensions<'a>(BTreeMap<&'a str, Option<Extent>>);

/// The names in the arguments' shapes, in order of appearance.
fn in_signature<'a>(kernel: &Kernel<'a>) -> Vec<(&'a str, Span)> {
    let (mut names, mut seen) = (Vec::new(), FxHashSet::default());
    for term in kernel.arguments.iter().flat_map(|argument| &argument.shape) {
        term.visit(&mut |term| {
            let name = term.as_name().filter(|name| seen.insert(*name));
            names.extend(name.map(|name| (name, term.span.clone())));
        });
    }
    names
}

pub fn unbound(kernel: &Kernel, bindings: &Bindings) -> Vec<String> {
    let bound = given_values(kernel, bindings, &mut Diagnostics::default());
    let names = in_signature(kernel).into_iter().map(|(name, _)| name);
    names.filter(|name| !bound.contains_key(name)).map(str::to_owned).collect()
}

fn dim(name: &str) -> Flag {
    Flag::Dims(vec![name.to_owned()], "SIZE")
}

/// The sizes from `--dim` and from the shapes of the given inputs.
fn given_values<'a>(
    kernel: &Kernel<'a>,
    bindings: &'a Bindings,
    errors: &mut Diagnostics,
) -> BTreeMap<&'a str, i64> {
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
                let origin =
                    origin.map_or(Flag::Bare("dim").into(), |name| Message::from(quoted(name)));
                let message = message!("`{name}` is {first} in {}, but {size} in `{here}`", origin);
                errors.push(Diagnostic::at(&term.span, message));
            }
        }
    }
    bound.into_iter().map(|(name, (value, _))| (name, value)).collect()
}

impl<'a> Dimensions<'a> {
    /// Those with ranges are added to `sizes`, the signature's first.
    pub fn bind(
        kernel: &Kernel<'a>,
        bindings: &'a Bindings,
        sizes: &mut Vec<Size>,
        errors: &mut Diagnostics,
    ) -> Self {
        let given = given_values(kernel, bindings, errors).into_iter();
        let mut values: BTreeMap<_, _> =
            given.map(|(name, n)| (name, Some(Extent::named(name, n)))).collect();
        let signature = in_signature(kernel);
        let mut dynamic: Vec<_> = bindings.ranges.iter().collect();
        dynamic.sort_by_key(|(name, _)| {
            signature.iter().position(|each| each.0 == *name).unwrap_or(usize::MAX)
        });
        for (name, range) in dynamic {
            let (least, most) = (*range.start(), *range.end());
            let size = Size::new(sizes.len(), name, least, most).ok_or_else(|| {
                let message = format!("dimension {} cannot range from {least} to {most}", quoted(name));
                Diagnostic::new(message).help(message!("up to {MAX_SIZES} dimensions may each have two or more of the sizes 0 to {MAX_SIZE}; `{}` fixes one", dim(name)))
            });
            let size = errors.keep(size).map(|own| match bindings.undeclared.contains(name) {
                true => Size { typical: TYPICAL_LENGTH.min(most), is_declared: false, ..own },
                false => own,
            });
            values.insert(name, size.as_ref().map(Extent::of_size));
            sizes.extend(size);
        }
        for (name, span) in signature {
            values.entry(name).or_insert_with(|| {
                let error = Diagnostic::at(&span, format!("dimension `{name}` has no value"));
                errors.push(error.help(message!("give the inputs, or `{}`", dim(name))));
                None
            });
        }
        let dimensions = Dimensions(values);
        dimensions.check_all_used(
            kernel,
            bindings.dimensions.keys().chain(bindings.ranges.keys()),
            errors,
        );
        dimensions
    }

    fn check_all_used(
        &self,
        kernel: &Kernel,
        given: impl Iterator<Item = &'a String>,
        errors: &mut Diagnostics,
    ) {
        let Some(terms) = kernel.terms() else { return };
        let mut used = FxHashSet::default();
        terms.iter().for_each(|term| term.visit(&mut |term| used.extend(term.as_name())));
        for name in given.filter(|name| !used.contains(name.as_str())) {
            let error = Diagnostic::new(format!("the kernel has no dimension {}", quoted(name)));
            errors.push(error.help(did_you_mean(name, self.names().filter(|n| used.contains(n)))));
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }

    /// `Some(None)` for a dimension with no value.
    pub fn get(&self, name: &str) -> Option<Option<&Extent>> {
        self.0.get(name).map(Option::as_ref)
    }

    pub fn extent(&self, term: &Term, errors: &mut Diagnostics) -> Option<Extent> {
        let result = match &term.form {
            Form::Integer(value) => i64::try_from(*value).ok().map(Extent::from),
            Form::Name(name) => match self.get(name) {
                Some(value) => Some(value?.clone()),
                None if errors.is_full() => return None,
                None => {
                    let near = did_you_mean(name, self.names());
                    let error = Diagnostic::at(&term.span, format!("unknown dimension `{name}`"));
                    errors.push(error.help(message!("`{}` defines it; else {near}", dim(name))));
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
        let message =
            "this extent overflows, or divides by a number that is not positive and fixed";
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
    if let Some(dynamic) = shape.iter().find(|extent| argument.is_constant && extent.is_dynamic()) {
        let message =
            format!("`{name}` is const, so its extent `{dynamic}` cannot wait for run time");
        let help = message!("give its value, or `{}`", dim("NAME"));
        errors.push(Diagnostic::at(span, message).help(help));
        return None;
    }
    if let Some(array) = value {
        let size = |(axis, extent): (usize, &Extent)| match array.shape().get(axis) {
            Some(&size) if extent.is_dynamic() => size as i64,
            _ => extent.get(),
        };
        let expected = format!("{dtype}{:?}", Vec::from_iter(shape.iter().enumerate().map(size)));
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
    errors.keep(added.map_err(|error| explain_size(&error, span)))
}

pub fn explain_size(error: &GraphError, span: &Span) -> Diagnostic {
    let diagnostic = Diagnostic::at(span, error.to_string());
    match error {
        GraphError::MaybeNegative { .. } => {
            diagnostic.help(message!("allow fewer, with `{}`", Flag::AnyRange))
        }
        _ => diagnostic,
    }
}
