//! Tells the builds of other crates where abi.h is.

fn main() {
    println!("cargo::rerun-if-changed=src/abi.h");
    println!("cargo::metadata=header={}/src/abi.h", env!("CARGO_MANIFEST_DIR"));
}
