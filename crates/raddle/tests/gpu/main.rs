//! CUDA with no GPU: compiled by NVRTC, and run by the emulator. `bench/gpu.py` runs the same cases
//! on a real one.

mod command;
mod planted_faults;
mod refusals;
#[path = "../schedules/road.rs"]
#[expect(dead_code, reason = "the other test binaries use the rest")]
mod road;

use std::path::{Path, PathBuf};

use raddle_ir::interpreter::{self, Slack};
use raddle_ir::{Array, Bindings, DType, Graph};
use raddle_lang::diagnostic::Source;
use raddle_module::Module;
use raddle_module::gpu::{Accesses, Launch};
use raddle_runtime::Loaded;
use raddle_runtime::cuda::{Emulator, Program};
use raddle_schedule::Refusal;
use raddle_target::Target;
use raddle_toolchain::Instrumentation;
use raddle_toolchain::nvrtc;

struct Case {
    name: String,
    graph: Graph,
    slack: Slack,
    module: Module,
}

fn target() -> Target {
    Target::named("cuda-emulated").unwrap()
}

fn folder(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn has_word(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric()).any(|own| own == word)
}

impl Case {
    /// The examples' dimensions get sizes that leave every edge ragged.
    fn compile(name: &str, text: &str) -> Result<Case, Refusal> {
        let mut bindings = Bindings::default();
        for (dimension, size) in [("B", 2), ("M", 136), ("N", 264), ("K", 328)] {
            if has_word(text, dimension) {
                bindings.dimensions.insert(dimension.into(), size);
            }
        }
        let kernel = road::read_kernel(&Source::new(name, text), bindings, 1).unwrap();
        let road::Compiled { module, slack, .. } =
            road::compile(&kernel.graph, &kernel.schedule, &target())?;
        Ok(Case { name: name.to_owned(), graph: kernel.graph, slack, module })
    }

    fn read(path: &Path) -> Case {
        let name = path.file_name().unwrap().to_str().unwrap();
        let case = Case::compile(name, &std::fs::read_to_string(path).unwrap());
        case.unwrap_or_else(|refusal| panic!("{name}: {refusal}"))
    }

    /// What went wrong, if anything did.
    fn fault(&self, mut loaded: Program) -> Option<String> {
        let inputs = road::random_inputs(&self.graph, 1);
        inputs.iter().enumerate().for_each(|(n, input)| loaded.set_input(n, input).unwrap());
        if let Err(error) = loaded.run() {
            return Some(format!("{}: {error}", self.name));
        }
        if !self.slack.is_empty() {
            let found =
                Vec::from_iter((0..self.module.outputs.len()).map(|n| loaded.output(n).unwrap()));
            let undecided = road::within_bounds(&self.graph, &inputs, &found, &self.slack);
            let fault = undecided.map(|share| assert_eq!(share, 0.0)).err();
            return fault.map(|text| format!("{}: {text}", self.name));
        }
        let wrong = |(n, expected): (usize, &Array)| {
            // Inputs are whole numbers, so only quotients, roots and exponentials are rounded.
            let tolerance = if expected.dtype() == DType::F32 { 1e-5 } else { 0.0 };
            road::difference(&loaded.output(n).unwrap(), expected, tolerance)
        };
        let expected = interpreter::run(&self.graph, &inputs).unwrap();
        expected.iter().enumerate().find_map(wrong).map(|text| format!("{}: {text}", self.name))
    }
}

fn all_cases() -> Vec<Case> {
    let folders = ["tests/gpu/cases", "../../examples/gpu"].map(folder);
    let files = folders.iter().flat_map(|folder| folder.read_dir().unwrap());
    let cases: Vec<_> = files.map(|entry| Case::read(&entry.unwrap().path())).collect();
    assert!(cases.len() >= 15);
    cases
}

fn faults(cases: &[Case], instrumentation: Instrumentation) -> Vec<Option<String>> {
    let (modules, target) = (Vec::from_iter(cases.iter().map(|case| &case.module)), target());
    let emulator = Emulator::build(&modules, road::build(&target).cache, instrumentation).unwrap();
    cases.iter().enumerate().map(|(n, case)| case.fault(emulator.load(n).unwrap())).collect()
}

