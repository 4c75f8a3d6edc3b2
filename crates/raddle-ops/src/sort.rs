//! The best few of a row, in order, and its distinct elements.

use raddle_ir::index::ceil_div;
use raddle_ir::{BinaryOp, Condition, DType, Expr, Extent, Index, Reducer, UnaryOp};

use crate::gather::{gather, places_of};
use crate::lists::{removed, replaced};
use crate::region::{Carried, Trips};
use crate::reshape::reshaped;
use crate::scan::Scan;
use crate::shape::{checked, product, steps_between};
use crate::{Builder, Result, Value};

/// Up to so many candidates are ranked by comparing all their pairs, in vectors.
const MAX_COMPARED: i64 = 2048;
/// A round of a tournament aims for so many candidates, from blocks of at most `MAX_BLOCK`.
const CANDIDATES: i64 = 128;
const MAX_BLOCK: i64 = 16;
/// A length that cannot pass this has rounds for its largest value.
const MAX_PLANNED: i64 = 1 << 18;
/// Positions are `i32`.
const MAX_LENGTH_BITS: u32 = 29;

/// An integer that orders as the number does. NaN exceeds all others, so that the order is total.
fn key(x: Expr) -> Expr {
    let flip = |bits: Expr, mask| {
        bits.clone().binary(BinaryOp::BitXor, Expr::constant(bits.dtype(), mask))
    };
    match x.dtype() {
        own if own.is_float() => {
            let x = x.widened();
            let bits = x.equals(0.0).pick(x.like(0.0), &x).unary(UnaryOp::ToBits);
            let most = bits.dtype().highest();
            let ordered = bits.below(0.0).pick(flip(bits.clone(), most), &bits);
            x.is_nan().pick(Expr::constant(bits.dtype(), most) - 1.0, ordered)
        }
        DType::U64 => flip(x.cast(DType::I64), DType::I64.lowest()),
        DType::U32 | DType::I64 => x.cast(DType::I64),
        _ => x.cast(DType::I32),
    }
}

/// Of a key and a position: whether the first pair comes before the second.
/// With `has_room`, no key is the largest of its type.
fn precedes(
    [key, place]: &[Expr; 2],
    [other_key, other_place]: &[Expr; 2],
    has_room: bool,
) -> Expr {
    if has_room {
        return (key + place.below(other_place).cast(key.dtype())).above(other_key);
    }
    key.above(other_key).or(key.equals(other_key).and(place.below(other_place)))
}

/// The `places` along the last axis, in the falling order of their `keys`.
fn sorted(b: &mut Builder, keys: &Value, places: &Value, has_room: bool) -> Result<Value> {
    let (last, shape) = (keys.rank() - 1, &keys.shape);
    if shape[last].get() > MAX_COMPARED && b.can_open_loop() {
        return merged(b, keys, places);
    }
    let ranks = b.sum("rank", shape, &shape[last..], |at, r| {
        let [other, own] =
            [&r[0], &at[last]].map(|n| [keys, places].map(|x| load!(x, at[..last], n)));
        precedes(&other, &own, has_room).cast(DType::I32)
    })?;
    b.sum("order", shape, &shape[last..], |at, r| {
        let is_there = load!(ranks, at[..last], r).equals(at[last].to_expr().cast(DType::I32));
        is_there.pick(load!(places, at[..last], r), 0.0)
    })
}

