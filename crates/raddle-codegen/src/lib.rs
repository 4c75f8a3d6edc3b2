//! From a verified nest to source: lowering makes every decision, and an emitter spells the result.

mod emit;
mod gpu;
mod low;
mod lower;
mod mid;
mod strides;

use std::fmt::Write;
use std::hash::Hash;

use indexmap::IndexSet;
use raddle_ir::{Definition, Graph, Index, Tensor, TensorId};
use raddle_module::gpu::{Launch, Repeat};
use raddle_module::{Buffer, Call, Compiler, IndexCheck, Module, Sizes, Source};
use raddle_schedule::nest::Kernel;
use raddle_schedule::{Nest, Refusal, Uses};
use raddle_target::{Isa, Target};
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use emit::x86;
pub use emit::x86::{disassemble, prepare};
use low::Function;
use lower::Trace;
use strides::Strides;

pub fn has_builtin_compiler(target: &Target) -> bool {
    matches!(target.isa, Isa::Avx2 | Isa::Avx512)
}

pub fn generate(nest: &Nest, target: &Target, compiler: Compiler) -> Result<Module, Refusal> {
    if compiler == Compiler::Builtin {
        assert!(has_builtin_compiler(target));
        let (machine_code, callees) = for_processor(nest, target, |own| x86::kernel(own, target))?;
        return Ok(Module { machine_code, ..assemble(nest, callees) });
    }
    let source = |own: &Function| Source { text: emit::kernel(own, nest.graph.flushes_subnormals) };
    let Some(gpu) = target.gpu() else {
        let (sources, callees) = for_processor(nest, target, source)?;
        return Ok(Module {
            prelude: emit::c::prelude(target),
            sources,
            ..assemble(nest, callees)
        });
    };
    let kernels = each_kernel(nest, |kernel| gpu::lower(nest, kernel, gpu))?;
    let prelude = emit::cuda::prelude(kernels.iter().flat_map(|own| &own.functions));
    let mut sources = IndexSet::new();
    let callee = |gpu::Launches { functions, arguments, repeat }| {
        let checks = functions.iter().flat_map(|own| own.checks.clone()).collect();
        let launch = |own: Function| Launch {
            source: sources.insert_full(source(&own)).0,
            ..own.threads.expect("it is for a GPU").launch
        };
        let launches = Vec::from_iter(functions.into_iter().map(launch));
        Callee { source: launches[0].source, arguments, checks, launches, repeat, scratch: vec![] }
    };
    let module = assemble(nest, kernels.into_iter().map(callee).collect());
    Ok(Module { prelude, sources: sources.into_iter().collect(), ..module })
}

/// What a kernel's call needs to know of it.
struct Callee {
    source: usize,
    arguments: Vec<TensorId>,
    scratch: Vec<Index>,
    checks: Vec<IndexCheck>,
    launches: Vec<Launch>,
    repeat: Option<Repeat>,
}

fn blamed(nest: &Nest, kernel: &Kernel, refusal: Refusal) -> Refusal {
    let message = format!("cannot generate the kernel `{}`", nest.graph[kernel.root].name);
    if refusal.step.is_some() { refusal } else { Refusal { message, ..refusal } }
}

fn each_kernel<T: Send>(
    nest: &Nest,
    work: impl Fn(&Kernel) -> Result<T, Refusal> + Sync,
) -> Result<Vec<T>, Refusal> {
    let work = |kernel| work(kernel).map_err(|refusal| blamed(nest, kernel, refusal));
    // Collected whole, so that the first refusal is the same on every run.
    nest.kernels.par_iter().with_max_len(1).map(work).collect::<Vec<_>>().into_iter().collect()
}

