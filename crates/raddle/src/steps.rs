//! The steps that the user wrote, and messages that point at them.

use std::path::Path;

use raddle_import::diagnostic::Source as Text;
use raddle_import::rad;
use raddle_ir::{Graph, TensorId, identifier};
use raddle_schedule::{Action, Refusal, Schedule, did_you_mean};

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
    pub fn read(path: &Path, node: Option<&str>, source: &Source) -> Result<UserSteps> {
        let text = Text::read(path).map_err(Error::refused)?;
        let mut schedule = rad::read_schedule(&text).map_err(Error::refused)?;
        if let Some(node) = node {
            aim(&mut schedule, &source.graph, node, stages_of(source, node)?)?;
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

    pub fn warning(&self, warning: &Refusal) -> String {
        let plain = || format!("warning: {warning}");
        self.text.as_ref().map_or_else(plain, |text| text.warning(warning))
    }
}

/// `name` is spelled as in the program's file, or as `show` prints it.
fn stages_of<'a>(source: &'a Source, name: &str) -> Result<&'a [TensorId]> {
    let named = |spell: fn(&str) -> String| source.nodes.iter().find(|(n, _)| spell(n) == name);
    let (_, stages) = named(str::to_owned).or_else(|| named(identifier)).ok_or_else(|| {
        let hint = did_you_mean(name, source.nodes.iter().map(|(name, _)| name.as_str()));
        Error::refused(format!("the program has no node named `{name}`; {hint}"))
    })?;
    Ok(stages)
}

/// Makes steps that were written for any one operator apply to a node: if the stage of the first
/// step is not in the program, it stands for the node's costliest stage.
fn aim(schedule: &mut Schedule, graph: &Graph, node: &str, stages: &[TensorId]) -> Result<()> {
    let Some(alias) = schedule.steps.first().map(|step| step.stage.clone()) else { return Ok(()) };
    let cost = |id: &&TensorId| (graph[**id].is_reduction(), graph[**id].points());
    if let (None, Some(&main)) = (graph.find(&alias), stages.iter().rev().max_by_key(cost)) {
        for step in &mut schedule.steps {
            let other = match &mut step.action {
                Action::ComputeAt { host: name, .. }
                | Action::Reindex { reader: name }
                | Action::Pack { tensor: name, .. }
                | Action::Prefetch { tensor: name, .. } => Some(name),
                _ => None,
            };
            let names = other.into_iter().chain([&mut step.stage]);
            names.filter(|name| **name == alias).for_each(|name| *name = graph[main].name.clone());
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
