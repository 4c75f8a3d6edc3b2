//! What each kernel needs and leaves, and an order in which they can run.

use std::collections::BTreeSet;

use raddle_ir::{Definition, Graph, TensorId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Refusal;
use crate::nest::{Kernel, sites};
use crate::place::Program;

#[derive(Default)]
pub struct Uses {
    pub written: Vec<TensorId>,
    /// What it takes from elsewhere.
    pub taken: Vec<TensorId>,
    /// The tensors whose memory it uses for others.
    pub overwritten: Vec<TensorId>,
    /// What its time loop leaves.
    pub lasts: Vec<TensorId>,
}

impl Uses {
    pub fn of(graph: &Graph, kernel: &Kernel) -> Uses {
        let blocks = sites(&kernel.body).into_iter().map(|site| site.block);
        let mut uses =
            Uses::of_stages(graph, blocks.map(|block| (block.stage, block.sources(graph))));
        if let Some(each) = &kernel.time_loop {
            let is_inside = |id: TensorId| {
                id == each.counter || each.states.iter().any(|state| state.current == id)
            };
            uses.taken.retain(|&id| !is_inside(id));
            uses.overwritten = each.firsts().collect();
            uses.taken.extend(each.firsts().chain(each.count));
            uses.lasts = each.lasts().collect();
        }
        uses
    }

    /// Of these stages, each with the tensors that it reads.
    pub(crate) fn of_stages(
        graph: &Graph,
        stages: impl IntoIterator<Item = (TensorId, Vec<TensorId>)>,
    ) -> Uses {
        let (mut uses, mut written, mut taken) =
            (Uses::default(), FxHashSet::default(), FxHashSet::default());
        for (id, sources) in stages {
            let base = graph[id].takes();
            if written.insert(id) {
                uses.written.push(id);
                uses.overwritten.extend(base);
            }
            let needed = sources.into_iter().chain(base).chain(graph[id].awaits);
            uses.taken.extend(needed.filter(|&source| taken.insert(source)));
        }
        uses.taken.retain(|id| !written.contains(id));
        uses
    }
}

/// The positions of `uses`, each after those whose results it takes and before those that overwrite
/// what it takes. Those that wait for each other are left out.
pub fn sorted(uses: &[Uses]) -> Vec<usize> {
    let by_tensor = |ids: fn(&Uses) -> Vec<TensorId>| -> FxHashMap<_, _> {
        let own = |(n, uses)| ids(uses).into_iter().map(move |id| (id, n));
        uses.iter().enumerate().flat_map(own).collect()
    };
    let writer = by_tensor(|uses| [&uses.written[..], &uses.lasts].concat());
    let overwriter = by_tensor(|uses| uses.overwritten.clone());
    let (mut followers, mut waits) = (vec![Vec::new(); uses.len()], vec![0; uses.len()]);
    for (n, id) in
        uses.iter().enumerate().flat_map(|(n, own)| own.taken.iter().map(move |id| (n, id)))
    {
        let after = writer.get(id).map(|&earlier| (earlier, n));
        let before = overwriter.get(id).map(|&later| (n, later));
        for (earlier, later) in after.into_iter().chain(before).filter(|pair| pair.0 != pair.1) {
            followers[earlier].push(later);
            waits[later] += 1;
        }
    }
    let mut ready: BTreeSet<_> = (0..uses.len()).filter(|&n| waits[n] == 0).collect();
    let mut order = Vec::new();
    while let Some(n) = ready.pop_first() {
        order.push(n);
        for &follower in &followers[n] {
            waits[follower] -= 1;
            ready.extend((waits[follower] == 0).then_some(follower));
        }
    }
    order
}

/// Sorts the kernels, and marks the setup.
pub fn in_running_order(program: &Program, kernels: Vec<Kernel>) -> Result<Vec<Kernel>, Refusal> {
    let graph = &program.graph;
    let uses: Vec<_> = kernels.iter().map(|kernel| Uses::of(graph, kernel)).collect();
    let mut kernels: Vec<_> = kernels.into_iter().map(Some).collect();
    let (mut varying, mut order) = (FxHashSet::default(), Vec::new());
    for n in sorted(&uses) {
        let Uses { written, taken, .. } = &uses[n];
        let is_given = |id: TensorId| {
            matches!(graph[id].definition, Definition::Input | Definition::Looped { .. })
        };
        let varies = taken.iter().any(|&id| is_given(id) || varying.contains(&id))
            || written.iter().any(|&id| {
                graph[id].is_dynamic() || graph.is_size(id) || graph.successor(id).is_some()
            });
        varying.extend(written.iter().copied().filter(|_| varies));
        order.extend(kernels[n].take().map(|kernel| Kernel { is_setup: !varies, ..kernel }));
    }
    if order.len() == uses.len() {
        return Ok(order);
    }
    let mut stuck =
        (0..uses.len()).filter(|&n| kernels[n].is_some()).flat_map(|n| &uses[n].written);
    let refusal = Refusal::new(
        "its kernel would need the result of another kernel, which in turn needs one of its own",
        "place the stages between them in the same loop, or inline them",
    );
    let placement = stuck.find_map(|&id| program.placements(id).last());
    Err(placement.into_iter().fold(refusal, |refusal, (step, ..)| refusal.at(step)))
}
