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
use raddle_module::{Buffer, Call, Compiler, Module, Sizes, Source};
use raddle_schedule::nest::Kernel;
use raddle_schedule::{Nest, Refusal, Uses};
use raddle_target::{Isa, Target};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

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
        let (machine_code, functions) = emit_all(nest, target, |own| x86::kernel(own, target))?;
        return Ok(Module { machine_code, ..assemble(nest, functions) });
    }
    let (sources, functions) = emit_all(nest, target, |own| Source { text: emit::kernel(own) })?;
    let prelude = emit::prelude(target, functions.iter().map(|own| &own.1));
    Ok(Module { prelude, sources, ..assemble(nest, functions) })
}

/// The distinct results of `emit`, and for each kernel the position of its own, and its Low.
fn emit_all<T: Eq + Hash + Send>(
    nest: &Nest,
    target: &Target,
    emit: impl Fn(&Function) -> T + Sync,
) -> Result<(Vec<T>, Vec<(usize, Function)>), Refusal> {
    let emitted = |kernel: &Kernel| {
        let function = lower(nest, kernel, target, &mut |_, _| {})?;
        Ok((emit(&function), function))
    };
    // Collected whole, so that the first refusal is the same on every run.
    let all: Vec<Result<_, Refusal>> = nest.kernels.par_iter().map(emitted).collect();
    let mut distinct = IndexSet::new();
    let numbered =
        all.into_iter().map(|own| own.map(|(code, low)| (distinct.insert_full(code).0, low)));
    let numbered = numbered.collect::<Result<_, _>>()?;
    Ok((distinct.into_iter().collect(), numbered))
}

/// Each kernel in Low, or as the pass named `after` leaves it.
pub fn show(nest: &Nest, target: &Target, after: Option<&str>) -> Result<String, Refusal> {
    let mut text = String::new();
    for kernel in &nest.kernels {
        let mut shown = String::new();
        let function = lower(nest, kernel, target, &mut |pass, form| {
            (Some(pass) == after).then(|| write!(shown, "{form}"));
        })?;
        let shown = if after.is_some() { shown } else { function.to_string() };
        text += &format!("# {}\n{shown}\n", nest.graph[kernel.root].name);
    }
    Ok(text.trim_end().to_owned())
}

fn lower(nest: &Nest, kernel: &Kernel, target: &Target, trace: Trace) -> Result<Function, Refusal> {
    let lowered = match target.gpu() {
        Some(gpu) => gpu::lower(nest, kernel, gpu),
        None => lower::lower(nest, kernel, target, trace),
    };
    lowered.map_err(|refusal| match refusal.step {
        Some(_) => refusal,
        None => {
            let message = format!("cannot generate the kernel `{}`", nest.graph[kernel.root].name);
            Refusal { message, ..refusal }
        }
    })
}

/// The module of a nest, but for its code.
fn assemble(nest: &Nest, functions: Vec<(usize, Function)>) -> Module {
    let (graph, typical) = (&nest.graph, nest.graph.at_typical_sizes());
    let mut module = Module::default();
    let mut buffers = FxHashMap::default();
    let mut buffer_of = |id: TensorId, all: &mut Vec<Buffer>| {
        *buffers.entry(graph.holder(graph.owner(id))).or_insert_with_key(|&owner| {
            all.push(buffer(nest, owner));
            all.len() - 1
        })
    };
    module.inputs = graph.inputs().iter().map(|&id| buffer_of(id, &mut module.buffers)).collect();
    for (kernel, (source, function)) in nest.kernels.iter().zip(functions) {
        let Uses { written, overwritten, lasts, .. } = Uses::of(graph, kernel);
        let changed: Vec<_> = written.iter().chain(&lasts).map(|&id| graph.owner(id)).collect();
        let stored = function.arguments.iter().filter(|&&id| changed.contains(&graph.owner(id)));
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
        let call = Call {
            source,
            arguments: function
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
            scratch: function.scratch,
            checks: function.checks,
            name: graph[kernel.root].name.clone(),
            stages: written.iter().map(|&id| graph[id].name.clone()).collect(),
            flops: usual.map(|&id| flops(&typical[id])).sum::<f64>() * steps as f64,
            work: work(graph, &written).filter(|_| kernel.time_loop.is_none()),
            dot: raddle_schedule::nest::loops(&kernel.body).iter().find_map(|each| each.dot),
            launch: function.threads.map(|threads| threads.launch),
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

fn flops(tensor: &Tensor) -> f64 {
    let for_each_point = u8::from(tensor.is_reduction()) + u8::from(tensor.contraction().is_some());
    f64::from(for_each_point) * tensor.visited_points() as f64
}
