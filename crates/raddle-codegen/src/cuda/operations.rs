//! Indices and values as CUDA expressions. A value of type `f16` is held as an `f32`.

use raddle_ir::{
    Atom, BinaryOp, Condition, DType, Expr, ExprKind, Index, Interval, Load, Ranges, Scalar,
    Subscript, UnaryOp, Var,
};

use super::low::Cell;
use super::print::{Printer, name};

pub fn type_name(dtype: DType) -> &'static str {
    if dtype == DType::Bool { DType::U8.name() } else { dtype.name() }
}

fn held_as(dtype: DType) -> &'static str {
    type_name(if dtype == DType::F16 { DType::F32 } else { dtype })
}

/// The largest number that may come up while `index` is computed.
fn magnitude(index: &Index, ranges: &Ranges) -> i64 {
    let term = |(atom, coefficient): &(Atom, i64)| {
        let Interval { min, max } = atom.bounds(ranges);
        let own = min.abs().max(max.abs()).max(1).saturating_mul(coefficient.abs());
        match atom {
            Atom::Div(inner, by) | Atom::Mod(inner, by) => {
                own.max(magnitude(inner, ranges)).max(*by)
            }
            _ => own,
        }
    };
    index.terms().iter().map(term).fold(index.offset().abs(), i64::saturating_add)
}

fn arithmetic(
    index: &Index,
    ranges: &Ranges,
    is_wide: bool,
    var: &dyn Fn(Var) -> String,
) -> String {
    let (signed, unsigned) = if is_wide { ("i64", "u64") } else { ("int", "u32") };
    let term = |(atom, coefficient): &(Atom, i64)| {
        let text = match atom {
            Atom::Var(each) if is_wide => format!("(i64){}", var(*each)),
            Atom::Var(each) => var(*each),
            Atom::Div(inner, by) | Atom::Mod(inner, by) => {
                let number = arithmetic(inner, ranges, is_wide, var);
                let (symbol, word) =
                    if let Atom::Div(..) = atom { ('/', "div") } else { ('%', "mod") };
                match inner.bounds(ranges).min >= 0 {
                    true => format!("({signed})(({unsigned})({number}) {symbol} {by})"),
                    false => format!("raddle_floor_{word}<{signed}>({number}, {by})"),
                }
            }
            Atom::Product(..) => unreachable!("a GPU kernel has fixed sizes"),
        };
        if *coefficient == 1 { text } else { format!("{text} * {coefficient}") }
    };
    let constant =
        (index.offset() != 0 || index.terms().is_empty()).then(|| index.offset().to_string());
    index.terms().iter().map(term).chain(constant).collect::<Vec<_>>().join(" + ")
}

fn literal(dtype: DType, value: Scalar) -> String {
    match value {
        Scalar::Int(value) => format!("({}){value:#x}ull", held_as(dtype)),
        Scalar::Float(value) if dtype == DType::F64 && value.is_finite() => format!("({value:?})"),
        Scalar::Float(value) if value.is_finite() => format!("({:?}f)", value as f32),
        Scalar::Float(value) => {
            format!("({})raddle_bits<f32>({:#x}u)", held_as(dtype), (value as f32).to_bits())
        }
    }
}

fn math(function: &str, dtype: DType, arguments: &str) -> String {
    format!("{function}{}({arguments})", if dtype == DType::F64 { "" } else { "f" })
}

/// `dtype` is the operands'.
pub fn combination(op: BinaryOp, dtype: DType, a: &str, b: &str) -> String {
    use BinaryOp::*;
    let own = held_as(dtype);
    let symbol = match op {
        Min => return format!("raddle_min(({own}){a}, ({own}){b})"),
        Max => return format!("raddle_max(({own}){a}, ({own}){b})"),
        Pow => return math("pow", dtype, &format!("{a}, {b}")),
        Rem if dtype.is_float() => return math("fmod", dtype, &format!("{a}, {b}")),
        Rem => return format!("raddle_remainder<{own}>({a}, {b})"),
        Div if !dtype.is_float() => return format!("raddle_quotient<{own}>({a}, {b})"),
        Div => "/",
        Add => "+",
        Sub => "-",
        Mul => "*",
        And | BitAnd => "&",
        Or | BitOr => "|",
        BitXor => "^",
        Eq => "==",
        Ne => "!=",
        Lt => "<",
        Le => "<=",
    };
    match dtype.is_float() || op.is_comparison() {
        true => format!("({a} {symbol} {b})"),
        // Only unsigned arithmetic wraps.
        false => format!("({own})((u64){a} {symbol} (u64){b})"),
    }
}

