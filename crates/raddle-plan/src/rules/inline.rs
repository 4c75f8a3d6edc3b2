//! Which elementwise stages need no storage of their own.

use raddle_ir::{Expr, ExprKind, Load, Tensor, TensorId, Var};
use raddle_schedule::Action;

use super::contraction::TiledProduct;
use super::pooling::Pooling;
use super::{MAX_REPEATED_COST, winograd};
use crate::planner::Planner;

/// From the outputs back, so that each stage sees its readers as they will be.
pub fn inline_cheap_stages(planner: &mut Planner) {
    for id in planner.graph().live().into_iter().rev() {
        let is_free = planner.is_movable(id) && !winograd::is_part(planner, id);
        if is_free && !planner.graph()[id].is_reduction() && pays(planner, id) {
            planner.rewrite(id, Action::Inline);
        }
    }
}

fn pays(planner: &Planner, id: TensorId) -> bool {
    let (graph, Ok(rewritten)) = (planner.graph(), planner.rewriter().inlined(id)) else {
        return false;
    };
    let (tensor, body) = (&graph[id], &graph[id].stage().expect("it is a stage").body);
    let is_view =
        body.as_constant().is_some() || body.as_load().is_some_and(|load| load.affine().is_some());
    if is_view {
        // A division in every step of a reduction costs more than one copy.
        let divides = |reader: &Tensor, body: &Expr| {
            let subscripts = body.loads().into_iter().filter_map(Load::affine).flatten();
            subscripts.into_iter().any(|index| {
                (reader.rank()..reader.all_axes().count())
                    .any(|axis| index.stride(Var::axis(axis)).is_none())
            })
        };
        return rewritten.iter().all(|(reader, stage)| !divides(&graph[*reader], &stage.body));
    }
    let [(reader, stage)] = &rewritten[..] else { return false };
    let old = &graph[*reader].stage().expect("readers are stages").body;
    if stage.body.cost() > MAX_REPEATED_COST
        || planner.is_constant(id) != planner.is_constant(*reader)
        || TiledProduct::of(planner, *reader).is_some()
        || Pooling::after(planner, id).is_some()
    {
        return false;
    }
    let window = graph[*reader].points() / graph[*reader].elements().max(1);
    let is_read_once = old.loads().iter().filter(|load| load.tensor == id).count() == 1
        && graph[*reader].points() <= tensor.elements();
    (is_read_once && !is_chosen_by_position(old, id))
        || (is_padding(tensor) && (2..=planner.core.tested_window).contains(&window))
}

pub fn is_padding(tensor: &Tensor) -> bool {
    let body = tensor.stage().filter(|stage| !stage.is_reduction()).map(|stage| stage.body.kind());
    let Some(ExprKind::If(_, inside, outside)) = body else { return false };
    inside.as_load().is_some() && outside.as_constant().is_some()
}

/// A stage that is padded or concatenated does better as the epilogue of what it reads.
fn is_chosen_by_position(body: &Expr, id: TensorId) -> bool {
    let mut is_chosen = false;
    body.guarded_loads(&mut |load, conditions| {
        is_chosen |= load.tensor == id && !conditions.is_empty()
    });
    is_chosen
}
