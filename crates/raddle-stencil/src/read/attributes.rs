//! The grammar of types and attributes.

use std::collections::BTreeMap;

use raddle_ir::DType;

use super::cursor::Cursor;
use crate::types::{Attribute, Bounds, Grid, Type};
use crate::{Result, Span, fail};

const MAX_RANK: usize = 3;
/// Aliases of aliases could double in size with each line.
const MAX_ALIAS_LENGTH: usize = 512;

impl Cursor<'_> {
    /// `!name = type`.
    pub fn type_alias(&mut self) -> Result<()> {
        let start = self.here();
        let name = self.expect("!").and_then(|()| self.word("an alias"))?;
        let span = self.since(start).0;
        let own = self.type_after("=")?;
        if own.to_string().len() > MAX_ALIAS_LENGTH {
            let message = format!("written out, this has over {MAX_ALIAS_LENGTH} characters");
            return fail(&span, message, "use a simpler type");
        }
        match self.type_aliases.insert(name, own) {
            None => Ok(()),
            Some(_) => fail(&span, "this alias is already defined", "give each its own name"),
        }
    }

    pub fn own_type(&mut self) -> Result<Type> {
        self.descend().and_then(|()| self.any_type()).inspect(|_| self.ascend())
    }

    /// A symbol, and then a type.
    pub fn type_after(&mut self, symbol: &str) -> Result<Type> {
        self.expect(symbol).and_then(|()| self.own_type())
    }

    fn any_type(&mut self) -> Result<Type> {
        let start = self.here();
        if self.eat("(") {
            let inputs = self.list(")", Self::own_type)?;
            self.expect("->")?;
            return Ok(Type::Function(inputs, self.result_types()?));
        }
        let is_dialect = self.eat("!");
        let own = match (is_dialect, self.word("a type")?) {
            (false, "index") => return Ok(Type::Index),
            (false, "i1") => return Ok(Type::BOOL),
            (false, name @ ("i8" | "i16" | "i32" | "i64" | "f32" | "f64")) => {
                let dtype = DType::ALL.into_iter().find(|each| each.name() == name);
                return Ok(Type::Scalar(dtype.expect("it is listed")));
            }
            (false, "memref") => self.memref()?,
            (false, "tensor") => match self.memref()? {
                Type::Memref(shape, own) if let [Some(n)] = shape[..] => Type::Tensor(n, own),
                _ => {
                    let help = "give it one axis, of known length";
                    return self.refuse(start, "this tensor is not a column", help);
                }
            },
            (true, "stencil.field") => Type::Field(self.grid()?),
            (true, "stencil.temp") => Type::Temp(self.grid()?),
            (true, "stencil.result") => Type::Result(Box::new(self.type_after("<")?)),
            (true, name) if !name.contains('.') && !self.is("<") => {
                let (span, help) = (self.since(start).0, "define it above, as `!name = type`");
                let own = self.type_aliases.get(name).cloned();
                return own.map_or_else(|| fail(&span, "this alias is not defined", help), Ok);
            }
            (true, _) => {
                self.is("<").then(|| self.skip_bracket()).transpose()?;
                return Ok(Type::Other(self.since(start).1.to_owned()));
            }
            (false, name) => {
                let fault = format!("the type `{name:.80}` is not supported");
                return self.refuse(start, fault, "use f32, f64, i1 to i64, or index");
            }
        };
        self.expect(">").map(|()| own)
    }

    /// One type, or several between parentheses.
    pub fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.eat("(") { self.list(")", Self::own_type) } else { Ok(vec![self.own_type()?]) }
    }

    fn memref(&mut self) -> Result<Type> {
        self.expect("<")?;
        let (start, mut shape) = (self.here(), Vec::new());
        while self.is("?") || self.is_number() {
            shape.push(if self.eat("?") { None } else { Some(self.integer()?) });
            self.expect("x")?;
        }
        if shape.iter().flatten().any(|&extent| extent < 1) {
            return self.refuse(start, "an axis is empty", "give each at least one element");
        }
        Ok(Type::Memref(shape, Box::new(self.own_type()?)))
    }

    fn grid(&mut self) -> Result<Grid> {
        self.expect("<")?;
        let (start, mut bounds, mut rank) = (self.here(), Vec::new(), 0);
        while self.is("?") || self.is("[") {
            if !self.eat("?") {
                let [lower, upper] = self.integers()?[..] else {
                    return self.refuse(start, "an axis needs two bounds", "write `[lower,upper]`");
                };
                bounds.push((lower, upper));
            }
            rank += 1;
            self.expect("x")?;
        }
        let span = self.since(start).0;
        if !(1..=MAX_RANK).contains(&rank) || ![0, rank].contains(&bounds.len()) {
            let help = "give 1 to 3 axes, all as `[lower,upper]` or all as `?`";
            return fail(&span, "these are not the bounds of a stencil", help);
        }
        let bounds = Some(checked(bounds, &span)?).filter(|bounds| !bounds.is_empty());
        Ok(Grid { rank, bounds, element: Box::new(self.own_type()?) })
    }

    pub fn integers(&mut self) -> Result<Vec<i64>> {
        self.expect("[")?;
        self.list("]", Self::integer)
    }

    /// `<[1, 0]>`, or the older `[1, 0]` and `<1, 0>`.
    pub fn index(&mut self) -> Result<Vec<i64>> {
        match self.eat("<") {
            false => self.integers(),
            true if self.is("[") => self.integers().and_then(|all| self.expect(">").map(|()| all)),
            true => self.list(">", Self::integer),
        }
    }

    /// `<[0, 0], [6, 5]>`, or the older `[0, 0] : [6, 5]`.
    pub fn corners(&mut self) -> Result<Bounds> {
        let (start, is_new) = (self.here(), self.eat("<"));
        let lower = self.integers()?;
        self.expect(if is_new { "," } else { ":" })?;
        let upper = self.integers()?;
        is_new.then(|| self.expect(">")).transpose()?;
        if lower.len() != upper.len() {
            let help = "give as many upper bounds as lower ones";
            return self.refuse(start, "the corners differ in rank", help);
        }
        checked(lower.into_iter().zip(upper).collect(), &self.since(start).0)
    }

    /// Adds what stands between braces, if they follow.
    pub fn dictionary(&mut self, attributes: &mut BTreeMap<String, Attribute>) -> Result<()> {
        let entry = |cursor: &mut Self| {
            let key = cursor.word("an attribute's name")?.to_owned();
            Ok((key, if cursor.eat("=") { cursor.attribute()? } else { Attribute::Unit }))
        };
        if self.eat("{") {
            attributes.extend(self.list("}", entry)?);
        }
        Ok(())
    }

    pub fn attribute(&mut self) -> Result<Attribute> {
        self.descend().and_then(|()| self.any_attribute()).inspect(|_| self.ascend())
    }

    fn any_attribute(&mut self) -> Result<Attribute> {
        let start = self.here();
        Ok(if self.is_number() {
            let (span, text) = self.literal();
            let usual = Type::Scalar(if text.contains('.') { DType::F64 } else { DType::I64 });
            number(&span, text, if self.eat(":") { self.own_type()? } else { usual })?
        } else if let Some(truth) = ["false", "true"].iter().position(|word| self.eat_word(word)) {
            Attribute::Integer(truth as i64, Type::BOOL)
        } else if self.eat("dense<") {
            let (span, text) = self.literal();
            let own = self.expect(">").and_then(|()| self.type_after(":"))?;
            Attribute::Splat(Box::new(number(&span, text, own.lane().clone())?), own)
        } else if self.eat("array<") {
            let own = self.own_type()?;
            self.eat(":");
            Attribute::Array(own, self.list(">", Self::integer)?)
        } else if self.is("\"") {
            Attribute::Text(self.word("a string")?.to_owned())
        } else if self.eat("@") {
            Attribute::Symbol(self.word("a function's name")?.to_owned())
        } else if self.eat("[") {
            Attribute::List(self.list("]", Self::attribute)?)
        } else if self.eat_word("#stencil.index") {
            Attribute::Index(self.index()?)
        } else if self.eat_word("#stencil.bounds") {
            Attribute::Bounds(self.corners()?)
        } else if self.eat_word("unit") {
            Attribute::Unit
        } else if self.is("{") {
            self.skip_bracket()?;
            Attribute::Other(self.since(start).1.to_owned())
        } else if self.eat("#") || self.is("affine_map") {
            self.word("an attribute")?;
            self.is("<").then(|| self.skip_bracket()).transpose()?;
            Attribute::Other(self.since(start).1.to_owned())
        } else {
            Attribute::Type(self.own_type()?)
        })
    }
}

