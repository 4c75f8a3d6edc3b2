//! Tensorizes z: each stage becomes sweeps over boxes, whose loads are whole columns at fixed offsets.

use raddle_ir::{Atom, Condition, DType, Expr, ExprKind, Graph, Index, Interval, Load, Ranges};
use raddle_ir::{Subscript, TensorId, TimeLoop, Var};
use raddle_schedule::{Action, Rewriter, Schedule, Step};
use rustc_hash::FxHashMap;

use super::sweeps::{Array, Region, Role, Statement, Sweep, Sweeps, offset};
use super::{Error, Grid, Place, hull, stages};

/// The most terms of a sum that is written out.
const MAX_TERMS: i64 = 64;
/// The most boxes that choices by position cut one stage into.
const MAX_BOXES: usize = 256;
const MAX_BORDER: i64 = 16;

struct Tensorizer<'a> {
    grid: &'a Grid<'a>,
    arrays: Vec<Array>,
    /// By the owner of its memory.
    positions: FxHashMap<TensorId, TensorId>,
}

/// Inlines the numbers, and each stage that one other only copies or reads at its own point.
fn without_copies(graph: &Graph) -> Schedule {
    let (mut rewriter, mut steps) = (Rewriter::new(graph), Vec::new());
    for id in rewriter.graph().live().into_iter().rev() {
        let graph = rewriter.graph();
        let takes_once = |&reader: &TensorId| {
            let Some(body) =
                graph[reader].stage().filter(|own| !own.is_reduction()).map(|own| &own.body)
            else {
                return false;
            };
            let is_pointwise = |load: &Load| {
                load.tensor != id || load.affine() == Some(Index::axes(graph[reader].rank()))
            };
            body.as_load().is_some() || body.loads().into_iter().all(is_pointwise)
        };
        let is_needless = matches!(rewriter.readers(id), [reader] if takes_once(reader))
            && !graph[id].is_reduction();
        let step = Step::new(&graph[id].name, Action::Inline);
        if (is_needless || graph[id].rank() == 0) && rewriter.push(&step).is_ok() {
            steps.push(step);
        }
    }
    Schedule { steps }
}

impl Sweeps {
    pub fn of(graph: &Graph) -> Result<Sweeps, Error> {
        let nest = raddle_schedule::apply(graph, &without_copies(graph));
        let nest = nest.map_err(|refusal| Error::new(None, refusal.reason, "use fewer stages"))?;
        let (grid, graph) = (&Grid::new(&nest)?, &nest.graph);
        if grid.rank > 3 {
            return Err(Error::new(
                None,
                format!("the fields have {} axes", grid.rank),
                "use at most three",
            ));
        }
        let (mut own, mut body) =
            (Tensorizer { grid, arrays: Vec::new(), positions: FxHashMap::default() }, Vec::new());
        for kernel in &nest.kernels {
            let mut sweeps = Vec::new();
            for id in stages(graph, kernel).into_keys() {
                own.stage(id)?.into_iter().for_each(|sweep| join(&mut sweeps, sweep));
            }
            match &kernel.time_loop {
                Some(each) => body.extend(own.repeated(each, sweeps)?),
                None => sweeps.into_iter().for_each(|statement| match statement {
                    Statement::Sweep(sweep) => join(&mut body, sweep),
                    other => body.push(other),
                }),
            }
        }
        let ports =
            graph.inputs().iter().copied().chain(graph.outputs().iter().map(|own| own.tensor));
        let ports = Vec::from_iter(ports.map(|id| own.positions.get(&graph.owner(id)).copied()));
        let mut sweeps = Sweeps { arrays: own.arrays, body, ports, graph: graph.clone() };
        for (port, output) in graph.outputs().iter().enumerate() {
            let lacks_axis =
                |id: TensorId| sweeps[id].has_axis[..grid.rank.min(2)].contains(&false);
            let is_input = graph.inputs().contains(&output.tensor);
            if !is_input && sweeps.ports[graph.inputs().len() + port].is_none_or(lacks_axis) {
                let fault = format!("the result `{}` is no field", output.name);
                return Err(Error::new(
                    Some(output.tensor),
                    fault,
                    "give only fields, which lie on the whole grid",
                ));
            }
        }
        let all = sweeps.hull();
        spread(&mut sweeps.body, &sweeps.arrays, all);
        Ok(sweeps)
    }
}

/// Every element computes its own copy of an array that lacks x or y.
fn spread(body: &mut [Statement], arrays: &[Array], all: [(i64, i64); 2]) {
    for statement in body {
        match statement {
            Statement::Sweep(Sweep { region, results, .. }) => {
                let has_axis = arrays[results[0].0.position()].has_axis;
                (0..2).filter(|&n| !has_axis[n]).for_each(|n| region[n] = all[n]);
            }
            Statement::Loop { body, .. } => spread(body, arrays, all),
            Statement::Rotate(_) => {}
        }
    }
}

