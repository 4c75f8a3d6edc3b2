//! The grammar of kernels. After an error it goes on at the next definition.

use raddle_ir::limits::MAX_EXPRESSION_DEPTH;
use raddle_ir::{DType, Reducer};
use raddle_schedule::did_you_mean;

use super::syntax::{
    Argument, Binder, Definition, Form, Kernel, Loop, Name, Reduction, Statement, Term,
    dtype_named, is_comparison,
};
use super::tokens::{Cursor, Kind, Parsed};
use crate::diagnostic::{Diagnostic, Diagnostics, Span, quoted};

/// With whether each gives a position.
const REDUCERS: [(&str, Reducer, bool); 6] = [
    ("sum", Reducer::Sum, false),
    ("prod", Reducer::Prod, false),
    ("maximum", Reducer::Maximum, false),
    ("minimum", Reducer::Minimum, false),
    ("argmax", Reducer::Maximum, true),
    ("argmin", Reducer::Minimum, true),
];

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
    while cursor.eat("fn") {
        if errors.keep(function(cursor)).is_none() {
            cursor.skip_until(|cursor| {
                cursor.peek().starts_line && (cursor.is("fn") || cursor.is("kernel"))
            });
        }
    }
    let is_kernel = cursor.is("kernel");
    let signature = signature(cursor, errors);
    let kernel = errors.keep(signature);
    if kernel.is_none() {
        cursor.skip_until(|cursor| cursor.is("{") || cursor.is("schedule"));
        if !is_kernel || !cursor.eat("{") {
            return None;
        }
    }
    let mut statements = Vec::new();
    while !is_over(cursor) && !errors.is_full() {
        match is_keyword(cursor, "loop") {
            true => statements.extend(repetition(cursor, errors)),
            false => statements.extend(definition(cursor, errors).map(Statement::Definition)),
        }
    }
    errors.keep(cursor.expect("}"));
    Some(Kernel { statements, ..kernel? })
}

fn is_over(cursor: &Cursor) -> bool {
    cursor.is("}") || cursor.is_done() || cursor.is("schedule") && cursor.ahead(1).text == "{"
}

/// Before a name, `loop` and `next` are none themselves.
fn is_keyword(cursor: &Cursor, word: &str) -> bool {
    cursor.is(word) && cursor.ahead(1).kind == Kind::Word
}

/// What follows `fn`.
fn function(cursor: &mut Cursor) -> Parsed<()> {
    let name = cursor.name("the function's name")?;
    cursor.expect("(")?;
    let parameters = cursor.list(")", |cursor| cursor.name("the name of a parameter"))?;
    cursor.expect("=")?;
    let body = term(cursor, 0, 0)?;
    cursor.functions.define(name, parameters, body)
}

/// The loop or, if its header is broken, its definitions as failed ones.
fn repetition<'a>(cursor: &mut Cursor<'a>, errors: &mut Diagnostics) -> Vec<Statement<'a>> {
    let help = "a loop starts like `loop t < 100 with u = start while COND {`";
    let header = errors.keep(loop_header(cursor).map_err(|error| error.help(help)));
    if header.is_none() {
        cursor.skip_until(|cursor| cursor.is("{") || is_over(cursor));
        cursor.eat("{");
    }
    let mut definitions = Vec::new();
    while !is_over(cursor) && !errors.is_full() {
        if is_keyword(cursor, "loop") {
            let help = "use one loop over all the steps, or a recurrence for the inner one";
            errors.push(Diagnostic::at(&cursor.span(), "loops do not nest").help(help));
            cursor.skip_until(|cursor| cursor.is("}"));
            cursor.take();
        } else {
            definitions.extend(definition(cursor, errors));
        }
    }
    errors.keep(cursor.expect("}"));
    let failed = |own| Statement::Definition(Definition { body: None, ..own });
    match header {
        Some(header) => vec![Statement::Loop(Loop { definitions, ..header })],
        None => definitions.into_iter().map(failed).collect(),
    }
}

fn loop_header<'a>(cursor: &mut Cursor<'a>) -> Parsed<Loop<'a>> {
    cursor.take();
    let counter = cursor.name("the name of the step's number")?;
    let (count, mut carried) =
        (cursor.expect("<").and_then(|()| term(cursor, SUM, 0))?, Vec::new());
    while cursor.eat(if carried.is_empty() { "with" } else { "," }) {
        let name = cursor.name("a carried name")?;
        carried.push((name, cursor.expect("=").and_then(|()| term(cursor, 0, 0))?));
    }
    let condition = cursor.eat("while").then(|| whole(cursor, 0)).transpose()?;
    cursor.expect("{").map(|()| Loop {
        counter,
        count,
        carried,
        condition,
        definitions: Vec::new(),
    })
}

