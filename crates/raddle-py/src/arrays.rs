//! NumPy arrays as tensors and back, with no copy.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;

use numpy::npyffi::{
    self, NPY_ARRAY_CARRAY, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp,
};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use raddle::bindings::Destination;
use raddle::{DType, Tensor};

use crate::errors::{input_error, raise};

pub fn descriptor(py: Python, dtype: DType) -> PyResult<Bound<PyArrayDescr>> {
    if dtype == DType::BF16 {
        return Ok(py.import("raddle._arrays")?.call_method0("bfloat16")?.cast_into()?);
    }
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
        let own = Some(array.dtype())
            .filter(|own| own.is_native_byteorder() != Some(false) && !own.has_fields())?;
        let (kind, bytes) = (char::from(own.kind()), own.itemsize());
        let (dtype, _) =
            *DType::numpy_kinds().iter().find(|each| each.1 == kind && each.0.bytes() == bytes)?;
        Some(Dense { array: array.clone(), dtype })
    }

    /// An array that kernels can write where it lies.
    pub fn writable(name: &str, value: &Bound<'py, PyAny>) -> PyResult<Dense<'py>> {
        // SAFETY: it is an array, and the GIL is held.
        let flags = |own: &Dense| unsafe {
            (*npyffi::_PyArray_GET_ITEM_DATA(own.array.as_array_ptr())).flags
        };
        let dense = Dense::as_it_is(value).filter(|own| flags(own) & NPY_ARRAY_WRITEABLE != 0);
        let wanted = "a writable NumPy array of numbers, in C order and the machine's byte order";
        dense.ok_or_else(|| {
            input_error(value.py(), format!("output `{name}` must be given {wanted}"))
        })
    }

    /// Its description is read afresh: converting another input may have run any Python code.
    fn memory(&self) -> Option<Range<*mut u8>> {
        let length = self.array.len() * self.array.dtype().itemsize();
        // SAFETY: it is an array, and the GIL is held.
        let start = unsafe {
            (*npyffi::_PyArray_GET_ITEM_DATA(self.array.as_array_ptr())).data.cast::<u8>()
        };
        (length > 0 && self.array.is_c_contiguous()).then(|| start..start.wrapping_add(length))
    }

    fn elements(&self) -> *mut [u8] {
        let Range { start, end } =
            self.memory().unwrap_or(ptr::dangling_mut()..ptr::dangling_mut());
        ptr::slice_from_raw_parts_mut(start, end.addr() - start.addr())
    }

    /// For one that is writable.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for a tensor.
        unsafe { &mut *self.elements() }
    }

    pub fn tensor(&self) -> Result<Tensor<'_>, raddle::Error> {
        // SAFETY: a dense array has so many bytes, and NumPy keeps them in place while it has a
        // reference, as it has here.
        let bytes = unsafe { &*self.elements() };
        Tensor::from_bytes(self.dtype, self.array.shape(), bytes)
    }
}

/// The memory of `outputs`, which must be apart from each other's. One may be that of an input.
pub fn destinations<'a>(
    inputs: &[(PyBackedStr, Dense)],
    outputs: &'a [(PyBackedStr, Dense)],
) -> PyResult<Vec<(DType, Destination<'a>)>> {
    let destination = |(position, (name, dense)): (usize, &'a (PyBackedStr, Dense))| {
        let (py, own) = (dense.array.py(), dense.memory());
        let overlaps = |other: &&(_, Dense)| {
            own.clone()
                .zip(other.1.memory())
                .is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
        };
        let in_part = inputs.iter().filter(|other| other.1.memory() != own).map(|it| ("input", it));
        let mut others = in_part.chain(outputs[..position].iter().map(|it| ("output", it)));
        if let Some((role, (other, _))) = others.find(|other| overlaps(&other.1)) {
            let message = format!(
                "output `{name}` shares memory with {role} `{other}`; give it an array of its own"
            );
            return Err(input_error(py, message));
        }
        let shape = dense.tensor().map_err(|error| raise(py, error))?.shape().to_vec();
        // SAFETY: it is writable, NumPy keeps it in place, and no other output refers to it.
        Ok((dense.dtype, unsafe { Destination::new(name, shape, dense.elements()) }))
    };
    outputs.iter().enumerate().map(destination).collect()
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
