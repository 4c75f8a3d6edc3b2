//! Converts the nodes of a program in turn.

use raddle_ir::limits::MAX_SIZE;
use raddle_ir::{Bindings, Constant, Extent, Graph, GraphError, Size, TensorId};
use raddle_ops::shape::{check_limits, checked};
use raddle_ops::{Builder, Error, Result, Value, ensure, error};
use rustc_hash::FxHashMap;

use super::{Argument, Call, Node, Nodes, Program, Refusal, TensorType};
use crate::growth::typical;

pub struct Scope {
    pub builder: Builder,
    results: FxHashMap<String, Vec<Option<TensorId>>>,
    /// For each reshaped tensor, the first one that held its elements.
    pub reshaped: FxHashMap<TensorId, TensorId>,
    pub nodes: Nodes,
    pub refusals: Vec<Refusal>,
}

impl Scope {
    /// The results of a refused node become inputs, so that the later nodes are tried too.
    pub fn of(program: &Program, bindings: &Bindings, growth: i64) -> Result<Scope> {
        let mut builder =
            Builder::new(Graph::new("graph"), FxHashMap::default(), bindings.is_for_gpu);
        for (position, (name, example)) in program.symbols.iter().enumerate() {
            let symbol = Argument::Symbol(name.clone());
            let is_later = |own: &TensorType| own.shape.iter().skip(1).any(|axis| *axis == symbol);
            let is_batch = !program.inputs.iter().any(|own| is_later(&own.1));
            let range = [(*example).min(1), typical(*example, is_batch), growth];
            let size = Size::undeclared(position, name, range).filter(|own| own.most >= *example);
            let too_large = || error!(Limit, "a size that varies can be at most {MAX_SIZE}");
            builder.graph.sizes.push(size.ok_or_else(too_large)?);
            builder.assumptions.examples.push(Some(*example));
        }
        let (results, reshaped, nodes, refusals) = Default::default();
        let mut scope = Scope { builder, results, reshaped, nodes, refusals };
        for (name, own) in &program.inputs {
            let id = match bindings.inputs.get(name) {
                None => scope.add_input(name, own)?,
                Some(array) => {
                    scope.builder.named(name).constant("", Constant::Memory(array.clone()))?.id
                }
            };
            scope.results.insert(name.clone(), vec![Some(id)]);
        }
        for node in &program.nodes {
            let results = scope.add_assuming(node).or_else(|cause| {
                scope.refuse(node, cause);
                let mut stand_in = |own| scope.add_input(&node.name, own);
                node.results.iter().map(|own| own.as_ref().map(&mut stand_in).transpose()).collect()
            });
            scope.results.insert(node.name.clone(), results?);
        }
        Ok(scope)
    }

    fn add_input(&mut self, name: &str, own: &TensorType) -> Result<TensorId> {
        let shape = self.shape(&own.shape)?;
        check_limits(&shape)?;
        shape.iter().try_for_each(|own| self.builder.is_at_most(&0.into(), own).map(drop))?;
        Ok(self.builder.graph.add_input(name, own.dtype, shape)?)
    }

    fn refuse(&mut self, node: &Node, cause: Error) {
        let operands = self.operands(node);
        let is_suspect = |size: &&Size| match &cause {
            Error::NeedsFixedSize { size: extent, .. } => extent.index().uses(size.var),
            _ => self.builder.involves(&operands, size),
        };
        let symbols = self.builder.graph.sizes.iter().filter(is_suspect);
        let symbols = symbols.map(|size| size.name.clone()).collect();
        self.refusals.push(Refusal { node: node.name.clone(), cause, symbols });
    }

    fn operands(&self, node: &Node) -> Vec<TensorId> {
        let items = node.arguments.iter().flat_map(|(_, own)| match own {
            Argument::List(items) => &items[..],
            one => std::slice::from_ref(one),
        });
        let named = items.filter_map(|own| match own {
            Argument::Tensor(name) => self.results.get(name),
            _ => None,
        });
        named.flatten().flatten().copied().collect()
    }

