//! Annotated functions and checks that several of these scenarios use.

use std::{
    pin::Pin,
    process::Command,
    task::{Context, Poll, Waker},
};

use cudarc::driver::{result, sys};
use gpu_timed::{
    gpu_timed,
    report::{Function, Launched},
};
use gpu_timed_tests::{Gpu, MIB, Outcome, Scenario};

pub const COMMAND: &str = env!("CARGO_BIN_EXE_gpu-timed-command");
pub const MS: u64 = 1_000_000;

pub fn traced(program: fn()) -> Scenario {
    Scenario::new(program).env("GPU_TIMED_KERNELS", "1")
}

/// What the command prints, in the folder that a scenario has left, and its status.
pub fn command_in(outcome: &Outcome, arguments: &[&str]) -> (String, i32) {
    let output = Command::new(COMMAND).args(arguments).current_dir(&outcome.dir).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (String::from_utf8(output.stdout).unwrap(), output.status.code().unwrap())
}

#[gpu_timed(stream = gpu.stream)]
pub fn kernel(gpu: &Gpu, us: u64) {
    gpu.spin_us(us);
}

/// Starts the mode, and leaves nothing in the report.
pub fn start() -> Gpu {
    let gpu = Gpu::new();
    kernel(&gpu, 1);
    gpu.synchronize();
    gpu_timed::reset();
    gpu
}

pub trait Work {
    fn all(&self) -> Launched;
    fn own(&self) -> Launched;
}

impl Work for Function {
    #[track_caller]
    fn all(&self) -> Launched {
        self.launched.expect("the kernels mode was on")
    }

    #[track_caller]
    fn own(&self) -> Launched {
        self.self_launched.expect("the kernels mode was on")
    }
}

/// The time is exact on the simulator. A real `spin` runs a few microseconds over.
#[track_caller]
pub fn assert_kernels(outcome: &Outcome, work: Launched, kernels: u64, us: u64) {
    assert_eq!(work.kernels, kernels, "{work:?}");
    if outcome.driver.is_simulator() {
        assert_eq!(work.kernel_ns, us * 1_000);
    } else {
        outcome.assert_time("the kernels", work.kernel_ns, us, kernels);
    }
}

/// Memory from `cuMemAlloc`, which no pool sees.
pub struct Direct(sys::CUdeviceptr);

impl Direct {
    pub fn mib(mib: u64) -> Self {
        // SAFETY: nothing reads the memory.
        Self(unsafe { result::malloc_sync((mib * MIB) as usize) }.unwrap())
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        // SAFETY: the memory is this value's own.
        unsafe { result::free_sync(self.0) }.unwrap();
    }
}

pub async fn pause() {
    let mut has_paused = false;
    std::future::poll_fn(|_| {
        if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Polls once, and says whether the future has ended.
pub fn advance(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}
