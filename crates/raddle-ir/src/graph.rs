//! A program: immutable tensors, each an input, a constant or the result of one stage.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::limits::{
    MAX_AXES, MAX_DYNAMIC_ELEMENTS, MAX_DYNAMIC_POINTS, MAX_ELEMENTS, MAX_EXPRESSION_DEPTH,
    MAX_EXPRESSION_SIZE, MAX_POINTS,
};
use crate::{
    Axis, Condition, Constant, DType, Definition, Expr, Extent, Size, Stage, Subscript, Tensor,
    TensorId, TimeLoop,
};

#[derive(Clone, Debug)]
pub struct Output {
    /// What the source file calls it. Any text.
    pub name: String,
    pub tensor: TensorId,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    #[error("`{0}` has more than {MAX_AXES} axes")]
    TooManyAxes(String),
    #[error("`{tensor}` has an axis of negative length {extent}")]
    NegativeExtent { tensor: String, extent: i64 },
    #[error("`{tensor}` is too large: its extents are {extents:?}, and the limit is 2^{limit}")]
    TooLarge { tensor: String, extents: Vec<i64>, limit: u32 },
    #[error(
        "the expression of `{0}` is too large (the limits are {MAX_EXPRESSION_SIZE} operations \
         and a depth of {MAX_EXPRESSION_DEPTH}); compute it in several stages"
    )]
    TooComplex(String),
    #[error(
        "`{reader}` may read outside `{tensor}`: subscript {dimension} is `{subscript}`, which \
         must stay within 0..{extent}"
    )]
    OutOfBounds {
        reader: String,
        tensor: String,
        dimension: usize,
        subscript: String,
        extent: String,
    },
    #[error(
        "`{tensor}` has an axis of length `{extent}`, which is negative for some of the sizes allowed"
    )]
    MaybeNegative { tensor: String, extent: String },
    #[error("`{0}` reads its own elements at distances that are not constant")]
    VaryingOffset(String),
    #[error(
        "`{tensor}` reads its own elements at the offsets {offsets:?}, and no order of its axes, each \
         up or down, puts all those first"
    )]
    NoOrder { tensor: String, offsets: Vec<Vec<i64>> },
}

/// Tensors are only ever added, and an id always stands for the same values: a pass may change
/// how a tensor is computed, never what it holds. What no output needs is simply left behind.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    /// The dimensions that each run gives a size, by position.
    pub sizes: Vec<Size>,
    /// What the program assumes of them. A run checks each as soon as it knows their sizes.
    pub guards: Vec<Condition>,
    /// Whether the operands of `f32` products may be rounded to 16 bits, as `--precision fast` allows.
    pub may_round_products: bool,
    /// Whether subnormal operands and results may become zero. On x86-64 and AArch64 they then do.
    pub flushes_subnormals: bool,
    /// Whether it is for a GPU, whose loops have no time tiles.
    pub is_for_gpu: bool,
    /// The products of which the program itself allows that.
    pub lenient: Vec<TensorId>,
    /// The stages whose written sums simplification has regrouped.
    pub factored: Vec<TensorId>,
    /// The last of its inputs, which each run takes from the last of the outputs of the one before.
    pub states: Vec<crate::StatePair>,
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) inputs: Vec<TensorId>,
    pub(crate) outputs: Vec<Output>,
    by_name: FxHashMap<String, TensorId>,
    /// The last suffix given to each repeated name.
    suffixes: FxHashMap<String, u32>,
    pub(crate) time_loops: Vec<TimeLoop>,
    pub(crate) owners: FxHashMap<TensorId, TensorId>,
    pub(crate) successors: FxHashMap<TensorId, TensorId>,
}

/// `text` as an identifier: letters, digits and single underscores, starting with a letter.
pub fn identifier(text: &str) -> String {
    const MAX_LENGTH: usize = 96;
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let starts_well = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well(text) && text.chars().all(is_word) {
        return text.to_owned();
    }
    let words: Vec<_> = text.split(|c| !is_word(c)).filter(|word| !word.is_empty()).collect();
    let joined = words.join("_");
    let name = &joined[joined.len().saturating_sub(MAX_LENGTH)..];
    if starts_well(name) { name.to_owned() } else { format!("t{name}") }
}

impl Graph {
    pub fn new(name: impl Into<String>) -> Graph {
        Graph { name: name.into(), ..Graph::default() }
    }

    pub fn add_input(
        &mut self,
        label: &str,
        dtype: DType,
        shape: Vec<Extent>,
    ) -> Result<TensorId, GraphError> {
        let id = self.add(label, dtype, Axis::lettered(shape), Definition::Input)?;
        self.inputs.push(id);
        Ok(id)
    }

