//! An output of which only the last position along an axis is wanted.

use indexmap::IndexMap;

use crate::{Condition, Definition, Expr, Graph, GraphError, Index, Stage, TensorId};

impl Graph {
    /// Gives the output at `position` a length of 1 along `axis`, as it does to each stage of which
    /// no more is then needed. A run must leave the axis some position.
    pub fn keep_last(&mut self, position: usize, axis: usize) -> Result<(), GraphError> {
        let whole = self.outputs[position].tensor;
        let last = self[whole].axes[axis].extent.index() - 1;
        if !self.proves(&Condition(last.clone())) {
            self.guards.push(Condition(last.clone()));
        }
        let (label, axes) = (format!("{}/last", self[whole].label), self[whole].axes.clone());
        let copy = Stage::map(self.load(whole, Index::axes(axes.len())));
        let root = self.add_stage(&label, axes, copy)?;
        self.outputs[position].tensor = root;

        let (readers, mut cut) = (self.readers(), IndexMap::from([(root, axis)]));
        for id in self.live().into_iter().rev().filter(|&id| self.can_be_cut(id)) {
            let follows = |axis: usize, reader: &TensorId| {
                let own = cut.get(reader).map(|&own| Index::axis(own));
                let loads = self[*reader].stage().map_or(Vec::new(), |own| own.body.loads());
                let mut loads = loads.into_iter().filter(|load| load.tensor == id);
                own.is_some() && loads.all(|load| load.subscripts[axis].as_affine() == own.as_ref())
            };
            let found = (0..self[id].rank())
                .find(|&axis| readers[id.position()].iter().all(|reader| follows(axis, reader)));
            cut.extend(found.map(|axis| (id, axis)));
        }

        let mut short = IndexMap::new();
        for (&id, &axis) in cut.iter().rev() {
            let (mut tensor, mut point) =
                (self[id].clone(), Index::axes(self[id].all_axes().count()));
            (tensor.axes[axis].extent, point[axis]) = (1.into(), last.clone());
            let stage = tensor.stage().expect("only stages are cut");
            let body = stage.body.at(&point).replace_loads(|load| {
                let (&new, mut subscripts) = (short.get(&load.tensor)?, load.subscripts.clone());
                subscripts[cut[&load.tensor]] = Index::default().into();
                Some(Expr::load(new, self[new].dtype, subscripts))
            });
            let definition = Definition::Stage(Stage { body, ..stage.clone() });
            let new = self.add(&tensor.label, tensor.dtype, tensor.axes.clone(), definition)?;
            self.tensors[new.position()].awaits = tensor.awaits.max(self[new].awaits);
            self.lenient.extend(self.lenient.contains(&id).then_some(new));
            short.insert(id, new);
        }
        // The copy is of use only if what it reads has stayed whole.
        self.outputs[position].tensor = *short.get(&whole).unwrap_or(&short[&root]);
        Ok(())
    }

    fn can_be_cut(&self, id: TensorId) -> bool {
        let is_plain = self[id].stage().is_some_and(|own| own.recurrence.is_none());
        is_plain && !self.is_kept(id) && self.loop_of(id).is_none()
    }
}