fn unary(op: UnaryOp, dtype: DType, a: &str) -> String {
    match op {
        UnaryOp::Neg if dtype.is_float() => format!("(-{a})"),
        UnaryOp::Neg => combination(BinaryOp::Sub, dtype, "0", a),
        UnaryOp::Abs if dtype.is_float() => math("fabs", dtype, a),
        UnaryOp::Abs => format!("raddle_abs<{}>({a})", held_as(dtype)),
        UnaryOp::Not => format!("(!{a})"),
        UnaryOp::IsNan => format!("raddle_is_nan({a})"),
        UnaryOp::Floor => math("floor", dtype, a),
        UnaryOp::Ceil => math("ceil", dtype, a),
        UnaryOp::Sqrt => math("sqrt", dtype, a),
        UnaryOp::Exp => math("exp", dtype, a),
        UnaryOp::Log => math("log", dtype, a),
        UnaryOp::Erf => math("erf", dtype, a),
        UnaryOp::Tanh => math("tanh", dtype, a),
        UnaryOp::Library(function) => math(function.name(), dtype, a),
        UnaryOp::ToBits | UnaryOp::FromBits => {
            format!("raddle_bits<{}>(({dtype}){a})", op.result(dtype).expect("it is typed"))
        }
    }
}

impl Printer<'_> {
    pub fn index(&self, index: &Index) -> String {
        let ranges = &self.function.ranges;
        arithmetic(index, ranges, magnitude(index, ranges) > i32::MAX.into(), &name)
    }

    pub fn test(&self, conditions: &[Condition]) -> String {
        let test = |condition: &Condition| {
            let (variable, offset) = (condition.0.without_offset(), condition.0.offset());
            match variable.terms().iter().all(|term| term.1 < 0) {
                true => format!("{} < {}", self.index(&-variable), offset + 1),
                false => format!("{} >= {}", self.index(&variable), -offset),
            }
        };
        conditions.iter().map(test).collect::<Vec<_>>().join(" && ")
    }

    /// The cell of a load, as it is stored.
    pub fn loaded(&self, load: &Load) -> String {
        let Cell { memory, address } = Cell::of(load);
        let lookup = |three: &[Subscript]| {
            let [
                Subscript::Affine(var),
                Subscript::Affine(check),
                Subscript::Lookup { position, .. },
            ] = three
            else {
                unreachable!("a lookup has its variable and its check before it")
            };
            let (number, position) = (check.offset() + 1, self.value(position));
            let check = &self.function.checks[check.offset() as usize];
            let text = format!(
                "raddle_checked(fault, {number}, {position}, {}, {})",
                check.extent, check.wraps
            );
            (var.as_var().expect("it is a variable"), text)
        };
        let lookups: Vec<_> = load.subscripts[1..].chunks(3).map(lookup).collect();
        if lookups.is_empty() {
            return self.element(memory, self.index(&address));
        }
        let text = |var| {
            lookups.iter().find(|each| each.0 == var).map_or(name(var), |each| each.1.clone())
        };
        let mut address_text = arithmetic(&address, &self.function.ranges, true, &text);
        // An axis of one element has no part in the address, but its index must still be checked.
        for (_, unused) in lookups.iter().filter(|each| !address.uses(each.0)) {
            address_text += &format!(" + 0 * {unused}");
        }
        self.element(memory, address_text)
    }

    pub fn value(&self, value: &Expr) -> String {
        let dtype = value.dtype();
        match value.kind() {
            ExprKind::Constant(constant) => literal(dtype, *constant),
            ExprKind::Index(index) => format!("(i64)({})", self.index(index)),
            ExprKind::Load(load) => match self.memory(Cell::of(load).memory).dtype {
                DType::F16 => format!("raddle_widen({})", self.loaded(load)),
                DType::Bool => format!("({} != 0)", self.loaded(load)),
                _ => self.loaded(load),
            },
            _ if let Some(operands) = value.as_multiply_add() => {
                math("fma", dtype, &operands.map(|operand| self.value(&operand)).join(", "))
            }
            ExprKind::Unary(op, a) => unary(*op, a.dtype(), &self.value(a)),
            ExprKind::Binary(op, a, b) => {
                combination(*op, a.dtype(), &self.value(a), &self.value(b))
            }
            ExprKind::Cast(a) => match (a.dtype(), dtype, self.value(a)) {
                (_, DType::Bool, a) => format!("({a} != 0)"),
                (DType::F64, DType::F16, a) => format!("raddle_widen(raddle_narrow({a}))"),
                (_, DType::F16, a) => format!("raddle_widen(raddle_narrow((f32){a}))"),
                (from, DType::U64, a) if from.is_float() => {
                    format!("raddle_truncate_unsigned({a})")
                }
                (from, to, a) if from.is_float() && to.is_integer() => {
                    format!("({to})raddle_truncate<{}>({a})", to.truncation())
                }
                (_, to, a) => format!("({}){a}", held_as(to)),
            },
            ExprKind::Select(test, a, b) => {
                format!("({} ? {} : {})", self.value(test), self.value(a), self.value(b))
            }
            ExprKind::If(conditions, a, b) => {
                format!("({} ? {} : {})", self.test(conditions), self.value(a), self.value(b))
            }
        }
    }
}
