//! The default rules on layers of real size, where they block, fuse and change the algorithm.

use raddle_ir::Bindings;
use raddle_ir::interpreter;
use raddle_lang::diagnostic::Source;
use raddle_schedule::{Refusal, Schedule};
use raddle_target::{Isa, Target};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::road::{self, Compiled};

/// Narrow vectors, and wide ones with small caches.
fn targets() -> [Target; 2] {
    let wide = road::planned_for(Isa::Avx512);
    [road::planned_for(Isa::Avx2), Target { l1_bytes: 16 << 10, l2_bytes: 128 << 10, ..wide }]
}

/// Compiles `text` by the rules, checks its result, and that its printed schedule replays.
fn check(text: &str, target: &Target, thread_counts: &[usize]) -> Compiled {
    let graph =
        road::read_kernel(&Source::new("test.rad", text), Bindings::default(), 0).unwrap().graph;
    let compile = |steps: &Schedule| {
        road::compile_with(&graph, steps, target, false, raddle_module::Compiler::Cc)
            .unwrap_or_else(|refusal| panic!("{refusal}\n{text}"))
    };
    let (compiled, inputs) = (compile(&Schedule::default()), road::random_inputs(&graph, 0));
    let found = road::run(&compiled, target, &inputs, 1);
    let error = road::relative_error(&found, &interpreter::run(&graph, &inputs).unwrap()[0]);
    assert!(error <= 2e-5, "off by {error:e}:\n{text}\n{}", compiled.schedule);
    for &threads in thread_counts {
        assert!(
            road::run(&compiled, target, &inputs, threads) == found,
            "{threads} threads give other bits:\n{text}"
        );
    }
    let printed =
        raddle_lang::read_schedule(&Source::new("printed", &compiled.schedule.to_string()))
            .unwrap();
    assert!(
        compile(&printed).module.sources == compiled.module.sources,
        "the schedule replays to other code:\n{text}"
    );
    assert!(compiled.nest.warnings.is_empty(), "{}\n{text}", compiled.nest.warnings[0]);
    compiled
}

fn is_stored(compiled: &Compiled, name: &str) -> bool {
    compiled.module.buffers.iter().any(|buffer| compiled.nest.graph[buffer.tensor].name == name)
}

/// A padded convolution, bias and ReLU, a pooling by `pool`, and a 1x1 convolution.
fn convolution(
    [batch, channels, filters, height, width]: [i64; 5],
    size: i64,
    stride: i64,
    pool: i64,
) -> String {
    let (pad, tall, wide) = (size / 2, height + size - 1, width + size - 1);
    let (rows, columns) = ((height - 1) / stride + 1, (width - 1) / stride + 1);
    format!(
        "kernel conv(x: f32[{batch}, {channels}, {height}, {width}], const k: f32[{filters}, {channels}, {size}, {size}],
                     const b: f32[{filters}], const last: f32[9, {filters}]) -> y {{
           p[n, c, h < {tall}, w < {wide}] = if h >= {pad} and h < {height} + {pad} and w >= {pad} and w < {width} + {pad} then x[n, c, h - {pad}, w - {pad}] else 0.0
           o[n, f, h < {rows}, w < {columns}] = sum(c, r, s) p[n, c, h * {stride} + r, w * {stride} + s] * k[f, c, r, s]
           a[n, f, h, w] = max(o[n, f, h, w] + b[f], 0.0)
           m[n, f, h < {rows} / {pool}, w < {columns} / {pool}] = maximum(r < {pool}, s < {pool}) a[n, f, h * {pool} + r, w * {pool} + s]
           y[n, g, h, w] = sum(f) m[n, f, h, w] * last[g, f]
         }}"
    )
}

#[test]
fn convolutions_of_random_shapes_are_right() {
    let cases = std::env::var("RADDLE_FUZZ_CASES").map_or(16, |count| count.parse().unwrap());
    (0..cases).into_par_iter().for_each(|seed| {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut pick = |choices: &[i64]| choices[random.random_range(0..choices.len())];
        let shape = [
            pick(&[1, 1, 2, 3]),
            pick(&[1, 3, 17, 40, 64, 136]),
            pick(&[5, 16, 33, 72]),
            pick(&[4, 7, 12, 26]),
            pick(&[4, 9, 14, 36]),
        ];
        let text = convolution(shape, pick(&[1, 3, 3, 3, 5]), pick(&[1, 1, 1, 2]), pick(&[1, 2]));
        check(&text, &targets()[seed as usize % 2], &[3]);
    });
}

