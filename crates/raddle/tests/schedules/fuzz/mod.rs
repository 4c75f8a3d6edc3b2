//! Random programs under random steps, compiled and compared with the interpreter.
//!
//! A case depends only on its seed. Steps that are refused are dropped one by one, so each seed
//! ends as one accepted schedule.

mod case;
mod constructs;
mod integers;
mod operators;
mod programs;
mod range;
mod shrink;
mod steps;
mod tiles;
mod trial;
mod values;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use raddle_target::{Extension, Isa, Target};
use raddle_toolchain::Instrumentation;
use rayon::prelude::*;

use crate::road;
use case::Case;
use trial::{Accepted, Failure, Road, Setting};

/// Cases that share one run of the C compiler, and so one setting.
const BATCH: u64 = 20;
/// Failures of one kind that are shrunk and reported.
const REPORTED: usize = 6;

/// Seeds from here on draw quantised products.
const QUANTIZED_SEEDS: u64 = 100_000_000;

/// How often each step was kept, and each refusal met.
type Counts = BTreeMap<String, usize>;

fn count(counts: &mut Counts, key: String) {
    *counts.entry(key).or_default() += 1;
}

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("a whole number"))
}

fn draw(seed: u64, setting: &Setting, counts: &mut Counts) -> (Case, Result<Accepted, Failure>) {
    let is_gpu = setting.target.gpu().is_some();
    // Random steps would hardly ever suit the copy engine or the tensor cores.
    let is_tiled = is_gpu && seed.is_multiple_of(3);
    let is_quantized = seed >= QUANTIZED_SEEDS;
    let mut dice = match is_tiled {
        true => tiles::draw(seed),
        false if is_quantized => integers::draw(seed),
        false => programs::draw(seed),
    };
    let graph =
        dice.case.graph().unwrap_or_else(|error| panic!("seed {seed} is no program:\n{error}"));
    let schedule = match dice.chance(if is_tiled { 0.1 } else { 0.2 }) {
        true => Default::default(),
        false if is_tiled || is_quantized => dice.case.schedule.clone(),
        false => steps::draw(&mut dice, &graph, is_gpu),
    };
    let mut case = Case { schedule, ..dice.case };
    loop {
        let refusal = match trial::compile(&case, graph.clone(), setting) {
            Ok(Err(refusal)) => refusal,
            Ok(Ok(accepted)) => return (case, Ok(accepted)),
            Err(failure) => return (case, Err(failure)),
        };
        count(counts, format!("refused: {}", trial::gist(&refusal.reason)));
        let steps = &mut case.schedule.steps;
        let blamed = steps.iter().rposition(|step| Some(step) == refusal.step.as_deref());
        steps.remove(blamed.unwrap_or(steps.len() - 1));
    }
}

/// That of so many cases, a third of them quantised.
pub fn machine_code(target: &Target, count: u64) -> Vec<raddle_module::MachineCode> {
    let setting = Setting { target: target.clone(), road: Road::Builtin };
    let compiled = |n: u64| {
        let seed = n + if n.is_multiple_of(3) { QUANTIZED_SEEDS } else { 0 };
        let accepted = draw(seed, &setting, &mut Counts::new()).1;
        accepted
            .unwrap_or_else(|failure| panic!("seed {seed}: {}", failure.detail))
            .module
            .machine_code
    };
    (0..count).flat_map(compiled).collect()
}

fn run_batch(
    seeds: impl Iterator<Item = u64>,
    setting: &Setting,
) -> (Counts, Vec<(Case, Failure)>) {
    let (mut counts, mut failures, mut accepted) = (Counts::new(), Vec::new(), Vec::new());
    for seed in seeds {
        match draw(seed, setting, &mut counts) {
            (case, Ok(compiled)) => accepted.push((case, compiled)),
            (case, Err(failure)) => failures.push((case, failure)),
        }
    }
    let batch: Vec<_> = accepted.iter().map(|(case, compiled)| (case, compiled)).collect();
    for ((case, _), outcome) in batch.iter().zip(trial::run(&batch, setting)) {
        let is_telling =
            if outcome.as_ref().is_ok_and(|&share| share > 0.5) { "say little" } else { "tell" };
        count(&mut counts, format!("cases whose bounds {is_telling}"));
        let kind = if case.schedule.steps.is_empty() { "no steps" } else { "steps" };
        count(&mut counts, format!("cases with {} open sizes", case.open.len()));
        count(&mut counts, format!("cases with {kind}, {:?}", setting.road));
        for step in &case.schedule.steps {
            let text = step.action.to_string();
            count(&mut counts, format!("kept: {}", text.split('(').next().unwrap()));
        }
        failures.extend(outcome.err().map(|failure| ((*case).clone(), failure)));
    }
    (counts, failures)
}

