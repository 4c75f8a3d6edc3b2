//! Arithmetic on scalars and vectors.

use iced_x86::Mnemonic::{self, *};
use raddle_ir::{DType, Dot};

use super::super::code::{Address, Bank, Base, Inst, Operand};
use super::super::forms;
use super::Selector;
use super::held::{Form, Held, floating, is_computed_float, sized};
use crate::low::{Arithmetic, Comparison, Type};

/// Of constants, as an index has them.
fn folded(op: Arithmetic, a: i64, b: i64) -> Option<i64> {
    Some(match op {
        Arithmetic::Add => a.wrapping_add(b),
        Arithmetic::Sub => a.wrapping_sub(b),
        Arithmetic::Mul => a.wrapping_mul(b),
        Arithmetic::Greater => a.max(b),
        Arithmetic::Lesser => a.min(b),
        _ => return None,
    })
}

/// The reciprocal of a power of two, which multiplies to the same result.
fn exact_reciprocal(divisor: &Held) -> Option<Held> {
    let bits = divisor.as_number()?;
    let (value, fraction) = match divisor.own.dtype {
        DType::F32 => (f64::from(f32::from_bits(bits as u32)), bits << 41),
        _ => (f64::from_bits(bits as u64), bits << 12),
    };
    (fraction == 0 && (1e-30..1e30).contains(&value.abs()))
        .then(|| Held::float(divisor.own, 1.0 / value))
}

/// A float without its negation, and whether it had one.
fn unsigned(value: &Held) -> (&Held, bool) {
    if let Form::Negated(own) = &value.form { (own, true) } else { (value, false) }
}

impl Selector<'_, '_> {
    pub(super) fn negate(&mut self, value: &Held) -> Held {
        match unsigned(value) {
            (own, true) => own.clone(),
            _ if value.own.dtype.is_float() => {
                Held::new(value.own, Form::Negated(value.clone().into()))
            }
            _ => self.arithmetic(Arithmetic::Sub, &Held::number(value.own, 0), value),
        }
    }

    pub(super) fn arithmetic(&mut self, op: Arithmetic, a: &Held, b: &Held) -> Held {
        use Arithmetic::*;
        let own = a.own;
        if let Some(both) = self.in_halves(own, [a, b], |this, [a, b]| this.arithmetic(op, a, b)) {
            return both;
        }
        if !own.dtype.is_float() {
            match (op, a.as_number(), b.as_number()) {
                (_, Some(a), Some(b))
                    if own.dtype.is_signed()
                        && let Some(known) = folded(op, a, b) =>
                {
                    return Held::number(own, known);
                }
                (Add | Mul | And | Or | Xor, Some(_), None) => return self.arithmetic(op, b, a),
                (Add | Sub | Or | Xor | ShiftLeft | ShiftRight, _, Some(0)) | (Mul, _, Some(1)) => {
                    return a.clone();
                }
                (Xor, _, Some(-1)) if let Form::Flag(test) = &a.form => {
                    return Held::new(own, Form::Flag((**test).clone().opposite().into()));
                }
                _ if let Some(mask) = self.on_masks(op, a, b) => return mask,
                _ if self.are_general(&[a, b]) => return self.in_general_registers(op, a, b),
                _ => {}
            }
        }
        let mnemonic = match op {
            And => Vandps,
            Or => Vorps,
            Xor => Vxorps,
            _ if !is_computed_float(own) => return self.on_integer_lanes(op, a, b),
            Div if let Some(factor) = exact_reciprocal(b) => {
                return self.arithmetic(Mul, a, &factor);
            }
            Add => floating(own, [Vaddps, Vaddpd, Vaddss, Vaddsd]),
            Sub => floating(own, [Vsubps, Vsubpd, Vsubss, Vsubsd]),
            Mul => floating(own, [Vmulps, Vmulpd, Vmulss, Vmulsd]),
            Div => floating(own, [Vdivps, Vdivpd, Vdivss, Vdivsd]),
            Greater | Larger => floating(own, [Vmaxps, Vmaxpd, Vmaxss, Vmaxsd]),
            Lesser | Smaller => floating(own, [Vminps, Vminpd, Vminss, Vminsd]),
            ShiftLeft | ShiftRight | MulHigh => unreachable!("only integers have these"),
        };
        self.apply(own, mnemonic, &[a, b])
    }

