//! What moves lanes: parts of vectors, vectors of scalars, and shuffles.

use iced_x86::Mnemonic::*;
use raddle_ir::DType;

use super::super::code::{Bank, Inst, Operand};
use super::Selector;
use super::held::{Form, Held, sized};
use crate::low::{Arithmetic, Type};

/// Most shuffles stay within blocks of this many bytes.
const BLOCK: usize = 16;

/// The same shuffle of smaller units, so many for each lane.
fn finer(sources: &[u32], parts: usize) -> Vec<u32> {
    let parts = parts as u32;
    sources.iter().flat_map(|source| (0..parts).map(move |n| source * parts + n)).collect()
}

impl Selector<'_, '_> {
    /// A scalar is its own half.
    pub(super) fn half(&mut self, held: &Held, which: u32) -> Held {
        let count = held.own.count() / 2;
        if count == 0 { held.clone() } else { self.extract(held, which * count, count) }
    }

    pub(super) fn extract(&mut self, whole: &Held, first: u32, count: u32) -> Held {
        let (own, half) = (whole.own.with_lanes(count), whole.own.count() / 2);
        let offset = first as usize * own.dtype.bytes();
        match &whole.form {
            _ if own == whole.own => return whole.clone(),
            Form::Constant(data) => {
                return Held::new(own, Form::Constant(data[offset..offset + own.bytes()].into()));
            }
            Form::Spread(scalar) => return scalar.spread(count),
            _ if !first.is_multiple_of(count) => {
                let halves = [0, count / 2].map(|n| self.extract(whole, first + n, count / 2));
                return Held::new(own, Form::Halves(halves.into()));
            }
            Form::Halves(halves) => {
                return self.extract(&halves[(first / half) as usize], first % half, count);
            }
            Form::Negated(value) => {
                return Held::new(own, Form::Negated(self.extract(value, first, count).into()));
            }
            Form::Register(reg) if first == 0 => return Held::in_register(own, *reg),
            Form::Register(reg) if self.code.bank(*reg) == Bank::Mask => {
                let shift = Inst::new(Kshiftrd, &[reg.low(8), Operand::Number(first.into())]);
                return Held::in_register(own, self.code.compute(Bank::Mask, 8, shift));
            }
            _ => {}
        }
        let (mut part, size) = (whole.clone(), own.bytes().max(BLOCK));
        part.own = own.with_lanes((size / own.dtype.bytes()) as u32);
        if offset >= size {
            let block = if self.has_evex { Vextractf32x4 } else { Vextractf128 };
            let mnemonic = if size > BLOCK { Vextractf64x4 } else { block };
            part = self.apply_with(part.own, mnemonic, &[whole], (offset / size) as i64);
        }
        if !offset.is_multiple_of(size) {
            part = self.apply_with(part.own, Vpsrldq, &[&part], (offset % size) as i64);
        }
        Held { own, ..part }
    }

    pub(super) fn build(&mut self, lanes: &[Held]) -> Held {
        let own = lanes[0].own.with_lanes(lanes.len() as u32);
        if lanes.iter().all(|each| *each == lanes[0]) {
            return lanes[0].spread(own.count());
        }
        if let Some(numbers) = lanes.iter().map(Held::as_number).collect::<Option<Vec<_>>>() {
            return Held::of_bits(own, numbers);
        }
        if own.bytes() > BLOCK {
            let (low, high) = lanes.split_at(lanes.len() / 2);
            return Held::joined(self.build(low), self.build(high));
        }
        let mut all = self.vector(&lanes[0]);
        for (place, lane) in (0..).zip(lanes).skip(1) {
            let (size, so_far) = (own.dtype.bytes(), all.low(BLOCK));
            let inst = if size < 4 || self.is_in(Bank::General, lane) {
                let operands =
                    [so_far, self.general(lane).low(size.max(4)), Operand::Number(place)];
                Inst::new(sized(own, [Vpinsrb, Vpinsrw, Vpinsrd, Vpinsrq]), &operands)
            } else if size == 4 {
                Inst::new(
                    Vinsertps,
                    &[so_far, self.vector(lane).low(4), Operand::Number(place << 4)],
                )
            } else {
                Inst::new(Vunpcklpd, &[so_far, self.vector(lane).low(8)])
            };
            all = self.code.compute(Bank::Vector, BLOCK, inst);
        }
        Held::in_register(own, all)
    }

