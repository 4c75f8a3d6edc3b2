//! XTC's operators, and the stage that each stands for.

use raddle_ir::{
    Axis, BinaryOp, Condition, DType, Expr, Graph, Index, Reducer, Scalar, Stage, TensorId,
};

/// Elements before and after, for every axis.
pub type Borders = Vec<[i64; 2]>;

pub enum Operator {
    Matmul,
    Conv2d { stride: [i64; 2] },
    Relu { threshold: Scalar },
    Pad { borders: Borders, value: Scalar, is_2d: bool },
    Unpad { borders: Borders },
    Transpose { axes: Vec<usize> },
    Reshape { shape: Vec<i64> },
}

pub const NAMES: [&str; 8] =
    ["matmul", "conv2d", "relu", "pad2d", "pad", "unpad", "transpose", "reshape"];
/// The axes of a `pad2d`.
pub const IMAGE_AXES: [&str; 4] = ["b", "h", "w", "c"];

/// The name of one of a convolution's batch axes, if it has several. Descriptors see them as `b`.
pub fn batch_axis(position: usize) -> String {
    format!("b_{position}")
}

pub fn dtype_name(dtype: DType) -> String {
    let bits = 8 * dtype.bytes();
    match dtype {
        DType::Bool => "bool".to_owned(),
        DType::BF16 => "bfloat16".to_owned(),
        _ if dtype.is_float() => format!("float{bits}"),
        _ if dtype.is_signed() => format!("int{bits}"),
        _ => format!("uint{bits}"),
    }
}

type Defined = Result<(Vec<Axis>, Stage), String>;

impl Operator {
    pub fn name(&self) -> &'static str {
        match self {
            Operator::Matmul => "matmul",
            Operator::Conv2d { .. } => "conv2d",
            Operator::Relu { .. } => "relu",
            Operator::Pad { is_2d: true, .. } => "pad2d",
            Operator::Pad { .. } => "pad",
            Operator::Unpad { .. } => "unpad",
            Operator::Transpose { .. } => "transpose",
            Operator::Reshape { .. } => "reshape",
        }
    }

    /// The attributes and the number of `arguments` must already suit the operator.
    pub fn define(&self, graph: &Graph, arguments: &[TensorId]) -> Defined {
        let x = arguments[0];
        let (shape, dtype) = (graph[x].shape(), graph[x].dtype);
        let here = Index::axes(shape.len());
        let map = |shape: Vec<i64>, body| {
            Ok((Axis::lettered(shape.into_iter().map(Into::into)), Stage::map(body)))
        };
        match self {
            Operator::Matmul | Operator::Conv2d { .. } if dtype == DType::Bool => {
                Err("booleans cannot be multiplied".to_owned())
            }
            Operator::Matmul => matmul(graph, x, arguments[1]),
            Operator::Conv2d { stride } => conv2d(graph, x, arguments[1], *stride),
            Operator::Relu { threshold } => map(
                shape,
                graph.load(x, here).binary(BinaryOp::Max, Expr::constant(dtype, *threshold)),
            ),
            Operator::Pad { borders, value, is_2d } => {
                let (mut inside, mut source, mut padded) = (Vec::new(), Vec::new(), Vec::new());
                for ((index, &[before, after]), size) in here.into_iter().zip(borders).zip(shape) {
                    inside.extend((before > 0).then(|| Condition::at_least(index.clone(), before)));
                    inside
                        .extend((after > 0).then(|| Condition::less(index.clone(), before + size)));
                    source.push(index - before);
                    padded.push(before + size + after);
                }
                let body = Expr::when(inside, graph.load(x, source), Expr::constant(dtype, *value));
                match *is_2d && padded.len() == IMAGE_AXES.len() {
                    true => Ok((named(&IMAGE_AXES, &padded), Stage::map(body))),
                    false => map(padded, body),
                }
            }
            Operator::Unpad { borders } => {
                let kept: Vec<_> =
                    shape.iter().zip(borders).map(|(n, b)| n - b[0] - b[1]).collect();
                if kept.iter().any(|&size| size < 1) {
                    return Err(format!("removing {borders:?} from {shape:?} leaves nothing"));
                }
                map(kept, graph.load(x, here.into_iter().zip(borders).map(|(i, b)| i + b[0])))
            }
            Operator::Transpose { axes } => {
                let mut source = here;
                axes.iter().enumerate().for_each(|(to, &from)| source[from] = Index::axis(to));
                map(axes.iter().map(|&axis| shape[axis]).collect(), graph.load(x, source))
            }
            Operator::Reshape { shape: new } => {
                let source = Index::flatten(&Index::axes(new.len()), new).unflatten(&shape);
                map(new.clone(), graph.load(x, source))
            }
        }
    }
}

fn named(names: &[&str], sizes: &[i64]) -> Vec<Axis> {
    names.iter().zip(sizes).map(|(&name, &size)| Axis::new(name, size)).collect()
}

fn matmul(graph: &Graph, a: TensorId, b: TensorId) -> Defined {
    let (left, right) = (graph[a].shape(), graph[b].shape());
    let ([rows, a_rest @ ..], [b_rest @ .., columns]) = (&left[..], &right[..]) else {
        return Err("it cannot multiply scalars".to_owned());
    };
    let depth: i64 = a_rest.iter().product();
    if a_rest.is_empty() || b_rest.is_empty() || depth != b_rest.iter().product() {
        return Err(format!("it cannot multiply {left:?} by {right:?}"));
    }
    let [i, j, k] = [0, 1, 2].map(Index::axis);
    let x = graph.load(a, [vec![i], k.unflatten(a_rest)].concat());
    let y = graph.load(b, [k.unflatten(b_rest), vec![j]].concat()).cast(x.dtype());
    let stage = Stage::reduce(Reducer::Sum, named(&["k"], &[depth]), x * y);
    Ok((named(&["i", "j"], &[*rows, *columns]), stage))
}

fn conv2d(graph: &Graph, image: TensorId, weights: TensorId, stride: [i64; 2]) -> Defined {
    let (input, filter) = (graph[image].shape(), graph[weights].shape());
    let mismatch =
        format!("an input of {input:?} (NHWC) does not suit weights of {filter:?} (RSCF)");
    let ([batch @ .., height, width, channels], &[r, s, c, f]) = (&input[..], &filter[..]) else {
        return Err(mismatch);
    };
    if *channels != c || r > *height || s > *width {
        return Err(mismatch);
    }
    let name = |position| if batch.len() == 1 { "b".to_owned() } else { batch_axis(position) };
    let mut axes: Vec<_> =
        batch.iter().enumerate().map(|(n, &size)| Axis::new(name(n), size)).collect();
    let sizes = [(height - r) / stride[0] + 1, (width - s) / stride[1] + 1, f];
    axes.extend(named(&["h", "w", "f"], &sizes));
    let reduction = named(&["r", "s", "c"], &[r, s, c]);

    let [h, w, f, r, s, c] = std::array::from_fn(|n| Index::axis(batch.len() + n));
    let window = vec![h * stride[0] + r.clone(), w * stride[1] + s.clone(), c.clone()];
    let x = graph.load(image, [Index::axes(batch.len()), window].concat());
    let y = graph.load(weights, [r, s, c, f]).cast(x.dtype());
    Ok((axes, Stage::reduce(Reducer::Sum, reduction, x * y)))
}
