//! The kernel language: what programs mean, what is refused, and that printed text reads back.

use raddle_ir::Bindings;
use raddle_ir::{Array, DType, Scalar, interpreter};
use raddle_lang::Kernel;
use raddle_lang::diagnostic::Source;
use raddle_schedule::{Action, Digit, LayoutDimension, Schedule, Step};

const X: [f64; 4] = [-3.0, 1.0, 4.0, -2.0];

fn read_with(text: &str, bindings: &Bindings) -> Result<Kernel, String> {
    raddle_lang::read_kernel(&Source::new("k.rad", text), bindings)
        .map_err(|error| error.to_string())
}

fn read(text: &str) -> Result<Kernel, String> {
    read_with(text, &Bindings::default())
}

fn kernel(body: &str) -> String {
    format!("kernel k(x: f32[4], n: i32[4]) -> y {{\n{body}\n}}\n")
}

fn array(dtype: DType, values: &[f64]) -> Array {
    Array::from_values(dtype, vec![values.len()], values.iter().map(|&value| Scalar::Float(value)))
}

fn evaluate(text: &str) -> Vec<f64> {
    let graph = read(text).unwrap_or_else(|error| panic!("{error}")).graph;
    let inputs = [array(DType::F32, &X), array(DType::I32, &[3.0, 0.0, 2.0, 1.0])];
    interpreter::run(&graph, &inputs).unwrap()[0].values().map(Scalar::as_f64).collect()
}

#[test]
fn definitions_mean_what_they_say_and_so_does_their_printed_graph() {
    let cases: [(&str, &[f64]); 27] = [
        ("y[i] = 1 - x[i] * 2 - -1", &[8.0, 0.0, -6.0, 6.0]),
        ("y[i] = -x[i] / (1 / 2)", &[6.0, -2.0, -8.0, 4.0]),
        ("y[i] = max(x[i], 0) + min(abs(x[i]), 2e0) + pow(x[i], 2)", &[11.0, 3.0, 22.0, 6.0]),
        ("y[] = sum(k) x[k] * f32(k)", &[3.0]),
        ("y = prod(k) x[k]", &[24.0]),
        ("m = maximum(k) x[k]  y[i] = x[i] - m", &[-7.0, -3.0, 0.0, -6.0]),
        ("y[i < 2] = minimum(k < 2) x[i * 2 + k]", &[-3.0, -2.0]),
        ("y[i < 2] = x[i]", &[-3.0, 1.0]),
        ("y[i < 4] = x[3 - i]", &[-2.0, 4.0, 1.0, -3.0]),
        ("y[i < 4] = x[i % 2 * 2 + i / 2]", &[-3.0, 4.0, 1.0, -2.0]),
        ("y[i < 4] = (i - 3) / 2", &[-2.0, -1.0, -1.0, 0.0]),
        ("y[i] = (n[i] - 3) / 2", &[0.0, -1.0, 0.0, -1.0]),
        ("y[i] = x[n[i]]", &[-2.0, -3.0, 4.0, 1.0]),
        ("y[i] = i32(x[i] / 2) % 2", &[-1.0, 0.0, 0.0, -1.0]),
        ("y[i] = u8(n[i]) - 1", &[2.0, 255.0, 1.0, 0.0]),
        ("y[i < 1] = f64(0.1)", &[0.1]),
        ("y[i] = x[i] > 0 and not n[i] == 0 or x[i] <= -3", &[1.0, 0.0, 1.0, 0.0]),
        (
            "y[i] = if isnan(sqrt(x[i])) then -inf else 1",
            &[-f64::INFINITY, 1.0, 1.0, -f64::INFINITY],
        ),
        ("y[i < 6] = if i >= 1 and i < 5 then x[i - 1] else 9", &[9.0, -3.0, 1.0, 4.0, -2.0, 9.0]),
        ("y[i < 6] = if i < 1 or i > 4 then 9 else x[i - 1]", &[9.0, -3.0, 1.0, 4.0, -2.0, 9.0]),
        (
            "y[i < 6] = if not (i == 0 or i == 5) then x[i - 1] else 9",
            &[9.0, -3.0, 1.0, 4.0, -2.0, 9.0],
        ),
        ("y[i < 5] = if i != 4 then x[i] else 9", &[-3.0, 1.0, 4.0, -2.0, 9.0]),
        ("y[i < 4] = if i > 0 and x[i - 1] > 0 then 1.5 else 0", &[0.0, 0.0, 1.5, 1.5]),
        ("y[i < 4] = if i == 3 or x[i + 1] > 0 then 1.5 else 0", &[1.5, 1.5, 0.0, 1.5]),
        (
            "y[i < 5] = if i <= 1 then x[i] else if i < 3 then 7 else x[i - 3]",
            &[-3.0, 1.0, 7.0, -3.0, 1.0],
        ),
        ("y[i < 2] = sum(k < 0) x[k]", &[0.0, 0.0]),
        ("sum[i] = x[i]  y = sum(k) sum[k] + 1", &[4.0]),
    ];
    for (body, expected) in cases {
        assert_eq!(evaluate(&kernel(body)), expected, "{body}");
        let printed = read(&kernel(body)).unwrap().graph.to_string();
        // A printed graph does not say the type of a lone number.
        if !body.contains("f64(") {
            assert_eq!(evaluate(&printed), expected, "{printed}");
        }
    }
}

