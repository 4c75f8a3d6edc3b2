//! NumPy arrays as tensors and back, with no copy.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use numpy::npyffi::{self, NPY_ARRAY_CARRAY, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use raddle::{DType, Tensor};

pub fn descriptor(py: Python, dtype: DType) -> PyResult<Bound<PyArrayDescr>> {
    let (_, kind) =
        DType::numpy_kinds().into_iter().find(|own| own.0 == dtype).expect("each type is listed");
    PyArrayDescr::new(py, format!("{kind}{}", dtype.bytes()))
}

/// An array that kernels can read where it lies.
pub struct Dense<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
}

impl<'py> Dense<'py> {
    /// Converts any other value. `wanted` is the type for one that has none, such as a list.
    pub fn of(
        name: &str,
        value: Bound<'py, PyAny>,
        wanted: impl FnOnce() -> Option<DType>,
    ) -> PyResult<Dense<'py>> {
        if let Some(dense) = Dense::as_it_is(&value) {
            return Ok(dense);
        }
        let py = value.py();
        let wanted = wanted().map(|dtype| descriptor(py, dtype)).transpose()?;
        let converted =
            py.import("raddle._arrays")?.call_method1("dense", (name, value, wanted))?;
        Dense::as_it_is(&converted).ok_or_else(|| {
            pyo3::exceptions::PyTypeError::new_err(format!("input `{name}` cannot be made dense"))
        })
    }

    fn as_it_is(value: &Bound<'py, PyAny>) -> Option<Dense<'py>> {
        let array = value.cast::<PyUntypedArray>().ok().filter(|array| array.is_c_contiguous())?;
        let own = Some(array.dtype()).filter(|own| own.is_native_byteorder() != Some(false))?;
        let (kind, bytes) = (char::from(own.kind()), own.itemsize());
        let (dtype, _) =
            *DType::numpy_kinds().iter().find(|each| each.1 == kind && each.0.bytes() == bytes)?;
        Some(Dense { array: array.clone(), dtype })
    }

    pub fn tensor(&self) -> Result<Tensor<'_>, raddle::Error> {
        // Its description is read afresh: converting another input may have run any Python code.
        let length = self.array.len() * self.array.dtype().itemsize();
        let bytes = match length > 0 && self.array.is_c_contiguous() {
            // SAFETY: a dense array has so many bytes, and NumPy keeps them in place while it has
            // a reference, as it has here.
            true => unsafe {
                let fields = npyffi::_PyArray_GET_ITEM_DATA(self.array.as_array_ptr());
                slice::from_raw_parts((*fields).data.cast(), length)
            },
            false => &[],
        };
        Tensor::from_bytes(self.dtype, self.array.shape(), bytes)
    }
}

/// Keeps an output's memory for as long as an array uses it.
#[pyclass(frozen, module = "raddle._native")]
struct Memory {
    _owner: Tensor<'static>,
}

/// `descriptor` is that of the tensor's type.
pub fn into_array<'py>(
    mut tensor: Tensor<'static>,
    descriptor: Bound<'py, PyArrayDescr>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = descriptor.py();
    let data = tensor.bytes_mut().expect("an output owns its elements").as_mut_ptr();
    let mut shape = Vec::from_iter(tensor.shape().iter().map(|&size| size as npy_intp));
    let memory = Bound::new(py, Memory { _owner: tensor })?;
    // SAFETY: the data suit the type and the shape, and do not move with their owner, which the
    // array keeps. Each call takes over the reference that it is given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_mut_ptr(),
            ptr::null_mut(),
            data.cast::<c_void>(),
            NPY_ARRAY_CARRAY,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
