//! What a second start takes from the cache must be what the first would have made.

use std::fs;

use raddle_ir::{Array, DType, Scalar};

use crate::model::Model;
use crate::workspace::Workspace;

const SIZE: usize = 600;

fn filled(shape: &[usize], value: f64) -> Array {
    let values = std::iter::repeat_n(Scalar::Float(value), shape.iter().product());
    Array::from_values(DType::F32, shape.to_vec(), values)
}

fn write_model(workspace: &Workspace, weight: f64) {
    let model = Model::new(17)
        .input("x", DType::F32, "2, 600")
        .constant("w", &filled(&[SIZE, SIZE], weight))
        .node("MatMul", &["x", "w"], "y", &[])
        .output("y");
    fs::write(workspace.path("model.onnx"), model.bytes()).unwrap();
}

#[test]
fn a_cached_module_takes_the_files_weights_and_survives_damage() {
    let workspace = Workspace::new().array("x.npy", &filled(&[2, SIZE], 1.0));
    let cache = workspace.path("own cache");
    let workspace = workspace.variable("RADDLE_CACHE", &cache);
    let assert_gives = |weight: f64| {
        workspace.succeeds("run model.onnx --input x=x.npy --output out");
        assert_eq!(workspace.read("out/y.npy"), filled(&[2, SIZE], weight * SIZE as f64));
    };
    let entries = |kind: &str| -> Vec<_> {
        let files = fs::read_dir(cache.join("compiled")).unwrap().map(|file| file.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|each| each == kind)).collect()
    };

    write_model(&workspace, 2.0);
    assert_gives(2.0);
    assert_eq!(entries("module").len(), 1);
    assert_gives(2.0);

    for path in entries("module") {
        let mut bytes = fs::read(&path).unwrap();
        bytes[1003] ^= 1;
        fs::write(&path, bytes).unwrap();
    }
    assert_gives(2.0);

    write_model(&workspace, 3.0);
    assert_gives(3.0);
    assert_eq!(entries("module").len(), 1);
}

const TINY: &str = "run xtc:relu:8";

#[test]
fn the_cache_is_private_and_never_in_the_working_folder() {
    let workspace = Workspace::new().variable("RADDLE_CACHE", "new/cache").with_cc("cc");
    workspace.shell("umask 0 && \"$RADDLE\" tune xtc:matmul:4x4x4 --trials 1 --keep-code code");
    assert_eq!(workspace.shell("find new code -type d ! -perm 700"), "");
    for (folder, mode) in [("new/cache", "1777"), ("new/cache/compiled", "770")] {
        workspace.shell(&format!("chmod {mode} {folder}"));
        for line in [TINY, "tune xtc:relu:8", "doctor"] {
            workspace.fails(line, 4, &[&format!("{folder}: another user"), "RADDLE_CACHE"]);
        }
        workspace.shell(&format!("chmod 755 {folder}"));
    }
    // Only root can give a folder away.
    if workspace.shell("chown 12345 new/cache && echo given || true") == "given\n" {
        workspace.fails(TINY, 4, &["another user"]);
    }
    let homeless = format!("env -u RADDLE_CACHE -u XDG_CACHE_HOME HOME=. \"$RADDLE\" {TINY}");
    workspace.shell_fails(&homeless, 4, &["no home folder"]);
    // The built-in compiler does without.
    if raddle_codegen::has_builtin_compiler(&raddle_target::Target::native()) {
        workspace.shell(&format!("{homeless} --compiler builtin"));
        workspace.shell("rm -r new; mkdir -m 777 -p new/cache");
        workspace.succeeds(&format!("{TINY} --compiler builtin"));
        assert_eq!(workspace.list("new/cache"), [""; 0]);
    }
}

/// One whose compiler adds a line to `log` each time.
fn logged() -> Workspace {
    let workspace = Workspace::new().file("cc", "echo >> log; exec cc \"$@\"");
    workspace.with_cc("sh cc").variable("RADDLE_CACHE", "cache")
}

#[test]
fn an_entry_that_others_could_have_written_is_built_again() {
    let workspace = logged();
    workspace.shell(&format!("umask 0; \"$RADDLE\" {TINY} && rm log && \"$RADDLE\" {TINY}"));
    assert!(!workspace.path("log").exists());
    workspace.shell(&format!("chmod o+w cache/compiled/*.so && \"$RADDLE\" {TINY} && test -e log"));
}

#[test]
#[ignore = "needs qemu-user"]
#[cfg(target_arch = "x86_64")]
fn another_processor_gets_code_of_its_own() {
    let workspace = logged();
    let compiles = |cpu: &str| {
        workspace.shell(&format!("rm -f log; qemu-x86_64 -cpu {cpu} \"$RADDLE\" {TINY}"));
        workspace.path("log").exists()
    };
    assert_eq!(["Nehalem", "Nehalem", "Westmere"].map(compiles), [true, false, true]);
}