fn definition<'a>(cursor: &mut Cursor<'a>, errors: &mut Diagnostics) -> Option<Definition<'a>> {
    let start = cursor.position();
    let is_next = is_keyword(cursor, "next") && cursor.eat("next");
    let name = errors.keep(cursor.name("a definition such as `y[i] = x[i]`"));
    let (axes, body) = name.as_ref().and_then(|_| errors.keep(axes_and_body(cursor))).unzip();
    if body.is_none() {
        cursor.go_to(start + 1);
        cursor.skip_until(|cursor| is_over(cursor) || starts_definition(cursor));
    }
    Some(Definition { name: name?, is_next, axes: axes.unwrap_or_default(), body })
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
    let mut results = Vec::new();
    while results.is_empty() || cursor.eat(",") {
        let name = cursor.name("the name of a result")?;
        let tensor = cursor.eat("=").then(|| cursor.name("the name of a tensor")).transpose()?;
        results.push([name.clone(), tensor.unwrap_or(name)]);
    }
    cursor.expect("{")?;
    Ok(Kernel { name, arguments, results, statements: Vec::new() })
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
fn axes_and_body<'a>(cursor: &mut Cursor<'a>) -> Parsed<(Vec<Binder<'a>>, Term<'a>)> {
    let axes = if cursor.eat("[") { cursor.list("]", binder)? } else { Vec::new() };
    cursor.expect("=")?;
    let body = whole(cursor, 0)?;
    if cursor.peek().starts_line || cursor.is("}") || starts_on_same_line(cursor) {
        return Ok((axes, body));
    }
    let error = cursor.expected("an operator or the end of the definition");
    Err(match &body.form {
        Form::Call(name, _) => error.help(match name.text {
            "max" | "min" => format!("the reducer is called `{}imum`", name.text),
            _ => "the reducers are `sum`, `prod`, `maximum`, `minimum`, `argmax` and `argmin`"
                .to_owned(),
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
    let is_keyword = is_keyword(cursor, "next") || is_keyword(cursor, "loop");
    is_keyword
        || cursor.peek().kind == Kind::Word && after_axes.is_some_and(|token| token.text == "=")
}

fn reducer(cursor: &Cursor) -> Option<(&'static str, Reducer, bool)> {
    REDUCERS.into_iter().find(|own| cursor.is(own.0) && cursor.ahead(1).text == "(")
}

fn binder<'a>(cursor: &mut Cursor<'a>) -> Parsed<Binder<'a>> {
    let name = cursor.name("the name of an index")?;
    Ok(Binder {
        name,
        start: None,
        end: cursor.eat("<").then(|| term(cursor, SUM, 0)).transpose()?,
    })
}

/// A term, or a reducer with all that follows it.
fn whole<'a>(cursor: &mut Cursor<'a>, nesting: u32) -> Parsed<Term<'a>> {
    let (start, Some((word, reducer, is_position))) = (cursor.span(), reducer(cursor)) else {
        return term(cursor, 0, nesting);
    };
    if nesting > MAX_EXPRESSION_DEPTH {
        return Err(too_deep(&start));
    }
    cursor.go_to(cursor.position() + 2);
    if cursor.is(")") {
        return Err(cursor.expected("the indices to reduce over"));
    }
    let help = format!("a reduction names its indices first: `{word}(k) x[k]`");
    let (mut binders, mut condition) = (Vec::new(), None);
    while binders.is_empty() || cursor.eat(",") && !cursor.is(")") {
        let mut own = binder(cursor).map_err(|error| error.help(&help))?;
        if own.end.is_none() && cursor.eat("in") {
            own.start = Some(term(cursor, SUM, nesting + 1)?);
            own.end = Some(cursor.expect("..").and_then(|()| term(cursor, SUM, nesting + 1))?);
        }
        binders.push(own);
    }
    if cursor.eat("where") {
        condition = Some(term(cursor, 0, nesting + 1)?);
    }
    if !cursor.eat(")") {
        return Err(cursor.expected("`,` or `)`").help(help));
    }
    let body = whole(cursor, nesting + 1)?;
    node(
        Form::Reduce(Box::new(Reduction { reducer, is_position, binders, condition, body })),
        cursor.since(&start),
    )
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
    if let Some((word, ..)) = reducer(cursor) {
        let message = format!("`{word}` must come first in a definition, or in parentheses");
        let help = format!("write `({word}(k) ...)`, which shows where the reduction ends");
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
            let inside = whole(cursor, nesting)?;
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
        _ if cursor.eat("(") => {
            let arguments = cursor.list(")", |cursor| whole(cursor, nesting))?;
            return cursor.functions.call(name, arguments, cursor.since(&token.span));
        }
        (_, text) => Form::Name(text),
    };
    node(form, cursor.since(&token.span))
}

pub fn node(form: Form<'_>, span: Span) -> Parsed<Term<'_>> {
    let depth = 1 + form.operands().iter().map(|operand| operand.depth).max().unwrap_or(0);
    if depth > MAX_EXPRESSION_DEPTH { Err(too_deep(&span)) } else { Ok(Term { form, span, depth }) }
}

pub fn too_deep(span: &Span) -> Diagnostic {
    let message = format!("this expression is nested more than {MAX_EXPRESSION_DEPTH} deep");
    Diagnostic::at(span, message).help("compute it in several stages")
}
