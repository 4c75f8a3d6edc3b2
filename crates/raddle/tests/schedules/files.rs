//! Runs each file in `cases`, each example, and each program in the pages on the two languages.

use std::fs;
use std::path::{Path, PathBuf};

use raddle_import::xtc;
use raddle_ir::Bindings;
use raddle_ir::{Array, Graph, interpreter};
use raddle_lang::diagnostic::Source;
use raddle_module::Compiler;
use raddle_runtime::{Executable, Loaded};
use raddle_schedule::Schedule;
use raddle_target::{Isa, Target};
use rayon::prelude::*;

use crate::road;

/// What follows this line in a case is its expected nest or refusal, as comments.
const EXPECTED: &str = "# --- expected\n";
/// The value of the dimension `N`. No usual tile divides it.
const N: i64 = 13;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn cases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/schedules/cases")
}

/// The values of the comments `# key: value`.
fn directives<'a>(source: &'a Source, key: &str) -> Vec<&'a str> {
    let value = |line: &'a str| line.strip_prefix("# ")?.strip_prefix(key)?.strip_prefix(": ");
    source.text().lines().filter_map(value).collect()
}

/// A kernel, or a descriptor with its graph, which is named from `root`.
fn read(source: &Source, root: &Path) -> Result<(Graph, Schedule), String> {
    let read = || match directives(source, "graph").first() {
        Some(path) => {
            let graph = xtc::read_graph(&Source::read(&root.join(path))?)?;
            let schedule = xtc::read_descriptor(source, &graph, directives(source, "node").pop())?;
            Ok((graph, schedule))
        }
        None => {
            let mut bindings = Bindings::default();
            bindings.dimensions.extend(source.text().contains("[N").then(|| ("N".to_owned(), N)));
            road::read_kernel(source, bindings, 0).map(|kernel| (kernel.graph, kernel.schedule))
        }
    };
    read().map_err(|error| error.to_string())
}

/// The nest that the file's steps make, with no default rules, or else the refusal.
fn outcome(source: &Source, root: &Path) -> Result<String, String> {
    let (graph, schedule) = read(source, root)?;
    let refuse = |refusal| source.refusal(&refusal).to_string();
    let nest = raddle_schedule::apply(&graph, &schedule).map_err(refuse)?;
    road::compile(&graph, &schedule, &road::planned_for(Isa::Avx2)).map_err(refuse)?;
    if let [pass] = directives(source, "after")[..] {
        let isa =
            Target::named(directives(source, "target").pop().unwrap_or("x86-64-v3")).unwrap().isa;
        return raddle_codegen::show(&nest, &Target::typical(isa), Some(pass)).map_err(refuse);
    }
    let warnings = nest.warnings.iter().map(|warning| source.warning(warning) + "\n");
    Ok(warnings.chain([nest.to_string()]).collect())
}

/// Whole numbers must match exactly, and anything else to a few roundings of the largest value.
fn tolerance(expected: &Array) -> f64 {
    let values = || expected.values().map(|value| value.as_f64()).filter(|value| value.is_finite());
    let is_whole = values().all(|value| value.fract() == 0.0);
    if is_whole { 0.0 } else { 1e-5 * values().map(f64::abs).fold(0.0, f64::max) }
}

/// Compiles it for each target that runs here, and compares it with the interpreter.
fn check_results(source: &Source, root: &Path) -> Result<(), String> {
    let (graph, schedule) = read(source, root)?;
    let inputs = road::random_inputs(&graph, 0);
    let expected = interpreter::run(&graph, &inputs).map_err(|error| error.to_string())?;
    let wide = Target::named("x86-64-v4").ok();
    if let Some(wide) = wide.filter(|wide| cfg!(target_arch = "x86_64") && !wide.runs_here()) {
        let compiled =
            road::compile(&graph, &schedule, &wide).map_err(|error| error.to_string())?;
        road::build(&wide).compile(&compiled.module).map_err(|error| error.to_string())?;
    }
    for target in road::targets() {
        let compiled = road::compile(&graph, &schedule, &target);
        let compiled = compiled.map_err(|refusal| source.refusal(&refusal).to_string())?;
        let printed = compiled.schedule.to_string();
        let reread = raddle_lang::read_schedule(&Source::new("printed", &printed))
            .map_err(|e| e.to_string())?;
        let replayed = road::compile(&graph, &reread, &target).map_err(|e| e.to_string())?;
        if replayed.module.sources != compiled.module.sources {
            return Err(format!("its printed schedule replays to other code:\n{printed}"));
        }
        for name in directives(source, "never stored") {
            let id = graph.find(name).ok_or(format!("there is no `{name}`"))?;
            if compiled.module.buffers.iter().any(|buffer| buffer.tensor == id) {
                return Err(format!("`{name}` is stored whole"));
            }
        }
        let build = road::build(&target);
        let builtin = raddle_codegen::has_builtin_compiler(&target).then(|| {
            raddle_codegen::generate(&compiled.nest, &target, Compiler::Builtin)
                .expect("C was made")
        });
        let both = [(&compiled.module, Some(&build))].into_iter().chain(builtin.iter().zip([None]));
        for (module, build) in both {
            let run = || {
                let mut executable = Executable::load(module, build, 3)?;
                executable.set_inputs(&inputs)?;
                // The second run starts from what the first left in memory.
                executable.run().and_then(|()| executable.run()).and_then(|()| executable.outputs())
            };
            let found = run().map_err(|error| error.to_string())?;
            for (n, (found, expected)) in found.iter().zip(&expected).enumerate() {
                if let Some(wrong) = road::difference(found, expected, tolerance(expected)) {
                    let (name, is_c) = (target.name(), build.is_some());
                    return Err(format!("output {n} is wrong on {name}, with C {is_c}: {wrong}"));
                }
            }
        }
    }
    Ok(())
}

