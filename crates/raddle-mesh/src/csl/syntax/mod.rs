//! The syntax tree of a CSL file, and its parser.

mod parser;
mod tokens;

use std::rc::Rc;

use super::Place;
pub use parser::{MAX_NESTING, parse};

pub type Name = Rc<str>;

/// CSL's declarations, statements and expressions nest freely, so one type holds them all.
#[derive(Debug)]
pub struct Node {
    pub place: Place,
    pub kind: Kind,
    height: usize,
}

#[derive(Debug)]
pub enum Kind {
    Declare {
        class: Class,
        name: Name,
        ty: Option<Box<Node>>,
        value: Option<Box<Node>>,
    },
    Function(Rc<Function>),
    Layout(Box<Node>),
    Comptime(Box<Node>),
    Block(Vec<Node>),
    If {
        condition: Box<Node>,
        then: Box<Node>,
        otherwise: Option<Box<Node>>,
    },
    While {
        condition: Box<Node>,
        step: Option<Box<Node>>,
        body: Box<Node>,
    },
    For {
        over: Box<Node>,
        names: Vec<Name>,
        body: Box<Node>,
    },
    /// An arm with no cases is the `else` arm.
    Switch {
        on: Box<Node>,
        arms: Vec<(Vec<Node>, Node)>,
    },
    Return(Option<Box<Node>>),
    Break,
    Continue,
    /// `operator` is the `+` of `+=`.
    Assign {
        target: Box<Node>,
        operator: Option<&'static str>,
        value: Box<Node>,
    },
    Integer(u64),
    Float(f64),
    Text(Name),
    Name(Name),
    Unary(&'static str, Box<Node>),
    Binary(&'static str, Box<Node>, Box<Node>),
    Builtin(Name, Vec<Node>),
    Call(Box<Node>, Vec<Node>),
    Index(Box<Node>, Vec<Node>),
    Field(Box<Node>, Name),
    Dereference(Box<Node>),
    /// `.{ .a = 1 }`, `.{ 1, 2 }` or `[2]i16{ 1, 2 }`.
    Literal {
        ty: Option<Box<Node>>,
        fields: Vec<(Option<Name>, Node)>,
    },
    /// `|i, j|{ m, n } -> a[i, j]`.
    TensorAccess {
        names: Vec<Name>,
        extents: Vec<Node>,
        access: Box<Node>,
    },
    ArrayType(Vec<Node>, Box<Node>),
    PointerType(Box<Node>),
    FunctionType(Vec<Node>, Box<Node>),
    StructType(Vec<(Name, Node)>),
    EnumType(Box<Node>, Vec<(Name, Option<Node>)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Const,
    Var,
    Param,
}

#[derive(Debug)]
pub struct Function {
    pub name: Name,
    pub is_task: bool,
    pub parameters: Vec<(Name, Node)>,
    pub result: Node,
    /// Absent from an `extern` function.
    pub body: Option<Node>,
}
