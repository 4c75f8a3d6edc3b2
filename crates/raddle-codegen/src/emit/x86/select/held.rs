//! The ways in which a value of Low may be held, and the ways from each to a register.

use std::rc::Rc;

use iced_x86::Mnemonic::{self, *};
use raddle_ir::{DType, Scalar};

use super::super::code::{Bank, Inst, Operand, Reg, Test};
use super::Selector;
use crate::low::{Arithmetic, Lanes, Mask, Type};

pub const INDEX: Type = Type { dtype: DType::I64, lanes: Lanes::ONE };

#[derive(Clone, PartialEq)]
pub struct Held {
    pub own: Type,
    pub form: Form,
}

/// All but a register wait for their use, which may need no instruction for them.
#[derive(Clone, PartialEq)]
pub enum Form {
    /// A vector is in the lowest lanes, and a mask has a bit for each. A scalar may be in any bank:
    /// in a general register, one of under 32 bits is extended to those, or if unsigned to all.
    /// The rest is undefined.
    Register(Reg),
    Constant(Rc<[u8]>),
    /// A scalar truth.
    Flag(Rc<Test>),
    Spread(Rc<Held>),
    /// Of floating point.
    Negated(Rc<Held>),
    Halves(Rc<[Held; 2]>),
}

/// Of four that differ by the size of an integer, the one for this type.
pub fn sized<T: Copy>(own: Type, choices: [T; 4]) -> T {
    choices[own.dtype.bytes().ilog2() as usize]
}

/// Of four that end in `ps`, `pd`, `ss` and `sd`, the one for this type.
pub fn floating(own: Type, choices: [Mnemonic; 4]) -> Mnemonic {
    choices[usize::from(own.dtype == DType::F64) + 2 * usize::from(own.is_scalar())]
}

/// Whether a vector register is the usual place for a scalar.
pub fn is_computed_float(own: Type) -> bool {
    own.dtype.is_float() && !own.dtype.is_half()
}

impl Held {
    pub fn new(own: Type, form: Form) -> Held {
        Held { own, form }
    }

    pub fn in_register(own: Type, reg: Reg) -> Held {
        Held { own, form: Form::Register(reg) }
    }

    /// With these bits in its lanes.
    pub fn of_bits(own: Type, lanes: impl IntoIterator<Item = i64>) -> Held {
        let bytes = |bits: i64| bits.to_le_bytes().into_iter().take(own.dtype.bytes());
        Held { own, form: Form::Constant(lanes.into_iter().flat_map(bytes).collect()) }
    }

    /// With the same bits in each.
    pub fn number(own: Type, bits: i64) -> Held {
        Held::of_bits(own, (0..own.count()).map(|_| bits))
    }

    pub fn constant(own: Type, values: &[Scalar]) -> Held {
        let bits = |value: &Scalar| match own.dtype {
            DType::F64 => value.as_f64().to_bits() as i64,
            DType::F32 => (value.as_f64() as f32).to_bits().into(),
            half if half.is_half() => half.half_bits(value.as_f64()).into(),
            _ => value.as_i64(),
        };
        Held::of_bits(own, values.iter().map(bits))
    }

    pub fn float(own: Type, value: f64) -> Held {
        Held::constant(own, &vec![Scalar::Float(value); own.count() as usize])
    }

    /// Truths for the lanes of `like`.
    pub fn lanes(like: Type, mask: Mask) -> Held {
        Held::of_bits(like.bits(), (0..like.count()).map(|lane| -i64::from(mask.has(lane))))
    }

    pub fn joined(low: Held, high: Held) -> Held {
        Held::new(low.own.with_lanes(2 * low.own.count()), Form::Halves([low, high].into()))
    }

    /// Of a scalar.
    pub fn spread(&self, count: u32) -> Held {
        let own = self.own.with_lanes(count);
        match self.as_number() {
            Some(bits) => Held::number(own, bits),
            None if count == 1 => self.clone(),
            None => Held::new(own, Form::Spread(self.clone().into())),
        }
    }

    /// The bits of each lane, extended as its type says, if it is a constant.
    pub fn numbers(&self) -> Option<impl Iterator<Item = i64> + '_> {
        let Form::Constant(data) = &self.form else { return None };
        let dtype =
            if self.own.dtype.is_signed() { self.own.dtype } else { self.own.unsigned().dtype };
        Some(data.chunks(dtype.bytes()).map(move |lane| {
            dtype.wrap(lane.iter().rev().fold(0, |all, &byte| all << 8 | i64::from(byte)))
        }))
    }

    /// The same, if all lanes are alike.
    pub fn as_number(&self) -> Option<i64> {
        let mut all = self.numbers()?;
        all.next().filter(|&first| all.all(|each| each == first))
    }

    pub fn reg(&self) -> Option<Reg> {
        if let Form::Register(reg) = self.form { Some(reg) } else { None }
    }
}

