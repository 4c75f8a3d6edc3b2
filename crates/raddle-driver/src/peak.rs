//! The machine's limits, measured with kernels that are compiled like any other.

use std::time::{Duration, Instant};

use raddle_ir::{Array, Bindings, DType, Dot};
use raddle_lang::diagnostic::Source as Text;
use raddle_target::Isa;

use crate::{Machine, Result};

/// With two vectors a row, twelve independent sums hide the latency and fit sixteen registers.
const ROWS: i64 = 6;
/// Short enough for both operands to stay in the first-level cache.
const DEPTH: i64 = 64;
const REPEATS: i64 = 4096;
const GPU_BLOCK: i64 = 256;
const STREAMED_ROW: i64 = 1 << 14;
const MEASURING_TIME: Duration = Duration::from_millis(200);

/// In `f32` GFLOP/s, over all the threads.
pub fn gflops(machine: &Machine) -> Result<f64> {
    // A GPU's threads have no cache to speak of, so their operands stay in registers.
    let (threads, depth) = match (machine.target.gpu(), machine.target.isa) {
        (None, _) => (machine.threads as i64, DEPTH),
        (Some(gpu), Isa::Cuda) => (2 * gpu.multiprocessors * gpu.threads, 1),
        (Some(gpu), _) => (gpu.warp, 1),
    };
    let columns = 2 * machine.target.lanes(DType::F32.bytes());
    let blocks = format!("c.split(t, {GPU_BLOCK}) -> t, own\nc.bind(own, thread.x)");
    let kernel = format!(
        "kernel peak(a: f32[{threads}, {depth}, {ROWS}], b: f32[{depth}, {columns}]) -> c {{
           c[t, i, j] = sum(r < {REPEATS}, k) a[t, k, i] * b[k, j]
         }}
         schedule {{
           c.reorder(t, r, k, i, j)
           c.accumulate(t)
           c.unroll(i)
           c.vectorize(j)
           {}
           c.parallel(t)
         }}",
        if machine.is_gpu() { &blocks } else { "" }
    );
    let flops = 2.0 * (threads * ROWS * columns * REPEATS * depth) as f64;
    Ok(flops / least_seconds(&kernel, machine)? / 1e9)
}

/// The same for a dot product, whose multiplications and additions each count.
pub fn dot_rate(machine: &Machine, dot: Dot) -> Result<f64> {
    let (threads, columns) = (machine.threads as i64, 2 * machine.target.lanes(DType::I32.bytes()));
    let ([first, second], terms, name) = (dot.types(), dot.terms(), dot.name());
    let kernel = format!(
        "kernel peak(a: {first}[{threads}, {DEPTH}, {ROWS}, {terms}], b: {second}[{DEPTH}, {columns}, {terms}]) -> c {{
           small[k, j, p] = clamp(b[k, j, p], -64, 64)
           c[t, i, j] = sum(r < {REPEATS}, k, p) i32(a[t, k, i, p]) * i32(small[k, j, p])
         }}
         schedule {{
           c.reorder(t, r, k, i, j, p)
           c.unroll(i)
           c.vectorize(j)
           c.tensorize(p, {name})
           c.parallel(t)
         }}"
    );
    let operations = 2.0 * (threads * ROWS * columns * REPEATS * DEPTH * terms) as f64;
    Ok(operations / least_seconds(&kernel, machine)? / 1e9)
}

/// How fast all the threads read memory that no cache holds, in GB/s.
pub fn bandwidth(machine: &Machine) -> Result<f64> {
    let bytes = match machine.is_emulated() {
        true => 1 << 18,
        false => (8 * machine.target.l3_bytes).clamp(256 << 20, 512 << 20),
    };
    let shape = [bytes / DType::F32.bytes() as i64 / STREAMED_ROW, STREAMED_ROW];
    let kernel = format!("kernel bandwidth(a: f32{shape:?}) -> y {{ y[i] = sum(k) a[i, k] }}");
    Ok(bytes as f64 / least_seconds(&kernel, machine)? / 1e9)
}

fn least_seconds(kernel: &str, machine: &Machine) -> Result<f64> {
    let raddle_lang::Kernel { graph, schedule, .. } =
        raddle_lang::read_kernel(&Text::new("peak", kernel), &Bindings::default())?;
    let mut loaded = machine.load(&machine.lower(&graph, &schedule, true)?, &|_, _| {})?;
    for (position, &id) in graph.inputs().iter().enumerate() {
        // Not zeros, whose pages a system may share.
        let ones = 1_f32.to_le_bytes().repeat(graph[id].bytes() as usize / 4);
        let shape = graph[id].shape().into_iter().map(|size| size as usize).collect();
        loaded.give_input(position, Array::from_bytes(graph[id].dtype, shape, ones))?;
    }
    let (first, mut least) = (Instant::now(), Duration::MAX);
    while first.elapsed() < MEASURING_TIME || least == Duration::MAX {
        least = least.min(loaded.time(None)?);
    }
    Ok(least.as_secs_f64())
}
