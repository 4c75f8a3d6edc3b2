//! The command with GPU targets, on a machine with no GPU.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::folder;

const TWO_ROWS: &str = "../../examples/gpu/tma_2x256.rad";

fn raddle(line: &str, environment: &[(&str, &str)]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_raddle"));
    command.args(line.split(' ')).current_dir(folder("")).env_remove("RADDLE_LOG");
    command.env("RADDLE_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
    command.envs(environment.iter().copied()).output().unwrap()
}

#[track_caller]
fn says(output: Output, status: i32, phrase: &str) {
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(status) && said.contains(phrase),
        "{}\n{said}",
        output.status
    );
}

#[test]
fn three_ways_to_a_tile_of_two_by_256_give_one_map() {
    let map = json!({"dims": [256, 4], "strides": [1024], "box": [256, 2], "element_strides": [1, 1], "swizzle": 0});
    for (file, count) in [(TWO_ROWS, 1), ("tests/gpu/cases/tensor_maps.rad", 3)] {
        let output = raddle(&format!("show {file} --stage tma"), &[]);
        let maps: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((&maps[..count], &output.stderr[..]), (&vec![map.clone(); count][..], &[][..]));
    }
}

#[test]
fn the_log_traces_the_analysis() {
    let output = raddle(&format!("show {TWO_ROWS} --stage tma"), &[("RADDLE_LOG", "1")]);
    says(output, 0, "two tile axes cannot be one box");
}

#[test]
fn what_is_missing_is_named() {
    let hidden = [("CUDA_VISIBLE_DEVICES", "")];
    says(raddle(&format!("run {TWO_ROWS} --target cuda"), &hidden), 4, "--target cuda-emulated");
    let no_compiler = [("CXX", "no-such-compiler")];
    says(
        raddle(&format!("run {TWO_ROWS} --target cuda-emulated"), &no_compiler),
        4,
        "apt install g++",
    );
}

#[test]
fn a_processor_refuses_the_steps() {
    says(raddle(&format!("run {TWO_ROWS}"), &[]), 1, "add `--target cuda`");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_model_runs_emulated() {
    says(
        raddle("run ../../examples/convnet.onnx --target cuda-emulated --check", &[]),
        0,
        "check passed",
    );
}

#[test]
#[ignore = "needs a C++ compiler"]
fn f32_products_take_tf32_only_if_precision_may_be_lost() {
    for (flag, share) in [("full", " 0.0% in wgmma"), ("fast", "% in wgmma")] {
        let program =
            format!("../../examples/convnet.onnx --target cuda-emulated --precision {flag}");
        says(raddle(&format!("run {program} --check"), &[]), 0, "check passed");
        says(raddle(&format!("bench {program} --per-kernel --seconds 0"), &[]), 0, share);
        let code = raddle(&format!("show {program} --stage source"), &[]).stdout;
        assert_eq!(String::from_utf8(code).unwrap().contains(".tf32"), flag == "fast");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn other_generations_take_plain_kernels_and_refuse_the_steps_of_hopper() {
    for number in [80, 89, 100, 110, 120] {
        let asm =
            |file: &str| raddle(&format!("show {file} --target cuda-sm{number} --stage asm"), &[]);
        for file in ["tests/gpu/cases/products.rad", "tests/gpu/cases/reducers.rad"] {
            says(asm(file), 0, &format!(".target sm_{number}"));
        }
        says(asm(TWO_ROWS), 1, ".tma()");
        says(asm(TWO_ROWS), 1, "it needs a Hopper GPU");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn an_index_out_of_range_is_an_error() {
    let program =
        tempfile::Builder::new().suffix(".rad").tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let text = "kernel look(table: f32[4], x: f32[40]) -> y {\n at[i] = i64(abs(x[i])) + 9\n y[i] = table[at[i]]\n}";
    std::fs::write(&program, text).unwrap();
    let output = raddle(&format!("run {} --target cuda-emulated", program.path().display()), &[]);
    says(output, 1, "`y` reads `table` at index");
}

#[test]
#[ignore = "needs NVRTC"]
fn the_oldest_driver_serves_and_nvrtc_is_found_where_it_is_installed() {
    raddle_toolchain::nvrtc::version().unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let loaded = maps.lines().find(|line| line.contains("/libnvrtc.so")).unwrap();
    let libraries = Path::new(&loaded[loaded.find('/').unwrap()..]).parent().unwrap();
    for (variable, below) in
        [("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cu13/lib"), ("CUDA_HOME", "lib64")]
    {
        let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (link, home) = (root.path().join(below), root.path().to_str().unwrap());
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(libraries, link).unwrap();
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-o", "libcuda.so"]).arg(folder("tests/gpu/driver.c"));
        says(compile.current_dir(home).output().unwrap(), 0, "");
        let environment = [(variable, home), ("LD_LIBRARY_PATH", home), ("RADDLE_CACHE", home)];
        let line = format!("bench {TWO_ROWS} --target cuda --seconds 0");
        says(raddle(&line, &environment), 0, "min 1.500 ms");
    }
}

#[test]
#[ignore = "needs nvcc and make"]
fn exported_programs_compile() {
    let programs = [
        "../../examples/convnet.onnx --precision fast",
        "../../examples/gpu/attention.rad --dim B=300 --dim M=70 --dim N=100",
        "tests/gpu/cases/default_rules.rad",
        "tests/gpu/cases/in_order.rad",
    ];
    for (n, program) in programs.into_iter().enumerate() {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let line = format!(
            "build {program} --target cuda --name net{n} --output {}",
            folder.path().display()
        );
        says(raddle(&line, &[]), 0, "wrote");
        // Linking `run` would need the driver's library.
        let mut make = Command::new("make");
        make.args([&format!("libnet{n}.a"), "raddle-staged.o", "raddle-run.o"])
            .current_dir(&folder);
        says(make.output().unwrap(), 0, "sm_90a");
    }
}
