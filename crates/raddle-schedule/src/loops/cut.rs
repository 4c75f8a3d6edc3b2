use raddle_ir::Index;
use rustc_hash::FxHashMap;

use super::{Tree, segment_prefix};
use crate::Refusal;
use crate::nest::{Loop, Node, for_each_block, for_each_loop, loop_mut, siblings_mut};

impl Tree<'_> {
    pub(super) fn cut(
        &mut self,
        of: &str,
        at: i64,
        names: Option<&(String, String)>,
    ) -> Result<(), Refusal> {
        let old = self.find(of)?;
        if at < 1 || at >= old.extent {
            let reason = format!(
                "`{of}` has {} iterations, so a cut at {at} leaves a segment empty",
                old.extent
            );
            return Err(Refusal::new(reason, "cut after the first iteration and before the end"));
        }
        let (first, second) = names.map_or(("first", "second"), |(a, b)| (a.as_str(), b.as_str()));
        let [first, second] = self.new_names(&[of], [first, second])?;
        let body = std::mem::take(&mut loop_mut(&mut self.nodes, old.var).body);
        let factors = self.unroll_factors.clone();

        let segments =
            [(first, 0, at), (second, at, old.extent - at)].map(|(name, start, extent)| {
                let (var, mut body) = (self.vars.fresh(), body.clone());
                let mut values = FxHashMap::from_iter([(old.var, Index::from(var) + start)]);
                let mut renamed = vec![(of.to_owned(), name.clone())];
                for_each_loop(&mut body, &mut |inner| {
                    let fresh = self.vars.fresh();
                    values.insert(std::mem::replace(&mut inner.var, fresh), fresh.into());
                    let own = inner.name.strip_prefix(segment_prefix(of)).unwrap_or(&inner.name);
                    let new = format!("{name}.{own}");
                    renamed.push((std::mem::replace(&mut inner.name, new.clone()), new));
                });
                for (old, new) in renamed {
                    let inherited = factors.iter().filter(|(each, _)| *each == old);
                    self.unroll_factors.retain(|(each, _)| *each != old);
                    self.unroll_factors.extend(inherited.map(|(_, factor)| (new.clone(), *factor)));
                }
                for_each_block(&mut body, &mut |block| {
                    block.substitute(&|var| values.get(&var).cloned())
                });
                Node::Loop(Loop { var, extent, name, body, ..old.header() })
            });
        let (siblings, place) = siblings_mut(&mut self.nodes, old.var);
        siblings.splice(place..=place, segments);
        Ok(())
    }
}