fn assert_right(cases: &[Case], instrumentation: Instrumentation) {
    let faults: Vec<_> = faults(cases, instrumentation).into_iter().flatten().collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn cases_are_right() {
    assert_right(&all_cases(), Instrumentation::Optimised);
}

#[test]
#[ignore = "needs a C++ compiler and ThreadSanitizer"]
fn cases_have_no_races() {
    assert_right(&all_cases(), Instrumentation::ThreadSanitizer);
}

#[test]
#[ignore = "needs NVRTC"]
fn cases_compile_for_hopper_with_no_spill_and_no_serialised_wgmma() {
    let target = target();
    for Case { name, module, .. } in all_cases() {
        let cubins = nvrtc::cubins(&module, target.gpu().unwrap(), road::build(&target).cache);
        let cubins = cubins.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(cubins.len(), module.sources.len());
        assert!(cubins.iter().all(|cubin| cubin.starts_with(b"\x7fELF")), "{name}");
        assert_eq!(complaints(&module), "", "{name}");
    }
}

fn complaints(module: &Module) -> String {
    let text = nvrtc::assembly(module, target().gpu().unwrap()).unwrap();
    text.lines().take_while(|line| line.starts_with("// ptxas")).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn spills_and_serialised_wgmmas_are_noticed() {
    let changed = |name: &str, part: &str, by: &str| {
        let mut module = Case::read(&folder(&format!("../../examples/gpu/{name}.rad"))).module;
        module.sources[0].text = module.sources[0].text.replacen(part, by, 1);
        complaints(&module)
    };
    assert!(changed("attention", "RADDLE_KERNEL(160)", "RADDLE_KERNEL(1024)").contains("spill"));
    assert!(
        changed(
            "matmul_wgmma",
            "raddle_commit_matrices();",
            "printf(\"\"); raddle_commit_matrices();"
        )
        .contains("serialized")
    );
}

/// How the warps of all of a kernel's launches use memory.
fn accesses(text: &str) -> Vec<Accesses> {
    let (case, target) = (Case::compile("case", text).unwrap(), target());
    let cache = road::build(&target).cache;
    let mut loaded = raddle_runtime::cuda::load(&case.module, &target, cache).unwrap();
    loaded.set_inputs(&road::random_inputs(&case.graph, 1)).unwrap();
    Vec::from_iter((0..case.module.calls.len()).map(|n| loaded.accesses(n).unwrap().unwrap()))
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_rules_coalesce_and_meet_in_no_bank() {
    let softmax = std::fs::read_to_string(folder("../../examples/gpu/softmax.rad")).unwrap();
    let rows = ["7, 5", "40, 185", "9, 768", "3, 30522", "2, 131072", "1, 300001"];
    let transposed = |shape| format!("kernel t(x: {shape}) -> y {{ y[i, j] = x[j, i] }}");
    let programs = (rows.map(|shape| softmax.replace("M, N", shape)).into_iter())
        .chain(["f32[M, N]", "f16[M, N]", "f32[1000, 3]", "i8[256, 512]"].map(transposed))
        .chain([
            "kernel p(a: f32[M, K], b: f32[K, N]) -> c { c[i, j] = sum(k) a[i, k] * b[k, j] }"
                .into(),
        ]);
    for text in programs {
        let all = accesses(&text);
        let is_clean = |own: &Accesses| own.global > 0 && own.uncoalesced + own.conflicting == 0;
        assert!(all.iter().all(is_clean), "{text}\n{all:?}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_careless_transposition_is_counted() {
    let counts = |steps: &str| {
        let tiled = "y.split(i, 32) -> io, ii\ny.split(j, 32) -> jo, ji\ny.reorder(io, jo, ii, ji)\ny.bind(ji, thread.x)";
        accesses(&format!(
            "kernel t(x: f32[64, 64]) -> y {{ y[i, j] = x[j, i] }}\nschedule {{\n{tiled}\n{steps}\n}}"
        ))[0]
    };
    assert_eq!(counts(""), Accesses { global: 256, uncoalesced: 128, shared: 0, conflicting: 0 });
    let through_a_tile = counts(
        "y.pack(x, jo) -> t\nt.store_in(shared)\nt.layout(i, j)\nt.reorder(i, j)\nt.bind(j, thread.x)",
    );
    assert_eq!(
        through_a_tile,
        Accesses { global: 256, uncoalesced: 0, shared: 256, conflicting: 128 }
    );
}

#[test]
#[ignore = "needs a C++ compiler and ThreadSanitizer"]
fn an_attention_of_any_shape_is_one_right_kernel() {
    let text = std::fs::read_to_string(folder("../../examples/gpu/attention.rad")).unwrap();
    let shapes =
        [("f16", 17, 16, 32), ("bf16", 64, 300, 40), ("f16", 130, 129, 128), ("f16", 70, 24, 16)];
    let cases = shapes.map(|(dtype, queries, keys, features)| {
        let text = text.replace("M,", &format!("{queries},")).replace("N,", &format!("{keys},"));
        let text = text.replace(" 64]", &format!(" {features}]")).replace("f16", dtype);
        Case::compile(&format!("{queries}x{keys}x{features}"), &text).unwrap()
    });
    assert!(cases.iter().all(|case| case.module.calls.len() == 1));
    assert_right(&cases, Instrumentation::ThreadSanitizer);
}

#[test]
fn a_run_starts_only_the_blocks_that_its_sizes_need() {
    let example = |name: &str| {
        std::fs::read_to_string(folder(&format!("../../examples/gpu/{name}.rad"))).unwrap()
    };
    let matmul = example("matmul_wgmma").split("schedule {").next().unwrap().to_owned();
    let transposition = "kernel t(x: f32[M, N]) -> y { y[i, j] = x[j, i] }".to_owned();
    let texts = [matmul.replace("f16", "f32"), matmul, transposition];
    for text in texts.into_iter().chain(["softmax", "layer_norm", "attention"].map(example)) {
        for open in [&["M"][..], &["N"], &["B", "M", "N"]] {
            let mut bindings = Bindings::default();
            for name in ["B", "M", "N", "K"].into_iter().filter(|own| has_word(&text, own)) {
                match open.contains(&name) {
                    true => {
                        _ = bindings
                            .ranges
                            .insert(name.into(), 1..=if name == "B" { 64 } else { 1 << 14 })
                    }
                    false => {
                        _ = bindings
                            .dimensions
                            .insert(name.into(), if name == "B" { 1 } else { 96 })
                    }
                }
            }
            let kernel = road::read_kernel(&Source::new("case", &text), bindings, 1).unwrap();
            let module = road::compile(&kernel.graph, &kernel.schedule, &target()).unwrap().module;
            let blocks = |own: &Launch| own.blocks(&[2; 3]).iter().product::<i64>();
            let most = module.calls.iter().flat_map(|call| &call.launches).map(blocks).max();
            assert!(most <= Some(96), "{most:?} blocks with {open:?} open in\n{text}");
        }
    }
}

#[test]
fn a_time_loop_is_not_unrolled() {
    let module = Case::read(&folder("tests/gpu/cases/in_order.rad")).module;
    let repeat = module.calls.iter().find_map(|call| call.repeat.as_ref()).unwrap();
    assert!(repeat.steps == 25 && module.sources.len() < 8);
}

#[test]
fn a_softmax_is_one_kernel_that_keeps_its_rows_in_registers() {
    for name in ["softmax", "layer_norm"] {
        let module = Case::read(&folder(&format!("../../examples/gpu/{name}.rad"))).module;
        let [call] = &module.calls[..] else { panic!("{name} has several kernels") };
        assert!(call.launches[0].shared_bytes < 264 * 4, "{name}");
        assert!(module.sources[0].text.contains("raddle_move<16>"), "{name}");
    }
}

#[test]
fn the_rules_give_every_product_of_halves_to_the_tensor_cores() {
    for name in ["products", "convolutions", "views"] {
        let calls = Case::read(&folder(&format!("tests/gpu/cases/{name}.rad"))).module.calls;
        let [all, on_tensor_cores] =
            [0, 1].map(|n| calls.iter().map(|own| own.product_flops[n]).sum::<f64>());
        assert!(all > 0.0 && all == on_tensor_cores, "{name}: {on_tensor_cores} of {all}");
    }
    let text = std::fs::read_to_string(folder("../../examples/gpu/matmul_wgmma.rad")).unwrap();
    let module = Case::compile("matmul", text.split("schedule {").next().unwrap()).unwrap().module;
    let [call] = &module.calls[..] else { panic!("the cast has a kernel of its own") };
    assert_eq!(call.launches[0].maps.len(), 2);
    assert!(module.sources[0].text.contains("raddle_wgmma"));
}

#[test]
fn threads_fence_their_reads_before_the_copy_engine_refills_a_tile() {
    let module = Case::read(&folder("tests/gpu/cases/row_pipeline.rad")).module;
    let trip = module.sources[0].text.split_once("raddle_wait(").unwrap().1;
    let before_refill = trip.split_once("raddle_load_tile(").unwrap().0;
    let before_barrier = before_refill.rsplit_once("raddle_barrier();").unwrap().0;
    assert!(before_barrier.trim_end().ends_with("raddle_proxy_fence();"), "{trip}");
}

#[test]
fn a_tile_of_results_must_fit_the_registers() {
    let text = std::fs::read_to_string(folder("../../examples/gpu/matmul_wgmma.rad")).unwrap();
    let text =
        text.replace("[M,", "[512,").replace("(i, 128)", "(i, 256)").replace("(ko, 4)", "(ko, 2)");
    let Err(refusal) = Case::compile("wide", &text) else { panic!("it is accepted") };
    assert!(refusal.reason.contains("154 registers, and each of 512 threads has 128"), "{refusal}");
    assert!(Case::compile("narrower", &text.replace("(j, 256)", "(j, 192)")).is_ok());
}