/// Blessing rewrites the expected text. It never changes whether a case must be accepted.
fn check_case(path: &Path, must_accept: bool) -> Result<(), String> {
    let whole = Source::read(path).map_err(|error| error.to_string())?;
    let (text, expected) = whole.text().split_once(EXPECTED).unwrap_or((whole.text(), ""));
    let source = Source::new(path.file_name().unwrap().to_string_lossy(), text);
    let found = match (outcome(&source, &cases()), must_accept) {
        (Ok(nest), true) => check_results(&source, &cases()).map(|()| nest)?,
        (Err(refusal), false) => refusal,
        (Ok(nest), false) => return Err(format!("it was accepted:\n{nest}")),
        (Err(refusal), true) => return Err(refusal),
    };
    let found: String =
        found.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect();
    match std::env::var_os("RADDLE_BLESS") {
        _ if found == expected => Ok(()),
        Some(_) => fs::write(path, format!("{}\n\n{EXPECTED}{found}", text.trim_end()))
            .map_err(|e| e.to_string()),
        None => Err(format!("expected:\n{expected}found (RADDLE_BLESS=1 accepts it):\n{found}")),
    }
}

fn check_each(folder: &Path, check: impl Fn(&Path) -> Result<(), String> + Sync) {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    let failure = |path: &PathBuf| {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(path)));
        let error = outcome.unwrap_or(Err("it panicked".to_owned())).err()?;
        Some(format!("{}: {error}", path.display()))
    };
    let failures: Vec<_> = paths.par_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{} failed\n\n{}", failures.len(), failures.join("\n\n"));
}

#[test]
fn accepted_cases_give_their_nest_and_the_right_results() {
    check_each(&cases().join("accepted"), |path| check_case(path, true));
}

#[test]
fn each_pass_gives_its_expected_form() {
    check_each(&cases().join("passes"), |path| check_case(path, true));
}

#[test]
fn refused_cases_give_their_message() {
    check_each(&cases().join("refused"), |path| check_case(path, false));
}

#[test]
fn example_kernels_are_right() {
    check_each(&repository().join("examples/kernels"), |path| {
        let source = Source::read(path).map_err(|error| error.to_string())?;
        match source.text().starts_with("# Must be refused") {
            true => outcome(&source, path).map_or(Ok(()), |nest| Err(format!("accepted:\n{nest}"))),
            false => check_results(&source, path),
        }
    });
}

#[test]
fn example_descriptors_are_right() {
    let root = repository().join("examples/xtc");
    check_each(&root.join("descriptors"), |path| {
        check_results(&Source::read(path).unwrap(), &root)
    });
}

#[test]
fn example_graphs_are_right_under_the_default_rules() {
    let root = repository().join("examples/xtc/graphs");
    check_each(&root, |path| {
        let graph = xtc::read_graph(&Source::read(path).unwrap()).map_err(|e| e.to_string())?;
        check_results(&Source::new("printed.rad", &graph.to_string()), &root)
    });
}

/// A block with a schedule alone belongs to the last kernel before it.
#[test]
fn the_schedules_in_the_documentation_are_right() {
    for page in ["tutorial.md", "steps.md"] {
        let text = Source::read(&repository().join("docs").join(page)).unwrap();
        let blocks =
            text.text().split("```rad\n").skip(1).filter_map(|rest| rest.split_once("```"));
        let (mut kernel, mut schedules) = ("", 0);
        for (block, _) in blocks {
            if block.starts_with("kernel") {
                kernel = block;
                continue;
            }
            check_results(&Source::new(page, &format!("{kernel}{block}")), &repository())
                .unwrap_or_else(|e| panic!("{e}"));
            schedules += 1;
        }
        assert!(schedules > 3, "{page}");
    }
}

#[test]
fn the_programs_in_the_documentation_are_right() {
    let graph = "# graph: graphs/matmul_ragged.graph.yaml\n";
    for (page, fence, header) in [("language.md", "```rad\n", ""), ("xtc.md", "```yaml\n", graph)] {
        let text = Source::read(&repository().join("docs").join(page)).unwrap();
        let blocks = text.text().split(fence).skip(1).filter_map(|rest| rest.split_once("```"));
        let sources: Vec<_> =
            blocks.map(|block| Source::new(page, &(header.to_owned() + block.0))).collect();
        assert!(!sources.is_empty());
        for source in sources {
            check_results(&source, &repository().join("examples/xtc"))
                .unwrap_or_else(|e| panic!("{e}"));
        }
    }
}
