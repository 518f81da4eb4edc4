//! Matrix products that take the time of 20 TFLOP/s.

use std::mem::MaybeUninit;

use crate::queue::{Handle, Queue, SUCCESS, Status};

const NOT_INITIALIZED: Status = 1;
const INVALID_VALUE: Status = 7;
const EXECUTION_FAILED: Status = 13;
const FLOPS_PER_NS: u64 = 20_000;

fn multiply(queue: &Queue, [m, n, k, batch]: [i32; 4]) -> Status {
    let flops = [m, n, k, batch]
        .into_iter()
        .try_fold(2, |flops: u64, size| flops.checked_mul(u64::try_from(size).ok()?));
    flops.map_or(INVALID_VALUE, |flops| queue.occupy(flops / FLOPS_PER_NS, EXECUTION_FAILED))
}

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(handle: &mut MaybeUninit<Box<Queue>>) -> Status {
    let Some(queue) = Queue::new() else { return NOT_INITIALIZED };
    handle.write(queue);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cublasDestroy_v2(_handle: Box<Queue>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: &mut Queue, stream: Handle) -> Status {
    handle.stream = stream;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cublasGemmStridedBatchedEx(
    handle: &Queue,
    _transpose_a: u32,
    _transpose_b: u32,
    m: i32,
    n: i32,
    k: i32,
    _alpha: Handle,
    _a: Handle,
    _a_type: u32,
    _a_leading: i32,
    _a_stride: i64,
    _b: Handle,
    _b_type: u32,
    _b_leading: i32,
    _b_stride: i64,
    _beta: Handle,
    _c: Handle,
    _c_type: u32,
    _c_leading: i32,
    _c_stride: i64,
    batch: i32,
    _compute_type: u32,
    _algorithm: i32,
) -> Status {
    multiply(handle, [m, n, k, batch])
}

#[unsafe(no_mangle)]
extern "C" fn cublasDgemmStridedBatched(
    handle: &Queue,
    _transpose_a: u32,
    _transpose_b: u32,
    m: i32,
    n: i32,
    k: i32,
    _alpha: Handle,
    _a: Handle,
    _a_leading: i32,
    _a_stride: i64,
    _b: Handle,
    _b_leading: i32,
    _b_stride: i64,
    _beta: Handle,
    _c: Handle,
    _c_leading: i32,
    _c_stride: i64,
    batch: i32,
) -> Status {
    multiply(handle, [m, n, k, batch])
}