    /// `a` where it is the greater, or the lesser.
    fn extreme(&mut self, op: Arithmetic, a: &Held, b: &Held) -> Held {
        let [low, high] = if op == Arithmetic::Greater { [b, a] } else { [a, b] };
        let is_chosen = self.compare(Comparison::Lt, low, high);
        self.select(&is_chosen, a, b)
    }

    fn in_general_registers(&mut self, op: Arithmetic, a: &Held, b: &Held) -> Held {
        let (own, bytes) = (a.own, a.own.bytes().max(4));
        match op {
            Arithmetic::Greater | Arithmetic::Lesser => return self.extreme(op, a, b),
            Arithmetic::Sub if let Some(number) = b.as_number() => {
                return self.with(Arithmetic::Add, a, number.wrapping_neg());
            }
            Arithmetic::Add
                if let Some((number, &(base, offset))) =
                    b.as_number().zip(a.reg().and_then(|reg| self.offsets.get(&reg))) =>
            {
                let base = Held::in_register(own, self.extended(own, base));
                return self.with(op, &base, offset.wrapping_add(number));
            }
            Arithmetic::Mul
                if let Some(factor @ 4..) = b.as_number().filter(|own| own.count_ones() == 1) =>
            {
                return self.with(Arithmetic::ShiftLeft, a, factor.ilog2().into());
            }
            Arithmetic::MulHigh if bytes < 8 => {
                let [a, b] = [a, b].map(|each| self.convert(each, DType::U64));
                let product = self.arithmetic(Arithmetic::Mul, &a, &b);
                let high = self.with(Arithmetic::ShiftRight, &product, 8 * own.bytes() as i64);
                return self.convert(&high, own.dtype);
            }
            _ => {}
        }
        let (first, second) = (self.general(a), self.number_or_general(b));
        let sum = |index, offset| {
            Inst::new(Lea, &[Address { base: Base::Reg(first), index, offset }.holding(0)])
        };
        let (operands, is_signed) = ([first.low(bytes), second], own.dtype.is_signed());
        let inst = match (op, second) {
            (Arithmetic::Add, Operand::Number(number)) => sum(None, number as i32),
            (Arithmetic::Add, _) => Inst::tied(Add, &operands),
            (Arithmetic::Sub, _) => Inst::tied(Sub, &operands),
            (Arithmetic::Mul, Operand::Number(factor @ (2 | 3 | 5 | 9))) => {
                sum(Some((first, factor as u8 - 1)), 0)
            }
            (Arithmetic::Mul, Operand::Number(_)) => Inst::new(Imul, &operands),
            (Arithmetic::Mul, _) => Inst::tied(Imul, &operands),
            (Arithmetic::And, _) => Inst::tied(And, &operands),
            (Arithmetic::Or, _) => Inst::tied(Or, &operands),
            (Arithmetic::Xor, _) => Inst::tied(Xor, &operands),
            (Arithmetic::ShiftLeft, Operand::Number(_)) => Inst::tied(Shl, &operands),
            (Arithmetic::ShiftLeft, _) => Inst::new(Shlx, &operands),
            (Arithmetic::ShiftRight, Operand::Number(_)) => {
                Inst::tied(if is_signed { Sar } else { Shr }, &operands)
            }
            (Arithmetic::ShiftRight, _) => {
                Inst::new(if is_signed { Sarx } else { Shrx }, &operands)
            }
            (Arithmetic::MulHigh, _) => Inst::new(Mul, &[operands[0], self.general(b).low(8)]),
            _ => unreachable!("only floating point has these"),
        };
        let reg = self.code.compute(Bank::General, bytes, inst);
        if let (Arithmetic::Add, Operand::Number(offset), 8) = (op, second, bytes) {
            self.offsets.insert(reg, (first, offset));
        }
        Held::in_register(own, self.extended(own, reg))
    }

