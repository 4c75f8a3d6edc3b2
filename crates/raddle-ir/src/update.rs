//! Tensors that take over the memory of others.

use crate::{Condition, Definition, Expr, Extent, Graph, Index, Tensor, TensorId};

/// Makes a stage the next contents of `base`: its body inside a box, and `base` elsewhere. It is
/// computed in the memory of `base`, which nothing else may take or read afterwards. A reduction
/// starts from `base`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Update {
    pub base: TensorId,
    /// For each axis, where the box starts, and its length.
    pub region: Vec<(i64, Extent)>,
}

impl Tensor {
    pub fn update(&self) -> Option<&Update> {
        self.stage()?.update.as_ref()
    }

    /// The tensor whose memory it takes over.
    pub fn takes(&self) -> Option<TensorId> {
        match &self.definition {
            Definition::Looped { takes, .. } => *takes,
            _ => self.update().map(|update| update.base),
        }
    }

    /// Along each of its axes, the first value at which the body is evaluated, and how many.
    pub fn domain(&self) -> Vec<(i64, &Extent)> {
        let region = self.update().into_iter().flat_map(|update| &update.region);
        let boxed = Vec::from_iter(region.map(|(first, count)| (*first, count)));
        let whole = self.all_axes().skip(boxed.len()).map(|axis| (0, &axis.extent));
        boxed.into_iter().chain(whole).collect()
    }

    /// That the body is evaluated at `point`, in the present run.
    pub fn evaluates(&self, point: &[Index]) -> Vec<Condition> {
        let inside = |((first, count), index): ((i64, &Extent), &Index)| {
            let position = index.clone() - first;
            [Condition(position.clone()), Condition::less(position, count.index())]
        };
        self.domain().into_iter().zip(point).flat_map(inside).collect()
    }

    /// A stage's value at any of its points, in the box or not.
    pub fn whole_body(&self) -> Option<Expr> {
        let (body, own) = (self.stage()?.body.clone(), Index::axes(self.rank()));
        let Some(update) = self.update().filter(|_| !self.is_reduction()) else {
            return Some(body);
        };
        Some(Expr::when(self.evaluates(&own), body, Expr::load(update.base, self.dtype, own)))
    }
}

impl Graph {
    /// The first tensor to have the memory that this one has. In a time loop, that of the first step.
    pub fn owner(&self, id: TensorId) -> TensorId {
        self.owners.get(&id).copied().unwrap_or(id)
    }

    /// The update, or the state of a time loop, that takes over its memory.
    pub fn successor(&self, id: TensorId) -> Option<TensorId> {
        self.successors.get(&id).copied()
    }

    /// Whether it must be stored whole, dense and row-major: an output, a field at some time, or what a
    /// loop collects or is controlled by.
    pub fn is_kept(&self, id: TensorId) -> bool {
        self.is_output(id)
            || self[id].takes().is_some()
            || self.successor(id).is_some()
            || self.serves_loop(id)
            || self.is_size(id)
    }

    /// How many tensors have had its memory before it.
    pub fn generation(&self, id: TensorId) -> usize {
        std::iter::successors(self[id].takes(), |&base| self[base].takes()).count()
    }

    pub(crate) fn check_region(&self, tensor: &Tensor) {
        let (facts, own) = (|| self.facts_inside(tensor), Index::axes(tensor.rank()));
        let mut inside = tensor.axes.iter().zip(&own).flat_map(|(axis, index)| axis.holds(index));
        let fits = tensor.update().is_none() || inside.all(|goal| facts().proves(&goal));
        assert!(fits, "the box of {} is not inside it", tensor.name);
    }

    pub(crate) fn note_all_successions(&mut self) {
        self.owners.clear();
        let mut all = Vec::from_iter(self.ids().filter(|&id| self[id].takes().is_some()));
        all.sort_by_cached_key(|&id| self.generation(id));
        all.into_iter().for_each(|id| self.note_succession(id));
    }

    /// To be called once a tensor is redefined to take other memory.
    pub fn note_succession(&mut self, id: TensorId) {
        let Some(taken) = self[id].takes() else { return };
        let alike = |id: TensorId| {
            (self[id].dtype, Vec::from_iter(self[id].axes.iter().map(|axis| axis.extent.index())))
        };
        assert_eq!(alike(id), alike(taken), "{} takes other memory than its own", self[id].name);
        self.owners.insert(id, self.owner(taken));
        if !self.is_last(id) {
            self.successors.insert(taken, id);
        }
    }
}
