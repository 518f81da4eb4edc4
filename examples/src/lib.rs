//! What the examples share: finding a GPU, and work of known length.

use std::{env, sync::Arc, thread, time::Duration};

use cudarc::{
    driver::{
        CudaContext, CudaFunction, CudaStream, DriverError, LaunchConfig, PushKernelArg, sys,
    },
    nvrtc::Ptx,
};

/// The first GPU's context, or why there is none.
pub fn first_gpu() -> Result<Arc<CudaContext>, String> {
    // SAFETY: loading the driver starts nothing. cudarc would panic if it were missing.
    if !unsafe { sys::is_culib_present() } {
        return Err("no CUDA driver is installed".to_owned());
    }
    // The code alone, since naming it takes a working driver.
    CudaContext::new(0).map_err(|error| format!("CUDA did not start: {:?}", error.0))
}

/// The same, for an example that shows nothing without one.
pub fn needed_gpu() -> Result<Arc<CudaContext>, String> {
    first_gpu().map_err(|reason| format!("{reason}. Put `cargo simulate` before the command"))
}

/// The program's argument at this place, if it has one.
pub fn number_argument(place: usize, default: u64) -> Result<u64, String> {
    match env::args().nth(place) {
        Some(text) => text.parse().map_err(|_| format!("{text:?} is not a whole number")),
        None => Ok(default),
    }
}

/// Stands for work on the CPU, without keeping a core busy.
pub fn host_work(length: Duration) {
    thread::sleep(length);
}

/// A kernel that does nothing for as long as it is told to, so that its true time is known.
#[derive(Clone)]
pub struct Spin(CudaFunction);

impl Spin {
    pub fn load(context: &Arc<CudaContext>) -> Result<Self, DriverError> {
        Self::load_as(context, "spin")
    }

    /// One that a report tells from others, as `{name}_spin`.
    pub fn named(context: &Arc<CudaContext>, name: &str) -> Result<Self, DriverError> {
        Self::load_as(context, &format!("{name}_spin"))
    }

    fn load_as(context: &Arc<CudaContext>, name: &str) -> Result<Self, DriverError> {
        let ptx = include_str!("../../tests/kernels/spin.ptx").replace("spin", name);
        context.load_module(Ptx::from_src(ptx))?.load_function(name).map(Self)
    }

    pub fn launch(&self, stream: &CudaStream, length: Duration) -> Result<(), DriverError> {
        let ns = u64::try_from(length.as_nanos()).unwrap_or(u64::MAX);
        let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: `spin` takes one `u64` and touches no memory.
        unsafe { stream.launch_builder(&self.0).arg(&ns).launch(one) }.map(drop)
    }
}
