use raddle_ir::index::ceil_div;
use raddle_ir::{Condition, Index};

use super::{Tree, unprefixed};
use crate::Refusal;
use crate::nest::{Loop, for_each_block, loop_mut};

impl Tree<'_> {
    pub(super) fn split(
        &mut self,
        of: &str,
        factor: i64,
        names: Option<&(String, String)>,
    ) -> Result<(), Refusal> {
        let old = self.find_unmarked(of)?;
        if factor < 1 {
            return Err(Refusal::new(
                format!("the factor is {factor}"),
                "use a factor of 1 or more",
            ));
        }
        let default = (format!("{}o", unprefixed(of)), format!("{}i", unprefixed(of)));
        let (outer, inner) = names.unwrap_or(&default);
        let [outer, inner] = self.new_names(&[of], [outer, inner])?;
        let factor = factor.min(old.extent);
        let outer = Loop {
            var: self.vars.fresh(),
            extent: ceil_div(old.extent, factor),
            name: outer,
            ..old.header()
        };
        let inner = Loop { var: self.vars.fresh(), extent: factor, name: inner, ..old.header() };
        let value = Index::from(outer.var) * factor + inner.var;

        let place = loop_mut(&mut self.nodes, old.var);
        let mut body = std::mem::take(&mut place.body);
        for_each_block(&mut body, &mut |block| {
            block.substitute(&|var| (var == old.var).then(|| value.clone()));
            if old.extent % factor != 0 {
                block.guards.push(Condition::less(value.clone(), old.extent));
            }
        });
        *place = Loop { body: inner.around(body), ..outer };
        Ok(())
    }
}
