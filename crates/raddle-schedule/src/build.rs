//! From a graph and a schedule to a nest.

use raddle_ir::{Graph, TensorId};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::gpu::{GpuSteps, Space, space_in};
use crate::nest::{Kernel, Nest, Node, Site, for_each_block, sites};
use crate::order::{Uses, in_running_order};
use crate::place::Program;
use crate::time_loop;
use crate::verify::{Fault, FaultKind, verify};
use crate::{Action, Refusal, Rewriter, Schedule, Step};

/// A producer that is computed this many times over earns a warning.
const WASTEFUL_REPEATS: f64 = 8.0;

/// The nest that `schedule` makes, once the verifier has accepted it.
pub fn apply(graph: &Graph, schedule: &Schedule) -> Result<Nest, Refusal> {
    let nest = build(graph, schedule)?;
    verify(&nest).map_err(|fault| blame(&nest, schedule, fault))?;
    Ok(nest)
}

/// The nest that `schedule` makes, not yet verified.
pub fn build(graph: &Graph, schedule: &Schedule) -> Result<Nest, Refusal> {
    let mut rewriter = Rewriter::new(graph);
    schedule.steps.iter().try_for_each(|step| rewriter.push(step))?;
    rewriter.place_partials();
    let families = families(&rewriter)?;
    let (graph, steps) = rewriter.parts();
    let constant = graph.constant_tensors();
    let mut program = Program {
        graph,
        steps,
        constant,
        packed: FxHashMap::default(),
        shared_packs: FxHashMap::default(),
        folds: FxHashMap::default(),
        packing: Vec::new(),
        rounded_up: rewriter.rounded_up.clone(),
    };
    let mut kernels = time_loop::kernels(&mut program, &families)?;
    kernels.iter_mut().for_each(|kernel| look_up_in_packs(&program, kernel));
    let is_packed = |step: &Step| {
        program.graph.find(&step.stage).is_some_and(|id| program.packed.contains_key(&id))
    };
    for step in
        schedule.steps.iter().filter(|step| !step.action.rewrites_graph() && !is_packed(step))
    {
        rewriter.live_stage(&step.stage).map_err(|refusal| refusal.at(step))?;
    }

    let mut kernels = in_running_order(&program, kernels)?;
    let roots: FxHashSet<_> = families.iter().map(|family| family.0).collect();
    let uses: Vec<_> = kernels.iter().map(|kernel| Uses::of(&program.graph, kernel)).collect();
    let shared: FxHashSet<_> = uses.iter().flat_map(|uses| &uses.taken).collect();
    let rare = Vec::from_iter(rewriter.winograds().iter().flat_map(|step| step.direct).flatten());
    let store = |(kernel, uses): (&mut Kernel, &Uses)| {
        let (mut buffers, mut warnings) = (Vec::new(), Vec::new());
        // The parts of a time step pass their results on in buffers.
        let is_repeated = kernel.time_loop.is_some();
        let is_sweep = |id| is_repeated && roots.contains(&id);
        for &id in &uses.written {
            let is_private = !shared.contains(&id)
                && !is_sweep(id)
                && !program.graph.is_kept(id)
                && !passes_between_launches(&program.graph, kernel, id);
            let is_local =
                is_private && program.make_local(id, &mut kernel.body, &mut Vec::new())?;
            if !is_local {
                buffers.push((id, program.buffer(id)?));
            }
            let is_placed = is_local && !roots.contains(&id);
            if let Some((step, ..)) = program.storage_place(id).filter(|_| !is_placed) {
                let help = "give it a `compute_at` in that loop or further in, around all the stages that read it";
                return Err(Refusal::new("the stage is needed outside that loop", help).at(step));
            }
            warnings.extend(repeated_work(&program, kernel, id).filter(|_| !rare.contains(&id)));
        }
        Ok((buffers, warnings))
    };
    let (mut buffers, mut warnings) = (FxHashMap::default(), Vec::new());
    for stored in kernels.par_iter_mut().zip(&uses).with_max_len(1).map(store).collect::<Vec<_>>() {
        let (own, earned) = stored?;
        buffers.extend(own);
        warnings.extend(earned);
    }
    for id in program.graph.ids().filter(|&id| program.graph[id].stage().is_none()) {
        // Inlining can leave a whole loop unread, and its memories unwritten.
        let owner = program.graph.owner(id);
        if program.graph[owner].stage().is_none() || buffers.contains_key(&owner) {
            buffers.insert(id, program.buffer(id)?);
        }
    }
    // An empty tensor has no kernel.
    for id in program.graph.live().into_iter().filter(|&id| program.graph[id].elements() == 0) {
        buffers.insert(id, crate::nest::Storage::row_major(&program.graph[id].shape()));
    }
    let for_gpus = |id| {
        let slides = |own: &Action| matches!(own, Action::Fold { .. } | Action::StoreAt { .. });
        let steps =
            program.steps(id).iter().filter(|own| own.action.is_for_gpus() || slides(&own.action));
        Some((id, steps.cloned().collect::<Vec<_>>())).filter(|own| !own.1.is_empty())
    };
    let gpu = GpuSteps(program.graph.ids().filter_map(for_gpus).collect());
    let originals =
        program.rounded_up.iter().map(|(&whole, own)| (whole, own.extents.clone())).collect();
    let shares = FxHashMap::default();
    Ok(Nest { graph: program.graph, kernels, buffers, rare, warnings, gpu, originals, shares })
}

