//! Calls kernels on a pool of threads: the Rust side of abi.h and pool.h.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use raddle_module::{ABI, Call};

use crate::code::Code;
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

/// The words of [`raddle_module::CallField`], followed by what only [`unless_interrupted`] reads.
#[repr(C)]
pub struct RawCall<'a> {
    buffers: *const *mut u8,
    scratch: *mut u8,
    fault: *mut Fault,
    parallel: Parallel,
    pool: *mut c_void,
    sizes: *const i64,
    helpers: *const *const (),
    pools_parallel: Parallel,
    interrupt: &'a Interrupt<'a>,
    /// How many to cut a parallel loop into, or 0 to leave it whole.
    pieces: i64,
    /// The running loop's task, and the iterations in one piece of it.
    task: Cell<Option<(Task, i64)>>,
}

pub type Kernel = unsafe extern "C" fn(*const RawCall);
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

#[expect(improper_ctypes, reason = "C sees only the start of a `RawCall`")]
unsafe extern "C" {
    fn raddle_pool_start(threads: c_int, scratch: *const *mut u8) -> *mut c_void;
    fn raddle_call_flushing(kernel: Kernel, call: *const RawCall);
    fn raddle_pool_stop(pool: *mut c_void);
    fn raddle_pool_borrow(pool: *mut c_void, team: Option<&Team>);
    fn raddle_parallel(call: *const RawCall, task: Task, outer: *const i64, count: i64);

    // The very functions that the C would call.
    fn sin(x: f64) -> f64;
    fn cos(x: f64) -> f64;
    fn tan(x: f64) -> f64;
    fn fmod(x: f64, y: f64) -> f64;
    fn sinf(x: f32) -> f32;
    fn cosf(x: f32) -> f32;
    fn tanf(x: f32) -> f32;
    fn fmodf(x: f32, y: f32) -> f32;
}

/// Of several threads, the first reports.
unsafe extern "C" fn report_fault(call: *const RawCall, check: i64, value: i64) {
    // SAFETY: a kernel passes on its call, and only the thread that wins writes the value.
    unsafe {
        let fault = (*call).fault;
        let first = AtomicI64::from_ptr(&raw mut (*fault).check);
        if first.compare_exchange(0, check, Relaxed, Relaxed).is_ok() {
            (*fault).value = value;
        }
    }
}

/// In the order of [`raddle_module::Helper`].
const HELPERS: &[*const ()] = &[
    report_fault as _,
    sin as _,
    cos as _,
    tan as _,
    fmod as _,
    sinf as _,
    cosf as _,
    tanf as _,
    fmodf as _,
];

/// Another library's OpenMP threads. They spin between its loops, so threads of our own would have
/// to fight them for the cores.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Team([usize; 2]);

thread_local! {
    static TEAM: Cell<Option<Team>> = const { Cell::new(None) };
}

impl Team {
    /// # Safety
    /// These are the addresses of `GOMP_parallel` and `omp_get_thread_num`, which stay loaded.
    pub unsafe fn new(functions: [usize; 2]) -> Team {
        Team(functions)
    }

    /// The parallel loops that `work` starts from this thread run on the team.
    pub fn lend<T>(team: Option<Team>, work: impl FnOnce() -> T) -> T {
        let before = TEAM.replace(team);
        let result = work();
        TEAM.set(before);
        result
    }
}

/// Threads that run one call of a module at a time.
pub struct Pool {
    code: Arc<Code>,
    raw: *mut c_void,
    scratch: *mut u8,
}

impl Pool {
    /// Starts one thread for each scratch area but the first, which is the caller's. No two areas
    /// may start at one address.
    pub fn start(code: Arc<Code>, scratch: &[*mut u8]) -> Result<Pool> {
        // SAFETY: the pool only copies the pointers.
        let raw = unsafe { raddle_pool_start(scratch.len() as c_int, scratch.as_ptr()) };
        if raw.is_null() {
            return Err(Error::Threads(scratch.len()));
        }
        Ok(Pool { code, raw, scratch: scratch[0] })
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
            helpers: HELPERS.as_ptr(),
            pools_parallel: if is_small { alone } else { raddle_parallel },
            interrupt,
            pieces: if is_long { (call.flops / PIECE_FLOPS) as i64 } else { 0 },
            task: Cell::new(None),
        };
        let team = TEAM.get();
        // SAFETY: the caller's promise is what a kernel needs, and the team outlives the kernel.
        unsafe {
            raddle_pool_borrow(self.raw, team.as_ref());
            let kernel = self.code.kernels[call.source];
            if call.flushes { raddle_call_flushing(kernel, &raw) } else { kernel(&raw) }
        }
        if interrupt.poll() { Err(Error::Interrupted) } else { fault.check(call) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: no call is in progress.
        unsafe { raddle_pool_stop(self.raw) };
    }
}
