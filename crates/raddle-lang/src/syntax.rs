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
    /// Each with the tensor that it is.
    pub results: Vec<[Name<'a>; 2]>,
    pub statements: Vec<Statement<'a>>,
}

pub enum Statement<'a> {
    Definition(Definition<'a>),
    Loop(Loop<'a>),
}

pub struct Loop<'a> {
    pub counter: Name<'a>,
    pub count: Term<'a>,
    /// Each with its start.
    pub carried: Vec<(Name<'a>, Term<'a>)>,
    pub condition: Option<Term<'a>>,
    pub definitions: Vec<Definition<'a>>,
}

pub struct Argument<'a> {
    pub name: Name<'a>,
    pub is_constant: bool,
    /// `None` if it is misspelt.
    pub dtype: Option<DType>,
    pub shape: Vec<Term<'a>>,
}

pub struct Definition<'a> {
    pub name: Name<'a>,
    /// Whether it is the next value of a carried name.
    pub is_next: bool,
    pub axes: Vec<Binder<'a>>,
    /// `None` where all but the name failed to parse.
    pub body: Option<Term<'a>>,
}

/// `i`, `i < end` or `i in start..end`.
#[derive(Clone)]
pub struct Binder<'a> {
    pub name: Name<'a>,
    pub start: Option<Term<'a>>,
    pub end: Option<Term<'a>>,
}

#[derive(Clone)]
pub struct Reduction<'a> {
    pub reducer: Reducer,
    /// Whether it gives the position of the first best value.
    pub is_position: bool,
    pub binders: Vec<Binder<'a>>,
    pub condition: Option<Term<'a>>,
    pub body: Term<'a>,
}

/// An extent, an index or a value: they share one grammar.
#[derive(Clone)]
pub struct Term<'a> {
    pub form: Form<'a>,
    pub span: Span,
    pub depth: u32,
}

#[derive(Clone)]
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
    Reduce(Box<Reduction<'a>>),
    /// What a function was given, in the place of its parameter. It is a value, even if it is an index.
    Argument(Box<Term<'a>>),
}

pub fn is_comparison(symbol: &str) -> bool {
    matches!(symbol, "==" | "!=" | "<" | "<=" | ">" | ">=")
}

pub fn dtype_named(name: &str) -> Option<DType> {
    DType::ALL.into_iter().find(|dtype| dtype.name() == name)
}

impl<'a> Kernel<'a> {
    pub fn definitions(&self) -> impl Iterator<Item = &Definition<'a>> {
        self.statements.iter().flat_map(|statement| match statement {
            Statement::Definition(own) => std::slice::from_ref(own),
            Statement::Loop(own) => &own.definitions,
        })
    }

    /// `None` if some failed to parse.
    pub fn terms(&self) -> Option<Vec<&Term<'a>>> {
        let mut terms: Vec<_> = self.arguments.iter().flat_map(|each| &each.shape).collect();
        for each in self.definitions() {
            terms.extend(each.axes.iter().flat_map(Binder::ends).chain([each.body.as_ref()?]));
        }
        for statement in &self.statements {
            let Statement::Loop(own) = statement else { continue };
            terms.extend(
                own.carried.iter().map(|each| &each.1).chain(&own.condition).chain([&own.count]),
            );
        }
        Some(terms)
    }
}

impl<'a> Binder<'a> {
    pub fn ends(&self) -> impl Iterator<Item = &Term<'a>> {
        self.start.iter().chain(&self.end)
    }
}

impl<'a> Form<'a> {
    pub fn operands(&self) -> Vec<&Term<'a>> {
        match self {
            Form::Integer(_) | Form::Float(_) | Form::Name(_) => Vec::new(),
            Form::Load(_, terms) | Form::Call(_, terms) => terms.iter().collect(),
            Form::Prefix(_, term) | Form::Argument(term) => vec![term],
            Form::Infix(_, terms) => terms.iter().collect(),
            Form::If(terms) => terms.iter().collect(),
            Form::Reduce(own) => own
                .binders
                .iter()
                .flat_map(Binder::ends)
                .chain(&own.condition)
                .chain([&own.body])
                .collect(),
        }
    }
}

impl<'a> Term<'a> {
    /// Calls `visitor` on every term, parents first.
    pub fn visit<'t>(&'t self, visitor: &mut impl FnMut(&'t Term<'a>)) {
        visitor(self);
        self.form.operands().into_iter().for_each(|operand| operand.visit(visitor));
    }

    /// Whether it or any term inside it passes `test`.
    pub fn any(&self, test: &impl Fn(&Term) -> bool) -> bool {
        test(self) || self.form.operands().into_iter().any(|operand| operand.any(test))
    }

    pub fn is_reduction(&self) -> bool {
        matches!(self.form, Form::Reduce(_))
    }

    pub fn reads(&self, tensor: &str) -> bool {
        self.any(&|term| matches!(&term.form, Form::Load(Name { text, .. }, _) | Form::Name(text) if *text == tensor))
    }

    pub fn as_name(&self) -> Option<&'a str> {
        if let Form::Name(name) = self.form { Some(name) } else { None }
    }
}
