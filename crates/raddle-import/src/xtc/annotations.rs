//! What a descriptor says about one loop. Values are parsed, and never evaluated.

use raddle_schedule::did_you_mean;

use super::yaml::{Node, Read, Value, is_null};
use raddle_lang::diagnostic::{Diagnostic, Diagnostics, Span, quoted};

const WORDS: [&str; 10] = [
    "unroll",
    "vectorize",
    "parallelize",
    "pack",
    "buffer",
    "fuse_producer",
    "fuse_consumer",
    "size",
    "full",
    "partial",
];

/// The keys that stand for the first input, the second and the output.
pub const MATRICES: [&str; 3] = ["A", "B", "C"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Annotation {
    Unroll(Option<i64>),
    Vectorize,
    Parallelize,
    /// Of the node's input at this position.
    Pack(usize),
    Buffer,
    FuseProducer(usize),
    FuseConsumer,
    /// Makes the key a tile.
    Size(i64),
}

pub type Annotations = Vec<(Annotation, Span)>;

/// `matrix` is the position in [`MATRICES`] of the key, if it is one of those.
pub fn read(value: &Node, matrix: Option<usize>, errors: &mut Diagnostics) -> Annotations {
    let words = errors.keep(words(value)).unwrap_or_default();
    if ["full", "partial"].iter().all(|word| words.iter().any(|each| each.name == *word)) {
        errors.push(value.error("a tile cannot be both `full` and `partial`"));
    }
    let mut annotations = Vec::new();
    for (position, word) in words.iter().enumerate().take(WORDS.len() + 1) {
        let Word { name, span, .. } = word;
        if words[..position].iter().any(|earlier| earlier.name == *name) {
            errors.push(Diagnostic::at(span, format!("{} is given twice", quoted(name))));
        }
        let annotation = errors.keep(word.annotation(matrix)).flatten();
        annotations.extend(annotation.map(|own| (own, span.clone())));
    }
    annotations
}

pub struct Word {
    pub name: String,
    /// `None` for a bare word.
    pub value: Option<String>,
    span: Span,
}

pub fn words(node: &Node) -> Read<Vec<Word>> {
    let Value::Text(line) = &node.value else {
        let entries = node.map().map_err(|_| node.expected("annotations, such as `unroll=4`"))?;
        return entries.iter().map(|(key, value)| map_entry(key, value)).collect();
    };
    let (mut words, mut start, mut depth) = (Vec::new(), 0, 0);
    for (end, c) in line.char_indices().chain([(line.len(), ' ')]).filter(|_| !node.is_null()) {
        depth += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
        if !c.is_whitespace() || depth > 0 && end < line.len() {
            continue;
        }
        let text = &line[start..end];
        let (name, value) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v.into())));
        // Quotes and folded lines move the words, so then each points at the whole value.
        let exact = node.span.start + start..node.span.start + end;
        let span = if node.span.len() == line.len() { exact } else { node.span.clone() };
        words.extend((!text.is_empty()).then(|| Word { name: name.to_lowercase(), value, span }));
        start = end + c.len_utf8();
    }
    Ok(words)
}

fn map_entry(key: &Node, value: &Node) -> Read<Word> {
    let value = match value.list() {
        Ok(items) => {
            Some(format!("({})", items.iter().map(Node::text).collect::<Read<Vec<_>>>()?.join(",")))
        }
        Err(_) => Some(value.text()?.to_owned()).filter(|text| !matches!(text.as_str(), "" | "~")),
    };
    Ok(Word { name: key.text()?.to_lowercase(), value, span: key.span.clone() })
}

/// A number of `least` or more. A name in its place would be a parameter of a search.
pub fn number(text: &str, least: i64, span: &Span) -> Read<i64> {
    let text = text.trim();
    match text.parse() {
        Ok(value) if value >= least => Ok(value),
        Err(_) if is_parameter(text) => {
            let error =
                Diagnostic::at(span, format!("the parameter {} has no value", quoted(text)));
            Err(error.help("write a number in its place, or search with `raddle tune`"))
        }
        _ => {
            let message =
                format!("expected a whole number of {least} or more, found {}", quoted(text));
            Err(Diagnostic::at(span, message))
        }
    }
}

