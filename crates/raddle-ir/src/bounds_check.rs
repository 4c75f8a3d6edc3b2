//! Proves that a stage's loads stay inside their tensors.

use crate::index::Facts;
use crate::{Axis, Condition, Definition, Expr, Graph, GraphError, Index, Size, Stage, Tensor};

impl Graph {
    /// What holds of the sizes in every run.
    pub fn size_conditions(&self) -> Vec<Condition> {
        let ranges = self.sizes.iter().filter(|size| size.least > 1).map(Size::condition);
        ranges.chain(self.guards.iter().cloned()).collect()
    }

    /// What holds at each point of a stage.
    pub fn facts_inside(&self, tensor: &Tensor) -> Facts {
        let mut inside = tensor.evaluates(&Index::axes(tensor.all_axes().count()));
        inside.retain(|condition| condition.0.is_dynamic());
        Facts::new(tensor.ranges()).assuming(self.size_conditions().iter().chain(&inside))
    }

    /// Whether it holds in every run.
    pub fn proves(&self, goal: &Condition) -> bool {
        goal.decide(&Default::default()) == Some(true)
            || Facts::default().assuming(&self.size_conditions()).proves(goal)
    }

    pub(crate) fn check_dynamic_axes(&self, tensor: &Tensor) -> Result<(), GraphError> {
        let mut dynamic = tensor.all_axes().filter(|axis| axis.extent.is_dynamic());
        match dynamic.find(|axis| !self.proves(&Condition(axis.extent.index()))) {
            Some(axis) => Err(GraphError::MaybeNegative {
                tensor: tensor.label.clone(),
                extent: axis.extent.to_string(),
            }),
            None => Ok(()),
        }
    }

    /// A reduction always has a first point. Where a run may leave it none, it gets one that adds nothing.
    pub(crate) fn fill_empty_reduction(&self, tensor: &mut Tensor) {
        let Definition::Stage(stage) = &mut tensor.definition else { return };
        let is_filled = |axis: &Axis| Condition::at_least(axis.extent.index(), 1);
        for axis in stage.reduction.iter_mut().filter(|axis| axis.extent.is_dynamic()) {
            let known = self.size_conditions().into_iter().chain(tensor.axes.iter().map(is_filled));
            if !Facts::default().assuming(&Vec::from_iter(known)).proves(&is_filled(axis)) {
                let nothing = stage.reducer.identity(stage.body.dtype());
                stage.body = Expr::when(vec![is_filled(axis)], stage.body.clone(), nothing);
                axis.extent = axis.extent.at_least_one();
            }
        }
    }

    /// Whether the loads of `value` are in bounds at every point of `reader`.
    pub fn reads_inside(&self, reader: &Tensor, value: &Expr) -> bool {
        let stage = reader.stage().map(|own| Stage { body: value.clone(), ..own.clone() });
        stage.is_some_and(|own| {
            self.check_bounds(&Tensor { definition: Definition::Stage(own), ..reader.clone() })
                .is_ok()
        })
    }

    pub fn check_bounds(&self, reader: &Tensor) -> Result<(), GraphError> {
        let Some(stage) = reader.stage().filter(|_| reader.elements() > 0) else { return Ok(()) };
        let everywhere = self.facts_inside(reader);
        let mut result = Ok(());
        stage.body.guarded_loads(&mut |load, known| {
            let source = self.tensors.get(load.tensor.position()).unwrap_or(reader);
            assert_eq!(load.subscripts.len(), source.rank(), "rank of a load of {}", source.name);
            let facts = everywhere.assuming(known);
            for (dimension, (subscript, axis)) in
                load.subscripts.iter().zip(&source.axes).enumerate()
            {
                let Some(index) = subscript.as_affine().filter(|_| result.is_ok()) else {
                    continue;
                };
                let inside = index.bounds(&facts.ranges).is_bounded()
                    && axis.holds(index).iter().all(|goal| facts.proves(goal));
                if !inside && !facts.is_impossible() {
                    result = Err(GraphError::OutOfBounds {
                        reader: reader.label.clone(),
                        tensor: source.label.clone(),
                        dimension,
                        subscript: index.show(&|var| self.var_name(reader, var)),
                        extent: axis.extent.show_value(),
                    });
                }
            }
        });
        result
    }
}
