use raddle_mesh::csl::{Arch, ElementReport, Error, Options, Region, Simulator};

const COLUMN: usize = 40;
const BOTH: [Arch; 2] = [Arch::Wse2, Arch::Wse3];

/// `program` comes first in the element's file, so its places count from line 1.
fn load(arch: Arch, width: i64, program: &str) -> Result<Simulator, Error> {
    let element = format!("{program}\n{}", include_str!("programs/common.csl"));
    let read = move |path: &str| {
        Ok(if path == "row.csl" {
            include_str!("programs/row.csl").into()
        } else {
            element.clone()
        })
    };
    Simulator::load(
        "row.csl",
        read,
        Options { params: vec![("width".into(), width)], max_steps: 200_000, ..Options::new(arch) },
    )
}

fn step(body: &str) -> String {
    format!("fn step() void {{ {body} host.unblock_cmd_stream(); }}")
}

#[track_caller]
fn assert_refused(arch: Arch, program: &str, expected: &str) {
    let message =
        load(arch, 2, program).and_then(|mut row| row.launch("step", &[])).unwrap_err().to_string();
    assert!(message.contains(expected), "{program}\n{message}");
}

#[test]
fn neighbours_exchange_columns() {
    for arch in BOTH {
        let mut row = load(arch, 4, include_str!("programs/exchange.csl")).unwrap();
        for launch in 0..2 {
            let u: Vec<f32> = (0..4 * COLUMN).map(|i| (i * i + launch) as f32).collect();
            row.copy_in("u", row.region(), &u).unwrap();
            row.launch("step", &[]).unwrap();
            let at = |i: usize| u.get(i).copied().unwrap_or(0.0);
            let expected: Vec<f32> =
                (0..u.len()).map(|i| at(i.wrapping_sub(COLUMN)) + 2.0 * at(i + COLUMN)).collect();
            assert_eq!(row.copy_out("v", row.region(), COLUMN).unwrap(), expected);
        }
        let report = row.report();
        assert_eq!((report.bytes_from_host, report.bytes_to_host), (1280, 1280));
        assert_eq!((report.link_bytes, report.stranded_wavelets), (2 * 6 * 160, 0));
        assert_eq!(
            report.elements[1],
            ElementReport { memory_bytes: 320, sent_bytes: 640, received_bytes: 640 }
        );
    }
}

#[test]
fn sending_before_receiving_deadlocks_once_the_queues_fill() {
    let program = |length| {
        step(&format!(
            "const out = if (first) to_east else to_west; const in = if (first) of_east else of_west;
            @fmovs(@set_dsd_length(out, {length}), 1.0); @fmovs(&v[0], @set_dsd_length(in, {length}));"
        ))
    };
    for (arch, sent) in [(Arch::Wse2, 8), (Arch::Wse3, 14)] {
        load(arch, 2, &program(4)).unwrap().launch("step", &[]).unwrap();
        let line = format!(
            "deadlock:\n  element (0, 0) waits to send on colour 0 at element.csl:2:13, after {sent} of 40"
        );
        assert_refused(arch, &program(40), &line);
    }
}

#[test]
fn every_element_must_release_the_host() {
    let program = "fn step() void { if (first) host.unblock_cmd_stream(); }";
    assert_refused(
        Arch::Wse3,
        program,
        "element (1, 0) is idle and has not called unblock_cmd_stream()",
    );
    let early = step("if (first) @fmovs(to_east, us, .{ .async = true });");
    assert_refused(Arch::Wse3, &early, "runs on after unblock_cmd_stream()");
}

#[test]
fn concurrent_operations_share_no_queue_or_microthread() {
    let send = "@fmovs(to_west, us, .{ .async = true });";
    for arch in BOTH {
        assert_refused(
            arch,
            &step(&send.repeat(2)),
            "output queue 3 is still in use by the operation at element.csl:1:18",
        );
        let both = format!("{send} @fmovs(vs, of_east, .{{ .async = true }});");
        assert_refused(arch, &step(&both), "microthread 3 is still in use");
    }
}

#[test]
fn memory_is_limited() {
    let program = |words| format!("var big: [{words}]f32; {}", step(""));
    assert_eq!(
        load(Arch::Wse3, 1, &program(12208)).unwrap().report().elements[0].memory_bytes,
        49152
    );
    assert_refused(Arch::Wse3, &program(12209), "to 49156 bytes, and an element has 49152");
    assert_refused(
        Arch::Wse3,
        &program(1_000_000_000),
        "element.csl:1:1: element (0, 0): this array takes 4000000000 bytes",
    );
    assert_refused(Arch::Wse3, &step("var local: [12209]f32;"), "to 49156 bytes");
}

