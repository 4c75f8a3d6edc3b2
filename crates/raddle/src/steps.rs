//! The steps that the user wrote, and messages that point at them.

use raddle_import::xtc;
use raddle_ir::{Graph, TensorId};
use raddle_lang::diagnostic::Source as Text;
use raddle_schedule::{Action, Refusal, Schedule, Step, did_you_mean};

use crate::error::{Error, Result};
use crate::source::Source;

#[derive(Default)]
pub struct UserSteps {
    pub schedule: Schedule,
    /// The file that the steps' spans refer to.
    pub text: Option<Text>,
}

impl UserSteps {
    /// Reads a file of steps or an XTC descriptor.
    pub fn read(text: Text, node: Option<&str>, source: &Source) -> Result<UserSteps> {
        let (graph, stages) = (&source.graph, node.and_then(|name| find_node(source, name)));
        if !raddle_lang::is_schedule(&text) {
            let stage = stages.map(|stages| main_stage(graph, stages)).or(node);
            let schedule = xtc::read_descriptor(&text, graph, stage).map_err(Error::refused)?;
            return Ok(UserSteps { schedule, text: Some(text) });
        }
        let mut schedule = raddle_lang::read_schedule(&text).map_err(Error::refused)?;
        if let Some(node) = node {
            let stages = stages.ok_or_else(|| no_node(source, node))?;
            aim(&mut schedule, graph, node, stages)?;
        }
        Ok(UserSteps { schedule, text: Some(text) })
    }

    pub fn refuse(&self, refusal: &Refusal) -> Error {
        match (&self.text, &refusal.step) {
            (Some(text), _) if !self.schedule.steps.is_empty() => {
                Error::refused(text.refusal(refusal))
            }
            (_, Some(step)) => Error::refused(format!("`{step}`: {refusal}")),
            (_, None) => Error::refused(refusal),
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
        let messages: Vec<_> = refusals.iter().map(|each| self.refuse(each).to_string()).collect();
        Error::refused(messages.join("\n\n"))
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

fn no_node(source: &Source, node: &str) -> Error {
    let hint = did_you_mean(node, source.nodes.iter().map(|(name, _)| name.as_str()));
    Error::refused(format!("the program has no node named `{node}`; {hint}"))
}

/// The name of a node's costliest stage.
pub fn stage_of_node<'a>(source: &'a Source, node: &str) -> Result<&'a str> {
    Ok(main_stage(&source.graph, find_node(source, node).ok_or_else(|| no_node(source, node))?))
}

/// The node with this name in the program's file, or else the one with a stage of this name.
fn find_node<'a>(source: &'a Source, name: &str) -> Option<&'a [TensorId]> {
    let stage = source.graph.find(name);
    let by_stage =
        || source.nodes.iter().find(|(_, all)| stage.is_some_and(|id| all.contains(&id)));
    Some(&source.nodes.iter().find(|(node, _)| node == name).or_else(by_stage)?.1)
}

/// The name of the costliest stage.
fn main_stage<'a>(graph: &'a Graph, stages: &[TensorId]) -> &'a str {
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
    match schedule.steps.iter().any(|step| names.contains(&step.stage.as_str())) {
        true => Ok(()),
        false => Err(Error::refused(format!(
            "no step is for node `{node}`, whose stages are `{}`; leave out --node, or name them",
            names.join("`, `")
        ))),
    }
}
