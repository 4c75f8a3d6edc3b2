//! YAML as a tree that keeps order and places. Tags are ignored, and an alias shares its node.

use std::rc::Rc;

use granit_parser::{Event, Marker, Parser};
use raddle_ir::limits::MAX_ELEMENTS;
use raddle_schedule::did_you_mean;
use rustc_hash::{FxHashMap, FxHashSet};

use raddle_lang::diagnostic::{Diagnostic, Span, quoted};

const MAX_NESTING: usize = 64;
/// Nodes in a document, counting those under an alias at each use, and a long text as several.
const MAX_NODES: usize = 1 << 21;

pub type Read<T> = Result<T, Diagnostic>;

#[derive(Clone)]
pub struct Node {
    pub value: Value,
    pub span: Span,
    size: usize,
    depth: usize,
}

#[derive(Clone)]
pub enum Value {
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Its keys are distinct texts.
    Map(Rc<[(Node, Node)]>),
}

pub fn parse(text: &str) -> Read<Node> {
    let offset = |marker: &Marker| text.floor_char_boundary(marker.byte_offset().unwrap_or(0));
    // The collections that are open: where each starts, its anchor and its items so far.
    let mut open: Vec<(usize, usize, Vec<Node>)> = Vec::new();
    let mut anchors = FxHashMap::<usize, Node>::default();
    let mut document = None;
    for event in Parser::new_from_str(text) {
        let (event, place) = event.map_err(|error| {
            let at = offset(error.marker());
            Diagnostic::at(&(at..at), format!("this is not valid YAML: {}", error.info()))
        })?;
        let span = offset(&place.start)..offset(&place.end);
        let (node, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push((span.start, anchor_id, Vec::new()));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some((start, anchor, items)) = open.pop() else { continue };
                let is_map = matches!(event, Event::MappingEnd { .. });
                // The first line is enough to point at.
                let line = text[start..].bytes().take(200).position(|byte| byte == b'\n');
                let end = line.map_or(span.end, |length| span.end.min(start + length)).max(start);
                (collection(items, is_map, start..end)?, anchor)
            }
            Event::Scalar { value, anchor_id, .. } => {
                let size = 1 + value.len() / 16;
                (Node { value: Value::Text(value.into()), span, size, depth: 0 }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let error = || Diagnostic::at(&span, "an alias cannot stand inside its own anchor");
                (anchors.get(&anchor_id).cloned().ok_or_else(error)?, 0)
            }
            _ => continue,
        };
        anchors.extend((anchor != 0).then(|| (anchor, node.clone())));
        match open.last_mut() {
            Some(parent) if parent.2.len() > MAX_NODES => return Err(too_large(&node.span)),
            Some(parent) => parent.2.push(node),
            None if document.is_none() => document = Some(node),
            None if node.is_null() => {}
            None => return Err(node.error("a file holds only one YAML document")),
        }
    }
    document.ok_or_else(|| Diagnostic::new("the file is empty"))
}

fn too_large(span: &Span) -> Diagnostic {
    let message = format!("the limits are {MAX_NODES} YAML nodes, nested {MAX_NESTING} deep");
    Diagnostic::at(span, message)
}

fn collection(items: Vec<Node>, is_map: bool, span: Span) -> Read<Node> {
    let size = 1 + items.iter().map(|item| item.size).sum::<usize>();
    let depth = 1 + items.iter().map(|item| item.depth).max().unwrap_or(0);
    if size > MAX_NODES || depth > MAX_NESTING {
        return Err(too_large(&span));
    }
    if !is_map {
        return Ok(Node { value: Value::List(items.into()), span, size, depth });
    }
    let mut keys = FxHashSet::default();
    for key in items.iter().step_by(2) {
        if !keys.insert(key.text()?) {
            return Err(key.error(format!("the key {} is listed twice", quoted(key.text()?))));
        }
    }
    let pairs = items.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone()));
    Ok(Node { value: Value::Map(pairs.collect()), span, size, depth })
}

/// How YAML and Python write "no value".
pub fn is_null(text: &str) -> bool {
    ["", "~", "null", "none"].iter().any(|null| text.eq_ignore_ascii_case(null))
}

impl Node {
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(&self.span, message.into())
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = match &self.value {
            _ if self.is_null() => "nothing".to_owned(),
            Value::Text(text) => quoted(text),
            Value::List(items) => format!("a list of {}", items.len()),
            Value::Map(_) => "a map".to_owned(),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Text(text) if is_null(text))
    }

    pub fn text(&self) -> Read<&str> {
        if let Value::Text(text) = &self.value { Ok(text) } else { Err(self.expected("a word")) }
    }

    pub fn list(&self) -> Read<&[Node]> {
        if let Value::List(items) = &self.value { Ok(items) } else { Err(self.expected("a list")) }
    }

    /// No value counts as an empty map.
    pub fn map(&self) -> Read<&[(Node, Node)]> {
        match &self.value {
            Value::Map(pairs) => Ok(pairs),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.expected("a map")),
        }
    }

    /// A whole number of `least` or more, small enough that sums of a few cannot overflow.
    pub fn integer(&self, least: i64) -> Read<i64> {
        let value = self.text().ok().and_then(|text| text.parse().ok());
        let what = || format!("a whole number from {least} to 2^{}", MAX_ELEMENTS.ilog2());
        value.filter(|n| (least..=MAX_ELEMENTS).contains(n)).ok_or_else(|| self.expected(&what()))
    }

    pub fn integers(&self, least: i64) -> Read<Vec<i64>> {
        self.list()?.iter().map(|item| item.integer(least)).collect()
    }

    /// The value under `key`, unless there is none.
    pub fn get(&self, key: &str) -> Read<Option<&Node>> {
        let pair = self.map()?.iter().find(|pair| pair.0.text().is_ok_and(|text| text == key));
        Ok(pair.map(|pair| &pair.1).filter(|value| !value.is_null()))
    }

    pub fn field(&self, key: &str) -> Read<&Node> {
        self.get(key)?.ok_or_else(|| self.error(format!("`{key}` is missing here")))
    }

    /// Refuses any other key, since a misspelt one would silently get its default.
    pub fn allow_only(&self, keys: &[&str]) -> Read<()> {
        for (key, _) in self.map()? {
            let text = key.text()?;
            if !keys.contains(&text) {
                let error = key.error(format!("unknown key {}", quoted(text)));
                return Err(error.help(did_you_mean(text, keys.iter().copied())));
            }
        }
        Ok(())
    }
}
