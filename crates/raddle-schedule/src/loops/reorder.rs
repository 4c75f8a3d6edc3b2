use super::Tree;
use crate::Refusal;
use crate::nest::{loops, siblings_mut};

impl Tree<'_> {
    pub(super) fn reorder(&mut self, names: &[String]) -> Result<(), Refusal> {
        let wanted = names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>, _>>()?;
        if let Some((_, name)) =
            names.iter().enumerate().find(|(n, name)| names[..*n].contains(name))
        {
            return Err(Refusal::new(format!("`{name}` is named twice"), "name each loop once"));
        }
        let is_named = |var| wanted.iter().any(|each| each.var == var);
        let Some(top) = loops(&self.nodes).iter().map(|each| each.var).find(|&var| is_named(var))
        else {
            return Ok(());
        };
        let chain = self.chain(top);
        if let Some(apart) =
            wanted.iter().find(|each| chain.iter().all(|link| link.var != each.var))
        {
            let reason = format!("a cut lies between `{}` and `{}`", chain[0].name, apart.name);
            return Err(Refusal::new(reason, "reorder before cutting, or within one segment"));
        }
        let mut next = wanted.iter();
        let headers: Vec<_> = (chain.iter())
            .map(|&link| is_named(link.var).then(|| next.next()).flatten().unwrap_or(link).header())
            .collect();
        let innermost = chain[chain.len() - 1].body.clone();
        let rebuilt = headers.into_iter().rfold(innermost, |body, header| header.around(body));
        let (siblings, place) = siblings_mut(&mut self.nodes, top);
        siblings.splice(place..=place, rebuilt);
        Ok(())
    }
}
