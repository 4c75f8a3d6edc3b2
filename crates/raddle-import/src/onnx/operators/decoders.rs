//! What ONNX Runtime GenAI's model builder writes, in the domain `com.microsoft`.

use raddle_ir::DType;
use raddle_ops::attention::{Attention, RotaryEmbedding, merge_heads, split_heads};
use raddle_ops::cache::Step;
use raddle_ops::shape::checked;
use raddle_ops::{Result, Value, ensure, rearrange};

use super::microsoft::refuse_flags;
use super::sequences::merged;
use crate::onnx::node::{Node, required};

/// The rows of the tables at `tables` that the positions at `position` name. One position stands for
/// the first token's.
fn rotation(node: &mut Node, x: &Value, rows: Value, tables: usize) -> Result<RotaryEmbedding> {
    let (cosines, sines) = (node.input_of(tables, x.dtype)?, node.input_of(tables + 1, x.dtype)?);
    cosines.extents::<2>()?;
    let rotated = Some(2 * cosines.fixed_size(1)?);
    let rows = match rows.sizes()[..] {
        [] | [1] => node.builder.map("positions", &x.shape[2..3], |at| {
            rows.first().cast(DType::I64) + at[0].to_expr()
        })?,
        _ => rows,
    };
    Ok(RotaryEmbedding { cosines, sines, rows: Some(rows), rotated, is_interleaved: false })
}

pub fn rotary_embedding(node: &mut Node) -> Result<Value> {
    refuse_flags(node, &["is_packed_batching"])?;
    ensure!(node.float_or("scale", 1.0)? == 1.0, Unsupported, "scale is not supported");
    let (mut x, heads) = (node.float_input(0)?, node.int("num_heads")?.filter(|&own| own > 0));
    let [_, half] = node.input(2)?.extents()?;
    let rotated =
        node.int("rotary_embedding_dim")?.filter(|&own| own > 0).unwrap_or(2 * half.get());
    ensure!(rotated == 2 * half.get(), "the caches must have half of {rotated} columns");
    if x.rank() != 4 {
        let width = x.extents::<3>()?[2].get();
        x = split_heads(node.builder, &x, heads.unwrap_or(width / rotated.max(1)).max(1))?;
    }
    let (rows, is_interleaved) = (node.index_input(1)?, node.flag("interleaved", false)?);
    let embedding = RotaryEmbedding { is_interleaved, ..rotation(node, &x, rows, 2)? };
    embedding.apply(node.builder, &x).and_then(|y| merged(node, y))
}

pub fn group_query_attention(node: &mut Node) -> Result<Vec<Value>> {
    refuse_flags(node, &["qk_output"])?;
    node.ignore(&["kv_cache_bit_width", "k_quant_type", "v_quant_type", "qk_norm_epsilon"]);
    ensure!(node.int("smooth_softmax")? != Some(1), Unsupported, "smooth_softmax is not supported");
    if let Some(position) = (11..node.inputs.len()).find(|&own| node.optional(own).is_some()) {
        let name = &node.proto.input[position];
        ensure!(
            false,
            Unsupported,
            "sinks, scales, norms and query lengths, such as `{name}`, are not supported"
        );
    }
    let count = |name| required(name, node.count(name)?);
    let (first, shared) = (node.float_input(0)?, count("kv_num_heads")?);
    let (heads, dtype) = ([count("num_heads")?, shared, shared], first.dtype);
    let parts = match node.optional(1) {
        Some(_) => vec![first, node.input_of(1, dtype)?, node.input_of(2, dtype)?],
        None => {
            let size = first.extents::<3>()?[2].get() / heads.iter().sum::<i64>();
            rearrange::split(
                node.builder,
                &first,
                2,
                3,
                heads.map(|own| (own * size).into()).into(),
            )?
        }
    };
    let [queries, keys, values] = [0, 1, 2].map(|n| split_heads(node.builder, &parts[n], heads[n]));
    let (mut queries, mut keys, values) = (queries?, keys?, values?);
    let pasts = [node.optional_of(3, dtype)?, node.optional_of(4, dtype)?];
    let state = pasts[0].as_ref().filter(|own| node.builder.state_inputs.contains(&own.id));
    // Keeping the rows that have left the window changes no result, if only a stream sees them.
    let evicts = node.flag("sliding_window_cache", false)?;
    ensure!(
        !evicts || state.is_some(),
        Unsupported,
        "sliding_window_cache needs the caches as state"
    );
    let (lasts, total) = match (node.index_input(5)?, node.extents(6), state) {
        // A stream knows its length, and each run holds `seqlens_k` to that.
        (lasts, Err(_), Some(past)) => {
            (lasts, vec![checked(past.extents::<4>()?[2].checked_add(&keys.shape[2]))?])
        }
        (lasts, total, _) => (lasts, total?),
    };
    ensure!(total.len() == 1, "total_sequence_length must be a scalar");
    let step = Step::new(node.builder, pasts[0].as_ref(), &keys, &lasts, &total[0])?;
    let is_interleaved = node.flag("rotary_interleaved", false)?;
    if node.flag("do_rotary", false)? {
        let rows = node.optional_index(9)?.map_or_else(|| step.positions(node.builder), Ok)?;
        let embedding = RotaryEmbedding { is_interleaved, ..rotation(node, &queries, rows, 7)? };
        queries = embedding.apply(node.builder, &queries)?;
        keys = embedding.apply(node.builder, &keys)?;
    }
    let [all_keys, keys] = step.write(node.builder, pasts[0].as_ref(), &keys)?;
    let [all_values, values] = step.write(node.builder, pasts[1].as_ref(), &values)?;
    let layer = Attention {
        scale: node.float("scale")?.filter(|&scale| scale != 0.0),
        softcap: node.float("softcap")?.filter(|&cap| cap > 0.0),
        mask: node.optional_of(10, dtype)?,
        key_counts: Some(step.ends(node.builder)?),
        behind: node.int("local_window_size")?.filter(|&size| size > 0).map(|size| size - 1),
        ahead: node.flag("causal", true)?.then_some(0),
        ..Attention::default()
    };
    let (y, _) = layer.apply(node.builder, [&queries, &keys, &values])?;
    Ok(vec![merge_heads(node.builder, &y)?, all_keys, all_values])
}
