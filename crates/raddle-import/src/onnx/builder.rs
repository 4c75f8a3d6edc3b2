//! The graph under construction, and the values in it that are known while importing.
//!
//! Shapes are computed by ordinary operators, so those become ordinary stages. A small stage
//! whose sources are known is evaluated at once, and so is any that an operator asks for.

use raddle_ir::{
    Array, Axis, BinaryOp, Constant, Definition, Expr, ExprKind, Extent, Graph, Index, Scalar,
    Stage, TensorId, Var, interpreter,
};
use rustc_hash::FxHashMap;

use super::problem::{Result, ensure, problem};
use super::value::Value;

/// Integer stages of up to this many points are folded: shapes, axes and positions.
const FOLDED_POINTS: i64 = 4096;
/// The most points that are evaluated for one tensor whose values an operator needs.
const MAX_EVALUATED_POINTS: i64 = 1 << 22;

pub struct Builder {
    pub graph: Graph,
    /// The given values of inputs, in case a shape depends on them.
    given: FxHashMap<TensorId, Array>,
    known: FxHashMap<TensorId, Array>,
    /// The elements of those known tensors that depend on a named dimension.
    symbolic: FxHashMap<TensorId, Vec<Extent>>,
}

impl Builder {
    pub fn new(graph: Graph, given: FxHashMap<TensorId, Array>) -> Builder {
        Builder { graph, given, known: FxHashMap::default(), symbolic: FxHashMap::default() }
    }

    pub fn value(&self, id: TensorId) -> Value {
        // A named dimension stays a load, so that it can be followed into later shapes.
        let plain = self.known.get(&id).filter(|_| !self.symbolic.contains_key(&id));
        let scalar = plain.filter(|array| array.len() == 1).map(|array| array.get(0));
        Value { id, dtype: self.graph[id].dtype, shape: self.graph[id].extents(), scalar }
    }

    pub fn fixed_inputs(&self) -> Vec<TensorId> {
        self.graph.inputs().iter().copied().filter(|id| self.known.contains_key(id)).collect()
    }

    pub fn constant(&mut self, label: &str, data: Constant) -> Result<Value> {
        let id = self.graph.add_constant(label, data.clone())?;
        if let Constant::Memory(array) = data {
            self.known.insert(id, array);
        }
        Ok(self.value(id))
    }

    /// Records which named dimensions the elements of a constant stand for.
    pub fn name_elements(&mut self, constant: TensorId, elements: Vec<Extent>) {
        if !elements.iter().all(Extent::is_fixed) {
            self.symbolic.insert(constant, elements);
        }
    }

    pub fn stage(&mut self, label: &str, axes: Vec<Axis>, stage: Stage) -> Result<Value> {
        let id = self.graph.add_stage(label, axes, stage)?;
        let tensor = &self.graph[id];
        let most = if tensor.dtype.is_float() { 1 } else { FOLDED_POINTS };
        if tensor.points() <= most && tensor.sources().iter().all(|s| self.known.contains_key(s)) {
            let array = self.evaluate(id)?;
            if let Some(elements) = self.symbolic_elements(id, &array) {
                self.name_elements(id, elements);
            }
            self.graph.redefine(id, Definition::Constant(Constant::Memory(array.clone())));
            self.known.insert(id, array);
        }
        Ok(self.value(id))
    }

    /// The elements of a constant that is small enough to look through.
    pub fn peek(&mut self, value: &Value) -> Result<Option<Array>> {
        let tensor = &self.graph[value.id];
        let is_constant = matches!(tensor.definition, Definition::Constant(_));
        let small = tensor.elements() <= MAX_EVALUATED_POINTS;
        (is_constant && small).then(|| self.force(value)).transpose()
    }

