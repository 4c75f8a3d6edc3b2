//! A loaded library of kernels, with its thread pool: the Rust side of abi.h and pool.h.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use raddle_ir::module::Call;

use crate::Error;

#[repr(C)]
#[derive(Default)]
pub struct Fault {
    pub check: i64,
    pub value: i64,
}

impl Fault {
    /// The error that `call` reported, if any.
    pub fn check(&self, call: &Call) -> Result<(), Error> {
        match self.check as usize {
            0 => Ok(()),
            n => {
                Err(Error::IndexOutOfRange { check: call.checks[n - 1].clone(), index: self.value })
            }
        }
    }
}

#[repr(C)]
struct RawCall {
    buffers: *const *mut u8,
    scratch: *mut u8,
    fault: *mut Fault,
    parallel: *const c_void,
    pool: *mut c_void,
    sizes: *const i64,
}

type Kernel = unsafe extern "C" fn(*const RawCall);

pub struct Library {
    kernels: Vec<Kernel>,
    parallel: *const c_void,
    start_pool: unsafe extern "C" fn(c_int, *const *mut u8) -> *mut c_void,
    stop_pool: unsafe extern "C" fn(*mut c_void),
    pool: *mut c_void,
    scratch: *mut u8,
    _code: libloading::Library,
}

impl Library {
    pub fn open(path: &Path, symbols: &[String]) -> Result<Library, Error> {
        // SAFETY: the file was built from a module's sources and pool.c, which define these symbols
        // with these types and have no initialisers. The pointers die with `_code`.
        let open = || unsafe {
            let code = libloading::Library::new(path)?;
            let kernels = symbols.iter().map(|name| code.get(name.as_str()).map(|kernel| *kernel));
            Ok(Library {
                kernels: kernels.collect::<Result<_, _>>()?,
                parallel: *code.get("raddle_parallel")?,
                start_pool: *code.get("raddle_pool_start")?,
                stop_pool: *code.get("raddle_pool_stop")?,
                pool: null_mut(),
                scratch: null_mut(),
                _code: code,
            })
        };
        open().map_err(|error: libloading::Error| {
            Error::Load(std::error::Error::source(&error).unwrap_or(&error).to_string())
        })
    }

    /// Starts one thread for each scratch area but the first, which is the caller's.
    pub fn start_threads(&mut self, scratch: &[*mut u8]) -> Result<(), Error> {
        assert!(self.pool.is_null());
        self.scratch = scratch[0];
        // SAFETY: the pool only copies the pointers.
        self.pool = unsafe { (self.start_pool)(scratch.len() as c_int, scratch.as_ptr()) };
        if self.pool.is_null() { Err(Error::Threads(scratch.len())) } else { Ok(()) }
    }

    /// # Safety
    /// The threads were started with scratch areas that are alive and large enough for `call`, and
    /// `arguments` point at its buffers, which nothing else is using. `sizes` are the module's.
    pub unsafe fn call(
        &mut self,
        call: &Call,
        arguments: &[*mut u8],
        sizes: &[i64],
    ) -> Result<(), Error> {
        let mut fault = Fault::default();
        let raw = RawCall {
            buffers: arguments.as_ptr(),
            scratch: self.scratch,
            fault: &raw mut fault,
            parallel: self.parallel,
            pool: self.pool,
            sizes: sizes.as_ptr(),
        };
        // SAFETY: the caller's promise is what a kernel needs.
        unsafe { self.kernels[call.source](&raw) };
        fault.check(call)
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        if !self.pool.is_null() {
            // SAFETY: no call is in progress, and the code is unloaded only after this.
            unsafe { (self.stop_pool)(self.pool) };
        }
    }
}
