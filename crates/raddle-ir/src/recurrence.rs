//! Stages that read their own earlier elements.

use crate::{Definition, GraphError, Index, Load, Tensor, TensorId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recurrence {
    /// The tensor that the stage defines.
    pub own: TensorId,
    /// Every axis, outermost first, with whether it runs downwards. In this order each element comes
    /// after those that it reads.
    pub order: Vec<(usize, bool)>,
}

impl Tensor {
    pub fn recurrence(&self) -> Option<&Recurrence> {
        self.stage()?.recurrence.as_ref()
    }

    /// How far each element that a recurrence reads lies from the one that it computes.
    pub fn own_offsets(&self) -> Vec<Vec<i64>> {
        self.recurrence().and_then(|each| self.offsets_into(each.own)).unwrap_or_default()
    }

    /// Whether elements that differ along this axis can depend on each other.
    pub fn is_ordered_along(&self, axis: usize) -> bool {
        self.own_offsets().iter().any(|offset| offset.get(axis).is_some_and(|&n| n != 0))
    }

    /// `None` if one is not constant.
    pub(crate) fn offsets_into(&self, id: TensorId) -> Option<Vec<Vec<i64>>> {
        let ranges = self.ranges();
        let along =
            |(axis, at): (usize, Index)| (at - Index::axis(axis)).simplified(&ranges).as_constant();
        let offset = |load: &Load| load.affine()?.into_iter().enumerate().map(along).collect();
        self.stage()?
            .body
            .loads()
            .into_iter()
            .filter(|load| load.tensor == id)
            .map(offset)
            .collect()
    }

    /// Finds the order of a stage that reads `own`, which is the id that it is about to get.
    pub(crate) fn find_recurrence(&mut self, own: TensorId) -> Result<(), GraphError> {
        if !self.loaded().contains(&own) {
            return Ok(());
        }
        let offsets = self.offsets_into(own).filter(|_| !self.is_reduction());
        let mut offsets = offsets.ok_or_else(|| GraphError::VaryingOffset(self.label.clone()))?;
        let mut order = Vec::<(usize, bool)>::new();
        while let Some((axis, descends)) = (0..self.rank())
            .filter(|axis| order.iter().all(|taken| taken.0 != *axis))
            .flat_map(|axis| [(axis, false), (axis, true)])
            .find(|&(axis, down)| offsets.iter().all(|at| at[axis] == 0 || (at[axis] > 0) == down))
        {
            offsets.retain(|offset| offset[axis] == 0);
            order.push((axis, descends));
        }
        if !offsets.is_empty() {
            return Err(GraphError::NoOrder { tensor: self.label.clone(), offsets });
        }
        if let Definition::Stage(stage) = &mut self.definition {
            stage.recurrence = Some(Recurrence { own, order });
        }
        Ok(())
    }
}
