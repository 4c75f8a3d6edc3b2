//! Builds one kernel: a stage's loops, and the stages that are computed inside them.

mod consumer;
mod pack;
mod prefetch;
mod producer;
mod shared;
mod slide;

use raddle_ir::{Graph, Ranges, TensorId, Var};
use rustc_hash::FxHashMap;

pub use consumer::spatial_skeleton;

use crate::loops::{Tree, check_size, named};
use crate::nest::{Kernel, Loop, LoopKind, Node, Site, Storage, Vars, loop_mut, loops, sites};
use crate::rewrite::{RoundedUp, source_named};
use crate::time_loop::Window;
use crate::{Action, Refusal, Step};

/// What all kernels are built from.
pub struct Program {
    pub graph: Graph,
    pub steps: FxHashMap<String, Vec<Step>>,
    /// By position, whether a tensor depends on no input.
    pub constant: Vec<bool>,
    /// The layouts that `pack` chose.
    pub packed: FxHashMap<TensorId, Storage>,
    /// For each constant, those of its packed copies that any stage may share.
    pub shared_packs: FxHashMap<TensorId, Vec<TensorId>>,
    /// For each stage that slides along an axis, that axis and the most positions that it needs.
    pub folds: FxHashMap<TensorId, (usize, i64)>,
    /// Those that pack constants, and are still to take their place among the others.
    pub packing: Vec<Kernel>,
    pub rounded_up: FxHashMap<TensorId, RoundedUp>,
}

impl Program {
    pub fn steps(&self, id: TensorId) -> &[Step] {
        self.steps.get(&self.graph[id].name).map_or(&[], Vec::as_slice)
    }

    /// Each `compute_at` of a stage, with the names of its host and its loop.
    pub fn placements(&self, id: TensorId) -> impl Iterator<Item = (&Step, &str, &str)> {
        self.steps(id).iter().filter_map(|step| match &step.action {
            Action::ComputeAt { host, at } => Some((step, host.as_str(), at.as_str())),
            _ => None,
        })
    }

    /// The loops of `root`, over `window` if it has one, with its guests inside them.
    pub fn kernel(
        &mut self,
        root: TensorId,
        guests: &[TensorId],
        window: Option<&Window>,
    ) -> Result<Kernel, Refusal> {
        let (outer, spans) = window.map_or((&[][..], &[][..]), |own| (&own.origins, &own.spans));
        let ranges: Ranges = outer.iter().map(|each| (each.var, each.extent)).collect();
        let vars = Vars::after(&Vec::from_iter(outer.iter().cloned().map(Node::Loop)));
        let mut builder = Builder { program: self, guests, nodes: Vec::new(), vars };
        let tree = Tree::new(root, &builder.program.graph[root], spans, &ranges, &mut builder.vars);
        let own = with_steps(tree, builder.program.steps(root))?;
        builder.nodes = outer.iter().rfold(own, |body, each| each.header().around(body));
        builder.annotate(root)?;
        builder.place_guests()?;
        builder.finish(root)
    }
}

struct Builder<'a> {
    program: &'a mut Program,
    /// Each after those that it reads.
    guests: &'a [TensorId],
    nodes: Vec<Node>,
    vars: Vars,
}

fn with_steps(mut tree: Tree, steps: &[Step]) -> Result<Vec<Node>, Refusal> {
    steps.iter().try_for_each(|step| tree.apply(step))?;
    tree.finish()
}

