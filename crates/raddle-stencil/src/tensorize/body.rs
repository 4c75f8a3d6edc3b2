//! Rewrites the body of an apply from numbers to columns.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{I64, Z};
use crate::syntax::{Op, Region, SLICE, Value, Values};
use crate::types::{Attribute, Type};
use crate::{Result, Span};

/// What MLIR and xDSL both take on tensors. The rest is mapped over the column.
const ON_COLUMNS: [&str; 4] = ["arith.addf", "arith.subf", "arith.mulf", "arith.divf"];

pub struct Body<'a> {
    pub values: &'a mut Values,
    span: Span,
    /// The z of the results.
    range: (i64, i64),
    /// The first z of each argument's columns.
    pub firsts: FxHashMap<Value, i64>,
    /// The column that stands for each number that varies along z, or that was broadcast.
    columns: FxHashMap<Value, Value>,
    varying: FxHashSet<Value>,
    constants: FxHashMap<Value, Attribute>,
    /// The value inside each `store_result`.
    wrapped: FxHashMap<Value, Value>,
    pub ops: Vec<Op>,
}

impl<'a> Body<'a> {
    pub fn new(values: &'a mut Values, span: &Span, range: (i64, i64)) -> Body<'a> {
        let (firsts, columns, varying, constants, wrapped, ops) = Default::default();
        let span = span.clone();
        Body { values, span, range, firsts, columns, varying, constants, wrapped, ops }
    }

    fn column_of(&self, element: &Type) -> Type {
        Type::column(self.range.1 - self.range.0, element)
    }

    /// Adds an operation, and gives its result, which has this type and this name.
    fn push(&mut self, op: &str, operands: Vec<Value>, own: Type, name: &str) -> Value {
        let result = self.values.add(own, name);
        self.ops.push(Op::new(op, operands, vec![result], &self.span));
        result
    }

    /// The operation that was added last.
    fn last(&mut self) -> &mut Op {
        self.ops.last_mut().expect("one was added")
    }

    pub fn end(&mut self, columns: Vec<Value>) {
        self.ops.push(Op::new("stencil.return", columns, Vec::new(), &self.span));
    }

    fn constant(&mut self, value: Attribute, own: Type) -> Value {
        let result = self.push("arith.constant", Vec::new(), own, "");
        self.last().set("value", value);
        result
    }

    pub fn sliced(&mut self, temp: Value, at: &[(usize, i64)], start: i64, name: &str) -> Value {
        let padded = (*self.values[temp].grid().expect("it is verified").element).clone();
        let (own, length) = (self.column_of(padded.lane()), self.range.1 - self.range.0);
        let column = self.push("stencil.access", vec![temp], padded, "");
        self.last().set("offset", Attribute::Index(at.iter().map(|each| each.1).collect()));
        let slice = self.push("tensor.extract_slice", vec![column], own, name);
        for (key, n) in SLICE.into_iter().zip([start, length, 1]) {
            self.last().set(key, Attribute::Array(I64, vec![n]));
        }
        slice
    }

    fn column(&mut self, value: Value) -> Value {
        if let Some(&column) = self.columns.get(&value) {
            return column;
        }
        let own = self.column_of(&self.values[value]);
        let column = match self.constants.get(&value).cloned() {
            Some(number) => self.constant(Attribute::Splat(Box::new(number), own.clone()), own),
            None => {
                let empty = self.push("tensor.empty", Vec::new(), own.clone(), "");
                self.push("linalg.fill", vec![value, empty], own, "")
            }
        };
        *self.columns.entry(value).or_insert(column)
    }

    fn define(&mut self, value: Value, column: Value) {
        self.varying.insert(value);
        self.columns.insert(value, column);
    }

    pub fn op(&mut self, mut op: Op) -> Result<()> {
        self.span = op.span.clone();
        // What a region reads is read before it: the inferred bounds hold on both sides of a choice.
        let mut reads = Vec::new();
        op.regions.iter_mut().for_each(|region| take_reads(region, &mut reads));
        reads.into_iter().try_for_each(|read| self.op(read))?;
        let name = op.results.first().map_or("", |&result| self.values.name(result)).to_owned();
        let mut used = op.all().into_iter().flat_map(|each| &each.operands);
        let varies = used.any(|value| self.varying.contains(value));
        match &*op.name {
            "stencil.access" => {
                match (op.offsets()?.as_slice(), self.firsts.get(&op.operands[0])) {
                    ([beside @ .., (Z, offset)], Some(first)) => {
                        let start = self.range.0 + offset - first;
                        let column = self.sliced(op.operands[0], beside, start, &name);
                        self.define(op.results[0], column);
                    }
                    ([.., (Z, _)], None) => {
                        return op.refuse(
                            "reads along z in a field of lower rank, which cannot be tensorized",
                            "give the field three axes",
                        );
                    }
                    _ => self.ops.push(op),
                }
            }
            "stencil.index" if op.integer("dim")? == Z as i64 => self.z_index(&op, &name)?,
            "stencil.index" => {
                op.set("offset", Attribute::Index(op.integers("offset")?[..Z].to_vec()));
                self.ops.push(op);
            }
            "stencil.store_result" if let [value] = op.operands[..] => {
                _ = self.wrapped.insert(op.results[0], value)
            }
            "stencil.return" => {
                let column = |value| self.column(*self.wrapped.get(value).unwrap_or(value));
                let columns = op.operands.iter().map(column).collect();
                self.end(columns);
            }
            _ if op.all().iter().any(|each| each.name.starts_with("stencil.")) => {
                return op.refuse(
                    "is or holds an operation that cannot be tensorized",
                    "use `stencil.access`, and return a value at every point",
                );
            }
            _ if !varies => {
                let number = op.get("value").filter(|_| op.name == "arith.constant");
                self.constants.extend(number.map(|number| (op.results[0], number.clone())));
                self.ops.push(op);
            }
            each if ON_COLUMNS.contains(&each) => {
                let operands = op.operands.iter().map(|&value| self.column(value)).collect();
                let own = self.column_of(&self.values[op.results[0]]);
                let column = self.push(each, operands, own, &name);
                self.define(op.results[0], column);
            }
            _ => op.results.iter().for_each(|&result| self.map(vec![op.clone()], result)),
        }
        Ok(())
    }

    fn z_index(&mut self, op: &Op, name: &str) -> Result<()> {
        let outer = std::mem::take(&mut self.ops);
        let first = Attribute::Integer(self.range.0 + op.integers("offset")?[Z], Type::Index);
        let lane = self.push("linalg.index", Vec::new(), Type::Index, "");
        self.last().set("dim", Attribute::Integer(0, I64));
        let first = self.constant(first, Type::Index);
        let z = self.push("arith.addi", vec![lane, first], Type::Index, name);
        let inner = std::mem::replace(&mut self.ops, outer);
        self.map(inner, z);
        self.define(op.results[0], self.columns[&z]);
        Ok(())
    }

    /// Computes the column of `result` by running `ops` in each lane. The numbers that they use keep
    /// their names, as the arguments of the map's body.
    fn map(&mut self, mut ops: Vec<Op>, result: Value) {
        let mut arguments = Vec::new();
        for &value in ops.iter().flat_map(Op::all).flat_map(|each| &each.operands) {
            if self.varying.contains(&value) && !arguments.contains(&value) {
                arguments.push(value);
            }
        }
        let (lane, name) = (self.values[result].clone(), self.values.name(result).to_owned());
        let mut operands: Vec<_> = arguments.iter().map(|value| self.columns[value]).collect();
        operands.push(self.push("tensor.empty", Vec::new(), self.column_of(&lane), ""));
        let maps = vec![Attribute::Other("affine_map<(d0) -> (d0)>".into()); operands.len()];
        let column = self.push("linalg.generic", operands, self.column_of(&lane), &name);
        self.last().set("indexing_maps", Attribute::List(maps));
        arguments.push(self.values.add(lane, ""));
        ops.push(Op::new("linalg.yield", vec![result], Vec::new(), &self.span));
        self.last().regions.push(Region { arguments, ops });
        self.define(result, column);
    }
}

fn take_reads(region: &mut Region, reads: &mut Vec<Op>) {
    let is_read = |op: &mut Op| matches!(&*op.name, "stencil.access" | "stencil.index");
    reads.extend(region.ops.extract_if(.., is_read));
    region.ops.iter_mut().flat_map(|op| &mut op.regions).for_each(|inner| take_reads(inner, reads));
}
