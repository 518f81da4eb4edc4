//! Gives the kernels of burn and cubecl to the gpu-timed spans that asked for them.
//!
//! ```text
//! let _adapter = gpu_timed_burn::start([0]);
//! ```
//!
//! Run the program with `GPU_TIMED_KERNELS=1`. Without that, the adapter does nothing.
//!
//! cubecl launches from a thread of its own, which takes tasks from a queue and knows the `StreamId`
//! of the thread that sent each. So whenever a thread's spans change, the adapter sends them down the
//! same queue, where they stay in order with the launches. It never makes burn run an operation early.

#[cfg(feature = "fusion")]
mod fusion;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::{Arc, OnceLock},
    thread::LocalKey,
};

use cubecl::cuda::CudaDevice;
use cubecl_common::{
    device::{Device as _, DeviceId, DeviceService, DeviceServiceStage, ServerUtilitiesHandle},
    device_handle::DeviceHandle,
};
use cubecl_environment::stream::StreamId;
use gpu_timed::adapter::{self, Adapter, Spans};

/// Starts to follow the work on the CUDA devices with these numbers. Call it before any span. Only
/// the first call counts.
pub fn start(devices: impl IntoIterator<Item = usize>) -> Started {
    if adapter::install::<Cubecl>() {
        QUEUES.get_or_init(|| devices.into_iter().map(Queues::of).collect());
        #[cfg(feature = "fusion")]
        fusion::observe();
    }
    Started(())
}

/// Keep it to the end of `main`. Dropping it sends off the launches that are still in cubecl's queue,
/// which the report at exit would lack.
#[must_use = "bind it with `let _adapter = …`"]
pub struct Started(());

impl Drop for Started {
    fn drop(&mut self) {
        Cubecl::flush();
    }
}

static QUEUES: OnceLock<Vec<Queues>> = OnceLock::new();

/// The spans of each stream that is in any.
type ByStream = RefCell<HashMap<StreamId, Spans>>;

thread_local! {
    static IS_CUBECLS: Cell<bool> = const { Cell::new(false) };
    /// On each of cubecl's threads: the spans that were open when the running task was sent.
    static OF_SENDER: ByStream = RefCell::default();
    /// On a launching thread: the spans of the fused operations that are running.
    static OF_BLOCK: ByStream = RefCell::default();
}

fn set(table: &'static LocalKey<ByStream>, spans: Option<Spans>) {
    table.with_borrow_mut(|table| match spans {
        Some(spans) => table.insert(StreamId::current(), spans),
        None => table.remove(&StreamId::current()),
    });
}

/// It may run on any thread, and while that ends.
fn get(table: &'static LocalKey<ByStream>) -> Option<Spans> {
    let look_up = |table: &ByStream| {
        let table = table.try_borrow().ok().filter(|table| !table.is_empty())?;
        table.get(&StreamId::current()).copied()
    };
    table.try_with(look_up).ok()?
}

/// The ways to one device's threads.
struct Queues {
    #[cfg(feature = "fusion")]
    fusing: DeviceHandle<Service<true>>,
    launching: DeviceHandle<Service<false>>,
}

impl Queues {
    fn of(index: usize) -> Self {
        let device = CudaDevice::new(index);
        let launching = DeviceHandle::new(device.to_id());
        Self {
            #[cfg(feature = "fusion")]
            fusing: fusion::connect(cubecl::Device::Cuda(device).to_id(), launching.clone()),
            launching,
        }
    }
}

/// cubecl runs all of a device's services of one stage on one thread, so this empty one leads there.
struct Service<const FUSES: bool>;

impl<const FUSES: bool> DeviceService for Service<FUSES> {
    fn init(_: DeviceId) -> Self {
        IS_CUBECLS.set(true);
        Self
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        Arc::new(())
    }

    fn stage() -> DeviceServiceStage {
        if FUSES { DeviceServiceStage::Upstream } else { DeviceServiceStage::Downstream }
    }
}

struct Cubecl;

impl Adapter for Cubecl {
    fn spans_changed(spans: Spans) {
        // A span in a task would take the place of those of the task's sender.
        if IS_CUBECLS.get() {
            return;
        }
        let spans = Some(spans).filter(|&spans| spans != Spans::default());
        for queues in QUEUES.get().into_iter().flatten() {
            #[cfg(feature = "fusion")]
            queues.fusing.submit(move |_| set(&OF_SENDER, spans));
            queues.launching.submit(move |_| set(&OF_SENDER, spans));
        }
    }

    fn spans_of_driver_call() -> Option<Spans> {
        get(&OF_BLOCK).or_else(|| get(&OF_SENDER))
    }

    /// An error means that the thread is gone, and so has nothing left to launch.
    fn flush() {
        for queues in QUEUES.get().into_iter().flatten() {
            #[cfg(feature = "fusion")]
            let _ = queues.fusing.submit_blocking(|_| ());
            let _ = queues.launching.submit_blocking(|_| ());
        }
    }
}
