//! Writes the instructions that evaluate one vector's worth of an expression.

use raddle_ir::{
    BinaryOp, Condition, DType, Expr, ExprKind, Function, Index, Load, Ranges, Scalar, UnaryOp, Var,
};

use super::conversions::held_as;
use super::integers::{fits, without_detours};
use super::math::{Exponent, absorbed_exponent};
use super::writer::{Context, Motion, Piece, Writer};
use crate::low::{Arithmetic, Assumptions, Cells, Mask, Op, Type, Value};
use crate::mid::Frame;

impl Writer<'_> {
    pub(super) fn value(&mut self, expr: &Expr, context: Context) -> Value {
        let dtype = expr.dtype();
        match expr.kind() {
            ExprKind::Constant(Scalar::Int(truth)) if dtype == DType::Bool => {
                self.constant(Type::scalar(held_as(dtype)), Scalar::Int(-truth))
            }
            ExprKind::Constant(value) => self.constant(Type::scalar(held_as(dtype)), *value),
            ExprKind::Index(index) => self.index(index, context),
            ExprKind::Load(load) => self.load(load, context),
            _ if let Some(simpler) = without_detours(expr) => self.value(&simpler, context),
            _ if let Some(operands) = expr.as_multiply_add() => {
                let [a, b, c] = operands.map(|operand| self.value(&operand, context));
                self.fma(a, b, c)
            }
            ExprKind::Binary(BinaryOp::Add, a, b)
                if !self.is_for_gpu
                    && let Some(x) = absorbed_exponent(a, b) =>
            {
                let [x, addend] = x.map(|operand| self.value(operand, context));
                let power = self.exp(x, Exponent::Absorbed);
                self.arithmetic(Arithmetic::Add, power, addend)
            }
            ExprKind::Binary(BinaryOp::Within, own, check) => self.checked(
                own,
                check.as_constant().expect("it is flat").as_i64() as usize,
                context,
            ),
            ExprKind::Unary(op, a) => {
                let operand = self.value(a, context);
                self.unary(*op, a.dtype(), operand)
            }
            ExprKind::Binary(op, a, b) => {
                let (left, right) = (self.value(a, context), self.value(b, context));
                // A bound that is no NaN lets one instruction both clamp and propagate.
                let is_bound = |side: &Expr| {
                    dtype.is_float()
                        && side.as_constant().is_some_and(|value| !value.as_f64().is_nan())
                };
                let choice =
                    if *op == BinaryOp::Max { Arithmetic::Greater } else { Arithmetic::Lesser };
                match op {
                    BinaryOp::Max | BinaryOp::Min if is_bound(b) => {
                        self.arithmetic(choice, right, left)
                    }
                    BinaryOp::Max | BinaryOp::Min if is_bound(a) => {
                        self.arithmetic(choice, left, right)
                    }
                    _ => self.binary(*op, a.dtype(), left, right),
                }
            }
            ExprKind::Cast(a)
                if let ExprKind::Unary(UnaryOp::Library(Function::Rint), x) = a.kind()
                    && self.has_nearest
                    && (x.dtype(), dtype) == (DType::F32, DType::I32)
                    && let x = self.value(x, context)
                    && self.type_of(x).count() >= 4 =>
            {
                self.emit(self.type_of(x).of(dtype), Op::Nearest(x))
            }
            ExprKind::Cast(a) => {
                let operand = self.value(a, context);
                let packs = self.has_nearest
                    && self.type_of(operand) == Type::scalar(DType::I32).with_lanes(8)
                    && matches!(
                        (a.dtype(), dtype),
                        (DType::I32, DType::I16 | DType::I8 | DType::U8)
                    )
                    && fits(a, dtype);
                match packs {
                    true => self.emit(self.type_of(operand).of(dtype), Op::Pack(operand)),
                    false => self.cast(a.dtype(), dtype, operand),
                }
            }
            ExprKind::Select(condition, a, b) => {
                let test = self.value(condition, context);
                let has_lookup = expr.has_lookup();
                let [a, b] = [(a, true), (b, false)].map(|(side, holds)| {
                    let chosen = if has_lookup && self.type_of(test).is_scalar() {
                        Some(self.both(context.chosen, test, holds))
                    } else {
                        context.chosen
                    };
                    self.value(side, Context { chosen, ..context })
                });
                self.select(test, a, b)
            }
            ExprKind::If(conditions, a, b) => self.choice(conditions, a, b, context),
        }
    }

    /// One of the frame's tests. A truth is -1 or 0.
    pub fn test_value(&mut self, test: usize, ranges: &Ranges) -> Index {
        let context = Context::new(Piece::SCALAR, ranges);
        self.assumptions = Assumptions::default();
        self.value(&self.frame.tests[test].simplified(ranges), context).as_var().into()
    }

    /// `known`, and that `test` is `holds`.
    pub fn both(&mut self, known: Option<Value>, test: Value, holds: bool) -> Value {
        let test = if holds { test } else { self.not(test) };
        known.map_or(test, |known| self.arithmetic(Arithmetic::And, known, test))
    }

    fn choice(
        &mut self,
        conditions: &[Condition],
        then: &Expr,
        otherwise: &Expr,
        context: Context,
    ) -> Value {
        let piece = context.piece;
        let (in_lanes, uniform): (Vec<_>, Vec<_>) = conditions
            .iter()
            .cloned()
            .partition(|each| piece.var.is_some_and(|var| each.0.uses(var)));
        let mask = piece.mask.keeping(|lane| {
            in_lanes.iter().all(|each| each.0.evaluate(&|_| piece.start + i64::from(lane)) >= 0)
        });
        let within = |mask| Context { piece: Piece { mask, ..piece }, ..context };
        if mask == Mask(0) {
            return self.value(otherwise, context);
        }
        let test = (!uniform.is_empty())
            .then(|| self.emit(Type::scalar(held_as(DType::Bool)), Op::Test(uniform)));
        let in_bounds =
            test.map(|test| self.both(context.in_bounds, test, true)).or(context.in_bounds);
        let mut value = self.value(then, Context { in_bounds, ..within(mask) });
        if let Some(test) = test {
            let reads = !otherwise.loads().is_empty();
            let in_bounds = reads.then(|| self.both(context.in_bounds, test, false));
            let other = self.value(otherwise, Context { in_bounds, ..within(mask) });
            value = self.select(test, value, other);
        }
        if mask == piece.mask {
            return value;
        }
        let rest = self.value(otherwise, within(Mask(piece.mask.0 & !mask.0)));
        self.blend(mask, piece.lanes, value, rest)
    }

    fn index(&mut self, index: &Index, context: Context) -> Value {
        let (scalar, lanes) = (Type::scalar(DType::I64), context.piece.lanes);
        match context.motion(index) {
            Motion::Uniform(index) => self.emit(scalar, Op::Index(index)),
            Motion::Consecutive(first) => {
                let first = self.emit(scalar, Op::Index(first));
                let steps = self.emit(
                    Type { lanes, ..scalar },
                    Op::Constant((0..lanes.count().into()).map(Scalar::Int).collect()),
                );
                self.arithmetic(Arithmetic::Add, first, steps)
            }
            Motion::Scattered(indices) => {
                let values = indices
                    .into_iter()
                    .map(|index| self.emit(scalar, Op::Index(index.unwrap_or_default())))
                    .collect();
                self.build(values)
            }
        }
    }

    /// `position` if it passes the check, or else 0 and a fault.
    fn checked(&mut self, position: &Expr, check: usize, context: Context) -> Value {
        let position = self.value(position, context);
        let when = context
            .chosen
            .map(|chosen| self.both(context.in_bounds, chosen, true))
            .or(context.in_bounds);
        match self.frame.dynamic_extents.get(&check) {
            Some(extent) => {
                self.checked_below(position, extent, check, self.frame.checks[check].wraps, when)
            }
            None => self.emit(self.type_of(position), Op::Checked { position, check, when }),
        }
    }

    fn load(&mut self, load: &Load, context: Context) -> Value {
        let memory = Frame::memory_of(load);
        let mut address =
            load.subscripts[0].as_affine().expect("the first subscript is the address").clone();
        let mut when = context.in_bounds;
        for (check, position) in Frame::lookups(load) {
            let var = Var::Lookup(self.frame.checks[check].dimension as u32);
            address = address.replace(var, &self.checked(position, check, context).as_var().into());
            if self.frame.checks[check].extent == 0
                && !self.frame.dynamic_extents.contains_key(&check)
            {
                when = Some(self.constant(Type::scalar(held_as(DType::Bool)), Scalar::Int(0)));
            }
        }
        let (dtype, Piece { lanes, mask, .. }) =
            (self.frame.memories[memory.0].dtype, context.piece);
        let scalar = Type::scalar(dtype);
        let one = |address, when| Op::Load {
            cells: Cells { memory, address, mask: Mask::first(1) },
            when,
        };
        let motion = context.motion(&address);
        if let Some(live) = context.live.filter(|_| !matches!(motion, Motion::Uniform(_))) {
            when = Some(self.both(when, live, true));
        }
        let stored = match motion {
            Motion::Uniform(address) => self.emit(scalar, one(address, when)),
            Motion::Consecutive(address) => self.emit(
                Type { dtype, lanes },
                Op::Load { cells: Cells { memory, address, mask }, when },
            ),
            Motion::Scattered(addresses)
                if when.is_none() && addresses.iter().all(Option::is_some) =>
            {
                self.emit(
                    Type { dtype, lanes },
                    Op::Gather { memory, addresses: addresses.into_iter().flatten().collect() },
                )
            }
            Motion::Scattered(addresses) => {
                let mut element = |(lane, address): (u32, Option<Index>)| match address {
                    Some(address) => {
                        let when = when.map(|when| self.lane(when, lane));
                        self.emit(scalar, one(address, when))
                    }
                    None => self.constant(scalar, Scalar::Int(0)),
                };
                let elements = (0..).zip(addresses).map(&mut element).collect();
                self.build(elements)
            }
        };
        self.after_load(stored)
    }
}
