//! The normal form, the bounds and the prover, against evaluation at every point.

use raddle_ir::index::Facts;
use raddle_ir::{Condition, Index, Ranges, Var};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const CASES: u64 = 3000;

fn random_index(random: &mut ChaCha8Rng, depth: u32) -> Index {
    if depth == 0 {
        return Index::axis(random.random_range(0..3));
    }
    let inner = random_index(random, depth - 1);
    let number = [1, 2, 3, 4, 6, 7, 8, 12][random.random_range(0..8)];
    match random.random_range(0..7) {
        0 => inner / number,
        1 => inner % number,
        2 => inner + random.random_range(-9..10i64),
        3 => inner.clone() / number * number + inner % number,
        4 => random_index(random, depth - 1) - inner,
        _ => inner * number + random_index(random, depth - 1),
    }
}

/// Axes, conditions on them, and the points at which those hold.
struct Space {
    ranges: Ranges,
    conditions: Vec<Condition>,
    points: Vec<Vec<i64>>,
}

fn value(index: &Index, point: &[i64]) -> i64 {
    index.evaluate(&|var: Var| point[var.expect_axis()])
}

fn random_space(random: &mut ChaCha8Rng) -> Space {
    let shape = [0; 3].map(|_| random.random_range(1..9i64));
    let all: Vec<Vec<_>> = (0..shape.iter().product())
        .map(|n: i64| Index::from(n).unflatten(&shape).iter().map(Index::offset).collect())
        .collect();
    let conditions: Vec<_> = (0..random.random_range(0..3))
        .map(|_| {
            let index = random_index(random, 2);
            Condition::less(index.clone(), value(&index, &all[random.random_range(0..all.len())]))
        })
        .collect();
    let points = all
        .into_iter()
        .filter(|point| conditions.iter().all(|each| value(&each.0, point) >= 0))
        .collect();
    Space { ranges: Ranges::of_axes(shape), conditions, points }
}

#[test]
fn simplifying_keeps_every_value_and_bounds_hold_them() {
    for seed in 0..CASES {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let Space { ranges, conditions, points } = random_space(random);
        // Indices that hold a guarded sum are the ones that the guards change.
        let guarded = conditions
            .first()
            .map_or(Index::default(), |each| each.0.clone() * random.random_range(-2..3));
        let index = (random_index(random, 3) + guarded) / random.random_range(1..5)
            + random_index(random, 2);
        let ranges = ranges.assuming(&conditions);
        let (normal, bounds, test) = (
            index.simplified(&ranges),
            index.bounds(&ranges),
            Condition(index.clone()).simplified(&ranges),
        );
        for point in &points {
            let expected = value(&index, point);
            assert_eq!(value(&normal, point), expected, "seed {seed}: {index:?} became {normal:?}");
            assert!(
                (bounds.min..=bounds.max).contains(&expected),
                "seed {seed}: {index:?} leaves {bounds:?}"
            );
            assert_eq!(
                value(&test.0, point) >= 0,
                expected >= 0,
                "seed {seed}: {index:?} >= 0 became {test:?}"
            );
        }
    }
}

#[test]
fn the_prover_proves_nothing_false_and_most_that_is_true() {
    let (mut true_bounds, mut proved) = (0, 0);
    for seed in 0..CASES {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let Space { ranges, conditions, points } = random_space(random);
        let (facts, index) = (Facts::new(ranges).assuming(&conditions), random_index(random, 3));
        let Some(least) = points.iter().map(|point| value(&index, point)).min() else { continue };
        assert!(!facts.is_impossible(), "seed {seed}");
        assert!(
            !facts.proves(&Condition::at_least(index.clone(), least + 1)),
            "seed {seed}: {index:?}"
        );
        true_bounds += 1;
        proved += u32::from(facts.proves(&Condition::at_least(index, least)));
    }
    assert!(proved * 10 >= true_bounds * 9, "{proved} of {true_bounds}");
}

#[test]
fn the_digits_of_a_fused_and_split_loop_join_again() {
    let ranges = Ranges::of_axes([20, 30]);
    let position = Index::axis(0) * 30 + Index::axis(1);
    for shape in [&[3, 14, 15][..], &[1, 25, 24], &[2, 3, 10, 10], &[5, 1, 120]] {
        assert_eq!(
            Index::flatten(&position.unflatten(shape), shape).simplified(&ranges),
            position,
            "{shape:?}"
        );
    }
}
