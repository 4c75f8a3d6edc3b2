//! The graph under construction, and the values in it that are known when compiling.
//!
//! Shapes are computed by ordinary operators, so those become ordinary stages. A small stage
//! whose sources are known is evaluated at once, and so is any that an operator asks for.

use raddle_ir::builder::one_of;
use raddle_ir::{
    Array, Axis, Constant, DType, Definition, Extent, Graph, Index, Scalar, Stage, Tensor,
    TensorId, interpreter,
};
use rustc_hash::FxHashMap;

use crate::symbolic::SymbolicEvaluator;
use crate::{Assumptions, Error, Result, Value};

/// Integer stages of up to this many points are folded: shapes, axes and positions.
const FOLDED_POINTS: i64 = 4096;
/// The most points that are evaluated for one tensor whose values an operator needs.
const MAX_EVALUATED_POINTS: i64 = 1 << 22;
const MAX_SWITCHES: i64 = 8;
const MAX_PARAMETERS: i64 = 64;

/// A moment that [`Builder::roll_back`] can return to.
pub struct Checkpoint {
    pub tensors: usize,
    guards: usize,
    fixed_inputs: Vec<TensorId>,
    assumptions: Assumptions,
}

#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    /// What the labels of new tensors start with.
    name: String,
    /// The given values of inputs, in case a shape depends on them.
    pub(crate) given: FxHashMap<TensorId, Array>,
    pub(crate) known: FxHashMap<TensorId, Array>,
    /// The elements of small tensors that depend on a named dimension. If that is dynamic, the
    /// tensor is not known, and stays a stage.
    pub(crate) symbolic: FxHashMap<TensorId, Vec<Extent>>,
    /// The tensors that hold numbers of a narrower format than their type.
    pub formats: FxHashMap<TensorId, crate::formats::Format>,
    pub assumptions: Assumptions,
    /// The inputs that a stream passes from run to run.
    pub state_inputs: Vec<TensorId>,
    /// By the cache that each results in.
    pub new_rows: FxHashMap<TensorId, crate::scatter::NewRows>,
    pub is_for_gpu: bool,
    /// That of the loop whose stages are being added.
    pub(crate) open_counter: Option<TensorId>,
}

impl Builder {
    pub fn new(graph: Graph, given: FxHashMap<TensorId, Array>, is_for_gpu: bool) -> Builder {
        Builder { graph, given, is_for_gpu, ..Builder::default() }
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let (tensors, guards) = (self.graph.checkpoint(), self.graph.guards.len());
        Checkpoint {
            tensors,
            guards,
            fixed_inputs: self.fixed_inputs(),
            assumptions: self.assumptions.clone(),
        }
    }

    /// Forgets the tensors and the sizes that were added since, and all that was assumed for them.
    pub fn roll_back(&mut self, to: Checkpoint) {
        let Checkpoint { tensors: checkpoint, guards, fixed_inputs, assumptions } = to;
        self.graph.roll_back(checkpoint);
        self.graph.guards.truncate(guards);
        self.graph.sizes.truncate(assumptions.examples.len());
        self.assumptions = assumptions;
        let is_kept = |id: &TensorId| id.position() < checkpoint;
        self.open_counter = self.open_counter.filter(is_kept);
        self.symbolic.retain(|id, _| is_kept(id));
        self.formats.retain(|id, _| is_kept(id));
        self.new_rows.retain(|id, _| is_kept(id));
        let has_new_inputs = self.fixed_inputs() != fixed_inputs;
        let is_constant =
            |id: TensorId| matches!(self.graph[id].definition, Definition::Constant(_));
        self.known.retain(|id, _| {
            is_kept(id) && (!has_new_inputs || is_constant(*id) || fixed_inputs.contains(id))
        });
    }

    /// Whether it depends on nothing but constants and switches: given inputs of a few integers.
    pub fn is_setting(&self, value: &Value) -> bool {
        self.depends_only_on(value, |id, own| {
            self.given.contains_key(&id) && !own.dtype.is_float() && own.elements() <= MAX_SWITCHES
        })
    }

