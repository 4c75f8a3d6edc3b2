//! Types and values. A number or a dimension takes the type of what it is combined with, and
//! nothing else is ever converted without a cast.

use raddle_ir::{BinaryOp, DType, Expr, Function, Scalar, Subscript, UnaryOp};
use raddle_schedule::did_you_mean;

use super::stages::Scope;
use super::syntax::{Form, Name, Term, dtype_named, is_comparison};
use crate::diagnostic::{Span, quoted};

const UNARY: [(&str, UnaryOp); 11] = [
    ("abs", UnaryOp::Abs),
    ("isnan", UnaryOp::IsNan),
    ("floor", UnaryOp::Floor),
    ("ceil", UnaryOp::Ceil),
    ("sqrt", UnaryOp::Sqrt),
    ("exp", UnaryOp::Exp),
    ("log", UnaryOp::Log),
    ("erf", UnaryOp::Erf),
    ("tanh", UnaryOp::Tanh),
    ("tobits", UnaryOp::ToBits),
    ("frombits", UnaryOp::FromBits),
];
const BINARY: [(&str, BinaryOp); 9] = [
    ("min", BinaryOp::Min),
    ("max", BinaryOp::Max),
    ("pow", BinaryOp::Pow),
    ("bitand", BinaryOp::BitAnd),
    ("bitor", BinaryOp::BitOr),
    ("bitxor", BinaryOp::BitXor),
    ("shl", BinaryOp::Shl),
    ("shr", BinaryOp::Shr),
    ("atan2", BinaryOp::Atan2),
];

fn unary_functions() -> impl Iterator<Item = (&'static str, UnaryOp)> + Clone {
    UNARY.into_iter().chain(Function::all().map(|each| (each.name(), UnaryOp::Library(each))))
}

/// What a term says about its own type. Of two operands, the greater decides.
#[derive(Clone, Copy)]
enum Typing {
    WholeNumber,
    Fraction,
    Fixed(DType),
    /// It reads something unknown, which is an error of its own.
    Broken,
}

impl Typing {
    fn with(self, other: Typing) -> Typing {
        match (self, other) {
            (_, Typing::Broken) | (Typing::WholeNumber, _) => other,
            (Typing::Fraction, Typing::Fixed(_)) => other,
            _ => self,
        }
    }

    fn dtype(self) -> Option<DType> {
        match self {
            Typing::WholeNumber => Some(DType::I64),
            Typing::Fraction => Some(DType::F32),
            Typing::Fixed(dtype) => Some(dtype),
            Typing::Broken => None,
        }
    }
}

impl Scope<'_, '_> {
    fn typing(&self, term: &Term) -> Typing {
        let of_tensor = |name| match self.tensors.get(name) {
            Some(&Some(id)) => Typing::Fixed(self.graph[id].dtype),
            _ => Typing::Broken,
        };
        match &term.form {
            Form::Integer(_) => Typing::WholeNumber,
            Form::Float(_) => Typing::Fraction,
            Form::Name(name) if self.indices.contains(name) => Typing::Fixed(DType::I64),
            Form::Name(name) if self.dimensions.get(name).is_some() => Typing::WholeNumber,
            Form::Name(name) if self.tensors.contains_key(name) => of_tensor(name),
            Form::Name("inf" | "nan") => Typing::Fraction,
            Form::Name("true" | "false") | Form::Prefix("not", _) => Typing::Fixed(DType::Bool),
            Form::Name(_) => Typing::Broken,
            Form::Load(name, _) => of_tensor(&name.text),
            Form::Call(name, operands) => match (name.text, dtype_named(name.text)) {
                (_, Some(dtype)) => Typing::Fixed(dtype),
                ("isnan", _) => Typing::Fixed(DType::Bool),
                ("abs" | "min" | "max" | "bitand" | "bitor" | "bitxor", _) => self.common(operands),
                ("shl" | "shr", _) => self.common(operands),
                ("tobits" | "frombits", _) => {
                    let op =
                        if name.text == "tobits" { UnaryOp::ToBits } else { UnaryOp::FromBits };
                    let operand = self.common(operands).dtype();
                    operand
                        .map_or(Typing::Broken, |own| Typing::Fixed(op.result(own).unwrap_or(own)))
                }
                _ => self.common(operands).with(Typing::Fraction),
            },
            Form::Infix(symbol, _) if is_comparison(symbol) || matches!(*symbol, "and" | "or") => {
                Typing::Fixed(DType::Bool)
            }
            Form::If(terms) => self.common(&terms[1..]),
            form => self.common(form.operands()),
        }
    }

