//! `vectorize`, `unroll`, `parallel`, and a processor's `tensorize`.

use raddle_ir::Dot;

use super::{Tree, unprefixed};
use crate::Refusal;
use crate::nest::{LoopKind, Node, loop_mut};

impl Tree<'_> {
    pub(super) fn mark(&mut self, of: &str, kind: LoopKind) -> Result<(), Refusal> {
        let found = self.find(of)?;
        if let Some(index) = found.binding {
            return Err(Refusal::new(
                format!("`{of}` is bound to `{index}`"),
                "split it, and mark the two parts",
            ));
        }
        if kind == LoopKind::Parallel && found.reduces && found.extent > 1 {
            let reason =
                format!("`{of}` is a reduction loop, so threads would add into the same results");
            let help = format!(
                "run a spatial loop in parallel, or make this one spatial with `rfactor({of})`"
            );
            return Err(Refusal::new(reason, help));
        }
        let kind = match (found.kind, kind) {
            // A vector loop of a few vectors is unrolled in any case.
            (LoopKind::Vector, LoopKind::Unrolled) | (LoopKind::Unrolled, LoopKind::Vector) => {
                LoopKind::Vector
            }
            (old, new) if old == LoopKind::Serial || old == new => new,
            _ => {
                let reason = format!("`{of}` cannot be parallel and also vectorized or unrolled");
                return Err(Refusal::new(reason, "split it, and mark the two parts"));
            }
        };
        loop_mut(&mut self.nodes, found.var).kind = kind;
        Ok(())
    }

    /// `tensorize` on a processor.
    pub(super) fn take_as(&mut self, of: &str, dot: Dot) -> Result<(), Refusal> {
        let (found, terms) = (self.find_unmarked(of)?, dot.terms());
        let is_innermost =
            matches!(loop_mut(&mut self.nodes, found.var).body[..], [Node::Block(_)]);
        if !found.reduces || found.extent != terms || !is_innermost {
            let reason =
                format!("`{of}` is not the innermost loop, and a reduction of {terms} terms");
            let help = format!("split the reduction by {terms}, and reorder the inner part last");
            return Err(Refusal::new(reason, help));
        }
        loop_mut(&mut self.nodes, found.var).dot = Some(dot);
        self.mark(of, LoopKind::Unrolled)
    }

    pub(super) fn unroll(&mut self, of: &str, factor: Option<i64>) -> Result<(), Refusal> {
        let extent = self.find(of)?.extent;
        self.unroll_factors.retain(|(name, _)| name != of);
        match factor {
            Some(factor @ ..=0) => {
                return Err(Refusal::new(
                    format!("the factor is {factor}"),
                    "use a factor of 1 or more",
                ));
            }
            Some(factor) if factor < extent => self.unroll_factors.push((of.to_owned(), factor)),
            _ => self.mark(of, LoopKind::Unrolled)?,
        }
        Ok(())
    }

    /// The unrolled part keeps the name, so that what is placed in the loop runs in every iteration.
    pub(super) fn unroll_by_factors(&mut self) -> Result<(), Refusal> {
        for (name, factor) in std::mem::take(&mut self.unroll_factors) {
            let found = self.find(&name)?;
            if found.kind == LoopKind::Vector || factor == 1 {
                continue;
            }
            loop_mut(&mut self.nodes, found.var).kind = LoopKind::Serial;
            let outer = format!("{name}_by_{factor}");
            self.split(&name, factor, Some(&(outer.clone(), unprefixed(&name).to_owned())))?;
            self.mark(&outer, found.kind)?;
            self.mark(&name, LoopKind::Unrolled)?;
        }
        Ok(())
    }
}
