//! A factor of a contraction as a tensor in its own right, which the steps for integers replace.

use raddle_ir::{
    Axis, DType, Definition, Expr, ExprKind, Graph, Index, Load, Reducer, Stage, Tensor, TensorId,
    Var,
};

/// The factor is `value` at `point`.
pub struct Operand {
    pub axes: Vec<Axis>,
    /// Over `axes`.
    pub value: Expr,
    /// Over the contraction's axes.
    pub point: Vec<Index>,
    pub is_constant: bool,
}

impl Operand {
    /// With the axes of the tensor that it reads, if it is a function of one element.
    pub fn of(graph: &Graph, sum: &Tensor, factor: &Expr) -> Operand {
        Operand::of_element(graph, factor).unwrap_or_else(|| Operand::spread(graph, sum, factor))
    }

    fn of_element(graph: &Graph, value: &Expr) -> Option<Operand> {
        let is_fixed = |load: &Load| {
            load.affine().is_some_and(|at| at.iter().all(|own| own.as_constant().is_some()))
        };
        let mut is_plain = true;
        value.visit(&mut |own| {
            is_plain &= !matches!(own.kind(), ExprKind::If(..) | ExprKind::Index(_))
        });
        let loads = Vec::from_iter(value.loads().into_iter().filter(|own| !is_fixed(own)));
        let [load] = <[&Load; 1]>::try_from(loads).ok().filter(|_| is_plain)?;
        let (axes, point) = (graph[load.tensor].axes.clone(), load.affine()?);
        let own = graph.load(load.tensor, Index::axes(axes.len()));
        let value = value.replace_loads(|each| (each == load).then(|| own.clone()));
        Some(Operand { axes, point, is_constant: is_constant(graph, &value), value })
    }

    /// With those of the contraction's axes that it uses. Weights keep the order that they have.
    pub fn spread(graph: &Graph, sum: &Tensor, factor: &Expr) -> Operand {
        let (all, is_constant) = (Vec::from_iter(sum.all_axes()), is_constant(graph, factor));
        let mut kept = Vec::from_iter((0..all.len()).filter(|&axis| factor.uses(Var::axis(axis))));
        if let Some(at) =
            factor.loads().first().and_then(|own| own.affine()).filter(|_| is_constant)
        {
            kept.sort_by_key(|&axis| at.iter().position(|own| own.uses(Var::axis(axis))));
        }
        let value = factor.at(&renumbered(&kept, all.len()));
        let axes = kept.iter().map(|&axis| all[axis].clone()).collect();
        Operand { axes, value, point: kept.into_iter().map(Index::axis).collect(), is_constant }
    }

    /// Whether a part of `value` changes within the sum.
    pub fn varies(&self, sum: &Tensor, part: &Expr) -> bool {
        let part = part.at(&self.point).simplified(&sum.ranges());
        (sum.rank()..sum.all_axes().count()).any(|axis| part.uses(Var::axis(axis)))
    }
}

/// For each of so many axes, its place among those that are `kept`.
pub fn renumbered(kept: &[usize], count: usize) -> Vec<Index> {
    let place = |axis| kept.iter().position(|&own| own == axis).map(Index::axis);
    Vec::from_iter((0..count).map(|axis| place(axis).unwrap_or_default()))
}

fn is_constant(graph: &Graph, value: &Expr) -> bool {
    let needed = graph.needed_by(value.loads().into_iter().map(|own| own.tensor));
    needed
        .iter()
        .all(|&id| matches!(graph[id].definition, Definition::Constant(_) | Definition::Stage(_)))
}

/// What a load reads, as an expression, if that may be computed again at any time.
pub fn behind(graph: &Graph, value: &Expr) -> Option<Expr> {
    let load = value.as_load()?;
    let stage = graph[load.tensor].stage().filter(|own| own.is_plain_map())?;
    (is_steady(graph, &stage.body) && !graph.serves_loop(load.tensor)).then_some(())?;
    Some(stage.body.at(&load.affine()?))
}

/// Whether it reads at known positions, and nothing that is changed in place.
fn is_steady(graph: &Graph, value: &Expr) -> bool {
    !value.has_lookup() && value.loads().iter().all(|own| graph.successor(own.tensor).is_none())
}

