//! Gives the states of a loop memories that its steps update and pass round, so that no step copies.

use rustc_hash::FxHashSet;

use super::patch::{Patch, border_and_interior};
use super::{State, TimeLoop};
use crate::{
    Axis, BinaryOp, DType, Definition, Expr, Graph, GraphError, Index, Load, Stage, TensorId,
};

type Result<T> = std::result::Result<T, GraphError>;

impl Graph {
    /// Makes every loop work in place. Each tensor keeps its values.
    pub fn place_loops(&mut self) -> Result<()> {
        let pure = (0..self.time_loops.len()).filter(|&n| !self.time_loops[n].is_in_place);
        Vec::from_iter(pure).into_iter().try_for_each(|number| self.place_loop(number))
    }

    fn place_loop(&mut self, number: usize) -> Result<()> {
        let mut each = self.time_loops[number].clone();
        let results = Vec::from_iter(each.states.iter().map(|state| state.last));
        let readers = self.readers();
        let taken = match each.condition {
            Some(_) => Some(self.count_steps(number, &mut each)?),
            None => None,
        };
        for position in 0..each.states.len() {
            let State { first, current, .. } = each.states[position];
            let is_own = |reader: &TensorId| self.number_of_loop(*reader) == Some(number);
            let is_private = self[first].stage().is_some()
                && !self.is_kept(first)
                && !each.states.iter().any(|state| state.next == first)
                && readers.get(first.position()).is_none_or(|all| all.iter().all(is_own));
            let label = format!("{}_first", self[current].label);
            let first = if is_private { first } else { self.add_copy(&label, first)? };
            self.start_state(number, &mut each.states[position], first);
        }
        self.update_states(number, &mut each)?;
        let varying = FxHashSet::from_iter(each.body(self).into_iter().chain(each.currents()));
        for position in 0..each.collected.len() {
            let (slice, whole) = (each.collected[position].slice, each.collected[position].last);
            let first = self.add_zeros(&format!("{}_first", self[slice].label), whole)?;
            each.collected[position].first = Some(first);
            let stage = self[slice].stage().expect("a slice is computed");
            let is_field = |load: &Load| {
                let is_sampled = |id: &TensorId| (*id == load.tensor) == varying.contains(id);
                self[slice].loaded().iter().all(is_sampled)
            };
            let search = stage.searching(self, self[slice].rank()).filter(|_| !self.is_for_gpu);
            if let Some(search) = search.filter(|_| stage.body.as_load().is_some_and(is_field)) {
                self.redefine(slice, Definition::Stage(search));
            }
        }
        each.is_in_place = true;

        // Where a loop may stop early, the number of its steps says which memory has which state.
        let is_settled = |state: usize| !each.may_stop() || each.ring(self, state).len() == 1;
        let unsettled = Vec::from_iter((0..results.len()).filter(|&state| !is_settled(state)));
        for position in 0..each.states.len() {
            if position >= results.len() || unsettled.contains(&position) {
                each.states[position].last =
                    self.add_last(number, each.states[position].current, None)?;
            }
        }
        self.time_loops[number] = each.clone();
        self.define_lasts(number);
        for position in unsettled {
            let count = taken.map(|state| each.states[state].last).or(each.count);
            let count =
                self.load(count.expect("the loop may stop"), Index::axes(0)).cast(DType::I64);
            let (ring, point) =
                (each.ring(self, position), Index::axes(self[results[position]].rank()));
            let length = ring.len() as i64;
            let turn = count
                .clamp(0.0, each.steps as f64)
                .binary(BinaryOp::Rem, count.like(length as f64));
            let after = |steps: i64| {
                let state = ring[(steps - each.steps).rem_euclid(length) as usize];
                self.load(each.states[state].last, point.clone())
            };
            let value = (1..length).fold(after(0), |other, steps| {
                turn.clone().binary(BinaryOp::Eq, turn.like(steps as f64)).pick(after(steps), other)
            });
            self.redefine(results[position], Definition::Stage(Stage::map(value)));
        }
        Ok(())
    }

    /// Adds a state that counts the steps taken, and returns its position.
    fn count_steps(&mut self, number: usize, each: &mut TimeLoop) -> Result<usize> {
        let label = format!("{}_taken", self[each.counter].label);
        let first = self.add_zeros(&format!("{label}_first"), each.counter)?;
        let mut state = self.add_state(number, &label, first)?;
        let more = Stage::map(self.load(state.current, Index::axes(0)) + 1.0);
        state.next = self.add_stage(&format!("{label}_next"), Vec::new(), more)?;
        each.states.push(state);
        Ok(each.states.len() - 1)
    }

