//! A decoded model, and its conversion to a graph.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use raddle_ir::{Bindings, Graph, TensorId};
use raddle_ops::{Builder, ensure, error};
use rustc_hash::FxHashMap;

use super::error::{Error, Place, Problems, within};
use super::interface::{Interface, interface};
use super::scope::{Item, Scope};
use super::storage::{NewFile, Storage};
use super::{functions, inputs, operators, proto};

/// The end is the newest that the operators were read in.
const OPSETS: RangeInclusive<i64> = 1..=29;
/// ONNX's number for that type of element.
const TEXT: i32 = 8;
/// Before opset 7 these meant something else. Other old meanings need attributes, which are refused.
const CHANGED_AT_7: [&str; 7] =
    ["BatchNormalization", "Dropout", "GRU", "If", "LSTM", "PRelu", "RNN"];

#[derive(Clone, Debug)]
pub struct Imported {
    pub graph: Graph,
    /// The name of each node that is computed at run time, and its stages.
    pub nodes: Vec<(String, Vec<TensorId>)>,
    /// The inputs whose given values were built into the graph, because a shape depends on them.
    pub fixed_inputs: Vec<TensorId>,
}

/// A decoded model whose dimensions are not yet bound.
#[derive(Clone)]
pub struct Model {
    path: PathBuf,
    storage: Storage,
    graph: proto::Graph,
    opset: i64,
    interface: Interface,
}

impl Model {
    pub fn open(path: &Path) -> Result<Model, Error> {
        Model::named(path, Storage::open(path))
    }

    /// A model that has no file, and so no weights outside itself.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Model, Error> {
        Model::named(Path::new("model"), Storage::in_memory(bytes))
    }

    fn named(path: &Path, storage: raddle_ops::Result<Storage>) -> Result<Model, Error> {
        let model = storage.and_then(|storage| Model::decode(path, storage));
        model.map_err(|kind| Error { path: path.to_owned(), problems: Problems::from(kind).0 })
    }

    fn decode(path: &Path, storage: Storage) -> raddle_ops::Result<Model> {
        let mut model = storage.decode()?;
        let incomplete =
            |part| error!("this is not an ONNX model, or it is truncated (it has no {part})");
        let mut graph = model.graph.take().ok_or_else(|| incomplete("graph"))?;
        functions::inline(&mut graph, &model.functions)?;
        operators::check_all_supported(&graph)?;
        let highest = |sets: &[proto::OperatorSet]| {
            let standard = sets.iter().filter(|set| proto::is_standard_domain(&set.domain));
            standard.map(|set| set.version).max()
        };
        let of_functions =
            || model.functions.iter().filter_map(|own| highest(&own.opset_import)).max();
        let opset = highest(&model.opset_import).or_else(of_functions);
        let is_foreign = !model.opset_import.is_empty()
            && graph.node.iter().all(|own| !proto::is_standard_domain(&own.domain));
        let opset = opset.or(is_foreign.then_some(*OPSETS.end()));
        let (opset, (oldest, newest)) =
            (opset.ok_or_else(|| incomplete("opset"))?, OPSETS.into_inner());
        ensure!(
            OPSETS.contains(&opset),
            Unsupported,
            "opset {opset} is not supported; export or convert the model to one from {oldest} to {newest}"
        );
        for proto::Node { op_type, .. } in &graph.node {
            let is_old = opset < 7 && CHANGED_AT_7.contains(&&**op_type);
            let advice = "needs opset 7 or later; convert the model from opset";
            ensure!(!is_old, Unsupported, "{op_type} {advice} {opset}");
        }
        let is_dense = graph.sparse_initializer.is_empty();
        ensure!(is_dense, Unsupported, "sparse initializers are not supported");
        ensure!(!graph.output.is_empty(), "the model has no outputs");
        let interface = interface(&model, &graph);
        if let Some(own) =
            interface.outputs.iter().find(|own| own.element_type == TEXT && own.classes.is_none())
        {
            return Err(error!(
                Unsupported,
                "the output `{}` is text, and no classifier's label", own.name
            ));
        }
        Ok(Model { path: path.to_owned(), storage, graph, opset, interface })
    }

    /// The names of the inputs. One that has an initializer may be left out, and is then constant.
    pub fn input_names(&self) -> Vec<String> {
        self.graph.input.iter().map(|input| input.name.clone()).collect()
    }

    pub fn interface(&self) -> Interface {
        self.interface.clone()
    }

    /// The files that hold its external data.
    pub fn weight_files(&self) -> Vec<PathBuf> {
        self.graph.locations().into_iter().map(|name| self.path.with_file_name(name)).collect()
    }

    /// A model that no change to this one's files can reach.
    pub fn detached(self, new_file: NewFile) -> Result<Model, Error> {
        Model::named(&self.path, self.storage.copied(&self.graph, new_file))
    }

    pub fn import(mut self, bindings: &Bindings) -> Result<Imported, Error> {
        self.convert(bindings).map_err(|Problems(problems)| Error { path: self.path, problems })
    }

    fn convert(&mut self, bindings: &Bindings) -> Result<Imported, Problems> {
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
            ensure!(
                defined.insert(name, Item::Tensor(id)).is_none(),
                "two inputs are named `{name}`"
            );
        }

        let builder = Builder::new(graph, given, bindings.is_for_gpu);
        let (storage, opset, nodes) = (&mut self.storage, self.opset, Vec::new());
        let mut scope =
            Scope { builder, storage, opset, initializers, defined, nodes, converted: 0 };
        scope.add_nodes(&self.graph.node)?;
        for output in &self.graph.output {
            let place = |problems| within(Place::Output(output.name.clone()), problems);
            let id = scope.output(output).map_err(place)?;
            scope.builder.graph.add_output(&output.name, id);
        }
        let fixed_inputs = scope.builder.fixed_inputs();
        Ok(Imported { graph: scope.builder.graph, nodes: scope.nodes, fixed_inputs })
    }
}
