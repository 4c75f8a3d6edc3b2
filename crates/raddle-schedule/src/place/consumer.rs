//! `compute_at` for a stage that reads what the loop's blocks compute.

use raddle_ir::index::Facts;
use raddle_ir::{Condition, Graph, Index, Interval, TensorId, Var};
use rustc_hash::FxHashMap;

use super::{Builder, with_steps};
use crate::loops::{Span, Tree};
use crate::nest::{
    Access, Block, Loop, LoopKind, Node, Site, for_each_block, for_each_loop, loop_mut, sites,
};
use crate::region::union;
use crate::verify::Instance;
use crate::{Refusal, invert};

/// How a consumer follows the stage whose results it takes, its anchor.
struct Follower {
    id: TensorId,
    anchor: TensorId,
    /// The anchor's element that it reads, over its own axes.
    subscripts: Vec<Index>,
    /// Its axes as functions of the anchor's, where those settle them.
    axes: Vec<Option<Index>>,
    /// Whether it can walk the elements in the anchor's own order.
    is_mirror: bool,
}

impl Builder<'_> {
    pub(super) fn place_consumer(
        &mut self,
        id: TensorId,
        host: TensorId,
        at: Var,
    ) -> Result<(), Refusal> {
        let follower = self.follower(id, host, at)?;
        self.check_finished(follower.anchor, at)?;
        let has_own_order = self.has_named_loops(id) || self.graph()[id].recurrence().is_some();
        let nodes = match has_own_order || !follower.is_mirror || self.is_bulk_copy(id) {
            true => self.own_loops(&follower, at)?,
            false => self.inherited_loops(&follower, at),
        };
        loop_mut(&mut self.nodes, at).body.extend(nodes);
        Ok(())
    }

    fn follower(&self, id: TensorId, host: TensorId, at: Var) -> Result<Follower, Refusal> {
        let (graph, inside) = (self.graph(), self.sites_inside(at));
        let (tensor, name) = (&graph[id], &graph[id].name);
        let loads = tensor.stage().expect("guests are stages").body.loads();
        let candidates = loads.iter().filter(|load| {
            load.tensor != id && inside.iter().any(|site| site.block.stage == load.tensor)
        });
        let Some(load) =
            candidates.max_by_key(|load| (load.tensor == host, graph[load.tensor].elements()))
        else {
            let reason = format!("`{name}` reads nothing that is computed inside that loop");
            return Err(Refusal::new(
                reason,
                "place the stages between them in the same loop, or inline them",
            ));
        };
        let Some(subscripts) = load.affine() else {
            let reason = format!(
                "`{name}` reads `{}` at positions that depend on data",
                graph[load.tensor].name
            );
            return Err(Refusal::new(reason, "leave it in a kernel of its own"));
        };
        let unknowns: Vec<_> = (0..tensor.all_axes().count()).map(Var::axis).collect();
        let mut values =
            invert(&subscripts, &Index::axes(subscripts.len()), &unknowns, &tensor.ranges());
        // Where several points read one element, as in a sliding window, the element settles no axis.
        let (facts, solved) = (Facts::new(tensor.ranges()), values.len());
        values.retain(|&var, value| {
            Condition::equal(value.at(&subscripts), var).iter().all(|same| facts.proves(same))
        });
        let is_mirror = values.len() == solved;
        let axes = unknowns.iter().map(|var| values.remove(var)).collect();
        Ok(Follower { id, anchor: load.tensor, subscripts, axes, is_mirror })
    }

    /// Refuses a loop in which the anchor's reduction has further to go.
    fn check_finished(&self, anchor: TensorId, at: Var) -> Result<(), Refusal> {
        let (graph, path) = (self.graph(), self.path_to(at));
        let all = sites(&self.nodes);
        let writers: Vec<_> = all.iter().filter(|site| site.block.stage == anchor).collect();
        let reaches_end = |site: &&Site| {
            let axes = graph[anchor].all_axes().skip(graph[anchor].rank());
            site.block
                .reduction(graph)
                .iter()
                .zip(axes)
                .all(|(binding, axis)| binding.bounds(&site.ranges()).max >= axis.size() - 1)
        };
        let is_unfinished = |each: &&Loop| {
            let repeats = each.extent > 1
                && writers
                    .iter()
                    .any(|site| site.block.reduction(graph).iter().any(|r| r.uses(each.var)));
            repeats || !writers.iter().filter(|site| site.is_inside(each.var)).any(reaches_end)
        };
        let Some(open) = path.iter().position(is_unfinished) else { return Ok(()) };
        let reason = format!(
            "inside `{}` the results of `{}` are not finished",
            path[open].name, graph[anchor].name
        );
        let help = match open.checked_sub(1) {
            Some(outer) => format!("the last legal loop is `{}`", path[outer].name),
            None => format!(
                "move a spatial loop outside `{}`, or cut off its last iteration and use that segment",
                path[open].name
            ),
        };
        Err(Refusal::new(reason, help))
    }

    /// A copy of the anchor's spatial loops, so that the consumer walks the tile as the anchor does.
    fn inherited_loops(&mut self, follower: &Follower, at: Var) -> Vec<Node> {
        let graph = &self.program.graph;
        let path = self.path_to(at);
        let mut nodes = spatial_skeleton(graph, &path[path.len() - 1].body, follower.anchor);
        let tensor = &graph[follower.id];
        let (mut bindings, mut extra) = (Vec::new(), Vec::new());
        for (position, (axis, value)) in tensor.all_axes().zip(&follower.axes).enumerate() {
            bindings.push(value.clone().unwrap_or_else(|| {
                let var = self.vars.fresh();
                extra.push(Loop::serial(
                    var,
                    axis.size(),
                    axis.name.clone(),
                    follower.id,
                    position >= tensor.rank(),
                ));
                var.into()
            }));
        }
        let guards = follower.guards(graph, &bindings, &extra);
        let reducing: Vec<_> = crate::nest::loops(&self.nodes)
            .iter()
            .filter(|each| each.reduces && each.owner == follower.anchor)
            .map(|each| each.var)
            .collect();
        for_each_block(&mut nodes, &mut |block| {
            let point = block.spatial(graph).to_vec();
            block.guards.retain(|guard| !guard.0.any_var(|var| reducing.contains(&var)));
            block.guards.extend(guards.iter().map(|guard| guard.map(|index| index.at(&point))));
            block.bindings = bindings.iter().map(|binding| binding.at(&point)).collect();
            (block.stage, block.copies) = (follower.id, Vec::new());
        });
        let reduced: Vec<Var> = sites(&nodes)
            .iter()
            .flat_map(|site| site.block.reduction(graph))
            .flat_map(Index::vars)
            .collect();
        let mut renamed = FxHashMap::default();
        for_each_loop(&mut nodes, &mut |each| {
            (each.owner, each.reduces) = (follower.id, reduced.contains(&each.var));
            if each.reduces && each.kind == LoopKind::Parallel {
                each.kind = LoopKind::Serial;
            }
            let fresh = self.vars.fresh();
            renamed.insert(std::mem::replace(&mut each.var, fresh), Index::from(fresh));
        });
        for_each_block(&mut nodes, &mut |block| {
            block.substitute(&|var| renamed.get(&var).cloned())
        });
        extra.into_iter().rfold(nodes, |body, each| each.around(body))
    }

    /// One loop for each of the consumer's axes, over the box that the anchor fills.
    fn own_loops(&mut self, follower: &Follower, at: Var) -> Result<Vec<Node>, Refusal> {
        let (outer, mut ranges) = self.outer_ranges(at);
        let (graph, tensor) = (&self.program.graph, &self.program.graph[follower.id]);
        let is_writer = |site: &Site| site.is_inside(at) && site.block.stage == follower.anchor;
        let writers: Vec<_> = sites(&self.nodes).into_iter().filter(is_writer).collect();
        let writes: Vec<Access> = writers.iter().map(|site| site.write(graph)).collect();
        let span = |(axis, value): (&raddle_ir::Axis, &Option<Index>)| match value {
            Some(value) => union(value, axis.size(), &writes, &outer),
            None => Span::whole(axis.size()),
        };
        let spans: Vec<_> = tensor.all_axes().zip(&follower.axes).map(span).collect();
        let mut tree = Tree::new(follower.id, tensor, &spans, &ranges, &mut self.vars);

        // The box may hold more than this iteration computes.
        let own = sites(&tree.nodes).remove(0);
        own.loops.iter().for_each(|each| ranges.set(each.var, Interval::below(each.extent)));
        let mut facts = Facts::new(ranges).assuming(&own.block.guards);
        let element: Vec<_> =
            follower.subscripts.iter().map(|index| index.at(&own.block.bindings)).collect();
        let per_writer: Vec<_> = writers
            .iter()
            .map(|site| Instance::of_element(graph, site, &element, outer.len()).conditions)
            .collect();
        let is_common = |condition: &&Condition| {
            per_writer.iter().all(|conditions| conditions.contains(condition))
        };
        let mut footprint = Vec::new();
        for condition in per_writer[0].iter().filter(is_common) {
            if !facts.proves(condition) {
                facts.assume(condition);
                footprint.push(condition.simplified(&facts.ranges));
            }
        }
        for_each_block(&mut tree.nodes, &mut |block| {
            block.guards.extend(footprint.iter().cloned())
        });
        with_steps(tree, self.program.steps(follower.id))
    }
}

