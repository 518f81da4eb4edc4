//! Finds the driver's library, and holds the table of its functions.

use std::{
    ffi::{c_char, c_int, c_uint, c_void},
    fmt,
    sync::OnceLock,
};

use libloading::Library;

use super::DriverError;

/// Any of the driver's opaque pointers.
pub(super) type Handle = usize;
/// A `CUdevice`, which is the device's ordinal.
type Device = u32;

/// Plain `libcuda.so` comes only with development files, and may be the toolkit's stub.
const LIBRARY_NAMES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };

/// Why there is no driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Missing {
    NotFound,
    Stub,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = LIBRARY_NAMES[0];
        match self {
            Self::NotFound => write!(f, "no driver found (looked for {name})"),
            Self::Stub => write!(f, "no driver found (only the toolkit's stub for {name})"),
        }
    }
}

/// Declares the table, and for each function a wrapper of the same name. Results are integers,
/// since a newer driver may return codes that no enum knows. A missing symbol fails only its calls.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        #[derive(Default)]
        struct Table {
            $($name: Option<unsafe extern "system" fn($($type),*) -> c_int>,)*
        }

        impl Table {
            /// # Safety
            /// `library` is the CUDA driver, and is never unloaded.
            unsafe fn of(library: &Library) -> Self {
                // SAFETY: each signature is that of cuda.h.
                unsafe { Self { $($name: library.get(stringify!($name)).ok().map(|f| *f),)* } }
            }
        }

        $(
            /// # Safety
            /// Handles are alive and pointers are valid, as cuda.h demands of this function.
            #[allow(non_snake_case, clippy::too_many_arguments)]
            #[inline]
            pub(super) unsafe fn $name($($argument: $type),*) -> Result<(), DriverError> {
                let code = match driver().table.$name {
                    // SAFETY: the caller vouches for the handles and pointers.
                    Some(function) => unsafe { function($($argument),*) },
                    None => DriverError::NOT_FOUND,
                };
                if code == 0 { Ok(()) } else { Err(DriverError { call: stringify!($name), code }) }
            }
        )*
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorName(code: c_int, name: *mut *const c_char);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: Device);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: Device);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: Device);

    cuDevicePrimaryCtxGetState(device: Device, flags: *mut c_uint, active: *mut c_int);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: Device);
    cuDevicePrimaryCtxRelease_v2(device: Device);
    cuCtxGetCurrent(context: *mut Handle);
    cuCtxGetId(context: Handle, id: *mut u64);
    cuCtxGetDevice(device: *mut Device);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuCtxSynchronize();

    cuStreamCreate(stream: *mut Handle, flags: c_uint);
    cuStreamDestroy_v2(stream: Handle);
    cuStreamGetCtx(stream: Handle, context: *mut Handle);
    cuStreamIsCapturing(stream: Handle, status: *mut c_int);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_int);

    cuEventCreate(event: *mut Handle, flags: c_uint);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventQuery(event: Handle);
    cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);
    cuEventElapsedTime_v2(milliseconds: *mut f32, start: Handle, end: Handle);
    cuEventDestroy_v2(event: Handle);

    cuDeviceGetDefaultMemPool(pool: *mut Handle, device: Device);
    cuDeviceGetMemPool(pool: *mut Handle, device: Device);
    cuMemPoolGetAttribute(pool: Handle, attribute: c_int, value: *mut c_void);
    cuMemPoolSetAttribute(pool: Handle, attribute: c_int, value: *mut c_void);
    cuMemPoolTrimTo(pool: Handle, keep: usize);
    cuDeviceGetGraphMemAttribute(device: Device, attribute: c_int, value: *mut c_void);
    cuPointerGetAttribute(value: *mut c_void, attribute: c_int, address: u64);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle);

    // For `gpu-timed doctor` alone.
    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuModuleUnload(module: Handle);
    cuLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuLaunchKernelEx(
        config: *const c_void, function: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuMemAllocAsync(address: *mut u64, bytes: usize, stream: Handle);
    cuMemFreeAsync(address: u64, stream: Handle);
    cuMemCreate(handle: *mut u64, bytes: usize, properties: *const u32, flags: u64);
    cuMemRelease(handle: u64);
    cuStreamSynchronize(stream: Handle);
    cuStreamBeginCapture_v2(stream: Handle, mode: c_int);
    cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    cuGraphGetNodes(graph: Handle, nodes: *mut Handle, count: *mut usize);
    cuGraphDestroy(graph: Handle);
    cuGraphCreate(graph: *mut Handle, flags: c_uint);
    cuGraphAddChildGraphNode(
        node: *mut Handle, graph: Handle, after: *const Handle, after_count: usize, child: Handle
    );
    cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    cuGraphLaunch(executable: Handle, stream: Handle);
    cuGraphExecDestroy(executable: Handle);
    cuCtxCreate_v2(context: *mut Handle, flags: c_uint, device: Device);
    cuCtxDestroy_v2(context: Handle);
}

/// Runs a call that has one out-parameter, and gives its value.
#[inline]
pub(super) fn out<T: Default, E>(call: impl FnOnce(*mut T) -> Result<(), E>) -> Result<T, E> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

/// Loads the driver's library if there is one. That does not start CUDA.
#[inline]
pub(crate) fn present() -> Result<(), Missing> {
    driver().found
}

/// True from CUDA 12.8.
#[inline]
pub(super) fn has_elapsed_time_v2() -> bool {
    driver().table.cuEventElapsedTime_v2.is_some()
}

struct Driver {
    found: Result<(), Missing>,
    /// Without a driver, it has no function.
    table: Table,
}

#[inline]
fn driver() -> &'static Driver {
    static DRIVER: OnceLock<Driver> = OnceLock::new();
    DRIVER.get_or_init(load)
}

fn load() -> Driver {
    let mut missing = Missing::NotFound;
    for &name in LIBRARY_NAMES {
        // SAFETY: the driver's initialisers have no preconditions.
        let Ok(library) = (unsafe { Library::new(name) }) else { continue };
        // SAFETY: it has the driver's name, and it is leaked.
        let table = unsafe { Table::of(Box::leak(Box::new(library))) };
        let Some(get_version) = table.cuDriverGetVersion else { continue };
        // SAFETY: the pointer is to an integer.
        if unsafe { get_version(&mut 0) } != DriverError::STUB_LIBRARY {
            return Driver { found: Ok(()), table };
        }
        missing = Missing::Stub;
    }
    Driver { found: Err(missing), table: Table::default() }
}
