//! Lowers one kernel, pass by pass.

mod accumulate;
mod branches;
mod cases;
mod expand;
mod flatten;
mod hoist;
mod interleave;
mod leeway;
mod math;
pub mod mid;
mod operators;
mod prefetch;
mod promote;
pub mod settle;
mod specialize;
mod stores;
mod transpose;
mod values;
mod vector_loops;

use raddle_schedule::nest::Kernel;
use raddle_schedule::{Nest, Refusal};
use raddle_target::Target;

use crate::low::Function;
use crate::rvv;

/// The most instructions in one kernel, which keeps the C compiler's time to seconds.
const MAX_INSTRUCTIONS: usize = 40_000;

pub fn lower(nest: &Nest, kernel: &Kernel, target: &Target) -> Result<Function, Refusal> {
    let nodes = vector_loops::normalize(&nest.graph, &kernel.body, target);
    let (mut statements, frame) = flatten::flatten(nest, kernel.time_loop.as_ref(), &nodes, target);
    if target.is_scalable() {
        statements = rvv::make_strips(statements, &frame);
    }
    let statements = specialize::specialize(statements);
    let mut function = expand::expand(&statements, frame, target).ok_or_else(|| Refusal {
        message: format!("cannot generate the kernel `{}`", nest.graph[kernel.root].name),
        ..Refusal::new(
            format!("unrolled, it has more than {MAX_INSTRUCTIONS} instructions"),
            "unroll fewer or shorter loops, or give `unroll` a factor",
        )
    })?;
    transpose::transpose(&mut function);
    promote::promote(&mut function);
    hoist::hoist(&mut function);
    match target.is_scalable() {
        true => rvv::finish(&mut function),
        false => interleave::interleave(&mut function, target.vector_registers),
    }
    Ok(function)
}
