//! The steps that rearrange one stage's own loops, before any other stage is placed in them.

mod bind;
mod cut;
mod fuse;
mod mark;
mod reorder;
mod split;

use raddle_ir::{Index, Ranges, Tensor, TensorId, Var};

use crate::limits::{MAX_BINDING_SIZE, MAX_BLOCKS, MAX_DEPTH};
use crate::nest::{Block, Loop, LoopKind, Node, Vars, loops, sites};
use crate::{Action, Refusal, Step, did_you_mean};

/// The values that an axis takes: `count` of them from `origin`, a function of outer loops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub origin: Index,
    pub count: i64,
}

impl Span {
    pub fn whole(count: i64) -> Span {
        Span { origin: Index::default(), count }
    }
}

pub struct Tree<'a> {
    pub nodes: Vec<Node>,
    vars: &'a mut Vars,
    /// Partial unrolls, which wait until the loops have their final order.
    unroll_factors: Vec<(String, i64)>,
}

impl<'a> Tree<'a> {
    /// One loop for each axis, over its span or, past the end of `spans`, over all of it. Those of
    /// a recurrence are in its order.
    pub fn new(
        id: TensorId,
        tensor: &Tensor,
        spans: &[Span],
        outer: &Ranges,
        vars: &'a mut Vars,
    ) -> Tree<'a> {
        let mut block =
            Block { stage: id, bindings: Vec::new(), guards: Vec::new(), copies: Vec::new() };
        let (mut headers, mut ranges) = (Vec::new(), outer.clone());
        let order = tensor.recurrence().map_or(&[][..], |own| &own.order);
        for ((position, axis), (first, count)) in tensor.all_axes().enumerate().zip(tensor.domain())
        {
            let whole = Span { origin: first.into(), count: count.get() };
            let span = spans.get(position).cloned().unwrap_or(whole);
            let var = vars.fresh();
            ranges.set(var, raddle_ir::Interval::below(span.count));
            let descends = order.contains(&(position, true));
            block.bindings.push(if descends {
                span.origin + (span.count - 1) - var
            } else {
                span.origin + var
            });
            headers.push(Loop::serial(
                var,
                span.count,
                axis.name.clone(),
                id,
                position >= tensor.rank(),
            ));
        }
        if !order.is_empty() {
            headers = order.iter().map(|own| headers[own.0].clone()).collect();
        }
        block.guards = tensor.evaluates(&block.bindings);
        block.guards.retain(|inside| inside.decide(&ranges) != Some(true));
        let nodes =
            headers.into_iter().rfold(vec![Node::Block(block)], |body, each| each.around(body));
        Tree { nodes, vars, unroll_factors: Vec::new() }
    }

    pub fn apply(&mut self, step: &Step) -> Result<(), Refusal> {
        self.act(&step.action).map_err(|refusal| refusal.at(step))
    }

    pub fn act(&mut self, action: &Action) -> Result<(), Refusal> {
        if action.shapes_loops()
            && !matches!(action, Action::Bind { .. } | Action::Unroll { .. })
            && loops(&self.nodes).iter().any(|each| each.is_instruction)
        {
            return Err(Refusal::new(
                "the stage is already tensorized",
                "move this step before `tensorize`",
            ));
        }
        match action {
            Action::Split { of, factor, names } => self.split(of, *factor, names.as_ref()),
            Action::Fuse { loops, name } => self.fuse(loops, name.as_deref()),
            Action::Reorder { loops } => self.reorder(loops),
            Action::Cut { of, at, names } => self.cut(of, *at, names.as_ref()),
            Action::Vectorize { of } => self.mark(of, LoopKind::Vector),
            Action::Parallel { of } => self.mark(of, LoopKind::Parallel),
            Action::Unroll { of, factor } => self.unroll(of, *factor),
            Action::Bind { of, index } => self.bind(of, *index),
            Action::Tensorize { of, .. } if let Some(dot) = action.dot() => self.take_as(of, dot),
            Action::Tensorize { of, instruction } => self.tensorize(of, instruction),
            _ => Ok(()),
        }?;
        check_size(&self.nodes)
    }

    pub fn finish(mut self) -> Result<Vec<Node>, Refusal> {
        self.unroll_by_factors()?;
        Ok(self.nodes)
    }

    /// The header of the loop called `name`.
    pub fn find(&self, name: &str) -> Result<Loop, Refusal> {
        named(&loops(&self.nodes), name).map(|found| found[0].header())
    }

    /// A loop that a step is about to replace, which would lose its mark.
    fn find_unmarked(&self, name: &str) -> Result<Loop, Refusal> {
        let found = self.find(name)?;
        if found.kind != LoopKind::Serial
            || found.binding.is_some()
            || self.unroll_factors.iter().any(|(each, _)| each == name)
        {
            let reason = format!("`{name}` is already vectorized, unrolled, parallel or bound");
            return Err(Refusal::new(
                reason,
                "split and fuse loops first, and mark them afterwards",
            ));
        }
        Ok(found)
    }

    /// `names` for loops that take the place of `replaced`, in the segment of the first of those.
    fn new_names<const N: usize>(
        &self,
        replaced: &[&str],
        names: [&str; N],
    ) -> Result<[String; N], Refusal> {
        let prefix = segment_prefix(replaced[0]);
        let names =
            names.map(
                |name| if name.contains('.') { name.to_owned() } else { format!("{prefix}{name}") },
            );
        let all = loops(&self.nodes);
        for (position, name) in names.iter().enumerate() {
            let taken =
                all.iter().any(|each| each.name == *name) && !replaced.contains(&name.as_str());
            if taken || names[..position].contains(name) {
                let reason = format!("there is already a loop called `{name}`");
                return Err(Refusal::new(reason, "give the new loops other names after `->`"));
            }
        }
        Ok(names)
    }

    /// The loops from `top` inwards, as far as each holds only the next.
    fn chain(&self, top: Var) -> Vec<&Loop> {
        let top = loops(&self.nodes).into_iter().find(|each| each.var == top);
        let only_child = |outer: &&'_ Loop| matches!(outer.body[..], [Node::Loop(_)]);
        std::iter::successors(top, |outer| match &outer.body[0] {
            Node::Loop(inner) if only_child(outer) => Some(inner),
            _ => None,
        })
        .collect()
    }
}

