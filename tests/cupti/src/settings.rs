//! The settings in `CUPTI_STAND_IN`, a comma list of `name=value`.

use std::{path::PathBuf, sync::LazyLock};

pub struct Settings {
    /// What `cuptiGetVersion` gives. The sizes of records follow it.
    pub version: u32,
    /// The error that `cuptiSubscribe` gives, and the one that `cuptiActivityEnable` gives.
    pub refuse: Option<i32>,
    pub refuse_records: Option<i32>,
    /// Every record of this many is dropped, and counted.
    pub drop_every: Option<u64>,
    /// No record is made, and none is counted, as with a CUPTI that is older than the GPU.
    pub silent: bool,
    /// A file that gets the bytes of each buffer.
    pub dump: Option<PathBuf>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let mut settings = Settings {
        version: 130_200,
        refuse: None,
        refuse_records: None,
        drop_every: None,
        silent: false,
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
            ("drop_every", _) => self.drop_every = Some(value.parse().ok()?),
            ("silent", "on") => self.silent = true,
            ("dump", _) => self.dump = Some(value.into()),
            _ => return None,
        }
        Some(())
    }
}
