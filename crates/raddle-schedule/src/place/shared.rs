//! Stages in a GPU's shared memory: their default loops, and `pipeline`.

use raddle_ir::{Index, Tensor, TensorId, Var};
use rustc_hash::FxHashMap;

use super::Builder;
use crate::gpu::{GpuIndex, Space, space_in};
use crate::limits::MAX_BUFFERS;
use crate::loops::{Span, named};
use crate::nest::{Block, Dimension, Loop, LoopKind, Node, Storage, loop_mut, loops, sites};
use crate::verify::{Known, is_one_to_one};
use crate::{Action, Refusal, Step, invert};

impl Builder<'_> {
    pub(super) fn is_shared(&self, id: TensorId) -> bool {
        space_in(self.program.steps(id)) == Some(Space::Shared)
    }

    pub(super) fn is_bulk_copy(&self, id: TensorId) -> bool {
        self.program.steps(id).iter().any(|step| step.action == Action::Tma)
    }

    /// Steps that deal out a box, in the order of its axes, to the threads that `at` has to spare.
    pub(super) fn cooperative_order(
        &self,
        tensor: &Tensor,
        spans: &[Span],
        at: Var,
    ) -> Vec<Action> {
        let Some(last) = spans.last() else { return Vec::new() };
        let (all, outer) = (loops(&self.nodes), self.path_to(at));
        let name = |suffix: &str| {
            let mut name = suffix.to_owned();
            while tensor.all_axes().any(|axis| axis.name == name) {
                name.push('_');
            }
            name
        };
        let rest = name("rest");
        let axes = tensor.axes.iter().map(|axis| axis.name.clone()).collect();
        let mut actions = vec![Action::Fuse { loops: axes, name: Some(rest.clone()) }];
        let mut split_off = |factor: i64, inner: &str, mark: &dyn Fn(String) -> Action| {
            let names = Some((rest.clone(), name(inner)));
            actions.extend([Action::Split { of: rest.clone(), factor, names }, mark(name(inner))]);
        };
        let lanes = 16 / tensor.dtype.bytes() as i64;
        if last.count % lanes == 0 && !tensor.is_reduction() {
            split_off(lanes, "lane", &|of| Action::Vectorize { of });
        }
        for (dimension, letter) in ["x", "y", "z"].into_iter().enumerate() {
            let index = GpuIndex::Thread(dimension);
            let is_bound = |each: &&&Loop| each.binding == Some(index) && each.extent > 1;
            let threads = all.iter().filter(is_bound).map(|each| each.extent).max();
            if let Some(threads) = threads.filter(|_| !outer.iter().any(|each| is_bound(&each))) {
                split_off(threads, letter, &|of| Action::Bind { of, index });
            }
        }
        actions
    }

    pub(super) fn place_shared_copy(
        &mut self,
        reader: TensorId,
        copy: TensorId,
        at: Var,
    ) -> Result<(), Refusal> {
        let is_layout = |step: &Step| matches!(step.action, Action::Layout { .. });
        let follows_reader = self.is_bulk_copy(copy)
            && !self.has_named_loops(copy)
            && !self.program.steps(copy).iter().any(is_layout);
        let Some((nodes, layout)) =
            follows_reader.then(|| self.mirrored_copy(reader, copy, at)).flatten()
        else {
            return self.place_producer(copy, at);
        };
        self.program.packed.insert(copy, layout);
        self.insert_before_readers(copy, at, nodes);
        Ok(())
    }

    /// A copy with the loops of its reader inside `at`, and a layout with a dimension for each loop.
    /// Unlike a box, it has no element that is not read. `None` unless each is read at one place.
    fn mirrored_copy(
        &mut self,
        reader: TensorId,
        copy: TensorId,
        at: Var,
    ) -> Option<(Vec<Node>, Storage)> {
        let (graph, depth) = (&self.program.graph, self.path_to(at).len());
        let mut readers = sites(&self.nodes);
        readers.retain(|site| site.block.stage == reader && site.is_inside(at));
        let [site] = &readers[..] else { return None };
        let [read] = &site.reads(graph, copy)[..] else { return None };
        let subscripts: Vec<_> =
            read.subscripts.iter().map(|index| index.simplified(&read.ranges)).collect();
        let is_used = |each: &&Loop| subscripts.iter().any(|index| index.uses(each.var));
        let used: Vec<_> = site.loops.iter().copied().filter(is_used).collect();
        let vars: Vec<_> = used.iter().map(|each| each.var).collect();
        let values = invert(&subscripts, &Index::axes(subscripts.len()), &vars, &read.ranges);
        let dimension = |each: &&Loop| {
            let coordinate = values.get(&each.var)?.clone();
            let extent = (coordinate.bounds(&graph[copy].ranges()).max + 1).max(each.extent);
            Some(Dimension::whole(coordinate, extent))
        };
        let layout = Storage { dimensions: used.iter().map(dimension).collect::<Option<_>>()? };
        let known = Known::new(&read.ranges, &read.conditions);
        let is_inverse =
            vars.iter().all(|var| known.proves_equal(values[var].at(&subscripts), *var));
        if !is_inverse || !is_one_to_one(&layout, &graph[copy].shape()) {
            return None;
        }

        let is_kept = |var| vars.contains(&var) || site.loops[..depth].iter().any(|l| l.var == var);
        let guards = read.conditions.iter().map(|guard| guard.simplified(&read.ranges));
        let guards = guards.filter(|guard| !guard.0.any_var(|var| !is_kept(var))).collect();
        let mut block = Block { stage: copy, bindings: subscripts.clone(), guards, copies: vec![] };
        let (mut inner, mut renamed) = (Vec::new(), FxHashMap::default());
        for each in site.loops[depth..].iter().copied().filter(is_used) {
            let var = self.vars.fresh();
            renamed.insert(each.var, Index::from(var));
            inner.push(Loop::serial(var, each.extent, each.name.clone(), copy, false));
        }
        block.substitute(&|var| renamed.get(&var).cloned());
        let nodes = inner.into_iter().rfold(vec![Node::Block(block)], |body, l| l.around(body));
        Some((nodes, layout))
    }

    /// The step may belong to the loop's owner, or to a stage that is placed in the loop.
    pub(super) fn add_pipelines(&mut self) -> Result<(), Refusal> {
        let mut marks = Vec::new();
        for site in sites(&self.nodes) {
            for step in self.program.steps(site.block.stage) {
                let Action::Pipeline { at, buffers } = &step.action else { continue };
                let (mut candidates, stage) = (site.loops.clone(), site.block.stage);
                candidates.extend(loops(&self.nodes).into_iter().filter(|l| l.owner == stage));
                let found = named(&candidates, at).map_err(|refusal| refusal.at(step))?;
                let chosen = found[found.len() - 1];
                check_pipeline(chosen, *buffers).map_err(|refusal| refusal.at(step))?;
                marks.push((chosen.var, *buffers));
            }
        }
        for (var, buffers) in marks {
            loop_mut(&mut self.nodes, var).buffers = buffers;
        }
        Ok(())
    }
}

fn check_pipeline(each: &Loop, buffers: i64) -> Result<(), Refusal> {
    if !(1..=MAX_BUFFERS).contains(&buffers) {
        let help = format!("use 1 to {MAX_BUFFERS}");
        return Err(Refusal::new(format!("it asks for {buffers} buffers"), help));
    }
    if each.extent > 1 && (each.binding.is_some() || each.kind == LoopKind::Parallel) {
        let reason = format!("the iterations of `{}` do not follow each other", each.name);
        return Err(Refusal::new(reason, "name a loop that is neither bound nor parallel"));
    }
    Ok(())
}
