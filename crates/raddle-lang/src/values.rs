//! Types and values. A number or a dimension takes the type of what it is combined with, and
//! nothing else is ever converted without a cast.

use raddle_ir::{BinaryOp, DType, Expr, Function, Scalar, UnaryOp};
use raddle_schedule::did_you_mean;

use super::stages::{OWN, Scope};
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

pub fn is_built_in(name: &str) -> bool {
    let mut names = unary_functions().map(|own| own.0).chain(BINARY.map(|own| own.0));
    dtype_named(name).is_some()
        || matches!(name, "clamp" | "within")
        || names.any(|own| own == name)
}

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

impl<'a> Scope<'a, '_> {
    fn typing(&self, term: &Term) -> Typing {
        self.typing_inside(term, &[])
    }

    /// `inner` are the indices of the reducers between the place at hand and the term.
    fn typing_inside(&self, term: &Term, inner: &[&str]) -> Typing {
        let common = |terms: Vec<&Term>| {
            terms
                .into_iter()
                .fold(Typing::WholeNumber, |all, own| all.with(self.typing_inside(own, inner)))
        };
        let of_tensor = |name: &&str| match self.tensors.get(name) {
            Some(&Some(id)) => Typing::Fixed(self.graph[id].dtype),
            None if self.own.name == Some(*name) => {
                self.own.dtype.map_or(Typing::WholeNumber, Typing::Fixed)
            }
            _ => Typing::Broken,
        };
        match &term.form {
            Form::Integer(_) => Typing::WholeNumber,
            Form::Float(_) => Typing::Fraction,
            Form::Name(name) if inner.contains(name) || self.local(name).is_some() => {
                Typing::Fixed(DType::I64)
            }
            Form::Name(name) if self.dimensions.get(name).is_some() => Typing::WholeNumber,
            Form::Name(name) if self.tensors.contains_key(name) => of_tensor(name),
            Form::Name("inf" | "nan") => Typing::Fraction,
            Form::Name("true" | "false") | Form::Prefix("not", _) => Typing::Fixed(DType::Bool),
            Form::Name(_) => Typing::Broken,
            Form::Load(name, _) => of_tensor(&name.text),
            Form::Call(name, _) => match (name.text, dtype_named(name.text)) {
                (_, Some(dtype)) => Typing::Fixed(dtype),
                ("isnan", _) => Typing::Fixed(DType::Bool),
                ("abs" | "clamp" | "within" | "min" | "max", _)
                | ("bitand" | "bitor" | "bitxor" | "shl" | "shr", _) => {
                    common(term.form.operands())
                }
                ("tobits" | "frombits", _) => {
                    let op =
                        if name.text == "tobits" { UnaryOp::ToBits } else { UnaryOp::FromBits };
                    let operand = common(term.form.operands()).dtype();
                    operand
                        .map_or(Typing::Broken, |own| Typing::Fixed(op.result(own).unwrap_or(own)))
                }
                _ => common(term.form.operands()).with(Typing::Fraction),
            },
            Form::Infix(symbol, _) if is_comparison(symbol) || matches!(*symbol, "and" | "or") => {
                Typing::Fixed(DType::Bool)
            }
            Form::If(terms) => common(terms[1..].iter().collect()),
            Form::Reduce(own) if own.is_position => Typing::Fixed(DType::I64),
            Form::Reduce(own) => {
                let names = own.binders.iter().map(|binder| binder.name.text);
                self.typing_inside(&own.body, &Vec::from_iter(names.chain(inner.iter().copied())))
            }
            form => common(form.operands()),
        }
    }

    pub fn type_alone(&self, term: &Term) -> Option<DType> {
        self.type_like(term, None)
    }

    /// Its own type or, if it has only numbers, `like`.
    pub fn type_like(&self, term: &Term, like: Option<DType>) -> Option<DType> {
        like.map_or(self.typing(term), |like| self.typing(term).with(Typing::Fixed(like))).dtype()
    }

    /// A value that nothing around it gives a type.
    pub fn value_alone(&mut self, term: &Term<'a>) -> Option<Expr> {
        self.value_as(term, self.type_alone(term))
    }

    /// With no type, only the names are checked: other errors would just follow from theirs.
    pub fn value_as(&mut self, term: &Term<'a>, dtype: Option<DType>) -> Option<Expr> {
        if let Some(dtype) = dtype {
            return self.value(term, dtype);
        }
        let mut inner = Vec::new();
        term.visit(&mut |term| match &term.form {
            Form::Reduce(own) => inner.extend(own.binders.iter().map(|binder| binder.name.text)),
            Form::Load(name, _) if self.own.name != Some(name.text) => drop(self.tensor(name)),
            Form::Name(name) if matches!(self.typing_inside(term, &inner), Typing::Broken) => {
                drop(self.named(name, term, DType::F32));
            }
            _ => {}
        });
        None
    }

    pub fn value(&mut self, term: &Term<'a>, dtype: DType) -> Option<Expr> {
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
            Form::Reduce(own) => self.inner_reduction(own, dtype, span)?,
            Form::Argument(own) => self.value(own, dtype)?,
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
        if let Some(Err(data)) = self.local(name).map(|own| &own.value) {
            return Some(data.clone());
        }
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

    fn load(&mut self, name: &Name, terms: &[Term<'a>], span: &Span) -> Option<Expr> {
        let Some(terms) = self.within_step(name, terms) else {
            let help = "carry an earlier step's value with `with`, or read it after the loop";
            return self.advise(
                span,
                format!("inside its loop, `{}` has only this step's slice", name.text),
                help,
            );
        };
        let (id, dtype, rank) = match self.own.name == Some(name.text) {
            true => (OWN, self.own.dtype?, self.own.rank),
            false => {
                self.tensor(name).map(|id| (id, self.graph[id].dtype, self.graph[id].rank()))?
            }
        };
        let read = self.read(id, dtype, terms);
        if terms.len() != rank {
            let shape =
                if id == OWN { "being defined".to_owned() } else { self.graph[id].show_type() };
            let message = format!("`{}` is {shape}, so its subscripts number {rank}", name.text);
            return self.fail(span, format!("{message}, not {}", terms.len()));
        }
        read
    }

    fn infix(
        &mut self,
        symbol: &str,
        terms: &[Term<'a>; 2],
        dtype: DType,
        at: &Span,
    ) -> Option<Expr> {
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
            _ if op.is_comparison() => self.typing(&terms[0]).with(self.typing(&terms[1])).dtype(),
            _ => Some(if is_logical { DType::Bool } else { dtype }),
        };
        let [a, b] = terms.each_ref().map(|term| self.value_as(term, dtype));
        let (a, b) = if symbol.starts_with('>') { (b?, a?) } else { (a?, b?) };
        let takes_booleans = is_logical || matches!(op, BinaryOp::Eq | BinaryOp::Ne);
        self.require(takes_booleans || a.dtype() != DType::Bool, symbol, a.dtype(), at)?;
        Some(a.binary(op, b))
    }

    fn call(&mut self, name: &Name, terms: &[Term<'a>], dtype: DType) -> Option<Expr> {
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
            (None, None, None, [x, low, high]) if *text == "clamp" => {
                let [x, low, high] = [x, low, high].map(|term| self.value(term, dtype));
                Some(x?.max(low?).min(high?))
            }
            (None, None, None, [x, most]) if *text == "within" => {
                let (x, most) =
                    (self.value(x, DType::I64), self.dimensions.extent(most, self.errors));
                Some(x?.within(most?.index()))
            }
            (None, None, None, _) if matches!(*text, "clamp" | "within") => {
                let count = if *text == "clamp" { "three" } else { "two" };
                self.fail(span, format!("`{text}` takes {count} arguments, not {}", terms.len()))
            }
            (None, None, None, _) if self.tensors.contains_key(text) => {
                self.advise(span, format!("`{text}` is a tensor"), format!("write `{text}[...]`"))
            }
            (None, None, None, _) => {
                let functions = unary_functions()
                    .map(|f| f.0)
                    .chain(BINARY.map(|f| f.0))
                    .chain(["clamp", "within"]);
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