    /// The same bits, as lanes of another type.
    fn viewed(&mut self, value: &Held, dtype: DType) -> Held {
        let own = Type::scalar(dtype).with_lanes((value.own.bytes() / dtype.bytes()) as u32);
        match value.form {
            Form::Constant(_) => Held { own, ..value.clone() },
            _ => Held::in_register(own, self.vector(value)),
        }
    }

    fn on_integer_lanes(&mut self, op: Arithmetic, a: &Held, b: &Held) -> Held {
        use Arithmetic::*;
        let (own, size, is_signed) = (a.own, a.own.dtype.bytes(), a.own.dtype.is_signed());
        let mnemonic = match op {
            Add => sized(own, [Vpaddb, Vpaddw, Vpaddd, Vpaddq]),
            Sub => sized(own, [Vpsubb, Vpsubw, Vpsubd, Vpsubq]),
            ShiftLeft | ShiftRight => return self.shift(op, a, b),
            Greater | Lesser if size == 8 && !self.has_evex => return self.extreme(op, a, b),
            Greater if is_signed => sized(own, [Vpmaxsb, Vpmaxsw, Vpmaxsd, Vpmaxsq]),
            Greater => sized(own, [Vpmaxub, Vpmaxuw, Vpmaxud, Vpmaxuq]),
            Lesser if is_signed => sized(own, [Vpminsb, Vpminsw, Vpminsd, Vpminsq]),
            Lesser => sized(own, [Vpminub, Vpminuw, Vpminud, Vpminuq]),
            MulHigh if own.is_scalar() => return self.in_general_registers(op, a, b),
            MulHigh if size == 2 => Vpmulhuw,
            MulHigh if size == 8 => return self.long_product(a, b, true),
            Mul if size == 8 && !self.has_evex => return self.long_product(a, b, false),
            Mul if size > 1 => sized(own, [Vpmullw, Vpmullw, Vpmulld, Vpmullq]),
            Mul | MulHigh => return self.paired_product(a, b, op == MulHigh),
            _ => unreachable!("only floating point has these"),
        };
        self.apply(own, mnemonic, &[a, b])
    }

    /// Half of each product of bytes or words, by way of lanes that hold two of them.
    fn paired_product(&mut self, a: &Held, b: &Held, is_high: bool) -> Held {
        let (own, bits) = (a.own, 8 * a.own.dtype.bytes() as i64);
        let (pair, low) = (if bits == 8 { DType::U16 } else { DType::U64 }, (1 << bits) - 1);
        let [a, b] = [a, b].map(|each| self.viewed(each, pair));
        let [even, odd] =
            [(Arithmetic::And, low), (Arithmetic::ShiftRight, bits)].map(|(op, by)| {
                let [a, b] = [&a, &b].map(|each| match (op, bits == 8 && is_high) {
                    (Arithmetic::And, false) => each.clone(),
                    _ => self.with(op, each, by),
                });
                self.apply(a.own, if bits == 8 { Vpmullw } else { Vpmuludq }, &[&a, &b])
            });
        let [even, odd] = match is_high {
            true => [
                self.with(Arithmetic::ShiftRight, &even, bits),
                self.with(Arithmetic::And, &odd, !low),
            ],
            false => [
                self.with(Arithmetic::And, &even, low),
                self.with(Arithmetic::ShiftLeft, &odd, bits),
            ],
        };
        let both = self.arithmetic(Arithmetic::Or, &even, &odd);
        self.viewed(&both, own.dtype)
    }

