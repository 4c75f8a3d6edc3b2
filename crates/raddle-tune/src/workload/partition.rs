//! Divides a scheduled program into parts whose steps can be replaced independently.

use raddle_driver::Pipeline;
use raddle_ir::{DType, Graph, Tensor, TensorId};
use raddle_schedule::{Action, Rewriter, STREAMED, Schedule, Softmax, Step};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Workload, cut_out, is_storage, rename};
use crate::Result;

/// A kernel, with the kernels that only prepare its operands.
pub struct Part {
    /// That of its costliest stage.
    pub name: String,
    pub workload: Workload,
    /// Its present schedule, as one of the workload.
    pub schedule: Schedule,
    /// The stages that no other part has.
    pub stages: Vec<String>,
    /// The positions of the steps that a replacement removes.
    steps: Vec<usize>,
    /// The steps that it leaves: layouts at the borders, and the inlining of shared stages.
    fixed: Vec<Step>,
}

pub struct Partition {
    pub graph: Graph,
    pub schedule: Schedule,
    pub parts: Vec<Part>,
    /// The graph that the parts are cut from.
    narrowed: Graph,
}

/// Disjoint sets of tensors.
struct Sets(Vec<usize>);

impl Sets {
    fn find(&mut self, id: TensorId) -> usize {
        let mut at = id.position();
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    fn join(&mut self, a: TensorId, b: TensorId) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a] = b;
    }
}

/// The stage of the program that each stage comes from, once the steps have added theirs.
fn origins(graph: &Graph, schedule: &Schedule) -> Result<FxHashMap<String, TensorId>> {
    let mut origins: FxHashMap<_, _> = graph.ids().map(|id| (graph[id].name.clone(), id)).collect();
    let mut rewriter = Rewriter::new(graph);
    for step in &schedule.steps {
        let (owner, before) = (origins.get(&step.stage).copied(), rewriter.graph().ids().len());
        rewriter.push(step)?;
        let Some(owner) = owner else { continue };
        let added = rewriter.graph().ids().skip(before);
        origins.extend(added.map(|id| (rewriter.graph()[id].name.clone(), owner)));
        if let Action::Pack { tensor, name, .. } = &step.action {
            origins.entry(name.clone().unwrap_or(format!("{tensor}_packed"))).or_insert(owner);
        }
    }
    Ok(origins)
}

impl Partition {
    /// The program, as it is scheduled without records.
    pub fn of(pipeline: &Pipeline) -> Result<Partition> {
        let (graph, schedule) = (pipeline.simplify(), pipeline.schedule()?.0);
        // The steps for integers look across kernels, so parts are cut from what they leave.
        let mut rewriter = Rewriter::new(&graph);
        let count = schedule.steps.iter().take_while(|own| is_for_integers(own)).count();
        schedule.steps[..count].iter().try_for_each(|step| rewriter.push(step))?;
        let narrowed = if count > 0 { rewriter.graph() } else { &graph }.clone();
        let mut parts = match &pipeline.source.stencil {
            Some(stencil) => {
                let workload = Workload::of_stencil(stencil, &pipeline.machine)?;
                Partition::whole(&graph, &schedule, workload)
            }
            None => Partition::divided(
                &narrowed,
                &Schedule { steps: schedule.steps[count..].to_vec() },
            )?,
        };
        let positions = parts.iter_mut().flat_map(|own| &mut own.steps);
        positions.filter(|_| pipeline.source.stencil.is_none()).for_each(|own| *own += count);
        Ok(Partition { graph, schedule, parts, narrowed })
    }

    /// One part, whose tensors are those of `workload`.
    fn whole(graph: &Graph, schedule: &Schedule, workload: Workload) -> Vec<Part> {
        let stages =
            graph.live().into_iter().map(|id| &graph[id]).filter(|own| own.stage().is_some());
        let plain = |step: &Step| Step::new(&step.stage, step.action.clone());
        let part =
            stages.clone().max_by_key(|own| (own.points(), own.loaded().len())).map(|main| Part {
                name: main.name.clone(),
                workload,
                schedule: Schedule { steps: schedule.steps.iter().map(plain).collect() },
                stages: stages.map(|own| own.name.clone()).collect(),
                steps: (0..schedule.steps.len()).collect(),
                fixed: Vec::new(),
            });
        Vec::from_iter(part)
    }

