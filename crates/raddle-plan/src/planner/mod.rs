//! What the rules share: the graph so far, and the steps so far.

mod steps;

use raddle_ir::numerics::exact_tensors;
use raddle_ir::{Axis, Dot, Extent, Graph, Index, Load, Tensor, TensorId, Var};
use raddle_schedule::{Action, LayoutDimension, Refusal, Rewriter, Schedule, Step};
use raddle_target::{Core, Target};
use rustc_hash::{FxHashMap, FxHashSet};

pub use steps::Steps;

pub struct Planner<'a> {
    pub target: &'a Target,
    pub core: &'a Core,
    rewriter: Rewriter,
    /// The user's steps, then those that change the graph.
    first_steps: Vec<Step>,
    /// The other steps, by stage.
    steps: FxHashMap<TensorId, Vec<Action>>,
    /// Stages whose loops are settled.
    scheduled: FxHashSet<TensorId>,
    /// Stages that the user's steps name, or that are read by such a stage.
    pinned: FxHashSet<TensorId>,
    /// The axis that is stored innermost, where that is not the last.
    pub innermost: FxHashMap<TensorId, usize>,
    pub row_padding: FxHashMap<TensorId, i64>,
    /// The products whose operands `narrow` has chosen.
    pub narrowed: FxHashSet<TensorId>,
    /// The tensors whose layout a reader relies on.
    pub claimed: FxHashSet<TensorId>,
    /// Whether the rules are to do without a GPU's tensor cores, since one of their steps was refused.
    pub is_cautious: bool,
    /// Rewrites that the rules must do without.
    pub refused: Vec<Step>,
    constant: FxHashSet<TensorId>,
    invariants: FxHashSet<TensorId>,
    /// By position, whether a tensor of the program feeds a discontinuity.
    exact: Vec<bool>,
    pub choices: Option<&'a crate::Choices>,
}

