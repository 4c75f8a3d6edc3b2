//! DLPack's capsules, in the form without a version, which every library reads and writes.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::{ptr, slice};

use pyo3::ffi;
use pyo3::prelude::*;

const NAME: &CStr = c"dltensor";
const CUDA: i32 = 2;

#[repr(C)]
struct ManagedTensor {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut ManagedTensor)>,
}

/// A type's code, bits and lanes.
type Type = (u8, u8, u16);
type Described = (u64, Type, Vec<i64>, Option<Vec<i64>>);

/// The address, type, shape and any strides of a capsule's tensor, which lives as long as the capsule.
#[pyfunction]
pub fn open_capsule(capsule: &Bound<PyAny>) -> PyResult<Described> {
    // SAFETY: a capsule of this name holds such a tensor.
    unsafe {
        let tensor =
            ffi::PyCapsule_GetPointer(capsule.as_ptr(), NAME.as_ptr()).cast::<ManagedTensor>();
        let own = tensor.as_ref().ok_or_else(|| PyErr::fetch(capsule.py()))?;
        let list = |start: *mut i64| {
            (!start.is_null()).then(|| slice::from_raw_parts(start, own.rank as usize).to_vec())
        };
        let (address, shape) =
            (own.data as u64 + own.byte_offset, list(own.shape).unwrap_or_default());
        Ok((address, (own.code, own.bits, own.lanes), shape, list(own.strides)))
    }
}

#[repr(C)]
struct Exported {
    tensor: ManagedTensor,
    _kept: (Vec<i64>, Py<PyAny>),
}

unsafe extern "C" fn delete(tensor: *mut ManagedTensor) {
    // SAFETY: `new_capsule` boxed it, and its one consumer deletes it once.
    let own = unsafe { Box::from_raw(tensor.cast::<Exported>()) };
    Python::try_attach(|_| drop(own));
}

/// A consumer renames the capsule, and then deletes the tensor itself.
unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls it with a capsule from `new_capsule`.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, NAME.as_ptr()) != 0 {
            delete(ffi::PyCapsule_GetPointer(capsule, NAME.as_ptr()).cast());
        }
    }
}

/// For a dense tensor on the first GPU, whose memory `owner` keeps.
#[pyfunction]
pub fn new_capsule(
    owner: Bound<'_, PyAny>,
    address: u64,
    element: Type,
    mut shape: Vec<i64>,
) -> PyResult<Bound<'_, PyAny>> {
    let (py, (code, bits, lanes)) = (owner.py(), element);
    let tensor = ManagedTensor {
        data: address as *mut c_void,
        device: [CUDA, 0],
        rank: shape.len() as i32,
        code,
        bits,
        lanes,
        shape: shape.as_mut_ptr(),
        strides: ptr::null_mut(),
        byte_offset: 0,
        context: ptr::null_mut(),
        deleter: Some(delete),
    };
    let exported = Box::into_raw(Box::new(Exported { tensor, _kept: (shape, owner.unbind()) }));
    // SAFETY: the name is static, and the capsule owns the box.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(exported.cast(), NAME.as_ptr(), Some(destroy)),
        )
    }
}
