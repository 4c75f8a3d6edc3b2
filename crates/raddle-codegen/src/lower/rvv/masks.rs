//! Choices by position within a strip, such as padding.
//!
//! The shared passes decide such a choice lane by lane, which needs a known length. So it passes
//! through them as if all lanes chose alike, and then its test and all that follows become vectors.

use raddle_ir::{Condition, Expr, ExprKind, Index, Subscript};

use super::{LANE, POSITION};
use crate::low::{Inst, Lanes, Op, Type, Value};

/// What decides whether a part of an expression counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    None,
    Uniform,
    ByLane,
}

impl Guard {
    /// That of the node's operands.
    pub fn within(self, node: &Expr) -> Guard {
        match node.kind() {
            ExprKind::If(conditions, ..) if conditions.iter().any(|each| each.0.uses(LANE)) => {
                Guard::ByLane
            }
            ExprKind::If(..) => self.max(Guard::Uniform),
            _ => self,
        }
    }
}

/// Puts `POSITION` for the lane in conditions. A guarded load becomes one of consecutive elements,
/// and `POSITION`'s coefficient in its address is the rest of its stride.
pub fn hide_lanes(node: &Expr, guard: Guard) -> Expr {
    let inner = |operand: &Expr| hide_lanes(operand, guard.within(node));
    match node.kind() {
        ExprKind::If(conditions, then, otherwise) => {
            let hidden = |each: &Condition| each.map(|index| index.replace(LANE, &POSITION.into()));
            Expr::when(conditions.iter().map(hidden).collect(), inner(then), inner(otherwise))
        }
        ExprKind::Load(load) => match (&load.subscripts[..], guard) {
            ([Subscript::Affine(address)], Guard::Uniform | Guard::ByLane)
                if guard == Guard::ByLane || address.uses(LANE) =>
            {
                let rest = address.stride(LANE).expect("strips have one stride") - 1;
                let address = address.clone() + (Index::from(POSITION) - LANE) * rest;
                Expr::load(load.tensor, node.dtype(), [address])
            }
            _ => node.clone(),
        },
        _ => node.map_operands(inner),
    }
}

pub fn reveal_lanes(body: &mut Vec<Inst>, types: &mut Vec<Type>) {
    for mut instruction in std::mem::take(body) {
        instruction.bodies_mut().into_iter().for_each(|inner| reveal_lanes(inner, types));
        if let Inst::Let(value, op) = &mut instruction {
            let is_scalable = |each: &Value| types[each.0 as usize].is_scalable();
            let varies = match &*op {
                Op::Test(conditions) => conditions.iter().any(|each| each.0.uses(POSITION)),
                Op::Fold { .. } => false,
                _ => op.operands().iter().any(is_scalable),
            };
            if varies {
                types[value.0 as usize].lanes = Lanes::SCALABLE;
                for operand in vector_operands(op) {
                    let own = types[operand.0 as usize];
                    if own.is_scalar() {
                        let wide = Value(types.len() as u32);
                        types.push(Type { lanes: Lanes::SCALABLE, ..own });
                        body.push(Inst::Let(wide, Op::Splat(std::mem::replace(operand, wide))));
                    }
                }
            }
        }
        body.push(instruction);
    }
}

/// Those that must be vectors if the result is one.
fn vector_operands(op: &mut Op) -> Vec<&mut Value> {
    match op {
        Op::Arithmetic(_, a, b) | Op::Compare(_, a, b) | Op::Select(_, a, b) => vec![a, b],
        Op::MultiplyAdd(a, b, c) => vec![a, b, c],
        _ => Vec::new(),
    }
}