/// The same by Batcher's bitonic network, in the form whose comparisons all point one way. A missing
/// partner then acts as the worst element, so any length will do.
fn merged(b: &mut Builder, keys: &Value, places: &Value) -> Result<Value> {
    let (last, length) = (keys.rank() - 1, keys.shape[keys.rank() - 1].index());
    let steps = (0..=MAX_LENGTH_BITS).flat_map(|level| {
        let halves = (0..level).rev().map(|bit| 1 << bit);
        [(2 << level) - 1].into_iter().chain(halves).map(move |mask: i64| [mask, 1 << level])
    });
    let steps = Vec::from_iter(steps.flatten().map(|own| own as f64));
    let table = b.table("network", DType::I64, &[steps.len() as i64 / 2, 2], steps)?;
    let count = b.sum("steps", &[], &table.shape[..1], |_, r| {
        load!(table, r, 1).below(length.to_expr()).cast(DType::I64)
    })?;
    let open = b.open_loop(Trips::Data(count), &[keys.clone(), places.clone()])?;
    let mask = b.map("mask", &[], |_| load!(table, open.step.first().checked(), 0))?;
    let next = |n: usize| {
        b.map("exchanged", &keys.shape, |at| {
            let place = at[last].to_expr();
            let partner = place.clone().binary(BinaryOp::BitXor, mask.first());
            let partner = partner.below(length.to_expr()).pick(partner, &place);
            let own = [0, 1].map(|n| open.states[n].at(at));
            let other = [0, 1].map(|n| open.states[n].at_except(at, last, partner.checked()));
            precedes(&other, &own, false)
                .equals(place.below(partner))
                .pick(other[n].clone(), &own[n])
        })
    };
    let states = (0..2).map(next).collect::<Result<_>>()?;
    Ok(b.close_loop(open, Carried { states, slices: Vec::new() }, None)?.states.remove(1))
}

/// The positions of the largest `k` along the last axis, or of more, in order. They lie in the `k`
/// blocks that have the largest maxima, so each round ranks only the elements of those.
fn best(b: &mut Builder, keys: &Value, k: &Extent, has_room: bool) -> Result<Value> {
    let (last, worst) = (keys.rank() - 1, Reducer::Maximum.identity(keys.dtype));
    let (rows, length) = (&keys.shape[..last], &keys.shape[last]);
    let block = (CANDIDATES / k.get().max(1)).clamp(2, MAX_BLOCK);
    let expected =
        if length.get() <= MAX_PLANNED { length.get() } else { b.example(&length.index()) };
    let blocks = steps_between(&0.into(), length, block)?;
    if k.is_dynamic() || k.get() == 0 || ceil_div(expected, block) <= k.get() {
        // Of a length that was expected to be larger, fewer than `k` may be left.
        let spare = if k.is_dynamic() || !length.is_dynamic() && k.get() <= length.get() {
            0.into()
        } else {
            k.clone()
        };
        let shape = shape![rows, checked(length.checked_add(&spare))?];
        let all = b.map("keys", &shape, |at| {
            Expr::when(vec![Condition::less(&at[last], length.index())], keys.at(at), worst)
        })?;
        let places = b.map("places", &shape, |at| at[last].to_expr().cast(DType::I32))?;
        return sorted(b, &all, &places, has_room);
    }
    let maxima =
        b.reduce("maxima", &shape![rows, blocks], (Reducer::Maximum, &shape![block]), |at, r| {
            let index = &at[last] * block + &r[0];
            let inside = vec![Condition::less(&index, length.index())];
            Expr::when(inside, keys.at_except(at, last, index), worst.clone())
        })?;
    let winners = best(b, &maxima, k, has_room)?;
    let places = b.map("places", &shape![rows, k.get() * block], |at| {
        let within = (&at[last] / k.get()).to_expr().cast(DType::I32);
        winners.at_except(at, last, &at[last] % k.get()) * block as f64 + within
    })?;
    let candidates = b.pointwise("candidates", &places, |place, at| {
        let end = length.index().to_expr().cast(DType::I32);
        place.below(&end).pick(keys.at_except(at, last, place.min(end - 1.0).checked()), worst)
    })?;
    sorted(b, &candidates, &places, has_room)
}

