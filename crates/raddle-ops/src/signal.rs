//! Fourier transforms, as products with small tables in `f64`, and their windows.

use std::f64::consts::TAU;

use raddle_ir::builder::one_of;
use raddle_ir::{Condition, DType, Expr, Function, Index};

use crate::{Builder, Result, Value};

/// A table grows with the square of its length, so longer transforms are taken in factors.
const MAX_FACTOR: i64 = 32;
const MAX_PRIME: i64 = 4096;
const MAX_LENGTH: i64 = 1 << 28;

pub struct Dft {
    /// The samples are cut or padded to this.
    pub length: i64,
    pub is_inverse: bool,
    /// Whether the spectrum leaves out the half that mirrors the other.
    pub is_one_sided: bool,
}

impl Dft {
    /// `x` has samples along `axis`, and their real and perhaps imaginary parts along its last.
    pub fn apply(self, b: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
        let (Dft { length, is_inverse, is_one_sided }, last) = (self, x.rank() - 1);
        let fits = (1..=MAX_LENGTH).contains(&length);
        ensure!(fits, Limit, "the length is {length}, and must be from 1 to 2^28");
        let has_parts = axis < last && matches!(x.size(last), 1 | 2);
        ensure!(has_parts, "the last axis must hold 1 or 2 parts of each number");
        let (is_real, parts) = (is_inverse && is_one_sided, x.fixed_size(last)?);
        let samples = x.fixed_size(axis)?.min(if is_real { length / 2 + 1 } else { length });
        let rows = shape![x.shape[..axis], x.shape[axis + 1..last]];
        let rank = rows.len();
        let planes = b.map("planes", &shape![rows, parts, length], |at| {
            let sample = |n: &Index| {
                let value = load!(x, at[..axis], n, at[axis..=rank]).cast(DType::F64);
                value.only_where([Condition::less(n, samples)])
            };
            let (own, mirrored) = (&at[rank + 1], sample(&(-&at[rank + 1] + length)));
            let conjugate = one_of(&at[rank], [mirrored.clone(), -mirrored]);
            let is_given = is_real.then(|| Condition::less(own, length / 2 + 1));
            Expr::when(Vec::from_iter(is_given), sample(own), conjugate)
        })?;
        let all = transform(b, &planes, if is_inverse { TAU } else { -TAU })?;
        let count = if is_one_sided && !is_real { length / 2 + 1 } else { length };
        let shape =
            shape![x.shape[..axis], count, x.shape[axis + 1..last], if is_real { 1 } else { 2 }];
        b.map("", &shape, |at| {
            let value = load!(all, at[..axis], at[axis + 1..], at[axis]);
            if is_inverse { value / length as f64 } else { value }.cast(x.dtype)
        })
    }
}

/// The factor of part `from` of a sample in part `to` of its product with `a * b` steps of a `turn`.
fn rotation(turn: f64, steps: i64, [a, b]: [&Index; 2], [to, from]: [&Index; 2]) -> Expr {
    let taken = (a.to_expr() * b.to_expr()).remainder(steps as f64);
    let angle = taken.clone().cast(DType::F64) * (turn / steps as f64);
    let [cosine, sine] = [Function::Cos, Function::Sin].map(|each| angle.call(each));
    // The sine of half a turn is 0, so that the last bin of a real signal is real.
    let sine = (taken * 2.0).differs(steps as f64).pick(sine, 0.0);
    one_of(to, [one_of(from, [cosine.clone(), -&sine]), one_of(from, [sine, cosine])])
}

