//! Lowers one kernel for a processor, pass by pass: from the nest through Mid to Low.

mod accumulators;
mod cases;
pub mod expand;
mod flatten;
mod hoist;
mod interleave;
mod promote;
mod rvv;
mod shares;
mod specialize;
mod transpose;
mod vector_loops;

use std::fmt::Display;

use raddle_schedule::nest::Kernel;
use raddle_schedule::verify::verify_kernel;
use raddle_schedule::{Nest, Refusal};
use raddle_target::Target;

use crate::low::Function;
use crate::low::verify::debug_verify;
use crate::mid::print::show;
use crate::mid::{Frame, Stmt};

/// The most instructions in one kernel, which keeps the C compiler's time to seconds.
const MAX_INSTRUCTIONS: usize = 40_000;

/// Is told the name of each pass, and what it left.
pub type Trace<'a> = &'a mut dyn FnMut(&str, &dyn Display);

type Pass = (&'static str, fn(&mut Function, &Target));

const SHARED: &[Pass] = &[
    ("transpose", |function, _| transpose::transpose(function)),
    ("promote", |function, _| promote::promote(function)),
    ("hoist", |function, _| hoist::hoist(function)),
];
const FOR_FIXED_VECTORS: &[Pass] = &[("interleave", interleave::interleave)];
const FOR_SCALABLE_VECTORS: &[Pass] = &[
    ("reveal_lanes", |own, _| rvv::reveal_lanes(&mut own.body, &mut own.types)),
    ("hoist_uniforms", |own, _| rvv::hoist_uniforms(&mut own.body, &own.types)),
    ("choose_groups", |own, _| rvv::choose_groups(own)),
];

pub type Mid = (Vec<Stmt>, Frame);

/// All that needs the graph.
pub fn to_mid(nest: &Nest, kernel: &Kernel, target: &Target, trace: Trace) -> Result<Mid, Refusal> {
    let body = vector_loops::normalize(&nest.graph, &kernel.body, target);
    let mut kernel = Kernel { body, time_loop: kernel.time_loop.clone(), ..*kernel };
    trace("vector_loops", &nest.show_kernel(&kernel));
    accumulators::place(&nest.graph, &mut kernel.body, target, &[]);
    trace("accumulators", &nest.show_kernel(&kernel));
    // No later pass moves a read or a write past another.
    verify_kernel(nest, &kernel).map_err(|fault| {
        Refusal::new(fault.reason, "vectorize an inner loop, or use fewer fuses and splits")
    })?;
    if !nest.shares.is_empty() {
        shares::restrict(nest, &mut kernel.body, &[], &Default::default());
    }

    let (statements, frame) = flatten::flatten(nest, &kernel, target);
    trace("flatten", &show(&statements, &frame));
    Ok((statements, frame))
}

pub fn to_low(
    (mut statements, frame): Mid,
    target: &Target,
    trace: Trace,
) -> Result<Function, Refusal> {
    if target.is_scalable() {
        statements = rvv::make_strips(statements, &frame);
        trace("make_strips", &show(&statements, &frame));
    }
    let statements = specialize::specialize(statements);
    trace("specialize", &show(&statements, &frame));

    let mut function = expand::expand(&statements, frame, target).ok_or_else(|| {
        Refusal::new(
            format!("unrolled, it has more than {MAX_INSTRUCTIONS} instructions"),
            "unroll fewer or shorter loops, or give `unroll` a factor",
        )
    })?;
    let own = if target.is_scalable() { FOR_SCALABLE_VECTORS } else { FOR_FIXED_VECTORS };
    let expanded: Pass = ("expand", |_, _| {});
    for (name, pass) in [expanded].iter().chain(SHARED).chain(own) {
        pass(&mut function, target);
        trace(name, &function);
        debug_verify(&function, name);
    }
    Ok(function)
}