    pub(super) fn shuffle(&mut self, a: &Held, b: &Held, sources: &[u32]) -> Held {
        let (own, count) = (a.own, a.own.count());
        let in_block = (BLOCK / own.dtype.bytes()) as u32;
        let stays = |(lane, source): (u32, &u32)| source % count / in_block == lane / in_block;
        if !(0..).zip(sources).all(stays) || own.bytes() < BLOCK {
            let lane =
                |source: &u32| self.extract(if *source < count { a } else { b }, source % count, 1);
            let lanes = Vec::from_iter(sources.iter().map(lane));
            return self.build(&lanes);
        }
        if own.bytes() > self.register_bytes {
            let local = |source: &u32| source / count * (count / 2) + source % (count / 2);
            let [low, high] = [0, 1].map(|n| {
                let own =
                    sources.chunks(count as usize / 2).nth(n as usize).expect("there are two");
                let [a, b] = [a, b].map(|each| self.half(each, n));
                self.shuffle(&a, &b, &Vec::from_iter(own.iter().map(local)))
            });
            return Held::joined(low, high);
        }
        if own.dtype.bytes() >= 4 {
            return self.shuffle_words(a, b, &finer(sources, own.dtype.bytes() / 4));
        }
        let (bytes, picks) = (own.bytes() as u32, finer(sources, own.dtype.bytes()));
        let taken = |side: u32| (0..).zip(&picks).filter(move |own| own.1 / bytes == side);
        let stays = [0, 1].map(|side| taken(side).all(|(lane, source)| source % bytes == lane));
        let [a, b] = [0, 1].map(|side| {
            let within = |own: &u32| if own / bytes == side { i64::from(own % 16) } else { -1 };
            let picks =
                Held::of_bits(own.of(DType::U8).with_lanes(bytes), picks.iter().map(within));
            let whole = [a, b][side as usize];
            if stays[side as usize] {
                whole.clone()
            } else {
                self.apply(own, Vpshufb, &[whole, &picks])
            }
        });
        if stays == [false; 2] {
            return self.arithmetic(Arithmetic::Or, &a, &b);
        }
        let is_first =
            Held::of_bits(own.bits(), sources.iter().map(|&own| -i64::from(own < count)));
        self.select(&is_first, &a, &b)
    }

    /// `sources` number the 32-bit words of both, and stay within blocks.
    fn shuffle_words(&mut self, a: &Held, b: &Held, sources: &[u32]) -> Held {
        let (own, count) = (a.own, sources.len() as u32);
        let words = Type::scalar(DType::I32).with_lanes(count);
        let side = |source: u32| [a, b][(source / count) as usize];
        let pattern = [0, 1, 2, 3].map(|n| sources[n]);
        let [first, second, third, fourth] = pattern.map(side);
        let within = pattern.map(|source| source % 4);
        let order = within.iter().rev().fold(0, |all, &own| all << 2 | i64::from(own));
        let repeats =
            (0..).zip(sources).all(|(n, &own)| own == pattern[n as usize % 4] + n / 4 * 4);
        let alternates = repeats && first == third && second == fourth;
        if repeats && first == second && third == fourth {
            return self.apply_with(own, Vshufps, &[first, third], order);
        } else if alternates && within == [0, 0, 1, 1] {
            return self.apply(own, Vunpcklps, &[first, second]);
        } else if alternates && within == [2, 2, 3, 3] {
            return self.apply(own, Vunpckhps, &[first, second]);
        }
        let picks = Held::of_bits(words, sources.iter().map(|&own| own.into()));
        if self.has_evex {
            let inst = self.on_vectors(Vpermt2ps, &[a, &picks, b], None);
            return self.result(own, Inst { is_tied: true, ..inst });
        }
        let [a, b] = [0, 1].map(|which| {
            let mut taken = (0..).zip(sources).filter(|own| own.1 / count == which);
            match taken.all(|(lane, source)| source % count == lane) {
                true => side(which * count).clone(),
                false if repeats => self.apply_with(own, Vpshufd, &[side(which * count)], order),
                false => self.apply(own, Vpermilps, &[side(which * count), &picks]),
            }
        });
        let from_second = sources.iter().rev().fold(0, |all, own| (all << 1) | (own / count));
        self.apply_with(own, Vblendps, &[&a, &b], from_second.into())
    }
}
