//! Mid as text, for tests and for people.

use std::fmt::{self, Display, Formatter};

use raddle_ir::{Expr, Var};

use super::{Frame, Repeat, Stmt, Store};
use crate::low::print::{all, memories};

pub fn show(statements: &[Stmt], frame: &Frame) -> impl Display {
    fmt::from_fn(move |f| {
        memories(f, &frame.memories)?;
        block(f, statements, frame, "")
    })
}

fn value(expr: &Expr) -> String {
    expr.show(&|memory| format!("m{}", memory.0), &|var: Var| var.to_string())
}

fn block(f: &mut Formatter, statements: &[Stmt], frame: &Frame, indent: &str) -> fmt::Result {
    let nested = |f: &mut Formatter, header: String, body: &[Stmt]| {
        writeln!(f, "{indent}{header}:")?;
        block(f, body, frame, &format!("{indent}  "))
    };
    statements.iter().try_for_each(|statement| match statement {
        Stmt::For(_, Repeat::When(test, holds), body) => {
            nested(f, format!("when ({}) is {holds}", value(&frame.tests[*test])), body)
        }
        Stmt::For(range, repeat, body) => {
            nested(f, format!("{repeat:?} {range}").to_lowercase(), body)
        }
        Stmt::If(conditions, then, otherwise) => {
            nested(f, format!("if {}", all(conditions)), then)?;
            if otherwise.is_empty() { Ok(()) } else { nested(f, "else".into(), otherwise) }
        }
        Stmt::Store(Store { lanes, guards, memory, address, value: own, fold, .. }) => {
            f.write_str(indent)?;
            match lanes {
                Some(each) if each.is_scalable => write!(f, "vector {} < vl: ", each.var)?,
                Some(each) => write!(f, "vector {} < {}: ", each.var, each.extent)?,
                None => {}
            }
            if !guards.is_empty() {
                write!(f, "if {}: ", all(guards))?;
            }
            let operator = fold.map_or("", |reducer| reducer.name());
            writeln!(f, "m{}[{address:?}] {operator}= {}", memory.0, value(own))
        }
        Stmt::ExitUnless(test) => writeln!(f, "{indent}exit unless {test}"),
        Stmt::Fence => writeln!(f, "{indent}fence"),
        Stmt::Prefetch { memory, address, .. } => {
            writeln!(f, "{indent}prefetch m{}[{address:?}]", memory.0)
        }
    })
}
