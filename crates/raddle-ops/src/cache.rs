//! Caches of keys and values, in which each item of the batch has a length of its own. They have a
//! batch, heads, a sequence and features.

use raddle_ir::{Condition, DType, Extent};

use crate::lists::replaced;
use crate::rearrange::concat;
use crate::scatter::CacheUpdate;
use crate::shape::require_equal;
use crate::{Builder, Result, Value};

/// Where the tokens of one run go.
pub struct Step {
    /// For each item of the batch, the `i64` position of the first.
    starts: Value,
    count: Extent,
    /// How many positions the longest item has afterwards.
    total: Extent,
    /// Whether all go right after the past, as they must if that is state.
    appends: bool,
}

impl Step {
    /// `lasts` has the position of each item's last token, before any padding.
    pub fn new(
        b: &mut Builder,
        past: Option<&Value>,
        new: &Value,
        lasts: &Value,
        total: &Extent,
    ) -> Result<Step> {
        let [batch, _, count, _] = new.extents()?;
        lasts.check_shape("seqlens_k", &shape![batch, vec![1; lasts.rank().max(1) - 1]])?;
        let state = past.filter(|own| b.state_inputs.contains(&own.id));
        let before = state.map(|own| own.extents::<4>()).transpose()?.map(|own| own[2].index());
        let role = if state.is_some() { "length without padding" } else { "starts" };
        let starts = b.map(role, &shape![batch], |at| {
            let last = load!(lasts, at, vec![0; lasts.rank() - 1]).cast(DType::I64);
            let start = (last + (-count.index() + 1).to_expr()).max(0.0);
            let checked = |own: raddle_ir::Expr| (&start - own.clone()).within(0.into()) + own;
            before.map_or(start.clone(), |own| checked(own.to_expr()))
        })?;
        Ok(Step { starts, count, total: total.clone(), appends: state.is_some() })
    }

    /// That of each token, with a batch and a sequence.
    pub fn positions(&self, b: &mut Builder) -> Result<Value> {
        let shape = shape![self.starts.shape, self.count];
        b.map("positions", &shape, |at| load!(self.starts, at[0]) + at[1].to_expr())
    }

    /// How many positions each item has afterwards.
    pub fn ends(&self, b: &mut Builder) -> Result<Value> {
        b.pointwise("ends", &self.starts, |start, _| start + self.count.index().to_expr())
    }

    /// The cache with the new rows, and the part of it that is in use. A long past keeps its length.
    pub fn write(&self, b: &mut Builder, past: Option<&Value>, new: &Value) -> Result<[Value; 2]> {
        let (total, used) = (&self.total, replaced(&new.shape, 2, &self.total));
        if let Some(past) = past.filter(|_| self.appends) {
            let all = concat(b, "present", &[past.clone(), new.clone()], 2)?;
            require_equal(&all.shape, &used, || {
                error!("total_sequence_length is {total}, but the cache gets {}", all.shape[2])
            })?;
            return Ok([all.clone(), all]);
        }
        let room = match past {
            Some(past) => {
                let length = past.extents::<4>()?[2].clone();
                past.check_shape("the past", &replaced(&used, 2, &length))?;
                let is_short = b.may_grow(&length, total)?;
                let is_old = |at: &[_]| Condition::less(&at[2], length.index());
                let grown = |b: &mut Builder| {
                    b.map("room", &used, |at| past.at(at).only_where([is_old(at)]))
                };
                if is_short { grown(b)? } else { past.clone() }
            }
            None => b.fill("room", &used, new.first().like(0.0))?,
        };
        let update = CacheUpdate { axis: 2, starts: Some(self.starts.clone()), is_circular: false };
        let all = update.apply(b, &room, new)?;
        if all.shape[2].equals(total) {
            return Ok([all.clone(), all]);
        }
        // An update of its own, so that attention does not wait for the rows that are not in use.
        let part = b.map("used", &used, |at| room.at(at))?;
        Ok([all, update.apply(b, &part, new)?])
    }
}