#[test]
fn mistakes_are_named() {
    let cases = [
        ("y[i] = z[i]", "unknown tensor `z`"),
        ("y[i] = x[i] + y[i]", "no order"),
        ("y[i] = x[i]\ny[i] = x[i]", "`y` is defined twice"),
        ("y[i, i] = x[i]", "index `i` is declared twice"),
        ("y[i] = x[j]", "unknown index `j`"),
        ("y[i] = x[i, 0]", "subscripts number 1, not 2"),
        ("y[i] = x[i / 2]", "give it a bound: `i < SIZE`"),
        ("y[i < 5] = x[i]", "may read outside `x`"),
        ("y[i < 4] = if x[i] > 0 then x[i + 1] else 0", "may read outside `x`"),
        ("t[i < 3] = 1.0\ny[i] = x[i] + t[i]", "`i` runs over 4 in `x`, but 3 in `t`"),
        ("y[i] = x[i] + n[i]", "expected f32, but this is i32"),
        ("y[i] = n[i] * 0.5", "expected i32, but this is a floating-point number"),
        ("y[i] = u8(n[i]) + 256", "256 is not a value of u8"),
        ("y[i] = x[i] * 1e39", "too large for f32"),
        ("y[i] = exp(n[i])", "`exp` does not apply to i32"),
        ("y[i] = expp(x[i])", "did you mean `exp`?"),
        ("y[i] = max(x[i])", "takes two arguments"),
        ("y[i] = x[x[i]]", "must be an integer"),
        ("y[i < 2, j < 2] = x[i * j]", "multiply only by constants"),
        ("y[i < 2] = x[i / 0]", "positive constant"),
        ("y[i < 2] = x[i * 1099511627776 * 1099511627776]", "within 2^40"),
        ("y[i < 4294967296 * 4294967296] = 1", "overflows"),
        ("y[i < 4294967296, j < 4294967296] = 1", "too large"),
        ("y[i < -1] = 1", "negative length"),
        ("y[i < M] = 1", "unknown dimension `M`"),
        ("y = 99999999999999999999", "too large"),
        ("y = 2 * sum(k) x[k]", "must come first"),
        ("y = max(k) x[k]", "called `maximum`"),
        ("y = sum(k) x[k] > 0", "booleans have no sum"),
        ("y[i] = if x[i] then 1 else 0", "expected bool"),
        ("y[i] = if 0 < i < 3 then x[i] else 0", "cannot be chained"),
        ("y[i] = if i > 0 && i < 3 then x[i] else 0", "write `and`"),
        ("y[i] = x[i] × 2", "found `×`"),
    ];
    for (body, expected) in cases {
        let error = read(&kernel(body)).expect_err(body);
        assert!(error.contains(expected) && error.contains("k.rad:"), "{body}\n{error}");
        assert_eq!(error.matches("error: ").count(), 1, "{error}");
    }
}

