//! Operators that write at positions given by another tensor. Each cell looks for its updates, so
//! the stages stay pure, and of several updates the last wins.

use raddle_ir::{Condition, DType, Expr, Extent, Index, Reducer, Subscript};

use super::gather::known_positions;
use super::reshape::reshaped;
use crate::onnx::expression::{Formula, position, subscripts};
use crate::onnx::node::Node;
use crate::onnx::problem::{Result, ensure};
use crate::onnx::value::{Value, product, replaced, sizes};

/// Cells times the updates that each must look through.
const MAX_COMPARISONS: i64 = 1 << 36;
/// The most cells for which known positions are inverted while importing.
const MAX_INVERTED: i64 = 1 << 24;

/// `None` if an update replaces its cell.
fn reducer(node: &Node, x: &Value) -> Result<Option<Reducer>> {
    let name = node.choice("reduction", &["none", "add", "mul", "max", "min"])?;
    ensure!(x.dtype != DType::Bool || !matches!(name, "add" | "mul"), "booleans have no `{name}`");
    let all = [
        ("add", Reducer::Sum),
        ("mul", Reducer::Prod),
        ("max", Reducer::Maximum),
        ("min", Reducer::Minimum),
    ];
    Ok(all.into_iter().find(|each| each.0 == name).map(|each| each.1))
}

/// The numbers below `size`. Looking an index up in them checks it, and makes it positive.
fn valid_indices(node: &mut Node, size: &Extent) -> Result<Value> {
    node.map("target", std::slice::from_ref(size), |at| position(&at[0]))
}

/// For each of `cells`, the `reducer` of its updates or, with none, the number of its last or -1.
fn search(
    node: &mut Node,
    (cells, count): (&[Extent], &Extent),
    reducer: Option<Reducer>,
    is_hit: impl Fn(&[Index], &Index) -> Expr,
    update: impl Fn(&[Index], &Index) -> Expr,
) -> Result<Value> {
    let (cell_count, updates) = (product(cells)?.get(), count.get());
    ensure!(
        cell_count.saturating_mul(updates) <= MAX_COMPARISONS,
        "{updates} updates for each of {cell_count} cells are too many to search"
    );
    let over = (reducer.unwrap_or(Reducer::Maximum), std::slice::from_ref(count));
    node.reduce("found", cells, over, |at, r| match reducer {
        Some(reducer) => {
            let value = update(at, &r[0]);
            is_hit(at, &r[0]).pick(value.clone(), reducer.identity(value.dtype()))
        }
        None => is_hit(at, &r[0]).pick(position(&r[0]), -1.0),
    })
}

/// A cell's new value, from what [`search`] found for it.
fn updated(
    old: Expr,
    found: Expr,
    reducer: Option<Reducer>,
    update: impl FnOnce(Subscript) -> Expr,
) -> Expr {
    match reducer {
        Some(reducer) => old.binary(reducer.op(), found),
        None => found.below(0.0).pick(old, update(found.max(0.0).looked_up())),
    }
}

pub fn elements(node: &mut Node) -> Result<Value> {
    let (x, indices) = (node.input(0)?, node.index_input(1)?);
    let updates = node.input_of(2, x.dtype)?.shaped("updates", &indices.shape)?;
    let (axis, reducer) = (node.axis(&x, 0)?, reducer(node, &x)?);
    super::gather::check_elements_fit(&x, &indices, axis)?;
    if indices.sizes().contains(&0) {
        return Ok(x);
    }
    let valid = valid_indices(node, &x.shape[axis])?;
    let targets =
        node.then("targets", &indices, |index, _| valid.lookup(vec![index.looked_up()]))?;
    let cells = replaced(&indices.shape, axis, x.shape[axis].clone());
    let found = search(
        node,
        (&cells, &indices.shape[axis]),
        reducer,
        |at, n| targets.at(&replaced(at, axis, n.clone())).equals(position(&at[axis])),
        |at, n| updates.at(&replaced(at, axis, n.clone())),
    )?;
    node.then("", &x, |old, at| {
        let short = (0..x.rank()).filter(|&n| cells[n].get() < x.size(n));
        let inside = short.map(|n| Condition::less(at[n].clone(), cells[n].get())).collect();
        let update = |number| updates.lookup(replaced(&subscripts(at), axis, number));
        Expr::when(inside, updated(old.clone(), found.at(at), reducer, update), old)
    })
}

