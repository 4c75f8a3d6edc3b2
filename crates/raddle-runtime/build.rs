//! Compiles the thread pool, from the source that exported programs also get.

fn main() {
    let abi = std::env::var("DEP_RADDLE_ABI_HEADER").expect("raddle-module says where it is");
    for file in [&abi, "src/pool.h", "src/pool.c", "src/flush.c"] {
        println!("cargo::rerun-if-changed={file}");
    }
    let headers = ["-include", &abi, "-include", "src/pool.h"];
    cc::Build::new()
        .files(["src/pool.c", "src/flush.c"])
        .flags(headers)
        .opt_level(2)
        .compile("raddle_pool");
}
