//! The C expression of each operation.

use raddle_ir::{DType, Scalar};

use super::Printer;
use super::rvv::scalable_name;
use crate::low::{Arithmetic, Cells, Comparison, Mask, Op, Type, Value};

pub fn name(value: Value) -> String {
    value.to_string()
}

pub fn type_name(own: Type) -> String {
    if own.is_scalable() {
        return scalable_name(own);
    }
    let is_only_bits = matches!(own.dtype, DType::Bool | DType::BF16);
    if is_only_bits { own.unsigned() } else { own }.to_string()
}

fn call(function: &str, arguments: &[Value]) -> String {
    format!("{function}({})", Vec::from_iter(arguments.iter().copied().map(name)).join(", "))
}

fn vector(own: Type, elements: impl Iterator<Item = String>) -> String {
    let elements = elements.collect::<Vec<_>>().join(", ");
    if own.is_scalar() { elements } else { format!("(({}){{{elements}}})", type_name(own)) }
}

pub fn mask(own: Type, mask: Mask) -> String {
    vector(own.bits(), (0..own.count()).map(|lane| (-i32::from(mask.has(lane))).to_string()))
}

pub fn select(own: Type, mask: &str, a: &str, b: &str) -> String {
    format!("RADDLE_SELECT({}, {}, {mask}, {a}, {b})", type_name(own), type_name(own.bits()))
}

pub fn extract(part: Type, value: Value, first: u32) -> String {
    match part.count() {
        1 => format!("{}[{first}]", name(value)),
        lanes => format!("RADDLE_PART({}, {lanes}, {}, {first})", type_name(part), name(value)),
    }
}

pub fn literal(dtype: DType, value: Scalar) -> String {
    let suffix = if dtype == DType::F64 { "" } else { "f" };
    match value {
        _ if dtype == DType::F16 => {
            let single = Type::scalar(DType::F32);
            conversion(single, single.of(dtype), &literal(DType::F32, value))
        }
        _ if dtype == DType::BF16 => dtype.half_bits(value.as_f64()).to_string(),
        Scalar::Float(value) if value.is_nan() => format!("__builtin_nan{suffix}(\"\")"),
        Scalar::Float(value) if value.is_infinite() => {
            format!("{}__builtin_inf{suffix}()", if value < 0.0 { "-" } else { "" })
        }
        Scalar::Float(value) if dtype == DType::F64 => format!("{value:?}"),
        Scalar::Float(value) => format!("{:?}f", value as f32),
        Scalar::Int(value) if i32::try_from(value).is_ok() => value.to_string(),
        Scalar::Int(value) => format!("({dtype}){value:#x}ull"),
    }
}

/// The type in which C's integer arithmetic wraps.
fn wrapping(own: Type) -> String {
    let unsigned = own.unsigned().dtype;
    type_name(own.of(if own.is_scalar() { unsigned.max(DType::U32) } else { unsigned }))
}

/// How x86's instructions name the size of an integer.
fn size_letter(own: Type) -> char {
    ['b', 'w', 'd', 'q'][own.dtype.bytes().ilog2() as usize]
}

fn join(own: Type, a: &str, b: &str) -> String {
    format!("RADDLE_JOIN({}, {}, {a}, {b})", type_name(own), own.count())
}

fn conversion(from: Type, to: Type, a: &str) -> String {
    let (result, lanes) = (type_name(to), to.count());
    let usual = match (from.dtype, to.dtype) {
        _ if lanes == 1 => format!("({result}){a}"),
        (DType::F16, DType::F32) => return format!("from_half_{result}({a})"),
        (DType::F32, DType::F64) => format!("from_single_{result}({a})"),
        (DType::F32, DType::F16) => return format!("to_half_{}({a})", type_name(from)),
        (from, to) if from.is_float() && to.is_integer() => {
            format!("RADDLE_ROUND({result}, {lanes}, {a})")
        }
        (old, new) if !old.is_float() && !new.is_float() && old.bytes() != new.bytes() => {
            let sizes = String::from_iter([from, to].map(size_letter));
            let sign = if old.is_signed() { 's' } else { 'z' };
            match old.bytes() < new.bytes() {
                true => format!("RADDLE_WIDEN(\"vpmov{sign}x{sizes}\", {result}, {a})"),
                false => format!("RADDLE_NARROW(\"vpmov{sizes}\", {result}, {a})"),
            }
        }
        (DType::I32, DType::F64) => format!("RADDLE_WIDEN(\"vcvtdq2pd\", {result}, {a})"),
        _ => format!("__builtin_convertvector({a}, {result})"),
    };
    let how = if to.dtype == DType::F16 { "narrow" } else { "widen" };
    match lanes {
        _ if ![from.dtype, to.dtype].contains(&DType::F16) => usual,
        1 => format!("RADDLE_HALF({how}, {a}, {usual})"),
        _ => format!("RADDLE_HALVES({how}, {result}, {lanes}, {a}, {usual})"),
    }
}

