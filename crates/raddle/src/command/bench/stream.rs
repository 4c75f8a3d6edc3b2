//! The two rates of a program with a cache: reading a prompt, and generating a token at a time.

use std::collections::BTreeSet;
use std::time::Instant;

use raddle_driver::{Error, Pipeline, Result, counted, peak};
use raddle_ir::{Array, Graph, Index, Scalar, Size, TensorId, Var};
use raddle_module::{Module, Placement};
use serde_json::json;

use super::super::arguments::Bench;
use super::super::{console, shared};
use crate::{DType, Model, Stream, Tensor};

/// The sizes of a stream's runs, in terms of its length and of the positions that a run adds.
pub struct Growth {
    known: [Var; 2],
    sizes: Vec<Index>,
}

impl Growth {
    /// Any size that those two leave open, such as the batch, is the least that it can be. But one
    /// that only the last axis of one input has is a mask's, which covers all positions.
    pub fn of(graph: &Graph) -> Option<Growth> {
        let (ports, axis) = graph.state_ports().find_map(|own| Some((own.0, own.1.appends?)))?;
        let [before, after] = ports.map(|id| graph[id].axes[axis].extent.index());
        let known = [before.as_var()?, (after.clone() - before).as_var()?];
        let value = |size: &Size| {
            let own = Index::from(size.var);
            let axes =
                graph.inputs().iter().flat_map(|&id| graph[id].axes.iter().rev().enumerate());
            let uses = axes.filter(|(_, axis)| axis.extent.index() == own).map(|(back, _)| back);
            let open = if uses.eq([0]) { after.clone() } else { size.least.max(1).into() };
            graph.in_terms_of(&own, &known).unwrap_or(open)
        };
        Some(Growth { known, sizes: graph.sizes.iter().map(value).collect() })
    }

    fn at(&self, length: usize, added: usize) -> Vec<i64> {
        let value = |var| if var == self.known[0] { length } else { added } as i64;
        self.sizes.iter().map(|own| own.evaluate(&value)).collect()
    }

    /// The seconds that a run on inputs of all ones takes.
    fn time(&self, graph: &Graph, stream: &mut Stream, added: usize) -> Result<f64> {
        let sizes = self.at(stream.length(), added);
        let ones = |&id: &TensorId| {
            let extents =
                graph[id].axes.iter().map(|own| own.extent.index().at_sizes(&sizes) as usize);
            let shape = Vec::from_iter(extents);
            let values = std::iter::repeat_n(Scalar::Int(1), shape.iter().product());
            (&*graph[id].label, Array::from_values(graph[id].dtype, shape, values))
        };
        let given = &graph.inputs()[..graph.inputs().len() - graph.states.len()];
        let (arrays, mut inputs) = (Vec::from_iter(given.iter().map(ones)), Vec::new());
        for (name, own) in &arrays {
            inputs.push((
                *name,
                Tensor::from_bytes(DType::of(own.dtype()), own.shape(), own.bytes())?,
            ));
        }
        let start = Instant::now();
        stream.run(&inputs).map(|_| start.elapsed().as_secs_f64())
    }
}

/// The weights of the products, and the caches. Tables that are only looked up hardly count.
fn bytes_read(module: &Module, sizes: &[i64]) -> usize {
    let is_weight = Placement::new(module, &[]).is_weight;
    let products = module.calls.iter().filter(|call| call.flops > 0.0 && call.checks.is_empty());
    let weights = products.flat_map(|call| &call.arguments).filter(|&&own| is_weight[own]);
    let caches = module.state_ports().map(|own| &module.inputs[own.0[0]]);
    BTreeSet::from_iter(weights.chain(caches))
        .iter()
        .map(|&&own| module.buffers[own].bytes_at(sizes))
        .sum()
}

pub fn bench(
    arguments: &Bench,
    pipeline: &Pipeline,
    growth: &Growth,
    start: Instant,
) -> Result<()> {
    let (prompt, tokens) = (arguments.prompt as usize, arguments.tokens as usize);
    let (graph, machine) = (&pipeline.source.graph, &pipeline.machine);
    if machine.is_emulated() {
        return Err(Error::usage("rates under emulation would say nothing; use `run`"));
    }
    let module = pipeline.module(shared::warn(pipeline))?;
    let (model, compile_s) = (Model::load(pipeline)?, start.elapsed().as_secs_f64());
    let (first, mut runs, mut least) = (Instant::now(), 0, [f64::MAX; 2]);
    while runs < 2 || first.elapsed() < arguments.seconds {
        let mut stream = model.stream();
        least[0] = least[0].min(growth.time(graph, &mut stream, prompt)?);
        let steps = (0..tokens).map(|_| growth.time(graph, &mut stream, 1));
        (least[1], runs) = (least[1].min(steps.sum::<Result<_>>()?), runs + 1);
    }
    drop(model);
    let (reading, generating) = (prompt as f64 / least[0], tokens as f64 / least[1]);
    let moved = generating * bytes_read(&module, &growth.at(prompt + tokens / 2, 1)) as f64 / 1e9;
    let (bandwidth, threads) = (peak::bandwidth(machine)?, machine.threads);
    if arguments.json {
        return console::print_json(&json!({
            "prompt_per_s": reading, "tokens_per_s": generating, "gb_per_s": moved,
            "bandwidth_gb_per_s": bandwidth, "runs": runs, "compile_s": compile_s,
            "threads": threads, "target": machine.target.name(),
        }));
    }
    console::print(format_args!(
        "a prompt of {prompt}: {reading:.1} tokens/s\n\
         the next {tokens}: {generating:.1} tokens/s, at {moved:.1} GB/s, {:.0}% of the memory's {bandwidth:.1}\n\
         the best of {} ({}, {}), ready in {compile_s:.2} s",
        100.0 * moved / bandwidth,
        counted(runs, "stream"),
        counted(threads, "thread"),
        machine.target.name(),
    ))
}