impl Selector<'_, '_> {
    pub(super) fn is_in(&self, bank: Bank, held: &Held) -> bool {
        held.reg().is_some_and(|reg| self.code.bank(reg) == bank)
    }

    /// Whether an operation on integers is best done in general registers. The bits of a scalar
    /// float are worked on where they are.
    pub(super) fn are_general(&self, operands: &[&Held]) -> bool {
        let is_beside = |own: &&Held| self.is_in(Bank::Vector, own) || self.is_in(Bank::Mask, own);
        let is_movable = |own: &&Held| is_beside(own) || own.as_number().is_some();
        let stays = operands.iter().any(is_beside) && operands.iter().all(is_movable);
        operands[0].own.is_scalar() && !(stays && operands[0].own.bytes() >= 4)
    }

    /// A scalar.
    pub(super) fn general(&mut self, held: &Held) -> Reg {
        let (own, bytes) = (held.own, held.own.bytes().max(4));
        let truth = match &held.form {
            Form::Register(reg) if self.code.bank(*reg) == Bank::General => return *reg,
            _ if let Some(bits) = held.as_number() => return self.code.number(bits),
            Form::Flag(test) => {
                let set = Inst::tied(test.holds.set(), &[self.code.number(0).low(1)]);
                self.code.compute(
                    Bank::General,
                    1,
                    Inst { test: Some(test.inst.clone().into()), ..set },
                )
            }
            Form::Register(reg) if self.code.bank(*reg) == Bank::Mask => {
                let bits = self.code.compute(Bank::General, 4, Inst::new(Kmovd, &[reg.low(8)]));
                self.code.compute(
                    Bank::General,
                    4,
                    Inst::tied(And, &[bits.low(4), Operand::Number(1)]),
                )
            }
            _ => {
                let from = [self.vector(held).low(16)];
                let inst = Inst::new(if bytes == 8 { Vmovq } else { Vmovd }, &from);
                let bits = self.code.compute(Bank::General, bytes, inst);
                return self.extended(own, bits);
            }
        };
        self.code.compute(Bank::General, 8, Inst::tied(Neg, &[truth.low(8)]))
    }

    /// A general register whose lowest bytes hold a scalar, as that must be held.
    pub(super) fn extended(&mut self, own: Type, reg: Reg) -> Reg {
        if own.bytes() >= 4 {
            return reg;
        }
        let mnemonic = if own.dtype.is_signed() { Movsx } else { Movzx };
        self.code.compute(Bank::General, 4, Inst::new(mnemonic, &[reg.low(own.bytes())]))
    }

    /// An operand of an instruction on general registers.
    pub(super) fn number_or_general(&mut self, held: &Held) -> Operand {
        let bytes = held.own.bytes().max(4);
        let number = held.as_number().map(|own| if bytes == 4 { (own as i32).into() } else { own });
        match number.filter(|&own| i32::try_from(own).is_ok()) {
            Some(number) => Operand::Number(number),
            None => self.general(held).low(bytes),
        }
    }

    /// What one register can hold.
    pub(super) fn vector(&mut self, held: &Held) -> Reg {
        let (own, bytes) = (held.own, held.own.bytes());
        let inst = match &held.form {
            Form::Register(reg) if self.code.bank(*reg) == Bank::Vector => return *reg,
            Form::Register(reg) if self.code.bank(*reg) == Bank::Mask => {
                Inst::new(sized(own, [Vpmovm2b, Vpmovm2w, Vpmovm2d, Vpmovm2q]), &[reg.low(8)])
            }
            Form::Constant(data) if bytes >= 16 => {
                return self.code.constant(Bank::Vector, data.clone());
            }
            Form::Constant(data) => {
                return self.code.constant(Bank::Vector, data.repeat(16 / bytes).into());
            }
            Form::Register(_) | Form::Flag(_) => {
                let from = [self.general(held).low(bytes.max(4))];
                Inst::new(if bytes == 8 { Vmovq } else { Vmovd }, &from)
            }
            Form::Spread(scalar) => {
                let pair = if bytes > 16 { Vbroadcastsd } else { Vmovddup };
                let mnemonic = sized(own, [Vpbroadcastb, Vpbroadcastw, Vbroadcastss, pair]);
                Inst::new(mnemonic, &[self.vector(scalar).low(16)])
            }
            Form::Negated(value) => {
                let flipped = self.arithmetic(Arithmetic::Xor, value, &Held::float(own, -0.0));
                return self.vector(&flipped);
            }
            Form::Halves(halves) => {
                let [low, high] = [&halves[0], &halves[1]].map(|half| self.vector(half));
                let insert = match bytes {
                    64 => Vinsertf64x4,
                    32 if self.has_evex => Vinsertf32x4,
                    _ => Vinsertf128,
                };
                let unpack = [Vpunpcklbw, Vpunpcklwd, Vunpcklps, Vunpcklpd];
                match bytes {
                    ..=16 => {
                        Inst::new(unpack[bytes.ilog2() as usize - 1], &[low.low(16), high.low(16)])
                    }
                    _ => Inst::new(
                        insert,
                        &[low.low(bytes), high.low(bytes / 2), Operand::Number(1)],
                    ),
                }
            }
        };
        self.code.compute(Bank::Vector, bytes, inst)
    }

