//! Scalable vectors, as RISC-V's intrinsics. `vl` is the length of the open strip.

use indexmap::IndexSet;
use raddle_ir::{DType, Index, Reducer, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Printer;
use super::operations::{literal, name, type_name};
use crate::low::{Arithmetic, Comparison, Inst, MemoryId, Op, Range, Type, Value};
use crate::rvv::Coverage;

/// What is known of a function's scalable values beyond their names.
#[derive(Default)]
pub struct Forms {
    /// The scalar that each of these has in all lanes. Most instructions can take that instead.
    uniform: FxHashMap<Value, String>,
    /// The truths that also exist as a mask, `mN` for `xN`.
    masks: FxHashSet<Value>,
    /// `cN` is the one at `N`.
    constants: IndexSet<(DType, Scalar)>,
}

/// Such as `f32m4`: the element, and the registers of one vector.
fn suffix(own: Type) -> String {
    let quarters = own.group().expect("the type is scalable") * own.dtype.bytes() as u32;
    let element = type_name(Type { lanes: 1, ..own });
    if quarters < 4 {
        format!("{element}mf{}", 4 / quarters)
    } else {
        format!("{element}m{}", quarters / 4)
    }
}

pub fn scalable_name(own: Type) -> String {
    let suffix = suffix(own);
    let kind = match &suffix[..1] {
        "f" => "float",
        "i" => "int",
        _ => "uint",
    };
    format!("v{kind}{}_t", &suffix[1..])
}

/// An operation's name for floating-point, signed or unsigned elements.
fn by_kind(dtype: DType, [float, signed, unsigned]: [&'static str; 3]) -> &'static str {
    match dtype {
        _ if dtype.is_float() => float,
        _ if dtype.is_signed() => signed,
        _ => unsigned,
    }
}

fn call(function: &str, arguments: &[&str]) -> String {
    format!("__riscv_{function}({}, vl)", arguments.join(", "))
}

fn splat(own: Type, scalar: &str) -> String {
    call(
        &format!("{}_{}", by_kind(own.dtype, ["vfmv_v_f", "vmv_v_x", "vmv_v_x"]), suffix(own)),
        &[scalar],
    )
}

fn reinterpreted(from: Type, to: DType, value: &str) -> String {
    let (old, new) = (suffix(from), suffix(from.of(to)));
    if old == new {
        value.to_owned()
    } else {
        format!("__riscv_vreinterpret_v_{old}_{new}({value})")
    }
}

fn integer(bytes: usize, is_signed: bool) -> DType {
    use DType::{I8, I16, I32, I64, U8, U16, U32, U64};
    (if is_signed { [I8, I16, I32, I64] } else { [U8, U16, U32, U64] })[bytes.ilog2() as usize]
}

/// An instruction converts to at most twice or half the size, so the way may lead through others.
fn converted(from: Type, to: DType, value: String) -> String {
    let (own, size) = (from.dtype, from.dtype.bytes());
    let like = |bytes, dtype: DType| integer(bytes, dtype.is_signed());
    let (function, next) = match (own, to) {
        _ if own == to => return value,
        (DType::F16, _) => ("vfwcvt_f", DType::F32),
        (DType::F32, DType::F64) => ("vfwcvt_f", to),
        (DType::F32, DType::F16) | (DType::F64, DType::F32) => ("vfncvt_f", to),
        _ if own.is_float() => unreachable!("no strip converts {own} to {to}"),
        _ if size < to.bytes().max(if to.is_float() { 4 } else { 1 }) => {
            (by_kind(own, ["", "vsext_vf2", "vzext_vf2"]), like(2 * size, own))
        }
        (_, DType::F64) => ("vfcvt_f", to),
        _ if to.is_float() => (if size == 8 { "vfncvt_f" } else { "vfcvt_f" }, DType::F32),
        _ if size > to.bytes() => ("vncvt_x", like(size / 2, own)),
        _ => return reinterpreted(from, to, &value),
    };
    converted(from.of(next), to, call(function, &[&value]))
}

impl Printer<'_> {
    /// Prints the instruction if it has to do with scalable vectors, and says whether it did.
    pub(super) fn scalable(&mut self, instruction: &Inst) -> bool {
        let is_scalable = |value: &Value| self.type_of(*value).group().is_some();
        let text = match instruction {
            Inst::For(range, body) if range.coverage().is_some() => {
                self.strips(range, body);
                "}".to_owned()
            }
            Inst::Let(value, op) if is_scalable(value) || matches!(op, Op::Fold { .. }) => {
                let text = self.intrinsic(*value, op);
                format!("{} {} = {text};", type_name(self.type_of(*value)), name(*value))
            }
            Inst::Store(cells, value) if is_scalable(value) => {
                let (pointer, bits) =
                    (self.pointer(cells.memory, &cells.address), self.bits(*value));
                call(&format!("vse{bits}"), &[&pointer, &name(*value)]) + ";"
            }
            Inst::Scatter { memory, addresses, value } if is_scalable(value) => {
                let [pointer, stride] = self.strided(*memory, addresses);
                call(&format!("vsse{}", self.bits(*value)), &[&pointer, &stride, &name(*value)])
                    + ";"
            }
            Inst::Set(register, value, Some(_)) if is_scalable(value) => {
                self.registers.insert(*register);
                let old = format!("r{register}");
                format!("{old} = {};", call("vmv_v_tu", &[&old, &name(*value)]))
            }
            Inst::Accumulate(register, a, b) if is_scalable(a) => {
                format!("r{register} = {};", self.multiply_add(*a, *b, &format!("r{register}")))
            }
            _ => return false,
        };
        self.line(text);
        true
    }

    fn strips(&mut self, range: &Range, body: &[Inst]) {
        let mut group = 1;
        Inst::visit(body, &mut |instruction| {
            if let Inst::Let(value, _) = instruction {
                group = self.type_of(*value).group().unwrap_or(group);
            }
        });
        let header = if range.coverage() == Some(Coverage::Whole) {
            format!("{{ const i64 vl = __riscv_vsetvlmax_e32m{group}();")
        } else {
            let [var, begin, end] = self.limits(range);
            if range.lower.is_empty() && range.extent <= 4 * i64::from(group) {
                format!("for (i64 {var} = 0, vl = {end}; {var} < vl; {var} = vl) {{")
            } else {
                format!("RADDLE_STRIPS({var}, {begin}, {end}, m{group}) {{")
            }
        };
        self.nested(header, std::slice::from_ref(range), body);
    }

    fn bits(&self, value: Value) -> usize {
        8 * self.type_of(value).dtype.bytes()
    }

    /// The first lane's pointer, and the bytes to the next.
    fn strided(&mut self, memory: MemoryId, addresses: &[Index]) -> [String; 2] {
        let stride = (addresses[1].clone() - addresses[0].clone())
            .as_constant()
            .expect("strips have one stride");
        let bytes = self.function.memories[memory.0].dtype.bytes() as i64;
        [self.pointer(memory, &addresses[0]), (stride * bytes).to_string()]
    }

    /// The value as a last operand, which may be a scalar.
    fn operand(&self, value: Value) -> String {
        self.forms.uniform.get(&value).cloned().unwrap_or_else(|| name(value))
    }

    fn is_uniform(&self, value: Value) -> bool {
        self.forms.uniform.contains_key(&value)
    }

    fn mask(&self, truth: Value) -> String {
        match self.forms.masks.contains(&truth) {
            true => format!("m{}", truth.0),
            false => call("vmsne", &[&name(truth), "0"]),
        }
    }

    /// The truth as integers, which the C compiler drops where the mask is all that is used.
    fn define_mask(&mut self, truth: Value, mask: String) -> String {
        let own = self.type_of(truth);
        self.line(format!("vbool{}_t m{} = {mask};", 32 / own.group().unwrap_or(1), truth.0));
        self.forms.masks.insert(truth);
        call("vmerge", &[&splat(own, "0"), "-1", &self.mask(truth)])
    }

    fn intrinsic(&mut self, value: Value, op: &Op) -> String {
        let own = self.type_of(value);
        match op {
            Op::Constant(values) if values.iter().any(|each| *each != values[0]) => {
                let unsigned = own.of(integer(own.dtype.bytes(), false));
                assert!(
                    (0..).zip(values).all(|(lane, each)| each.as_i64() == lane),
                    "a strip's constant counts its lanes"
                );
                reinterpreted(
                    unsigned,
                    own.dtype,
                    &format!("__riscv_vid_v_{}(vl)", suffix(unsigned)),
                )
            }
            Op::Constant(values) => {
                let scalar = self.held(own.dtype, values[0]);
                self.uniform(value, scalar)
            }
            Op::Splat(a) => self.uniform(value, name(*a)),
            Op::Get(register) => {
                self.registers.insert(*register);
                format!("r{register}")
            }
            Op::Load { cells, when } => {
                let function = format!("vle{}_v_{}", self.bits(value), suffix(own));
                let load = call(&function, &[&self.pointer(cells.memory, &cells.address)]);
                let skipped = || format!("__riscv_vundefined_{}()", suffix(own));
                when.map_or(load.clone(), |test| format!("{} ? {load} : {}", name(test), skipped()))
            }
            Op::Gather { memory, addresses } => {
                let [pointer, stride] = self.strided(*memory, addresses);
                call(&format!("vlse{}_v_{}", self.bits(value), suffix(own)), &[&pointer, &stride])
            }
            Op::Negate(a) if own.dtype.is_float() => call("vfneg", &[&name(*a)]),
            Op::Negate(a) => call("vrsub", &[&name(*a), "0"]),
            Op::Arithmetic(op, a, b) => self.arithmetic(own, *op, *a, *b),
            Op::Compare(op, a, b) => self.define_mask(value, self.comparison(*op, *a, *b)),
            Op::MultiplyAdd(a, b, c) => self.multiply_add(*a, *b, &name(*c)),
            Op::Sqrt(a) => call("vfsqrt", &[&name(*a)]),
            Op::Convert(a) if self.forms.masks.contains(a) && own == own.bits() => {
                self.define_mask(value, self.mask(*a))
            }
            Op::Convert(a) => converted(self.type_of(*a), own.dtype, name(*a)),
            Op::Reinterpret(a) => reinterpreted(self.type_of(*a), own.dtype, &name(*a)),
            Op::Select(test, a, b) if self.type_of(*test).lanes == 1 => {
                format!("{} ? {} : {}", name(*test), name(*a), name(*b))
            }
            Op::Select(test, a, b) => self.merge(&self.mask(*test), *a, *b),
            Op::Fold { reducer, lanes, may_drop_nan } => self.fold(*reducer, *lanes, *may_drop_nan),
            _ => unreachable!("no strip holds {op:?}"),
        }
    }

    /// A constant. Left to itself, the C compiler would load a floating-point one for each strip.
    fn held(&mut self, dtype: DType, value: Scalar) -> String {
        let (element, text) = (type_name(Type { dtype, lanes: 1 }), literal(dtype, value));
        if !dtype.is_float() {
            return format!("({element}){text}");
        }
        let (place, is_new) = self.forms.constants.insert_full((dtype, value));
        if is_new {
            self.scopes[0].definitions.push(format!("RADDLE_HOLD({element}, c{place}, {text});"));
        }
        format!("c{place}")
    }

    fn uniform(&mut self, value: Value, scalar: String) -> String {
        let text = splat(self.type_of(value), &scalar);
        self.forms.uniform.insert(value, scalar);
        text
    }

    fn merge(&self, mask: &str, a: Value, b: Value) -> String {
        let takes_float = self.is_uniform(a) && self.type_of(a).dtype.is_float();
        call(if takes_float { "vfmerge" } else { "vmerge" }, &[&name(b), &self.operand(a), mask])
    }

    fn multiply_add(&self, a: Value, b: Value, addend: &str) -> String {
        let (a, b) = if self.is_uniform(b) { (b, a) } else { (a, b) };
        call("vfmacc", &[addend, &self.operand(a), &name(b)])
    }

    fn comparison(&self, op: Comparison, a: Value, b: Value) -> String {
        let is_turned = self.is_uniform(a);
        let names = match (op, is_turned) {
            (Comparison::Eq, _) => ["vmfeq", "vmseq", "vmseq"],
            (Comparison::Ne, _) => ["vmfne", "vmsne", "vmsne"],
            (Comparison::Lt, false) => ["vmflt", "vmslt", "vmsltu"],
            (Comparison::Lt, true) => ["vmfgt", "vmsgt", "vmsgtu"],
            (Comparison::Le, false) => ["vmfle", "vmsle", "vmsleu"],
            (Comparison::Le, true) => ["vmfge", "vmsge", "vmsgeu"],
        };
        let (a, b) = if is_turned { (b, a) } else { (a, b) };
        call(by_kind(self.type_of(a).dtype, names), &[&name(a), &self.operand(b)])
    }

    fn arithmetic(&self, own: Type, op: Arithmetic, a: Value, b: Value) -> String {
        let is_turned = self.is_uniform(a);
        let names = match op {
            // The machine's own maximum and minimum would drop a NaN.
            Arithmetic::Greater if own.dtype.is_float() => {
                return self.merge(&self.comparison(Comparison::Lt, b, a), a, b);
            }
            Arithmetic::Lesser if own.dtype.is_float() => {
                return self.merge(&self.comparison(Comparison::Lt, a, b), a, b);
            }
            Arithmetic::Or if self.forms.masks.contains(&b) => {
                return call("vmerge", &[&name(a), "-1", &self.mask(b)]);
            }
            Arithmetic::ShiftLeft => {
                let unsigned = integer(own.dtype.bytes(), false);
                let count = self
                    .forms
                    .uniform
                    .get(&b)
                    .cloned()
                    .unwrap_or_else(|| reinterpreted(own, unsigned, &name(b)));
                return call("vsll", &[&name(a), &count]);
            }
            Arithmetic::Greater | Arithmetic::Larger => ["vfmax", "vmax", "vmaxu"],
            Arithmetic::Lesser | Arithmetic::Smaller => ["vfmin", "vmin", "vminu"],
            Arithmetic::Add => ["vfadd", "vadd", "vadd"],
            Arithmetic::Sub if is_turned => ["vfrsub", "vrsub", "vrsub"],
            Arithmetic::Sub => ["vfsub", "vsub", "vsub"],
            Arithmetic::Mul => ["vfmul", "vmul", "vmul"],
            Arithmetic::Div => [if is_turned { "vfrdiv" } else { "vfdiv" }; 3],
            Arithmetic::And => ["vand"; 3],
            Arithmetic::Or => ["vor"; 3],
            Arithmetic::Xor => ["vxor"; 3],
        };
        let (a, b) = if is_turned { (b, a) } else { (a, b) };
        call(by_kind(own.dtype, names), &[&name(a), &self.operand(b)])
    }

    fn fold(&self, reducer: Reducer, lanes: Value, may_drop_nan: bool) -> String {
        let (dtype, vector) = (self.type_of(lanes).dtype, name(lanes));
        let names = match reducer {
            Reducer::Sum => ["vfredusum", "vredsum", "vredsum"],
            Reducer::Maximum => ["vfredmax", "vredmax", "vredmaxu"],
            Reducer::Minimum => ["vfredmin", "vredmin", "vredminu"],
            Reducer::Prod => unreachable!("a product keeps fixed vectors"),
        };
        let identity =
            literal(dtype, reducer.identity(dtype).as_constant().expect("it is a number"));
        let start = call(
            &format!("{}_{dtype}m1", by_kind(dtype, ["vfmv_s_f", "vmv_s_x", "vmv_s_x"])),
            &[&identity],
        );
        let total = call(by_kind(dtype, names), &[&vector, &start]);
        let total = format!("__riscv_{}({total})", by_kind(dtype, ["vfmv_f", "vmv_x", "vmv_x"]));
        if reducer == Reducer::Sum || !dtype.is_float() || may_drop_nan {
            return total;
        }
        let first_nan = call("vfirst", &[&call("vmfne", &[&vector, &vector])]);
        format!("{first_nan} < 0 ? {total} : __builtin_nanf(\"\")")
    }
}
