//! Proves that a stage's loads stay inside their tensors.

use crate::index::Facts;
use crate::{Condition, Graph, GraphError, Tensor};

impl Graph {
    pub fn check_bounds(&self, reader: &Tensor) -> Result<(), GraphError> {
        let Some(stage) = reader.stage().filter(|_| reader.elements() > 0) else { return Ok(()) };
        let everywhere = Facts::new(reader.ranges());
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
                    && Condition::within(index, axis.size()).iter().all(|goal| facts.proves(goal));
                if !inside && !facts.is_impossible() {
                    result = Err(GraphError::OutOfBounds {
                        reader: reader.label.clone(),
                        tensor: source.label.clone(),
                        dimension,
                        subscript: index.show(&|var| reader.axis_name(var)),
                        extent: axis.size(),
                    });
                }
            }
        });
        result
    }
}
