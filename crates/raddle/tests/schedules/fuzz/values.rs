//! What the floating-point inputs of a case hold.

use raddle_ir::{Array, Scalar};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// What the programs divide by, and no binary fraction is.
pub const STEP: f32 = 3.7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Values {
    /// Small whole numbers, whose sums are exact in any order.
    Whole,
    Fractions,
    /// A few are NaN or infinite.
    Special,
    /// A few are far larger than the rest.
    Outliers,
    /// A run of them is zero.
    Zeros,
    /// All along the last axis are equal, and large.
    FlatRows,
    /// Multiples of [`STEP`].
    Multiples,
    /// All inputs are equal.
    Equal,
    /// Integers fill their types, and most are at its ends.
    Extremes,
}

impl Values {
    pub fn draw(random: &mut ChaCha8Rng) -> Values {
        use Values::*;
        let others = [Fractions, Special, Special, Outliers, Zeros, FlatRows, Multiples, Equal];
        if random.random_bool(0.4) { Whole } else { *others.choose(random).unwrap() }
    }

    /// The value of the input at `position`, in place of `whole`.
    pub fn of(self, whole: Array, seed: u64, position: usize) -> Array {
        if self == Values::Extremes && whole.dtype().is_small_integer() {
            return extremes(&whole, seed, position);
        }
        if self == Values::Whole || !whole.dtype().is_float() || whole.is_empty() {
            return whole;
        }
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        random.set_stream(if self == Values::Equal { 1 } else { 1 + position as u64 });
        let (count, row) = (whole.len(), whole.shape().last().copied().unwrap_or(1));
        let mut values = Vec::from_iter((0..count).map(|_| random.random_range(-4.0..4.0f32)));
        let mut sprinkle = |values: &mut [f32], choices: &[f32]| {
            for _ in 0..random.random_range(1..=3) {
                values[random.random_range(0..count)] = *choices.choose(random).unwrap();
            }
        };
        match self {
            Values::Special => sprinkle(&mut values, &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]),
            Values::Outliers => sprinkle(&mut values, &[-9999.0, 6e4, 1e9, -1e20, f32::MIN, -95.0]),
            Values::Zeros => {
                let (start, length) = (seed as usize % row, row.div_ceil(2));
                values
                    .chunks_mut(row)
                    .for_each(|row| row.iter_mut().skip(start).take(length).for_each(|x| *x = 0.0));
            }
            Values::FlatRows => values.chunks_mut(row).for_each(|row| row.fill(1000.0 * row[0])),
            Values::Multiples => values.iter_mut().for_each(|x| *x = (*x * 16.0).round() * STEP),
            _ => {}
        }
        let values = values.into_iter().map(|value| Scalar::Float(value.into()));
        Array::from_values(whole.dtype(), whole.shape().to_vec(), values)
    }
}

fn extremes(like: &Array, seed: u64, position: usize) -> Array {
    let (random, all) = (&mut ChaCha8Rng::seed_from_u64(seed), like.dtype().values());
    random.set_stream(1 + position as u64);
    let ends = [vec![all.min], vec![all.max], vec![all.min, all.max], vec![]]
        .choose(random)
        .unwrap()
        .clone();
    let values = (0..like.len()).map(|_| match ends.choose(random) {
        Some(&end) if random.random_bool(0.9) => Scalar::Int(end),
        _ => Scalar::Int(random.random_range(all.min..=all.max)),
    });
    Array::from_values(like.dtype(), like.shape().to_vec(), values)
}
