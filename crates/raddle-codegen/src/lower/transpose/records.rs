//! Gathers and scatters with a short stride, as of pixels, points and complex numbers.

use std::collections::BTreeMap;

use raddle_ir::{DType, Index, Scalar};
use rustc_hash::FxHashMap;

use super::{Network, QUAD};
use crate::low::{Arithmetic, Cells, Inst, Mask, MemoryId, Op, Type, Value};

const MAX_STRIDE: i64 = 4;

/// A gather or a scatter, and its place in the body.
pub struct Access<'a> {
    pub place: usize,
    pub memory: MemoryId,
    pub addresses: &'a [Index],
    pub value: Value,
}

/// What is to stand in some places of the body.
pub fn replacements(
    body: &[Inst],
    mut accesses: Vec<Access>,
    types: &mut Vec<Type>,
) -> Vec<(usize, Vec<Inst>)> {
    accesses.sort_by_key(|each| each.addresses[0].offset());
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for access in accesses {
        let Some(stride) = short_stride(access.addresses) else { continue };
        let (first, lanes) = (&access.addresses[0], access.addresses.len());
        let key = (access.memory, first.clone() - first.offset(), stride, lanes);
        families.entry(key).or_default().push(access);
    }
    // The conversions between narrow integers and those of 32 bits.
    let (mut widened, mut narrowed) = (FxHashMap::default(), FxHashMap::default());
    for (place, instruction) in body.iter().enumerate() {
        let Inst::Let(to, Op::Convert(from) | Op::Pack(from)) = *instruction else { continue };
        let is_word =
            |value: Value| matches!(types[value.0 as usize].dtype, DType::I32 | DType::U32);
        widened.extend(is_word(to).then_some((from, (place, to))));
        narrowed.extend(is_word(from).then_some((to, from)));
    }
    let mut all = Vec::new();
    for ((memory, _, stride, _), family) in families {
        let mut rest = &family[..];
        while let Some(first) = rest.first() {
            let (start, group) = (first.addresses[0].clone(), rest);
            let field = |access: &Access| access.addresses[0].offset() - start.offset();
            let group = &group[..rest.partition_point(|each| field(each) < stride)];
            rest = &rest[group.len()..];
            let (own, last) =
                (types[first.value.0 as usize], field(&group[group.len() - 1]) as u32);
            let records = Records { memory, start: start.clone(), stride: stride as u32, last };
            if matches!(body[first.place], Inst::Let(..)) {
                for access in group {
                    let mut network = Network::of(own, types);
                    network.load_field(&records, field(access) as u32, access.value);
                    all.push((access.place, network.instructions));
                    if let Some((row, &(place, word))) =
                        records.as_words(own).zip(widened.get(&access.value))
                    {
                        let mut network = Network::of(row, types);
                        network.load_words(&records, field(access) as u32, word);
                        all.push((place, network.instructions));
                    }
                }
            } else if group.iter().map(field).eq(0..stride) {
                let values = Vec::from_iter(group.iter().map(|each| each.value));
                let words: Option<Vec<_>> =
                    values.iter().map(|each| narrowed.get(each).copied()).collect();
                let stores = match records.as_words(own).zip(words) {
                    Some((row, words)) => Network::of(row, types).store_words(&records, &words),
                    None => Network::of(own, types).store_fields(&records, &values),
                };
                all.extend(group.iter().map(|each| (each.place, Vec::new())));
                all.push((group.iter().fold(0, |last, each| each.place.max(last)), stores));
            }
        }
    }
    all
}

fn short_stride(addresses: &[Index]) -> Option<i64> {
    let mut steps =
        addresses.windows(2).map(|pair| (pair[1].clone() - pair[0].clone()).as_constant());
    let stride = steps.next()?.filter(|stride| (2..=MAX_STRIDE).contains(stride))?;
    steps.all(|step| step == Some(stride)).then_some(stride)
}

/// Interleaved data, such as pixels: for each lane, a record of `stride` fields.
struct Records {
    memory: MemoryId,
    start: Index,
    stride: u32,
    /// The last field that is used. Nothing past that of the last record may be touched.
    last: u32,
}

impl Records {
    fn cells(&self, first: u32, count: u32) -> Cells {
        let address = self.start.clone() + i64::from(first);
        Cells { memory: self.memory, address, mask: Mask::first(count) }
    }

    /// A vector of 32-bit words as one of fields, if a record fits a word and they fill a block.
    /// Fields that are computed with as words then need no conversion of their own.
    fn as_words(&self, field: Type) -> Option<Type> {
        let per_word = 4 / field.dtype.bytes() as u32;
        let fits = field.dtype.is_integer()
            && self.stride <= per_word
            && field.count() * per_word <= u32::BITS;
        (fits && self.span(field.count()) >= QUAD * per_word)
            .then(|| field.with_lanes(field.count() * per_word))
    }

