//! A profile as one HTML page, which has no script and loads nothing.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use raddle_driver::{Pipeline, Result, peak};
use raddle_module::Module;
use raddle_schedule::Nest;

use super::origins::{self, Origin};
use super::profile::{Profile, percent};
use super::roofline;

const STYLE: &str = include_str!("report.css");

/// `summary` is what the command prints, and has a paragraph for each line.
pub fn page(title: &str, summary: &str, profile: &Profile, pipeline: &Pipeline) -> Result<String> {
    let (schedule, nest, module) = pipeline.generate()?;
    let bandwidth = peak::bandwidth(&pipeline.machine)?;
    let origins = origins::of_calls(&pipeline.source, &schedule, &module.calls);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) " · raddle" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (title) }
                @for line in summary.lines() { p.summary { (line) } }
                h2 { "Roofline" }
                (roofline::plot(profile, bandwidth))
                p.note {
                    "A dot is a kernel with a reduction, and its area is its share of the time. "
                    "Each of its tensors counts once and whole, so it can pass the memory's limit "
                    "if they lie in cache or it reads a part. Both limits were measured here. With ranges of "
                    "sizes, kernels are shown at the largest only."
                }
                h2 { "Time by kernel" }
                p.note { "The slowest come first. Open one for its nodes, schedule, loops and source." }
                (kernels(profile, &origins, &nest, &module))
                @if !module.prelude.is_empty() {
                    h2 { "Shared source" }
                    details { summary { "What every kernel's source follows" } pre { (module.prelude) } }
                }
            }
        }
    };
    Ok(page.into_string())
}

fn kernels(profile: &Profile, origins: &[Origin], nest: &Nest, module: &Module) -> Markup {
    let kernels = &profile.kernels;
    let nests = Vec::from_iter(nest.kernels.iter().filter(|kernel| !kernel.is_setup));
    let mut order = Vec::from_iter(0..kernels.len());
    order.sort_by(|&a, &b| kernels[b].ms.total_cmp(&kernels[a].ms));
    let mut first_users = vec![None; module.sources.len() + module.machine_code.len()];
    html! {
        .row.head {
            span { "#" } span.name { "kernel" } span {} span { "ms" } span { "of time" }
            span { "GFLOP/s" } span { "of peak" }
        }
        @for &position in &order {
            @let (kernel, Origin { nodes, steps }) = (&kernels[position], &origins[position]);
            @let first = *first_users[kernel.call.source].get_or_insert(position);
            details.kernel {
                (row(profile, position, kernels[order[0]].ms))
                .parts #{ "k" (position) } {
                    h3 { "Nodes" }
                    ul.nodes { @for node in nodes { li { (node) } } }
                    h3 { "Schedule" }
                    pre.schedule { (steps) }
                    h3 { "Loops" }
                    pre.loops { (nest.show_kernel(nests[position])) }
                    h3 #{ "source" (position) } { "Source" }
                    @if first == position {
                        pre.source {
                            @match module.machine_code.get(kernel.call.source) {
                                Some(code) => (raddle_codegen::disassemble(code)),
                                None => (module.sources[kernel.call.source].text),
                            }
                        }
                    } @else {
                        p { "The same as that of " a href={ "#source" (first) } { (kernels[first].call.name) } "." }
                    }
                }
            }
        }
    }
}

fn row(profile: &Profile, position: usize, longest_ms: f64) -> Markup {
    let (kernel, total_ms) = (&profile.kernels[position], profile.total_ms());
    let rate = Some(kernel.gflops()).filter(|&rate| rate > 0.0);
    let of_peak = rate.map(|rate| percent(rate, profile.peak_of(kernel)));
    html! {
        summary.row {
            span { (position + 1) }
            span.name title=(kernel.call.name) { (kernel.call.name) }
            span.bar style=(format!("width: {:.1}%", percent(kernel.ms, longest_ms))) {}
            span.ms { (format!("{:.4}", kernel.ms)) }
            span { (format!("{:.1}%", percent(kernel.ms, total_ms))) }
            span { @if let Some(rate) = rate { (format!("{rate:.1}")) } }
            span { @if let Some(share) = of_peak { (format!("{share:.0}%")) } }
        }
    }
}
