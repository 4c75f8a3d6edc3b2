//! `precompute` in a time loop: the parts of a value that no step changes are computed before it.

use raddle_ir::{
    Axis, BinaryOp, Expr, ExprKind, Graph, Index, Stage, Tensor, TensorId, TimeLoop, UnaryOp, Var,
};
use rustc_hash::FxHashSet;

/// Instructions that take as long as a division or a square root.
const DIVISION_COST: u32 = 8;
/// A value of so many instructions is worth one more field to read in each step.
const FIELD_COST: u32 = 24;

struct Hoister<'a> {
    graph: &'a mut Graph,
    reader: Tensor,
    each: TimeLoop,
    varying: FxHashSet<TensorId>,
}

/// The stage, if it is in a loop and has such parts. It adds `STAGE_steady` for each.
pub fn hoisted(graph: &mut Graph, id: TensorId) -> Option<Stage> {
    let (each, body) = (graph.time_loops().iter())
        .map(|each| (each.clone(), each.body(graph)))
        .find(|(each, body)| each.steps > 1 && body.contains(&id))?;
    let varying = body.into_iter().chain(each.currents()).chain([each.counter]).collect();
    let reader = graph[id].clone();
    let stage = reader.stage().filter(|own| !own.is_reduction() && own.recurrence.is_none())?;
    let body = Hoister { graph, reader: reader.clone(), each, varying }.hoist(&stage.body);
    (body != stage.body).then(|| Stage { body, ..stage.clone() })
}

fn count(value: &Expr, test: impl Fn(&Expr) -> bool) -> u32 {
    let mut found = 0;
    value.visit(&mut |node| found += u32::from(test(node)));
    found
}

impl Hoister<'_> {
    fn hoist(&mut self, value: &Expr) -> Expr {
        let stored = self.pays(value).then(|| self.stored(value)).flatten();
        stored.unwrap_or_else(|| value.map_operands(|operand| self.hoist(operand)))
    }

    fn pays(&self, value: &Expr) -> bool {
        let loads = value.loads();
        let is_steady = |id| !self.varying.contains(&id) && self.graph.successor(id).is_none();
        let is_computed = value.as_rounded().unwrap_or(value).depth() > 1 && !loads.is_empty();
        if !is_computed || !value.dtype().is_float() || value.has_lookup() {
            return false;
        }
        let divisions = count(value, |node| {
            matches!(
                node.kind(),
                ExprKind::Binary(BinaryOp::Div, ..) | ExprKind::Unary(UnaryOp::Sqrt, _)
            ) && self.axes_of(node).len() == self.reader.rank()
        });
        // Its functions count beyond their size.
        let slow = divisions * DIVISION_COST + value.cost().saturating_sub(value.size()) * 2;
        let body = &self.reader.stage().expect("it is a stage").body;
        let replaces = |id: TensorId| {
            let reads = |all| count(all, |node| node.as_load().is_some_and(|own| own.tensor == id));
            self.graph[id].rank() >= self.axes_of(value).len()
                && reads(body) == reads(value) * count(body, |node| node == value)
        };
        loads.iter().all(|load| is_steady(load.tensor))
            && (self.axes_of(value).len() < self.reader.rank()
                || slow >= FIELD_COST
                || slow > 0 && loads.iter().any(|load| replaces(load.tensor)))
            && self.graph.reads_inside(&self.reader, value)
    }

    fn axes_of(&self, value: &Expr) -> Vec<usize> {
        (0..self.reader.rank()).filter(|&axis| value.uses(Var::axis(axis))).collect()
    }

    /// A read of the stage that holds `value` throughout the reader's box. Readers share it.
    fn stored(&mut self, value: &Expr) -> Option<Expr> {
        let (used, domain) = (self.axes_of(value), self.reader.domain());
        let inner = |axis: usize| {
            used.iter().position(|&own| own == axis).map_or(0.into(), Index::axis) + domain[axis].0
        };
        let stage = Stage::map(value.at(&Vec::from_iter((0..domain.len()).map(inner))));
        let extents = Vec::from_iter(used.iter().map(|&axis| domain[axis].1.clone()));
        let is_same = |&id: &TensorId| {
            self.graph[id].stage() == Some(&stage)
                && self.graph[id].extents() == extents
                && !self.graph.is_kept(id)
        };
        let id = match self.graph.ids().skip(self.each.counter.position()).find(is_same) {
            Some(known) => known,
            None => {
                let name = format!("{}_steady", self.reader.name);
                let id = self.graph.add_stage(&name, Axis::lettered(extents), stage).ok()?;
                self.graph.relabel(id, &self.reader.label);
                id
            }
        };
        Some(self.graph.load(id, used.iter().map(|&axis| Index::axis(axis) - domain[axis].0)))
    }
}
