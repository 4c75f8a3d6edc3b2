//! Writes the instructions that evaluate one vector's worth of an expression.

use raddle_ir::{
    BinaryOp, Condition, DType, Expr, ExprKind, Index, Interval, Load, Ranges, Scalar, Subscript,
    Var,
};
use rustc_hash::FxHashMap;

use super::math::{Exponent, absorbed_exponent};
use super::mid::Frame;
use super::operators::held_as;
use crate::low::{Arithmetic, Cells, Inst, Leeway, Mask, MemoryId, Op, Type, Value};

/// Consecutive iterations of a vector loop, or the one of a scalar statement.
#[derive(Clone, Copy)]
pub struct Piece {
    pub var: Option<Var>,
    pub start: i64,
    pub lanes: u32,
    pub mask: Mask,
}

/// A place in an expression, with what is known about whether it counts.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub piece: Piece,
    pub ranges: &'a Ranges,
    /// Where this is false, loads may be out of bounds.
    pub in_bounds: Option<Value>,
    /// Where this is false, the value is not used.
    pub chosen: Option<Value>,
    /// The lanes that are left at run time, of which the piece's first is one.
    pub live: Option<Value>,
}

/// Values that are the same in all lanes stay scalars until they meet a vector.
pub struct Writer<'a> {
    pub(super) frame: &'a Frame,
    types: Vec<Type>,
    run: Run,
    size: usize,
    /// The `f16` that a value was widened from, and so needs no rounding to become again.
    pub halves: FxHashMap<Value, Value>,
    /// That of the present statement.
    pub leeway: Leeway,
}

/// Instructions with no branch between them, and what they have already computed.
#[derive(Default)]
pub struct Run {
    instructions: Vec<Inst>,
    computed: FxHashMap<(Type, Op), Value>,
    loaded: FxHashMap<MemoryId, FxHashMap<(Type, Op), Value>>,
}

/// How an index moves across the lanes of a piece.
pub(super) enum Motion {
    Uniform(Index),
    /// From its value in lane 0.
    Consecutive(Index),
    /// Its value in each lane of the mask.
    Scattered(Vec<Option<Index>>),
}

impl Context<'_> {
    pub fn motion(&self, index: &Index) -> Motion {
        let Piece { start, lanes, mask, .. } = self.piece;
        let Some(var) = self.piece.var.filter(|&var| index.uses(var)) else {
            return Motion::Uniform(index.clone());
        };
        let mut ranges = self.ranges.clone();
        let ends = [mask.lanes().next(), mask.lanes().next_back()]
            .map(|lane| i64::from(lane.unwrap_or(0)));
        // With one live lane, a second keeps the stride in sight.
        ranges.set(var, Interval::new(ends[0], ends[1].max(ends[0] + i64::from(lanes > 1))));
        let local = index.replace(var, &(Index::from(var) + start)).simplified(&ranges);
        let in_lane =
            |lane: u32| local.replace(var, &i64::from(lane).into()).simplified(self.ranges);
        match local.stride(var) {
            Some(0) => Motion::Uniform(local),
            Some(1) => Motion::Consecutive(in_lane(0)),
            _ => Motion::Scattered(
                (0..lanes).map(|lane| mask.has(lane).then(|| in_lane(lane))).collect(),
            ),
        }
    }
}