    fn common(&self, terms: &[Term]) -> Typing {
        terms.iter().fold(Typing::WholeNumber, |typing, term| typing.with(self.typing(term)))
    }

    /// A value that nothing around it gives a type.
    pub fn value_alone(&mut self, term: &Term) -> Option<Expr> {
        self.value_as(term, self.typing(term).dtype())
    }

    /// With no type, only the names are checked: other errors would just follow from theirs.
    fn value_as(&mut self, term: &Term, dtype: Option<DType>) -> Option<Expr> {
        if let Some(dtype) = dtype {
            return self.value(term, dtype);
        }
        term.visit(&mut |term| match &term.form {
            Form::Load(name, _) => drop(self.tensor(name)),
            Form::Name(name) if matches!(self.typing(term), Typing::Broken) => {
                drop(self.named(name, term, DType::F32));
            }
            _ => {}
        });
        None
    }

    pub fn value(&mut self, term: &Term, dtype: DType) -> Option<Expr> {
        let span = &term.span;
        let value = match &term.form {
            _ if self.is_varying_position(term) => Expr::index(self.index(term)?),
            Form::Integer(value) => self.whole_number(*value, dtype, span)?,
            Form::Float(value) => self.fraction(*value, dtype, span)?,
            Form::Name(name) => self.named(name, term, dtype)?,
            Form::Load(name, subscripts) => self.load(name, subscripts, span)?,
            Form::Call(name, operands) => self.call(name, operands, dtype)?,
            Form::Prefix("not", operand) => self.value(operand, DType::Bool)?.unary(UnaryOp::Not),
            Form::Prefix(symbol, operand) => {
                let operand = self.value(operand, dtype)?;
                self.require(dtype != DType::Bool, symbol, dtype, span)?;
                match operand.as_constant() {
                    Some(Scalar::Float(value)) => Expr::number(dtype, -value),
                    _ => -operand,
                }
            }
            Form::Infix(symbol, operands) => self.infix(symbol, operands, dtype, span)?,
            Form::If(terms) => self.choice(terms, dtype)?,
        };
        if value.dtype() == dtype {
            return Some(value);
        }
        let message = format!("expected {dtype}, but this is {}", value.dtype());
        self.advise(span, message, format!("convert it with `{dtype}(...)`"))
    }

    fn whole_number(&mut self, value: i128, dtype: DType, span: &Span) -> Option<Expr> {
        if dtype.is_float() {
            return self.fraction(value as f64, dtype, span);
        }
        let highest = i128::from(dtype.highest().as_i64() as u64);
        if dtype == DType::Bool || !(dtype.lowest().as_i64().into()..=highest).contains(&value) {
            return self.fail(span, format!("{value} is not a value of {dtype}"));
        }
        Some(Expr::constant(dtype, Scalar::Int(value as i64)))
    }

    fn fraction(&mut self, value: f64, dtype: DType, span: &Span) -> Option<Expr> {
        if !dtype.is_float() {
            let message = format!("expected {dtype}, but this is a floating-point number");
            return self.advise(span, message, "convert the other operand with `f32(...)`");
        }
        if value.is_finite() && dtype.round(value).is_infinite() {
            return self.advise(
                span,
                format!("this is too large for {dtype}"),
                "infinity is `inf`",
            );
        }
        Some(Expr::number(dtype, value))
    }

    fn named(&mut self, name: &str, term: &Term, dtype: DType) -> Option<Expr> {
        let span = &term.span;
        if let Some(extent) = self.dimensions.get(name) {
            let extent = extent?.clone();
            let largest = self.whole_number(extent.get().into(), dtype, span)?;
            return Some(if extent.is_dynamic() {
                Expr::index(extent.index()).cast(dtype)
            } else {
                largest
            });
        }
        match name {
            _ if self.tensors.contains_key(name) => {
                self.load(&Name { text: name, span: span.clone() }, &[], span)
            }
            "inf" => self.fraction(f64::INFINITY, dtype, span),
            "nan" => self.fraction(f64::NAN, dtype, span),
            "true" | "false" => Some(Expr::number(DType::Bool, f64::from(name == "true"))),
            _ => self.unknown_name(name, term),
        }
    }

