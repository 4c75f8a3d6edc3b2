//! Conversions between types.

use iced_x86::Mnemonic::{self, *};
use raddle_ir::DType::{self, F16, F32, F64, I16, I32, I64, U8, U32, U64};

use super::super::code::{Bank, Inst};
use super::Selector;
use super::held::{Form, Held, floating};
use crate::low::{Arithmetic, Comparison, Type};

/// Of six for the pairs of sizes of integers, the one for a narrow and a wide type.
fn between(narrow: DType, wide: DType, choices: [Mnemonic; 6]) -> Mnemonic {
    let pairs = [(1, 2), (1, 4), (1, 8), (2, 4), (2, 8), (4, 8)];
    choices[pairs.iter().position(|&own| own == (narrow.bytes(), wide.bytes())).expect("it widens")]
}

impl Selector<'_, '_> {
    pub(super) fn reinterpret(&mut self, value: &Held, own: Type) -> Held {
        let by_halves = |this: &mut Self, [half]: [&Held; 1]| {
            this.reinterpret(half, own.with_lanes(own.count() / 2))
        };
        let is_plain = |own: Type| own.is_scalar() && own.dtype.is_integer();
        match &value.form {
            _ if own == value.own => value.clone(),
            Form::Constant(_) => Held { own, ..value.clone() },
            Form::Spread(scalar) if own.lanes == value.own.lanes => {
                self.reinterpret(scalar, own.element()).spread(own.count())
            }
            _ if let Some(both) = self.in_halves(own, [value], by_halves) => both,
            Form::Register(reg) if self.is_in(Bank::General, value) && own.is_scalar() => {
                Held::in_register(own, self.extended(own, *reg))
            }
            Form::Flag(_) if is_plain(own) => self.convert(value, own.dtype),
            _ => Held::in_register(own, self.vector(value)),
        }
    }

    pub(super) fn convert(&mut self, value: &Held, to: DType) -> Held {
        let (from, own) = (value.own.dtype, value.own.of(to));
        let is_truth = matches!(value.form, Form::Flag(_)) || self.is_in(Bank::Mask, value);
        let are_integers = !from.is_float() && !to.is_float();
        match &value.form {
            _ if from == to => return value.clone(),
            Form::Spread(scalar) => return self.convert(scalar, to).spread(own.count()),
            _ if are_integers && let Some(lanes) = value.numbers() => {
                return Held::of_bits(own, lanes);
            }
            _ => {}
        }
        if let Some(both) = self.in_halves(own, [value], |this, [half]| this.convert(half, to)) {
            return both;
        }
        let by_way_of = |this: &mut Self, dtype| {
            let step = this.convert(value, dtype);
            this.convert(&step, to)
        };
        let is_scalar = own.is_scalar();
        match (from, to) {
            _ if is_truth && to.is_signed() => Held { own, ..value.clone() },
            _ if are_integers => self.resize(value, own),
            (F16, F32) => self.apply(own, Vcvtph2ps, &[value]),
            (F32, F16) => self.apply_with(own, Vcvtps2ph, &[value], 4),
            // Lowering rounds an `f64` first, and an integer that an `f32` rounds is too large.
            (F16, _) | (_, F16) => by_way_of(self, F32),
            (F32, F64) if is_scalar => self.apply(own, Vcvtss2sd, &[value, value]),
            (F64, F32) if is_scalar => self.apply(own, Vcvtsd2ss, &[value, value]),
            (F32, F64) => self.apply(own, Vcvtps2pd, &[value]),
            (F64, F32) => self.apply(own, Vcvtpd2ps, &[value]),
            (F32, I32) => self.apply(own, Vcvttps2dq, &[value]),
            (F64, I32) => self.apply(own, Vcvttpd2dq, &[value]),
            (F32 | F64, I64) if is_scalar => {
                let inst = self.on_vectors(
                    if from == F32 { Vcvttss2si } else { Vcvttsd2si },
                    &[value],
                    None,
                );
                Held::in_register(own, self.code.compute(Bank::General, 8, inst))
            }
            (F32, I64) if self.has_evex => self.apply(own, Vcvttps2qq, &[value]),
            (F64, I64) if self.has_evex => self.apply(own, Vcvttpd2qq, &[value]),
            (F32 | F64, _) if to != I64 => by_way_of(self, to.truncation()),
            _ if from.bytes() < 4 => by_way_of(self, I32),
            (I32 | I64, _) if is_scalar && (from == I64 || self.are_general(&[value])) => {
                let zero = self.vector(&Held::number(own, 0)).low(16);
                let operands = [zero, self.general(value).low(from.bytes())];
                self.result(
                    own,
                    Inst::new(if to == F32 { Vcvtsi2ss } else { Vcvtsi2sd }, &operands),
                )
            }
            (I32, F32) => self.apply(own, Vcvtdq2ps, &[value]),
            (I32, F64) => self.apply(own, Vcvtdq2pd, &[value]),
            (U32, _) if is_scalar => by_way_of(self, I64),
            (U32, F32) if self.has_evex => self.apply(own, Vcvtudq2ps, &[value]),
            (U32, F64) if self.has_evex => self.apply(own, Vcvtudq2pd, &[value]),
            (I64, F32) if self.has_evex => self.apply(own, Vcvtqq2ps, &[value]),
            (I64, F64) if self.has_evex => self.apply(own, Vcvtqq2pd, &[value]),
            (U64, F32) if self.has_evex => self.apply(own, Vcvtuqq2ps, &[value]),
            (U64, F64) if self.has_evex => self.apply(own, Vcvtuqq2pd, &[value]),
            (U32, _) => {
                let parts = [(Arithmetic::ShiftRight, 16), (Arithmetic::And, 0xffff)];
                let [high, low] = parts.map(|(op, number)| {
                    let part = self.with(op, value, number);
                    let part = self.convert(&part, I32);
                    self.convert(&part, to)
                });
                self.multiply_add(&high, &Held::float(own, 65536.0), &low)
            }
            (U64, _) if is_scalar => self.unsigned_to_float(value, to),
            _ => self.by_lane([value], |this, [lane]| this.convert(lane, to)),
        }
    }

