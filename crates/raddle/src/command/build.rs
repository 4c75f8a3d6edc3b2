//! `raddle build`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use raddle_driver::{Error, Machine, Options, Origin, Pipeline, Progress, Result, Stencil, files};
use raddle_export::{self as export, Interface, Weights, mpi::Distributed};
use raddle_ir::Size;
use raddle_mesh::grid::{Grid, halos::Cuts};
use raddle_module::Module;
use raddle_schedule::Nest;
use raddle_toolchain::Build;

use super::arguments::Export;
use super::console;
use super::shared::{tell_notes, warn};

const MAX_NAME_LENGTH: usize = 64;
/// The largest sizes that are tried in turn for dimensions with no range, each with the largest
/// workspace that it may cost. The last is taken at any cost.
const DEFAULT_LIMITS: [(i64, usize); 11] = [
    (1 << 24, 1 << 20),
    (1 << 20, 1 << 20),
    (1 << 16, 64 << 20),
    (1 << 14, 64 << 20),
    (1 << 12, 64 << 20),
    (1 << 10, 256 << 20),
    (1 << 8, 1 << 30),
    (1 << 6, 1 << 30),
    (1 << 4, 1 << 30),
    (1 << 2, 1 << 30),
    (1 << 1, usize::MAX),
];

const LEAST_TELLING_LIMIT: i64 = 1 << 8;

pub fn build(arguments: &Export) -> Result<()> {
    let Export { shared, output: folder, name, .. } = arguments;
    let (options, name) =
        (shared.options_for_source()?, chosen_name(name.as_deref(), &shared.program)?);
    let (pipeline, nest, module) = compile(&shared.program, &options)?;
    tell_notes(&pipeline.source);
    nest.warnings.iter().for_each(warn(&pipeline));
    if pipeline.machine.is_gpu() && !(module.sizes.ranges.is_empty() && module.states.is_empty()) {
        let reason = "an export for a GPU has fixed sizes and no state";
        return Err(Error::refused(format!(
            "{reason}; give each dimension one size, or use the library"
        )));
    }
    let interface = interface(&name, &pipeline, &nest, &module)?;
    let sources = export::sources(&interface, &module, &pipeline.machine.target);
    let names = sources.iter().map(|each| each.0.clone()).chain([format!("{name}.weights")]);
    let protected = shared.protected(&pipeline.source);
    for path in names.clone().map(|name| folder.join(name)) {
        files::require_other(&path, &protected).and_then(|()| require_own(&path))?;
    }
    let weights = console::with_progress(|progress| pack(&pipeline, nest, &module, progress))?;

    files::write_together(folder, names, |position, mut file| match sources.get(position) {
        Some((_, text)) => file.write_all(text.as_bytes()),
        None => weights.write(file),
    })?;
    for constant in &pipeline.source.unbound_constants {
        console::tell(format_args!(
            "warning: `{constant}` was given no value, so each run takes it as an input"
        ));
    }
    for Size { name, least, most, .. } in &interface.sizes {
        console::print(format_args!("{name}: an argument, from {least} to {most}"))?;
    }
    let workspace = export::workspace_bytes(&module)
        .map_or("that follows the sizes".to_owned(), |own| {
            format!("of {} KiB", own.div_ceil(1 << 10))
        });
    console::print(format_args!(
        "wrote {} for {}, with a workspace {workspace}; `make` builds it",
        folder.join(format!("{name}.h")).display(),
        pipeline.machine.target.name()
    ))
}

/// With `--mpi`.
pub fn distributed(arguments: &Export) -> Result<()> {
    let Export { shared, output: folder, .. } = arguments;
    require_grid_program(&shared.program)?;
    if shared.gives_inputs() && Stencil::is_named(&shared.program) {
        return Err(Error::usage("a stencil for MPI takes all its inputs when it runs"));
    }
    // With a default range, an unbound dimension is refused by name, and an unbound constant is an input.
    let options =
        Options { default_most: Some(LEAST_TELLING_LIMIT), ..shared.options_for_source()? };
    let pipeline = shared.open(options)?;
    let Pipeline { source, machine } = &pipeline;
    if machine.is_gpu() || !source.graph.states.is_empty() {
        return Err(Error::usage("--mpi goes with a processor's target only, and with no state"));
    }
    let refuse = |error| source.refuse_grid(&shared.program, error);
    let (_, mut nest) = pipeline.schedule()?;
    nest.warnings.iter().for_each(warn(&pipeline));
    let cuts = Grid::new(&nest).and_then(|grid| Cuts::of(&grid)).map_err(refuse)?;
    nest.shares = cuts.shares.clone();
    nest.kernels.iter_mut().for_each(|kernel| kernel.is_setup = false);
    let module = &machine.generate(&nest).map_err(|refusal| source.steps.refuse(&refusal))?;
    let program = Distributed { graph: &nest.graph, cuts: &cuts, module, stems: &source.stems()? };
    write_sources(folder, &program.sources(&machine.target).map_err(refuse)?)?;
    console::print(format_args!(
        "wrote {} for {}; `make` builds it, and `mpirun -n RANKS ./run IN_DIR OUT_DIR` runs it",
        folder.join("run.c").display(),
        machine.target.name()
    ))
}

