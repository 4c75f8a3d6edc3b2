//! Turns the operations outside applies into statements. Each load and each store is a copy.

use raddle_ir::{DType, Expr, Graph, TensorId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Array, Region, Role, Statement, Sweep, Sweeps};
use crate::Result;
use crate::shapes::domain;
use crate::syntax::{self, Op, Program, Value, Values, Z_OFFSET};
use crate::types::Type;

const MAX_ARRAYS: usize = 2000;
const MAX_STEPS: usize = 1_000_000;
const KEEP_LOOPS: &str = "let each loop carry only fields, and only change their order";

#[derive(Clone)]
pub enum Held {
    /// A number or, over z, a column.
    Number(Expr),
    Array(TensorId),
    /// A timer, or its reading.
    Ignored,
}

pub struct Walker<'a> {
    pub values: &'a Values,
    pub held: FxHashMap<Value, Held>,
    pub arrays: Vec<Array>,
    /// The arguments whose place among the coordinates is settled.
    placed: FxHashSet<TensorId>,
    /// Those of lower rank whose bounds are known.
    viewed: FxHashSet<TensorId>,
    /// Hands out the tensors that stand for arrays.
    names: Graph,
    /// That of the applies.
    pub rank: usize,
    pub body: Vec<Statement>,
    steps: usize,
    pub is_in_apply: bool,
}

/// A region in which the given axes have the given ranges, and which axes those are.
pub fn spread(ranges: impl IntoIterator<Item = (usize, (i64, i64))>) -> (Region, [bool; 3]) {
    let (mut region, mut has_axis) = ([(0, 1); 3], [false; 3]);
    for (axis, range) in ranges {
        (region[axis], has_axis[axis]) = (range, true);
    }
    (region, has_axis)
}

/// Some bounds, with the column of a grid's elements as z.
fn with_column(bounds: &[(i64, i64)], grid: &Type) -> (Region, [bool; 3]) {
    let column = grid.grid().and_then(|grid| grid.element.length()).map(|length| (2, (0, length)));
    spread(bounds.iter().copied().enumerate().chain(column))
}

pub fn walk(program: &Program) -> Result<Sweeps> {
    // This also refuses whatever can run nowhere.
    let graph = program.graph()?.graph;
    let (function, values) = (&program.function, &program.values);
    let mut rank = 0;
    for op in function.all() {
        for grid in op.operands.iter().chain(&op.results).filter_map(|&each| values[each].grid()) {
            if grid.rank == 3 && grid.element.length().is_some() {
                return op.refuse("has four axes, with its columns", "use at most three");
            }
            rank = rank.max(grid.rank);
        }
    }
    let (held, arrays, placed, viewed, names, body, steps, is_in_apply) = Default::default();
    let mut walker =
        Walker { values, held, arrays, placed, viewed, names, rank, body, steps, is_in_apply };
    let mut arguments = Vec::new();
    for (position, &value) in function.regions[0].arguments.iter().enumerate() {
        let label = format!("arg{position}");
        let Some(input) = graph.inputs().iter().map(|&id| &graph[id]).find(|it| it.label == label)
        else {
            arguments.push(Held::Ignored);
            continue;
        };
        let shape = spread((0..3).zip(input.shape().into_iter().map(|extent| (0, extent))));
        let id = walker.add(function, Role::Argument(position), input.dtype, shape)?;
        arguments.push(match values[value].dtype() {
            Some(_) => Held::Number(walker.array(id).at([0; 3])),
            None => walker.view(function, Held::Array(id), &values[value])?,
        });
    }
    walker.region(&function.regions[0], arguments)?;
    Ok(Sweeps { arrays: walker.arrays, body: walker.body, span: function.span.clone() })
}

