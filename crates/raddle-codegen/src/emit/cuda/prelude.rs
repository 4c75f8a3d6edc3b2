//! What every kernel's text follows. With `RADDLE_EMULATED` defined, the emulator's header is
//! included in place of the part that needs a GPU.

use std::collections::BTreeSet;

use raddle_ir::DType;
use raddle_schedule::gpu::WGMMA_BYTES;

use crate::low::gpu::{Device, Operand};
use crate::low::{Function, Inst, Place};

const ON_A_PROCESSOR: &str = "\
RADDLE_INLINE f32 raddle_maximum(f32 a, f32 b) { return a > b || a != a ? a : b; }
RADDLE_INLINE f32 raddle_minimum(f32 a, f32 b) { return a < b || a != a ? a : b; }
";

pub fn prelude<'a>(functions: impl Iterator<Item = &'a Function>) -> String {
    let mut kinds = BTreeSet::new();
    for function in functions {
        Inst::visit(&function.body, &mut |instruction| {
            if let Inst::Device(Device::Matrix { columns, operands, .. }) = instruction {
                kinds.insert(Wgmma::of(function, *columns, &operands[0]));
            }
        });
    }
    let (types, device, common) =
        (include_str!("types.h"), include_str!("device.h"), include_str!("common.h"));
    let scalar = include_str!("../scalar.h");
    let real: String = kinds.iter().map(Wgmma::definition).collect();
    let emulated = |own: &Wgmma| {
        format!("RADDLE_WGMMA({}, {}, {})\n", own.name(), own.columns, own.operands())
    };
    let emulated: String = kinds.iter().map(emulated).collect();
    format!(
        "#ifndef RADDLE_EMULATED\n#define RADDLE_INLINE __device__ __forceinline__\n#endif\n\
         {types}\n#ifdef RADDLE_EMULATED\n#include RADDLE_EMULATED\n{emulated}{ON_A_PROCESSOR}#else\n\
         {device}{real}#endif\n\n{common}{scalar}"
    )
}

/// Inline assembly cannot take a list of registers whose length is a parameter, so each kind of
/// matrix instruction has a function of its own.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Wgmma {
    columns: i64,
    dtype: DType,
    takes_registers: bool,
}

impl Wgmma {
    pub fn of(function: &Function, columns: i64, rows: &Operand) -> Wgmma {
        let memory = &function.memories[rows.start.memory.0];
        Wgmma { columns, dtype: memory.dtype, takes_registers: memory.place == Place::Local }
    }

    fn operands(&self) -> String {
        if self.dtype == DType::F32 { "tf32".into() } else { self.dtype.to_string() }
    }

    pub fn name(&self) -> String {
        let suffix = if self.takes_registers { "_registers" } else { "" };
        format!("raddle_wgmma_{}_{}{suffix}", self.operands(), self.columns)
    }

    fn definition(&self) -> String {
        let Wgmma { columns, dtype, takes_registers } = *self;
        let list = |item: fn(i64) -> String| Vec::from_iter((0..columns / 2).map(item)).join(", ");
        let (places, results) = (list(|n| format!("%{n}")), list(|n| format!("\"+f\"(d[{n}])")));
        let [b, flip_a, flip_b, a0, a1, a2, a3] = std::array::from_fn(|n| columns / 2 + n as i64);
        let (parameter, a, given) = match takes_registers {
            true => (
                "const u32 *a",
                format!("{{%{a0}, %{a1}, %{a2}, %{a3}}}"),
                r#""r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])"#,
            ),
            false => ("u64 a", format!("%{a0}"), r#""l"(a)"#),
        };
        let flips = match (dtype.is_half(), takes_registers) {
            (false, _) => String::new(),
            (true, true) => format!(", %{flip_b}"),
            (true, false) => format!(", %{flip_a}, %{flip_b}"),
        };
        let (name, kind, depth) =
            (self.name(), self.operands(), WGMMA_BYTES / dtype.bytes() as i64);
        format!(
            "template <int flip_a, int flip_b> RADDLE_INLINE void {name}(f32 *d, {parameter}, u64 b) {{\n  \
             asm volatile(\"wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.f32.{kind}.{kind} {{{places}}}, \
             {a}, %{b}, 1, 1, 1{flips};\"\n    \
             : {results}\n    : \"l\"(b), \"n\"(flip_a), \"n\"(flip_b), {given});\n}}\n"
        )
    }
}
