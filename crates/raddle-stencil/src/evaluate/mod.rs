//! Runs a function on symbols, which leaves a graph.
//!
//! A field is a name for a series of tensors: each store is an update of the one before.

mod apply;
mod memory;
mod time_loop;

use raddle_ir::limits::{MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_SIZE};
use raddle_ir::{Axis, DType, Expr, Graph, Index, Scalar, Stage, TensorId};
use rustc_hash::FxHashMap;

use crate::operators::Operator;
use crate::syntax::{Op, Program, Region, Value, Values};
use crate::types::{Attribute, Type};
use crate::{Result, Span};
use apply::Point;

/// Operations that one run may execute, with its loops unrolled.
const MAX_STEPS: usize = 2_000_000;
const MAX_STAGES: usize = 20_000;

pub struct Imported {
    /// Its inputs are `arg0`, `arg1`, ..., and each that is a field is also an output.
    pub graph: Graph,
    /// What was ignored or assumed.
    pub notes: Vec<String>,
    /// The operation that made each stage and, under `None`, the function.
    pub spans: FxHashMap<Option<TensorId>, Span>,
}

#[derive(Clone)]
enum Held {
    /// A number or, over the axis after the apply's own, a column.
    Number(Expr),
    /// A point's result, and whether there is one.
    Partial(Expr, Expr),
    /// A position in [`Evaluator::memories`].
    Memory(usize),
    Temp(Temp),
    /// A timer, or its reading.
    Ignored,
}

#[derive(Clone)]
struct Temp {
    tensor: TensorId,
    /// The coordinates of its first element.
    origin: Vec<i64>,
    /// Which points have a result, if some may not.
    written: Option<TensorId>,
    /// Where its columns seem to begin within a field's, for a store that does not say.
    z_start: Option<i64>,
}

struct Evaluator<'a> {
    values: &'a Values,
    graph: Graph,
    held: FxHashMap<Value, Held>,
    /// The present contents of each.
    memories: Vec<TensorId>,
    /// Copies of the contents that were read after they were overwritten.
    snapshots: FxHashMap<TensorId, TensorId>,
    unrolls: bool,
    /// The memories that rotate in the present time loop, and so go by other names in it.
    rotating: Vec<usize>,
    point: Option<Point>,
    notes: Vec<String>,
    spans: FxHashMap<Option<TensorId>, Span>,
    steps: usize,
}

pub fn graph(program: &Program, unrolls: bool) -> Result<Imported> {
    let (function, body) = (&program.function, &program.function.regions[0]);
    let mut evaluator = Evaluator {
        values: &program.values,
        graph: Graph::new(function.symbol()),
        held: FxHashMap::default(),
        memories: Vec::new(),
        snapshots: FxHashMap::default(),
        unrolls,
        rotating: Vec::new(),
        point: None,
        notes: Vec::new(),
        spans: FxHashMap::from_iter([(None, function.span.clone())]),
        steps: 0,
    };
    let argument =
        |(position, &value)| evaluator.argument(function, &format!("arg{position}"), value);
    let arguments = body.arguments.iter().enumerate().map(argument).collect::<Result<Vec<_>>>()?;
    let returned = evaluator.region(body, arguments.clone())?;
    if returned.iter().any(|each| !matches!(each, Held::Memory(_) | Held::Ignored)) {
        let fault = "returns a value, and only its fields can be results";
        return function.refuse(fault, "store the value in a field");
    }
    let Evaluator { mut graph, memories, notes, spans, .. } = evaluator;
    for (position, argument) in arguments.iter().enumerate() {
        if let Held::Memory(memory) = argument {
            graph.add_output(&format!("arg{position}"), memories[*memory]);
        }
    }
    if graph.outputs().is_empty() {
        let fault = "has no field among its arguments, and so no result";
        return function.refuse(fault, "pass the fields as arguments");
    }
    Ok(Imported { graph, notes, spans })
}

fn zero(dtype: DType) -> Expr {
    Expr::number(dtype, 0.0)
}

fn constant(value: &Attribute) -> Option<Expr> {
    match value {
        Attribute::Integer(value, own) => Some(Expr::constant(own.dtype()?, Scalar::Int(*value))),
        Attribute::Float(value, own) => Some(Expr::number(own.dtype()?, *value)),
        Attribute::Splat(value, _) => constant(value),
        _ => None,
    }
}

