//! Random numbers, as a hash of a seed, the number of the run and an element's position.

use std::f64::consts::TAU;

use raddle_ir::{BinaryOp, DType, Expr, Extent, Function, Index};

use crate::{Builder, Result, Value};

/// Wellons's hash of 32 bits, in which each bit of `x` changes each of the result's half the time.
fn mixed(x: Expr) -> Expr {
    let folded = |x: Expr, bits: f64| {
        x.clone().binary(BinaryOp::BitXor, x.clone().binary(BinaryOp::Shr, x.like(bits)))
    };
    folded(
        folded(folded(x, 16.0) * f64::from(0x7feb_352d_u32), 15.0) * f64::from(0x846c_a68b_u32),
        16.0,
    )
}

/// Numbers between 0 and 1 that are neither, as `f32`. Each `stream` of a seed has its own.
pub fn uniform(b: &mut Builder, shape: &[Extent], seed: u32, stream: u32) -> Result<Value> {
    let (run, step) = (b.run_number()?, b.open_counter.map(|id| b.value(id).first()));
    let word = |own: Expr| own.cast(DType::U32);
    let start = mixed(Expr::number(DType::U32, seed.into())) + f64::from(stream);
    let key = b.map("key", &[], |_| {
        [run].into_iter().chain(step).fold(start, |all, own| mixed(mixed(all) + word(own)))
    })?;
    let bits = b.map("bits", shape, |at| {
        let append = |flat: Expr, (index, extent): (&Index, &Extent)| {
            flat * word(extent.index().to_expr()) + word(index.to_expr())
        };
        let flat = at.iter().zip(shape).fold(Expr::number(DType::U32, 0.0), append);
        mixed(flat + key.first()).binary(BinaryOp::BitXor, key.first())
    })?;
    b.pointwise("uniform", &bits, |bits, _| {
        let high = mixed(bits.clone()).binary(BinaryOp::Shr, bits.like(9.0));
        (high.cast(DType::I32).cast(DType::F32) + 0.5) / f64::from(1 << 23)
    })
}

/// With a mean of 0 and a deviation of 1, by Box and Muller's transform.
pub fn normal(b: &mut Builder, shape: &[Extent], seed: u32) -> Result<Value> {
    let (radius, angle) = (uniform(b, shape, seed, 0)?, uniform(b, shape, seed, 1)?);
    b.pointwise("normal", &radius, |own, at| {
        (own.log() * -2.0).sqrt() * (angle.at(at) * TAU).call(Function::Cos)
    })
}

/// So many classes for each row of `logits`, by Gumbel's trick: the best, once noise is added to each.
pub fn classes(b: &mut Builder, logits: &Value, count: i64, seed: u32) -> Result<Value> {
    let [rows, classes] = logits.extents()?;
    let noise = uniform(b, &shape![rows, count, classes], seed, 0)?;
    let scores = b.pointwise("scores", &noise, |own, at| {
        load!(logits, at[0], at[2]).cast(DType::F32) - (-own.log()).log()
    })?;
    let [_, best] = crate::sort::top_k(b, &scores, 2, &1.into(), true)?;
    crate::reshape::squeeze(b, &best, &[2])
}
