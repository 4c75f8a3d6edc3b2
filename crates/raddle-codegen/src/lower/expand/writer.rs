//! Gathers instructions, and shares equal values between them.

use raddle_ir::{Index, Interval, Ranges, Var};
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
    types: Vec<Type>,
    run: Run,
    size: usize,
    /// The `f16` that a value was widened from, and so needs no rounding to become again.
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
    pub fn new(frame: &'a Frame, is_for_gpu: bool) -> Writer<'a> {
        Writer {
            frame,
            is_for_gpu,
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
}
