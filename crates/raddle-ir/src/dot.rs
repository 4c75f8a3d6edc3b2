//! The instructions that multiply the small integers in two 32-bit words, and add the products to an `i32`.

use serde::{Deserialize, Serialize};

use crate::{BinaryOp, DType, Expr, ExprKind, Graph, Index, Interval, Load, Ranges, Tensor};

/// How many copies may lie between a product and its capped weights.
const MAX_STAGES: u32 = 8;

/// All are exact, and wrap as the plain sum does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dot {
    I16,
    U8I8,
    /// Two products must fit in 16 bits: either factor has only 7 bits, or the signed ones are
    /// [capped](Expr::capped).
    U8I7,
    I8,
}

/// A stored integer, or some bits of a stored byte. Masking a word masks each of its bytes.
#[derive(Clone, Copy, PartialEq)]
pub struct Field<'a> {
    pub load: &'a Load,
    pub shift: i64,
    /// Of what is left after the shift.
    pub mask: Option<i64>,
}

impl Dot {
    pub const ALL: [Dot; 4] = [Dot::I16, Dot::U8I8, Dot::U8I7, Dot::I8];

    pub fn name(self) -> &'static str {
        ["dot_i16", "dot_u8i8", "dot_u8i7", "dot_i8"][self as usize]
    }

    pub fn named(name: &str) -> Option<Dot> {
        Dot::ALL.into_iter().find(|own| own.name() == name)
    }

    /// Of its two operands.
    pub fn types(self) -> [DType; 2] {
        use DType::{I8, I16, U8};
        [[I16, I16], [U8, I8], [U8, I8], [I8, I8]][self as usize]
    }

    /// What each operand may hold.
    pub fn values(self) -> [Interval; 2] {
        let [first, second] = self.types().map(DType::values);
        [first, if self == Dot::U8I7 { Interval::new(-64, 64) } else { second }]
    }

    pub fn terms(self) -> i64 {
        4 / self.types()[0].bytes() as i64
    }

    /// Whether the tensor sums products of `i32` casts of its operands, in either order.
    pub fn computes(self, graph: &Graph, tensor: &Tensor) -> bool {
        self.computes_paired(graph, tensor, |_| true)
    }

    /// The same, if each even position of an axis that `is_paired` shares an instruction with the next.
    pub fn computes_paired(
        self,
        graph: &Graph,
        tensor: &Tensor,
        is_paired: impl Fn(usize) -> bool,
    ) -> bool {
        let product = tensor.contraction().filter(|_| tensor.dtype == DType::I32);
        let Some((factors, [Some(a), Some(b)])) =
            product.map(|own| (own.factors, own.factors.map(Expr::fields)))
        else {
            return false;
        };
        let has_7_bits = [&a, &b].map(|all| all.iter().all(|own| matches!(own.mask, Some(..128))));
        let types = [a, b].map(|all| graph[all[0].load.tensor].dtype);
        let count = tensor.all_axes().count();
        let is_capped_along = |factor: &Expr, axis: usize| {
            let [lead, next] = [0, 1].map(|phase| {
                let mut point = Index::axes(count);
                point[axis] = Index::axis(axis) * 2 + phase;
                factor.at(&point)
            });
            is_paired(axis) && is_capped(graph, &lead, &next, MAX_STAGES)
        };
        let fits = |factor: usize, operand: usize| {
            let value = factors[factor];
            (types[factor] == self.types()[operand] || self == Dot::I8 && has_7_bits[factor])
                && (has_7_bits.contains(&true)
                    || self.values()[operand].contains(graph.integer_values(value))
                    || (tensor.rank()..count).any(|axis| is_capped_along(value, axis)))
        };
        fits(0, 0) && fits(1, 1) || fits(1, 0) && fits(0, 1)
    }
}

impl Expr {
    /// What it is at each position, if that is always a field of the same element.
    pub fn fields(&self) -> Option<Vec<Field<'_>>> {
        let (stored, number) = match self.kind() {
            ExprKind::Cast(stored) => {
                let load = stored.as_load().filter(|own| own.affine().is_some())?;
                return Some(vec![Field { load, shift: 0, mask: None }]);
            }
            ExprKind::If(_, a, b) => {
                let all = [a.fields()?, b.fields()?].concat();
                return all.iter().all(|own| own.load == all[0].load).then_some(all);
            }
            ExprKind::Binary(_, stored, number) => (stored, number.as_constant()?.as_i64()),
            _ => return None,
        };
        let mut is_byte = false;
        stored.visit(&mut |node| is_byte |= node.as_load().is_some() && node.dtype() == DType::U8);
        let [Field { load, shift, mask }] = stored.fields().filter(|_| is_byte)?[..] else {
            return None;
        };
        let (by, mask) = match self.kind() {
            ExprKind::Binary(BinaryOp::Shr, ..) if (0..8).contains(&number) => {
                (number, mask.unwrap_or(255) >> number)
            }
            ExprKind::Binary(BinaryOp::BitAnd, ..) => (0, mask.unwrap_or(255) & number),
            _ => return None,
        };
        Some(vec![Field { load, shift: shift + by, mask: Some(mask) }]).filter(|_| shift + by < 8)
    }

    /// The nearest `i8` whose sum with `lead` is an `i8`. Their products with any two `u8` then fit an `i16`.
    pub fn capped(self, lead: &Expr) -> Expr {
        let (most, least) =
            (lead.like(127.0) - lead.clone().max(0.0), lead.like(-128.0) - lead.clone().min(0.0));
        self.min(most).max(least)
    }
}

/// Whether `next` is capped by `lead`, or one of them is 0.
fn is_capped(graph: &Graph, lead: &Expr, next: &Expr, stages: u32) -> bool {
    let [lead, next] = [lead, next].map(|own| own.simplified(&Ranges::default()));
    let behind = |own: &Expr| {
        let load = own.as_load()?;
        let stage = graph[load.tensor].stage().filter(|own| own.is_plain_map())?;
        graph.successor(load.tensor).is_none().then_some(stage.body.at(&load.affine()?))
    };
    let holds = |lead: &Expr, next: &Expr| is_capped(graph, lead, next, stages);
    match (lead.kind(), next.kind()) {
        _ if lead == lead.like(0.0) || next == next.like(0.0) => true,
        (ExprKind::Cast(a), ExprKind::Cast(b)) if a.dtype() == DType::I8 => holds(a, b),
        (ExprKind::If(own, a, b), ExprKind::If(other, c, d)) if own == other => {
            holds(a, c) && holds(b, d)
        }
        (_, ExprKind::Binary(BinaryOp::Max, least, _))
            if lead.dtype() == DType::I8 && next.dtype() == DType::I8 =>
        {
            matches!(least.kind(), ExprKind::Binary(BinaryOp::Min, own, _) if own.clone().capped(&lead) == next)
        }
        _ => {
            stages > 0
                && behind(&lead)
                    .zip(behind(&next))
                    .is_some_and(|(a, b)| is_capped(graph, &a, &b, stages - 1))
        }
    }
}