/// The best `k` along `axis`, in order, and their positions. Of equal ones the earlier comes first.
pub fn top_k(
    b: &mut Builder,
    x: &Value,
    axis: usize,
    k: &Extent,
    is_largest: bool,
) -> Result<[Value; 2]> {
    let length = &x.shape[axis];
    let fits = b.is_at_most(&0.into(), k)? && b.assume_at_most(k, length)?;
    ensure!(fits, "k is {k}, for an axis of size {length}");
    ensure!(
        length.get() <= 1 << MAX_LENGTH_BITS,
        Limit,
        "the axis is longer than 2^{MAX_LENGTH_BITS}"
    );
    let keys = b.map("keys", &shape![removed(&x.shape, axis), length], |at| {
        let own = key(load!(x, at[..axis], at.last(), at[axis..at.len() - 1]));
        if is_largest { own } else { own.like(-1.0) - own }
    })?;
    // A count from data often has a small limit, and so many are then ranked.
    let ranked = if k.get() <= MAX_COMPARED / 2 { k.get().into() } else { k.clone() };
    let order = best(b, &keys, &ranked, x.dtype.is_float() || x.dtype.bytes() < 4)?;
    let places = b.map("indices", &replaced(&x.shape, axis, k), |at| {
        load!(order, removed(at, axis), at[axis]).cast(DType::I64)
    })?;
    Ok([b.pointwise("", &places, |place, at| x.at_except(at, axis, place.checked()))?, places])
}

/// For each slice along `axis`, how many others come before it, compared element by element.
fn slice_ranks(b: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
    let (count, others) = (&x.shape[axis], removed(&x.shape, axis));
    let moved = b.map("slices", &shape![count, others], |at| {
        key(load!(x, at[1..=axis], at[0], at[axis + 1..]))
    })?;
    let rows = reshaped(b, "rows", &moved, &shape![count, product(&others)?])?;
    // Twice the first position where two differ, and one more if the first of them is the larger.
    let none = Reducer::Minimum.identity(DType::I64);
    let verdicts = b.reduce(
        "verdicts",
        &shape![count, count],
        (Reducer::Minimum, &rows.shape[1..]),
        |at, r| {
            let [own, other] = [0, 1].map(|n| load!(rows, at[n], r));
            own.differs(&other)
                .pick((&r[0] * 2).to_expr() + own.above(other).cast(DType::I64), &none)
        },
    )?;
    b.sum("ranks", &shape![count], &shape![count], |at, r| {
        let verdict = load!(verdicts, at, r);
        verdict.differs(&none).pick(verdict.remainder(2.0), 0.0)
    })
}

/// The distinct slices along `axis`, where each first occurs, which each slice is, and how often each
/// occurs. They are in rising order or else in that of their first occurrence.
pub fn unique(b: &mut Builder, x: &Value, axis: usize, is_sorted: bool) -> Result<[Value; 4]> {
    let values = if x.rank() == 1 { x.clone() } else { slice_ranks(b, x, axis)? };
    let length = values.shape[0].clone();
    let [rising, order] = top_k(b, &values, 0, &length, false)?;
    let is_new = b.pointwise("is_new", &rising, |own, at| {
        let before = &at[0] - 1;
        let differs = own.differs(load!(rising, before));
        Expr::when(vec![Condition(before)], differs, Expr::number(DType::Bool, 1.0))
    })?;
    let starts = places_of(b, &is_new)?;
    let mut firsts = gather(b, &order, &starts, 0)?;
    let mut counts = b.pointwise("counts", &starts, |start, at| {
        let next = &at[0] + 1;
        let inside = vec![Condition::less(&next, starts.shape[0].index())];
        Expr::when(inside, load!(starts, next), length.index().to_expr()) - start
    })?;
    let ones = b.cast("ones", &is_new, DType::I64)?;
    let groups = Scan { reducer: Reducer::Sum, axis: 0, is_reversed: false, is_exclusive: false };
    let groups = groups.apply(b, &ones)?;
    let mut inverse = inverted(b, &order, |r| groups.at(r) - 1.0)?;
    if !is_sorted {
        let moves;
        [firsts, moves] = top_k(b, &firsts, 0, &starts.shape[0], false)?;
        counts = gather(b, &counts, &moves, 0)?;
        let new_places = inverted(b, &moves, |r| r[0].to_expr())?;
        inverse = gather(b, &new_places, &inverse, 0)?;
    }
    Ok([gather(b, x, &firsts, axis)?, firsts, inverse, counts])
}

/// Puts `value` of each position where the permutation `order` points.
fn inverted(b: &mut Builder, order: &Value, value: impl Fn(&[Index]) -> Expr) -> Result<Value> {
    b.sum("inverse", &order.shape, &order.shape, |at, r| {
        order.at(r).equals(at[0].to_expr()).pick(value(r), 0.0)
    })
}
