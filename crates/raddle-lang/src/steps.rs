//! The grammar of schedules. Whether a step's names and numbers make sense is for the step to say.

use raddle_ir::Dot;
use raddle_schedule::gpu::{GpuIndex, Space};
use raddle_schedule::{Action, Digit, LayoutDimension, Schedule, Step, did_you_mean};

use super::tokens::{Cursor, Kind, Parsed};
use crate::diagnostic::{Diagnostic, Diagnostics, Span, quoted};

/// How each step is written.
const USAGE: [&str; 34] = [
    "split(LOOP, FACTOR) -> OUTER, INNER",
    "fuse(LOOP, LOOP, ...) -> NAME",
    "reorder(LOOP, LOOP, ...)",
    "cut(LOOP, AT) -> FIRST, SECOND",
    "vectorize(LOOP)",
    "unroll(LOOP)` or `unroll(LOOP, FACTOR)",
    "parallel(LOOP)",
    "compute_at(STAGE, LOOP)",
    "store_at(STAGE, LOOP)",
    "fold(AXIS, LENGTH)",
    "inline()",
    "precompute()",
    "factor()",
    "narrow(DOT, AXIS)` or `narrow(DOT)`, with `dot_i16`, `dot_u8i8`, `dot_u8i7` or `dot_i8",
    "quantize()",
    "round_up(UNIT, UNIT, ...)",
    "stream(BLOCK)",
    "accumulate(LOOP) -> NAME",
    "pack(TENSOR, LOOP) -> NAME` or `pack(TENSOR) -> NAME",
    "rfactor(LOOP) -> NAME",
    "layout(AXIS, AXIS / 16, AXIS % 16, ...)",
    "pad(AXIS, BEFORE, AFTER)",
    "prefetch(TENSOR, LOOP, AHEAD)",
    "merge(STAGE, ...) -> MERGED",
    "winograd(TILE)",
    "time_tile(DEPTH, FRONT, TILE_X, TILE_Y, ...)",
    "bind(LOOP, block.x)` or `bind(LOOP, thread.x)`, with `x`, `y` or `z",
    "store_in(shared)` or `store_in(local)",
    "swizzle(32)`, `swizzle(64)` or `swizzle(128)",
    "tma()",
    "pipeline(LOOP, BUFFERS)",
    "specialize()",
    "persist(BLOCKS)",
    "tensorize(LOOP, INSTRUCTION)",
];

enum Operand {
    Name(String),
    Number(i64),
    Digits(LayoutDimension),
}

/// Reads from the word `schedule` to the end of the file. After an error it goes on at the next line.
pub fn schedule(cursor: &mut Cursor, errors: &mut Diagnostics) -> Schedule {
    cursor.take();
    errors.keep(cursor.expect("{"));
    let mut steps = Vec::new();
    while !cursor.is("}") && !cursor.is_done() && !errors.is_full() {
        let start = cursor.position();
        match errors.keep(step(cursor)) {
            Some(step) => steps.push(step),
            None => {
                cursor.go_to(start + 1);
                let starts_step =
                    |c: &Cursor| c.peek().starts_line && matches!(c.ahead(1).text, "." | "(");
                cursor.skip_until(|cursor| cursor.is("}") || starts_step(cursor));
            }
        }
    }
    if errors.keep(cursor.expect("}")).is_some() && !cursor.is_done() {
        errors.push(cursor.expected("the end of the file").help("a file holds only one schedule"));
    }
    Schedule { steps }
}

