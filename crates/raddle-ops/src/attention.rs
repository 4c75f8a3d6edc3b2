//! Attention, and what goes with it. Operands have a batch, heads, a sequence and features.

use raddle_ir::numerics::half_behind;
use raddle_ir::{Condition, DType, Expr, Extent, Index, Subscript};

use crate::normalize::Exponentials;
use crate::region::Carried;
use crate::shape::{checked, fixed};
use crate::{Builder, Result, Value};

/// A causal attention skips whole blocks of so many rows and keys, which register tiles divide.
const ROW_BLOCK: i64 = 24;
const KEY_BLOCK: i64 = 64;

/// Gives heads to a tensor that has a batch, a sequence and features.
pub fn split_heads(b: &mut Builder, x: &Value, count: i64) -> Result<Value> {
    let [batch, length, width] = x.extents()?;
    ensure!(fixed(&width)? % count == 0, "{count} heads do not divide {width} features");
    let size = width.get() / count;
    let shape = shape![batch, count, length, size];
    b.map("heads", &shape, |at| load!(x, at[0], at[2], &at[1] * size + &at[3]))
}

/// The inverse of [`split_heads`].
pub fn merge_heads(b: &mut Builder, x: &Value) -> Result<Value> {
    let (shape, size) = (shape![x.shape[0], x.shape[2], x.size(1) * x.size(3)], x.size(3).max(1));
    b.map("merged", &shape, |at| load!(x, at[0], &at[2] / size, at[1], &at[2] % size))
}

/// How many heads of the queries share one of the keys.
pub fn group_size([queries, keys, values]: [&Value; 3]) -> Result<i64> {
    let [batch, count, _, size] = queries.extents()?;
    let shared = shape![batch, keys.shape[1..3]];
    keys.check_shape("the keys' tensor", &shape![shared, size])?;
    values.check_shape("the values' tensor", &shape![shared, values.shape[3..]])?;
    let (count, groups) = (fixed(&count)?, keys.fixed_size(1)?);
    let divides = count > 0 && groups > 0 && count % groups == 0;
    ensure!(divides, "{groups} heads of keys do not divide {count} of queries");
    values.fixed_size(3).and(queries.fixed_size(3)).map(|_| count / groups)
}

fn usual_scale(queries: &Value) -> f64 {
    1.0 / (queries.size(3) as f64).sqrt()
}

/// Scaled dot-product attention. A query that may see no key gives zeros.
#[derive(Default)]
pub struct Attention {
    /// The default is one over the root of the number of features.
    pub scale: Option<f64>,
    /// The bound that `tanh` squeezes the scores into.
    pub softcap: Option<f64>,
    /// Booleans that allow a key, or numbers that are added to the scores.
    pub mask: Option<Value>,
    /// How many keys the mask covers, if not all. The others are hidden.
    pub mask_length: Option<Extent>,
    /// How many keys come before the first query.
    pub past: Index,
    /// For each item of the batch, how many keys are real. The queries are the last of those.
    pub key_counts: Option<Value>,
    /// How far a query sees each way. Causal attention sees 0 ahead.
    pub behind: Option<i64>,
    pub ahead: Option<i64>,
    /// Whether the scores of hidden keys are needed too.
    pub gives_scores: bool,
}

