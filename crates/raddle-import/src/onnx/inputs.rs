//! The model's inputs: their types, and the binding of their named dimensions.

use std::collections::BTreeMap;

use raddle_ir::limits::{MAX_SIZE, MAX_SIZES};
use raddle_ir::{Array, Bindings, Extent, Graph, TensorId};
use raddle_ops::shape::check_limits;
use raddle_ops::{Error, Result, ensure, error};
use raddle_schedule::did_you_mean;
use rustc_hash::FxHashMap;

use super::error::{Place, Problems, within};
use super::interface::{Size, declared_shape};
use super::{proto::ValueInfo, storage};

/// Adds `inputs` to the graph, and returns the values that were given for them.
pub fn add_inputs(
    graph: &mut Graph,
    inputs: &[&ValueInfo],
    bindings: &Bindings,
) -> std::result::Result<FxHashMap<TensorId, Array>, Problems> {
    // Beside dynamic sizes the others are plain numbers, so that equal products look equal.
    let fixed = |(name, size): (String, i64)| {
        let extent =
            if bindings.ranges.is_empty() { Extent::named(&name, size) } else { size.into() };
        (name, extent)
    };
    let mut dimensions: BTreeMap<_, _> =
        bind_dimensions(inputs, bindings)?.into_iter().map(fixed).collect();
    for (name, range) in &bindings.ranges {
        let size = raddle_ir::Size::new(graph.sizes.len(), name, *range.start(), *range.end()).ok_or_else(|| {
            error!(Limit, "`{name}` cannot have this range; up to {MAX_SIZES} dimensions may each have two or more of the sizes 1 to {MAX_SIZE}")
        })?;
        dimensions.insert(name.clone(), Extent::of_size(&size));
        graph.sizes.push(size);
    }
    let mut given = FxHashMap::default();
    for input in inputs {
        let array = bindings.inputs.get(&input.name);
        let id = add_input(graph, input, array, &dimensions)
            .map_err(|error| within(Place::Input(input.name.clone()), error))?;
        given.extend(array.map(|array| (id, array.clone())));
    }
    Ok(given)
}

fn add_input(
    graph: &mut Graph,
    input: &ValueInfo,
    array: Option<&Array>,
    dimensions: &BTreeMap<String, Extent>,
) -> Result<TensorId> {
    let kind =
        input.tensor_type().ok_or_else(|| error!(Unsupported, "only tensors are supported"))?;
    let dtype = storage::dtype(kind.elem_type.into())?;
    let extent = |(axis, size): (usize, &Size)| match size {
        Size::Fixed(size) => Extent::from(*size),
        // A name is a hint, which the given array may overrule.
        Size::Named(name) | Size::Unnamed(name) => {
            match array.map(|own| own.shape()[axis] as i64) {
                Some(given)
                    if !dimensions[name].is_dynamic() && given != dimensions[name].get() =>
                {
                    given.into()
                }
                _ => dimensions[name].clone(),
            }
        }
    };
    let shape: Vec<_> = match (declared_shape(input), array) {
        (Some(shape), _) => shape.iter().enumerate().map(extent).collect(),
        (None, Some(array)) => array.shape().iter().map(|&size| (size as i64).into()).collect(),
        (None, None) => return Err(Error::NeedsShape { input: input.name.clone() }),
    };
    check_limits(&shape)?;
    Ok(graph.add_input(&input.name, dtype, shape)?)
}

fn bind_dimensions(inputs: &[&ValueInfo], bindings: &Bindings) -> Result<BTreeMap<String, i64>> {
    let mut names = indexmap::IndexSet::new();
    let mut bound: BTreeMap<_, _> =
        (bindings.dimensions.iter()).map(|(name, &size)| (name.clone(), (size, None))).collect();
    for input in inputs {
        let shape = declared_shape(input);
        let array = bindings.inputs.get(&input.name);
        if let (Some(shape), Some(array)) = (&shape, array) {
            let shown = shape.iter().map(|size| match size {
                Size::Fixed(size) => size.to_string(),
                Size::Named(name) | Size::Unnamed(name) => name.clone(),
            });
            ensure!(
                shape.len() == array.shape().len(),
                "input `{}` must have shape [{}], but was given {:?}",
                input.name,
                Vec::from_iter(shown).join(", "),
                array.shape()
            );
        }
        for (axis, size) in shape.into_iter().flatten().enumerate() {
            let Some(name) = size.name().cloned() else { continue };
            names.insert(name.clone());
            let Some(size) = array.map(|array| array.shape()[axis] as i64) else { continue };
            let (first, origin) = *bound.entry(name.clone()).or_insert((size, Some(&input.name)));
            if first != size && (origin.is_none() || bindings.ranges.contains_key(&name)) {
                let (origin, input) = (origin.cloned(), input.name.clone());
                return Err(Error::TwoSizes { name, sizes: [first, size], origin, input });
            }
        }
    }
    for name in bindings.dimensions.keys().chain(bindings.ranges.keys()) {
        let hint = || did_you_mean(name, names.iter().map(String::as_str));
        ensure!(names.contains(name), "no input has a dimension named `{name}`; {}", hint());
    }
    names.retain(|name| !bound.contains_key(name) && !bindings.ranges.contains_key(name));
    if !names.is_empty() {
        return Err(Error::UnboundDimensions { names: names.into_iter().collect() });
    }
    Ok(bound.into_iter().map(|(name, (size, _))| (name, size)).collect())
}
