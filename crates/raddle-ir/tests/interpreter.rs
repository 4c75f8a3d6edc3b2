//! The interpreter against results worked out with plain loops.

use raddle_ir::interpreter::{Error, evaluate, run};
use raddle_ir::{
    Array, Axis, BinaryOp, Condition, DType, Expr, Graph, Index, Reducer, Scalar, Stage, Subscript,
    TensorId, UnaryOp,
};

fn input(graph: &mut Graph, dtype: DType, shape: &[i64]) -> TensorId {
    graph.add_input("x", dtype, shape.iter().map(|&n| n.into()).collect()).unwrap()
}

fn axes(shape: &[i64]) -> Vec<Axis> {
    Axis::lettered(shape.iter().map(|&n| n.into()))
}

fn small_numbers(shape: &[usize]) -> Array {
    let values = (0..shape.iter().product::<usize>() as i64).map(|n| Scalar::Int(n * 7 % 11 - 5));
    Array::from_values(DType::F32, shape.to_vec(), values)
}

fn integers(values: &[i64]) -> Array {
    Array::from_values(DType::I64, vec![values.len()], values.iter().map(|&n| Scalar::Int(n)))
}

fn value_of(expr: Expr) -> Scalar {
    let mut graph = Graph::new("scalar");
    let id = graph.add_stage("y", Vec::new(), Stage::map(expr)).unwrap();
    evaluate(&graph, &[id], |_| None).unwrap()[0].get(0)
}

/// A padded 1-D convolution of stride 2: the graph, the padded input and the result.
fn convolution(channels: i64, width: i64) -> (Graph, TensorId, TensorId) {
    let mut graph = Graph::new("convolution");
    let x = input(&mut graph, DType::F32, &[channels, width]);
    let k = input(&mut graph, DType::F32, &[2, channels, 3]);
    let [a, b, c, d] = [0, 1, 2, 3].map(Index::axis);
    let inside = Condition::within(&(b.clone() - 1), width).to_vec();
    let zero = Expr::number(DType::F32, 0.0);
    let body = Expr::when(inside, graph.load(x, [a.clone(), b.clone() - 1]), zero);
    let padded = graph.add_stage("p", axes(&[channels, width + 2]), Stage::map(body)).unwrap();
    let term = graph.load(padded, [c.clone(), b * 2 + d.clone()]) * graph.load(k, [a, c, d]);
    let sum = Stage::reduce(Reducer::Sum, vec![Axis::new("c", channels), Axis::new("r", 3)], term);
    let y = graph.add_stage("y", axes(&[2, (width + 1) / 2]), sum).unwrap();
    graph.add_output("y", y);
    (graph, padded, y)
}

/// The middles of the bounds.
fn sample(
    graph: &Graph,
    id: TensorId,
    at: &[usize],
    known: impl FnMut(TensorId) -> Option<Array>,
) -> Result<Vec<Scalar>, Error> {
    let (bounds, dtype) = (
        raddle_ir::interpreter::sample(graph, id, at, known, &Default::default())?,
        graph[id].dtype,
    );
    let middle = |[low, high]: [Scalar; 2]| match low {
        Scalar::Float(low) => Scalar::Float((low.midpoint(high.as_f64()) * 256.0).round() / 256.0),
        _ => Some(low).filter(|&low| low == high).unwrap(),
    };
    Ok(bounds.into_iter().map(|bound| middle(bound.limits(dtype))).collect())
}

