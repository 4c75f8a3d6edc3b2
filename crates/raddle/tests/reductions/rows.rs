//! Softmax, log-softmax and the normalisations under the default rules.

use raddle_ir::Bindings;
use raddle_ir::{Array, DType, Graph, Scalar, Tensor, interpreter};
use raddle_lang::diagnostic::Source;
use raddle_runtime::Isolated;
use raddle_schedule::nest::{LoopKind, sites};
use raddle_target::{Isa, Target};
use raddle_toolchain::Instrumentation;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::road::{self, Compiled};

pub const SHAPES: [[i64; 2]; 7] =
    [[1, 10], [1, 128], [14, 185], [32, 256], [64, 512], [128, 1024], [1, 30522]];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Softmax,
    LogSoftmax,
    LayerNorm,
    RmsNorm,
}

pub const FUNCTIONS: [Function; 4] =
    [Function::Softmax, Function::LogSoftmax, Function::LayerNorm, Function::RmsNorm];

impl Function {
    /// The kernel along `axis`. The softmax keeps every stage in `dtype`; the norms keep their
    /// statistics in `f32`, whose range they need.
    pub fn text(self, dtype: DType, shape: &[impl ToString], axis: usize) -> String {
        let shape: Vec<_> = shape.iter().map(ToString::to_string).collect();
        let mut indices = ["a", "b", "c", "d"][..shape.len()].to_vec();
        let (all, k, n) = (indices.join(", "), indices.remove(axis), &shape[axis]);
        let row = indices.join(", ");
        let (x, wide) = (format!("x[{all}]"), format!("f32(x[{all}])"));
        let powers = format!(
            "m[{row}] = maximum({k}) {x}
             e[{all}] = exp({x} - m[{row}])
             s[{row}] = sum({k}) e[{all}]"
        );
        let body = match self {
            Function::Softmax => format!("{powers}\n y[{all}] = e[{all}] / s[{row}]"),
            Function::LogSoftmax => {
                format!(
                    "{powers}\n l[{row}] = log(s[{row}])\n y[{all}] = {x} - m[{row}] - l[{row}]"
                )
            }
            Function::LayerNorm => format!(
                "s[{row}] = sum({k}) {wide}
                 m[{row}] = s[{row}] / {n}
                 v[{row}] = sum({k}) ({wide} - m[{row}]) * ({wide} - m[{row}])
                 r[{row}] = sqrt(v[{row}] / {n} + 1e-5)
                 y[{all}] = {dtype}(({wide} - m[{row}]) / r[{row}])"
            ),
            Function::RmsNorm => format!(
                "v[{row}] = sum({k}) {wide} * {wide}
                 r[{row}] = sqrt(v[{row}] / {n} + 1e-5)
                 y[{all}] = {dtype}({wide} / r[{row}])"
            ),
        };
        format!("kernel rows(x: {dtype}[{}]) -> y {{\n{body}\n}}", shape.join(", "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data {
    Signed,
    /// So far below 0 that a maximum which started there would leave nothing to sum.
    AllNegative,
    LargeMean,
    /// Two in three are minus infinity, so that short rows may be all so.
    Masked,
    /// The first and the last element are NaN, and one between is infinite.
    Poisoned,
}

const DATA: [Data; 5] =
    [Data::Signed, Data::AllNegative, Data::LargeMean, Data::Masked, Data::Poisoned];

impl Data {
    fn mean(self) -> f64 {
        match self {
            Data::AllNegative => -200.0,
            Data::LargeMean => 1000.0,
            _ => 0.0,
        }
    }

    pub fn array(self, tensor: &Tensor) -> Array {
        let (mut random, count) = (ChaCha8Rng::seed_from_u64(self as u64), tensor.elements());
        let values = (0..count).map(|position| match self {
            Data::Masked if random.random_range(0..3) > 0 => f64::NEG_INFINITY,
            Data::Poisoned if position == 0 || position == count - 1 => f64::NAN,
            Data::Poisoned if position == count / 2 => f64::INFINITY,
            _ => self.mean() + random.random_range(-4.0..4.0),
        });
        let shape = tensor.shape().iter().map(|&n| n as usize).collect();
        Array::from_values(tensor.dtype, shape, values.map(Scalar::Float))
    }
}

/// The first element that is further from the interpreter's than rounding explains.
pub fn difference(
    function: Function,
    data: Data,
    found: &Array,
    expected: &Array,
) -> Option<String> {
    let (relative, least) =
        if expected.dtype() == DType::F16 { (2e-3, 1.2e-7) } else { (1e-5, 1e-37) };
    let absolute = match function {
        Function::Softmax | Function::RmsNorm => least,
        Function::LogSoftmax => relative,
        // The mean is good to a few of its own last places. A variance taken in one pass is not.
        Function::LayerNorm => 1e-5 + 1e-6 * data.mean().abs(),
    };
    let agree = |a: f64, b: f64| {
        a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= relative * b.abs() + absolute)
    };
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
    let mut pairs =
        found.values().zip(expected.values()).map(|(a, b)| (a.as_f64(), b.as_f64())).enumerate();
    pairs
        .find(|&(_, (a, b))| !agree(a, b))
        .map(|(n, (a, b))| format!("element {n} is {a:e}, not {b:e}"))
}

fn compile(text: &str, target: &Target) -> (Graph, Compiled) {
    let kernel = road::read_kernel(&Source::new("rows.rad", text), Bindings::default(), 0).unwrap();
    let compiled = road::compile(&kernel.graph, &kernel.schedule, target).unwrap();
    (kernel.graph, compiled)
}

/// Every function, in both types and on all the data, for each shape and axis.
fn check(target: &Target, layouts: &[(&[i64], usize)]) {
    let mut cases = Vec::new();
    for &(shape, axis) in layouts {
        for (function, dtype) in
            FUNCTIONS.into_iter().flat_map(|each| [(each, DType::F32), (each, DType::F16)])
        {
            let text = function.text(dtype, shape, axis);
            cases.push((function, compile(&text, target), text));
        }
    }
    let modules: Vec<_> = cases.iter().map(|(_, (_, compiled), _)| &compiled.module).collect();
    let program =
        Isolated::build(&modules, &road::build(target), Instrumentation::Optimised).unwrap();
    for (position, (function, (graph, _), text)) in cases.iter().enumerate() {
        for data in DATA {
            let inputs = [data.array(&graph[graph.inputs()[0]])];
            let (found, expected) = (
                program.run(position, &inputs, 2).unwrap(),
                interpreter::run(graph, &inputs).unwrap(),
            );
            if let Some(wrong) = difference(*function, data, &found[0], &expected[0]) {
                panic!("{}, {data:?}: {wrong}\n{text}", target.name());
            }
        }
    }
}

pub fn seven_shapes(target: &Target) {
    check(target, &SHAPES.each_ref().map(|shape| (&shape[..], 1)));
}

pub fn other_axes_and_lengths(target: &Target) {
    check(
        target,
        &[
            (&[128, 100], 0),
            (&[3, 23, 5, 9], 1),
            (&[301, 3], 1),
            (&[77, 7], 1),
            (&[40, 1], 1),
            (&[2, 140_001], 1),
        ],
    );
}

/// Ones are added to a total far past 2,048, where a sum in `f16` would stop growing.
pub fn half_precision_sums(target: &Target) {
    let long_body = ["x[k, j]"; 64].join(" * ");
    for (shape, definition) in [
        ("3, 6000", "y[i] = sum(k) x[i, k]".to_owned()),
        ("6000, 19", "y[j] = sum(k) x[k, j]".to_owned()),
        ("6000, 19", format!("y[j] = sum(k) ({long_body}) * ({long_body})")),
        ("6001, 20", "y[i, j] = sum(k) x[k, i] * x[k, j]".to_owned()),
    ] {
        let (graph, compiled) =
            compile(&format!("kernel ones(x: f16[{shape}]) -> y {{ {definition} }}"), target);
        let x = &graph[graph.inputs()[0]];
        let shape = x.shape().iter().map(|&n| n as usize).collect();
        let ones = Array::from_values(DType::F16, shape, (0..x.elements()).map(|_| Scalar::Int(1)));
        let program =
            Isolated::build(&[&compiled.module], &road::build(target), Instrumentation::Optimised)
                .unwrap();
        let totals = program.run(0, &[ones], 2).unwrap().remove(0);
        assert!(
            totals.values().all(|total| total.as_f64() == 6000.0),
            "{}: {definition}",
            target.name()
        );
    }
}

#[test]
fn the_seven_shapes_are_right() {
    road::targets().iter().for_each(seven_shapes);
}

#[test]
fn leading_and_middle_axes_short_rows_and_long_ones_are_right() {
    road::targets().iter().for_each(other_axes_and_lengths);
}

#[test]
fn sums_of_f16_run_in_f32() {
    road::targets().iter().for_each(half_precision_sums);
}

#[test]
fn no_point_is_computed_twice_and_every_pass_is_in_vectors() {
    let layouts = SHAPES.iter().map(|shape| (&shape[..], 1));
    let others: [(&[i64], usize); 4] =
        [(&[128, 1024], 0), (&[14, 23, 67, 99], 1), (&[4096, 3], 1), (&[1, 1 << 20], 1)];
    for ((shape, axis), function) in
        layouts.chain(others).flat_map(|each| FUNCTIONS.map(|function| (each, function)))
    {
        let text = function.text(DType::F32, shape, axis);
        let nest = compile(&text, &Target::named("x86-64-v3").unwrap()).1.nest;
        assert!(shape[0] == 1 || nest.kernels.len() == 1, "{nest}");
        for site in nest.kernels.iter().flat_map(|kernel| sites(&kernel.body)) {
            let points = nest.graph[site.block.stage].points();
            let iterations: i64 = site.loops.iter().map(|each| each.extent).product();
            // Ragged tiles have iterations that their guards skip.
            assert!(iterations < 2 * points, "{nest}");
            let has_vectors = site.loops.iter().any(|each| each.kind == LoopKind::Vector);
            assert!(has_vectors || points < shape.iter().product(), "{nest}");
        }
    }
}

#[test]
fn a_few_very_long_rows_are_shared_between_threads() {
    let nest =
        compile(&Function::Softmax.text(DType::F32, &[2, 1 << 20], 1), &Target::typical(Isa::Avx2))
            .1
            .nest;
    let all = nest.kernels.iter().flat_map(|kernel| sites(&kernel.body));
    for site in all.filter(|site| nest.graph[site.block.stage].points() >= 1 << 20) {
        let threaded = site.loops.iter().filter(|each| each.kind == LoopKind::Parallel);
        assert!(threaded.map(|each| each.extent).product::<i64>() >= 32, "{nest}");
    }
}

/// A softmax is spared two tests, for NaN in its maximum and for overflow in its exponentials.
#[test]
fn what_only_resembles_a_softmax_keeps_its_special_values() {
    let (maximum, sum) = ("m[i] = maximum(j) x[i, j]", "s[i] = sum(j) e[i, j]");
    let (powers, quotient) = ("e[i, j] = exp(x[i, j] - m[i])", "y[i, j] = e[i, j] / s[i]");
    let steep = "e[i, j] = exp(x[i, j] * 50.0 - m[i])";
    for definitions in [
        [maximum, powers, sum, "y[i, j] = if isnan(e[i, j]) then 1.0 else e[i, j] / s[i]"],
        [maximum, powers, sum, "y[i, j] = if isnan(m[i]) then 1.0 else e[i, j] / s[i]"],
        [maximum, powers, "s[i] = sum(j < 40) e[i, j + 1]", quotient],
        [maximum, steep, "", "y[i, j] = if e[i, j] == inf then 1.0 else 0.0"],
        ["m[i] = minimum(j) x[i, j]", powers, "", "y[i, j] = if e[i, j] == inf then 1.0 else 0.0"],
        [
            "m[i] = maximum(j < 2) x[i, j]",
            powers,
            "",
            "y[i, j] = if e[i, j] == inf then 1.0 else 0.0",
        ],
    ] {
        let text = format!("kernel f(x: f32[5, 50]) -> y {{ {} }}", definitions.join("\n"));
        let (graph, compiled) = compile(&text, &Target::native());
        let inputs = [Data::Poisoned.array(&graph[graph.inputs()[0]])];
        let found = road::run(&compiled, &Target::native(), &inputs, 1);
        let expected = interpreter::run(&graph, &inputs).unwrap().remove(0);
        assert_eq!(
            difference(Function::Softmax, Data::Poisoned, &found, &expected),
            None,
            "{text}"
        );
    }
}
