//! A real GPU, through the driver's library, which is loaded when it is first needed.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, result};
use raddle_ir::{Flag, message};
use raddle_module::gpu::{Dispatch, TensorMap};
use raddle_target::{Gpu, Target};

use super::device::{Batch, Device, Queue, locked};
use crate::{Error, Result};

/// Freeing waits for the whole device, so this many allocations are kept for their next use.
const KEPT_ALLOCATIONS: usize = 64;
const KEPT_BYTES: u64 = 1 << 30;

fn no_gpu(cause: &str) -> Error {
    let emulated = Flag::Target("cuda-emulated");
    Error::NoGpu(message!("{cause}. `{}` runs the same kernels with no GPU", emulated))
}

fn unusable(cause: DriverError) -> Error {
    no_gpu(&format!("no GPU can be used: {cause:?}; check `nvidia-smi`"))
}

fn context() -> Result<Arc<CudaContext>> {
    // SAFETY: it only tries to load NVIDIA's library. Without this test, cudarc would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(no_gpu("no NVIDIA driver was found; install one, of version 525 or later"));
    }
    // One for good. Otherwise cudarc synchronises the whole context as streams come and go, which
    // breaks the capture of a graph on another thread.
    static CONTEXT: OnceLock<Result<Arc<CudaContext>, DriverError>> = OnceLock::new();
    // SAFETY: no memory is used on two streams.
    let open = || CudaContext::new(0).inspect(|new| unsafe { new.disable_event_tracking() });
    CONTEXT.get_or_init(open).clone().map_err(unusable)
}

/// The name and the compute capability of the first GPU, which `CUDA_VISIBLE_DEVICES` chooses.
pub fn first_gpu() -> Result<(String, (i32, i32))> {
    let context = context()?;
    Ok((context.name().map_err(unusable)?, context.compute_capability().map_err(unusable)?))
}

/// Waits for all of the device's streams, and copies.
///
/// # Safety
/// The device has so many bytes at the address.
pub unsafe fn download(address: u64, bytes: &mut [u8]) -> Result<()> {
    context()?.synchronize()?;
    // SAFETY: the caller answers for it.
    Ok(unsafe { result::memcpy_dtoh_sync(bytes, address) }?)
}

/// The other way.
///
/// # Safety
/// As for [`download`].
pub unsafe fn upload(address: u64, bytes: &[u8]) -> Result<()> {
    context()?.synchronize()?;
    // SAFETY: the caller answers for it.
    unsafe { result::memcpy_htod_sync(address, bytes)? };
    Ok(context()?.synchronize()?)
}

pub fn require(gpu: &Gpu) -> Result<()> {
    let (name, capability) = first_gpu()?;
    check_capability(&name, capability, gpu)
}

fn check_capability(name: &str, capability @ (major, minor): (i32, i32), gpu: &Gpu) -> Result<()> {
    let advice = match Target::for_gpu(capability) {
        _ if gpu.runs_on(capability) => return Ok(()),
        Some(target) => format!("use the target `{}`", target.name()),
        None => "choose a GPU from 8.0 to 12.x with CUDA_VISIBLE_DEVICES".to_owned(),
    };
    let code = gpu.architecture;
    Err(no_gpu(&format!(
        "the {name} has compute capability {major}.{minor}, and cannot run code for {code}; {advice}"
    )))
}

impl From<DriverError> for Error {
    fn from(cause: DriverError) -> Error {
        Error::Crashed(format!("the GPU reports {cause:?}"))
    }
}

pub struct Hardware {
    stream: Arc<CudaStream>,
    /// Before and after what is timed.
    clocks: [CudaEvent; 2],
    last_run: CudaEvent,
    multiprocessors: i64,
    /// Each source's module and kernel.
    kernels: Vec<(sys::CUmodule, sys::CUfunction)>,
    freed: Mutex<Vec<(Range<u64>, Queue)>>,
}

// SAFETY: the handles belong to the context, which every method makes current first, and the driver
// serves any thread.
unsafe impl Send for Hardware {}
// SAFETY: as above.
unsafe impl Sync for Hardware {}

