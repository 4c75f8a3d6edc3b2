//! Dot products, whose operands are words of neighbouring integers.

use raddle_ir::{BinaryOp, Contraction, DType, Dot, Expr, ExprKind, Field, Index, Load};

use super::writer::{Context, Motion, Writer};
use crate::low::{Arithmetic, Cells, Lanes, Mask, Op, Type, Value};
use crate::mid::Frame;

impl Writer<'_> {
    /// A running sum plus the terms of `dot`. `None` unless each operand has them side by side.
    pub(super) fn dot(&mut self, dot: Dot, value: &Expr, context: Context) -> Option<Value> {
        let lanes = context.piece.lanes;
        let ExprKind::Binary(BinaryOp::Add, so_far, terms) = value.kind() else { return None };
        matches!(lanes, Lanes::Fixed(2..)).then_some(())?;
        let (mut rest, mut products) = (terms, Vec::new());
        while let ExprKind::Binary(BinaryOp::Add, earlier, last) = rest.kind() {
            products.insert(0, factors(last)?);
            rest = earlier;
        }
        products.insert(0, factors(rest)?);
        let dtype = |load: &Load| self.frame.memories[Frame::memory_of(load).0].dtype;
        let first = usize::from(dtype(products[0][0].load) != dot.types()[0]);
        let [a, b] = [first, 1 - first].map(|side| {
            let (lead, all) = (products[0][side], products.iter().map(|own| own[side]));
            let is_alike = |own: &Field| Field { load: lead.load, ..*own } == lead;
            let loads = all.map(|own| is_alike(&own).then_some(own.load));
            Some((words(&loads.collect::<Option<Vec<_>>>()?, context)?, lead))
        });
        let [a, b] = [a?, b?].map(|((cells, own), Field { shift, mask, .. })| {
            let word = self.emit(own, Op::Load { cells, when: None });
            let shift = (shift > 0).then_some((Arithmetic::ShiftRight, shift));
            let mask = mask.map(|own| (Arithmetic::And, i64::from((own * 0x0101_0101) as i32)));
            let word = shift.into_iter().chain(mask).fold(word, |word, (op, number)| {
                let number = self.number(word, number as f64);
                self.arithmetic(op, word, number)
            });
            self.widened(word, lanes)
        });
        let so_far = self.value(so_far, context);
        let so_far = self.widened(so_far, lanes);
        Some(self.emit(self.type_of(so_far), Op::Dot(dot, a, b, so_far)))
    }
}

fn factors(term: &Expr) -> Option<[Field<'_>; 2]> {
    let [a, b] =
        Contraction::with_term(term)?.factors.map(|own| <[Field; 1]>::try_from(own.fields()?).ok());
    Some([a?[0], b?[0]])
}

/// Where these elements lie as one word, or as a word for each lane.
fn words(loads: &[&Load], context: Context) -> Option<(Cells, Type)> {
    let (memory, size) = (Frame::memory_of(loads[0]), loads.len() as i64);
    let in_lanes = |load: &Load| match context.motion(load.subscripts[0].as_affine()?) {
        Motion::Uniform(address) => Some(vec![Some(address)]),
        Motion::Scattered(addresses) => Some(addresses),
        Motion::Consecutive(_) => None,
    };
    let first = in_lanes(loads[0])?;
    let start = first[0].clone()?;
    for (term, load) in (0..).zip(loads) {
        let own = in_lanes(load).filter(|own| own.len() == first.len())?;
        let is_placed = |(lane, address): (i64, Option<Index>)| {
            let distance = address.map(|own| (own - start.clone()).simplified(context.ranges));
            distance.is_none_or(|own| own.as_constant() == Some(lane * size + term))
        };
        (0..).zip(own).all(is_placed).then_some(())?;
    }
    let piece = context.piece;
    let (lanes, mask) =
        if first.len() == 1 { (Lanes::ONE, Mask::first(1)) } else { (piece.lanes, piece.mask) };
    Some((Cells { memory, address: start, mask }, Type { dtype: DType::I32, lanes }))
}