impl Evaluator<'_> {
    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn stage(&mut self, op: &Op, label: &str, shape: &[i64], body: Expr) -> Result<TensorId> {
        let body = body.simplified(&raddle_ir::Ranges::of_axes(shape.iter().copied()));
        self.add(op, label, shape, Stage::map(body))
    }

    fn add(&mut self, op: &Op, label: &str, shape: &[i64], stage: Stage) -> Result<TensorId> {
        if self.graph.ids().len() >= MAX_STAGES {
            let fault = format!("makes more than {MAX_STAGES} stages, with its loops unrolled");
            return op.refuse(fault, "take fewer time steps in one run");
        }
        let axes = ["x", "y", "z", "w"].into_iter().zip(shape).map(|(name, &n)| Axis::new(name, n));
        let added = self.graph.add_stage(label, axes.collect(), stage);
        self.spans.extend(added.iter().map(|&id| (Some(id), op.span.clone())));
        added.or_else(|error| {
            op.refuse(format_args!("cannot be computed: {error}"), "split it, or check its bounds")
        })
    }

    fn get(&self, value: Value) -> Held {
        self.held.get(&value).cloned().unwrap_or(Held::Ignored)
    }

    fn number(&self, op: &Op, value: Value) -> Result<Expr> {
        match self.get(value) {
            Held::Number(number) => Ok(number),
            _ => op.refuse(
                format_args!("uses `%{}`, which comes from a timer", self.values.name(value)),
                "remove the timing",
            ),
        }
    }

    /// Gives what its terminator yields.
    fn region(&mut self, region: &Region, arguments: Vec<Held>) -> Result<Vec<Held>> {
        self.held.extend(region.arguments.iter().copied().zip(arguments));
        for op in &region.ops {
            if op.name.ends_with(".yield") || op.name.ends_with(".return") {
                return Ok(op.operands.iter().map(|&value| self.get(value)).collect());
            }
            self.count_step(op)?;
            let results = self.op(op)?;
            let is_huge = |held: &Held| matches!(held, Held::Number(n) | Held::Partial(n, _) | Held::Partial(_, n) if n.size() > MAX_EXPRESSION_SIZE || n.depth() > MAX_EXPRESSION_DEPTH);
            if results.iter().any(is_huge) {
                let fault = format!(
                    "ends an expression of more than {MAX_EXPRESSION_SIZE} operations or {MAX_EXPRESSION_DEPTH} levels"
                );
                return op.refuse(fault, "split the apply in two");
            }
            self.held.extend(op.results.iter().copied().zip(results));
        }
        Ok(Vec::new())
    }

    fn count_step(&mut self, op: &Op) -> Result<()> {
        self.steps += 1;
        if self.steps <= MAX_STEPS {
            return Ok(());
        }
        let fault = format!("is past the limit of {MAX_STEPS} operations, with loops unrolled");
        op.refuse(fault, "take fewer time steps in one run")
    }

    fn op(&mut self, op: &Op) -> Result<Vec<Held>> {
        let dtype = op.results.first().and_then(|&result| self.values[result].dtype());
        let number = match (&*op.name, dtype) {
            ("arith.constant", _) => op.get("value").and_then(constant).expect("it is verified"),
            ("func.call" | "llvm.store", _) => {
                self.note("the calls of timers are ignored".into());
                return Ok(vec![Held::Ignored; op.results.len()]);
            }
            ("scf.for", _) => return self.repeat(op),
            ("scf.if", _) => return self.choose(op),
            ("tensor.empty", Some(dtype)) => zero(dtype),
            ("linalg.fill", _) => self.number(op, op.operands[0])?,
            (name, Some(dtype)) if let Some(operator) = Operator::named(name) => {
                let operands = op.operands.iter().map(|&value| self.number(op, value));
                operator.apply(op, &operands.collect::<Result<Vec<_>>>()?, dtype)?
            }
            _ if self.point.is_some() => return self.op_at_point(op).map(|held| vec![held]),
            _ => return self.memory_op(op),
        };
        Ok(vec![Held::Number(number)])
    }

    fn choose(&mut self, op: &Op) -> Result<Vec<Held>> {
        let test = self.number(op, op.operands[0])?;
        if let Some(truth) = test.as_constant() {
            return self.region(&op.regions[usize::from(truth.as_i64() == 0)], Vec::new());
        }
        let before = self.memories.clone();
        let [then, otherwise] = [0, 1].map(|side| self.region(&op.regions[side], Vec::new()));
        let select = |a, b| Expr::select(test.clone(), a, b);
        let either = |pair| match pair {
            (Held::Number(a), Held::Number(b)) => Some(Held::Number(select(a, b))),
            (Held::Partial(a, has_a), Held::Partial(b, has_b)) => {
                Some(Held::Partial(select(a, b), select(has_a, has_b)))
            }
            _ => None,
        };
        let results: Option<Vec<_>> = then?.into_iter().zip(otherwise?).map(either).collect();
        let refuse = || {
            op.refuse(
                "chooses between fields or stores",
                "choose between numbers, inside the apply",
            )
        };
        results.filter(|_| self.memories.starts_with(&before)).map_or_else(refuse, Ok)
    }

    /// A memory's shape may come from the first view of it that has bounds.
    fn argument(&mut self, function: &Op, name: &str, value: Value) -> Result<Held> {
        let own = &self.values[value];
        let mut views = vec![value];
        for op in &function.regions[0].ops {
            if memory::is_view(op) && views.contains(&op.operands[0]) {
                views.push(op.results[0]);
            }
        }
        let array = views.iter().find_map(|&view| self.values[view].array());
        let (shape, dtype) = match (array.filter(|_| !matches!(own, Type::Temp(_))), own) {
            (Some(array), _) => array,
            _ if own.is_number() => (Vec::new(), own.dtype().expect("it is a number")),
            (None, Type::Other(_)) => return Ok(Held::Ignored),
            _ => {
                let fault =
                    format!("takes `{own}`, which is no number and no memory of known size");
                return function
                    .refuse(fault, "give it bounds, in its type or with `stencil.cast`");
            }
        };
        let input = self.graph.add_input(name, dtype, shape.into_iter().map(Into::into).collect());
        let input = input.or_else(|error| {
            function.refuse(format_args!("cannot take {name}: {error}"), "use a smaller field")
        })?;
        Ok(match own.is_number() {
            true => Held::Number(self.graph.load(input, Index::axes(0))),
            false => self.new_memory(input),
        })
    }
}