impl Follower {
    /// Conditions, over the anchor's axes, for the consumer to have a point that reads there.
    fn guards(&self, graph: &Graph, bindings: &[Index], extra: &[Loop]) -> Vec<Condition> {
        let mut ranges = raddle_ir::Ranges::of_axes(graph[self.anchor].shape());
        extra.iter().for_each(|each| ranges.set(each.var, Interval::below(each.extent)));
        let inside = bindings
            .iter()
            .zip(graph[self.id].all_axes())
            .flat_map(|(value, axis)| axis.holds(value));
        let same = self
            .subscripts
            .iter()
            .enumerate()
            .flat_map(|(axis, index)| Condition::equal(index.at(bindings), Index::axis(axis)));
        let anchor_axes = graph[self.anchor].axes.iter().enumerate();
        let computed: Vec<_> =
            anchor_axes.flat_map(|(n, axis)| axis.holds(&Index::axis(n))).collect();
        let facts = Facts::new(ranges).assuming(&computed);
        inside
            .chain(same)
            .filter(|each| !facts.proves(each))
            .map(|each| each.simplified(&facts.ranges))
            .collect()
    }
}

/// The blocks of `stage` and the spatial loops around them, so that each element comes once.
pub fn spatial_skeleton(graph: &Graph, nodes: &[Node], stage: TensorId) -> Vec<Node> {
    fn keeping(nodes: &[Node], stage: TensorId, keeps: &impl Fn(&Block) -> bool) -> Vec<Node> {
        let kept = |node: &Node| match node {
            Node::Block(block) => Vec::from_iter(keeps(block).then(|| node.clone())),
            Node::Loop(each) => match keeping(&each.body, stage, keeps) {
                body if body.is_empty() || (each.reduces && each.owner == stage) => body,
                body => each.header().around(body),
            },
        };
        nodes.iter().flat_map(kept).collect()
    }
    // Later segments of a cut reduction cover the same elements as the first.
    let start = |block: &Block| {
        Vec::from_iter(block.reduction(graph).iter().map(|binding| binding.evaluate(&|_| 0)))
    };
    let first =
        sites(nodes).iter().find(|site| site.block.stage == stage).map(|site| start(site.block));
    keeping(nodes, stage, &|block| block.stage == stage && Some(start(block)) == first)
}
