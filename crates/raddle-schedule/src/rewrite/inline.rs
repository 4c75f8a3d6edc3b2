use raddle_ir::limits::{MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_SIZE};
use raddle_ir::{Stage, TensorId};

use super::Rewriter;
use crate::Refusal;
use crate::limits::MAX_BINDING_SIZE;

impl Rewriter {
    pub(super) fn inline(&mut self, id: TensorId) -> Result<(), Refusal> {
        for (reader, stage) in self.inlined(id)? {
            self.redefine(reader, stage);
        }
        Ok(())
    }

    /// What each reader of `id` becomes when `id` is inlined.
    pub fn inlined(&self, id: TensorId) -> Result<Vec<(TensorId, Stage)>, Refusal> {
        let (tensor, name) = (&self.graph[id], &self.graph[id].name);
        let refuse =
            |reason: String| Refusal::new(reason, "use `compute_at` to compute it near its reader");
        if tensor.is_reduction() {
            return Err(refuse(format!("`{name}` is a reduction, which needs loops of its own")));
        }
        if self.graph.is_output(id) {
            return Err(refuse(format!("`{name}` is an output, so it must be stored")));
        }
        let body = &tensor.stage().expect("steps apply to stages").body;
        let with_body = |&reader: &TensorId| {
            let (stage, reader_name) =
                (self.graph[reader].stage().expect("readers are stages"), &self.graph[reader].name);
            let (mut size, mut by_data) = (u64::from(stage.body.size()), false);
            stage.body.visit(&mut |node| {
                if let Some(load) = node.as_load().filter(|load| load.tensor == id) {
                    size += u64::from(body.size());
                    by_data |= load.affine().is_none();
                }
            });
            if by_data {
                return Err(refuse(format!(
                    "`{reader_name}` reads `{name}` at positions that depend on data"
                )));
            }
            let too_large =
                || refuse(format!("the expression of `{reader_name}` would be too large"));
            if size > MAX_EXPRESSION_SIZE.into()
                || stage.body.depth() + body.depth() > MAX_EXPRESSION_DEPTH
            {
                return Err(too_large());
            }
            let replaced = stage.body.replace_loads(|load| {
                (load.tensor == id).then(|| load.affine()).flatten().map(|at| body.at(&at))
            });
            let body = replaced.simplified(&self.graph[reader].ranges());
            let longest = std::cell::Cell::new(0);
            body.map_indices(&|index| {
                longest.set(index.size().max(longest.get()));
                index.clone()
            });
            if longest.get() > MAX_BINDING_SIZE {
                return Err(too_large());
            }
            Ok((reader, Stage { body, ..stage.clone() }))
        };
        self.readers(id).iter().map(with_body).collect()
    }
}
