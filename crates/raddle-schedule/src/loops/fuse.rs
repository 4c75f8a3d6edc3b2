use raddle_ir::Index;
use raddle_ir::limits::MAX_DYNAMIC_POINTS;

use super::{Tree, unprefixed};
use crate::Refusal;
use crate::nest::{Loop, for_each_block, loop_mut};

impl Tree<'_> {
    pub(super) fn fuse(&mut self, names: &[String], name: Option<&str>) -> Result<(), Refusal> {
        let parts =
            names.iter().map(|name| self.find_unmarked(name)).collect::<Result<Vec<_>, _>>()?;
        let Some(top) = parts.first() else {
            return Err(Refusal::new(
                "it names no loop",
                "name the loops to fuse, outermost first",
            ));
        };
        let chain = self.chain(top.var);
        if chain.len() < parts.len() || chain.iter().zip(&parts).any(|(a, b)| a.var != b.var) {
            let help =
                format!("bring them together first, with `reorder({}, ...)`", names.join(", "));
            return Err(Refusal::new("the loops are not directly nested in this order", help));
        }
        if parts.iter().any(|part| part.reduces != top.reduces) {
            let reason = "it mixes spatial loops with reduction loops";
            return Err(Refusal::new(
                reason,
                "fuse each kind on its own, or `rfactor` the reduction loop",
            ));
        }
        let shape: Vec<_> = parts.iter().map(|part| part.extent).collect();
        let extent = shape.iter().fold(1i64, |count, &n| count.saturating_mul(n));
        if extent > MAX_DYNAMIC_POINTS {
            return Err(Refusal::new("the fused loop would be too long", "fuse fewer loops"));
        }
        let mut body = chain[parts.len() - 1].body.clone();
        let replaced: Vec<_> = names.iter().map(String::as_str).collect();
        let joined: String = replaced.iter().map(|name| unprefixed(name)).collect();
        let [name] = self.new_names(&replaced, [name.unwrap_or(&joined)])?;

        let var = self.vars.fresh();
        let digits = Index::from(var).unflatten(&shape);
        let value = |var| parts.iter().position(|part| part.var == var).map(|n| digits[n].clone());
        for_each_block(&mut body, &mut |block| block.substitute(&value));
        *loop_mut(&mut self.nodes, top.var) = Loop { var, extent, name, body, ..top.header() };
        Ok(())
    }
}