fn step(cursor: &mut Cursor) -> Parsed<Step> {
    let start = cursor.span();
    let path = path(cursor, "a step such as `c.split(i, 8)`")?;
    let end = cursor.since(&start).end;
    let Some((stage, word)) = path.rsplit_once('.') else {
        let help = "a step starts with its stage, as in `c.split(i, 8)`";
        return Err(cursor.expected("`.`").help(help));
    };
    let usage = usage(word, &(end - word.len()..end))?;
    let with_usage = |error: Diagnostic| error.help(format!("write `{usage}`"));
    cursor.expect("(").map_err(with_usage)?;
    let operands = cursor.list(")", operand).map_err(with_usage)?;
    let mut names = Vec::new();
    while cursor.eat(if names.is_empty() { "->" } else { "," }) {
        names.push(self::path(cursor, "a new name")?);
    }
    let span = cursor.since(&start);
    let misuse = |what| with_usage(Diagnostic::at(&span, format!("wrong {what} for `{word}`")));
    let mut action = action(word, &operands).ok_or_else(|| misuse("arguments"))?;
    give_names(&mut action, &names).ok_or_else(|| misuse("number of names after `->`"))?;
    Ok(Step { stage: stage.to_owned(), action, span: Some(span) })
}

fn usage(word: &str, span: &Span) -> Parsed<&'static str> {
    let words = USAGE.map(|usage| usage.split('(').next().unwrap_or(usage));
    if let Some(position) = words.iter().position(|&each| each == word) {
        return Ok(USAGE[position]);
    }
    let error = Diagnostic::at(span, format!("unknown step {}", quoted(word)));
    Err(match word {
        "tile" => error.help("`split` each loop, then `reorder` them"),
        "parallelize" => error.help("did you mean `parallel`?"),
        _ => error.help(did_you_mean(word, words)),
    })
}

/// A name, perhaps inside segments: `first.k`.
fn path(cursor: &mut Cursor, what: &str) -> Parsed<String> {
    let mut path = cursor.name(what)?.text.to_owned();
    while cursor.eat(".") {
        path = path + "." + cursor.name("a name")?.text;
    }
    Ok(path)
}

fn operand(cursor: &mut Cursor) -> Parsed<Operand> {
    if cursor.peek().kind == Kind::Integer || cursor.is("-") {
        return number(cursor).map(Operand::Number);
    }
    let axis = path(cursor, "a name or a whole number")?;
    let mut digits = Vec::new();
    while cursor.is("/") || cursor.is("%") {
        let digit = if cursor.take().text == "/" { Digit::Div } else { Digit::Mod };
        digits.push(digit(number(cursor)?));
    }
    Ok(match digits.is_empty() {
        true => Operand::Name(axis),
        false => Operand::Digits(LayoutDimension { axis, digits }),
    })
}

fn number(cursor: &mut Cursor) -> Parsed<i64> {
    let sign = if cursor.eat("-") { "-" } else { "" };
    if cursor.peek().kind != Kind::Integer {
        return Err(cursor.expected("a whole number"));
    }
    let token = cursor.take();
    let parsed = format!("{sign}{}", token.text).parse();
    parsed.map_err(|_| Diagnostic::at(&token.span, "this number is too large"))
}

