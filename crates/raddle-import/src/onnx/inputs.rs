//! The model's inputs: their types, and the binding of their named dimensions.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use raddle_ir::limits::{MAX_SIZE, MAX_SIZES};
use raddle_ir::{ANY_SIZE, Array, Bindings, Extent, Graph, TensorId};
use raddle_ops::shape::check_limits;
use raddle_ops::{Builder, Error, Result, ensure, error};
use raddle_schedule::did_you_mean;
use rustc_hash::FxHashMap;

use super::error::{Place, Problems, within};
use super::interface::{Size, declared_shape};
use super::{proto::ValueInfo, storage};

/// How much longer a cache may become than what one run adds to it.
const STATE_GROWTH: i64 = 8;

/// What one attempt at an import makes of the sizes that have no declared range.
#[derive(Clone)]
pub struct Freedom {
    /// How many times its typical value each may be.
    pub growth: i64,
    /// The dimensions of an example that keep their size after all.
    pub fixed: BTreeSet<String>,
    /// If not, the inputs that a shape depends on are built into the graph.
    pub computes_sizes: bool,
}

struct Dimension {
    /// The size that it has in an input, and that input.
    given: Option<(i64, String)>,
    is_batch: bool,
    /// Whether only state has it.
    is_of_state: bool,
}

/// A builder whose graph has `inputs`.
pub fn start(
    mut graph: Graph,
    inputs: &[&ValueInfo],
    bindings: &Bindings,
    freedom: &Freedom,
) -> std::result::Result<Builder, Problems> {
    let (shapes, all) = dimensions(inputs, bindings)?;
    let (extents, examples) = bind(&mut graph, &all, bindings, freedom)?;
    let mut given = FxHashMap::default();
    for (input, shape) in inputs.iter().zip(shapes) {
        let add = || {
            let kind = input.tensor_type();
            let kind = kind.ok_or_else(|| error!(Unsupported, "only tensors are supported"))?;
            let extent = |size: Size| match size {
                Size::Fixed(size) => size.into(),
                Size::Named(name) | Size::Unnamed(name) => extents[&name].clone(),
            };
            let shape = shape.ok_or_else(|| Error::NeedsShape { input: input.name.clone() })?;
            let shape = Vec::from_iter(shape.into_iter().map(extent));
            check_limits(&shape)?;
            Result::Ok(graph.add_input(
                &input.name,
                storage::dtype(kind.elem_type.into())?,
                shape,
            )?)
        };
        let id = { add }().map_err(|error| within(Place::Input(input.name.clone()), error))?;
        given.extend(bindings.inputs.get(&input.name).map(|array| (id, array.clone())));
    }
    let mut builder = Builder::new(graph, given, bindings.is_for_gpu);
    let is_state = |id: &TensorId| bindings.is_state(&builder.graph[*id].label);
    builder.state_inputs = builder.graph.inputs().iter().copied().filter(is_state).collect();
    builder.assumptions.examples = examples;
    builder.assumptions.found = bindings.example.clone();
    builder.assumptions.growth = freedom.computes_sizes.then_some(freedom.growth);
    Ok(builder)
}

type Dimensions = IndexMap<String, Dimension>;
type Extents = BTreeMap<String, Extent>;

/// The shape of each input, and the dimensions in them. A name is a hint: an axis that is given
/// another size than the name's first has a dimension of its own.
fn dimensions(
    inputs: &[&ValueInfo],
    bindings: &Bindings,
) -> Result<(Vec<Option<Vec<Size>>>, Dimensions)> {
    let (mut shapes, mut all) = (Vec::new(), Dimensions::new());
    for input in inputs {
        let array = bindings.inputs.get(&input.name);
        let own_name = |axis: usize| Size::Unnamed(format!("{}[{axis}]", input.name));
        let of_array = |array: &Array| (0..array.shape().len()).map(own_name).collect();
        let mut shape: Option<Vec<_>> = declared_shape(input).or(array.map(of_array));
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
        for (axis, size) in shape.iter_mut().flatten().enumerate() {
            let Some(name) = size.name().cloned() else { continue };
            let given = array.map(|array| (array.shape()[axis] as i64, input.name.clone()));
            let stated = bindings.dimensions.get(&name).map(|&size| (size, None));
            let earlier = all.get(&name).and_then(|own| own.given.clone());
            let first = stated.or(earlier.map(|(size, origin)| (size, Some(origin))));
            if let Some(((first, origin), (own, input))) =
                first.zip(given.clone()).filter(|(a, b)| a.0 != b.0)
            {
                if origin.is_none() || bindings.ranges.contains_key(&name) {
                    return Err(Error::TwoSizes { name, sizes: [first, own], origin, input });
                }
                *size = own_name(axis);
            }
            let name = size.name().cloned().unwrap_or(name);
            let entry = all.entry(name).or_insert(Dimension {
                given: None,
                is_batch: true,
                is_of_state: true,
            });
            entry.is_of_state &= bindings.is_state(&input.name);
            entry.is_batch &= axis == 0 && array.is_none_or(|own| own.shape().len() > 1);
            entry.given = entry.given.take().or(given);
        }
        shapes.push(shape);
    }
    for name in bindings.dimensions.keys().chain(bindings.ranges.keys()) {
        let hint = || did_you_mean(name, all.keys().map(String::as_str));
        ensure!(all.contains_key(name), "no input has a dimension named `{name}`; {}", hint());
    }
    Ok((shapes, all))
}

