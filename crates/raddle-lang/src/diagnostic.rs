//! Text files, and messages that point into them.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use raddle_ir::Message;
use raddle_schedule::Refusal;

/// The size of a kernel, schedule or YAML file.
pub const MAX_SOURCE_BYTES: usize = 16 << 20;
/// Readers stop looking after this many errors.
pub const MAX_ERRORS: usize = 50;

/// Bytes of a [`Source`]'s text.
pub type Span = Range<usize>;

/// A file's text, with no byte order mark and with `\n` between its lines.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    text: String,
}

/// All that is wrong with a file. Each item is headed `error: `, the first only when displayed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("error: {0}")]
pub struct Error(pub Message);

#[derive(Clone, Debug)]
pub struct Diagnostic {
    message: Message,
    span: Option<Span>,
    label: Option<String>,
    help: Option<Message>,
}

impl Diagnostic {
    /// About the file as a whole.
    pub fn new(message: impl Into<Message>) -> Diagnostic {
        Diagnostic { message: message.into(), span: None, label: None, help: None }
    }

    pub fn at(span: &Span, message: impl Into<Message>) -> Diagnostic {
        Diagnostic { span: Some(span.clone()), ..Diagnostic::new(message) }
    }

    pub fn help(self, help: impl Into<Message>) -> Diagnostic {
        Diagnostic { help: Some(help.into()), ..self }
    }
}

/// The errors found so far in one file.
#[derive(Default)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        if !self.is_full() {
            self.0.push(diagnostic);
        }
    }

    /// Records the error, if there is one.
    pub fn keep<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_ERRORS
    }

    /// `value`, unless there were errors.
    pub fn finish<T>(mut self, source: &Source, value: Option<T>) -> Result<T, Error> {
        if let Some(value) = value.filter(|_| self.is_empty()) {
            return Ok(value);
        }
        self.0.sort_by_key(|each| each.span.as_ref().map(|span| span.start));
        let mut items: Vec<_> = self.0.iter().map(|each| source.error(each)).collect();
        items.dedup();
        let stopped = || Error(format!("stopped after {MAX_ERRORS} errors").into());
        items.extend(self.is_full().then(stopped));
        Err(Error::all(items))
    }
}

impl Error {
    pub fn plain(message: &str, help: &str) -> Error {
        let group = Group::with_title(Level::ERROR.primary_title(message));
        Error(headless(group.element(Level::HELP.message(help))).into())
    }

    pub fn all(items: impl IntoIterator<Item = Error>) -> Error {
        Error(Message::join(&Vec::from_iter(items.into_iter().map(|item| item.0)), "\n\nerror: "))
    }
}

fn headless(group: Group) -> String {
    Renderer::plain().render(&[group]).split_off("error: ".len())
}

fn unreadable(name: &str, cause: &str) -> Error {
    Error(format!("cannot read {name}: {cause}").into())
}

fn check_length(name: &str, bytes: usize) -> Result<(), Error> {
    let refusal =
        || unreadable(name, &format!("it is past the limit of {} MiB", MAX_SOURCE_BYTES >> 20));
    (bytes <= MAX_SOURCE_BYTES).then_some(()).ok_or_else(refusal)
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str) -> Source {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Source { name: name.into(), text }
    }

    /// The same for text from a user, which is held to a file's limit.
    pub fn given(name: &str, text: &str) -> Result<Source, Error> {
        check_length(name, text.len()).map(|()| Source::new(name, text))
    }

    /// Reads UTF-8, or UTF-16 with a byte order mark. Other bytes can only stand in comments.
    pub fn read(path: &Path) -> Result<Source, Error> {
        let name = path.display().to_string();
        let refuse = |cause: String| unreadable(&name, &cause);
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| refuse(cause.to_string()))?;
        check_length(&name, bytes.len())?;
        let wide = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().map(|&b| unit(b))))
        };
        let text = match bytes[..] {
            [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
            [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
            _ => String::from_utf8_lossy(&bytes).into_owned(),
        };
        match text.contains('\0') {
            true => Err(refuse("it is not a text file".to_owned())),
            false => Ok(Source::new(&name, &text)),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The refusal of a schedule that was read from this file, pointing at the step.
    pub fn refusal(&self, refusal: &Refusal) -> Error {
        let Refusal { step, message, reason, help } = refusal.clone();
        let span = step.as_ref().and_then(|step| step.span.clone());
        let label = match (&step, &span) {
            (Some(step), None) => format!("`{step}`: {reason}"),
            _ => reason,
        };
        let label = Some(label).filter(|label| !label.is_empty());
        self.error(&Diagnostic { message: message.into(), span, label, help })
    }

    /// As [`Source::refusal`], for a schedule that was accepted. It starts with `warning: `.
    pub fn warning(&self, warning: &Refusal) -> String {
        format!("warning: {}", self.refusal(warning).0)
    }

    /// An error that another crate found in this file.
    pub fn error_at(&self, span: &Span, message: &str, help: &Message) -> Error {
        self.error(&Diagnostic::at(span, message).help(help.clone()))
    }

    pub fn error(&self, diagnostic: &Diagnostic) -> Error {
        let Diagnostic { message, span, label, help } = diagnostic;
        Error(Message::build(|spell| {
            let group = Group::with_title(Level::ERROR.primary_title(spell(message.clone())));
            let group = match span.clone().filter(|span| self.text.get(span.clone()).is_some()) {
                Some(span) => {
                    let mark = AnnotationKind::Primary.span(span).label(label.as_deref());
                    group.element(Snippet::source(&self.text).path(&self.name).annotation(mark))
                }
                None => (group.element(Origin::path(&self.name)))
                    .elements(label.iter().map(|label| Level::NOTE.message(label))),
            };
            let help = help.clone().map(|help| Level::HELP.message(spell(help)));
            headless(group.elements(help))
        }))
    }
}

/// A piece of a user's text for a message: short, on one line and between backquotes.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 100;
    let shown = text.chars().take(SHOWN).map(|c| if c.is_control() { ' ' } else { c });
    let more = if text.chars().nth(SHOWN).is_some() { "..." } else { "" };
    format!("`{}{more}`", shown.collect::<String>())
}
