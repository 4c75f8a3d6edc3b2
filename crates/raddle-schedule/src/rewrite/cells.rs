//! `precompute` on a loop's sources or samples: lists their cells row by row, before the loop. A tile
//! then finds the points of its own rows, where it would have to test them all.

use raddle_ir::{Axis, BinaryOp, Condition, DType, Expr, Extent, Graph, GraphError, Index};
use raddle_ir::{Reducer, Relation, Stage, Subscript, TensorId, TimeLoop, Var};

use super::{Rewriter, too_large};
use crate::Refusal;
use crate::time_loop::grid_axes;

type Result<T> = std::result::Result<T, GraphError>;

/// A stage of a loop whose points each have one cell of the grid, the same in every step.
pub struct Points {
    each: TimeLoop,
    /// The axes that number the points.
    pub shape: Vec<i64>,
    pub grid: Vec<i64>,
    /// A point's cell and its term, with the points along the first axis and the grid along the next.
    cell: Vec<Expr>,
    term: Expr,
}

impl Points {
    pub fn of(graph: &Graph, id: TensorId) -> Option<Points> {
        let (tensor, domain) = (&graph[id], graph[id].reduction_domain()?);
        let (each, body) = (graph.time_loops().iter().map(|each| (each, each.body(graph))))
            .find(|(each, body)| each.condition.is_none() && body.contains(&id))?;
        let (along, is_search) = (grid_axes(tensor), tensor.stage()?.has_one_term);
        let sizes = Vec::from_iter(tensor.all_axes().map(Axis::size));
        let mut shape = sizes.clone();
        let grid = Vec::from_iter(shape.drain(along.clone()));
        let mut point = Index::axis(0).unflatten(&shape);
        point.splice(along.start..along.start, (1..=grid.len()).map(Index::axis));

        let is_steady = |value: &Expr| {
            let varies = |own| body.contains(&own) || own == each.counter;
            let is_changed =
                |own| each.currents().any(|it| it == own) || graph.successor(own).is_some();
            !along.clone().any(|axis| value.uses(Var::axis(axis)))
                && value.loads().iter().all(|own| !varies(own.tensor) && !is_changed(own.tensor))
        };
        let coordinate = |axis: usize| {
            let own = domain.limits.iter().find(|own| own.position == Index::axis(axis))?;
            let is_safe = is_search || !own.value.has_lookup();
            (own.relation == Relation::Equal && is_safe && is_steady(&own.value))
                .then(|| own.value.at(&point))
        };
        let cell = along.clone().map(coordinate).collect::<Option<Vec<_>>>()?;
        // Sources that share a cell are added up beforehand, for all steps.
        let step = graph.load(each.counter, Index::axes(0));
        let is_table = |term: &Expr| {
            let untimed =
                term.rewrite(&mut |node| if node == step { step.like(0.0) } else { node });
            let is_plain = |own: &Subscript| match own {
                Subscript::Lookup { position, wraps } => *position == step && !wraps,
                Subscript::Affine(_) => true,
            };
            term.as_load().is_some_and(|own| own.subscripts.iter().all(is_plain))
                && is_steady(&untimed)
        };
        let is_plain = domain.conditions.is_empty()
            && domain.limits.len() == grid.len()
            && !tensor.is_dynamic()
            && (1..=i32::MAX.into()).contains(&shape.iter().product::<i64>())
            && (is_search || is_table(&domain.term) && !graph.serves_loop(id));
        let term = domain.term.at(&point);
        (is_plain && grid.len() > 1).then(|| Points { each: each.clone(), shape, grid, cell, term })
    }
}

/// Adds the stages that one step needs, each called `STAGE_PART`.
struct Lister<'a> {
    graph: &'a mut Graph,
    id: TensorId,
    count: i64,
}

fn number(value: i64) -> Expr {
    Index::from(value).to_expr()
}

fn is_at(axis: usize, value: Expr) -> Expr {
    Index::axis(axis).to_expr().binary(BinaryOp::Eq, value)
}

