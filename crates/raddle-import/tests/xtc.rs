//! XTC's graphs, and descriptors as far as the steps that they become.

use std::path::Path;

use raddle_import::xtc;
use raddle_ir::{Array, Graph, Scalar, interpreter};
use raddle_lang::diagnostic::Source;

fn read(text: &str) -> Result<Graph, String> {
    xtc::read_graph(&Source::new("g.yaml", text)).map_err(|error| error.to_string())
}

fn example(name: &str) -> Graph {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/xtc/graphs");
    xtc::read_graph(&Source::read(&folder.join(format!("{name}.graph.yaml"))).unwrap()).unwrap()
}

fn one_node(name: &str, attributes: &str, shapes: &[&[usize]]) -> String {
    let input = |(n, shape)| {
        format!("{{uid: '%{n}', expr: {{type: {{shape: {shape:?}, dtype: float32}}}}}}")
    };
    let inputs: Vec<_> = shapes.iter().enumerate().map(input).collect();
    let args = ["'%0'", "'%1'"][..shapes.len()].join(", ");
    let node = format!(
        "{{uid: '%9', expr: {{op: {{name: {name}, attrs: {{{attributes}}}}}, args: [{args}]}}}}"
    );
    format!("inputs: [{}]\noutputs: [{{uid: '%9'}}]\nnodes:\n- {node}\n", inputs.join(", "))
}

/// The first output, when each input counts up from 1.
fn evaluate(graph: &Graph) -> (Vec<usize>, Vec<i64>) {
    let input = |&id| {
        let shape = graph[id].shape().into_iter().map(|n| n as usize).collect();
        Array::from_values(graph[id].dtype, shape, (1..=graph[id].elements()).map(Scalar::Int))
    };
    let output = interpreter::run(graph, &Vec::from_iter(graph.inputs().iter().map(input)))
        .unwrap()
        .remove(0);
    (output.shape().to_vec(), output.values().map(Scalar::as_i64).collect())
}

fn round_trip(graph: &Graph) -> Graph {
    let written = xtc::write_graph(graph).unwrap();
    let again = read(&written).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(xtc::write_graph(&again).unwrap(), written);
    again
}

#[test]
fn every_operator_computes_its_definition_before_and_after_a_round_trip() {
    let check = |name, attributes, shapes: &[&[usize]], shape: &[usize], values: &[i64]| {
        let graph =
            read(&one_node(name, attributes, shapes)).unwrap_or_else(|error| panic!("{error}"));
        for graph in [&graph, &round_trip(&graph)] {
            assert_eq!(evaluate(graph), (shape.to_vec(), values.to_vec()), "{name} {attributes}");
        }
    };
    check("matmul", "", &[&[2, 2], &[2, 3]], &[2, 3], &[9, 12, 15, 19, 26, 33]);
    check("matmul", "", &[&[1, 2, 2], &[4, 1, 2]], &[1, 2], &[50, 60]);
    check("conv2d", "", &[&[1, 2, 3, 1], &[2, 2, 1, 1]], &[1, 1, 2, 1], &[37, 47]);
    check("conv2d", "stride: [2, 1]", &[&[3, 2, 1], &[1, 1, 1, 1]], &[2, 2, 1], &[1, 2, 5, 6]);
    check("conv2d", "stride: 2", &[&[2, 1, 1, 2, 2], &[1, 1, 2, 1]], &[2, 1, 1, 1, 1], &[5, 17]);
    check("relu", "threshold: 3", &[&[2, 2]], &[2, 2], &[3, 3, 3, 4]);
    check(
        "pad",
        "padding: [0, 1], constant_value: -1.0",
        &[&[1, 2]],
        &[2, 3],
        &[1, 2, -1, -1, -1, -1],
    );
    check("pad", "padding: {-1: [2, 0]}", &[&[1, 2]], &[1, 4], &[0, 0, 1, 2]);
    check("pad", "padding: [[1, 1]]", &[&[1, 2]], &[1, 4], &[0, 1, 2, 0]);
    check("pad", "padding: {}", &[&[1, 2]], &[1, 2], &[1, 2]);
    for padding in ["padding: 1", "padding: [1]", "padding: {-3: &a [1, 1], -2: *a}"] {
        check("pad2d", padding, &[&[1, 1, 1, 1]], &[1, 3, 3, 1], &[0, 0, 0, 0, 1, 0, 0, 0, 0]);
    }
    for padding in ["padding: [1, 0, 0, 2]", "padding: [[1, 0], !!python/tuple [0, 2]]"] {
        check("pad2d", padding, &[&[1, 1, 1]], &[2, 3, 1], &[0, 0, 0, 1, 0, 0]);
    }
    check("pad2d", "padding: [1, 0], axes: [0, -1]", &[&[1, 1, 1]], &[2, 1, 2], &[0, 0, 0, 1]);
    check("unpad", "padding: 1", &[&[3, 4]], &[1, 2], &[6, 7]);
    check("unpad", "padding: {0: [0, 1]}", &[&[2, 2]], &[1, 2], &[1, 2]);
    check("transpose", "axes: []", &[&[2, 3]], &[3, 2], &[1, 4, 2, 5, 3, 6]);
    check("transpose", "axes: [2, 0, 1]", &[&[1, 2, 3]], &[3, 1, 2], &[1, 4, 2, 5, 3, 6]);
    check("reshape", "", &[&[2, 2]], &[4], &[1, 2, 3, 4]);
    check("reshape", "shape: [-1, 2]", &[&[2, 3]], &[3, 2], &[1, 2, 3, 4, 5, 6]);
}

