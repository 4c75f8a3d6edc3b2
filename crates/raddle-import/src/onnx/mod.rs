//! Reads an ONNX model into a graph of plain, unfused stages.

mod builder;
mod expression;
mod functions;
mod inputs;
mod interface;
mod node;
mod operators;
mod order;
mod problem;
mod proto;
mod scope;
mod storage;
mod symbolic;
mod value;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use raddle_ir::{Bindings, Graph, TensorId};
use rustc_hash::FxHashMap;

use builder::Builder;
pub use interface::{Declared, Size};
pub use operators::operator_table;
use problem::{Problem, Result, ensure, problem};
use scope::Scope;
use storage::Storage;

/// The end is the newest that the operators were read in.
const OPSETS: RangeInclusive<i64> = 1..=29;
/// Before opset 7 these meant something else. Other old meanings need attributes, which are refused.
const CHANGED_AT_7: [&str; 7] =
    ["BatchNormalization", "Dropout", "GRU", "If", "LSTM", "PRelu", "RNN"];

#[derive(Debug, thiserror::Error)]
#[error("{}: {message}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub message: String,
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
#[derive(Clone)]
pub struct Model {
    path: PathBuf,
    storage: Storage,
    graph: proto::Graph,
    opset: i64,
}

impl Model {
    pub fn open(path: &Path) -> std::result::Result<Model, Error> {
        Model::named(path, Storage::open(path))
    }

    /// A model that has no file, and so no weights outside itself.
    pub fn from_bytes(bytes: Vec<u8>) -> std::result::Result<Model, Error> {
        Model::named(Path::new("model"), Storage::in_memory(bytes))
    }

    fn named(path: &Path, storage: Result<Storage>) -> std::result::Result<Model, Error> {
        let model = storage.and_then(|storage| Model::decode(path, storage));
        model.map_err(|Problem(message)| Error { path: path.to_owned(), message })
    }

    fn decode(path: &Path, storage: Storage) -> Result<Model> {
        let model = storage.decode()?;
        let incomplete =
            |part| problem!("this is not an ONNX model, or it is truncated (it has no {part})");
        let mut graph = model.graph.ok_or_else(|| incomplete("graph"))?;
        functions::inline(&mut graph, &model.functions)?;
        operators::check_all_supported(&graph.node)?;
        let highest = |sets: &[proto::OperatorSet]| {
            let standard = sets.iter().filter(|set| proto::is_standard_domain(&set.domain));
            standard.map(|set| set.version).max()
        };
        let of_functions =
            || model.functions.iter().filter_map(|own| highest(&own.opset_import)).max();
        let opset = highest(&model.opset_import)
            .or_else(of_functions)
            .ok_or_else(|| incomplete("opset"))?;
        ensure!(
            OPSETS.contains(&opset),
            "opset {opset} is not supported; export or convert the model to one from {} to {}",
            OPSETS.start(),
            OPSETS.end()
        );
        let changed =
            graph.node.iter().find(|node| opset < 7 && CHANGED_AT_7.contains(&&*node.op_type));
        if let Some(node) = changed {
            return Err(problem!(
                "{} needs opset 7 or later; convert the model from opset {opset}",
                node.op_type
            ));
        }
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
        let (storage, opset, nodes) = (&mut self.storage, self.opset, Vec::new());
        let mut scope = Scope { builder, storage, opset, initializers, defined, nodes };
        scope.add_nodes(&self.graph.node)?;
        for output in &self.graph.output {
            let id = scope.output(output).map_err(|problem| problem.at("an output"))?;
            scope.builder.graph.add_output(&output.name, id);
        }
        let fixed_inputs = scope.builder.fixed_inputs();
        Ok(Imported { graph: scope.builder.graph, nodes: scope.nodes, fixed_inputs })
    }
}