    /// Whether it is better evaluated when compiling than made a size: it depends on nothing but
    /// constants and inputs of a few numbers, which no run has found changed.
    pub(crate) fn is_parameter(&self, value: &Value) -> bool {
        let has_changed = |input: &Tensor| {
            self.assumptions.found.iter().any(|all| all.contains_key(&input.label))
        };
        !self.can_compute_sizes()
            || self.depends_only_on(value, |_, own| {
                own.elements() <= MAX_PARAMETERS && !has_changed(own)
            })
    }

    fn depends_only_on(&self, value: &Value, allows: impl Fn(TensorId, &Tensor) -> bool) -> bool {
        self.graph.needed_by([value.id]).into_iter().all(|id| match &self.graph[id] {
            _ if self.known.contains_key(&id) => true,
            own if matches!(own.definition, Definition::Input) => {
                !own.is_dynamic() && allows(id, own)
            }
            own => {
                !own.is_dynamic()
                    && self.graph.loop_of(id).is_none()
                    && Some(id) != self.open_counter
            }
        })
    }

    /// Names the operator whose tensors are added next.
    pub fn named(&mut self, name: &str) -> &mut Builder {
        self.name = name.to_owned();
        self
    }

    pub(crate) fn label(&self, role: &str) -> String {
        if role.is_empty() { self.name.clone() } else { format!("{}/{role}", self.name) }
    }

    pub fn value(&self, id: TensorId) -> Value {
        // A named dimension stays a load, so that it can be followed into later shapes.
        let plain = self.known.get(&id).filter(|_| !self.symbolic.contains_key(&id));
        let scalar = plain.filter(|array| array.len() == 1).map(|array| array.get(0));
        let shape = self.graph[id].axes.iter().map(|axis| self.canonical(&axis.extent)).collect();
        Value { id, dtype: self.graph[id].dtype, shape, scalar }
    }

    /// The inputs whose given values were built into the graph.
    pub fn fixed_inputs(&self) -> Vec<TensorId> {
        self.graph.inputs().iter().copied().filter(|id| self.known.contains_key(id)).collect()
    }

    pub fn constant(&mut self, role: &str, data: Constant) -> Result<Value> {
        let id = self.graph.add_constant(&self.label(role), data.clone())?;
        if let Constant::Memory(array) = data {
            self.known.insert(id, array);
        }
        Ok(self.value(id))
    }

    /// A vector or a scalar of `i64` that holds these extents.
    pub fn of_extents(&mut self, shape: Vec<usize>, elements: Vec<Extent>) -> Result<Value> {
        let id = if elements.iter().any(Extent::is_dynamic) {
            let at = if shape.is_empty() { 0.into() } else { Index::axis(0) };
            let body = one_of(&at, elements.iter().map(|each| each.index().to_expr()));
            let axes = Axis::lettered(shape.iter().map(|&size| (size as i64).into()));
            self.graph.add_stage(&self.name, axes, Stage::map(body))?
        } else {
            let values = elements.iter().map(|extent| Scalar::Int(extent.get()));
            self.constant("", Constant::Memory(Array::from_values(DType::I64, shape, values)))?.id
        };
        self.name_elements(id, elements);
        Ok(self.value(id))
    }

    fn name_elements(&mut self, id: TensorId, elements: Vec<Extent>) {
        if !elements.iter().all(|each| each.is_fixed() && !each.is_dynamic()) {
            self.symbolic.insert(id, elements);
        }
    }

