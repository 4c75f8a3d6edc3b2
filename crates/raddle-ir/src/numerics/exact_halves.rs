//! Weights that were trained in 16 bits are often exported in 32.

use half::f16;

use crate::{DType, Definition, Graph, GraphError, Index, Stage, TensorId};

/// A smaller constant stays in the cache in any case.
const MIN_ELEMENTS: i64 = 8192;

/// Has each large `f32` constant read from a copy of 16 bits, if that holds it exactly. No result changes.
pub fn store_exact_halves(graph: &mut Graph) -> Result<(), GraphError> {
    let readers = graph.readers();
    let is_free = |graph: &Graph, id: TensorId| {
        let only_reads =
            |&own: &TensorId| graph[own].stage().is_some() && graph[own].takes() != Some(id);
        !graph.is_kept(id) && readers[id.position()].iter().all(only_reads)
    };
    let mut pending = Vec::new();
    for id in graph.live() {
        let tensor = &graph[id];
        let Definition::Constant(data) = &tensor.definition else { continue };
        let is_large = tensor.dtype == DType::F32 && tensor.elements() >= MIN_ELEMENTS;
        let Some(array) = (is_large && is_free(graph, id)).then(|| data.load().ok()).flatten()
        else {
            continue;
        };
        let values = || array.bytes().as_chunks().0.iter().map(|own| f32::from_le_bytes(*own));
        let half = match () {
            () if values().all(|own| own.to_bits() << 16 == 0 && !own.is_nan()) => DType::BF16,
            () if values().all(|own| f16::from_f32(own).to_f32() == own) => DType::F16,
            () => continue,
        };
        pending.push((id, graph.load(id, Index::axes(tensor.rank())).cast(half)));
    }
    while let Some((id, body)) = pending.pop() {
        let (name, label) =
            (format!("{}_{}", graph[id].name, body.dtype()), graph[id].label.clone());
        let narrow = graph.add_stage(&name, graph[id].axes.clone(), Stage::map(body))?;
        graph.relabel(narrow, &label);
        for &reader in &readers[id.position()] {
            let stage = graph[reader].stage().expect("it was checked");
            let view = stage.body.as_load().filter(|own| own.affine().is_some());
            // A view stays one, so that the rules see through it.
            if let Some(view) = view.filter(|_| stage.is_plain_map() && is_free(graph, reader)) {
                pending.push((reader, graph.load(narrow, view.subscripts.clone())));
                continue;
            }
            let body = stage.body.replace_loads(|load| {
                (load.tensor == id)
                    .then(|| graph.load(narrow, load.subscripts.clone()).cast(DType::F32))
            });
            graph.redefine(reader, Definition::Stage(Stage { body, ..stage.clone() }));
        }
    }
    Ok(())
}