    pub fn add_constant(&mut self, label: &str, data: Constant) -> Result<TensorId, GraphError> {
        let size = |&n: &usize| Extent::from(i64::try_from(n).unwrap_or(i64::MAX));
        let axes = Axis::lettered(data.shape().iter().map(size));
        self.add(label, data.dtype(), axes, Definition::Constant(data))
    }

    /// Adds a stage, once its size is within the limits and its loads are proved in bounds.
    pub fn add_stage(
        &mut self,
        label: &str,
        axes: Vec<Axis>,
        stage: Stage,
    ) -> Result<TensorId, GraphError> {
        self.add(label, stage.body.dtype(), axes, Definition::Stage(stage))
    }

    pub fn add_output(&mut self, name: &str, tensor: TensorId) {
        self.outputs.push(Output { name: name.to_owned(), tensor });
    }

    pub(crate) fn add(
        &mut self,
        label: &str,
        dtype: DType,
        axes: Vec<Axis>,
        definition: Definition,
    ) -> Result<TensorId, GraphError> {
        let (name, label) = (identifier(label), label.to_owned());
        let mut tensor = Tensor {
            name,
            label,
            dtype,
            axes,
            definition,
            awaits: None,
            contents: Default::default(),
        };
        check_size(&tensor)?;
        self.check_dynamic_axes(&tensor)?;
        self.fill_empty_reduction(&mut tensor);
        tensor.awaits = tensor.stage().and(self.last_size_in(&tensor));
        self.check_region(&tensor);
        let id = self.next_id();
        tensor.find_recurrence(id)?;
        self.check_bounds(&tensor)?;
        let stem = tensor.name.clone();
        loop {
            if let Entry::Vacant(free) = self.by_name.entry(tensor.name.clone()) {
                free.insert(id);
                break;
            }
            let suffix = self.suffixes.entry(stem.clone()).or_insert(1);
            *suffix += 1;
            tensor.name = format!("{stem}_{suffix}");
        }
        self.tensors.push(tensor);
        self.note_succession(id);
        Ok(id)
    }

    /// The id that the next tensor will get, by which a recurrence reads itself.
    pub fn next_id(&self) -> TensorId {
        TensorId(self.tensors.len() as u32)
    }

    /// A moment that [`Graph::roll_back`] can return to.
    pub fn checkpoint(&self) -> usize {
        self.tensors.len()
    }

    /// Forgets the tensors that were added since. None may be an input or an output.
    pub fn roll_back(&mut self, checkpoint: usize) {
        for (id, tensor) in
            (checkpoint as u32..).map(TensorId).zip(self.tensors.split_off(checkpoint))
        {
            self.by_name.remove(&tensor.name);
            tensor.name.rsplit_once('_').and_then(|(stem, _)| self.suffixes.remove(stem));
            self.owners.remove(&id);
            if let Some(taken) = tensor.takes() {
                self.successors.remove(&taken);
            }
        }
        self.lenient.retain(|id| id.position() < checkpoint);
        self.time_loops.retain(|each| each.counter.position() < checkpoint);
    }

    pub(crate) fn replace_output(&mut self, old: TensorId, new: TensorId) {
        self.outputs.iter_mut().filter(|own| own.tensor == old).for_each(|own| own.tensor = new);
    }

    /// Changes how a tensor is computed. The caller keeps its values the same.
    pub fn redefine(&mut self, id: TensorId, definition: Definition) {
        let tensor = &mut self.tensors[id.position()];
        if let Definition::Stage(stage) = &definition {
            tensor.dtype = stage.body.dtype();
        }
        (tensor.definition, tensor.contents) = (definition, Default::default());
        let own = &self.tensors[id.position()];
        let awaits = own.stage().and(own.awaits.max(self.last_size_in(own)));
        self.tensors[id.position()].awaits = awaits;
    }

    /// Moves the stage of `id` to a new tensor, with the memory that it takes. The caller then defines
    /// `id` in terms of that.
    pub fn move_stage(
        &mut self,
        id: TensorId,
        label: &str,
        body: Expr,
    ) -> Result<TensorId, GraphError> {
        let (own, moved) = (self[id].stage().expect("it is a stage"), self.next_id());
        let stage = Stage { body: body.redirect(id, moved), recurrence: None, ..own.clone() };
        self.add_stage(label, self[id].axes.clone(), stage)
    }

    pub(crate) fn retype(&mut self, id: TensorId, dtype: DType) {
        self.tensors[id.position()].dtype = dtype;
    }