fn arithmetic(own: Type, op: Arithmetic, a: &str, b: &str) -> String {
    let (result, bits) = (type_name(own), type_name(own.bits()));
    let (symbol, function) = match op {
        Arithmetic::Add => ("+", None),
        Arithmetic::Sub => ("-", None),
        Arithmetic::Mul => ("*", None),
        Arithmetic::Div => ("/", None),
        Arithmetic::And => ("&", None),
        Arithmetic::Or => ("|", None),
        Arithmetic::Xor => ("^", None),
        Arithmetic::ShiftLeft => ("<<", None),
        // Unlike the others, it needs the sign.
        Arithmetic::ShiftRight => return format!("({result})({a} >> {b})"),
        Arithmetic::MulHigh => {
            let bits = 8 * own.dtype.bytes();
            return match own.is_scalar() {
                true => format!("({result})((unsigned __int128){a} * {b} >> {bits})"),
                false => format!("RADDLE_HIGH{bits}({result}, {a}, {b})"),
            };
        }
        Arithmetic::Greater => (">", Some("greater")),
        Arithmetic::Lesser => ("<", Some("lesser")),
        Arithmetic::Larger => (">", Some("larger")),
        Arithmetic::Smaller => ("<", Some("smaller")),
    };
    match function {
        Some(function @ ("larger" | "smaller")) => format!("{function}_{result}({a}, {b})"),
        Some(_) if own.is_scalar() => format!("{a} {symbol} {b} ? {a} : {b}"),
        Some(function) if own.dtype.is_float() => format!("{function}_{result}({a}, {b})"),
        Some(_) => {
            let usual = select(own, &format!("({bits})({a} {symbol} {b})"), a, b);
            let which = if op == Arithmetic::Greater { "max" } else { "min" };
            let (sign, size) = (if own.dtype.is_signed() { 's' } else { 'u' }, size_letter(own));
            match size {
                'q' => usual,
                _ => format!("RADDLE_X86(\"vp{which}{sign}{size}\", {result}, {a}, {b}, {usual})"),
            }
        }
        None if own.dtype.is_float() => format!("{a} {symbol} {b}"),
        None => format!("({result})(({0}){a} {symbol} ({0}){b})", wrapping(own)),
    }
}

