//! The parts of an exported program that only one with state has.

use raddle_module::Module;

use crate::text::{Parts, buffer_bytes, extent, fill, list};

pub fn parts(name: &str, module: &Module) -> Parts {
    let (mut growth, mut extents, mut sizes) = (Vec::new(), [vec![], vec![]], [vec![], vec![]]);
    for ([input, output], pair) in module.state_ports() {
        let grows = |(axis, first): (usize, &raddle_ir::Index)| {
            u8::from(first.as_constant() == Some(0)) + u8::from(pair.appends == Some(axis))
        };
        growth.extend(pair.first.iter().enumerate().map(grows));
        extents[0].extend(module.sizes.inputs[input].iter().map(extent));
        extents[1].extend(module.sizes.outputs[output].iter().map(extent));
        sizes[0].push(buffer_bytes(&module.buffers[module.inputs[input]]));
        sizes[1].push(buffer_bytes(&module.buffers[module.outputs[output]]));
    }
    let tables = [
        ("state_count", module.states.len().to_string()),
        ("extent_count", growth.len().to_string()),
        ("is_appended", list(module.states.iter().map(|own| u8::from(own.appends.is_some())))),
        ("growth", list(growth.into_iter().chain([0]))),
    ];
    let [before, after] = extents.map(|own| list(own.into_iter().chain(["0".to_owned()])));
    let begin = format!(
        "  const raddle_int state_bytes[] = {{{}}};\n  \
         status = begin(context, stream, (const raddle_int[]){{{before}}}, state_bytes);\n  \
         if (status) return status;\n",
        list(sizes.concat())
    );
    let parts = [
        ("stream_header", fill(include_str!("stream.h"), name, &[])),
        ("stream_source", fill(include_str!("stream.c"), name, &tables)),
        ("stream_parameter", format!(", {name}_stream *stream")),
        ("begin", begin),
        ("advance", format!("  advance(stream, (const raddle_int[]){{{after}}}, state_bytes);\n")),
    ];
    parts
        .map(|(key, text)| (key, if module.states.is_empty() { String::new() } else { text }))
        .into()
}
