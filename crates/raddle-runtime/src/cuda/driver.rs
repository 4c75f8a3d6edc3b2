//! A real GPU, through the driver's library, which is loaded when it is first needed.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, result};
use raddle_ir::{Flag, message};
use raddle_module::gpu::{Launch, TensorMap};
use raddle_target::Gpu;

use super::program::{Device, Plan};
use crate::{Error, Result};

fn no_gpu(cause: &str) -> Error {
    let emulated = Flag::Target("cuda-emulated");
    Error::NoGpu(message!("{cause}. `{}` runs the same kernels with no GPU", emulated))
}

/// The first GPU, which `CUDA_VISIBLE_DEVICES` chooses, and its name.
pub fn find(gpu: &Gpu) -> Result<(Arc<CudaContext>, String)> {
    // SAFETY: it only tries to load NVIDIA's library. Without this test, cudarc would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(no_gpu("no NVIDIA driver was found; install one, of version 525 or later"));
    }
    let unusable = |cause| no_gpu(&format!("no GPU can be used: {cause:?}; check `nvidia-smi`"));
    // One for good. Otherwise cudarc synchronises the whole context as streams come and go, which
    // breaks the capture of a graph on another thread.
    static CONTEXT: OnceLock<Result<Arc<CudaContext>, DriverError>> = OnceLock::new();
    // SAFETY: no memory is used on two streams.
    let open = || CudaContext::new(0).inspect(|new| unsafe { new.disable_event_tracking() });
    let context = CONTEXT.get_or_init(open).clone().map_err(unusable)?;
    let name = context.name().map_err(unusable)?;
    check_capability(&name, context.compute_capability().map_err(unusable)?, gpu)?;
    Ok((context, name))
}

/// Code for `sm_90a` runs on no other GPU, older or newer.
fn check_capability(name: &str, (major, minor): (i32, i32), gpu: &Gpu) -> Result<()> {
    if (major, minor) == gpu.compute_capability {
        return Ok(());
    }
    Err(no_gpu(&format!(
        "the {name} has compute capability {major}.{minor}, and raddle needs a Hopper GPU (9.0), \
         such as an H100; choose one with CUDA_VISIBLE_DEVICES"
    )))
}

impl From<DriverError> for Error {
    fn from(cause: DriverError) -> Error {
        Error::Crashed(format!("the GPU reports {cause:?}"))
    }
}

struct Kernel {
    function: sys::CUfunction,
    launch: Launch,
    maps: Vec<sys::CUtensorMap>,
    pointers: Vec<u64>,
}

pub struct Hardware {
    stream: Arc<CudaStream>,
    events: [CudaEvent; 2],
    memory: u64,
    modules: Vec<sys::CUmodule>,
    kernels: Vec<Kernel>,
    /// Each range of steps is recorded once, so that later runs cost one call to the driver.
    graphs: HashMap<Range<usize>, sys::CUgraphExec>,
}

// SAFETY: the handles belong to the context, which every method makes current first.
unsafe impl Send for Hardware {}

