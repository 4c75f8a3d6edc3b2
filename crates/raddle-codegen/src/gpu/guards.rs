//! Moves guards out of the loops that do not change them.

use raddle_ir::Condition;

use super::thread::Stmt;

pub fn hoist(statements: Vec<Stmt>) -> Vec<Stmt> {
    statements.into_iter().flat_map(|statement| out_of_loop(statement.map_body(hoist))).collect()
}

fn out_of_loop(statement: Stmt) -> Vec<Stmt> {
    let Stmt::For { var, body, .. } = &statement else { return vec![statement] };
    let guards = |inner: &Stmt| match inner {
        Stmt::If(conditions, _) => conditions.clone(),
        _ => Vec::new(),
    };
    let mut common: Vec<Condition> = body.first().map(guards).unwrap_or_default();
    common
        .retain(|each| !each.0.uses(*var) && body.iter().all(|inner| guards(inner).contains(each)));
    if common.is_empty() {
        return vec![statement];
    }
    let without = |inner: Stmt| {
        let rest = guards(&inner).into_iter().filter(|each| !common.contains(each)).collect();
        Stmt::when(rest, inner.body().to_vec())
    };
    let bare = statement.map_body(|body| body.into_iter().flat_map(without).collect());
    Stmt::when(common, vec![bare])
}