impl Hardware {
    pub fn open(cubins: &[Vec<u8>]) -> Result<Hardware> {
        let context = context()?;
        let clock = || context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let count = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        let mut device = Hardware {
            stream: context.new_stream()?,
            clocks: [clock()?, clock()?],
            last_run: context.new_event(None)?,
            multiprocessors: context.attribute(count)?.max(1).into(),
            kernels: Vec::new(),
            freed: Mutex::default(),
        };
        for cubin in cubins {
            // SAFETY: NVRTC made the image.
            let module = unsafe { result::module::load_data(cubin.as_ptr().cast()) }.map_err(|cause| {
                Error::NoGpu(format!("the driver cannot load NVRTC's code ({cause:?}); use an NVRTC no newer than the driver").into())
            })?;
            // SAFETY: the module is loaded, and defines this kernel.
            device
                .kernels
                .push((module, unsafe { result::module::get_function(module, c"kernel".into())? }));
        }
        Ok(device)
    }

    /// Also makes the context current.
    fn stream(&self, queue: Queue) -> Result<sys::CUstream, DriverError> {
        self.stream.context().bind_to_thread()?;
        Ok(match queue {
            Queue::Own => self.stream.cu_stream(),
            Queue::Given(handle) => handle as sys::CUstream,
        })
    }

    /// Frees the oldest of the kept allocations, until so many are left.
    fn keep(&self, most: usize) {
        let mut freed = locked(&self.freed);
        let bytes = |all: &[(Range<u64>, Queue)]| {
            all.iter().map(|own| own.0.end - own.0.start).sum::<u64>()
        };
        while freed.len() > most || bytes(&freed) > KEPT_BYTES {
            // SAFETY: nothing has the address any more, and the call waits for the device.
            unsafe { result::free_sync(freed.remove(0).0.start) }.ok();
        }
    }
}

/// The first launch goes straight to the queue. Then they are recorded, so that later ones cost one
/// call to the driver.
struct Launches {
    device: Arc<Hardware>,
    /// Each with its encoded maps.
    all: Vec<(Dispatch, Vec<sys::CUtensorMap>)>,
    has_run: bool,
    graph: Option<sys::CUgraphExec>,
}

// SAFETY: as for the device.
unsafe impl Send for Launches {}

impl Launches {
    fn start(&mut self, stream: sys::CUstream) -> Result<(), DriverError> {
        fn address<T>(value: &mut T) -> *mut c_void {
            std::ptr::from_mut(value).cast()
        }
        for (own, maps) in &mut self.all {
            // Of a number, a kernel that takes an `int` reads the low half.
            let (pointers, numbers) =
                (own.pointers.iter_mut().map(address), own.numbers.iter_mut().map(address));
            let mut parameters =
                Vec::from_iter(maps.iter_mut().map(address).chain(pointers).chain(numbers));
            let (kernel, grid, block) =
                (self.device.kernels[own.source].1, own.grid.into(), own.block.into());
            // SAFETY: the parameters are those that the kernel was generated for.
            unsafe {
                result::launch_kernel(
                    kernel,
                    grid,
                    block,
                    own.shared_bytes,
                    stream,
                    &mut parameters,
                )?
            };
        }
        Ok(())
    }

    fn record(&mut self) -> Result<sys::CUgraphExec, DriverError> {
        let (stream, mut runnable) = (self.device.stream.context().new_stream()?, null_mut());
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: nothing else has the stream, and the capture always ends.
        unsafe {
            result::stream::begin_capture(stream.cu_stream(), mode)?;
            let started = self.start(stream.cu_stream());
            let graph = result::stream::end_capture(stream.cu_stream());
            let graph = started.and(graph)?;
            let made = sys::cuGraphInstantiateWithFlags(&raw mut runnable, graph, 0).result();
            result::graph::destroy(graph).and(made)?;
        }
        Ok(runnable)
    }
}

