//! What every source starts with.

use std::fmt::Write;

use raddle_ir::Dot;
use raddle_module::ABI;
use raddle_target::{Isa, Target};

pub fn prelude(target: &Target) -> String {
    let is_riscv = matches!(target.isa, Isa::Riscv | Isa::Rvv(_));
    let mut text = format!(
        "{ABI}#define RADDLE_HAS_{}\n{}{}{}{}{}{}\n/* The same in plain C, where the machine has no instruction. */\n",
        format!("{:?}", target.extension).to_uppercase(),
        include_str!("prelude.h"),
        include_str!("integers.h"),
        include_str!("dots.h"),
        include_str!("../scalar.h"),
        include_str!("half.h"),
        if is_riscv { include_str!("riscv.h") } else { "" }
    );
    for (element, bits) in [("f32", "i32"), ("f64", "i64")] {
        for lanes in [2, 4, 8, 16] {
            let (vector, mask) = (format!("{element}x{lanes}"), format!("{bits}x{lanes}"));
            let half = |how: &str, to: &str| {
                format!("RADDLE_HALVES({how}, {to}, {lanes}, a, __builtin_convertvector(a, {to}))")
            };
            let definitions = [
                ("fma", "a, b, c", format!("RADDLE_FMA({element}, {lanes}, a, b, c)")),
                ("accumulate", "place, sum, a, b", format!("sum = fma_{vector}(a, b, sum)")),
                ("sqrt", "a", format!("RADDLE_EACH({vector}, {lanes}, sqrt_{element}((a)[n]))")),
                (
                    "greater",
                    "a, b",
                    format!("RADDLE_SELECT({vector}, {mask}, ({mask})((a) > (b)), a, b)"),
                ),
                (
                    "lesser",
                    "a, b",
                    format!("RADDLE_SELECT({vector}, {mask}, ({mask})((a) < (b)), a, b)"),
                ),
                ("from_single", "a", format!("__builtin_convertvector(a, {vector})")),
                ("from_half", "a", half("widen", &vector)),
                ("to_half", "a", half("narrow", &format!("f16x{lanes}"))),
                ("larger", "a, b", format!("greater_{vector}(a, b)")),
                ("smaller", "a, b", format!("lesser_{vector}(a, b)")),
                (
                    "load",
                    "from, mask",
                    format!("RADDLE_EACH({vector}, {lanes}, (mask)[n] ? (from)[n] : 0)"),
                ),
            ];
            for (name, parameters, body) in definitions {
                _ = writeln!(
                    text,
                    "#ifndef {name}_{vector}\n#define {name}_{vector}({parameters}) {body}\n#endif"
                );
            }
        }
    }
    for lanes in [2, 4, 8, 16] {
        let mut define = |name: String, rest: String| {
            _ = writeln!(text, "#ifndef {name}\n#define {name}{rest}\n#endif")
        };
        define(
            format!("nearest_f32x{lanes}"),
            format!("(a) RADDLE_EACH(i32x{lanes}, {lanes}, raddle_nearest((a)[n]))"),
        );
        for dot in Dot::ALL {
            let (bits, first) =
                (32 / dot.terms(), if dot.types()[0].is_signed() { 'i' } else { 'u' });
            let model = format!("RADDLE_PLAIN_DOT({lanes}, {bits}, {first}32, sum, a, b)");
            define(format!("{}_i32x{lanes}", dot.name()), format!("(sum, a, b) {model}"));
        }
    }
    text
}