    pub fn stage(&mut self, role: &str, axes: Vec<Axis>, stage: Stage) -> Result<Value> {
        for axis in axes.iter().chain(&stage.reduction).filter(|own| own.extent.is_dynamic()) {
            self.check_extent(&axis.extent)?;
        }
        let id = self.graph.add_stage(&self.label(role), axes, stage)?;
        let relies_on_sizes = |id: &TensorId| self.graph[*id].is_dynamic();
        if !self.graph.sizes.is_empty()
            && self.graph[id].loaded().iter().chain([&id]).any(relies_on_sizes)
        {
            self.graph.await_all_sizes(id);
        }
        let tensor = &self.graph[id];
        let most = if tensor.dtype.is_float() { 1 } else { FOLDED_POINTS };
        // An `f16` between operators is to be widened, not rounded.
        let is_rounded = tensor.stage().is_some_and(|stage| stage.body.as_rounded().is_some());
        let is_final = !tensor.dtype.is_half() || is_rounded;
        if tensor.points() <= most && !tensor.is_dynamic() && is_final {
            self.fold(id)?;
        }
        Ok(self.value(id))
    }

    fn fold(&mut self, id: TensorId) -> Result<()> {
        let (tensor, sources) = (self.graph[id].clone(), self.graph[id].loaded());
        let is_known = |id: &TensorId| self.known.contains_key(id);
        let is_symbolic = |id: &TensorId| self.symbolic.contains_key(id);
        let (has_symbols, is_followed) = (
            sources.iter().any(is_symbolic),
            sources.iter().all(|id| is_known(id) || is_symbolic(id)),
        );
        let (array, elements) = if sources.iter().all(is_known) {
            let array = self.interpret(id)?;
            let followed = if has_symbols && tensor.dtype.is_integer() {
                self.evaluate_symbolically(id)
            } else {
                Vec::new()
            };
            let elements = followed.into_iter().zip(array.values());
            let elements =
                elements.map(|(own, value)| own.unwrap_or(value.as_i64().into())).collect();
            (Some(array), elements)
        } else if is_followed
            && let Some(elements) =
                self.evaluate_symbolically(id).into_iter().collect::<Option<Vec<_>>>()
        {
            let shape = tensor.shape().into_iter().map(|size| size as usize).collect();
            let values = elements.iter().map(|each| Scalar::Int(each.get()));
            let is_fixed = !elements.iter().any(Extent::is_dynamic);
            (is_fixed.then(|| Array::from_values(tensor.dtype, shape, values)), elements)
        } else {
            return Ok(());
        };
        self.name_elements(id, elements);
        if let Some(array) = array {
            self.graph.redefine(id, Definition::Constant(Constant::Memory(array.clone())));
            self.known.insert(id, array);
        }
        Ok(())
    }

    /// The elements of a tensor that depends on no input, and is not too large to evaluate.
    pub fn try_evaluate(&mut self, value: &Value) -> Result<Option<Array>> {
        let can_evaluate = |id: TensorId| {
            let tensor = &self.graph[id];
            !matches!(tensor.definition, Definition::Input | Definition::Looped { .. })
                && !tensor.is_dynamic()
                && tensor.points() <= MAX_EVALUATED_POINTS
        };
        let is_known = self.graph.needed_by([value.id]).into_iter().all(can_evaluate);
        is_known.then(|| self.evaluate(value)).transpose()
    }

    /// The elements of a constant that is small enough to look through.
    pub fn read_constant(&mut self, value: &Value) -> Result<Option<Array>> {
        let tensor = &self.graph[value.id];
        let is_constant = matches!(tensor.definition, Definition::Constant(_));
        let small = tensor.elements() <= MAX_EVALUATED_POINTS;
        (is_constant && small).then(|| self.evaluate(value)).transpose()
    }

