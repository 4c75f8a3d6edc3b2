//! The kernel language and the text of schedules, as `docs/language.md` describes them.

mod arguments;
mod conditions;
pub mod diagnostic;
mod functions;
mod indices;
mod loops;
mod parser;
mod reductions;
mod stages;
mod steps;
mod syntax;
mod tokens;
mod values;

use std::ops::RangeInclusive;

use raddle_ir::limits::MAX_SIZE;
use raddle_ir::{ANY_SIZE, Bindings, Graph};
use raddle_schedule::Schedule;

use crate::diagnostic::{Diagnostic, Diagnostics, Error, Source};
use tokens::Cursor;

#[derive(Clone, Debug)]
pub struct Kernel {
    pub graph: Graph,
    /// Empty if the file has none.
    pub schedule: Schedule,
    /// The `const` arguments that the bindings gave no value. In this graph they are inputs.
    pub unbound_constants: Vec<String>,
}

/// The dimensions in a kernel's signature to which `bindings` give no value, in order of appearance.
pub fn unbound_dimensions(source: &Source, bindings: &Bindings) -> Vec<String> {
    let kernel = parse(source, &mut Diagnostics::default()).0;
    kernel.map_or(Vec::new(), |kernel| arguments::unbound(&kernel, bindings))
}

/// Gives each dimension that may have any size the widest range that the kernel allows, from the least
/// size at which it has a meaning.
pub fn find_undeclared_ranges(source: &Source, bindings: &mut Bindings) {
    const MAX_LEAST: i64 = 64;
    let undeclared = bindings.ranges.iter().filter(|own| *own.1 == ANY_SIZE);
    bindings.undeclared = undeclared.map(|own| own.0.clone()).collect();
    let names = bindings.undeclared.clone();
    let mut allows = |name: Option<&String>, range: RangeInclusive<i64>| {
        let changed = names.iter().filter(|own| name.is_none_or(|only| only == *own));
        bindings.ranges.extend(changed.map(|own| (own.clone(), range.clone())));
        read_kernel(source, bindings).is_ok()
    };
    let mut mosts =
        (7..=MAX_SIZE.ilog2()).rev().map(|bits| 1 << bits).filter(|_| !names.is_empty());
    // One step short of the limits, so that the rules may still pad and tile.
    let Some(most) = mosts.find(|&most| allows(None, MAX_LEAST..=most)) else { return };
    let most = if most < MAX_SIZE { most / 2 } else { most };
    allows(None, MAX_LEAST..=most);
    for name in &names {
        let least =
            Vec::from_iter(0..MAX_LEAST).partition_point(|&own| !allows(Some(name), own..=most));
        allows(Some(name), least as i64..=most);
    }
}

/// Reads a kernel and the schedule that may follow it.
pub fn read_kernel(source: &Source, bindings: &Bindings) -> Result<Kernel, Error> {
    let mut errors = Diagnostics::default();
    let (kernel, schedule) = parse(source, &mut errors);
    let kernel = kernel.map(|kernel| {
        let (graph, unbound_constants) = stages::build(&kernel, bindings, &mut errors);
        Kernel { graph, schedule, unbound_constants }
    });
    errors.finish(source, kernel)
}

/// The names of a kernel's arguments, constants included. Errors after the signature are left
/// for [`read_kernel`], which reports them all together.
pub fn argument_names(source: &Source) -> Result<Vec<String>, Error> {
    let mut errors = Diagnostics::default();
    match parse(source, &mut errors).0 {
        Some(kernel) => Ok(kernel.arguments.iter().map(|each| each.name.text.into()).collect()),
        None => errors.finish(source, None),
    }
}

/// Reads a file that holds one `schedule { }` block.
pub fn read_schedule(source: &Source) -> Result<Schedule, Error> {
    let mut errors = Diagnostics::default();
    let mut cursor = Cursor::new(source.text());
    let schedule = if cursor.is("schedule") {
        steps::schedule(&mut cursor, &mut errors)
    } else {
        let help = "a schedule file holds one `schedule { }` block and nothing else";
        errors.push(cursor.expected("`schedule`").help(help));
        Schedule::default()
    };
    errors.finish(source, Some(schedule))
}

/// Whether the file is in this language, and so is no XTC descriptor.
pub fn is_schedule(source: &Source) -> bool {
    let cursor = Cursor::new(source.text());
    let is_keyword = ["schedule", "kernel", "fn"].iter().any(|word| cursor.is(word));
    is_keyword && cursor.ahead(1).text != ":" || cursor.ahead(1).text == "."
}

fn parse<'a>(
    source: &'a Source,
    errors: &mut Diagnostics,
) -> (Option<syntax::Kernel<'a>>, Schedule) {
    let mut cursor = Cursor::new(source.text());
    let kernel = parser::kernel(&mut cursor, errors);
    if kernel.is_none() {
        cursor.skip_until(|cursor| cursor.is("schedule") && cursor.ahead(1).text == "{");
    }
    if cursor.is("schedule") {
        return (kernel, steps::schedule(&mut cursor, errors));
    }
    if cursor.is("fn") {
        errors.push(Diagnostic::at(&cursor.span(), "functions come before the kernel"));
    } else if cursor.is("kernel") {
        errors.push(Diagnostic::at(&cursor.span(), "a file holds only one kernel"));
    } else if !cursor.is_done() {
        errors.push(cursor.expected("`schedule` or the end of the file"));
    }
    (kernel, Schedule::default())
}
