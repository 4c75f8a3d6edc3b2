//! `fn`: a function of values. A call becomes a copy of its body, which is typed where it stands.

use raddle_ir::limits::MAX_EXPRESSION_SIZE;
use rustc_hash::FxHashMap;

use super::parser::node;
use super::syntax::{Form, Name, Term};
use super::tokens::Parsed;
use super::values::is_built_in;
use crate::diagnostic::{Diagnostic, Span};

/// The terms that all the calls of one file may add.
const MAX_COPIED_TERMS: usize = 1 << 22;

#[derive(Default)]
pub struct Functions<'a> {
    defined: FxHashMap<&'a str, (Vec<Name<'a>>, Term<'a>)>,
    copied: usize,
}

fn size(term: &Term) -> usize {
    1 + term.form.operands().into_iter().map(size).sum::<usize>()
}

impl<'a> Functions<'a> {
    pub fn define(
        &mut self,
        name: Name<'a>,
        parameters: Vec<Name<'a>>,
        body: Term<'a>,
    ) -> Parsed<()> {
        let refuse = |at: &Span, message: String, help| Err(Diagnostic::at(at, message).help(help));
        if self.defined.contains_key(name.text) || is_built_in(name.text) {
            return refuse(
                &name.span,
                format!("there is already a function `{}`", name.text),
                "rename this one",
            );
        }
        let mut names = rustc_hash::FxHashSet::from_iter(["inf", "nan", "true", "false"]);
        if let Some(twice) = parameters.iter().find(|own| !names.insert(own.text)) {
            return refuse(
                &twice.span,
                format!("`{}` already has a meaning", twice.text),
                "rename this parameter",
            );
        }
        let mut result = Ok(());
        body.visit(&mut |term| {
            let only_values = "a function sees only its parameters: pass this as one";
            result = std::mem::replace(&mut result, Ok(())).and(match &term.form {
                Form::Name(text) if !names.contains(text) => {
                    refuse(&term.span, format!("unknown name `{text}`"), only_values)
                }
                Form::Load(..) | Form::Reduce(_) => refuse(
                    &term.span,
                    "a function cannot read tensors or reduce".into(),
                    only_values,
                ),
                Form::Call(own, _) if own.text == name.text => refuse(
                    &own.span,
                    format!("`{}` calls itself", own.text),
                    "use a recurrence or a `loop`",
                ),
                Form::Call(own, _) if !is_built_in(own.text) => refuse(
                    &own.span,
                    format!("unknown function `{}`", own.text),
                    "a function calls only those above it",
                ),
                _ => Ok(()),
            });
        });
        self.defined.insert(name.text, (parameters, body));
        result
    }

    pub fn call(
        &mut self,
        name: Name<'a>,
        arguments: Vec<Term<'a>>,
        span: Span,
    ) -> Parsed<Term<'a>> {
        let Some((parameters, body)) = self.defined.get(name.text) else {
            return node(Form::Call(name, arguments), span);
        };
        if parameters.len() != arguments.len() {
            let (wanted, given) = (parameters.len(), arguments.len());
            let plural = if wanted == 1 { "" } else { "s" };
            return Err(Diagnostic::at(
                &span,
                format!("`{}` takes {wanted} argument{plural}, not {given}", name.text),
            ));
        }
        let given = |(name, term): (&Name<'a>, Term<'a>)| (name.text, (size(&term), term));
        let given: FxHashMap<_, _> = parameters.iter().zip(arguments).map(given).collect();
        let mut total = 0;
        body.visit(&mut |term| {
            total += 1 + term.as_name().and_then(|name| given.get(name)).map_or(0, |own| own.0)
        });
        self.copied += total;
        if total > 2 * MAX_EXPRESSION_SIZE as usize || self.copied > MAX_COPIED_TERMS {
            let message = format!("written out, this call of `{}` is too large", name.text);
            return Err(
                Diagnostic::at(&span, message).help("give its arguments definitions of their own")
            );
        }
        Ok(Term { span, ..substituted(body, &given)? })
    }
}

fn substituted<'a>(
    term: &Term<'a>,
    given: &FxHashMap<&str, (usize, Term<'a>)>,
) -> Parsed<Term<'a>> {
    let with = |own: &Term<'a>| substituted(own, given);
    let form = match &term.form {
        Form::Name(name) if let Some((_, own)) = given.get(name) => {
            return node(Form::Argument(Box::new(own.clone())), own.span.clone());
        }
        Form::Call(name, terms) => {
            Form::Call(name.clone(), terms.iter().map(with).collect::<Parsed<_>>()?)
        }
        Form::Prefix(symbol, own) => Form::Prefix(symbol, Box::new(with(own)?)),
        Form::Argument(own) => return with(own),
        Form::Infix(symbol, own) => Form::Infix(symbol, Box::new([with(&own[0])?, with(&own[1])?])),
        Form::If(own) => Form::If(Box::new([with(&own[0])?, with(&own[1])?, with(&own[2])?])),
        other => other.clone(),
    };
    node(form, term.span.clone())
}
