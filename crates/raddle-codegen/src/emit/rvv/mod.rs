//! Scalable vectors, as RISC-V's intrinsics. `vl` is the length of the open strip.

mod types;

use indexmap::IndexSet;
use raddle_ir::index::StripVar;
use raddle_ir::{Condition, DType, Index, Reducer, Scalar, Var};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Printer;
use super::operations::{literal, name, type_name};
use crate::low::{Arithmetic, Cells, Comparison, Coverage, Inst, MemoryId, Op, Range, Type, Value};
pub use types::scalable_name;
use types::{by_kind, call, converted, integer, reinterpreted, splat, suffix};

const POSITION: Var = Var::Strip(StripVar::Position);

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

impl Printer<'_> {
    /// Prints the instruction if it has to do with scalable vectors, and says whether it did.
    pub(super) fn scalable(&mut self, instruction: &Inst) -> bool {
        let is_scalable = |value: &Value| self.type_of(*value).is_scalable();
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
            Op::Splat(a) if self.type_of(*a) == own => name(*a),
            Op::Splat(a) => self.uniform(value, name(*a)),
            Op::Get(register) => {
                self.registers.insert(*register);
                format!("r{register}")
            }
            Op::Load { cells, when } => self.scalable_load(own, cells, *when),
            Op::Test(conditions) => {
                let mask = self.lanes_where(own, conditions);
                self.define_mask(value, mask)
            }
            Op::Arithmetic(Arithmetic::And, a, b)
                if [a, b].iter().all(|each| self.forms.masks.contains(each)) =>
            {
                self.define_mask(value, call("vmand", &[&self.mask(*a), &self.mask(*b)]))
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
            Op::Select(test, a, b) if self.type_of(*test).is_scalar() => {
                format!("{} ? {} : {}", name(*test), name(*a), name(*b))
            }
            Op::Select(test, a, b) => self.merge(&self.mask(*test), *a, *b),
            Op::Fold { reducer, lanes, may_drop_nan } => self.fold(*reducer, *lanes, *may_drop_nan),
            _ => unreachable!("no strip holds {op:?}"),
        }
    }

    fn scalable_load(&mut self, own: Type, cells: &Cells, when: Option<Value>) -> String {
        let stride = 1 + cells.address.stride(POSITION).expect("strips have one stride");
        let mut arguments =
            vec![self.pointer(cells.memory, &cells.address.replace(POSITION, &Index::default()))];
        arguments.extend((stride != 1).then(|| (stride * own.dtype.bytes() as i64).to_string()));
        let (kind, bits) = (if stride == 1 { "vle" } else { "vlse" }, 8 * own.dtype.bytes());
        let (function, arguments) =
            (format!("{kind}{bits}_v_{}", suffix(own)), arguments.join(", "));
        match when {
            None => call(&function, &[&arguments]),
            Some(test) if !self.type_of(test).is_scalar() => {
                call(&(function + "_m"), &[&self.mask(test), &arguments])
            }
            Some(test) => format!(
                "{} ? {} : __riscv_vundefined_{}()",
                name(test),
                call(&function, &[&arguments]),
                suffix(own)
            ),
        }
    }

    /// The mask of the lanes in which the conditions hold, which are one run.
    fn lanes_where(&mut self, own: Type, conditions: &[Condition]) -> String {
        let (mut first, mut end) = ("0".to_owned(), "vl".to_owned());
        for condition in conditions {
            let rest = condition.0.replace(POSITION, &Index::default());
            match condition.0.stride(POSITION).expect("strips have one stride") {
                0 => end = format!("({} ? {end} : 0)", self.test(std::slice::from_ref(condition))),
                stride @ 1.. => {
                    first = format!(
                        "raddle_max({first}, {})",
                        self.index(&((-rest + (stride - 1)) / stride))
                    )
                }
                stride => end = format!("raddle_min({end}, {})", self.index(&(rest / -stride + 1))),
            }
        }
        let lanes = format!("__riscv_vid_v_{}(vl)", suffix(own.of(DType::U32)));
        call(
            "vmsltu",
            &[&call("vsub", &[&lanes, &first]), &format!("raddle_max({end} - {first}, 0)")],
        )
    }

    /// A constant. Left to itself, the C compiler would load a floating-point one for each strip.
    fn held(&mut self, dtype: DType, value: Scalar) -> String {
        let (element, text) = (type_name(Type::scalar(dtype)), literal(dtype, value));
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
            Arithmetic::ShiftLeft | Arithmetic::ShiftRight => {
                let unsigned = integer(own.dtype.bytes(), false);
                let count = self
                    .forms
                    .uniform
                    .get(&b)
                    .cloned()
                    .unwrap_or_else(|| reinterpreted(own, unsigned, &name(b)));
                let right = by_kind(own.dtype, ["", "vsra", "vsrl"]);
                let function = if op == Arithmetic::ShiftLeft { "vsll" } else { right };
                return call(function, &[&name(a), &count]);
            }
            Arithmetic::MulHigh => ["vmulhu"; 3],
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
