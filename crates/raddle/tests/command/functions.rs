//! The functions of floating point, against the interpreter and against the C library.

use std::f64::consts::FRAC_PI_2;

use raddle_ir::DType::{self, BF16, F32, F64};
use raddle_ir::{Array, Scalar};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::workspace::Workspace;

/// The most roundings by which each is off, in `f32` and in `f64`, as docs/numerics.md states.
const ERRORS: [(&[&str], [f64; 2]); 10] = [
    (&["floor", "ceil", "rint"], [0.0, 0.0]),
    (&["sqrt"], [1.0, 1.0]),
    (&["pow"], [1.1, 1.1]),
    (&["exp"], [4.2, 1.5]),
    (&["log"], [5.1, 1.5]),
    (&["erf", "tanh"], [7.6, 5.5]),
    (&["log1p", "expm1", "cosh", "atan", "atan2", "asinh", "acosh"], [2.5, 2.5]),
    (&["sin", "cos", "asin", "atanh"], [3.0, 3.0]),
    (&["acos", "sinh"], [3.5, 3.5]),
    (&["tan"], [4.0, 4.5]),
];
/// The last arguments are the first again, and fall in shorter vectors and a scalar.
const TAIL: usize = 7;

fn floats(dtype: DType, values: impl IntoIterator<Item = f64>) -> Array {
    let values = Vec::from_iter(values.into_iter().map(Scalar::Float));
    Array::from_values(dtype, vec![values.len()], values)
}

fn arguments(dtype: DType, count: usize) -> Vec<[f64; 2]> {
    let ([unit, least, most], random) = (dtype.precision(), &mut ChaCha8Rng::seed_from_u64(1));
    let ends = [0.0, least, 3.0 * least, least / unit, 0.5, 1.0 - unit, 1.0, 2.0, 2.5, 3.0];
    let large = [0.5 / unit + 1.0, 0.25 / unit + 0.5, 1e7, most, f64::INFINITY, f64::NAN];
    let special = || ends.into_iter().chain(large).flat_map(|x| [x, -x]);
    let mut draw = || {
        let share: f64 = random.random_range(-1.0..1.0);
        let x = match random.random_range(0..8) {
            0 => random.random_range(least.log2()..most.log2()).exp2().copysign(share),
            1 => random.random_range(-30.0..70.0f64).exp2().copysign(share),
            2 => share * -least.ln(),
            3 => random.random_range(0.0..22.0f64).exp2().round() * FRAC_PI_2,
            4 => 1.0 + share * random.random_range(unit.log2()..0.0).exp2(),
            5 => share * 6.0,
            _ => share * 1.5,
        };
        // One whose power of `x` is in range, a whole one, or one near `x`.
        let share: f64 = random.random_range(-1.0..1.0);
        let others = [share * least.ln() / x.abs().ln(), (share * 20.0).round(), share * 3.0 * x];
        [x, others[random.random_range(0..3)]]
    };
    let mut all = Vec::from_iter((0..count).map(|_| draw()));
    all.extend(special().flat_map(|x| special().map(move |y| [x, y])));
    all.extend_from_within(..TAIL);
    all
}