fn action(word: &str, operands: &[Operand]) -> Option<Action> {
    use Operand::{Digits, Name, Number};
    let loops = || -> Option<Vec<String>> {
        operands
            .iter()
            .map(|each| if let Name(n) = each { Some(n.clone()) } else { None })
            .collect()
    };
    let numbers = |all: &[Operand]| -> Option<Vec<i64>> {
        all.iter().map(|each| if let Number(n) = each { Some(*n) } else { None }).collect()
    };
    let dimension = |operand: &Operand| match operand {
        Name(axis) => Some(LayoutDimension::whole(axis)),
        Digits(dimension) => Some(dimension.clone()),
        Number(_) => None,
    };
    Some(match (word, operands) {
        ("split", [Name(of), Number(n)]) => {
            Action::Split { of: of.into(), factor: *n, names: None }
        }
        ("fuse", _) => Action::Fuse { loops: loops()?, name: None },
        ("reorder", _) => Action::Reorder { loops: loops()? },
        ("cut", [Name(of), Number(at)]) => Action::Cut { of: of.into(), at: *at, names: None },
        ("vectorize", [Name(of)]) => Action::Vectorize { of: of.into() },
        ("unroll", [Name(of)]) => Action::Unroll { of: of.into(), factor: None },
        ("unroll", [Name(of), Number(n)]) => Action::Unroll { of: of.into(), factor: Some(*n) },
        ("parallel", [Name(of)]) => Action::Parallel { of: of.into() },
        ("compute_at", [Name(host), Name(at)]) => {
            Action::ComputeAt { host: host.into(), at: at.into() }
        }
        ("store_at", [Name(host), Name(at)]) => {
            Action::StoreAt { host: host.into(), at: at.into() }
        }
        ("fold", [Name(axis), Number(length)]) => {
            Action::Fold { axis: axis.into(), length: *length }
        }
        ("precompute", []) => Action::Precompute,
        ("factor", []) => Action::Factor,
        ("narrow", [Name(dot)]) => Action::Narrow { dot: Dot::named(dot)?, along: None },
        ("narrow", [Name(dot), Name(axis)]) => {
            Action::Narrow { dot: Dot::named(dot)?, along: Some(axis.into()) }
        }
        ("quantize", []) => Action::Quantize,
        ("round_up", [_, ..]) => Action::RoundUp { units: numbers(operands)? },
        ("stream", [Number(block)]) => Action::Stream { block: *block },
        ("specialize", []) => Action::Specialize,
        ("persist", [Number(blocks)]) => Action::Persist { blocks: *blocks },
        ("inline", []) => Action::Inline,
        ("accumulate", [Name(at)]) => Action::Accumulate { at: at.into(), name: None },
        ("pack", [Name(tensor)]) => Action::Pack { tensor: tensor.into(), at: None, name: None },
        ("pack", [Name(tensor), Name(at)]) => {
            Action::Pack { tensor: tensor.into(), at: Some(at.into()), name: None }
        }
        ("rfactor", [Name(of)]) => Action::Rfactor { of: of.into(), name: None },
        ("layout", _) => {
            Action::Layout { dimensions: operands.iter().map(dimension).collect::<Option<_>>()? }
        }
        ("pad", [Name(axis), Number(before), Number(after)]) => {
            Action::Pad { axis: axis.into(), before: *before, after: *after }
        }
        ("prefetch", [Name(tensor), Name(at), Number(ahead)]) => {
            Action::Prefetch { tensor: tensor.into(), at: at.into(), ahead: *ahead }
        }
        ("merge", _) => Action::Merge { others: loops()?, name: None },
        ("winograd", [Number(tile)]) => Action::Winograd { tile: *tile },
        ("time_tile", [Number(depth), Number(front), tiles @ ..]) => {
            Action::TimeTile { depth: *depth, front: *front, tiles: numbers(tiles)? }
        }
        ("bind", [Name(of), Name(index)]) => {
            Action::Bind { of: of.into(), index: GpuIndex::named(index)? }
        }
        ("store_in", [Name(space)]) => Action::StoreIn { space: Space::named(space)? },
        ("swizzle", [Number(bytes @ (32 | 64 | 128))]) => Action::Swizzle { bytes: *bytes },
        ("tma", []) => Action::Tma,
        ("pipeline", [Name(at), Number(buffers)]) => {
            Action::Pipeline { at: at.into(), buffers: *buffers }
        }
        ("tensorize", [Name(of), Name(name)]) => {
            Action::Tensorize { of: of.into(), instruction: name.into() }
        }
        _ => return None,
    })
}

fn give_names(action: &mut Action, given: &[String]) -> Option<()> {
    match (action, given) {
        (_, []) => {}
        (Action::Split { names, .. } | Action::Cut { names, .. }, [first, second]) => {
            *names = Some((first.clone(), second.clone()));
        }
        (
            Action::Fuse { name, .. }
            | Action::Accumulate { name, .. }
            | Action::Pack { name, .. }
            | Action::Merge { name, .. }
            | Action::Rfactor { name, .. },
            [only],
        ) => *name = Some(only.clone()),
        _ => return None,
    }
    Some(())
}
