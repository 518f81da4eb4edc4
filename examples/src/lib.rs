//! What the examples share: finding a GPU, and a kernel of known length.

use std::{sync::Arc, time::Duration};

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

/// A kernel that does nothing for as long as it is told to, so that its true time is known.
#[derive(Clone)]
pub struct Spin(CudaFunction);

impl Spin {
    pub fn load(context: &Arc<CudaContext>) -> Result<Self, DriverError> {
        let ptx = Ptx::from_src(include_str!("../../tests/kernels/spin.ptx"));
        context.load_module(ptx)?.load_function("spin").map(Self)
    }

    pub fn launch(&self, stream: &CudaStream, length: Duration) -> Result<(), DriverError> {
        let ns = u64::try_from(length.as_nanos()).unwrap_or(u64::MAX);
        let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: `spin` takes one `u64` and touches no memory.
        unsafe { stream.launch_builder(&self.0).arg(&ns).launch(one) }.map(drop)
    }
}
