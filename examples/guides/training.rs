//! Which rank holds up a training job, and why?
//!
//! Start one process for each GPU, as with `mpirun -n 4`. Rank 2 is slow to load its data. The
//! kernels are stand-ins of known length, and the all-reduce is one that needs no NCCL.

use std::{
    env,
    error::Error,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use cudarc::driver::{CudaStream, DriverError};
use gpu_timed::{Stream, StreamSource, gpu_timed};
use gpu_timed_examples::{Spin, host_work, needed_gpu};

const STEPS: usize = 12;
/// Longer than the slowest rank's work in a step.
const STEP: Duration = Duration::from_millis(160);

pub fn main() -> Result<(), Box<dyn Error>> {
    let rank = env::var("OMPI_COMM_WORLD_RANK").or_else(|_| env::var("RANK"));
    let context = needed_gpu()?;
    let trainer = Trainer {
        stream: context.new_stream()?,
        gemm: Spin::named(&context, "gemm")?,
        all_reduce: Spin::named(&context, "nccl_all_reduce")?,
        has_slow_disk: rank.is_ok_and(|rank| rank == "2"),
    };
    host_work(until_next_step());
    for _ in 0..STEPS {
        trainer.step()?;
    }
    Ok(())
}

/// A collective ends on every rank at once. Here they meet by the machine's clock.
fn until_next_step() -> Duration {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    STEP - Duration::from_nanos((now.as_nanos() % STEP.as_nanos()) as u64)
}

struct Trainer {
    stream: Arc<CudaStream>,
    gemm: Spin,
    all_reduce: Spin,
    has_slow_disk: bool,
}

impl StreamSource for Trainer {
    fn gpu_stream(&self) -> Option<Stream> {
        self.stream.gpu_stream()
    }
}

#[gpu_timed]
impl Trainer {
    fn step(&self) -> Result<(), DriverError> {
        self.load_batch();
        self.forward()?;
        self.backward()?;
        self.stream.synchronize()?;
        self.average_gradients()
    }

    fn load_batch(&self) {
        host_work(Duration::from_millis(if self.has_slow_disk { 90 } else { 2 }));
    }

    fn forward(&self) -> Result<(), DriverError> {
        self.gemm.launch(&self.stream, Duration::from_millis(15))
    }

    fn backward(&self) -> Result<(), DriverError> {
        self.gemm.launch(&self.stream, Duration::from_millis(30))
    }

    fn average_gradients(&self) -> Result<(), DriverError> {
        self.all_reduce.launch(&self.stream, until_next_step())?;
        self.stream.synchronize()
    }
}
