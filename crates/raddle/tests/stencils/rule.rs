//! The stencil rule, planned for caches so small that small grids get all that it can do.

use raddle_ir::Array;
use raddle_schedule::Schedule;
use raddle_stencil::Program;
use raddle_target::{Isa, Target};

use crate::fuzz::{exact_case, interpreted, rounding_inputs, seeds, values};
use crate::programs::Limits;
use crate::time_tile::{compile, graph_of, run};

fn planned(text: &str, l2_bytes: i64, cores: i64) -> String {
    let target = Target { l2_bytes, l3_bytes: 8 * l2_bytes, cores, ..Target::typical(Isa::Avx2) };
    let schedule = raddle_plan::plan(&graph_of(text), &Schedule::default(), &target, false);
    let steps = schedule.unwrap_or_else(|error| panic!("{error}\n{text}")).steps;
    steps.iter().map(|step| format!("{step}\n")).collect()
}

/// A weighted sum along each axis, repeated over two buffers. `far` is one more line for `%far`.
fn diffusion(shape: &[i64], reach: i64, dtype: &str, steps: i64, far: &str) -> String {
    let bounds = String::from_iter(shape.iter().map(|n| format!("[-{reach},{}]x", n + reach)));
    let zeros = vec![0; shape.len()];
    let mut body = format!("%s0 = stencil.access %u{zeros:?} : !temp\n{far}\n");
    let mut sum = if far.is_empty() { "%s0".to_owned() } else { "%far".to_owned() };
    for (n, offset) in [-reach, 1].repeat(shape.len()).into_iter().enumerate() {
        let mut at = zeros.clone();
        at[n / 2] = offset;
        body += &format!("%a{n} = stencil.access %u{at:?} : !temp\n");
        body += &format!("%t{n} = arith.addf {sum}, %a{n} : {dtype}\n");
        sum = format!("%t{n}");
    }
    let (unknown, weight) = ("?x".repeat(shape.len()), 1.0 / (2 * shape.len() + 1) as f64);
    format!(
        "!field = !stencil.field<{bounds}{dtype}>
        !temp = !stencil.temp<{unknown}{dtype}>
        func.func @diffusion(%f: !field, %g: !field) {{
          %zero = arith.constant 0 : index
          %one = arith.constant 1 : index
          %steps = arith.constant {steps} : index
          %last:2 = scf.for %t = %zero to %steps step %one iter_args(%now = %f, %next = %g) -> (!field, !field) {{
            %old = stencil.load %now : !field -> !temp
            %new = stencil.apply(%u = %old : !temp) -> (!temp) {{
              {body}%w = arith.constant {weight:.9e} : {dtype}
              %mean = arith.mulf {sum}, %w : {dtype}
              stencil.return %mean : {dtype}
            }}
            stencil.store %new to %next(<{zeros:?}, {shape:?}>) : !temp to !field
            scf.yield %next, %now : !field, !field
          }}
          func.return
        }}"
    )
}

fn assert_close(found: &[Array], expected: &[Array], case: &str) {
    let all = |arrays| values(arrays).concat();
    let (found, expected) = (all(found), all(expected));
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5;
    assert!(found.len() == expected.len() && found.iter().zip(&expected).all(is_close), "{case}");
}

#[test]
fn random_programs_are_right() {
    let limits = Limits { size: [30, 30, 70], reach: 2, steps: 9 };
    let mut schedules = String::new();
    for seed in seeds(8) {
        let (text, inputs, expected) = exact_case(seed, limits);
        let steps = planned(&text, 1 << (13 + seed % 4), 1 + seed as i64 % 3);
        let program = compile(&text, &steps, 3).unwrap_or_else(|e| panic!("{e}\n{steps}{text}"));
        assert!(values(&run(program, &inputs)) == expected, "seed {seed}:\n{steps}{text}");
        schedules += &steps;
    }
    assert!(["inline", "vectorize"].iter().all(|step| schedules.contains(step)), "{schedules}");
}

#[test]
fn long_loops_are_tiled_in_any_rank_and_keep_their_bits() {
    let cases: [(&[i64], _, _, _, &[&str]); 4] = [
        (&[9001], 2, "f32", 21, &["time_tile"]),
        (&[151, 70], 1, "f64", 67, &["time_tile", "pack", "pad"]),
        (&[37, 45, 30], 1, "f32", 13, &["time_tile"]),
        (&[20, 90, 30], 2, "f32", 17, &["time_tile"]),
    ];
    for (shape, reach, dtype, count, wanted) in cases {
        let text = diffusion(shape, reach, dtype, count, "");
        let program = Program::read(&text, None).unwrap();
        let (inputs, steps) = (rounding_inputs(&program), planned(&text, 1 << 15, 2));
        assert!(wanted.iter().all(|step| steps.contains(step)), "{shape:?}:\n{steps}");
        let tiled = run(compile(&text, &steps, 3).unwrap(), &inputs);
        assert_close(&tiled, &interpreted(&program, &inputs), &steps);
        assert!(tiled == run(compile(&text, "", 1).unwrap(), &inputs), "{steps}");
    }
}

#[test]
fn a_dependence_that_cannot_be_proved_gets_no_tiles() {
    let far = "%x = stencil.index 0 <[0]>\n%zero = arith.constant 0.0 : f32
        %c = arith.cmpf olt, %s0, %zero : f32\n%y = stencil.index 0 <[1]>
        %at = arith.select %c, %x, %y : index
        %far = stencil.dyn_access %u[%at] in <[0]> : <[1]> : !temp";
    let text = diffusion(&[9001], 1, "f32", 2, far);
    let steps = planned(&text, 1 << 12, 2);
    assert!(!steps.contains("time_tile"), "{steps}");
    let graph = graph_of(&text);
    let stage = &graph[*graph.time_loops()[0].body(&graph).last().unwrap()].name;
    let Err(error) = compile(&text, &format!("{stage}.time_tile(2, 64)\n"), 1) else {
        panic!("it is accepted")
    };
    assert!(error.to_string().contains("positions that depend on data"), "{error}");
}

#[test]
fn wrong_time_tiles_are_refused() {
    let text = diffusion(&[20, 20], 1, "f32", 4, "");
    for (steps, reason) in [
        ("next_stored.time_tile(0, 1)\n", "out of range"),
        ("next_stored.time_tile(2, 1, 4, 4, 4)\n", "have 2 axes"),
        ("next_stored.time_tile(2, 1)\nnext_stored.time_tile(2, 1)\n", "already tiled"),
    ] {
        let Err(error) = compile(&text, steps, 1) else { panic!("{steps} is accepted") };
        assert!(error.to_string().contains(reason), "{error}");
    }
}
