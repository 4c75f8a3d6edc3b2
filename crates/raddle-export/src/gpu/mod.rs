//! The files of a program that is exported for a GPU.

use raddle_module::gpu::{Launch, Repeat, TensorMap};
use raddle_module::{ALIGNMENT, Call, Module};

use raddle_target::Gpu;

use crate::entry::Entry;
use crate::interface::{Interface, Port};
use crate::runner;
use crate::text::{MARK, element_type, fill, list};

/// Each text file's name and contents. The weights go in `NAME.weights`.
pub fn sources(interface: &Interface, module: &Module, gpu: &Gpu) -> Vec<(String, String)> {
    let (name, entry) = (&interface.name, Entry::new(interface, module));
    let (ports, buffers) = (&entry.ports, module.inputs.iter().chain(&module.outputs));
    let most_maps =
        module.calls.iter().flat_map(|call| &call.launches).map(|launch| launch.maps.len());
    let on_device =
        |(n, port): (usize, &Port)| format!(", ({} *)on_device[{n}]", element_type(port.dtype));
    let mut parts = vec![
        ("workspace_bytes", (entry.placement.arena_bytes() + ALIGNMENT).to_string()),
        ("ports", ports.iter().map(|port| format!(", {port}")).collect()),
        ("most_maps", most_maps.fold(1, usize::max).to_string()),
        ("architecture", gpu.architecture.trim_start_matches("sm_").to_owned()),
        ("calls", calls(&entry)),
        ("tensors", list(ports.iter().map(|port| format!("(void *){port}")))),
        ("bytes", list(buffers.map(|&buffer| module.buffers[buffer].bytes))),
        ("input_count", module.inputs.len().to_string()),
        ("tensor_count", ports.len().to_string()),
        ("arguments", interface.ports().enumerate().map(on_device).collect()),
    ];
    parts.extend(entry.parts().into_iter().chain(runner::shared_parts()));
    let filled = |template| fill(template, name, &parts);
    let kernels = module.cuda_source(&format!("{name}_kernel"));
    vec![
        (format!("{name}.h"), filled(include_str!("model.h"))),
        ("kernels.cu".into(), format!("/* {MARK}. launch.cu includes it. */\n\n{kernels}")),
        ("launch.cu".into(), filled(include_str!("launch.cu"))),
        ("staged.cu".into(), filled(include_str!("staged.cu"))),
        (
            "run.c".into(),
            runner::source(
                interface,
                module,
                format!("{}_WORKSPACE_BYTES", name.to_ascii_uppercase()),
            ),
        ),
        ("Makefile".into(), filled(include_str!("rules.mk"))),
    ]
}

fn calls(entry: &Entry) -> String {
    let (module, mut text) = (entry.module, String::new());
    for (input, port, bytes) in entry.fixed_inputs() {
        text += &format!(
            "  static const unsigned char fixed_{port}[] = {{{}}};\n  \
             unsigned char given_{port}[sizeof fixed_{port}];\n  READ(given_{port}, {port});\n",
            list(bytes)
        );
        let test = format!("memcmp(given_{port}, fixed_{port}, sizeof fixed_{port})");
        text += &entry.refuse_changed(&test, input);
    }
    let copy = |to: String, from: String, buffer: usize| {
        let bytes = module.buffers[buffer].bytes;
        let call =
            format!("cudaMemcpyAsync({to}, {from}, {bytes}, cudaMemcpyDeviceToDevice, stream)");
        if to == from { String::new() } else { format!("  if ({to} != {from}) TRY({call});\n") }
    };
    let port = |position: usize| format!("(char *){}", entry.ports[position]);
    for input in module.overwritten_inputs() {
        let buffer = module.inputs[input];
        text += &copy(entry.pointer(buffer, "char"), port(input), buffer);
    }
    text.extend(module.calls.iter().map(|own| call(entry, own)));
    // An output that no kernel writes is an input, a weight or another output.
    for (position, &buffer) in (module.inputs.len()..).zip(&module.outputs) {
        text += &copy(port(position), entry.pointer(buffer, "char"), buffer);
    }
    text
}

fn call(entry: &Entry, call: &Call) -> String {
    let mut launches = Vec::from_iter(call.launches.iter().map(|own| launch(entry, call, own)));
    let Some(Repeat { steps, count, condition }) = call.repeat else { return launches.concat() };
    let read = |name: &str, argument: usize| {
        let buffer = call.arguments[argument];
        let element = element_type(entry.module.buffers[buffer].dtype);
        format!("  {element} {name};\n  READ({name}, {});\n", entry.pointer(buffer, "char"))
    };
    if let Some((after, truth)) = condition {
        launches.insert(after, read("goes_on", truth) + "  if (!goes_on) break;\n");
    }
    let (start, limit) =
        count.map(|own| (read("count", own), " && step < count")).unwrap_or_default();
    let body = launches.concat();
    format!(
        "  {{\n{start}  for (long long step = 0; step < {steps}{limit}; step++) {{\n{body}  }}\n  }}\n"
    )
}

fn launch(entry: &Entry, call: &Call, launch: &Launch) -> String {
    let present = |turns: &Vec<usize>| {
        let pointer = |&own: &usize| entry.pointer(call.arguments[own], "char");
        match &turns[..] {
            [only] => pointer(only),
            _ => format!("in_turn(step, {})", list(turns.iter().map(pointer))),
        }
    };
    let pointers = Vec::from_iter(launch.arguments.iter().map(present));
    let (mut text, mut parameters) = (String::new(), Vec::new());
    for (n, (argument, map)) in launch.maps.iter().enumerate() {
        let base = format!("{} + {}", pointers[*argument], map.offset);
        text += &format!("  TRY(encode(&maps[{n}], {base}, {}));\n", map_shape(&map.at_sizes(&[])));
        parameters.push(format!("maps[{n}]"));
    }
    parameters.extend(pointers.into_iter().chain(["record".into()]));
    parameters.extend(call.repeat.as_ref().map(|_| "step".into()));
    let checks = &call.checks[launch.checks.clone()];
    if !checks.is_empty() {
        text += "  TRY(cudaMemsetAsync(record, 0, sizeof fault, stream));\n";
    }
    text += &format!(
        "  TRY(launch((const void *){}_kernel_{}, dim3({}), {}, dim3({}), {}, stream, {}));\n",
        entry.interface.name,
        launch.source,
        list(launch.blocks(&[])),
        launch.resident.unwrap_or(0),
        list(launch.block),
        launch.shared_bytes,
        list(parameters)
    );
    if !checks.is_empty() {
        text += "  READ(fault, record);\n";
    }
    text + &entry.refuse_faults(checks)
}

fn map_shape(map: &TensorMap) -> String {
    let swizzle = if map.swizzle == 0 { "NONE".to_owned() } else { format!("{}B", map.swizzle) };
    let lists = [&map.dims, &map.strides, &map.box_dims, &map.element_strides];
    format!(
        "(map_shape{{CU_TENSOR_MAP_DATA_TYPE_{}{}, {}, CU_TENSOR_MAP_SWIZZLE_{swizzle}, {}}})",
        if map.rounds { "TFLOAT" } else { "UINT" },
        8 * map.dtype.bytes(),
        map.dims.len(),
        list(lists.map(|numbers| format!("{{{}}}", list(numbers))))
    )
}
