//! The custom syntax of the other dialects that stencil programs use.

use raddle_ir::DType;

use super::{Declared, Reader, unknown};
use crate::Result;
use crate::operators::Operator;
use crate::syntax::{Op, Region, SLICE};
use crate::types::{Attribute, Type};

impl Reader<'_> {
    /// Reads what follows the name, and gives the types of the results.
    pub(super) fn standard_op(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        match &*op.name.clone() {
            "builtin.module" => {
                self.text.eat("@").then(|| self.text.word("a name")).transpose()?;
                self.keyword_attributes(op)?;
                self.region(op, Vec::new())?;
            }
            "func.func" => self.function(op)?,
            "func.return" | "scf.yield" | "linalg.yield" | "llvm.store" => {
                op.operands = self.typed_values()?
            }
            "func.call" => {
                op.set("callee", self.text.attribute()?);
                op.operands = self.list("(", ")", Self::value)?;
                return self.signature(op);
            }
            "arith.constant" => {
                self.text.dictionary(&mut op.attributes)?;
                use Attribute::{Float, Integer, Splat};
                op.set("value", self.text.attribute()?);
                return match op.get("value") {
                    Some(Integer(_, own) | Float(_, own) | Splat(_, own)) => Ok(vec![own.clone()]),
                    _ => op.refuse("needs a number", "write `arith.constant 1.0 : f32`"),
                };
            }
            "builtin.unrealized_conversion_cast" => {
                op.operands = self.typed_values()?;
                return self.type_after("to");
            }
            "scf.for" => return self.repeat(op),
            "scf.if" => {
                op.operands = vec![self.value()?];
                let results =
                    if self.text.eat("->") { self.text.result_types()? } else { Vec::new() };
                self.region(op, Vec::new())?;
                match self.text.eat_word("else") {
                    true => self.region(op, Vec::new())?,
                    false => op.regions.push(Region::default()),
                }
                return Ok(results);
            }
            "tensor.empty" => {
                self.text.expect("(").and_then(|()| self.text.expect(")"))?;
                return self.type_after(":");
            }
            "tensor.extract_slice" | "tensor.insert_slice" => return self.slice(op),
            "linalg.index" => {
                op.set("dim", Attribute::Integer(self.text.integer()?, Type::Scalar(DType::I64)));
                return self.type_after(":");
            }
            "linalg.fill" | "linalg.generic" | "linalg.map" => return self.structured(op),
            name if let Some(found) = Operator::named(name) => return self.arithmetic(op, found),
            _ => return unknown(op),
        }
        Ok(Vec::new())
    }

    pub(super) fn type_after(&mut self, symbol: &str) -> Result<Vec<Type>> {
        Ok(vec![self.text.type_after(symbol)?])
    }

    fn function(&mut self, op: &mut Op) -> Result<()> {
        if let Some(word) = ["private", "public"].into_iter().find(|word| self.text.eat_word(word))
        {
            op.set("sym_visibility", Attribute::Text(word.into()));
        }
        self.text.expect("@")?;
        op.set("sym_name", Attribute::Text(self.text.word("the function's name")?.to_owned()));
        let declared = self.list("(", ")", |reader| {
            let unnamed = |own| Declared { name: String::new(), span: op.span.clone(), own };
            let declared = match reader.text.is("%") {
                true => reader.declaration()?,
                false => unnamed(reader.text.own_type()?),
            };
            reader.text.dictionary(&mut Default::default()).map(|()| declared)
        })?;
        let results = if self.text.eat("->") { self.text.result_types()? } else { Vec::new() };
        let inputs = declared.iter().map(|each| each.own.clone()).collect();
        op.set("function_type", Attribute::Type(Type::Function(inputs, results)));
        self.keyword_attributes(op)?;
        if self.text.is("{") { self.region(op, declared) } else { Ok(()) }
    }

    fn repeat(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        let (name, span) = self.new_name()?;
        for before in ["=", "to", "step"] {
            op.operands.push(self.value_after(before, Self::value)?);
        }
        let mut declared = vec![Declared { name, span, own: self.values[op.operands[0]].clone() }];
        let mut results = Vec::new();
        if self.text.eat_word("iter_args") {
            declared.extend(self.bindings(op, Self::value)?);
            results = self.text.expect("->").and_then(|()| self.text.result_types())?;
        }
        self.text.is(":").then(|| self.type_of(":", op.operands[0])).transpose()?;
        self.region(op, declared).map(|()| results)
    }

    fn slice(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        op.operands = vec![self.value()?];
        let is_insert = op.name == "tensor.insert_slice";
        if is_insert {
            op.operands.push(self.value_after("into", Self::value)?);
        }
        for key in SLICE {
            op.set(key, Attribute::Array(Type::Scalar(DType::I64), self.text.integers()?));
        }
        self.type_of(":", op.operands[0])?;
        self.type_after(if is_insert { "into" } else { "to" })
    }

    fn structured(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        let is_map = op.name == "linalg.map";
        // The short form of a map names one operation in place of a body.
        let mut payload = None;
        if is_map && self.text.eat("{") {
            let name = self.text.word("an operation")?;
            let mut inner = Op::new(name, Vec::new(), Vec::new(), &op.span);
            self.text.dictionary(&mut inner.attributes)?;
            payload = self.text.expect("}").map(|()| Some(inner))?;
        }
        self.text.dictionary(&mut op.attributes)?;
        let mut counts = [0; 2];
        for (count, word) in counts.iter_mut().zip(["ins", "outs"]) {
            if self.text.eat_word(word) {
                let values = self.text.expect("(").and_then(|()| self.typed_values())?;
                *count = self.text.expect(")").map(|()| values.len())?;
                op.operands.extend(values);
            }
        }
        let results = self.values.types(&op.operands[counts[0]..]);
        if let Some(mut inner) = payload {
            let inputs = self.values.types(&op.operands[..counts[0]]);
            let mut lane = |own: &Type| self.values.add(own.lane().clone(), "");
            inner.results = results.iter().map(&mut lane).collect();
            inner.operands = inputs.iter().map(lane).collect();
            let end = Op::new("linalg.yield", inner.results.clone(), Vec::new(), &op.span);
            op.regions.push(Region { arguments: inner.operands.clone(), ops: vec![inner, end] });
        } else if op.name != "linalg.fill" {
            let declared =
                if is_map { self.list("(", ")", Self::declaration)? } else { Vec::new() };
            self.region(op, declared)?;
        }
        if self.text.eat("->") { self.text.result_types() } else { Ok(results) }
    }

    fn arithmetic(&mut self, op: &mut Op, operator: Operator) -> Result<Vec<Type>> {
        if let Operator::Compare(names, _) = operator {
            let word = self.text.word("a predicate")?;
            let number = names.iter().position(|name| *name == word).map_or(-1, |n| n as i64);
            op.set("predicate", Attribute::Integer(number, Type::Scalar(DType::I64)));
            self.text.expect(",")?;
        }
        op.operands = self.some_values()?;
        while self.text.eat_word("fastmath") || self.text.eat_word("overflow") {
            self.text.skip_bracket()?;
        }
        self.text.dictionary(&mut op.attributes)?;
        let Some(&first) = op.operands.first() else { return self.text.expected("an operand") };
        let own = match operator {
            Operator::Select => self.text.type_after(":")?,
            _ => self.type_of(":", first)?,
        };
        let second = self.text.eat(",").then(|| self.text.own_type()).transpose()?;
        Ok(match operator {
            Operator::Cast(..) => return self.type_after("to"),
            Operator::Compare(..) => {
                vec![own.length().map_or(Type::BOOL, |n| Type::column(n, &Type::BOOL))]
            }
            Operator::Select => vec![second.unwrap_or(own)],
            _ => vec![own],
        })
    }
}
