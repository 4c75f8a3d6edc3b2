//! `store_at`: a producer is stored further out than it is computed, so that each iteration computes
//! only what those before it have not.

use raddle_ir::{Condition, Index, TensorId, Var};

use super::Builder;
use crate::loops::Span;
use crate::nest::LoopKind;
use crate::{Action, Refusal};

/// A box of a producer, and the iterations that compute it.
pub type Part = (Vec<Span>, Vec<Condition>);

impl Builder<'_> {
    /// Divides the box that an iteration of `at` needs into what is new in each, and what is new
    /// only in the first.
    pub(super) fn parts(
        &mut self,
        id: TensorId,
        at: Var,
        spans: Vec<Span>,
    ) -> Result<Vec<Part>, Refusal> {
        let mut parts = vec![(spans.clone(), Vec::new())];
        let Some((step, host, name)) = self.program.storage_place(id) else { return Ok(parts) };
        let path = self.path_to(at);
        let Some(outer) =
            path.iter().position(|each| self.graph()[each.owner].name == host && each.name == name)
        else {
            let reason = format!(
                "`{host}` has no loop `{name}` around the place where `{}` is computed",
                step.stage
            );
            let names = Vec::from_iter(path.iter().map(|each| format!("`{}`", each.name)));
            return Err(Refusal::new(reason, format!("choose from {}", names.join(", "))).at(step));
        };
        let between = Vec::from_iter(path[outer + 1..].iter().filter(|each| each.extent > 1));
        if let Some(shared) =
            between.iter().find(|each| each.kind == LoopKind::Parallel || each.binding.is_some())
        {
            let reason = format!(
                "`{}` is parallel, so no iteration can use what another computed",
                shared.name
            );
            return Err(Refusal::new(
                reason,
                format!("store it at `{}` or further in", shared.name),
            )
            .at(step));
        }
        let idle =
            between.iter().filter(|each| spans.iter().all(|span| !span.origin.uses(each.var)));
        parts[0].1.extend(idle.map(|each| Condition::less(each.var, 1)));
        let mut fold = None;
        for (axis, Span { origin, count }) in spans.iter().enumerate() {
            let moving = origin.partition(|var| between.iter().any(|each| each.var == var)).0;
            let Some(stride) = moving.terms().iter().map(|term| term.1).min_by_key(|own| own.abs())
            else {
                continue;
            };
            if between
                .iter()
                .find(|each| spans.iter().any(|span| span.origin.uses(each.var)))
                .is_some_and(|first| origin.uses(first.var))
            {
                fold = Some((axis, *count));
            }
            let (new, old) = (stride.abs(), count - stride.abs());
            let [newest, oldest] = if stride > 0 { [old, 0] } else { [0, new] };
            for position in 0..if old > 0 { parts.len() } else { 0 } {
                let mut first = parts[position].clone();
                first.0[axis] =
                    Span { origin: origin.clone() - moving.clone() + oldest, count: old };
                first
                    .1
                    .push(Condition::at_least(Index::default(), moving.clone() * stride.signum()));
                parts[position].0[axis] = Span { origin: origin.clone() + newest, count: new };
                parts.push(first);
            }
        }
        parts.reverse();
        self.program.folds.extend(fold.map(|fold| (id, fold)));
        Ok(parts)
    }
}

impl super::Program {
    /// Its last `store_at`, with the names of the host and the loop.
    pub fn storage_place(&self, id: TensorId) -> Option<(&crate::Step, &str, &str)> {
        self.steps(id).iter().rev().find_map(|step| match &step.action {
            Action::StoreAt { host, at } => Some((step, host.as_str(), at.as_str())),
            _ => None,
        })
    }
}