    /// An instruction on vector registers, each as wide as what it holds, and perhaps a number.
    pub(super) fn on_vectors(
        &mut self,
        mnemonic: Mnemonic,
        operands: &[&Held],
        number: Option<i64>,
    ) -> Inst {
        let mut inst = Inst::new(mnemonic, &[]);
        inst.operands.extend(operands.iter().map(|each| self.vector(each).low(each.own.bytes())));
        inst.operands.extend(number.map(Operand::Number));
        inst
    }

    pub(super) fn result(&mut self, own: Type, inst: Inst) -> Held {
        Held::in_register(own, self.code.compute(Bank::Vector, own.bytes(), inst))
    }

    /// The result of such an instruction.
    pub(super) fn apply(&mut self, own: Type, mnemonic: Mnemonic, operands: &[&Held]) -> Held {
        let inst = self.on_vectors(mnemonic, operands, None);
        self.result(own, inst)
    }

    pub(super) fn apply_with(
        &mut self,
        own: Type,
        mnemonic: Mnemonic,
        operands: &[&Held],
        number: i64,
    ) -> Held {
        let inst = self.on_vectors(mnemonic, operands, Some(number));
        self.result(own, inst)
    }

    /// What `operation` gives for each half, if no register holds the result or an operand.
    pub(super) fn in_halves<const N: usize>(
        &mut self,
        own: Type,
        operands: [&Held; N],
        operation: impl Fn(&mut Self, [&Held; N]) -> Held,
    ) -> Option<Held> {
        let widest = operands.iter().fold(own.bytes(), |most, each| most.max(each.own.bytes()));
        (widest > self.register_bytes).then(|| {
            let [low, high] = [0, 1].map(|n| {
                let halves = operands.map(|each| self.half(each, n));
                operation(self, halves.each_ref())
            });
            Held::joined(low, high)
        })
    }

    /// What `operation` gives for each lane, where no instruction takes them all.
    pub(super) fn by_lane<const N: usize>(
        &mut self,
        operands: [&Held; N],
        operation: impl Fn(&mut Self, [&Held; N]) -> Held,
    ) -> Held {
        let lane = |n: u32| {
            let scalars = operands.map(|each| self.extract(each, n, 1));
            operation(self, scalars.each_ref())
        };
        let lanes = Vec::from_iter((0..operands[0].own.count()).map(lane));
        self.build(&lanes)
    }

    /// The registers in which a loop or a branch hands these on, and the bytes used of each.
    pub(super) fn parts(&mut self, all: &[Held]) -> Vec<(Reg, usize)> {
        let mut parts = Vec::new();
        for held in all {
            let bytes = held.own.bytes();
            if bytes > self.register_bytes {
                let halves = [0, 1].map(|n| self.half(held, n));
                parts.extend(self.parts(&halves));
            } else if held.own.is_scalar() && !is_computed_float(held.own) {
                parts.push((self.general(held), bytes));
            } else {
                parts.push((self.vector(held), bytes));
            }
        }
        parts
    }

    /// Values like these, from such parts.
    pub(super) fn wholes(&self, like: &[Held], parts: &[Reg]) -> Vec<Held> {
        fn whole(own: Type, most: usize, parts: &mut std::slice::Iter<Reg>) -> Held {
            if own.bytes() <= most {
                return Held::in_register(own, *parts.next().expect("each has its parts"));
            }
            let half = own.with_lanes(own.count() / 2);
            Held::joined(whole(half, most, parts), whole(half, most, parts))
        }
        let parts = &mut parts.iter();
        like.iter().map(|each| whole(each.own, self.register_bytes, parts)).collect()
    }
}