#[test]
fn the_examples_round_trip_with_their_names_and_axes() {
    for name in ["conv2d", "matmul_relu", "pad_matmul_unpad", "resnet18_stem", "yolo9000_12"] {
        assert_eq!(round_trip(&example(name)).to_string(), example(name).to_string());
    }
    let odd = one_node("relu", "", &[&[2]]).replace("- {uid", "- {name: \"a: \\\"é\\\"\\n#\", uid");
    let graph = round_trip(&read(&odd).unwrap());
    assert_eq!(graph[graph.outputs()[0].tensor].label, "a: \"é\"\n#");
}

#[test]
fn a_kernel_is_written_if_its_stages_are_operators() {
    let write = |text| {
        let kernel =
            raddle_lang::read_kernel(&Source::new("k.rad", text), &Default::default()).unwrap();
        xtc::write_graph(&kernel.graph).map_err(|error| error.to_string())
    };
    let written = write(include_str!("../../../examples/kernels/conv_relu.rad")).unwrap();
    assert!(["name: pad", "name: conv2d", "name: relu"].iter().all(|op| written.contains(op)));
    let error = write(include_str!("../../../examples/kernels/softmax.rad")).unwrap_err();
    assert!(error.contains("`m` is none of XTC's operators"), "{error}");
    let transposed = "kernel k(a: f32[3, 3]) -> c { c[i, j] = sum(k) a[i, k] * a[j, k] }";
    assert!(write(transposed).is_err());
}

#[test]
fn bad_graphs_are_refused() {
    let relu = one_node("relu", "", &[&[2]]);
    let laughs: String = (0..40).map(|n| format!("a{}: &a{0} [*a{n}, *a{n}]\n", n + 1)).collect();
    let cases = [
        (one_node("matmull", "", &[&[2]]), "did you mean `matmul`?"),
        (one_node("matmul", "", &[&[2, 3]]), "a list of 2"),
        (one_node("matmul", "", &[&[2, 3], &[2, 3]]), "cannot multiply [2, 3] by [2, 3]"),
        (one_node("conv2d", "strides: 2", &[&[2, 2, 1], &[1, 1, 1, 1]]), "did you mean `stride`?"),
        (one_node("conv2d", "stride: 0", &[&[2, 2, 1], &[1, 1, 1, 1]]), "from 1 to"),
        (one_node("conv2d", "", &[&[2, 2, 1], &[3, 3, 1, 1]]), "does not suit"),
        (one_node("pad", "", &[&[2, 2]]), "`padding` is missing"),
        (one_node("pad", "padding: -1", &[&[2, 2]]), "from 0 to"),
        (one_node("pad", "padding: {2: [1, 1]}", &[&[2, 2]]), "rank 2"),
        (one_node("pad", "padding: 1000000000000", &[&[2, 2]]), "too large"),
        (one_node("unpad", "padding: 1", &[&[2, 2]]), "leaves nothing"),
        (one_node("transpose", "axes: [0, -2]", &[&[2, 2]]), "listed twice"),
        (one_node("reshape", "shape: [-1, -1]", &[&[2, 2]]), "cannot take the shape"),
        (one_node("reshape", "shape: [0, -1]", &[&[2, 2]]), "cannot take the shape"),
        (one_node("relu", "threshold: high", &[&[2]]), "a value of float32"),
        (relu.replace("float32", "float23"), "did you mean `float32`?"),
        (relu.replace("shape: [2], ", ""), "`shape` is missing"),
        (relu.replace("args: ['%0']", "args: ['%9']"), "must come after"),
        (relu.replace("'%9'", "'%0'"), "used twice"),
        (relu.replace("[{uid: '%9'}]", "[]"), "no outputs"),
        (relu.replace("}}\n", ""), "not valid YAML"),
        ("i:\nj:\n".to_owned(), "a descriptor goes after"),
        (String::new(), "empty"),
        (format!("a0: &a0 x\n{laughs}"), "the limits are"),
        (format!("{}x", "- ".repeat(100)), "the limits are"),
    ];
    for (text, expected) in cases {
        let error = read(&text).expect_err(expected);
        assert!(error.contains(expected) && error.contains("g.yaml"), "{expected}\n{error}");
    }
}

