use raddle_ir::{Axis, Expr, Extent, Index, Ranges, Stage, Tensor, TensorId};

use super::{Rewriter, free_name};
use crate::loops::Tree;
use crate::nest::{Loop, LoopKind, Site, Vars, sites};
use crate::{Action, Refusal, Step};

impl Rewriter {
    /// The reduction loops, as the steps so far left them, become the axes of a new stage, with
    /// `of` among its spatial ones. The old stage then reduces over `of` alone.
    pub(super) fn rfactor(
        &mut self,
        id: TensorId,
        of: &str,
        name: Option<&str>,
    ) -> Result<(), Refusal> {
        let tensor = self.graph[id].clone();
        let stage = tensor.stage().expect("steps apply to stages");
        let mut vars = Vars::default();
        let mut tree = Tree::new(id, &tensor, &[], &Ranges::default(), &mut vars);
        let mut kept = Vec::new();
        for step in self.steps(id) {
            let reduces = |name: &String| tree.find(name).is_ok_and(|found| found.reduces);
            let action = match &step.action {
                Action::Split { of, .. } if reduces(of) => None,
                Action::Fuse { loops, .. } if loops.iter().any(reduces) => None,
                Action::Reorder { loops } => {
                    let spatial: Vec<_> =
                        loops.iter().filter(|name| !reduces(name)).cloned().collect();
                    (!spatial.is_empty()).then_some(Action::Reorder { loops: spatial })
                }
                Action::Cut { .. } => return Err(too_late("cut")),
                Action::Unroll { of, .. } if reduces(of) => return Err(too_late("unrolled")),
                other => Some(other.clone()),
            };
            kept.extend(action.map(|action| Step { action, ..step.clone() }));
            tree.apply(step)?;
        }
        let factored = tree.find(of)?;
        if !factored.reduces {
            return Err(Refusal::new(
                format!("`{of}` is not a reduction loop"),
                "name a loop that the stage reduces over",
            ));
        }
        let site = sites(&tree.nodes).remove(0);
        let others =
            site.loops.iter().copied().filter(|each| each.reduces && each.var != factored.var);
        let reducing: Vec<&Loop> = [&factored].into_iter().chain(others).collect();
        if reducing.iter().any(|each| each.kind != LoopKind::Serial || each.binding.is_some()) {
            return Err(too_late("vectorized, parallel or bound"));
        }
        if let Some(twin) =
            reducing.iter().find(|each| tensor.axes.iter().any(|axis| axis.name == each.name))
        {
            let reason =
                format!("the loop `{}` has the name of one of the stage's axes", twin.name);
            return Err(Refusal::new(reason, "give the loop another name"));
        }

        let rank = tensor.rank();
        let as_axis =
            |var| reducing.iter().position(|each| each.var == var).map(|n| Index::axis(rank + n));
        let old_axes =
            site.block.bindings[rank..].iter().map(|binding| binding.substitute(&as_axis));
        let point: Vec<_> = Index::axes(rank).into_iter().chain(old_axes).collect();
        let guards =
            site.block.guards.iter().filter(|guard| guard.0.any_var(|var| as_axis(var).is_some()));
        let guards = guards.map(|guard| guard.map(|index| index.substitute(&as_axis))).collect();
        let body = Expr::when(guards, stage.body.at(&point), stage.reducer.identity(tensor.dtype));

        let new_axis = |each: &&Loop| {
            Axis::new(&each.name, reach(&tensor, &site, each).unwrap_or(each.extent.into()))
        };
        let mut reduction: Vec<_> = reducing.iter().map(new_axis).collect();
        let axis = reduction.remove(0);
        let axes = tensor.axes.iter().cloned().chain([axis.clone()]).collect();
        let name = free_name(&self.graph, name, format!("{}_partial", tensor.name))?;
        let partial =
            self.add(&name, &tensor.label, axes, Stage::reduce(stage.reducer, reduction, body))?;
        let total = Stage::reduce(
            stage.reducer,
            vec![axis],
            self.graph.load(partial, Index::axes(rank + 1)),
        );
        self.redefine(id, total);
        self.steps.insert(tensor.name.clone(), kept);
        self.partials.push((partial, id));
        Ok(())
    }

    /// Gives each partial stage with no place of its own the place of the stage that it came from.
    pub fn place_partials(&mut self) {
        for (partial, total) in std::mem::take(&mut self.partials) {
            let places = |id| {
                self.steps(id).iter().filter(|step| matches!(step.action, Action::ComputeAt { .. }))
            };
            if self.is_live(partial) && places(partial).next().is_none() {
                let stage = self.graph[partial].name.clone();
                let inherited: Vec<_> = places(total)
                    .map(|step| Step { stage: stage.clone(), ..step.clone() })
                    .collect();
                self.steps.entry(stage).or_default().extend(inherited);
            }
        }
    }
}

/// The iterations of a loop that start inside an axis whose extent is dynamic.
fn reach(tensor: &Tensor, site: &Site, each: &Loop) -> Option<Extent> {
    tensor.all_axes().zip(&site.block.bindings).find_map(|(axis, binding)| {
        let step = binding.stride(each.var).filter(|&step| step > 0 && axis.extent.is_dynamic())?;
        let rest = binding.replace(each.var, &Index::default()).bounds(&site.ranges());
        let steps = axis.extent.checked_add(&(step - 1).into())?.checked_div(&step.into())?;
        (rest.min >= 0 && steps.get() == each.extent).then_some(steps)
    })
}

fn too_late(what: &str) -> Refusal {
    Refusal::new(
        format!("a loop that it would replace is already {what}"),
        "move `rfactor` before that step",
    )
}
