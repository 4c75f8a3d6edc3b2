//! CUDA with no GPU: compiled by NVRTC, and run by the emulator. `bench/gpu.py` runs the same cases
//! on a real one.

mod command;
mod planted_faults;
mod refusals;
#[path = "../schedules/road.rs"]
#[expect(dead_code, reason = "the other test binaries use the rest")]
mod road;

use std::path::{Path, PathBuf};

use raddle_ir::Bindings;
use raddle_ir::{Array, DType, Graph, interpreter};
use raddle_lang::diagnostic::Source;
use raddle_module::Module;
use raddle_runtime::Loaded;
use raddle_runtime::cuda::Emulator;
use raddle_schedule::Refusal;
use raddle_target::Target;
use raddle_toolchain::Instrumentation;
use raddle_toolchain::nvrtc;

struct Case {
    name: String,
    graph: Graph,
    module: Module,
}

fn target() -> Target {
    Target::named("cuda-emulated").unwrap()
}

fn folder(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

impl Case {
    /// The examples' dimensions get sizes that leave every edge ragged.
    fn compile(name: &str, text: &str) -> Result<Case, Refusal> {
        let mut bindings = Bindings::default();
        for (dimension, size) in [("M", 136), ("N", 264), ("K", 328)] {
            if text.split(|c: char| !c.is_alphanumeric()).any(|word| word == dimension) {
                bindings.dimensions.insert(dimension.into(), size);
            }
        }
        let kernel = road::read_kernel(&Source::new(name, text), bindings, 1).unwrap();
        let module = road::compile(&kernel.graph, &kernel.schedule, &target())?.module;
        Ok(Case { name: name.to_owned(), graph: kernel.graph, module })
    }

    fn read(path: &Path) -> Case {
        let name = path.file_name().unwrap().to_str().unwrap();
        let case = Case::compile(name, &std::fs::read_to_string(path).unwrap());
        case.unwrap_or_else(|refusal| panic!("{name}: {refusal}"))
    }

    /// What went wrong, if anything did.
    fn fault(&self, mut loaded: Box<dyn Loaded>) -> Option<String> {
        let inputs = road::random_inputs(&self.graph, 1);
        inputs.iter().enumerate().for_each(|(n, input)| loaded.set_input(n, input).unwrap());
        if let Err(error) = loaded.run() {
            return Some(format!("{}: {error}", self.name));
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
fn cases_compile_for_hopper() {
    let target = target();
    for Case { name, module, .. } in all_cases() {
        let cubins = nvrtc::cubins(&module, target.gpu().unwrap(), road::build(&target).cache);
        let cubins = cubins.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(cubins.len(), module.sources.len());
        assert!(cubins.iter().all(|cubin| cubin.starts_with(b"\x7fELF")), "{name}");
    }
}

#[test]
fn a_softmax_is_one_kernel_that_keeps_its_rows_in_registers() {
    for name in ["softmax", "layer_norm"] {
        let module = Case::read(&folder(&format!("../../examples/gpu/{name}.rad"))).module;
        let [call] = &module.calls[..] else { panic!("{name} has several kernels") };
        assert!(call.launch.as_ref().unwrap().shared_bytes < 264 * 4, "{name}");
        assert!(module.sources[0].text.contains("raddle_move<16>"), "{name}");
    }
}

#[test]
fn the_rules_give_an_f16_product_to_the_tensor_cores() {
    let text = std::fs::read_to_string(folder("../../examples/gpu/matmul_wgmma.rad")).unwrap();
    let module = Case::compile("matmul", text.split("schedule {").next().unwrap()).unwrap().module;
    let [call] = &module.calls[..] else { panic!("the cast has a kernel of its own") };
    assert_eq!(call.launch.as_ref().unwrap().maps.len(), 2);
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
