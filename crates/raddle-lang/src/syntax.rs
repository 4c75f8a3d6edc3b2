//! A kernel as it was written.

use raddle_ir::{DType, Reducer};

use crate::diagnostic::Span;

#[derive(Clone, Debug)]
pub struct Name<'a> {
    pub text: &'a str,
    pub span: Span,
}

pub struct Kernel<'a> {
    pub name: Name<'a>,
    pub arguments: Vec<Argument<'a>>,
    pub results: Vec<Name<'a>>,
    /// With `None` where all but the name failed to parse.
    pub definitions: Vec<(Name<'a>, Option<Definition<'a>>)>,
}

pub struct Argument<'a> {
    pub name: Name<'a>,
    pub is_constant: bool,
    /// `None` if it is misspelt.
    pub dtype: Option<DType>,
    pub shape: Vec<Term<'a>>,
}

pub struct Definition<'a> {
    pub axes: Vec<Binder<'a>>,
    pub reduction: Option<(Reducer, Vec<Binder<'a>>)>,
    pub body: Term<'a>,
}

/// `i`, or `i < bound`.
pub struct Binder<'a> {
    pub name: Name<'a>,
    pub bound: Option<Term<'a>>,
}

/// An extent, an index or a value: they share one grammar.
pub struct Term<'a> {
    pub form: Form<'a>,
    pub span: Span,
    pub depth: u32,
}

pub enum Form<'a> {
    Integer(i128),
    Float(f64),
    Name(&'a str),
    Load(Name<'a>, Vec<Term<'a>>),
    Call(Name<'a>, Vec<Term<'a>>),
    /// `-` or `not`.
    Prefix(&'a str, Box<Term<'a>>),
    Infix(&'a str, Box<[Term<'a>; 2]>),
    If(Box<[Term<'a>; 3]>),
}

pub fn is_comparison(symbol: &str) -> bool {
    matches!(symbol, "==" | "!=" | "<" | "<=" | ">" | ">=")
}

pub fn dtype_named(name: &str) -> Option<DType> {
    DType::ALL.into_iter().find(|dtype| dtype.name() == name)
}

impl<'a> Form<'a> {
    pub fn operands(&self) -> &[Term<'a>] {
        match self {
            Form::Integer(_) | Form::Float(_) | Form::Name(_) => &[],
            Form::Load(_, terms) | Form::Call(_, terms) => terms,
            Form::Prefix(_, term) => std::slice::from_ref(term),
            Form::Infix(_, terms) => &terms[..],
            Form::If(terms) => &terms[..],
        }
    }
}

impl<'a> Term<'a> {
    /// Calls `visitor` on every term, parents first.
    pub fn visit<'t>(&'t self, visitor: &mut impl FnMut(&'t Term<'a>)) {
        visitor(self);
        self.form.operands().iter().for_each(|operand| operand.visit(visitor));
    }

    /// Whether it or any term inside it passes `test`.
    pub fn any(&self, test: &impl Fn(&Term) -> bool) -> bool {
        test(self) || self.form.operands().iter().any(|operand| operand.any(test))
    }

    pub fn as_name(&self) -> Option<&'a str> {
        if let Form::Name(name) = self.form { Some(name) } else { None }
    }
}
