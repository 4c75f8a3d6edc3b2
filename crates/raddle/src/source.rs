//! A program as its file and the given inputs define it.

use std::path::{Path, PathBuf};

use raddle_import::onnx;
use raddle_import::xtc;
use raddle_ir::Bindings;
use raddle_ir::numerics::widen_halves;
use raddle_ir::{Array, Graph, TensorId};
use raddle_lang::diagnostic::Source as Text;

use crate::Options;
use crate::error::{Error, Result};
use crate::inputs::{Given, check_type, sizes_in};
use crate::random::RandomInputs;
use crate::stencil::Stencil;
use crate::steps::UserSteps;

const MAX_DEFAULT_LEAST: i64 = 64;

#[allow(missing_docs)]
pub enum Origin<'a> {
    File(&'a Path),
    Onnx(Vec<u8>),
    Decoded(&'a onnx::Model),
    Kernel(&'a str),
}

#[derive(Default)]
pub struct Source {
    pub graph: Graph,
    /// What `--node` can name, and the stages of each.
    pub nodes: Vec<(String, Vec<TensorId>)>,
    /// The schedule in the program's own file.
    pub steps: UserSteps,
    pub given: Given,
    /// The files of a model's external data.
    pub weights: Vec<PathBuf>,
    /// The inputs whose given values were built into the graph.
    pub fixed_inputs: Vec<TensorId>,
    /// The `const` arguments that were given no value. They are random, or inputs if exported.
    pub unbound_constants: Vec<String>,
    /// What the reader ignored or assumed.
    pub notes: Vec<String>,
    /// The text of a stencil, which is tuned as a whole.
    pub stencil: Option<String>,
}

impl Source {
    pub fn read(origin: Origin, options: &Options) -> Result<Source> {
        let extension = match origin {
            Origin::File(path) => {
                path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
            }
            Origin::Onnx(_) | Origin::Decoded(_) => "onnx".into(),
            Origin::Kernel(_) => "rad".into(),
        };
        if let Some(name) = options.ranges.keys().next()
            && (!matches!(&*extension, "rad" | "onnx") || options.chosen_target()?.gpu().is_some())
        {
            return Err(Error::usage(format!(
                "only a .rad or .onnx program on a processor can have ranges; give `{name}` one size"
            )));
        }
        if options.entry.is_some() && extension != "mlir" {
            return Err(Error::usage("--entry names a function of a .mlir file"));
        }
        let mut source = match origin {
            Origin::File(path) => read_file(path, &extension, options)?,
            Origin::Onnx(bytes) => {
                read_onnx(onnx::Model::from_bytes(bytes).map_err(Error::refused)?, options)?
            }
            Origin::Decoded(model) => read_onnx(model.clone(), options)?,
            Origin::Kernel(text) => {
                read_kernel(Text::given("kernel", text).map_err(Error::refused)?, options)?
            }
        };
        let has_tensor_cores = options.chosen_target()?.gpu().is_some();
        widen_halves(&mut source.graph, has_tensor_cores).map_err(Error::refused)?;
        for (id, value) in source.inputs() {
            value.map_or(Ok(()), |value| {
                check_type(&source.graph[id], value.dtype(), value.shape())
            })?;
        }
        Ok(source)
    }

    /// The graph's inputs in order, each with its value if one was given.
    pub fn inputs(&self) -> impl Iterator<Item = (TensorId, Option<&Array>)> {
        self.graph.inputs().iter().map(|&id| (id, self.given.values.get(&self.graph[id].label)))
    }

    /// The size of each open dimension in the given inputs, or else its largest.
    pub fn sizes(&self) -> Result<Vec<i64>> {
        let mut found: Vec<Option<(i64, &str)>> = vec![None; self.graph.sizes.len()];
        for (input, value) in
            self.inputs().filter_map(|(id, value)| Some((&self.graph[id], value?)))
        {
            for (position, size) in sizes_in(input, value) {
                let (first, origin) = *found[position].get_or_insert((size, &input.label));
                if first != size {
                    return Err(Error::input(format!(
                        "dimension `{}` is {first} in input `{origin}`, but {size} in input `{}`",
                        self.graph.sizes[position].name, input.label
                    )));
                }
            }
        }
        Ok(found
            .iter()
            .zip(&self.graph.sizes)
            .map(|(own, size)| own.map_or(size.most, |own| own.0))
            .collect())
    }

    /// The names of the arguments that were given no value.
    pub fn missing(&self) -> Vec<&str> {
        let inputs = self.inputs().filter(|(_, value)| value.is_none());
        let inputs = inputs.map(|(id, _)| &self.graph[id].label);
        inputs.chain(&self.unbound_constants).map(String::as_str).collect()
    }
}

fn read_file(path: &Path, extension: &str, options: &Options) -> Result<Source> {
    let text = || Text::read(path).map_err(Error::refused);
    let xtc_graph =
        |text| of_fixed_sizes(xtc::read_graph(&text).map_err(Error::refused)?, path, options);
    match extension {
        _ if let Some(problem) = path.to_str().and_then(|name| name.strip_prefix("xtc:")) => {
            xtc_graph(Text::new(problem, &xtc::problem(problem).map_err(Error::refused)?))
        }
        "onnx" => read_onnx(onnx::Model::open(path).map_err(Error::refused)?, options),
        "rad" => read_kernel(text()?, options),
        "mlir" => read_stencil(path, options),
        "yaml" | "yml" => xtc_graph(text()?),
        _ => Err(Error::refused(format!(
            "{}: a program's name must end in .onnx, .rad, .mlir or .yaml",
            path.display()
        ))),
    }
}

fn read_stencil(path: &Path, options: &Options) -> Result<Source> {
    // The blocks of a GPU's kernel cannot wait for each other, so there each step has its own.
    let (stencil, gpu) = (Stencil::read(path, options)?, options.chosen_target()?.gpu().is_some());
    let raddle_stencil::Imported { graph, notes } =
        if gpu { stencil.unrolled_graph() } else { stencil.graph() }?;
    Ok(Source {
        notes,
        stencil: Some(stencil.text().to_owned()),
        ..of_fixed_sizes(graph, path, options)?
    })
}

fn bindings(options: &Options, given: &Given) -> Bindings {
    let (dimensions, ranges) = (options.dimensions.clone(), options.ranges.clone());
    Bindings { dimensions, ranges, inputs: given.values.clone() }
}

fn read_onnx(model: onnx::Model, options: &Options) -> Result<Source> {
    let (given, weights) = (Given::gather(options, &model.input_names())?, model.weight_files());
    let onnx::Imported { graph, nodes, fixed_inputs } =
        model.import(&bindings(options, &given)).map_err(Error::refused)?;
    Ok(Source { graph, nodes, given, weights, fixed_inputs, ..Source::default() })
}

fn read_kernel(text: Text, options: &Options) -> Result<Source> {
    let given =
        Given::gather(options, &raddle_lang::argument_names(&text).map_err(Error::refused)?)?;
    let mut bindings = bindings(options, &given);
    // A GPU's kernels have fixed sizes.
    let is_for_processor = options.chosen_target()?.gpu().is_none();
    if let Some(most) = options.default_most.filter(|_| is_for_processor) {
        add_default_ranges(&text, &mut bindings, most);
    }
    let mut kernel = raddle_lang::read_kernel(&text, &bindings).map_err(Error::refused)?;
    let unbound_constants = std::mem::take(&mut kernel.unbound_constants);
    if let Some(first) = unbound_constants.first().filter(|_| options.default_most.is_none()) {
        let unbound = || Error::refused(format!("`{first}` is const, so give it when compiling"));
        let random = RandomInputs::new(&kernel.graph, options.seed.ok_or_else(unbound)?);
        for &id in kernel.graph.inputs() {
            if unbound_constants.contains(&kernel.graph[id].label) {
                bindings.inputs.insert(kernel.graph[id].label.clone(), random.value(id)?);
            }
        }
        kernel = raddle_lang::read_kernel(&text, &bindings).map_err(Error::refused)?;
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

fn stages_as_nodes(graph: &Graph) -> Vec<(String, Vec<TensorId>)> {
    let stages = graph.ids().filter(|&id| graph[id].stage().is_some());
    stages.map(|id| (graph[id].label.clone(), vec![id])).collect()
}