    fn load(&mut self, name: &Name, terms: &[Term], span: &Span) -> Option<Expr> {
        let id = self.tensor(name)?;
        let subscripts: Vec<_> =
            (0..terms.len()).map(|n| self.subscript(id, n, &terms[n])).collect();
        let tensor = &self.graph[id];
        if terms.len() != tensor.rank() {
            let (shape, rank) = (tensor.show_type(), tensor.rank());
            let message = format!("`{}` is {shape}, so its subscripts number {rank}", name.text);
            return self.fail(span, format!("{message}, not {}", terms.len()));
        }
        Some(self.graph.load(id, subscripts.into_iter().collect::<Option<Vec<Subscript>>>()?))
    }

    fn infix(&mut self, symbol: &str, terms: &[Term; 2], dtype: DType, at: &Span) -> Option<Expr> {
        let op = match symbol {
            "+" => BinaryOp::Add,
            "-" => BinaryOp::Sub,
            "*" => BinaryOp::Mul,
            "/" => BinaryOp::Div,
            "%" => BinaryOp::Rem,
            "and" => BinaryOp::And,
            "or" => BinaryOp::Or,
            "==" => BinaryOp::Eq,
            "!=" => BinaryOp::Ne,
            "<" | ">" => BinaryOp::Lt,
            _ => BinaryOp::Le,
        };
        let is_logical = matches!(op, BinaryOp::And | BinaryOp::Or);
        let dtype = match op {
            _ if op.is_comparison() => self.common(terms).dtype(),
            _ => Some(if is_logical { DType::Bool } else { dtype }),
        };
        let [a, b] = terms.each_ref().map(|term| self.value_as(term, dtype));
        let (a, b) = if symbol.starts_with('>') { (b?, a?) } else { (a?, b?) };
        let takes_booleans = is_logical || matches!(op, BinaryOp::Eq | BinaryOp::Ne);
        self.require(takes_booleans || a.dtype() != DType::Bool, symbol, a.dtype(), at)?;
        Some(a.binary(op, b))
    }

    fn call(&mut self, name: &Name, terms: &[Term], dtype: DType) -> Option<Expr> {
        let Name { text, span } = name;
        let unary = unary_functions().find(|each| each.0 == *text).map(|each| each.1);
        let binary = BINARY.iter().find(|each| each.0 == *text).map(|each| each.1);
        match (dtype_named(text), unary, binary, terms) {
            (Some(to), _, _, [term]) => {
                // So that `f64(0.1)` is not first rounded to `f32`.
                let from = match self.typing(term) {
                    Typing::WholeNumber if to != DType::Bool => Some(to),
                    Typing::Fraction => Some(if to.is_float() { to } else { DType::F64 }),
                    typing => typing.dtype(),
                };
                Some(self.value_as(term, from)?.explicit_cast(to))
            }
            (_, Some(op), _, [term]) => {
                let operand = match op {
                    UnaryOp::IsNan | UnaryOp::ToBits | UnaryOp::FromBits => {
                        self.value_alone(term)?
                    }
                    _ => self.value(term, dtype)?,
                };
                self.require(op.result(operand.dtype()).is_some(), text, operand.dtype(), span)?;
                Some(operand.unary(op))
            }
            (_, _, Some(op), [a, b]) => {
                let (a, b) = (self.value(a, dtype), self.value(b, dtype));
                let applies = match op {
                    BinaryOp::Min | BinaryOp::Max => true,
                    BinaryOp::Pow | BinaryOp::Atan2 => dtype.is_float(),
                    _ => dtype.is_integer(),
                };
                self.require(applies, text, dtype, span)?;
                Some(a?.binary(op, b?))
            }
            (None, None, None, _) if self.tensors.contains_key(text) => {
                self.advise(span, format!("`{text}` is a tensor"), format!("write `{text}[...]`"))
            }
            (None, None, None, _) => {
                let functions = unary_functions().map(|f| f.0).chain(BINARY.map(|f| f.0));
                let help = did_you_mean(text, functions.chain(DType::ALL.map(DType::name)));
                self.advise(span, format!("unknown function {}", quoted(text)), &help)
            }
            _ => {
                let count = if binary.is_some() { "two arguments" } else { "one argument" };
                self.fail(span, format!("`{text}` takes {count}, not {}", terms.len()))
            }
        }
    }

    fn require(&mut self, allowed: bool, operation: &str, dtype: DType, at: &Span) -> Option<()> {
        let message = || format!("`{operation}` does not apply to {dtype}");
        allowed.then_some(()).or_else(|| self.advise(at, message(), "convert with `f32(...)`"))
    }
}