impl Walker<'_> {
    pub fn array(&self, id: TensorId) -> &Array {
        &self.arrays[id.position()]
    }

    pub fn get(&self, value: Value) -> Held {
        self.held.get(&value).cloned().unwrap_or(Held::Ignored)
    }

    pub fn array_of(&self, op: &Op, value: Value) -> Result<TensorId> {
        match self.get(value) {
            Held::Array(id) => Ok(id),
            _ => op.refuse("uses something that holds no known array", "make it from an argument"),
        }
    }

    pub fn add(
        &mut self,
        op: &Op,
        role: Role,
        dtype: DType,
        (bounds, has_axis): (Region, [bool; 3]),
    ) -> Result<TensorId> {
        if self.arrays.len() >= MAX_ARRAYS {
            let fault = format!("makes more than {MAX_ARRAYS} arrays, with its loops unrolled");
            return op.refuse(fault, KEEP_LOOPS);
        }
        let id = self.names.add_input("array", dtype, Vec::new()).expect("it has one element");
        self.arrays.push(Array { id, role, dtype, bounds, has_axis });
        Ok(id)
    }

    /// A new array for a value of the program.
    fn add_for(&mut self, op: &Op, role: Role, own: &Type) -> Result<TensorId> {
        let (Some(bounds), Some((_, dtype))) = (own.bounds(), own.array()) else {
            return op.refuse("makes something with no bounds", "give them");
        };
        self.require_full_rank(op, bounds)?;
        self.add(op, role, dtype, with_column(bounds, own))
    }

    fn require_full_rank(&self, op: &Op, bounds: &[(i64, i64)]) -> Result<()> {
        let fault = || format!("writes {} axes, and other fields have {}", bounds.len(), self.rank);
        let help = "only read the fields of lower rank";
        if bounds.len() == self.rank { Ok(()) } else { op.refuse(fault(), help) }
    }

    fn sweep(&mut self, op: &Op, region: Region, results: Vec<(TensorId, Expr)>) {
        if region.iter().all(|range| range.0 < range.1) {
            self.body.push(Statement::Sweep(Sweep { region, results, span: op.span.clone() }));
        }
    }

    /// A new array, filled with `from` or with zeros.
    fn filled(&mut self, op: &Op, role: Role, from: Option<TensorId>) -> Result<Held> {
        let id = self.add_for(op, role, &self.values[op.results[0]])?;
        let zero = Expr::number(self.array(id).dtype, 0.0);
        let value = from.map_or(zero, |from| self.array(from).at([0; 3]));
        self.sweep(op, self.array(id).bounds, vec![(id, value)]);
        Ok(Held::Array(id))
    }

    /// Settles where an argument lies, or checks that it lies there.
    fn place(&mut self, op: &Op, id: TensorId, place: (Region, [bool; 3])) -> Result<()> {
        let array = &mut self.arrays[id.position()];
        if matches!(array.role, Role::Argument(_)) && self.placed.insert(id) {
            (array.bounds, array.has_axis) = place;
        }
        if (array.bounds, array.has_axis) == place {
            return Ok(());
        }
        let help = "give each argument one set of bounds, along the same axes";
        op.refuse("sees a field at other coordinates than before", help)
    }

    /// A field of lower rank is settled only by its first access, which says which axes it has.
    fn view(&mut self, op: &Op, held: Held, own: &Type) -> Result<Held> {
        let (&Held::Array(id), Type::Field(_), Some(bounds)) = (&held, own, own.bounds()) else {
            return Ok(held);
        };
        let (wanted, array) = (with_column(bounds, own), &mut self.arrays[id.position()]);
        let ranges = |(bounds, has_axis): (Region, [bool; 3])| {
            Vec::from_iter((0..3).filter(|&n| has_axis[n]).map(|n| bounds[n]))
        };
        if bounds.len() == self.rank {
            self.place(op, id, wanted)?;
        } else if self.viewed.insert(id) {
            (array.bounds, array.has_axis) = wanted;
        } else if ranges((array.bounds, array.has_axis)) != ranges(wanted) {
            return op.refuse("sees a field at other coordinates than before", "keep its bounds");
        }
        Ok(held)
    }

    pub fn access(&mut self, op: &Op) -> Result<Expr> {
        let (id, offsets) = (self.array_of(op, op.operands[0])?, op.offsets()?);
        if offsets.len() < self.rank {
            let own = self.array(id).clone();
            let ranges = (0..3).filter(|&n| own.has_axis[n]).map(|n| own.bounds[n]);
            let axes = offsets.iter().map(|each| each.0).chain([2]);
            self.place(op, id, spread(axes.zip(ranges)))?;
        }
        let mut offset = [0; 3];
        offsets.into_iter().for_each(|(axis, by)| offset[axis] = by);
        Ok(self.array(id).at(offset))
    }

    pub fn count_step(&mut self, op: &Op) -> Result<()> {
        self.steps += 1;
        let fault = || format!("is past {MAX_STEPS} operations, with loops unrolled");
        if self.steps > MAX_STEPS { op.refuse(fault(), KEEP_LOOPS) } else { Ok(()) }
    }

    /// Gives what its terminator yields.
    pub fn region(&mut self, region: &syntax::Region, arguments: Vec<Held>) -> Result<Vec<Held>> {
        self.held.extend(region.arguments.iter().copied().zip(arguments));
        for op in &region.ops {
            self.count_step(op)?;
            if op.name.ends_with(".yield") || op.name.ends_with(".return") {
                return Ok(op.operands.iter().map(|&value| self.get(value)).collect());
            }
            let results = self.op(op)?;
            self.held.extend(op.results.iter().copied().zip(results));
        }
        Ok(Vec::new())
    }

    fn op(&mut self, op: &Op) -> Result<Vec<Held>> {
        let (values, first) = (self.values, op.operands.first().copied());
        let own = op.results.first().map(|&result| &values[result]);
        let operand = first.map_or(Held::Ignored, |value| self.get(value));
        Ok(vec![match (&*op.name, own, operand) {
            ("scf.for", ..) => return self.repeat(op),
            ("scf.if", ..) => return self.choose(op),
            ("stencil.apply", ..) => return self.apply(op),
            ("stencil.combine", ..) => return self.combine(op),
            ("stencil.store", _, Held::Array(from)) => {
                return self.store(op, from, op.operands[1]).map(|()| Vec::new());
            }
            ("func.call" | "llvm.store", ..) | (_, None, _) => return Ok(Vec::new()),
            ("stencil.load", Some(Type::Temp(grid)), Held::Array(id)) if grid.rank < self.rank => {
                // Such a field is never written, so it is its own snapshot.
                Held::Array(id)
            }
            ("stencil.load", _, Held::Array(id)) => self.filled(op, Role::Temp, Some(id))?,
            ("stencil.alloc", ..) => self.filled(op, Role::Scratch, None)?,
            ("stencil.buffer", Some(Type::Field(_)), Held::Array(id)) => {
                self.filled(op, Role::Scratch, Some(id))?
            }
            (_, Some(own), _) if own.dtype().is_some() || self.is_in_apply => self.number_op(op)?,
            (_, Some(own), held) => self.view(op, held, own)?,
        }])
    }

    fn store(&mut self, op: &Op, from: TensorId, field: Value) -> Result<()> {
        let (to, bounds) = (self.array_of(op, field)?, op.bounds()?);
        self.require_full_rank(op, bounds)?;
        let (mut region, mut start) = (spread(bounds.iter().copied().enumerate()).0, 0);
        if bounds.len() < 3 {
            let length = self.array(from).extent(2);
            if length < self.array(to).extent(2) {
                let fault = "does not say where its columns go in the field's";
                let help = format!("add `attributes {{{Z_OFFSET} = N : i64}}`");
                start = op.integer(Z_OFFSET).or_else(|_| op.refuse(fault, help))?;
            }
            region[2] = (start, start + length);
        }
        self.sweep(op, region, vec![(to, self.array(from).at([0, 0, -start]))]);
        Ok(())
    }

    fn apply(&mut self, op: &Op) -> Result<Vec<Held>> {
        let (bounds, (inputs, destinations)) =
            (domain(op, self.values)?, op.inputs_and_destinations());
        self.require_full_rank(op, &bounds)?;
        if op.unroll(bounds.len()).iter().any(|&count| count > 1) {
            return op.refuse("is unrolled, and so cannot be shared out", "remove the `unroll`");
        }
        self.is_in_apply = true;
        let returned = self.region(&op.regions[0], inputs.iter().map(|&it| self.get(it)).collect());
        self.is_in_apply = false;
        let (mut results, mut region) = (Vec::<(TensorId, Expr)>::new(), None);
        for (&target, held) in op.results.iter().chain(destinations).zip(returned?) {
            let Held::Number(value) = held else {
                return op.refuse("returns something that is no number", "return numbers");
            };
            let place = with_column(&bounds, &self.values[target]);
            // Columns of another length are another sweep.
            if let Some(last) = region.replace(place.0).filter(|last| *last != place.0) {
                self.sweep(op, last, std::mem::take(&mut results));
            }
            results.push((self.add(op, Role::Temp, value.dtype(), place)?, value));
        }
        self.sweep(op, region.expect("an apply has a result"), results);
        let count = op.results.len() + destinations.len();
        let temps = Vec::from_iter(self.arrays[self.arrays.len() - count..].iter().map(|it| it.id));
        for (&temp, &field) in temps.iter().zip(destinations) {
            self.store(op, temp, field)?;
        }
        Ok(temps.into_iter().map(Held::Array).collect())
    }

    fn combine(&mut self, op: &Op) -> Result<Vec<Held>> {
        let [lower, upper, only_lower, only_upper] = op.sides()?;
        if !only_lower.is_empty() || !only_upper.is_empty() {
            return op.refuse("has a result on one side only", "store that result by itself");
        }
        let (axis, cut) = (op.integer("dim")? as usize, op.integer("index")?);
        let mut results = vec![Held::Ignored; op.results.len()];
        for (n, own) in self.values.types(&op.results).iter().enumerate() {
            if own.bounds().is_none() {
                continue;
            }
            let id = self.add_for(op, Role::Scratch, own)?;
            for (side, first, end) in [(lower[n], i64::MIN, cut), (upper[n], cut, i64::MAX)] {
                let mut region = self.array(id).bounds;
                region[axis] = (region[axis].0.max(first), region[axis].1.min(end));
                if region[axis].0 < region[axis].1 {
                    let value = self.array(self.array_of(op, side)?).at([0; 3]);
                    self.sweep(op, region, vec![(id, value)]);
                }
            }
            results[n] = Held::Array(id);
        }
        Ok(results)
    }
}
