//! The grammar of kernels. After an error it goes on at the next definition.

use raddle_ir::limits::MAX_EXPRESSION_DEPTH;
use raddle_ir::{DType, Reducer};
use raddle_schedule::did_you_mean;

use super::syntax::{
    Argument, Binder, Definition, Form, Kernel, Name, Term, dtype_named, is_comparison,
};
use super::tokens::{Cursor, Kind, Parsed};
use crate::diagnostic::{Diagnostic, Diagnostics, Span, quoted};

const REDUCERS: [Reducer; 4] = [Reducer::Sum, Reducer::Prod, Reducer::Maximum, Reducer::Minimum];

/// How tightly operators bind.
const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SUM: u8 = 5;
const NEGATION: u8 = 7;

fn binding(symbol: &str) -> Option<u8> {
    match symbol {
        "or" => Some(1),
        "and" => Some(2),
        "+" | "-" => Some(SUM),
        "*" | "/" | "%" => Some(6),
        _ => is_comparison(symbol).then_some(COMPARISON),
    }
}

/// `None` if the signature is broken. The definitions are still searched for errors.
pub fn kernel<'a>(cursor: &mut Cursor<'a>, errors: &mut Diagnostics) -> Option<Kernel<'a>> {
    let is_kernel = cursor.is("kernel");
    let signature = signature(cursor, errors);
    let kernel = errors.keep(signature);
    if kernel.is_none() {
        cursor.skip_until(|cursor| cursor.is("{") || cursor.is("schedule"));
        if !is_kernel || !cursor.eat("{") {
            return None;
        }
    }
    let mut definitions = Vec::new();
    let is_over = |cursor: &Cursor| {
        cursor.is("}") || cursor.is_done() || cursor.is("schedule") && cursor.ahead(1).text == "{"
    };
    while !is_over(cursor) && !errors.is_full() {
        let start = cursor.position();
        let name = errors.keep(cursor.name("a definition such as `y[i] = x[i]`"));
        let definition = name.as_ref().and_then(|_| errors.keep(definition(cursor)));
        if definition.is_none() {
            cursor.go_to(start + 1);
            cursor.skip_until(|cursor| is_over(cursor) || starts_definition(cursor));
        }
        definitions.extend(name.map(|name| (name, definition)));
    }
    errors.keep(cursor.expect("}"));
    Some(Kernel { definitions, ..kernel? })
}

/// Whether a line that has the `=` of a definition starts here.
fn starts_definition(cursor: &Cursor) -> bool {
    let rest = (1..).map(|distance| cursor.ahead(distance)).take_while(|token| !token.starts_line);
    let first = cursor.peek();
    first.starts_line && first.kind == Kind::Word && { rest }.any(|token| token.text == "=")
}

fn signature<'a>(cursor: &mut Cursor<'a>, errors: &mut Diagnostics) -> Parsed<Kernel<'a>> {
    let example = "a file starts like `kernel double(x: f32[8]) -> y {`";
    cursor.expect("kernel").map_err(|error| error.help(example))?;
    let name = cursor.name("the kernel's name")?;
    cursor.expect("(")?;
    let arguments = cursor.list(")", |cursor| argument(cursor, errors))?;
    cursor.expect("->").map_err(|error| error.help(example))?;
    let mut results = vec![cursor.name("the name of a result")?];
    while cursor.eat(",") {
        results.push(cursor.name("the name of a result")?);
    }
    cursor.expect("{")?;
    Ok(Kernel { name, arguments, results, definitions: Vec::new() })
}

fn argument<'a>(cursor: &mut Cursor<'a>, errors: &mut Diagnostics) -> Parsed<Argument<'a>> {
    let is_constant = cursor.ahead(1).text != ":" && cursor.eat("const");
    let name = cursor.name("an argument such as `x: f32[4, 8]`")?;
    cursor.expect(":")?;
    let element = cursor.name("a type such as `f32[4, 8]`")?;
    let dtype = dtype_named(element.text);
    if dtype.is_none() && !errors.is_full() {
        let error = Diagnostic::at(&element.span, format!("unknown type {}", quoted(element.text)));
        errors.push(error.help(did_you_mean(element.text, DType::ALL.map(DType::name))));
    }
    let shape = if cursor.eat("[") { cursor.list("]", |c| term(c, SUM, 0))? } else { Vec::new() };
    Ok(Argument { name, is_constant, dtype, shape })
}

/// What follows the name.
fn definition<'a>(cursor: &mut Cursor<'a>) -> Parsed<Definition<'a>> {
    let axes = if cursor.eat("[") { cursor.list("]", binder)? } else { Vec::new() };
    cursor.expect("=")?;
    let mut reduction = None;
    if let Some(reducer) = reducer(cursor) {
        cursor.go_to(cursor.position() + 2);
        if cursor.is(")") {
            return Err(cursor.expected("the indices to reduce over"));
        }
        let help = format!("a reduction names its indices first: `{}(k) x[k]`", reducer.name());
        reduction = Some((reducer, cursor.list(")", binder).map_err(|error| error.help(help))?));
    }
    let body = term(cursor, 0, 0)?;
    if cursor.peek().starts_line || cursor.is("}") || starts_on_same_line(cursor) {
        return Ok(Definition { axes, reduction, body });
    }
    let error = cursor.expected("an operator or the end of the definition");
    Err(match &body.form {
        Form::Call(name, _) => error.help(match name.text {
            "max" | "min" => format!("the reducer is called `{}imum`", name.text),
            _ => "the reducers are `sum`, `prod`, `maximum` and `minimum`".to_owned(),
        }),
        _ => error,
    })
}

