//! Graphs and expressions as text, in the kernel language's notation.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Axis, BinaryOp, DType, Definition, Expr, ExprKind, Graph, Scalar, State, Subscript, Tensor,
    TensorId, TimeLoop, Var,
};

impl Tensor {
    pub fn axis_name(&self, var: Var) -> String {
        let axis = var.as_axis().and_then(|position| self.all_axes().nth(position));
        axis.map_or_else(|| var.to_string(), |axis| axis.name.clone())
    }

    /// Such as `f32[batch, 384]`.
    pub fn show_type(&self) -> String {
        format!("{}[{}]", self.dtype, list(self.axes.iter().map(|axis| axis.extent.to_string())))
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// The symbol of an infix operator, and how tightly it binds.
fn infix(op: BinaryOp) -> Option<(&'static str, u8)> {
    Some(match op {
        BinaryOp::Or => ("or", 1),
        BinaryOp::And => ("and", 2),
        BinaryOp::Eq => ("==", 3),
        BinaryOp::Ne => ("!=", 3),
        BinaryOp::Lt => ("<", 3),
        BinaryOp::Le => ("<=", 3),
        BinaryOp::Add => ("+", 4),
        BinaryOp::Sub => ("-", 4),
        BinaryOp::Mul => ("*", 5),
        BinaryOp::Div => ("/", 5),
        BinaryOp::Rem => ("%", 5),
        _ => return None,
    })
}

impl Graph {
    /// The name of a size, or of an axis of `tensor`.
    pub fn var_name(&self, tensor: &Tensor, var: Var) -> String {
        var.as_size().map_or_else(|| tensor.axis_name(var), |n| self.sizes[n].name.clone())
    }

    pub fn show_expr(&self, expr: &Expr, name: &dyn Fn(Var) -> String) -> String {
        expr.show(&|id| self[id].name.clone(), name)
    }
}

type Names<'a, T> = &'a dyn Fn(T) -> String;

impl Expr {
    pub fn show(&self, tensor: Names<crate::TensorId>, name: Names<Var>) -> String {
        self.show_within(0, tensor, name)
    }

    fn show_within(&self, context: u8, tensor: Names<crate::TensorId>, name: Names<Var>) -> String {
        let (expr, show) = (self, |operand: &Expr| operand.show(tensor, name));
        let call = |function: String| {
            let arguments = list(expr.kind().operands().into_iter().map(show));
            (format!("{}({arguments})", function.to_lowercase()), u8::MAX)
        };
        let choice =
            |test: String, a, b| (format!("if {test} then {} else {}", show(a), show(b)), 0);
        let (text, binding) = match expr.kind() {
            ExprKind::Constant(value) => (show_constant(*value, expr.dtype()), u8::MAX),
            ExprKind::Index(index) => {
                (index.show(name), if index.as_var().is_some() { 9 } else { 0 })
            }
            ExprKind::Load(load) => {
                let subscripts = load.subscripts.iter().map(|subscript| match subscript {
                    Subscript::Affine(index) => index.show(name),
                    Subscript::Lookup { position, .. } => show(position),
                });
                (format!("{}[{}]", tensor(load.tensor), list(subscripts)), u8::MAX)
            }
            ExprKind::Unary(crate::UnaryOp::Neg, a) => {
                (format!("-{}", a.show_within(9, tensor, name)), 6)
            }
            ExprKind::Unary(crate::UnaryOp::Library(function), _) => call(function.name().into()),
            ExprKind::Unary(op, _) => call(format!("{op:?}")),
            ExprKind::Binary(op, a, b) => match infix(*op) {
                Some((symbol, binding)) => {
                    let left = a.show_within(binding + u8::from(op.is_comparison()), tensor, name);
                    (
                        format!("{left} {symbol} {}", b.show_within(binding + 1, tensor, name)),
                        binding,
                    )
                }
                None => call(format!("{op:?}")),
            },
            ExprKind::Cast(_) => call(expr.dtype().to_string()),
            ExprKind::Select(condition, a, b) => choice(show(condition), a, b),
            ExprKind::If(conditions, a, b) => {
                let tests: Vec<_> = conditions.iter().map(|each| each.show(name)).collect();
                choice(tests.join(" and "), a, b)
            }
        };
        if binding < context { format!("({text})") } else { text }
    }
}

fn show_constant(value: Scalar, dtype: DType) -> String {
    match (value, dtype) {
        (Scalar::Float(value), DType::F64) => format!("{value:?}").to_lowercase(),
        (Scalar::Float(value), _) => format!("{:?}", value as f32).to_lowercase(),
        (Scalar::Int(value), DType::Bool) => (value != 0).to_string(),
        (Scalar::Int(value), DType::U64) => (value as u64).to_string(),
        (Scalar::Int(value), _) => value.to_string(),
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let live = self.live();
        let constants =
            live.iter().filter(|&&id| matches!(self[id].definition, Definition::Constant(_)));
        writeln!(f, "kernel {}(", crate::identifier(&self.name))?;
        for (prefix, ids) in
            [("", self.inputs().iter().collect()), ("const ", Vec::from_iter(constants))]
        {
            for &id in ids {
                writeln!(f, "  {prefix}{}: {},", self[id].name, self[id].show_type())?;
            }
        }
        let outputs = self.outputs().iter().map(|output| self[output.tensor].name.clone());
        writeln!(f, ") -> {} {{", list(outputs))?;
        let loops = self.time_loops().iter().filter(|each| live.contains(&each.states[0].current));
        let mut bodies: FxHashMap<_, _> =
            loops.map(|each| (each.counter, each.body(self))).collect();
        let repeated: FxHashSet<_> = bodies.values().flatten().copied().collect();
        for &id in live.iter().filter(|id| !repeated.contains(id)) {
            match self.loop_of(id) {
                Some(owner) if self.is_last(id) => bodies
                    .remove(&owner.counter)
                    .map_or(Ok(()), |body| self.write_loop(f, owner, &body))?,
                _ => self.write_stage(f, "  ", &self[id])?,
            }
        }
        writeln!(f, "}}")
    }
}

impl Graph {
    fn write_stage(&self, f: &mut fmt::Formatter, indent: &str, tensor: &Tensor) -> fmt::Result {
        let (Some(stage), Some(body)) = (tensor.stage(), tensor.whole_body()) else {
            return Ok(());
        };
        let bounded =
            |axes: &[Axis]| list(axes.iter().map(|a| format!("{} < {}", a.name, a.extent)));
        write!(f, "{indent}{}[{}] = ", tensor.name, bounded(&tensor.axes))?;
        if stage.is_reduction() {
            write!(f, "{}({}) ", stage.reducer.name(), bounded(&stage.reduction))?;
        }
        writeln!(f, "{}", self.show_expr(&body, &|var| self.var_name(tensor, var)))
    }

    fn write_loop(
        &self,
        f: &mut fmt::Formatter,
        each: &TimeLoop,
        body: &[TensorId],
    ) -> fmt::Result {
        let names = |part: fn(&State) -> TensorId| {
            list(each.states.iter().map(|state| self[part(state)].name.clone()))
        };
        let (counter, current) = (&self[each.counter].name, names(|state| state.current));
        let (last, first) = (names(|state| state.last), names(|state| state.first));
        writeln!(f, "  {last} = for {counter} < {} with {current} = {first} {{", each.steps)?;
        body.iter().try_for_each(|&id| self.write_stage(f, "    ", &self[id]))?;
        writeln!(f, "    {current} = {}\n  }}", names(|state| state.next))
    }
}
