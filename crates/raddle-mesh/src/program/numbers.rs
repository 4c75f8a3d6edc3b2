//! Refuses the types and the operations that an element lacks.

use crate::grid::Error;
use crate::grid::sweeps::{Role, Statement, Sweep, Sweeps};
use raddle_ir::{BinaryOp, DType, Expr, ExprKind, Index, UnaryOp};

type Range = (i128, i128);
const I32: Range = (i32::MIN as i128, i32::MAX as i128);

pub fn check_arrays(sweeps: &Sweeps) -> Result<(), Error> {
    for (array, is_written) in sweeps.used() {
        let is_whole_number = array.dtype == DType::I32 && array.has_axis == [false; 3];
        let is_read = matches!(array.role, Role::Argument(_)) && !is_written;
        if array.dtype == DType::F32 || is_whole_number && is_read || array.role == Role::Counter {
            continue;
        }
        let fault = format!("{} holds {}, and a wafer's columns hold f32", array.name, array.dtype);
        return Err(sweeps.error(fault, "use f32 for fields, and f32 or i32 for scalars"));
    }
    Ok(())
}

pub fn check(sweep: &Sweep, sweeps: &Sweeps) -> Result<(), Error> {
    sweep.results.iter().try_for_each(|result| range(&result.1, sweep, sweeps).map(drop))
}

fn trips_of(counter: raddle_ir::TensorId, body: &[Statement]) -> Option<i64> {
    body.iter().find_map(|statement| match statement {
        Statement::Loop { counter: own, trips, .. } if *own == counter => Some(*trips),
        Statement::Loop { body, .. } => trips_of(counter, body),
        _ => None,
    })
}

fn coordinate(index: &Index, sweep: &Sweep) -> Range {
    let axis = index.vars()[0].as_axis().expect("sweeps have only axes");
    let (first, end) = sweep.region[axis];
    (i128::from(first + index.offset()), i128::from(end - 1 + index.offset()))
}

fn missing_operation(value: &Expr) -> Option<String> {
    use {BinaryOp::*, UnaryOp::*};
    let name = match value.kind() {
        ExprKind::Unary(Library(function), _) => format!("{function:?}"),
        ExprKind::Unary(op @ (Erf | FromBits | ToBits), _) => format!("{op:?}"),
        ExprKind::Binary(op @ (BitAnd | BitOr | BitXor | Shl | Shr | Atan2 | Within), ..) => {
            format!("{op:?}")
        }
        ExprKind::Binary(Rem, a, _) if a.dtype().is_float() => "%".to_owned(),
        ExprKind::Binary(op @ (Min | Max), a, _) if a.dtype() == DType::Bool => format!("{op:?}"),
        _ => return None,
    };
    Some(name.to_lowercase())
}

/// The values that an integer can take. An element computes `i64` in 32 bits, so they must fit.
fn range(value: &Expr, sweep: &Sweep, sweeps: &Sweeps) -> Result<Range, Error> {
    let operands = value.kind().operands().into_iter().map(|each| range(each, sweep, sweeps));
    let operands = operands.collect::<Result<Vec<_>, _>>()?;
    let hull = |a: Range, b: Range| (a.0.min(b.0), a.1.max(b.1));
    let around_zero = |a: Range| hull(a, (-a.1, -a.0));
    let refuse = |message: String, help| Err(sweep.error(message, help));
    let range = match (value.kind(), &operands[..], value.dtype()) {
        _ if let Some(name) = missing_operation(value) => {
            return refuse(format!("raddle's CSL has no `{name}`"), "write it in other operations");
        }
        (.., DType::F32) => return Ok((i64::MIN.into(), i64::MAX.into())),
        (.., DType::Bool) => return Ok((0, 1)),
        (.., dtype) if !matches!(dtype, DType::I32 | DType::I64) => {
            let fault = format!("this computes in {dtype}, which a wafer lacks");
            return refuse(fault, "use f32 and i32");
        }
        (ExprKind::Constant(number), ..) => (number.as_i64().into(), number.as_i64().into()),
        (ExprKind::Index(index), ..) => coordinate(index, sweep),
        (ExprKind::Load(load), ..) => {
            trips_of(load.tensor, &sweeps.body).map_or(I32, |trips| (0, (trips - 1).into()))
        }
        (ExprKind::Binary(BinaryOp::Add, ..), [a, b], _) => (a.0 + b.0, a.1 + b.1),
        (ExprKind::Binary(BinaryOp::Sub, ..), [a, b], _) => (a.0 - b.1, a.1 - b.0),
        (ExprKind::Binary(BinaryOp::Mul, ..), [a, b], _) => {
            let corners = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1];
            corners.into_iter().map(|it| (it, it)).reduce(hull).expect("there are four")
        }
        (ExprKind::Binary(BinaryOp::Div | BinaryOp::Rem, ..), [a, _], _)
        | (ExprKind::Unary(..), [a], _) => around_zero(*a),
        (_, [.., a, b], _) => hull(*a, *b),
        (_, [a], _) => *a,
        (_, [], _) => unreachable!("the leaves are above"),
    };
    let (least, most) = range;
    match (hull(range, I32) == I32, value.dtype()) {
        (true, _) => Ok(range),
        (false, DType::I32) => Ok(I32),
        (false, _) => refuse(
            format!("an integer here may be from {least} to {most}, and a wafer's have 32 bits"),
            "compute it in i32 or f32",
        ),
    }
}
