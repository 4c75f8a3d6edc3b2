//! The error of what the compiler approximates: the polynomials, and Winograd's algorithm.

use raddle_ir::Bindings;
use raddle_ir::{Array, DType, Scalar, interpreter};
use raddle_lang::diagnostic::Source;
use raddle_target::Target;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::road;

/// What the compiled kernel gives, and what the interpreter does.
fn both(text: &str, inputs: &[Array], target: &Target) -> (Array, Array) {
    let kernel = road::read_kernel(&Source::new("test.rad", text), Bindings::default(), 0).unwrap();
    let compiled = road::compile(&kernel.graph, &kernel.schedule, target).unwrap();
    (
        road::run(&compiled, target, inputs, 2),
        interpreter::run(&kernel.graph, inputs).unwrap().remove(0),
    )
}

fn apply(function: &str, values: &[f32], target: &Target) -> Vec<(f32, f64, f64)> {
    let text = format!("kernel f(x: f32[{}]) -> y {{\n y[i] = {function}(x[i])\n}}", values.len());
    let input = Array::from_values(
        DType::F32,
        vec![values.len()],
        values.iter().map(|&x| Scalar::Float(x.into())),
    );
    let (found, expected) = both(&text, &[input], target);
    let pairs = found.values().zip(expected.values());
    values
        .iter()
        .zip(pairs)
        .map(|(&x, (found, expected))| (x, found.as_f64(), expected.as_f64()))
        .collect()
}

#[test]
fn polynomials_keep_to_their_stated_error_over_all_floats() {
    let values: Vec<_> = (0..=u32::MAX).step_by(1021).map(f32::from_bits).collect();
    for target in road::targets() {
        for (function, bound) in
            [("exp", 2.5e-7), ("erf", 4.5e-7), ("tanh", 4.5e-7), ("log", 3e-7), ("log1p", 3e-7)]
        {
            for (x, found, expected) in apply(function, &values, &target) {
                let least = f64::from(f32::from_bits(1));
                let is_near = (found - expected).abs() <= bound * expected.abs() + least;
                let is_same = found == expected || (found.is_nan() && expected.is_nan());
                assert!(
                    is_same || (is_near && expected.is_finite()),
                    "{function}({x:e}) = {found:e}, not {expected:e}"
                );
            }
        }
    }
}

#[test]
fn polynomials_reach_their_limits_exactly() {
    let values = [0.0, f32::INFINITY, f32::NEG_INFINITY, 1e4, -1e4, f32::MAX, f32::MIN];
    for target in road::targets() {
        for function in ["exp", "erf", "tanh"] {
            for (x, found, expected) in apply(function, &values, &target) {
                assert_eq!(found, expected, "{function}({x:e})");
            }
        }
    }
}

#[test]
fn winograd_keeps_to_its_stated_error() {
    let random = &mut ChaCha8Rng::seed_from_u64(0);
    let inputs = [vec![2, 64, 15, 21], vec![24, 64, 3, 3]].map(|shape| {
        let values: Vec<_> = (0..shape.iter().product())
            .map(|_: usize| Scalar::Float(random.random_range(-1.0..1.0)))
            .collect();
        Array::from_values(DType::F32, shape, values)
    });
    for (tile, bound) in [(2, 1e-6), (4, 5e-6), (6, 2e-5)] {
        let text = format!(
            "kernel conv(x: f32[2, 64, 15, 21], k: f32[24, 64, 3, 3]) -> y {{
               y[n, f, h < 13, w < 19] = sum(c, r, s) x[n, c, h + r, w + s] * k[f, c, r, s]
             }}
             schedule {{ y.winograd({tile}) }}"
        );
        let (found, expected) = both(&text, &inputs, &Target::native());
        let error = road::relative_error(&found, &expected);
        assert!(error <= bound, "F({tile}, 3) is off by {error:e}");
    }
}