impl Batch for Launches {
    fn launch(&mut self, queue: Queue) -> Result<()> {
        let stream = self.device.stream(queue)?;
        if !std::mem::replace(&mut self.has_run, true) || self.all.is_empty() {
            return Ok(self.start(stream)?);
        }
        let graph = self.graph.map_or_else(|| self.record(), Ok)?;
        // SAFETY: the program launches a batch only while its buffers are where they were.
        Ok(unsafe { result::graph::launch(*self.graph.insert(graph), stream) }?)
    }
}

impl Drop for Launches {
    fn drop(&mut self) {
        if let (Some(graph), Ok(_)) = (self.graph, self.device.stream(Queue::Own)) {
            // SAFETY: the driver lets any launch of it end first.
            unsafe { result::graph::exec_destroy(graph) }.ok();
        }
    }
}

/// cudarc would call `cuEventElapsedTime_v2`, which drivers before 570 lack.
fn elapsed(before: &CudaEvent, after: &CudaEvent) -> Result<Duration, DriverError> {
    type Call = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;
    let mut milliseconds = 0.0;
    // SAFETY: that is the function's type, and both events are alive.
    unsafe {
        let call = sys::culib().get::<Call>(b"cuEventElapsedTime");
        let call = call.map_err(|_| DriverError(CUresult::CUDA_ERROR_NOT_FOUND))?;
        call(&raw mut milliseconds, before.cu_event(), after.cu_event()).result()?;
    }
    Ok(Duration::from_secs_f64(f64::from(milliseconds) / 1e3))
}

