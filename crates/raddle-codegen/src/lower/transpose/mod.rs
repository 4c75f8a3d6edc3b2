//! Gathers and scatters of neighbouring elements become wide accesses and shuffles.

mod records;

use raddle_ir::Index;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::low::{Cells, Function, Inst, Mask, MemoryId, Op, Type, Value};
use records::Access;

/// Machines shuffle cheaply within blocks of this many bytes.
const BLOCK_BYTES: usize = 16;
/// The `f32` in a block.
const QUAD: u32 = 4;

pub fn transpose(function: &mut Function) {
    rewrite(&mut function.body, &mut function.types);
}

fn rewrite(body: &mut Vec<Inst>, types: &mut Vec<Type>) {
    body.iter_mut().flat_map(Inst::bodies_mut).for_each(|inner| rewrite(inner, types));
    let (mut read, mut written) = (FxHashSet::default(), FxHashSet::default());
    Inst::visit(body, &mut |instruction| {
        read.extend(instruction.reads());
        written.extend(instruction.writes());
    });
    // Accesses move past each other, so only memories that are used one way take part.
    let mut unpaired = FxHashMap::default();
    let mut candidates = Vec::new();
    let mut accesses = Vec::new();
    for (place, instruction) in body.iter().enumerate() {
        let (Inst::Let(value, Op::Gather { memory, addresses })
        | Inst::Scatter { memory, addresses, value }) = instruction
        else {
            continue;
        };
        let own = types[value.0 as usize];
        if own.is_scalable() || own.bytes() < 8 || read.contains(memory) && written.contains(memory)
        {
            continue;
        }
        accesses.push(Access { place, memory: *memory, addresses, value: *value });
        if own.dtype.bytes() == 4 && own.count() >= QUAD {
            unpaired.insert((*memory, addresses.clone()), (place, *value));
            candidates.push((*memory, addresses.clone()));
        }
    }
    candidates.sort_by_key(|(_, addresses)| addresses[0].offset());

    let mut replacements = FxHashMap::default();
    for (memory, addresses) in candidates {
        let keys = [0, 1, 2, 3].map(|n| {
            (memory, addresses.iter().map(|address| address.clone() + n).collect::<Vec<_>>())
        });
        if !keys.iter().all(|key| unpaired.contains_key(key)) {
            continue;
        }
        let members = keys.map(|key| unpaired.remove(&key).expect("all four are there"));
        let (places, values) = (members.map(|member| member.0), members.map(|member| member.1));
        let mut network = Network::of(types[values[0].0 as usize], types);
        let place = if written.contains(&memory) {
            network.store(memory, &addresses, values);
            places.into_iter().max()
        } else {
            network.load(memory, &addresses, values);
            places.into_iter().min()
        };
        replacements.extend(places.map(|place| (place, Vec::new())));
        replacements.insert(place.expect("there are four"), network.instructions);
    }
    accesses.retain(|each| !replacements.contains_key(&each.place));
    replacements.extend(records::replacements(body, accesses, types));
    let old = std::mem::take(body).into_iter().enumerate();
    *body = old
        .flat_map(|(place, instruction)| {
            replacements.remove(&place).unwrap_or_else(|| vec![instruction])
        })
        .collect();
}

struct Network<'a> {
    vector: Type,
    types: &'a mut Vec<Type>,
    instructions: Vec<Inst>,
}

fn quad(memory: MemoryId, address: &Index) -> Cells {
    Cells { memory, address: address.clone(), mask: Mask::first(QUAD) }
}

impl Network<'_> {
    fn of(vector: Type, types: &mut Vec<Type>) -> Network<'_> {
        Network { vector, types, instructions: Vec::new() }
    }

    fn emit(&mut self, lanes: u32, op: Op) -> Value {
        self.emit_as(self.vector.with_lanes(lanes), op)
    }

    fn emit_as(&mut self, own: Type, op: Op) -> Value {
        let value = Value(self.types.len() as u32);
        self.types.push(own);
        self.instructions.push(Inst::Let(value, op));
        value
    }

    /// The lanes of a block.
    fn block(&self) -> u32 {
        self.vector.count().min((BLOCK_BYTES / self.vector.dtype.bytes()) as u32)
    }

    fn block_of(&mut self, row: Value, first: u32) -> Value {
        let is_whole = self.block() == self.vector.count();
        if is_whole { row } else { self.emit(self.block(), Op::Extract(row, first)) }
    }

    fn joined(&mut self, mut blocks: Vec<Value>) -> Value {
        while blocks.len() > 1 {
            let lanes = 2 * self.vector.count() / blocks.len() as u32;
            blocks =
                blocks.chunks(2).map(|pair| self.emit(lanes, Op::Join(pair[0], pair[1]))).collect();
        }
        blocks[0]
    }

    /// The operations that transpose each 4x4 square of four vectors.
    fn transposed(&mut self, [a, b, c, d]: [Value; 4]) -> [Op; 4] {
        let lanes = self.vector.count();
        // In a pattern, 4 to 7 stand for the second operand's lanes.
        let shuffle = |x, y, pattern: [u32; 4]| {
            let source = |lane: u32| {
                lane / QUAD * QUAD
                    + pattern[lane as usize % 4] % QUAD
                    + pattern[lane as usize % 4] / QUAD * lanes
            };
            Op::Shuffle(x, y, (0..lanes).map(source).collect())
        };
        let [[ab_low, ab_high], [cd_low, cd_high]] = [(a, b), (c, d)].map(|(x, y)| {
            [[0, 4, 1, 5], [2, 6, 3, 7]].map(|pattern| self.emit(lanes, shuffle(x, y, pattern)))
        });
        let (front, back) = ([0, 1, 4, 5], [2, 3, 6, 7]);
        [
            shuffle(ab_low, cd_low, front),
            shuffle(ab_low, cd_low, back),
            shuffle(ab_high, cd_high, front),
            shuffle(ab_high, cd_high, back),
        ]
    }

    fn load(&mut self, memory: MemoryId, addresses: &[Index], results: [Value; 4]) {
        let rows = [0, 1, 2, 3].map(|row| {
            let load =
                |address| self.emit(QUAD, Op::Load { cells: quad(memory, address), when: None });
            let parts = addresses.iter().skip(row).step_by(4).map(load).collect();
            self.joined(parts)
        });
        let columns = self.transposed(rows);
        self.instructions
            .extend(results.into_iter().zip(columns).map(|(value, op)| Inst::Let(value, op)));
    }

    fn store(&mut self, memory: MemoryId, addresses: &[Index], values: [Value; 4]) {
        let rows = self.transposed(values).map(|op| self.emit(self.vector.count(), op));
        for (lane, address) in (0..).zip(addresses) {
            let part = self.block_of(rows[lane as usize % 4], lane / QUAD * QUAD);
            self.instructions.push(Inst::Store(quad(memory, address), part));
        }
    }
}