/// Adds stages that are named after a contraction.
pub struct Parts<'a> {
    pub graph: &'a mut Graph,
    pub sum: &'a Tensor,
    /// How many tensors there were before any step.
    pub program: usize,
}

impl<'a> Parts<'a> {
    /// The two factors and the stage of a contraction of this type, if a step may take it apart.
    pub fn contraction(&self, dtype: DType) -> Option<([&'a Expr; 2], &'a Stage)> {
        let product = self.sum.contraction().filter(|_| self.sum.dtype == dtype)?;
        let stage = self.sum.stage().filter(|own| own.update.is_none())?;
        is_steady(self.graph, &stage.body).then_some((product.factors, stage))
    }

    /// Products of one tensor share what they make of it.
    pub fn add(&mut self, suffix: &str, axes: Vec<Axis>, stage: Stage) -> Option<TensorId> {
        let graph = &*self.graph;
        let is_twin = |&id: &TensorId| {
            graph[id].stage() == Some(&stage)
                && graph[id]
                    .axes
                    .iter()
                    .map(|own| &own.extent)
                    .eq(axes.iter().map(|own| &own.extent))
                && graph.time_loops().is_empty()
        };
        let twin = graph.ids().skip(self.program).rfind(is_twin);
        twin.or_else(|| self.add_own(suffix, axes, stage))
    }

    fn add_own(&mut self, suffix: &str, axes: Vec<Axis>, stage: Stage) -> Option<TensorId> {
        let id = self.graph.add_stage(&format!("{}_{suffix}", self.sum.name), axes, stage).ok()?;
        self.graph.relabel(id, &self.sum.label);
        Some(id)
    }

    /// `STAGE_sum`, which has all the contraction's axes.
    pub fn product(&mut self, reduction: &[Axis], [a, b]: [Expr; 2]) -> Option<Expr> {
        let stage = Stage::reduce(Reducer::Sum, reduction.to_vec(), a * b);
        let id = self.add_own("sum", self.sum.axes.clone(), stage)?;
        Some(self.graph.load(id, Index::axes(self.sum.rank())))
    }

    /// A stage for a value over the contraction's axes.
    pub fn stored(&mut self, suffix: &str, value: &Expr) -> Option<Expr> {
        let Operand { axes, value, point, .. } = Operand::spread(self.graph, self.sum, value);
        let id = self.add(suffix, axes, Stage::map(value))?;
        Some(self.graph.load(id, point))
    }

    /// A tensor that holds `value`. Padding is a stage of its own, as the rules expect.
    pub fn operand(&mut self, axes: Vec<Axis>, mut value: Expr) -> Option<TensorId> {
        if let Some(load) = value.as_load()
            && load.affine() == Some(Index::axes(axes.len()))
            && self.graph[load.tensor].extents().iter().eq(axes.iter().map(|own| &own.extent))
        {
            return Some(load.tensor);
        }
        let mut suffix = "operand";
        if let ExprKind::If(conditions, inside, fill) = value.kind()
            && let Some(own) = Operand::of_element(self.graph, inside)
        {
            let inner = self.operand(own.axes, own.value)?;
            value = Expr::when(conditions.clone(), self.graph.load(inner, own.point), fill.clone());
            suffix = "padded";
        }
        self.add(suffix, axes, Stage::map(value))
    }

    /// The reduction of a term over the contraction's axes, kept for the spatial ones that it uses.
    pub fn reduced(&mut self, suffix: &str, stage: Stage) -> Option<Expr> {
        let (rank, count) = (self.sum.rank(), self.sum.all_axes().count());
        let kept = Vec::from_iter((0..rank).filter(|&axis| stage.body.uses(Var::axis(axis))));
        let body =
            stage.body.at(&renumbered(&[&kept[..], &Vec::from_iter(rank..count)].concat(), count));
        let axes = kept.iter().map(|&axis| self.sum.axes[axis].clone()).collect();
        let id = self.add(suffix, axes, Stage { body, ..stage })?;
        Some(self.graph.load(id, kept.into_iter().map(Index::axis)))
    }

    pub fn summed(&mut self, suffix: &str, reduction: &[Axis], term: Expr) -> Option<Expr> {
        self.reduced(suffix, Stage::reduce(Reducer::Sum, reduction.to_vec(), term))
    }
}
