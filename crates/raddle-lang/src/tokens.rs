//! Splits text into tokens and walks over them. No word is reserved, since a model's tensors may
//! have any name.

use logos::Logos;

use super::functions::Functions;
use super::syntax::Name;
use crate::diagnostic::{Diagnostic, Span, quoted};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"\s+")]
#[logos(skip(r"#[^\n]*", allow_greedy = true))]
pub enum Kind {
    #[regex("[A-Za-z_][A-Za-z0-9_]*")]
    Word,
    #[regex("[0-9]+")]
    Integer,
    #[regex(r"([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+")]
    Float,
    #[regex(r"[-+*/%<>=,.:()\[\]{}]|->|\.\.|<=|>=|==|!=|&&|\|\||\*\*|//|\+=")]
    Symbol,
    /// The start of a range such as `0..n`, which is no fraction. It becomes two tokens.
    #[regex(r"[0-9]+\.\.")]
    RangeStart,
    Unknown,
    End,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
    pub starts_line: bool,
}

pub struct Cursor<'a> {
    /// The last is an `End`, which is never passed.
    tokens: Vec<Token<'a>>,
    position: usize,
    /// Those that the text has defined so far.
    pub functions: Functions<'a>,
}

pub type Parsed<T> = Result<T, Diagnostic>;

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Cursor<'a> {
        let mut tokens = Vec::new();
        let mut end = 0;
        for (kind, span) in Kind::lexer(text).spanned() {
            let starts_line = text[end..span.start].contains('\n');
            end = span.end;
            let token = |kind, span: Span, starts_line| Token {
                kind,
                text: &text[span.clone()],
                span,
                starts_line,
            };
            match kind.unwrap_or(Kind::Unknown) {
                Kind::RangeStart => tokens.extend([
                    token(Kind::Integer, span.start..end - 2, starts_line),
                    token(Kind::Symbol, end - 2..end, false),
                ]),
                kind => tokens.push(token(kind, span, starts_line)),
            }
        }
        tokens.push(Token { kind: Kind::End, text: "", span: end..end, starts_line: true });
        Cursor { tokens, position: 0, functions: Functions::default() }
    }

    pub fn ahead(&self, distance: usize) -> &Token<'a> {
        &self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> &Token<'a> {
        self.ahead(0)
    }

    pub fn span(&self) -> Span {
        self.peek().span.clone()
    }

    /// From `start` to the end of the last token taken.
    pub fn since(&self, start: &Span) -> Span {
        start.start..self.tokens[self.position.saturating_sub(1)].span.end
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn go_to(&mut self, position: usize) {
        self.position = position.min(self.tokens.len() - 1);
    }

    pub fn is(&self, text: &str) -> bool {
        self.peek().text == text
    }

    pub fn is_done(&self) -> bool {
        self.peek().kind == Kind::End
    }

    pub fn take(&mut self) -> Token<'a> {
        let token = self.peek().clone();
        self.go_to(self.position + 1);
        token
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.is(text).then(|| self.take()).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&quoted(text))) }
    }

    pub fn name(&mut self, what: &str) -> Parsed<Name<'a>> {
        if self.peek().kind != Kind::Word {
            return Err(self.expected(what));
        }
        let Token { text, span, .. } = self.take();
        Ok(Name { text, span })
    }

    /// Items with commas between them, and perhaps after the last, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.is(close) {
                let what = format!("`,` or `{close}`");
                if !self.peek().starts_line {
                    return Err(self.expected(&what));
                }
                let end = self.since(&self.span()).end;
                return Err(Diagnostic::at(&(end..end), format!("expected {what}")));
            }
        }
        Ok(items)
    }

    pub fn skip_until(&mut self, stop: impl Fn(&Self) -> bool) {
        while !self.is_done() && !stop(self) {
            self.take();
        }
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found =
            if self.is_done() { "the end of the file".into() } else { quoted(self.peek().text) };
        let error = Diagnostic::at(&self.span(), format!("expected {what}, found {found}"));
        match self.peek().text {
            "&&" | "&" => error.help("write `and`"),
            "||" | "|" => error.help("write `or`"),
            "!" => error.help("write `not`"),
            "**" | "^" => error.help("write `pow(a, b)`"),
            "//" => error.help("comments start with `#`, and `/` divides whole numbers too"),
            "?" => error.help("write `if c then a else b`"),
            "+=" => error.help("a reduction is written `c[i] = sum(k) ...`"),
            ";" => error.help("nothing separates definitions or steps: remove it"),
            _ => error,
        }
    }
}