fn steps(graph: &Graph, node: Option<&str>, text: &str) -> Result<String, String> {
    let schedule = xtc::read_descriptor(&Source::new("d.yaml", text), graph, node);
    schedule.map(|schedule| schedule.to_string()).map_err(|error| error.to_string())
}

#[test]
fn the_spellings_of_a_descriptor_agree() {
    let graph = example("matmul");
    let expected = "schedule {
  C.split(i, 4) -> i, i0
  C.split(j, 16) -> j, j0
  C.reorder(i, j, k, i0, j0)
  C.parallel(i)
  C.pack(arg1, j)
  C.accumulate(j)
  C.unroll(i0, 2)
  C.vectorize(j0)
}\n";
    for text in [
        "i: parallelize\nj: pack=(1,None,True) buffer=default\nk:\ni#4: unroll=2\nj#16: vectorize",
        "I: parallelize=1\nJ:\nB: pack\nC: pack\nK: unroll=False\nI#4: unroll=2 full\nJ#16: Vectorize",
        "\u{feff}i:\r\n  parallelize: true\r\n\r\nj:\r\n  pack: [B, null, false]\r\n  buffer: default\r\n\
         k:\r\ni#4:\r\n  unroll: 2\r\nj#16:\r\n  vectorize:\r\n",
        r#"{"i": {"parallelize": True}, "j": "pack=('B', None, False) buffer='local'", "k": {},
            "i#4": {"unroll": 2, "fuse_producer": None}, "J": "size=16 vectorize"}"#,
    ] {
        assert_eq!(steps(&graph, None, text).unwrap_or_else(|error| panic!("{error}")), expected);
    }
}

#[test]
fn a_descriptor_finds_its_node() {
    let layer = example("resnet18_02");
    assert!(steps(&layer, None, "b:\nh:\nw:\nf:\nr:\ns:\nc:").unwrap().contains("conv.reorder"));
    assert!(
        steps(&layer, Some("relu"), "i:\nj:\nl:\nk:").unwrap().contains("relu.reorder(i, j, l, k)")
    );
    assert!(steps(&layer, Some("cnv"), "i:").unwrap_err().contains("`pad`, `conv`, `relu`"));
    let transpose = read(&one_node("transpose", "", &[&[2, 3]])).unwrap();
    assert!(steps(&transpose, None, "i:").unwrap().contains("t9.fuse(i, j) -> i"));
    let batched = read(&one_node("conv2d", "", &[&[2, 3, 1, 1, 1], &[1, 1, 1, 1]])).unwrap();
    assert!(
        steps(&batched, None, "b:\nh:\nw:\nf:\nr:\ns:\nc:")
            .unwrap()
            .contains("fuse(b_0, b_1) -> b")
    );
}

