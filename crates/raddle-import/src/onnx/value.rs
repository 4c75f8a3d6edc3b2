//! A tensor as an operator sees it, and the rules of shapes.

use raddle_ir::limits::{MAX_AXES, MAX_ELEMENTS};
use raddle_ir::{DType, Expr, Extent, Index, Scalar, Subscript, TensorId};

use super::problem::{Result, checked, ensure, list, problem};

#[derive(Clone, Debug)]
pub struct Value {
    pub id: TensorId,
    pub dtype: DType,
    pub shape: Vec<Extent>,
    /// The element of a constant that has just one.
    pub scalar: Option<Scalar>,
}

impl Value {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn size(&self, axis: usize) -> i64 {
        self.shape[axis].get()
    }

    pub fn sizes(&self) -> Vec<i64> {
        sizes(&self.shape)
    }

    pub fn at(&self, indices: &[Index]) -> Expr {
        self.lookup(indices.iter().cloned().map(Subscript::from).collect())
    }

    pub fn lookup(&self, subscripts: Vec<Subscript>) -> Expr {
        let unchecked = subscripts.iter().all(|subscript| subscript.as_affine().is_some());
        match self.scalar {
            Some(value) if unchecked => Expr::constant(self.dtype, value),
            _ => Expr::load(self.id, self.dtype, subscripts),
        }
    }

    /// The element that broadcasting to `shape` puts at `indices`.
    pub fn broadcast(&self, shape: &[Extent], indices: &[Index]) -> Expr {
        self.at(&broadcast_indices(&self.shape, shape, indices))
    }

    /// Refuses a value that broadcasting would not bring to exactly `shape`.
    pub fn fitting(self, shape: &[Extent]) -> Result<Value> {
        let fits = are_equal(&broadcast_shape([shape, &self.shape])?, shape);
        ensure!(fits, "shape {:?} does not broadcast to {:?}", self.sizes(), sizes(shape));
        Ok(self)
    }

    /// Refuses a value of any other shape. `role` names it.
    pub fn shaped(self, role: &str, shape: &[Extent]) -> Result<Value> {
        ensure!(
            are_equal(&self.shape, shape),
            "{role} has shape {}, but must have {}",
            shown(&self.shape),
            shown(shape)
        );
        Ok(self)
    }

    /// Its extents, which must be so many.
    pub fn extents<const N: usize>(&self) -> Result<[Extent; N]> {
        self.shape
            .clone()
            .try_into()
            .map_err(|_| problem!("shape {} must have {N} axes", shown(&self.shape)))
    }

    /// The size of an axis that may not have a range.
    pub fn fixed(&self, axis: usize) -> Result<i64> {
        fixed(&self.shape[axis])
    }

    pub fn axis(&self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }
}

pub fn sizes(shape: &[Extent]) -> Vec<i64> {
    shape.iter().map(Extent::get).collect()
}

pub fn extents(sizes: &[i64]) -> Vec<Extent> {
    sizes.iter().map(|&size| size.into()).collect()
}

pub fn fixed(extent: &Extent) -> Result<i64> {
    ensure!(!extent.is_dynamic(), "`{extent}` cannot have a range here; give it one size");
    Ok(extent.get())
}

pub fn are_equal(a: &[Extent], b: &[Extent]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.equals(b))
}

pub fn shown(shape: &[Extent]) -> String {
    list(shape.iter().map(Extent::show_value))
}

pub fn product(shape: &[Extent]) -> Result<Extent> {
    checked(shape.iter().try_fold(Extent::from(1), |product, next| product.checked_mul(next)))
}

/// Refuses a shape past the limits. Index arithmetic over one within them cannot overflow.
pub fn check_shape(shape: &[Extent]) -> Result<()> {
    ensure!(shape.len() <= MAX_AXES, "a rank of {} is past the limit of {MAX_AXES}", shape.len());
    let sizes = sizes(shape);
    ensure!(sizes.iter().all(|&size| size >= 0), "shape {sizes:?} has a negative size");
    ensure!(
        sizes.iter().fold(1i64, |count, &size| count.saturating_mul(size.max(1))) <= MAX_ELEMENTS,
        "shape {sizes:?} is too large: the limit is 2^{} elements",
        MAX_ELEMENTS.ilog2()
    );
    Ok(())
}

/// The position of an axis that may be counted from the end.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    ensure!((-count..count).contains(&axis), "axis {axis} does not exist at rank {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let position = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&position), "axis {axis} is listed twice");
        resolved.push(position);
    }
    Ok(resolved)
}

/// NumPy's rule: shapes are aligned at their ends, and a size of 1 stretches.
pub fn broadcast_shape<'a>(
    shapes: impl IntoIterator<Item = &'a [Extent]> + Clone,
) -> Result<Vec<Extent>> {
    let one = Extent::from(1);
    let rank = shapes.clone().into_iter().map(<[_]>::len).max().unwrap_or(0);
    let mut result = vec![one.clone(); rank];
    for shape in shapes.clone() {
        for (merged, extent) in result[rank - shape.len()..].iter_mut().zip(shape) {
            if *merged == one || (merged.get() == 1 && extent.get() != 1) {
                *merged = extent.clone();
            } else if extent.get() != 1 && !extent.equals(merged) {
                let all: Vec<_> = shapes.into_iter().map(shown).collect();
                return Err(problem!("shapes {} do not broadcast", all.join(" and ")));
            }
        }
    }
    Ok(result)
}

/// Where, in a tensor of shape `from`, the element at `indices` of its broadcast to `to` lies.
pub fn broadcast_indices(from: &[Extent], to: &[Extent], indices: &[Index]) -> Vec<Index> {
    let aligned = to.iter().zip(indices).skip(to.len() - from.len());
    let index = |(own, (extent, index)): (&Extent, (&Extent, &Index))| {
        if own.get() == extent.get() { index.clone() } else { Index::from(0) }
    };
    from.iter().zip(aligned).map(index).collect()
}

pub fn inserted<T: Clone>(items: &[T], position: usize, item: T) -> Vec<T> {
    [&items[..position], &[item], &items[position..]].concat()
}

pub fn removed<T: Clone>(items: &[T], position: usize) -> Vec<T> {
    [&items[..position], &items[position + 1..]].concat()
}

/// `items` with the one at `position` replaced.
pub fn replaced<T: Clone>(items: &[T], position: usize, item: T) -> Vec<T> {
    [&items[..position], &[item], &items[position + 1..]].concat()
}