/// Cooley and Tukey's algorithm, along the last axis. The one before it has the parts.
fn transform(b: &mut Builder, x: &Value, turn: f64) -> Result<Value> {
    let rank = x.rank() - 2;
    let (rows, parts, length) = (&x.shape[..rank], x.size(rank), x.size(rank + 1));
    let passes = (length as f64).log(MAX_FACTOR as f64).ceil().max(1.0);
    let wanted = (length as f64).powf(1.0 / passes).round() as i64;
    let mut factors = (2..=wanted).rev().chain(wanted + 1..=MAX_PRIME);
    let first = if length == 1 { Some(1) } else { factors.find(|own| length % own == 0) };
    let first =
        first.ok_or_else(|| error!(Limit, "the length has a prime factor above {MAX_PRIME}"))?;
    let rest = length / first;
    let table = b.map("table", &shape![2, first, parts, first], |at| {
        rotation(turn, first, [&at[1], &at[3]], [&at[0], &at[2]])
    })?;
    let sums = b.sum("sums", &shape![rows, 2, first, rest], &table.shape[2..], |at, r| {
        load!(x, at[..rank], r[0], &r[1] * rest + &at[rank + 2])
            * load!(table, at[rank..rank + 2], r)
    })?;
    if rest == 1 {
        return b.map("spectrum", &shape![rows, 2, first], |at| load!(sums, at, 0));
    }
    let twiddles = b.map("twiddles", &shape![2, 2, first, rest], |at| {
        rotation(turn, length, [&at[2], &at[3]], [&at[0], &at[1]])
    })?;
    let turned = b.map("turned", &shape![rows, first, 2, rest], |at| {
        let [k, part, n] = [0, 1, 2].map(|axis| &at[rank + axis]);
        let term =
            |from: i64| load!(sums, at[..rank], from, k, n) * load!(twiddles, part, from, k, n);
        term(0) + term(1)
    })?;
    let inner = transform(b, &turned, turn)?;
    b.map("spectrum", &shape![rows, 2, length], |at| {
        load!(inner, at[..rank], &at[rank + 1] % first, at[rank], &at[rank + 1] / first)
    })
}

/// Cuts a batch of samples, with their parts, into frames of `length` that start `step` apart.
pub fn frames(
    b: &mut Builder,
    x: &Value,
    length: i64,
    step: i64,
    window: Option<Value>,
) -> Result<Value> {
    let [batch, samples, parts] = x.extents()?;
    let fits = step > 0 && length > 0 && b.assume_at_most(&length.into(), &samples)?;
    ensure!(fits, "frames of {length} in steps of {step} do not fit {samples} samples");
    window.iter().try_for_each(|window| window.check_shape("the window", &shape![length]))?;
    let step = step.min(samples.get());
    let count = crate::shape::steps_between(&(length - 1).into(), &samples, step)?;
    b.map("frames", &shape![batch, count, length, parts], |at| {
        let sample = load!(x, at[0], &at[1] * step + &at[2], at[3]);
        window.iter().fold(sample, |sample, window| sample * load!(window, at[2]))
    })
}

/// The sum of each weight times the cosine of so many turns as its position says.
pub fn cosine_window(
    b: &mut Builder,
    size: i64,
    is_periodic: bool,
    weights: &[f64],
    dtype: DType,
) -> Result<Value> {
    let period = size as f64 - f64::from(!is_periodic);
    b.map("", &shape![size], |at| {
        let angle = at[0].to_expr().cast(DType::F64) * (TAU / period);
        let term = |sum: Expr, (turns, &weight): (u8, &f64)| {
            sum + (&angle * f64::from(turns)).call(Function::Cos) * weight
        };
        (1..).zip(&weights[1..]).fold(angle.like(weights[0]), term).cast(dtype)
    })
}

/// Triangular filters, evenly spaced in mels between two frequencies, with a column for each.
pub fn mel_weights(
    b: &mut Builder,
    [count, length, rate]: [i64; 3],
    edges: [f64; 2],
    dtype: DType,
) -> Result<Value> {
    ensure!(count > 0 && length > 0 && rate > 0, "the counts and the rate must be positive");
    let [low, high] = edges.map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10());
    let bins = b.map("bins", &shape![count.saturating_add(2)], |at| {
        let mel = at[0].to_expr().cast(DType::F64) * ((high - low) / (count as f64 + 2.0)) + low;
        let hertz = (mel.like(10.0).pow(mel / 2595.0) - 1.0) * 700.0;
        (hertz * (length as f64 + 1.0) / rate as f64).floor()
    })?;
    b.map("", &shape![length / 2 + 1, count], |at| {
        let (bin, [start, peak, end]) =
            (at[0].to_expr().cast(DType::F64), [0, 1, 2].map(|n| load!(bins, &at[1] + n)));
        let (rising, falling) = (
            (&bin - start.clone()) / (&peak - start).max(1.0),
            (&end - bin.clone()) / (end - peak.clone()).max(1.0),
        );
        bin.differs(&peak).pick(bin.below(&peak).pick(rising, falling).max(0.0), 1.0).cast(dtype)
    })
}