/// A table that a product has packed, as a tied embedding is, is looked up there, and so is kept once.
fn look_up_in_packs(program: &Program, kernel: &mut Kernel) {
    for_each_block(&mut kernel.body, &mut |block| {
        let body = block.body(&program.graph);
        for load in body.loads().into_iter().filter(|own| own.affine().is_none()) {
            let copy = program.shared_packs.get(&load.tensor).and_then(|all| all.first());
            if !program.constant[block.stage.position()]
                && block.copy_of(load.tensor) == load.tensor
            {
                block.copies.extend(copy.map(|&own| (load.tensor, own)));
            }
        }
    });
}

/// Each stage that has no `compute_at`, with the stages that end up inside it.
fn families(rewriter: &Rewriter) -> Result<Vec<(TensorId, Vec<TensorId>)>, Refusal> {
    let graph = rewriter.graph();
    let stages: Vec<_> = graph
        .live()
        .into_iter()
        .filter(|&id| graph[id].stage().is_some() && graph[id].elements() > 0)
        .collect();
    let mut hosts: FxHashMap<TensorId, Vec<(&Step, TensorId)>> = FxHashMap::default();
    for (id, step) in
        stages.iter().flat_map(|&id| rewriter.steps(id).iter().map(move |step| (id, step)))
    {
        if let Action::ComputeAt { host, .. } = &step.action {
            let host = rewriter.live_stage(host).map_err(|refusal| refusal.at(step))?;
            if graph[host].elements() == 0 {
                return Err(Refusal::new(
                    "the host is empty, so it has no loops",
                    "remove this step",
                )
                .at(step));
            }
            if graph[id].update().is_some() {
                let reason = "it stores to a field, which takes loops of its own";
                return Err(Refusal::new(reason, "place or inline what it reads instead").at(step));
            }
            hosts.entry(id).or_default().push((step, host));
        }
    }
    let root_of = |id: TensorId| {
        let upwards = std::iter::successors(Some(id), |id| hosts.get(id).map(|places| places[0].1));
        upwards.take(crate::limits::MAX_BLOCKS).last().filter(|top| !hosts.contains_key(top))
    };
    let mut guests: FxHashMap<TensorId, Vec<TensorId>> = FxHashMap::default();
    for (&id, places) in stages.iter().filter_map(|id| Some((id, hosts.get(id)?))) {
        let Some(root) = root_of(id) else {
            return Err(Refusal::new(
                "following its hosts leads round in a circle",
                "leave one of the stages without `compute_at`",
            )
            .at(places[0].0));
        };
        if let Some((step, _)) = places.iter().find(|(_, host)| root_of(*host) != Some(root)) {
            return Err(Refusal::new(
                "the stage is already computed in another kernel",
                "keep one `compute_at`, or inline the stage",
            )
            .at(step));
        }
        let family = guests.entry(root).or_default();
        family.push(id);
        if family.len() > crate::limits::MAX_BLOCKS {
            return Err(Refusal::new("the kernel would have too many stages", "fuse fewer stages")
                .at(places[0].0));
        }
    }
    let roots = stages.into_iter().filter(|id| !hosts.contains_key(id));
    Ok(roots.map(|root| (root, guests.remove(&root).unwrap_or_default())).collect())
}

