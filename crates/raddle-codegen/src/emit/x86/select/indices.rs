//! Indices and addresses. Terms are added from the outermost loop in, so that each partial sum is
//! computed outside the loops that do not change it.

use iced_x86::Mnemonic::{Cmp, Lea, Mov};
use raddle_ir::{Atom, Condition, DType, Index, Interval, Var};
use raddle_module::CallField;

use super::super::code::{Address, Bank, Base, Flag, Inst, Operand, Reg, Test};
use super::Selector;
use super::held::{Held, INDEX};
use crate::low::Arithmetic::{self, Add, And, Mul, MulHigh, ShiftRight, Sub, Xor};
use crate::low::{Comparison, MemoryId, Place, Value};

/// A branch with more tests than this could run out of registers for their operands.
const MAX_TESTS: usize = 4;
/// Offsets up to this leave room for the bytes of any vector.
const MAX_OFFSET: i64 = 1 << 30;

impl<'a> Selector<'a, '_> {
    pub(super) fn with(&mut self, op: Arithmetic, value: &Held, number: i64) -> Held {
        self.arithmetic(op, value, &Held::number(value.own, number))
    }

    fn var(&mut self, var: Var) -> Held {
        if let Some(position) = var.as_size() {
            let sizes = self.field(CallField::Sizes);
            return Held::in_register(INDEX, self.word(sizes, 8 * position));
        }
        match Value::of_var(var) {
            Some(value) => self.convert(&self.value(value), DType::I64),
            None => self.loops.iter().rfind(|own| own.0 == var).expect("it is bound").1.clone(),
        }
    }

    /// Rounded down, for a number among `values` and a positive divisor.
    pub(super) fn quotient(&mut self, number: &Held, divisor: i64, values: Interval) -> Held {
        let bits = i64::from((divisor as u64).next_power_of_two().ilog2());
        let factor = |width: i64| (1u128 << (width + bits)).div_ceil(divisor as u128) as i64;
        if divisor.count_ones() == 1 {
            self.with(ShiftRight, number, bits)
        } else if values.min < 0 {
            let sign = self.with(ShiftRight, number, 63);
            let flipped = self.arithmetic(Xor, number, &sign);
            let quotient =
                self.quotient(&flipped, divisor, Interval::new(0, !values.min.min(!values.max)));
            self.arithmetic(Xor, &quotient, &sign)
        } else if values.max < 1 << 30 && bits < 30 {
            let product = self.with(Mul, number, factor(30));
            self.with(ShiftRight, &product, 30 + bits)
        } else {
            let high = self.with(MulHigh, number, factor(63));
            self.with(ShiftRight, &high, bits - 1)
        }
    }

    fn atom(&mut self, atom: &Atom) -> Held {
        match atom {
            Atom::Var(var) => self.var(*var),
            Atom::Product(a, b) => {
                let [a, b] = [a, b].map(|factor| self.index(factor));
                self.arithmetic(Mul, &a, &b)
            }
            Atom::Mod(number, divisor) if divisor.count_ones() == 1 => {
                let number = self.index(number);
                self.with(And, &number, divisor - 1)
            }
            Atom::Div(inner, divisor) | Atom::Mod(inner, divisor) => {
                let number = self.index(inner);
                let quotient = self.quotient(&number, *divisor, inner.bounds(&self.ranges));
                if matches!(atom, Atom::Div(..)) {
                    return quotient;
                }
                let whole = self.with(Mul, &quotient, *divisor);
                self.arithmetic(Sub, &number, &whole)
            }
        }
    }

    /// For each depth of loops, the sum of its terms as a register and a scale.
    fn sums(&mut self, terms: &[(Atom, i64)], unit: i64) -> Vec<(usize, Reg, u8)> {
        let mut known = Vec::new();
        for (atom, coefficient) in terms {
            let value = self.atom(atom);
            let reg = self.general(&value);
            known.push((self.code.loops_around(reg), reg, coefficient.wrapping_mul(unit)));
        }
        known.sort_by_key(|own| own.0);
        let sum = |group: &[(usize, Reg, i64)]| {
            let shift = group.iter().fold(3, |least, own| least.min(own.2.trailing_zeros()));
            let total = group.iter().fold(Held::number(INDEX, 0), |total, &(_, reg, factor)| {
                let term = self.with(Mul, &Held::in_register(INDEX, reg), factor >> shift);
                self.arithmetic(Add, &total, &term)
            });
            (group[0].0, self.general(&total), 1 << shift)
        };
        known.chunk_by(|a, b| a.0 == b.0).map(sum).collect()
    }

    pub(super) fn address_of(&mut self, address: Address) -> Reg {
        match address {
            Address { base: Base::Reg(base), index: None, offset: 0 } => base,
            _ => self.code.compute(Bank::General, 8, Inst::new(Lea, &[address.holding(0)])),
        }
    }

    fn total(&mut self, sums: &[(usize, Reg, u8)]) -> Held {
        let Some((&(_, first, scale), rest)) = sums.split_first() else {
            return Held::number(INDEX, 0);
        };
        let first = self.with(Mul, &Held::in_register(INDEX, first), scale.into());
        let first = self.general(&first);
        let total = rest.iter().fold(first, |base, &(_, reg, scale)| {
            self.address_of(Address { base: Base::Reg(base), index: Some((reg, scale)), offset: 0 })
        });
        Held::in_register(INDEX, total)
    }

    pub(super) fn index(&mut self, index: &Index) -> Held {
        let sums = self.sums(index.terms(), 1);
        let total = self.total(&sums);
        self.with(Add, &total, index.offset())
    }

    /// Compares the terms of its innermost loop with all the others.
    fn condition(&mut self, Condition(index): &Condition) -> Test {
        let is_falling = index.terms().iter().all(|term| term.1 < 0);
        let sign = if is_falling { -1 } else { 1 };
        let mut sums = self.sums(index.terms(), sign);
        let inner = sums.pop();
        let (inner, outer) = (self.total(inner.as_slice()), self.total(&sums));
        let limit = self.arithmetic(Sub, &Held::number(INDEX, -sign * index.offset()), &outer);
        match is_falling {
            true => self.test(Comparison::Le, &inner, &limit),
            false => self.test(Comparison::Le, &limit, &inner),
        }
    }

    pub(super) fn tests(&mut self, conditions: &[Condition]) -> Vec<Test> {
        match conditions.len() {
            ..=MAX_TESTS => conditions.iter().map(|own| self.condition(own)).collect(),
            _ => vec![self.all_hold(conditions)],
        }
    }

    pub(super) fn all_hold(&mut self, conditions: &[Condition]) -> Test {
        if let [only] = conditions {
            return self.condition(only);
        }
        // No sign is set if none is negative.
        let signs = conditions.iter().fold(Held::number(INDEX, 0), |all, own| {
            let own = self.index(&own.0);
            self.arithmetic(Arithmetic::Or, &all, &own)
        });
        let inst = Inst::new(Cmp, &[self.general(&signs).low(8), Operand::Number(0)]);
        Test { inst, holds: Flag::NotLess }
    }

    fn start(&mut self, place: &Place) -> Reg {
        let (scratch, offset) = match place {
            Place::Argument(position) => {
                let (table, sums) =
                    (self.field(CallField::Buffers), self.sums(position.terms(), 8));
                let entry = self.indexed(table, &sums).plus(8 * position.offset() as usize);
                return self.code.compute(Bank::General, 8, Inst::new(Mov, &[entry.holding(8)]));
            }
            Place::Caller(offset) => (self.field(CallField::Scratch), offset),
            Place::Private(offset) => (self.scratch, offset),
            Place::Block(_) | Place::Local => unreachable!("a GPU's cells have no pointers"),
        };
        let sums = self.sums(offset.terms(), 1);
        let start = self.indexed(scratch, &sums);
        self.address_of(start)
    }

    /// Only what the present loop changes is left for the access to add.
    fn indexed(&mut self, start: Reg, sums: &[(usize, Reg, u8)]) -> Address {
        let mut address = Address::new(Base::Reg(start), 0);
        for &(depth, reg, scale) in sums {
            address.index = Some((reg, scale));
            if depth < self.code.open_loops() {
                address = Address::new(Base::Reg(self.address_of(address)), 0);
            }
        }
        address
    }

    pub(super) fn address(&mut self, id: MemoryId, index: &'a Index) -> Address {
        let (memory, key) = (&self.function.memories[id.0], (self.code.scope(), id, index.terms()));
        let unit = memory.dtype.bytes() as i64;
        let address = self.addresses.get(&key).copied().unwrap_or_else(|| {
            let (start, sums) = (self.start(&memory.place), self.sums(index.terms(), unit));
            let address = self.indexed(start, &sums);
            self.addresses.insert(key, address);
            address
        });
        let offset = match &memory.place {
            Place::Caller(start) | Place::Private(start) => start.offset(),
            _ => 0,
        };
        let offset = offset.wrapping_add(index.offset().wrapping_mul(unit));
        if (-MAX_OFFSET..MAX_OFFSET).contains(&offset) {
            return Address { offset: offset as i32, ..address };
        }
        let near = Held::in_register(INDEX, self.address_of(address));
        let far = self.with(Add, &near, offset);
        Address::new(Base::Reg(self.general(&far)), 0)
    }
}
