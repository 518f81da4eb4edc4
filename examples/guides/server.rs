//! Why is the server slow, when its model is fast?
//!
//! A scheduler thread picks each batch, hands it to a model thread, and samples from the result.
//! The kernels and the host's work are stand-ins of known length. After 100 steps the context is too
//! long for the fast attention kernel, so a server that keeps running turns slow.
//!
//! `server [STEPS [ATTENTION_MICROSECONDS]]`

use std::{
    cell::Cell,
    error::Error,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use cudarc::driver::{CudaStream, DriverError};
use gpu_timed::{Parent, Stream, StreamSource, gpu_timed};
use gpu_timed_examples::{Spin, host_work, needed_gpu, number_argument};

const LAYERS: usize = 8;
const LONGEST_FAST_CONTEXT: u64 = 100;

pub fn main() -> Result<(), Box<dyn Error>> {
    serve(number_argument(1, 100)?, Duration::from_micros(number_argument(2, 400)?))
}

pub fn serve(steps: u64, attention_length: Duration) -> Result<(), Box<dyn Error>> {
    let (batches, inbox) = mpsc::channel::<Parent>();
    let (outbox, results) = mpsc::channel();
    // Loading makes CUDA current on a thread, and the scheduler has no use for it.
    let model = thread::spawn(move || Model::load(attention_length));
    let model = model.join().expect("loading returns its errors").map_err(|it| it.to_string())?;
    thread::spawn(move || {
        for parent in inbox {
            let result = parent.scope(|| model.forward());
            outbox.send(result).expect("the scheduler waits for it");
        }
    });
    let scheduler = Scheduler { batches, results };
    (0..steps).try_for_each(|_| scheduler.step())
}

struct Scheduler {
    batches: mpsc::Sender<Parent>,
    results: mpsc::Receiver<Result<(), DriverError>>,
}

#[gpu_timed]
impl Scheduler {
    fn step(&self) -> Result<(), Box<dyn Error>> {
        self.schedule();
        self.batches.send(Parent::current())?;
        self.results.recv()??;
        self.sample();
        self.detokenize();
        Ok(())
    }

    fn schedule(&self) {
        host_work(Duration::from_millis(2));
    }

    fn sample(&self) {
        host_work(Duration::from_millis(10));
    }

    fn detokenize(&self) {
        host_work(Duration::from_millis(1));
    }
}

struct Model {
    stream: Arc<CudaStream>,
    attention: Spin,
    attention_fallback: Spin,
    gemm: Spin,
    attention_length: Duration,
    tokens: Cell<u64>,
}

impl Model {
    fn load(attention_length: Duration) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let context = needed_gpu()?;
        Ok(Self {
            stream: context.new_stream()?,
            attention: Spin::named(&context, "attention")?,
            attention_fallback: Spin::named(&context, "attention_fallback")?,
            gemm: Spin::named(&context, "gemm")?,
            attention_length,
            tokens: Cell::new(0),
        })
    }
}

impl StreamSource for Model {
    fn gpu_stream(&self) -> Option<Stream> {
        self.stream.gpu_stream()
    }
}

#[gpu_timed]
impl Model {
    fn forward(&self) -> Result<(), DriverError> {
        self.tokens.set(self.tokens.get() + 1);
        for _ in 0..LAYERS {
            self.attention()?;
            self.mlp()?;
        }
        self.stream.synchronize()
    }

    fn attention(&self) -> Result<(), DriverError> {
        if self.tokens.get() <= LONGEST_FAST_CONTEXT {
            self.attention.launch(&self.stream, self.attention_length)
        } else {
            self.attention_fallback.launch(&self.stream, 10 * self.attention_length)
        }
    }

    fn mlp(&self) -> Result<(), DriverError> {
        self.gemm.launch(&self.stream, Duration::from_micros(250))
    }
}
