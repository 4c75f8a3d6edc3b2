//! The keys of a descriptor, before they are matched with a node's axes.

use super::annotations::{self, Annotation, Annotations, MATRICES, number};
use super::yaml::{Node, Read, Value};
use raddle_lang::diagnostic::{Diagnostic, Diagnostics, Span, quoted};

/// Keys in a descriptor, those in segments included.
const MAX_KEYS: usize = 4096;

/// The whole nest, or the inside of one segment: loops, and then perhaps segments.
#[derive(Default)]
pub struct Level {
    /// For a segment's own loop, which has no key.
    pub annotations: Annotations,
    pub loops: Vec<Key>,
    pub segments: Vec<Segment>,
}

/// `i`, or the tile `i#8`.
pub struct Key {
    pub axis: String,
    pub size: Option<i64>,
    pub annotations: Annotations,
    pub span: Span,
}

pub struct Segment {
    pub axis: String,
    pub start: Option<i64>,
    pub end: End,
    pub inside: Level,
    pub span: Span,
}

#[derive(Clone, Copy)]
pub enum End {
    Open,
    At(i64),
    After(i64),
}

pub fn parse(document: &Node, errors: &mut Diagnostics) -> Option<Level> {
    let Value::Map(entries) = &document.value else {
        let help = "a descriptor has one key for each loop; steps go in a `schedule { }` block";
        return errors.keep(Err(document.expected("a map").help(help)));
    };
    let level = level(entries, &mut { MAX_KEYS }, errors);
    if let Some((_, span)) = level.annotations.first() {
        let error = Diagnostic::at(span, "no loop is listed before this");
        errors.push(error.help("list it after its loop"));
    }
    Some(level)
}

fn level(entries: &[(Node, Node)], spare_keys: &mut usize, errors: &mut Diagnostics) -> Level {
    let mut level = Level::default();
    for (key, value) in entries {
        let Some(left) = spare_keys.checked_sub(1) else {
            errors.push(key.error(format!("a descriptor has at most {MAX_KEYS} keys")));
            break;
        };
        *spare_keys = left;
        let added = level.add(key, value, spare_keys, errors);
        errors.keep(added);
    }
    level
}

impl Level {
    fn add(
        &mut self,
        key: &Node,
        value: &Node,
        spare_keys: &mut usize,
        errors: &mut Diagnostics,
    ) -> Read<()> {
        let (text, span) = (key.text()?, key.span.clone());
        if text == "constraints" {
            let error = key.error("`constraints` makes this a search space, and not one schedule");
            let is_empty = value.is_null() || value.list().is_ok_and(<[_]>::is_empty);
            let help = "remove it, and write numbers for the parameters";
            return if is_empty { Ok(()) } else { Err(error.help(help)) };
        }
        if let Some((axis, range)) = text.split_once('[') {
            let (start, end) = range_of(range, key)?;
            let inside = match &value.value {
                Value::Map(entries) => level(entries, spare_keys, errors),
                _ => Level {
                    annotations: annotations::read(value, None, errors),
                    ..Level::default()
                },
            };
            self.segments.push(Segment { axis: axis.trim().into(), start, end, inside, span });
            return Ok(());
        }
        if !self.segments.is_empty() {
            let error = key.error(format!("{} comes after a segment", quoted(text)));
            return Err(error.help("list it before the segments, or inside each of them"));
        }
        let matrix = MATRICES.iter().position(|&name| name == text);
        let annotations = annotations::read(value, matrix, errors);
        if matrix.is_some() {
            let last = self.loops.last_mut().map(|last| &mut last.annotations);
            last.unwrap_or(&mut self.annotations).extend(annotations);
            return Ok(());
        }
        let (axis, mut size) = match text.split_once('#') {
            Some((axis, size)) => (axis, Some(number(size, 1, &span)?)),
            None => (text, None),
        };
        for (annotation, span) in &annotations {
            if let Annotation::Size(given) = annotation
                && size.replace(*given).is_some()
            {
                return Err(Diagnostic::at(span, format!("{} already has a size", quoted(text))));
            }
        }
        self.loops.push(Key { axis: axis.trim().into(), size, annotations, span });
        Ok(())
    }

    /// Whether any key, here or in a segment, names an axis that passes `test`.
    pub fn names(&self, test: &impl Fn(&str) -> bool) -> bool {
        self.loops.iter().any(|key| test(&key.axis))
            || self.segments.iter().any(|each| test(&each.axis) || each.inside.names(test))
    }
}

/// What follows the `[` of a segment.
fn range_of(text: &str, key: &Node) -> Read<(Option<i64>, End)> {
    let bound = |text: &str, least| {
        (!text.trim().is_empty()).then(|| number(text, least, &key.span)).transpose()
    };
    let parts: Vec<_> = text.strip_suffix(']').iter().flat_map(|text| text.split(':')).collect();
    match parts[..] {
        [start, end] => Ok((bound(start, 0)?, bound(end, 0)?.map_or(End::Open, End::At))),
        ["", length, ""] => Ok((None, End::After(number(length, 1, &key.span)?))),
        _ => Err(key.error("this is no segment").help("write `i[START:END]` or `i[:LENGTH:]`")),
    }
}
