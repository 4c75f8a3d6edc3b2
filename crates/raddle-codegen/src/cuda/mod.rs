//! From a verified nest to CUDA: `lower` makes every decision, and `print` writes the result.

mod low;
mod lower;
mod operations;
mod prelude;
mod print;
mod tensor_map;

use raddle_ir::TensorId;
use raddle_ir::module::{Buffer, Call, Module, Sizes, Source};
use raddle_schedule::nest::Kernel;
use raddle_schedule::{Nest, Refusal, Uses};
use raddle_target::Gpu;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use low::Stmt;

pub fn generate(nest: &Nest, gpu: &Gpu) -> Result<Module, Refusal> {
    let graph = &nest.graph;
    if let Some(size) = graph.sizes.first() {
        let reason = format!("`{}` has no value, and a GPU kernel has fixed sizes", size.name);
        return Err(Refusal::new(reason, format!("bind it with `--dim {}=N`", size.name)));
    }
    let lower = |kernel: &Kernel| {
        lower::lower(nest, kernel, gpu).map_err(|refusal| match refusal.step {
            Some(_) => refusal,
            None => {
                let message = format!("cannot generate the kernel `{}`", graph[kernel.root].name);
                Refusal { message, ..refusal }
            }
        })
    };
    let lowered: Vec<_> = nest.kernels.par_iter().map(lower).collect();
    let functions = lowered.into_iter().collect::<Result<Vec<_>, _>>()?;
    let statements = functions.iter().flat_map(|function| &function.body).flat_map(Stmt::all);
    let widths = statements.filter_map(|statement| match statement {
        Stmt::Matrix { columns, .. } => Some(*columns),
        _ => None,
    });
    let prelude = prelude::prelude(&widths.collect());

    let mut module = Module { prelude, sizes: Sizes::of(graph), ..Module::default() };
    let mut buffers = FxHashMap::default();
    let mut buffer_of = |id: TensorId, all: &mut Vec<Buffer>| {
        *buffers.entry(id).or_insert_with(|| {
            all.push(crate::buffer(nest, id));
            all.len() - 1
        })
    };
    module.inputs = graph.inputs().iter().map(|&id| buffer_of(id, &mut module.buffers)).collect();
    let mut sources = FxHashMap::default();
    for (kernel, function) in nest.kernels.iter().zip(functions) {
        let source = Source { text: print::print(&function) };
        let written = Uses::of(graph, kernel).written;
        let stored = function.arguments.iter().filter(|id| written.contains(id));
        let call = Call {
            source: *sources.entry(source).or_insert_with_key(|source: &Source| {
                module.sources.push(source.clone());
                module.sources.len() - 1
            }),
            arguments: function
                .arguments
                .iter()
                .map(|&id| buffer_of(id, &mut module.buffers))
                .collect(),
            writes: stored.map(|&id| buffer_of(id, &mut module.buffers)).collect(),
            scratch: 0,
            checks: function.checks,
            name: graph[kernel.root].name.clone(),
            stages: written.iter().map(|&id| graph[id].name.clone()).collect(),
            flops: written.iter().map(|&id| crate::flops(&graph[id])).sum(),
            launch: Some(function.launch),
        };
        if kernel.is_setup { module.setup.push(call) } else { module.calls.push(call) }
    }
    module.outputs =
        graph.outputs().iter().map(|o| buffer_of(o.tensor, &mut module.buffers)).collect();
    Ok(module)
}