#[test]
fn tails_and_borders_stay_in_vectors_beside_a_long_epilogue() {
    let winograd = "kernel layer(x: f32[1, 34, 34, 64], const k: f32[100, 64, 3, 3]) -> y {
      p[n, h < 36, w < 36, c] = if h >= 1 and h < 35 and w >= 1 and w < 35 then x[n, h - 1, w - 1, c] else 0.0
      o[n, h < 34, w < 34, f] = sum(c, r, s) p[n, h + r, w + s, c] * k[f, c, r, s]
      y[n, h, w, f] = max(o[n, h, w, f], o[n, h, w, f] * 0.1)
    }";
    let depthwise = "kernel layer(x: f32[160, 27, 29], const k: f32[160, 7, 7]) -> y {
      p[c, h < 33, w < 35] = if h >= 3 and h < 30 and w >= 3 and w < 32 then x[c, h - 3, w - 3] else 0.0
      o[c, h < 27, w < 29] = sum(r, s) p[c, h + r, w + s] * k[c, r, s]
      y[c, h, w] = (o[c, h, w] + k[c, 0, 0]) * 0.5 * (erf((o[c, h, w] + k[c, 0, 0]) * 0.7) + 1.0)
    }";
    let [narrow, wide] = targets();
    for (text, target) in [(winograd, &narrow), (winograd, &wide), (depthwise, &wide)] {
        let sources = check(text, target, &[3]).module.sources;
        let has = |call| sources.iter().any(|source| source.text.contains(call));
        assert!(has("= fma_f32x") && !has("= fma_f32("), "{text}");
    }
}

#[test]
fn a_pooled_convolution_stores_only_what_is_pooled() {
    for (channels, uses_winograd) in [(3, false), (64, true)] {
        let compiled =
            check(&convolution([1, channels, 64, 48, 48], 3, 1, 2), &targets()[0], &[3, 8, 64]);
        assert_eq!(compiled.schedule.to_string().contains("winograd"), uses_winograd);
        assert!(
            is_stored(&compiled, "m") && !is_stored(&compiled, "a") && !is_stored(&compiled, "o")
        );
    }
}

#[test]
fn a_long_product_is_blocked_and_keeps_its_epilogue() {
    let text = "kernel dense(a: f32[53, 2101], const w: f32[2101, 97], const b: f32[97]) -> y {
      c[i, j] = sum(k) a[i, k] * w[k, j]
      y[i, j] = max(c[i, j] + b[j], 0.0)
    }";
    let compiled = check(text, &targets()[1], &[3, 8, 64]);
    assert!(compiled.schedule.to_string().contains("c.cut(") && !is_stored(&compiled, "c"));
}

#[test]
fn projections_of_one_input_are_one_kernel() {
    let text = "kernel project(x: f32[29, 700], const a: f32[700, 32], const b: f32[80, 700], const c: f32[700, 16]) -> y {
      p[i, j] = sum(k) x[i, k] * a[k, j]
      q[i, j] = sum(k) x[i, k] * b[j, k]
      r[i, j] = sum(k) x[i, k] * c[k, j]
      u[h < 2, i, d < 16] = p[i, h * 16 + d] * 0.5
      v[i, j] = max(q[i, j], 0.0)
      w[i, j] = r[i, j] + 1.0
      y[h, i, d, j] = u[h, i, d] + v[i, j] - w[i, d]
    }";
    for target in targets() {
        assert_eq!(check(text, &target, &[3]).module.calls.len(), 2);
    }
}

#[test]
fn a_large_image_is_padded_a_block_at_a_time() {
    for (channels, stride, pool) in [(3, 1, 2), (3, 2, 1), (16, 2, 1)] {
        let compiled = check(
            &convolution([1, channels, 20, 180, 100], 3, stride, pool),
            &targets()[0],
            &[3, 64],
        );
        assert!(!is_stored(&compiled, "p"), "{}", compiled.schedule);
    }
}

#[test]
fn a_very_long_sum_keeps_its_accuracy() {
    for (shape, axes) in [("6000007", "i"), ("1, 1501, 4001", "n, i, j")] {
        let text = format!(
            "kernel norm(a: f32[{shape}]) -> y {{\n y[] = sum({axes}) abs(a[{axes}]) * 0.3 + 0.7\n}}"
        );
        check(&text, &Target::native(), &[3]);
    }
}