    /// The elements of `value`. Any input that they depend on is bound to its given value.
    pub fn evaluate(&mut self, value: &Value) -> Result<Array> {
        if let Some(array) = self.evaluate_by_guards(value) {
            return Ok(array);
        }
        let needed = self.graph.needed_by([value.id]);
        let is_looped =
            |id: &TensorId| matches!(self.graph[*id].definition, Definition::Looped { .. });
        let varies = needed
            .iter()
            .any(|id| is_looped(id) && self.open_counter.is_some_and(|own| *id >= own));
        ensure!(
            !varies,
            Unsupported,
            "`{}` must be the same in each step",
            self.graph[value.id].label
        );
        // The stages of a loop have no values of their own, so only its results are kept.
        let has_loop = needed.iter().any(is_looped);
        for id in needed {
            let is_computed =
                !self.graph[id].sources().is_empty() || self.graph.loop_of(id).is_some();
            if self.known.contains_key(&id) || has_loop && is_computed && id != value.id {
                continue;
            }
            let (tensor, wanted) = (&self.graph[id], &self.graph[value.id].label);
            if tensor.is_dynamic() {
                return Err(Error::DependsOnDynamicSize { tensor: wanted.clone() });
            }
            ensure!(
                tensor.points() <= MAX_EVALUATED_POINTS,
                Limit,
                "the values of `{wanted}` must be known when compiling, but they depend on `{}`, \
                 which is too large to evaluate then",
                tensor.label
            );
            let array = match &tensor.definition {
                Definition::Stage(_) | Definition::Looped { .. } => self.interpret(id)?,
                Definition::Constant(data) => {
                    data.load().map_err(Error::unreadable(format!("`{}`", tensor.label)))?
                }
                Definition::Input => self.given.get(&id).cloned().ok_or_else(|| {
                    Error::NeedsValue { input: tensor.label.clone(), tensor: wanted.clone() }
                })?,
            };
            self.known.insert(id, array);
        }
        Ok(self.known[&value.id].clone())
    }

    pub fn evaluate_numbers(&mut self, value: &Value) -> Result<Vec<f64>> {
        Ok(self.evaluate(value)?.values().map(Scalar::as_f64).collect())
    }

    /// The elements of an integer tensor, in terms of sizes where they come from some or from data.
    pub fn evaluate_extents(&mut self, value: &Value) -> Result<Vec<Extent>> {
        if let Some(all) = self.follow_all(value) {
            return Ok(all);
        } else if self.is_parameter(value) {
            return Ok(self.evaluate(value)?.values().map(|value| value.as_i64().into()).collect());
        }
        let count = crate::shape::all_fixed(&value.shape)?.iter().product::<i64>();
        ensure!(count <= FOLDED_POINTS, Limit, "a shape cannot have {count} elements");
        (0..count as usize).map(|n| SymbolicEvaluator::new(self, true).size(value.id, n)).collect()
    }

    /// The elements of a small tensor of integers that depends only on sizes.
    fn follow_all(&mut self, value: &Value) -> Option<Vec<Extent>> {
        let is_symbolic = self.symbolic.contains_key(&value.id);
        let is_new = !self.graph.sizes.is_empty() && !self.known.contains_key(&value.id);
        let count = crate::shape::all_fixed(&value.shape).ok()?.iter().product::<i64>();
        (is_symbolic || is_new && count <= FOLDED_POINTS && !value.dtype.is_float())
            .then_some(())?;
        let guards = self.graph.guards.len();
        let all: Option<_> = (0..count as usize)
            .map(|n| SymbolicEvaluator::new(self, true).element(value.id, n))
            .collect();
        self.graph.guards.truncate(if all.is_some() { usize::MAX } else { guards });
        all
    }

    /// The same, where guards leave each element one value.
    pub fn evaluate_by_guards(&mut self, value: &Value) -> Option<Array> {
        (!self.known.contains_key(&value.id)).then_some(())?;
        let all = crate::shape::all_fixed(&self.follow_all(value)?).ok()?;
        let shape = value.sizes().into_iter().map(|size| size as usize).collect();
        Some(Array::from_values(value.dtype, shape, all.into_iter().map(Scalar::Int)))
    }

    fn interpret(&self, id: TensorId) -> Result<Array> {
        let results = interpreter::evaluate(&self.graph, &[id], |id| self.known.get(&id).cloned());
        Ok(results.map_err(|error| error!("{error}"))?.remove(0))
    }

    /// Follows named dimensions through a stage of integers, where it can.
    fn evaluate_symbolically(&mut self, id: TensorId) -> Vec<Option<Extent>> {
        let count = self.graph[id].elements() as usize;
        (0..count)
            .map(|position| SymbolicEvaluator::new(self, false).follow(id, position))
            .collect()
    }
}
