//! Reads CUPTI's activity records.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::{
    api::{Api, VERSION, field},
    layout::{self, COPY, FILL, KERNEL, PEER_COPY},
};
use crate::stats::{NameId, TracedStream, Transfer, Work, WorkKind};

pub(super) const KINDS: [u32; 4] = [KERNEL.kind, COPY.kind, PEER_COPY.kind, FILL.kind];

/// A buffer that CUPTI has given back.
pub(crate) struct Records<'a> {
    pub(super) api: &'a Api,
    pub(super) buffer: *mut u8,
    pub(super) valid_bytes: usize,
    /// The records that CUPTI has dropped since it last said.
    pub dropped: u64,
}

impl Records<'_> {
    pub fn address(&self) -> usize {
        self.buffer.addr()
    }

    /// `name_of` numbers a mangled name, and says whether the kernel communicates.
    pub fn read(self, mut name_of: impl FnMut(&[u8]) -> (NameId, bool)) -> Vec<Work> {
        let Self { api, buffer, valid_bytes, .. } = self;
        let mut all: Vec<Work> = Vec::with_capacity(valid_bytes / 200);
        let mut raw: *const u8 = ptr::null();
        // Only CUPTI knows how long each record is. The end of the buffer is an error too.
        // SAFETY: `raw` is null, or the record that the last call gave, and the buffer is still alive.
        unsafe {
            while valid_bytes > 0
                && api.cuptiActivityGetNextRecord(buffer, valid_bytes, &mut raw).is_ok()
            {
                all.extend(read(raw, &mut name_of));
            }
        }
        all
    }
}

/// Reads one kernel, copy or fill. `None` for what is no work of the GPU's, such as a kind that another
/// library has enabled. `name_of` numbers a mangled name, and says whether the kernel communicates.
///
/// # Safety
/// `raw` is a record that CUPTI gave, and its buffer is alive.
#[inline]
unsafe fn read(raw: *const u8, name_of: impl FnOnce(&[u8]) -> (NameId, bool)) -> Option<Work> {
    // SAFETY: a record starts with its kind, which says what other fields it has.
    unsafe {
        let transfer = |transfer: Transfer, count: u64, is_pageable: bool| {
            let (count, bytes) = (count.max(1) as u32, field(raw, layout::TRANSFER_BYTES));
            WorkKind::Transfer { transfer, count, bytes, is_pageable }
        };
        let (kind, fields) = match field::<u32>(raw, layout::RECORD_KIND) {
            kind if kind == KERNEL.kind => {
                let name: *const c_char = field(raw, layout::KERNEL_NAME);
                let name = if name.is_null() { c"" } else { CStr::from_ptr(name) };
                let (name, communicates) = name_of(name.to_bytes());
                let [grid, block]: [[u32; 3]; 2] =
                    [layout::KERNEL_GRID, layout::KERNEL_BLOCK].map(|at| field(raw, at));
                let block = block.map(|threads| threads as u16);
                (WorkKind::Kernel { name, communicates, grid, block }, KERNEL)
            }
            kind if kind == COPY.kind => {
                // One record can cover several copies of a batch.
                let has_count = VERSION.get() >= Some(&layout::VERSION_WITH_COPY_COUNT);
                let count: u64 = if has_count { field(raw, layout::COPY_COUNT) } else { 1 };
                let is_pageable =
                    field::<[u8; 2]>(raw, layout::COPY_KINDS).contains(&layout::PAGEABLE);
                (transfer(direction(field(raw, layout::COPY_DIRECTION))?, count, is_pageable), COPY)
            }
            kind if kind == PEER_COPY.kind => (transfer(Transfer::OnDevice, 1, false), PEER_COPY),
            kind if kind == FILL.kind => (transfer(Transfer::Fill, 1, false), FILL),
            _ => return None,
        };
        // A time is 0 if a forced flush came before it, or if the device had no memory for it.
        let times: [u64; 2] = [layout::RECORD_START, layout::RECORD_END].map(|at| field(raw, at));
        let [start_ns, end_ns] = if times.contains(&0) { [0; 2] } else { times };
        Some(Work {
            launch: field(raw, fields.correlation),
            kind,
            start_ns,
            end_ns,
            device: field::<u32>(raw, fields.device) as u16,
            stream: TracedStream {
                context: field(raw, fields.context),
                number: field(raw, fields.stream),
            },
            graph_node: field(raw, fields.node),
        })
    }
}

fn direction(code: u8) -> Option<Transfer> {
    match code {
        layout::HOST_TO_HOST => None,
        _ if layout::TO_DEVICE.contains(&code) => Some(Transfer::ToDevice),
        _ if layout::TO_HOST.contains(&code) => Some(Transfer::ToHost),
        _ => Some(Transfer::OnDevice),
    }
}