fn encode(map: &TensorMap, buffer: u64) -> Result<sys::CUtensorMap, DriverError> {
    use sys::CUtensorMapDataType::*;
    use sys::CUtensorMapSwizzle::*;
    // A copy moves bits, so only the size of an element counts.
    let types = [
        CU_TENSOR_MAP_DATA_TYPE_UINT8,
        CU_TENSOR_MAP_DATA_TYPE_UINT16,
        CU_TENSOR_MAP_DATA_TYPE_UINT32,
        CU_TENSOR_MAP_DATA_TYPE_UINT64,
    ];
    let swizzle = match map.swizzle {
        0 => CU_TENSOR_MAP_SWIZZLE_NONE,
        32 => CU_TENSOR_MAP_SWIZZLE_32B,
        64 => CU_TENSOR_MAP_SWIZZLE_64B,
        _ => CU_TENSOR_MAP_SWIZZLE_128B,
    };
    // The spare entry keeps an empty list from being a dangling pointer.
    let wide = |values: &[i64]| Vec::from_iter(values.iter().map(|&n| n as u64).chain([0]));
    let narrow = |values: &[i64]| Vec::from_iter(values.iter().map(|&n| n as u32));
    let mut encoded = sys::CUtensorMap { opaque: [0; 16] };
    // SAFETY: each list has an entry for every dimension, and outlives the call.
    unsafe {
        sys::cuTensorMapEncodeTiled(
            &raw mut encoded,
            if map.rounds {
                CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
            } else {
                types[map.dtype.bytes().ilog2() as usize]
            },
            map.dims.len() as u32,
            (buffer + map.offset as u64) as *mut c_void,
            wide(&map.dims).as_ptr(),
            wide(&map.strides).as_ptr(),
            narrow(&map.box_dims).as_ptr(),
            narrow(&map.element_strides).as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    }
    .result()
    .map(|()| encoded)
}

impl Device for Hardware {
    fn multiprocessors(&self) -> i64 {
        self.multiprocessors
    }

    fn allocate(&self, bytes: usize, queue: Queue) -> Result<u64> {
        self.stream(queue)?;
        let mut freed = locked(&self.freed);
        let fits =
            |own: &(Range<u64>, Queue)| own.0.end - own.0.start == bytes as u64 && own.1 == queue;
        if let Some(position) = freed.iter().rposition(fits) {
            return Ok(freed.remove(position).0.start);
        }
        drop(freed);
        // SAFETY: the memory is written before it is read.
        let fresh = || unsafe { result::malloc_sync(bytes) };
        fresh().inspect_err(|_| self.keep(0)).or_else(|_| fresh()).map_err(|cause| match cause.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory(bytes),
            _ => cause.into(),
        })
    }

    fn free(&self, memory: Range<u64>, queue: Option<Queue>) {
        self.stream(Queue::Own).ok();
        match queue {
            Some(queue) => locked(&self.freed).push((memory, queue)),
            // SAFETY: nothing has the address any more, and the call waits for the device.
            None => _ = unsafe { result::free_sync(memory.start) },
        }
        self.keep(KEPT_ALLOCATIONS);
    }

    fn write(&self, to: u64, bytes: &[u8], queue: Queue) -> Result<()> {
        let stream = self.stream(queue)?;
        // SAFETY: the range is inside an allocation, and the copy ends here.
        unsafe {
            result::memcpy_htod_async(to, bytes, stream)?;
            Ok(result::stream::synchronize(stream)?)
        }
    }

    fn read(&self, from: u64, bytes: &mut [u8], queue: Queue) -> Result<()> {
        let stream = self.stream(queue)?;
        // SAFETY: as above.
        unsafe {
            result::memcpy_dtoh_async(bytes, from, stream)?;
            Ok(result::stream::synchronize(stream)?)
        }
    }

    fn copy(&self, to: u64, from: u64, bytes: usize, queue: Queue) -> Result<()> {
        // SAFETY: both ranges are inside allocations, which outlast the queue's work.
        Ok(unsafe { result::memcpy_dtod_async(to, from, bytes, self.stream(queue)?) }?)
    }

    fn prepare(self: Arc<Self>, dispatches: Vec<Dispatch>) -> Result<Box<dyn Batch>> {
        self.stream(Queue::Own)?;
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let encoded = |own: Dispatch| {
            let (kernel, bytes) = (self.kernels[own.source].1, own.shared_bytes as i32);
            if bytes > 48 << 10 {
                // SAFETY: the kernel's module is loaded.
                unsafe { result::function::set_function_attribute(kernel, limit, bytes)? };
            }
            let maps = own.maps.iter().map(|(buffer, map)| encode(map, *buffer));
            maps.collect::<Result<_, _>>().map(|maps| (own, maps))
        };
        let all = dispatches.into_iter().map(encoded).collect::<Result<_, DriverError>>()?;
        Ok(Box::new(Launches { device: self, all, has_run: false, graph: None }))
    }

    fn timed(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let [before, after] = &self.clocks;
        before.record(&self.stream)?;
        work()?;
        after.record(&self.stream)?;
        after.synchronize()?;
        Ok(elapsed(before, after)?)
    }

    fn mark(&self, queue: Queue) -> Result<()> {
        // SAFETY: the event is alive, and the caller answers for its stream.
        Ok(unsafe { result::event::record(self.last_run.cu_event(), self.stream(queue)?) }?)
    }

    fn follow(&self, queue: Queue) -> Result<()> {
        let usual = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: as above.
        Ok(unsafe {
            result::stream::wait_event(self.stream(queue)?, self.last_run.cu_event(), usual)
        }?)
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        self.last_run.synchronize().and(self.stream.synchronize()).ok();
        self.keep(0);
        // SAFETY: every launch has ended, and nothing uses the handles after this.
        self.kernels.iter().for_each(|own| _ = unsafe { result::module::unload(own.0) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_runs_only_on_its_own_generation() {
        let runs = |name: &str, capability| {
            let gpu = Target::named(name).unwrap().gpu().unwrap();
            check_capability("GPU", capability, gpu).map_err(|error| error.to_string())
        };
        assert!(runs("cuda", (9, 0)).and(runs("cuda-sm80", (8, 6))).is_ok());
        assert!(runs("cuda", (8, 9)).unwrap_err().contains("`cuda-sm89`"));
        assert!(runs("cuda-sm89", (8, 6)).unwrap_err().contains("`cuda-sm80`"));
        assert!(runs("cuda", (10, 3)).unwrap_err().contains("`cuda-sm100`"));
        assert!(runs("cuda", (7, 5)).unwrap_err().contains("cuda-emulated"));
    }
}
