//! Moves between registers and memory: one at a time, many at once, and those around a call.

use iced_x86::Mnemonic::{self, Call, Kmovd, Mov, Vmovaps, Vmovups, Vxorps, Vzeroupper, Xor};

use super::super::code::{ARGUMENTS, Bank, Operand, PRESERVED, RAX, RDX, RSP, Reg};
use super::super::forms::home;
use super::Allocator;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Machine(Reg),
    /// That of this value.
    Memory(Reg),
}

pub struct Move {
    pub to: Place,
    pub from: Place,
    /// A value of the type that is moved.
    pub like: Reg,
}

/// The instruction between a register and memory, and the bytes that it moves.
pub fn transfer(bank: Bank, bytes: usize) -> (Mnemonic, usize) {
    match bank {
        Bank::General => (Mov, 8),
        Bank::Vector => (Vmovups, bytes),
        Bank::Mask => (Kmovd, 4),
    }
}

impl Allocator {
    pub(super) fn place(&self, value: Reg) -> Place {
        self.places[value.index()].map_or(Place::Memory(value), Place::Machine)
    }

    pub(super) fn copy(&mut self, to: Reg, from: Reg, bytes: usize) {
        let (mnemonic, bytes) = transfer(to.bank(), bytes);
        self.emit(
            if mnemonic == Vmovups { Vmovaps } else { mnemonic },
            &[to.low(bytes), from.low(bytes)],
        );
    }

    pub(super) fn load(&mut self, to: Reg, value: Reg) {
        self.load_part(to, value, self.registers[value.index()].bytes);
    }

    fn load_part(&mut self, to: Reg, value: Reg, bytes: usize) {
        let own = &self.registers[value.index()];
        let is_zero = own.constant.as_ref().is_some_and(|data| data.iter().all(|&byte| byte == 0));
        let number = own.constant.as_ref().and_then(|data| data[..].try_into().ok());
        match (to.bank(), number.map(i64::from_le_bytes)) {
            (Bank::Vector, _) if is_zero => self.emit(Vxorps, &[to.low(16); 3]),
            (Bank::General, _) if is_zero => self.emit(Xor, &[to.low(4); 2]),
            (Bank::General, Some(number)) => self.emit(Mov, &[to.low(8), Operand::Number(number)]),
            (bank, _) => {
                let (mnemonic, bytes) = transfer(bank, bytes.min(own.bytes));
                self.is_stored[value.index()] = true;
                self.emit(mnemonic, &[to.low(bytes), home(value).holding(bytes)]);
            }
        }
    }

    fn store(&mut self, value: Reg, from: Reg, bytes: usize) {
        let (mnemonic, bytes) = transfer(from.bank(), bytes);
        self.is_stored[value.index()] = true;
        self.emit(mnemonic, &[home(value).holding(bytes), from.low(bytes)]);
    }

    /// `busy` has a bit for each register that holds something.
    fn make(&mut self, Move { to, from, like }: Move, busy: u64) {
        let (bank, bytes) = (self.bank(like), self.registers[like.index()].bytes);
        match (to, from) {
            (Place::Machine(to), Place::Machine(from)) => self.copy(to, from, bytes),
            (Place::Machine(to), Place::Memory(from)) => self.load_part(to, from, bytes),
            (Place::Memory(to), Place::Machine(from)) => self.store(to, from, bytes),
            (Place::Memory(to), Place::Memory(from)) => {
                let spare = self.usable(bank).find(|own| busy >> own.0 & 1 == 0);
                let spare = if bank == Bank::General { Some(RDX) } else { spare };
                let through = spare.unwrap_or(bank.register(1));
                spare.is_none().then(|| self.save(through));
                self.load_part(through, from, bytes);
                self.store(to, through, bytes);
                spare.is_none().then(|| self.load(through, through));
            }
        }
    }

    /// Each of the machine's registers has a place on the stack, under its own name.
    fn save(&mut self, reg: Reg) {
        self.store(reg, reg, self.registers[reg.index()].bytes);
    }

    fn is_same(&self, a: Place, b: Place) -> bool {
        match (a, b) {
            (Place::Memory(a), Place::Memory(b)) => self.homes[a.index()] == self.homes[b.index()],
            _ => a == b,
        }
    }

    /// As if all at once. They must name every register that is to keep its value.
    pub(super) fn make_all(&mut self, mut moves: Vec<Move>) {
        let bit = |place| if let Place::Machine(reg) = place { 1 << reg.0 } else { 0 };
        let busy = moves.iter().fold(0u64, |all, own| all | bit(own.to) | bit(own.from));
        for own in &moves {
            if let Place::Memory(value) = own.from {
                self.is_stored[value.index()] = true;
            }
        }
        moves.retain(|own| !self.is_same(own.to, own.from));
        while !moves.is_empty() {
            let is_ready = |own: &Move| !moves.iter().any(|other| self.is_same(other.from, own.to));
            if let Some(position) = moves.iter().position(is_ready) {
                self.make(moves.remove(position), busy);
                continue;
            }
            // Only cycles are left. One value waits in a place that no register is ever saved in.
            let aside = Place::Memory(RSP);
            let Move { from, like, .. } = moves[0];
            self.registers[RSP.index()].bytes =
                self.registers[Bank::Vector.register(0).index()].bytes;
            self.make(Move { to: aside, from, like }, busy);
            moves[0].from = aside;
        }
    }

    /// Calls are rare or long, so each saves all that is in use, and allocation goes on unchanged.
    pub(super) fn call(&mut self, target: Reg, arguments: &[Reg], result: Option<Reg>) {
        let (mut integers, mut floats) =
            (ARGUMENTS.into_iter(), (0..).map(|n| Bank::Vector.register(n)));
        let mut moves =
            vec![Move { to: Place::Machine(RAX), from: self.place(target), like: target }];
        for &value in arguments {
            let to =
                if self.bank(value) == Bank::General { integers.next() } else { floats.next() };
            let to = Place::Machine(to.expect("there are few arguments"));
            moves.push(Move { to, from: self.place(value), like: value });
        }
        self.drop_unwanted();
        let returned = result.map(|value| (value, self.take(Bank::Vector, [])));
        let held =
            self.holders.into_iter().flatten().filter_map(|value| self.places[value.index()]);
        let saved = Vec::from_iter(held.filter(|reg| !PRESERVED.contains(reg)));
        saved.iter().for_each(|&reg| self.save(reg));
        self.make_all(moves);
        self.emit(Vzeroupper, &[]);
        self.emit(Call, &[RAX.low(8)]);
        if let Some((value, reg)) = returned {
            self.copy(reg, Bank::Vector.register(0), 16);
            self.assign(value, reg);
        }
        saved.iter().for_each(|&reg| self.load(reg, reg));
    }
}
