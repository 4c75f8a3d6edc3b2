//! Graphs and expressions as text, in the kernel language's notation.

use std::fmt;

use rustc_hash::FxHashSet;

use crate::{
    Axis, BinaryOp, DType, Definition, Expr, ExprKind, Graph, Index, Scalar, Subscript, Tensor,
    TensorId, TimeLoop, UnaryOp, Var, identifier,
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
        BinaryOp::Eq => ("==", 4),
        BinaryOp::Ne => ("!=", 4),
        BinaryOp::Lt => ("<", 4),
        BinaryOp::Le => ("<=", 4),
        BinaryOp::Add => ("+", 5),
        BinaryOp::Sub => ("-", 5),
        BinaryOp::Mul => ("*", 6),
        BinaryOp::Div => ("/", 6),
        BinaryOp::Rem => ("%", 6),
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
    /// Tuning records are found by the hash of this text, so its form must never change.
    pub fn show(&self, tensor: Names<TensorId>, name: Names<Var>) -> String {
        self.show_within(0, tensor, name)
    }

    fn show_within(&self, context: u8, tensor: Names<TensorId>, name: Names<Var>) -> String {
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
            ExprKind::Unary(UnaryOp::Neg, a) => (format!("-{}", a.show_within(9, tensor, name)), 7),
            ExprKind::Unary(UnaryOp::Library(function), _) => call(function.name().into()),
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

/// Whether its text says what type it has, as that of a number does not.
fn shows_type(expr: &Expr) -> bool {
    match expr.kind() {
        _ if expr.dtype() == DType::Bool => true,
        ExprKind::Constant(_) => false,
        ExprKind::Select(_, a, b) => shows_type(a) || shows_type(b),
        ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::If(..) => {
            expr.kind().operands().into_iter().any(shows_type)
        }
        _ => true,
    }
}

/// Whether the language would read its text as a position, which has rules of its own.
fn looks_like_position(expr: &Expr) -> bool {
    match expr.kind() {
        ExprKind::Constant(_) | ExprKind::Index(_) => expr.dtype().is_integer(),
        ExprKind::Unary(..) | ExprKind::Binary(..) => {
            expr.kind().operands().into_iter().all(looks_like_position)
        }
        _ => false,
    }
}

impl Graph {
    /// The same value, with the casts that make its text read back as it is.
    fn explicit(&self, expr: &Expr) -> Expr {
        let typed = |own: &Expr| if shows_type(own) { own.clone() } else { own.clone().rounded() };
        let data =
            |own: &Expr| if looks_like_position(own) { own.clone().rounded() } else { own.clone() };
        let explicit = expr.rewrite(&mut |node| match node.kind() {
            ExprKind::Index(index) if index.as_constant().is_some() => {
                Expr::constant(DType::I64, Scalar::Int(index.offset()))
            }
            ExprKind::Load(load) => {
                let spelled = |(subscript, axis): (&Subscript, &Axis)| match subscript {
                    Subscript::Lookup { position, wraps } => {
                        let length = axis.extent.index();
                        let length = length
                            .as_constant()
                            .map_or(length.to_expr(), |own| position.like(own as f64));
                        let from_end = data(position) + length;
                        let is_negative = data(position).binary(BinaryOp::Lt, position.like(0.0));
                        let position = if *wraps {
                            is_negative.pick(from_end, data(position))
                        } else {
                            data(position)
                        };
                        Subscript::Lookup { position, wraps: false }
                    }
                    affine => affine.clone(),
                };
                self.load(
                    load.tensor,
                    load.subscripts.iter().zip(&self[load.tensor].axes).map(spelled),
                )
            }
            ExprKind::Binary(op, a, b)
                if op.is_comparison() && matches!(a.kind(), ExprKind::Unary(UnaryOp::Not, _)) =>
            {
                a.clone().rounded().binary(*op, b.clone())
            }
            ExprKind::Binary(op, a, b) if looks_like_position(a) && looks_like_position(b) => {
                data(a).binary(*op, b.clone())
            }
            ExprKind::Binary(op, a, b) if op.is_comparison() && !shows_type(b) => {
                typed(a).binary(*op, b.clone())
            }
            ExprKind::Cast(a) | ExprKind::Unary(_, a) if a.dtype() != node.dtype() => {
                node.map_operands(typed)
            }
            _ => node,
        });
        let is_default =
            explicit.as_constant().is_some() && matches!(expr.dtype(), DType::F32 | DType::I64);
        if is_default { explicit } else { typed(&explicit) }
    }

    /// The name that the text reads a tensor by. What a loop leaves has the name that it had inside.
    fn text_name(&self, id: TensorId) -> String {
        let inside = self.loop_of(id).and_then(|each| {
            let slices = each.collected.iter().map(|own| own.slice);
            Some(each.lasts().zip(each.currents().chain(slices)).find(|own| own.0 == id)?.1)
        });
        self[inside.unwrap_or(id)].name.clone()
    }

    fn show_extent(&self, extent: &Index) -> String {
        extent
            .show(&|var| self.sizes[var.as_size().expect("an extent has only sizes")].name.clone())
    }

    /// `step` is the counter of the loop that collects it.
    fn write_stage(
        &self,
        f: &mut fmt::Formatter,
        indent: &str,
        tensor: &Tensor,
        step: Option<&str>,
    ) -> fmt::Result {
        let (Some(stage), Some(body)) = (tensor.stage(), tensor.whole_body()) else {
            return Ok(());
        };
        // An index may not have the name of a dimension, and must not hide a counter.
        let counters = self.time_loops.iter().map(|each| &self[each.counter].name);
        let taken = Vec::from_iter(self.sizes.iter().map(|size| &size.name).chain(counters));
        let name = |var: Var| match self.var_name(tensor, var) {
            own if !var.is_size() && taken.contains(&&own) => own + "_",
            own => own,
        };
        let bounded = |(n, axis): (usize, &Axis)| {
            format!("{} < {}", name(Var::axis(n)), self.show_extent(&axis.extent.index()))
        };
        let mut axes = Vec::from_iter(tensor.all_axes().enumerate().map(bounded));
        let reduced = axes.split_off(tensor.rank());
        write!(
            f,
            "{indent}{}[{}] = ",
            tensor.name,
            list(step.map(str::to_owned).into_iter().chain(axes))
        )?;
        if stage.is_reduction() {
            write!(f, "{}({}) ", stage.reducer.name(), reduced.join(", "))?;
        }
        writeln!(f, "{}", self.explicit(&body).show(&|id| self.text_name(id), &name))
    }

    /// The number of its steps, if that depends on sizes alone.
    fn fixed_count(&self, each: &TimeLoop) -> Option<Index> {
        let Some(count) = each.count else { return Some(each.steps.into()) };
        if let ExprKind::Index(index) = self[count].stage()?.body.kind() {
            Some(index.clone())
        } else {
            None
        }
    }

    fn write_loop(&self, f: &mut fmt::Formatter, each: &TimeLoop) -> fmt::Result {
        let (name, counter) = (|id| self.text_name(id), &self[each.counter].name);
        let count = self.fixed_count(each).map(|count| self.show_extent(&count));
        write!(f, "  loop {counter} < {}", count.or(each.count.map(name)).unwrap_or_default())?;
        for (position, state) in each.states.iter().enumerate() {
            write!(
                f,
                "{} {} = {}",
                if position == 0 { " with" } else { "," },
                name(state.current),
                name(state.first)
            )?;
        }
        each.condition.iter().try_for_each(|&id| write!(f, " while {}", name(id)))?;
        writeln!(f, " {{")?;
        let mut body = each.body(self);
        body.sort();
        for id in self
            .needed_until(body.clone(), |id| !body.contains(&id))
            .into_iter()
            .filter(|id| body.contains(id))
        {
            let is_slice = each.collected.iter().any(|own| own.slice == id);
            self.write_stage(f, "    ", &self[id], is_slice.then_some(counter))?;
        }
        for state in &each.states {
            writeln!(f, "    next {} = {}", name(state.current), name(state.next))?;
        }
        writeln!(f, "  }}")
    }
}

/// A kernel that reads back as the same graph. Constants become `const` arguments.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut live = self.live();
        live.sort();
        let constants =
            live.iter().filter(|&&id| matches!(self[id].definition, Definition::Constant(_)));
        writeln!(f, "kernel {}(", identifier(&self.name))?;
        for (prefix, ids) in
            [("", self.inputs().iter().collect()), ("const ", Vec::from_iter(constants))]
        {
            for Tensor { name, dtype, axes, .. } in ids.into_iter().map(|&id| &self[id]) {
                let shape = list(axes.iter().map(|axis| self.show_extent(&axis.extent.index())));
                writeln!(f, "  {prefix}{name}: {dtype}[{shape}],")?;
            }
        }
        let mut listed = FxHashSet::default();
        let outputs = self.outputs().iter().map(|output| {
            let (mut own, tensor) = (identifier(&output.name), self.text_name(output.tensor));
            while !listed.insert(own.clone()) {
                own.push('_');
            }
            if own == tensor { own } else { format!("{own} = {tensor}") }
        });
        writeln!(f, ") -> {} {{", list(outputs))?;
        let mut hidden =
            FxHashSet::from_iter(self.time_loops.iter().flat_map(|each| each.body(self)));
        hidden.extend(
            self.time_loops.iter().filter_map(|each| self.fixed_count(each).and(each.count)),
        );
        for id in self.needed_by(live) {
            match self.loop_of(id) {
                Some(owner) if self.is_last(id) && hidden.insert(owner.counter) => {
                    self.write_loop(f, owner)?
                }
                _ if hidden.contains(&id) => {}
                _ => self.write_stage(f, "  ", &self[id], None)?,
            }
        }
        writeln!(f, "}}")
    }
}
