//! `prefetch`, which comes last so that it can name what any stage in the loop uses.

use raddle_ir::{TensorId, Var};

use super::Builder;
use crate::limits::MAX_DISTANCE;
use crate::nest::{Prefetch, loop_mut, sites};
use crate::{Action, Refusal, did_you_mean};

impl Builder<'_> {
    pub(super) fn add_prefetches(&mut self) -> Result<(), Refusal> {
        let mut stages: Vec<_> = sites(&self.nodes).iter().map(|site| site.block.stage).collect();
        stages.sort();
        stages.dedup();
        for id in stages {
            for step in self.program.steps(id).to_vec() {
                if let Action::Prefetch { tensor, at, ahead } = &step.action {
                    self.prefetch(id, tensor, at, *ahead).map_err(|refusal| refusal.at(&step))?;
                }
            }
        }
        Ok(())
    }

    fn prefetch(&mut self, id: TensorId, name: &str, at: &str, ahead: i64) -> Result<(), Refusal> {
        if !(1..=MAX_DISTANCE).contains(&ahead) {
            return Err(Refusal::new(
                format!("it looks {ahead} iterations ahead"),
                format!("use 1 to {MAX_DISTANCE}"),
            ));
        }
        for var in self.loops_named(id, at)? {
            self.check_holds_stages(var)?;
            let tensor =
                self.source_inside(id, var, name).or_else(|_| self.used_inside(var, name))?;
            loop_mut(&mut self.nodes, var).prefetches.push(Prefetch { tensor, ahead });
        }
        Ok(())
    }

    fn used_inside(&self, var: Var, name: &str) -> Result<TensorId, Refusal> {
        let (graph, inside) = (self.graph(), self.sites_inside(var));
        let mut copies = inside.iter().flat_map(|site| &site.block.copies);
        if let Some(&(_, copy)) = copies.find(|own| graph[own.0].name == name) {
            return Ok(copy);
        }
        let used: Vec<_> = inside
            .iter()
            .flat_map(|site| site.block.sources(graph).into_iter().chain([site.block.stage]))
            .collect();
        used.iter().copied().find(|&id| graph[id].name == name).ok_or_else(|| {
            let hint = did_you_mean(name, used.iter().map(|&id| graph[id].name.as_str()));
            Refusal::new(format!("nothing inside that loop uses `{name}`"), hint)
        })
    }
}
