//! Comparisons, and the choices that they make.

use iced_x86::Mnemonic::{self, *};
use raddle_ir::DType;

use super::super::code::{Bank, Flag, Inst, Operand, Reg, Test};
use super::Selector;
use super::held::{Form, Held, floating, is_computed_float, sized};
use crate::low::{Arithmetic, Comparison, Mask, Type};

impl Selector<'_, '_> {
    /// Of scalar integers.
    pub(super) fn test(&mut self, op: Comparison, a: &Held, b: &Held) -> Test {
        use Flag::*;
        let [direct, mirrored] = match (op, a.own.dtype.is_signed()) {
            (Comparison::Eq, _) => [Equal; 2],
            (Comparison::Ne, _) => [NotEqual; 2],
            (Comparison::Lt, true) => [Less, Greater],
            (Comparison::Le, true) => [NotGreater, NotLess],
            (Comparison::Lt, false) => [Below, Above],
            (Comparison::Le, false) => [NotAbove, NotBelow],
        };
        let (a, b, holds) = if a.as_number().is_some() { (b, a, mirrored) } else { (a, b, direct) };
        let operands = [self.general(a).low(a.own.bytes().max(4)), self.number_or_general(b)];
        Test { inst: Inst::new(Cmp, &operands), holds }
    }

    /// Whether a scalar truth holds.
    pub(super) fn flag(&mut self, truth: &Held) -> Test {
        match &truth.form {
            Form::Flag(test) => Test::clone(test),
            _ => self.test(Comparison::Ne, truth, &Held::number(truth.own, 0)),
        }
    }

    /// Whether any of these truths, of 4 or 8 bytes, holds.
    pub(super) fn any(&mut self, truths: &Held) -> Test {
        let own = truths.own;
        if own.bytes() > self.register_bytes {
            let [low, high] = [0, 1].map(|n| self.half(truths, n));
            let either = self.arithmetic(Arithmetic::Or, &low, &high);
            return self.any(&either);
        }
        let inst = match self.has_evex {
            _ if own.is_scalar() => return self.flag(truths),
            true => Inst::new(Kmovd, &[self.mask(truths).low(8)]),
            false if own.dtype.bytes() == 8 => self.on_vectors(Vmovmskpd, &[truths], None),
            false => self.on_vectors(Vmovmskps, &[truths], None),
        };
        let bits = self.code.compute(Bank::General, 4, inst).low(4);
        let lanes = Operand::Number(Mask::first(own.count()).0.into());
        Test { inst: Inst::new(Mnemonic::Test, &[bits, lanes]), holds: Flag::NotEqual }
    }

    /// Truths in one of AVX-512's mask registers.
    pub(super) fn mask(&mut self, truths: &Held) -> Reg {
        let inst = match &truths.form {
            Form::Register(reg) if self.is_in(Bank::Mask, truths) => return *reg,
            _ if let Some(lanes) = truths.numbers() => {
                let bits: u64 = (0..).zip(lanes).map(|(n, lane)| u64::from(lane != 0) << n).sum();
                return self.code.constant(Bank::Mask, bits.to_le_bytes().into());
            }
            Form::Spread(truth) => Inst::new(Kmovd, &[self.general(truth).low(4)]),
            _ if self.are_general(&[truths]) => Inst::new(Kmovd, &[self.general(truths).low(4)]),
            _ => {
                let mnemonic = sized(truths.own, [Vpmovb2m, Vpmovw2m, Vpmovd2m, Vpmovq2m]);
                self.on_vectors(mnemonic, &[truths], None)
            }
        };
        self.code.compute(Bank::Mask, 8, inst)
    }

    /// The same as bits of integers would give, if both are truths and one is a mask.
    pub(super) fn on_masks(&mut self, op: Arithmetic, a: &Held, b: &Held) -> Option<Held> {
        let mnemonic = match op {
            Arithmetic::And => Kandd,
            Arithmetic::Or => Kord,
            Arithmetic::Xor => Kxord,
            _ => return None,
        };
        let is_truth = |own: &Held| match &own.form {
            Form::Spread(scalar) => matches!(scalar.form, Form::Flag(_)),
            _ if let Some(mut lanes) = own.numbers() => lanes.all(|lane| matches!(lane, 0 | -1)),
            _ => self.is_in(Bank::Mask, own),
        };
        let is_any = self.is_in(Bank::Mask, a) || self.is_in(Bank::Mask, b);
        (is_any && is_truth(a) && is_truth(b)).then(|| {
            let inst = Inst::new(mnemonic, &[a, b].map(|own| self.mask(own).low(8)));
            Held::in_register(a.own, self.code.compute(Bank::Mask, 8, inst))
        })
    }

