//! Operators that write at positions given by another tensor. Each is a reduction whose domain
//! has one point for each update. Without a reducer an update replaces its cell, and of several the last wins.

use raddle_ir::{Array, Condition, DType, Expr, Extent, Index, Reducer, Subscript, TensorId};

use crate::bits::reinterpret;
use crate::gather::{check_elements_fit, check_fit, known_positions};
use crate::lists::replaced;
use crate::reshape::reshaped;
use crate::shape::{checked, fixed, product, shown, sizes};
use crate::{Builder, Result, Value};

/// Cells times the updates that each must look through, on a GPU.
const MAX_COMPARISONS: i64 = 1 << 36;
/// The most cells for which known positions are inverted when compiling.
const MAX_INVERTED: i64 = 1 << 24;

/// The numbers below `size`. Looking an index up in them checks it, and makes it positive.
fn valid_indices(b: &mut Builder, size: &Extent) -> Result<Value> {
    b.map("target", &shape![size], |at| at[0].to_expr())
}

/// For each of `cells`, the `reducer` of its updates or, with none, the number of its last or a negative one.
/// `candidate` gives, for a cell and a number, whether that update is the cell's, and its value.
fn search(
    b: &mut Builder,
    (cells, count): (&[Extent], &Extent),
    reducer: Option<Reducer>,
    candidate: impl FnOnce(&[Index], &Index) -> (Expr, Expr),
) -> Result<Value> {
    let (cell_count, updates) = (product(cells)?.get(), count.get());
    let fits = !b.is_for_gpu || cell_count.saturating_mul(updates) <= MAX_COMPARISONS;
    let number = if updates < i32::MAX.into() { DType::I32 } else { DType::I64 };
    ensure!(fits, Limit, "{updates} updates for each of {cell_count} cells are too many to search");
    b.reduce("found", cells, (reducer.unwrap_or(Reducer::Maximum), &shape![count]), |at, r| {
        let (is_hit, value) = candidate(at, &r[0]);
        match reducer {
            Some(reducer) => is_hit.pick(value.clone(), reducer.identity(value.dtype())),
            None => is_hit.pick(r[0].to_expr().cast(number), Reducer::Maximum.identity(number)),
        }
    })
}

/// A cell's new value, from what [`search`] found for it.
fn updated(
    old: Expr,
    found: Expr,
    by: Option<Reducer>,
    update: impl Fn(Subscript) -> Expr,
) -> Expr {
    match by {
        Some(reducer) => old.binary(reducer.op(), found),
        None => found.below(0.0).pick(old, update(found.max(0.0).looked_up())),
    }
}

/// Each update has a position of its own along `axis`.
pub fn scatter_elements(
    b: &mut Builder,
    x: &Value,
    [indices, updates]: [&Value; 2],
    axis: usize,
    reducer: Option<Reducer>,
) -> Result<Value> {
    updates.check_shape("updates", &indices.shape)?;
    check_elements_fit(b, x, indices, axis)?;
    if indices.sizes().contains(&0) {
        return Ok(x.clone());
    }
    let valid = valid_indices(b, &x.shape[axis])?;
    let targets = b.pointwise("targets", indices, |index, _| load!(valid, index.looked_up()))?;
    let cells = replaced(&indices.shape, axis, x.shape[axis].clone());
    // A number carries its update in its low half, so that no cell has to look that up.
    let is_packed =
        reducer.is_none() && x.dtype == DType::F32 && indices.size(axis) < i32::MAX.into();
    let found = search(
        b,
        (&cells, &indices.shape[axis]),
        reducer.or(is_packed.then_some(Reducer::Maximum)),
        |at, n| {
            let own = replaced(at, axis, n);
            let packed = || {
                (n * (1 << 32)).to_expr()
                    + reinterpret(updates.at(&own), DType::U32).cast(DType::I64)
            };
            (
                targets.at(&own).equals(at[axis].to_expr()),
                if is_packed { packed() } else { updates.at(&own) },
            )
        },
    )?;
    b.pointwise("", x, |old, at| {
        let short = (0..x.rank()).filter(|&n| !cells[n].equals(&x.shape[n]));
        let inside = short.map(|n| Condition::less(&at[n], cells[n].index())).collect();
        let update = |number| updates.at_except(at, axis, number);
        let new = match found.at(at) {
            own if is_packed => {
                own.below(0.0).pick(old.clone(), reinterpret(own.cast(DType::I32), DType::F32))
            }
            own => updated(old.clone(), own, reducer, update),
        };
        Expr::when(inside, new, old)
    })
}

