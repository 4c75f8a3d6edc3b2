//! Turns a stencil in three dimensions into one in x and y, whose elements are columns along z.
//!
//! A field's column is whole, and an apply's is as long as its box. Each slice and each store says
//! where its column begins, so no halo has to equal the stencil's reach.

use raddle_ir::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::shapes::domain;
use crate::syntax::{Op, Program, Region, Value, Values, Z_OFFSET};
use crate::types::{Attribute, Type};
use crate::{Result, Span};

const Z: usize = 2;
/// What MLIR and xDSL both take on tensors. The rest is mapped over the column.
const ON_COLUMNS: [&str; 4] = ["arith.addf", "arith.subf", "arith.mulf", "arith.divf"];
const I64: Type = Type::Scalar(DType::I64);

pub fn tensorize(program: &Program) -> Result<Program> {
    let mut result = program.clone();
    let mut tensorizer =
        Tensorizer { old: &program.values, new: &mut result.values, columns: FxHashMap::default() };
    tensorizer.new.types_mut().for_each(|own| *own = with_columns(own));
    tensorizer.region(&mut result.function.regions[0])?;
    tensorizer.stores(&mut result.function.regions[0])?;
    if tensorizer.columns.is_empty() {
        return program
            .function
            .refuse("has no stencil in three dimensions to tensorize", "run it as it is");
    }
    Ok(result)
}

fn with_columns(own: &Type) -> Type {
    let mut changed = own.clone();
    match &mut changed {
        Type::Field(grid) | Type::Temp(grid) if grid.rank == 3 => {
            if let Some((first, end)) = grid.bounds.as_mut().and_then(Vec::pop) {
                (grid.rank, *grid.element) = (2, Type::column(end - first, &grid.element));
            }
        }
        Type::Memref(shape, element) if let [_, _, Some(length)] = shape[..] => {
            shape.pop();
            **element = Type::column(length, element);
        }
        _ => {}
    }
    changed
}

struct Tensorizer<'a> {
    old: &'a Values,
    new: &'a mut Values,
    /// The first z of each temp's columns.
    columns: FxHashMap<Value, i64>,
}

impl Tensorizer<'_> {
    fn first_z(&self, value: Value) -> Option<i64> {
        self.columns
            .get(&value)
            .copied()
            .or(self.old[value].bounds().and_then(|all| Some(all.get(Z)?.0)))
    }

    fn region(&mut self, region: &mut Region) -> Result<()> {
        region.ops.iter_mut().try_for_each(|op| self.op(op))
    }

    fn op(&mut self, op: &mut Op) -> Result<()> {
        let grids =
            || op.operands.iter().chain(&op.results).filter_map(|&value| self.old[value].grid());
        if grids().any(|grid| grid.element.length().is_some()) {
            return op.refuse("is already tensorized", "give the program in three dimensions");
        }
        let is_solid = grids().any(|grid| grid.rank == 3);
        match &*op.name {
            "stencil.apply" if is_solid => return self.apply(op),
            // The temp has the operand's whole column, whatever part of it is needed.
            "stencil.load" | "stencil.buffer" | "dmp.swap"
                if is_solid && !op.results.is_empty() =>
            {
                let (from, to) = (op.operands[0], op.results[0]);
                let (element, first) =
                    (self.new[from].grid().map(|grid| grid.element.clone()), self.first_z(from));
                match (&mut self.new[to], element.zip(first)) {
                    (Type::Temp(grid), Some((element, first))) => {
                        grid.element = element;
                        self.columns.insert(to, first);
                    }
                    _ if op.name == "dmp.swap" => {}
                    _ => {
                        return op
                            .refuse("makes a field, which cannot be tensorized", "make a temp");
                    }
                }
            }
            "stencil.cast" if is_solid && self.old[op.operands[0]].bounds().is_none() => {
                let element =
                    self.new[op.results[0]].grid().expect("it is verified").element.clone();
                self.new[op.operands[0]] =
                    Type::Field(crate::types::Grid { rank: 2, bounds: None, element });
            }
            "stencil.combine" if is_solid => {
                return op
                    .refuse("cannot be tensorized", "choose with `stencil.index` inside one apply");
            }
            _ => op.regions.iter_mut().try_for_each(|inner| self.region(inner))?,
        }
        Ok(())
    }

    /// Rewrites the stores, which may need an apply before them that cuts their columns to length.
    fn stores(&mut self, region: &mut Region) -> Result<()> {
        for mut op in std::mem::take(&mut region.ops) {
            if op.name == "stencil.store" && op.bounds()?.len() == 3 {
                let mut bounds = op.bounds()?.clone();
                let ((first, end), temp) =
                    (bounds.pop().expect("it has three axes"), op.operands[0]);
                let grid = self.new[temp].grid().expect("it is verified").clone();
                if grid.element.length() != Some(end - first) {
                    let mut body = Body::new(self.new, &op.span, (first, end));
                    let argument = body.values.add(body.values[temp].clone(), "");
                    let column =
                        body.sliced(argument, &[(0, 0), (1, 0)], first - self.columns[&temp], "");
                    body.push("stencil.return", vec![column], None, []);
                    let element = Box::new(body.values[column].clone());
                    let ops = body.ops;
                    let cut = self.new.add(
                        Type::Temp(crate::types::Grid {
                            rank: 2,
                            bounds: Some(bounds.clone()),
                            element,
                        }),
                        "",
                    );
                    let regions = vec![Region { arguments: vec![argument], ops }];
                    region.ops.push(Op {
                        name: "stencil.apply".into(),
                        operands: vec![temp],
                        results: vec![cut],
                        regions,
                        span: op.span.clone(),
                        ..Op::default()
                    });
                    op.operands[0] = cut;
                }
                let field = self.first_z(op.operands[1]).expect("its bounds are known");
                op.set(Z_OFFSET, Attribute::Integer(first - field, I64));
                op.set("bounds", Attribute::Bounds(bounds));
            } else if op.name != "stencil.apply" {
                op.regions.iter_mut().try_for_each(|inner| self.stores(inner))?;
            }
            region.ops.push(op);
        }
        Ok(())
    }

    fn apply(&mut self, op: &mut Op) -> Result<()> {
        let bounds = domain(op, self.old)?;
        if op.results.is_empty() || bounds.len() != 3 || op.unroll(3) != [1; 3] {
            return op.refuse(
                "writes fields or is unrolled, and so cannot be tensorized",
                "return one temp's value at each point",
            );
        }
        op.attributes.remove("bounds");
        let region = &mut op.regions[0];
        let mut firsts = FxHashMap::default();
        for (&outer, &inner) in op.operands.iter().zip(&region.arguments) {
            self.new[inner] = self.new[outer].clone();
            firsts.extend(self.first_z(outer).map(|first| (inner, first)));
        }
        self.columns.extend(op.results.iter().map(|&result| (result, bounds[Z].0)));
        let mut body = Body { firsts, ..Body::new(self.new, &op.span, bounds[Z]) };
        std::mem::take(&mut region.ops).into_iter().try_for_each(|inner| body.op(inner))?;
        region.ops = body.ops;
        Ok(())
    }
}

