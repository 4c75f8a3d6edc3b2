//! The files of a program that is exported for a processor.

pub mod kernels;
mod stream;
pub mod workspace;

use raddle_ir::SizeSource;
use raddle_module::Module;
use raddle_runtime::POOL;
use raddle_target::Target;

use crate::entry::Entry;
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
    let void = entry.sizes.is_empty().then(|| "void".to_owned());
    let numbered = module.sizes.ranges.iter().filter(|size| size.source == SizeSource::RunNumber);
    let numbers = numbered.map(|size| format!("next_run() % {}", size.most));
    let given = list((0..entry.sizes.len()).map(|n| format!("sizes[{n}]")));
    let mut parts = vec![
        (
            "size_parameters",
            list(entry.sizes.iter().map(|own| format!("int64_t {own}")).chain(void)),
        ),
        ("given_sizes", list(entry.sizes.iter().map(String::as_str).chain(["0", "0"]))),
        ("pool", POOL.join("\n")),
        ("compiler", compiler),
        ("linking", linking.to_owned()),
        ("floor", FLOOR.to_owned()),
        ("sizes", list(entry.sizes.iter().cloned().chain(numbers).chain(["0".to_owned()]))),
        ("checks", checks(&entry)),
        ("calls", calls(&entry)),
    ];
    parts.extend(entry.parts().into_iter().chain(workspace::parts(&entry)));
    parts.extend(stream::parts(name, module));
    parts.extend(kernels::parts(name, module, target, interface.uses_f16));
    let filled = |template| fill(template, name, &parts);
    vec![
        (format!("{name}.h"), filled(include_str!("model.h"))),
        ("interface.c".into(), filled(include_str!("interface.c"))),
        ("kernels.c".into(), filled("@kernels@")),
        ("threads.c".into(), filled(include_str!("threads.c"))),
        (
            "run.c".into(),
            runner::source(interface, module, format!("{name}_workspace_bytes({given})")),
        ),
        ("Makefile".into(), filled(include_str!("rules.mk"))),
    ]
}

fn checks(entry: &Entry) -> String {
    let mut text = String::new();
    for (size, name) in entry.interface.sizes.iter().zip(&entry.sizes) {
        let (least, most) = (size.least, size.most);
        let message = format!("`{}` must be from {least} to {most}", size.name);
        let test = format!("{name} < {least} || {name} > {most}");
        text += &entry.refusal(&test, "BAD_SIZE", &message, name);
    }
    for guard in &entry.module.sizes.guards {
        let message = format!("the sizes must have {}", entry.module.sizes.show(guard));
        text += &entry.refusal(&format!("{} < 0", extent(guard)), "BAD_SIZE", &message, "0");
    }
    for (port, name, bytes) in entry.fixed_inputs() {
        let (values, count) = (list(bytes), bytes.len());
        let test = format!("differ({name}, (const unsigned char[]){{{values}}}, {count})");
        text += &entry.refuse_changed(&test, port);
    }
    text
}

fn calls(entry: &Entry) -> String {
    let Entry { module, ports, .. } = entry;
    let copy = |to: usize, from: String| {
        let output = to - module.inputs.len();
        let extents =
            module.sizes.outputs[output].iter().map(|each| format!(" * ({})", extent(each)));
        let bytes = module.buffers[module.outputs[output]].dtype.bytes();
        format!("  copy({}, {from}, (size_t){bytes}{});\n", ports[to], extents.collect::<String>())
    };
    let into_output =
        |input: usize| Some(copy(entry.port(module.inputs[input])?, ports[input].clone()));
    let mut text: String =
        module.overwritten_inputs().into_iter().filter_map(into_output).collect();
    let pointer = |buffer: usize| {
        let slot = entry.placement.phases[0].slots.iter().position(|own| own.buffer == buffer);
        slot.map_or_else(|| entry.pointer(buffer, "void"), |n| format!("workspace + starts[{n}]"))
    };
    let sources = kernels::called_sources(module);
    for call in &module.calls {
        let kernel = sources.binary_search(&call.source).expect("a run calls it");
        let buffers = list(call.arguments.iter().map(|&each| pointer(each)));
        text += &format!("  CALL({kernel}, {buffers});\n{}", entry.refuse_faults(&call.checks));
    }
    // An output that no kernel writes is an input, a weight or another output.
    for (position, &buffer) in (module.inputs.len()..).zip(&module.outputs) {
        if entry.placement.is_weight[buffer] || entry.port(buffer) != Some(position) {
            text += &copy(position, entry.pointer(buffer, "void"));
        }
    }
    text
}
