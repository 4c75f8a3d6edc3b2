//! A program as its file and the given inputs define it.

use std::path::{Path, PathBuf};

use raddle_import::{onnx, torch, xtc};
use raddle_ir::numerics::{store_exact_halves, widen_halves};
use raddle_ir::{Array, Bindings, Flag, Graph, TensorId, message};
use raddle_lang::diagnostic::Source as Text;

use crate::error::{Error, Result};
use crate::files;
use crate::inputs::{Given, agreed_sizes, check_type, dimensions_of};
use crate::machine::{Machine, Options, Precision};
use crate::random::RandomInputs;
use crate::stencil::Stencil;
use crate::steps::{Nodes, UserSteps, find_node, main_stage};

const MAX_DEFAULT_LEAST: i64 = 64;

pub enum Origin<'a> {
    File(&'a Path),
    Onnx(Vec<u8>),
    Decoded(&'a onnx::Model),
    Kernel(&'a str),
    Torch(&'a torch::Program),
}

impl Origin<'_> {
    pub fn onnx(self) -> Result<onnx::Model> {
        match self {
            Origin::File(path) => Ok(onnx::Model::open(path)?),
            Origin::Onnx(bytes) => Ok(onnx::Model::from_bytes(bytes)?),
            Origin::Decoded(model) => Ok(model.clone()),
            Origin::Kernel(_) | Origin::Torch(_) => Err(Error::usage("this is no ONNX model")),
        }
    }
}

#[derive(Default)]
pub struct Source {
    pub graph: Graph,
    pub nodes: Nodes,
    /// The schedule in the program's own file.
    pub steps: UserSteps,
    pub given: Given,
    /// The files of a model's external data.
    pub weights: Vec<PathBuf>,
    /// The inputs whose given values were built into the graph.
    pub fixed_inputs: Vec<TensorId>,
    /// Whether a run adds rows to a cache.
    pub has_cache: bool,
    /// The `const` arguments that were given no value. They are random, or inputs if exported.
    pub unbound_constants: Vec<String>,
    /// What the reader ignored or assumed.
    pub notes: Vec<String>,
    pub stencil: Option<Stencil>,
}

impl Source {
    pub fn read(origin: Origin, machine: &Machine) -> Result<Source> {
        let options = &machine.options;
        let extension = match origin {
            Origin::File(path) => {
                path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
            }
            Origin::Onnx(_) | Origin::Decoded(_) => "onnx".into(),
            Origin::Kernel(_) => "rad".into(),
            Origin::Torch(_) => String::new(),
        };
        if let Some(name) = options.dynamic_dimensions().next()
            && !matches!(&*extension, "rad" | "onnx")
        {
            return Err(Error::usage(format!(
                "only a .rad or .onnx program can have ranges; give `{name}` one size"
            )));
        }
        if !options.state.is_empty() && !matches!(&*extension, "rad" | "onnx") {
            return Err(Error::usage("only a .rad or .onnx program can have state"));
        }
        if options.entry.is_some() && extension != "mlir" {
            let entry = Flag::Bare("entry");
            return Err(Error::usage(message!("{} names a function of a .mlir file", entry)));
        }
        let mut source = match origin {
            Origin::File(path) => read_file(path, &extension, machine)?,
            Origin::Kernel(text) => read_kernel(Text::given("kernel", text)?, machine)?,
            Origin::Torch(program) => {
                let (inputs, is_for_gpu) = (options.inputs.clone(), machine.is_gpu());
                let bindings = Bindings { inputs, is_for_gpu, ..Bindings::default() };
                let (graph, nodes) =
                    program.import(&bindings).map_err(|cause| Error::refused(cause.message()))?;
                Source { graph, nodes, ..Source::default() }
            }
            _ => read_onnx(origin.onnx()?, machine)?,
        };
        source.graph.may_round_products = options.precision == Precision::Fast;
        source.graph.flushes_subnormals = options.flushes || options.precision == Precision::Fast;
        source.graph.is_for_gpu = machine.is_gpu();
        let has_tensor_cores = machine.target.gpu().is_some_and(|gpu| gpu.is_hopper());
        widen_halves(&mut source.graph, has_tensor_cores)?;
        for (input, value) in source.given_inputs() {
            check_type(input, value.dtype(), value.shape())?;
        }
        if !options.state.is_empty() || !options.keep_last.is_empty() {
            crate::state::apply(&mut source, options)?;
        }
        // A run that adds one position to a cache takes as long as its weights take to read.
        source.has_cache |= source.graph.states.iter().any(|own| own.appends.is_some());
        if source.has_cache && machine.target.widens_halves() {
            store_exact_halves(&mut source.graph)?;
        }
        Ok(source)
    }

    /// The graph's inputs in order, each with its value if one was given.
    pub fn inputs(&self) -> impl Iterator<Item = (TensorId, Option<&Array>)> {
        self.graph.inputs().iter().map(|&id| (id, self.given.values.get(&self.graph[id].label)))
    }

    fn given_inputs(&self) -> impl Iterator<Item = (&raddle_ir::Tensor, &Array)> {
        self.inputs().filter_map(|(id, value)| Some((&self.graph[id], value?)))
    }

    /// The only value that each input may have, if a shape was computed from it.
    pub fn fixed_values(&self) -> impl Iterator<Item = Option<Array>> {
        self.inputs().map(|(id, value)| value.filter(|_| self.fixed_inputs.contains(&id)).cloned())
    }

    /// The value of every input, which is random if it was given none. The given ones are moved
    /// out, and each is made only when it is asked for: a stencil's fields may fill the memory.
    pub fn take_values(&mut self, seed: u64) -> impl Iterator<Item = Result<Array>> {
        let (graph, given) = (&self.graph, &mut self.given.values);
        let random = RandomInputs::new(graph, seed);
        let inputs = graph.inputs().iter();
        inputs.map(move |&id| given.remove(&graph[id].label).map_or_else(|| random.value(id), Ok))
    }

    /// The size of each dynamic dimension in the given inputs, or else its typical one.
    pub fn sizes(&self) -> Result<Vec<i64>> {
        let given = self.given_inputs().flat_map(|(input, value)| {
            dimensions_of(input).map(|(axis, n)| (&*input.label, n, value.shape()[axis] as i64))
        });
        agreed_sizes(
            &self.graph.sizes,
            self.graph.sizes.iter().map(|size| size.typical).collect(),
            given,
        )
    }

    /// The name of a node's costliest stage.
    pub fn stage_of_node(&self, node: &str) -> Result<&str> {
        Ok(main_stage(&self.graph, find_node(&self.graph, &self.nodes, node)?))
    }

    /// Why the program at `path` cannot be laid on a grid, with the place if its text knows that.
    pub fn refuse_grid(&self, path: &Path, error: raddle_mesh::grid::Error) -> Error {
        let raddle_mesh::grid::Error { stage, message, help } = error;
        let placed = self.stencil.as_ref().and_then(|stencil| {
            let spans = stencil.graph(false).ok()?.spans;
            let span = spans.get(&stage).or(spans.get(&None))?;
            Some(stencil.text.error_at(span, &message, &help.clone().into()).into())
        });
        placed.unwrap_or_else(|| Error::refused(format!("{}: {message}; {help}", path.display())))
    }

    /// Of the files of the inputs, and then of the outputs.
    pub fn stems(&self) -> Result<Vec<String>> {
        let graph = &self.graph;
        let inputs = Vec::from_iter(graph.inputs().iter().map(|&id| graph[id].label.as_str()));
        let outputs = Vec::from_iter(graph.outputs().iter().map(|output| output.name.as_str()));
        Ok([files::distinct_stems(&inputs)?, files::distinct_stems(&outputs)?].concat())
    }

    /// The names of the arguments that were given no value.
    pub fn missing(&self) -> Vec<&str> {
        let inputs = self.inputs().filter(|(_, value)| value.is_none());
        let inputs = inputs.map(|(id, _)| &self.graph[id].label);
        inputs.chain(&self.unbound_constants).map(String::as_str).collect()
    }
}

fn read_file(path: &Path, extension: &str, machine: &Machine) -> Result<Source> {
    let options = &machine.options;
    let xtc_graph = |text| of_fixed_sizes(xtc::read_graph(&text)?, path, options);
    match extension {
        _ if let Some(problem) = path.to_str().and_then(|name| name.strip_prefix("xtc:")) => {
            xtc_graph(Text::new(problem, &xtc::problem(problem).map_err(Error::refused)?))
        }
        "onnx" => read_onnx(onnx::Model::open(path)?, machine),
        "rad" => read_kernel(Text::read(path)?, machine),
        "mlir" => {
            let stencil = Stencil::read(Text::read(path)?, options.entry.as_deref())?;
            let raddle_stencil::Imported { graph, notes, .. } = stencil.graph(false)?;
            Ok(Source { notes, stencil: Some(stencil), ..of_fixed_sizes(graph, path, options)? })
        }
        "yaml" | "yml" => xtc_graph(Text::read(path)?),
        _ => Err(Error::refused(format!(
            "{}: a program's name must end in .onnx, .rad, .mlir or .yaml",
            path.display()
        ))),
    }
}

fn bindings(options: &Options, given: &Given) -> Bindings {
    let (inputs, example) = (given.values.clone(), options.example.clone());
    let state = options.state.iter().map(|own| own.0.clone()).collect();
    let gives_new_rows = options.gives_new_rows;
    let mut bindings = Bindings { inputs, example, state, gives_new_rows, ..Bindings::default() };
    for (name, sizes) in options.dimensions.clone() {
        match [sizes.start(), sizes.end()].map(|&n| i64::try_from(n).unwrap_or(i64::MAX)) {
            [least, most] if least == most => bindings.dimensions.extend([(name, most)]),
            [least, most] => bindings.ranges.extend([(name, least..=most)]),
        }
    }
    bindings
}

fn read_onnx(model: onnx::Model, machine: &Machine) -> Result<Source> {
    let options = &machine.options;
    let stored = options.inputs_folder.as_deref().map(files::list).transpose()?.unwrap_or_default();
    let is_given = |name: &str| {
        options.inputs.contains_key(name) || stored.contains_key(&files::stems(&[name])[0])
    };
    let (given, weights) =
        (Given::gather(options, &model.input_names(is_given))?, model.weight_files());
    let bindings = Bindings { is_for_gpu: machine.is_gpu(), ..bindings(options, &given) };
    let onnx::Imported { graph, nodes, fixed_inputs, has_cache } = model.import(&bindings)?;
    Ok(Source { graph, nodes, given, weights, fixed_inputs, has_cache, ..Source::default() })
}

fn read_kernel(text: Text, machine: &Machine) -> Result<Source> {
    let options = &machine.options;
    let given = Given::gather(options, &raddle_lang::argument_names(&text)?)?;
    let mut bindings = bindings(options, &given);
    if !options.state.is_empty() {
        for name in raddle_lang::unbound_dimensions(&text, &bindings) {
            bindings.ranges.entry(name).or_insert(raddle_ir::ANY_SIZE);
        }
    }
    // An export for a GPU has fixed sizes.
    if let Some(most) = options.default_most.filter(|_| !machine.is_gpu()) {
        add_default_ranges(&text, &mut bindings, most);
    }
    raddle_lang::find_undeclared_ranges(&text, &mut bindings);
    let mut kernel = raddle_lang::read_kernel(&text, &bindings)?;
    let unbound_constants = std::mem::take(&mut kernel.unbound_constants);
    if let Some(first) = unbound_constants.first().filter(|_| options.default_most.is_none()) {
        let unbound = || Error::refused(format!("`{first}` is const, so give it when compiling"));
        let random = RandomInputs::new(&kernel.graph, options.seed.ok_or_else(unbound)?);
        for &id in kernel.graph.inputs() {
            if unbound_constants.contains(&kernel.graph[id].label) {
                bindings.inputs.insert(kernel.graph[id].label.clone(), random.value(id)?);
            }
        }
        kernel = raddle_lang::read_kernel(&text, &bindings)?;
    }
    let raddle_lang::Kernel { graph, schedule, .. } = kernel;
    let (nodes, steps) = (stages_as_nodes(&graph), UserSteps { schedule, text: Some(text) });
    Ok(Source { graph, nodes, steps, given, unbound_constants, ..Source::default() })
}

/// Gives each unbound dimension that has no range one up to `most`, from the least size that the
/// kernel allows: a window of three needs three elements.
fn add_default_ranges(text: &Text, bindings: &mut Bindings, most: i64) {
    let mut names = raddle_lang::unbound_dimensions(text, bindings);
    names.retain(|name| !bindings.ranges.contains_key(name));
    let leasts = Vec::from_iter(1..=MAX_DEFAULT_LEAST.min(most - 1));
    bindings.ranges.extend(names.iter().map(|name| (name.clone(), leasts.len() as i64..=most)));
    let can_search = !names.is_empty() && raddle_lang::read_kernel(text, bindings).is_ok();
    for name in names {
        let mut is_too_small = |&least: &i64| {
            bindings.ranges.insert(name.clone(), least..=most);
            raddle_lang::read_kernel(text, bindings).is_err()
        };
        let skipped = if can_search { leasts.partition_point(&mut is_too_small) } else { 0 };
        bindings.ranges.insert(name, leasts[skipped]..=most);
    }
}

fn of_fixed_sizes(graph: Graph, path: &Path, options: &Options) -> Result<Source> {
    if let Some(name) = options.dimensions.keys().next() {
        let path = path.display();
        return Err(Error::refused(format!("{path}: the sizes are fixed, so `{name}` names none")));
    }
    let names: Vec<_> = graph.inputs().iter().map(|&id| graph[id].label.clone()).collect();
    let (given, nodes) = (Given::gather(options, &names)?, stages_as_nodes(&graph));
    Ok(Source { graph, nodes, given, ..Source::default() })
}

fn stages_as_nodes(graph: &Graph) -> Nodes {
    let stages = graph.ids().filter(|&id| graph[id].stage().is_some());
    stages.map(|id| (graph[id].label.clone(), vec![id])).collect()
}