/// The body of an apply, as it is rewritten.
struct Body<'a> {
    values: &'a mut Values,
    span: Span,
    /// The z of the results.
    range: (i64, i64),
    /// The first z of each argument's columns.
    firsts: FxHashMap<Value, i64>,
    /// The column that stands for each number that varies along z, or that was broadcast.
    columns: FxHashMap<Value, Value>,
    varying: FxHashSet<Value>,
    constants: FxHashMap<Value, Attribute>,
    /// The value inside each `store_result`.
    wrapped: FxHashMap<Value, Value>,
    ops: Vec<Op>,
}

impl<'a> Body<'a> {
    fn new(values: &'a mut Values, span: &Span, range: (i64, i64)) -> Body<'a> {
        let (firsts, columns, varying, constants, wrapped, ops) = Default::default();
        Body {
            values,
            span: span.clone(),
            range,
            firsts,
            columns,
            varying,
            constants,
            wrapped,
            ops,
        }
    }

    fn column_of(&self, element: &Type) -> Type {
        Type::column(self.range.1 - self.range.0, element)
    }

    /// Gives its result or, if it has none, its first operand.
    fn push<const N: usize>(
        &mut self,
        name: &str,
        operands: Vec<Value>,
        result: Option<(Type, &str)>,
        attributes: [(&str, Attribute); N],
    ) -> Value {
        let results = Vec::from_iter(result.map(|(own, name)| self.values.add(own, name)));
        let value = *results.first().or(operands.first()).expect("it has one or the other");
        let attributes =
            attributes.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        self.ops.push(Op {
            name: name.into(),
            operands,
            results,
            attributes,
            regions: Vec::new(),
            span: self.span.clone(),
        });
        value
    }

    fn sliced(&mut self, temp: Value, offsets: &[(usize, i64)], start: i64, name: &str) -> Value {
        let padded = (*self.values[temp].grid().expect("it is verified").element).clone();
        let (own, length) = (self.column_of(padded.lane()), self.range.1 - self.range.0);
        let offset = Attribute::Index(offsets.iter().map(|each| each.1).collect());
        let column =
            self.push("stencil.access", vec![temp], Some((padded, "")), [("offset", offset)]);
        let slice = [("static_offsets", start), ("static_sizes", length), ("static_strides", 1)];
        self.push(
            "tensor.extract_slice",
            vec![column],
            Some((own, name)),
            slice.map(|(key, n)| (key, Attribute::Array(I64, vec![n]))),
        )
    }

    fn column(&mut self, value: Value) -> Value {
        if let Some(&column) = self.columns.get(&value) {
            return column;
        }
        let own = self.column_of(&self.values[value]);
        let column = match self.constants.get(&value).cloned() {
            Some(number) => self.push(
                "arith.constant",
                Vec::new(),
                Some((own.clone(), "")),
                [("value", Attribute::Splat(Box::new(number), own))],
            ),
            None => {
                let empty = self.push("tensor.empty", Vec::new(), Some((own.clone(), "")), []);
                self.push("linalg.fill", vec![value, empty], Some((own, "")), [])
            }
        };
        *self.columns.entry(value).or_insert(column)
    }

    fn define(&mut self, value: Value, column: Value) {
        self.varying.insert(value);
        self.columns.insert(value, column);
    }

    fn op(&mut self, mut op: Op) -> Result<()> {
        self.span = op.span.clone();
        // What a region reads is read before it: the inferred bounds hold on both sides of a choice.
        let mut reads = Vec::new();
        op.regions.iter_mut().for_each(|region| take_reads(region, &mut reads));
        reads.into_iter().try_for_each(|read| self.op(read))?;
        let name =
            op.results.first().map_or(String::new(), |&result| self.values.name(result).to_owned());
        let varies = op
            .all()
            .iter()
            .flat_map(|each| &each.operands)
            .any(|value| self.varying.contains(value));
        match &*op.name {
            "stencil.access" => {
                match (op.offsets()?.as_slice(), self.firsts.get(&op.operands[0])) {
                    ([beside @ .., (Z, offset)], Some(first)) => {
                        let column = self.sliced(
                            op.operands[0],
                            beside,
                            self.range.0 + offset - first,
                            &name,
                        );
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
                let plain: Vec<_> = op
                    .operands
                    .iter()
                    .map(|value| *self.wrapped.get(value).unwrap_or(value))
                    .collect();
                let operands = plain.into_iter().map(|value| self.column(value)).collect();
                self.push("stencil.return", operands, None, []);
            }
            _ if op.all().iter().any(|each| each.name.starts_with("stencil.")) => {
                return op.refuse(
                    "is or holds an operation that cannot be tensorized",
                    "use `stencil.access`, and return a value at every point",
                );
            }
            _ if !varies => {
                self.constants.extend(
                    op.get("value")
                        .filter(|_| op.name == "arith.constant")
                        .map(|number| (op.results[0], number.clone())),
                );
                self.ops.push(op);
            }
            each if ON_COLUMNS.contains(&each) => {
                let operands = op.operands.iter().map(|&value| self.column(value)).collect();
                let column = self.push(
                    each,
                    operands,
                    Some((self.column_of(&self.values[op.results[0]]), &name)),
                    [],
                );
                self.define(op.results[0], column);
            }
            _ => op.results.iter().for_each(|&result| self.map(vec![op.clone()], result)),
        }
        Ok(())
    }

    fn z_index(&mut self, op: &Op, name: &str) -> Result<()> {
        let outer = std::mem::take(&mut self.ops);
        let first = Attribute::Integer(self.range.0 + op.integers("offset")?[Z], Type::Index);
        let lane = self.push(
            "linalg.index",
            Vec::new(),
            Some((Type::Index, "")),
            [("dim", Attribute::Integer(0, I64))],
        );
        let first =
            self.push("arith.constant", Vec::new(), Some((Type::Index, "")), [("value", first)]);
        let z = self.push("arith.addi", vec![lane, first], Some((Type::Index, name)), []);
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
        operands.push(self.push("tensor.empty", Vec::new(), Some((self.column_of(&lane), "")), []));
        let maps = Attribute::List(vec![
            Attribute::Other("affine_map<(d0) -> (d0)>".into());
            operands.len()
        ]);
        let column = self.push(
            "linalg.generic",
            operands,
            Some((self.column_of(&lane), &name)),
            [("indexing_maps", maps)],
        );
        arguments.push(self.values.add(lane, ""));
        ops.push(Op {
            name: "linalg.yield".into(),
            operands: vec![result],
            span: self.span.clone(),
            ..Op::default()
        });
        self.ops.last_mut().expect("it was just added").regions.push(Region { arguments, ops });
        self.define(result, column);
    }
}

fn take_reads(region: &mut Region, reads: &mut Vec<Op>) {
    reads.extend(
        region.ops.extract_if(.., |op| matches!(&*op.name, "stencil.access" | "stencil.index")),
    );
    region.ops.iter_mut().flat_map(|op| &mut op.regions).for_each(|inner| take_reads(inner, reads));
}