fn checked(bounds: Bounds, span: &Span) -> Result<Bounds> {
    match bounds.iter().all(|(lower, upper)| lower < upper) {
        true => Ok(bounds),
        false => fail(span, "an axis is empty", "make each upper bound larger than its lower one"),
    }
}

/// A float may be given by its bits, in hexadecimal.
fn number(span: &Span, text: &str, own: Type) -> Result<Attribute> {
    let bits = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let truth = ["false", "true"].iter().position(|word| *word == text).map(|n| n as i128);
    let float = |value: Option<f64>| value.map(|value| Attribute::Float(value, own.clone()));
    let value = match (own.dtype().filter(|_| own.length().is_none()), bits) {
        (Some(DType::F32), Some(bits)) => {
            float(u32::try_from(bits).ok().map(|n| f32::from_bits(n).into()))
        }
        (Some(DType::F64), Some(bits)) => float(Some(f64::from_bits(bits))),
        (Some(DType::F32 | DType::F64), None) => float(text.parse().ok()),
        (Some(dtype), _) => {
            let half = if dtype == DType::Bool { 1 } else { 1i128 << (8 * dtype.bytes() - 1) };
            let value = bits.map(i128::from).or(truth).or(text.parse().ok());
            let value = value.filter(|n| (-half..2 * half).contains(n));
            value.map(|n| Attribute::Integer(n as i64, own.clone()))
        }
        (None, _) => None,
    };
    let fault = || format!("this is not a number of type `{own}`");
    value.map_or_else(|| fail(span, fault(), "correct the number or its type"), Ok)
}