    /// A large one is halved first. Its lowest bit is kept, since that may decide the rounding.
    fn unsigned_to_float(&mut self, value: &Held, to: DType) -> Held {
        let [half, odd] =
            [Arithmetic::ShiftRight, Arithmetic::And].map(|op| self.with(op, value, 1));
        let half = self.arithmetic(Arithmetic::Or, &half, &odd);
        let [signed, half] = [value, &half].map(|each| self.convert(each, I64));
        let is_large = self.compare(Comparison::Lt, &signed, &Held::number(signed.own, 0));
        let [small, half] = [&signed, &half].map(|each| self.convert(each, to));
        let large = self.arithmetic(Arithmetic::Add, &half, &half);
        self.select(&is_large, &large, &small)
    }

    /// Between integers.
    fn resize(&mut self, value: &Held, own: Type) -> Held {
        let (from, to) = (value.own.dtype, own.dtype);
        if own.is_scalar() && (self.are_general(&[value]) || to.bytes() < 4) {
            let reg = self.general(value);
            let reg = match from.is_signed() {
                _ if to.bytes() < 8 || from.bytes() == 8 => self.extended(own, reg),
                true => self.code.compute(Bank::General, 8, Inst::new(Movsxd, &[reg.low(4)])),
                false if from.bytes() < 4 => reg,
                false => self.code.compute(Bank::General, 4, Inst::new(Mov, &[reg.low(4)])),
            };
            return Held::in_register(own, reg);
        }
        if from.bytes() < to.bytes() {
            let signed = [Vpmovsxbw, Vpmovsxbd, Vpmovsxbq, Vpmovsxwd, Vpmovsxwq, Vpmovsxdq];
            let unsigned = [Vpmovzxbw, Vpmovzxbd, Vpmovzxbq, Vpmovzxwd, Vpmovzxwq, Vpmovzxdq];
            let mnemonic = between(from, to, if from.is_signed() { signed } else { unsigned });
            return self.apply(own, mnemonic, &[value]);
        }
        if from.bytes() == to.bytes() || own.is_scalar() {
            return Held::in_register(own, self.vector(value));
        }
        if self.has_evex {
            let narrowing = [Vpmovwb, Vpmovdb, Vpmovqb, Vpmovdw, Vpmovqw, Vpmovqd];
            return self.apply(own, between(to, from, narrowing), &[value]);
        }
        // Each block gathers its lanes' low bytes at its start, and the blocks are then joined.
        let [old, new, bytes] =
            [from.bytes(), to.bytes(), value.own.bytes().max(16)].map(|n| n as i64);
        let picks = (0..bytes).map(|n| (n % 16 / new * old + n % new) % 16);
        let picks = Held::of_bits(Type::scalar(U8).with_lanes(bytes as u32), picks);
        let gathered = self.apply(picks.own, Vpshufb, &[value, &picks]);
        if bytes == 16 {
            return Held { own, ..gathered };
        }
        let half = own.with_lanes(own.count() / 2);
        let [low, high] = [0, 1].map(|n| Held { own: half, ..self.half(&gathered, n) });
        Held::joined(low, high)
    }

    /// Eight `i32` that the narrower type holds.
    pub(super) fn pack(&mut self, value: &Held, to: DType) -> Held {
        if self.has_evex {
            return self.convert(value, to);
        }
        let [low, high] = [0, 1].map(|n| self.half(value, n));
        let words = self.apply(value.own.of(I16), Vpackssdw, &[&low, &high]);
        match to {
            I16 => words,
            U8 => self.apply(value.own.of(to), Vpackuswb, &[&words, &words]),
            _ => self.apply(value.own.of(to), Vpacksswb, &[&words, &words]),
        }
    }

    pub(super) fn nearest(&mut self, value: &Held) -> Held {
        self.in_halves(value.own, [value], |this, [half]| this.nearest(half))
            .unwrap_or_else(|| self.apply(value.own.of(I32), Vcvtps2dq, &[value]))
    }

    /// A scalar, by the library's name for the rounding.
    pub(super) fn rounded(&mut self, name: &str, value: &Held) -> Held {
        let mode = ["rint", "floor", "ceil"].iter().position(|own| *own == name);
        let mode = mode.unwrap_or_else(|| panic!("lowering left a call of `{name}`"));
        let choices = match self.has_evex {
            true => [Vrndscaleps, Vrndscalepd, Vrndscaless, Vrndscalesd],
            false => [Vroundps, Vroundpd, Vroundss, Vroundsd],
        };
        self.apply_with(value.own, floating(value.own, choices), &[value, value], 8 | mode as i64)
    }
}
