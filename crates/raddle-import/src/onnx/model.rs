//! A decoded model, and its conversion to a graph.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use raddle_ir::{ANY_SIZE, Axis, Bindings, Graph, Size, SizeSource, TensorId};
use raddle_ops::{ensure, error};
use rustc_hash::FxHashMap;

use super::error::{Error, Place, Problems, within};
use super::inputs::Freedom;
use super::interface::{self, Interface, interface};
use super::scope::{Item, Scope};
use super::storage::{NewFile, Storage};
use super::{functions, inputs, operators, proto};
use crate::growth::{GROWTH_STEP, MAX_GROWTH, leaves_room};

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
    /// Whether an operator writes new rows into a cache.
    pub has_cache: bool,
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

/// A dimension that state has left open, and the one size that the model allows it, as for a head's.
fn only_size(Problems(all): &Problems, bindings: &Bindings) -> Option<(String, i64)> {
    let raddle_ops::Error::NeedsFixedSize { size, only } = &all.first()?.kind else { return None };
    let is_open = !bindings.state.is_empty() && !bindings.ranges.contains_key(&size.to_string());
    Some((size.to_string(), only.filter(|_| is_open)?))
}

/// The tensors that an input consists of.
fn parts(input: &proto::ValueInfo, is_given: impl Fn(&str) -> bool) -> Vec<proto::ValueInfo> {
    if !input.is_sequence() {
        return vec![input.clone()];
    }
    let names = (0..).map(|position| format!("{}.{position}", input.name));
    names
        .take_while(|name| is_given(name))
        .map(|name| proto::ValueInfo { name, ..input.clone() })
        .collect()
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
    /// A sequence has one for each element that `is_given`.
    pub fn input_names(&self, is_given: impl Fn(&str) -> bool) -> Vec<String> {
        self.graph
            .input
            .iter()
            .flat_map(|input| parts(input, &is_given))
            .map(|own| own.name)
            .collect()
    }

    /// An output that declares no shape gets the one that it has at any size, if that can be found.
    pub fn interface(self) -> Interface {
        let mut interface = self.interface.clone();
        if interface
            .outputs
            .iter()
            .all(|own| own.shape.is_some() || own.classes.is_some() || own.is_sequence)
        {
            return interface;
        }
        let inputs = interface.inputs.iter().filter(|own| !own.has_default);
        let sizes = Vec::from_iter(inputs.flat_map(|own| own.shape.iter().flatten()).cloned());
        let ranges = sizes.iter().filter_map(|own| Some((own.name()?.clone(), ANY_SIZE))).collect();
        let Ok(Imported { graph, .. }) = self.import(&Bindings { ranges, ..Bindings::default() })
        else {
            return interface;
        };
        for declared in &mut interface.outputs {
            let Some(found) = graph.outputs().iter().find(|own| own.name == declared.name) else {
                continue;
            };
            let size = |axis: &Axis| match sizes
                .iter()
                .find(|own| own.name() == Some(&axis.extent.to_string()))
            {
                _ if !axis.extent.is_dynamic() => interface::Size::Fixed(axis.size()),
                own => own.cloned().unwrap_or(interface::Size::Unnamed(axis.extent.to_string())),
            };
            declared
                .shape
                .get_or_insert_with(|| graph[found.tensor].axes.iter().map(size).collect());
        }
        interface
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
        let mut freedom =
            Freedom { growth: MAX_GROWTH, fixed: BTreeSet::new(), computes_sizes: true };
        let has_open_inputs = bindings.example.is_some()
            || !bindings.state.is_empty()
            || bindings.ranges.values().any(|own| *own == ANY_SIZE);
        loop {
            let mut suspects = Vec::new();
            let outcome = self.convert(bindings, &freedom, &mut suspects);
            let is_too_large = match &outcome {
                Ok(imported) => !leaves_room(&imported.graph),
                Err(problems) => {
                    (!suspects.is_empty() || has_open_inputs)
                        && problems.0.iter().any(|own| own.kind.is_limit())
                }
            };
            let is_open = |size: &&Size| {
                bindings.example.is_some() && size.source == SizeSource::Caller && !size.is_declared
            };
            if is_too_large && freedom.growth > GROWTH_STEP {
                freedom.growth /= GROWTH_STEP;
            } else if let Ok(imported) = outcome {
                return Ok(imported);
            } else if let Some(only) =
                outcome.as_ref().err().and_then(|own| only_size(own, bindings))
            {
                let mut bindings = bindings.clone();
                bindings.dimensions.extend([only]);
                return self.import(&bindings);
            } else if let Some(size) = suspects.iter().filter(is_open).max_by_key(|own| own.typical)
            {
                tracing::info!(
                    "`{}` keeps its size: {:?}",
                    size.name,
                    outcome.err().map(|own| own.0)
                );
                (_, freedom.growth) = (freedom.fixed.insert(size.name.clone()), MAX_GROWTH);
            } else if freedom.computes_sizes && suspects.iter().any(|own| own.stage().is_some()) {
                tracing::info!("no size is computed: {:?}", outcome.err().map(|own| own.0));
                (freedom.computes_sizes, freedom.growth) = (false, MAX_GROWTH);
            } else {
                return outcome.map_err(|Problems(problems)| Error { path: self.path, problems });
            }
        }
    }

    /// After a failure, `suspects` has the sizes with no declared range that may be its cause.
    fn convert(
        &mut self,
        bindings: &Bindings,
        freedom: &Freedom,
        suspects: &mut Vec<Size>,
    ) -> Result<Imported, Problems> {
        let initializers: FxHashMap<_, _> =
            self.graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        let is_given = |name: &str| bindings.inputs.contains_key(name);
        let is_variable = |input: &&proto::ValueInfo| {
            is_given(&input.name) || !initializers.contains_key(&*input.name)
        };
        let present = |input: &proto::ValueInfo| {
            Vec::from_iter(
                parts(input, is_given)
                    .into_iter()
                    .filter(|own| is_given(&own.name) || !own.is_optional()),
            )
        };
        let declared = Vec::from_iter(
            self.graph.input.iter().filter(is_variable).map(|own| (own, present(own))),
        );
        let variables = Vec::from_iter(declared.iter().flat_map(|own| &own.1));
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let builder =
            inputs::start(Graph::new(raddle_ir::identifier(&stem)), &variables, bindings, freedom)?;
        let mut defined = FxHashMap::default();
        let mut ids = builder.graph.inputs().iter().copied();
        for (input, parts) in &declared {
            let item = match Vec::from_iter(ids.by_ref().take(parts.len())) {
                none if none.is_empty() && input.is_optional() => Item::Nothing,
                all if input.is_sequence() => Item::Sequence(all),
                one => Item::Tensor(one[0]),
            };
            let name = input.name.as_str();
            ensure!(defined.insert(name, item).is_none(), "two inputs are named `{name}`");
        }

        let (storage, opset, nodes) = (&mut self.storage, self.opset, Vec::new());
        let mut scope = Scope {
            builder,
            storage,
            opset,
            initializers,
            defined,
            nodes,
            converted: 0,
            suspects: None,
        };
        let added = scope.add_nodes(&self.graph.node);
        *suspects = scope.suspects.take().unwrap_or_default();
        added?;
        for output in &self.graph.output {
            let place = |problems| within(Place::Output(output.name.clone()), problems);
            scope.add_output(output, bindings.gives_new_rows).map_err(place)?;
        }
        let fixed_inputs = scope.builder.fixed_inputs();
        let has_cache = !scope.builder.new_rows.is_empty();
        Ok(Imported { graph: scope.builder.graph, nodes: scope.nodes, fixed_inputs, has_cache })
    }
}
