//! An apply becomes a stage for each result, and its body their expressions.

use raddle_ir::{Condition, DType, Expr, Index, Subscript, Var};
use rustc_hash::FxHashMap;

use super::time_loop::as_memory;
use super::{Evaluator, Held, Temp, zero};
use crate::Result;
use crate::shapes::domain;
use crate::syntax::{Op, Value};
use crate::types::{Type, extents};

/// Where a body is being evaluated.
pub struct Point {
    coordinates: Vec<Index>,
    /// The columns that were read from neighbours in x or y, with where they seem to begin.
    beside: FxHashMap<Value, Option<i64>>,
    /// Where their slices begin. In a star, those are level with the result.
    z_starts: Vec<Option<i64>>,
}

impl Evaluator<'_> {
    pub(super) fn apply(&mut self, op: &Op) -> Result<Vec<Held>> {
        let (bounds, (inputs, destinations)) =
            (domain(op, self.values)?, op.inputs_and_destinations());
        let memory = |&value: &Value| as_memory(&self.get(value));
        let written: Vec<_> = destinations.iter().filter_map(memory).collect();
        let is_written = |value| memory(value).is_some_and(|each| written.contains(&each));
        let moves = |inner: &&Op| {
            inner.name == "stencil.dyn_access"
                || inner.offsets().is_ok_and(|all| {
                    inner.name == "stencil.access" && all.iter().any(|each| each.1 != 0)
                })
        };
        let bound = inputs.iter().zip(&op.regions[0].arguments);
        let overwritten = Vec::from_iter(bound.filter(|pair| is_written(pair.0)).map(|it| *it.1));
        let mut moved = op.regions[0].all().into_iter().filter(moves);
        if moved.any(|inner| overwritten.contains(&inner.operands[0])) {
            return op.refuse(
                "reads neighbours in a field that it writes, in no set order",
                "`load` the field, and `store` the result",
            );
        }

        let (origin, unroll) =
            (Vec::from_iter(bounds.iter().map(|range| range.0)), op.unroll(bounds.len()));
        let first = |axis: usize| Index::axis(axis) / unroll[axis] * unroll[axis] + origin[axis];
        let (coordinates, beside) = ((0..bounds.len()).map(first).collect(), FxHashMap::default());
        self.point = Some(Point { coordinates, beside, z_starts: Vec::new() });
        let returned =
            self.region(&op.regions[0], inputs.iter().map(|&value| self.get(value)).collect())?;
        let z_starts = self.point.take().expect("applies do not nest").z_starts;
        let is_level = z_starts.iter().all(|each| *each == z_starts[0]);
        let z_start = z_starts.first().copied().flatten().filter(|_| is_level);

        let digits = Vec::from_iter((0..bounds.len()).map(|axis| Index::axis(axis) % unroll[axis]));
        let copy = Index::flatten(&digits, &unroll);
        let by_copy = |all: Vec<Expr>| {
            let choice = |(_, later), (n, own)| {
                (n, Expr::when(vec![Condition::less(copy.clone(), n as i64 + 1)], own, later))
            };
            all.into_iter().enumerate().rev().reduce(choice).expect("there is a value").1
        };
        let (mut results, copies) = (Vec::new(), unroll.iter().product::<i64>() as usize);
        let mut stores = Vec::new();
        let targets = op.results.iter().chain(destinations);
        for (&target, returned) in targets.zip(returned.chunks(copies)) {
            let parts = |held: &Held| match held.clone() {
                Held::Number(value) => Ok((value, Expr::number(DType::Bool, 1.0))),
                Held::Partial(value, is_there) => Ok((value, is_there)),
                _ => op.refuse("returns the reading of a timer", "remove the timing"),
            };
            let (values, are_there): (Vec<_>, Vec<_>) =
                returned.iter().map(parts).collect::<Result<_>>()?;
            let (mut shape, label) = (extents(&bounds), self.values.name(target));
            shape.extend(self.values[target].grid().and_then(|grid| grid.element.length()));
            let tensor = self.stage(op, label, &shape, by_copy(values))?;
            let is_whole =
                are_there.iter().all(|truth| truth.as_constant().is_some_and(|n| n.as_i64() != 0));
            let written = (!is_whole)
                .then(|| self.stage(op, &format!("{label}_written"), &shape, by_copy(are_there)))
                .transpose()?;
            let temp = Temp { tensor, origin: origin.clone(), written, z_start };
            match destinations.is_empty() {
                true => results.push(Held::Temp(temp)),
                false => stores.push((temp, target)),
            }
        }
        // All the results are of the old contents.
        for (temp, target) in stores {
            self.store(op, &temp, target, &bounds)?;
        }
        Ok(results)
    }

    fn point(&mut self) -> &mut Point {
        self.point.as_mut().expect("this is inside an apply")
    }

    pub(super) fn op_at_point(&mut self, op: &Op) -> Result<Held> {
        let at = self.point().coordinates.clone();
        let z = Var::axis(at.len());
        let shifted = |column: Expr, by: i64| {
            column.map_indices(&|index| index.replace(z, &(Index::from(z) + by)))
        };
        Ok(Held::Number(match &*op.name {
            "stencil.access" => {
                let (temp, offsets) = (self.temp(op, op.operands[0])?, op.offsets()?);
                let mut place: Vec<_> =
                    offsets.iter().map(|&(axis, offset)| at[axis].clone() + offset).collect();
                place.extend(self.values[op.results[0]].length().map(|_| Index::from(z)));
                let is_beside = offsets.iter().any(|each| each.1 != 0);
                self.point().beside.extend(is_beside.then_some((op.results[0], temp.z_start)));
                self.element(temp.tensor, &temp, &place)
            }
            "stencil.dyn_access" => {
                let temp = self.temp(op, op.operands[0])?;
                let lookup = |(&value, &first): (&Value, &i64)| {
                    let position = self.number(op, value)? - first as f64;
                    Ok(Subscript::Lookup { position, wraps: false })
                };
                let lookups = op.operands[1..].iter().zip(&temp.origin).map(lookup);
                self.graph.load(temp.tensor, lookups.collect::<Result<Vec<_>>>()?)
            }
            "stencil.index" => {
                let axis = op.integer("dim")? as usize;
                Expr::index(at[axis].clone() + op.integers("offset")?[axis])
            }
            "stencil.store_result" => {
                let Type::Result(own) = &self.values[op.results[0]] else {
                    unreachable!("it is verified")
                };
                let value = op.operands.first().map(|&value| self.number(op, value)).transpose()?;
                let is_there = Expr::number(DType::Bool, f64::from(value.is_some()));
                let value = value.unwrap_or(zero(own.dtype().expect("it is verified")));
                return Ok(Held::Partial(value, is_there));
            }
            "tensor.extract_slice" => {
                let (start, point) = (op.integers("static_offsets")?[0], self.point());
                let first = point.beside.get(&op.operands[0]);
                point.z_starts.extend(first.map(|first| first.map(|first| first + start)));
                shifted(self.number(op, op.operands[0])?, start)
            }
            "tensor.insert_slice" => {
                let (start, length) =
                    (op.integers("static_offsets")?[0], op.integers("static_sizes")?[0]);
                let inside = Condition::within(&(Index::from(z) - start), length).into();
                let part = shifted(self.number(op, op.operands[0])?, -start);
                Expr::when(inside, part, self.number(op, op.operands[1])?)
            }
            "linalg.index" => Expr::index(z.into()),
            "linalg.generic" | "linalg.map" => {
                let lanes = op.operands.iter().map(|&value| self.get(value)).collect();
                return Ok(self.region(&op.regions[0], lanes)?.remove(0));
            }
            _ => return op.refuse("cannot run inside an apply", "remove it"),
        }))
    }
}
