//! Reads an ONNX model into a graph of plain, unfused stages.

mod builder;
mod inputs;
mod node;
mod operators;
mod order;
mod problem;
mod proto;
mod storage;
mod value;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use raddle_ir::{Array, Graph, TensorId};
use rustc_hash::FxHashMap;

use builder::Builder;
use node::Node;
use problem::{Problem, Result, ensure, problem};
use storage::Storage;

/// Before 7, broadcasting had other rules. The end is the newest that the operators were read in.
const OPSETS: RangeInclusive<i64> = 7..=29;

#[derive(Debug, thiserror::Error)]
#[error("{}: {message}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub message: String,
}

/// What fixes a model's shapes.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    pub dimensions: BTreeMap<String, i64>,
    /// Inputs by name. Their shapes bind dimensions, and if a shape in the model depends on their
    /// values, the graph is right for those values only.
    pub inputs: BTreeMap<String, Array>,
}

#[derive(Clone, Debug)]
pub struct Imported {
    pub graph: Graph,
    /// The name of each node that is computed at run time, and its stages.
    pub nodes: Vec<(String, Vec<TensorId>)>,
    /// The inputs whose given values were built into the graph, because a shape depends on them.
    pub fixed_inputs: Vec<TensorId>,
}

/// A decoded model whose shapes are still open.
pub struct Model {
    path: PathBuf,
    storage: Storage,
    graph: proto::Graph,
    opset: i64,
}

impl Model {
    pub fn open(path: &Path) -> std::result::Result<Model, Error> {
        Model::decode(path).map_err(|Problem(message)| Error { path: path.to_owned(), message })
    }

    fn decode(path: &Path) -> Result<Model> {
        let storage = Storage::open(path)?;
        let model = storage.decode()?;
        let incomplete =
            |part| problem!("this is not an ONNX model, or it is truncated (it has no {part})");
        let graph = model.graph.ok_or_else(|| incomplete("graph"))?;
        operators::check_all_supported(&graph.node)?;
        let standard = model.opset_import.iter().find(|set| proto::is_standard_domain(&set.domain));
        let opset = standard.ok_or_else(|| incomplete("opset"))?.version;
        ensure!(
            OPSETS.contains(&opset),
            "opset {opset} is not supported; export or convert the model to one from {} to {}",
            OPSETS.start(),
            OPSETS.end()
        );
        ensure!(graph.sparse_initializer.is_empty(), "sparse initializers are not supported");
        ensure!(!graph.output.is_empty(), "the model has no outputs");
        Ok(Model { path: path.to_owned(), storage, graph, opset })
    }

    /// The names of the inputs. One that has an initializer may be left out, and is then constant.
    pub fn input_names(&self) -> Vec<String> {
        self.graph.input.iter().map(|input| input.name.clone()).collect()
    }

    pub fn import(mut self, bindings: &Bindings) -> std::result::Result<Imported, Error> {
        self.convert(bindings).map_err(|Problem(message)| Error { path: self.path, message })
    }

    fn convert(&mut self, bindings: &Bindings) -> Result<Imported> {
        let initializers: FxHashMap<_, _> =
            self.graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        let is_variable = |input: &&proto::ValueInfo| {
            bindings.inputs.contains_key(&input.name) || !initializers.contains_key(&*input.name)
        };
        let variables: Vec<_> = self.graph.input.iter().filter(is_variable).collect();
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let mut graph = Graph::new(raddle_ir::identifier(&stem));
        let given = inputs::add_inputs(&mut graph, &variables, bindings)?;
        let mut defined = FxHashMap::default();
        for (input, &id) in variables.iter().zip(graph.inputs()) {
            let name = input.name.as_str();
            ensure!(defined.insert(name, id).is_none(), "two inputs are named `{name}`");
        }

        let builder = Builder::new(graph, given);
        let mut scope = Scope { builder, storage: &mut self.storage, initializers, defined };
        let mut nodes = Vec::new();
        for node in order::sorted(&self.graph.node)? {
            let place = || format!("node `{}` ({})", node.label(), node.op_type);
            let stages = scope.add_node(node, self.opset).map_err(|problem| problem.at(place()))?;
            nodes.extend((!stages.is_empty()).then(|| (node.label().to_owned(), stages)));
        }
        for output in &self.graph.output {
            let id = scope.resolve(&output.name).map_err(|problem| problem.at("an output"))?;
            scope.builder.graph.add_output(&output.name, id);
        }
        let fixed_inputs = scope.builder.fixed_inputs();
        Ok(Imported { graph: scope.builder.graph, nodes, fixed_inputs })
    }
}

/// The tensors that nodes may read, by their names in the model.
struct Scope<'a> {
    builder: Builder,
    storage: &'a mut Storage,
    initializers: FxHashMap<&'a str, &'a proto::Tensor>,
    defined: FxHashMap<&'a str, TensorId>,
}

impl<'a> Scope<'a> {
    fn resolve(&mut self, name: &'a str) -> Result<TensorId> {
        if let Some(&id) = self.defined.get(name) {
            return Ok(id);
        }
        let tensor = self.initializers.get(name).ok_or_else(|| {
            problem!("`{name}` is not an input, an initializer or the output of any node")
        })?;
        let data = self.storage.read(tensor);
        let data = data.map_err(|problem| problem.at(format_args!("initializer `{name}`")))?;
        let id = self.builder.constant(name, data)?.id;
        self.defined.insert(name, id);
        Ok(id)
    }

    /// Returns the stages that the node became.
    fn add_node(&mut self, proto: &'a proto::Node, opset: i64) -> Result<Vec<TensorId>> {
        let mut inputs = Vec::new();
        for name in &proto.input {
            let id = (!name.is_empty()).then(|| self.resolve(name)).transpose()?;
            inputs.push(id.map(|id| self.builder.value(id)));
        }
        let first_new = self.builder.graph.ids().len() as u32;
        let mut node = Node::new(&mut self.builder, self.storage, proto, opset, inputs);
        let results = operators::convert(&proto.op_type, &mut node)?;
        for (position, name) in proto.output.iter().enumerate().filter(|(_, n)| !n.is_empty()) {
            let result = results.get(position);
            let result = result.ok_or_else(|| problem!("output {position} is not supported"))?;
            let fresh = !self.initializers.contains_key(name.as_str());
            ensure!(
                fresh && self.defined.insert(name, result.id).is_none(),
                "its output `{name}` is also an input or an initializer"
            );
        }
        let graph = &self.builder.graph;
        let added = (first_new..graph.ids().len() as u32).map(TensorId);
        Ok(added.filter(|&id| graph[id].stage().is_some()).collect())
    }
}
