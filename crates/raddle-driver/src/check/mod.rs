//! Holds a compiled program against the interpreter, which gives each element a bound of its own.

mod positions;
mod report;
mod time_loop;

use raddle_ir::interpreter::{self, Held, Slack};
use raddle_ir::numerics::pin_roundings;
use raddle_ir::{Array, Definition, Graph, Stage, TensorId};
use raddle_runtime::Loaded;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Machine, Result};
pub use report::Report;

/// A tensor that costs no more points than this to compute is checked whole.
const WHOLE_POINTS: i64 = 1 << 20;
const INTERPRETER: &str = "the interpreter";

type Known = FxHashMap<TensorId, Array>;

/// The bounds of a program's outputs, from its inputs alone. They widen with each sum on the way.
pub fn bounds(graph: &Graph, inputs: &[Array], slack: &Slack) -> Result<Vec<Held>> {
    let (mut graph, given) = (graph.clone(), given(graph, inputs));
    pin_roundings(&mut graph);
    let outputs = Vec::from_iter(graph.outputs().iter().map(|output| output.tensor));
    Ok(interpreter::bound(&graph, &outputs, |id| given.get(&id).cloned(), slack)?)
}

/// Compares all the elements of all the outputs.
pub fn compare(graph: &Graph, found: &[Array], bounds: &[Held]) -> Report {
    let mut report = Report::default();
    for ((output, found), bounds) in graph.outputs().iter().zip(found).zip(bounds) {
        report.add_whole((&output.name, found), INTERPRETER, bounds);
        report.note_output(&output.name, found);
    }
    report
}

/// For a machine that rounds every operation as it is written.
pub fn outputs(graph: &Graph, inputs: &[Array], found: &[Array]) -> Result<Report> {
    let mut graph = graph.clone();
    for id in graph.ids() {
        let Some(stage) = graph[id].stage() else { continue };
        let body = stage.body.rewrite(&mut |node| node.clone().explicit_cast(node.dtype()));
        graph.redefine(id, Definition::Stage(Stage { body, ..stage.clone() }));
    }
    Ok(compare(&graph, found, &bounds(&graph, inputs, &Slack::default())?))
}

fn given(graph: &Graph, inputs: &[Array]) -> Known {
    graph.inputs().iter().copied().zip(inputs.iter().cloned()).collect()
}

/// Runs a program call by call, and judges each result by the results before it.
///
/// The definitions are those of `imported` where it has them, and weights are always read from
/// their source, so simplification, packing and rewritten algorithms are checked as well.
pub struct Check<'a> {
    pub imported: &'a Graph,
    /// The graph that the buffers refer to.
    pub scheduled: &'a Graph,
    pub slack: Slack,
    pub sizes: &'a [i64],
    /// Whether every element of a large tensor is compared, or a sample.
    pub is_whole: bool,
    pub machine: &'a Machine,
}

struct Walk<'a> {
    check: &'a Check<'a>,
    imported: &'a Graph,
    scheduled: &'a Graph,
    known: Known,
    generator: ChaCha8Rng,
    report: Report,
}

impl Check<'_> {
    pub fn run(&self, inputs: &[Array], loaded: &mut dyn Loaded) -> Result<Report> {
        let [mut imported, scheduled] =
            [self.imported, self.scheduled].map(|graph| graph.at_sizes(self.sizes));
        pin_roundings(&mut imported);
        let mut walk = Walk {
            check: self,
            imported: &imported,
            scheduled: &scheduled,
            known: given(&imported, inputs),
            generator: ChaCha8Rng::seed_from_u64(self.machine.seed()),
            report: Report::default(),
        };
        (0..loaded.module().calls.len()).try_for_each(|position| walk.call(position, loaded))?;
        // No call writes a constant output, and a faulty one may overwrite an output that was right.
        for (position, output) in imported.outputs().iter().enumerate() {
            let found = loaded.output(position)?;
            match walk.known.get(&output.tensor) {
                Some(written) if *written == found => {}
                Some(written) => {
                    walk.report.add_equal((&output.name, &found), "its kernel", written)
                }
                None => walk.compare(output.tensor, &found, &walk.known.clone())?,
            }
            walk.report.note_output(&output.name, &found);
        }
        Ok(walk.report)
    }
}

impl Walk<'_> {
    fn call(&mut self, position: usize, loaded: &mut dyn Loaded) -> Result<()> {
        loaded.launch(Some(position))?;
        let (results, scheduled) =
            (loaded.module().calls[position].results.clone(), self.scheduled);
        let time_loop = results.iter().find_map(|result| scheduled.loop_of(result.1));
        let lasts = time_loop.map(|each| self.step_through(each)).transpose()?.unwrap_or_default();
        let mut known = std::mem::take(&mut self.known);
        for (buffer, tensor) in results {
            let found = loaded.read_buffer(buffer)?;
            let found = found.expect("a run's buffers are kept");
            match lasts.get(&tensor) {
                Some(last) => {
                    let name = &*scheduled[tensor].name;
                    self.report.add_equal((name, &found), "a step at a time", last)
                }
                None => self.compare(tensor, &found, &known)?,
            }
            known.insert(tensor, found);
        }
        self.known = known;
        Ok(())
    }

    fn compare(&mut self, tensor: TensorId, found: &Array, known: &Known) -> Result<()> {
        let reference = choose_reference(self.imported, self.scheduled, tensor, known);
        let (graph, slack) = (reference.graph, &self.check.slack);
        let (named, known) = ((&*self.scheduled[tensor].name, found), |id| known.get(&id).cloned());
        if found.is_empty() || self.check.is_whole || reference.points() <= WHOLE_POINTS {
            let bounds = interpreter::bound(graph, &[tensor], known, slack)?.remove(0);
            self.report.add_whole(named, INTERPRETER, &bounds);
        } else {
            let mut chosen = positions::choose(found.shape(), &mut self.generator);
            chosen.extend(positions::remarkable(found));
            let bounds = interpreter::sample(graph, tensor, &chosen, known, slack)?;
            self.report.add(named, INTERPRETER, chosen.into_iter().zip(bounds));
        }
        Ok(())
    }
}

/// The stages that the interpreter computes to get one tensor from known ones.
struct Reference<'a> {
    graph: &'a Graph,
    stages: Vec<TensorId>,
}

impl<'a> Reference<'a> {
    fn new(graph: &'a Graph, tensor: TensorId, known: &Known) -> Reference<'a> {
        let (mut stages, mut pending) = (Vec::new(), vec![tensor]);
        let mut seen = FxHashSet::default();
        while let Some(id) = pending.pop() {
            stages.extend(graph[id].stage().map(|_| id));
            let sources = graph[id].sources().into_iter();
            pending.extend(sources.filter(|each| !known.contains_key(each) && seen.insert(*each)));
        }
        Reference { graph, stages }
    }

    fn points(&self) -> i64 {
        self.stages.iter().fold(0, |sum, &id| self.graph[id].points().saturating_add(sum))
    }

    fn reductions(&self) -> usize {
        self.stages.iter().filter(|&&id| self.graph[id].is_reduction()).count()
    }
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
