use raddle_ir::limits::{MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_SIZE};
use raddle_ir::{Expr, Index, Load, Stage, Subscript, Tensor, TensorId, Var};

use super::Rewriter;
use crate::Refusal;
use crate::limits::MAX_BINDING_SIZE;

/// The most terms of a reduction that is written out in its readers.
const MAX_TERMS: i64 = 64;

impl Rewriter {
    pub(super) fn inline(&mut self, id: TensorId) -> Result<(), Refusal> {
        if let Some(sums) = self.sparse_sums(id) {
            return sums.into_iter().try_for_each(|sum| self.inline_scatter(id, sum));
        }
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
        let own = tensor.stage().expect("steps apply to stages");
        let Some(body) = &own.written_out(tensor.rank(), MAX_TERMS) else {
            let reason = format!(
                "`{name}` is a reduction of more than {MAX_TERMS} terms, which needs loops of its own"
            );
            return Err(refuse(reason));
        };
        if own.recurrence.is_some() {
            return Err(refuse(format!("`{name}` reads its own elements, so it must be stored")));
        }
        if self.graph.is_kept(id) {
            let kind = if self.graph.is_output(id) { "an output" } else { "a field" };
            return Err(refuse(format!("`{name}` is {kind}, so it must be stored")));
        }
        let with_body = |&reader: &TensorId| {
            let (stage, reader_name) =
                (self.graph[reader].stage().expect("readers are stages"), &self.graph[reader].name);
            let (mut size, mut by_data) = (u64::from(stage.body.size()), false);
            stage.body.visit(&mut |node| {
                if let Some(load) = node.as_load().filter(|load| load.tensor == id) {
                    size += u64::from(body.size());
                    by_data |= self.read_through(id, body, load).is_none();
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
                (load.tensor == id).then(|| self.read_through(id, body, load)).flatten()
            });
            let body = replaced.simplified(&self.graph[reader].ranges());
            if body.any_index(|index| index.size() > MAX_BINDING_SIZE) {
                return Err(too_large());
            }
            if let Some(field) = self.overwritten_before(reader, tensor, &body) {
                let field = &self.graph[field].name;
                return Err(Refusal::new(
                    format!("`{reader_name}` would read `{field}` once it is overwritten"),
                    "remove this step",
                ));
            }
            Ok((reader, Stage { body, ..stage.clone() }))
        };
        self.readers(id).iter().map(with_body).collect()
    }

    /// The `body` of `id` at the place of a load. A position from data can pass only through a view, to
    /// an axis that is just as long.
    fn read_through(&self, id: TensorId, body: &Expr, load: &Load) -> Option<Expr> {
        if let Some(at) = load.affine() {
            return Some(body.at(&at));
        }
        let view = body.as_load()?;
        let known = Vec::from_iter(
            load.subscripts.iter().map(|own| own.as_affine().cloned().unwrap_or_default()),
        );
        let inner = Vec::from_iter(
            view.affine()?.iter().map(|own| own.simplified(&self.graph[id].ranges())),
        );
        let mut subscripts =
            Vec::from_iter(inner.iter().map(|own| Subscript::from(own.at(&known))));
        for (axis, lookup) in
            load.subscripts.iter().enumerate().filter(|own| own.1.as_affine().is_none())
        {
            let mut users = (0..inner.len()).filter(|&n| inner[n].uses(Var::axis(axis)));
            let (place, None) = (users.next()?, users.next()) else { return None };
            let is_as_long = self.graph[view.tensor].axes[place]
                .extent
                .equals(&self.graph[id].axes[axis].extent);
            subscripts[place] =
                (is_as_long && inner[place] == Index::axis(axis)).then(|| lookup.clone())?;
        }
        Some(self.graph.load(view.tensor, subscripts))
    }

    /// A field that `inlined` reads, and that may be gone by the time `reader` evaluates `body`.
    fn overwritten_before(
        &self,
        reader: TensorId,
        inlined: &Tensor,
        body: &Expr,
    ) -> Option<TensorId> {
        let ranges = self.graph[reader].ranges();
        let own =
            self.graph.load(reader, Index::axes(self.graph[reader].rank())).simplified(&ranges);
        let is_elsewhere =
            |load: &&Load| Some(&load.subscripts) != own.as_load().map(|own| &own.subscripts);
        inlined.loaded().into_iter().find(|&field| match self.graph.successor(field) {
            Some(update) if update == reader => {
                body.loads().into_iter().filter(is_elsewhere).any(|load| load.tensor == field)
            }
            // Stages were made in an order in which they can run.
            update => update.is_some_and(|update| update < reader),
        })
    }
}
