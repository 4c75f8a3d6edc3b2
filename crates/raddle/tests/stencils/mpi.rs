//! Any number of ranks must give the bits of one process.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use raddle_ir::{Array, DType, Scalar};
use raddle_runtime::npy;
use raddle_stencil::Program;
use tempfile::TempDir;

use crate::fuzz::{exact_case, inputs_of, rounding_inputs, seeds, values};
use crate::programs::Limits;

const RANKS: [usize; 5] = [1, 2, 3, 4, 6];
const SURVEY: &str = include_str!("cases/survey.rad");
const CHANNEL: &str = include_str!("cases/channel.rad");
const WAVE: &str = include_str!("cases/wave.mlir");

fn example(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/stencils");
    fs::read_to_string(format!("{folder}/{name}.mlir")).unwrap()
}

/// A folder with the program of this name, and its inputs in `in`.
struct Case(TempDir, &'static str);

impl Case {
    fn new(text: &str, inputs: &[Array]) -> Case {
        let case = Case(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), "p.mlir");
        fs::write(case.path("p.mlir"), text).unwrap();
        fs::create_dir(case.path("in")).unwrap();
        for (position, input) in inputs.iter().enumerate() {
            let file = fs::File::create(case.path(&format!("in/arg{position}.npy"))).unwrap();
            npy::write(input, file).unwrap();
        }
        case
    }

    /// One that is compiled, with inputs whose arithmetic rounds.
    fn built(text: &str) -> Case {
        Case::new(text, &rounding_inputs(&Program::read(text, None).unwrap())).build()
    }

    fn kernel(text: &str) -> Case {
        let case = Case(Case::new("", &[]).0, "p.rad");
        fs::write(case.path("p.rad"), text).unwrap();
        let source = raddle_lang::diagnostic::Source::given("p.rad", text).unwrap();
        let graph = raddle_lang::read_kernel(&source, &Default::default()).unwrap().graph;
        for (&id, input) in graph.inputs().iter().zip(inputs_of(&graph)) {
            let file = fs::File::create(case.path(&format!("in/{}.npy", graph[id].name))).unwrap();
            npy::write(&input, file).unwrap();
        }
        case
    }

    fn build(self) -> Case {
        let (flags, name) = ("-O2 -Wall -Wextra -Werror", self.1);
        self.shell(
            &format!("\"$RADDLE\" build {name} --mpi --output . && make CFLAGS='{flags}'"),
            0,
        );
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// All that a line prints, which must end with `status`.
    #[track_caller]
    fn shell(&self, line: &str, status: i32) -> String {
        let output = Command::new("sh")
            .args(["-c", &format!("exec 2>&1; {line}")])
            .current_dir(&self.0)
            .env("RADDLE", env!("CARGO_BIN_EXE_raddle"))
            .env("RADDLE_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"))
            .env("MPIEXEC_TIMEOUT", "120")
            .output()
            .unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let program = || fs::read_to_string(self.path(self.1)).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}\n{text}\n{}", program());
        text
    }

    /// Takes the files out of a folder.
    fn outputs(&self, folder: &str) -> Vec<Array> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        paths.sort();
        let outputs = paths.iter().map(|path| npy::read(path).unwrap()).collect();
        fs::remove_dir_all(self.path(folder)).unwrap();
        outputs
    }

    fn on_ranks(&self, ranks: usize, flags: &str) -> Vec<Array> {
        self.shell(&format!("mpirun -n {ranks} ./run in out {flags}"), 0);
        self.outputs("out")
    }

    fn in_one_process(&self) -> Vec<Array> {
        self.shell(&format!("\"$RADDLE\" run {} --inputs in --output out --check", self.1), 0);
        self.outputs("out")
    }
}

