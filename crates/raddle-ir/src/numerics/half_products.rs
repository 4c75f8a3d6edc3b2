//! Products of `f16` or `bf16` tensors, whose operands stay narrow for a GPU's tensor cores. Front ends
//! widen them first, and may then move or pad them.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{DType, Definition, Expr, ExprKind, Graph, Stage, TensorId};

/// The body of the elementwise stage that a value loads.
fn loaded_map<'a>(graph: &'a Graph, value: &Expr) -> Option<(TensorId, &'a Expr)> {
    let id = value.as_load().filter(|own| own.affine().is_some())?.tensor;
    graph[id].stage().filter(|own| own.is_plain_map()).map(|own| (id, &own.body))
}

fn is_zero(value: &Expr) -> bool {
    value.as_constant().is_some_and(|own| own.as_f64() == 0.0)
}

/// The 16-bit type that a value has, or had until it was widened.
pub fn half_behind(graph: &Graph, value: &Expr) -> Option<DType> {
    match value.kind() {
        _ if value.dtype() != DType::F32 => Some(value.dtype()).filter(|own| own.is_half()),
        ExprKind::Cast(inner) => half_behind(graph, inner),
        ExprKind::If(_, inside, outside) => half_behind(graph, inside)
            .filter(|&own| is_zero(outside) || half_behind(graph, outside) == Some(own)),
        _ => half_behind(graph, loaded_map(graph, value)?.1),
    }
}

/// Each with the type of its operands.
pub(super) fn half_products(graph: &Graph, live: &[TensorId]) -> Vec<(TensorId, DType)> {
    let product = |&id: &TensorId| {
        let [a, b] = graph[id].contraction()?.factors.map(|own| half_behind(graph, own));
        a.filter(|_| a == b).map(|half| (id, half))
    };
    live.iter().filter_map(product).collect()
}

/// The tensors whose elements reach a product's factors unchanged.
pub(super) fn origins(graph: &Graph, product: TensorId) -> Vec<TensorId> {
    fn only_moves(value: &Expr) -> bool {
        match value.kind() {
            ExprKind::Cast(inner) => inner.dtype().is_half() && only_moves(inner),
            ExprKind::If(_, a, b) => only_moves(a) && only_moves(b),
            _ => value.as_load().is_some_and(|own| own.affine().is_some()) || is_zero(value),
        }
    }
    let moves = |id: TensorId| {
        graph[id].stage().is_some_and(|own| own.is_plain_map() && only_moves(&own.body))
    };
    graph.needed_until(graph[product].loaded(), |id| !moves(id))
}

/// Has the products read narrow tensors, and adds a narrow twin of each wide stage on the way.
pub(super) fn read_narrow(graph: &mut Graph, products: &[(TensorId, DType)]) {
    let repeated = FxHashSet::from_iter(graph.time_loops().iter().flat_map(|own| own.body(graph)));
    let mut twins = FxHashMap::default();
    for &(id, half) in products.iter().filter(|own| !repeated.contains(&own.0)) {
        let Some(factors) = graph[id].contraction().map(|own| own.factors.map(Expr::clone)) else {
            continue;
        };
        if let [Some(a), Some(b)] = factors.map(|own| narrowed(graph, &own, half, &mut twins)) {
            let stage = graph[id].stage().expect("it is a product").clone();
            let body = a.cast(DType::F32) * b.cast(DType::F32);
            graph.redefine(id, Definition::Stage(Stage { body, ..stage }));
        }
    }
}

fn narrowed(
    graph: &mut Graph,
    value: &Expr,
    half: DType,
    twins: &mut FxHashMap<TensorId, TensorId>,
) -> Option<Expr> {
    match value.kind() {
        _ if value.dtype() != DType::F32 => (value.dtype() == half).then(|| value.clone()),
        ExprKind::Constant(number) => is_zero(value).then(|| Expr::constant(half, *number)),
        ExprKind::Cast(inner) => narrowed(graph, inner, half, twins),
        ExprKind::If(tests, a, b) => {
            let [a, b] = [a, b].map(|own| narrowed(graph, own, half, twins));
            Some(Expr::when(tests.clone(), a?, b?))
        }
        _ => {
            let (id, body) = loaded_map(graph, value).map(|(id, body)| (id, body.clone()))?;
            if !twins.contains_key(&id) {
                let stage = Stage::map(narrowed(graph, &body, half, twins)?);
                let (name, label) = (format!("{}_{half}", graph[id].name), graph[id].label.clone());
                twins.insert(id, graph.add_stage(&name, graph[id].axes.clone(), stage).ok()?);
                graph.relabel(twins[&id], &label);
            }
            Some(graph.load(twins[&id], value.as_load()?.subscripts.clone()))
        }
    }
}
