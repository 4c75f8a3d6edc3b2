//! `scf.for`: a time loop of the graph where it passes only fields round, and otherwise unrolled.

use raddle_ir::{DType, Expr, Index, Scalar};
use rustc_hash::FxHashMap;

use super::{Evaluator, Held, memory};
use crate::Result;
use crate::syntax::{Op, Value};

/// The values of a loop's counter.
#[derive(Clone, Copy)]
struct Counter {
    dtype: DType,
    first: i64,
    stride: i64,
    steps: i64,
}

impl Evaluator<'_> {
    pub(super) fn repeat(&mut self, op: &Op) -> Result<Vec<Held>> {
        let known = |n: usize| Some(self.number(op, op.operands[n]).ok()?.as_constant()?.as_i64());
        let (Some(first), Some(end), Some(stride @ 1..)) = (known(0), known(1), known(2)) else {
            return op.refuse(
                "has bounds that are not constants, or a step below 1",
                "write the number of steps with `arith.constant`",
            );
        };
        let steps =
            (i128::from(end) - i128::from(first) + i128::from(stride) - 1) / i128::from(stride);
        if steps > MAX_TIME_STEPS.into() {
            let fault = format!("takes {steps} steps, and the limit is 2^31");
            return op.refuse(fault, "take fewer in one run");
        }
        let dtype = self.number(op, op.operands[0])?.dtype();
        let counter = Counter { dtype, first, stride, steps: steps.max(0) as i64 };
        let mut carried: Vec<_> = op.operands[3..].iter().map(|&value| self.get(value)).collect();
        if let Some(results) = self.try_time_loop(op, counter, &carried) {
            return Ok(results);
        }
        for value in (first..end).step_by(stride as usize) {
            self.count_step(op)?;
            carried.insert(0, Held::Number(Expr::constant(dtype, Scalar::Int(value))));
            carried = self.region(&op.regions[0], carried)?;
        }
        Ok(carried)
    }

    /// Changes nothing if the loop does not suit. Unrolling then reports any real fault.
    fn try_time_loop(&mut self, op: &Op, counter: Counter, carried: &[Held]) -> Option<Vec<Held>> {
        let inner = op.regions[0].all();
        let is_flat = inner.iter().all(|each| each.name != "scf.for");
        if self.unrolls || self.point.is_some() || counter.steps < 2 || !is_flat {
            return None;
        }
        let rotating: Vec<_> = carried.iter().map(as_memory).collect::<Option<_>>()?;
        let mut states: Vec<_> =
            rotating.iter().copied().zip(op.regions[0].arguments[1..].iter().copied()).collect();
        for field in stored_fields(&inner) {
            let memory =
                as_memory(&self.get(field)).filter(|_| !op.regions[0].arguments.contains(&field));
            let new = memory.filter(|own| states.iter().all(|state| state.0 != *own));
            states.extend(new.map(|own| (own, field)));
        }
        if states.is_empty() || (1..rotating.len()).any(|n| rotating[..n].contains(&rotating[n])) {
            return None;
        }
        let before = (self.graph.checkpoint(), self.memories.clone(), self.snapshots.clone());
        self.rotating = rotating;
        let results = self.time_loop(op, counter, &states);
        self.rotating.clear();
        if results.is_none() {
            self.graph.roll_back(before.0);
            (self.memories, self.snapshots, self.point) = (before.1, before.2, None);
        }
        results
    }

    /// `states` are memories with their names in the body, those that rotate first.
    fn time_loop(
        &mut self,
        op: &Op,
        counter: Counter,
        states: &[(usize, Value)],
    ) -> Option<Vec<Held>> {
        let (body, carried, outside) = (&op.regions[0], self.rotating.len(), self.memories.len());
        let first = |&(memory, name): &(usize, _)| (self.values.name(name), self.memories[memory]);
        let (name, firsts) =
            (self.values.name(body.arguments[0]), Vec::from_iter(states.iter().map(first)));
        let mut open = self.graph.open_loop(counter.steps, name, &firsts).ok()?;
        let number = |value: i64| Expr::constant(DType::I64, Scalar::Int(value));
        let step = self.graph.load(open.counter, Index::axes(0));
        let time = step * number(counter.stride) + number(counter.first);
        let mut arguments = vec![Held::Number(time.cast(counter.dtype))];
        arguments.extend(open.states[..carried].iter().map(|state| self.new_memory(state.current)));
        for (&(memory, _), state) in states.iter().zip(&open.states).skip(carried) {
            self.memories[memory] = state.current;
        }
        let at_start = self.memories.clone();

        let yielded: Vec<_> =
            self.region(body, arguments).ok()?.iter().map(as_memory).collect::<Option<_>>()?;
        let is_state =
            |memory: usize| memory >= outside || states.iter().any(|state| state.0 == memory);
        let only_passes_states = self.memories.len() == at_start.len()
            && (outside..outside + carried).all(|memory| yielded.contains(&memory))
            && (0..outside)
                .all(|memory| is_state(memory) || self.memories[memory] == at_start[memory]);
        if !only_passes_states || self.memories == at_start {
            return None;
        }
        let nexts = yielded.into_iter().chain(states[carried..].iter().map(|state| state.0));
        for (state, memory) in open.states.iter_mut().zip(nexts) {
            state.next = self.memories[memory];
        }
        let is_alike = |state: &raddle_ir::State| {
            self.graph[state.next].extents() == self.graph[state.current].extents()
        };
        open.states.iter().all(is_alike).then_some(())?;

        self.memories.truncate(outside);
        let closed = self.graph.close_loop(open).ok()?.clone();
        let mut results = Vec::new();
        for state in &closed.states {
            let taken = self.graph[state.last].takes();
            let holder = closed.states.iter().position(|each| Some(each.first) == taken)?;
            self.memories[states[holder].0] = state.last;
            results.push(Held::Memory(states[holder].0));
        }
        results.truncate(carried);
        Some(results)
    }
}

const MAX_TIME_STEPS: i64 = 1 << 31;

pub fn as_memory(held: &Held) -> Option<usize> {
    if let Held::Memory(memory) = held { Some(*memory) } else { None }
}

/// The fields that `ops` store to, seen through the views that they make.
fn stored_fields(ops: &[&Op]) -> Vec<Value> {
    let (mut viewed, mut fields) = (FxHashMap::default(), Vec::new());
    for op in ops {
        let original = |value: &Value| *viewed.get(value).unwrap_or(value);
        match &*op.name {
            "stencil.store" => fields.push(original(&op.operands[1])),
            "stencil.apply" => fields.extend(op.inputs_and_destinations().1.iter().map(original)),
            _ if memory::is_view(op) => {
                let source = original(&op.operands[0]);
                viewed.insert(op.results[0], source);
            }
            _ => {}
        }
    }
    fields
}
