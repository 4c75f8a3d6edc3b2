//! The values that go into a model and come out of it.

use std::fmt;

use raddle_driver::{Error, Result};
use raddle_ir::Array;
use raddle_runtime::AlignedBytes;

macro_rules! dtypes {
    ($($name:ident $(as $element:ty)?),*) => {
        /// The type of a tensor's elements. A `Bool` takes one byte.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum DType { $($name),* }

        impl DType {
            pub(crate) fn inner(self) -> raddle_ir::DType {
                match self { $(DType::$name => raddle_ir::DType::$name),* }
            }

            pub(crate) fn of(inner: raddle_ir::DType) -> DType {
                match inner { $(raddle_ir::DType::$name => DType::$name),* }
            }
        }

        $($(
            impl sealed::Sealed for $element {}
            impl Element for $element { const DTYPE: DType = DType::$name; }
        )?)*
    };
}

dtypes! {
    Bool as bool, I8 as i8, I16 as i16, I32 as i32, I64 as i64, U8 as u8, U16 as u16, U32 as u32,
    U64 as u64, F16, BF16, F32 as f32, F64 as f64
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

/// A Rust type that stands for a [`DType`]. Tensors of `F16` and `BF16` are
/// given and read as bytes.
pub trait Element: sealed::Sealed {
    /// The type that it stands for.
    const DTYPE: DType;
}

impl DType {
    /// The size of one element.
    pub fn bytes(self) -> usize {
        self.inner().bytes()
    }

    /// Each type, with NumPy's letter for its kind.
    #[doc(hidden)]
    pub fn numpy_kinds() -> [(DType, char); 13] {
        raddle_ir::DType::ALL.map(|each| (DType::of(each), each.numpy_kind()))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner().fmt(f)
    }
}

/// A dense, row-major array. One that you make borrows its elements, and an output owns them.
pub struct Tensor<'a> {
    dtype: DType,
    shape: Vec<usize>,
    data: Data<'a>,
}

enum Data<'a> {
    Borrowed(&'a [u8]),
    Owned(AlignedBytes),
}

impl<'a> Tensor<'a> {
    /// Borrows `values`, which must be as many as `shape` has elements.
    pub fn new<T: Element>(shape: &[usize], values: &'a [T]) -> Result<Tensor<'a>> {
        Tensor::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// Borrows little-endian elements, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Result<Tensor<'a>> {
        let needed = shape.iter().try_fold(dtype.bytes(), |bytes, &size| bytes.checked_mul(size));
        if needed != Some(bytes.len()) {
            let given = bytes.len() as f64 / dtype.bytes() as f64;
            return Err(Error::input(format!("{given} elements do not make a {dtype}{shape:?}")));
        }
        Ok(Tensor { dtype, shape: shape.to_vec(), data: Data::Borrowed(bytes) })
    }

    pub(crate) fn owning(dtype: DType, shape: Vec<usize>, bytes: AlignedBytes) -> Tensor<'static> {
        Tensor { dtype, shape, data: Data::Owned(bytes) }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its size along each axis. A scalar has none.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its elements, if they are of the type `T`.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        let (own, wanted) = (self.dtype, T::DTYPE);
        if own != wanted {
            return Err(Error::usage(format!("the tensor holds {own}, not {wanted}")));
        }
        bytemuck::checked::try_cast_slice(self.bytes())
            .map_err(|_| Error::usage(format!("the tensor's bytes are not aligned, valid {own}")))
    }

    /// Its elements as they lie in memory.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Borrowed(bytes) => bytes,
            Data::Owned(bytes) => bytes,
        }
    }

    /// The same, to change, if it owns them.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        match &mut self.data {
            Data::Borrowed(_) => None,
            Data::Owned(bytes) => Some(bytes),
        }
    }

    /// A tensor that borrows this one's elements, such as to make an output the next input.
    pub fn view(&self) -> Tensor<'_> {
        Tensor { dtype: self.dtype, shape: self.shape.clone(), data: Data::Borrowed(self.bytes()) }
    }

    pub(crate) fn to_array(&self) -> Array {
        let mut bytes = self.bytes().to_vec();
        raddle_runtime::normalise(self.dtype.inner(), &mut bytes);
        Array::from_bytes(self.dtype.inner(), self.shape.clone(), bytes)
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Tensor({}{:?})", self.dtype, self.shape)
    }
}
