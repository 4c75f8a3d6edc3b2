//! Running totals.

use raddle_ir::index::ceil_div;
use raddle_ir::{Condition, Expr, Reducer};

use crate::{Builder, Result, Value};

/// On a GPU, each pass of a scan combines so many partial results, and so reaches so many times as far.
const RADIX: i64 = 16;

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