/// The distinct results of `emit`. Kernels that are alike in Mid go on from there as one.
fn for_processor<T: Eq + Hash + Send>(
    nest: &Nest,
    target: &Target,
    emit: impl Fn(&Function) -> T + Sync,
) -> Result<(Vec<T>, Vec<Callee>), Refusal> {
    let (mut distinct, mut first_users) = (IndexSet::<_, FxBuildHasher>::default(), Vec::new());
    let all = each_kernel(nest, |kernel| lower::to_mid(nest, kernel, target, &mut |_, _| {}))?;
    let callee = |(kernel, (statements, frame)): (_, lower::Mid)| {
        let (arguments, scratch, checks) =
            (frame.arguments.clone(), frame.scratch.clone(), frame.checks.clone());
        let (source, is_new) = distinct.insert_full((statements, frame.anonymous()));
        first_users.extend(is_new.then_some(kernel));
        Callee { source, arguments, scratch, checks, launches: Vec::new(), repeat: None }
    };
    let mut callees = Vec::from_iter(nest.kernels.iter().zip(all).map(callee));
    let finish = |mid| lower::to_low(mid, target, &mut |_, _| {}).map(|low| emit(&low));
    let emitted: Vec<_> =
        Vec::from_iter(distinct).into_par_iter().with_max_len(1).map(finish).collect();
    let (mut codes, mut positions) = (IndexSet::<_, FxBuildHasher>::default(), Vec::new());
    for (code, kernel) in emitted.into_iter().zip(first_users) {
        positions.push(codes.insert_full(code.map_err(|refusal| blamed(nest, kernel, refusal))?).0);
    }
    callees.iter_mut().for_each(|own| own.source = positions[own.source]);
    Ok((codes.into_iter().collect(), callees))
}

/// Each kernel in Low, or as the pass named `after` leaves it.
pub fn show(nest: &Nest, target: &Target, after: Option<&str>) -> Result<String, Refusal> {
    let mut text = String::new();
    for kernel in &nest.kernels {
        let mut shown = String::new();
        let functions = lower(nest, kernel, target, &mut |pass, form| {
            (Some(pass) == after).then(|| write!(shown, "{form}"));
        })?;
        let shown = if after.is_some() {
            shown
        } else {
            functions.iter().map(Function::to_string).collect()
        };
        text += &format!("# {}\n{shown}\n", nest.graph[kernel.root].name);
    }
    Ok(text.trim_end().to_owned())
}

fn lower(
    nest: &Nest,
    kernel: &Kernel,
    target: &Target,
    trace: Trace,
) -> Result<Vec<Function>, Refusal> {
    let lowered = match target.gpu() {
        Some(gpu) => gpu::lower(nest, kernel, gpu).map(|own| own.functions),
        None => lower::to_mid(nest, kernel, target, trace)
            .and_then(|mid| Ok(vec![lower::to_low(mid, target, trace)?])),
    };
    lowered.map_err(|refusal| blamed(nest, kernel, refusal))
}