impl Builder<'_> {
    fn graph(&self) -> &Graph {
        &self.program.graph
    }

    fn finish(mut self, root: TensorId) -> Result<Kernel, Refusal> {
        self.add_prefetches()?;
        self.add_pipelines()?;
        for outer in loops(&self.nodes)
            .into_iter()
            .filter(|each| each.kind == LoopKind::Vector && each.extent > 1)
        {
            let plain = |each: &&Loop| {
                each.extent > 1 && !matches!(each.kind, LoopKind::Vector | LoopKind::Unrolled)
            };
            if let Some(inner) = loops(&outer.body).into_iter().find(plain) {
                let reason =
                    format!("`{}` is not innermost: `{}` runs inside it", outer.name, inner.name);
                let refusal =
                    Refusal::new(reason, format!("reorder({}, {}) first", inner.name, outer.name));
                let step = self.program.steps(outer.owner).iter().find(|s| matches!(&s.action, Action::Vectorize { of } if outer.name.ends_with(of.as_str())));
                return Err(step.into_iter().fold(refusal, Refusal::at));
            }
        }
        Ok(Kernel { root, is_setup: false, time_loop: None, body: self.nodes })
    }

    /// A producer waits for the stages that read it, and a consumer for the consumers that it reads.
    fn place_guests(&mut self) -> Result<(), Refusal> {
        let consumers: Vec<_> =
            self.guests.iter().copied().filter(|&id| self.reads_host(id)).collect();
        let mut waiting = self.guests.to_vec();
        while !waiting.is_empty() {
            let reads = |a: TensorId, b| self.graph()[a].sources().contains(&b);
            let waits_for = |id: TensorId, other: TensorId| {
                self.hosts(id).contains(&other)
                    || match consumers.contains(&id) {
                        true => consumers.contains(&other) && reads(id, other),
                        false => reads(other, id),
                    }
            };
            let Some(ready) =
                waiting.iter().position(|&id| !waiting.iter().any(|&other| waits_for(id, other)))
            else {
                let stuck =
                    *waiting.iter().find(|id| consumers.contains(id)).unwrap_or(&waiting[0]);
                let (step, host, _) =
                    self.program.placements(stuck).next().expect("guests have a place");
                let name = &self.graph()[stuck].name;
                let reason = format!(
                    "the parts of `{name}` and `{host}` that are needed each depend on the other"
                );
                return Err(Refusal::new(
                    reason,
                    format!("compute `{host}` inside a loop of `{name}` instead"),
                )
                .at(step));
            };
            let id = waiting.remove(ready);
            let places: Vec<_> = self
                .program
                .placements(id)
                .map(|(step, host, at)| (step.clone(), host.to_owned(), at.to_owned()))
                .collect();
            for (step, host, at) in places {
                self.place(id, &host, &at, consumers.contains(&id))
                    .map_err(|refusal| refusal.at(&step))?;
            }
            self.annotate(id)?;
        }
        Ok(())
    }

    fn place(
        &mut self,
        id: TensorId,
        host: &str,
        at: &str,
        is_consumer: bool,
    ) -> Result<(), Refusal> {
        let host = self.graph().find(host).expect("hosts were looked up");
        for var in self.loops_named(host, at)? {
            self.check_holds_stages(var)?;
            if sites(&self.nodes).iter().any(|site| site.block.stage == id && site.is_inside(var)) {
                return Err(Refusal::new(
                    "the stage is already computed inside that loop",
                    "keep one `compute_at`",
                ));
            }
            if is_consumer {
                self.place_consumer(id, host, var)
            } else {
                self.place_producer(id, var)
            }?;
            check_size(&self.nodes)?;
        }
        Ok(())
    }

    fn hosts(&self, id: TensorId) -> Vec<TensorId> {
        self.program.placements(id).filter_map(|(_, host, _)| self.graph().find(host)).collect()
    }

    /// Whether a guest depends on its host, directly or through other guests.
    fn reads_host(&self, id: TensorId) -> bool {
        let mut dependent = self.hosts(id);
        for &guest in self.guests {
            if self.graph()[guest].sources().iter().any(|source| dependent.contains(source)) {
                dependent.push(guest);
            }
        }
        dependent.contains(&id)
    }

    /// Whether steps name the stage's loops, which must then be one for each axis to begin with.
    fn has_named_loops(&self, id: TensorId) -> bool {
        let names_loop = |step: &Step| {
            !matches!(
                step.action,
                Action::ComputeAt { .. }
                    | Action::StoreAt { .. }
                    | Action::Fold { .. }
                    | Action::Layout { .. }
                    | Action::Pad { .. }
                    | Action::TimeTile { .. }
                    | Action::StoreIn { .. }
                    | Action::Swizzle { .. }
                    | Action::Tma
                    | Action::Pipeline { .. }
                    | Action::Specialize
                    | Action::Persist { .. }
            )
        };
        self.program.steps(id).iter().any(names_loop)
            || self.guests.iter().any(|&guest| self.hosts(guest).contains(&id))
    }

    fn loops_named(&self, owner: TensorId, name: &str) -> Result<Vec<Var>, Refusal> {
        let own: Vec<_> =
            loops(&self.nodes).into_iter().filter(|each| each.owner == owner).collect();
        Ok(named(&own, name)?.iter().map(|each| each.var).collect())
    }

    fn sites_inside(&self, var: Var) -> Vec<Site<'_>> {
        sites(&self.nodes).into_iter().filter(|site| site.is_inside(var)).collect()
    }

    /// The loops from the outermost to the one over `var`.
    fn path_to(&self, var: Var) -> Vec<&Loop> {
        let mut path = self.sites_inside(var).swap_remove(0).loops;
        path.truncate(
            1 + path.iter().position(|each| each.var == var).expect("the site is inside it"),
        );
        path
    }

    fn outer_ranges(&self, var: Var) -> (Vec<Var>, Ranges) {
        let path = self.path_to(var);
        (
            path.iter().map(|each| each.var).collect(),
            path.iter().map(|each| (each.var, each.extent)).collect(),
        )
    }

    fn check_holds_stages(&self, var: Var) -> Result<(), Refusal> {
        let path = self.path_to(var);
        let Some(vector) =
            path.iter().position(|each| each.kind == LoopKind::Vector && each.extent > 1)
        else {
            return Ok(());
        };
        let help = match vector.checked_sub(1) {
            Some(outer) => format!("use `{}` or a loop outside it", path[outer].name),
            None => "split the loop, and vectorize only the inner part".to_owned(),
        };
        Err(Refusal::new(
            format!("`{}` is vectorized, so it can hold nothing else", path[vector].name),
            help,
        ))
    }

    /// Applies the steps that put something of a stage's own in its loops.
    fn annotate(&mut self, id: TensorId) -> Result<(), Refusal> {
        let steps = self.program.steps(id).to_vec();
        for step in &steps {
            if let Some(dot) =
                step.action.dot().filter(|dot| !dot.computes(self.graph(), &self.graph()[id]))
            {
                let ([a, b], name) = (dot.types(), dot.name());
                let reason = format!(
                    "it does not sum products of an `{a}` and an `{b}` that are known to fit `{name}`"
                );
                return Err(Refusal::new(reason, format!("put `narrow({name})` first")).at(step));
            }
            let (Action::Pack { at: Some(at), .. } | Action::Accumulate { at, .. }) = &step.action
            else {
                continue;
            };
            for var in self.loops_named(id, at).map_err(|refusal| refusal.at(step))? {
                self.annotate_loop(id, var, &step.action).map_err(|refusal| refusal.at(step))?;
            }
        }
        Ok(())
    }

    fn annotate_loop(&mut self, id: TensorId, var: Var, action: &Action) -> Result<(), Refusal> {
        self.check_holds_stages(var)?;
        match action {
            Action::Pack { tensor, name, .. } => {
                self.pack(id, self.source_inside(id, var, tensor)?, var, name.as_deref())?
            }
            Action::Accumulate { name, .. } => {
                let name = name.clone().unwrap_or_else(|| format!("{}_acc", self.graph()[id].name));
                loop_mut(&mut self.nodes, var).accumulator = Some(name);
            }

            _ => unreachable!("no other step annotates a loop"),
        }
        Ok(())
    }

    /// What `id` reads inside a loop under `name`: that tensor, or the copy that stands for it.
    fn source_inside(&self, id: TensorId, var: Var, name: &str) -> Result<TensorId, Refusal> {
        let inside = self.sites_inside(var);
        let block = inside
            .iter()
            .find(|site| site.block.stage == id)
            .expect("a loop holds its owner")
            .block;
        let mut known = self.graph()[id].loaded();
        known.extend(block.copies.iter().map(|copy| copy.1));
        Ok(block.copy_of(source_named(self.graph(), id, &known, name)?))
    }
}
