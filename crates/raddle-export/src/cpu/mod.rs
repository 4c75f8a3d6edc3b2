//! The files of a program that is exported for a processor.

pub mod kernels;

use raddle_module::{ALIGNMENT, Module, padded};
use raddle_runtime::POOL;
use raddle_target::Target;

use crate::entry::{self, Entry};
use crate::interface::Interface;
use crate::runner;
use crate::text::{FLOOR, extent, fill, list};

/// Each text file's name and contents. The weights go in `NAME.weights`.
pub fn sources(interface: &Interface, module: &Module, target: &Target) -> Vec<(String, String)> {
    let (name, entry) = (&interface.name, Entry::new(interface, module));
    let (compiler, linking) = match target.foreign_architecture() {
        Some(each) => (format!("clang-19 --target={}", each.triple()), "-static -fuse-ld=lld"),
        None => ("cc".to_owned(), ""),
    };
    let mut parts = vec![
        ("workspace_bytes", workspace_bytes(module).to_string()),
        ("scratch_bytes", scratch_bytes(module).to_string()),
        ("pool", POOL.join("\n")),
        ("compiler", compiler),
        ("linking", linking.to_owned()),
        ("floor", FLOOR.to_owned()),
        ("sizes", list(entry.sizes.iter().map(String::as_str).chain(["0"]))),
        ("checks", checks(&entry)),
        ("calls", calls(&entry)),
    ];
    parts.extend(entry.parts());
    parts.extend(kernels::parts(name, module, target, interface.uses_f16));
    let filled = |template| fill(template, name, &parts);
    vec![
        (format!("{name}.h"), filled(include_str!("model.h"))),
        ("interface.c".into(), filled(include_str!("interface.c"))),
        ("kernels.c".into(), filled("@kernels@")),
        ("threads.c".into(), filled(include_str!("threads.c"))),
        ("run.c".into(), runner::source(interface)),
        ("Makefile".into(), filled(include_str!("rules.mk"))),
    ]
}

/// The memory that one run needs besides its weights, inputs and outputs. Never 0, so that it can
/// be the length of an array.
pub fn workspace_bytes(module: &Module) -> usize {
    entry::placement(module).arena_bytes().saturating_add(scratch_bytes(module)).max(ALIGNMENT)
}

fn scratch_bytes(module: &Module) -> usize {
    padded(module.calls.iter().map(|call| call.scratch).max().unwrap_or(0))
}

fn checks(entry: &Entry) -> String {
    let mut text = String::new();
    for (size, name) in entry.interface.sizes.iter().zip(&entry.sizes) {
        let (least, most) = (size.least, size.most);
        let message = format!("`{}` must be from {least} to {most}", size.name);
        let test = format!("{name} < {least} || {name} > {most}");
        text += &entry.refusal(&test, "BAD_SIZE", &message, name);
    }
    for (port, name, bytes) in entry.fixed_inputs() {
        let (values, count) = (list(bytes), bytes.len());
        let test = format!("differ({name}, (const unsigned char[]){{{values}}}, {count})");
        text += &entry.refuse_changed(&test, port);
    }
    text
}

fn calls(entry: &Entry) -> String {
    let Entry { interface, module, ports, .. } = entry;
    let copy = |to: usize, from: String| {
        let port = interface.ports().nth(to).expect("each buffer has its port");
        let extents: String =
            port.shape.iter().map(|each| format!(" * ({})", extent(each))).collect();
        format!("  copy({}, {from}, (size_t){}{extents});\n", ports[to], port.dtype.bytes())
    };
    let into_output =
        |input: usize| Some(copy(entry.port(module.inputs[input])?, ports[input].clone()));
    let mut text: String =
        module.overwritten_inputs().into_iter().filter_map(into_output).collect();
    let sources = kernels::called_sources(module);
    for call in &module.calls {
        let kernel = sources.binary_search(&call.source).expect("a run calls it");
        let buffers = list(call.arguments.iter().map(|&each| entry.pointer(each, "void")));
        text += &format!("  CALL({kernel}, {buffers});\n{}", entry.refuse_faults(call));
    }
    // An output that no kernel writes is an input, a weight or another output.
    for (position, &buffer) in (module.inputs.len()..).zip(&module.outputs) {
        if entry.placement.is_weight[buffer] || entry.port(buffer) != Some(position) {
            text += &copy(position, entry.pointer(buffer, "void"));
        }
    }
    text
}
