//! The steps that the user wrote, and messages that point at them.

use raddle_import::xtc;
use raddle_ir::{Flag, Graph, TensorId, message};
use raddle_lang::diagnostic::{self, Source as Text};
use raddle_schedule::{Action, Refusal, Schedule, Step, did_you_mean};

use crate::error::{Error, Result};

/// What `--node` can name, and the stages of each.
pub type Nodes = Vec<(String, Vec<TensorId>)>;

#[derive(Default)]
pub struct UserSteps {
    pub schedule: Schedule,
    /// The file that the steps' spans refer to.
    pub text: Option<Text>,
}

impl UserSteps {
    /// Reads a file of steps or an XTC descriptor.
    pub fn read(text: Text, node: Option<&str>, graph: &Graph, nodes: &Nodes) -> Result<UserSteps> {
        let stages = node.map(|name| find_node(graph, nodes, name));
        if !raddle_lang::is_schedule(&text) {
            let stage = stages.and_then(|all| Some(main_stage(graph, all.ok()?))).or(node);
            let schedule = xtc::read_descriptor(&text, graph, stage)?;
            return Ok(UserSteps { schedule, text: Some(text) });
        }
        let mut schedule = raddle_lang::read_schedule(&text)?;
        if let Some((node, stages)) = node.zip(stages) {
            aim(&mut schedule, graph, node, stages?)?;
        }
        Ok(UserSteps { schedule, text: Some(text) })
    }

    pub fn refuse(&self, refusal: &Refusal) -> Error {
        match (&self.text, &refusal.step) {
            (Some(text), _) if !self.schedule.steps.is_empty() => text.refusal(refusal).into(),
            (_, Some(step)) => Error::refused(message!("`{step}`: {}", refusal.in_full())),
            (_, None) => refusal.clone().into(),
        }
    }

    /// Reports `first`, and what `retry` refuses of the steps that do not depend on a refused one.
    pub fn refuse_all(
        &self,
        first: Refusal,
        retry: impl Fn(&Schedule) -> Option<Refusal>,
    ) -> Error {
        const MAX_REFUSALS: usize = 10;
        let (mut rest, mut refusals) = (self.schedule.clone(), vec![first]);
        while let Some(step) =
            refusals[refusals.len() - 1].step.clone().filter(|_| refusals.len() < MAX_REFUSALS)
        {
            let next = drop_dependents(&mut rest, &step).then(|| retry(&rest)).flatten();
            let Some(next) = next
                .filter(|next| next.step.as_ref().is_some_and(|step| rest.steps.contains(step)))
            else {
                break;
            };
            refusals.push(next);
        }
        refusals.sort_by_key(|each| {
            each.step.as_ref().and_then(|step| Some(step.span.as_ref()?.start))
        });
        match self.text.as_ref().filter(|_| refusals.len() > 1) {
            Some(text) => {
                diagnostic::Error::all(refusals.iter().map(|own| text.refusal(own))).into()
            }
            None => self.refuse(&refusals[0]),
        }
    }

    pub fn warning(&self, warning: &Refusal) -> String {
        let plain = || format!("warning: {warning}");
        self.text.as_ref().map_or_else(plain, |text| text.warning(warning))
    }
}

/// Removes a refused step and all that may rest on it. Says whether what is left can be judged.
fn drop_dependents(schedule: &mut Schedule, refused: &Step) -> bool {
    let Some(position) = schedule.steps.iter().position(|step| step == refused) else {
        return false;
    };
    let mut dropped = vec![schedule.steps.remove(position)];
    let mut next = 0;
    while let Some(gone) = dropped.get(next).cloned() {
        if gone.action.rewrites_graph() {
            return false;
        }
        let depends = |step: &mut Step| match (&gone.action, &step.action) {
            (Action::Pack { tensor, name, .. }, action) => {
                let is_copy = |other: &String| {
                    name.as_ref().map_or(other.starts_with(&format!("{tensor}_packed")), |name| {
                        other == name
                    })
                };
                is_copy(&step.stage)
                    || matches!(action, Action::Pack { tensor, .. } | Action::Prefetch { tensor, .. } if is_copy(tensor))
            }
            (Action::ComputeAt { .. }, action) => {
                step.stage == gone.stage || matches!(action, Action::ComputeAt { .. })
            }
            (
                Action::Split { .. }
                | Action::Fuse { .. }
                | Action::Cut { .. }
                | Action::Reorder { .. },
                action,
            ) => {
                step.stage == gone.stage
                    || matches!(action, Action::ComputeAt { host, .. } if *host == gone.stage)
            }
            _ => false,
        };
        dropped.extend(schedule.steps.extract_if(.., depends));
        next += 1;
    }
    true
}

/// The node with this name in the program's file, or else the one with a stage of this name.
pub fn find_node<'a>(graph: &Graph, nodes: &'a Nodes, name: &str) -> Result<&'a [TensorId]> {
    let stage = graph.find(name);
    let by_stage = || nodes.iter().find(|(_, all)| stage.is_some_and(|id| all.contains(&id)));
    let found = nodes.iter().find(|(node, _)| node == name).or_else(by_stage);
    found.map(|node| &node.1[..]).ok_or_else(|| {
        let hint = did_you_mean(name, nodes.iter().map(|node| node.0.as_str()));
        Error::refused(format!("the program has no node named `{name}`; {hint}"))
    })
}

/// The name of the costliest stage.
pub fn main_stage<'a>(graph: &'a Graph, stages: &[TensorId]) -> &'a str {
    let tensors = stages.iter().rev().map(|&id| &graph[id]);
    let main = tensors.max_by_key(|tensor| (tensor.is_reduction(), tensor.points()));
    &main.expect("a node has a stage").name
}

/// Makes steps that were written for any one operator apply to a node: if the stage of the first
/// step is not in the program, it stands for the node's costliest stage.
fn aim(schedule: &mut Schedule, graph: &Graph, node: &str, stages: &[TensorId]) -> Result<()> {
    let Some(alias) = schedule.steps.first().map(|step| step.stage.clone()) else { return Ok(()) };
    if graph.find(&alias).is_none() {
        let main = main_stage(graph, stages);
        for step in &mut schedule.steps {
            let other = match &mut step.action {
                Action::ComputeAt { host: name, .. }
                | Action::Pack { tensor: name, .. }
                | Action::Prefetch { tensor: name, .. } => Some(name),
                _ => None,
            };
            let names = other.into_iter().chain([&mut step.stage]);
            names.filter(|name| **name == alias).for_each(|name| *name = main.to_owned());
        }
    }
    let names: Vec<_> = stages.iter().map(|&id| graph[id].name.as_str()).collect();
    if schedule.steps.iter().any(|step| names.contains(&step.stage.as_str())) {
        return Ok(());
    }
    let names = names.join("`, `");
    Err(Error::refused(message!(
        "no step is for node `{node}`, whose stages are `{names}`; leave out {}, or name them",
        Flag::Bare("node")
    )))
}
