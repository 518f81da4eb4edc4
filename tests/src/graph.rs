//! An executable CUDA graph, for a scenario's program.

use cudarc::driver::{result, sys};

use crate::Gpu;

pub struct Graph(sys::CUgraphExec);

// SAFETY: any thread may launch a graph, and no scenario lets two do so at once.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Sync for Graph {}

impl Graph {
    pub fn capture(gpu: &Gpu, work: impl FnOnce()) -> Self {
        Self::begin_capture(gpu);
        work();
        Self::end_capture(gpu)
    }

    pub fn begin_capture(gpu: &Gpu) {
        gpu.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    }

    /// The captured graph is destroyed as soon as it has been instantiated.
    pub fn end_capture(gpu: &Gpu) -> Self {
        // SAFETY: the stream is alive, and the graph is not used after it is destroyed.
        unsafe {
            let graph = result::stream::end_capture(gpu.stream.cu_stream()).expect("a graph");
            let executable = result::graph::instantiate(graph, sys::CUgraphInstantiate_flags(0));
            result::graph::destroy(graph).unwrap();
            Self(executable.unwrap())
        }
    }

    /// Gives back what graphs have reserved on this device and no longer use.
    pub fn trim_memory(gpu: &Gpu) {
        // SAFETY: it takes no pointer.
        unsafe { sys::cuDeviceGraphMemTrim(gpu.context().cu_device()) }.result().unwrap();
    }

    pub fn launch(&self, gpu: &Gpu) {
        gpu.context().bind_to_thread().unwrap();
        // SAFETY: the graph and the stream are alive.
        unsafe { result::graph::launch(self.0, gpu.stream.cu_stream()) }.unwrap();
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is this value's own.
        unsafe { result::graph::exec_destroy(self.0) }.unwrap();
    }
}
