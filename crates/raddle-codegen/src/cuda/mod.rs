//! From a verified nest to CUDA: `lower` makes every decision, and `print` writes the result.

mod low;
mod lower;
mod operations;
mod prelude;
mod print;
mod tensor_map;

use raddle_module::Module;
use raddle_schedule::nest::Kernel;
use raddle_schedule::{Nest, Refusal};
use raddle_target::Gpu;
use rayon::prelude::*;

use crate::{Printed, assemble};
use low::{Function, Stmt};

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

    let print = |function: Function| {
        let text = print::print(&function);
        let Function { arguments, checks, launch, .. } = function;
        Printed { text, arguments, scratch: 0, checks, launch: Some(launch) }
    };
    Ok(assemble(nest, prelude, functions.into_iter().map(print).collect()))
}
