//! What a cuBLAS handle and a cuRAND generator both are here: a stream and a kernel to queue on it.

use std::{
    ffi::{c_char, c_void},
    ptr::null_mut,
};

/// Any nonzero status is a failure to both libraries.
pub type Status = u32;
pub type Handle = *mut c_void;

pub const SUCCESS: Status = 0;

const SPIN_PTX: &str = concat!(include_str!("../../kernels/spin.ptx"), "\0");
const LAUNCH_NS: u64 = 2_000;

// Found at load time, in the driver that the program links.
unsafe extern "C" {
    fn cuModuleLoadData(module: &mut Handle, image: *const u8) -> i32;
    fn cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char) -> i32;
    fn cuModuleUnload(module: Handle) -> i32;
    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        arguments: &[&u64; 1],
        extra: Handle,
    ) -> i32;
}

pub struct Queue {
    module: Handle,
    spin: Handle,
    pub stream: Handle,
}

impl Queue {
    /// On the legacy stream of the current context.
    pub fn new() -> Option<Box<Self>> {
        let (mut module, mut spin) = (null_mut(), null_mut());
        // SAFETY: both strings end with a zero.
        let is_loaded = unsafe {
            cuModuleLoadData(&mut module, SPIN_PTX.as_ptr()) == 0
                && cuModuleGetFunction(&mut spin, module, c"spin".as_ptr()) == 0
        };
        is_loaded.then(|| Box::new(Self { module, spin, stream: null_mut() }))
    }

    /// Queues work of this length, and gives `failure` if the driver refuses it.
    pub fn occupy(&self, work_ns: u64, failure: Status) -> Status {
        let ns = LAUNCH_NS + work_ns;
        // SAFETY: `spin` takes one `u64` and touches no memory.
        let result = unsafe {
            cuLaunchKernel(self.spin, 1, 1, 1, 1, 1, 1, 0, self.stream, &[&ns], null_mut())
        };
        if result == 0 { SUCCESS } else { failure }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the module is this value's own.
        unsafe { cuModuleUnload(self.module) };
    }
}
