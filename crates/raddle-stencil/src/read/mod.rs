//! From text to a function: values and their scopes, regions, and the generic syntax.

mod attributes;
mod cursor;
mod standard;
mod stencil;

use rustc_hash::FxHashMap;

use crate::syntax::{Op, Program, Region, Value, Values};
use crate::types::{Attribute, Type, list};
use crate::{Result, Span, fail};
use cursor::Cursor;

/// The most results that `%name:N` may stand for.
const MAX_RESULTS: i64 = 1024;

pub fn read(text: &str, entry: Option<&str>) -> Result<Program> {
    let (values, aliases) = Default::default();
    let mut reader =
        Reader { text: Cursor::new(text), values, scopes: vec![Scope::default()], aliases };
    let mut top = Region::default();
    while !reader.text.rest().is_empty() {
        if reader.text.eat("#") {
            let name = format!("#{}", reader.text.word("an alias")?);
            reader.text.expect("=")?;
            reader.aliases.insert(name, reader.text.attribute()?);
        } else if reader.text.is("!") {
            reader.text.type_alias()?;
        } else {
            top.ops.push(reader.op()?);
        }
    }
    let functions = top.all().into_iter().filter(|op| op.name == "func.func");
    let has_body = |op: &&Op| op.regions.first().is_some_and(|body| !body.ops.is_empty());
    let (defined, declarations): (Vec<_>, Vec<_>) = functions.partition(has_body);
    let chosen: Vec<_> =
        defined.iter().filter(|op| entry.is_none_or(|name| op.symbol() == name)).collect();
    let names = list(defined.iter().take(24).map(|op| format!("`{:.80}`", op.symbol())));
    match (&chosen[..], entry) {
        ([function], _) => {
            let declarations = declarations.into_iter().cloned().collect();
            Ok(Program { function: (**function).clone(), declarations, values: reader.values })
        }
        ([], Some(name)) if !defined.is_empty() => {
            let fault = format!("there is no function called `{name}`");
            fail(&(0..0), fault, format!("choose from {names}"))
        }
        ([], _) => fail(&(0..0), "there is no function", "put the stencil in a `func.func`"),
        ([_, second, ..], None) => fail(
            &second.span,
            "there are several functions",
            raddle_ir::message!("pick one with `{}`, from {names}", raddle_ir::Flag::AnyEntry),
        ),
        ([_, second, ..], Some(name)) => {
            fail(&second.span, format!("two functions are called `{name}`"), "rename one")
        }
    }
}

#[derive(Default)]
struct Scope {
    names: FxHashMap<String, Value>,
    /// Whether the scopes outside are out of sight.
    is_isolated: bool,
}

struct Reader<'a> {
    text: Cursor<'a>,
    values: Values,
    scopes: Vec<Scope>,
    aliases: FxHashMap<String, Attribute>,
}

type Read<R> = fn(&mut R) -> Result<Value>;

/// A value that is about to be defined.
struct Declared {
    name: String,
    span: Span,
    own: Type,
}

