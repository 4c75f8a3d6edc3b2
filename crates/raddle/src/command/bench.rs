//! `raddle bench`.

use std::time::{Duration, Instant};

use raddle_ir::module::Call;
use raddle_runtime::Loaded;
use serde_json::json;

use super::arguments::Bench;
use super::console::{self, counted};
use super::session;
use crate::error::{Error, Result};
use crate::peak;

const LEAST_RUNS: usize = 3;
/// The median is taken over evenly spaced runs, of which there are never more than this.
const MOST_KEPT: usize = 1 << 16;

pub fn bench(arguments: &Bench) -> Result<()> {
    let Bench { shared, seconds, .. } = arguments;
    let start = Instant::now();
    let options = shared.options()?;
    let threads = options.chosen_threads();
    let pipeline = session::open(shared, &options)?;
    session::require_all_or_none(&pipeline.source, shared)?;
    let mut executable = session::compile(&pipeline, &options)?;
    let compile_s = start.elapsed().as_secs_f64();
    session::set_inputs(&pipeline.source, &mut *executable, shared.seed)?;
    let notice = session::random_notice(&pipeline.source, shared.seed);

    time_runs(&mut *executable, *seconds / 8)?;
    let Times { runs, min_ms, median_ms } = time_runs(&mut *executable, *seconds)?;
    let (kernels, target) = (executable.module().calls.len(), pipeline.target.name());
    let is_emulated = (options.runner.is_none() && pipeline.target.emulator().is_some())
        || pipeline.target.isa == raddle_target::Isa::CudaEmulated;
    let memory_mib = executable.memory_bytes() as f64 / f64::from(1 << 20);
    let is_largest = pipeline.source.sizes()?.into_iter().eq(pipeline
        .source
        .graph
        .sizes
        .iter()
        .map(|size| size.most));
    let profile = match arguments.per_kernel {
        false => None,
        true => Some(Profile {
            kernels: time_kernels(&mut *executable, *seconds / 2, is_largest)?,
            peak_gflops: {
                // Its threads would compete with those that measure the peak.
                drop(executable);
                peak::measure(&pipeline.target, &options)?
            },
        }),
    };

    if arguments.json {
        let mut object = json!({
            "min_ms": min_ms, "median_ms": median_ms, "runs": runs, "compile_s": compile_s,
            "kernels": kernels, "threads": threads, "target": target, "memory_mib": memory_mib,
            "random_inputs": notice.is_some(), "emulated": is_emulated,
        });
        if let Some(profile) = profile {
            object["peak_gflops"] = json!(profile.peak_gflops);
            object["per_kernel"] = profile.json();
        }
        return console::print(ascii_json(&object));
    }
    notice.map_or(Ok(()), console::print)?;
    profile.map_or(Ok(()), |profile| console::print(profile.table()))?;
    let runs = counted(runs, "run");
    let threads = if pipeline.target.gpu().is_some() {
        String::new()
    } else {
        counted(threads, "thread") + ", "
    };
    let kernels = counted(kernels, "kernel");
    let how = if is_emulated { " under emulation, which says nothing of real speed" } else { "" };
    console::print(format_args!(
        "min {min_ms:.3} ms, median {median_ms:.3} ms ({runs}, {threads}{target}{how})\n\
         {kernels}, {memory_mib:.1} MiB, ready in {compile_s:.2} s"
    ))
}

/// JSON that no terminal or encoding can alter.
pub fn ascii_json(value: &serde_json::Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.to_string().encode_utf16().map(escape).collect()
}

struct Times {
    runs: usize,
    min_ms: f64,
    median_ms: f64,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn time_runs(executable: &mut dyn Loaded, budget: Duration) -> Result<Times> {
    let (mut runs, mut least) = (0, Duration::MAX);
    let (mut kept, mut spacing) = (Vec::new(), 1);
    let first = Instant::now();
    while runs < LEAST_RUNS || first.elapsed() < budget {
        let time = executable.time(None).map_err(Error::from_runtime)?;
        least = least.min(time);
        kept.extend((runs % spacing == 0).then_some(time));
        if kept.len() == MOST_KEPT {
            (kept, spacing) = (kept.into_iter().step_by(2).collect(), spacing * 2);
        }
        runs += 1;
    }
    kept.sort();
    Ok(Times { runs, min_ms: milliseconds(least), median_ms: milliseconds(kept[kept.len() / 2]) })
}

/// Each kernel's least time within whole runs, so that it meets the caches as it really does.
fn time_kernels(
    executable: &mut dyn Loaded,
    budget: Duration,
    is_largest: bool,
) -> Result<Vec<Kernel>> {
    let untimed = |call: &Call| {
        // Operations are counted for the largest sizes only.
        let flops = if is_largest { call.flops } else { 0.0 };
        Kernel { call: Call { flops, ..call.clone() }, ms: f64::INFINITY }
    };
    let mut kernels: Vec<_> = executable.module().calls.iter().map(untimed).collect();
    let (first, mut runs) = (Instant::now(), 0);
    while runs < LEAST_RUNS || first.elapsed() < budget {
        for (position, kernel) in kernels.iter_mut().enumerate() {
            let time = executable.time(Some(position)).map_err(Error::from_runtime)?;
            kernel.ms = kernel.ms.min(milliseconds(time));
        }
        runs += 1;
    }
    Ok(kernels)
}

struct Kernel {
    call: Call,
    ms: f64,
}

fn gflops(flops: f64, ms: f64) -> f64 {
    if flops == 0.0 { 0.0 } else { flops / ms / 1e6 }
}

struct Profile {
    kernels: Vec<Kernel>,
    peak_gflops: f64,
}

impl Profile {
    fn json(&self) -> serde_json::Value {
        let entry = |Kernel { call, ms }: &Kernel| {
            let rate = gflops(call.flops, *ms);
            json!({
                "name": call.name, "stages": call.stages, "min_ms": ms, "gflops": rate,
                "share_of_peak": rate / self.peak_gflops,
            })
        };
        self.kernels.iter().map(entry).collect()
    }

    fn table(&self) -> String {
        let total_ms: f64 = self.kernels.iter().map(|kernel| kernel.ms).sum();
        let total_flops = self.kernels.iter().map(|kernel| kernel.call.flops).sum();
        let row = |name: &str, flops: f64, ms: f64| {
            let rate = gflops(flops, ms);
            let speed = match flops {
                0.0 => format!("{:>9} {:>8}", "-", "-"),
                _ => format!("{rate:9.1} {:7.0}%", 100.0 * rate / self.peak_gflops),
            };
            let share = if total_ms > 0.0 { 100.0 * ms / total_ms } else { 100.0 };
            format!("{ms:10.4} {share:7.1}% {speed}  {name}\n")
        };
        let rows = self.kernels.iter().map(|each| row(&each.call.name, each.call.flops, each.ms));
        format!(
            "        ms  of time   GFLOP/s  of peak  kernel\n{}{}measured f32 FMA peak: {:.1} GFLOP/s",
            rows.collect::<String>(),
            row("(all)", total_flops, total_ms),
            self.peak_gflops
        )
    }
}
