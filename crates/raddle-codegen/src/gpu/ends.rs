//! Where the sizes of a run end a kernel's loops.

use raddle_ir::index::Atom;
use raddle_ir::{Condition, Index, Ranges, Var};
use raddle_schedule::gpu::GpuIndex;
use raddle_schedule::nest::{Loop, LoopKind, Node, Site, loops, sites};
use rustc_hash::FxHashMap;

/// Each is a function of the sizes alone, so all threads agree on it.
pub type Ends = FxHashMap<Var, Index>;

pub fn of(nodes: &[Node], ranges: &Ranges) -> Ends {
    let may_end = |each: &&Loop| {
        matches!(each.kind, LoopKind::Serial | LoopKind::Parallel)
            && !matches!(each.binding, Some(GpuIndex::Thread(_)))
            && each.extent > 1
    };
    loops(nodes)
        .into_iter()
        .filter(may_end)
        .filter_map(|l| Some((l.var, end(l, ranges)?)))
        .collect()
}

/// An iteration that stores nothing but its own locals is of no use.
fn end(each: &Loop, ranges: &Ranges) -> Option<Index> {
    let holders = [loops(&each.body), vec![each]].concat();
    let is_local = |id| holders.iter().flat_map(|own| &own.locals).any(|local| local.0 == id);
    let ends = |site: &Site| {
        let dynamic = site.block.guards.iter().filter(|guard| guard.0.is_dynamic());
        let end = |guard: &Condition| {
            let relaxed = guard.simplified(ranges).relaxed(ranges, |var| var != each.var);
            Some(first_failure(relaxed.0, each.var, ranges)?.simplified(ranges))
        };
        Vec::from_iter(dynamic.filter_map(end).filter(|end| end.bounds(ranges).max <= each.extent))
    };
    let all = sites(&each.body);
    let mut lasting = all.iter().filter(|site| !is_local(site.block.stage)).map(ends);
    let first = lasting.next()?;
    first.into_iter().find(|end| lasting.clone().all(|others| others.contains(end)))
}

/// A value of `var` from which on `margin` is negative. In a fused loop, that is for its first digit.
fn first_failure(margin: Index, var: Var, ranges: &Ranges) -> Option<Index> {
    let (moving, steady) = margin.partition(|own| own == var);
    let (digits, leading): (Vec<_>, Vec<_>) =
        moving.terms().iter().cloned().partition(|own| matches!(own.0, Atom::Mod(..)));
    let &[(ref atom, stride @ ..0)] = &leading[..] else { return None };
    let most = (steady + Index::from_terms(digits, 0).bounds(ranges).max) / -stride;
    match atom {
        Atom::Var(_) => Some(most + 1),
        Atom::Div(inner, divisor) => {
            first_failure((most + 1) * *divisor - 1 - Index::clone(inner), var, ranges)
        }
        _ => None,
    }
}