/// `RADDLE_FUZZ_CASES` sets the number of arguments, and `--nocapture` shows the errors.
fn keep_to_their_error(target: &str) {
    let count = std::env::var("RADDLE_FUZZ_CASES").map_or(8192, |count| count.parse().unwrap());
    let names = || ERRORS.iter().flat_map(|row| row.0);
    let call = |name: &str, at| match name {
        "pow" | "atan2" => format!("x[{at}], y[{at}]"),
        _ => format!("x[{at}]"),
    };
    for (column, (dtype, real)) in [(F32, "float"), (F64, "double")].into_iter().enumerate() {
        let all = arguments(dtype, count);
        let kernel = format!(
            "kernel k(x: {dtype}[N], y: {dtype}[N]) -> {} {{\n{}}}",
            Vec::from_iter(names().copied()).join(", "),
            String::from_iter(names().map(|f| format!("{f}[i] = {f}({})\n", call(f, "i"))))
        );
        let measures = names().map(|name| format!("MEASURE({name}, {})", call(name, "n")));
        let oracle = include_str!("oracle.c").replace("MEASURES", &String::from_iter(measures));
        let workspace = (Workspace::new().file("k.rad", kernel).file("oracle.c", oracle))
            .array("in/x.npy", &floats(dtype, all.iter().map(|pair| pair[0])))
            .array("in/y.npy", &floats(dtype, all.iter().map(|pair| pair[1])));
        workspace.succeeds(&format!("run k.rad --inputs in --output out --target {target}"));
        let flags = format!("-DREAL={real} -DCOUNT={}", all.len());
        let report = workspace.shell(&format!("cc {flags} oracle.c -lm -o oracle && ./oracle"));
        println!("{dtype} on {target}:\n{report}");
        for line in report.lines() {
            let words = Vec::from_iter(line.split(' '));
            let stated = ERRORS.iter().find(|row| row.0.contains(&words[0])).unwrap().1[column];
            assert!(words[1].parse::<f64>().unwrap() <= stated, "{dtype} on {target}: {line}");
            let found = Vec::from_iter(workspace.read(&format!("out/{}.npy", words[0])).values());
            assert_eq!(found[..TAIL], found[found.len() - TAIL..], "{line}");
        }
        workspace.succeeds(&format!("run k.rad --inputs in --check=full --target {target}"));
    }
}

#[test]
fn functions_keep_to_their_stated_error() {
    ["native", "native --compiler cc"].into_iter().for_each(keep_to_their_error);
}

#[test]
fn functions_need_no_fused_multiply_add() {
    keep_to_their_error("baseline");
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn functions_keep_to_their_stated_error_on_other_machines() {
    ["aarch64", "riscv64", "riscv64-v128"].into_iter().for_each(keep_to_their_error);
}

#[test]
fn a_power_that_the_type_holds_is_exact() {
    for (dtype, bits) in [(F32, 24), (F64, 53)] {
        let powers =
            |base: u64| (0..bits).map_while(move |n| Some((base, n, base.checked_pow(n)?)));
        let all = Vec::from_iter((2..3000).flat_map(powers).filter(|each| each.2 < 1 << bits));
        let kernel =
            format!("kernel k(x: {dtype}[N], y: {dtype}[N]) -> z {{ z[i] = pow(x[i], y[i]) }}");
        let workspace = (Workspace::new().file("k.rad", kernel))
            .array("x.npy", &floats(dtype, all.iter().map(|each| each.0 as f64)))
            .array("y.npy", &floats(dtype, all.iter().map(|each| each.1.into())));
        workspace.succeeds("run k.rad --inputs . --output out");
        for (found, case) in workspace.read("out/z.npy").values().zip(all) {
            assert_eq!(found.as_f64(), case.2 as f64, "{case:?}");
        }
    }
}

#[test]
fn bf16_rounds_once_to_the_nearest_even() {
    let (tie, least) = (1.0 / 256.0, 0.5f64.powi(133));
    let cases = [
        (1.0 + tie, 1.0),
        (1.0 + 3.0 * tie, 1.0 + 4.0 * tie),
        (-1.0 - tie - 1e-12, -1.0 - 2.0 * tie),
        (1.0 + 3.0 * tie - 1e-12, 1.0 + 2.0 * tie),
        (0.5 * least, 0.0),
        (0.51 * least, least),
        (-1e-300, -0.0),
        (3.4e38, f64::INFINITY),
        (-1e300, f64::NEG_INFINITY),
    ];
    let kernel = "kernel k(x: f64[N], h: bf16[N]) -> y, wide, single {
      y[i] = bf16(x[i])
      sum[i] = h[i] + 0.00390625
      wide[i] = f32(sum[i] - h[i])
      single[i] = bf16(f32(x[i]) / f32(h[i]))
    }";
    let workspace = (Workspace::new().file("k.rad", kernel))
        .array("x.npy", &floats(F64, cases.map(|case| case.0)))
        .array("h.npy", &floats(BF16, [1.0; 9]));
    workspace.succeeds("run k.rad --inputs . --output out --check=full");
    assert_eq!(workspace.read("out/y.npy").bytes()[..4], [0x80, 0x3f, 0x82, 0x3f]);
    let found = Vec::from_iter(workspace.read("out/y.npy").values());
    assert_eq!(found, cases.map(|case| Scalar::Float(case.1)));
    assert_eq!(workspace.read("out/wide.npy"), floats(F32, [tie; 9]));
}