impl Reader<'_> {
    fn define(&mut self, Declared { name, span, own }: Declared) -> Result<Value> {
        let value = self.values.add(own, &name);
        match self.scopes.last_mut().expect("there is a scope").names.insert(name, value) {
            None => Ok(value),
            Some(_) => fail(&span, "this name is already defined", "give each value its own name"),
        }
    }

    fn new_name(&mut self) -> Result<(String, Span)> {
        let start = self.text.here();
        Ok((self.text.name("%")?.to_owned(), self.text.since(start).0))
    }

    /// `%name : type`.
    fn declaration(&mut self) -> Result<Declared> {
        let (name, span) = self.new_name()?;
        Ok(Declared { name, span, own: self.text.type_after(":")? })
    }

    /// `(%inner = value, ...)`: arguments of a region, and the operands that they stand for.
    fn bindings(&mut self, op: &mut Op, value: Read<Self>) -> Result<Vec<Declared>> {
        self.list("(", ")", |reader| {
            let (name, span) = reader.new_name()?;
            let value = reader.value_after("=", value)?;
            op.operands.push(value);
            Ok(Declared { name, span, own: reader.values[value].clone() })
        })
    }

    fn value_after(&mut self, word: &str, read: Read<Self>) -> Result<Value> {
        self.text.expect(word).and_then(|()| read(self))
    }

    fn value(&mut self) -> Result<Value> {
        let (name, span) = self.new_name()?;
        let first = self.scopes.iter().rposition(|scope| scope.is_isolated).unwrap_or(0);
        let key = name.strip_suffix("#0").unwrap_or(&name);
        let found = self.scopes[first..].iter().rev().find_map(|scope| scope.names.get(key));
        let help = "define it first; the body of an apply sees only its own arguments";
        found.copied().map_or_else(|| fail(&span, "this value is not defined here", help), Ok)
    }

    /// Values between commas, of which there may be none.
    fn some_values(&mut self) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        while if values.is_empty() { self.text.is("%") } else { self.text.eat(",") } {
            values.push(self.value()?);
        }
        Ok(values)
    }

    fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.text.expect(open)?;
        let mut items = Vec::new();
        while self.text.has_more(close, items.is_empty())? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads a symbol and a type, which must be the value's.
    fn type_of(&mut self, before: &str, value: Value) -> Result<Type> {
        self.text.expect(before)?;
        let start = self.text.here();
        let given = self.text.own_type()?;
        self.check_type(value, &given, &self.text.since(start).0).map(|()| given)
    }

    fn check_type(&self, value: Value, given: &Type, span: &Span) -> Result<()> {
        let (name, own) = (self.values.name(value), &self.values[value]);
        let fault = || format!("`%{name}` is of type `{own}`, not `{given}`");
        if own == given { Ok(()) } else { fail(span, fault(), "make the two agree") }
    }

    /// `%value : type`.
    fn typed_value(&mut self) -> Result<Value> {
        let value = self.value()?;
        self.type_of(":", value).map(|_| value)
    }

    /// `%a, %b : type, type`, or nothing.
    fn typed_values(&mut self) -> Result<Vec<Value>> {
        let values = self.some_values()?;
        self.types_of(&values).map(|()| values)
    }

    fn types_of(&mut self, values: &[Value]) -> Result<()> {
        let symbols = std::iter::once(":").chain(std::iter::repeat(","));
        symbols.zip(values).try_for_each(|(before, &value)| self.type_of(before, value).map(drop))
    }

    /// `: (operands' types) -> results' types`.
    fn signature(&mut self, op: &Op) -> Result<Vec<Type>> {
        self.text.expect(":")?;
        let start = self.text.here();
        let (own, span) = (self.text.own_type()?, self.text.since(start).0);
        match own {
            Type::Function(inputs, results) if inputs.len() == op.operands.len() => {
                for (&value, given) in op.operands.iter().zip(&inputs) {
                    self.check_type(value, given, &span)?;
                }
                Ok(results)
            }
            _ => fail(
                &span,
                "this is not the operation's type",
                "write `(one type for each operand) -> (results)`",
            ),
        }
    }

    fn keyword_attributes(&mut self, op: &mut Op) -> Result<()> {
        let are_given = self.text.eat_word("attributes");
        if are_given { self.text.dictionary(&mut op.attributes) } else { Ok(()) }
    }

    /// Adds a region to `op`. Its arguments are `declared`, or follow its label.
    fn region(&mut self, op: &mut Op, mut declared: Vec<Declared>) -> Result<()> {
        self.text.expect("{").and_then(|()| self.text.descend())?;
        let is_isolated = matches!(&*op.name, "func.func" | "stencil.apply" | "builtin.module");
        self.scopes.push(Scope { is_isolated, ..Scope::default() });
        if declared.is_empty() && self.text.is("^") {
            self.text.name("^")?;
            if self.text.is("(") {
                declared = self.list("(", ")", Self::declaration)?;
            }
            self.text.expect(":")?;
        }
        let arguments =
            declared.into_iter().map(|each| self.define(each)).collect::<Result<_>>()?;
        let mut ops = Vec::new();
        while !self.text.eat("}") {
            ops.push(self.op()?);
        }
        self.scopes.pop();
        self.text.ascend();
        op.regions.push(Region { arguments, ops });
        Ok(())
    }

    fn result_names(&mut self) -> Result<Vec<(String, Span)>> {
        let mut names = Vec::new();
        while if names.is_empty() { self.text.is("%") } else { self.text.eat(",") } {
            let (name, span) = self.new_name()?;
            let count = if self.text.eat(":") { self.text.integer()? } else { 1 };
            if !(1..=MAX_RESULTS).contains(&count) {
                let help = format!("name 1 to {MAX_RESULTS}");
                return fail(&span, format!("this names {count} results"), help);
            }
            names.push((name.clone(), span.clone()));
            names.extend((1..count).map(|n| (format!("{name}#{n}"), span.clone())));
        }
        (!names.is_empty()).then(|| self.text.expect("=")).transpose().map(|_| names)
    }

    fn op(&mut self) -> Result<Op> {
        let names = self.result_names()?;
        let (start, is_generic) = (self.text.here(), self.text.is("\""));
        let name = match self.text.word("an operation")? {
            "module" => "builtin.module",
            "return" => "func.return",
            "call" => "func.call",
            name => name,
        };
        let mut op = Op { name: name.to_owned(), span: self.text.since(start).0, ..Op::default() };
        let types = match is_generic {
            true => self.generic(&mut op),
            false if name.starts_with("stencil.") => self.stencil_op(&mut op),
            false => self.standard_op(&mut op),
        }?;
        if self.text.eat_word("loc") {
            self.text.skip_bracket()?;
        }
        if let Some(Attribute::List(maps)) = op.attributes.get_mut("indexing_maps") {
            maps.iter_mut()
                .for_each(|map| *map = self.aliases.get(&map.to_string()).unwrap_or(map).clone());
        }
        if !names.is_empty() && names.len() != types.len() {
            let fault = format!("has {} results, not {}", types.len(), names.len());
            return op.refuse(fault, "name each once");
        }
        let mut names = names.into_iter();
        for own in types {
            op.results.push(match names.next() {
                Some((name, span)) => self.define(Declared { name, span, own })?,
                None => self.values.add(own, ""),
            });
        }
        Ok(op)
    }

    fn generic(&mut self, op: &mut Op) -> Result<Vec<Type>> {
        op.operands = self.list("(", ")", Self::value)?;
        if self.text.eat("<") {
            self.text.dictionary(&mut op.attributes)?;
            self.text.expect(">")?;
        }
        if self.text.is("(") {
            self.list("(", ")", |reader| reader.region(op, Vec::new()))?;
        }
        self.text.dictionary(&mut op.attributes)?;
        self.signature(op)
    }
}

pub fn unknown<T>(op: &Op) -> Result<T> {
    let message = format!("unknown operation `{:.80}`", op.name);
    fail(&op.span, message, "docs/stencils.md lists the operations that raddle reads")
}