pub fn is_parameter(text: &str) -> bool {
    raddle_ir::identifier(text) == text && !is_null(text) && boolean(text).is_none()
}

fn boolean(text: &str) -> Option<bool> {
    text.to_lowercase().parse().ok()
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

impl Word {
    fn error(&self, help: &str) -> Diagnostic {
        Diagnostic::at(&self.span, format!("wrong value for `{}`", self.name)).help(help)
    }

    /// `None` if it is switched off, or only restricts a search.
    fn annotation(&self, matrix: Option<usize>) -> Read<Option<Annotation>> {
        let value = self.value.as_deref().filter(|value| !is_null(value));
        Ok(match (self.name.as_str(), value) {
            ("unroll", Some(factor)) if boolean(factor).is_none() => {
                Some(Annotation::Unroll(Some(number(factor, 1, &self.span)?)))
            }
            ("unroll", _) => self.switch(value)?.then_some(Annotation::Unroll(None)),
            ("vectorize", _) => self.switch(value)?.then_some(Annotation::Vectorize),
            ("parallelize", _) => self.switch(value)?.then_some(Annotation::Parallelize),
            ("fuse_consumer", _) => self.switch(value)?.then_some(Annotation::FuseConsumer),
            ("full" | "partial", _) => self.switch(value).map(|_| None)?,
            ("size", _) => Some(Annotation::Size(number(value.unwrap_or(""), 1, &self.span)?)),
            ("fuse_producer", Some(input)) => Some(Annotation::FuseProducer(self.input(input)?)),
            ("fuse_producer", None) if self.value.is_some() => None,
            ("fuse_producer", None) => return Err(self.error("name the input: `fuse_producer=0`")),
            ("buffer", Some(memory)) if is_memory(memory) => Some(Annotation::Buffer),
            ("buffer", _) => return Err(self.error("write `buffer=default`")),
            ("pack", _) => self.pack(value, matrix)?,
            (name, _) => {
                let error =
                    Diagnostic::at(&self.span, format!("unknown annotation {}", quoted(name)));
                let near = if name == "parallel" { "parallelize" } else { name };
                return Err(error.help(did_you_mean(near, WORDS)));
            }
        })
    }

    fn switch(&self, value: Option<&str>) -> Read<bool> {
        let Some(text) = value else { return Ok(true) };
        match boolean(text).map_or_else(|| number(text, 0, &self.span), |is_on| Ok(is_on.into()))? {
            digit @ (0 | 1) => Ok(digit == 1),
            _ => Err(self.error("it is a switch: leave the value out, or write `True` or `False`")),
        }
    }

    fn input(&self, text: &str) -> Read<usize> {
        let matrix = MATRICES[..2].iter().position(|&name| name == unquoted(text));
        matrix.map_or_else(|| number(text, 0, &self.span).map(|n| n as usize), Ok)
    }

    fn pack(&self, value: Option<&str>, matrix: Option<usize>) -> Read<Option<Annotation>> {
        let of = |matrix| if matrix == 2 { Annotation::Buffer } else { Annotation::Pack(matrix) };
        let inside = value.and_then(|text| text.strip_prefix(['(', '['])?.strip_suffix([')', ']']));
        let parts: Vec<_> = inside.iter().flat_map(|text| text.split(',').map(str::trim)).collect();
        match (&parts[..], matrix) {
            (&[input, memory, pad], _)
                if (is_null(memory) || is_memory(memory)) && boolean(pad).is_some() =>
            {
                if unquoted(input) == MATRICES[2] {
                    return Ok(Some(Annotation::Buffer));
                }
                Ok(Some(Annotation::Pack(self.input(input)?)))
            }
            ([], Some(matrix)) => Ok(self.switch(value)?.then(|| of(matrix))),
            _ => Err(self.error("write `pack=(INPUT,None,False)`, or a key of its own: `B: pack`")),
        }
    }
}

/// A CPU has one kind of memory, so any name will do.
fn is_memory(text: &str) -> bool {
    raddle_ir::identifier(unquoted(text)) == unquoted(text) && boolean(text).is_none()
}
