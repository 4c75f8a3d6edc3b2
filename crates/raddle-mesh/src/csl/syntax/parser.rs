//! Recursive descent over the tokens.

use std::rc::Rc;

use super::tokens::{self, Class as Lexeme, Token};
use super::{Class, Function, Kind, Name, Node};
use crate::csl::error::{Error, Place, Result};

/// How deep a tree may be. A chain such as `a + b + c` counts one level for each operator.
pub const MAX_NESTING: usize = 128;

/// From the loosest binding to the tightest.
const OPERATORS: [&[&str]; 7] = [
    &["or"],
    &["and"],
    &["==", "!=", "<", ">", "<=", ">="],
    &["&", "|", "^"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// Parses the top-level declarations of one file. `file` only labels places.
pub fn parse(file: &str, text: &str) -> Result<Vec<Node>> {
    let mut parser = Parser { tokens: tokens::split(file, text)?, next: 0, depth: 0, tallest: 0 };
    let mut items = Vec::new();
    while parser.peek().class != Lexeme::End {
        let starts = [
            "const", "var", "param", "fn", "task", "comptime", "layout", "export", "extern",
            "inline", "noinline",
        ];
        if !starts.contains(&parser.peek().text) {
            return parser.expected("a declaration");
        }
        items.push(parser.statement()?);
    }
    Ok(items)
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    next: usize,
    depth: usize,
    /// The height of the tallest finished child of the node being parsed.
    tallest: usize,
}

impl<'a> Parser<'a> {
    fn ahead(&self, count: usize) -> &Token<'a> {
        &self.tokens[(self.next + count).min(self.tokens.len() - 1)]
    }

    fn peek(&self) -> &Token<'a> {
        self.ahead(0)
    }

    fn take(&mut self) -> &'a str {
        let text = self.peek().text;
        self.next += 1;
        text
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek().text == text;
        self.next += usize::from(found);
        found
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        let token = self.peek();
        let found = match token.class {
            Lexeme::End => "the end of the file".into(),
            _ => format!("`{:.40}`", token.text),
        };
        Err(Error::new(format!("expected {what}, found {found}")).at(&token.place))
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { self.expected(&format!("`{text}`")) }
    }

    fn name(&mut self) -> Result<Name> {
        let is_word = self.peek().class == Lexeme::Word;
        if is_word { Ok(self.take().into()) } else { self.expected("a name") }
    }

    fn list<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && self.peek().text != close {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
        Ok(items)
    }

    /// Parses a node and bounds both the parser's stack and the height of the tree.
    fn node(&mut self, parse: impl FnOnce(&mut Self) -> Result<Kind>) -> Result<Node> {
        let place = self.peek().place.clone();
        self.parent(0, place, parse)
    }

    fn parent(
        &mut self,
        height: usize,
        place: Place,
        parse: impl FnOnce(&mut Self) -> Result<Kind>,
    ) -> Result<Node> {
        let siblings = std::mem::replace(&mut self.tallest, height);
        let kind = self.deeper(parse)?;
        let height = self.tallest + 1;
        self.tallest = siblings.max(height);
        within_limit(height, &place)?;
        Ok(Node { place, kind, height })
    }

    fn deeper<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        within_limit(self.depth, &self.peek().place)?;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn statement(&mut self) -> Result<Node> {
        while ["export", "extern", "inline", "noinline"].iter().any(|word| self.eat(word)) {}
        if self.peek().text == "comptime" && matches!(self.ahead(1).text, "var" | "const") {
            self.take();
        }
        let node = match self.peek().text {
            "const" => self.node(|p| p.declaration(Class::Const))?,
            "var" => self.node(|p| p.declaration(Class::Var))?,
            "param" => self.node(|p| p.declaration(Class::Param))?,
            "fn" | "task" => self.node(Self::function)?,
            "layout" if self.ahead(1).text == "{" => self.node(|p| {
                p.take();
                Ok(Kind::Layout(p.block()?.into()))
            })?,
            _ => self.assignment()?,
        };
        if !self.eat(";") && !ends_in_block(&node) {
            return self.expected("`;`");
        }
        Ok(node)
    }

    fn declaration(&mut self, class: Class) -> Result<Kind> {
        self.take();
        let name = self.name()?;
        let ty = if self.eat(":") { Some(self.prefixed(false)?.into()) } else { None };
        while self.eat("align") || self.eat("linksection") || self.eat("linkname") {
            self.parenthesized()?;
        }
        let value = if self.eat("=") { Some(self.expression()?.into()) } else { None };
        Ok(Kind::Declare { class, name, ty, value })
    }

    fn typed_name(&mut self) -> Result<(Name, Node)> {
        self.eat("comptime");
        let name = self.name()?;
        self.expect(":")?;
        Ok((name, self.prefixed(false)?))
    }

    fn function(&mut self) -> Result<Kind> {
        let is_task = self.take() == "task";
        let name = self.name()?;
        self.expect("(")?;
        let parameters = self.list(")", Self::typed_name)?;
        let result = self.prefixed(false)?;
        let body = if self.peek().text == ";" { None } else { Some(self.block()?) };
        Ok(Kind::Function(Rc::new(Function { name, is_task, parameters, result, body })))
    }

    fn block(&mut self) -> Result<Node> {
        self.node(|p| {
            p.expect("{")?;
            let mut statements = Vec::new();
            while !p.eat("}") {
                if p.peek().class == Lexeme::End {
                    return p.expected("`}`");
                }
                statements.push(p.statement()?);
            }
            Ok(Kind::Block(statements))
        })
    }

    fn parenthesized(&mut self) -> Result<Node> {
        self.expect("(")?;
        let inner = self.deeper(Self::expression)?;
        self.expect(")")?;
        Ok(inner)
    }

    fn assignment(&mut self) -> Result<Node> {
        let target = self.expression()?;
        let Some(sign) = self.peek().text.strip_suffix('=') else { return Ok(target) };
        let operator =
            OPERATORS[3..].iter().copied().flatten().copied().find(|known| *known == sign);
        if operator.is_none() && !sign.is_empty() {
            return Ok(target);
        }
        self.take();
        self.parent(target.height, target.place.clone(), |p| {
            Ok(Kind::Assign { target: target.into(), operator, value: p.expression()?.into() })
        })
    }

    fn expression(&mut self) -> Result<Node> {
        match self.peek().text {
            "{" => self.block(),
            "if" | "while" | "for" | "switch" | "return" | "break" | "continue" | "comptime"
            | "|" => self.node(Self::control),
            _ => self.binary(0),
        }
    }

    fn control(&mut self) -> Result<Kind> {
        Ok(match self.take() {
            "if" => Kind::If {
                condition: self.parenthesized()?.into(),
                then: self.assignment()?.into(),
                otherwise: if self.eat("else") { Some(self.assignment()?.into()) } else { None },
            },
            "while" => {
                let condition = self.parenthesized()?.into();
                let mut step = None;
                if self.eat(":") {
                    self.expect("(")?;
                    step = Some(self.assignment()?.into());
                    self.expect(")")?;
                }
                Kind::While { condition, step, body: self.assignment()?.into() }
            }
            "for" => {
                let over = self.parenthesized()?.into();
                self.expect("|")?;
                let names = self.list("|", Self::name)?;
                Kind::For { over, names, body: self.assignment()?.into() }
            }
            "switch" => {
                let on = self.parenthesized()?.into();
                self.expect("{")?;
                let arms = self.list("}", |p| {
                    p.eat("else");
                    Ok((p.list("=>", Self::expression)?, p.assignment()?))
                })?;
                Kind::Switch { on, arms }
            }
            "return" if matches!(self.peek().text, ";" | ",") => Kind::Return(None),
            "return" => Kind::Return(Some(self.expression()?.into())),
            "break" => Kind::Break,
            "continue" => Kind::Continue,
            "comptime" => Kind::Comptime(self.expression()?.into()),
            _ => {
                let names = self.list("|", Self::name)?;
                self.expect("{")?;
                let extents = self.list("}", Self::expression)?;
                self.expect("->")?;
                Kind::TensorAccess { names, extents, access: self.expression()?.into() }
            }
        })
    }

    fn binary(&mut self, loosest: usize) -> Result<Node> {
        let mut left = self.prefixed(true)?;
        while let Some((level, operator)) = (loosest..OPERATORS.len()).find_map(|level| {
            Some((level, *OPERATORS[level].iter().find(|sign| **sign == self.peek().text)?))
        }) {
            left = self.parent(left.height, self.peek().place.clone(), |p| {
                p.take();
                Ok(Kind::Binary(operator, left.into(), p.binary(level + 1)?.into()))
            })?;
        }
        Ok(left)
    }

    /// `literals` is false where a type is expected, since a `{` after it opens a body.
    fn prefixed(&mut self, literals: bool) -> Result<Node> {
        if let Some(sign) = ["-", "!", "~", "&"].into_iter().find(|sign| *sign == self.peek().text)
        {
            return self.node(|p| {
                p.take();
                Ok(Kind::Unary(sign, p.prefixed(literals)?.into()))
            });
        }
        let mut node = match self.peek().text {
            "(" => self.parenthesized()?,
            "if" | "switch" | "comptime" => self.node(Self::control)?,
            _ => self.node(Self::primary)?,
        };
        while matches!(self.peek().text, "(" | "[" | "." | ".*")
            || literals && self.peek().text == "{"
        {
            node = self.parent(node.height, node.place.clone(), |p| {
                Ok(match p.take() {
                    "(" => Kind::Call(node.into(), p.list(")", Self::expression)?),
                    "[" => Kind::Index(node.into(), p.list("]", Self::expression)?),
                    "." => Kind::Field(node.into(), p.name()?),
                    ".*" => Kind::Dereference(node.into()),
                    _ => Kind::Literal { ty: Some(node.into()), fields: p.list("}", Self::field)? },
                })
            })?;
        }
        Ok(node)
    }

    fn field(&mut self) -> Result<(Option<Name>, Node)> {
        let mut name = None;
        if self.ahead(1).class == Lexeme::Word && self.eat(".") {
            name = Some(self.name()?);
            self.expect("=")?;
        }
        Ok((name, self.expression()?))
    }

    fn primary(&mut self) -> Result<Kind> {
        let Token { class, text, .. } = *self.peek();
        let starts_value =
            !matches!(class, Lexeme::Sign | Lexeme::End) || matches!(text, "." | "[" | "*");
        if !starts_value || matches!(text, "const" | "var" | "param" | "else" | "and" | "or") {
            return self.expected("an expression");
        }
        self.take();
        Ok(match (class, text) {
            (Lexeme::Integer, _) => {
                let value = match text.split_at_checked(2) {
                    Some(("0x", digits)) => u64::from_str_radix(digits, 16),
                    Some(("0o", digits)) => u64::from_str_radix(digits, 8),
                    Some(("0b", digits)) => u64::from_str_radix(digits, 2),
                    _ => text.parse(),
                };
                Kind::Integer(value.map_err(|_| self.bad_number())?)
            }
            (Lexeme::Float, _) => Kind::Float(text.parse().map_err(|_| self.bad_number())?),
            (Lexeme::Text, _) => Kind::Text(text[1..text.len() - 1].into()),
            (Lexeme::Builtin, _) => {
                self.expect("(")?;
                Kind::Builtin(text[1..].into(), self.list(")", Self::expression)?)
            }
            (_, ".") => {
                self.expect("{")?;
                Kind::Literal { ty: None, fields: self.list("}", Self::field)? }
            }
            (_, "[") if !self.eat("*") => {
                Kind::ArrayType(self.list("]", Self::expression)?, self.prefixed(false)?.into())
            }
            (_, "[" | "*") => {
                if text == "[" {
                    self.expect("]")?;
                }
                self.eat("const");
                Kind::PointerType(self.prefixed(false)?.into())
            }
            (_, "fn" | "task") => {
                self.expect("(")?;
                let parameters = self.list(")", |p| {
                    if p.ahead(1).text == ":" { Ok(p.typed_name()?.1) } else { p.prefixed(false) }
                })?;
                Kind::FunctionType(parameters, self.prefixed(false)?.into())
            }
            (_, "struct") => {
                self.expect("{")?;
                Kind::StructType(self.list("}", Self::typed_name)?)
            }
            (_, "enum") => {
                let base = self.parenthesized()?.into();
                self.expect("{")?;
                let member = |p: &mut Self| {
                    Ok((p.name()?, if p.eat("=") { Some(p.expression()?) } else { None }))
                };
                Kind::EnumType(base, self.list("}", member)?)
            }
            _ => Kind::Name(text.into()),
        })
    }

    fn bad_number(&self) -> Error {
        Error::new("this number does not fit in 64 bits").at(&self.tokens[self.next - 1].place)
    }
}

fn within_limit(depth: usize, place: &Place) -> Result<()> {
    if depth > MAX_NESTING {
        let message = format!("nested more than {MAX_NESTING} deep; give the inner parts names");
        return Err(Error::new(message).at(place));
    }
    Ok(())
}

fn ends_in_block(node: &Node) -> bool {
    match &node.kind {
        Kind::Block(_) | Kind::Layout(_) | Kind::Switch { .. } => true,
        Kind::Function(function) => function.body.is_some(),
        Kind::If { then, otherwise, .. } => ends_in_block(otherwise.as_ref().unwrap_or(then)),
        Kind::While { body, .. } | Kind::For { body, .. } | Kind::Comptime(body) => {
            ends_in_block(body)
        }
        _ => false,
    }
}