impl Attention {
    /// The result, and the scores after each of scaling, capping, masking and the softmax.
    pub fn apply(&self, b: &mut Builder, operands: [&Value; 3]) -> Result<(Value, [Value; 4])> {
        let ([queries, keys, values], group) = (operands, group_size(operands)?);
        // Tensor cores take all four operands in the type that the values had.
        let half = half_behind(&b.graph, &values.at(&Index::axes(4))).filter(|_| b.is_for_gpu);
        let operand = |b: &mut Builder, x: &Value| match half {
            Some(half) => {
                b.cast("operand", x, half).and_then(|own| b.cast("operand", &own, x.dtype))
            }
            None => Ok(x.clone()),
        };
        let (queries, keys) = (&operand(b, queries)?, &operand(b, keys)?);
        // The heads that share their keys take turns as the rows of one product.
        let rows = checked(queries.shape[2].checked_mul(&group.into()))?;
        let shape = shape![keys.shape[..2], rows, keys.shape[2]];
        let by_head = |at: &[Index]| {
            indices![at[0], &at[1] * group + &at[2] % group, &at[2] / group, at[3..]]
        };
        // No query of a block of rows sees a key beyond this one.
        let skips = !self.gives_scores && !b.is_for_gpu && keys.size(2) > KEY_BLOCK;
        let horizon = |row: &Index| {
            let counted =
                self.key_counts.as_ref().map(|_| shape[3].index() - queries.shape[2].index());
            let last = (row / ROW_BLOCK * ROW_BLOCK + (ROW_BLOCK - 1)) / group;
            Some(
                last + counted.unwrap_or(self.past.clone())
                    + self.ahead.filter(|&own| skips && own < KEY_BLOCK)?,
            )
        };
        let products = b.sum("scores", &shape, &queries.shape[3..], |at, r| {
            let is_near = horizon(&at[2])
                .map(|last| Condition::at_least(last / KEY_BLOCK, &at[3] / KEY_BLOCK));
            (load!(queries, by_head(&at[..3]), r) * load!(keys, at[..2], at[3], r))
                .only_where(is_near)
        })?;
        let scale = self.scale.unwrap_or(usual_scale(queries));
        let scaled = b.pointwise("scaled", &products, |x, _| x * scale)?;
        let capped = match self.softcap {
            Some(cap) => b.pointwise("capped", &scaled, |x, _| (x / cap).tanh() * cap)?,
            None => scaled.clone(),
        };
        let masked =
            self.masked(b, &capped, &shape![queries.shape[..3], keys.shape[2]], by_head)?;
        let Exponentials { powers, sum, largest, .. } = Exponentials::new(b, &masked, 3..4)?;
        let weights = b.pointwise("weights", &powers, |power, at| {
            largest.at(&at[..3]).differs(f64::NEG_INFINITY).pick(power / sum.at(&at[..3]), 0.0)
        })?;
        let taken = operand(b, &weights)?;
        let y = b.sum("", &shape![shape[..3], values.shape[3]], &shape[3..], |at, r| {
            let is_near = horizon(&at[2]).map(|last| Condition::at_least(last, &r[0]));
            (load!(taken, at[..3], r) * load!(values, at[..2], r, at[3])).only_where(is_near)
        })?;
        let mut in_heads = |x: Value| match group {
            1 => Ok(x),
            _ => b.map("heads", &shape![queries.shape[..3], x.shape[3]], |at| {
                load!(x, at[0], &at[1] / group, &at[2] * group + &at[1] % group, at[3])
            }),
        };
        let [scaled, capped, masked, weights] =
            [scaled, capped, masked, weights].map(&mut in_heads);
        Ok((in_heads(y)?, [scaled?, capped?, masked?, weights?]))
    }

    /// The scores with the mask added, and minus infinity where a query may not look.
    fn masked(
        &self,
        b: &mut Builder,
        scores: &Value,
        shape: &[Extent],
        by_head: impl Fn(&[Index]) -> Vec<Index>,
    ) -> Result<Value> {
        let hidden = Expr::number(scores.dtype, f64::NEG_INFINITY);
        let mask_shape = shape![shape[..3], self.mask_length.as_ref().unwrap_or(&shape[3])];
        self.mask.iter().try_for_each(|mask| mask.check_broadcast(&mask_shape))?;
        b.pointwise("masked", scores, |score, at| {
            let at = &by_head(at)[..];
            let mut score = match self.mask.as_ref().map(|mask| mask.broadcast(&mask_shape, at)) {
                Some(mask) if mask.dtype() == DType::Bool => mask.pick(score, &hidden),
                Some(mask) => score + mask,
                None => score,
            };
            let covered = self.mask_length.iter().map(|end| Condition::less(&at[3], end.index()));
            score = Expr::when(covered.collect(), score, hidden.clone());
            let narrow = |index: &Index| index.to_expr().cast(DType::I32);
            let mut distance = narrow(&(&at[3] - &at[2] - &self.past));
            if let Some(counts) = &self.key_counts {
                let count = load!(counts, at[0]).cast(DType::I32);
                score = narrow(&at[3]).below(&count).pick(score, &hidden);
                distance = distance + narrow(&shape[2].index()) - count;
            }
            let limit = |size: i64| size.min(i32::MAX.into()) as f64;
            let ahead = self.ahead.map(|size| distance.at_most(limit(size)));
            let behind = self.behind.map(|size| (-distance).at_most(limit(size)));
            ahead.into_iter().chain(behind).fold(score, |score, test| test.pick(score, &hidden))
        })
    }
}

/// Rotates pairs of features by angles that depend on the token.
pub struct RotaryEmbedding {
    pub cosines: Value,
    pub sines: Value,
    /// Each token's row of the tables. Without these, the tables have a batch and a sequence.
    pub rows: Option<Value>,
    /// How many of the first features are rotated. The default is all.
    pub rotated: Option<i64>,
    /// Whether a pair is two neighbours, and not one feature from each half.
    pub is_interleaved: bool,
}

