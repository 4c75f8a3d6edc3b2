//! Turns a stencil in three dimensions into one in x and y, whose elements are columns along z.
//!
//! A field's column is whole, and an apply's is as long as its box. Each slice and each store says
//! where its column begins, so no halo has to equal the stencil's reach.

mod body;

use raddle_ir::DType;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::shapes::domain;
use crate::syntax::{Op, Program, Region, Value, Values, Z_OFFSET};
use crate::types::{Attribute, Grid, Type};
use body::Body;

const Z: usize = 2;
const I64: Type = Type::Scalar(DType::I64);

pub fn tensorize(program: &Program) -> Result<Program> {
    let mut result = program.clone();
    let mut tensorizer =
        Tensorizer { old: &program.values, new: &mut result.values, columns: FxHashMap::default() };
    tensorizer.new.types_mut().for_each(|own| *own = with_columns(own));
    tensorizer.region(&mut result.function.regions[0])?;
    tensorizer.stores(&mut result.function.regions[0])?;
    if tensorizer.columns.is_empty() {
        let fault = "has no stencil in three dimensions to tensorize";
        return program.function.refuse(fault, "run it as it is");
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
        let declared = self.old[value].bounds().and_then(|all| Some(all.get(Z)?.0));
        self.columns.get(&value).copied().or(declared)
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
        let has_result = !op.results.is_empty();
        match &*op.name {
            "stencil.apply" if is_solid => return self.apply(op),
            // The temp has the operand's whole column, whatever part of it is needed.
            "stencil.load" | "stencil.buffer" | "dmp.swap" if is_solid && has_result => {
                let (from, to) = (op.operands[0], op.results[0]);
                let (element, first) =
                    (self.new[from].grid().map(|grid| grid.element.clone()), self.first_z(from));
                match (&mut self.new[to], element.zip(first)) {
                    (Type::Temp(grid), Some((element, first))) => {
                        grid.element = element;
                        self.columns.insert(to, first);
                    }
                    _ if op.name == "dmp.swap" => {}
                    _ => op.refuse("makes a field, which cannot be tensorized", "make a temp")?,
                }
            }
            "stencil.cast" if is_solid && self.old[op.operands[0]].bounds().is_none() => {
                let element =
                    self.new[op.results[0]].grid().expect("it is verified").element.clone();
                self.new[op.operands[0]] = Type::Field(Grid { rank: 2, bounds: None, element });
            }
            "stencil.combine" if is_solid => {
                let help = "choose with `stencil.index` inside one apply";
                return op.refuse("cannot be tensorized", help);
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
                    body.end(vec![column]);
                    let element = Box::new(body.values[column].clone());
                    let regions = vec![Region { arguments: vec![argument], ops: body.ops }];
                    let own = Type::Temp(Grid { rank: 2, bounds: Some(bounds.clone()), element });
                    let cut = self.new.add(own, "");
                    let apply = Op::new("stencil.apply", vec![temp], vec![cut], &op.span);
                    region.ops.push(Op { regions, ..apply });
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
        let mut body = Body::new(self.new, &op.span, bounds[Z]);
        body.firsts = firsts;
        std::mem::take(&mut region.ops).into_iter().try_for_each(|inner| body.op(inner))?;
        region.ops = body.ops;
        Ok(())
    }
}