impl Hardware {
    pub fn open(context: &Arc<CudaContext>, cubins: &[Vec<u8>], plan: &Plan) -> Result<Hardware> {
        let event = || context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let (stream, events) = (context.new_stream()?, [event()?, event()?]);
        // SAFETY: the memory is written before it is read, and freed when the device is dropped.
        let memory = unsafe { result::malloc_sync(plan.bytes) }.map_err(|cause| match cause.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory(plan.bytes),
            _ => cause.into(),
        })?;
        let (modules, kernels, graphs) = Default::default();
        let mut device = Hardware { stream, events, memory, modules, kernels, graphs };
        for cubin in cubins {
            // SAFETY: NVRTC made the image.
            let module = unsafe { result::module::load_data(cubin.as_ptr().cast()) };
            device.modules.push(module.map_err(|cause| {
                Error::NoGpu(format!("the driver cannot load NVRTC's code ({cause:?}); use an NVRTC no newer than the driver").into())
            })?);
        }
        for step in &plan.steps {
            let pointers: Vec<_> =
                step.pointers.iter().map(|&offset| memory + offset as u64).collect();
            let launch = step.launch.clone();
            let maps = launch.maps.iter().map(|(argument, map)| encode(map, pointers[*argument]));
            let maps = maps.collect::<Result<_, _>>()?;
            let (module, shared_bytes) = (device.modules[step.source], launch.shared_bytes as i32);
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the module is loaded, and defines this kernel.
            let function = unsafe { result::module::get_function(module, c"kernel".into())? };
            // SAFETY: the function is that module's.
            unsafe { result::function::set_function_attribute(function, limit, shared_bytes)? };
            device.kernels.push(Kernel { function, launch, maps, pointers });
        }
        Ok(device)
    }

    fn record(&mut self, steps: Range<usize>) -> Result<sys::CUgraphExec, DriverError> {
        let (stream, mut runnable) = (self.stream.cu_stream(), null_mut());
        let start = |kernel: &mut Kernel| {
            let maps = kernel.maps.iter_mut().map(|map| (&raw mut *map).cast::<c_void>());
            let mut parameters: Vec<_> =
                maps.chain(kernel.pointers.iter_mut().map(|p| (&raw mut *p).cast())).collect();
            let Launch { grid, block, shared_bytes, .. } = kernel.launch;
            let (function, grid, block) = (kernel.function, grid.into(), block.into());
            // SAFETY: the parameters are those that the kernel was generated for.
            unsafe {
                result::launch_kernel(function, grid, block, shared_bytes, stream, &mut parameters)
            }
        };
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is this device's alone, and the capture always ends.
        unsafe {
            result::stream::begin_capture(stream, mode)?;
            let started = self.kernels[steps].iter_mut().try_for_each(start);
            let graph = result::stream::end_capture(stream);
            let graph = started.and(graph)?;
            let made = sys::cuGraphInstantiateWithFlags(&raw mut runnable, graph, 0).result();
            result::graph::destroy(graph).and(made)?;
        }
        Ok(runnable)
    }

    fn graph(&mut self, steps: Range<usize>) -> Result<sys::CUgraphExec, DriverError> {
        self.stream.context().bind_to_thread()?;
        if !self.graphs.contains_key(&steps) {
            let graph = self.record(steps.clone())?;
            self.graphs.insert(steps.clone(), graph);
        }
        Ok(self.graphs[&steps])
    }

    fn start(&self, graph: sys::CUgraphExec) -> Result<(), DriverError> {
        // SAFETY: the graph's kernels and memory live as long as the device.
        unsafe { result::graph::launch(graph, self.stream.cu_stream()) }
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
            types[map.dtype.bytes().ilog2() as usize],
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
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.stream.context().bind_to_thread()?;
        let start = self.memory + offset as u64;
        // SAFETY: the plan keeps the range inside the allocation, and the copy ends here.
        unsafe { result::memcpy_htod_async(start, bytes, self.stream.cu_stream())? };
        Ok(self.stream.synchronize()?)
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        self.stream.context().bind_to_thread()?;
        let mut bytes = vec![0; range.len()];
        // SAFETY: the plan keeps the range inside the allocation, and no kernel is running.
        unsafe { result::memcpy_dtoh_sync(&mut bytes, self.memory + range.start as u64) }?;
        Ok(bytes)
    }

    fn launch(&mut self, steps: Range<usize>) -> Result<Duration> {
        let graph = self.graph(steps)?;
        let [before, after] = &self.events;
        before.record(&self.stream)?;
        self.start(graph)?;
        after.record(&self.stream)?;
        after.synchronize()?;
        Ok(elapsed(before, after)?)
    }

    fn keep_busy(&mut self, steps: Range<usize>) -> Result<()> {
        Ok(self.graph(steps).and_then(|graph| self.start(graph))?)
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        self.stream.context().bind_to_thread().ok();
        // SAFETY: every launch has ended, and nothing uses the handles after this.
        unsafe {
            self.graphs.values().for_each(|&graph| _ = result::graph::exec_destroy(graph));
            self.modules.iter().for_each(|&module| _ = result::module::unload(module));
            result::free_sync(self.memory).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hopper_is_accepted() {
        let gpu = raddle_target::Target::named("cuda").unwrap().gpu().unwrap();
        assert!(check_capability("H100", (9, 0), gpu).is_ok());
        for other in [(8, 0), (10, 0)] {
            let error = check_capability("other", other, gpu).unwrap_err();
            assert!(
                matches!(&error, Error::NoGpu(advice) if advice.to_string().contains("cuda-emulated"))
            );
        }
    }
}
