//! The steps that change the stages themselves. They come before any loop is built.

mod cells;
mod convolution;
mod cook_toom;
mod copy;
mod excess;
mod factor;
mod inline;
mod invariants;
mod merge;
mod narrow;
mod operand;
mod precompute;
mod quantize;
mod rfactor;
mod round_up;
mod softmax;
mod sparse;
mod stream;
mod winograd;

use raddle_ir::interpreter::{Allowance, Slack};
use raddle_ir::{Axis, DType, Definition, Extent, Graph, GraphError, Stage, TensorId};
use rustc_hash::FxHashMap;

pub use cells::Points;
pub use convolution::Convolution;
pub(crate) use copy::add_copy;
use operand::Parts;
pub use round_up::ROUNDED_UP;
pub(crate) use round_up::RoundedUp;
pub use round_up::padded_load;
pub use softmax::Softmax;
pub use stream::STREAMED;
pub use winograd::Winograd;

use crate::{Action, Refusal, Schedule, Step, did_you_mean};

/// Takes a schedule's steps in order, applies those that change stages, and sorts the others by
/// the name of their stage.
pub struct Rewriter {
    graph: Graph,
    readers: Vec<Vec<TensorId>>,
    steps: FxHashMap<String, Vec<Step>>,
    /// Stages that `rfactor` made, each with the stage that it came from.
    partials: Vec<(TensorId, TensorId)>,
    winograds: Vec<Winograd>,
    /// The stages that have taken in a scatter.
    sparse_sums: Vec<TensorId>,
    /// What the steps' algorithms add to the errors of sums.
    allowances: Slack,
    pub(crate) rounded_up: FxHashMap<TensorId, RoundedUp>,
    /// How many tensors there were before any step.
    program: usize,
}

