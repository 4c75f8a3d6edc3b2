//! Which elements of a large tensor are checked.

use std::collections::BTreeSet;

use raddle_ir::Array;
use rand::{Rng, RngExt};

/// At the start of an axis: more than any usual padding.
const BORDER: usize = 4;
/// At the end of an axis: the last vector, however it is cut, and the element before it.
const TAIL: usize = 17;
const SCATTERED: usize = 128;

/// Row-major positions: both ends of every axis, at the first corner, the last corner and a
/// random point, and others at random. The tensor is not empty.
pub fn choose(shape: &[usize], generator: &mut impl Rng) -> Vec<usize> {
    let count: usize = shape.iter().product();
    let mut chosen: BTreeSet<_> =
        (0..SCATTERED).map(|_| generator.random_range(0..count)).collect();
    for anchor in [0, count - 1, generator.random_range(0..count)] {
        let mut stride = count;
        for &size in shape {
            stride /= size;
            let start = anchor - anchor / stride % size * stride;
            let ends = (0..BORDER.min(size)).chain(size.saturating_sub(TAIL)..size);
            chosen.extend(ends.map(|index| start + index * stride));
        }
    }
    chosen.into_iter().collect()
}

/// Positions that chance would miss: the largest finite value, and the first and the last of the others.
pub fn remarkable(found: &Array) -> impl Iterator<Item = usize> {
    let (mut largest, mut special) = ((0, 0.0), None::<[usize; 2]>);
    for (position, size) in found.values().map(|value| value.as_f64().abs()).enumerate() {
        match size.is_finite() {
            true if size > largest.1 => largest = (position, size),
            true => {}
            false => special = Some([special.map_or(position, |[first, _]| first), position]),
        }
    }
    special.into_iter().flatten().chain([largest.0])
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn borders_and_tails_are_among_a_few_hundred_positions() {
        let chosen = choose(&[1000, 1, 2000], &mut rand_chacha::ChaCha8Rng::seed_from_u64(0));
        for (row, column) in [(0, 0), (0, 1999), (999, 0), (999, 1999), (3, 0), (999, 1983)] {
            assert!(chosen.contains(&(row * 2000 + column)), "{row}, {column}");
        }
        assert!(chosen.len() < 400 && chosen.iter().all(|&position| position < 2_000_000));
    }
}