    pub fn relabel(&mut self, id: TensorId, label: &str) {
        self.tensors[id.position()].label = label.to_owned();
    }

    pub fn load<S: Into<Subscript>>(
        &self,
        id: TensorId,
        subscripts: impl IntoIterator<Item = S>,
    ) -> Expr {
        Expr::load(id, self[id].dtype, subscripts)
    }

    pub fn find(&self, name: &str) -> Option<TensorId> {
        self.by_name.get(name).copied()
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = TensorId> + ExactSizeIterator + use<> {
        (0..self.tensors.len() as u32).map(TensorId)
    }

    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    pub fn may_round(&self, product: TensorId) -> bool {
        self.may_round_products || self.lenient.contains(&product)
    }

    pub fn is_output(&self, id: TensorId) -> bool {
        self.outputs.iter().any(|output| output.tensor == id)
    }

    /// The tensors that the outputs and the sizes need, each after those that it reads.
    pub fn live(&self) -> Vec<TensorId> {
        self.needed_by(self.size_stages().chain(self.outputs.iter().map(|output| output.tensor)))
    }

    /// `roots` and all that they read, each after its sources and otherwise oldest first.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = TensorId>) -> Vec<TensorId> {
        self.needed_until(roots, |_| false)
    }

    /// The same, without looking behind the tensors that are `given`.
    pub(crate) fn needed_until(
        &self,
        roots: impl IntoIterator<Item = TensorId>,
        given: impl Fn(TensorId) -> bool,
    ) -> Vec<TensorId> {
        let mut visited = rustc_hash::FxHashSet::default();
        let mut order = Vec::new();
        let mut stack: Vec<_> = roots.into_iter().map(|id| (id, false)).collect();
        stack.reverse();
        while let Some((id, sources_done)) = stack.pop() {
            if sources_done {
                order.push(id);
            } else if visited.insert(id) {
                stack.push((id, true));
                let mut sources = if given(id) { Vec::new() } else { self[id].sources() };
                sources.sort_by(|a, b| b.cmp(a));
                stack.extend(sources.into_iter().map(|source| (source, false)));
            }
        }
        order
    }

    /// For each tensor, by position, the live tensors that read it.
    pub fn readers(&self) -> Vec<Vec<TensorId>> {
        let mut readers = vec![Vec::new(); self.tensors.len()];
        for id in self.live() {
            self[id].sources().into_iter().for_each(|source| readers[source.position()].push(id));
        }
        readers
    }

    /// For each tensor, by position, whether it is live and the same throughout every run.
    pub fn constant_tensors(&self) -> Vec<bool> {
        let mut constant = vec![false; self.tensors.len()];
        for id in self.live() {
            constant[id.position()] =
                !matches!(self[id].definition, Definition::Input | Definition::Looped { .. })
                    && self.successor(id).is_none()
                    && (self.sizes.is_empty() || !self[id].is_dynamic() && !self.is_size(id))
                    && self[id].sources().iter().all(|source| constant[source.position()]);
        }
        constant
    }
}

impl std::ops::Index<TensorId> for Graph {
    type Output = Tensor;
    fn index(&self, id: TensorId) -> &Tensor {
        &self.tensors[id.position()]
    }
}

fn check_size(tensor: &Tensor) -> Result<(), GraphError> {
    let label = || tensor.label.clone();
    let extents: Vec<_> = tensor.all_axes().map(Axis::size).collect();
    if extents.len() > MAX_AXES {
        return Err(GraphError::TooManyAxes(label()));
    }
    if let Some(&extent) = extents.iter().find(|extent| **extent < 0) {
        return Err(GraphError::NegativeExtent { tensor: label(), extent });
    }
    let [elements, points] = match tensor.all_axes().any(|axis| axis.extent.is_dynamic()) {
        true => [MAX_DYNAMIC_ELEMENTS, MAX_DYNAMIC_POINTS],
        false => [MAX_ELEMENTS, MAX_POINTS],
    };
    for (extents, limit) in [(&extents[..tensor.rank()], elements), (&extents, points)] {
        if extents.iter().fold(1i64, |count, &n| count.saturating_mul(n.max(1))) > limit {
            let (extents, limit) = (extents.to_vec(), limit.ilog2());
            return Err(GraphError::TooLarge { tensor: label(), extents, limit });
        }
    }
    match tensor.stage().map(|stage| &stage.body) {
        Some(body) if body.size() > MAX_EXPRESSION_SIZE || body.depth() > MAX_EXPRESSION_DEPTH => {
            Err(GraphError::TooComplex(label()))
        }
        _ => Ok(()),
    }
}