    /// Converts a node, and again with each assumption about sizes that it turns out to need.
    fn add_assuming(&mut self, node: &Node) -> Result<Vec<Option<TensorId>>> {
        loop {
            let before = self.builder.checkpoint();
            let first_new = before.tensors;
            let cause = match self.add_node(node) {
                Err(cause) => cause,
                Ok(results) => {
                    let graph = &self.builder.graph;
                    let stages =
                        graph.ids().skip(first_new).filter(|&id| graph[id].stage().is_some());
                    let stages = Vec::from_iter(stages);
                    self.nodes.extend((!stages.is_empty()).then(|| (node.name.clone(), stages)));
                    return Ok(results);
                }
            };
            self.builder.roll_back(before);
            self.reshaped.retain(|id, _| id.position() < first_new);
            let (operands, b) = (self.operands(node), &mut self.builder);
            let has_learnt = match &cause {
                Error::MayBeEqual { extents, may_stretch, .. } => b.unify(extents, *may_stretch)?,
                Error::Graph(GraphError::OutOfBounds { .. }) => {
                    operands.iter().any(|&id| b.assume_filled(&b.value(id)))
                }
                _ => false,
            };
            if !has_learnt {
                return Err(cause);
            }
        }
    }

    fn add_node(&mut self, node: &Node) -> Result<Vec<Option<TensorId>>> {
        self.builder.named(&node.name);
        let mut call = Call::new(self, node)?;
        let values = super::lower(&mut call)?;
        call.check_all_read()?;
        let result = |(position, wanted): (usize, &Option<TensorType>)| {
            let Some(wanted) = wanted else { return Ok(None) };
            let missing = || error!(Unsupported, "its result {position} is not supported");
            let (value, shape) =
                (values.get(position).ok_or_else(missing)?, self.shape(&wanted.shape)?);
            let mut agrees = value.rank() == shape.len();
            for (own, other) in value.shape.iter().zip(&shape) {
                agrees &=
                    self.builder.is_at_most(own, other)? && self.builder.is_at_most(other, own)?;
            }
            ensure!(agrees, Unsupported, "its result has another shape in PyTorch");
            Ok(Some(self.builder.cast("result", value, wanted.dtype)?.id))
        };
        node.results.iter().enumerate().map(result).collect()
    }

    pub fn result(&self, name: &str, position: usize) -> Result<Value> {
        let id = self.results.get(name).and_then(|all| *all.get(position)?);
        Ok(self.builder.value(id.ok_or_else(|| error!("`{name}` is not defined"))?))
    }

    pub fn shape(&mut self, sizes: &[Argument]) -> Result<Vec<Extent>> {
        sizes.iter().map(|own| self.extent(own)).collect()
    }

    pub fn extent(&mut self, size: &Argument) -> Result<Extent> {
        let (operator, operands) = match size {
            Argument::Int(number) => return Ok((*number).into()),
            Argument::Symbol(name)
                if let Some(own) =
                    self.builder.graph.sizes.iter().find(|own| own.name == *name) =>
            {
                return Ok(self.builder.canonical(&Extent::of_size(own)));
            }
            Argument::Formula(operator, operands) if !operands.is_empty() => (operator, operands),
            other => return Err(error!(Unsupported, "{other:?} is no size")),
        };
        let mut all = self.extent(&operands[0])?;
        for next in self.shape(&operands[1..])? {
            all = match &**operator {
                "+" => checked(all.checked_add(&next))?,
                "*" => checked(all.checked_mul(&next))?,
                "//" if next.is_dynamic() => {
                    all.without_factor(&next, &self.builder.graph.sizes)
                        .ok_or(Error::NeedsFixedSize { size: next, only: None })?
                }
                "//" => checked(all.checked_div(&next))?,
                "max" | "min" => self.builder.extreme(&all, &next, operator == "max")?,
                _ => return Err(error!(Unsupported, "sizes have no operator `{operator}`")),
            };
        }
        Ok(self.builder.canonical(&all))
    }
}