    /// Half of each product of 64 bits, from those of 32.
    fn long_product(&mut self, a: &Held, b: &Held, is_high: bool) -> Held {
        let (dtype, own) = (a.own.dtype, a.own.unsigned());
        let upper = |this: &mut Self, value: &Held| this.apply_with(own, Vpsrlq, &[value], 32);
        let add = |this: &mut Self, a: &Held, b: &Held| this.apply(own, Vpaddq, &[a, b]);
        let [a1, b1] = [a, b].map(|each| upper(self, each));
        let [lowest, first, second, highest] =
            [[a, b], [&a1, b], [a, &b1], [&a1, &b1]].map(|pair| self.apply(own, Vpmuludq, &pair));
        let total = if is_high {
            let carry = upper(self, &lowest);
            let first = add(self, &first, &carry);
            let rest = self.with(Arithmetic::And, &first, 0xffff_ffff);
            let second = add(self, &second, &rest);
            [first, second].iter().fold(highest, |total, middle| {
                let carry = upper(self, middle);
                add(self, &total, &carry)
            })
        } else {
            let middle = add(self, &first, &second);
            let middle = self.apply_with(own, Vpsllq, &[&middle], 32);
            add(self, &lowest, &middle)
        };
        self.viewed(&total, dtype)
    }

    fn shift(&mut self, op: Arithmetic, value: &Held, count: &Held) -> Held {
        let (own, size, known) = (value.own, value.own.dtype.bytes(), count.as_number());
        let is_left = op == Arithmetic::ShiftLeft;
        let keeps_sign = !is_left && own.dtype.is_signed();
        if size < 4 && known.is_none() && (size == 1 || !matches!(count.form, Form::Spread(_))) {
            let wider = [[DType::U16, DType::I16], [DType::U32, DType::I32]][size - 1];
            let [a, b] =
                [value, count].map(|each| self.convert(each, wider[usize::from(keeps_sign)]));
            let shifted = self.arithmetic(op, &a, &b);
            return self.convert(&shifted, own.dtype);
        }
        if keeps_sign && (size == 1 || size == 8 && !self.has_evex) {
            // The sign is extended from where the shift leaves it.
            let (bits, lowest) = (own.unsigned(), own.dtype.lowest().as_i64());
            let value = self.viewed(value, bits.dtype);
            let sign = match known {
                Some(count) => Held::number(bits, (lowest >> count).wrapping_neg()),
                None => self.shift(op, &Held::number(bits, lowest), count),
            };
            let shifted = self.shift(op, &value, count);
            let flipped = self.arithmetic(Arithmetic::Xor, &shifted, &sign);
            let extended = self.arithmetic(Arithmetic::Sub, &flipped, &sign);
            return self.viewed(&extended, own.dtype);
        }
        let [by_one, by_each] = match (is_left, keeps_sign) {
            (true, _) => [[Vpsllw, Vpsllw, Vpslld, Vpsllq], [Vpsllw, Vpsllw, Vpsllvd, Vpsllvq]],
            (_, true) => [[Vpsraw, Vpsraw, Vpsrad, Vpsraq], [Vpsraw, Vpsraw, Vpsravd, Vpsravq]],
            _ => [[Vpsrlw, Vpsrlw, Vpsrld, Vpsrlq], [Vpsrlw, Vpsrlw, Vpsrlvd, Vpsrlvq]],
        };
        match (known, &count.form) {
            (Some(count), _) => {
                let shifted = self.apply_with(own, sized(own, by_one), &[value], count);
                let kept = if is_left { 0xff << count } else { 0xff >> count };
                if size == 1 { self.with(Arithmetic::And, &shifted, kept) } else { shifted }
            }
            (_, Form::Spread(count)) if size == 2 => {
                let count = self.convert(count, DType::U64);
                self.apply(own, sized(own, by_one), &[value, &count])
            }
            _ => self.apply(own, sized(own, by_each), &[value, count]),
        }
    }

    pub(super) fn multiply_add(&mut self, a: &Held, b: &Held, c: &Held) -> Held {
        let by_halves = |this: &mut Self, [a, b, c]: [&Held; 3]| this.multiply_add(a, b, c);
        self.in_halves(a.own, [a, b, c], by_halves).unwrap_or_else(|| {
            let (own, [a, b, c]) = (a.own, [a, b, c].map(unsigned));
            let mnemonic =
                forms::fused([a.1 != b.1, c.1], own.is_scalar(), own.dtype == DType::F32);
            self.accumulate(mnemonic, c.0, a.0, b.0)
        })
    }