impl<'a> Writer<'a> {
    pub fn new(frame: &'a Frame) -> Writer<'a> {
        Writer {
            frame,
            types: Vec::new(),
            run: Run::default(),
            size: 0,
            halves: FxHashMap::default(),
            leeway: Leeway::default(),
        }
    }

    pub fn finish(self) -> (Vec<Inst>, Vec<Type>) {
        (self.run.instructions, self.types)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Starts the body of a loop or a branch. Nothing is carried into it or past it.
    pub fn open(&mut self) -> Vec<Inst> {
        std::mem::take(&mut self.run).instructions
    }

    pub fn close(&mut self, outer: Vec<Inst>) -> Vec<Inst> {
        std::mem::replace(&mut self.run, Run { instructions: outer, ..Run::default() }).instructions
    }

    pub fn push(&mut self, instruction: Inst) {
        if let Some(memory) = instruction.writes() {
            self.run.loaded.remove(&memory);
        }
        if matches!(instruction, Inst::Fence) {
            self.run =
                Run { instructions: std::mem::take(&mut self.run.instructions), ..Run::default() };
        }
        self.size += match &instruction {
            Inst::Let(_, Op::Gather { addresses, .. }) | Inst::Scatter { addresses, .. } => {
                addresses.len()
            }
            _ => 1,
        };
        self.run.instructions.push(instruction);
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.0 as usize]
    }

    pub fn emit(&mut self, result: Type, op: Op) -> Value {
        let known = match &op {
            Op::Load { cells: Cells { memory, .. }, .. } | Op::Gather { memory, .. } => {
                self.run.loaded.entry(*memory).or_default()
            }
            _ => &mut self.run.computed,
        };
        let fresh = Value(self.types.len() as u32);
        let value = *known.entry((result, op.clone())).or_insert(fresh);
        if value == fresh {
            self.types.push(result);
            self.push(Inst::Let(value, op));
        }
        value
    }

    pub(super) fn value(&mut self, expr: &Expr, context: Context) -> Value {
        let dtype = expr.dtype();
        match expr.kind() {
            ExprKind::Constant(Scalar::Int(truth)) if dtype == DType::Bool => {
                self.constant(Type { dtype: held_as(dtype), lanes: 1 }, Scalar::Int(-truth))
            }
            ExprKind::Constant(value) => {
                self.constant(Type { dtype: held_as(dtype), lanes: 1 }, *value)
            }
            ExprKind::Index(index) => self.index(index, context),
            ExprKind::Load(load) => self.load(load, context),
            _ if let Some(operands) = expr.as_multiply_add() => {
                let [a, b, c] = operands.map(|operand| self.value(&operand, context));
                self.fma(a, b, c)
            }
            ExprKind::Binary(BinaryOp::Add, a, b) if let Some(x) = absorbed_exponent(a, b) => {
                let [x, addend] = x.map(|operand| self.value(operand, context));
                let power = self.exp(x, Exponent::Absorbed);
                self.arithmetic(Arithmetic::Add, power, addend)
            }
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
            ExprKind::Cast(a) => {
                let operand = self.value(a, context);
                self.cast(a.dtype(), dtype, operand)
            }
            ExprKind::Select(condition, a, b) => {
                let test = self.value(condition, context);
                let has_lookup = expr.has_lookup();
                let [a, b] = [(a, true), (b, false)].map(|(side, holds)| {
                    let chosen = if has_lookup && self.type_of(test).lanes == 1 {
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

    /// That one of the frame's tests is true.
    pub fn truth(&mut self, test: usize, ranges: &Ranges) -> Condition {
        let piece = Piece { var: None, start: 0, lanes: 1, mask: Mask::first(1) };
        let context = Context { piece, ranges, in_bounds: None, chosen: None, live: None };
        self.leeway = Leeway::default();
        Condition::less(self.value(&self.frame.tests[test].simplified(ranges), context).as_var(), 0)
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
            .then(|| self.emit(Type { dtype: held_as(DType::Bool), lanes: 1 }, Op::Test(uniform)));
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
        let (scalar, lanes) = (Type { dtype: DType::I64, lanes: 1 }, context.piece.lanes);
        match context.motion(index) {
            Motion::Uniform(index) => self.emit(scalar, Op::Index(index)),
            Motion::Consecutive(first) => {
                let first = self.emit(scalar, Op::Index(first));
                let steps = self.emit(
                    Type { lanes, ..scalar },
                    Op::Constant((0..lanes.into()).map(Scalar::Int).collect()),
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

    fn load(&mut self, load: &Load, context: Context) -> Value {
        let (memory, positions) = self.frame.resolve(load);
        let mut address =
            load.subscripts[0].as_affine().expect("the first subscript is the address").clone();
        let mut when = context.in_bounds;
        for (subscript, &(var, check)) in load.subscripts[1..].iter().zip(positions) {
            let Subscript::Lookup { position, .. } = subscript else {
                unreachable!("the others are positions")
            };
            let position = self.value(position, context);
            let counts = context
                .chosen
                .map(|chosen| self.both(context.in_bounds, chosen, true))
                .or(context.in_bounds);
            if let Some(extent) = self.frame.open_extents.get(&check) {
                let checked = self.checked_below(
                    position,
                    extent,
                    check,
                    self.frame.checks[check].wraps,
                    counts,
                );
                address = address.replace(var, &checked.as_var().into());
                continue;
            }
            let checked =
                self.emit(self.type_of(position), Op::Checked { position, check, when: counts });
            address = address.replace(var, &checked.as_var().into());
            if self.frame.checks[check].extent == 0 {
                when = Some(
                    self.constant(Type { dtype: held_as(DType::Bool), lanes: 1 }, Scalar::Int(0)),
                );
            }
        }
        let (dtype, Piece { lanes, mask, .. }) =
            (self.frame.memories[memory.0].dtype, context.piece);
        let scalar = Type { dtype, lanes: 1 };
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
