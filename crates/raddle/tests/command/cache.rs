//! What a second start takes from the cache must be what the first would have made.

use std::fs;
use std::time::Duration;

use raddle_ir::{Array, DType, Scalar};

use crate::model::Model;
use crate::workspace::Workspace;

const SIZE: usize = 600;

fn filled(shape: &[usize], value: f64) -> Array {
    let values = std::iter::repeat_n(Scalar::Float(value), shape.iter().product());
    Array::from_values(DType::F32, shape.to_vec(), values)
}

/// A file is trusted to be unchanged only once it is older than any clock's tick.
fn write_settled(workspace: &Workspace, weight: f64) {
    let model = Model::new(17)
        .input("x", DType::F32, "2, 600")
        .constant("w", &filled(&[SIZE, SIZE], weight))
        .node("MatMul", &["x", "w"], "y", &[])
        .output("y");
    fs::write(workspace.path("model.onnx"), model.bytes()).unwrap();
    std::thread::sleep(Duration::from_millis(2100));
}

#[test]
fn cached_weights_follow_the_file_and_survive_damage() {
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

    write_settled(&workspace, 2.0);
    assert_gives(2.0);
    assert_eq!((entries("weights").len(), entries("module").len()), (1, 1));
    assert_gives(2.0);

    for path in [entries("weights"), entries("module")].concat() {
        let mut bytes = fs::read(&path).unwrap();
        bytes[1003] ^= 1;
        fs::write(&path, bytes).unwrap();
    }
    assert_gives(2.0);

    write_settled(&workspace, 3.0);
    assert_gives(3.0);
    assert_eq!((entries("weights").len(), entries("module").len()), (2, 1));
}
