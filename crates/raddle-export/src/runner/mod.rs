//! The source of `./run`, which calls an exported program on `.npy` files.

use std::collections::BTreeMap;

use raddle_module::Module;

use crate::interface::{Interface, Port};
use crate::text::{FLOOR, element_type, extent, fill, list, string};

/// The parts of templates that every exported command and its Makefile share.
pub fn shared_parts() -> [(&'static str, String); 2] {
    let files = [include_str!("npy.c"), include_str!("outputs.c")].join("\n");
    [("npy", files), ("guard", include_str!("guard.mk").to_owned())]
}

/// `workspace_bytes` is an expression in C.
pub fn source(interface: &Interface, module: &Module, workspace_bytes: String) -> String {
    // Each run is the first of a stream, which settles the sizes that only state has.
    let firsts = module
        .state_ports()
        .flat_map(|(own, pair)| module.sizes.inputs[own[0]].iter().zip(&pair.first));
    let firsts = firsts.filter(|(own, first)| own != first);
    let firsts =
        BTreeMap::from_iter(firsts.filter_map(|(own, first)| Some((own.as_var()?, extent(first)))));
    let tensor = |Port { stem, dtype, shape, .. }: &Port| {
        let (name, kind, bytes) = (string(stem), dtype.numpy_kind(), dtype.bytes());
        format!("  {{{name}, '{kind}', {bytes}, {}, {{0}}, NULL}},\n", shape.len())
    };
    // An input's axis gives a size if it is a multiple of it, plus a constant.
    let size = |size: &raddle_ir::Size| {
        let axes = interface.inputs.iter().enumerate().flat_map(|(input, port)| {
            port.shape.iter().enumerate().map(move |(axis, extent)| (input as i64, axis, extent))
        });
        let mut sources =
            axes.filter(|each| each.2.vars() == [size.var]).filter_map(|(input, axis, extent)| {
                Some([input, axis as i64, extent.stride(size.var)?, extent.offset()])
            });
        let source = list(sources.next().unwrap_or([
            -1 - i64::from(firsts.contains_key(&size.var)),
            0,
            0,
            0,
        ]));
        format!("  {{{}, {}, {}, {source}}},\n", string(&size.name), size.least, size.most)
    };
    let shapes = interface.ports().enumerate().flat_map(|(n, port)| {
        let axes = port.shape.iter().enumerate();
        axes.map(move |(axis, each)| format!("  tensors[{n}].shape[{axis}] = {};\n", extent(each)))
    });
    let shapes = firsts
        .iter()
        .map(|(&var, own)| format!("  {} = {own};\n", extent(&var.into())))
        .chain(shapes);
    let has_state = !module.states.is_empty();
    let sizes = (0..interface.sizes.len()).map(|n| format!(", sizes[{n}]"));
    let sizes = has_state.then(|| ", stream".to_owned()).into_iter().chain(sizes);
    let stream = "  static model_stream *stream;\n  model_stream_free(stream), stream = model_stream_new();\n";
    let types = interface.ports().map(|port| element_type(port.dtype));
    let pointers = types.enumerate().map(|(n, own)| format!(", ({own} *)tensors[{n}].data"));
    let parts = [
        ("workspace_bytes", workspace_bytes),
        ("stream", fill(if has_state { stream } else { "" }, &interface.name, &[])),
        ("floor", FLOOR.to_owned()),
        ("input_count", interface.inputs.len().to_string()),
        ("tensor_count", interface.ports().count().to_string()),
        ("size_count", interface.sizes.len().to_string()),
        ("tensors", interface.ports().map(tensor).collect()),
        ("dimensions", interface.sizes.iter().map(size).collect()),
        ("shapes", shapes.collect()),
        ("arguments", sizes.chain(pointers).collect()),
    ];
    fill(include_str!("run.c"), &interface.name, &[&parts[..], &shared_parts()].concat())
}
