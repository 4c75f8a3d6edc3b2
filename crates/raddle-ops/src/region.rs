//! Loops: a region of stages that is repeated, or else a copy of those stages for each step.

use raddle_ir::builder::one_of;
use raddle_ir::limits::MAX_ELEMENTS;
use raddle_ir::{Axis, DType, Extent, Index, Stage, TensorId, TimeLoop};

use crate::shape::{fixed, require_equal, shown};
use crate::{Builder, Result, Value};

/// The most steps of a loop that is written out.
pub const MAX_UNROLLED_STEPS: i64 = 2048;

pub enum Trips {
    Known(Extent),
    /// A condition may end it sooner, and what it collects is 0 from there on.
    AtMost(Extent),
    /// An integer with one element. Nothing can be collected along it.
    Data(Value),
}

/// A loop whose stages are being added.
pub struct OpenLoop {
    /// An `i64` with no axes.
    pub step: Value,
    pub states: Vec<Value>,
    region: TimeLoop,
    trips: Trips,
}

/// What one step gives, or the whole loop.
pub struct Carried {
    pub states: Vec<Value>,
    /// Of the whole loop, these have a first axis for the steps.
    pub slices: Vec<Value>,
}

impl Builder {
    /// Regions do not nest.
    pub fn can_open_loop(&self) -> bool {
        self.open_counter.is_none()
    }

    /// A stage that is never folded, as those that serve a loop must be.
    fn own_stage(&mut self, role: &str, like: &[Extent], stage: Stage) -> Result<TensorId> {
        Ok(self.graph.add_stage(&self.label(role), Axis::lettered(like.to_vec()), stage)?)
    }

    pub fn open_loop(&mut self, trips: Trips, firsts: &[Value]) -> Result<OpenLoop> {
        let (most, count) = match &trips {
            Trips::Known(own) | Trips::AtMost(own) if !own.is_dynamic() && own.get() > 0 => {
                (own.get(), None)
            }
            Trips::Known(own) | Trips::AtMost(own) => {
                (own.get().max(1), Some(own.index().to_expr()))
            }
            Trips::Data(own) => (MAX_ELEMENTS, Some(own.first())),
        };
        let count = count.map(|own| self.own_stage("count", &[], Stage::map(own))).transpose()?;
        let (label, state) = (self.label("step"), self.label("state"));
        let firsts = Vec::from_iter(firsts.iter().map(|first| (&*state, first.id)));
        let most = most.min(MAX_ELEMENTS);
        let region = TimeLoop { count, ..self.graph.open_loop(most, &label, &firsts, false)? };
        self.open_counter = Some(region.counter);
        let states = region.currents().map(|id| self.value(id)).collect();
        Ok(OpenLoop { step: self.value(region.counter), states, region, trips })
    }

    /// A step is taken only while the state at `goes_on`, which has one truth, holds.
    pub fn close_loop(
        &mut self,
        open: OpenLoop,
        next: Carried,
        goes_on: Option<usize>,
    ) -> Result<Carried> {
        let OpenLoop { states, mut region, trips, .. } = open;
        for ((state, old), new) in region.states.iter_mut().zip(&states).zip(&next.states) {
            let [before, after] =
                [old, new].map(|own| format!("{}{}", own.dtype, shown(&own.shape)));
            let refusal =
                || error!(Unsupported, "a carried value changes from {before} to {after}");
            require_equal(&old.shape, &new.shape, refusal)?;
            (old.dtype == new.dtype).then_some(()).ok_or_else(refusal)?;
            state.next = new.id;
        }
        let test =
            goes_on.map(|state| self.own_stage("goes_on", &[], Stage::map(states[state].first())));
        region.condition = test.transpose()?;
        let mut slices = Vec::new();
        for slice in &next.slices {
            let ((Trips::Known(steps), None) | (Trips::AtMost(steps), _)) = (&trips, goes_on)
            else {
                return Err(error!(Unsupported, "the number of its results depends on data"));
            };
            let copy = Stage::map(slice.at(&Index::axes(slice.rank())));
            slices.push((
                self.own_stage("slice", &slice.shape, copy)?,
                Axis::new("t", steps.clone()),
            ));
        }
        self.open_counter = None;
        let lasts = Vec::from_iter(self.graph.close_loop(region, &slices)?.lasts());
        let mut all = Vec::from_iter(lasts.into_iter().map(|id| self.value(id)));
        Ok(Carried { slices: all.split_off(states.len()), states: all })
    }

    /// Takes `step` so many times. It is given the step's number, and the states.
    pub fn repeat(
        &mut self,
        steps: &Extent,
        firsts: Vec<Value>,
        mut step: impl FnMut(&mut Builder, &Value, &[Value]) -> Result<Carried>,
    ) -> Result<Carried> {
        // One step alone fuses with what is around it.
        if self.can_open_loop() && !steps.equals(&1.into()) {
            let open = self.open_loop(Trips::Known(steps.clone()), &firsts)?;
            let next = step(self, &open.step, &open.states)?;
            return self.close_loop(open, next, None);
        }
        let fits = (1..=MAX_UNROLLED_STEPS).contains(&fixed(steps)?);
        let place = "on a GPU or inside another loop";
        ensure!(
            fits,
            Limit,
            "it has {steps} steps, and {place} must have from 1 to {MAX_UNROLLED_STEPS}"
        );
        let (mut states, mut slices) = (firsts, Vec::new());
        for number in 0..steps.get() {
            // With its number as data, each step has the same code, which is compiled once.
            let number =
                Value { scalar: None, ..self.table("step", DType::I64, &[], [number as f64])? };
            let next = step(self, &number, &states)?;
            states = next.states;
            slices.push(next.slices);
        }
        Ok(Carried { states, slices: self.stack_each(&slices)? })
    }

    /// Joins the slices of all steps, of which there are some.
    pub fn stack_each(&mut self, steps: &[Vec<Value>]) -> Result<Vec<Value>> {
        let stack = |position: usize| {
            let shape = &steps[0][position].shape;
            steps.iter().try_for_each(|all| all[position].check_shape("a step's result", shape))?;
            self.map("stacked", &shape![steps.len() as i64, shape], |at| {
                one_of(&at[0], steps.iter().map(|all| all[position].at(&at[1..])))
            })
        };
        (0..steps[0].len()).map(stack).collect()
    }
}

/// The slice of `x` along `axis` at the number `step`, perhaps counted from the end.
pub fn slice_at(
    b: &mut Builder,
    x: &Value,
    axis: usize,
    step: &Value,
    is_backward: bool,
) -> Result<Value> {
    let last = (x.shape[axis].index() - 1).to_expr();
    let position = if is_backward { last - step.first() } else { step.first() }.looked_up();
    b.map("slice", &crate::lists::removed(&x.shape, axis), |at| {
        load!(x, at[..axis], position, at[axis..])
    })
}

/// Moves the steps of what a loop collected to `axis`, perhaps in reverse.
pub fn placed(b: &mut Builder, all: &Value, axis: usize, is_backward: bool) -> Result<Value> {
    b.map("", &shape![all.shape[1..=axis], all.shape[0], all.shape[axis + 1..]], |at| {
        let step = if is_backward {
            all.shape[0].index() - 1 - at[axis].clone()
        } else {
            at[axis].clone()
        };
        load!(all, step, at[..axis], at[axis + 1..])
    })
}
