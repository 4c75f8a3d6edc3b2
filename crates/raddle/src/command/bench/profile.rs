//! Where the time of a run goes.

use std::time::{Duration, Instant};

use raddle_driver::Result;
use raddle_ir::Dot;
use raddle_module::Call;
use raddle_runtime::Loaded;
use serde_json::json;

pub const LEAST_RUNS: usize = 3;

pub struct Kernel {
    pub call: Call,
    pub ms: f64,
    /// The size of all the tensors that it reads or writes.
    pub bytes: f64,
}

impl Kernel {
    pub fn gflops(&self) -> f64 {
        gflops(self.call.flops, self.ms)
    }
}

fn gflops(flops: f64, ms: f64) -> f64 {
    if flops == 0.0 { 0.0 } else { flops / ms / 1e6 }
}

/// Each kernel's least time within whole runs, so that it meets the caches as it really does.
/// Operations and bytes are known for the typical sizes only, and are 0 for others.
pub fn time_kernels(
    executable: &mut dyn Loaded,
    budget: Duration,
    is_typical: bool,
) -> Result<Vec<Kernel>> {
    let (module, known) = (executable.module(), f64::from(u8::from(is_typical)));
    let untimed = |call: &Call| Kernel {
        call: Call { flops: known * call.flops, ..call.clone() },
        ms: f64::INFINITY,
        bytes: call.arguments.iter().map(|&each| known * module.buffers[each].bytes as f64).sum(),
    };
    let mut kernels: Vec<_> = module.calls.iter().map(untimed).collect();
    let (first, mut runs) = (Instant::now(), 0);
    while runs < LEAST_RUNS || first.elapsed() < budget {
        for (position, kernel) in kernels.iter_mut().enumerate() {
            let time = executable.time(Some(position))?;
            kernel.ms = kernel.ms.min(milliseconds(time));
        }
        runs += 1;
    }
    Ok(kernels)
}

pub struct Profile {
    pub kernels: Vec<Kernel>,
    pub peak_gflops: f64,
    /// Those of the dot products that kernels use.
    pub dot_peaks: Vec<(Dot, f64)>,
}

impl Profile {
    /// That of its own arithmetic.
    pub fn peak_of(&self, kernel: &Kernel) -> f64 {
        let own = self.dot_peaks.iter().find(|own| Some(own.0) == kernel.call.dot);
        own.map_or(self.peak_gflops, |own| own.1)
    }

    pub fn total_ms(&self) -> f64 {
        self.kernels.iter().map(|kernel| kernel.ms).sum()
    }

    pub fn json(&self) -> serde_json::Value {
        let entry = |kernel: &Kernel| {
            json!({
                "name": kernel.call.name, "stages": kernel.call.stages, "min_ms": kernel.ms,
                "gflops": kernel.gflops(), "share_of_peak": kernel.gflops() / self.peak_of(kernel),
                "arithmetic": kernel.call.dot.map_or("f32", Dot::name),
            })
        };
        self.kernels.iter().map(entry).collect()
    }

    pub fn table(&self) -> String {
        let total_ms = self.total_ms();
        let total_flops = self.kernels.iter().map(|kernel| kernel.call.flops).sum();
        let row = |name: &str, flops: f64, ms: f64, least_ms: f64| {
            let rate = gflops(flops, ms);
            let speed = match flops {
                0.0 => format!("{:>9} {:>8}", "-", "-"),
                _ => format!("{rate:9.1} {:7.0}%", percent(least_ms, ms)),
            };
            format!("{ms:10.4} {:7.1}% {speed}  {name}\n", percent(ms, total_ms))
        };
        let at_peak = |each: &Kernel| each.call.flops / self.peak_of(each) / 1e6;
        let rows = self
            .kernels
            .iter()
            .map(|each| row(&each.call.name, each.call.flops, each.ms, at_peak(each)));
        let dots = self.dot_peaks.iter().map(|(dot, rate)| format!(", {}: {rate:.1}", dot.name()));
        format!(
            "        ms  of time   GFLOP/s  of peak  kernel\n{}{}measured f32 FMA peak: {:.1} GFLOP/s{}",
            rows.collect::<String>(),
            row("(all)", total_flops, total_ms, self.kernels.iter().map(at_peak).sum()),
            self.peak_gflops,
            dots.collect::<String>()
        )
    }
}

pub fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * part / whole } else { 100.0 }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