/// Those of `candidates` that are called `name`: one, or one for each placement of their stage.
pub fn named<'a>(candidates: &[&'a Loop], name: &str) -> Result<Vec<&'a Loop>, Refusal> {
    let found: Vec<_> = candidates.iter().copied().filter(|each| each.name == name).collect();
    if found.is_empty() {
        let hint = did_you_mean(name, candidates.iter().map(|each| each.name.as_str()));
        return Err(Refusal::new(format!("there is no loop called `{name}`"), hint));
    }
    Ok(found)
}

/// The `first.` of `first.k`.
fn segment_prefix(name: &str) -> &str {
    &name[..name.rfind('.').map_or(0, |dot| dot + 1)]
}

fn unprefixed(name: &str) -> &str {
    &name[segment_prefix(name).len()..]
}

pub fn check_size(nodes: &[Node]) -> Result<(), Refusal> {
    let sites = sites(nodes);
    let mut bindings = sites.iter().flat_map(|site| &site.block.bindings);
    let reason = if sites.len() > MAX_BLOCKS {
        format!("the kernel would have more than {MAX_BLOCKS} segments and stages")
    } else if sites.iter().any(|site| site.loops.len() > MAX_DEPTH) {
        format!("loops would nest more than {MAX_DEPTH} deep")
    } else if bindings.any(|binding| binding.size() > MAX_BINDING_SIZE) {
        format!("an index would have more than {MAX_BINDING_SIZE} terms")
    } else {
        return Ok(());
    };
    Err(Refusal::new(reason, "use fewer splits, fuses, cuts and fused stages"))
}