    pub(super) fn compare(&mut self, op: Comparison, a: &Held, b: &Held) -> Held {
        let (own, truths) = (a.own, a.own.bits());
        if let Some(both) = self.in_halves(own, [a, b], |this, [a, b]| this.compare(op, a, b)) {
            return both;
        }
        let is_float = is_computed_float(own);
        if !is_float && self.are_general(&[a, b]) {
            return Held::new(truths, Form::Flag(self.test(op, a, b).into()));
        }
        if is_float || self.has_evex {
            let mnemonic = match own.dtype.is_signed() {
                _ if is_float => floating(own, [Vcmpps, Vcmppd, Vcmpss, Vcmpsd]),
                true => sized(own, [Vpcmpb, Vpcmpw, Vpcmpd, Vpcmpq]),
                false => sized(own, [Vpcmpub, Vpcmpuw, Vpcmpud, Vpcmpuq]),
            };
            let inst = self.on_vectors(mnemonic, &[a, b], Some([0, 4, 1, 2][op as usize]));
            let bank = if self.has_evex { Bank::Mask } else { Bank::Vector };
            return Held::in_register(truths, self.code.compute(bank, own.bytes(), inst));
        }
        let opposite = match op {
            Comparison::Eq => {
                let mnemonic = sized(own, [Vpcmpeqb, Vpcmpeqw, Vpcmpeqd, Vpcmpeqq]);
                return self.apply(truths, mnemonic, &[a, b]);
            }
            Comparison::Lt => {
                let lowest = truths.dtype.lowest().as_i64();
                let [a, b] = [a, b].map(|each| match own.dtype.is_signed() {
                    true => each.clone(),
                    false => self.with(Arithmetic::Xor, each, lowest),
                });
                let mnemonic = sized(own, [Vpcmpgtb, Vpcmpgtw, Vpcmpgtd, Vpcmpgtq]);
                return self.apply(truths, mnemonic, &[&b, &a]);
            }
            Comparison::Ne => self.compare(Comparison::Eq, a, b),
            Comparison::Le => self.compare(Comparison::Lt, b, a),
        };
        self.with(Arithmetic::Xor, &opposite, -1)
    }

    pub(super) fn select(&mut self, test: &Held, a: &Held, b: &Held) -> Held {
        let own = a.own;
        if let Some(number) = test.as_number() {
            return if number != 0 { a.clone() } else { b.clone() };
        }
        let by_halves = |this: &mut Self, [test, a, b]: [&Held; 3]| this.select(test, a, b);
        if let Some(both) = self.in_halves(own, [test, a, b], by_halves) {
            return both;
        }
        if !is_computed_float(own) && self.are_general(&[a, b]) {
            let (test, bytes) = (self.flag(test), own.bytes().max(4));
            let sides = [b, a].map(|side| self.general(side).low(bytes));
            let inst = Inst::tied(test.holds.conditional_move(), &sides);
            let inst = Inst { test: Some(test.inst.into()), ..inst };
            return Held::in_register(own, self.code.compute(Bank::General, bytes, inst));
        }
        let test = self.convert(test, own.bits().dtype);
        let test = if test.own.is_scalar() { test.spread(own.count()) } else { test };
        if self.has_evex {
            let mnemonic = sized(own, [Vpblendmb, Vpblendmw, Vblendmps, Vblendmpd]);
            let inst =
                Inst { mask: Some(self.mask(&test)), ..self.on_vectors(mnemonic, &[b, a], None) };
            return self.result(own, inst);
        }
        let words = Type::scalar(DType::I32).with_lanes(own.bytes() as u32 / 4);
        let known = (own.dtype.bytes() >= 4).then(|| Held { own: words, ..test.clone() });
        if let Some(lanes) = known.as_ref().and_then(Held::numbers) {
            let bits = (0..).zip(lanes).map(|(n, lane)| i64::from(lane != 0) << n).sum();
            self.apply_with(own, Vblendps, &[b, a], bits)
        } else if b.as_number() == Some(0) {
            self.apply(own, Vandps, &[&test, a])
        } else if a.as_number() == Some(0) {
            self.apply(own, Vandnps, &[&test, b])
        } else {
            self.apply(
                own,
                sized(own, [Vpblendvb, Vpblendvb, Vblendvps, Vblendvpd]),
                &[b, a, &test],
            )
        }
    }
}
