//! Converts the nodes of a graph, and of the branches that it takes.

use raddle_ir::{DType, Index, Stage, TensorId};
use raddle_ops::{Builder, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::error::{Place, Problems, within};
use super::node::{Node, required};
use super::proto::{self, AttributeKind};
use super::storage::{self, Storage};
use super::{operators, order};

/// The most failed nodes of one graph that are reported.
const MAX_FAILURES: usize = 20;

type Result<T> = std::result::Result<T, Problems>;

/// The tensors that nodes may read, by their names in the model.
pub struct Scope<'a> {
    pub builder: Builder,
    pub storage: &'a mut Storage,
    pub opset: i64,
    pub initializers: FxHashMap<&'a str, &'a proto::Tensor>,
    pub defined: FxHashMap<&'a str, TensorId>,
    /// The name of each node that is computed at run time, and its stages.
    pub nodes: Vec<(String, Vec<TensorId>)>,
}

impl<'a> Scope<'a> {
    pub fn resolve(&mut self, name: &'a str) -> Result<TensorId> {
        if let Some(&id) = self.defined.get(name) {
            return Ok(id);
        }
        let tensor = self.initializers.get(name).ok_or_else(|| {
            error!("`{name}` is not an input, an initializer or the output of any node")
        })?;
        let data = self.storage.read(tensor);
        let data = data.map_err(|error| within(Place::Initializer(name.to_owned()), error))?;
        let id = self.builder.named(name).constant("", data)?.id;
        self.defined.insert(name, id);
        Ok(id)
    }

    /// An operator leaves it to the model whether a state that starts from nothing is `f16` or `f32`.
    pub fn output(&mut self, declared: &'a proto::ValueInfo) -> Result<TensorId> {
        let (id, graph) = (self.resolve(&declared.name)?, &self.builder.graph);
        let wanted =
            declared.tensor_type().and_then(|own| storage::dtype(own.elem_type.into()).ok());
        if !graph[id].dtype.is_half() || wanted != Some(DType::F32) {
            return Ok(id);
        }
        let wide = Stage::map(graph.load(id, Index::axes(graph[id].rank())).cast(DType::F32));
        let axes = graph[id].axes.clone();
        Ok(self.builder.named(&declared.name).stage("", axes, wide)?.id)
    }

    /// After a refusal it goes on with the nodes that do not depend on it, to report theirs too.
    pub fn add_nodes(&mut self, nodes: &'a [proto::Node]) -> Result<()> {
        let (mut failures, mut lost) = (Vec::new(), FxHashSet::default());
        let differences = nodes.iter().filter(|node| node.op_type == "Sub");
        let differences =
            FxHashSet::from_iter(differences.map(|own| (own.input.first(), own.input.get(1))));
        for node in order::sorted(nodes)? {
            let is_subtracted = differences.contains(&(node.input.first(), node.output.first()));
            if lost.is_empty() || node.reads().iter().all(|name| !lost.contains(name)) {
                let Err(problems) = self.add_node(node, is_subtracted) else { continue };
                let (name, operator) = (node.label().to_owned(), node.op_type.clone());
                failures.push(within(Place::Node { name, operator }, problems).0);
            }
            lost.extend(node.output.iter().filter(|name| !name.is_empty()));
            if failures.len() == MAX_FAILURES {
                break;
            }
        }
        let problems = Vec::from_iter(failures.into_iter().flatten());
        if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
    }

    fn add_node(&mut self, proto: &'a proto::Node, is_subtracted: bool) -> Result<()> {
        let mut inputs = Vec::new();
        for name in &proto.input {
            let id = (!name.is_empty()).then(|| self.resolve(name)).transpose()?;
            inputs.push(id.map(|id| self.builder.value(id)));
        }
        let first_new = self.builder.graph.ids().len() as u32;
        let (builder, storage, opset) =
            (self.builder.named(proto.label()), &mut *self.storage, self.opset);
        let (consulted, takes_dynamic) = (vec![false.into(); proto.attribute.len()], false);
        let mut node = Node {
            builder,
            opset,
            inputs,
            storage,
            proto,
            takes_dynamic,
            is_subtracted,
            consulted,
        };
        let results = if proto.op_type == operators::IF {
            let branch = chosen_branch(&mut node)?;
            self.add_branch(branch)?
        } else {
            let results = operators::convert(&mut node)?;
            let graph = &self.builder.graph;
            let added = (first_new..graph.ids().len() as u32).map(TensorId);
            let stages: Vec<_> = added.filter(|&id| graph[id].stage().is_some()).collect();
            self.nodes.extend((!stages.is_empty()).then(|| (proto.label().to_owned(), stages)));
            results.iter().map(|value| value.id).collect()
        };
        for (position, name) in proto.output.iter().enumerate().filter(|(_, n)| !n.is_empty()) {
            let result = results.get(position);
            let result =
                result.ok_or_else(|| error!(Unsupported, "output {position} is not supported"))?;
            let fresh = !self.initializers.contains_key(name.as_str());
            ensure!(
                fresh && self.defined.insert(name, *result).is_none(),
                "its output `{name}` is also an input or an initializer"
            );
        }
        Ok(())
    }

    /// Returns its outputs. Its own names end with it, and hide equal ones until then.
    fn add_branch(&mut self, branch: &'a proto::Graph) -> Result<Vec<TensorId>> {
        operators::check_all_supported(&branch.node)?;
        let mut hide =
            |name: &'a str| (name, self.defined.remove(name), self.initializers.remove(name));
        let hidden: Vec<_> = branch.own_names().map(|name| hide(name)).collect();
        self.initializers.extend(branch.initializer.iter().map(|each| (each.name.as_str(), each)));
        let results = (self.add_nodes(&branch.node))
            .and_then(|()| branch.output.iter().map(|each| self.resolve(&each.name)).collect());
        for (name, id, tensor) in hidden.into_iter().rev() {
            self.defined.remove(name);
            self.initializers.remove(name);
            self.defined.extend(id.map(|id| (name, id)));
            self.initializers.extend(tensor.map(|tensor| (name, tensor)));
        }
        results
    }
}

fn chosen_branch<'p>(node: &mut Node<'_, 'p>) -> Result<&'p proto::Graph> {
    node.input_of(0, DType::Bool)?;
    let name =
        if required("cond", node.number(0)?)? != 0.0 { "then_branch" } else { "else_branch" };
    let attribute = node.attribute(name, AttributeKind::Graph)?;
    Ok(required(name, attribute.and_then(|attribute| attribute.graph.as_deref()))?)
}
