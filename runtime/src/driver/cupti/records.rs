//! Reads one of CUPTI's activity records.

use std::ffi::{CStr, c_char};

use super::{
    api::{VERSION, field},
    layout::{self, COPY, FILL, KERNEL, PEER_COPY},
};

pub(super) const KINDS: [u32; 4] = [KERNEL.kind, COPY.kind, PEER_COPY.kind, FILL.kind];

/// One kernel, copy or fill.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub kind: WorkKind<'a>,
    /// When it began and ended, on CUPTI's clock. `None` if a forced flush came before its end, or
    /// if the device had no memory for the times.
    pub ran_ns: Option<(u64, u64)>,
    pub device: u32,
    /// CUPTI's numbers, which are no handles. A stream's is unique only within its context.
    pub context: u32,
    pub stream: u32,
    /// That of the driver call that queued it. All the nodes of a graph's replay share one.
    pub correlation: u32,
    pub graph_node: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) enum WorkKind<'a> {
    Kernel { mangled_name: &'a [u8] },
    Transfer { transfer: Transfer, count: u64, bytes: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transfer {
    ToDevice,
    ToHost,
    OnDevice,
    Fill,
}

impl Record<'_> {
    /// `None` for what is no work of the GPU's, such as a kind that another library has enabled.
    ///
    /// # Safety
    /// `raw` is a record that CUPTI gave, and its buffer outlives the result.
    #[inline]
    pub(super) unsafe fn read(raw: *const u8) -> Option<Self> {
        // SAFETY: a record starts with its kind, which says what other fields it has.
        unsafe {
            let transfer = |transfer, count| WorkKind::Transfer {
                transfer,
                count,
                bytes: field(raw, layout::TRANSFER_BYTES),
            };
            let (kind, fields) = match field::<u32>(raw, layout::RECORD_KIND) {
                kind if kind == KERNEL.kind => {
                    let name: *const c_char = field(raw, layout::KERNEL_NAME);
                    let name = if name.is_null() { c"" } else { CStr::from_ptr(name) };
                    (WorkKind::Kernel { mangled_name: name.to_bytes() }, KERNEL)
                }
                kind if kind == COPY.kind => {
                    // One record can cover several copies of a batch.
                    let has_count = VERSION.get() >= Some(&layout::VERSION_WITH_COPY_COUNT);
                    let count: u64 = if has_count { field(raw, layout::COPY_COUNT) } else { 1 };
                    (transfer(direction(field(raw, layout::COPY_DIRECTION))?, count.max(1)), COPY)
                }
                kind if kind == PEER_COPY.kind => (transfer(Transfer::OnDevice, 1), PEER_COPY),
                kind if kind == FILL.kind => (transfer(Transfer::Fill, 1), FILL),
                _ => return None,
            };
            let start_ns: u64 = field(raw, layout::RECORD_START);
            let end_ns: u64 = field(raw, layout::RECORD_END);
            Some(Self {
                kind,
                ran_ns: (start_ns != 0 && end_ns >= start_ns).then_some((start_ns, end_ns)),
                device: field(raw, fields.device),
                context: field(raw, fields.context),
                stream: field(raw, fields.stream),
                correlation: field(raw, fields.correlation),
                graph_node: Some(field(raw, fields.node)).filter(|&node| node != 0),
            })
        }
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
