//! `raddle bench`.

mod origins;
mod profile;
mod report;
mod roofline;

use std::path::Path;
use std::time::{Duration, Instant};

use raddle_runtime::Loaded;
use serde_json::json;

use super::arguments::Bench;
use super::console::{self, counted};
use super::session;
use crate::error::Result;
use crate::pipeline::Pipeline;
use crate::{Options, files, peak};
use profile::{Profile, time_kernels};
use report::Report;

const LEAST_RUNS: usize = 3;
/// The median is taken over evenly spaced runs, of which there are never more than this.
const MOST_KEPT: usize = 1 << 16;

pub fn bench(arguments: &Bench) -> Result<()> {
    let Bench { shared, seconds, report, .. } = arguments;
    let start = Instant::now();
    let options = shared.options()?;
    let pipeline = session::open(shared, &options)?;
    let Pipeline { source, target, .. } = &pipeline;
    report.iter().try_for_each(|path| files::require_writable(path, &shared.precious(source)))?;
    session::require_all_or_none(source, shared)?;
    let mut executable = session::compile(&pipeline, &options)?;
    let compile_s = start.elapsed().as_secs_f64();
    session::set_inputs(source, &mut *executable, shared.seed)?;
    let notice = session::random_notice(source, shared.seed);

    time_runs(&mut *executable, *seconds / 8)?;
    let Times { runs, min_ms, median_ms } = time_runs(&mut *executable, *seconds)?;
    let (kernels, threads) = (executable.module().calls.len(), options.chosen_threads());
    let memory_mib = executable.memory_bytes() as f64 / f64::from(1 << 20);
    let mut profile = None;
    if arguments.per_kernel || report.is_some() {
        let largest = Vec::from_iter(source.graph.sizes.iter().map(|size| size.most));
        let kernels = time_kernels(&mut *executable, *seconds / 2, source.sizes()? == largest)?;
        // Its threads would compete with those that measure the peak.
        drop(executable);
        profile = Some(Profile { kernels, peak_gflops: peak::gflops(target, &options)? });
    }

    let is_emulated = options.is_emulated(target);
    let summary = format!(
        "min {min_ms:.3} ms, median {median_ms:.3} ms ({}, {}{}{})\n\
         {}, {memory_mib:.1} MiB, ready in {compile_s:.2} s",
        counted(runs, "run"),
        if target.gpu().is_some() { String::new() } else { counted(threads, "thread") + ", " },
        target.name(),
        if is_emulated { " under emulation, which says nothing of real speed" } else { "" },
        counted(kernels, "kernel"),
    );
    if let Some((path, profile)) = report.as_ref().zip(profile.as_ref()) {
        let summary = format!("{summary}\n{}", notice.as_deref().unwrap_or_default());
        let page = page(&shared.program, &summary, profile, &pipeline, &options)?;
        files::write(path, page.as_bytes())?;
    }
    let profile = profile.filter(|_| arguments.per_kernel);
    if arguments.json {
        let mut object = json!({
            "min_ms": min_ms, "median_ms": median_ms, "runs": runs, "compile_s": compile_s,
            "kernels": kernels, "threads": threads, "target": target.name(), "memory_mib": memory_mib,
            "random_inputs": notice.is_some(), "emulated": is_emulated,
        });
        if let Some(profile) = profile {
            object["peak_gflops"] = json!(profile.peak_gflops);
            object["per_kernel"] = profile.json();
        }
        return console::print_json(&object);
    }
    notice
        .into_iter()
        .chain(profile.map(|each| each.table()))
        .chain([summary])
        .try_for_each(console::print)
}

fn page(
    program: &Path,
    summary: &str,
    profile: &Profile,
    pipeline: &Pipeline,
    options: &Options,
) -> Result<String> {
    let (schedule, nest) = &pipeline.schedule()?;
    let report = Report {
        title: &program.file_name().unwrap_or_default().to_string_lossy(),
        summary,
        source: &pipeline.source,
        schedule,
        nest,
        module: &pipeline.generate(nest)?,
        profile,
        bandwidth: peak::bandwidth(&pipeline.target, options)?,
    };
    Ok(report.page())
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
        let time = executable.time(None)?;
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
