//! Removes from statements what the ranges of their loops decide.

use raddle_ir::{Condition, Interval, Ranges};

use super::{Repeat, Stmt, Store};

/// The statements with their indices in normal form, and without what `ranges` decides.
pub fn simplified(statements: Vec<Stmt>, ranges: &Ranges) -> Vec<Stmt> {
    let with = |var, extent| {
        let mut inner = ranges.clone();
        inner.set(var, Interval::below(extent));
        inner
    };
    let simplify = |statement| match statement {
        Stmt::For(range, repeat, body) => {
            let body = simplified(body, &with(range.var, range.extent));
            match range.extent {
                _ if body
                    .iter()
                    .all(|each| matches!(each, Stmt::Prefetch { .. } | Stmt::Fence)) =>
                {
                    Vec::new()
                }
                1 if !matches!(repeat, Repeat::Steps | Repeat::When(..) | Repeat::Let(_)) => body,
                _ => vec![Stmt::For(range, repeat, body)],
            }
        }
        Stmt::Store(store) => {
            let ranges =
                store.lanes.map_or_else(|| ranges.clone(), |lanes| with(lanes.var, lanes.extent));
            Vec::from_iter(simplified_store(&store, &ranges).map(Stmt::Store))
        }
        Stmt::Prefetch { memory, address, is_near } => {
            vec![Stmt::Prefetch { memory, address: address.simplified(ranges), is_near }]
        }
        other => vec![other],
    };
    statements.into_iter().flat_map(simplify).collect()
}

/// `None` if a guard never holds.
pub fn simplified_store(store: &Store, ranges: &Ranges) -> Option<Store> {
    let mut guards = Vec::new();
    for guard in store.guards.iter().map(|guard| guard.simplified(ranges)) {
        match guard.decide(ranges) {
            Some(false) => return None,
            None if !guards.contains(&guard) => guards.push(guard),
            _ => {}
        }
    }
    // The largest size has a guard of its own, which that of the present size implies.
    let dynamic: Vec<_> = guards.iter().filter(|guard| guard.0.is_dynamic()).cloned().collect();
    let implies = |known: &Condition, guard: &Condition| {
        Condition::at_least(guard.0.clone(), known.0.clone()).decide(ranges) == Some(true)
    };
    guards
        .retain(|guard| guard.0.is_dynamic() || !dynamic.iter().any(|known| implies(known, guard)));
    let guarded = ranges.assuming(&guards);
    Some(Store {
        guards,
        domain: store.domain.iter().map(|own| own.simplified(ranges)).collect(),
        address: store.address.simplified(&guarded),
        value: store.value.simplified(&guarded),
        ..*store
    })
}