/// Whether another definition follows without a line break.
fn starts_on_same_line(cursor: &Cursor) -> bool {
    let mut tokens = (1..).map(|distance| cursor.ahead(distance));
    let after_axes = match cursor.ahead(1).text {
        "[" => tokens.find(|token| token.text == "]" || token.starts_line).and(tokens.next()),
        _ => tokens.next(),
    };
    cursor.peek().kind == Kind::Word && after_axes.is_some_and(|token| token.text == "=")
}

fn reducer(cursor: &Cursor) -> Option<Reducer> {
    REDUCERS.into_iter().find(|reducer| cursor.is(reducer.name()) && cursor.ahead(1).text == "(")
}

fn binder<'a>(cursor: &mut Cursor<'a>) -> Parsed<Binder<'a>> {
    let name = cursor.name("the name of an index")?;
    Ok(Binder { name, bound: cursor.eat("<").then(|| term(cursor, SUM, 0)).transpose()? })
}

/// A term whose operators bind at least as tightly as `least`, inside `nesting` others.
fn term<'a>(cursor: &mut Cursor<'a>, least: u8, nesting: u32) -> Parsed<Term<'a>> {
    let start = cursor.span();
    if nesting > MAX_EXPRESSION_DEPTH {
        return Err(too_deep(&start));
    }
    let mut left = operand(cursor, nesting + 1)?;
    while let Some(strength) = binding(cursor.peek().text).filter(|&strength| strength >= least) {
        let symbol = cursor.take().text;
        let right = term(cursor, strength + 1, nesting + 1)?;
        left = node(Form::Infix(symbol, Box::new([left, right])), cursor.since(&start))?;
        if strength == COMPARISON && is_comparison(cursor.peek().text) {
            let error = Diagnostic::at(&cursor.span(), "comparisons cannot be chained");
            return Err(error.help("write `a < b and b < c`"));
        }
    }
    Ok(left)
}

fn operand<'a>(cursor: &mut Cursor<'a>, nesting: u32) -> Parsed<Term<'a>> {
    if let Some(reducer) = reducer(cursor) {
        let message = format!("`{}` must come first in a definition", reducer.name());
        let help = "give the reduction a definition of its own, and read its result here";
        return Err(Diagnostic::at(&cursor.span(), message).help(help));
    }
    let token = cursor.peek().clone();
    if !matches!(token.kind, Kind::Word | Kind::Integer | Kind::Float)
        && !matches!(token.text, "(" | "-")
    {
        return Err(cursor.expected("an expression"));
    }
    cursor.take();
    let name = Name { text: token.text, span: token.span.clone() };
    let too_large = || Diagnostic::at(&token.span, "this number is too large");
    let inner = |cursor: &mut Cursor<'a>| term(cursor, 0, nesting);
    let form = match (token.kind, token.text) {
        (Kind::Integer, text) => Form::Integer(text.parse::<u64>().or(Err(too_large()))?.into()),
        (Kind::Float, text) => {
            Form::Float(text.parse().ok().filter(|x: &f64| x.is_finite()).ok_or_else(too_large)?)
        }
        (_, "(") => {
            let inside = inner(cursor)?;
            return cursor.expect(")").map(|()| inside);
        }
        (_, "-") => match term(cursor, NEGATION, nesting)? {
            Term { form: Form::Integer(value), .. } => Form::Integer(-value),
            operand => Form::Prefix("-", Box::new(operand)),
        },
        _ if cursor.eat("[") => Form::Load(name, cursor.list("]", inner)?),
        (_, "not") => Form::Prefix("not", Box::new(term(cursor, NOT, nesting)?)),
        (_, "if") => {
            let condition = inner(cursor)?;
            let then = cursor.expect("then").and_then(|()| inner(cursor))?;
            let otherwise = cursor.expect("else").and_then(|()| inner(cursor))?;
            Form::If(Box::new([condition, then, otherwise]))
        }
        _ if cursor.eat("(") => Form::Call(name, cursor.list(")", inner)?),
        (_, text) => Form::Name(text),
    };
    node(form, cursor.since(&token.span))
}

fn node(form: Form<'_>, span: Span) -> Parsed<Term<'_>> {
    let depth = 1 + form.operands().iter().map(|operand| operand.depth).max().unwrap_or(0);
    if depth > MAX_EXPRESSION_DEPTH { Err(too_deep(&span)) } else { Ok(Term { form, span, depth }) }
}

pub fn too_deep(span: &Span) -> Diagnostic {
    let message = format!("this expression is nested more than {MAX_EXPRESSION_DEPTH} deep");
    Diagnostic::at(span, message).help("compute it in several stages")
}