/// The last axis of `indices` gives the first indices of a slice of `x`.
pub fn scatter_slices(
    b: &mut Builder,
    x: &Value,
    [indices, updates]: [&Value; 2],
    reducer: Option<Reducer>,
) -> Result<Value> {
    let depth = indices.shape.last().map(fixed).transpose()?.map_or(usize::MAX, |own| own as usize);
    check_fit(depth <= x.rank(), x, indices)?;
    let (outer, (cells, slice)) = (&indices.shape[..indices.rank() - 1], x.shape.split_at(depth));
    let (count, cell_sizes) = (product(outer)?, sizes(cells));
    updates.check_shape("updates", &shape![outer, slice])?;
    if count.get() == 0 {
        return Ok(x.clone());
    }
    let updates = reshaped(b, "updates", updates, &shape![count, slice])?;
    let can_invert =
        reducer.is_none() && fixed(&product(cells)?).is_ok_and(|own| own <= MAX_INVERTED);
    let found = if can_invert && let Some(known) = b.try_evaluate(indices)? {
        b.table("found", DType::I64, &cell_sizes, last_updates(&known, count.get(), &cell_sizes)?)?
    } else {
        let valid = cells.iter().map(|size| valid_indices(b, size)).collect::<Result<Vec<_>>>()?;
        let indices = reshaped(b, "indices", indices, &shape![count, depth as i64])?;
        let along = |n: usize| {
            b.map("targets", &shape![count], |at| {
                load!(valid[n], load!(indices, at, n as i64).looked_up())
            })
        };
        let targets = (0..depth).map(along).collect::<Result<Vec<_>>>()?;
        search(b, (if reducer.is_some() { &x.shape } else { cells }, &count), reducer, |at, n| {
            let hits =
                targets.iter().zip(at).map(|(own, cell)| load!(own, n).equals(cell.to_expr()));
            let is_hit = hits.reduce(|a, b| a.and(b)).unwrap_or(Expr::number(DType::Bool, 1.0));
            let within = Index::axes(x.rank()).split_off(depth);
            (is_hit, load!(updates, n, within))
        })?
    };
    b.pointwise("", x, |old, at| {
        let update = |number: Subscript| load!(updates, number, at[depth..]);
        updated(old, found.at(&at[..found.rank()]), reducer, update)
    })
}

/// For each cell, the number of the last of `count` updates that goes there, or -1.
fn last_updates(indices: &Array, count: i64, cells: &[i64]) -> Result<Vec<f64>> {
    let mut flat = vec![0; count as usize];
    for (n, &size) in cells.iter().enumerate() {
        let along = known_positions(indices, Some(n), size)?;
        flat.iter_mut().zip(along).for_each(|(flat, index)| *flat = *flat * size + index);
    }
    let mut last = vec![-1.0; cells.iter().product::<i64>() as usize];
    flat.into_iter().enumerate().for_each(|(n, cell)| last[cell as usize] = n as f64);
    Ok(last)
}

/// Writes new rows into a cache, along `axis`.
pub struct CacheUpdate {
    pub axis: usize,
    /// For each item of the batch, the `i64` position of its first new row. The default is 0.
    pub starts: Option<Value>,
    /// Whether rows past the end go to the start.
    pub is_circular: bool,
}

/// What a [`CacheUpdate`] changes.
#[derive(Clone, Copy)]
pub struct NewRows {
    pub cache: TensorId,
    pub rows: TensorId,
    /// Where each goes. These have the axes of the cache up to the one that is written along.
    pub positions: TensorId,
}

impl CacheUpdate {
    pub fn apply(&self, b: &mut Builder, cache: &Value, rows: &Value) -> Result<Value> {
        let (&CacheUpdate { axis, ref starts, is_circular }, own, all) =
            (self, &rows.shape, &cache.shape);
        ensure!(
            axis > 0 && own.len() == all.len() && b.assume_at_most(&own[axis], &all[axis])?,
            "an update of shape {} does not fit a cache of shape {} along axis {axis}",
            shown(own),
            shown(all)
        );
        rows.check_shape("the update", &replaced(all, axis, &own[axis]))?;
        let room = all[axis].checked_sub(&own[axis]).and_then(|left| left.checked_add(&1.into()));
        let valid = valid_indices(b, &checked(room)?)?;
        let [length, count] = [all, own].map(|shape| shape[axis].index().to_expr());
        let starts = b.map("start", &cache.shape[..1], |at| match starts {
            Some(given) if is_circular => given.at(at),
            Some(given) => load!(valid, Subscript::Lookup { position: given.at(at), wraps: false }),
            None => Expr::index(0.into()),
        })?;
        let shape = shape![all[0], vec![1; axis - 1], own[axis]];
        let positions = b.map("positions", &shape, |at| {
            (at[axis].to_expr() + load!(starts, at[0])).modulo(length.clone())
        })?;
        let result = b.pointwise("", cache, |old, at| {
            let row = (at[axis].to_expr() - load!(starts, at[0])).modulo(length);
            row.below(count).pick(rows.at_except(at, axis, row.looked_up()), old)
        })?;
        b.new_rows
            .insert(result.id, NewRows { cache: cache.id, rows: rows.id, positions: positions.id });
        Ok(result)
    }
}