/// Adds a sweep. It becomes part of the last if they can share a neighbour's column.
fn join(body: &mut Vec<Statement>, sweep: Sweep) {
    let can_join = |last: &Sweep| {
        let loads = || last.loads().chain(sweep.loads());
        let is_apart = last
            .results
            .iter()
            .chain(&sweep.results)
            .all(|own| loads().all(|it| it.tensor != own.0));
        let column = |load: &Load| (load.tensor, offset(load)[0], offset(load)[1]);
        let is_shared = |own: (TensorId, i64, i64)| {
            (own.1, own.2) != (0, 0) && last.loads().any(|it| column(it) == own)
        };
        let is_new = last.results.iter().all(|own| own.0 != sweep.results[0].0);
        last.region == sweep.region
            && is_apart
            && is_new
            && sweep.loads().map(column).any(is_shared)
    };
    match body.last_mut() {
        Some(Statement::Sweep(last)) if can_join(last) => last.results.extend(sweep.results),
        _ => body.push(Statement::Sweep(sweep)),
    }
}

impl Tensorizer<'_> {
    fn refuse<T>(&self, id: TensorId, fault: &str, help: &str) -> Result<T, Error> {
        Err(Error::new(Some(id), format!("`{}` {fault}", self.grid.graph()[id].name), help))
    }

    /// A number has no axes. The axes of any other must be among x, y and z, in that order.
    fn place(&self, id: TensorId) -> Option<Place> {
        let (tensor, place) = (&self.grid.graph()[id], self.grid.place(id).unwrap_or_default());
        let along = Vec::from_iter(place.iter().flatten().map(|own| own.0));
        let is_placed = |axis: usize| along.contains(&axis) || tensor.axes[axis].size() == 1;
        (along.is_sorted_by(|a, b| a < b) && (0..tensor.rank()).all(is_placed)).then_some(place)
    }

    /// The array of a tensor's memory, for `user`.
    fn array(&mut self, id: TensorId, user: TensorId) -> Result<TensorId, Error> {
        let (graph, owner) = (self.grid.graph(), self.grid.graph().owner(id));
        if let Some(&known) = self.positions.get(&owner) {
            return Ok(known);
        }
        let is_constant = matches!(graph[owner].definition, raddle_ir::Definition::Constant(_));
        let Some(place) = self.place(id).filter(|_| !is_constant) else {
            let fault = format!(
                "needs `{}`, which is no field, no line or plane of one, and no number",
                graph[id].name
            );
            return self.refuse(user, &fault, "pass it as a field, or build for MPI");
        };
        let mut ports =
            graph.inputs().iter().copied().chain(graph.outputs().iter().map(|own| own.tensor));
        let role = match ports.position(|own| graph.owner(own) == owner) {
            Some(port) => Role::Argument(port),
            None if graph.loop_of(owner).is_some() => Role::Counter,
            None if graph.is_kept(owner) => Role::Scratch,
            None => Role::Temp,
        };
        let bounds = std::array::from_fn(|n| hull(self.grid.span(id, n, false)));
        let (own, has_axis) = (TensorId(self.arrays.len() as u32), place.map(|own| own.is_some()));
        let name = graph[owner].name.clone();
        self.arrays.push(Array { id: own, name, role, dtype: graph[id].dtype, bounds, has_axis });
        self.positions.insert(owner, own);
        Ok(own)
    }

    fn repeated(
        &mut self,
        each: &TimeLoop,
        mut body: Vec<Statement>,
    ) -> Result<Vec<Statement>, Error> {
        let (mut each_step, mut after) = (Vec::new(), Vec::new());
        for state in &each.states {
            let [current, next, last] =
                [state.current, state.next, state.last].map(|id| self.array(id, id));
            let current = current?;
            each_step.push((current, next?));
            after.push((last?, current));
        }
        let rotation = |mut pairs: Vec<(TensorId, TensorId)>| {
            pairs.retain(|pair| pair.0 != pair.1);
            (!pairs.is_empty()).then_some(Statement::Rotate(pairs))
        };
        body.extend(rotation(each_step));
        let counter = self.array(each.counter, each.counter)?;
        Ok([Statement::Loop { counter, trips: each.steps, body }]
            .into_iter()
            .chain(rotation(after))
            .collect())
    }

    fn stage(&mut self, id: TensorId) -> Result<Vec<Sweep>, Error> {
        let (graph, tensor) = (self.grid.graph(), &self.grid.graph()[id]);
        let stage = tensor.stage().expect("a block has a stage");
        if graph.serves_loop(id) || !tensor.limits().is_empty() {
            let fault =
                "is a source, a receiver or a snapshot, and a wafer's program has only sweeps";
            return self.refuse(id, fault, "leave it out, or build for MPI");
        }
        let Some(value) =
            stage.written_out(tensor.rank(), MAX_TERMS).filter(|_| stage.recurrence.is_none())
        else {
            let fault =
                format!("reads its own elements, or is a sum of more than {MAX_TERMS} terms");
            return self.refuse(id, &fault, "read only a few neighbours of each point");
        };
        let (array, place) = (self.array(id, id)?, self.place(id).expect("it has an array"));
        // From here on, the variables are the coordinates.
        let coordinate = |axis: usize| {
            let along =
                |n: usize| place[n].filter(|own| own.0 == axis).map(|own| Index::axis(n) - own.1);
            (0..3).find_map(along).unwrap_or_default()
        };
        let value = value.at(&Vec::from_iter((0..tensor.rank()).map(coordinate)));
        let whole: Region = std::array::from_fn(|n| hull(self.grid.span(id, n, true)));
        let (mut open, mut sweeps) = (vec![whole], Vec::new());
        while let Some(region) = open.pop() {
            let mut ranges = Ranges::default();
            (0..3).for_each(|n| {
                ranges.set(Var::axis(n), Interval::new(region[n].0, region[n].1 - 1))
            });
            let (value, mut choice) = (value.decide_conditions(&|own| own.decide(&ranges)), None);
            value.visit(&mut |node| {
                if let ExprKind::If(conditions, ..) = node.kind() {
                    choice.get_or_insert(conditions[0].clone());
                }
            });
            // A thin border that copies one row is a box for each of its own.
            let copies = |n: usize| {
                let is_fixed = |load: &&Load| {
                    let axis = self.place(load.tensor).and_then(|own| own[n]).map(|own| own.0);
                    axis.and_then(|axis| load.subscripts[axis].as_affine()?.as_constant()).is_some()
                };
                (2..=MAX_BORDER).contains(&(region[n].1 - region[n].0))
                    && value.loads().iter().any(is_fixed)
            };
            let row = |n: usize| Condition::less(Index::axis(n), region[n].0 + 1);
            let choice = choice.or_else(|| (0..3).find(|&n| copies(n)).map(row));
            match choice.map(|own| halves(region, &own, &ranges)) {
                None => {
                    let results = vec![(array, self.in_columns(id, &value, &ranges)?)];
                    sweeps.push(Sweep { region, results, stage: id });
                }
                Some(Some(both)) if sweeps.len() + open.len() < MAX_BOXES => open.extend(both),
                Some(_) => {
                    let fault =
                        format!("chooses by position, and not between at most {MAX_BOXES} boxes");
                    return self.refuse(
                        id,
                        &fault,
                        "compare one coordinate with a number at a time",
                    );
                }
            }
        }
        Ok(sweeps)
    }

    fn in_columns(&mut self, id: TensorId, value: &Expr, ranges: &Ranges) -> Result<Expr, Error> {
        let mut refusal = Ok(());
        let value = value.rewrite(&mut |node| {
            let changed = match node.kind() {
                ExprKind::Load(load) => self.column(id, load, ranges),
                ExprKind::Index(index) => sum_of_coordinates(index)
                    .map_or_else(|| self.refuse(id, "divides a coordinate", "do that in i32"), Ok),
                _ => return node,
            };
            changed.unwrap_or_else(|error| {
                refusal = refusal.clone().and(Err(error));
                node
            })
        });
        refusal.map(|()| value)
    }

    fn column(&mut self, id: TensorId, load: &Load, ranges: &Ranges) -> Result<Expr, Error> {
        let (array, source) = (self.array(load.tensor, id)?, &self.grid.graph()[load.tensor]);
        let (place, reader) =
            (self.place(load.tensor).expect("it has an array"), self.place(id).unwrap_or_default());
        let along = |n: usize| {
            let Some((axis, origin)) = place[n] else { return Some(Index::default()) };
            let apart = load.subscripts[axis].as_affine().filter(|_| reader[n].is_some())?.clone()
                + origin
                - Index::axis(n);
            let apart = apart.simplified(ranges).bounds(ranges);
            (apart.count() == 1).then(|| Index::axis(n) + apart.min)
        };
        let is_fixed = load.subscripts.iter().all(|own| matches!(own, Subscript::Affine(_)));
        match (0..3).map(along).collect::<Option<Vec<_>>>().filter(|_| is_fixed) {
            Some(subscripts) => Ok(Expr::load(array, source.dtype, subscripts)),
            None => self.refuse(
                id,
                &format!("reads `{}` at no fixed offset from its point", source.name),
                "read at fixed offsets",
            ),
        }
    }
}

/// The parts of a region in which a condition on one coordinate holds and fails.
fn halves(region: Region, condition: &Condition, ranges: &Ranges) -> Option<[Region; 2]> {
    let [(Atom::Var(var), _)] = condition.0.terms() else { return None };
    let part = |own: Condition| {
        let (side, mut part) = (ranges.assuming([&own]).get(*var), region);
        part[var.expect_axis()] = (side.min, side.max + 1);
        part
    };
    Some([condition.clone(), condition.negated()].map(part))
}

/// With each coordinate by itself, as an element has them.
fn sum_of_coordinates(index: &Index) -> Option<Expr> {
    let number = |value: i64| Expr::constant(DType::I64, raddle_ir::Scalar::Int(value));
    if let [(Atom::Var(_), 1)] = index.terms() {
        return Some(Expr::index(index.clone()));
    }
    index.terms().iter().try_fold(number(index.offset()), |sum, (atom, factor)| match atom {
        Atom::Var(var) => Some(sum + Expr::index((*var).into()) * number(*factor)),
        _ => None,
    })
}
