//! Shares a device's one high-water mark among all the spans that are open on it.

use std::sync::{Arc, Mutex};

use super::{
    gauge::{Gauge, PoolFacts, Source},
    incidents::noted,
};
#[cfg(feature = "toolkit")]
use crate::driver::{DriverError, Pool};
use crate::{
    MemorySource,
    driver::{Context, Relaxed},
    sync::{lock, lock_or_give_up},
};

struct Devices {
    marks: Vec<&'static Watermark>,
    custom: Option<Arc<dyn MemorySource>>,
}

static DEVICES: Mutex<Devices> = Mutex::new(Devices { marks: Vec::new(), custom: None });

pub(crate) struct Watermark {
    device: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    gauge: Gauge,
    /// In order of entry. Each holds the peak only until the next one's entry, so that a reading
    /// touches the last alone; a span's whole peak is the highest from its own to the last.
    open: Vec<Stretch>,
    entries: u64,
    /// The entries that found an unrelated span open.
    overlaps: u64,
}

struct Stretch {
    entry: u64,
    peak: u64,
}

/// An open span's place at a watermark.
pub(super) struct Ticket {
    watermark: &'static Watermark,
    entry: u64,
    used: u64,
    overlaps: u64,
    depth: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub at_entry: u64,
    pub at_exit: u64,
    pub peak: u64,
    pub device: u32,
    pub source: Source,
    pub overlapped: bool,
}

impl Usage {
    pub fn growth(self) -> u64 {
        self.peak.saturating_sub(self.at_entry)
    }

    pub fn retained(self) -> i64 {
        self.at_exit.wrapping_sub(self.at_entry) as i64
    }
}

impl Watermark {
    pub fn of(device: u32) -> &'static Self {
        let mut devices = lock(&DEVICES);
        if let Some(known) = devices.marks.iter().find(|mark| mark.device == device) {
            return known;
        }
        let mut state = State::default();
        (state.gauge.device, state.gauge.custom) = (device, devices.custom.clone());
        let new: &Self = Box::leak(Box::new(Self { device, state: Mutex::new(state) }));
        devices.marks.push(new);
        new
    }

    pub(super) fn serve(&self, context: &Arc<Context>) {
        lock(&self.state).gauge.context.get_or_insert_with(|| context.clone());
    }

    /// `outer` is the number of enclosing spans that hold a ticket here.
    #[inline]
    pub(super) fn enter(&'static self, outer: usize) -> Option<Ticket> {
        let state = &mut *lock(&self.state);
        let used = state.gauge.read_and_restart(|peak| match peak {
            Some(peak) => raise_last(&mut state.open, peak),
            None => state.open.clear(),
        })?;
        state.entries += 1;
        let (entry, overlaps) = (state.entries, state.overlaps);
        state.overlaps += u64::from(state.open.len() > outer);
        state.open.push(Stretch { entry, peak: used });
        Some(Ticket { watermark: self, entry, used, overlaps, depth: outer + 1 })
    }
}

#[inline]
fn raise_last(open: &mut [Stretch], peak: u64) {
    if let Some(last) = open.last_mut() {
        last.peak = last.peak.max(peak);
    }
}

impl Ticket {
    #[inline]
    pub fn is_from(&self, watermark: &Watermark) -> bool {
        std::ptr::eq(self.watermark, watermark)
    }

    #[inline]
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Gives up the place. `None` if the reading failed, or if the pool or the source changed during the call.
    #[inline]
    pub fn exit(&self) -> Option<Usage> {
        let state = &mut *lock(&self.watermark.state);
        let index = state.open.iter().rposition(|stretch| stretch.entry == self.entry)?;
        let reading = state.gauge.read();
        raise_last(&mut state.open, reading.map_or(0, |reading| reading.peak_bytes));
        let (own, peak) = if index + 1 == state.open.len() {
            state.open.pop().map(|own| (own.peak, own.peak))?
        } else {
            let peak = state.open[index..].iter().map(|stretch| stretch.peak).max()?;
            (state.open.remove(index).peak, peak)
        };
        raise_last(&mut state.open[..index], own);
        Some(Usage {
            at_entry: self.used,
            at_exit: reading?.used_bytes,
            peak,
            device: self.watermark.device,
            source: state.gauge.source(),
            overlapped: state.overlaps != self.overlaps,
        })
    }
}

pub(crate) fn set_source(source: Arc<dyn MemorySource>) {
    let mut devices = lock(&DEVICES);
    for mark in &devices.marks {
        let mut state = lock(&mark.state);
        state.gauge.custom = Some(source.clone());
        state.open.clear();
    }
    devices.custom = Some(source);
}

/// The pool's high mark as it would stand had no span lowered it.
#[cfg(feature = "toolkit")]
pub(crate) fn true_peak(device: u32, pool: Pool, relaxed: &Relaxed) -> Result<u64, DriverError> {
    let _busy = super::Busy::new();
    let State { gauge, .. } = &*lock(&Watermark::of(device).state);
    let lowered_from = if gauge.is_behind(pool) { 0 } else { gauge.lowered_from };
    Ok(pool.used_high(relaxed)?.max(lowered_from))
}

/// Restarts [`true_peak`]. The spans that are open keep the peak that they have seen.
#[cfg(feature = "toolkit")]
pub(crate) fn restart_peak(device: u32, pool: Pool, relaxed: &Relaxed) -> Result<(), DriverError> {
    let _busy = super::Busy::new();
    let State { gauge, open, .. } = &mut *lock(&Watermark::of(device).state);
    if gauge.source() == Source::Pool && !gauge.is_behind(pool) {
        raise_last(open, pool.used_high(relaxed)?);
    }
    pool.restart_used_high(relaxed)?;
    gauge.lowered_from = 0;
    Ok(())
}

fn for_each(mut visit: impl FnMut(u32, &mut State)) {
    let marks = lock_or_give_up(&DEVICES).map(|devices| devices.marks.clone());
    for mark in marks.unwrap_or_default() {
        if let Some(mut state) = lock_or_give_up(&mark.state) {
            visit(mark.device, &mut state);
        }
    }
}

/// The facts of each device whose pool a span has asked about.
pub(super) fn pool_facts() -> Vec<(u32, PoolFacts)> {
    let mut facts = Vec::new();
    for_each(|device, State { gauge, .. }| {
        if gauge.facts.was_asked && gauge.source() == Source::Pool {
            if let Some(relaxed) = gauge.context.as_ref().and_then(|_| noted(Relaxed::new())) {
                gauge.compare_with_device(&relaxed);
            }
            facts.push((device, gauge.facts));
        }
    });
    facts
}

pub(super) fn release_all() {
    for_each(|_, state| {
        state.gauge.release();
        state.open.clear();
    });
}
