//! The loops over which a reduction can keep its running results apart from its tensor.

use raddle_ir::{Graph, Index, Var};

use crate::nest::{Block, Loop, LoopKind, Node, Site, sites};

/// The loops from a reduction loop down to its block, sorted by what they do.
pub struct RegisterTile<'a> {
    pub block: &'a Block,
    pub spatial: Vec<&'a Loop>,
    pub reducing: Vec<&'a Loop>,
}

impl<'a> RegisterTile<'a> {
    /// `None` unless one block alone uses the owner of `top`, inside no plain spatial loop.
    pub fn of(graph: &Graph, top: &'a Loop) -> Option<RegisterTile<'a>> {
        let id = top.owner;
        let mut users = sites(&top.body);
        users.retain(|site| site.block.stage == id || site.block.sources(graph).contains(&id));
        let [Site { loops, block }] = <[Site; 1]>::try_from(users).ok()?;
        let reduces = |each: &&Loop| {
            each.extent == 1 || block.reduction(graph).iter().any(|index| index.uses(each.var))
        };
        let (reducing, spatial): (_, Vec<_>) = [top].into_iter().chain(loops).partition(reduces);
        let is_unrolled = |each: &&Loop| matches!(each.kind, LoopKind::Unrolled | LoopKind::Vector);
        let is_tile = block.stage == id && spatial.iter().all(is_unrolled);
        is_tile.then_some(RegisterTile { block, spatial, reducing })
    }
}

/// The body of a loop up to the last block of its owner, and the rest.
pub fn writing_part(each: &Loop) -> (&[Node], &[Node]) {
    let writes = |node: &Node| {
        sites(std::slice::from_ref(node)).iter().any(|site| site.block.stage == each.owner)
    };
    each.body.split_at(each.body.iter().rposition(writes).map_or(0, |last| last + 1))
}

/// The guards of `writers` that depend on one of their reduction loops.
pub fn ongoing_guards<'a>(writers: &[Site<'a>]) -> Vec<&'a Index> {
    let loops = || writers.iter().flat_map(|site| &site.loops);
    let reduces = |var: Var| loops().any(|each| each.var == var && each.reduces);
    let guards = writers.iter().flat_map(|site| &site.block.guards);
    guards.map(|guard| &guard.0).filter(|guard| guard.any_var(reduces)).collect()
}
