//! The one description of a sum of products, which every rule, step and lowering reads.

use crate::{BinaryOp, Expr, ExprKind, Load, Reducer, Tensor};

/// `sum(k) a * b`. The sum is kept in the factors' type.
#[derive(Clone, Copy)]
pub struct Contraction<'a> {
    pub factors: [&'a Expr; 2],
}

impl Tensor {
    pub fn contraction(&self) -> Option<Contraction<'_>> {
        let stage = self.stage().filter(|own| own.is_reduction() && own.reducer == Reducer::Sum)?;
        Contraction::with_term(&stage.body)
    }
}

impl<'a> Contraction<'a> {
    /// From the expression that is reduced.
    pub fn with_term(term: &'a Expr) -> Option<Contraction<'a>> {
        let ExprKind::Binary(BinaryOp::Mul, a, b) = term.kind() else { return None };
        Some(Contraction { factors: [a, b] })
    }

    /// The elements that the factors are, or are casts of. No subscript depends on data.
    pub fn operands(self) -> Option<[&'a Load; 2]> {
        let [a, b] = self.factors.map(|factor| {
            let stored = if let ExprKind::Cast(stored) = factor.kind() { stored } else { factor };
            stored.as_load().filter(|load| load.affine().is_some())
        });
        Some([a?, b?])
    }

    /// The same, if both are stored in the type of the sum.
    pub fn uncast_operands(self) -> Option<[&'a Load; 2]> {
        self.operands().filter(|_| self.factors.iter().all(|factor| factor.as_load().is_some()))
    }
}
