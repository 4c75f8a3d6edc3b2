//! Tensor data: dense, row-major and little-endian.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use half::{bf16, f16};

use crate::{DType, Scalar};

/// An immutable array in memory. Clones share their bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Arc<Vec<u8>>,
}

impl Array {
    /// # Panics
    /// If `bytes` does not hold exactly the elements of `shape`.
    pub fn from_bytes(dtype: DType, shape: Vec<usize>, bytes: Vec<u8>) -> Array {
        assert_eq!(bytes.len(), shape.iter().product::<usize>() * dtype.bytes());
        Array { dtype, shape, bytes: Arc::new(bytes) }
    }

    /// Rounds or wraps each value to `dtype`.
    pub fn from_values(
        dtype: DType,
        shape: Vec<usize>,
        values: impl IntoIterator<Item = Scalar>,
    ) -> Array {
        let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * dtype.bytes());
        for value in values {
            match dtype {
                DType::F16 | DType::BF16 => {
                    bytes.extend(dtype.half_bits(value.as_f64()).to_le_bytes())
                }
                DType::F32 => bytes.extend((value.as_f64() as f32).to_le_bytes()),
                DType::F64 => bytes.extend(value.as_f64().to_le_bytes()),
                _ => bytes.extend(&dtype.wrap(value.as_i64()).to_le_bytes()[..dtype.bytes()]),
            }
        }
        Array::from_bytes(dtype, shape, bytes)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its bytes, which are copied only if another array shares them.
    pub fn into_bytes(self) -> Vec<u8> {
        Arc::unwrap_or_clone(self.bytes)
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The element at a row-major position.
    #[inline]
    pub fn get(&self, position: usize) -> Scalar {
        match self.dtype {
            DType::F16 => Scalar::Float(f16::from_le_bytes(self.element(position)).to_f64()),
            DType::BF16 => Scalar::Float(bf16::from_le_bytes(self.element(position)).to_f64()),
            DType::F32 => Scalar::Float(f32::from_le_bytes(self.element(position)).into()),
            DType::F64 => Scalar::Float(f64::from_le_bytes(self.element(position))),
            dtype => {
                let size = dtype.bytes();
                let mut wide = [0; 8];
                wide[..size].copy_from_slice(&self.bytes[position * size..][..size]);
                Scalar::Int(dtype.wrap(i64::from_le_bytes(wide)))
            }
        }
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|position| self.get(position))
    }

    #[inline]
    fn element<const SIZE: usize>(&self, position: usize) -> [u8; SIZE] {
        self.bytes.as_chunks().0[position]
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?} ", self.dtype, self.shape)?;
        f.debug_list().entries(self.values().take(16).map(Scalar::as_f64)).finish()
    }
}

/// The data of a constant tensor. Weights stay in their file until they are needed, so that the
/// original and the packed copy of a model are never in memory together.
#[derive(Clone, Debug)]
pub enum Constant {
    Memory(Array),
    File { file: Arc<File>, offset: u64, dtype: DType, shape: Vec<usize> },
}

impl Constant {
    pub fn dtype(&self) -> DType {
        match self {
            Constant::Memory(array) => array.dtype(),
            Constant::File { dtype, .. } => *dtype,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Constant::Memory(array) => array.shape(),
            Constant::File { shape, .. } => shape,
        }
    }

    pub fn byte_len(&self) -> usize {
        self.shape().iter().product::<usize>() * self.dtype().bytes()
    }

    /// Fills `destination`, which is [`Self::byte_len`] long.
    pub fn read_into(&self, destination: &mut [u8]) -> io::Result<()> {
        match self {
            Constant::Memory(array) => destination.copy_from_slice(array.bytes()),
            Constant::File { file, offset, .. } => file.read_exact_at(destination, *offset)?,
        }
        Ok(())
    }

    pub fn load(&self) -> io::Result<Array> {
        if let Constant::Memory(array) = self {
            return Ok(array.clone());
        }
        let mut bytes = vec![0; self.byte_len()];
        self.read_into(&mut bytes)?;
        Ok(Array::from_bytes(self.dtype(), self.shape().to_vec(), bytes))
    }
}
