//! Faults planted in the text of right kernels, each of which the emulator must report.

use raddle_toolchain::Instrumentation;

use crate::{Case, faults, folder};

const RACE: &str = "data race";
const OVERTAKEN: &str = "too many arrivals in one phase";
const DEADLOCK: &str = "deadlock";
const WRONG: &str = "elements differ";

/// The case, with the first line that holds `part` passed through `change`, counting from `after`.
fn planted(name: &str, after: &str, part: &str, change: impl Fn(&str) -> String) -> Case {
    let mut case = Case::read(&folder(&format!("tests/gpu/cases/{name}.rad")));
    let text = &mut case.module.sources[0].text;
    let mut rest = text[text.find(after).expect(after)..].lines();
    let line = rest.find(|line| line.contains(part)).expect(part);
    let start = line.as_ptr() as usize - text.as_ptr() as usize;
    let (range, changed) = (start..start + line.len(), change(line));
    assert_ne!(line, changed);
    text.replace_range(range, &changed);
    case
}

fn without(name: &str, after: &str, part: &str) -> Case {
    planted(name, after, part, |_| String::new())
}

fn replaced(name: &str, after: &str, part: &str, by: &str) -> Case {
    planted(name, after, part, |line| line.replacen(part, by, 1))
}

#[test]
#[ignore = "needs a C++ compiler and ThreadSanitizer"]
fn the_emulator_reports_each() {
    let rows = "row_pipeline";
    let mut absent_lanes = Case::read(&folder("tests/gpu/cases/partial_warp.rad"));
    absent_lanes.module.calls[0].launches[0].block = [11, 1, 1];
    let same_parity =
        |line: &str| format!("{}, 0);", line.split_once("], ").unwrap().0.to_owned() + "]");
    let planted = [
        ("no wait", without(rows, "", "raddle_wait"), OVERTAKEN),
        ("a parity that never flips", planted(rows, "", "raddle_wait", same_parity), OVERTAKEN),
        (
            "no barrier before the parts are read",
            without(rows, "raddle_shuffle", "raddle_barrier"),
            RACE,
        ),
        ("a refill during the reads", without(rows, "raddle_wait", "raddle_barrier"), RACE),
        ("every thread stores", planted(rows, "raddle_in(m5[", "if (", |_| "{".into()), RACE),
        ("too many bytes", replaced(rows, "raddle_expect", ", 256)", ", 272)"), DEADLOCK),
        (
            "idle threads leave",
            planted("partial_warp", "", "raddle_shuffle", |line| {
                format!("if (raddle_thread(0) >= 11) return; {line}")
            }),
            DEADLOCK,
        ),
        (
            "a misaligned tile",
            replaced(rows, "", "raddle_load_tile(map0, ", "raddle_load_tile(map0, 4 + "),
            "misaligned",
        ),
        (
            "a misaligned start",
            planted(rows, "", "raddle_load_tile", |line| {
                line.replacen("], ", "] , ", 1).replacen("], ", "], 1 + ", 1)
            }),
            "no multiple of 16",
        ),
        ("zero as the identity", replaced("partial_warp", "", "-__builtin_inff()", "0"), WRONG),
        ("a shuffle from an absent lane", absent_lanes, WRONG),
        ("no proxy fence", without("bulk_store", "", "raddle_proxy_fence"), "no proxy fence"),
        (
            "no proxy fence before a refill",
            without(rows, "raddle_wait", "raddle_proxy_fence"),
            "no proxy fence",
        ),
        (
            "two blocks store one result",
            replaced(rows, "", "raddle_out(m1[v2 * 3", "raddle_out(m1[v2 * 2"),
            "between blocks",
        ),
        (
            "no wait for a store",
            without("bulk_store", "raddle_store_tile", "raddle_finish_stores"),
            "before its stores",
        ),
        ("no fence before wgmma", without("descriptors", "", "raddle_begin_matrices"), "no fence"),
        (
            "a refill under wgmma",
            replaced("descriptors", "", "raddle_finish_matrices<0>", "raddle_finish_matrices<1>"),
            RACE,
        ),
    ];
    let (cases, expected): (Vec<_>, Vec<_>) =
        planted.into_iter().map(|(what, case, report)| (case, (what, report))).unzip();
    let found = faults(&cases, Instrumentation::ThreadSanitizer);
    let missed = expected
        .iter()
        .zip(found)
        .filter(|((_, report), fault)| !fault.as_ref().is_some_and(|text| text.contains(report)));
    let missed: Vec<_> =
        missed.map(|(expected, fault)| format!("{expected:?}: {fault:?}")).collect();
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