impl Rewriter {
    pub fn new(graph: &Graph) -> Rewriter {
        let mut graph = graph.clone();
        graph.place_loops().expect("what it adds has the sizes of what is there");
        Rewriter {
            readers: graph.readers(),
            program: graph.checkpoint(),
            allowances: Slack::default(),
            rounded_up: FxHashMap::default(),
            graph,
            sparse_sums: Vec::new(),
            steps: FxHashMap::default(),
            partials: Vec::new(),
            winograds: Vec::new(),
        }
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The convolutions that `winograd` has rewritten.
    pub fn winograds(&self) -> &[Winograd] {
        &self.winograds
    }

    /// The live stages that read `id`.
    pub fn readers(&self, id: TensorId) -> &[TensorId] {
        &self.readers[id.position()]
    }

    pub fn is_live(&self, id: TensorId) -> bool {
        !self.readers(id).is_empty() || self.graph.is_output(id) || self.graph.is_size(id)
    }

    /// The steps of a stage that are still to be applied.
    pub fn steps(&self, id: TensorId) -> &[Step] {
        self.steps.get(&self.graph[id].name).map_or(&[], Vec::as_slice)
    }

    pub fn push(&mut self, step: &Step) -> Result<(), Refusal> {
        if !step.action.rewrites_graph() {
            self.steps.entry(step.stage.clone()).or_default().push(step.clone());
            return Ok(());
        }
        let rewritten = self.live_stage(&step.stage).and_then(|id| match &step.action {
            Action::Inline => self.inline(id),
            Action::Factor => self.factor(id),
            Action::Narrow { dot, along } => self.narrow(id, *dot, along.as_deref()),
            Action::Quantize => self.quantize(id),
            Action::RoundUp { units } => self.round_up(id, units),
            Action::Stream { block } => self.stream(id, *block),
            Action::Precompute => self.precompute(id),
            Action::Rfactor { of, name } => self.rfactor(id, of, name.as_deref()),
            Action::Merge { others, name } => self.merge(id, others, name.as_deref()),
            Action::Winograd { tile } => self.winograd(id, *tile),
            Action::Pack { tensor, name, .. } => self.copy(id, tensor, name.as_deref()),
            _ => unreachable!("no other step rewrites the graph"),
        });
        rewritten.map_err(|refusal| refusal.at(step))
    }

    pub(crate) fn live_stage(&self, name: &str) -> Result<TensorId, Refusal> {
        let Some(id) = self.graph.find(name) else {
            let stages =
                self.graph.live().into_iter().filter(|&id| self.graph[id].stage().is_some());
            let hint = did_you_mean(name, stages.map(|id| self.graph[id].name.as_str()));
            return Err(Refusal::new(format!("there is no stage called `{name}`"), hint));
        };
        if self.graph[id].stage().is_none() {
            let reason = format!(
                "`{name}` is given, not computed, so it has no loops and its layout is fixed"
            );
            return Err(Refusal::new(
                reason,
                format!("copy it with `pack({name})` on a stage that reads it"),
            ));
        }
        if !self.is_live(id) {
            let reason = format!(
                "`{name}` is not computed: it is inlined, repeats another stage, or no output needs it"
            );
            return Err(Refusal::new(reason, "remove this step"));
        }
        Ok(id)
    }

    pub(crate) fn parts(&self) -> (Graph, FxHashMap<String, Vec<Step>>) {
        (self.graph.clone(), self.steps.clone())
    }

    /// Adds a stage, which is live once something reads it.
    fn add(
        &mut self,
        name: &str,
        label: &str,
        axes: Vec<Axis>,
        stage: Stage,
    ) -> Result<TensorId, Refusal> {
        let id = self.graph.add_stage(name, axes, stage).map_err(too_large)?;
        self.graph.relabel(id, label);
        Ok(id)
    }

    /// Adds nothing unless `make` succeeds.
    fn redefine_by(
        &mut self,
        id: TensorId,
        make: impl FnOnce(&mut Parts) -> Option<Stage>,
    ) -> Option<()> {
        let (before, sum) = (self.graph.checkpoint(), &self.graph[id].clone());
        let stage = make(&mut Parts { graph: &mut self.graph, sum, program: self.program });
        if stage.is_none() {
            self.graph.roll_back(before);
        }
        stage.map(|stage| self.redefine(id, stage))
    }

    fn redefine(&mut self, id: TensorId, stage: Stage) {
        self.readers.resize(self.graph.ids().len(), Vec::new());
        let old = self.graph[id].sources();
        self.graph.redefine(id, Definition::Stage(stage));
        let new = self.graph[id].sources();
        let edges = |sources: &[TensorId], others: &[TensorId]| -> Vec<_> {
            sources
                .iter()
                .filter(|source| !others.contains(source))
                .map(|&source| (source, id))
                .collect()
        };
        let (mut gained, mut lost) = (edges(&new, &old), edges(&old, &new));
        while let Some((source, reader)) = gained.pop() {
            if !self.is_live(source) {
                gained.extend(self.graph[source].sources().into_iter().map(|each| (each, source)));
            }
            self.readers[source.position()].push(reader);
        }
        while let Some((source, reader)) = lost.pop() {
            self.readers[source.position()].retain(|&each| each != reader);
            if !self.is_live(source) {
                lost.extend(self.graph[source].sources().into_iter().map(|each| (each, source)));
            }
        }
    }
}

/// What the algorithms of an accepted schedule add to the error of sums.
pub fn slack(graph: &Graph, schedule: &Schedule) -> Slack {
    let mut rewriter = Rewriter::new(graph);
    schedule.steps.iter().for_each(|step| _ = rewriter.push(step));
    let terms =
        |id: TensorId| (rewriter.graph[id].points() / rewriter.graph[id].elements().max(1)) as f64;
    let sparse = rewriter.sparse_sums.iter().map(|&id| (id, terms(id).min(4.0 * terms(id).sqrt())));
    let transformed = rewriter.winograds.iter().map(|step| (step.result, step.roundings));
    let rounded = transformed.chain(sparse).map(|(id, own)| (id, Allowance::Roundings(own)));
    let mut slack = Slack::from_iter(rounded.chain(rewriter.allowances.clone()));
    slack.extend(graph.factored.iter().map(|&id| (id, Allowance::Regrouped)));
    for step in &schedule.steps {
        let (graph, Action::Tensorize { .. }) = (&rewriter.graph, &step.action) else { continue };
        let is_single =
            |id: &TensorId| graph[*id].loaded().iter().all(|&own| graph[own].dtype == DType::F32);
        let Some(id) = graph.find(&step.stage).filter(is_single) else { continue };
        for id in rewriter.rounded_up.get(&id).map(|own| own.original).into_iter().chain([id]) {
            slack.insert(id, Allowance::Roundings(TF32_ROUNDINGS));
        }
    }
    slack
}

/// Both factors of a term may be cut from 24 bits to 11.
const TF32_ROUNDINGS: f64 = (1 << 15) as f64;

/// How many tiles of `length` cover an axis.
fn tiles_in(extent: &Extent, length: i64) -> Option<Extent> {
    let whole = extent.index().as_constant().map_or(extent.clone(), Extent::from);
    whole.checked_add(&(length - 1).into())?.checked_div(&length.into())
}

fn too_large(error: GraphError) -> Refusal {
    Refusal::new(error.to_string(), "leave this step out")
}

/// The name that the user gave a new tensor, if it is free, or else the default.
pub(crate) fn free_name(
    graph: &Graph,
    given: Option<&str>,
    default: String,
) -> Result<String, Refusal> {
    match given {
        Some(name) if graph.find(name).is_some() => Err(Refusal::new(
            format!("there is already a tensor called `{name}`"),
            "choose another name after `->`",
        )),
        _ => Ok(given.map_or(default, str::to_owned)),
    }
}

/// The tensor called `name` among `sources`, which `stage` reads.
pub(crate) fn source_named(
    graph: &Graph,
    stage: TensorId,
    sources: &[TensorId],
    name: &str,
) -> Result<TensorId, Refusal> {
    sources.iter().copied().find(|&id| graph[id].name == name).ok_or_else(|| {
        let hint = did_you_mean(name, sources.iter().map(|&id| graph[id].name.as_str()));
        Refusal::new(format!("`{}` does not read `{name}`", graph[stage].name), hint)
    })
}
