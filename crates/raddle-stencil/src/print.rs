//! A program in the custom syntax that xDSL reads.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::operators::{Operator, predicate};
use crate::syntax::{Op, Program, Region, SLICE, Value, Values, Z_OFFSET};
use crate::types::{Attribute, Type, list, show_corners};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (names, taken) = Default::default();
        let mut printer = Printer { values: &self.values, names, taken, rank: 0 };
        let mut body = String::new();
        for op in &self.declarations {
            if let Some(Attribute::Type(own)) = op.get("function_type") {
                body += &format!("func.func private {}{own}\n", symbol(op));
            }
        }
        writeln!(f, "builtin.module {}", braced(&(body + &printer.function(&self.function))))
    }
}

struct Printer<'a> {
    values: &'a Values,
    names: FxHashMap<Value, String>,
    taken: FxHashSet<String>,
    /// That of the latest apply.
    rank: usize,
}

fn braced(lines: &str) -> String {
    format!("{{\n{}}}", lines.lines().map(|line| format!("  {line}\n")).collect::<String>())
}

/// `text` between the two others, or nothing if it is empty.
fn clause(before: &str, text: &str, after: &str) -> String {
    if text.is_empty() { String::new() } else { [before, text, after].concat() }
}

fn symbol(op: &Op) -> String {
    match raddle_ir::identifier(op.symbol()) == op.symbol() {
        true => format!("@{}", op.symbol()),
        false => format!("@\"{}\"", op.symbol()),
    }
}

