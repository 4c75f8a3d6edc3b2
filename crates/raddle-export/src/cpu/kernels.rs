//! The kernels of a run as one C file, and what compiling and calling them takes.

use std::collections::BTreeSet;

use raddle_module::{ABI, Module};
use raddle_target::{Extension, Isa, Target};
use raddle_toolchain::Instrumentation;

use crate::runner;
use crate::text::{MARK, Parts, list};

/// What kernels leave for the C compiler to drop.
const UNUSED: [&str; 3] = ["variable", "but-set-variable", "parameter"];

/// The sources that a run calls, in the order of the table `NAME_kernels`.
pub fn called_sources(module: &Module) -> Vec<usize> {
    Vec::from_iter(BTreeSet::from_iter(module.calls.iter().map(|call| call.source)))
}

/// The parts of templates for a program that calls the kernels. `processor` defines `has_instructions`.
pub fn parts(name: &str, module: &Module, target: &Target, uses_f16: bool) -> Parts {
    let defining =
        |name, value: bool, text: &str| format!("#define {name} {}\n{text}", u8::from(value));
    let is_extended =
        target.extension != Extension::None && module.calls.iter().any(|call| call.dot.is_some());
    let processor = match target.isa {
        Isa::Avx2 | Isa::Avx512 => {
            let test =
                defining("NEEDS_AVX512", target.isa == Isa::Avx512, include_str!("has_x86.c"));
            defining("NEEDS_VNNI", is_extended, &test)
        }
        Isa::Neon if is_extended => {
            defining("NEEDS_I8MM", target.extension == Extension::I8mm, include_str!("has_arm.c"))
        }
        Isa::Rvv(_) => defining("NEEDS_F16", uses_f16, include_str!("has_rvv.c")),
        _ => "static int has_instructions(void) { return 1; }\n".to_owned(),
    };
    let parts = [
        ("kernels", source(name, module)),
        ("abi", ABI.to_owned()),
        ("processor", processor),
        ("target", if is_extended { target.name() } else { target.family() }.to_owned()),
        ("optimised", Instrumentation::Optimised.options().join(" ")),
        ("flags", raddle_toolchain::kernel_flags(target)),
    ];
    parts.into_iter().chain(runner::shared_parts()).collect()
}

fn source(name: &str, module: &Module) -> String {
    let sources = called_sources(module);
    let kernel = |&n: &usize| {
        let text = module.sources[n].named(&format!("kernel_{n}"));
        format!("\nstatic void kernel_{n}(const raddle_call *call);\n{text}")
    };
    let table = list(sources.iter().map(|n| format!("kernel_{n}")).chain(["0".to_owned()]));
    format!(
        "/* {MARK}. Compile it with the Makefile's KERNEL_FLAGS. */\n\n{}\n{}{}\n\
         void (*const {name}_kernels[])(const raddle_call *) = {{{table}}};\n",
        UNUSED.map(|kind| format!("#pragma GCC diagnostic ignored \"-Wunused-{kind}\"\n")).concat(),
        module.prelude,
        sources.iter().map(kernel).collect::<String>()
    )
}
