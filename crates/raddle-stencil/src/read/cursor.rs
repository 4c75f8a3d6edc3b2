//! A place in the text. There are no tokens, since `]x[` and `4xf32` cannot be cut without context.

use rustc_hash::FxHashMap;

use crate::types::Type;
use crate::{Result, Span, fail};

/// Regions, types and attributes inside each other.
pub const MAX_DEPTH: usize = 64;

pub struct Cursor<'a> {
    text: &'a str,
    position: usize,
    depth: usize,
    pub type_aliases: FxHashMap<&'a str, Type>,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.$".contains(c)
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Cursor<'a> {
        Cursor { text, position: 0, depth: 0, type_aliases: FxHashMap::default() }
    }

    /// What follows the spaces and the comments.
    pub fn rest(&mut self) -> &'a str {
        let mut rest = self.text[self.position..].trim_start();
        while rest.starts_with("//") {
            rest = rest[rest.find('\n').unwrap_or(rest.len())..].trim_start();
        }
        self.position = self.text.len() - rest.len();
        rest
    }

    pub fn here(&mut self) -> usize {
        self.rest();
        self.position
    }

    pub fn since(&self, start: usize) -> (Span, &'a str) {
        let text = self.text[start..self.position].trim_end();
        (start..start + text.len(), text)
    }

    /// Refuses the text since `start`.
    pub fn refuse<T>(&self, start: usize, fault: impl Into<String>, help: &str) -> Result<T> {
        fail(&self.since(start).0, fault, help)
    }

    pub fn is(&mut self, symbol: &str) -> bool {
        self.rest().starts_with(symbol)
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        let is_there = self.is(symbol);
        self.position += if is_there { symbol.len() } else { 0 };
        is_there
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.rest().strip_prefix(word).is_some_and(|after| !after.starts_with(is_word))
            && self.eat(word)
    }

    pub fn expected<T>(&mut self, what: &str) -> Result<T> {
        let (rest, start) = (self.rest(), self.here());
        let first = rest.chars().next().map_or(0, char::len_utf8);
        let length = rest.find(|c| !is_word(c)).unwrap_or(rest.len()).clamp(first, 80.max(first));
        let found = match length {
            0 => "the end of the file".into(),
            _ => format!("{:?}", &rest[..length]),
        };
        let help = "`xdsl-opt FILE` prints a program in the usual syntax";
        fail(&(start..start + length), format!("expected {what}, but found {found}"), help)
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { self.expected(&format!("`{symbol}`")) }
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let rest = &self.text[self.position..];
        let taken = &rest[..rest.find(|c| !test(c)).unwrap_or(rest.len())];
        self.position += taken.len();
        taken
    }

    /// A name, bare or between quotes. Escapes are left as they are.
    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        if !self.eat("\"") {
            let word = self.take_while(is_word);
            return if word.is_empty() { self.expected(what) } else { Ok(word) };
        }
        let start = self.position;
        let quote = start - 1..start;
        loop {
            self.take_while(|c| !"\"\\\n".contains(c));
            match &self.text.as_bytes()[self.position..] {
                [b'"', ..] => break,
                [b'\\', next, ..] if next.is_ascii() => self.position += 2,
                _ => return fail(&quote, "this string does not end", "close it on its line"),
            }
        }
        self.position += 1;
        Ok(&self.text[start..self.position - 1])
    }

    /// The name after a `%` or a `^`.
    pub fn name(&mut self, sigil: &str) -> Result<&'a str> {
        self.expect(sigil)?;
        let name = self.take_while(|c| is_word(c) || c == '-' || c == '#');
        if name.is_empty() { self.expected("a name") } else { Ok(name) }
    }

    pub fn is_number(&mut self) -> bool {
        self.rest().trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit())
    }

    /// A coordinate or an extent: decimal, and small enough for sums of them not to overflow.
    pub fn integer(&mut self) -> Result<i64> {
        let start = self.here();
        if !self.is_number() {
            return self.expected("a whole number");
        }
        self.eat("-");
        self.take_while(|c| c.is_ascii_digit());
        let (span, text) = self.since(start);
        let too_large = |_| fail(&span, "this number is too large", "keep coordinates within 2^31");
        text.parse::<i32>().map(i64::from).or_else(too_large)
    }

    /// The text of any number.
    pub fn literal(&mut self) -> (Span, &'a str) {
        let start = self.here();
        self.eat("-");
        let digits = self.take_while(|c| c.is_ascii_alphanumeric() || c == '.');
        if digits.ends_with(['e', 'E']) && !digits.starts_with("0x") {
            self.take_while(|c| c.is_ascii_digit() || "+-".contains(c));
        }
        self.since(start)
    }

    /// Passes over a bracket and all up to its partner.
    pub fn skip_bracket(&mut self) -> Result<()> {
        let mut open = 0usize;
        loop {
            let Some(next) = self.rest().chars().next() else {
                return self.expected("a closing bracket");
            };
            match next {
                '"' => _ = self.word("a string")?,
                _ if self.eat("->") => {}
                _ => {
                    self.position += next.len_utf8();
                    open = (open + usize::from("<([{".contains(next)))
                        .saturating_sub(usize::from(">)]}".contains(next)));
                }
            }
            if open == 0 {
                return Ok(());
            }
        }
    }

    pub fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        let (here, fault) = (self.here(), || format!("this is nested more than {MAX_DEPTH} deep"));
        if self.depth > MAX_DEPTH { self.refuse(here, fault(), "flatten it") } else { Ok(()) }
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// Whether a list goes on, after the comma before its next item. If not, `close` is taken.
    pub fn has_more(&mut self, close: &str, is_first: bool) -> Result<bool> {
        match self.eat(close) {
            false if !is_first && !self.eat(",") => self.expected(&format!("`,` or `{close}`")),
            is_closed => Ok(!is_closed),
        }
    }

    /// Items between commas, up to `close`.
    pub fn list<T>(&mut self, close: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while self.has_more(close, items.is_empty())? {
            items.push(item(self)?);
        }
        Ok(items)
    }
}