#[test]
fn a_convolution_is_right_along_either_kind_of_row_whole_or_sampled() {
    for (channels, width) in [(1, 1), (2, 1301), (1100, 5)] {
        let (graph, _, y) = convolution(channels as i64, width as i64);
        let inputs = [small_numbers(&[channels, width]), small_numbers(&[2, channels, 3])];
        let mut expected = Vec::new();
        for (f, w) in (0..2).flat_map(|f| (0..width.div_ceil(2)).map(move |w| (f, w))) {
            let taps = (0..channels).flat_map(|c| (0..3).map(move |r| (c, r)));
            let terms = taps.filter(|(_, r)| (1..=width).contains(&(2 * w + r))).map(|(c, r)| {
                inputs[0].get(c * width + 2 * w + r - 1).as_f64()
                    * inputs[1].get((f * channels + c) * 3 + r).as_f64()
            });
            expected.push(terms.sum::<f64>());
        }
        let whole = run(&graph, &inputs).unwrap();
        assert_eq!(whole[0].values().map(Scalar::as_f64).collect::<Vec<_>>(), expected);
        let all: Vec<_> = (0..expected.len()).collect();
        let sampled = sample(&graph, y, &all, |id| inputs.get(id.position()).cloned()).unwrap();
        assert_eq!(sampled.into_iter().map(Scalar::as_f64).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_known_tensor_hides_what_it_was_made_from() {
    let (graph, padded, y) = convolution(1, 1);
    let ones = |shape: &[usize]| {
        let count = shape.iter().product();
        Array::from_values(DType::F32, shape.to_vec(), vec![Scalar::Int(1); count])
    };
    let known = |id| match id {
        TensorId(0) => panic!("the input behind a known tensor was asked for"),
        _ => Some(if id == padded { ones(&[1, 3]) } else { ones(&[2, 1, 3]) }),
    };
    assert_eq!(sample(&graph, y, &[1], known).unwrap(), [Scalar::Float(3.0)]);
}

#[test]
fn sampling_touches_little_of_a_huge_tensor_and_survives_a_long_chain() {
    let mut graph = Graph::new("huge");
    let count = Stage::map(Expr::index(Index::axis(0)));
    let huge = graph.add_stage("huge", axes(&[1 << 39]), count).unwrap();
    assert_eq!(sample(&graph, huge, &[1 << 38], |_| None).unwrap(), [Scalar::Int(1 << 38)]);

    let mut last = input(&mut graph, DType::I64, &[2]);
    for _ in 0..5000 {
        let next = Stage::map(graph.load(last, Index::axes(1)) + 1.0);
        last = graph.add_stage("next", axes(&[2]), next).unwrap();
    }
    let known = |id| (id == graph.inputs()[0]).then(|| integers(&[0, 7]));
    assert_eq!(sample(&graph, last, &[1], known).unwrap(), [Scalar::Int(5007)]);
}

#[test]
fn a_lookup_fails_only_where_it_is_chosen() {
    let mut graph = Graph::new("gather");
    let (table, keys) = (input(&mut graph, DType::I64, &[3]), input(&mut graph, DType::I64, &[4]));
    let key = graph.load(keys, Index::axes(1));
    let found = graph.load(table, [Subscript::Lookup { position: key.clone(), wraps: true }]);
    let zero = Expr::number(DType::I64, 0.0);
    let is_small = key.binary(BinaryOp::Lt, Expr::number(DType::I64, 50.0));
    let chosen = Expr::select(is_small, found, zero.clone());
    let body = Expr::when(vec![Condition::less(Index::axis(0), 3)], chosen, zero);
    let y = graph.add_stage("y", axes(&[4]), Stage::map(body)).unwrap();
    graph.add_output("y", y);
    let with_keys = |keys: &[i64]| run(&graph, &[integers(&[10, 20, 30]), integers(keys)]);
    assert_eq!(with_keys(&[-1, 99, 1, 7]).unwrap(), [integers(&[30, 0, 20, 0])]);
    assert_eq!(
        with_keys(&[0, -4, 0, 0]).unwrap_err().to_string(),
        "`y` reads `x` at index -4 of dimension 0, which must be within -3..3"
    );
    assert!(matches!(with_keys(&[0]), Err(Error::WrongType { .. })));
}

#[test]
fn integers_wrap_and_divide_without_trapping() {
    use BinaryOp::*;
    let cases = [
        (DType::I8, Add, 127, 1, -128),
        (DType::U8, Sub, 0, 1, 255),
        (DType::I32, Div, -7, 2, -3),
        (DType::I32, Rem, -7, 2, -1),
        (DType::I32, Div, 5, 0, 0),
        (DType::I64, Div, i64::MIN, -1, i64::MIN),
        (DType::U64, Div, -2, 2, i64::MAX),
        (DType::U64, Mul, -1, -1, 1),
        (DType::U64, Lt, -1, 1, 0),
        (DType::Bool, Or, 0, 1, 1),
    ];
    for (dtype, op, a, b, expected) in cases {
        let [a, b] = [a, b].map(|n| Expr::constant(dtype, Scalar::Int(n)));
        assert_eq!(value_of(a.binary(op, b)), Scalar::Int(expected), "{dtype} {op:?}");
    }
}

#[test]
fn each_operation_is_rounded_to_its_type() {
    let single = |value| Expr::number(DType::F32, value);
    let tiny = 2f64.powi(-30);
    assert_eq!(value_of(single(1.0) + tiny - 1.0), Scalar::Float(0.0));
    assert_eq!(value_of(single(1.0) + tiny), Scalar::Float(1.0));
    assert_eq!(value_of((single(1.0) - tiny).unary(UnaryOp::Floor)), Scalar::Float(1.0));
    assert_eq!(value_of((single(1.0) + tiny).binary(BinaryOp::Eq, single(1.0))), Scalar::Int(1));
    assert_eq!(value_of(single(-2.7).cast(DType::I32)), Scalar::Int(-2));
    assert_eq!(value_of(single(2049.0).cast(DType::F16).cast(DType::F32)), Scalar::Float(2048.0));
    assert!(value_of(single(0.0).binary(BinaryOp::Max, single(f64::NAN))).as_f64().is_nan());
}

#[test]
fn a_cast_out_of_range_is_that_of_x86() {
    let cases = [
        (f64::NEG_INFINITY, DType::I32, i32::MIN.into()),
        (3e9, DType::I32, i32::MIN.into()),
        (f64::NAN, DType::I64, i64::MIN),
        (300.0, DType::U8, 44),
        (-1.0, DType::U32, u32::MAX.into()),
        (2f64.powi(63) * 1.5, DType::U64, i64::MIN >> 1),
        (f64::INFINITY, DType::U64, 0),
    ];
    for (value, dtype, expected) in cases {
        assert_eq!(value_of(Expr::number(DType::F32, value).cast(dtype)), Scalar::Int(expected));
    }
}
