//! The files of a program that is exported for a GPU.

use raddle_module::gpu::TensorMap;
use raddle_module::{ALIGNMENT, Call, Module};

use super::text::{element_type, fill, list, string};
use super::{Interface, MARK, runner, weights};
use crate::error::index_fault;
use crate::placement::{Placement, place_without};

/// Each text file's name and contents. The weights go in `NAME.weights`.
pub fn sources(interface: &Interface, module: &Module) -> Vec<(String, String)> {
    let (name, parameters) = (&interface.name, interface.parameters());
    let buffers = [&module.inputs[..], &module.outputs].concat();
    let ports: Vec<_> = parameters.into_iter().map(|each| each.1).collect();
    let export =
        Export { module, name, placement: place_without(module, &buffers), buffers, ports };
    let arena_bytes = export.placement.bytes - export.placement.weight_bytes;
    let most_maps =
        module.calls.iter().flat_map(|call| &call.launch).map(|launch| launch.maps.len());
    let on_device = |(n, port): (usize, &super::Port)| {
        format!(", ({} *)on_device[{n}]", element_type(port.dtype))
    };
    let parts = [
        ("weights_bytes", (ALIGNMENT + export.placement.weight_bytes).to_string()),
        ("workspace_bytes", (arena_bytes + ALIGNMENT).to_string()),
        ("arena_bytes", arena_bytes.to_string()),
        ("description", interface.description()),
        ("parameters", interface.declarations()),
        ("header", list(weights::header(module))),
        ("ports", export.ports.iter().map(|port| format!(", {port}")).collect()),
        ("most_maps", most_maps.fold(1, usize::max).to_string()),
        ("calls", export.calls(interface)),
        ("tensors", list(export.ports.iter().map(|port| format!("(void *){port}")))),
        ("bytes", list(export.buffers.iter().map(|&buffer| module.buffers[buffer].bytes))),
        ("input_count", module.inputs.len().to_string()),
        ("tensor_count", export.ports.len().to_string()),
        ("arguments", interface.ports().enumerate().map(on_device).collect()),
    ];
    let parts = [&parts[..], &super::shared_parts()].concat();
    let filled = |template| fill(template, name, &parts);
    let kernels = crate::cuda::named_source(module, &format!("{name}_kernel"));
    vec![
        (format!("{name}.h"), filled(include_str!("model.h"))),
        ("kernels.cu".into(), format!("/* {MARK}. launch.cu includes it. */\n\n{kernels}")),
        ("launch.cu".into(), filled(include_str!("launch.cu"))),
        ("staged.cu".into(), filled(include_str!("staged.cu"))),
        ("run.c".into(), runner::source(interface)),
        ("Makefile".into(), filled(include_str!("rules.mk"))),
    ]
}

struct Export<'a> {
    module: &'a Module,
    name: &'a str,
    /// Inputs and outputs are left out of it: kernels use the caller's.
    placement: Placement,
    /// The buffer and the parameter of each input, and then of each output.
    buffers: Vec<usize>,
    ports: Vec<String>,
}

impl Export<'_> {
    fn pointer(&self, buffer: usize) -> String {
        match self.placement.offsets[buffer] {
            Some(offset) if self.placement.is_weight[buffer] => {
                format!("weights + {}", ALIGNMENT + offset)
            }
            Some(offset) => format!("workspace + {}", offset - self.placement.weight_bytes),
            None => {
                let port = super::port(self.module, buffer);
                format!("(char *){}", self.ports[port.expect("it is the caller's")])
            }
        }
    }

    fn refusal(&self, test: &str, status: &str, message: &str, value: &str) -> String {
        let (upper, message) = (self.name.to_ascii_uppercase(), string(message));
        format!(
            "  if ({test})\n    return refuse(context, {upper}_{status}, {message}, {value});\n"
        )
    }

    fn calls(&self, interface: &Interface) -> String {
        let mut text = String::new();
        for (input, port) in interface.inputs.iter().zip(&self.ports) {
            let Some(value) = input.fixed.as_ref().filter(|value| !value.is_empty()) else {
                continue;
            };
            text += &format!(
                "  static const unsigned char fixed_{port}[] = {{{}}};\n  \
                 unsigned char given_{port}[sizeof fixed_{port}];\n  READ(given_{port}, {port});\n",
                list(value.bytes())
            );
            let test = format!("memcmp(given_{port}, fixed_{port}, sizeof fixed_{port})");
            let message = format!(
                "a shape depends on the value of `{}`; build again to change it",
                input.stem
            );
            text += &self.refusal(&test, "BAD_SIZE", &message, "0");
        }
        let copy = |to: String, from: String, buffer: usize| {
            let bytes = self.module.buffers[buffer].bytes;
            let call =
                format!("cudaMemcpyAsync({to}, {from}, {bytes}, cudaMemcpyDeviceToDevice, stream)");
            if to == from { String::new() } else { format!("  if ({to} != {from}) TRY({call});\n") }
        };
        let port = |position: usize| format!("(char *){}", self.ports[position]);
        for input in self.module.overwritten_inputs() {
            text += &copy(self.pointer(self.buffers[input]), port(input), self.buffers[input]);
        }
        text.extend(self.module.calls.iter().map(|call| self.call(call)));
        // An output that no kernel writes is an input, a weight or another output.
        for (position, &buffer) in self.buffers.iter().enumerate().skip(self.module.inputs.len()) {
            text += &copy(port(position), self.pointer(buffer), buffer);
        }
        text
    }

    fn call(&self, call: &Call) -> String {
        let launch = call.launch.as_ref().expect("a GPU module has launches");
        let pointers: Vec<_> = call.arguments.iter().map(|&buffer| self.pointer(buffer)).collect();
        let (mut text, mut parameters) = (String::new(), Vec::new());
        for (n, (argument, map)) in launch.maps.iter().enumerate() {
            let base = format!("{} + {}", pointers[*argument], map.offset);
            text += &format!("  TRY(encode(&maps[{n}], {base}, {}));\n", map_shape(map));
            parameters.push(format!("maps[{n}]"));
        }
        if !call.checks.is_empty() {
            text += "  TRY(cudaMemsetAsync(record, 0, sizeof fault, stream));\n";
        }
        text += &format!(
            "  TRY(launch((const void *){}_kernel_{}, dim3({}), dim3({}), {}, stream, {}, record));\n",
            self.name,
            call.source,
            list(launch.grid),
            list(launch.block),
            launch.shared_bytes,
            list(parameters.into_iter().chain(pointers))
        );
        if !call.checks.is_empty() {
            text += "  READ(fault, record);\n";
        }
        for (n, check) in call.checks.iter().enumerate() {
            let test = format!("fault.check == {}", n + 1);
            text +=
                &self.refusal(&test, "BAD_INDEX", &index_fault(check, "an index"), "fault.value");
        }
        text
    }
}

fn map_shape(map: &TensorMap) -> String {
    let swizzle = if map.swizzle == 0 { "NONE".to_owned() } else { format!("{}B", map.swizzle) };
    let lists = [&map.dims, &map.strides, &map.box_dims, &map.element_strides];
    format!(
        "(map_shape{{CU_TENSOR_MAP_DATA_TYPE_UINT{}, {}, CU_TENSOR_MAP_SWIZZLE_{swizzle}, {}}})",
        8 * map.dtype.bytes(),
        map.dims.len(),
        list(lists.map(|numbers| format!("{{{}}}", list(numbers))))
    )
}
