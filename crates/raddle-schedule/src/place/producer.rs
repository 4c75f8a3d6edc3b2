//! `compute_at` for a stage that the loop's blocks read.

use raddle_ir::index::ceil_div;
use raddle_ir::{Index, Ranges, Tensor, TensorId, Var};

use super::{Builder, with_steps};
use crate::loops::{Span, Tree};
use crate::nest::{Node, Storage, for_each_block, loop_mut, sites};
use crate::region::union;
use crate::{Action, Refusal, Step};

impl Builder<'_> {
    pub(super) fn place_producer(&mut self, id: TensorId, at: Var) -> Result<(), Refusal> {
        let (spans, ranges) = self.needed_inside(id, at)?;
        let (has_named_loops, mut nodes) = (self.has_named_loops(id), Vec::new());
        for (spans, guards) in self.parts(id, at, spans)? {
            let (program, tensor) = (&*self.program, &self.program.graph[id]);
            let default_steps =
                match has_named_loops || self.is_bulk_copy(id) || tensor.recurrence().is_some() {
                    true => Vec::new(),
                    false if self.is_shared(id) => self.cooperative_order(tensor, &spans, at),
                    false => contiguous_order(tensor, &program.layout(id)?, &spans),
                };
            let mut tree = Tree::new(id, tensor, &spans, &ranges, &mut self.vars);
            for_each_block(&mut tree.nodes, &mut |block| block.guards.extend(guards.clone()));
            default_steps.iter().try_for_each(|action| tree.act(action))?;
            nodes.extend(with_steps(tree, program.steps(id))?);
        }
        self.insert_before_readers(id, at, nodes);
        Ok(())
    }

    /// The box of `id` that one iteration reads, and the ranges of the loops that it depends on.
    pub(super) fn needed_inside(
        &self,
        id: TensorId,
        at: Var,
    ) -> Result<(Vec<Span>, Ranges), Refusal> {
        let graph = self.graph();
        let reads: Vec<_> =
            self.sites_inside(at).iter().flat_map(|site| site.reads(graph, id)).collect();
        if reads.is_empty() {
            let reason = format!(
                "nothing inside that loop reads `{}`, or computes what it reads",
                graph[id].name
            );
            let help = "choose a loop around a stage that reads it directly; place or inline the stages between them";
            return Err(Refusal::new(reason, help));
        }
        let (outer, ranges) = self.outer_ranges(at);
        let span = |(axis, extent)| {
            let mut read = union(&Index::axis(axis), extent, &reads, &outer);
            if graph[id].is_ordered_along(axis) {
                let newest = Span { origin: read.origin + (read.count - 1), count: 1 };
                let follows = newest.origin == at.into() && self.slides_along(id, axis);
                return if follows { newest } else { Span::whole(extent) };
            }
            if let Some(whole) = self.program.rounded_up.get(&id) {
                read.count = ceil_div(read.count, whole.units[axis]) * whole.units[axis];
            }
            read
        };
        Ok((graph[id].shape().into_iter().enumerate().map(span).collect(), ranges))
    }

    /// Whether a recurrence keeps a window of the axis from one iteration to the next.
    fn slides_along(&self, id: TensorId, axis: usize) -> bool {
        let name = &self.graph()[id].axes[axis].name;
        let folds = |step: &Step| matches!(&step.action, Action::Fold { axis, .. } if axis == name);
        self.program.storage_place(id).is_some() && self.program.steps(id).iter().any(folds)
    }

    pub(super) fn insert_before_readers(&mut self, id: TensorId, at: Var, nodes: Vec<Node>) {
        let graph = &self.program.graph;
        let body = &mut loop_mut(&mut self.nodes, at).body;
        let reads = |node: &Node| {
            sites(std::slice::from_ref(node))
                .iter()
                .any(|site| site.block.sources(graph).contains(&id))
        };
        let first = body.iter().position(reads).expect("something inside reads it");
        body.splice(first..first, nodes);
    }
}

/// Steps that walk a box in the order of its storage, with vectors along what is contiguous.
fn contiguous_order(tensor: &Tensor, layout: &Storage, spans: &[Span]) -> Vec<Action> {
    let mut spatial: Vec<_> = (0..tensor.rank()).collect();
    spatial.sort_by_key(|&axis| {
        layout.dimensions.iter().rposition(|each| each.coordinate.uses(Var::axis(axis)))
    });
    let loads = tensor.stage().expect("guests are stages").body.loads();
    let walks_rows = |axis: usize| {
        let mut last_subscripts =
            loads.iter().filter_map(|load| load.subscripts.last()?.as_affine());
        last_subscripts.any(|index| index.stride(Var::axis(axis)) == Some(1))
    };
    let axes: Vec<_> = tensor.all_axes().collect();
    let across = spatial.iter().copied().rfind(|&axis| spans[axis].count > 1);
    let along =
        (tensor.rank()..axes.len()).rfind(|&axis| axes[axis].size() > 1 && walks_rows(axis));
    let Some(vector) = across.filter(|&axis| walks_rows(axis)).or(along).or(across) else {
        return Vec::new();
    };
    let order = spatial.into_iter().chain(tensor.rank()..axes.len()).filter(|&axis| axis != vector);
    let loops = order.chain([vector]).map(|axis| axes[axis].name.clone()).collect();
    vec![Action::Reorder { loops }, Action::Vectorize { of: axes[vector].name.clone() }]
}