#[test]
#[ignore = "needs MPI"]
fn any_rank_count_gives_the_bits_of_one_process() {
    let examples = ["box27", "star25", "star7_time", "star5_2d"].map(example);
    for text in examples.iter().map(String::as_str).chain([
        WAVE,
        include_str!("cases/line.mlir"),
        include_str!("cases/memory.mlir"),
    ]) {
        let case = Case::built(text);
        let expected = case.in_one_process();
        for ranks in RANKS {
            assert!(case.on_ranks(ranks, "") == expected, "{ranks} ranks:\n{text}");
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn parts_may_be_thinner_than_the_halo_or_empty() {
    let columns = Program::read(&example("star25"), None).unwrap().tensorized().unwrap();
    for text in [WAVE, &columns.to_string()] {
        let case = Case::built(text);
        let expected = case.in_one_process();
        for (ranks, grid) in [(6, "6x1"), (8, "1x8")] {
            assert!(case.on_ranks(ranks, &format!("--grid {grid}")) == expected, "{grid}:\n{text}");
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn random_programs_are_exact() {
    for seed in seeds(6) {
        let (text, inputs, expected) =
            exact_case(seed, Limits { size: [14, 11, 19], reach: 4, steps: 5 });
        let case = Case::new(&text, &inputs).build();
        for ranks in [RANKS[seed as usize % 3], RANKS[3 + seed as usize % 2]] {
            let found = values(&case.on_ranks(ranks, &format!("--depth {}", 1 + seed % 4)));
            assert!(found == expected, "seed {seed} is wrong on {ranks} ranks:\n{text}");
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn kernels_give_the_same_bits_with_any_halos_threads_and_time_tiles() {
    let tiled = |text: &str, steps: &str| format!("{text}\nschedule {{\n{steps}\n}}");
    let snapshots = CHANNEL.replace("-> u, v", "-> u, v, all");
    let snapshots =
        snapshots.replace("    next old", "    all[t, x, y, z] = v[x, y, z]\n    next old");
    for text in [
        SURVEY.to_owned(),
        tiled(SURVEY, "trace.time_tile(4, 3, 6)"),
        snapshots,
        tiled(CHANNEL, "inner.time_tile(3, 2, 9, 2)"),
    ] {
        let case = Case::kernel(&text).build();
        let expected = case.in_one_process();
        for (ranks, flags) in [
            (1, "--threads 2"),
            (2, ""),
            (2, "--depth 100 --grid 1x2"),
            (3, "--depth 3 --threads 2"),
            (4, "--depth 2 --seconds 0"),
        ] {
            assert!(case.on_ranks(ranks, flags) == expected, "{ranks} ranks, {flags}:\n{text}");
        }
    }
}

#[test]
fn listed_receivers_give_the_same_bits_and_the_same_error() {
    let listed = |text: &str| format!("{text}schedule {{ trace.precompute() }}");
    assert!(
        Case::kernel(&listed(SURVEY)).in_one_process() == Case::kernel(SURVEY).in_one_process()
    );
    let outside = Case::kernel(&listed(&SURVEY.replace("1])) * 7", "1])) * 9")));
    let text = outside.shell("\"$RADDLE\" run p.rad --inputs in", 1);
    assert!(text.contains("`trace") && text.contains("within 0..70"), "{text}");
}

#[test]
fn thousands_of_sources_and_receivers_leave_time_tiles_possible() {
    let text = SURVEY.replace("45", "1500").replace("70", "1600").replace("[30,", "[9000,");
    let case = Case::kernel(&text.replace("11, 4]", "11, 9000]").replace("[4,", "[9000,"));
    let steps = case.shell("\"$RADDLE\" show p.rad --target x86-64-v3 --stage schedule", 0);
    for step in ["trace.precompute()", "u_next.precompute()", ".time_tile("] {
        assert!(steps.contains(step), "{step}: {steps}");
    }
}

/// Without its time tiles, if they are refused.
fn random_kernel(seed: u64) -> (Case, bool) {
    let (text, is_sparse) = crate::kernels::draw(seed);
    let case = Case::kernel(&text);
    if case.shell("\"$RADDLE\" show p.rad --stage loops || true", 0).contains("error") {
        fs::write(case.path("p.rad"), text.replace("new.time_tile", "# ")).unwrap();
    }
    (case, is_sparse)
}

#[test]
fn random_kernels_are_right_on_a_processor_and_on_a_wafer() {
    for (case, is_sparse) in seeds(10).map(random_kernel) {
        case.in_one_process();
        let report = case.shell("\"$RADDLE\" run p.rad --target csl --check || true", 0);
        let expected = if is_sparse { "build for MPI" } else { "check passed" };
        assert!(report.contains(expected) || report.contains("would need"), "{report}");
    }
}

#[test]
#[ignore = "needs MPI"]
fn random_kernels_give_the_bits_of_one_process() {
    for seed in seeds(8) {
        let case = random_kernel(seed).0.build();
        let expected = case.in_one_process();
        for (ranks, flags) in [(2 + seed as usize % 2, ""), (4, "--depth 3")] {
            assert!(case.on_ranks(ranks, flags) == expected, "seed {seed} on {ranks} ranks");
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn a_receiver_outside_the_grid_ends_all_ranks() {
    let case = Case::kernel(&SURVEY.replace("1])) * 7", "1])) * 9")).build();
    let text = case.shell("mpirun -n 3 ./run in out", 1);
    assert!(text.matches("error:").count() == 1 && text.contains("within 0..70"), "{text}");
    assert_eq!(fs::read_dir(case.path("out")).unwrap().count(), 0);
}

#[test]
fn a_kernel_runs_on_a_wafer_unless_it_has_sparse_points() {
    let report = Case::kernel(CHANNEL).shell("\"$RADDLE\" run p.rad --target csl --check", 0);
    assert!(report.contains("9 x 8 elements") && report.contains("check passed"), "{report}");
    let refusal = Case::kernel(SURVEY).shell("\"$RADDLE\" run p.rad --target csl", 1);
    assert!(refusal.contains("p.rad: `") && refusal.contains("build for MPI"), "{refusal}");
}

#[test]
#[ignore = "needs MPI"]
fn fortran_order_and_big_endian_files_give_the_same_bits() {
    let case = Case::built(WAVE);
    let (expected, path) = (case.on_ranks(1, ""), case.path("in/arg0.npy"));
    let field = npy::read(&path).unwrap();
    let &[x, y, z] = field.shape() else { unreachable!() };
    let header = format!("{{'descr': '>f4', 'fortran_order': True, 'shape': ({x}, {y}, {z}), }}\n");
    let mut bytes =
        [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes()].concat();
    for n in 0..x * y * z {
        let value = field.get((n % x * y + n / x % y) * z + n / (x * y));
        bytes.extend((value.as_f64() as f32).to_be_bytes());
    }
    fs::write(path, bytes).unwrap();
    assert!(case.on_ranks(4, "") == expected);
}

#[test]
#[ignore = "needs MPI"]
fn a_failure_is_told_once_and_leaves_nothing() {
    let case = Case::built(&example("box27"));
    let fails = |arguments: &str, status, phrase: &str| {
        let text = case.shell(&format!("mpirun -n 2 ./run {arguments}"), status);
        assert!(text.matches("error:").count() == 1 && text.contains(phrase), "{text}");
    };
    fails("in out --grid 2x2", 2, "such as 2x1");
    fails("nowhere out", 1, "nowhere/arg0.npy: cannot read the input");
    fs::create_dir_all(case.path("taken/arg1.npy/more")).unwrap();
    fails("in in", 1, "it is an input");
    fails("in taken", 1, "taken/arg1.npy: cannot write the output");
    assert_eq!(fs::read_dir(case.path("taken")).unwrap().count(), 1);
    case.shell("truncate -s -4 in/arg1.npy", 0);
    fails("in out", 1, "not as long as the header says");
    let number = Array::from_values(DType::F32, vec![1], [Scalar::Float(0.0)]);
    npy::write(&number, fs::File::create(case.path("in/arg1.npy")).unwrap()).unwrap();
    fails("in out", 1, "input `arg1` must have the type f4");
    assert!(!case.path("out").exists());
}

#[test]
fn what_cannot_be_shared_between_ranks_is_refused() {
    let case = Case::new(WAVE, &[]);
    let refused = |arguments: &str, status, phrase: &str| {
        let text = case.shell(&format!("\"$RADDLE\" build {arguments} --mpi --output out"), status);
        assert!(text.contains(phrase) && !case.path("out").exists(), "{text}");
    };
    refused("p.onnx", 2, "only a .mlir stencil");
    refused("p.mlir --target cuda", 2, "a processor's target");
    refused("p.mlir --inputs in", 2, "when it runs");
    for (old, new, reason) in [
        ("u[row[r], column[r]]", "2.0 * u[row[r], column[r]]", "`trace` needs cells of `u` from"),
        ("u = calm, old = calm", "u = calm, old = calm while u[0, 0] < 9.0", "when a loop ends"),
        ("f32[11, 4]", "f32[11, S]", "the size `S`"),
        ("exp(speed[x, y])", "pulse[i64(abs(u[x, y])), 0]", "a position from a field"),
    ] {
        let text = SURVEY
            .replace(old, new)
            .replace("i32[4, 2]", if new.contains('S') { "i32[S, 2]" } else { "i32[4, 2]" });
        fs::write(case.path("p.rad"), text).unwrap();
        refused("p.rad", 1, reason);
    }
}
