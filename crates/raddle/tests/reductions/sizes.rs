//! Kernels compiled once for ranges of sizes. The interpreter reads each again with the sizes fixed.

use raddle_ir::Bindings;
use raddle_ir::{DType, Graph, interpreter};
use raddle_lang::diagnostic::Source;
use raddle_runtime::{Executable, Isolated, Loaded};
use raddle_schedule::nest::for_each_block;
use raddle_schedule::verify::verify;
use raddle_target::{Isa, Target};
use raddle_toolchain::Instrumentation;

use crate::road::{self, Compiled};
use crate::rows::{self, Data, FUNCTIONS, Function};

/// A dimension's name, and its least and largest sizes.
type Open = (&'static str, i64, i64);

fn read(text: &str, open: &[Open]) -> Result<raddle_lang::Kernel, String> {
    let source = Source::new("open.rad", text);
    let ranges = open.iter().map(|&(name, least, most)| (name.into(), least..=most)).collect();
    road::read_kernel(&source, Bindings { ranges, ..Bindings::default() }, 0)
        .map_err(|error| error.to_string())
}

fn compile(text: &str, open: &[Open], target: &Target) -> Compiled {
    let kernel = read(text, open).unwrap_or_else(|error| panic!("{error}"));
    road::compile_with(&kernel.graph, &kernel.schedule, target, false, raddle_module::Compiler::Cc)
        .unwrap_or_else(|refusal| panic!("{refusal:?}\n{text}"))
}

fn fixed(text: &str, open: &[Open], sizes: &[i64]) -> Graph {
    let dimensions = open.iter().zip(sizes).map(|(each, &size)| (each.0.into(), size)).collect();
    let bindings = Bindings { dimensions, ..Bindings::default() };
    road::read_kernel(&Source::new("fixed.rad", text), bindings, 0).unwrap().graph
}

pub fn rows_of_any_size(target: &Target) {
    let open = [("R", 1, 128), ("C", 1, 1 << 15)];
    let forms = [(DType::F32, 1), (DType::F32, 0), (DType::F16, 1)];
    let cases = FUNCTIONS
        .map(|function| {
            forms.map(|(dtype, axis)| (function, function.text(dtype, &["R", "C"], axis)))
        })
        .concat();
    let lengths = [1, 2, 7, 8, 9, 31, 32, 33, 63, 64, 65].map(|length| [3, length]);
    let ends = [[1, 1], [70, 1], [14, 185], [1, 30522], [128, 1024]];
    for (function, text) in cases {
        let module = compile(&text, &open, target).module;
        assert_eq!(module.calls.len(), 1, "{text}");
        let program =
            Isolated::build(&[&module], &road::build(target), Instrumentation::Optimised).unwrap();
        for sizes in lengths.iter().chain(&ends) {
            let graph = fixed(&text, &open, sizes);
            for data in [Data::AllNegative, Data::Masked] {
                let inputs = [data.array(&graph[graph.inputs()[0]])];
                let found = program.run_sized(0, sizes, &inputs, 2).unwrap();
                let expected = interpreter::run(&graph, &inputs).unwrap();
                if let Some(wrong) = rows::difference(function, data, &found[0], &expected[0]) {
                    panic!("{}, {sizes:?}, {data:?}: {wrong}\n{text}", target.name());
                }
            }
        }
    }
}

const DENSE: &str = "kernel dense(a: f32[N, 40], const w: f32[40, 50], const b: f32[50]) -> y {
    c[i, j] = sum(k) a[i, k] * w[k, j]
    y[i, j] = max(c[i, j] + b[j], 0.0)
}";
const PRODUCT: &str = "kernel product(a: f32[M, K], b: f32[K, N]) -> y {
    c[i, j] = sum(k) a[i, k] * b[k, j]
    y[i, j] = c[i, j] * 2.0
}";
const TOTAL: &str = "kernel total(x: f32[M, N]) -> y { y[i] = sum(j) x[i, j] }";

