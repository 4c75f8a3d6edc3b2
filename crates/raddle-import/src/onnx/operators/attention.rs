//! Attention, and what goes with it.

use raddle_ir::{Condition, DType, Expr, Extent, Index};

use super::normalize::Exponentials;
use super::rearrange::join;
use super::recurrent::check_steps;
use crate::onnx::expression::{Formula, one_of, position};
use crate::onnx::node::{Node, required};
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, extents, fixed, replaced};

/// An input as batch, heads, sequence and features. With three axes, `attribute` counts its heads.
fn heads(node: &mut Node, position: usize, attribute: &str) -> Result<Value> {
    let (x, count) = (node.input_of(position, node.float_input(0)?.dtype)?, node.count(attribute)?);
    if x.rank() == 4 {
        return Ok(x);
    }
    let ([batch, length, width], count) = (x.extents()?, required(attribute, count)?);
    ensure!(fixed(&width)? % count == 0, "{count} heads do not divide {width} features");
    let size = width.get() / count;
    node.map("heads", &[batch, count.into(), length, size.into()], |at| {
        x.at(&[at[0].clone(), at[2].clone(), at[1].clone() * size + at[3].clone()])
    })
}

/// The inverse of [`heads`], if the first input has three axes.
fn merged(node: &mut Node, y: Value) -> Result<Value> {
    if node.input(0)?.rank() == 4 {
        return Ok(y);
    }
    let size = y.size(3).max(1);
    node.map(
        "merged",
        &[y.shape[0].clone(), y.shape[2].clone(), (y.size(1) * y.size(3)).into()],
        |at| y.at(&[at[0].clone(), at[2].clone() / size, at[1].clone(), at[2].clone() % size]),
    )
}

/// How many heads of the queries share one of the keys.
fn group_size(queries: &Value, keys: &Value, values: &Value) -> Result<i64> {
    let [batch, count, _, size] = queries.extents()?;
    let shared = [batch, keys.shape[1].clone(), keys.shape[2].clone()];
    keys.clone().shaped("the keys' tensor", &[&shared[..], &[size]].concat())?;
    values.clone().shaped("the values' tensor", &[&shared[..], &values.shape[3..]].concat())?;
    let (count, groups) = (fixed(&count)?, keys.fixed(1)?);
    ensure!(
        count > 0 && groups > 0 && count % groups == 0,
        "{groups} heads of keys do not divide {count} of queries"
    );
    values.fixed(3).and(queries.fixed(3)).map(|_| count / groups)
}

pub fn attention(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["softmax_precision"]);
    let queries = heads(node, 0, "q_num_heads")?;
    let mut cached = |position: usize| {
        let new = heads(node, position, "kv_num_heads")?;
        let past = node.optional_of(position + 3, new.dtype)?;
        past.map_or(Ok(new.clone()), |past| join(node, "present", &[past, new], 2))
    };
    let (keys, values) = (cached(1)?, cached(2)?);
    let group = group_size(&queries, &keys, &values)?;
    let shared = |at: &[Index], row: &Index, column: &Index| {
        [at[0].clone(), at[1].clone() / group, row.clone(), column.clone()]
    };
    let shape = replaced(&queries.shape, 3, keys.shape[2].clone());
    let products = node.sum("scores", &shape, &queries.shape[3..], |at, r| {
        queries.at(&replaced(at, 3, r[0].clone())) * keys.at(&shared(at, &at[3], &r[0]))
    })?;
    let scale = node.float_or("scale", 1.0 / (queries.size(3) as f64).sqrt())?;
    let scaled = node.then("scaled", &products, |x, _| x * scale)?;
    let capped = match node.float_or("softcap", 0.0)? {
        cap if cap > 0.0 => node.then("capped", &scaled, |x, _| (x / cap).tanh() * cap)?,
        _ => scaled.clone(),
    };
    let masked = masked(node, &capped)?;
    let Exponentials { powers, sum, largest, .. } = Exponentials::new(node, masked.clone(), 3..4)?;
    let weights = node.then("weights", &powers, |power, at| {
        largest.at(&at[..3]).differs(f64::NEG_INFINITY).pick(power / sum.at(&at[..3]), 0.0)
    })?;
    let y = node.sum("", &replaced(&shape, 3, values.shape[3].clone()), &shape[3..], |at, r| {
        weights.at(&replaced(at, 3, r[0].clone())) * values.at(&shared(at, &r[0], &at[3]))
    })?;
    let mode = node.int("qk_matmul_output_mode")?.unwrap_or(0);
    ensure!((0..4).contains(&mode), "qk_matmul_output_mode must be from 0 to 3");
    let shown = [scaled, capped, masked, weights][mode as usize].clone();
    Ok(vec![merged(node, y)?, keys, values, shown])
}

