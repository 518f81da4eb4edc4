//! The streams, kernels and buffers that a trace needs, and the driver calls that use them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cudarc::{
    driver::{
        CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, DevicePtr, LaunchConfig,
        result,
        sys::{CUdeviceptr, CUgraphInstantiate_flags, CUstreamCaptureMode},
    },
    nvrtc::Ptx,
};

use super::trace::{Kind, Operation, Step, Trace};
use crate::simulator::{self, Setting};

pub struct Device<'a> {
    pub context: Arc<CudaContext>,
    /// By the trace's number for each. There is at least one.
    pub streams: BTreeMap<u64, Arc<CudaStream>>,
    kernels: BTreeMap<&'a str, CudaFunction>,
    /// Never written with anything but zeros, so the simulator moves no bytes for it.
    zeros: Buffer,
    uploads: Buffer,
    slowdown: u64,
}

struct Buffer {
    address: CUdeviceptr,
    _memory: CudaSlice<u8>,
}

impl Buffer {
    fn new(stream: &Arc<CudaStream>, bytes: usize) -> Self {
        // SAFETY: nothing depends on what the buffer holds.
        let memory = unsafe { stream.alloc::<u8>(bytes.max(1)) }.expect("room for the copies");
        let address = memory.device_ptr(stream).0;
        Self { address, _memory: memory }
    }
}

impl<'a> Device<'a> {
    pub fn for_trace(trace: &'a Trace, slowdown: u64) -> Self {
        let operations: Vec<&Operation> =
            trace.steps().into_iter().flat_map(Step::operations).chain(&trace.backlog).collect();
        let context = CudaContext::new(0).expect("a context");
        // SAFETY: nothing depends on what the buffers hold. Without cudarc's own events, the only
        // calls are the trace's and the spans'.
        unsafe { context.disable_event_tracking() };

        let mut numbers: BTreeSet<u64> = operations.iter().map(|each| each.stream).collect();
        if numbers.is_empty() {
            numbers.insert(0);
        }
        let new_stream = |number| (number, context.new_stream().expect("a stream"));
        let streams: BTreeMap<u64, Arc<CudaStream>> = numbers.into_iter().map(new_stream).collect();

        let kernels = operations.iter().filter(|each| each.kind == Kind::Kernel);
        let kernels = load_kernels(&context, kernels.map(|each| each.name.as_str()).collect());

        let most_bytes = operations.iter().map(|each| each.bytes).max().unwrap_or(0);
        let first = streams.values().next().expect("one stream");
        let zeros = Buffer::new(first, 2 * most_bytes);
        let uploads = Buffer::new(first, most_bytes);
        first.synchronize().expect("the buffers are ready");
        Self { context, streams, kernels, zeros, uploads, slowdown }
    }

    /// Queues an operation on `stream`, with its recorded length.
    pub fn queue(&self, operation: &Operation, stream: &CudaStream) {
        let length = Duration::from_nanos(operation.length_ns * self.slowdown);
        simulator::set(Setting::WorkTime(Some(length)));
        let bytes = operation.bytes;
        let zeros = self.zeros.address;
        let handle = stream.cu_stream();
        // SAFETY: the kernels take no arguments, each buffer has room for the largest operation,
        // and the simulator is done with host memory when a copy returns.
        let queued = unsafe {
            match operation.kind {
                Kind::Kernel => {
                    let kernel = &self.kernels[operation.name.as_str()];
                    stream.launch_builder(kernel).launch(LaunchConfig::for_num_elems(1)).map(drop)
                }
                Kind::HostToDevice => {
                    result::memcpy_htod_async(self.uploads.address, &vec![0_u8; bytes], handle)
                }
                Kind::DeviceToHost => {
                    result::memcpy_dtoh_async(&mut vec![0_u8; bytes], zeros, handle)
                }
                Kind::DeviceToDevice => {
                    result::memcpy_dtod_async(zeros + bytes as u64, zeros, bytes, handle)
                }
                Kind::Memset => result::memset_d8_async(zeros, 0, bytes, handle),
            }
        };
        queued.unwrap_or_else(|error| panic!("{operation:?}: {error}"));
    }

    /// Captures the nodes in sequence, on the first one's stream. No nodes give no graph.
    pub fn capture(&self, nodes: &[Operation]) -> Option<CudaGraph> {
        let stream = &self.streams[&nodes.first()?.stream];
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        stream.begin_capture(mode).expect("the capture begins");
        nodes.iter().for_each(|node| self.queue(node, stream));
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        stream.end_capture(flags).expect("the capture ends")
    }
}

/// An empty kernel for each name.
fn load_kernels<'a>(
    context: &Arc<CudaContext>,
    names: BTreeSet<&'a str>,
) -> BTreeMap<&'a str, CudaFunction> {
    let mut ptx = ".version 7.0\n.target sm_50\n.address_size 64\n".to_owned();
    ptx.extend(names.iter().map(|name| format!(".visible .entry {name}() {{ ret; }}\n")));
    let module = context.load_module(Ptx::from_src(ptx)).expect("the PTX loads");
    names.into_iter().map(|name| (name, module.load_function(name).expect(name))).collect()
}
