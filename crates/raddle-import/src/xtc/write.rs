//! Writes a graph file. A stage is an operator if that operator's own definition gives it back.

use raddle_ir::{DType, Expr, ExprKind, Graph, Index, Scalar, Tensor, TensorId, Var};
use rustc_hash::FxHashMap;

use super::operators::{Borders, IMAGE_AXES, NAMES, Operator, dtype_name};
use raddle_lang::diagnostic::{Error, quoted};

/// Identifies XTC 0.3.2's set of operators.
const OPS_VERSION: &str = "b1d3d482365150a5";

/// XTC has no constants, so they become inputs, after the others.
pub fn write_graph(graph: &Graph) -> Result<String, Error> {
    let mut live = graph.live();
    live.sort();
    let (nodes, mut constants): (Vec<_>, Vec<_>) =
        live.into_iter().partition(|&id| graph[id].stage().is_some());
    constants.retain(|&id| matches!(graph[id].definition, raddle_ir::Definition::Constant(_)));
    let inputs = [graph.inputs(), &constants].concat();
    let numbered = inputs.iter().chain(&nodes).enumerate();
    let uids: FxHashMap<_, _> = numbered.map(|(n, &id)| (id, format!("'%{n}'"))).collect();

    let heading = |key: &str, count| format!("{key}:{}\n", if count == 0 { " []" } else { "" });
    let mut text = format!("name: {}\n", word(&graph.name)) + &heading("inputs", inputs.len());
    for id in &inputs {
        let (shape, dtype) = (graph[*id].shape(), dtype_name(graph[*id].dtype));
        let uid = &uids[id];
        text += &format!("- uid: {uid}\n  expr: {{type: {{shape: {shape:?}, dtype: {dtype}}}}}\n");
    }
    text += &heading("outputs", graph.outputs().len());
    text.extend(graph.outputs().iter().map(|output| format!("- uid: {}\n", uids[&output.tensor])));
    text += &heading("nodes", nodes.len());
    for id in &nodes {
        let tensor = &graph[*id];
        let Some((operator, arguments)) = recognise(graph, tensor) else {
            let message = format!("{} is none of XTC's operators", quoted(&tensor.label));
            return Err(Error::plain(&message, &format!("XTC has only {}", NAMES.join(", "))));
        };
        let arguments: Vec<_> = arguments.iter().map(|argument| uids[argument].as_str()).collect();
        let (name, attributes) = (operator.name(), attributes(&operator, tensor.dtype));
        text += &format!("- name: {}\n  uid: {}\n  expr:\n", word(&tensor.label), uids[id]);
        text += &format!("    op: {{name: {name}, attrs: {{{attributes}}}}}\n");
        text += &format!("    args: [{}]\n", arguments.join(", "));
    }
    Ok(text + &format!("ops_version: {OPS_VERSION}\n"))
}

fn recognise(graph: &Graph, tensor: &Tensor) -> Option<(Operator, Vec<TensorId>)> {
    let stage = tensor.stage()?;
    let mut loads = Vec::new();
    stage.body.visit(&mut |node| loads.extend(node.as_load()));
    let arguments: Vec<_> = loads.iter().map(|load| load.tensor).collect();
    if arguments.len() != 1 + usize::from(stage.is_reduction()) || tensor.points() == 0 {
        return None;
    }
    let ranges = tensor.ranges();
    let gives_it_back = |operator: &Operator| {
        operator.define(graph, &arguments).is_ok_and(|(axes, defined)| {
            let sizes = axes.iter().chain(&defined.reduction).map(|axis| axis.size());
            axes.len() == tensor.rank()
                && sizes.eq(tensor.all_axes().map(|axis| axis.size()))
                && defined.reducer == stage.reducer
                && defined.body.simplified(&ranges) == stage.body.simplified(&ranges)
        })
    };
    let guesses = guesses(tensor, &stage.body, &graph[arguments[0]], &loads[0].affine()?);
    Some((guesses.into_iter().find(gives_it_back)?, arguments))
}