    /// A state that another takes over as it is keeps its memory. Each next value that is computed
    /// overwrites the state at the end of that chain, or a spare one if that is still to be read.
    fn update_states(&mut self, number: usize, each: &mut TimeLoop) -> Result<()> {
        let (mut body, count) = (each.body(self), each.states.len());
        let tested = self.needed_until(each.condition, |id| id <= each.counter);
        let (mut heirs, mut computed) = (vec![None; count], Vec::new());
        for position in 0..count {
            let State { next, current, .. } = each.states[position];
            let passed = each.currents().position(|own| own == next);
            if let Some(heir) = passed.map(|state| &mut heirs[state]).filter(|own| own.is_none()) {
                *heir = Some(position);
                continue;
            }
            let is_plain = self[next]
                .stage()
                .is_some_and(|own| !own.is_reduction() && own.recurrence.is_none());
            let is_free =
                !tested.contains(&next) && computed.iter().all(|own: &(_, _)| own.0 != next);
            if !(is_plain && is_free && body.contains(&next)) {
                let copy = self.add_copy(&format!("{}_next", self[current].label), next)?;
                each.states[position].next = copy;
                body.push(copy);
            }
            computed.push((each.states[position].next, position));
        }
        let is_read_after = |graph: &Graph, read: TensorId, stage: TensorId| {
            let is_later = |id: &&TensorId| **id > stage && !tested.contains(id);
            body.iter().filter(is_later).any(|&id| graph[id].sources().contains(&read))
        };
        let nexts = Vec::from_iter(each.results());
        for (next, position) in computed {
            let end = std::iter::successors(Some(position), |&state| heirs[state]).last();
            let mut base = each.states[end.expect("the chain has a start")].current;
            // Borders and sources are written into the stage that they patch, which then starts the run.
            let mut run = vec![(next, Patch::of(self, next))];
            while let Some((id, Some(Patch { base: kept, .. }))) = run.last()
                && self[*kept].stage().is_some_and(Stage::is_plain_map)
                && body.contains(kept)
                && !tested.contains(kept)
                && !nexts.contains(kept)
                && self.successor(*kept).is_none()
                && !is_read_after(self, *kept, *id)
            {
                run.push((*kept, Patch::of(self, *kept)));
            }
            let boxes = |own: &(_, Option<Patch>), of: TensorId| {
                own.1.as_ref().is_some_and(|patch| !patch.is_sparse && patch.base == of)
            };
            while let [.., second, first] = &run[..]
                && (is_read_after(self, base, first.0)
                    || !boxes(first, base) && !boxes(second, first.0))
            {
                run.pop();
            }
            let mut first = run.pop().expect("it has `next`");
            let is_pointwise = |offsets: Vec<Vec<i64>>| offsets.iter().flatten().all(|&n| n == 0);
            if !boxes(&first, base) && !self[first.0].offsets_into(base).is_some_and(is_pointwise)
                || is_read_after(self, base, first.0)
            {
                let label = format!("{}_spare", self[base].label);
                let first = self.add_zeros(&format!("{label}_first"), base)?;
                let mut spare = State { next: base, ..self.add_state(number, &label, first)? };
                self.start_state(number, &mut spare, first);
                each.states.push(spare);
                base = spare.current;
            }
            // A border of its own spares the interior its masks. On a GPU each part would be a launch.
            let is_alone =
                body.iter().all(|&id| id == first.0 || !self[id].loaded().contains(&base));
            let parts = border_and_interior(&self[first.0]);
            if let Some(mut parts) =
                parts.filter(|_| is_alone && !boxes(&first, base) && !self.is_for_gpu)
            {
                let ((region, value), old) = (parts.pop().expect("it has an interior"), base);
                for (slab, value) in parts {
                    let (label, axes) =
                        (format!("{}_border", self[first.0].label), self[first.0].axes.clone());
                    base = self.add_stage(
                        &label,
                        axes,
                        Stage::update(base, slab, value.redirect(old, base)),
                    )?;
                }
                first.1 = Some(Patch {
                    base,
                    region,
                    value: value.redirect(old, base),
                    is_sparse: false,
                });
            }
            for (id, patch) in [first].into_iter().chain(run.into_iter().rev()) {
                let whole = self[id].extents().into_iter().map(|extent| (0, extent)).collect();
                let all = (whole, self[id].stage().expect("it is computed").body.clone());
                let patch = patch.filter(|own| own.base == base);
                let (region, value) = patch.map_or(all, |own| (own.region, own.value));
                self.redefine(id, Definition::Stage(Stage::update(base, region, value)));
                self.note_succession(id);
                base = id;
            }
        }
        Ok(())
    }

    fn add_copy(&mut self, label: &str, of: TensorId) -> Result<TensorId> {
        let filling =
            self[of].stage().filter(|own| !own.is_reduction()).map(|own| own.body.clone());
        let value = filling.filter(|own| own.as_constant().is_some());
        let value = value.unwrap_or_else(|| self.load(of, Index::axes(self[of].rank())));
        self.add_stage(label, self[of].axes.clone(), Stage::map(value))
    }

    pub(super) fn add_zeros(&mut self, label: &str, like: TensorId) -> Result<TensorId> {
        let (axes, zero) =
            (Axis::lettered(self[like].extents()), Expr::number(self[like].dtype, 0.0));
        self.add_stage(label, axes, Stage::map(zero))
    }
}