/// The extent of each dimension, and the example of each size that it adds to the graph.
fn bind(
    graph: &mut Graph,
    all: &Dimensions,
    bindings: &Bindings,
    freedom: &Freedom,
) -> Result<(Extents, Vec<Option<i64>>)> {
    let (mut extents, mut examples) = (BTreeMap::new(), Vec::new());
    let given = |name: &String| all[name].given.as_ref().map(|own| own.0);
    // The runs of a stream differ in their sizes, so none is an example.
    let has_state = !bindings.state.is_empty();
    for name in BTreeSet::from_iter(all.keys()) {
        let is_free = bindings.example.is_some()
            && !bindings.dimensions.contains_key(name)
            && !freedom.fixed.contains(name);
        let typical = crate::growth::typical(given(name).unwrap_or(0), all[name].is_batch);
        let undeclared = |least| {
            let growth = freedom.growth * if all[name].is_of_state { STATE_GROWTH } else { 1 };
            raddle_ir::Size::undeclared(graph.sizes.len(), name, [least, typical, growth])
        };
        let size = match (bindings.ranges.get(name), given(name)) {
            (Some(range), _) if *range == ANY_SIZE => undeclared(0),
            (Some(range), _) => {
                raddle_ir::Size::new(graph.sizes.len(), name, *range.start(), *range.end())
            }
            (None, _) if has_state && !bindings.dimensions.contains_key(name) => undeclared(0),
            (None, Some(given)) if is_free && given <= MAX_SIZE => undeclared(given.min(1)),
            _ => continue,
        };
        let size = size.ok_or_else(|| {
            error!(Limit, "`{name}` cannot have this range; up to {MAX_SIZES} dimensions may each have two or more of the sizes 0 to {MAX_SIZE}")
        })?;
        examples
            .push(given(name).filter(|own| !has_state && (size.least..=size.most).contains(own)));
        extents.insert(name.clone(), Extent::of_size(&size));
        graph.sizes.push(size);
    }
    let stated = |name| Some((name, bindings.dimensions.get(name).copied()?));
    let (mut unbound, has_sizes) = (Vec::new(), !graph.sizes.is_empty());
    // Beside dynamic sizes the others are plain numbers, so that equal products look equal.
    let fixed =
        |name: &str, size| if has_sizes { Extent::from(size) } else { Extent::named(name, size) };
    extents.extend(
        all.keys().filter_map(stated).map(|(name, size)| (name.clone(), fixed(name, size))),
    );
    for name in all.keys() {
        let sum = sum_of(name, &extents).filter(|own| own.is_dynamic() || given(name).is_none());
        match sum.or(given(name).map(|size| fixed(name, size))) {
            _ if extents.contains_key(name) => {}
            Some(extent) => _ = extents.insert(name.clone(), extent),
            None => unbound.push(name.clone()),
        }
    }
    if unbound.is_empty() {
        Ok((extents, examples))
    } else {
        Err(Error::UnboundDimensions { names: unbound })
    }
}

/// What a name such as `past + 2*new - 1` stands for.
fn sum_of(name: &str, known: &Extents) -> Option<Extent> {
    let factor = |text: &str| match text.trim().parse::<i64>() {
        Ok(number) => Some(Extent::from(number)),
        Err(_) => known.get(text.trim()).cloned(),
    };
    let term = |text: &str| {
        text.split('*').try_fold(Extent::from(1), |all, own| all.checked_mul(&factor(own)?))
    };
    name.contains(['+', '-', '*']).then_some(())?;
    name.split('+').try_fold(Extent::from(0), |sum, part| {
        let mut terms = part.split('-').map(term);
        terms.next()?.and_then(|first| {
            terms.try_fold(sum.checked_add(&first)?, |all, own| all.checked_sub(&own?))
        })
    })
}
