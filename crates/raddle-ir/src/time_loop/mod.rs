//! Stages that are repeated, each step reading what the one before left.

mod in_place;
mod patch;

use rustc_hash::FxHashSet;

use crate::index::gcd;
use crate::{
    Axis, DType, Definition, Graph, GraphError, Index, Stage, Subscript, Tensor, TensorId,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TimeLoop {
    /// The most steps that it takes.
    pub steps: i64,
    /// An `i64` with no axes: the number of the step, from 0.
    pub counter: TensorId,
    pub states: Vec<State>,
    pub collected: Vec<Collected>,
    /// An integer from before the loop. It takes no more steps than that.
    pub count: Option<TensorId>,
    /// A truth that each step computes first. If it is false, neither that step nor any other is taken.
    pub condition: Option<TensorId>,
    /// Whether the states have memories, which steps update. Steps that are not taken still rotate them.
    pub is_in_place: bool,
}

/// A stage of each step, and all its values along a further first axis. Steps not taken leave zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Collected {
    /// Nothing reads it.
    pub slice: TensorId,
    /// In place, the zeros whose memory `last` takes.
    pub first: Option<TensorId>,
    pub last: TensorId,
}

/// A field that the steps pass on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    /// What the first step finds.
    pub first: TensorId,
    /// What the present step finds.
    pub current: TensorId,
    /// What the following step will find: in place, some state's `current` or a chain of updates on
    /// it. Buffers rotate where that is another state.
    pub next: TensorId,
    /// What the last step leaves.
    pub last: TensorId,
    /// Whether it works in a copy that a step has asked for.
    pub is_packed: bool,
}

impl TimeLoop {
    pub fn currents(&self) -> impl Iterator<Item = TensorId> {
        self.states.iter().map(|state| state.current)
    }

    pub fn may_stop(&self) -> bool {
        self.count.or(self.condition).is_some()
    }

    /// The stages that a step computes for the loop itself: its condition and its slices.
    pub fn own_stages(&self) -> impl Iterator<Item = TensorId> {
        self.condition.into_iter().chain(self.collected.iter().map(|each| each.slice))
    }

    /// All that a step gives.
    pub fn results(&self) -> impl Iterator<Item = TensorId> {
        self.own_stages().chain(self.states.iter().map(|state| state.next))
    }

    pub fn firsts(&self) -> impl Iterator<Item = TensorId> {
        self.states
            .iter()
            .map(|state| state.first)
            .chain(self.collected.iter().filter_map(|own| own.first))
    }

    pub fn lasts(&self) -> impl Iterator<Item = TensorId> {
        self.states.iter().map(|state| state.last).chain(self.collected.iter().map(|own| own.last))
    }

    /// The state whose memory `id` has during a step.
    pub fn state_of(&self, graph: &Graph, id: TensorId) -> Option<usize> {
        let owner = graph.owner(id);
        self.states.iter().position(|state| graph.owner(state.current) == owner)
    }

    /// The states whose first memory `state` has in steps 0, 1, ..., until it has its own again.
    pub fn ring(&self, graph: &Graph, state: usize) -> Vec<usize> {
        let follow = |&each: &usize| {
            self.state_of(graph, self.states[each].next)
                .filter(|&following| self.is_in_place && following != state)
        };
        std::iter::successors(Some(state), follow).collect()
    }

    /// The stages of one step, each after those that it reads.
    pub fn body(&self, graph: &Graph) -> Vec<TensorId> {
        let mut varying: FxHashSet<_> = self.currents().chain([self.counter]).collect();
        let is_given = |id| id <= self.counter || varying.contains(&id);
        let mut body = graph.needed_until(self.results(), is_given);
        body.retain(|&id| {
            let varies = || graph[id].sources().iter().any(|source| varying.contains(source));
            graph[id].stage().is_some()
                && (varies() || self.own_stages().any(|own| own == id))
                && varying.insert(id)
        });
        body
    }

    /// What all its steps read alike.
    pub fn invariants(&self, graph: &Graph) -> Vec<TensorId> {
        let body = self.body(graph);
        let mut seen: FxHashSet<_> = self.currents().chain([self.counter]).collect();
        seen.extend(&body);
        let read = body.iter().flat_map(|&id| graph[id].sources());
        read.chain(self.results()).chain(self.count).filter(|&id| seen.insert(id)).collect()
    }

    /// What the loop takes from before it.
    pub fn sources(&self, graph: &Graph) -> Vec<TensorId> {
        self.firsts().chain(self.invariants(graph)).collect()
    }

