//! Makes one kernel of all the steps of a time loop.

mod seam;
mod skew;
mod tiling;

use raddle_ir::{Index, TensorId, TimeLoop};
use rustc_hash::FxHashMap;

pub use skew::{Skew, SkewedAxis, grid_axes, ring_of};
pub use tiling::Tiling;

use crate::nest::{Kernel, Loop, Node, Vars, for_each_block, for_each_loop, sites};
use crate::order::in_running_order;
use crate::place::Program;
use crate::{Action, Refusal, Span, Step};

/// A stage that has loops of its own, and those that are placed in them.
type Family = (TensorId, Vec<TensorId>);

/// A box of a stage, at a place that is yet to be chosen.
#[derive(Default)]
pub(crate) struct Window {
    /// The loops that stand for the place.
    pub origins: Vec<Loop>,
    pub spans: Vec<Span>,
}

/// A kernel for each time loop, and for each family outside them.
pub(crate) fn kernels(program: &mut Program, families: &[Family]) -> Result<Vec<Kernel>, Refusal> {
    let loops = program.graph.time_loops().to_vec();
    let members = |(number, each): (usize, &TimeLoop)| {
        each.body(&program.graph).into_iter().map(move |id| (id, number))
    };
    let loop_of: FxHashMap<_, _> = loops.iter().enumerate().flat_map(members).collect();
    let (mut kernels, mut sweeps) = (Vec::new(), vec![Vec::<&Family>::new(); loops.len()]);
    for family @ (root, guests) in families {
        match loop_of.get(root) {
            Some(&number) => sweeps[number].push(family),
            None => {
                if let Some(step) = tilings(program, &[family]).first() {
                    let reason = format!("`{}` is in no time loop", step.stage);
                    let help = "name a stage that `--stage graph` shows inside a `loop`";
                    return Err(Refusal::new(reason, help).at(step));
                }
                let kernel = program.kernel(*root, guests, None)?;
                kernels.extend(program.packing.drain(..).chain([kernel]));
            }
        }
    }
    for (each, sweeps) in loops.into_iter().zip(sweeps).filter(|own| !own.1.is_empty()) {
        let kernel = repeated(program, each, &sweeps)?;
        kernels.extend(program.packing.drain(..).chain([kernel]));
    }
    Ok(kernels)
}

fn tilings<'a>(program: &'a Program, families: &[&Family]) -> Vec<&'a Step> {
    let stages = families.iter().flat_map(|(root, guests)| guests.iter().chain([root]));
    let steps = stages.flat_map(|&id| program.steps(id));
    steps.filter(|step| matches!(step.action, Action::TimeTile { .. })).collect()
}

fn repeated(
    program: &mut Program,
    each: TimeLoop,
    families: &[&Family],
) -> Result<Kernel, Refusal> {
    let tiling = match tilings(program, families)[..] {
        [_, again, ..] => {
            return Err(
                Refusal::new("the time loop is already tiled", "keep one `time_tile`").at(again)
            );
        }
        [step @ Step { action: Action::TimeTile { depth, front, tiles }, .. }] => Some(
            Tiling::new(&program.graph, &each, *depth, *front, tiles)
                .map_err(|refusal| refusal.at(step))?,
        ),
        _ => None,
    };
    let sweep = |(root, guests): &&Family| {
        let window = tiling.as_ref().map(|tiling| tiling.window(&program.graph, *root));
        program.kernel(*root, guests, window.as_ref())
    };
    let mut sweeps: Vec<Kernel> = families.iter().map(sweep).collect::<Result<_, _>>()?;
    let tested = program.graph.needed_by(each.condition);
    sweeps.sort_by_key(|sweep| {
        !sites(&sweep.body).iter().any(|site| tested.contains(&site.block.stage))
    });
    let sweeps = in_running_order(program, sweeps)?;
    let body = match tiling {
        Some(tiling) => tiling.nest(&program.graph, &sweeps),
        None => {
            let mut vars = Vars::default();
            let step = Loop::serial(vars.fresh(), each.steps, "step".into(), each.counter, false);
            let body =
                sweeps.iter().flat_map(|sweep| adopted(&sweep.body, &[], &mut vars)).collect();
            Loop { time: Some(step.var.into()), ..step }.around(body)
        }
    };
    let root = sweeps[sweeps.len() - 1].root;
    Ok(Kernel { root, is_setup: false, time_loop: Some(each), body })
}

/// A copy of a sweep with loop variables from `vars`, and with `origins` for its outermost loops.
fn adopted(mut nodes: &[Node], origins: &[Index], vars: &mut Vars) -> Vec<Node> {
    let mut values = FxHashMap::default();
    for origin in origins {
        let [Node::Loop(each)] = nodes else {
            unreachable!("a window's loops hold only each other")
        };
        values.insert(each.var, origin.clone());
        nodes = &each.body;
    }
    let mut nodes = nodes.to_vec();
    for_each_loop(&mut nodes, &mut |each| {
        let fresh = vars.fresh();
        values.insert(std::mem::replace(&mut each.var, fresh), fresh.into());
    });
    for_each_block(&mut nodes, &mut |block| block.substitute(&|var| values.get(&var).cloned()));
    nodes
}