impl<'a> Planner<'a> {
    pub fn new(graph: &Graph, user: &Schedule, target: &'a Target) -> Result<Planner<'a>, Refusal> {
        let (mut rewriter, exact) =
            (Rewriter::new(&graph.at_typical_sizes()), exact_tensors(graph));
        user.steps.iter().try_for_each(|step| rewriter.push(step))?;
        rewriter.place_partials();
        let graph = rewriter.graph();
        let (mut scheduled, mut pinned) = (FxHashSet::default(), FxHashSet::default());
        for (id, step) in
            graph.ids().flat_map(|id| rewriter.steps(id).iter().map(move |step| (id, step)))
        {
            pinned.insert(id);
            match &step.action {
                Action::Layout { .. }
                | Action::Pad { .. }
                | Action::Fold { .. }
                | Action::TimeTile { .. } => {}
                Action::ComputeAt { host, .. } => {
                    scheduled.extend(graph.find(host).into_iter().chain([id]))
                }
                _ => _ = scheduled.insert(id),
            }
        }
        pinned.extend(scheduled.iter().flat_map(|&id| graph[id].sources().into_iter().chain([id])));
        pinned.extend(graph.ids().filter(|&id| {
            graph[id].takes().or(graph.successor(id)).is_some()
                || graph.serves_loop(id)
                || graph.is_size(id)
        }));
        let constant = graph
            .ids()
            .zip(graph.constant_tensors())
            .filter_map(|(id, is)| is.then_some(id))
            .collect();
        let repeated = graph.time_loops().iter().filter(|each| each.steps > 1);
        let invariants = repeated.flat_map(|each| each.invariants(graph)).collect();
        let (steps, innermost, row_padding, narrowed, claimed) = Default::default();
        Ok(Planner {
            target,
            core: target.core(),
            rewriter,
            first_steps: user.steps.clone(),
            steps,
            scheduled,
            pinned,
            innermost,
            row_padding,
            narrowed,
            claimed,
            is_cautious: false,
            refused: Vec::new(),
            constant,
            invariants,
            exact,
            choices: None,
        })
    }

    /// Gives these stages no steps.
    pub fn leaving_plain(mut self, stages: &[TensorId]) -> Self {
        self.scheduled.extend(stages);
        self
    }

    pub fn finish(mut self) -> Schedule {
        for id in self.rewriter.graph().live() {
            let name = &self.rewriter.graph()[id].name;
            self.first_steps.extend(
                self.steps.remove(&id).into_iter().flatten().map(|action| Step::new(name, action)),
            );
        }
        Schedule { steps: self.first_steps }
    }

    /// How many steps have changed the graph, with the user's.
    pub fn step_count(&self) -> usize {
        self.first_steps.len()
    }

    pub fn graph(&self) -> &Graph {
        self.rewriter.graph()
    }

    pub fn rewriter(&self) -> &Rewriter {
        &self.rewriter
    }

    pub fn readers(&self, id: TensorId) -> &[TensorId] {
        self.rewriter.readers(id)
    }

    /// The one stage that needs `id`, which is no output.
    pub fn only_reader(&self, id: TensorId) -> Option<TensorId> {
        match self.readers(id) {
            [reader] if !self.graph().is_output(id) => Some(*reader),
            _ => None,
        }
    }

    /// Whether each element of `reader` reads, of `source`, only the element at its own place.
    pub fn reads_in_place(&self, reader: TensorId, source: TensorId) -> bool {
        let (tensor, ranges) = (&self.graph()[reader], self.graph()[reader].ranges());
        let normal = |indices: Vec<Index>| {
            Vec::from_iter(indices.iter().map(|index| index.simplified(&ranges)))
        };
        let mut loads = tensor
            .stage()
            .into_iter()
            .flat_map(|stage| stage.body.loads())
            .filter(|load| load.tensor == source);
        let is_alike = !tensor.is_reduction() && tensor.shape() == self.graph()[source].shape();
        is_alike
            && loads
                .all(|load| load.affine().map(normal) == Some(normal(Index::axes(tensor.rank()))))
    }

    /// The stage's `compute_at` steps so far, the user's or a rule's.
    pub fn placements(&self, id: TensorId) -> Vec<Action> {
        let given = self.rewriter.steps(id).iter().map(|step| &step.action);
        let all = given.chain(self.steps.get(&id).into_iter().flatten());
        all.filter(|action| matches!(action, Action::ComputeAt { .. })).cloned().collect()
    }

    pub fn is_constant(&self, id: TensorId) -> bool {
        self.constant.contains(&id)
    }

    /// Whether a time loop reads it in every step, and finds it the same.
    pub fn is_loop_invariant(&self, id: TensorId) -> bool {
        self.invariants.contains(&id)
    }

    /// Whether it must be computed as it is written, but for the order of its sum.
    pub fn is_exact(&self, id: TensorId) -> bool {
        self.exact.get(id.position()) == Some(&true)
    }

    /// Whether it is a stage that still needs loops.
    pub fn is_unscheduled(&self, id: TensorId) -> bool {
        let tensor = &self.graph()[id];
        tensor.stage().is_some()
            && tensor.elements() > 0
            && !self.scheduled.contains(&id)
            && self.rewriter.is_live(id)
    }

    pub fn has_steps(&self, id: TensorId) -> bool {
        !self.rewriter.steps(id).is_empty()
    }

    /// Whether the rules may also inline it, place it in another's loops, or choose its layout.
    pub fn is_movable(&self, id: TensorId) -> bool {
        self.is_unscheduled(id) && !self.pinned.contains(&id)
    }

    /// Applies a step that changes the graph, and returns the stages that it adds.
    pub fn rewrite(&mut self, id: TensorId, action: Action) -> Option<Vec<TensorId>> {
        let (step, before) = (Step::new(&self.graph()[id].name, action), self.graph().ids().len());
        (!self.refused.contains(&step) && self.rewriter.push(&step).is_ok()).then_some(())?;
        self.first_steps.push(step);
        let added: Vec<_> = self.graph().ids().skip(before).collect();
        let graph = self.rewriter.graph();
        if !added.is_empty() {
            self.invariants
                .extend(graph.time_loops().iter().flat_map(|each| each.invariants(graph)));
        }
        self.pinned
            .extend(added.iter().flat_map(|&new| Some([new, graph.successor(new)?])).flatten());
        for &new in &added {
            let tensor = &self.graph()[new];
            if !tensor.is_dynamic()
                && self.graph().successor(new).is_none()
                && tensor.sources().iter().all(|source| self.constant.contains(source))
            {
                self.constant.insert(new);
            }
        }
        Some(added)
    }

    /// For asking what a step would do.
    pub fn trial(&mut self) -> &mut Rewriter {
        &mut self.rewriter
    }

    /// The target's dot products, the fastest first, each with its time as a share of that of `f32`.
    pub fn dots(&self) -> impl Iterator<Item = (Dot, f64)> + use<> {
        self.target
            .dots
            .iter()
            .filter_map(|own| Some((Dot::named(own.name)?, own.cost as f64 / 100.0)))
    }

    /// The target without the registers that a dot product needs for itself.
    pub fn target_for(&self, dot: Option<Dot>) -> Target {
        let own = self.target.dots.iter().find(|own| Some(own.name) == dot.map(Dot::name));
        let vector_registers = self.target.vector_registers - own.map_or(0, |own| own.temporaries);
        Target { vector_registers, ..self.target.clone() }
    }

    /// Lanes of a vector of the stage's results.
    pub fn lanes(&self, id: TensorId) -> i64 {
        self.target.lanes(self.graph()[id].lane_bytes())
    }

    /// The spatial axes in the order in which they are stored.
    pub fn storage_order(&self, id: TensorId) -> Vec<usize> {
        let innermost = self.innermost.get(&id).copied();
        (0..self.graph()[id].rank())
            .filter(|&axis| Some(axis) != innermost)
            .chain(innermost)
            .collect()
    }

    /// The axis along which neighbouring elements are neighbours in memory.
    pub fn contiguous_axis(&self, id: TensorId) -> Option<usize> {
        self.storage_order(id).into_iter().rfind(|&axis| self.graph()[id].axes[axis].size() > 1)
    }

    /// Stores `axis` innermost, if the layout is free to choose. Says whether it then is.
    pub fn store_innermost(&mut self, id: TensorId, axis: usize) -> bool {
        if self.contiguous_axis(id) != Some(axis)
            && self.is_movable(id)
            && !self.graph().is_output(id)
            && !self.innermost.contains_key(&id)
        {
            self.innermost.insert(id, axis);
            self.store_in_order(id, self.storage_order(id));
        }
        self.contiguous_axis(id) == Some(axis)
    }

    /// Stores its last axis outermost. The rules for other stages see only the innermost.
    pub fn store_last_outermost(&mut self, id: TensorId) {
        let last = self.graph()[id].rank() - 1;
        self.innermost.insert(id, last - 1);
        self.store_in_order(id, [last].into_iter().chain(0..last).collect());
    }

    fn store_in_order(&mut self, id: TensorId, axes: Vec<usize>) {
        let whole = |axis: usize| LayoutDimension::whole(&self.graph()[id].axes[axis].name);
        self.add_storage_step(
            id,
            Action::Layout { dimensions: axes.into_iter().map(whole).collect() },
        );
    }

    /// Adds a step that leaves the stage's loops to be chosen.
    pub fn add_storage_step(&mut self, id: TensorId, action: Action) {
        self.steps.entry(id).or_default().push(action);
    }

    /// Leaves a gap after each row of the contiguous axis, if the layout is free to choose.
    pub fn pad_rows(&mut self, id: TensorId, after: i64) {
        let is_free = self.is_movable(id)
            && !self.graph().is_output(id)
            && !self.row_padding.contains_key(&id);
        if let Some(axis) = self.contiguous_axis(id).filter(|_| is_free) {
            self.row_padding.insert(id, after);
            let axis = self.graph()[id].axes[axis].name.clone();
            self.steps.entry(id).or_default().push(Action::Pad { axis, before: 0, after });
        }
    }

    /// Where an element lies, counted in elements.
    pub fn address(&self, id: TensorId, subscripts: &[Index]) -> Index {
        let order = self.storage_order(id);
        let gap = |axis| {
            self.row_padding
                .get(&id)
                .filter(|_| self.contiguous_axis(id) == Some(axis))
                .unwrap_or(&0)
        };
        let shape: Vec<_> =
            order.iter().map(|&axis| self.graph()[id].axes[axis].size() + gap(axis)).collect();
        Index::flatten(
            &order.iter().map(|&axis| subscripts[axis].clone()).collect::<Vec<_>>(),
            &shape,
        )
    }

    /// The address of a load over its reader's axes, without the part that depends on data.
    pub fn load_address(&self, reader: TensorId, load: &Load) -> Index {
        let subscripts: Vec<_> = load
            .subscripts
            .iter()
            .map(|each| each.as_affine().cloned().unwrap_or_default())
            .collect();
        self.address(load.tensor, &subscripts).simplified(&self.graph()[reader].ranges())
    }

    /// Writes those of a copy of `source` that `pack` is yet to make.
    pub fn steps_of_copy<'b>(
        &'b self,
        source: TensorId,
        actions: &'b mut Vec<Action>,
    ) -> Steps<'b> {
        Steps { core: self.core, graph: self.graph(), tensor: &self.graph()[source], actions }
    }

    /// Starts writing the steps of a stage, whose loops are settled from now on.
    pub fn edit(&mut self, id: TensorId) -> Steps<'_> {
        self.scheduled.insert(id);
        Steps {
            core: self.core,
            graph: self.rewriter.graph(),
            tensor: &self.rewriter.graph()[id],
            actions: self.steps.entry(id).or_default(),
        }
    }
}

/// A loop's name and extent.
#[derive(Clone, Debug)]
pub struct Loop {
    pub name: String,
    pub extent: i64,
    /// Whether a run may end it early, even after one iteration.
    pub is_dynamic: bool,
}

/// The loops that a stage starts with, over all of each axis.
pub fn whole_loops(tensor: &Tensor) -> Vec<Loop> {
    let whole = |(axis, (_, count)): (&Axis, (i64, &Extent))| Loop {
        name: axis.name.clone(),
        extent: count.get(),
        is_dynamic: count.is_dynamic(),
    };
    tensor.all_axes().zip(tensor.domain()).map(whole).collect()
}

/// The iterations of a nest of loops.
pub fn count(loops: &[Loop]) -> i64 {
    loops.iter().map(|each| each.extent).product()
}

/// Those that every run has.
pub fn sure_count(loops: &[Loop]) -> i64 {
    loops.iter().filter(|each| !each.is_dynamic).map(|each| each.extent).product()
}

pub fn uses_axis(load: &Load, axis: usize) -> bool {
    load.subscripts
        .iter()
        .any(|each| each.as_affine().is_none_or(|index| index.uses(Var::axis(axis))))
}
