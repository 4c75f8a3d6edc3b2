//! A program in the custom syntax that xDSL reads.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::operators::{Operator, predicate};
use crate::syntax::{Op, Program, Region, Value, Values, Z_OFFSET};
use crate::types::{Attribute, Type, list, show_corners};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut printer = Printer {
            values: &self.values,
            names: FxHashMap::default(),
            taken: FxHashSet::default(),
            rank: 0,
        };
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
        let stem = if own.starts_with(char::is_alphabetic) {
            own.replace('#', "_")
        } else {
            String::new()
        };
        let numbered = (self.taken.len()..)
            .map(|n| if stem.is_empty() { n.to_string() } else { format!("{stem}_{n}") });
        let mut candidates = [stem.clone()].into_iter().chain(numbered);
        let name = candidates
            .find(|name| !name.is_empty() && !self.taken.contains(name))
            .expect("numbers never run out");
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
        if values.is_empty() {
            String::new()
        } else {
            format!("{} : {}", self.names(values), self.types(values))
        }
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
        let results = if results.is_empty() {
            String::new()
        } else {
            format!(" -> ({})", self.types(results))
        };
        let end = if body.ops.last().is_some_and(|last| last.name == "func.return") {
            ""
        } else {
            "func.return\n"
        };
        format!(
            "func.func {}({arguments}){results} {}\n",
            symbol(op),
            braced(&(self.ops(body) + end))
        )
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
        if results.is_empty() { text } else { format!("{results} = {text}") }
    }

    fn generic(&self, op: &Op) -> String {
        let attributes =
            list(op.attributes.iter().map(|(key, value)| format!("\"{key}\" = {value}")));
        let attributes =
            if attributes.is_empty() { attributes } else { format!(" {{{attributes}}}") };
        format!(
            "\"{}\"({}){attributes} : ({}) -> ({})",
            op.name,
            self.names(&op.operands),
            self.types(&op.operands),
            self.types(&op.results)
        )
    }

    fn stencil_op(&mut self, op: &Op, name: &str) -> Option<String> {
        let (operands, results) = (&op.operands[..], self.types(&op.results));
        let (first, others) = operands.split_at(operands.len().min(1));
        let index = |key| Some(format!("<{:?}>", op.integers(key).ok()?));
        Some(match name {
            "load" | "cast" | "external_load" | "buffer" => {
                format!(" {} -> {results}", self.typed(operands))
            }
            "store" | "external_store" => {
                let bounds = op
                    .bounds()
                    .map_or(String::new(), |bounds| format!("({})", show_corners(bounds)));
                let z = op
                    .get(Z_OFFSET)
                    .map_or(String::new(), |start| format!(" attributes {{{Z_OFFSET} = {start}}}"));
                format!(
                    " {} to {}{bounds}{z} : {} to {}",
                    self.names(first),
                    self.names(others),
                    self.types(first),
                    self.types(others)
                )
            }
            "apply" => self.apply(op),
            "access" => {
                let offsets = op.offsets().ok()?;
                let along = |axis| {
                    offsets
                        .iter()
                        .find(|each| each.0 == axis)
                        .map_or("_".to_owned(), |each| each.1.to_string())
                };
                format!(
                    " {}[{}] : {}",
                    self.names(first),
                    list((0..self.rank).map(along)),
                    self.types(first)
                )
            }
            "dyn_access" => format!(
                " {}[{}] in {} : {} : {}",
                self.names(first),
                self.names(others),
                index("lb")?,
                index("ub")?,
                self.types(first)
            ),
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
                let extra = |word, side: String| {
                    if side.is_empty() { side } else { format!(" {word} = {side}") }
                };
                let (axis, at) = (op.integer("dim").ok()?, op.integer("index").ok()?);
                format!(
                    " {axis} at {at} lower = ({lower}) upper = ({upper}){}{} : {results}",
                    extra("lowerext", only_lower),
                    extra("upperext", only_upper)
                )
            }
            _ => format!(
                " {} init {} {} : {}",
                self.names(first),
                self.names(others),
                self.labelled(&op.regions[0]),
                self.types(first)
            ),
        })
    }

    fn apply(&mut self, op: &Op) -> String {
        let ((inputs, destinations), body) = (op.inputs_and_destinations(), &op.regions[0]);
        self.rank = op
            .results
            .iter()
            .chain(destinations)
            .find_map(|&value| self.values[value].grid())
            .map_or(0, |grid| grid.rank);
        let arguments =
            list(body.arguments.iter().zip(inputs).map(|(&inner, &outer)| {
                format!("{} = {}", self.define(inner), self.typed(&[outer]))
            }));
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
        let arrow = if results.is_empty() { String::new() } else { format!(" -> ({results})") };
        let slice = || {
            let parts = ["static_offsets", "static_sizes", "static_strides"]
                .map(|key| format!("{:?}", op.integers(key).unwrap_or_default()));
            parts.join(" ")
        };
        Some(match &*op.name {
            "func.return" | "scf.yield" | "linalg.yield" | "llvm.store" => {
                format!(" {}", self.typed(operands))
            }
            "func.call" => format!(
                " {}({}) : ({}) -> ({results})",
                symbol(op),
                self.names(operands),
                self.types(operands)
            ),
            "arith.constant" => format!(" {}", op.get("value")?),
            "builtin.unrealized_conversion_cast" => {
                format!(" {} to {results}", self.typed(operands))
            }
            "scf.for" => {
                let (body, [first, end, step]) =
                    (&op.regions[0], [0, 1, 2].map(|n| self.names(&operands[n..=n])));
                let counter = self.define(body.arguments[0]);
                let carried =
                    list(body.arguments[1..].iter().zip(&operands[3..]).map(|(&inner, &outer)| {
                        format!("{} = {}", self.define(inner), self.names(&[outer]))
                    }));
                let carried = if carried.is_empty() {
                    carried
                } else {
                    format!(" iter_args({carried}){arrow}")
                };
                let own = Some(&self.values[operands[0]])
                    .filter(|own| **own != Type::Index)
                    .map_or(String::new(), |own| format!(" : {own}"));
                format!(
                    " {counter} = {first} to {end} step {step}{carried}{own} {}",
                    braced(&self.ops(body))
                )
            }
            "scf.if" => format!(
                " {}{arrow} {} else {}",
                self.names(operands),
                braced(&self.ops(&op.regions[0])),
                braced(&self.ops(&op.regions[1]))
            ),
            "tensor.empty" => format!("() : {results}"),
            "tensor.extract_slice" => {
                format!(" {}{} : {} to {results}", self.names(last), slice(), self.types(last))
            }
            "tensor.insert_slice" => format!(
                " {} into {}{} : {} into {results}",
                self.names(inputs),
                self.names(last),
                slice(),
                self.types(inputs)
            ),
            "linalg.index" => " 0 : index".to_owned(),
            "linalg.fill" | "linalg.generic" | "linalg.map" => {
                let ins = if inputs.is_empty() {
                    String::new()
                } else {
                    format!(" ins({})", self.typed(inputs))
                };
                let both = format!("{ins} outs({})", self.typed(last));
                match (&*op.name, op.get("indexing_maps")) {
                    ("linalg.generic", Some(maps)) => {
                        format!(
                            " {{indexing_maps = {maps}, iterator_types = [\"parallel\"]}}{both} {} -> {results}",
                            self.labelled(&op.regions[0])
                        )
                    }
                    ("linalg.map", _) => format!(
                        "{both} ({}) {}",
                        self.declare(&op.regions[0].arguments),
                        braced(&self.ops(&op.regions[0]))
                    ),
                    _ => format!("{both} -> {results}"),
                }
            }
            name => {
                let (names, own) =
                    (self.names(operands), self.types(&operands[..operands.len().min(1)]));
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