#[test]
fn vector_builtins_follow_strides_and_offsets() {
    let body = "const grid = @get_dsd(mem4d_dsd, .{ .tensor_access = |i, j|{2, 2} -> u[10 * i + 2 * j + 1] });
        const out = @set_dsd_length(vs, 4);
        const back = @get_dsd(mem1d_dsd, .{ .base_address = &u, .offset = 3, .stride = -1, .extent = 4 });
        @fsubs(out, grid, back);
        @fmuls(out, out, 2.0);
        @map(root, grid, 3.0, @increment_dsd_offset(out, 4, f32));";
    let helper = "const math = @import_module(\"<math>\"); fn root(x: f32, y: f32) f32 { return math.sqrt(x + y); }";
    let mut row = load(Arch::Wse2, 1, &format!("{helper} {}", step(body))).unwrap();
    row.copy_in("u", row.region(), &(0..40u8).map(f32::from).collect::<Vec<_>>()).unwrap();
    row.launch("step", &[]).unwrap();
    let expected = [-4.0, 2.0, 20.0, 26.0, 2.0, 6f32.sqrt(), 14f32.sqrt(), 4.0, 0.0];
    assert_eq!(row.copy_out("v", row.region(), 9).unwrap(), expected);
}

#[test]
fn faults_and_unmodelled_features_are_named() {
    for (body, expected) in [
        ("@faddh(vs, us, us);", "@faddh(mem1d_dsd, mem1d_dsd, mem1d_dsd) is not modelled"),
        ("var h: f16;", "the type f16 is not modelled"),
        ("@fmovs(to_east, us, .{ .async = true, .priority = 1 });", "`.priority` is not modelled"),
        ("@fmovs(@increment_dsd_offset(vs, 1, f32), us);", "index 40 is outside `v`"),
        ("@fmacs(vs, us, us, us);", "expected a scalar"),
        ("@fmovs(to_west, us);", "leaves the rectangle to the WEST"),
        ("const d = @set_dsd_stride(us, 128);", "i8, which cannot hold 128"),
        (
            "const d = @get_dsd(mem1d_dsd, .{ .tensor_access = |i|{4} -> u[i * i] });",
            "must be affine",
        ),
        ("const c = @get_color(22);", "belong to the memcpy library"),
        ("const t = @get_local_task_id(3);", "wse3 has no local_task_id 3"),
        ("var k: i16 = 32767; k += 1;", "32768 does not fit in i16"),
        ("while (true) {}", "still running after 200000 steps"),
        ("step();", "nest more than 256 deep"),
    ] {
        assert_refused(Arch::Wse3, &step(body), expected);
    }
    assert_refused(
        Arch::Wse3,
        "const d = @import_module(\"<debug>\");",
        "the library <debug> is not modelled",
    );
    assert_refused(
        Arch::Wse3,
        "const me = @import_module(\"element.csl\");",
        "nest more than 256 deep",
    );
    assert_refused(Arch::Wse3, "const a = b; const b = a;", "`a` is defined in terms of itself");
    let message = load(Arch::Wse2, 751, "").err().unwrap().to_string();
    assert!(message.ends_with("to 750 x 994, not 751 x 1"), "{message}");
}

#[test]
fn host_copies_are_checked() {
    let mut row = load(Arch::Wse3, 2, &step("")).unwrap();
    let all = row.region();
    let mut refusal =
        |name, region, words| row.copy_in(name, region, &vec![1.0; words]).unwrap_err().to_string();
    assert!(refusal("v", all, 2).contains("immutable"));
    assert!(refusal("w", all, 2).contains("does not export `w`"));
    assert!(refusal("u", all, 82).contains("index 40 is outside `u`"));
    assert!(refusal("u", Region { x: 1, ..all }, 2).contains("outside the 2 x 1 rectangle"));
    assert_eq!(row.copy_out("u", all, 1).unwrap(), [0.0; 2]);
}

#[test]
fn a_multicast_starts_data_tasks() {
    for arch in BOTH {
        let layout = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/csl/programs/broadcast.csl");
        let mut mesh =
            Simulator::load(layout, |path| std::fs::read_to_string(path), Options::new(arch))
                .unwrap();
        mesh.launch("tell", &[4f32.to_bits()]).unwrap();
        assert_eq!(mesh.copy_out("number", mesh.region(), 1).unwrap(), [0.0, 456.0, 0.0, 456.0]);
        assert_eq!(mesh.report().link_bytes, 24);
    }
}

#[test]
fn a_long_chain_of_globals_is_refused() {
    let chain: String = (0..2000).map(|i| format!("const a{i} = a{};", i + 1)).collect();
    assert_refused(Arch::Wse3, &chain, "nest more than 256 deep");
}