/// The module of a nest, but for its code.
fn assemble(nest: &Nest, callees: Vec<Callee>) -> Module {
    let (graph, typical) = (&nest.graph, nest.graph.at_typical_sizes());
    let (mut module, sizes) =
        (Module::default(), Vec::from_iter(graph.sizes.iter().map(|size| size.typical)));
    let mut buffers = FxHashMap::default();
    let mut buffer_of = |id: TensorId, all: &mut Vec<Buffer>| {
        *buffers.entry(graph.holder(graph.owner(id))).or_insert_with_key(|&owner| {
            all.push(buffer(nest, owner));
            all.len() - 1
        })
    };
    module.inputs = graph.inputs().iter().map(|&id| buffer_of(id, &mut module.buffers)).collect();
    for (kernel, callee) in nest.kernels.iter().zip(callees) {
        let Uses { written, overwritten, lasts, .. } = Uses::of(graph, kernel);
        let changed: Vec<_> = written.iter().chain(&lasts).map(|&id| graph.owner(id)).collect();
        let stored = callee.arguments.iter().filter(|&&id| changed.contains(&graph.owner(id)));
        let is_result = |id: &&TensorId| {
            nest.buffers.get(id).is_some_and(|own| !own.is_folded()) && !overwritten.contains(id)
        };
        let results = if lasts.is_empty() { &written } else { &lasts };
        let results = Vec::from_iter(results.iter().filter(is_result).copied());
        let steps = kernel
            .time_loop
            .as_ref()
            .map_or(1, |each| if each.may_stop() { 0 } else { each.steps });
        let usual = written.iter().filter(|id| !nest.rare.contains(id));
        let flops_of =
            |id: &TensorId| flops(&typical[*id], nest.originals.get(id), &sizes) * steps as f64;
        let mut multiplied = raddle_schedule::nest::loops(&kernel.body);
        multiplied.retain(|each| each.is_instruction);
        let products = usual.clone().filter(|&&id| graph[id].contraction().is_some());
        let call = Call {
            source: callee.source,
            arguments: callee
                .arguments
                .iter()
                .map(|&id| buffer_of(id, &mut module.buffers))
                .collect(),
            writes: stored.map(|&id| buffer_of(id, &mut module.buffers)).collect(),
            results: results
                .into_iter()
                .map(|id| (buffer_of(id, &mut module.buffers), id))
                .collect(),
            yields: graph.sizes.iter().enumerate().find_map(|(position, size)| {
                let stage = size.stage().filter(|id| written.contains(id))?;
                Some((position, buffer_of(stage, &mut module.buffers)))
            }),
            scratch: callee.scratch,
            checks: callee.checks,
            name: graph[kernel.root].name.clone(),
            stages: written.iter().map(|&id| graph[id].name.clone()).collect(),
            flops: usual.map(flops_of).sum(),
            product_flops: [
                products.map(flops_of).sum(),
                multiplied.iter().map(|own| flops_of(&own.owner)).sum(),
            ],
            work: work(graph, &written).filter(|_| kernel.time_loop.is_none()),
            dot: raddle_schedule::nest::loops(&kernel.body).iter().find_map(|each| each.dot),
            flushes: graph.flushes_subnormals,
            launches: callee.launches,
            repeat: callee.repeat,
        };
        if kernel.is_setup { module.setup.push(call) } else { module.calls.push(call) }
    }
    module.outputs = graph
        .outputs()
        .iter()
        .map(|output| buffer_of(output.tensor, &mut module.buffers))
        .collect();
    module.states = graph.states.clone();
    module.sizes = Sizes::of(graph, &module.buffers);
    module
}

fn buffer(nest: &Nest, id: TensorId) -> Buffer {
    let (tensor, strides) = (&nest.graph[id], Strides::of_buffer(nest, id));
    let typical = Vec::from_iter(nest.graph.sizes.iter().map(|size| size.typical));
    let lengths = strides.extents.iter().map(|own| own.at_sizes(&typical) as usize);
    Buffer {
        tensor: id,
        label: tensor.label.clone(),
        dtype: tensor.dtype,
        shape: tensor.shape(),
        address: strides.address(&Index::axes(tensor.rank())),
        bytes: lengths.fold(tensor.dtype.bytes(), usize::saturating_mul),
        extents: if strides.is_dynamic() { strides.extents } else { Vec::new() },
        constant: match &tensor.definition {
            Definition::Constant(data) => Some(data.clone()),
            _ => None,
        },
    }
}

fn work(graph: &Graph, stages: &[TensorId]) -> Option<Index> {
    let (mut total, mut most) = (Index::default(), 0i64);
    for tensor in stages.iter().map(|&id| &graph[id]) {
        let cost = i64::from(tensor.stage()?.body.cost().max(1));
        most = most.checked_add(tensor.points().checked_mul(cost)?)?;
        let extents = tensor.domain().into_iter().map(|own| own.1.index());
        total = total + extents.fold(Index::from(cost), |all, own| own.times(&all));
    }
    (most < 1 << 56 && total.is_dynamic()).then_some(total)
}

/// What `round_up` has added to the `original` extents does not count.
fn flops(tensor: &Tensor, original: Option<&Vec<Index>>, sizes: &[i64]) -> f64 {
    if let Some(extents) = original {
        return extents.iter().map(|own| own.at_sizes(sizes) as f64).product::<f64>() * 2.0;
    }
    let for_each_point = u8::from(tensor.is_reduction()) + u8::from(tensor.contraction().is_some());
    f64::from(for_each_point) * tensor.visited_points() as f64
}
