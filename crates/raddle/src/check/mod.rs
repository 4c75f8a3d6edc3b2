//! Compares a compiled program with the interpreter.

mod difference;
mod positions;

use std::fmt;

use raddle_ir::{Array, Graph, Index, Scalar, TensorId, interpreter};
use raddle_runtime::Loaded;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, ErrorKind, Result};
use difference::{Difference, tolerance};

/// A tensor that costs no more points than this to compute is checked whole.
const WHOLE_POINTS: i64 = 1 << 20;

type Known = FxHashMap<TensorId, Array>;

#[derive(Default)]
pub struct Report {
    elements: usize,
    /// For each tensor that was compared.
    findings: Vec<Finding>,
}

struct Finding {
    /// The tensor and the element.
    place: String,
    difference: Difference,
    tolerance: f64,
}

impl Finding {
    /// More than 1 is a failure.
    fn severity(&self) -> f64 {
        if self.difference.error == 0.0 { 0.0 } else { self.difference.error / self.tolerance }
    }
}

impl Report {
    /// An error about the first tensor that is wrong, which is the nearest to the cause.
    pub fn verdict(&self) -> Result<()> {
        let Some(wrong) = self.findings.iter().find(|finding| finding.severity() > 1.0) else {
            return Ok(());
        };
        let show = |value| match value {
            Scalar::Float(value) => format!("{value:.7e}"),
            Scalar::Int(value) => value.to_string(),
        };
        let (found, expected) = (show(wrong.difference.found), show(wrong.difference.expected));
        let message = format!("{} is {found}, but the interpreter gives {expected}", wrong.place);
        Err(Error::new(ErrorKind::Differs, format!("results differ: {message}")))
    }

    fn add(
        &mut self,
        name: &str,
        found: &Array,
        position: impl Fn(usize) -> usize,
        expected: impl ExactSizeIterator<Item = Scalar> + Clone,
        tolerance: f64,
    ) {
        self.elements += expected.len();
        let pairs = expected.enumerate().map(|(n, expected)| (found.get(position(n)), expected));
        let Some(difference) = Difference::largest(pairs) else { return };
        let shape: Vec<_> = found.shape().iter().map(|&size| size as i64).collect();
        let point = Index::from(position(difference.position) as i64).unflatten(&shape);
        let point: Vec<_> = point.iter().map(Index::offset).collect();
        self.findings.push(Finding { place: format!("`{name}`{point:?}"), difference, tolerance });
    }

    fn add_whole(&mut self, name: &str, found: &Array, expected: &Array, tolerance: f64) {
        assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()), "{name}");
        self.add(name, found, |n| n, (0..expected.len()).map(|n| expected.get(n)), tolerance);
    }

    fn add_sample(
        &mut self,
        name: &str,
        found: &Array,
        reference: &Reference,
        known: &Known,
        generator: &mut ChaCha8Rng,
    ) -> Result<()> {
        let Reference { graph, tensor, .. } = *reference;
        let known = |id| known.get(&id).filter(|_| id != tensor || reference.is_input()).cloned();
        if found.is_empty() || reference.points() <= WHOLE_POINTS {
            let expected = interpreter::evaluate(graph, &[tensor], known);
            let expected = expected.map_err(Error::from_interpreter)?;
            self.add_whole(name, found, &expected[0], reference.tolerance());
        } else {
            let chosen = positions::choose(found.shape(), generator);
            let expected = interpreter::sample(graph, tensor, &chosen, known);
            let expected = expected.map_err(Error::from_interpreter)?.into_iter();
            self.add(name, found, |n| chosen[n], expected, reference.tolerance());
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rank = |finding: &Finding| (finding.severity(), finding.tolerance);
        let worst = self.findings.iter().reduce(|a, b| if rank(b) > rank(a) { b } else { a });
        let (error, tolerance) = worst.map_or((0.0, 0.0), |w| (w.difference.error, w.tolerance));
        let outcome = if self.verdict().is_ok() { "passed" } else { "failed" };
        let count = self.elements;
        write!(f, "check {outcome}: largest error {error:.1e}, tolerance {tolerance:.0e}")?;
        write!(f, " (relative to a tensor's largest value; {count} compared)")
    }
}

/// The stages that the interpreter computes to get one tensor from known ones.
struct Reference<'a> {
    graph: &'a Graph,
    tensor: TensorId,
    stages: Vec<TensorId>,
}