/// The scores with the mask added, and minus infinity where a query may not look.
fn masked(node: &mut Node, scores: &Value) -> Result<Value> {
    let (shape, hidden) = (&scores.shape, Expr::number(scores.dtype, f64::NEG_INFINITY));
    let mut mask = node
        .optional(3)
        .map(|_| {
            node.input_where(3, "bool or like the queries", |own| {
                own == DType::Bool || own == scores.dtype
            })
        })
        .transpose()?;
    // A mask may leave out the last keys.
    let covered = mask.as_ref().and_then(|mask| mask.shape.last().cloned());
    let covered =
        covered.filter(|own| own.get() < shape[3].get() && (own.get() != 1 || node.opset >= 24));
    let mask_shape = replaced(shape, 3, covered.clone().unwrap_or(shape[3].clone()));
    mask = mask.map(|mask| mask.fitting(&mask_shape)).transpose()?;
    let lengths = node
        .optional_of(6, DType::I64)?
        .map(|each| each.shaped("nonpad_kv_seqlen", &shape[..1]))
        .transpose()?;
    let past = node.optional(4).map(|past| past.shape[2].index());
    ensure!(past.is_none() || lengths.is_none(), "nonpad_kv_seqlen cannot go with a past");
    let window = |name| node.int(name).map(|size| size.filter(|&size| size >= 0));
    let (behind, ahead) = (window("left_window_size")?, window("right_window_size")?);
    let ahead = if node.flag("is_causal", false)? { Some(0) } else { ahead };
    node.then("masked", scores, |score, at| {
        let mut score = match mask.map(|mask| mask.broadcast(&mask_shape, at)) {
            Some(mask) if mask.dtype() == DType::Bool => mask.pick(score, &hidden),
            Some(mask) => score + mask,
            None => score,
        };
        let inside =
            covered.iter().map(|end| Condition::less(at[3].clone(), end.index())).collect();
        score = Expr::when(inside, score, hidden.clone());
        let narrow = |index: Index| position(&index).cast(DType::I32);
        let mut distance = narrow(at[3].clone() - at[2].clone() - past.unwrap_or_default());
        if let Some(length) = lengths.map(|lengths| lengths.at(&at[..1]).cast(DType::I32)) {
            score = narrow(at[3].clone()).below(&length).pick(score, &hidden);
            distance = distance + narrow(shape[2].index()) - length;
        }
        let limit = |size: i64| size.min(i32::MAX.into()) as f64;
        let tests = [
            ahead.map(|size| distance.at_most(limit(size))),
            behind.map(|size| (-distance.clone()).at_most(limit(size))),
        ];
        tests.into_iter().flatten().fold(score, |score, test| test.pick(score, &hidden))
    })
}

pub fn rotary_embedding(node: &mut Node) -> Result<Value> {
    let x = heads(node, 0, "num_heads")?;
    let turned = node.int("rotary_embedding_dim")?.filter(|&size| size != 0).unwrap_or(x.fixed(3)?);
    ensure!(
        turned % 2 == 0 && (2..=x.size(3)).contains(&turned),
        "{turned} of {} features cannot be turned in pairs",
        x.size(3)
    );
    let (half, is_interleaved) = (turned / 2, node.flag("interleaved", false)?);
    let tokens = [x.shape[0].clone(), x.shape[2].clone()];
    let rows = node.optional(3).map(|_| node.index_input(3)?.fitting(&tokens)).transpose()?;
    let table_shape = [&tokens[..], &[half.into()]].concat();
    let table = |position: usize| {
        let table = node.input_of(position, x.dtype)?;
        match rows {
            Some(_) => {
                table.clone().shaped("a cache", &[table.extents::<2>()?[0].clone(), half.into()])
            }
            None => table.fitting(&table_shape),
        }
    };
    let (cosines, sines) = (table(1)?, table(2)?);
    let y = node.map("", &x.shape, |at| {
        let (token, feature) = ([at[0].clone(), at[2].clone()], at[3].clone());
        let read =
            |table: &Value, pair: &Index| match &rows {
                Some(rows) => table
                    .lookup(vec![rows.broadcast(&tokens, &token).looked_up(), pair.clone().into()]),
                None => table
                    .broadcast(&table_shape, &[&token[..], std::slice::from_ref(pair)].concat()),
            };
        let side = |pair: Index, other: Index, sign: f64| {
            x.at(at) * read(&cosines, &pair)
                + x.at(&replaced(at, 3, other)) * read(&sines, &pair) * sign
        };
        let (is_first, first, second) = if is_interleaved {
            let pair = feature.clone() / 2;
            (
                Condition::less(feature.clone() % 2, 1),
                side(pair.clone(), pair.clone() * 2 + 1, -1.0),
                side(pair.clone(), pair * 2, 1.0),
            )
        } else {
            let back = feature.clone() - half;
            (
                Condition::less(feature.clone(), half),
                side(feature.clone(), feature.clone() + half, -1.0),
                side(back.clone(), back, 1.0),
            )
        };
        let is_turned =
            Vec::from_iter((turned < x.size(3)).then(|| Condition::less(feature, turned)));
        Expr::when(is_turned, Expr::when(vec![is_first], first, second), x.at(at))
    })?;
    merged(node, y)
}