    fn span(&self, count: u32) -> u32 {
        (count - 1) * self.stride + self.last + 1
    }
}

impl Network<'_> {
    /// What fills each lane from the row that `sources` names, and from that lane of the same block.
    fn picked(&mut self, rows: &[Value], sources: &[(u32, u32)]) -> Op {
        let (lanes, block) = (self.vector.count(), self.block());
        let step = |so_far: Value, next: u32| {
            let source = |lane: u32| match sources[lane as usize] {
                (row, from) if row == next => lanes + lane / block * block + from,
                (0, from) if next == 1 => lane / block * block + from,
                _ => lane,
            };
            Op::Shuffle(so_far, rows[next as usize], (0..lanes).map(source).collect())
        };
        (2..rows.len() as u32).fold(step(rows[0], 1), |op, next| step(self.emit(lanes, op), next))
    }

    /// The C compiler shares equal loads.
    fn load_field(&mut self, records: &Records, field: u32, result: Value) {
        let (lanes, block, stride) = (self.vector.count(), self.block(), records.stride);
        // The last block of each `block` records ends with their last field that is used.
        let first = |row: u32| (row * block).min(records.span(block) - block);
        let row = |row: u32| {
            let load = |record: u32| {
                let cells = records.cells(record * stride + first(row), block);
                self.emit(block, Op::Load { cells, when: None })
            };
            let blocks = (0..lanes).step_by(block as usize).map(load).collect();
            self.joined(blocks)
        };
        let rows = Vec::from_iter((0..stride).map(row));
        let places = (0..lanes).map(|lane| lane % block * stride + field);
        let sources =
            Vec::from_iter(places.map(|place| (place / block, place - first(place / block))));
        let op = self.picked(&rows, &sources);
        self.instructions.push(Inst::Let(result, op));
    }

    fn store_fields(mut self, records: &Records, fields: &[Value]) -> Vec<Inst> {
        let (lanes, block, stride) = (self.vector.count(), self.block(), records.stride);
        let row = |row: u32| {
            let places = (0..lanes).map(|lane| row * block + lane % block);
            let op = self.picked(fields, &Vec::from_iter(places.map(|n| (n % stride, n / stride))));
            self.emit(lanes, op)
        };
        let rows = Vec::from_iter((0..stride).map(row));
        for n in 0..lanes / block * stride {
            let part = self.block_of(rows[(n % stride) as usize], n / stride * block);
            self.instructions.push(Inst::Store(records.cells(n * block, block), part));
        }
        self.instructions
    }

    /// Fills each word with copies of its field, and shifts all but one out.
    fn load_words(&mut self, records: &Records, field: u32, result: Value) {
        let (lanes, block, dtype) = (self.vector.count(), self.block(), self.vector.dtype);
        let (wanted, per_word) = (self.types[result.0 as usize], block / QUAD);
        let first = |n: u32| (n * QUAD * records.stride).min(records.span(wanted.count()) - block);
        let load =
            |n| self.emit(block, Op::Load { cells: records.cells(first(n), block), when: None });
        let blocks = (0..lanes / block).map(load).collect();
        let row = self.joined(blocks);
        let source = |lane: u32| {
            lane / block * block + lane / per_word * records.stride + field - first(lane / block)
        };
        let copies = self.emit(lanes, Op::Shuffle(row, row, (0..lanes).map(source).collect()));
        let words = if dtype.is_signed() { wanted.bits() } else { wanted.unsigned() };
        let copies = self.emit_as(words, Op::Reinterpret(copies));
        let excess = vec![Scalar::Int(32 - 8 * dtype.bytes() as i64); words.count() as usize];
        let excess = self.emit_as(words, Op::Constant(excess));
        let value = self.emit_as(words, Op::Arithmetic(Arithmetic::ShiftRight, copies, excess));
        self.instructions.push(Inst::Let(result, Op::Reinterpret(value)));
    }

    /// Each block gets four records at its start.
    fn store_words(mut self, records: &Records, words: &[Value]) -> Vec<Inst> {
        let (lanes, block, stride) = (self.vector.count(), self.block(), records.stride);
        let fields =
            Vec::from_iter(words.iter().map(|&each| self.emit(lanes, Op::Reinterpret(each))));
        let places = (0..lanes).map(|lane| lane % block % (QUAD * stride));
        let sources = Vec::from_iter(places.map(|n| (n % stride, n / stride * block / QUAD)));
        let row = self.picked(&fields, &sources);
        let row = self.emit(lanes, row);
        for n in 0..lanes / block {
            // What is written past them, the next block covers.
            let count = if n + 1 < lanes / block { block } else { QUAD * stride };
            let part = self.block_of(row, n * block);
            self.instructions.push(Inst::Store(records.cells(n * QUAD * stride, count), part));
        }
        self.instructions
    }
}
