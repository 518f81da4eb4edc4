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
    source::incidents::{self, noted},
};

pub(super) enum Reader {
    Pool,
    WholeDevice,
    Custom { source: Arc<dyn MemorySource>, has_panicked: bool },
}

impl Reader {
    pub fn choose(custom: Option<Arc<dyn MemorySource>>) -> Self {
        match (config().memory, custom) {
            (MemoryMode::Device, _) => Self::WholeDevice,
            (_, Some(source)) => Self::Custom { source, has_panicked: false },
            (_, None) => Self::Pool,
        }
    }

    /// The report's name for it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pool => "pool",
            Self::WholeDevice => "device",
            Self::Custom { .. } => "custom",
        }
    }

    /// Reads the use now, and the peak since the last entry or later.
    #[inline]
    pub fn read(&mut self, context: &Context, pool: &mut PoolReader) -> Option<MemoryReading> {
        match self {
            Self::Pool => pool.read(context.device()),
            Self::WholeDevice => {
                let used = device_used(context, &noted(Relaxed::new())?)?;
                Some(MemoryReading::new(used, used))
            }
            Self::Custom { has_panicked: true, .. } => None,
            Self::Custom { source, has_panicked } => {
                catch_unwind(AssertUnwindSafe(|| source.read(context.device()))).unwrap_or_else(
                    |_| {
                        incidents::update(|incidents| incidents.source_panicked = true);
                        *has_panicked = true;
                        None
                    },
                )
            }
        }
    }
}