pub fn nd(node: &mut Node) -> Result<Value> {
    let (x, indices) = (node.input(0)?, node.index_input(1)?);
    let (updates, reducer) = (node.input_of(2, x.dtype)?, reducer(node, &x)?);
    scatter_slices(node, &x, &indices, updates, reducer)
}

pub fn scatter_slices(
    node: &mut Node,
    x: &Value,
    indices: &Value,
    updates: Value,
    reducer: Option<Reducer>,
) -> Result<Value> {
    let depth = indices.sizes().last().map_or(usize::MAX, |&depth| depth as usize);
    ensure!(
        depth <= x.rank(),
        "indices of shape {:?} do not fit data of shape {:?}",
        indices.sizes(),
        x.sizes()
    );
    let (outer, (cells, slice)) = (&indices.shape[..indices.rank() - 1], x.shape.split_at(depth));
    let (count, cell_sizes) = (product(outer)?, sizes(cells));
    let updates = updates.shaped("updates", &[outer, slice].concat())?;
    if count.get() == 0 {
        return Ok(x.clone());
    }
    let updates =
        reshaped(node, "updates", &updates, &[std::slice::from_ref(&count), slice].concat())?;
    let can_invert = reducer.is_none() && product(cells)?.get() <= MAX_INVERTED;
    let found = if can_invert && let Some(known) = node.builder.try_force(indices)? {
        let (mut flat, mut last) =
            (vec![0; count.get() as usize], vec![-1.0; product(cells)?.get() as usize]);
        for (n, &size) in cell_sizes.iter().enumerate() {
            let along = known_positions(&known, Some(n), size)?;
            flat.iter_mut().zip(along).for_each(|(flat, index)| *flat = *flat * size + index);
        }
        flat.into_iter().enumerate().for_each(|(n, cell)| last[cell as usize] = n as f64);
        node.table("found", DType::I64, &cell_sizes, last)?
    } else {
        let valid =
            cells.iter().map(|size| valid_indices(node, size)).collect::<Result<Vec<_>>>()?;
        let targets = node.map("targets", std::slice::from_ref(&count), |at| {
            valid.iter().enumerate().fold(position(&0.into()), |flat, (n, valid)| {
                let index =
                    indices.at(&[at[0].unflatten(&sizes(outer)), vec![(n as i64).into()]].concat());
                flat * cell_sizes[n] as f64 + valid.lookup(vec![index.looked_up()])
            })
        })?;
        search(
            node,
            (if reducer.is_some() { &x.shape } else { cells }, &count),
            reducer,
            |at, n| {
                targets
                    .at(std::slice::from_ref(n))
                    .equals(position(&Index::flatten(&at[..depth], &cell_sizes)))
            },
            |at, n| updates.at(&[std::slice::from_ref(n), &at[depth..]].concat()),
        )?
    };
    node.then("", x, |old, at| {
        let update = |number| updates.lookup([vec![number], subscripts(&at[depth..])].concat());
        updated(old, found.at(&at[..found.rank()]), reducer, update)
    })
}

/// Writes new rows into a cache, from a position for each item of the batch.
pub fn into_cache(node: &mut Node) -> Result<Value> {
    let past = node.input(0)?;
    let (rows, axis) = (node.input_of(1, past.dtype)?, node.axis(&past, -2)?);
    let is_circular = node.choice("mode", &["linear", "circular"])? == "circular";
    ensure!(
        axis > 0 && rows.rank() == past.rank() && rows.size(axis) <= past.size(axis),
        "an update of shape {:?} does not fit a cache of shape {:?} along axis {axis}",
        rows.sizes(),
        past.sizes()
    );
    let (length, count) = (past.size(axis), rows.size(axis));
    let rows = rows.shaped("the update", &replaced(&past.shape, axis, count.into()))?;
    let given = node.optional_of(2, DType::I64)?;
    let given = given.map(|each| each.shaped("write_indices", &past.shape[..1])).transpose()?;
    let valid = valid_indices(node, &(length - count + 1).into())?;
    let starts = node.map("start", &past.shape[..1], |at| match given {
        Some(given) if is_circular => given.at(at),
        Some(given) => {
            valid.lookup(vec![Subscript::Lookup { position: given.at(at), wraps: false }])
        }
        None => position(&0.into()),
    })?;
    node.then("", &past, |old, at| {
        let row = (position(&at[axis]) - starts.at(&at[..1])).modulo(length as f64);
        row.below(count as f64)
            .pick(rows.lookup(replaced(&subscripts(at), axis, row.looked_up())), old)
    })
}
