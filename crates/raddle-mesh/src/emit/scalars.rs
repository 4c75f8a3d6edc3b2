//! Expressions on single numbers, a typed constant for each operation. Integers are `i32`.

use crate::grid::sweeps::Role;
use raddle_ir::{BinaryOp, DType, Expr, ExprKind, Scalar, UnaryOp, Var};
use rustc_hash::FxHashMap;

use super::steps::{locate, plus};
use crate::program::{Launch, Mesh, Place};

pub struct Scalars<'a> {
    mesh: &'a Mesh,
    launch: &'a Launch,
    pub lines: Vec<String>,
    /// How to write the values that are at hand.
    known: FxHashMap<Expr, String>,
    constants: usize,
}

fn float(value: f32) -> String {
    match value.is_normal() || value.to_bits() == 0 {
        // The digits of the wider type give back this value however the compiler rounds.
        true if value.fract() == 0.0 => format!("@as(f32, {:.1})", f64::from(value)),
        true => format!("@as(f32, {})", f64::from(value)),
        false => format!("@bitcast(f32, @as(u32, {:#010x}))", value.to_bits()),
    }
}

fn unary(op: UnaryOp, dtype: DType, a: &str) -> String {
    let function = match op {
        UnaryOp::Neg => return format!("-{a}"),
        UnaryOp::Not => return format!("!{a}"),
        UnaryOp::IsNan => return format!("!({a} == {a})"),
        UnaryOp::Abs if !dtype.is_float() => return format!("if ({a} < 0) -{a} else {a}"),
        UnaryOp::Abs => "abs",
        UnaryOp::Floor => "floor",
        UnaryOp::Ceil => "ceil",
        UnaryOp::Sqrt => "sqrt",
        UnaryOp::Exp => "exp",
        UnaryOp::Log => "log",
        UnaryOp::Tanh => "tanh",
        _ => unreachable!("it is refused"),
    };
    format!("math.{function}_f32({a})")
}

/// `dtype` is that of the operands.
fn binary(op: BinaryOp, dtype: DType, a: &str, b: &str) -> String {
    use BinaryOp::*;
    let sign = match op {
        Pow => return format!("math.pow_f32({a}, {b})"),
        Min | Max => {
            let nan = if dtype.is_float() { format!(" or !({a} == {a})") } else { String::new() };
            return format!("if ({a} {} {b}{nan}) {a} else {b}", if op == Min { "<" } else { ">" });
        }
        Div | Rem if !dtype.is_float() => {
            let sign = if op == Div { "/" } else { "%" };
            return format!("if ({b} == 0) @as(i32, 0) else {a} {sign} {b}");
        }
        Add => "+",
        Sub => "-",
        Mul => "*",
        Div => "/",
        Rem | BitAnd | BitOr | BitXor | Shl | Shr | Atan2 | Within => {
            unreachable!("{op:?} of {dtype} is refused")
        }
        And => "and",
        Or => "or",
        Eq => "==",
        Ne => "!=",
        Lt => "<",
        Le => "<=",
    };
    format!("{a} {sign} {b}")
}

fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "f32",
        DType::Bool => "bool",
        _ => "i32",
    }
}

fn cast(from: DType, to: DType, a: &str) -> String {
    match (type_name(from), type_name(to)) {
        ("bool", "f32") => format!("if ({a}) @as(f32, 1.0) else @as(f32, 0.0)"),
        ("bool", _) => format!("if ({a}) @as(i32, 1) else @as(i32, 0)"),
        (_, "bool") => format!("{a} != @as({}, 0)", type_name(from)),
        // Both sides of a choice are computed, and one may be out of range.
        ("f32", _) => format!(
            "if ({a} >= -2147483648.0 and {a} < 2147483648.0) @as(i32, {a}) else @as(i32, -2147483648)"
        ),
        (_, "f32") => format!("@as(f32, {a})"),
        _ => a.to_owned(),
    }
}

impl<'a> Scalars<'a> {
    pub fn new(mesh: &'a Mesh, launch: &'a Launch) -> Scalars<'a> {
        Scalars { mesh, launch, lines: Vec::new(), known: FxHashMap::default(), constants: 0 }
    }

    /// Adds the lines that compute a value, and says how to write it.
    pub fn value(&mut self, value: &Expr) -> String {
        if let Some(text) = self.known.get(value) {
            return text.clone();
        }
        let operands = value.kind().operands();
        let of: Vec<_> = operands.iter().map(|operand| self.value(operand)).collect();
        let text = match value.kind() {
            ExprKind::Constant(Scalar::Float(number)) => return float(*number as f32),
            ExprKind::Constant(Scalar::Int(number)) if value.dtype() == DType::Bool => {
                return (*number != 0).to_string();
            }
            ExprKind::Constant(Scalar::Int(number)) => return format!("@as(i32, {number})"),
            ExprKind::Index(index) => {
                let axis = index.vars()[0].as_axis().expect("sweeps have only axes");
                let first = [self.mesh.origin[0], self.mesh.origin[1], self.launch.region[2].0];
                let own = format!("@as(i32, {})", ["x", "y", "done + i"][axis]);
                plus(&own, first[axis] + index.offset())
            }
            ExprKind::Load(load) if self.mesh.sweeps[load.tensor].role == Role::Counter => {
                return self.mesh.name(load.tensor);
            }
            ExprKind::Load(load) => {
                let place = Place::of(load, &self.launch.windows);
                let (array, at) = locate(self.mesh, self.launch, place);
                format!("{array}[{at}]")
            }
            ExprKind::Unary(op, a) => unary(*op, a.dtype(), &of[0]),
            ExprKind::Binary(op, a, _) => binary(*op, a.dtype(), &of[0], &of[1]),
            ExprKind::Cast(a) => cast(a.dtype(), value.dtype(), &of[0]),
            ExprKind::Select(..) => format!("if ({}) {} else {}", of[0], of[1], of[2]),
            ExprKind::If(..) => unreachable!("sweeps do not choose by position"),
        };
        self.define(value.clone(), &text)
    }

    fn define(&mut self, value: Expr, text: &str) -> String {
        self.constants += 1;
        let name = format!("v{}", self.constants);
        self.lines.push(format!("const {name}: {} = {text};", type_name(value.dtype())));
        self.known.insert(value, name.clone());
        name
    }

    /// A loop that gives `target` its value at each item, given how to read some parts of that.
    pub fn map(&mut self, target: &str, value: &Expr, leaves: Vec<(Expr, String)>) {
        let mut open = vec![value];
        while let Some(part) = open.pop() {
            if !part.any_index(|index| index.uses(Var::axis(2))) {
                self.value(part);
            } else if leaves.iter().all(|leaf| leaf.0 != *part) {
                open.extend(part.kind().operands());
            }
        }
        let outside = self.known.clone();
        self.lines.push("for (@range(i16, count)) |i| {".to_owned());
        let first = self.lines.len();
        leaves.into_iter().for_each(|(leaf, item)| _ = self.define(leaf, &item));
        let result = self.value(value);
        self.lines.push(format!("{target} = {result};"));
        self.lines[first..].iter_mut().for_each(|line| line.insert_str(0, "  "));
        self.lines.push("}".to_owned());
        self.known = outside;
    }
}
