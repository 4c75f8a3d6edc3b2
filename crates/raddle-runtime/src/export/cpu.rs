//! The files of a program that is exported for a processor.

use raddle_ir::DType;
use raddle_module::{ABI, ALIGNMENT, Module};
use raddle_target::{Isa, Target};

use super::text::{FLOOR, extent, fill, list, string};
use super::{Interface, MARK, runner, shared_parts, weights};
use crate::build::{FLAGS, OPTIMISED, named_kernel};
use crate::error::index_fault;
use crate::placement::{Placement, padded, place_without};
use crate::resident::scratch_bytes;

/// What kernels leave for the C compiler to drop.
const UNUSED: [&str; 3] = ["variable", "but-set-variable", "parameter"];

/// Each text file's name and contents. The weights go in `NAME.weights`.
pub fn sources(interface: &Interface, module: &Module, target: &Target) -> Vec<(String, String)> {
    let (name, module) = (&interface.name, &Export::new(module));
    let header = [
        ("target", target.name().to_owned()),
        ("weights_bytes", (ALIGNMENT + module.placement.weight_bytes).to_string()),
        ("workspace_bytes", module.workspace_bytes().to_string()),
        ("description", interface.description()),
        ("parameters", interface.declarations()),
    ];
    let threads = [
        ("abi", ABI.to_owned()),
        ("pool", [include_str!("../pool.h"), include_str!("../pool.c")].join("\n")),
        ("scratch_bytes", module.scratch.to_string()),
    ];
    let compiler = target
        .foreign_architecture()
        .map_or("cc".to_owned(), |each| format!("clang-19 --target={}", each.triple()));
    let linking = if target.foreign_architecture().is_some() { "-static -fuse-ld=lld" } else { "" };
    let makefile = [
        ("compiler", compiler),
        ("linking", linking.to_owned()),
        ("optimised", OPTIMISED.join(" ")),
        ("flags", kernel_flags(target)),
    ];
    let makefile = [&makefile[..], &shared_parts()].concat();
    let files = [
        (format!("{name}.h"), fill(include_str!("model.h"), name, &header)),
        ("interface.c".to_owned(), module.entry(interface, target)),
        ("kernels.c".to_owned(), module.kernels(name)),
        ("threads.c".to_owned(), fill(include_str!("threads.c"), name, &threads)),
        ("run.c".to_owned(), runner::source(interface)),
        ("Makefile".to_owned(), fill(include_str!("rules.mk"), name, &makefile)),
    ];
    files.into()
}

/// The parts of templates for a program that calls the kernels itself, each by the position of its
/// source in `NAME_kernels`. The module must have no setup.
pub fn kernel_parts(name: &str, module: &Module, target: &Target) -> Vec<(&'static str, String)> {
    let export = Export::new(module);
    assert!(module.setup.is_empty() && export.sources.len() == module.sources.len());
    let parts = [
        ("kernels", export.kernels(name)),
        ("abi", ABI.to_owned()),
        ("processor", export.processor_check(target)),
        ("target", target.name().to_owned()),
        ("optimised", OPTIMISED.join(" ")),
        ("flags", kernel_flags(target)),
    ];
    [&parts[..], &shared_parts()].concat()
}

fn kernel_flags(target: &Target) -> String {
    [target.compiler_flags(), &FLAGS].concat().join(" ")
}

/// The memory that one run needs besides its weights, inputs and outputs.
pub fn workspace_bytes(module: &Module) -> usize {
    Export::new(module).workspace_bytes()
}

struct Export<'a> {
    module: &'a Module,
    /// Inputs and outputs are left out of it: kernels use the caller's.
    placement: Placement,
    scratch: usize,
    /// The sources that a run calls.
    sources: Vec<usize>,
}