    /// For each state, the one whose value it has at the end, if only `taken` steps are taken.
    pub fn rotated(&self, graph: &Graph, taken: i64) -> Vec<usize> {
        let end = |ring: Vec<usize>| ring[(self.steps - taken) as usize % ring.len()];
        (0..self.states.len()).map(|state| end(self.ring(graph, state))).collect()
    }
}

impl Graph {
    pub fn time_loops(&self) -> &[TimeLoop] {
        &self.time_loops
    }

    /// The loop that gives `id`, which is a counter or one of a state's tensors.
    pub fn loop_of(&self, id: TensorId) -> Option<&TimeLoop> {
        self.time_loops.get(self.number_of_loop(id)?)
    }

    fn number_of_loop(&self, id: TensorId) -> Option<usize> {
        if let Definition::Looped { number, .. } = self[id].definition {
            Some(number)
        } else {
            None
        }
    }

    /// Whether it is what a time loop leaves.
    pub fn is_last(&self, id: TensorId) -> bool {
        matches!(self[id].definition, Definition::Looped { is_last: true, .. })
    }

    /// Whether it is a loop's count, its condition or one of its slices.
    pub fn serves_loop(&self, id: TensorId) -> bool {
        self.time_loops.iter().any(|each| each.own_stages().chain(each.count).any(|own| own == id))
    }

    /// One step of a loop, with the same ids. Its inputs are the counter, each state and what all steps
    /// read alike. Its outputs are the results that it computes.
    pub fn one_step(&self, each: &TimeLoop) -> Graph {
        let (body, read) = (each.body(self), each.invariants(self));
        let inputs: Vec<_> =
            [each.counter].into_iter().chain(each.currents()).chain(read).collect();
        let mut step = self.clone();
        (step.outputs, step.time_loops, step.owners, step.successors) = Default::default();
        let looped = self.ids().filter(|&id| self.loop_of(id).is_some());
        looped.chain(inputs.clone()).for_each(|id| step.redefine(id, Definition::Input));
        step.inputs = inputs;
        body.iter().for_each(|&id| step.note_succession(id));
        let nexts = each.results().filter(|id| body.contains(id));
        nexts.for_each(|id| step.add_output(&self[id].name, id));
        step
    }

    /// The same program with about as many steps in each loop as `most` allows it. Every field ends in
    /// the memory that it did.
    pub fn shortened(&self, most: impl Fn(&TimeLoop) -> i64) -> Graph {
        let mut graph = self.clone();
        for each in &mut graph.time_loops {
            let rings = (0..each.states.len()).map(|state| each.ring(self, state).len() as i64);
            let period =
                rings.fold(1, |period, ring| (period / gcd(period, ring)).saturating_mul(ring));
            each.steps -= (each.steps - most(each)).max(0) / period * period;
        }
        graph
    }

    /// Starts a time loop over states with these labels and first values. The stages of a step are
    /// added next, and then [`Graph::close_loop`] ends it. Loops do not nest.
    pub fn open_loop(
        &mut self,
        steps: i64,
        counter: &str,
        firsts: &[(&str, TensorId)],
        is_in_place: bool,
    ) -> Result<TimeLoop, GraphError> {
        let number = self.time_loops.len();
        let given = Definition::Looped { number, sources: Vec::new(), takes: None, is_last: false };
        let counter = self.add(counter, DType::I64, Vec::new(), given)?;
        let (states, collected, count, condition) = Default::default();
        let mut open =
            TimeLoop { steps, counter, states, collected, count, condition, is_in_place };
        for &(label, first) in firsts {
            let mut state = self.add_state(number, label, first)?;
            if is_in_place {
                self.start_state(number, &mut state, first);
            }
            open.states.push(state);
        }
        Ok(open)
    }

    fn add_state(
        &mut self,
        number: usize,
        label: &str,
        first: TensorId,
    ) -> Result<State, GraphError> {
        let given =
            Definition::Looped { number, sources: vec![first], takes: None, is_last: false };
        let current = self.add(label, self[first].dtype, self[first].axes.clone(), given)?;
        Ok(State { first, current, next: current, last: current, is_packed: false })
    }

    fn start_state(&mut self, number: usize, state: &mut State, first: TensorId) {
        let looped =
            Definition::Looped { number, sources: vec![first], takes: Some(first), is_last: false };
        self.redefine(state.current, looped);
        self.note_succession(state.current);
        state.first = first;
    }

