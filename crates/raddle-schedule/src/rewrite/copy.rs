//! `pack` with no loop: a whole copy, which is a stage like any other.

use raddle_ir::{Definition, Graph, Index, Stage, TensorId, TimeLoop};

use super::{Rewriter, free_name, source_named, too_large};
use crate::Refusal;

impl Rewriter {
    pub(super) fn copy(
        &mut self,
        id: TensorId,
        tensor: &str,
        name: Option<&str>,
    ) -> Result<(), Refusal> {
        if self.graph[id].name == tensor && self.graph[id].update().is_none() {
            return self.move_to_copy(id, name);
        }
        let source = source_named(&self.graph, id, &self.graph[id].loaded(), tensor)?;
        let is_state = |each: &TimeLoop| {
            each.state_of(&self.graph, source)
                .filter(|_| source > each.counter && each.body(&self.graph).contains(&id))
        };
        let mut loops = self.graph.time_loops().iter().enumerate();
        if let Some((number, state)) =
            loops.find_map(|(number, each)| Some((number, is_state(each)?)))
        {
            return self.copy_ring(number, state, name);
        }
        let copy = add_copy(&mut self.graph, source, name)?;
        let stage = self.graph[id].stage().expect("steps apply to stages");
        self.redefine(id, Stage { body: stage.body.redirect(source, copy), ..stage.clone() });
        Ok(())
    }

    /// Moves a stage to a working copy, of which `id` becomes a copy in turn.
    fn move_to_copy(&mut self, id: TensorId, name: Option<&str>) -> Result<(), Refusal> {
        let name = free_name(&self.graph, name, format!("{}_packed", self.graph[id].name))?;
        let body = self.graph[id].stage().expect("steps apply to stages").body.clone();
        let (moved, label) = (
            self.graph.move_stage(id, &name, body).map_err(too_large)?,
            self.graph[id].label.clone(),
        );
        self.graph.relabel(moved, &label);
        self.redefine(id, Stage::map(self.graph.load(moved, Index::axes(self.graph[id].rank()))));
        Ok(())
    }

    /// Gives a field that a time loop changes a working copy, and each that it rotates with.
    fn copy_ring(
        &mut self,
        number: usize,
        state: usize,
        name: Option<&str>,
    ) -> Result<(), Refusal> {
        let each = self.graph.time_loops()[number].clone();
        if each.states[state].is_packed {
            return Err(Refusal::new("the field already has a working copy", "remove this step"));
        }
        let mut copies = Vec::new();
        for member in each.ring(&self.graph, state) {
            let name = name.filter(|_| member == state);
            let first = each.states[member].first;
            let copy = add_copy(&mut self.graph, first, name)?;
            // A start that is computed only to be copied is computed in the copy.
            let is_plain = |own: &&Stage| {
                own.is_plain_map()
                    && own
                        .body
                        .loads()
                        .iter()
                        .all(|load| self.graph.successor(load.tensor).is_none())
            };
            if let Some(stage) = self.graph[first].stage().filter(is_plain).cloned() {
                self.graph.redefine(copy, Definition::Stage(stage));
            }
            copies.push((member, copy));
        }
        self.graph.move_states(number, &copies).map_err(too_large)?;
        self.readers = self.graph.readers();
        Ok(())
    }
}

pub(crate) fn add_copy(
    graph: &mut Graph,
    source: TensorId,
    name: Option<&str>,
) -> Result<TensorId, Refusal> {
    let name = free_name(graph, name, format!("{}_packed", graph[source].name))?;
    let (axes, label) = (graph[source].axes.clone(), graph[source].label.clone());
    let stage = Stage::map(graph.load(source, Index::axes(axes.len())));
    let copy = graph.add_stage(&name, axes, stage).map_err(too_large)?;
    graph.relabel(copy, &label);
    Ok(copy)
}