impl Lister<'_> {
    fn add(&mut self, part: &str, shape: Vec<Extent>, stage: Stage) -> Result<TensorId> {
        let (name, label) = (&self.graph[self.id].name, self.graph[self.id].label.clone());
        let id = self.graph.add_stage(&format!("{name}_{part}"), Axis::lettered(shape), stage)?;
        self.graph.relabel(id, &label);
        Ok(id)
    }

    /// Stores a value along the first axis, and reads it there.
    fn list(&mut self, part: &str, length: i64, stage: Stage) -> Result<Expr> {
        let id = self.add(part, vec![length.into()], stage)?;
        Ok(self.graph.load(id, Index::axes(1)))
    }

    fn look_up(&self, id: TensorId, position: Expr) -> Expr {
        self.graph.load(id, [Subscript::Lookup { position, wraps: false }]).cast(DType::I64)
    }

    /// The last of `rank` axes takes the `term` of each point that `target` sends there.
    fn scatter(&self, rank: usize, reducer: Reducer, target: &Expr, term: Expr) -> Stage {
        let (hits, identity) =
            (is_at(rank - 1, target.at(&[Index::axis(rank)])), reducer.identity(term.dtype()));
        Stage::reduce(reducer, vec![Axis::new("point", self.count)], hits.pick(term, identity))
    }

    /// For each number up to `most`, how many distinct keys are less. Keys below -1 do not count.
    fn ranks(&mut self, part: &str, key: Expr, most: i64) -> Result<TensorId> {
        let hits = self.scatter(1, Reducer::Sum, &(key + 1.0), Expr::number(DType::I32, 1.0));
        let hits = self.list(&format!("{part}_hits"), most + 1, hits)?;
        let before = Expr::load(self.graph.next_id(), DType::I32, [Index::axis(0) - 1]);
        let sum = before.only_where([Condition::less(0, Index::axis(0))]) + hits.min(1.0);
        self.add(&format!("{part}_rank"), vec![(most + 1).into()], Stage::map(sum))
    }

    /// Each point's place in the list, or -1 outside the grid. And whether a place, on the axis `listed`,
    /// is that of the cell whose axes start at `first`.
    fn cells(
        &mut self,
        cell: &[Expr],
        grid: &[i64],
        [listed, first]: [usize; 2],
    ) -> Result<[Expr; 2]> {
        let (count, (&length, rows)) = (self.count, grid.split_last().expect("it has axes"));
        let (mut flat, mut is_inside) = (number(0), Expr::number(DType::Bool, 1.0));
        for (own, &size) in cell.iter().zip(grid) {
            let clamped = own.clamp(0.0, (size - 1) as f64);
            is_inside = is_inside.and(clamped.clone().binary(BinaryOp::Eq, own.clone()));
            flat = flat * number(size) + clamped;
        }
        let flat = self.list("cell", count, Stage::map(is_inside.pick(flat, -1.0)))?;
        let is_inside = number(0).binary(BinaryOp::Le, flat.clone());
        // Ranking the rows first keeps the table of cells no larger than the points need.
        let (row, row_count) = (flat.max(0.0) / number(length), rows.iter().product::<i64>());
        let row_ranks = self.ranks("row", is_inside.pick(row.clone(), -2.0), row_count)?;
        let within = flat.max(0.0).binary(BinaryOp::Rem, number(length));
        let key = is_inside.pick(self.look_up(row_ranks, row) * number(length) + within, -2.0);
        let key = self.list("key", count, Stage::map(key))?;
        let ranks = self.ranks("key", key.clone(), row_count.min(count) * length)?;
        let place = Stage::map(is_inside.pick(self.look_up(ranks, key.max(0.0)), -1.0));
        let place = self.list("place", count, place)?;

        let row_key = self.graph.load(row_ranks, Index::axes(1)).cast(DType::I64) * number(length);
        let start = self.list("start", row_count + 1, Stage::map(self.look_up(ranks, row_key)))?;
        let row =
            Index::flatten(&Vec::from_iter((first..first + rows.len()).map(Index::axis)), rows);
        let at = Index::axis(listed).to_expr();
        let mut is_own = start.at(std::slice::from_ref(&row)).binary(BinaryOp::Le, at.clone());
        is_own = is_own.and(at.binary(BinaryOp::Lt, start.at(&[row + 1])));
        // The range implies the row. Saying both lets any order of the loops skip the other cells.
        for (axis, own) in cell.iter().enumerate() {
            let found = self.scatter(1, Reducer::Maximum, &place, own.at(&[Index::axis(1)]));
            let found = self.list(&format!("at_{axis}"), count, found)?;
            is_own = is_own.and(is_at(first + axis, found.at(&[Index::axis(listed)])));
        }
        Ok([place, is_own])
    }

    /// Collects each cell once. All the samples are looked up in that after the loop.
    fn samples(&mut self, points: Points) -> Result<()> {
        let old = points.each.collected.iter().find(|own| own.slice == self.id);
        let whole = old.expect("only slices search").last;
        // A position is checked only if a step is taken.
        let is_taken = self.graph[whole].axes[0].holds(&0.into());
        let cell =
            Vec::from_iter(points.cell.iter().map(|own| own.clone().only_where(is_taken.clone())));
        let [place, is_own] = self.cells(&cell, &points.grid, [0, 1])?;
        let search = self.graph[self.id].stage().expect("it is a stage").clone();
        let search = Stage { body: is_own.pick(points.term, 0.0), ..search };
        let slice = self.add("listed", vec![self.count.into()], search)?;
        let point = Index::flatten(&Index::axes(1 + points.shape.len())[1..], &points.shape);
        let place = Subscript::Lookup { position: place.at(&[point]), wraps: false };
        self.graph.collect_instead(whole, slice, [Index::axis(0).into(), place])
    }

    fn sources(&mut self, points: Points) -> Result<()> {
        let (old, rank) = (self.graph[self.id].clone(), points.grid.len());
        let [place, is_own] = self.cells(&points.cell, &points.grid, [rank, 0])?;
        let (stage, table) =
            (old.stage().expect("it is a stage"), points.term.as_load().expect("it is a table"));
        let is_step = |own: &(&Subscript, _)| own.0.as_affine().is_none();
        let steps = table.subscripts.iter().zip(self.graph[table.tensor].extents()).filter(is_step);
        let (mut at, mut shape): (Vec<_>, Vec<_>) = steps.map(|own| (own.0.clone(), own.1)).unzip();
        let mut kept = (0..).map(Index::axis);
        let subscript = |own: &Subscript| match own.as_affine() {
            Some(index) => index.at(&[Index::axis(shape.len() + 1)]),
            None => kept.next().expect("it has no end"),
        };
        let term =
            self.graph.load(table.tensor, Vec::from_iter(table.subscripts.iter().map(subscript)));
        shape.push(self.count.into());
        at.push(Index::axis(rank).into());
        let merged = self.scatter(shape.len(), stage.reducer, &place, term);
        let merged = self.add("listed", shape, merged)?;
        let body = is_own.pick(self.graph.load(merged, at), stage.reducer.identity(old.dtype));
        let reduction = vec![Axis::new(stage.reduction[0].name.clone(), self.count)];
        let stage = Stage { body, reduction, ..stage.clone() };
        self.graph.redefine(self.id, raddle_ir::Definition::Stage(stage));
        Ok(())
    }
}

impl Rewriter {
    pub(super) fn list_cells(
        &mut self,
        id: TensorId,
        points: Points,
    ) -> std::result::Result<(), Refusal> {
        let (before, is_search) = (self.graph.checkpoint(), self.graph.serves_loop(id));
        let mut lister =
            Lister { graph: &mut self.graph, id, count: points.shape.iter().product() };
        let made = if is_search { lister.samples(points) } else { lister.sources(points) };
        made.inspect_err(|_| self.graph.roll_back(before)).map_err(too_large)?;
        self.readers = self.graph.readers();
        Ok(())
    }
}
