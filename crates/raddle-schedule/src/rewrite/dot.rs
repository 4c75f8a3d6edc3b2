//! `tensorize(k, dot_i16)`: an integer product takes two terms at a time, from operands stored in pairs.

use raddle_ir::{Axis, Condition, DType, Graph, Index, Interval, Stage, Tensor, TensorId};

use super::Rewriter;
use super::precompute::with_operands_stored;
use crate::Refusal;

impl Rewriter {
    pub(super) fn dot(&mut self, id: TensorId, of: &str) -> Result<(), Refusal> {
        let stage = paired(&mut self.graph, id, of)?;
        self.redefine(id, stage);
        Ok(())
    }

    /// Whether the step applies, and leaves a tensor that passes `test`.
    pub fn would_dot(&mut self, id: TensorId, of: &str, test: impl Fn(&Tensor) -> bool) -> bool {
        self.would_redefine(id, |graph| paired(graph, id, of).ok(), test)
    }
}

fn paired(graph: &mut Graph, id: TensorId, of: &str) -> Result<Stage, Refusal> {
    let (tensor, refuse) =
        (graph[id].clone(), |reason: &str| Refusal::new(reason, "remove this step"));
    let is_narrow = |factor| Interval::new(-32768, 32767).contains(graph.integer_values(factor));
    let product = tensor.contraction().filter(|_| tensor.dtype == DType::I32);
    let product = product.ok_or_else(|| refuse("it is no sum of products of `i32`"))?;
    if !product.factors.into_iter().all(is_narrow) {
        return Err(refuse("its factors are not known to fit in 16 bits"));
    }
    let mut stage = tensor.stage().expect("it is a sum").clone();
    let is_named = |axis: &Axis| axis.name == of && !axis.extent.is_dynamic();
    let place = stage.reduction.iter().position(is_named);
    let place =
        place.ok_or_else(|| refuse(&format!("it sums over no axis `{of}` of a fixed size")))?;
    let (axis, length) = (tensor.rank() + place, stage.reduction[place].size());
    stage.reduction[place] = Axis::new(of, (length + 1) / 2);
    let [a, b] = product.factors.map(|factor| {
        let [low, high] = [0, 1].map(|half| {
            let mut point = Index::axes(tensor.all_axes().count());
            point[axis] = Index::axis(axis) * 2 + half;
            let is_there = (half == 1 && length % 2 == 1)
                .then(|| Condition::less(point[axis].clone(), length));
            factor.at(&point).only_where(is_there)
        });
        low.paired_with(high)
    });
    stage.body = a.dot_of_pairs(b);
    Ok(with_operands_stored(graph, id, stage))
}