    /// The elements of `value`. Any input that they depend on is bound to its given value.
    pub fn force(&mut self, value: &Value) -> Result<Array> {
        for id in self.graph.needed_by([value.id]) {
            if self.known.contains_key(&id) {
                continue;
            }
            let (tensor, wanted) = (&self.graph[id], &self.graph[value.id].label);
            ensure!(
                tensor.points() <= MAX_EVALUATED_POINTS,
                "the values of `{wanted}` must be known when compiling, but they depend on `{}`, \
                 which is too large to evaluate then",
                tensor.label
            );
            let array = match &tensor.definition {
                Definition::Stage(_) | Definition::Looped { .. } => self.evaluate(id)?,
                Definition::Constant(data) => (data.load())
                    .map_err(|error| problem!("cannot read `{}`: {error}", tensor.label))?,
                Definition::Input => self.given.get(&id).cloned().ok_or_else(|| {
                    problem!(
                        "the values of `{wanted}` must be known when compiling; give the input \
                         `{0}` with --input {0}=FILE",
                        tensor.label
                    )
                })?,
            };
            self.known.insert(id, array);
        }
        Ok(self.known[&value.id].clone())
    }

    /// The elements of an integer tensor, in terms of named dimensions where they come from some.
    pub fn force_extents(&mut self, value: &Value) -> Result<Vec<Extent>> {
        let array = self.force(value)?;
        let plain = || array.values().map(|value| value.as_i64().into()).collect();
        Ok(self.symbolic.get(&value.id).cloned().unwrap_or_else(plain))
    }

    fn evaluate(&self, id: TensorId) -> Result<Array> {
        let results = interpreter::evaluate(&self.graph, &[id], |id| self.known.get(&id).cloned());
        Ok(results.map_err(|error| problem!("{error}"))?.remove(0))
    }

    /// Follows named dimensions through a stage whose elements are `values`. Where that does not
    /// give the interpreter's number, as when an integer wraps, the number stands.
    fn symbolic_elements(&self, id: TensorId, values: &Array) -> Option<Vec<Extent>> {
        let tensor = &self.graph[id];
        let body = &tensor.stage().filter(|stage| !stage.is_reduction())?.body;
        let shape = tensor.shape();
        let element = |(position, value): (usize, Scalar)| {
            let point = Index::from(position as i64).unflatten(&shape);
            let extent = self.follow(body, &|var| point[var.0 as usize].offset());
            extent.filter(|extent| extent.get() == value.as_i64()).unwrap_or(value.as_i64().into())
        };
        tensor.dtype.is_integer().then(|| values.values().enumerate().map(element).collect())
    }

    fn follow(&self, expr: &Expr, point: &impl Fn(Var) -> i64) -> Option<Extent> {
        let follow = |operand: &Expr| self.follow(operand, point);
        match expr.kind() {
            _ if expr.dtype().is_float() => None,
            ExprKind::Constant(value) => Some(value.as_i64().into()),
            ExprKind::Load(load) => {
                let flat = Index::flatten(&load.affine()?, &self.graph[load.tensor].shape());
                let position = flat.evaluate(point) as usize;
                Some(match self.symbolic.get(&load.tensor) {
                    Some(elements) => elements[position].clone(),
                    None => self.known[&load.tensor].get(position).as_i64().into(),
                })
            }
            ExprKind::Binary(op, a, b) => match (op, follow(a)?, follow(b)?) {
                (BinaryOp::Add, a, b) => a.checked_add(&b),
                (BinaryOp::Sub, a, b) => a.checked_sub(&b),
                (BinaryOp::Mul, a, b) => a.checked_mul(&b),
                (BinaryOp::Div, a, b) => a.checked_div(&b),
                _ => None,
            },
            ExprKind::Cast(operand) => follow(operand),
            ExprKind::Select(condition, a, b) => {
                follow(if follow(condition)?.get() != 0 { a } else { b })
            }
            ExprKind::If(conditions, a, b) => {
                follow(if conditions.iter().all(|c| c.0.evaluate(point) >= 0) { a } else { b })
            }
            ExprKind::Index(_) | ExprKind::Unary(..) => None,
        }
    }
}
