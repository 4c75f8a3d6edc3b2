//! Applies the options `state` and `keep_last` to a program that has been read.

use raddle_ir::{Array, Flag, Graph, StateError, message, wildcard};
use raddle_schedule::did_you_mean;

use crate::error::{Error, Result};
use crate::inputs::find;
use crate::machine::Options;
use crate::source::Source;

pub fn apply(source: &mut Source, options: &Options) -> Result<()> {
    let (pairs, graph) = (pairs(&source.graph, options)?, &mut source.graph);
    for (name, &given) in &options.keep_last {
        let position = find("output", name, graph.outputs().iter().map(|own| &*own.name))?;
        let shape = graph[graph.outputs()[position].tensor].shape();
        let axis = usize::try_from(if given < 0 { given + shape.len() as i64 } else { given });
        let Some(axis) = axis.ok().filter(|&own| shape.get(own) > Some(&0)) else {
            let rank = shape.len();
            return Err(Error::usage(format!(
                "`{name}` has {rank} axes, and no last position along axis {given}"
            )));
        };
        graph.keep_last(position, axis)?;
    }
    graph.make_state(&pairs).map_err(|error| match &error {
        StateError::UnknownSize { size, .. } => {
            Error::refused(message!("{error}; add {}", Flag::Dims(vec![size.clone()], "N")))
        }
        StateError::Unlike { .. } => Error::refused(error.to_string()),
    })?;
    // The commands make one run, which starts as a stream does unless it is given the state.
    let sizes = source.sizes()?;
    for ([input, _], pair) in source.graph.state_ports() {
        let (tensor, first) = (&source.graph[input], pair.first.iter());
        let shape = Vec::from_iter(first.map(|own| own.at_sizes(&sizes).max(0) as usize));
        let zeros = vec![0; shape.iter().product::<usize>() * tensor.dtype.bytes()];
        let entry = source.given.values.entry(tensor.label.clone());
        entry.or_insert(Array::from_bytes(tensor.dtype, shape, zeros));
    }
    Ok(())
}

/// The positions of the inputs and the outputs that the patterns pair.
fn pairs(graph: &Graph, options: &Options) -> Result<Vec<[usize; 2]>> {
    let inputs = Vec::from_iter(graph.inputs().iter().map(|&id| graph[id].label.as_str()));
    let outputs = Vec::from_iter(graph.outputs().iter().map(|own| own.name.as_str()));
    let mut pairs: Vec<[usize; 2]> = Vec::new();
    for (from, to) in &options.state {
        let stars = [from, to].map(|own| own.matches('*').count());
        if stars[0] != stars[1] || stars[0] > 1 {
            return Err(Error::usage(format!(
                "`{from}` and `{to}` must both have one `*`, or none"
            )));
        }
        let (before, mut wanted) = (pairs.len(), None);
        for (input, name) in inputs.iter().enumerate() {
            let Some(name) = wildcard(from, name).map(|own| to.replace('*', own)) else { continue };
            let output = outputs.iter().position(|own| *own == name);
            if pairs.iter().any(|own| own[0] == input || Some(own[1]) == output) {
                let input = inputs[input];
                return Err(Error::usage(format!("`{input}` or `{name}` is made state twice")));
            }
            pairs.extend(output.map(|output| [input, output]));
            wanted.get_or_insert(name);
        }
        if pairs.len() == before {
            let (kind, name, known) =
                wanted.as_ref().map_or(("input", from, &inputs), |own| ("output", own, &outputs));
            let hint = did_you_mean(name, known.iter().copied());
            return Err(Error::usage(format!(
                "the program has no {kind} `{name}` to make state; {hint}"
            )));
        }
    }
    Ok(pairs)
}