impl<'a> Reference<'a> {
    fn new(graph: &'a Graph, tensor: TensorId, known: &Known) -> Reference<'a> {
        let (mut stages, mut open) = (Vec::new(), vec![tensor]);
        let mut seen = FxHashSet::default();
        while let Some(id) = open.pop() {
            stages.extend(graph[id].stage().map(|_| id));
            let sources = graph[id].sources().into_iter();
            open.extend(sources.filter(|each| !known.contains_key(each) && seen.insert(*each)));
        }
        Reference { graph, tensor, stages }
    }

    fn is_input(&self) -> bool {
        self.graph.inputs().contains(&self.tensor)
    }

    fn points(&self) -> i64 {
        self.stages.iter().fold(0, |sum, &id| self.graph[id].points().saturating_add(sum))
    }

    fn reductions(&self) -> usize {
        self.stages.iter().filter(|&&id| self.graph[id].is_reduction()).count()
    }

    /// That of the least precise type on the way.
    fn tolerance(&self) -> f64 {
        let mut most = 0.0;
        for stage in self.stages.iter().filter_map(|&id| self.graph[id].stage()) {
            let mut widen = |node: &raddle_ir::Expr| most = tolerance(node.dtype()).max(most);
            stage.body.visit(&mut widen);
        }
        most
    }
}

/// Runs the program, and compares all its outputs with the interpreter's, end to end.
pub fn full(imported: &Graph, inputs: &[Array], executable: &mut dyn Loaded) -> Result<Report> {
    executable.run().map_err(Error::from_runtime)?;
    outputs(imported, inputs, |position| executable.output(position).map_err(Error::from_runtime))
}

/// Compares the outputs that `found` gives by position with the interpreter's.
pub fn outputs(
    imported: &Graph,
    inputs: &[Array],
    found: impl Fn(usize) -> Result<Array>,
) -> Result<Report> {
    let expected = interpreter::run(imported, inputs).map_err(Error::from_interpreter)?;
    let found = (0..expected.len()).map(found);
    Ok(compare(imported, &found.collect::<Result<Vec<_>>>()?, &expected))
}

/// Compares all the elements of all the outputs.
pub fn compare(graph: &Graph, found: &[Array], expected: &[Array]) -> Report {
    let mut report = Report::default();
    for (position, output) in graph.outputs().iter().enumerate() {
        let tolerance = Reference::new(graph, output.tensor, &Known::default()).tolerance();
        report.add_whole(&output.name, &found[position], &expected[position], tolerance);
    }
    report
}

/// Runs the program call by call, and compares a sample of each result with what the interpreter
/// makes of the earlier results. `scheduled` is the graph that the buffers refer to.
///
/// The definitions are those of `imported` where it has them, and weights are always read from
/// their source, so simplification, packing and rewritten algorithms are checked as well.
pub fn sampled(
    imported: &Graph,
    scheduled: &Graph,
    inputs: &[Array],
    executable: &mut dyn Loaded,
    seed: u64,
) -> Result<Report> {
    let module = executable.module().clone();
    let mut known: Known = imported.inputs().iter().copied().zip(inputs.iter().cloned()).collect();
    let mut generator = ChaCha8Rng::seed_from_u64(seed);
    let mut report = Report::default();
    for (position, call) in module.calls.iter().enumerate() {
        executable.run_call(position).map_err(Error::from_runtime)?;
        // No sample of a time loop costs much less than all of it.
        let lasts = call.results.iter().map(|result| result.1).filter(|&id| scheduled.is_last(id));
        let lasts: Vec<_> = lasts.collect();
        let has_copies = lasts.iter().any(|id| id.position() >= imported.ids().len());
        let graph = if has_copies { scheduled } else { imported };
        let expected = interpreter::evaluate(graph, &lasts, |id| known.get(&id).cloned());
        let expected: Known =
            lasts.into_iter().zip(expected.map_err(Error::from_interpreter)?).collect();
        for &(buffer, tensor) in &call.results {
            let found = executable.read_buffer(buffer).map_err(Error::from_runtime)?;
            let found = found.expect("a run's buffers are kept");
            let reference = choose_reference(imported, scheduled, tensor, &known);
            let name = &scheduled[tensor].name;
            match expected.get(&tensor) {
                Some(whole) => report.add_whole(name, &found, whole, reference.tolerance()),
                None => report.add_sample(name, &found, &reference, &known, &mut generator)?,
            }
            known.insert(tensor, found);
        }
    }
    // No call writes a constant output, and a faulty one may overwrite an output that was right.
    for (position, output) in imported.outputs().iter().enumerate() {
        let found = executable.output(position).map_err(Error::from_runtime)?;
        if let Some(written) = known.get(&output.tensor) {
            if *written != found {
                report.add_whole(&output.name, &found, written, 0.0);
            }
        } else {
            let reference = Reference::new(imported, output.tensor, &known);
            report.add_sample(&output.name, &found, &reference, &known, &mut generator)?;
        }
    }
    Ok(report)
}

fn choose_reference<'a>(
    imported: &'a Graph,
    scheduled: &'a Graph,
    tensor: TensorId,
    known: &Known,
) -> Reference<'a> {
    let rewritten = Reference::new(scheduled, tensor, known);
    if tensor.position() >= imported.ids().len() || imported.is_last(tensor) {
        return rewritten;
    }
    // Where only a rearranged copy of a source was stored, the imported definition reaches back
    // through earlier kernels, and each reduction on the way multiplies the cost of a sample.
    let original = Reference::new(imported, tensor, known);
    if original.reductions() <= rewritten.reductions() + 1 {
        return original;
    }
    tracing::debug!(tensor = scheduled[tensor].name, "checked by its scheduled definition");
    rewritten
}
