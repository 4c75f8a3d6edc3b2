//! A function as a tree of operations. Custom and generic syntax give the same tree.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use raddle_ir::Message;

use crate::types::{Attribute, Bounds, Type};
use crate::{Result, Span, fail};

/// The attribute of a tensorized store that says where in the field's column its own begins.
pub const Z_OFFSET: &str = "z_offset";
/// The attributes of a slice.
pub const SLICE: [&str; 3] = ["static_offsets", "static_sizes", "static_strides"];

#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) function: Op,
    /// Those with no body, such as timers.
    pub(crate) declarations: Vec<Op>,
    pub(crate) values: Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(usize);

/// Each value's type, and the name that it had in the text.
#[derive(Clone, Debug, Default)]
pub struct Values(Vec<(Type, String)>);

impl Values {
    pub fn add(&mut self, own: Type, name: &str) -> Value {
        self.0.push((own, name.to_owned()));
        Value(self.0.len() - 1)
    }

    pub fn name(&self, value: Value) -> &str {
        &self.0[value.0].1
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self[value].clone()).collect()
    }

    pub fn types_mut(&mut self) -> impl Iterator<Item = &mut Type> {
        self.0.iter_mut().map(|each| &mut each.0)
    }
}

impl Index<Value> for Values {
    type Output = Type;
    fn index(&self, value: Value) -> &Type {
        &self.0[value.0].0
    }
}

impl IndexMut<Value> for Values {
    fn index_mut(&mut self, value: Value) -> &mut Type {
        &mut self.0[value.0].0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Op {
    pub name: String,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    /// Properties too.
    pub attributes: BTreeMap<String, Attribute>,
    pub regions: Vec<Region>,
    /// Of its name.
    pub span: Span,
}

/// One block.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub arguments: Vec<Value>,
    pub ops: Vec<Op>,
}

impl Region {
    /// The operands of its last operation, if that is called `terminator`.
    pub fn yielded(&self, terminator: &str) -> &[Value] {
        self.ops.last().filter(|last| last.name == terminator).map_or(&[], |last| &last.operands)
    }

    /// Its operations and those inside them, outer ones first.
    pub fn all(&self) -> Vec<&Op> {
        self.ops.iter().flat_map(Op::all).collect()
    }
}

impl Op {
    /// One with no attributes and no regions.
    pub fn new(name: &str, operands: Vec<Value>, results: Vec<Value>, span: &Span) -> Op {
        Op { name: name.to_owned(), operands, results, span: span.clone(), ..Op::default() }
    }
    pub fn all(&self) -> Vec<&Op> {
        std::iter::once(self).chain(self.regions.iter().flat_map(Region::all)).collect()
    }

    pub fn set(&mut self, key: &str, value: Attribute) {
        self.attributes.insert(key.to_owned(), value);
    }

    pub fn get(&self, key: &str) -> Option<&Attribute> {
        self.attributes.get(key)
    }

    pub fn refuse<T>(&self, fault: impl std::fmt::Display, help: impl Into<Message>) -> Result<T> {
        fail(&self.span, format!("`{}` {fault}", self.name), help)
    }

    fn lacks<T>(&self, key: &str, example: &str) -> Result<T> {
        self.refuse(format!("needs the attribute `{key}`"), format!("write `{key} = {example}`"))
    }

    pub fn integer(&self, key: &str) -> Result<i64> {
        match self.get(key) {
            Some(Attribute::Integer(value, _)) => Ok(*value),
            _ => self.lacks(key, "0 : index"),
        }
    }

    pub fn integers(&self, key: &str) -> Result<&[i64]> {
        match self.get(key) {
            Some(Attribute::Index(values) | Attribute::Array(_, values)) => Ok(values),
            _ => self.lacks(key, "#stencil.index<[0, 0]>"),
        }
    }

    pub fn bounds(&self) -> Result<&Bounds> {
        match self.get("bounds") {
            Some(Attribute::Bounds(bounds)) => Ok(bounds),
            _ => self.lacks("bounds", "#stencil.bounds<[0, 0], [8, 8]>"),
        }
    }

    /// The name of a function, or of a callee.
    pub fn symbol(&self) -> &str {
        match self.get("sym_name").or(self.get("callee")) {
            Some(Attribute::Text(name) | Attribute::Symbol(name)) => name,
            _ => "",
        }
    }

    /// For each axis of an access's operand, the axis of the apply and the offset along it.
    pub fn offsets(&self) -> Result<Vec<(usize, i64)>> {
        let offsets = self.integers("offset")?;
        let usual = Vec::from_iter(0..offsets.len() as i64);
        let axes = self.integers("offset_mapping").unwrap_or(&usual);
        let is_increasing =
            axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|axis| (0..3).contains(axis));
        if !is_increasing || axes.len() != offsets.len() {
            return self.refuse("maps its offsets to no axes", "give one axis for each, in order");
        }
        Ok(axes.iter().map(|&axis| axis as usize).zip(offsets.iter().copied()).collect())
    }

    /// The operands of an apply: those that its body takes, and the fields that it writes.
    pub fn inputs_and_destinations(&self) -> (&[Value], &[Value]) {
        self.operands.split_at(self.regions[0].arguments.len().min(self.operands.len()))
    }

    /// The operands of a combine: lower, upper, and those that only one side has.
    pub fn sides(&self) -> Result<[&[Value]; 4]> {
        let mut rest = &self.operands[..];
        let sizes = self.integers("operandSegmentSizes")?.iter();
        let parts: Option<Vec<_>> =
            sizes.map(|&n| rest.split_off(..usize::try_from(n).ok()?)).collect();
        match parts.and_then(|parts| <[_; 4]>::try_from(parts).ok()) {
            Some(sides) if rest.is_empty() && sides[0].len() == sides[1].len() => Ok(sides),
            _ => self.refuse("has unequal sides", "give `lower` and `upper` as many values"),
        }
    }

    /// Of an apply: how many neighbouring points along each axis its body returns at once.
    pub fn unroll(&self, rank: usize) -> Vec<i64> {
        let given = self.regions[0].ops.last().and_then(|last| last.integers("unroll").ok());
        given.map_or(vec![1; rank], <[i64]>::to_vec)
    }
}
