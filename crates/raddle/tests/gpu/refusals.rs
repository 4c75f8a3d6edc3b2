//! What cannot run on a GPU is refused when compiling, with the rule that it breaks.

use crate::Case;

const KERNEL: &str = "kernel layer(a: f16[128, 2048], b: f16[2048, 2000]) -> y {
  p[i, k] = max(a[i, k], 0.0)
  c[i, j] = sum(k) f32(p[i, k]) * f32(b[k, j])
  y[i, j] = c[i, j] * 2.0
}";
const TILED: &str = "c.split(i, 64) -> io, ii; c.split(j, 64) -> jo, ji; c.split(k, 16) -> ko, ki; \
                     c.reorder(io, jo, ko, ii, ji, ki)";

/// `blamed` is the step that the refusal names, if any.
#[track_caller]
fn refuses(steps: &str, blamed: &str, phrase: &str) {
    let steps = steps.replace("TILED", TILED).replace("; ", "\n");
    let Err(refusal) = Case::compile("case", &format!("{KERNEL}\nschedule {{\n{steps}\n}}")) else {
        panic!("it is accepted")
    };
    assert!(refusal.reason.contains(phrase) && refusal.help.is_some(), "{refusal}");
    assert_eq!(refusal.step.map_or(String::new(), |step| step.to_string()), blamed);
}

#[test]
fn launch_limits() {
    refuses(
        "y.bind(j, thread.x)",
        "y.bind(j, thread.x)",
        "2000 iterations, and `thread.x` at most 1024",
    );
    refuses("y.bind(i, thread.z)", "y.bind(i, thread.z)", "at most 64");
    refuses("y.fuse(i, j) -> f; y.bind(f, block.y)", "y.bind(f, block.y)", "at most 65535");
    refuses(
        "TILED; c.bind(ii, thread.y); c.bind(ji, thread.x)",
        "c.bind(ji, thread.x)",
        "64 x 64 x 1 threads",
    );
    refuses("TILED; c.pack(b, jo) -> t; t.store_in(shared)", "", "262144 bytes of shared memory");
    refuses("TILED; c.pack(b, jo) -> t; t.store_in(local)", "", "bytes of local memory");
}

#[test]
fn bindings_that_would_race() {
    refuses("c.bind(k, block.x)", "c.bind(k, block.x)", "blocks cannot combine");
    refuses(
        "TILED; c.bind(ii, thread.x); c.bind(ji, thread.x)",
        "c.bind(ji, thread.x)",
        "both are on",
    );
    refuses("TILED; c.bind(jo, block.x); p.compute_at(c, io)", "c.bind(jo, block.x)", "outside it");
    refuses("c.cut(k, 1024); c.bind(first, thread.x)", "c.bind(first, thread.x)", "only a part");
    refuses("p.store_in(shared)", "p.store_in(shared)", "needed outside");
    let shared_rows =
        "TILED; c.bind(ji, thread.x); p.compute_at(c, ko); p.bind(i, thread.x); p.store_in(local)";
    refuses(shared_rows, "p.store_in(local)", "that another computed");
}

#[test]
fn a_wavefront_has_no_barriers() {
    let kernel = "kernel k(x: f32[8, 8]) -> y {
      y[i, j] = x[i, j] + (if i > 0 and j > 0 then y[i - 1, j - 1] else 0.0)\n}";
    for index in ["block.x", "thread.x"] {
        let outcome =
            Case::compile("case", &format!("{kernel}\nschedule {{\ny.bind(j, {index})\n}}"));
        assert!(outcome.is_err_and(|refusal| refusal.reason.contains("reads its own elements")));
    }
}

#[test]
fn copies_that_the_engine_cannot_make() {
    let tile = "c.pack(b, ko) -> t; t.store_in(shared); t.tma()";
    refuses(&format!("TILED; {tile}"), "t.tma()", "cannot transpose");
    refuses(
        &format!("TILED; {tile}; t.layout(i, j); t.swizzle(64)"),
        "t.tma()",
        "wider than the swizzle span",
    );
    refuses(
        &format!("c.split(k, 2) -> ko, ki; c.reorder(ko, i, ki, j); {tile}"),
        "t.tma()",
        "box of 2000",
    );
    refuses("TILED; p.compute_at(c, ko); p.tma()", "p.tma()", "only copies");
    refuses("TILED; c.pipeline(ko, 2)", "c.pipeline(ko, 2)", "no tile");
    refuses(
        "TILED; c.bind(io, block.x); c.pipeline(io, 2)",
        "c.pipeline(io, 2)",
        "do not follow each other",
    );
}

#[test]
fn loops_that_are_no_matrix_instruction() {
    refuses("c.tensorize(i, wgmma)", "c.tensorize(i, wgmma)", "128 rows, 2000 columns");
    refuses(
        "TILED; c.tensorize(ii, wgmma_m64n8k16)",
        "c.tensorize(ii, wgmma_m64n8k16)",
        "wgmma_m64n64k16",
    );
    refuses("TILED; c.tensorize(ii, dot)", "c.tensorize(ii, dot)", "no instruction called");
    let tensorized = "TILED; c.tensorize(ii, wgmma)";
    refuses(tensorized, "c.tensorize(ii, wgmma)", "in shared memory");
    let tiles = "p.compute_at(c, ko); p.store_in(shared); c.pack(b, ko) -> t; t.store_in(shared)";
    refuses(&format!("{tensorized}; {tiles}"), "c.tensorize(ii, wgmma)", "as it is laid out");
}
