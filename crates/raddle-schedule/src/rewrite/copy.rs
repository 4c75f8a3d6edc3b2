//! `pack` with no loop: a whole copy, which is a stage like any other.

use raddle_ir::{Graph, Index, Stage, TensorId};

use super::{Rewriter, free_name, source_named, too_large};
use crate::Refusal;

impl Rewriter {
    pub(super) fn copy(
        &mut self,
        id: TensorId,
        tensor: &str,
        name: Option<&str>,
    ) -> Result<(), Refusal> {
        let source = source_named(&self.graph, id, &self.graph[id].loaded(), tensor)?;
        let copy = add_copy(&mut self.graph, source, name)?;
        let stage = self.graph[id].stage().expect("steps apply to stages");
        self.redefine(id, Stage { body: stage.body.redirect(source, copy), ..stage.clone() });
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
