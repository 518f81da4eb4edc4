//! burn collects operations on another thread, and runs them later in blocks. A block's kernels
//! belong to the innermost span that encloses all of its operations.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    sync::Arc,
};

use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_ir::{OperationIr, TensorId};
use cubecl_common::{device::DeviceId, device_handle::DeviceHandle};
use gpu_timed::adapter::Spans;

use crate::{OF_BLOCK, OF_SENDER, Service, get, set};

// Both are used only on the thread that fuses for a device that the adapter follows.
thread_local! {
    static LAUNCHING: OnceCell<DeviceHandle<Service<false>>> = const { OnceCell::new() };
    /// The spans of each operation that has not yet run.
    static WAITING: RefCell<HashMap<TensorId, Spans>> = RefCell::default();
}

/// Tells a device's fusing thread where its launches go.
pub fn connect(
    device: DeviceId,
    launching: DeviceHandle<Service<false>>,
) -> DeviceHandle<Service<true>> {
    let fusing = DeviceHandle::new(device);
    fusing.submit(|_| LAUNCHING.with(|own| _ = own.set(launching)));
    fusing
}

/// It lasts for the rest of the process.
pub fn observe() {
    std::mem::forget(FusionObservation::new(Arc::new(Observer)));
}

/// Names an operation by its first result. Making or dropping a handle is no work, and has no name.
fn name(operation: &OperationIr) -> Option<TensorId> {
    let result = operation.outputs().next()?;
    (!matches!(operation, OperationIr::Init(_))).then_some(result.id)
}

fn announce(block: Option<Spans>) {
    LAUNCHING.with(|launching| {
        if let Some(launching) = launching.get() {
            launching.submit(move |_| set(&OF_BLOCK, block));
        }
    });
}

struct Observer;

impl FusionObserver for Observer {
    fn registered(&self, operation: &OperationIr) {
        if let Some((name, spans)) = name(operation).zip(get(&OF_SENDER)) {
            WAITING.with_borrow_mut(|waiting| waiting.insert(name, spans));
        }
    }

    fn block_starts(&self, block: BlockOperations<'_>) {
        announce(WAITING.with_borrow_mut(|waiting| {
            let names = block.iter().filter_map(name);
            names.map(|name| waiting.remove(&name).unwrap_or_default()).reduce(Spans::common)
        }));
    }

    fn block_ran(&self) {
        announce(None);
    }
}