#[test]
fn a_long_expression_is_not_written_out_for_a_whole_tile() {
    let terms: Vec<_> = (1..70).map(|n| format!("erf(c[i, j] * 0.00{n})")).collect();
    let text = format!(
        "kernel long(x: f32[31, 30], const w: f32[30, 101]) -> y {{
           c[i, j] = sum(k) x[i, k] * w[k, j]
           d[i, j] = {0}
           y[i < 29, j] = sum(r < 3) d[i + r, j] + {1}
         }}",
        terms.join(" + "),
        terms.join(" + ").replace("c[i,", "d[i + r,"),
    );
    check(&text, &Target::native(), &[]);
}

#[test]
fn attention_is_one_kernel() {
    for (length, target) in
        [37, 301].into_iter().flat_map(|length| targets().map(|target| (length, target)))
    {
        let text = format!(
            "kernel attention(q: f32[{length}, 3, 20], k: f32[{length}, 3, 20], v: f32[{length}, 3, 20]) -> y {{
               s[h, i, j] = sum(d) q[i, h, d] * k[j, h, d]
               t[h, i, j] = if j <= i then s[h, i, j] * 0.03125 else -1e30
               m[h, i] = maximum(j) t[h, i, j]
               e[h, i, j] = exp(t[h, i, j] - m[h, i])
               z[h, i] = sum(j) e[h, i, j]
               p[h, i, j] = e[h, i, j] / z[h, i]
               y[h, i, d] = sum(j) p[h, i, j] * v[j, h, d]
             }}"
        );
        assert_eq!(check(&text, &target, &[3, 8, 64]).module.calls.len(), 1);
    }
}

#[test]
fn scaled_keys_are_computed_in_place_of_their_pack() {
    let text = "kernel scores(q: f32[3, 50, 20], k: f32[70, 60]) -> y {
      scaled[h < 3, d < 20, j] = k[j, h * 20 + d] * 0.25
      s[h, i, j] = sum(d) q[h, i, d] * scaled[h, d, j]
      m[h, i] = maximum(j) s[h, i, j]
      y[h, i, j] = s[h, i, j] - m[h, i]
    }";
    for target in targets() {
        let compiled = check(text, &target, &[3]);
        assert_eq!(compiled.module.calls.len(), 1);
        assert!(!compiled.schedule.to_string().contains(".pack("), "{}", compiled.schedule);
    }
}

#[test]
fn depthwise_and_grouped_convolutions_transposes_and_joins_are_right() {
    let text = "kernel mixed(x: f32[2, 24, 19, 21], const d: f32[24, 3, 3], const g: f32[36, 8, 2], const e: f32[36, 3, 3]) -> y {
      a[n, c, h < 17, w < 19] = sum(r, s) x[n, c, h + r, w + s] * d[c, r, s]
      b[n, f < 36, h, w < 18] = sum(c < 8, s) a[n, f / 12 * 8 + c, h, w + s] * g[f, c, s]
      u[n, f, h < 8, w < 8] = sum(r, s) b[n, f, h * 2 + r, w * 2 + s] * e[f, r, s]
      j[n, f < 96, h < 8, w < 8] = if f < 36 then u[n, f, h, w] else if f < 60 then a[n, f - 36, w, h] else b[n, f - 60, h, w]
      y[n, w, h, f] = j[n, f, h, w] + 1.0
    }";
    for target in targets() {
        check(text, &target, &[3, 8, 64]);
    }
}

const TWO_LAYERS: &str = "kernel layers(a: f32[64, 64], w: f32[64, 64], v: f32[64, 64]) -> y {
  p[i, k] = exp(a[i, k])
  c[i, j] = sum(k) p[i, k] * w[k, j]
  y[i, j] = sum(k) c[i, k] * v[k, j]
}
schedule {
  p.compute_at(c, j)
}";

#[test]
fn a_stage_whose_rule_is_refused_keeps_its_plain_loops_and_only_the_user_is_refused() {
    let kernel = road::read_kernel(&Source::new("test.rad", TWO_LAYERS), Bindings::default(), 0);
    let (kernel, target) = (kernel.unwrap(), road::planned_for(Isa::Avx2));
    // No user's step is known to make a rule's illegal, so lowering stands in for one.
    let refusing = |stage: &str| {
        let lower = |all: Schedule, _| match all.steps.iter().find(|step| step.stage == stage) {
            Some(step) => Err(Refusal::new("it is planted", "leave it out").at(step)),
            None => Ok(all),
        };
        raddle_plan::schedule(&kernel.graph, &kernel.schedule, &target, false, lower)
    };
    assert!(refusing("none").unwrap().steps.iter().any(|step| step.stage == "y"));
    assert!(refusing("y").unwrap().steps.contains(&kernel.schedule.steps[0]));
    assert_eq!(refusing("p").unwrap_err().step.as_deref(), kernel.schedule.steps.first());
}
