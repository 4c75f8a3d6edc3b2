//! Splits CSL text into tokens.

use std::sync::Arc;

use logos::Logos;

use crate::csl::error::{Error, Place, Result};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\u{feff}]+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
pub enum Class {
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*")]
    Word,
    #[regex(r"@[A-Za-z_][A-Za-z0-9_]*")]
    Builtin,
    #[regex(r"[0-9]+|0x[0-9a-fA-F]+|0b[01]+|0o[0-7]+")]
    Integer,
    #[regex(r"[0-9]+\.[0-9]*([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+")]
    Float,
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)]
    Text,
    #[regex(r"[-+*/%&|^<>=!]=?|<<=?|>>=?|->|=>|\.\*|[~.,;:(){}\[\]]")]
    Sign,
    End,
}

pub struct Token<'a> {
    pub class: Class,
    pub text: &'a str,
    pub place: Place,
}

/// The last token is always `End`.
pub fn split<'a>(file: &str, text: &'a str) -> Result<Vec<Token<'a>>> {
    let mut place = Place { file: Arc::from(file), line: 1, column: 1 };
    let mut seen = 0;
    let mut tokens = Vec::new();
    let end = (Ok(Class::End), text.len()..text.len());
    for (class, span) in Class::lexer(text).spanned().chain([end]) {
        for character in text[seen..span.start].chars() {
            place.line += usize::from(character == '\n');
            place.column = if character == '\n' { 1 } else { place.column + 1 };
        }
        seen = span.start;
        let class = class.map_err(|()| {
            Error::new(match text[seen..].chars().next().unwrap_or_default() {
                '"' => "this string has no closing quote".into(),
                other => format!("unexpected character {other:?}"),
            })
            .at(&place)
        })?;
        tokens.push(Token { class, text: &text[span], place: place.clone() });
    }
    Ok(tokens)
}