fn repeated_work(program: &Program, kernel: &Kernel, id: TensorId) -> Option<Refusal> {
    let (step, host, _) = program.placements(id).next()?;
    // Every block of threads makes its own tile.
    if space_in(program.steps(id)) == Some(Space::Shared) {
        return None;
    }
    let all = sites(&kernel.body);
    // A consumer, which comes after its host, takes each element once.
    let is_either = |stage: &TensorId| *stage == id || program.graph[*stage].name == host;
    all.iter().map(|site| site.block.stage).find(is_either).filter(|first| *first == id)?;
    let own = all.iter().filter(|site| site.block.stage == id);
    // A first iteration that fills a window is no repetition.
    let own = own.rev().take(if program.storage_place(id).is_some() { 1 } else { usize::MAX });
    let evaluations: f64 =
        own.map(|site| site.loops.iter().map(|each| each.extent as f64).product::<f64>()).sum();
    let repeats = evaluations / program.graph[id].points() as f64;
    (repeats >= WASTEFUL_REPEATS).then(|| Refusal {
        message: format!("`{step}` multiplies the work of `{}`", step.stage),
        ..Refusal::new(
            format!("each element is computed about {repeats:.0} times"),
            "choose a loop further out",
        )
        .at(step)
    })
}

/// Turns the verifier's finding into a refusal of the step most likely behind it.
fn blame(nest: &Nest, schedule: &Schedule, fault: Fault) -> Refusal {
    let placement = |id: &TensorId| {
        let is_own = |step: &&Step| {
            step.stage == nest.graph[*id].name && matches!(step.action, Action::ComputeAt { .. })
        };
        schedule.steps.iter().find(is_own)
    };
    let suspect = fault.stages.iter().find_map(placement);
    let last_of = |id: Option<&TensorId>, test: &dyn Fn(&Action) -> bool| {
        schedule.steps.iter().rfind(|step| {
            id.is_some_and(|&id| nest.graph[id].name == step.stage) && test(&step.action)
        })
    };
    let culprit = match &fault.kind {
        FaultKind::Fold => {
            let is_folding =
                |own: &Action| matches!(own, Action::Fold { .. } | Action::StoreAt { .. });
            last_of(fault.stages.first(), &is_folding)
                .map(|step| (step, "fold to a greater length, or store it further in".to_owned()))
        }
        FaultKind::Order(marked) => {
            let (id, tensor) = (fault.stages.first(), &nest.graph[fault.stages[0]]);
            let is_marking = |own: &Action| matches!(own, Action::Parallel { of } | Action::Vectorize { of } if marked.contains(of));
            let order = tensor.recurrence().into_iter().flat_map(|own| &own.order);
            let ordered = Vec::from_iter(
                order
                    .filter(|own| tensor.is_ordered_along(own.0))
                    .map(|own| format!("`{}`", tensor.axes[own.0].name)),
            );
            let help = format!(
                "keep the loops of {} plain and in this order, and mark those of other axes",
                ordered.join(", ")
            );
            let is_moving =
                |own: &Action| matches!(own, Action::Reorder { .. } | Action::ComputeAt { .. });
            last_of(id, &is_marking).or_else(|| last_of(id, &is_moving)).map(|step| (step, help))
        }
        FaultKind::Other => {
            let sliding = fault
                .stages
                .iter()
                .find_map(|id| last_of(Some(id), &|own| matches!(own, Action::StoreAt { .. })));
            sliding.map(|step| (step, "store it where it is computed, or just outside one loop that moves along one axis".to_owned()))
        }
    };
    if let Some((step, help)) = culprit {
        return Refusal::new(fault.reason, help).at(step);
    }
    let is_tiling = |step: &&Step| matches!(step.action, Action::TimeTile { .. });
    if let Some(step) = schedule.steps.iter().find(is_tiling).filter(|_| fault.is_in_time) {
        let help = "remove this step, or use fewer steps on the stages of the time loop";
        return Refusal::new(fault.reason, help).at(step);
    }
    let is_storage = |step: &&Step| {
        matches!(step.action, Action::Pad { .. } | Action::Layout { .. })
            && fault
                .stages
                .iter()
                .any(|&id| nest.graph[id].name == step.stage && nest.graph.is_kept(id))
    };
    if let Some(step) = schedule.steps.iter().find(is_storage).filter(|_| suspect.is_none()) {
        return Refusal::new(fault.reason, "give both the same `pad` and `layout`").at(step);
    }
    let help = match suspect {
        Some(_) => "choose a loop further out, or leave the stage in a kernel of its own",
        None => "use fewer fuses and splits of the same loops",
    };
    suspect.into_iter().fold(Refusal::new(fault.reason, help), Refusal::at)
}

/// On a GPU, each sweep of a time step is a launch.
fn passes_between_launches(graph: &Graph, kernel: &Kernel, id: TensorId) -> bool {
    let (true, [Node::Loop(step)]) =
        (graph.is_for_gpu && kernel.time_loop.is_some(), &kernel.body[..])
    else {
        return false;
    };
    let uses = |site: &Site| site.block.stage == id || site.block.sources(graph).contains(&id);
    step.body.chunks(1).filter(|sweep| sites(sweep).iter().any(uses)).count() > 1
}
