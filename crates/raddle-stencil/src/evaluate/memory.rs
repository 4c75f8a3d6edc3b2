//! The operations on fields and temps, outside any apply.

use raddle_ir::{Condition, Expr, Index, Stage, TensorId};

use super::{Evaluator, Held, Temp, zero};
use crate::Result;
use crate::syntax::{Op, Value, Z_OFFSET};
use crate::types::{Bounds, Type};

/// Whether its result is the memory of its operand.
pub fn is_view(op: &Op) -> bool {
    matches!(
        &*op.name,
        "stencil.cast" | "stencil.external_load" | "builtin.unrealized_conversion_cast"
    )
}

fn origin(own: &Type) -> Vec<i64> {
    own.bounds().into_iter().flatten().map(|range| range.0).collect()
}

/// The coordinates of an array's elements. A column's axis counts from `z_start`.
fn coordinates(origin: &[i64], rank: usize, z_start: i64) -> Vec<Index> {
    (0..rank).map(|axis| Index::axis(axis) + origin.get(axis).copied().unwrap_or(z_start)).collect()
}

impl Evaluator<'_> {
    pub(super) fn new_memory(&mut self, contents: TensorId) -> Held {
        self.memories.push(contents);
        Held::Memory(self.memories.len() - 1)
    }

    /// A temp, or what a field holds now.
    pub(super) fn temp(&mut self, op: &Op, value: Value) -> Result<Temp> {
        match self.get(value) {
            Held::Temp(temp) => Ok(Temp { tensor: self.readable(op, temp.tensor)?, ..temp }),
            Held::Memory(memory) if self.rotating.contains(&memory) => op
                .refuse("uses a field that its time loop also passes round", "use one name for it"),
            Held::Memory(memory) if self.values[value].bounds().is_some() => {
                let origin = origin(&self.values[value]);
                Ok(Temp { tensor: self.memories[memory], origin, written: None, z_start: Some(0) })
            }
            _ => op.refuse(
                format_args!("uses `%{}`, which holds no known array", self.values.name(value)),
                "make it from an argument, with bounds",
            ),
        }
    }

    /// `contents` or, if they have been overwritten, a copy that is made before that.
    fn readable(&mut self, op: &Op, contents: TensorId) -> Result<TensorId> {
        match self.graph.successor(contents) {
            Some(_) => self.snapshot(op, contents),
            None => Ok(contents),
        }
    }

    fn snapshot(&mut self, op: &Op, contents: TensorId) -> Result<TensorId> {
        if let Some(&copy) = self.snapshots.get(&contents) {
            return Ok(copy);
        }
        let (label, shape) =
            (format!("{}_snapshot", self.graph[contents].name), self.graph[contents].shape());
        let copy =
            self.stage(op, &label, &shape, self.graph.load(contents, Index::axes(shape.len())))?;
        self.snapshots.insert(contents, copy);
        Ok(copy)
    }

    /// The element of `tensor`, which is laid out as `temp` is, at some coordinates.
    pub(super) fn element(&self, tensor: TensorId, temp: &Temp, at: &[Index]) -> Expr {
        let origin = temp.origin.iter().copied().chain([0]);
        self.graph.load(tensor, at.iter().zip(origin).map(|(index, first)| index.clone() - first))
    }

    pub(super) fn memory_op(&mut self, op: &Op) -> Result<Vec<Held>> {
        let own = op.results.first().map(|&result| &self.values[result]);
        Ok(vec![match (&*op.name, own) {
            ("stencil.apply", _) => return self.apply(op),
            ("stencil.combine", _) => return self.combine(op),
            ("stencil.store", _) => {
                let temp = self.temp(op, op.operands[0])?;
                return self.store(op, &temp, op.operands[1], op.bounds()?).map(|()| Vec::new());
            }
            ("stencil.external_store", _) => {
                return match [0, 1].map(|n| self.get(op.operands[n])) {
                    [Held::Memory(from), Held::Memory(to)] if from == to => Ok(Vec::new()),
                    _ => op.refuse(
                        "names other memory than its field's",
                        "`external_load` that memory, and `store` to it",
                    ),
                };
            }
            ("stencil.load", _) => Held::Temp(self.temp(op, op.operands[0])?),
            ("stencil.alloc" | "stencil.buffer", Some(own @ Type::Field(_))) => {
                let Some((shape, dtype)) = own.array() else {
                    return op.refuse("makes a field with no bounds", "give them");
                };
                let temp = op.operands.first().map(|&value| self.temp(op, value)).transpose()?;
                let at = coordinates(&origin(own), shape.len(), 0);
                let contents = temp.map_or(zero(dtype), |it| self.element(it.tensor, &it, &at));
                let contents = self.stage(op, self.values.name(op.results[0]), &shape, contents)?;
                self.new_memory(contents)
            }
            // One process has all the cells, so an exchange of halos changes nothing.
            (_, None) => return Ok(Vec::new()),
            (_, Some(own)) => self.view(op, own)?,
        }])
    }

    fn view(&self, op: &Op, own: &Type) -> Result<Held> {
        let held = self.get(op.operands[0]);
        let is_same = match &held {
            Held::Memory(memory) => {
                let contents = &self.graph[self.memories[*memory]];
                !matches!(own, Type::Temp(_))
                    && own.array().is_none_or(|array| array == (contents.shape(), contents.dtype))
            }
            _ => !is_view(op) || matches!(held, Held::Ignored),
        };
        let fault = || format!("sees its operand as `{own}`, which is of another shape or kind");
        if is_same {
            Ok(held)
        } else {
            op.refuse(fault(), "make the extents and the elements agree")
        }
    }

    /// Where in the field's columns those of `temp` go.
    fn z_start(&mut self, op: &Op, temp: &Temp, length: i64, whole: i64) -> Result<i64> {
        let (room, is_given) = (whole - length, op.get(Z_OFFSET).is_some());
        let start = match is_given {
            true => Some(op.integer(Z_OFFSET)?),
            false if room == 0 => return Ok(0),
            false => temp.z_start.or((room % 2 == 0).then_some(room / 2)),
        };
        let fault = format!("does not say where its columns of {length} go in those of {whole}");
        let help = format!("add `attributes {{{Z_OFFSET} = N : i64}}`, with N from 0 to {room}");
        let Some(start) = start.filter(|start| (0..=room).contains(start)) else {
            return op.refuse(fault, help);
        };
        if !is_given {
            self.note(format!("a store {fault}, so they start at {start}; to choose, {help}"));
        }
        Ok(start)
    }

    /// Gives the field new contents: `temp` inside `bounds`, and the old ones elsewhere.
    pub fn store(&mut self, op: &Op, temp: &Temp, field: Value, bounds: &Bounds) -> Result<()> {
        let (old, Held::Memory(memory)) = (self.temp(op, field)?, self.get(field)) else {
            unreachable!("it is verified to be a field")
        };
        let (shape, mut bounds, mut z_start) = (self.graph[old.tensor].shape(), bounds.clone(), 0);
        if let Some(&whole) = shape.get(bounds.len()) {
            let length = self.graph[temp.tensor].shape()[bounds.len()];
            z_start = self.z_start(op, temp, length, whole)?;
            bounds.push((0, length));
        }
        let at = coordinates(&old.origin, shape.len(), -z_start);
        let span =
            |(index, &(first, end)): (&Index, &(i64, i64))| (first - index.offset(), end - first);
        let region: Vec<_> = at.iter().zip(&bounds).map(span).collect();
        // Two views of one memory may put it at different coordinates.
        let moves = temp.tensor == old.tensor && temp.origin != old.origin;
        let source = if moves { self.snapshot(op, temp.tensor)? } else { temp.tensor };
        let mut value = self.element(source, temp, &at);
        if let Some(written) = temp.written {
            let kept = self.graph.load(old.tensor, Index::axes(shape.len()));
            value = Expr::select(self.element(written, temp, &at), value, kept);
        }
        let region = region.into_iter().map(|(first, count)| (first, count.into())).collect();
        let label = format!("{}_stored", self.values.name(field));
        self.memories[memory] =
            self.add(op, &label, &shape, Stage::update(old.tensor, region, value))?;
        Ok(())
    }

    /// A result that only one side has is zero on the other.
    fn combine(&mut self, op: &Op) -> Result<Vec<Held>> {
        let [lower, upper, only_lower, only_upper] = op.sides()?;
        let (axis, cut) = (op.integer("dim")? as usize, op.integer("index")?);
        let both = lower.iter().zip(upper).map(|(&a, &b)| [Some(a), Some(b)]);
        let pairs = both
            .chain(only_lower.iter().map(|&a| [Some(a), None]))
            .chain(only_upper.iter().map(|&b| [None, Some(b)]));
        let mut results = Vec::new();
        for (sides, &result) in pairs.zip(&op.results) {
            let Some((shape, dtype)) = self.values[result].array() else {
                results.push(Held::Ignored);
                continue;
            };
            let origin = origin(&self.values[result]);
            let at = coordinates(&origin, shape.len(), 0);
            let is_reached = [origin[axis] < cut, origin[axis] + shape[axis] > cut];
            let [below, above] = [0, 1].map(|n| {
                let side = sides[n].filter(|_| is_reached[n]);
                match side.map(|side| self.temp(op, side)).transpose()? {
                    Some(Temp { written: Some(_), .. }) => {
                        op.refuse("takes a temp that lacks some points", "return a value at each")
                    }
                    Some(temp) => Ok(self.element(temp.tensor, &temp, &at)),
                    None => Ok(zero(dtype)),
                }
            });
            let body = Expr::when(vec![Condition::less(at[axis].clone(), cut)], below?, above?);
            let tensor = self.stage(op, self.values.name(result), &shape, body)?;
            results.push(Held::Temp(Temp { tensor, origin, written: None, z_start: None }));
        }
        Ok(results)
    }
}