/// Their inputs are small whole numbers, so every order of summing gives the same result.
fn other_kernels() -> Vec<(String, Vec<Open>)> {
    let (one, two) = (vec![("N", 1, 300)], vec![("M", 1, 45), ("N", 1, 300)]);
    let three = vec![("M", 1, 45), ("K", 1, 70), ("N", 1, 100)];
    let scheduled = |kernel: &str, steps: &str| format!("{kernel}\nschedule {{ {steps} }}");
    vec![
        (DENSE.into(), one.clone()),
        (scheduled(DENSE, "c.split(i, 6) -> io, ii c.split(j, 16) -> jo, ji c.reorder(jo, io, k, ii, ji) c.pack(w, jo)
            c.accumulate(io) c.unroll(ii) c.vectorize(ji) c.parallel(jo) y.compute_at(c, io)"), one.clone()),
        (PRODUCT.into(), three.clone()),
        (scheduled(PRODUCT, "c.split(i, 4) -> io, ii c.split(j, 16) -> jo, ji c.split(k, 20) -> ko, ki
            c.reorder(jo, ko, io, ki, ii, ji) c.unroll(ii) c.vectorize(ji) c.parallel(jo)
            c.cut(ko, 3) -> early, last c.pack(b, jo) y.compute_at(c, last.io)"), three.clone()),
        (scheduled(PRODUCT, "c.fuse(i, j) -> ij c.split(ij, 7) -> o, t c.reorder(o, k, t) c.accumulate(o) c.parallel(o)"), three),
        // Only the first lane of the last vector is ever live.
        (scheduled(PRODUCT, "c.fuse(i, j) -> ij c.split(k, 2) -> ko, ki c.reorder(ij, ki, ko)
            c.cut(ki, 1) -> even, odd c.vectorize(odd.ko)"), vec![("M", 1, 3), ("K", 0, 3), ("N", 1, 3)]),
        (scheduled(TOTAL, "y.split(j, 64) -> jo, ji y.rfactor(jo) -> p p.compute_at(y, i) p.vectorize(ji) y.parallel(i)"), two.clone()),
        (scheduled(TOTAL, "y.split(j, 8) -> jo, ji y.rfactor(ji) -> p p.compute_at(y, i) p.reorder(jo, ji) p.vectorize(ji)"), two.clone()),
        ("kernel f(x: i32[M, N], z: f64[N]) -> y, t, all {
            y[j, i] = f64(x[i, j] * 3) + z[j] * N
            t[i] = maximum(j) x[i, j]
            all = sum(i, j) x[i, j]
        }".into(), two.clone()),
        ("kernel f(x: u8[M, 5, N]) -> y, any {
            y[i, k, j] = x[i, k, N - 1 - j] + x[M - 1, k, j]
            any[i, j] = maximum(k) x[i, k, j] > 3
        }".into(), two.clone()),
        ("kernel f(x: f32[M, 3], z: f32[N, 3]) -> y {
            joined[i < M + N, k] = if i < M then x[i, k] else z[i - M, k]
            y[i, k] = joined[i, k] * 2.0
        }".into(), two.clone()),
        ("kernel f(x: f32[N, 5, 3]) -> y, count {
            y[i, j, k] = x[i, j, k] + f32(i)
            count[i < 2] = sum(k < N) i64(k) + i64(i)
        }".into(), one),
        ("kernel f(x: f32[M, N], const w: f32[3, 3]) -> y, halved {
            p[h < M + 2, v < N + 2] = if h >= 1 and h <= M and v >= 1 and v <= N then x[h - 1, v - 1] else 0.0
            y[h < M, v < N] = sum(r, s) p[h + r, v + s] * w[r, s]
            halved[h < M / 2, v < N / 2] = maximum(r < 2, s < 2) y[h * 2 + r, v * 2 + s]
        }".into(), vec![("M", 2, 45), ("N", 2, 300)]),
        ("kernel f(x: f32[M, 8, N, 9], const w: f32[16, 8, 3, 3]) -> y {
            y[n, f, h < N - 2, v < 7] = sum(c, r, s) x[n, c, h + r, v + s] * w[f, c, r, s]
        }".into(), vec![("M", 1, 5), ("N", 3, 40)]),
        ("kernel f(q: f32[M, N, 8], k: f32[M, N, 8], v: f32[M, N, 16]) -> y {
            p[b, i, j] = sum(d) q[b, i, d] * k[b, j, d]
            m[b, i] = maximum(j) p[b, i, j]
            e[b, i, j] = p[b, i, j] - m[b, i]
            y[b, i, d] = sum(j) e[b, i, j] * v[b, j, d]
        }".into(), vec![("M", 1, 3), ("N", 1, 300)]),
    ]
}

pub fn other_kernels_of_any_size(target: &Target) {
    let kernels = other_kernels();
    let modules: Vec<_> =
        kernels.iter().map(|(text, open)| compile(text, open, target).module).collect();
    let program = Isolated::build(
        &Vec::from_iter(&modules),
        &road::build(target),
        Instrumentation::Optimised,
    )
    .unwrap();
    for (position, (text, open)) in kernels.iter().enumerate() {
        for round in 0..24 {
            // The ends of the ranges first, then sizes that leave all kinds of tails.
            let size = |(n, &(_, least, most)): (usize, &Open)| match round {
                0 => least,
                1 => most,
                _ => least + (round * round * 7 + round * n as i64 * 11) % (most - least + 1),
            };
            let sizes: Vec<_> = open.iter().enumerate().map(size).collect();
            let graph = fixed(text, open, &sizes);
            let inputs = road::random_inputs(&graph, round as u64);
            let found = program.run_sized(position, &sizes, &inputs, 3).unwrap();
            for (found, expected) in found.iter().zip(interpreter::run(&graph, &inputs).unwrap()) {
                if let Some(wrong) = road::difference(found, &expected, 0.0) {
                    panic!("{}, {sizes:?}: {wrong}\n{text}", target.name());
                }
            }
        }
    }
}

#[test]
fn reductions_take_any_number_and_length_of_rows() {
    road::targets().iter().for_each(rows_of_any_size);
}

#[test]
fn products_windows_and_written_schedules_take_any_size() {
    road::targets().iter().for_each(other_kernels_of_any_size);
}

#[test]
fn winograd_takes_any_batch() {
    // Few ragged tiles, whose image is transformed first; and many, transformed block by block.
    for (channels, height, width) in [(32, 13, 10), (16, 70, 66)] {
        let text = format!(
            "kernel f(x: f32[N, {channels}, {height}, {width}], const w: f32[40, {channels}, 3, 3]) -> y {{
              o[n, f, h < {height} - 2, v < {width} - 2] = sum(c, r, s) x[n, c, h + r, v + s] * w[f, c, r, s]
              y[n, f, h, v] = max(o[n, f, h, v], 0.0)
            }}"
        );
        let (open, target) = ([("N", 1, 5)], road::planned_for(Isa::Avx512));
        let Compiled { schedule, module, .. } = compile(&text, &open, &target);
        assert!(schedule.to_string().contains("winograd"), "{text}");
        let program =
            Isolated::build(&[&module], &road::build(&target), Instrumentation::Optimised).unwrap();
        for batch in [1, 2, 5] {
            let graph = fixed(&text, &open, &[batch]);
            let inputs = road::random_inputs(&graph, 0);
            let found = program.run_sized(0, &[batch], &inputs, 3).unwrap();
            let expected = interpreter::run(&graph, &inputs).unwrap();
            // Winograd's error is bounded as a share of the layer's largest result.
            let bound = 2e-5 * expected[0].values().map(|each| each.as_f64()).fold(0.0, f64::max);
            assert_eq!(road::difference(&found[0], &expected[0], bound), None, "{batch}\n{text}");
        }
    }
}

#[test]
fn a_lookup_is_checked_against_the_size_of_the_run() {
    let text = "kernel f(table: f32[N, 9], rows: u8[4]) -> y { y[i, j] = table[rows[i], j] }";
    let (open, target) = ([("N", 1, 100)], Target::native());
    let mut executable =
        Executable::load(&compile(text, &open, &target).module, Some(&road::build(&target)), 1)
            .unwrap();
    let largest = road::random_inputs(&fixed(text, &open, &[1]), 1)[1]
        .values()
        .map(|row| row.as_i64())
        .max()
        .unwrap();
    for size in [largest, largest + 1] {
        let graph = fixed(text, &open, &[size]);
        let inputs = road::random_inputs(&graph, 1);
        executable.set_sizes(&[size]).unwrap();
        inputs.iter().enumerate().for_each(|(n, input)| executable.set_input(n, input).unwrap());
        assert_eq!(executable.run().is_ok(), size > largest);
        if let Ok(expected) = interpreter::run(&graph, &inputs) {
            assert_eq!(road::difference(&executable.output(0).unwrap(), &expected[0], 0.0), None);
        }
    }
}

#[test]
fn the_verifier_needs_each_guard_of_a_size() {
    let text = Function::Softmax.text(DType::F32, &["R", "C"], 1);
    let nest = compile(&text, &[("R", 1, 64), ("C", 1, 64)], &Target::typical(Isa::Avx2)).nest;
    for stage in ["m", "e", "s", "y"].map(|name| nest.graph.find(name).unwrap()) {
        for size in &nest.graph.sizes {
            // One iteration too many, and one too few.
            for error in [1, -1] {
                let mut wrong = nest.clone();
                for_each_block(&mut wrong.kernels[0].body, &mut |block| {
                    let own = block.guards.iter_mut().filter(|guard| guard.0.uses(size.var));
                    own.filter(|_| block.stage == stage)
                        .for_each(|guard| guard.0 = guard.0.clone() + error);
                });
                assert!(verify(&wrong).is_err(), "{wrong}");
            }
        }
    }
}

#[test]
fn what_holds_for_only_some_sizes_is_refused() {
    for (definition, message) in [
        ("y = x[1]", "must stay within 0..N"),
        ("y[i < 8] = x[i]", "must stay within 0..N"),
        ("y[i] = x[i] + z[i]", "`i` runs over N in `x`, but M in `z`"),
        ("y[i < N - 2] = x[i + 2]", "negative for some of the sizes"),
        ("y[i < N] = x[i % N]", "divided only by a positive constant"),
        ("y[i < 8 / N] = 1.0", "not positive and fixed"),
    ] {
        let text = format!("kernel f(x: f32[N], z: f32[M]) -> y {{ {definition} }}");
        let error = read(&text, &[("N", 1, 8), ("M", 1, 8)]).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    let constant = read("kernel f(const w: f32[N]) -> y { y[i] = w[i] }", &[("N", 1, 8)]);
    assert!(constant.unwrap_err().contains("cannot wait for run time"));
    let empty = read("kernel f(x: f32[N]) -> y { y = x[0] }", &[("N", 0, 8)]);
    assert!(empty.unwrap_err().contains("must stay within 0..N"));
}
