//! Writes the instructions that store a statement's vectors, or fold them into one cell.

use raddle_ir::{Condition, DType, Ranges, Reducer, Scalar};

use super::conversions::held_as;
use super::writer::{Context, Motion, Piece, Writer};
use crate::low::{Cells, Inst, Mask, Op, Type, Value};
use crate::mid::{Frame, Store};

impl Writer<'_> {
    pub fn store(&mut self, store: &Store, pieces: &[Piece], ranges: &Ranges) {
        let context = |piece| Context::new(piece, ranges);
        self.assumptions = self.frame.memories[store.memory.0].assumptions;
        let Some(reducer) = store.fold else {
            for &piece in pieces {
                let dot = store.dot.and_then(|dot| self.dot(dot, &store.value, context(piece)));
                let value = dot.unwrap_or_else(|| self.value(&store.value, context(piece)));
                self.put(store, value, context(piece));
            }
            return;
        };
        let dtype = store.value.dtype();
        let scalar = context(Piece::SCALAR);
        let mut parts = Vec::new();
        for &piece in pieces {
            let value = self.value(&store.value, context(piece));
            let value = self.convert(value, held_as(dtype));
            let identity = self.value(&reducer.identity(dtype), scalar);
            parts.push(self.blend(piece.mask, piece.lanes, value, identity));
        }
        let total = self.fold(reducer, dtype, parts);
        let so_far = self.value(&Frame::load(store.memory, dtype, store.address.clone()), scalar);
        let total = self.binary(reducer.op(), dtype, total, so_far);
        self.put(store, total, scalar);
    }

    /// Stores, in each of `count` neighbouring threads of a GPU, the fold of all their values.
    pub fn fold_threads(&mut self, store: &Store, reducer: Reducer, count: i64, ranges: &Ranges) {
        let scalar = Context::new(Piece::SCALAR, ranges);
        let mut total = self.value(&store.value, scalar);
        for apart in (0..count.ilog2()).rev().map(|power| Scalar::Int(1 << power)) {
            let operands = vec![total, self.constant(Type::scalar(DType::I32), apart)];
            let other = self.emit(self.type_of(total), Op::Call("raddle_shuffle".into(), operands));
            total = self.binary(reducer.op(), store.value.dtype(), total, other);
        }
        self.put(store, total, scalar);
    }

    /// Stores the lanes of `piece` before the first for which one of `ends` fails.
    pub fn store_up_to(
        &mut self,
        store: &Store,
        piece: Piece,
        ends: &[Condition],
        ranges: &Ranges,
    ) {
        let (var, memory) =
            (piece.var.expect("it is a vector"), &self.frame.memories[store.memory.0]);
        let count = |end: &Condition| end.end_of(var).expect("it is an end") - piece.start;
        let live = self.lanes_below(&ends.iter().map(count).collect::<Vec<_>>(), piece.lanes);
        self.assumptions = memory.assumptions;
        let whole = Context::new(piece, ranges);
        let mut value = self.value(&store.value, Context { live: Some(live), ..whole });
        // Guards may have left several lanes one cell, which a dead one must not restore.
        let are_apart = match whole.motion(&store.address) {
            Motion::Consecutive(_) => true,
            Motion::Uniform(_) => false,
            Motion::Scattered(all) => {
                (0..all.len()).all(|n| all[n].is_none() || !all[..n].contains(&all[n]))
            }
        };
        if memory.is_tile && are_apart {
            if memory.holds_partial_lanes {
                let old = Frame::load(store.memory, store.value.dtype(), store.address.clone());
                let old = self.value(&old, whole);
                value = self.select(live, value, old);
            }
            return self.put(store, value, whole);
        }
        for lane in piece.mask.lanes() {
            let (outer, one) = (
                self.open(),
                Piece { start: piece.start + i64::from(lane), var: piece.var, ..Piece::SCALAR },
            );
            let element = self.lane(value, lane);
            self.put(store, element, Context { piece: one, ..whole });
            let test =
                ends.iter().map(|end| Condition::less(i64::from(lane), count(end))).collect();
            let then = self.close(outer);
            self.push(Inst::If(test, then, Vec::new()));
        }
    }

    /// Combines the widest vectors in pairs, and halves the last of a width, down to one scalar.
    fn fold(&mut self, reducer: Reducer, dtype: DType, mut parts: Vec<Value>) -> Value {
        loop {
            parts.sort_by_key(|&part| std::cmp::Reverse(self.type_of(part).count()));
            let first = parts.remove(0);
            let whole = self.type_of(first);
            let (a, b) = match parts.first() {
                Some(&next) if self.type_of(next) == whole => (first, parts.remove(0)),
                None if whole.is_scalar() => return first,
                None if whole.is_scalable() => {
                    let may_drop_nan = self.assumptions.may_drop_nan;
                    let fold = Op::Fold { reducer, lanes: first, may_drop_nan };
                    return self.emit(whole.element(), fold);
                }
                // C compilers do badly with vectors narrower than any register.
                None if whole.count() == 4 && whole.dtype.bytes() == 4 => {
                    let all = [[2, 3, 0, 1], [1, 0, 3, 2]].into_iter().fold(first, |own, order| {
                        let other = self.emit(whole, Op::Shuffle(own, own, order.to_vec()));
                        self.binary(reducer.op(), dtype, own, other)
                    });
                    return self.lane(all, 0);
                }
                _ => {
                    let half = whole.with_lanes(whole.count() / 2);
                    (
                        self.emit(half, Op::Extract(first, 0)),
                        self.emit(half, Op::Extract(first, half.count())),
                    )
                }
            };
            parts.push(self.binary(reducer.op(), dtype, a, b));
        }
    }

    fn put(&mut self, store: &Store, value: Value, context: Context) {
        let memory = store.memory;
        let value = self.before_store(value, self.frame.memories[memory.0].dtype);
        let one = |address| Cells { memory, address, mask: Mask::first(1) };
        let addresses = match context.motion(&store.address) {
            Motion::Consecutive(address) => {
                let value = self.widened(value, context.piece.lanes);
                return self
                    .push(Inst::Store(Cells { memory, address, mask: context.piece.mask }, value));
            }
            Motion::Scattered(addresses) if addresses.iter().all(Option::is_some) => {
                let value = self.widened(value, context.piece.lanes);
                return self.push(Inst::Scatter {
                    memory,
                    addresses: addresses.into_iter().flatten().collect(),
                    value,
                });
            }
            Motion::Uniform(address) => {
                context.piece.mask.lanes().map(|lane| (lane, address.clone())).collect()
            }
            Motion::Scattered(addresses) => Vec::from_iter(
                (0..).zip(addresses).filter_map(|(lane, address)| Some((lane, address?))),
            ),
        };
        for (lane, address) in addresses {
            let element = self.lane(value, lane);
            self.push(Inst::Store(one(address), element));
        }
    }
}
