//! `specialize`: one more warp runs through the loops alone, and issues the bulk loads.

use raddle_ir::Condition;

use super::geometry::Roles;
use super::thread::Stmt;
use crate::low::gpu::Device;

/// `setup` initialises the barriers.
pub fn divide(roles: &Roles, setup: Vec<Stmt>, statements: Vec<Stmt>) -> Vec<Stmt> {
    let is_loader = Condition::at_least(roles.warp, roles.working_warps);
    let is_first = Condition::less(roles.lane, 1);
    let loader = Stmt::when(vec![is_first.clone()], loads(&statements));
    [
        Stmt::when(vec![is_loader.clone(), is_first], setup),
        vec![Stmt::Device(Device::BarrierOfAll)],
        Stmt::when(vec![is_loader], [loader, vec![Stmt::Device(Device::Exit)]].concat()),
        without_loads(statements),
    ]
    .concat()
}

fn loads(statements: &[Stmt]) -> Vec<Stmt> {
    let kept = |statement: &Stmt| match statement {
        Stmt::Fetch(own) => own.clone(),
        Stmt::Device(Device::Locate(_)) => vec![statement.clone()],
        _ if statement.all().iter().any(|inner| matches!(inner, Stmt::Fetch(_))) => {
            vec![statement.clone().map_body(|body| loads(&body))]
        }
        _ => Vec::new(),
    };
    statements.iter().flat_map(kept).collect()
}

fn without_loads(statements: Vec<Stmt>) -> Vec<Stmt> {
    let work = statements.into_iter().filter(|own| !matches!(own, Stmt::Fetch(_)));
    work.map(|own| own.map_body(without_loads)).collect()
}