/// Batches take their turns at the roads, and at the targets.
fn fuzz(default_cases: u64, first_seed: u64, roads: &[Road], targets: &[Target]) -> Counts {
    let first = number_from("RADDLE_FUZZ_SEED", first_seed);
    let end = first + number_from("RADDLE_FUZZ_CASES", default_cases);
    let setting_of = |seed: u64| {
        let batch = (seed / BATCH) as usize;
        let road = roads[batch % roads.len()];
        let mut target = targets[batch / 3 % targets.len()].clone();
        // With tiny caches, the rules block small programs as they would large ones.
        if batch % 7 < 2 {
            (target.l1_bytes, target.l2_bytes) = (1 << 10, 8 << 10);
        }
        // Both compilers split vectors that are too wide, so any machine can test AVX-512's tiles.
        if batch % 11 == 1 && target.runs_here() && target.gpu().is_none() {
            (target.vector_bytes, target.vector_registers) = (64, 32);
        }
        // What a machine lacks runs as its plain model.
        if seed >= QUANTIZED_SEEDS && batch % 2 == 1 && target.runs_here() {
            let (isa, extension) =
                [(Isa::Avx2, Extension::Vnni), (Isa::Neon, Extension::Dot)][batch / 2 % 2];
            target.dots = Target::typical(isa).with(extension).dots;
        }
        Setting { target, road }
    };
    let seeds = |batch: u64| (batch * BATCH).max(first)..((batch + 1) * BATCH).min(end);
    // Plain threads: a pool's thread would start another batch whenever the compiler waits.
    let next = std::sync::atomic::AtomicU64::new(first / BATCH);
    let work = || {
        let batches =
            std::iter::repeat_with(|| next.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        let batches = batches.take_while(|batch| batch * BATCH < end);
        Vec::from_iter(batches.map(|batch| run_batch(seeds(batch), &setting_of(batch * BATCH))))
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..rayon::current_num_threads()).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let (mut counts, mut by_kind) = (Counts::new(), BTreeMap::<_, Vec<_>>::new());
    for (more, failures) in results {
        more.into_iter().for_each(|(key, n)| *counts.entry(key).or_default() += n);
        for (case, failure) in failures {
            count(&mut counts, format!("FAILED: {}", failure.kind));
            by_kind.entry(failure.kind.clone()).or_default().push((case, failure));
        }
    }
    counts.iter().for_each(|(key, n)| println!("{n:8} {key}"));
    let smallest = by_kind.into_values().flat_map(|mut failures| {
        failures.sort_by_key(|(case, _)| (case.text().len(), case.seed));
        failures.into_iter().take(REPORTED)
    });
    let reports: Vec<_> = (smallest.collect::<Vec<_>>().into_par_iter())
        .map(|(case, failure)| report(&setting_of(case.seed), case, failure))
        .collect();
    assert!(reports.is_empty(), "{}", reports.join("\n"));
    counts
}

/// Shrinks a failure, and saves it as a `.rad` file.
fn report(setting: &Setting, case: Case, failure: Failure) -> String {
    let (case, failure) = shrink::shrink(case, failure, |case| shrink::failure_of(case, setting));
    let (seed, target) = (case.seed, setting.target.name());
    let target = format!(
        "{target}, vectors of {}, an L2 of {}",
        setting.target.vector_bytes, setting.target.l2_bytes
    );
    let heading =
        format!("{}: seed {seed}, {target}, {:?}, {:?}", failure.kind, setting.road, case.values);
    let lines = [heading.as_str()].into_iter().chain(failure.detail.lines().take(12));
    let text = lines.map(|line| format!("# {line:.200}\n")).collect::<String>() + &case.text();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz");
    let path = folder.join(format!("seed_{seed}.rad"));
    fs::create_dir_all(&folder).and_then(|()| fs::write(&path, &text)).unwrap();
    format!("{}:\n{text}", path.display())
}

#[test]
fn random_schedules_are_right() {
    use Instrumentation::{Optimised, Unoptimised};
    let counts = fuzz(
        300,
        0,
        &[Optimised, Optimised, Unoptimised, Optimised, Optimised].map(Road::Cc),
        &road::targets(),
    );
    // A fuzzer whose steps were all refused would pass too.
    let kept = counts.keys().filter(|key| key.starts_with("kept: ")).count();
    assert!(
        kept == 24 || number_from("RADDLE_FUZZ_CASES", 300) < 300,
        "only {kept} kinds of step were kept"
    );
    // And so would one whose bounds held anything.
    let [telling, vague] = ["tell", "say little"]
        .map(|kind| counts.get(&format!("cases whose bounds {kind}")).copied().unwrap_or(0));
    assert!(20 * vague <= telling + 20, "the bounds of {vague} cases say little");
}

#[test]
fn quantized_products_are_exact() {
    let counts =
        fuzz(160, QUANTIZED_SEEDS, &[Road::Cc(Instrumentation::Optimised)], &road::targets());
    for step in ["narrow", "tensorize", "winograd"] {
        let is_kept = counts.contains_key(&format!("kept: {step}"));
        assert!(is_kept || number_from("RADDLE_FUZZ_CASES", 160) < 160, "no `{step}` was kept");
    }
}

/// With VNNI and without, at each width that this machine has.
fn fuzz_builtin(default_cases: u64, first_seed: u64, road: Road) {
    let names = ["x86-64-v3", "x86-64-v4", "x86-64-v3-vnni", "x86-64-v4-vnni"];
    let targets = names.map(|name| Target::named(name).unwrap());
    let targets = Vec::from_iter(targets.into_iter().filter(Target::runs_here));
    fuzz(default_cases, first_seed, &[road], &targets);
}

#[test]
#[ignore = "needs a processor with AVX2"]
fn the_builtin_compiler_is_right() {
    fuzz_builtin(1500, 10_000_000, Road::Builtin);
}

#[test]
#[ignore = "needs a processor with AVX2"]
fn the_builtin_compiler_is_exact_on_quantized_products() {
    fuzz_builtin(480, 3 * QUANTIZED_SEEDS, Road::Builtin);
}

#[test]
#[ignore = "needs a processor with AVX2"]
fn the_builtin_compiler_gives_the_bits_of_the_c() {
    fuzz_builtin(240, 11_000_000, Road::Both);
    fuzz_builtin(120, 4 * QUANTIZED_SEEDS, Road::Both);
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn quantized_products_are_exact_on_neon_and_rvv() {
    fuzz_emulated(&["aarch64-dot", "aarch64-i8mm", "riscv64-v128"], 180, 2 * QUANTIZED_SEEDS);
}

#[test]
#[ignore = "needs the C compiler's sanitizer libraries"]
fn random_schedules_pass_the_sanitizers() {
    use Instrumentation::{AddressSanitizer, ThreadSanitizer};
    fuzz(
        120,
        1_000_000,
        &[AddressSanitizer, AddressSanitizer, ThreadSanitizer].map(Road::Cc),
        &road::targets(),
    );
}

fn fuzz_emulated(names: &[&str], default_cases: u64, first_seed: u64) {
    use Instrumentation::{Optimised, Unoptimised};
    let targets: Vec<_> = names.iter().map(|name| Target::named(name).unwrap()).collect();
    fuzz(
        default_cases,
        first_seed,
        &[Optimised, Optimised, Unoptimised, Optimised].map(Road::Cc),
        &targets,
    );
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn random_schedules_are_right_on_rvv() {
    fuzz_emulated(&["riscv64-v128", "riscv64-v256", "riscv64-v512"], 180, 2_000_000);
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn random_schedules_are_right_on_neon() {
    fuzz_emulated(&["aarch64"], 100, 3_000_000);
}

#[test]
#[ignore = "needs clang, the cross libraries and qemu-user"]
fn random_schedules_are_right_on_scalar_risc_v() {
    fuzz_emulated(&["riscv64"], 60, 4_000_000);
}

fn fuzz_gpu(name: &str, default_cases: u64, first_seed: u64, instrumentation: Instrumentation) {
    let counts = fuzz(
        default_cases,
        first_seed,
        &[Road::Cc(instrumentation)],
        &[Target::named(name).unwrap()],
    );
    for step in
        ["bind", "store_in", "swizzle", "tma", "pipeline", "tensorize", "specialize", "persist"]
    {
        let is_kept = counts.contains_key(&format!("kept: {step}"));
        assert!(is_kept || number_from("RADDLE_FUZZ_CASES", 100) < 100, "no `{step}` was kept");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn random_schedules_are_right_on_the_gpu_emulator() {
    fuzz_gpu("cuda-emulated", 400, 5_000_000, Instrumentation::Unoptimised);
}

#[test]
#[ignore = "needs a C++ compiler and ThreadSanitizer"]
fn random_gpu_schedules_have_no_races() {
    fuzz_gpu("cuda-emulated", 120, 6_000_000, Instrumentation::ThreadSanitizer);
}

/// Optimised cases are also compiled for the real thing.
#[test]
#[ignore = "needs a C++ compiler and NVRTC"]
fn random_gpu_schedules_compile_for_hopper() {
    fuzz_gpu("cuda-emulated", 100, 8_000_000, Instrumentation::Optimised);
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn random_schedules_are_right_on_a_gpu() {
    fuzz_gpu("cuda", 1500, 7_000_000, Instrumentation::Optimised);
}

#[test]
fn a_planted_fault_is_shrunk_to_its_cause() {
    let has_split = |case: &Case| {
        let is_there = case.graph().is_ok() && case.text().contains(".split(");
        is_there.then(|| Failure { kind: "planted".to_owned(), detail: String::new() })
    };
    for seed in 0..10 {
        let mut dice = programs::draw(seed);
        let graph = dice.case.graph().unwrap();
        let case = Case { schedule: steps::draw(&mut dice, &graph, false), ..dice.case };
        let Some(failure) = has_split(&case) else { continue };
        let (small, _) = shrink::shrink(case.clone(), failure, has_split);
        assert!(small.schedule.steps.len() <= 2 && small.outputs.len() == 1, "{}", small.text());
    }
}
