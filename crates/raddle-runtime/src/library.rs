//! A loaded library of kernels, and its thread pools: the Rust side of abi.h and pool.h.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::Arc;

use raddle_module::{ABI, Call, Module};
use raddle_toolchain::{Build, kernel_units};

use crate::interrupt::Interrupt;
use crate::{Error, Result};

/// The thread pool as C: its header and its definitions. Both follow [`ABI`].
pub const POOL: [&str; 2] = [include_str!("pool.h"), include_str!("pool.c")];

/// A call with more operations than this can also be stopped within a parallel loop.
const LONG_CALL_FLOPS: f64 = 1e10;
const PIECE_FLOPS: f64 = 1e8;

#[repr(C)]
#[derive(Default)]
pub struct Fault {
    pub check: i64,
    pub value: i64,
}

impl Fault {
    /// The error that `call` reported, if any.
    pub fn check(&self, call: &Call) -> Result<()> {
        let Some(n) = (self.check as usize).checked_sub(1) else { return Ok(()) };
        Err(Error::IndexOutOfRange { check: call.checks[n].clone(), index: self.value })
    }
}

/// Fewer operations than this take no longer than handing them to other threads.
const SHARED_WORK: i64 = 1 << 16;

/// A `raddle_call`, followed by what only [`unless_interrupted`] reads.
#[repr(C)]
struct RawCall<'a> {
    buffers: *const *mut u8,
    scratch: *mut u8,
    fault: *mut Fault,
    parallel: Parallel,
    pool: *mut c_void,
    sizes: *const i64,
    pools_parallel: Parallel,
    interrupt: &'a Interrupt<'a>,
    /// How many to cut a parallel loop into, or 0 to leave it whole.
    pieces: i64,
    /// The running loop's task, and the iterations in one piece of it.
    task: Cell<Option<(Task, i64)>>,
}

type Kernel = unsafe extern "C" fn(*const RawCall);
type Task = unsafe extern "C" fn(*const RawCall, *const i64, *mut u8, i64, i64);
type Parallel = unsafe extern "C" fn(*const RawCall, Task, *const i64, i64);

/// Once a run is interrupted its parallel loops are skipped, so that even a time loop ends soon.
unsafe extern "C" fn unless_interrupted(
    call: *const RawCall,
    task: Task,
    outer: *const i64,
    count: i64,
) {
    // SAFETY: a kernel passes on the call that it was given, from the thread that made it.
    let raw = unsafe { &*call };
    if !raw.interrupt.poll() {
        raw.task.set(Some((task, count / raw.pieces.max(1) + 1)));
        // SAFETY: the arguments are the kernel's own.
        unsafe {
            (raw.pools_parallel)(call, if raw.pieces > 0 { in_pieces } else { task }, outer, count)
        };
    }
}

unsafe extern "C" fn alone(call: *const RawCall, task: Task, outer: *const i64, count: i64) {
    // SAFETY: as the pool would call it on one thread.
    (count > 0).then(|| unsafe { task(call, outer, (*call).scratch, 0, count) });
}

unsafe extern "C" fn in_pieces(
    call: *const RawCall,
    outer: *const i64,
    scratch: *mut u8,
    begin: i64,
    end: i64,
) {
    // SAFETY: the call outlives its loops, and `task` is not set while one runs.
    let raw = unsafe { &*call };
    let Some((task, piece)) = raw.task.get() else { return };
    for start in (begin..end).step_by(piece as usize) {
        let is_caller = scratch == raw.scratch;
        if if is_caller { raw.interrupt.poll() } else { raw.interrupt.has_happened() } {
            return;
        }
        // SAFETY: a task takes any part of its loop.
        unsafe { task(call, outer, scratch, start, end.min(start + piece)) };
    }
}

/// A whole C file, of text that uses the thread pool or is the pool.
pub fn with_pool_header(text: &str) -> String {
    [ABI, POOL[0], text].join("\n")
}

pub struct Library {
    kernels: Vec<Kernel>,
    parallel: Parallel,
    start_pool: unsafe extern "C" fn(c_int, *const *mut u8) -> *mut c_void,
    stop_pool: unsafe extern "C" fn(*mut c_void),
    _code: libloading::Library,
}

impl Library {
    /// Compiles what is not cached.
    pub fn load(module: &Module, build: &Build) -> Result<Library> {
        if !build.target.runs_here() {
            return Err(Error::WrongProcessor(build.target.name()));
        }
        let (symbols, mut units) = kernel_units(module);
        units.push(with_pool_header(POOL[1]));
        build.with_library(&units, |path| Library::open(path, &symbols))?
    }

    fn open(path: &Path, symbols: &[String]) -> Result<Library> {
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
                _code: code,
            })
        };
        open().map_err(|error: libloading::Error| {
            Error::Load(std::error::Error::source(&error).unwrap_or(&error).to_string())
        })
    }
}

/// Threads that run one call of a library at a time.
pub struct Pool {
    library: Arc<Library>,
    raw: *mut c_void,
    scratch: *mut u8,
}

impl Pool {
    /// Starts one thread for each scratch area but the first, which is the caller's. No two areas
    /// may start at one address.
    pub fn start(library: Arc<Library>, scratch: &[*mut u8]) -> Result<Pool> {
        // SAFETY: the pool only copies the pointers.
        let raw = unsafe { (library.start_pool)(scratch.len() as c_int, scratch.as_ptr()) };
        if raw.is_null() {
            return Err(Error::Threads(scratch.len()));
        }
        Ok(Pool { library, raw, scratch: scratch[0] })
    }

    /// # Safety
    /// The scratch areas are alive and large enough for `call`, and `arguments` point at its
    /// buffers, which nothing else is writing. `sizes` are within the module's ranges.
    pub unsafe fn call(
        &mut self,
        call: &Call,
        arguments: &[*mut u8],
        sizes: &[i64],
        interrupt: &Interrupt,
    ) -> Result<()> {
        let is_long = call.flops > LONG_CALL_FLOPS && interrupt.is_possible();
        let is_small = call.work.as_ref().is_some_and(|own| own.at_sizes(sizes) < SHARED_WORK);
        let mut fault = Fault::default();
        let raw = RawCall {
            buffers: arguments.as_ptr(),
            scratch: self.scratch,
            fault: &raw mut fault,
            parallel: unless_interrupted,
            pool: self.raw,
            sizes: sizes.as_ptr(),
            pools_parallel: if is_small { alone } else { self.library.parallel },
            interrupt,
            pieces: if is_long { (call.flops / PIECE_FLOPS) as i64 } else { 0 },
            task: Cell::new(None),
        };
        // SAFETY: the caller's promise is what a kernel needs.
        unsafe { self.library.kernels[call.source](&raw) };
        if interrupt.poll() { Err(Error::Interrupted) } else { fault.check(call) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: no call is in progress, and the code is unloaded only after this.
        unsafe { (self.library.stop_pool)(self.raw) };
    }
}
