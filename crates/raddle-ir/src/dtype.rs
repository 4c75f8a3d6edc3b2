//! Element types and single values.

use std::fmt;
use std::hash::{Hash, Hasher};

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    pub const ALL: [DType; 13] = {
        use DType::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64]
    };

    pub fn name(self) -> &'static str {
        ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"]
            [self as usize]
    }

    pub fn named(name: &str) -> Option<DType> {
        DType::ALL.into_iter().find(|own| own.name() == name)
    }

    pub fn bytes(self) -> usize {
        use DType::*;
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        self.is_half() || matches!(self, DType::F32 | DType::F64)
    }

    /// Whether it is floating point that is only stored, and is computed as `f32`.
    pub fn is_half(self) -> bool {
        matches!(self, DType::F16 | DType::BF16)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, DType::I8 | DType::I16 | DType::I32 | DType::I64)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != DType::Bool
    }

    /// The letter that NumPy has for it. NumPy saves a `bfloat16` as two raw bytes.
    pub fn numpy_kind(self) -> char {
        match self {
            DType::Bool => 'b',
            DType::BF16 => 'V',
            _ if self.is_float() => 'f',
            _ if self.is_signed() => 'i',
            _ => 'u',
        }
    }

    /// The nearest value of this floating-point type.
    pub fn round(self, value: f64) -> f64 {
        match self {
            DType::F16 | DType::BF16 => {
                // `half` rounds an `f64` twice, and not alike on every processor.
                let [share, least, most] = self.precision();
                let power = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
                let unit = (2.0 * share * power).clamp(least, f64::MAX);
                let nearest = (value / unit).round_ties_even() * unit;
                if nearest.abs() > most { nearest * f64::INFINITY } else { nearest }
            }
            DType::F32 => f64::from(value as f32),
            _ => value,
        }
    }

    /// The bits of the nearest value of `f16` or `bf16`.
    pub fn half_bits(self, value: f64) -> u16 {
        match self {
            DType::F16 => f16::from_f64(self.round(value)).to_bits(),
            _ => bf16::from_f32(self.round(value) as f32).to_bits(),
        }
    }

    /// For floating point: the most that one rounding changes, as a share of the value; the least
    /// positive value; and the greatest finite one.
    pub fn precision(self) -> [f64; 3] {
        match self {
            DType::F16 => [0.5f64.powi(11), 0.5f64.powi(24), f16::MAX.to_f64()],
            DType::BF16 => [0.5f64.powi(8), 0.5f64.powi(133), bf16::MAX.to_f64()],
            DType::F32 => [f32::EPSILON / 2.0, f32::from_bits(1), f32::MAX].map(f64::from),
            _ => [f64::EPSILON / 2.0, f64::from_bits(1), f64::MAX],
        }
    }

    /// The signed type through which floating point is cast to this integer type, as on x86. A NaN,
    /// and what that type cannot hold, becomes its lowest value, and the result then wraps. A `u64`
    /// also takes the values from 2^63, and is 0 from 2^64.
    pub fn truncation(self) -> DType {
        if self.bytes() == 8 || self == DType::U32 { DType::I64 } else { DType::I32 }
    }

    /// `value` wrapped into this integer type. A `u64` is held as its bit pattern.
    pub fn wrap(self, value: i64) -> i64 {
        let unused = 64 - 8 * self.bytes() as u32;
        match self {
            DType::Bool => i64::from(value != 0),
            _ if self.is_signed() => value << unused >> unused,
            _ => ((value as u64) << unused >> unused) as i64,
        }
    }

    /// The least value: negative infinity for floating point.
    pub fn lowest(self) -> Scalar {
        match self {
            _ if self.is_float() => Scalar::Float(f64::NEG_INFINITY),
            _ if self.is_signed() => Scalar::Int(i64::MIN >> (64 - 8 * self.bytes())),
            _ => Scalar::Int(0),
        }
    }

    /// The greatest value: infinity for floating point.
    pub fn highest(self) -> Scalar {
        match self {
            _ if self.is_float() => Scalar::Float(f64::INFINITY),
            _ if self.is_signed() => Scalar::Int(i64::MAX >> (64 - 8 * self.bytes())),
            _ => Scalar::Int(self.wrap(-1)),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One value, whose [`DType`] is known from its context. Equality is by bits.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Float(f64),
    /// Integers and booleans, as [`DType::wrap`] leaves them.
    Int(i64),
}

impl Scalar {
    pub fn as_f64(self) -> f64 {
        match self {
            Scalar::Float(value) => value,
            Scalar::Int(value) => value as f64,
        }
    }

    pub fn as_i64(self) -> i64 {
        match self {
            Scalar::Float(value) => value as i64,
            Scalar::Int(value) => value,
        }
    }

    /// The same number as a value of `dtype`.
    pub fn fitted(self, dtype: DType) -> Scalar {
        match dtype.is_float() {
            true => Scalar::Float(dtype.round(self.as_f64())),
            false => Scalar::Int(dtype.wrap(self.as_i64())),
        }
    }

    fn bits(self) -> (bool, u64) {
        match self {
            Scalar::Float(value) => (true, value.to_bits()),
            Scalar::Int(value) => (false, value as u64),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Scalar) -> bool {
        self.bits() == other.bits()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bits().hash(state);
    }
}
