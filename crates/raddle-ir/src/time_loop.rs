//! Stages that are repeated, each step reading what the one before left.

use rustc_hash::FxHashSet;

use crate::index::gcd;
use crate::{DType, Definition, Graph, GraphError, Index, Stage, Tensor, TensorId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TimeLoop {
    pub steps: i64,
    /// An `i64` with no axes: the number of the step, from 0.
    pub counter: TensorId,
    pub states: Vec<State>,
}

/// A field that the steps pass on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    /// What the first step finds.
    pub first: TensorId,
    /// What the present step finds.
    pub current: TensorId,
    /// What the following step will find: some state's `current`, or a chain of updates on it.
    /// Buffers rotate where that is another state.
    pub next: TensorId,
    /// What the last step leaves.
    pub last: TensorId,
}

impl TimeLoop {
    /// The state whose memory `id` has during a step.
    pub fn state_of(&self, graph: &Graph, id: TensorId) -> Option<usize> {
        let owner = graph.owner(id);
        self.states.iter().position(|state| graph.owner(state.current) == owner)
    }

    /// The states whose first memory `state` has in steps 0, 1, ..., until it has its own again.
    pub fn ring(&self, graph: &Graph, state: usize) -> Vec<usize> {
        let follow = |&each: &usize| {
            self.state_of(graph, self.states[each].next).filter(|&following| following != state)
        };
        std::iter::successors(Some(state), follow).collect()
    }

    /// The stages of one step, each after those that it reads.
    pub fn body(&self, graph: &Graph) -> Vec<TensorId> {
        let mut varying: FxHashSet<_> = self.states.iter().map(|state| state.current).collect();
        varying.insert(self.counter);
        let nexts = self.states.iter().map(|state| state.next);
        let mut body = graph.needed_until(nexts, |id| id <= self.counter || varying.contains(&id));
        body.retain(|&id| {
            graph[id].stage().is_some()
                && graph[id].sources().iter().any(|source| varying.contains(source))
                && varying.insert(id)
        });
        body
    }

    /// What the loop takes from before it: its first states, and what all its steps read alike.
    pub fn sources(&self, graph: &Graph) -> Vec<TensorId> {
        let body = self.body(graph);
        let mut seen: FxHashSet<_> = body.iter().copied().chain([self.counter]).collect();
        seen.extend(self.states.iter().map(|state| state.current));
        let read = body.iter().flat_map(|&id| graph[id].sources());
        self.states
            .iter()
            .map(|state| state.first)
            .chain(read)
            .filter(|&id| seen.insert(id))
            .collect()
    }
}

impl Graph {
    pub fn time_loops(&self) -> &[TimeLoop] {
        &self.time_loops
    }

    /// The loop that gives `id`, which is a counter or one of a state's tensors.
    pub fn loop_of(&self, id: TensorId) -> Option<&TimeLoop> {
        match self[id].definition {
            Definition::Looped { number, .. } => self.time_loops.get(number),
            _ => None,
        }
    }

    /// Whether it is what a time loop leaves in one of its states.
    pub fn is_last(&self, id: TensorId) -> bool {
        self.loop_of(id).is_some_and(|owner| id > owner.states[owner.states.len() - 1].current)
    }

    /// One step of a loop, with the same ids. Its inputs are the counter, each state and what all steps
    /// read alike. Its outputs are the next values that it computes.
    pub fn one_step(&self, each: &TimeLoop) -> Graph {
        let (body, currents) = (each.body(self), each.states.iter().map(|state| state.current));
        let read = each.sources(self).split_off(each.states.len());
        let inputs: Vec<_> = [each.counter].into_iter().chain(currents).chain(read).collect();
        let mut step = self.clone();
        (step.outputs, step.time_loops, step.owners, step.successors) = Default::default();
        let looped = self.ids().filter(|&id| self.loop_of(id).is_some());
        looped.chain(inputs.clone()).for_each(|id| step.redefine(id, Definition::Input));
        step.inputs = inputs;
        body.iter().for_each(|&id| step.note_succession(id));
        let nexts = each.states.iter().map(|state| state.next).filter(|id| body.contains(id));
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
    ) -> Result<TimeLoop, GraphError> {
        let number = self.time_loops.len();
        let given = |takes: Option<TensorId>| Definition::Looped {
            number,
            sources: Vec::from_iter(takes),
            takes,
        };
        let counter = self.add(counter, DType::I64, Vec::new(), given(None))?;
        let mut states = Vec::new();
        for &(label, first) in firsts {
            let (dtype, axes) = (self[first].dtype, self[first].axes.clone());
            let current = self.add(label, dtype, axes, given(Some(first)))?;
            states.push(State { first, current, next: current, last: current });
        }
        Ok(TimeLoop { steps, counter, states })
    }

    /// Takes the open loop once each state has its `next`, and gives each a `last`.
    pub fn close_loop(&mut self, mut open: TimeLoop) -> Result<&TimeLoop, GraphError> {
        let number = self.time_loops.len();
        let passed: FxHashSet<_> =
            open.states.iter().filter_map(|state| open.state_of(self, state.next)).collect();
        assert!(open.steps > 0 && !passed.is_empty() && passed.len() == open.states.len());
        self.time_loops.push(open.clone());
        let sources: Vec<_> = open.states.iter().map(|state| state.next).collect();
        for position in 0..open.states.len() {
            let ring = open.ring(self, position);
            let takes = Some(open.states[ring[open.steps as usize % ring.len()]].first);
            let current = self[open.states[position].current].clone();
            let definition = Definition::Looped { number, sources: sources.clone(), takes };
            let label = format!("{}_last", current.label);
            open.states[position].last =
                self.add(&label, current.dtype, current.axes, definition)?;
        }
        self.time_loops[number] = open;
        Ok(&self.time_loops[number])
    }

    /// Makes some states of a loop, with all that they rotate with, work in the memory of `copies`
    /// of their first values. What they left before is then copied back from what they leave now.
    pub fn move_states(
        &mut self,
        number: usize,
        copies: &[(usize, TensorId)],
    ) -> Result<(), GraphError> {
        let old = self.time_loops[number].clone();
        let copy_of = |first: Option<TensorId>| {
            let own = copies.iter().find(|(state, _)| Some(old.states[*state].first) == first);
            own.expect("a ring moves whole").1
        };
        for &(position, copy) in copies {
            let State { first, current, last, .. } = old.states[position];
            let Tensor { label, dtype, axes, .. } = self[last].clone();
            let (sources, base) = (self[last].sources(), self[last].takes());
            let definition = Definition::Looped { number, sources, takes: Some(copy_of(base)) };
            let moved = self.add(&format!("{label}_packed"), dtype, axes, definition)?;
            let whole = self[last].extents().into_iter().map(|extent| (0, extent)).collect();
            let value = self.load(moved, Index::axes(self[last].rank()));
            let back = Stage::update(base.expect("it has a state's memory"), whole, value);
            self.redefine(last, Definition::Stage(back));
            self.redefine(
                current,
                Definition::Looped { number, sources: vec![copy], takes: Some(copy) },
            );
            self.successors.remove(&first);
            let state = &mut self.time_loops[number].states[position];
            (state.first, state.last) = (copy, moved);
        }
        self.ids().for_each(|id| self.note_succession(id));
        Ok(())
    }
}
