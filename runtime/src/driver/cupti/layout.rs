//! CUPTI's numbers, and the byte offsets of the fields that we read.
//!
//! Its structs grow with each release, but these fields have not moved from 11.8 to 13.5. A test
//! includes this file, and has a C compiler check each value against NVIDIA's headers.

pub const DOMAIN_DRIVER: u32 = 1;
pub const DOMAIN_RESOURCE: u32 = 3;
/// New in CUDA 12.2.
pub const DOMAIN_STATE: u32 = 6;
/// A bound on the ids of driver calls. CUDA 13.5 has 877.
pub const MOST_DRIVER_CALLS: u32 = 2_048;

pub const LAUNCH_KERNEL: u32 = 307;
pub const CONTEXT_DESTROYED: u32 = 2;
pub const NODE_CREATED: u32 = 13;
pub const NODE_CLONED: u32 = 20;
pub const FATAL_ERROR: u32 = 1;

// `CUpti_StateData`
pub const STATE_RESULT: usize = 0;
pub const STATE_MESSAGE: usize = 8;

// `CUpti_CallbackData`
pub const CALL_SITE: usize = 0;
pub const CALL_PARAMETERS: usize = 16;
pub const CALL_RESULT: usize = 24;
pub const CALL_CONTEXT: usize = 40;
pub const CALL_CORRELATION: usize = 64;
pub const SITE_ENTRY: u32 = 0;

// `CUpti_ResourceData`, whose descriptor is a `CUpti_GraphData`
pub const RESOURCE_CONTEXT: usize = 0;
pub const RESOURCE_DESCRIPTOR: usize = 16;
pub const GRAPH_NODE: usize = 16;
pub const GRAPH_ORIGINAL_NODE: usize = 24;

// The parameters of the calls that allocate. Those that free start with the address.
pub const ALLOC_ADDRESS: usize = 0;
pub const ALLOC_BYTES: usize = 8;
pub const PITCH_PITCH: usize = 8;
pub const PITCH_WIDTH: usize = 16;
pub const PITCH_HEIGHT: usize = 24;
pub const POOLED_STREAM: usize = 16;
pub const FROM_POOL_POOL: usize = 16;
pub const FROM_POOL_STREAM: usize = 24;
pub const FREE_ADDRESS: usize = 0;

// `cuMemCreate` starts as an allocation does, `cuMemMap` and `cuMemUnmap` with an address and a size,
// and `cuMemRelease` with the handle.
pub const CREATE_PROPERTIES: usize = 16;
pub const PROPERTIES_LOCATION: usize = 8;
pub const LOCATION_DEVICE: u32 = 1;
pub const MAP_HANDLE: usize = 24;

pub const FLUSH_FORCED: u32 = 1;
pub const NOT_INITIALIZED: i32 = 15;
/// An attribute that is new in CUDA 12.3, and on by default from 13.0.
pub const PER_THREAD_BUFFERS: u32 = 9;

// Every record
pub const RECORD_KIND: usize = 0;
pub const RECORD_START: usize = 16;
pub const RECORD_END: usize = 24;

pub const KERNEL_NAME: usize = 104;
pub const KERNEL_GRID: usize = 52;
pub const KERNEL_BLOCK: usize = 64;
/// Of a copy, a peer copy or a fill.
pub const TRANSFER_BYTES: usize = 8;
pub const COPY_DIRECTION: usize = 4;
/// The kind of the source's memory, which that of the target's follows.
pub const COPY_KINDS: usize = 5;
pub const PAGEABLE: u8 = 1;
/// A copy's record has this field from the version of CUDA 12.8.
pub const COPY_COUNT: usize = 88;
pub const VERSION_WITH_COPY_COUNT: u32 = 26;

/// From the host to a device's memory, or to an array. Likewise the two that follow.
pub const TO_DEVICE: [u8; 2] = [1, 3];
pub const TO_HOST: [u8; 2] = [2, 4];
pub const HOST_TO_HOST: u8 = 9;

/// The fields that every kind of record has, each kind in its own place.
pub struct RecordLayout {
    pub kind: u32,
    pub device: usize,
    pub context: usize,
    pub stream: usize,
    pub correlation: usize,
    pub node: usize,
}

/// The kind that lets kernels overlap. Kind 3 would run them one at a time.
pub const KERNEL: RecordLayout =
    RecordLayout { kind: 10, device: 40, context: 44, stream: 48, correlation: 92, node: 144 };
pub const COPY: RecordLayout =
    RecordLayout { kind: 1, device: 32, context: 36, stream: 40, correlation: 44, node: 64 };
pub const PEER_COPY: RecordLayout =
    RecordLayout { kind: 22, device: 32, context: 36, stream: 40, correlation: 60, node: 72 };
pub const FILL: RecordLayout =
    RecordLayout { kind: 2, device: 32, context: 36, stream: 40, correlation: 44, node: 64 };
