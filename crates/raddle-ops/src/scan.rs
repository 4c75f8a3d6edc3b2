//! Running totals, and the largest few of a row.

use raddle_ir::index::ceil_div;
use raddle_ir::{Condition, DType, Expr, Reducer};

use crate::lists::{removed, replaced};
use crate::{Builder, Result, Value};

/// On a GPU, each pass of a scan combines so many partial results, and so reaches so many times as far.
const RADIX: i64 = 16;
/// Each round of a selection keeps one candidate in so many.
const ELIMINATION: i64 = 4;
const MIN_HEAT: i64 = 32;

/// A running sum or product.
pub struct Scan {
    pub reducer: Reducer,
    pub axis: usize,
    pub is_reversed: bool,
    /// Whether each total leaves out its own element.
    pub is_exclusive: bool,
}

impl Scan {
    pub fn apply(self, b: &mut Builder, x: &Value) -> Result<Value> {
        let Scan { reducer, axis, is_reversed, is_exclusive } = self;
        let (extent, back) = (&x.shape[axis], if is_reversed { 1 } else { -1 });
        if !b.is_for_gpu {
            return b.recurrence("", x.dtype, &x.shape, |own, at| {
                let before = &at[axis] + back;
                let inside = if is_reversed {
                    Condition::less(&before, extent.index())
                } else {
                    Condition(before.clone())
                };
                let (first, term) = match is_exclusive {
                    true => (reducer.identity(x.dtype), x.at_except(at, axis, before.clone())),
                    false => (x.at(at), x.at(at)),
                };
                Expr::when(
                    vec![inside],
                    own.at_except(at, axis, before).binary(reducer.op(), term),
                    first,
                )
            });
        }
        let (mut x, mut stride, mut skipped) = (x.clone(), 1, i64::from(is_exclusive));
        loop {
            let terms = ceil_div(extent.get(), stride).min(RADIX);
            x = b.reduce("", &x.shape, (reducer, &shape![terms]), |at, r| {
                let index = &at[axis] + (&r[0] * stride + skipped) * back;
                let inside =
                    vec![Condition(index.clone()), Condition::less(&index, extent.index())];
                Expr::when(inside, x.at_except(at, axis, index), reducer.identity(x.dtype))
            })?;
            (stride, skipped) = (stride * RADIX, 0);
            if stride >= extent.get() {
                return Ok(x);
            }
        }
    }
}

/// The best `k` along `axis`, in order, and their positions. It is a tournament: the candidates
/// are ranked in heats, and the best `k` of each go on.
pub fn top_k(b: &mut Builder, x: &Value, axis: usize, k: i64, largest: bool) -> Result<[Value; 2]> {
    ensure!((0..=x.size(axis)).contains(&k), "k is {k}, for an axis of size {}", x.size(axis));
    let (mut x, mut places) = (x.clone(), b.map("places", &x.shape, |at| at[axis].to_expr())?);
    let wins = |a: &Expr, b: &Expr| if largest { exceeds(a, b) } else { exceeds(b, a) };
    loop {
        let (count, rank) = (x.size(axis), x.rank());
        let heat = (ELIMINATION * k).max(MIN_HEAT).min(count).max(1);
        let (heats, others) = (ceil_div(count, heat), removed(&x.shape, axis));
        // An element has the indices of the other axes, of its heat, and within that.
        let ranks = b.sum("rank", &shape![others, heats, heat], &shape![heat], |at, r| {
            let both = [&at[rank], &r[0]].map(|within| &at[rank - 1] * heat + within);
            let [own, other] = both.each_ref().map(|n| load!(x, at[..axis], n, at[axis..rank - 1]));
            let is_earlier = vec![Condition::less(&r[0], &at[rank])];
            let is_ahead = Expr::when(is_earlier, wins(&own, &other).not(), wins(&other, &own));
            let exist = both.map(|n| Condition::less(n, count));
            let [zero, one] = [0.0, 1.0].map(|n| Expr::number(DType::I32, n));
            let absent = Expr::when(exist[..1].into(), zero, one);
            Expr::when(exist.into(), is_ahead.cast(DType::I32), absent)
        })?;
        let winners = b.sum("winner", &shape![others, heats, k], &shape![heat], |at, r| {
            let [wanted, within] = [&at[rank], &r[0]].map(|n| n.to_expr().cast(DType::I32));
            load!(ranks, at[..rank], r).equals(wanted).pick(within, 0.0)
        })?;
        let left = (heats - 1).max(0) * k + k.min(count - (heats - 1).max(0) * heat);
        let mut take = |role, from: &Value| {
            b.map(role, &replaced(&x.shape, axis, left), |at| {
                let (own_heat, place) = (&at[axis] / k.max(1), &at[axis] % k.max(1));
                let within = load!(winners, removed(at, axis), own_heat, place).cast(DType::I64);
                from.at_except(at, axis, (within + (own_heat * heat).to_expr()).looked_up())
            })
        };
        (x, places) = (take("", &x)?, take("places", &places)?);
        if left == k {
            return Ok([x, places]);
        }
    }
}

/// NaN exceeds all numbers, so that the order is total.
fn exceeds(a: &Expr, b: &Expr) -> Expr {
    if a.dtype().is_float() { a.above(b).or(a.is_nan().and(b.is_nan().not())) } else { a.above(b) }
}
