//! Gathers instructions, and shares equal values between them.

use raddle_ir::{Index, Interval, Ranges, Scalar, Var};
use raddle_target::Target;
use rustc_hash::FxHashMap;

use crate::low::{Assumptions, Cells, Inst, Lanes, Mask, MemoryId, Op, Type, Value};
use crate::mid::Frame;

/// Consecutive iterations of a vector loop, or the one of a scalar statement.
#[derive(Clone, Copy)]
pub struct Piece {
    pub var: Option<Var>,
    pub start: i64,
    pub lanes: Lanes,
    pub mask: Mask,
}

impl Piece {
    pub const SCALAR: Piece =
        Piece { var: None, start: 0, lanes: Lanes::ONE, mask: Mask::first(1) };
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
    pub frame: &'a Frame,
    /// A GPU has functions of its own in place of polynomials.
    pub is_for_gpu: bool,
    /// Whether a scalar may yet be revealed to be a scalable vector.
    pub may_be_scalable: bool,
    pub has_nearest: bool,
    vector_bytes: usize,
    types: Vec<Type>,
    /// By value.
    definitions: Vec<Op>,
    run: Run,
    size: usize,
    /// The `f16` or `bf16` that a value was widened from, and so needs no rounding to become again.
    pub halves: FxHashMap<Value, Value>,
    /// That of the present statement.
    pub assumptions: Assumptions,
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

impl<'a> Context<'a> {
    pub fn new(piece: Piece, ranges: &'a Ranges) -> Context<'a> {
        Context { piece, ranges, in_bounds: None, chosen: None, live: None }
    }

    pub fn motion(&self, index: &Index) -> Motion {
        let (Piece { start, mask, .. }, lanes) = (self.piece, self.piece.lanes.count());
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
    /// With no processor, it writes for a GPU.
    pub fn new(frame: &'a Frame, processor: Option<&Target>) -> Writer<'a> {
        Writer {
            frame,
            is_for_gpu: processor.is_none(),
            may_be_scalable: processor.is_some_and(Target::is_scalable),
            vector_bytes: processor.map_or(0, |own| own.vector_bytes as usize),
            has_nearest: processor.is_some_and(Target::has_nearest),
            definitions: Vec::new(),
            types: Vec::new(),
            run: Run::default(),
            size: 0,
            halves: FxHashMap::default(),
            assumptions: Assumptions::default(),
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
        if matches!(instruction, Inst::Fence | Inst::Device(_)) {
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

    /// The number that it has in all lanes, if that is known.
    pub fn constant_of(&self, value: Value) -> Option<Scalar> {
        match &self.definitions[value.0 as usize] {
            Op::Constant(all) => all.iter().all(|each| *each == all[0]).then_some(all[0]),
            _ => None,
        }
    }

    /// A vector that no register holds is computed as two, which are joined only for what needs it
    /// whole. C compilers would take some of its operations lane by lane.
    fn in_halves(&mut self, result: Type, op: &Op) -> Option<Value> {
        if let Op::Extract(whole, first) = *op {
            let Op::Join(low, high) = self.definitions[whole.0 as usize] else { return None };
            let half = self.type_of(low);
            let part = if first < half.count() { low } else { high };
            let rest = Op::Extract(part, first % half.count());
            return Some(if result == half { part } else { self.emit(result, rest) });
        }
        let is_wide = |own: Type| own.bytes() > self.vector_bytes;
        let Lanes::Fixed(count @ 4..) = result.lanes else { return None };
        if !is_wide(result) && !op.operands().into_iter().any(|each| is_wide(self.type_of(each))) {
            return None;
        }
        let half = result.with_lanes(count / 2);
        let mut part = |first: u32| {
            let lanes = first as usize..(first + half.count()) as usize;
            let mut of = |value: &Value| match self.type_of(*value) {
                own if own.is_scalar() => *value,
                own => self.emit(own.with_lanes(half.count()), Op::Extract(*value, first)),
            };
            let op = match op {
                Op::Constant(all) => Op::Constant(all[lanes].to_vec()),
                Op::Build(all) => Op::Build(all[lanes].to_vec()),
                Op::Gather { memory, addresses } => {
                    Op::Gather { memory: *memory, addresses: addresses[lanes].to_vec() }
                }
                Op::Load { cells: Cells { memory, address, mask }, when } => {
                    let mask = Mask(mask.0 >> first & Mask::first(half.count()).0);
                    let address = address.clone() + i64::from(first);
                    let cells = Cells { memory: *memory, address, mask };
                    Op::Load { cells, when: when.as_ref().map(of) }
                }
                Op::Splat(a) => Op::Splat(*a),
                Op::Negate(a) => Op::Negate(of(a)),
                Op::Nearest(a) => Op::Nearest(of(a)),
                Op::Sqrt(a) => Op::Sqrt(of(a)),
                Op::Convert(a) => Op::Convert(of(a)),
                Op::Reinterpret(a) => Op::Reinterpret(of(a)),
                Op::Arithmetic(op, a, b) => Op::Arithmetic(*op, of(a), of(b)),
                Op::Compare(op, a, b) => Op::Compare(*op, of(a), of(b)),
                Op::MultiplyAdd(a, b, c) => Op::MultiplyAdd(of(a), of(b), of(c)),
                Op::Select(test, a, b) => Op::Select(of(test), of(a), of(b)),
                Op::Rarely { function, argument, when, usual } => {
                    let [argument, when, usual] = [argument, when, usual].map(of);
                    Op::Rarely { function, argument, when, usual }
                }
                _ => return None,
            };
            Some(self.emit(half, op))
        };
        let join = Op::Join(part(0)?, part(half.count())?);
        Some(self.emit(result, join))
    }

    pub fn emit(&mut self, result: Type, op: Op) -> Value {
        if let Some(value) = self.in_halves(result, &op) {
            return value;
        }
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
            self.definitions.push(op.clone());
            self.push(Inst::Let(value, op));
        }
        value
    }
}