impl RotaryEmbedding {
    pub fn apply(&self, b: &mut Builder, x: &Value) -> Result<Value> {
        let RotaryEmbedding { cosines, sines, rows, .. } = self;
        let features = x.fixed_size(3)?;
        let rotated = self.rotated.unwrap_or(features);
        let pairs_up = rotated % 2 == 0 && (2..=features).contains(&rotated);
        ensure!(pairs_up, "{rotated} of {features} features cannot be turned in pairs");
        let (half, tokens) = (rotated / 2, shape![x.shape[0], x.shape[2]]);
        rows.iter().try_for_each(|rows| rows.check_broadcast(&tokens))?;
        [cosines, sines].iter().try_for_each(|table| match rows {
            Some(_) => table.check_shape("a cache", &shape![table.extents::<2>()?[0], half]),
            None => table.check_broadcast(&shape![tokens, half]),
        })?;
        b.map("", &x.shape, |at| {
            let (token, feature) = (indices![at[0], at[2]], &at[3]);
            let read = |table: &Value, pair: &Index| match rows {
                Some(rows) => load!(table, rows.broadcast(&tokens, &token).looked_up(), pair),
                None => table.broadcast(&shape![tokens, half], &indices![token, pair]),
            };
            let side = |pair: &Index, other: Index, sign: f64| {
                x.at(at) * read(cosines, pair) + load!(x, at[..3], other) * read(sines, pair) * sign
            };
            let result = if self.is_interleaved {
                let (pair, is_first) = (feature / 2, vec![Condition::less(feature % 2, 1)]);
                Expr::when(is_first, side(&pair, &pair * 2 + 1, -1.0), side(&pair, &pair * 2, 1.0))
            } else {
                let (back, is_first) = (feature - half, vec![Condition::less(feature, half)]);
                let second = side(&back, back.clone(), 1.0);
                Expr::when(is_first, side(feature, feature + half, -1.0), second)
            };
            let is_rotated = (rotated < features).then(|| Condition::less(feature, rotated));
            Expr::when(Vec::from_iter(is_rotated), result, x.at(at))
        })
    }
}

/// Takes a token at a time, with a matrix for each head as its state.
pub struct LinearAttention {
    /// The default is that of [`Attention`].
    pub scale: Option<f64>,
    /// The logarithm of what each step multiplies the state by, for each feature of the keys.
    pub decay: Option<Value>,
    /// The delta rule's rate, for each item of the batch, step and head.
    pub rates: Option<Value>,
    /// The default is zeros.
    pub state: Option<Value>,
}

impl LinearAttention {
    /// The result, and the last state.
    pub fn apply(self, b: &mut Builder, operands: [&Value; 3]) -> Result<[Value; 2]> {
        let LinearAttention { scale, decay, rates, state } = self;
        let ([queries, keys, values], group) = (operands, group_size(operands)?);
        let [batch, _, steps, _] = queries.extents()?;
        let tokens = shape![batch, steps, keys.shape[1]];
        decay.iter().try_for_each(|decay| decay.check_broadcast(&keys.shape))?;
        rates.iter().try_for_each(|rates| rates.check_broadcast(&tokens))?;
        let shape = shape![batch.get(), keys.size(1), keys.size(3), values.size(3)];
        let zero = Expr::number(queries.dtype, 0.0);
        let state = state.map_or_else(|| b.fill("state", &shape, zero), Ok)?;
        state.check_shape("past_state", &shape)?;
        ensure!(keys.size(2) == steps.get(), "the keys and the queries differ in length");
        let Carried { mut states, slices } = b.repeat(&steps, vec![state], |b, step, states| {
            let (mut state, step) = (states[0].clone(), step.first().checked());
            // A single decay or rate stands for all.
            let of_step = |x: &Value, whole: &[Extent], at: Vec<Subscript>| {
                let skipped = whole.len() - x.rank();
                let is_long = |axis: usize| x.size(axis - skipped) > 1;
                let own = |(axis, at): (usize, Subscript)| {
                    if is_long(axis) { at } else { Index::from(0).into() }
                };
                x.lookup(at.into_iter().enumerate().skip(skipped).map(own).collect())
            };
            let recall = |b: &mut Builder, state: &Value, by: &Value, group: i64| {
                b.sum("read", &shape![batch, by.shape[1], shape[3]], &shape[2..3], |at, r| {
                    load!(by, at[..2], step, r) * load!(state, at[0], &at[1] / group, r, at[2])
                })
            };
            if let Some(decay) = &decay {
                state = b.pointwise("decayed", &state, |old, at| {
                    old * of_step(decay, &keys.shape, list!(Subscript: at[..2], step, at[2])).exp()
                })?;
            }
            let known = rates.as_ref().map(|_| recall(b, &state, keys, 1)).transpose()?;
            state = b.pointwise("state", &state, |old, at| {
                let mut value = load!(values, at[..2], step, at[3]);
                if let Some((rates, known)) = rates.as_ref().zip(known) {
                    let rate = of_step(rates, &tokens, list!(Subscript: at[0], step, at[1]));
                    value = rate * (value - load!(known, at[..2], at[3]));
                }
                old + load!(keys, at[..2], step, at[2]) * value
            })?;
            Ok(Carried { slices: vec![recall(b, &state, queries, group)?], states: vec![state] })
        })?;
        let scale = scale.unwrap_or(usual_scale(keys));
        let y = b.map("", &shape![queries.shape[..3], shape[3]], |at| {
            load!(slices[0], at[2], at[..2], at[3]) * scale
        })?;
        Ok([y, states.remove(0)])
    }
}
