//! What every kernel's text follows. With `RADDLE_EMULATED` defined, the emulator's header is
//! included in place of the part that needs a GPU.

use std::collections::BTreeSet;

use crate::low::gpu::Device;
use crate::low::{Function, Inst};

const ON_A_PROCESSOR: &str = "\
RADDLE_INLINE f32 raddle_maximum(f32 a, f32 b) { return a > b || a != a ? a : b; }
RADDLE_INLINE f32 raddle_minimum(f32 a, f32 b) { return a < b || a != a ? a : b; }
";

pub fn prelude(functions: &[Function]) -> String {
    let mut widths = BTreeSet::new();
    for function in functions {
        Inst::visit(&function.body, &mut |instruction| {
            if let Inst::Device(Device::Matrix { columns, .. }) = instruction {
                widths.insert(*columns);
            }
        });
    }
    let (types, device, common) =
        (include_str!("types.h"), include_str!("device.h"), include_str!("common.h"));
    let scalar = include_str!("../scalar.h");
    let real: String = widths.iter().map(|&columns| wgmma(columns)).collect();
    let emulated: String = widths.iter().map(|n| format!("RADDLE_WGMMA({n})\n")).collect();
    format!(
        "#ifndef RADDLE_EMULATED\n#define RADDLE_INLINE __device__ __forceinline__\n#endif\n\
         {types}\n#ifdef RADDLE_EMULATED\n#include RADDLE_EMULATED\n{emulated}{ON_A_PROCESSOR}#else\n\
         {device}{real}#endif\n\n{common}{scalar}"
    )
}

/// Inline assembly cannot take a list of registers whose length is a parameter.
fn wgmma(columns: i64) -> String {
    let list = |item: fn(i64) -> String| Vec::from_iter((0..columns / 2).map(item)).join(", ");
    let (places, registers) = (list(|n| format!("%{n}")), list(|n| format!("\"+f\"(d[{n}])")));
    let [a, b, flip_a, flip_b] = [0, 1, 2, 3].map(|n| columns / 2 + n);
    format!(
        "template <int flip_a, int flip_b> RADDLE_INLINE void raddle_wgmma_{columns}(f32 *d, u64 a, u64 b) {{\n  \
         asm volatile(\"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{places}}}, \
         %{a}, %{b}, 1, 1, 1, %{flip_a}, %{flip_b};\"\n    \
         : {registers}\n    : \"l\"(a), \"l\"(b), \"n\"(flip_a), \"n\"(flip_b));\n}}\n"
    )
}