pub fn require_grid_program(path: &Path) -> Result<()> {
    let is_kernel = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("rad"));
    let refusal = || Error::usage("only a .mlir stencil or a .rad kernel can be laid on a grid");
    (is_kernel || Stencil::is_named(path)).then_some(()).ok_or_else(refusal)
}

/// Writes texts that each have raddle's mark in their first line.
pub fn write_sources<N: AsRef<str>>(folder: &Path, sources: &[(N, String)]) -> Result<()> {
    let names = || sources.iter().map(|each| each.0.as_ref().to_owned());
    names().try_for_each(|name| require_own(&folder.join(name)))?;
    files::write_together(folder, names(), |n, mut file| file.write_all(sources[n].1.as_bytes()))
}

/// The start of every exported name.
fn chosen_name(given: Option<&str>, program: &Path) -> Result<String> {
    let is_usable = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name == export::identifier(name)
            && name.len() <= MAX_NAME_LENGTH
            && !name.to_ascii_lowercase().starts_with("raddle")
    };
    let Some(name) = given else {
        let stem = export::identifier(&program.file_stem().unwrap_or_default().to_string_lossy());
        let names = [stem.clone(), format!("model_{stem}")];
        return Ok(names.into_iter().find(|each| is_usable(each)).unwrap_or("model".into()));
    };
    is_usable(name).then(|| name.to_owned()).ok_or_else(|| {
        Error::usage(format!(
            "--name takes up to {MAX_NAME_LENGTH} letters, digits and single underscores, starting \
             with a letter and not with `raddle`; `{name}` is not such a name"
        ))
    })
}

fn compile(program: &Path, options: &Options) -> Result<(Pipeline, Nest, Module)> {
    let is_kernel = program.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("rad"));
    let mut outcome = None;
    for (most, allowed) in DEFAULT_LIMITS {
        let limited = Options { default_most: Some(most), ..options.clone() };
        let mut has_default = is_kernel;
        let compiled = raddle_tune::open(Origin::File(program), limited).and_then(|pipeline| {
            let sizes = &pipeline.source.graph.sizes;
            has_default = sizes.iter().any(|size| !options.dimensions.contains_key(&size.name));
            pipeline.generate().map(|(_, nest, module)| (pipeline, nest, module))
        });
        let fits = |(_, _, module): &(_, _, _)| export::workspace_bytes(module) <= Some(allowed);
        if !has_default || compiled.as_ref().is_ok_and(fits) {
            return compiled;
        }
        // A refusal may be the limit's fault, if that is large. A tiny one causes faults of its own.
        if compiled.is_ok() || most >= LEAST_TELLING_LIMIT {
            outcome = Some(compiled);
        }
    }
    outcome.expect("there are limits to try")
}

fn interface(name: &str, pipeline: &Pipeline, nest: &Nest, module: &Module) -> Result<Interface> {
    let (source, graph) = (&pipeline.source, &pipeline.source.graph);
    if let Some(size) = graph.size_stages().next() {
        return Err(Error::refused(format!(
            "`{}` is a size that is computed from data, which an exported program cannot have; use `run` or a library",
            graph[size].label
        )));
    }
    let mut interface = Interface::new(name, module, &nest.graph, source.stems()?);
    interface.inputs.iter_mut().zip(source.fixed_values()).for_each(|(port, own)| port.fixed = own);
    Ok(interface)
}

/// Refuses to replace a file that someone else wrote, such as a project's own Makefile.
fn require_own(path: &Path) -> Result<()> {
    if !path.exists() || (path.is_file() && File::open(path).is_ok_and(export::is_own)) {
        return Ok(());
    }
    Err(Error::refused(format!(
        "{}: raddle did not write this file, and so keeps it; choose another --output",
        path.display()
    )))
}

fn pack<'a>(
    pipeline: &Pipeline,
    mut nest: Nest,
    module: &'a Module,
    progress: Progress,
) -> Result<Weights<'a>> {
    if module.setup.is_empty() {
        return Ok(Weights::unpacked(module));
    }
    let host =
        Machine::new(Options { threads: Some(pipeline.machine.threads), ..Options::default() })?;
    nest.kernels.retain(|kernel| kernel.is_setup);
    let setup = host.generate(&nest).map_err(|refusal| pipeline.source.steps.refuse(&refusal))?;
    let here =
        |build: Option<&Build>| Ok(Weights::pack(module, setup.clone(), build, host.threads)?);
    host.load_as(&setup, progress, here, |_| unreachable!("the host runs its own code"))
}
