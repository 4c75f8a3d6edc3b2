//! A tensor as an operator sees it.

use raddle_ir::{DType, Expr, Extent, Index, Scalar, Subscript, TensorId};

use crate::error::Result;
use crate::shape::{broadcast_indices, broadcast_shape, require_equal};
use crate::shape::{fixed, resolve_axis, shown, sizes};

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

    /// The largest, if the size is dynamic.
    pub fn size(&self, axis: usize) -> i64 {
        self.shape[axis].get()
    }

    pub fn sizes(&self) -> Vec<i64> {
        sizes(&self.shape)
    }

    /// Refuses a dynamic size.
    pub fn fixed_size(&self, axis: usize) -> Result<i64> {
        fixed(&self.shape[axis])
    }

    /// Its extents, which must be so many.
    pub fn extents<const N: usize>(&self) -> Result<[Extent; N]> {
        let wrong_rank = |_| error!("shape {} must have {N} axes", shown(&self.shape));
        self.shape.clone().try_into().map_err(wrong_rank)
    }

    /// The position of an axis that may be counted from the end.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }

    pub fn all_axes(&self) -> Vec<i64> {
        (0..self.rank() as i64).collect()
    }

    pub fn at(&self, indices: &[Index]) -> Expr {
        load!(self, indices)
    }

    /// The element at `at`, except that `axis` is read at `subscript`.
    pub fn at_except(&self, at: &[Index], axis: usize, subscript: impl Into<Subscript>) -> Expr {
        load!(self, at[..axis], subscript.into(), at[axis + 1..])
    }

    pub fn first(&self) -> Expr {
        load!(self, vec![0; self.rank()])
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
    pub fn check_broadcast(&self, shape: &[Extent]) -> Result<()> {
        require_equal(&broadcast_shape([shape, &self.shape])?, shape, || {
            error!("shape {} does not broadcast to {}", shown(&self.shape), shown(shape))
        })
    }

    /// Refuses a value of any other shape. `role` names it.
    pub fn check_shape(&self, role: &str, shape: &[Extent]) -> Result<()> {
        let own = &self.shape;
        require_equal(own, shape, || {
            error!("{role} has shape {}, but must have {}", shown(own), shown(shape))
        })
    }
}