impl Printer<'_> {
    pub(super) fn operation(&mut self, own: Type, op: &Op) -> String {
        let (result, is_scalar) = (type_name(own), own.is_scalar());
        match op {
            Op::Constant(values) => {
                vector(own, values.iter().map(|&value| literal(own.dtype, value)))
            }
            Op::Index(index) => self.index(index),
            Op::Test(conditions) => format!("-({})", self.test(conditions)),
            Op::Load { cells, when: None } => self.load(own, cells),
            Op::Load { cells, when: Some(test) } => {
                let zero = match is_scalar {
                    true => literal(own.dtype, Scalar::Int(0).fitted(own.dtype)),
                    false => format!("({result}){{0}}"),
                };
                format!("{} ? ({result}){} : {zero}", name(*test), self.load(own, cells))
            }
            Op::Gather { memory, addresses } => vector(
                own,
                addresses.iter().map(|address| self.cell(*memory, address, own.element())),
            ),
            Op::Join(a, b) => join(own, &name(*a), &name(*b)),
            Op::Shuffle(a, b, sources) => {
                let sources: Vec<_> = sources.iter().map(u32::to_string).collect();
                format!(
                    "RADDLE_SHUFFLE({}, {}, {}, {})",
                    type_name(own.bits()),
                    name(*a),
                    name(*b),
                    sources.join(", ")
                )
            }
            Op::Get(register) => {
                self.registers.insert(*register);
                format!("r{register}")
            }
            Op::Splat(value) => vector(own, (0..own.count()).map(|_| name(*value))),
            Op::Build(values) => vector(own, values.iter().copied().map(name)),
            Op::Extract(value, first) => extract(own, *value, *first),
            Op::Fold { .. } => unreachable!("only scalable vectors are folded whole"),
            Op::Negate(a) if own.dtype.is_float() => format!("-{}", name(*a)),
            Op::Negate(a) => format!("({result})-({}){}", wrapping(own), name(*a)),
            Op::Arithmetic(op, a, b) => arithmetic(own, *op, &name(*a), &name(*b)),
            Op::Compare(op, a, b) => {
                let symbol = match op {
                    Comparison::Eq => "==",
                    Comparison::Ne => "!=",
                    Comparison::Lt => "<",
                    Comparison::Le => "<=",
                };
                let to_mask = if is_scalar { "-".to_owned() } else { format!("({result})") };
                format!("{to_mask}({} {symbol} {})", name(*a), name(*b))
            }
            Op::MultiplyAdd(a, b, c) => {
                format!("fma_{result}({}, {}, {})", name(*a), name(*b), name(*c))
            }
            Op::Dot(dot, a, b, sum) => {
                let ([a, b, sum], dot) = ([*a, *b, *sum].map(name), dot.name());
                format!("RADDLE_DOT({dot}, {result}, , {sum}, {a}, {b})")
            }
            Op::Nearest(a) => format!("nearest_{}({})", type_name(self.type_of(*a)), name(*a)),
            Op::Sqrt(a) => format!("sqrt_{result}({})", name(*a)),
            Op::Convert(a) => conversion(self.type_of(*a), own, &name(*a)),
            Op::Pack(a) => {
                let then = match own.dtype {
                    DType::U8 => "; vpackuswb %x0, %x0, %x0",
                    DType::I8 => "; vpacksswb %x0, %x0, %x0",
                    _ => "",
                };
                let usual = conversion(self.type_of(*a), own, &name(*a));
                format!("RADDLE_PACK({then:?}, {result}, {}, {usual})", name(*a))
            }
            Op::Reinterpret(a) if is_scalar => {
                format!("RADDLE_BITS({result}, {}, {})", type_name(self.type_of(*a)), name(*a))
            }
            Op::Reinterpret(a) => format!("({result}){}", name(*a)),
            Op::Select(test, a, b) if self.type_of(*test).is_scalar() => {
                format!("{} ? {} : {}", name(*test), name(*a), name(*b))
            }
            Op::Select(test, a, b) => select(own, &name(*test), &name(*a), &name(*b)),
            Op::Library(function, arguments) => {
                let suffix = if own.dtype == DType::F64 { "" } else { "f" };
                let prefix = if self.is_cuda() { "" } else { "__builtin_" };
                call(&format!("{prefix}{function}{suffix}"), arguments)
            }
            Op::Rarely { function, argument, when, usual } => {
                let [argument, when, usual] = [*argument, *when, *usual].map(name);
                let suffix = if own.dtype == DType::F64 { "" } else { "f" };
                let function = format!("__builtin_{function}{suffix}");
                match own.count() {
                    1 => format!("{when} ? {function}({argument}) : {usual}"),
                    n => format!(
                        "RADDLE_RARELY({result}, {n}, {function}, {argument}, {when}, {usual})"
                    ),
                }
            }
            Op::Call(function, arguments) => call(function, arguments),
            Op::Checked { position, check, when } => {
                let (limits, counts) =
                    (&self.function.checks[*check], when.map_or("1".to_owned(), name));
                format!(
                    "raddle_checked(call, {}, {}, {}, {}, {counts})",
                    check + 1,
                    name(*position),
                    limits.extent,
                    u8::from(limits.wraps)
                )
            }
        }
    }

    fn load(&mut self, own: Type, cells: &Cells) -> String {
        let is_whole = cells.mask == Mask::first(own.count());
        if own.dtype != self.function.memories[cells.memory.0].dtype && !self.is_cuda() {
            let pointer = self.pointer(cells.memory, &cells.address);
            return match own.count() {
                1 => format!("*(word_any *)({pointer})"),
                n if is_whole => format!("*(i32x{n}_any *)({pointer})"),
                n => format!(
                    "(i32x{n})load_f32x{n}((f32_word *)({pointer}), {})",
                    mask(own, cells.mask)
                ),
            };
        }
        if is_whole {
            return self.cell(cells.memory, &cells.address, own);
        }
        if own.dtype == DType::F32 {
            return format!(
                "load_{}({}, {})",
                type_name(own),
                self.pointer(cells.memory, &cells.address),
                mask(own, cells.mask)
            );
        }
        // Many narrow lanes are read in the widest whole runs that they have.
        if own.dtype.bytes() < 4 && own.bytes() > 8 {
            let half = own.with_lanes(own.count() / 2);
            let [low, high] = [0, half.count()].map(|first| {
                let mask = Mask(cells.mask.0 >> first & Mask::first(half.count()).0);
                let address = cells.address.clone() + i64::from(first);
                self.load(half, &Cells { address, mask, ..*cells })
            });
            return join(own, &low, &high);
        }
        let element = |lane| match cells.mask.has(lane) {
            true => {
                self.cell(cells.memory, &(cells.address.clone() + i64::from(lane)), own.element())
            }
            false => "0".to_owned(),
        };
        vector(own, (0..own.count()).map(element))
    }
}
