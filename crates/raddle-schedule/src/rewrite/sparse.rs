//! `inline` of a scatter that is added to something: its terms go straight into that.

use raddle_ir::{BinaryOp, Expr, ExprKind, Index, Reducer, Stage, TensorId, Update};

use super::{Rewriter, too_large};
use crate::Refusal;

impl Rewriter {
    /// For each stage that reads the scatter `id`: itself, what it adds that to, and whether it subtracts.
    pub fn sparse_sums(&self, id: TensorId) -> Option<Vec<(TensorId, Expr, bool)>> {
        let (tensor, readers) = (&self.graph[id], self.readers(id));
        // Each reader goes through all the points.
        let is_cheap = || tensor.points() / tensor.elements().max(1) <= tensor.elements();
        (readers.len() == 1 || readers.len() > 1 && is_cheap()).then_some(())?;
        readers.iter().map(|&reader| self.sparse_sum(id, reader)).collect()
    }

    fn sparse_sum(&self, id: TensorId, reader: TensorId) -> Option<(TensorId, Expr, bool)> {
        let graph = &self.graph;
        let is_scatter =
            graph[id].stage()?.reducer == Reducer::Sum && !graph[id].scattered_axes().is_empty();
        let stage =
            graph[reader].stage().filter(|own| !own.is_reduction() && own.recurrence.is_none())?;
        let ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) = stage.body.kind() else {
            return None;
        };
        let own = graph.load(id, Index::axes(graph[id].rank()));
        let dense =
            if *b == own { a } else { Some(b).filter(|_| *a == own && *op == BinaryOp::Add)? };
        let is_whole = graph[reader].extents() == graph[id].extents()
            && graph[reader].points() == graph[id].elements();
        let is_overwritten =
            |&field: &TensorId| graph.successor(field).is_some_and(|update| update <= reader);
        let is_apart = dense.loads().iter().all(|load| load.tensor != id)
            && !graph[id].loaded().iter().any(is_overwritten);
        (is_scatter && is_whole && is_apart && !graph.is_kept(id) && !graph.serves_loop(reader))
            .then(|| (reader, dense.clone(), *op == BinaryOp::Sub))
    }

    /// The reader becomes the scatter. It starts from `READER_base`, or from the field that it updates.
    pub(super) fn inline_scatter(
        &mut self,
        id: TensorId,
        (reader, dense, subtracts): (TensorId, Expr, bool),
    ) -> Result<(), Refusal> {
        let (scatter, label) =
            (self.graph[id].clone(), format!("{}_base", self.graph[reader].name));
        let point = Index::axes(scatter.rank());
        let base = match self.graph[reader].takes() {
            Some(taken) if dense == self.graph.load(taken, point) => taken,
            _ => self.graph.move_stage(reader, &label, dense).map_err(too_large)?,
        };
        let (stage, domain) = (
            scatter.stage().expect("it is a stage"),
            scatter.reduction_domain().expect("it scatters"),
        );
        let term = if subtracts { -domain.term } else { domain.term };
        let test = domain
            .limits
            .iter()
            .map(|limit| limit.test())
            .reduce(|a, b| a.and(b))
            .expect("it has limits");
        let body = if subtracts {
            test.pick(term, 0.0).only_where(domain.conditions)
        } else {
            stage.body.clone()
        };
        let update = Some(Update {
            base,
            region: scatter.extents().into_iter().map(|extent| (0, extent)).collect(),
        });
        let mut stage = Stage { body, update, ..stage.clone() };
        for axis in &mut stage.reduction {
            while self.graph[reader].axes.iter().any(|own| own.name == axis.name) {
                axis.name.push('_');
            }
        }
        self.redefine(reader, stage);
        self.graph.note_succession(reader);
        self.sparse_sums.push(reader);
        Ok(())
    }
}