    /// Stages that cannot be written as a kernel of fixed sizes are in no part, nor are those of a loop.
    fn divided(graph: &Graph, schedule: &Schedule) -> Result<Vec<Part>> {
        let (readers, mut constant) = (graph.readers(), graph.constant_tensors());
        let given = constant.clone();
        // Weights that are widened inside a kernel are part of its work.
        for id in graph.live().into_iter().rev().filter(|&id| graph[id].stage().is_some()) {
            let own = &readers[id.position()];
            let is_inside = |step: &Step| match step.action {
                Action::ComputeAt { .. } => own.iter().any(|reader| !constant[reader.position()]),
                Action::Inline => {
                    own.iter().any(|r| !constant[r.position()] && given[r.position()])
                }
                _ => false,
            };
            let is_work = constant[id.position()]
                && schedule
                    .steps
                    .iter()
                    .any(|step| step.stage == graph[id].name && is_inside(step));
            constant[id.position()] &= !is_work;
        }
        let mut sets = Sets(Vec::from_iter(0..graph.ids().len()));
        let origins = origins(graph, schedule)?;
        let owners =
            Vec::from_iter(schedule.steps.iter().map(|step| origins.get(&step.stage).copied()));
        let inlines =
            schedule.steps.iter().zip(&owners).filter(|(step, _)| step.action == Action::Inline);
        let inlined: FxHashSet<_> = inlines
            .filter_map(|(_, owner)| owner.filter(|&id| !graph[id].is_reduction()))
            .collect();
        for (step, owner) in schedule.steps.iter().zip(&owners) {
            let others = match &step.action {
                Action::ComputeAt { host, .. } => std::slice::from_ref(host),
                Action::Merge { others, .. } => others,
                Action::Stream { .. } if let Some(id) = *owner => {
                    let softmax = Softmax::weighting(&Rewriter::new(graph), id);
                    softmax.iter().flat_map(|own| &own.stages).for_each(|&own| sets.join(own, id));
                    continue;
                }
                // Those that `stream` adds are read only by each other.
                Action::Inline
                    if STREAMED.iter().any(|own| {
                        owner.is_some_and(|id| step.stage == format!("{}_{own}", graph[id].name))
                    }) =>
                {
                    continue;
                }
                Action::Inline => {
                    let own = owner.filter(|id| !inlined.contains(id));
                    own.inspect(|&id| {
                        readers[id.position()].iter().for_each(|&r| sets.join(id, r))
                    });
                    continue;
                }
                _ => continue,
            };
            let others = others.iter().filter_map(|name| origins.get(name));
            others.filter_map(|&other| Some((other, (*owner)?))).for_each(|(a, b)| sets.join(a, b));
        }
        let live = graph.live();
        let repeated =
            FxHashSet::from_iter(graph.time_loops().iter().flat_map(|each| each.body(graph)));
        let is_work = |id: TensorId| {
            graph[id].stage().is_some() && !constant[id.position()] && !repeated.contains(&id)
        };
        let mut sizes = FxHashMap::<usize, usize>::default();
        live.iter().for_each(|&id| *sizes.entry(sets.find(id)).or_default() += 1);
        let mut shared = FxHashSet::default();
        for &id in live.iter().rev().filter(|&&id| is_work(id)) {
            let (own, Some(&first)) = (&readers[id.position()], readers[id.position()].first())
            else {
                continue;
            };
            let has_one_part = own
                .iter()
                .all(|r| is_work(*r) && !shared.contains(r) && sets.find(*r) == sets.find(first));
            let is_alone = sizes.get(&sets.find(id)).is_some_and(|&size| size == 1);
            let prepares = is_alone
                && !graph[id].is_reduction()
                && !graph.is_output(id)
                && own.len() == 1
                && graph[first].is_reduction();
            if has_one_part && (inlined.contains(&id) || prepares) {
                sets.join(id, first);
            } else if inlined.contains(&id) {
                shared.insert(id);
            }
        }

        let mut groups: Vec<Vec<TensorId>> = Vec::new();
        let mut positions = FxHashMap::default();
        for &id in live.iter().filter(|&&id| is_work(id) && !shared.contains(&id)) {
            let position = *positions.entry(sets.find(id)).or_insert(groups.len());
            groups.resize(groups.len().max(position + 1), Vec::new());
            groups[position].push(id);
        }
        let mut owned = vec![Vec::new(); groups.len()];
        for (n, owner) in owners.iter().enumerate() {
            let group = owner.and_then(|id| positions.get(&sets.find(id)));
            group.inspect(|&&group| owned[group].push(n));
        }
        let part = |(own, mut steps): (Vec<TensorId>, Vec<usize>)| {
            let is_result = |id: &TensorId| {
                graph.is_output(*id) || readers[id.position()].iter().any(|r| !own.contains(r))
            };
            let results: Vec<_> = own.iter().copied().filter(is_result).collect();
            // A record does not say at which precision it was made.
            let takes_tf32 = |&n: &usize| {
                let (step, is_wide) =
                    (&schedule.steps[n], |id: &TensorId| graph[*id].dtype == DType::F32);
                matches!(step.action, Action::RoundUp { .. })
                    && graph
                        .find(&step.stage)
                        .is_some_and(|id| graph[id].loaded().iter().all(is_wide))
            };
            if graph.may_round_products && steps.iter().any(takes_tf32) {
                return None;
            }
            let mut stages = Vec::new();
            let is_inside = |id| own.contains(&id) || shared.contains(&id);
            results.iter().for_each(|&id| visit(graph, id, &is_inside, &mut stages));
            let workload = cut_out(graph, &constant, &stages, &results, schedule).ok()?;
            let inline = |&id: &TensorId| Step::new(&graph[id].name, Action::Inline);
            let mut fixed = workload.borders.steps.clone();
            fixed.extend(stages.iter().rev().filter(|id| shared.contains(id)).map(inline));
            steps.retain(|&n| !is_fixed(&fixed, &schedule.steps[n]));
            let all = fixed.iter().chain(steps.iter().map(|&n| &schedule.steps[n]));
            let present = Schedule { steps: all.cloned().collect() };
            let present = rename(&present, pairs(&workload, graph).map(|(a, b)| (b, a))).ok()?;
            let main =
                own.iter().max_by_key(|&&id| (graph[id].is_reduction(), graph[id].points()))?;
            let stages = own.iter().map(|&id| graph[id].name.clone()).collect();
            let name = graph[*main].name.clone();
            Some(Part { name, workload, schedule: present, stages, steps, fixed })
        };
        Ok(groups
            .into_iter()
            .zip(owned)
            .filter(|_| graph.sizes.is_empty())
            .filter_map(part)
            .collect())
    }