impl Printer<'_> {
    /// Gives a value its own name if that is free, and otherwise one with a number.
    fn define(&mut self, value: Value) -> String {
        let own = self.values.name(value);
        let is_word = own.starts_with(char::is_alphabetic);
        let stem = if is_word { own.replace('#', "_") } else { String::new() };
        let numbered = (self.taken.len()..).map(|n| format!("{}{n}", clause("", &stem, "_")));
        let is_free = |name: &String| !name.is_empty() && !self.taken.contains(name);
        let name = [stem.clone()].into_iter().chain(numbered).find(is_free);
        let name = name.expect("numbers never run out");
        self.taken.insert(name.clone());
        self.names.insert(value, format!("%{name}"));
        format!("%{name}")
    }

    fn names(&self, values: &[Value]) -> String {
        list(values.iter().map(|value| &self.names[value]))
    }

    fn types(&self, values: &[Value]) -> String {
        list(self.values.types(values))
    }

    /// `%a, %b : type, type`, or nothing.
    fn typed(&self, values: &[Value]) -> String {
        clause("", &self.names(values), " : ") + &self.types(values)
    }

    fn declare(&mut self, values: &[Value]) -> String {
        list(values.iter().map(|&value| format!("{}: {}", self.define(value), self.values[value])))
    }

    fn ops(&mut self, region: &Region) -> String {
        region.ops.iter().map(|op| self.op(op) + "\n").collect()
    }

    fn labelled(&mut self, region: &Region) -> String {
        let label = format!("^bb0({}):\n", self.declare(&region.arguments));
        braced(&(label + &self.ops(region)))
    }

    fn function(&mut self, op: &Op) -> String {
        let body = &op.regions[0];
        let (arguments, results) = (self.declare(&body.arguments), body.yielded("func.return"));
        let results = clause(" -> (", &self.types(results), ")");
        let has_end = body.ops.last().is_some_and(|last| last.name == "func.return");
        let body = self.ops(body) + if has_end { "" } else { "func.return\n" };
        format!("func.func {}({arguments}){results} {}\n", symbol(op), braced(&body))
    }

    fn op(&mut self, op: &Op) -> String {
        // Results are named last, since a map's body may hold a number of the same name.
        let text = match op.name.strip_prefix("stencil.") {
            Some(name) => self.stencil_op(op, name),
            None => self.standard_op(op),
        };
        let text = text.map_or_else(
            || self.generic(op),
            |rest| format!("{}{rest}", op.name).trim_end().to_owned(),
        );
        let results = list(op.results.iter().map(|&value| self.define(value)));
        clause("", &results, " = ") + &text
    }

    fn generic(&self, op: &Op) -> String {
        let attributes = op.attributes.iter().map(|(key, value)| format!("\"{key}\" = {value}"));
        let (names, attributes) = (self.names(&op.operands), clause(" {", &list(attributes), "}"));
        let (from, to) = (self.types(&op.operands), self.types(&op.results));
        format!("\"{}\"({names}){attributes} : ({from}) -> ({to})", op.name)
    }

    fn stencil_op(&mut self, op: &Op, name: &str) -> Option<String> {
        let (operands, results) = (&op.operands[..], self.types(&op.results));
        let (first, others) = operands.split_at(operands.len().min(1));
        let (subject, rest, own) = (self.names(first), self.names(others), self.types(first));
        let index = |key| Some(format!("<{:?}>", op.integers(key).ok()?));
        Some(match name {
            "load" | "cast" | "external_load" | "buffer" => {
                format!(" {} -> {results}", self.typed(operands))
            }
            "store" | "external_store" => {
                let bounds =
                    clause("(", &op.bounds().map(|all| show_corners(all)).unwrap_or_default(), ")");
                let z = op.get(Z_OFFSET).map(|z| format!(" attributes {{{Z_OFFSET} = {z}}}"));
                let (z, field) = (z.unwrap_or_default(), self.types(others));
                format!(" {subject} to {rest}{bounds}{z} : {own} to {field}")
            }
            "apply" => self.apply(op),
            "access" => {
                let offsets = op.offsets().ok()?;
                let offset = |axis| offsets.iter().find(|each| each.0 == axis);
                let along = |axis| offset(axis).map_or("_".to_owned(), |each| each.1.to_string());
                format!(" {subject}[{}] : {own}", list((0..self.rank).map(along)))
            }
            "dyn_access" => {
                format!(" {subject}[{rest}] in {} : {} : {own}", index("lb")?, index("ub")?)
            }
            "index" => format!(" {} {}", op.integer("dim").ok()?, index("offset")?),
            "return" | "yield" => match index("unroll") {
                Some(unroll) => {
                    format!(" {} unroll {unroll} : {}", self.names(operands), self.types(operands))
                }
                None => format!(" {}", self.typed(operands)),
            },
            "store_result" | "alloc" => {
                format!(" {} : {results}", self.names(operands)).replace("  ", " ")
            }
            "combine" => {
                let [lower, upper, only_lower, only_upper] =
                    op.sides().ok()?.map(|side| self.typed(side));
                let extra = clause(" lowerext = ", &only_lower, "")
                    + &clause(" upperext = ", &only_upper, "");
                let (axis, at) = (op.integer("dim").ok()?, op.integer("index").ok()?);
                format!(" {axis} at {at} lower = ({lower}) upper = ({upper}){extra} : {results}")
            }
            _ => format!(" {subject} init {rest} {} : {own}", self.labelled(&op.regions[0])),
        })
    }

    fn apply(&mut self, op: &Op) -> String {
        let ((inputs, destinations), body) = (op.inputs_and_destinations(), &op.regions[0]);
        let grid = op.results.iter().chain(destinations).find_map(|&own| self.values[own].grid());
        self.rank = grid.map_or(0, |grid| grid.rank);
        let bind = |(&inner, &outer)| format!("{} = {}", self.define(inner), self.typed(&[outer]));
        let arguments = list(body.arguments.iter().zip(inputs).map(bind));
        let (targets, bounds) = match op.bounds().ok().filter(|_| op.results.is_empty()) {
            None => (format!("-> ({})", self.types(&op.results)), String::new()),
            Some(bounds) => (
                format!("outs ({})", list(destinations.iter().map(|&each| self.typed(&[each])))),
                format!(" to {}", show_corners(bounds)),
            ),
        };
        format!("({arguments}) {targets} {}{bounds}", braced(&self.ops(body)))
    }

    fn standard_op(&mut self, op: &Op) -> Option<String> {
        let (operands, results) = (&op.operands[..], self.types(&op.results));
        let (inputs, last) = operands.split_at(operands.len().saturating_sub(1));
        let (names, arrow) = (self.names(operands), clause(" -> (", &results, ")"));
        let slice =
            SLICE.map(|key| format!("{:?}", op.integers(key).unwrap_or_default())).join(" ");
        let (into, types) = (self.names(last), self.types(operands));
        Some(match &*op.name {
            "func.return" | "scf.yield" | "linalg.yield" | "llvm.store" => {
                format!(" {}", self.typed(operands))
            }
            "func.call" => format!(" {}({names}) : ({types}) -> ({results})", symbol(op)),
            "arith.constant" => format!(" {}", op.get("value")?),
            "builtin.unrealized_conversion_cast" => {
                format!(" {} to {results}", self.typed(operands))
            }
            "scf.for" => {
                let (body, [first, end, step]) =
                    (&op.regions[0], [0, 1, 2].map(|n| self.names(&operands[n..=n])));
                let counter = self.define(body.arguments[0]);
                let bind =
                    |(&inner, &outer)| format!("{} = {}", self.define(inner), self.names(&[outer]));
                let carried = list(body.arguments[1..].iter().zip(&operands[3..]).map(bind));
                let carried = clause(" iter_args(", &carried, &format!("){arrow}"));
                let own = &self.values[operands[0]];
                let own = if *own == Type::Index { String::new() } else { format!(" : {own}") };
                let body = braced(&self.ops(body));
                format!(" {counter} = {first} to {end} step {step}{carried}{own} {body}")
            }
            "scf.if" => {
                let [then, otherwise] = [0, 1].map(|side| braced(&self.ops(&op.regions[side])));
                format!(" {names}{arrow} {then} else {otherwise}")
            }
            "tensor.empty" => format!("() : {results}"),
            "tensor.extract_slice" => format!(" {names}{slice} : {types} to {results}"),
            "tensor.insert_slice" => {
                let (part, own) = (self.names(inputs), self.types(inputs));
                format!(" {part} into {into}{slice} : {own} into {results}")
            }
            "linalg.index" => " 0 : index".to_owned(),
            "linalg.fill" | "linalg.generic" | "linalg.map" => {
                let ins = clause(" ins(", &self.typed(inputs), ")");
                let both = format!("{ins} outs({})", self.typed(last));
                match (&*op.name, op.get("indexing_maps")) {
                    ("linalg.generic", Some(maps)) => format!(
                        " {{indexing_maps = {maps}, iterator_types = [\"parallel\"]}}{both} {} -> {results}",
                        self.labelled(&op.regions[0])
                    ),
                    ("linalg.map", _) => format!(
                        "{both} ({}) {}",
                        self.declare(&op.regions[0].arguments),
                        braced(&self.ops(&op.regions[0]))
                    ),
                    _ => format!("{both} -> {results}"),
                }
            }
            name => {
                let own = self.types(&operands[..operands.len().min(1)]);
                match Operator::named(name)? {
                    Operator::Compare(all, _) => {
                        format!(" {}, {names} : {own}", predicate(op, all).ok()?)
                    }
                    Operator::Cast(..) => format!(" {names} : {own} to {results}"),
                    Operator::Powi => format!(" {}", self.typed(operands)),
                    Operator::Select if self.values[operands[0]] != Type::BOOL => {
                        format!(" {names} : {own}, {results}")
                    }
                    _ => format!(" {names} : {results}"),
                }
            }
        })
    }
}
