//! Casts, and the ways between the types that are stored and those that are computed.

use raddle_ir::{DType, UnaryOp};

use super::formula::Formula;
use super::writer::Writer;
use crate::low::{Arithmetic, Comparison, Op, Value};

/// The type in which values of `dtype` are computed. A vector of truths may have any width.
pub fn held_as(dtype: DType) -> DType {
    match dtype {
        DType::Bool => DType::I32,
        DType::F16 | DType::BF16 => DType::F32,
        other => other,
    }
}

/// An `f32` that rounds to the same `f16` or `bf16`: of the two nearest, the odd one.
fn rounded_to_odd(x: Formula) -> Formula {
    let single = x.to(DType::F32);
    let (bits, back) = (single.bits(), single.to(DType::F64).abs());
    let truncated = x.abs().below(back).pick(bits - 1.0, bits);
    back.equals(x.abs()).pick(bits, truncated | 1.0).read_as(DType::F32)
}

fn to_bf16(x: Formula) -> Formula {
    let bits = x.bits();
    let nearest = (bits + ((bits >> 16.0) & 1.0) + 32767.0) >> 16.0;
    x.equals(x).pick(nearest, (bits >> 16.0) | 64.0).to(DType::U16).read_as(DType::BF16)
}

impl Writer<'_> {
    pub fn convert(&mut self, value: Value, dtype: DType) -> Value {
        use DType::{BF16, F16, F32, F64, I32, U16, U32};
        let own = self.type_of(value);
        let half = self.halves.get(&value).filter(|&&half| self.type_of(half).dtype == dtype);
        let converted = match (own.dtype, dtype) {
            (from, to) if from == to => return value,
            _ if let Some(&half) = half => return half,
            (BF16, _) => {
                self.formula([value], |[x]| (x.read_as(U16).to(U32) << 16.0).read_as(F32).to(dtype))
            }
            (F32, BF16) if self.is_for_gpu => {
                self.emit(own.of(BF16), Op::Call("raddle_to_bf16".into(), vec![value]))
            }
            (F32, BF16) => self.formula([value], |[x]| to_bf16(x)),
            (F64, F16) if !self.is_for_gpu => {
                self.formula([value], |[x]| rounded_to_odd(x).to(F16))
            }
            (_, BF16) => self.formula([value], |[x]| to_bf16(rounded_to_odd(x.to(F64)))),
            (from, F32 | F64) if from.is_integer() && from.bytes() < 4 && !own.is_scalar() => {
                self.formula([value], |[x]| x.to(I32).to(dtype))
            }
            // The prelude narrows by at most four times.
            (from, to) if from.bytes() == 8 && to.bytes() == 1 && !own.is_scalar() => {
                self.formula([value], |[x]| x.to(U32).to(dtype))
            }
            _ => self.emit(own.of(dtype), Op::Convert(value)),
        };
        self.halves.extend((own.dtype.is_half() && dtype.is_float()).then_some((converted, value)));
        converted
    }

    pub fn reinterpret(&mut self, value: Value, dtype: DType) -> Value {
        self.emit(self.type_of(value).of(dtype), Op::Reinterpret(value))
    }

    pub fn after_load(&mut self, stored: Value) -> Value {
        match self.type_of(stored).dtype {
            DType::Bool => {
                let wide = self.convert(stored, DType::I32);
                self.cast(DType::I32, DType::Bool, wide)
            }
            dtype => self.convert(stored, held_as(dtype)),
        }
    }

    pub fn before_store(&mut self, held: Value, dtype: DType) -> Value {
        let value = if dtype == DType::Bool { self.cast(dtype, DType::I32, held) } else { held };
        self.convert(value, dtype)
    }

    pub fn cast(&mut self, from: DType, to: DType, mut value: Value) -> Value {
        if from == DType::Bool {
            value = self.emit(self.type_of(value), Op::Negate(value));
        }
        if to == DType::Bool {
            let zero = self.number(value, 0.0);
            return self.test(Comparison::Ne, value, zero);
        }
        if from.is_float() && to.is_integer() {
            value = self.truncated(value, to);
        }
        let converted = self.convert(value, to);
        self.convert(converted, held_as(to))
    }

    /// As [`DType::truncation`] says. C leaves it open, and machines and compilers differ.
    fn truncated(&mut self, x: Value, to: DType) -> Value {
        let (dtype, signed) = (self.type_of(x).dtype, to.truncation());
        let [lowest, limit] =
            [1.0, -1.0].map(|sign| self.number(x, sign * signed.lowest().as_f64()));
        let convert = |this: &mut Self, x| {
            let size = this.unary(UnaryOp::Abs, dtype, x);
            let fits = this.test(Comparison::Lt, size, limit);
            let safe = this.select(fits, x, lowest);
            this.convert(safe, signed)
        };
        let low = convert(self, x);
        if to != DType::U64 {
            return low;
        }
        let excess = self.arithmetic(Arithmetic::Sub, x, limit);
        let (excess, top) =
            (convert(self, excess), self.constant(self.type_of(low), signed.lowest()));
        let high = self.arithmetic(Arithmetic::Xor, excess, top);
        let is_high = self.test(Comparison::Le, limit, x);
        self.select(is_high, high, low)
    }
}