    /// The program's schedule, in which some parts have other schedules of their workloads.
    pub fn replaced(&self, replacements: &[(usize, Schedule)]) -> Result<Schedule> {
        let removed: FxHashSet<_> =
            replacements.iter().flat_map(|each| &self.parts[each.0].steps).collect();
        let kept = self.schedule.steps.iter().enumerate().filter(|(n, _)| !removed.contains(n));
        let mut steps: Vec<_> = kept.map(|(_, step)| step.clone()).collect();
        for (position, schedule) in replacements {
            let part = &self.parts[*position];
            let own = schedule.steps.iter().filter(|step| !is_fixed(&part.fixed, step));
            let own = Schedule { steps: own.cloned().collect() };
            steps.extend(rename(&own, pairs(&part.workload, &self.narrowed))?.steps);
        }
        Ok(Schedule { steps })
    }

    /// The same, if the verifier accepts it.
    pub fn verified(&self, replacements: &[(usize, Schedule)]) -> Result<Schedule> {
        let schedule = self.replaced(replacements)?;
        Ok(raddle_schedule::apply(&self.graph, &schedule).map(|_| schedule)?)
    }

    /// The position of the part that each kernel belongs to, given the kernels' stages.
    pub fn owner(&self, stages: &[String]) -> Option<usize> {
        // A stage that a step added is named after the one that it comes from.
        let find =
            |name: &str| self.parts.iter().position(|part| part.stages.iter().any(|s| s == name));
        let stems = stages.iter().filter_map(|name| Some(name.rsplit_once('_')?.0));
        stages.iter().map(String::as_str).chain(stems).find_map(find)
    }
}

impl Part {
    /// Whether one of `steps` is for a stage of this part.
    pub fn is_named_by(&self, steps: &Schedule) -> bool {
        steps.steps.iter().any(|step| self.stages.contains(&step.stage))
    }
}

fn is_for_integers(step: &Step) -> bool {
    matches!(step.action, Action::Factor | Action::Narrow { .. } | Action::Quantize)
}

fn is_fixed(fixed: &[Step], step: &Step) -> bool {
    let is_alike =
        |each: &Step| each.action == step.action || (is_storage(each) && is_storage(step));
    fixed.iter().any(|each| each.stage == step.stage && is_alike(each))
}

/// The workload's tensors, each with the program's that it stands for.
fn pairs<'a>(
    workload: &'a Workload,
    program: &'a Graph,
) -> impl Iterator<Item = (&'a Tensor, &'a Tensor)> {
    let own = workload.graph.ids().map(|id| &workload.graph[id]);
    own.filter_map(|tensor| Some((tensor, &program[program.find(&tensor.name)?])))
}

/// Lists stages in the order of their loads, which no name or id affects.
fn visit(
    graph: &Graph,
    id: TensorId,
    is_inside: &impl Fn(TensorId) -> bool,
    order: &mut Vec<TensorId>,
) {
    if is_inside(id) && !order.contains(&id) {
        graph[id].sources().into_iter().for_each(|source| visit(graph, source, is_inside, order));
        order.push(id);
    }
}
