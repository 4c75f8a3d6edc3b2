//! Loads and stores. None touches a byte outside its lanes.

use iced_x86::Mnemonic::*;
use raddle_ir::Index;

use super::super::code::{Address, Bank, Base, Inst, Node, Operand};
use super::Selector;
use super::held::{Form, Held, INDEX, is_computed_float, sized};
use crate::low::{Arithmetic, Cells, Mask, MemoryId, Type};

/// A load of what one of so many last stores wrote takes the value itself.
const REMEMBERED_STORES: usize = 4;

/// The lanes of each half.
fn halved(mask: Mask, half: Type) -> [Mask; 2] {
    [0, half.count()].map(|first| Mask(mask.0 >> first & Mask::first(half.count()).0))
}

impl<'a> Selector<'a, '_> {
    /// All its lanes.
    pub(super) fn read(&mut self, own: Type, address: Address) -> Held {
        let bytes = own.bytes();
        if bytes > self.register_bytes {
            let half = own.with_lanes(own.count() / 2);
            let [low, high] = [0, bytes / 2].map(|offset| self.read(half, address.plus(offset)));
            return Held::joined(low, high);
        }
        let is_same = |store: &&(u32, Address, Held)| {
            (store.0, store.1, store.2.own) == (self.code.scope(), address, own)
        };
        if let Some((.., value)) = self.stored.iter().find(is_same) {
            return value.clone();
        }
        let is_general = own.is_scalar() && !is_computed_float(own) || bytes < 4;
        let (bank, mnemonic) = match bytes {
            ..4 if own.dtype.is_signed() => (Bank::General, Movsx),
            ..4 => (Bank::General, Movzx),
            _ if is_general => (Bank::General, Mov),
            4 => (Bank::Vector, Vmovss),
            8 => (Bank::Vector, Vmovsd),
            _ => (Bank::Vector, Vmovups),
        };
        let reg =
            self.code.load(bank, bytes.max(4), Inst::new(mnemonic, &[address.holding(bytes)]));
        match is_general && !own.is_scalar() {
            true => self.result(own, Inst::new(Vmovd, &[reg.low(4)])),
            false => Held::in_register(own, reg),
        }
    }

    /// Lanes that are not read are zero.
    pub(super) fn load(&mut self, own: Type, cells: &'a Cells, when: Option<&Held>) -> Held {
        let address = self.address(cells.memory, &cells.address);
        match when.filter(|own| own.as_number() != Some(-1)) {
            Some(live) if !live.own.is_scalar() => {
                let live =
                    self.arithmetic(Arithmetic::And, live, &Held::lanes(live.own, cells.mask));
                self.read_live(own, address, &live)
            }
            Some(test) => {
                let address = self.or_zeros(address, own.bytes(), test);
                self.read_lanes(own, address, cells.mask)
            }
            None => self.read_lanes(own, address, cells.mask),
        }
    }

    /// Unless the test holds, the address of so many zeros.
    fn or_zeros(&mut self, address: Address, bytes: usize, test: &Held) -> Address {
        let zeros = self.code.constant(Bank::Vector, vec![0; bytes.max(64)].into());
        let [wanted, zeros] = [address, Address::new(Base::Home(zeros), 0)]
            .map(|own| Held::in_register(INDEX, self.address_of(own)));
        let chosen = self.select(test, &wanted, &zeros);
        Address::new(Base::Reg(self.general(&chosen)), 0)
    }

    fn read_lanes(&mut self, own: Type, address: Address, mask: Mask) -> Held {
        let has_instruction = self.has_evex || own.dtype.bytes() >= 4;
        if mask == Mask::first(own.count()) {
            self.read(own, address)
        } else if mask == Mask(0) {
            Held::number(own, 0)
        } else if has_instruction && own.bytes() <= self.register_bytes {
            self.read_live(own, address, &Held::lanes(own, mask))
        } else {
            let half = own.with_lanes(own.count() / 2);
            let [low, high] = halved(mask, half);
            let low = self.read_lanes(half, address, low);
            Held::joined(low, self.read_lanes(half, address.plus(half.bytes()), high))
        }
    }

    fn read_live(&mut self, own: Type, address: Address, live: &Held) -> Held {
        if own.is_scalar() {
            let address = self.or_zeros(address, own.bytes(), live);
            return self.read(own, address);
        }
        if own.bytes() > self.register_bytes || !self.has_evex && own.dtype.bytes() < 4 {
            let half = own.with_lanes(own.count() / 2);
            let [low, high] = [0, 1].map(|n| {
                let live = self.half(live, n);
                self.read_live(half, address.plus(n as usize * half.bytes()), &live)
            });
            return Held::joined(low, high);
        }
        // A register has lanes past those of a short vector, and they too must be false.
        let mut live = self.convert(live, own.bits().dtype);
        while live.own.bytes() < 16 {
            live = match live.numbers().map(Vec::from_iter) {
                Some(lanes) => {
                    let wide = live.own.with_lanes(2 * live.own.count());
                    Held::of_bits(wide, lanes.into_iter().chain((0..live.own.count()).map(|_| 0)))
                }
                None => Held::joined(live.clone(), Held::number(live.own, 0)),
            };
        }
        let (bytes, memory) = (live.own.bytes(), address.holding(live.own.bytes()));
        let inst = if self.has_evex {
            let mnemonic = sized(own, [Vmovdqu8, Vmovdqu16, Vmovups, Vmovupd]);
            Inst { mask: Some(self.mask(&live)), ..Inst::new(mnemonic, &[memory]) }
        } else {
            Inst::new(Vmaskmovps, &[self.vector(&live).low(bytes), memory])
        };
        Held::in_register(own, self.code.load(Bank::Vector, bytes, inst))
    }

    pub(super) fn gather(&mut self, own: Type, memory: MemoryId, addresses: &'a [Index]) -> Held {
        let lane = |index| {
            let address = self.address(memory, index);
            self.read(own.element(), address)
        };
        let lanes = Vec::from_iter(addresses.iter().map(lane));
        self.build(&lanes)
    }

    /// All its lanes.
    pub(super) fn write(&mut self, address: Address, value: &Held) {
        let (bytes, to) = (value.own.bytes(), address.holding(value.own.bytes()));
        if bytes > self.register_bytes {
            for n in [0, 1] {
                let half = self.half(value, n);
                self.write(address.plus(n as usize * bytes / 2), &half);
            }
            return;
        }
        let is_beside = self.is_in(Bank::Vector, value) || matches!(value.form, Form::Negated(_));
        let inst = if value.own.is_scalar() && !is_beside {
            Inst::new(Mov, &[to, self.general(value).low(bytes)])
        } else {
            let from = self.vector(value).low(bytes);
            match bytes {
                1 => Inst::new(Vpextrb, &[to, from, Operand::Number(0)]),
                2 => Inst::new(Vpextrw, &[to, from, Operand::Number(0)]),
                4 => Inst::new(Vmovss, &[to, from]),
                8 => Inst::new(Vmovsd, &[to, from]),
                _ => Inst::new(Vmovups, &[to, from]),
            }
        };
        self.code.push(Node::Inst(inst));
        self.stored.retain(|(_, earlier, old)| {
            let distance = i64::from(address.offset) - i64::from(earlier.offset);
            Address { offset: address.offset, ..*earlier } == address
                && (distance >= old.own.bytes() as i64 || -distance >= bytes as i64)
        });
        self.stored.push_front((self.code.scope(), address, value.clone()));
        self.stored.truncate(REMEMBERED_STORES);
    }

    fn write_lanes(&mut self, address: Address, value: &Held, mask: Mask) {
        if mask == Mask::first(value.own.count()) {
            return self.write(address, value);
        }
        let half = value.own.with_lanes(value.own.count() / 2);
        for (n, mask) in (0..).zip(halved(mask, half)).filter(|own| own.1 != Mask(0)) {
            let part = self.half(value, n);
            self.write_lanes(address.plus(n as usize * half.bytes()), &part, mask);
        }
    }

    /// One that skips lanes is made of the widest whole runs that it has.
    pub(super) fn store(&mut self, cells: &'a Cells, value: &Held) {
        let address = self.address(cells.memory, &cells.address);
        self.write_lanes(address, value, cells.mask);
    }

    pub(super) fn scatter(&mut self, memory: MemoryId, addresses: &'a [Index], value: &Held) {
        for (lane, index) in (0..).zip(addresses) {
            let (address, element) = (self.address(memory, index), self.extract(value, lane, 1));
            self.write(address, &element);
        }
    }

    pub(super) fn prefetch(&mut self, memory: MemoryId, index: &'a Index, is_near: bool) {
        let line = [self.address(memory, index).holding(1)];
        self.code.push(Node::Inst(Inst::new(if is_near { Prefetcht0 } else { Prefetcht1 }, &line)));
    }
}