impl<'a> Export<'a> {
    fn new(module: &'a Module) -> Export<'a> {
        let mut sources: Vec<_> = module.calls.iter().map(|call| call.source).collect();
        sources.sort();
        sources.dedup();
        let placement = place_without(module, &[&module.inputs[..], &module.outputs].concat());
        Export { module, placement, scratch: padded(scratch_bytes(&module.calls)), sources }
    }

    fn arena_bytes(&self) -> usize {
        self.placement.bytes - self.placement.weight_bytes
    }

    /// Never 0, so that it can be the length of an array.
    fn workspace_bytes(&self) -> usize {
        self.arena_bytes().saturating_add(self.scratch).max(ALIGNMENT)
    }

    fn kernels(&self, name: &str) -> String {
        let kernel = |&n: &usize| {
            let text = named_kernel(&format!("kernel_{n}"), &self.module.sources[n].text);
            format!("\nstatic void kernel_{n}(const raddle_call *call);\n{text}")
        };
        let table =
            list(self.sources.iter().map(|n| format!("kernel_{n}")).chain(["0".to_owned()]));
        format!(
            "/* {MARK}. Compile it with the Makefile's KERNEL_FLAGS. */\n\n{}\n{}{}\n\
             void (*const {name}_kernels[])(const raddle_call *) = {{{table}}};\n",
            UNUSED
                .map(|kind| format!("#pragma GCC diagnostic ignored \"-Wunused-{kind}\"\n"))
                .concat(),
            self.module.prelude,
            self.sources.iter().map(kernel).collect::<String>()
        )
    }

    /// Defines `has_instructions`.
    fn processor_check(&self, target: &Target) -> String {
        match target.isa {
            Isa::Avx2 | Isa::Avx512 => {
                format!(
                    "#define NEEDS_AVX512 {}\n{}",
                    u8::from(target.isa == Isa::Avx512),
                    include_str!("has_x86.c")
                )
            }
            Isa::Rvv(_) => {
                let is_half = |&n: &usize| self.module.sources[n].text.contains(DType::F16.name());
                format!(
                    "#define NEEDS_F16 {}\n{}",
                    u8::from(self.sources.iter().any(is_half)),
                    include_str!("has_rvv.c")
                )
            }
            _ => "static int has_instructions(void) { return 1; }\n".to_owned(),
        }
    }

    fn port(&self, buffer: usize) -> Option<usize> {
        super::port(self.module, buffer)
    }

    fn pointer(&self, buffer: usize, ports: &[String]) -> String {
        match self.placement.offsets[buffer] {
            Some(offset) if self.placement.is_weight[buffer] => {
                format!("weights + {}", ALIGNMENT + offset)
            }
            Some(offset) => format!("workspace + {}", offset - self.placement.weight_bytes),
            None => format!("(void *){}", ports[self.port(buffer).expect("it is the caller's")]),
        }
    }

    fn entry(&self, interface: &Interface, target: &Target) -> String {
        let (module, upper) = (self.module, interface.name.to_ascii_uppercase());
        let mut sizes: Vec<_> = interface.parameters().into_iter().map(|each| each.1).collect();
        let ports = sizes.split_off(interface.sizes.len());
        let refuse = |test: String, status: &str, message: String, value: &str| {
            format!(
                "  if ({test})\n    return refuse(context, {upper}_{status}, {}, {value});\n",
                string(&message)
            )
        };
        let mut checks = String::new();
        for (size, name) in interface.sizes.iter().zip(&sizes) {
            let (least, most) = (size.least, size.most);
            let message = format!("`{}` must be from {least} to {most}", size.name);
            checks +=
                &refuse(format!("{name} < {least} || {name} > {most}"), "BAD_SIZE", message, name);
        }
        for (port, name) in interface.inputs.iter().zip(&ports) {
            let Some(bytes) =
                port.fixed.as_ref().map(|value| value.bytes()).filter(|each| !each.is_empty())
            else {
                continue;
            };
            let test = format!(
                "differ({name}, (const unsigned char[]){{{}}}, {})",
                list(bytes),
                bytes.len()
            );
            let message = format!(
                "a shape depends on the value of `{}`; build again to change it",
                port.stem
            );
            checks += &refuse(test, "BAD_SIZE", message, "0");
        }
        let copy = |to: usize, from: String| {
            let port = interface.ports().nth(to).expect("each buffer has its port");
            let extents: String =
                port.shape.iter().map(|each| format!(" * ({})", extent(each))).collect();
            format!("  copy({}, {from}, (size_t){}{extents});\n", ports[to], port.dtype.bytes())
        };
        let into_output =
            |input: usize| Some(copy(self.port(module.inputs[input])?, ports[input].clone()));
        let mut calls: String =
            module.overwritten_inputs().into_iter().filter_map(into_output).collect();
        for call in &module.calls {
            let kernel = self.sources.binary_search(&call.source).expect("a run calls it");
            let buffers = list(call.arguments.iter().map(|&each| self.pointer(each, &ports)));
            calls += &format!("  CALL({kernel}, {buffers});\n");
            for (n, check) in call.checks.iter().enumerate() {
                calls += &refuse(
                    format!("fault.check == {}", n + 1),
                    "BAD_INDEX",
                    index_fault(check, "an index"),
                    "fault.value",
                );
            }
        }
        // An output that no kernel writes is an input, a weight or another output.
        for (position, &buffer) in (module.inputs.len()..).zip(&module.outputs) {
            if self.placement.is_weight[buffer] || self.port(buffer) != Some(position) {
                calls += &copy(position, self.pointer(buffer, &ports));
            }
        }
        let parts = [
            ("abi", ABI.to_owned()),
            ("floor", FLOOR.to_owned()),
            ("processor", self.processor_check(target)),
            ("target", target.name().to_owned()),
            ("header", list(weights::header(module))),
            ("parameters", interface.declarations()),
            ("sizes", list(sizes.into_iter().chain(["0".to_owned()]))),
            ("arena_bytes", self.arena_bytes().to_string()),
            ("checks", checks),
            ("calls", calls),
        ];
        fill(include_str!("interface.c"), &interface.name, &parts)
    }
}
