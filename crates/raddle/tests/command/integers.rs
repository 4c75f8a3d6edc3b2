//! Vectors of integers of every width, and interleaved data, against the interpreter.

use raddle_ir::{Array, DType, Scalar};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::workspace::Workspace;

/// Whole vectors of any width, and a partial one.
const LENGTH: usize = 64 + 23;

fn integer_types() -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(|dtype| dtype.is_integer())
}

fn vector(dtype: DType, values: impl IntoIterator<Item = i64>) -> Array {
    let values = Vec::from_iter(values.into_iter().map(Scalar::Int));
    Array::from_values(dtype, vec![values.len()], values)
}

/// Each of `values` is a result of its own.
fn kernel(arguments: &str, indices: &str, values: &[String]) -> String {
    let names = Vec::from_iter((0..values.len()).map(|n| format!("y{n}")));
    let lines =
        names.iter().zip(values).map(|(name, value)| format!("{name}[{indices}] = {value}\n"));
    format!("kernel k({arguments}) -> {} {{\n{}}}", names.join(", "), String::from_iter(lines))
}

fn arithmetic_is_exact(target: &str) {
    for dtype in integer_types() {
        let (random, bits) = (&mut ChaCha8Rng::seed_from_u64(2), 8 * dtype.bytes() as i64);
        let [lowest, highest] = [dtype.lowest(), dtype.highest()].map(Scalar::as_i64);
        let most = highest as u64;
        let mut divisors = Vec::from_iter([0, 1, 3, 7, 8, 14, most / 2 + 2, most].map(i128::from));
        divisors.extend([-1, -7, lowest.into()].into_iter().filter(|_| dtype.is_signed()));
        // The largest multiples of a divisor, and their neighbours, are the first to go wrong.
        let multiples = divisors.iter().map(|&by| (i128::from(most) / by.abs().max(1) * by) as i64);
        let ends =
            multiples.chain([0, lowest]).flat_map(|n| [n.wrapping_sub(1), n, n.wrapping_add(1)]);
        let drawn = std::iter::repeat_with(|| random.random::<i64>() >> random.random_range(0..64));
        let x = vector(dtype, ends.chain(drawn).take(LENGTH));
        let counts = vector(dtype, (0..LENGTH as i64).map(|n| n % (bits + 6) - 3));

        let sum =
            |term: &dyn Fn(&i128) -> String| Vec::from_iter(divisors.iter().map(term)).join(" + ");
        let casts = integer_types().map(|to| format!("{dtype}({to}(x[i]) / 3)"));
        let values = [
            sum(&|by| format!("x[i] / {dtype}({by})")),
            sum(&|by| format!("x[i] % {dtype}({by})")),
            "shl(x[i], n[i]) - shr(x[i], n[i]) * 3".into(),
            format!(
                "shl(x[i], 3) + shr(x[i], 5) + shr(x[i], {bits}) + shr(x[i], n[5]) + shl(x[i], n[0])"
            ),
            "min(x[i], n[i]) * 3 + max(abs(x[i]), 9)".into(),
            "if x[i] < n[i] or x[i] > 99 and n[i] != 2 then x[i] else n[i]".into(),
            Vec::from_iter(casts).join(" + "),
        ];
        let values = values
            .map(|value| value.replace(&format!("({lowest})"), &format!("({} - 1)", lowest + 1)));
        let workspace = Workspace::new()
            .file("k.rad", kernel(&format!("x: {dtype}[N], n: {dtype}[N]"), "i", &values))
            .array("x.npy", &x)
            .array("n.npy", &counts);
        workspace.succeeds(&format!("run k.rad --inputs . --check=full --target {target}"));
    }
}

fn interleaved_data_is_exact(target: &str) {
    for dtype in [DType::U8, DType::I8, DType::I16, DType::F32, DType::F64] {
        let (mut arguments, mut stages, mut steps) = (Vec::new(), String::new(), String::new());
        let mut workspace = Workspace::new();
        for n in 2..=4 {
            arguments.push(format!("x{n}: {dtype}[{}]", n * LENGTH - 1));
            workspace = workspace.array(
                &format!("x{n}.npy"),
                &vector(dtype, (1..(n * LENGTH) as i64).map(|n| n * 131)),
            );
            stages += &format!(
                "all{n}[p < {LENGTH} - 1, c < {n}] = x{n}[p * {n} + {n} - 1 - c] + x{n}[p * {n}]
                 wide{n}[p < {LENGTH} - 1, c < {n}] = {dtype}(i32(x{n}[p * {n} + {n} - 1 - c]) / 3 - i32(x{n}[p * {n}]))
                 one{n}[p < {LENGTH}] = {dtype}(i32(x{n}[p * {n} + {n} - 2]) + 1)\n"
            );
            for y in [format!("all{n}"), format!("wide{n}")] {
                steps += &format!(
                    "{y}.split(p, 32) -> o, i {y}.reorder(o, c, i) {y}.unroll(c) {y}.vectorize(i)\n"
                );
            }
        }
        let (arguments, results) =
            (arguments.join(", "), "all2, all3, all4, wide2, wide3, wide4, one2, one3, one4");
        let text =
            format!("kernel k({arguments}) -> {results} {{\n{stages}}}\nschedule {{\n{steps}}}");
        let line = format!("run k.rad --inputs . --check=full --target {target}");
        workspace.file("k.rad", text).succeeds(&line);
    }
}

#[test]
fn integer_arithmetic_is_exact() {
    ["native", "native --compiler cc"].into_iter().for_each(arithmetic_is_exact);
}

#[test]
fn records_are_taken_apart_and_put_together() {
    ["native", "native --compiler cc"].into_iter().for_each(interleaved_data_is_exact);
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn integers_and_records_are_exact_on_other_machines() {
    for target in ["baseline", "aarch64", "riscv64-v128"] {
        arithmetic_is_exact(target);
        interleaved_data_is_exact(target);
    }
}

#[test]
fn a_shift_past_the_width_leaves_only_the_sign() {
    let values = ["shl(x[i], n[i])".into(), "shr(x[i], n[i])".into()];
    let workspace = (Workspace::new().file("k.rad", kernel("x: i8[N], n: i8[N]", "i", &values)))
        .array("x.npy", &vector(DType::I8, [-7, 65, -7, 7, -7]))
        .array("n.npy", &vector(DType::I8, [1, 1, 8, -1, -1]));
    workspace.succeeds("run k.rad --inputs . --output out");
    assert_eq!(workspace.read("out/y0.npy"), vector(DType::I8, [-14, -126, 0, 0, 0]));
    assert_eq!(workspace.read("out/y1.npy"), vector(DType::I8, [-4, 32, -1, 0, -1]));
}