#[test]
fn dimensions_and_constants_come_from_the_bindings() {
    let text = "kernel k(x: f32[N], const w: f32[2 * N]) -> y { y[i] = x[i] * w[i + N] / N }";
    assert!(read(text).unwrap_err().contains("--dim N=SIZE"));
    let mut bindings = Bindings::default();
    bindings.inputs.insert("x".into(), array(DType::F32, &X[..2]));
    assert_eq!(read_with(text, &bindings).unwrap().unbound_constants, ["w"]);
    bindings.inputs.insert("w".into(), array(DType::F32, &X));
    let graph = read_with(text, &bindings).unwrap().graph;
    let outputs = interpreter::run(&graph, &[array(DType::F32, &X[..2])]).unwrap();
    assert!(outputs[0] == array(DType::F32, &[-6.0, -1.0]));

    bindings.dimensions.extend([("N".into(), 3), ("n".into(), 1)]);
    let error = read_with(text, &bindings).unwrap_err();
    for part in ["`N` is 3 in --dim, but 2 in `x`", "no dimension `n`", "`w` must be f32[6]"] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn limits_hold_against_deep_and_long_programs() {
    let many = 100_000;
    let wide = |term: &str, joint: &str| {
        (0..15).fold(term.to_owned(), |half, _| format!("({half} {joint} {half})"))
    };
    let cases = [
        (format!("y = {}1{}", "(".repeat(many), ")".repeat(many)), "nested more than"),
        (format!("y = {}x[0]", "-".repeat(many)), "nested more than"),
        (format!("y = x[0]{}", " + 1".repeat(many)), "nested more than"),
        (format!("y = {}0", "if true then 1 else ".repeat(many)), "nested more than"),
        (format!("y = {}0{}", "n[".repeat(many), "]".repeat(many)), "nested more than"),
        (format!("y = {}", wide("x[0]", "+")), "too large"),
        (format!("y[i < 4] = if {} then 1 else 0", wide("i != 2", "and")), "nested more than"),
        (format!("y[i] = if {} then x[i] else 0", wide("i > 2", "and")), "nested more than"),
        (format!("y[i < 4] = x[i{}]", " / 2".repeat(200)), "at most 128 terms"),
        (format!("y[{}] = 1", "i < 1, ".repeat(many)), "more than 32 axes"),
        ("y[i] = z[i]\n".repeat(many), "stopped after 50 errors"),
    ];
    for (body, expected) in cases {
        let error = read(&kernel(&body)).expect_err(expected);
        assert!(error.contains(expected) && error.len() < 50_000, "{expected}: {error:.2000}");
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic_or_a_silent_refusal() {
    let text = include_str!("../../../examples/kernels/conv_relu.rad");
    let mut refused = 0;
    for at in text.find("kernel").unwrap()..text.len() {
        let spliced = ["", "(", "]", "é", "0", "-", "}"]
            .map(|new| [&text[..at], new, &text[at + 1..]].concat());
        for error in spliced
            .iter()
            .map(|text| &**text)
            .chain([&text[..at]])
            .filter_map(|text| read(text).err())
        {
            assert!(error.starts_with("error: ") && error.contains("k.rad"), "{error}");
            refused += 1;
        }
    }
    assert!(refused > text.len());
}

#[test]
fn files_from_windows_read_the_same() {
    let text = include_str!("../../../examples/kernels/conv_relu.rad");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n\r\n").replace("  ", "\t"));
    let encodings: [Vec<u8>; 4] = [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [b"# caf\xe9\n", text.as_bytes()].concat(),
    ];
    let show = |kernel: Kernel| format!("{}{}", kernel.graph, kernel.schedule);
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("windows.rad");
    for bytes in encodings {
        std::fs::write(&path, bytes).unwrap();
        let kernel = raddle_lang::read_kernel(&Source::read(&path).unwrap(), &Bindings::default());
        assert_eq!(show(kernel.unwrap()), show(read(text).unwrap()));
    }
}

#[test]
fn every_printed_step_reads_back_whatever_its_names() {
    let mut steps = Vec::new();
    for word in ["c", "first.k", "s.u.j", "if", "schedule", "split", "_0", "e5", "inf"] {
        for (n, name) in [(0, None), (-3, None), (16, Some(word.to_owned())), (i64::MIN, None)] {
            let (w, names) = (|| word.to_owned(), name.clone().map(|name| (name, "b".to_owned())));
            let digits = [vec![], vec![Digit::Div(n), Digit::Mod(4)]];
            let actions = [
                Action::Split { of: w(), factor: n, names: names.clone() },
                Action::Fuse { loops: vec![w(), w()], name: name.clone() },
                Action::Reorder { loops: vec![w(); n.clamp(0, 3) as usize] },
                Action::Cut { of: w(), at: n, names },
                Action::Vectorize { of: w() },
                Action::Unroll { of: w(), factor: name.as_ref().map(|_| n) },
                Action::Parallel { of: w() },
                Action::ComputeAt { host: w(), at: w() },
                Action::Inline,
                Action::Accumulate { at: w(), name: name.clone() },
                Action::Pack { tensor: w(), at: None, name: name.clone() },
                Action::Pack { tensor: w(), at: Some(w()), name: name.clone() },
                Action::Rfactor { of: w(), name },
                Action::Layout {
                    dimensions: digits.map(|digits| LayoutDimension { axis: w(), digits }).into(),
                },
                Action::Pad { axis: w(), before: n, after: 1 },
                Action::Prefetch { tensor: w(), at: w(), ahead: n },
                Action::Merge { others: vec![w(), w()], name: Some(w()) },
                Action::Winograd { tile: n },
            ];
            steps.extend(actions.map(|action| Step::new(word, action)));
        }
    }
    let schedule = Schedule { steps: steps.iter().cycle().take(50_000).cloned().collect() };
    let source = Source::new("s.rad", &schedule.to_string());
    assert!(
        raddle_lang::is_schedule(&source)
            && !raddle_lang::is_schedule(&Source::new("d.yaml", "i:\nj:\n"))
    );
    let read = raddle_lang::read_schedule(&source).unwrap();
    assert_eq!(read.steps.len(), schedule.steps.len());
    for (read, step) in read.steps.into_iter().zip(schedule.steps) {
        assert_eq!(source.text()[read.span.clone().unwrap()], step.to_string());
        assert_eq!(Step { span: None, ..read }, step);
    }
}