#[test]
fn what_xtc_refuses_is_refused() {
    let graph = example("matmul_ragged");
    let cases = [
        ("- i", "expected a map"),
        ("i: unrol|j:|k:", "did you mean `unroll`?"),
        ("i: buffer|j:|k:", "buffer=default"),
        ("i: vectorize=2|j:|k:", "it is a switch"),
        ("i: unroll unroll=2|j:|k:", "given twice"),
        ("i: unroll=0|j:|k:", "1 or more"),
        ("i: unroll=2+2|j:|k:", "found `2+2`"),
        ("i: unroll=print('x')|j:|k:", "expected a whole number"),
        ("i: pack=(1,None)|j:|k:", "wrong value for `pack`"),
        ("i: pack=(2,None,False)|j:|k:", "has no input 2"),
        ("i: full partial|j:|k:", "both `full` and `partial`"),
        ("A: pack|i:|j:|k:", "no loop is listed before"),
        ("i:|j:|k:|i#4#2:", "found `4#2`"),
        ("i:|j:|k:|i#0:", "1 or more"),
        ("i:|j:|k:|j#nr:", "parameter `nr` has no value"),
        ("i:|j:|k:|constraints: [nr == 16]", "search space"),
        ("i:|j:|k:|x:", "no axis `x`"),
        ("i:|j:|k:|i:", "listed twice"),
        ("i:|j:", "`k` of node `C` is never listed"),
        ("i#4:|i:|j:|k:", "comes before `i`"),
        ("i:|j:|k:|i#4:|i#8:", "larger than the 4 elements"),
        ("i:|j:|k:|i#4: unroll=8", "larger than its tile"),
        ("j:|k:|i[4]:", "this is no segment"),
        ("j:|k:|i[:4]:|  i:|i[4:]:", "listed twice"),
        ("i:|j:|k:|i[:4]:|i[4:]:", "listed twice"),
        ("j:|k:|i[:4]:|  i#8:|i[4:]:", "larger than the 4 elements"),
        ("j:|k:|i[:4]:|i[5:]:", "leaves a gap"),
        ("j:|k:|i[:4]:|i[3:]:", "overlaps"),
        ("j:|k:|i[:4]:|i[4:2]:", "is empty"),
        ("j:|k:|i[0:]:|i[:]:", "is empty"),
        ("j:|k:|i[:4:]:|i[:40:]:", "stops at 44"),
        ("k:|i[:4]:|j[4:]:", "not of `i`"),
        ("j:|i[:4]:|i[4:]:|k:", "comes after a segment"),
        ("j:|i[:4]:|  k:|i[4:]:", "never listed"),
    ];
    for (text, expected) in cases {
        let error = steps(&graph, None, &text.replace('|', "\n")).expect_err(text);
        assert!(error.contains(expected) && error.contains("d.yaml:"), "{text}\n{error}");
    }
}

/// Appends a valid descriptor. For each axis, `axes` has the elements around it and whether it is
/// listed: 0 for not yet, 1 as a whole, 2 as a tile or a segment.
fn draw(text: &mut String, mut axes: [(u64, u8); 3], depth: usize, state: &mut u64) {
    let mut below = |limit: u64| {
        *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (*state >> 33) % limit
    };
    let (indent, is_cut) = ("  ".repeat(depth), depth < 3 && below(2) == 0);
    let mut keys = Vec::new();
    let drawn: Vec<_> = (0..below(6)).map(|_| (below(3) as usize, true)).collect();
    for (n, may_tile) in drawn.into_iter().chain((0..3).map(|n| (n, false))) {
        let (name, (around, listed)) = (["i", "j", "k"][n], axes[n]);
        let size = 1 + below(around);
        if listed == 0 && (may_tile || !is_cut) {
            keys.push(name.to_owned());
            axes[n].1 = 1;
        } else if listed > 0 && may_tile && !keys.contains(&format!("{name}#{size}")) {
            keys.push(format!("{name}#{size}"));
            axes[n] = (size, 2);
        }
    }
    text.extend(keys.iter().map(|key| format!("{indent}{key}:\n")));
    let first = below(3) as usize;
    let Some(n) = (first..first + 3).map(|n| n % 3).find(|&n| is_cut && axes[n].1 != 1) else {
        return;
    };
    let mut cuts = [0, below(axes[n].0), below(axes[n].0), axes[n].0];
    cuts.sort();
    for range in cuts.windows(2).filter(|range| range[0] < range[1]) {
        *text += &format!("{indent}{}[{}:{}]:\n", ["i", "j", "k"][n], range[0], range[1]);
        axes[n] = (range[1] - range[0], 2);
        draw(text, axes, depth + 1, state);
    }
}

#[test]
fn any_nesting_of_tiles_and_segments_gives_steps_that_verify() {
    let (graph, mut state) = (example("matmul_ragged"), 0);
    for _ in 0..100 {
        let mut text = String::new();
        draw(&mut text, [(50, 0), (70, 0), (33, 0)], 0, &mut state);
        let source = Source::new("d.yaml", &text);
        let schedule =
            xtc::read_descriptor(&source, &graph, None).unwrap_or_else(|e| panic!("{text}{e}"));
        if let Err(refusal) = raddle_schedule::apply(&graph, &schedule) {
            panic!("{text}{schedule}{}", source.refusal(&refusal));
        }
    }
}