/// A token at a time, with a matrix for each head as its state.
pub fn linear_attention(node: &mut Node) -> Result<Vec<Value>> {
    node.ignore(&["chunk_size"]);
    ensure!(node.int("v_num_heads")?.unwrap_or(0) == 0, "v_num_heads is not supported");
    let [batch, steps, _] = node.input(0)?.extents()?;
    let (queries, keys, values) = (
        heads(node, 0, "q_num_heads")?,
        heads(node, 1, "kv_num_heads")?,
        heads(node, 2, "kv_num_heads")?,
    );
    let (group, dtype) = (group_size(&queries, &keys, &values)?, queries.dtype);
    let rule = node.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let decay = rule
        .contains("gated")
        .then(|| heads(node, 4, "kv_num_heads")?.fitting(&keys.shape))
        .transpose()?;
    let tokens = [batch.clone(), steps.clone(), keys.shape[1].clone()];
    let rates =
        rule.contains("delta").then(|| node.input_of(5, dtype)?.fitting(&tokens)).transpose()?;
    let shape: Vec<Extent> = extents(&[batch.get(), keys.size(1), keys.size(3), values.size(3)]);
    let mut state = match node.optional_of(3, dtype)? {
        Some(past) => past.shaped("past_state", &shape)?,
        None => node.map("state", &shape, |_| Expr::number(dtype, 0.0))?,
    };
    let scale = node
        .float("scale")?
        .filter(|&scale| scale != 0.0)
        .unwrap_or(1.0 / (keys.size(3) as f64).sqrt());
    check_steps(&keys.shape[2])?;
    ensure!(keys.size(2) == steps.get(), "the keys and the queries differ in length");
    let mut outputs = Vec::new();
    for step in (0..steps.get()).map(Index::from) {
        let now = |at: &[Index], feature: &Index| {
            [at[0].clone(), at[1].clone(), step.clone(), feature.clone()]
        };
        let recalled = |node: &mut Node, state: &Value, by: &Value, group: i64| {
            node.sum(
                "read",
                &[batch.clone(), by.shape[1].clone(), shape[3].clone()],
                &shape[2..3],
                |at, r| {
                    by.at(&now(at, &r[0]))
                        * state.at(&[
                            at[0].clone(),
                            at[1].clone() / group,
                            r[0].clone(),
                            at[2].clone(),
                        ])
                },
            )
        };
        if let Some(decay) = &decay {
            state = node.then("decayed", &state, |old, at| {
                old * decay.broadcast(&keys.shape, &now(at, &at[2])).exp()
            })?;
        }
        let known = rates.as_ref().map(|_| recalled(node, &state, &keys, 1)).transpose()?;
        state = node.then("state", &state, |old, at| {
            let value = rates.iter().zip(known).fold(
                values.at(&now(at, &at[3])),
                |value, (rates, known)| {
                    let rate =
                        rates.broadcast(&tokens, &[at[0].clone(), step.clone(), at[1].clone()]);
                    rate * (value - known.at(&[at[0].clone(), at[1].clone(), at[3].clone()]))
                },
            );
            old + keys.at(&now(at, &at[2])) * value
        })?;
        outputs.push(recalled(node, &state, &queries, group)?);
    }
    let y = node.map("", &replaced(&queries.shape, 3, shape[3].clone()), |at| {
        one_of(
            &at[2],
            outputs
                .iter()
                .map(|each| each.at(&[at[0].clone(), at[1].clone(), at[3].clone()]) * scale),
        )
    })?;
    Ok(vec![merged(node, y)?, state])
}