/// The operators that a stage might be, from how it reads its first argument, `x`.
fn guesses(tensor: &Tensor, body: &Expr, x: &Tensor, read: &[Index]) -> Vec<Operator> {
    let mut guesses = Vec::new();
    if tensor.is_reduction() {
        let stride = |back| {
            let axis = read.len().checked_sub(back)?;
            read[axis].stride(Var::axis(axis)).map(|stride| stride.max(1))
        };
        guesses
            .extend(stride(3).zip(stride(2)).map(|both| Operator::Conv2d { stride: both.into() }));
        guesses.push(Operator::Matmul);
        return guesses;
    }
    let borders = |sign: i64| -> Option<Borders> {
        let sizes = read.iter().zip(tensor.shape()).zip(x.shape());
        let border = |((index, new), old): ((&Index, i64), i64)| {
            let before = -sign * index.offset();
            Some([before, sign * (new - old) - before]).filter(|pair| pair.iter().all(|&n| n >= 0))
        };
        sizes.map(border).collect::<Option<_>>().filter(|_| tensor.rank() == x.rank())
    };
    let is_2d = tensor.axes.iter().map(|axis| axis.name.as_str()).eq(IMAGE_AXES);
    let constant = body.kind().operands().last().and_then(|operand| operand.as_constant());
    match (body.kind(), constant) {
        (ExprKind::Binary(..), Some(threshold)) => guesses.push(Operator::Relu { threshold }),
        (ExprKind::If(..), Some(value)) => {
            guesses.extend(borders(1).map(|borders| Operator::Pad { borders, value, is_2d }));
        }
        _ => {
            let value = Scalar::Int(0).fitted(tensor.dtype);
            let image = borders(1).filter(|_| is_2d);
            guesses.extend(image.map(|borders| Operator::Pad { borders, value, is_2d }));
            let source = |axis| read.iter().position(|index| *index == Index::axis(axis));
            let axes: Option<Vec<_>> = (0..x.rank()).map(source).collect();
            guesses.extend(axes.map(|axes| Operator::Transpose { axes }));
            guesses.extend(borders(-1).map(|borders| Operator::Unpad { borders }));
            let same_size = tensor.elements() == x.elements();
            guesses.extend(same_size.then(|| Operator::Reshape { shape: tensor.shape() }));
        }
    }
    guesses
}

fn attributes(operator: &Operator, dtype: DType) -> String {
    // XTC counts the axes of a `pad2d` from the end.
    let padding = |borders: &Borders, first: i64| {
        let entries = (first..).zip(borders).filter(|(_, border)| **border != [0, 0]);
        let entries: Vec<_> = entries.map(|(axis, border)| format!("{axis}: {border:?}")).collect();
        format!("padding: {{{}}}", entries.join(", "))
    };
    match operator {
        Operator::Matmul => String::new(),
        Operator::Conv2d { stride } => format!("stride: {stride:?}"),
        Operator::Relu { threshold } => match number(*threshold, dtype).as_str() {
            "0" | "0.0" => String::new(),
            threshold => format!("threshold: {threshold}"),
        },
        Operator::Pad { borders, value, is_2d } => {
            let first = if *is_2d { -(borders.len() as i64) } else { 0 };
            format!("{}, constant_value: {}", padding(borders, first), number(*value, dtype))
        }
        Operator::Unpad { borders } => padding(borders, 0),
        Operator::Transpose { axes } => format!("axes: {axes:?}"),
        Operator::Reshape { shape } => format!("shape: {shape:?}"),
    }
}

/// Never with an exponent, which YAML 1.1 reads as a number in only some spellings.
fn number(value: Scalar, dtype: DType) -> String {
    let digits = match value {
        Scalar::Int(value) if dtype == DType::U64 => return (value as u64).to_string(),
        Scalar::Int(value) => return value.to_string(),
        Scalar::Float(value) if dtype == DType::F64 => value.to_string(),
        Scalar::Float(value) => (value as f32).to_string(),
    };
    match digits.as_str() {
        "NaN" => ".nan".to_owned(),
        "inf" | "-inf" => digits.replace("inf", ".inf"),
        _ if digits.contains('.') => digits,
        _ => digits + ".0",
    }
}

/// `text` as a YAML string.
fn word(text: &str) -> String {
    const SPECIAL: [&str; 7] = ["true", "false", "yes", "no", "on", "off", "null"];
    if raddle_ir::identifier(text) == text && !SPECIAL.contains(&text.to_lowercase().as_str()) {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
