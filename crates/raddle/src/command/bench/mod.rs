//! `raddle bench`.

mod accesses;
mod origins;
mod profile;
mod report;
mod roofline;
mod stream;

use std::time::{Duration, Instant};

use raddle_driver::{Result, counted, files, peak};
use raddle_ir::Dot;
use raddle_runtime::Loaded;
use serde_json::json;

use super::arguments::Bench;
use super::console;
use super::shared::{give_inputs, load};
use profile::{LEAST_RUNS, Profile, milliseconds, time_kernels};

/// The median is taken over evenly spaced runs, of which there are never more than this.
const MOST_KEPT: usize = 1 << 16;

pub fn bench(arguments: &Bench) -> Result<()> {
    let Bench { shared, seconds, report, .. } = arguments;
    let start = Instant::now();
    let mut pipeline = shared.open(shared.options()?)?;
    let source = &pipeline.source;
    let is_one_run = arguments.per_kernel || report.is_some() || shared.gives_inputs();
    if let Some(growth) = stream::Growth::of(&source.graph).filter(|_| !is_one_run) {
        return stream::bench(arguments, &pipeline, &growth, start);
    }
    report.iter().try_for_each(|path| files::require_writable(path, &shared.protected(source)))?;
    let notice = shared.require_all_or_none(source)?;
    let mut executable = load(&pipeline)?;
    let compile_s = start.elapsed().as_secs_f64();
    let is_typical = source.graph.sizes.iter().map(|size| size.typical).eq(source.sizes()?)
        && source.graph.size_stages().next().is_none();
    give_inputs(&mut pipeline.source, &mut *executable, shared.seed)?;
    let (machine, target) = (&pipeline.machine, &pipeline.machine.target);

    // The GPU emulator is slow, and its times say nothing.
    let only_counts = target.isa == raddle_target::Isa::CudaEmulated && report.is_none();
    let (runs, [min_ms, median_ms]) = match only_counts {
        true => (1, [milliseconds(executable.time(None)?); 2]),
        false => time_runs(&mut *executable, *seconds / 8)
            .and_then(|_| time_runs(&mut *executable, *seconds))?,
    };
    let (kernels, threads) = (executable.module().calls.len(), machine.threads);
    let memory_mib = executable.memory_bytes() as f64 / f64::from(1 << 20);
    let mut profile = None;
    let accesses =
        arguments.per_kernel.then(|| accesses::count(&mut *executable)).transpose()?.flatten();
    if (arguments.per_kernel || report.is_some()) && !only_counts {
        let kernels = time_kernels(&mut *executable, *seconds / 2, is_typical)?;
        // Its threads would compete with those that measure the peak.
        drop(executable);
        let dots =
            Dot::ALL.into_iter().filter(|&dot| kernels.iter().any(|own| own.call.dot == Some(dot)));
        let dot_peaks =
            dots.map(|dot| Ok((dot, peak::dot_rate(machine, dot)?))).collect::<Result<_>>()?;
        profile = Some(Profile { kernels, peak_gflops: peak::gflops(machine)?, dot_peaks });
    }

    let is_emulated = machine.is_emulated();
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
        let title = shared.program.file_name().unwrap_or_default().to_string_lossy();
        let page = report::page(&title, &summary, profile, &pipeline)?;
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
        accesses.iter().for_each(|own| own.add_to(&mut object["per_kernel"]));
        return console::print_json(&object);
    }
    let lines =
        [notice, accesses.map(|own| own.table()).or(profile.map(|own| own.table())), Some(summary)];
    lines.into_iter().flatten().try_for_each(console::print)
}

/// How many were made, and their least and their median time in milliseconds.
fn time_runs(executable: &mut dyn Loaded, budget: Duration) -> Result<(usize, [f64; 2])> {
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
    Ok((runs, [least, kept[kept.len() / 2]].map(milliseconds)))
}
