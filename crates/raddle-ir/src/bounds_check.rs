//! Proves that a stage's loads stay inside their tensors.

use crate::index::Facts;
use crate::{Axis, Condition, Graph, GraphError, Index, Size, Tensor};

impl Graph {
    /// What holds of the sizes in every run.
    pub fn size_conditions(&self) -> Vec<Condition> {
        self.sizes.iter().map(Size::condition).collect()
    }

    /// What holds at each point of a stage.
    pub fn facts_inside(&self, tensor: &Tensor) -> Facts {
        let mut inside = tensor.evaluates(&Index::axes(tensor.all_axes().count()));
        inside.retain(|condition| condition.0.is_dynamic());
        Facts::new(tensor.ranges()).assuming(self.size_conditions().iter().chain(&inside))
    }

    /// No axis is empty in only some runs, so that a reduction always has a first point.
    pub(crate) fn check_dynamic_axes(&self, tensor: &Tensor) -> Result<(), GraphError> {
        let is_filled = |axis: &&Axis| {
            let facts = Facts::default().assuming(&self.size_conditions());
            facts.proves(&Condition::at_least(axis.extent.index(), 1))
        };
        match tensor.all_axes().find(|axis| axis.extent.is_dynamic() && !is_filled(axis)) {
            Some(axis) => Err(GraphError::MaybeEmpty {
                tensor: tensor.label.clone(),
                extent: axis.extent.to_string(),
            }),
            None => Ok(()),
        }
    }

    pub fn check_bounds(&self, reader: &Tensor) -> Result<(), GraphError> {
        let Some(stage) = reader.stage().filter(|_| reader.elements() > 0) else { return Ok(()) };
        let everywhere = self.facts_inside(reader);
        let mut result = Ok(());
        stage.body.guarded_loads(&mut |load, known| {
            let source = &self[load.tensor];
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
