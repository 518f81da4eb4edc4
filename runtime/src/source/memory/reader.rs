//! The places that a device's memory use can be read from.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::pool::{PoolReader, device_used};
use crate::{
    config::{MemoryMode, config},
    driver::{Context, Relaxed},
    memory_source::{MemoryReading, MemorySource},
    source::{
        incidents::{self, noted},
        kernels::{self, allocations},
    },
    stats::ReadFrom,
};

pub(super) enum Reader {
    Pool,
    /// In the kernels mode: the pool, and every allocation that CUPTI has told of.
    Allocations,
    WholeDevice,
    Custom {
        source: Arc<dyn MemorySource>,
        has_panicked: bool,
    },
}

impl Reader {
    pub fn choose(custom: Option<Arc<dyn MemorySource>>) -> Self {
        match (config().memory, custom) {
            (MemoryMode::Device, _) => Self::WholeDevice,
            (_, Some(source)) => Self::Custom { source, has_panicked: false },
            (_, None) if kernels::is_on() => Self::Allocations,
            (_, None) => Self::Pool,
        }
    }

    #[inline]
    pub fn reads_from(&self) -> ReadFrom {
        match self {
            Self::Pool => ReadFrom::Pool,
            Self::Allocations => ReadFrom::Allocations,
            Self::WholeDevice => ReadFrom::Device,
            Self::Custom { .. } => ReadFrom::Custom,
        }
    }

    /// Reads the use now, and the peak since the last entry or later. Only allocations can be read
    /// without a context, and are then those of all devices.
    #[inline]
    pub fn read(
        &mut self,
        context: Option<&Context>,
        pool: &mut PoolReader,
    ) -> Option<MemoryReading> {
        let Some(context) = context else {
            return matches!(self, Self::Allocations).then(|| allocations::read(None, None, false));
        };
        match self {
            Self::Allocations => {
                let device = context.device();
                allocations::complete_refusals(device, || pool.reserved(device));
                Some(allocations::read(Some(device), pool.read(device), false))
            }
            Self::Pool => pool.read(context.device()),
            Self::WholeDevice => {
                let used = device_used(context, &noted(Relaxed::new())?)?;
                Some(MemoryReading::new(used, used))
            }
            Self::Custom { has_panicked: true, .. } => None,
            Self::Custom { source, has_panicked } => {
                let read = catch_unwind(AssertUnwindSafe(|| source.read(context.device())));
                if read.is_err() {
                    incidents::update(|incidents| incidents.source_panicked = true);
                    *has_panicked = true;
                }
                read.ok().flatten()
            }
        }
    }
}
