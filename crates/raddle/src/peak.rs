//! The machine's limits, measured with kernels that are compiled like any other.

use std::time::{Duration, Instant};

use raddle_ir::{Array, Axis, DType, Graph, Index, Reducer, Stage};
use raddle_schedule::gpu::GpuIndex;
use raddle_schedule::{Action, Refusal, Schedule, Step};
use raddle_target::{Isa, Target};

use crate::error::{Error, ErrorKind, Result};

use crate::{Options, pipeline};

/// With two vectors a row, twelve independent sums hide the latency and fit sixteen registers.
const ROWS: i64 = 6;
/// Short enough for both operands to stay in the first-level cache.
const DEPTH: i64 = 64;
const REPEATS: i64 = 4096;
const GPU_BLOCK: i64 = 256;
const STREAMED_ROW: i64 = 1 << 14;
const MEASURING_TIME: Duration = Duration::from_millis(200);
const FITS: &str = "the kernel is within the limits";

/// In `f32` GFLOP/s, over all the threads.
pub fn gflops(target: &Target, options: &Options) -> Result<f64> {
    // A GPU's threads have no cache to speak of, so their operands stay in registers.
    let (threads, depth) = match (target.gpu(), target.isa) {
        (None, _) => (options.chosen_threads() as i64, DEPTH),
        (Some(gpu), Isa::Cuda) => (2 * gpu.multiprocessors * gpu.threads, 1),
        (Some(gpu), _) => (gpu.warp, 1),
    };

    let graph = repeated_product(threads, depth, 2 * target.lanes(DType::F32.bytes()));
    let flops = 2.0 * graph[graph.outputs()[0].tensor].points() as f64;
    Ok(flops / least_seconds(&graph, &in_registers(target), target, options)? / 1e9)
}

/// How fast all the threads read memory that no cache holds, in GB/s.
pub fn bandwidth(target: &Target, options: &Options) -> Result<f64> {
    let bytes = match options.is_emulated(target) {
        true => 1 << 18,
        false => (8 * target.l3_bytes).clamp(256 << 20, 512 << 20),
    };
    let graph = row_sums(bytes / DType::F32.bytes() as i64 / STREAMED_ROW);
    let schedule =
        raddle_plan::plan(&graph, &Schedule::default(), target, true).map_err(internal)?;
    Ok(bytes as f64 / least_seconds(&graph, &schedule, target, options)? / 1e9)
}

fn internal(refusal: Refusal) -> Error {
    Error::new(ErrorKind::Internal, refusal)
}

fn least_seconds(
    graph: &Graph,
    schedule: &Schedule,
    target: &Target,
    options: &Options,
) -> Result<f64> {
    let nest = raddle_schedule::apply(graph, schedule).map_err(internal)?;
    let module = raddle_codegen::generate(&nest, target).map_err(internal)?;
    let mut executable = pipeline::load(&module, target, options, &|_, _| {})?;
    for (position, &id) in graph.inputs().iter().enumerate() {
        // Not zeros, whose pages a system may share.
        let ones = 1_f32.to_le_bytes().repeat(graph[id].elements() as usize);
        let shape = graph[id].shape().into_iter().map(|size| size as usize).collect();
        let value = Array::from_bytes(DType::F32, shape, ones);
        executable.give_input(position, value)?;
    }
    let (first, mut least) = (Instant::now(), Duration::MAX);
    while first.elapsed() < MEASURING_TIME || least == Duration::MAX {
        least = least.min(executable.time(None)?);
    }
    Ok(least.as_secs_f64())
}

fn row_sums(rows: i64) -> Graph {
    let mut graph = Graph::new("bandwidth");
    let a = graph.add_input("a", DType::F32, vec![rows.into(), STREAMED_ROW.into()]).expect(FITS);
    let body = graph.load(a, Index::axes(2));
    let sum = Stage::reduce(Reducer::Sum, vec![Axis::new("k", STREAMED_ROW)], body);
    let y = graph.add_stage("y", vec![Axis::new("i", rows)], sum).expect(FITS);
    graph.add_output("y", y);
    graph
}

/// `c[t, i, j] = sum(r, k) a[t, k, i] * b[k, j]`, with a `t` for each thread.
fn repeated_product(threads: i64, depth: i64, columns: i64) -> Graph {
    let mut graph = Graph::new("peak");
    let mut input = |name, shape: &[i64]| {
        graph.add_input(name, DType::F32, shape.iter().map(|&n| n.into()).collect()).expect(FITS)
    };
    let (a, b) = (input("a", &[threads, depth, ROWS]), input("b", &[depth, columns]));
    let [t, i, j, k] = [0, 1, 2, 4].map(Index::axis);
    let body = graph.load(a, [t, k.clone(), i]) * graph.load(b, [k, j]);
    let axes = vec![Axis::new("t", threads), Axis::new("i", ROWS), Axis::new("j", columns)];
    let reduction = vec![Axis::new("r", REPEATS), Axis::new("k", depth)];
    let c = graph.add_stage("c", axes, Stage::reduce(Reducer::Sum, reduction, body)).expect(FITS);
    graph.add_output("c", c);
    graph
}

fn in_registers(target: &Target) -> Schedule {
    let mut actions = vec![
        Action::Reorder { loops: ["t", "r", "k", "i", "j"].map(String::from).into() },
        Action::Accumulate { at: "t".into(), name: None },
        Action::Unroll { of: "i".into(), factor: None },
        Action::Vectorize { of: "j".into() },
    ];
    if target.gpu().is_some() {
        actions.extend([
            Action::Split {
                of: "t".into(),
                factor: GPU_BLOCK,
                names: Some(("t".into(), "own".into())),
            },
            Action::Bind { of: "own".into(), index: GpuIndex::Thread(0) },
        ]);
    }
    actions.push(Action::Parallel { of: "t".into() });
    Schedule { steps: actions.into_iter().map(|action| Step::new("c", action)).collect() }
}
