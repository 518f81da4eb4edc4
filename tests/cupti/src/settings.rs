//! The settings in `CUPTI_STAND_IN`, a comma list of `name=value`.

use std::{path::PathBuf, sync::LazyLock};

/// A way to break what the runtime assumes of CUPTI, so that a self-check has something to find.
#[derive(PartialEq)]
pub enum Flaw {
    /// `cuptiGetStreamIdEx` gives other numbers than the records carry.
    OtherStreamIds,
    NoRecordLimit,
    /// Once records have been off, a graph's nodes get none.
    NoGraphsAfterStop,
}

pub struct Settings {
    /// What `cuptiGetVersion` gives. The sizes of records follow it.
    pub version: u32,
    /// The error that `cuptiSubscribe` gives, and the one that `cuptiActivityEnable` gives.
    pub refuse: Option<i32>,
    pub refuse_records: Option<i32>,
    /// The driver calls whose callbacks cannot be enabled, as with a driver that lacks them.
    pub refuse_callbacks: Vec<u32>,
    /// A fatal error comes in place of the record after this many.
    pub fatal_after: Option<u64>,
    /// Every record of this many has no times, as when the device had no memory for it.
    pub untimed_every: Option<u64>,
    /// A fill gets no record, and is not counted as dropped.
    pub unrecorded_fills: bool,
    /// A graph's launch announces each node that it runs.
    pub announce_replays: bool,
    /// A buffer counts as full with this many records.
    pub buffer_records: usize,
    /// Every record of this many is dropped, and counted.
    pub drop_every: Option<u64>,
    /// No record is made, and none is counted, as with a CUPTI that is older than the GPU.
    pub silent: bool,
    pub flaw: Option<Flaw>,
    /// A file that gets the bytes of each buffer.
    pub dump: Option<PathBuf>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let mut settings = Settings {
        version: 130_200,
        refuse: None,
        refuse_records: None,
        refuse_callbacks: Vec::new(),
        fatal_after: None,
        untimed_every: None,
        unrecorded_fills: false,
        announce_replays: false,
        buffer_records: usize::MAX,
        drop_every: None,
        silent: false,
        flaw: None,
        dump: None,
    };
    let list = std::env::var("CUPTI_STAND_IN").unwrap_or_default();
    for item in list.split(',').filter(|item| !item.is_empty()) {
        let applied = item.split_once('=').and_then(|(name, value)| settings.set(name, value));
        applied.unwrap_or_else(|| panic!("CUPTI_STAND_IN has the bad setting `{item}`"));
    }
    settings
});

impl Settings {
    fn set(&mut self, name: &str, value: &str) -> Option<()> {
        match (name, value) {
            ("version", _) => self.version = value.parse().ok()?,
            ("refuse", _) => self.refuse = Some(value.parse().ok()?),
            ("refuse_records", _) => self.refuse_records = Some(value.parse().ok()?),
            ("refuse_callback", _) => self.refuse_callbacks.push(value.parse().ok()?),
            ("fatal_after", _) => self.fatal_after = Some(value.parse().ok()?),
            ("untimed_every", _) => self.untimed_every = Some(value.parse().ok()?),
            ("unrecorded_fills", "on") => self.unrecorded_fills = true,
            ("announce_replays", "on") => self.announce_replays = true,
            ("buffer_records", _) => self.buffer_records = value.parse().ok()?,
            ("drop_every", _) => self.drop_every = Some(value.parse().ok()?),
            ("silent", "on") => self.silent = true,
            ("flaw", "other_stream_ids") => self.flaw = Some(Flaw::OtherStreamIds),
            ("flaw", "no_record_limit") => self.flaw = Some(Flaw::NoRecordLimit),
            ("flaw", "no_graphs_after_stop") => self.flaw = Some(Flaw::NoGraphsAfterStop),
            ("dump", _) => self.dump = Some(value.into()),
            _ => return None,
        }
        Some(())
    }
}
