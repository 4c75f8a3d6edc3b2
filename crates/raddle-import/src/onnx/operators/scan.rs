//! Running totals, and the largest few of a row.

use raddle_ir::index::ceil_div;
use raddle_ir::{Condition, DType, Expr, Index, Reducer};

use crate::onnx::expression::{Formula, position, subscripts};
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, extents, inserted, removed, replaced};

/// Each pass of a scan combines so many partial results, and so reaches so many times as far.
const RADIX: i64 = 16;
/// Each round of a selection keeps one candidate in so many.
const ELIMINATION: i64 = 4;
const MIN_HEAT: i64 = 32;

pub fn cumulative(node: &mut Node, reducer: Reducer) -> Result<Value> {
    let mut x = node.number_input(0)?;
    let axis = x.axis(required("axis", node.integer(1)?)?)?;
    let back = if node.flag("reverse", false)? { 1 } else { -1 };
    let (shape, mut skipped) = (x.shape.clone(), i64::from(node.flag("exclusive", false)?));
    let mut stride = 1;
    loop {
        let terms = ceil_div(shape[axis].get(), stride).min(RADIX);
        x = node.reduce("", &shape, (reducer, &[terms.into()]), |at, r| {
            let index = at[axis].clone() + (r[0].clone() * stride + skipped) * back;
            let inside =
                vec![Condition(index.clone()), Condition::less(index.clone(), shape[axis].index())];
            Expr::when(inside, x.at(&replaced(at, axis, index)), reducer.identity(x.dtype))
        })?;
        (stride, skipped) = (stride * RADIX, 0);
        if stride >= shape[axis].get() {
            return Ok(x);
        }
    }
}

/// A tournament: the candidates are ranked in heats, and the best `k` of each go on, in order.
pub fn top_k(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["sorted"]);
    let mut x = node.number_input(0)?;
    let (axis, is_largest) = (node.axis(&x, -1)?, node.flag("largest", true)?);
    let k = required("k", node.integer(1)?.or(node.int("k")?))?;
    ensure!((0..=x.size(axis)).contains(&k), "k is {k}, for an axis of size {}", x.size(axis));
    let mut places = node.map("places", &x.shape, |at| position(&at[axis]))?;
    loop {
        let (count, rank) = (x.size(axis), x.rank());
        let heat = (ELIMINATION * k).max(MIN_HEAT).min(count).max(1);
        let (heats, others) = (ceil_div(count, heat), removed(&x.shape, axis));
        // An element by the indices of the other axes, of its heat, and within that.
        let flat = |at: &[Index], within: &Index| at[rank - 1].clone() * heat + within.clone();
        let element =
            |at: &[Index], within: &Index| x.at(&inserted(&at[..rank - 1], axis, flat(at, within)));
        let shape = [&others[..], &extents(&[heats, heat])].concat();
        let ranks = node.sum("rank", &shape, &[heat.into()], |at, r| {
            let (own, other) = (element(at, &at[rank]), element(at, &r[0]));
            let wins = |a: &Expr, b: &Expr| if is_largest { exceeds(a, b) } else { exceeds(b, a) };
            let is_earlier = vec![Condition::less(r[0].clone(), at[rank].clone())];
            let is_ahead = Expr::when(is_earlier, wins(&own, &other).not(), wins(&other, &own));
            let exist = [&at[rank], &r[0]].map(|within| Condition::less(flat(at, within), count));
            let absent = Expr::when(
                vec![exist[0].clone()],
                Expr::number(DType::I32, 0.0),
                Expr::number(DType::I32, 1.0),
            );
            Expr::when(exist.into(), is_ahead.cast(DType::I32), absent)
        })?;
        let shape = [&others[..], &extents(&[heats, k])].concat();
        let winners = node.sum("winner", &shape, &[heat.into()], |at, r| {
            let own = ranks.at(&replaced(at, rank, r[0].clone()));
            own.equals(position(&at[rank]).cast(DType::I32))
                .pick(position(&r[0]).cast(DType::I32), 0.0)
        })?;
        let left = (heats - 1).max(0) * k + k.min(count - (heats - 1).max(0) * heat);
        let shape = replaced(&x.shape, axis, left.into());
        let mut take = |role, from: &Value| {
            node.map(role, &shape, |at| {
                let place = [at[axis].clone() / k.max(1), at[axis].clone() % k.max(1)];
                let within = winners.at(&[&removed(at, axis)[..], &place].concat());
                let chosen = within.cast(DType::I64) + position(&(place[0].clone() * heat));
                from.lookup(replaced(&subscripts(at), axis, chosen.looked_up()))
            })
        };
        (x, places) = (take("", &x)?, take("places", &places)?);
        if left == k {
            return Ok(vec![x, places]);
        }
    }
}

/// NaN exceeds all numbers, so that the order is total.
fn exceeds(a: &Expr, b: &Expr) -> Expr {
    if a.dtype().is_float() { a.above(b).or(a.nan().and(b.nan().not())) } else { a.above(b) }
}
