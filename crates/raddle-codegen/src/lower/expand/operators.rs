//! The language's operators, in terms of the low form's.

use raddle_ir::{BinaryOp, DType, Function, Index, Scalar, UnaryOp};

use super::conversions::held_as;
use super::functions;
use super::math::Exponent;
use super::writer::Writer;
use crate::low::{Arithmetic, Comparison, Lanes, Mask, Op, Type, Value};

impl Writer<'_> {
    pub fn constant(&mut self, result: Type, value: Scalar) -> Value {
        let value = if result.dtype == DType::Bool { value } else { value.fitted(result.dtype) };
        self.emit(result, Op::Constant(vec![value; result.count() as usize]))
    }

    /// A constant of the type of `like`.
    pub fn number(&mut self, like: Value, value: f64) -> Value {
        self.constant(self.type_of(like), Scalar::Float(value))
    }

    pub fn widened(&mut self, value: Value, lanes: Lanes) -> Value {
        let own = self.type_of(value);
        if own.lanes == lanes { value } else { self.emit(Type { lanes, ..own }, Op::Splat(value)) }
    }

    /// With equal lanes and, if they are truths, equal widths.
    fn matched<const N: usize>(&mut self, values: [Value; N]) -> [Value; N] {
        let types = values.iter().map(|&value| self.type_of(value));
        let Type { dtype, lanes } = types.max_by_key(|own| own.lanes).expect("there are values");
        values.map(|value| {
            let converted = self.convert(value, dtype);
            self.widened(converted, lanes)
        })
    }

    pub fn lane(&mut self, value: Value, lane: u32) -> Value {
        let own = self.type_of(value);
        if own.is_scalar() { value } else { self.emit(own.element(), Op::Extract(value, lane)) }
    }

    pub fn build(&mut self, elements: Vec<Value>) -> Value {
        match elements[..] {
            [only] => only,
            _ => self.emit(
                self.type_of(elements[0]).with_lanes(elements.len() as u32),
                Op::Build(elements),
            ),
        }
    }

    pub fn arithmetic(&mut self, op: Arithmetic, a: Value, b: Value) -> Value {
        let [a, b] = self.matched([a, b]);
        self.emit(self.type_of(a), Op::Arithmetic(op, a, b))
    }

    pub fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        let [a, b, c] = self.matched([a, b, c]);
        self.emit(self.type_of(a), Op::MultiplyAdd(a, b, c))
    }

    /// A mask as wide as the operands.
    fn compare(&mut self, op: Comparison, a: Value, b: Value) -> Value {
        let [a, b] = self.matched([a, b]);
        self.emit(self.type_of(a).bits(), Op::Compare(op, a, b))
    }

    pub fn test(&mut self, op: Comparison, a: Value, b: Value) -> Value {
        let mask = self.compare(op, a, b);
        if self.type_of(mask).is_scalar() { self.convert(mask, held_as(DType::Bool)) } else { mask }
    }

    pub fn not(&mut self, truth: Value) -> Value {
        let all = self.number(truth, -1.0);
        self.arithmetic(Arithmetic::Xor, truth, all)
    }

    pub fn select(&mut self, test: Value, a: Value, b: Value) -> Value {
        let [a, b] = self.matched([a, b]);
        if self.type_of(test).is_scalar() {
            return self.emit(self.type_of(a), Op::Select(test, a, b));
        }
        let [a, b] = [a, b].map(|side| self.widened(side, self.type_of(test).lanes));
        let test = self.convert(test, self.type_of(a).bits().dtype);
        self.emit(self.type_of(a), Op::Select(test, a, b))
    }

    /// `a` in the lanes of `mask`, and `b` in the others.
    pub fn blend(&mut self, mask: Mask, lanes: Lanes, a: Value, b: Value) -> Value {
        if mask == Mask::first(lanes.count()) {
            return self.widened(a, lanes);
        }
        let truths =
            (0..lanes.count()).map(|lane| Scalar::Int(-i64::from(mask.has(lane)))).collect();
        let test = self.emit(Type { lanes, ..self.type_of(a).bits() }, Op::Constant(truths));
        self.select(test, a, b)
    }

    /// A truth for each lane: whether its number is below all of `counts`.
    pub fn lanes_below(&mut self, counts: &[Index], lanes: Lanes) -> Value {
        let numbers = (0..lanes.count().into()).map(Scalar::Int).collect();
        let numbers = self.emit(Type { dtype: DType::I32, lanes }, Op::Constant(numbers));
        let mut all = None;
        for count in counts {
            let count = self.emit(Type::scalar(DType::I64), Op::Index(count.clone()));
            let most = self.number(count, lanes.count().into());
            let count = self.arithmetic(Arithmetic::Lesser, count, most);
            let count = self.convert(count, DType::I32);
            let is_below = self.test(Comparison::Lt, numbers, count);
            all = Some(self.both(all, is_below, true));
        }
        all.expect("there is a count")
    }

    /// `position` as a subscript of an axis whose extent is dynamic, or 0 and a fault.
    pub fn checked_below(
        &mut self,
        position: Value,
        extent: &Index,
        check: usize,
        wraps: bool,
        counts: Option<Value>,
    ) -> Value {
        let own = self.type_of(position);
        let (zero, extent) =
            (self.number(position, 0.0), self.emit(own, Op::Index(extent.clone())));
        let mut subscript = position;
        if wraps {
            let is_negative = self.test(Comparison::Lt, position, zero);
            let from_end = self.arithmetic(Arithmetic::Add, position, extent);
            subscript = self.select(is_negative, from_end, position);
        }
        let [unsigned, extent] = [subscript, extent].map(|value| self.convert(value, DType::U64));
        let is_inside = self.test(Comparison::Lt, unsigned, extent);
        let when = Some(self.both(counts, is_inside, false));
        self.emit(own, Op::Checked { position, check, when });
        self.select(is_inside, subscript, zero)
    }

    pub fn by_lane(&mut self, function: &'static str, operands: &[Value]) -> Value {
        let scalar = self.type_of(operands[0]).element();
        let op = |arguments| match scalar.dtype {
            float if float.is_float() => Op::Library(function, arguments),
            signed if signed.is_signed() => {
                Op::Call(format!("raddle_signed_{function}"), arguments)
            }
            _ => Op::Call(format!("raddle_unsigned_{function}"), arguments),
        };
        let lanes = operands.iter().map(|&each| self.type_of(each).count()).max().unwrap_or(1);
        let call = |lane| {
            let arguments = operands.iter().map(|&operand| self.lane(operand, lane)).collect();
            self.emit(scalar, op(arguments))
        };
        let results = (0..lanes).map(call).collect();
        self.build(results)
    }

    /// `dtype` is the operand's.
    pub fn unary(&mut self, op: UnaryOp, dtype: DType, a: Value) -> Value {
        let own = self.type_of(a);
        let has_polynomial = own.dtype == DType::F32 && !self.is_for_gpu;
        // Rounding is exact, so a scalar may take the library's one instruction.
        let is_rounding =
            matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Library(Function::Rint));
        let has_formula =
            !self.is_for_gpu && (!is_rounding || !own.is_scalar() || self.may_be_scalable);
        match op {
            UnaryOp::Neg => self.emit(own, Op::Negate(a)),
            UnaryOp::Not => self.not(a),
            UnaryOp::IsNan => self.test(Comparison::Ne, a, a),
            UnaryOp::Sqrt => self.emit(own, Op::Sqrt(a)),
            UnaryOp::Abs if dtype.is_float() => {
                let (bits, magnitude) = (
                    self.reinterpret(a, own.bits().dtype),
                    self.constant(own.bits(), own.bits().dtype.highest()),
                );
                let cleared = self.arithmetic(Arithmetic::And, bits, magnitude);
                self.reinterpret(cleared, own.dtype)
            }
            UnaryOp::Abs if dtype.is_signed() => {
                let negated = self.emit(own, Op::Negate(a));
                self.arithmetic(Arithmetic::Greater, a, negated)
            }
            UnaryOp::Abs => a,
            UnaryOp::Exp if has_polynomial => match self.assumptions.has_no_positive_exponent {
                true => self.exp(a, Exponent::NotPositive),
                false => self.exp(a, Exponent::Any),
            },
            UnaryOp::Erf if has_polynomial => self.erf(a),
            UnaryOp::Tanh if has_polynomial => self.tanh(a),
            UnaryOp::Log if has_polynomial => self.log(a),
            UnaryOp::ToBits | UnaryOp::FromBits => {
                self.reinterpret(a, op.result(dtype).expect("it is typed"))
            }
            _ if has_formula => self.formula([a], |[x]| functions::unary(op, x)),
            UnaryOp::Floor => self.by_lane("floor", &[a]),
            UnaryOp::Ceil => self.by_lane("ceil", &[a]),
            UnaryOp::Exp => self.by_lane("exp", &[a]),
            UnaryOp::Erf => self.by_lane("erf", &[a]),
            UnaryOp::Tanh => self.by_lane("tanh", &[a]),
            UnaryOp::Log => self.by_lane("log", &[a]),
            UnaryOp::Library(function) => self.by_lane(function.name(), &[a]),
        }
    }

    /// `dtype` is the operands'.
    pub fn binary(&mut self, op: BinaryOp, dtype: DType, a: Value, b: Value) -> Value {
        match op {
            BinaryOp::Add => self.arithmetic(Arithmetic::Add, a, b),
            BinaryOp::Sub => self.arithmetic(Arithmetic::Sub, a, b),
            BinaryOp::Mul => self.arithmetic(Arithmetic::Mul, a, b),
            BinaryOp::Div if dtype.is_float() => self.arithmetic(Arithmetic::Div, a, b),
            BinaryOp::Rem if dtype.is_float() => self.by_lane("fmod", &[a, b]),
            BinaryOp::Div | BinaryOp::Rem => self.divide(op, a, b),
            BinaryOp::Shl => self.shift(Arithmetic::ShiftLeft, a, b),
            BinaryOp::Shr => self.shift(Arithmetic::ShiftRight, a, b),
            BinaryOp::Pow if self.constant_of(b) == Some(Scalar::Float(2.0)) => {
                self.arithmetic(Arithmetic::Mul, a, a)
            }
            BinaryOp::Pow if self.is_for_gpu => self.by_lane("pow", &[a, b]),
            BinaryOp::Atan2 if self.is_for_gpu => self.by_lane("atan2", &[a, b]),
            BinaryOp::Pow => self.formula([a, b], |[x, y]| functions::pow(x, y)),
            BinaryOp::Atan2 => self.formula([a, b], |[y, x]| functions::atan2(y, x)),
            BinaryOp::And | BinaryOp::Min if dtype == DType::Bool => {
                self.arithmetic(Arithmetic::And, a, b)
            }
            BinaryOp::Or | BinaryOp::Max if dtype == DType::Bool => {
                self.arithmetic(Arithmetic::Or, a, b)
            }
            BinaryOp::Within => unreachable!("it needs its place in the statement"),
            BinaryOp::And | BinaryOp::Or => unreachable!("only booleans have these"),
            BinaryOp::BitAnd => self.arithmetic(Arithmetic::And, a, b),
            BinaryOp::BitOr => self.arithmetic(Arithmetic::Or, a, b),
            BinaryOp::BitXor => self.arithmetic(Arithmetic::Xor, a, b),
            BinaryOp::Min | BinaryOp::Max if self.is_for_gpu && dtype == DType::F32 => {
                let name = if op == BinaryOp::Min { "raddle_minimum" } else { "raddle_maximum" };
                self.emit(self.type_of(a), Op::Call(name.into(), vec![a, b]))
            }
            BinaryOp::Min => self.extreme(Arithmetic::Lesser, a, b),
            BinaryOp::Max => self.extreme(Arithmetic::Greater, a, b),
            BinaryOp::Eq => self.test(Comparison::Eq, a, b),
            BinaryOp::Ne => self.test(Comparison::Ne, a, b),
            BinaryOp::Lt => self.test(Comparison::Lt, a, b),
            BinaryOp::Le => self.test(Comparison::Le, a, b),
        }
    }

    /// The choice keeps a NaN in `a`, and a mask of all ones is a NaN for one in `b`.
    fn extreme(&mut self, choice: Arithmetic, a: Value, b: Value) -> Value {
        if self.assumptions.may_drop_nan && self.type_of(a).dtype.is_float() {
            let is_max = choice == Arithmetic::Greater;
            return self.arithmetic(
                if is_max { Arithmetic::Larger } else { Arithmetic::Smaller },
                b,
                a,
            );
        }
        let chosen = self.arithmetic(choice, b, a);
        let own = self.type_of(chosen);
        if !own.dtype.is_float() {
            return chosen;
        }
        let (bits, is_nan) =
            (self.reinterpret(chosen, own.bits().dtype), self.compare(Comparison::Ne, b, b));
        let either = self.arithmetic(Arithmetic::Or, bits, is_nan);
        self.reinterpret(either, own.dtype)
    }
}