    /// Takes the open loop once each state has its `next`, and gives each a `last`. Each of `slices`
    /// is collected along its axis.
    pub fn close_loop(
        &mut self,
        mut open: TimeLoop,
        slices: &[(TensorId, Axis)],
    ) -> Result<&TimeLoop, GraphError> {
        let number = self.time_loops.len();
        let passed: FxHashSet<_> =
            open.states.iter().filter_map(|state| open.state_of(self, state.next)).collect();
        assert!(open.steps > 0 && (!open.is_in_place || passed.len() == open.states.len()));
        for state in &mut open.states {
            state.last = self.add_last(number, state.current, None)?;
        }
        for (slice, axis) in slices {
            let last = self.add_last(number, *slice, Some(axis))?;
            open.collected.push(Collected { slice: *slice, first: None, last });
        }
        self.time_loops.push(open);
        self.define_lasts(number);
        Ok(&self.time_loops[number])
    }

    fn add_last(
        &mut self,
        number: usize,
        like: TensorId,
        along: Option<&Axis>,
    ) -> Result<TensorId, GraphError> {
        let Tensor { label, dtype, axes, .. } = self[like].clone();
        let last = Definition::Looped { number, sources: Vec::new(), takes: None, is_last: true };
        self.add(
            &format!("{label}_last"),
            dtype,
            along.cloned().into_iter().chain(axes).collect(),
            last,
        )
    }

    /// For a loop that is not in place.
    pub(crate) fn replace_loop(&mut self, number: usize, each: TimeLoop) {
        for State { first, current, .. } in &each.states {
            let sources = vec![*first];
            self.redefine(
                *current,
                Definition::Looped { number, sources, takes: None, is_last: false },
            );
        }
        self.time_loops[number] = each;
        self.define_lasts(number);
    }

    /// Gives what a loop leaves its sources, and its memory.
    pub(crate) fn define_lasts(&mut self, number: usize) {
        let each = self.time_loops[number].clone();
        let given = each.states.iter().filter(|_| !each.is_in_place).map(|state| state.first);
        let given =
            given.chain(each.collected.iter().filter_map(|own| own.first)).chain(each.count);
        let mut sources = Vec::from_iter(each.results().chain(given));
        sources.sort();
        sources.dedup();
        let of_state = |state: usize| each.is_in_place.then_some(each.states[state].first);
        let memories = each.rotated(self, 0).into_iter().map(of_state);
        for (last, takes) in
            each.lasts().zip(memories.chain(each.collected.iter().map(|own| own.first)))
        {
            self.redefine(
                last,
                Definition::Looped { number, sources: sources.clone(), takes, is_last: true },
            );
            self.note_succession(last);
        }
        self.successors
            .extend(each.collected.iter().filter_map(|own| Some((own.first?, own.last))));
    }

    /// A loop that is in place collects `slice` where it collected `whole`, which then reads that `at`.
    pub fn collect_instead(
        &mut self,
        whole: TensorId,
        slice: TensorId,
        at: [Subscript; 2],
    ) -> Result<(), GraphError> {
        let number = self.number_of_loop(whole).expect("a loop leaves it");
        let last = self.add_last(number, slice, Some(&self[whole].axes[0].clone()))?;
        let first = Some(self.add_zeros(&format!("{}_first", self[slice].name), last)?);
        let old = self.time_loops[number].collected.iter_mut().find(|own| own.last == whole);
        *old.expect("it is collected") = Collected { slice, first, last };
        self.redefine(whole, Definition::Stage(Stage::map(self.load(last, at))));
        self.define_lasts(number);
        self.note_all_successions();
        Ok(())
    }

    /// Makes some states of a loop, with all that they rotate with, work in the memory of `copies`
    /// of their first values. What they left before is then copied back from what they leave now.
    pub fn move_states(
        &mut self,
        number: usize,
        copies: &[(usize, TensorId)],
    ) -> Result<(), GraphError> {
        let old = self.time_loops[number].clone();
        for &(position, copy) in copies {
            let State { first, last, .. } = old.states[position];
            let moved = self.add_last(number, old.states[position].current, None)?;
            let whole = self[last].extents().into_iter().map(|extent| (0, extent)).collect();
            let value = self.load(moved, Index::axes(self[last].rank()));
            // Only the caller's fields must end in the memory that they began in.
            let base = self[last].takes().filter(|&base| self[self.owner(base)].stage().is_none());
            let back =
                base.map_or(Stage::map(value.clone()), |base| Stage::update(base, whole, value));
            self.redefine(last, Definition::Stage(back));
            self.successors.remove(&first);
            let mut state = State { last: moved, is_packed: true, ..old.states[position] };
            self.start_state(number, &mut state, copy);
            self.time_loops[number].states[position] = state;
        }
        self.note_all_successions();
        self.define_lasts(number);
        self.note_all_successions();
        Ok(())
    }
}