    fn accumulate(&mut self, mnemonic: Mnemonic, sum: &Held, a: &Held, b: &Held) -> Held {
        let inst = self.on_vectors(mnemonic, &[sum, a, b], None);
        self.result(sum.own, Inst { is_tied: true, ..inst })
    }

    pub(super) fn dot(&mut self, dot: Dot, a: &Held, b: &Held, sum: &Held) -> Held {
        let (own, by_halves) =
            (a.own, |this: &mut Self, [a, b, c]: [&Held; 3]| this.dot(dot, a, b, c));
        let terms = match dot {
            _ if let Some(both) = self.in_halves(own, [a, b, sum], by_halves) => return both,
            Dot::I16 if self.has_vnni => return self.accumulate(Vpdpwssd, sum, a, b),
            Dot::U8I7 | Dot::U8I8 if self.has_vnni => return self.accumulate(Vpdpbusd, sum, a, b),
            Dot::I16 => self.apply(own, Vpmaddwd, &[a, b]),
            // It saturates at 16 bits, which is why the signed integers have only 7.
            Dot::U8I7 => {
                let pairs = self.apply(own, Vpmaddubsw, &[a, b]);
                self.apply(own, Vpmaddwd, &[&pairs, &Held::number(own, 0x0001_0001)])
            }
            Dot::U8I8 | Dot::I8 => {
                return [8, 0].into_iter().fold(sum.clone(), |sum, shift| {
                    let [a, b] = [(a, dot == Dot::I8), (b, true)].map(|(bytes, is_signed)| {
                        let upper = self.apply_with(own, Vpsllw, &[bytes], shift);
                        self.apply_with(own, if is_signed { Vpsraw } else { Vpsrlw }, &[&upper], 8)
                    });
                    self.dot(Dot::I16, &a, &b, &sum)
                });
            }
        };
        self.apply(own, Vpaddd, &[sum, &terms])
    }

    pub(super) fn square_root(&mut self, value: &Held) -> Held {
        let (own, twice) = (value.own, [value, value]);
        self.in_halves(own, [value], |this, [half]| this.square_root(half)).unwrap_or_else(|| {
            let operands = &twice[usize::from(!own.is_scalar())..];
            self.apply(own, floating(own, [Vsqrtps, Vsqrtpd, Vsqrtss, Vsqrtsd]), operands)
        })
    }

    /// Of 64 bits, by a divisor that cannot make it fail.
    pub(super) fn division(
        &mut self,
        how: Mnemonic,
        is_quotient: bool,
        a: &Held,
        b: &Held,
    ) -> Held {
        let which = Operand::Number(is_quotient.into());
        let inst = Inst::new(how, &[self.general(a).low(8), self.general(b).low(8), which]);
        Held::in_register(a.own, self.code.compute(Bank::General, 8, inst))
    }

    /// Of scalar integers. Both results are 0 for a divisor of 0, and the quotient wraps.
    pub(super) fn divide(&mut self, is_quotient: bool, a: &Held, b: &Held) -> Held {
        let (dtype, is_signed) = (a.own.dtype, a.own.dtype.is_signed());
        let [a, b] =
            [a, b].map(|each| self.convert(each, if is_signed { DType::I64 } else { DType::U64 }));
        let moved = self.with(Arithmetic::Add, &b, is_signed.into());
        let moved = self.convert(&moved, DType::U64);
        let is_awkward =
            self.compare(Comparison::Le, &moved, &Held::number(moved.own, is_signed.into()));
        let divisor = self.select(&is_awkward, &Held::number(b.own, 1), &b);
        let mut result =
            self.division(if is_signed { Idiv } else { Div }, is_quotient, &a, &divisor);
        if is_quotient {
            let product = self.arithmetic(Arithmetic::Mul, &a, &b);
            result = self.select(&is_awkward, &product, &result);
        }
        self.convert(&result, dtype)
    }
}
