//! The time that at least one of some intervals covers.

/// Exact for intervals that come in order of start. Any other counts in full, apart from what it
/// shares with the latest stretch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Union {
    pub total_ns: u64,
    /// The latest stretch with no gap in it.
    start_ns: u64,
    pub end_ns: u64,
}

impl Union {
    /// Its total up to a time that no interval started after.
    pub fn total_until(&self, ns: u64) -> u64 {
        self.total_ns - self.end_ns.saturating_sub(ns.max(self.start_ns))
    }

    #[inline]
    pub fn add(&mut self, start_ns: u64, end_ns: u64) {
        let shared_ns = end_ns.min(self.end_ns).saturating_sub(start_ns.max(self.start_ns));
        self.total_ns = self.total_ns.saturating_add(end_ns - start_ns - shared_ns);
        if start_ns > self.end_ns {
            self.start_ns = start_ns;
            self.end_ns = end_ns;
        } else if end_ns >= self.start_ns {
            self.start_ns = self.start_ns.min(start_ns);
            self.end_ns = self.end_ns.max(end_ns);
        }
    }
}

/// The stream time that some calls cover. They are added as they end, and may overlap.
#[derive(Default)]
pub(super) struct Covered(Vec<Stretch>);

/// One call, or several with the time between them.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    /// The host's times, which tell exactly whether two calls overlapped.
    pub entered_ns: u64,
    pub exited_ns: u64,
    /// The stream's times, which tell by how much.
    pub start_ns: u64,
    pub end_ns: u64,
    pub covered_ns: u64,
}

impl Covered {
    /// Older stretches are joined, which matters only to a later call that began among them.
    const KEPT: usize = 64;

    /// Adds a call, and gives the part of its time that was covered already.
    #[inline]
    pub fn add(&mut self, call: Stretch) -> u64 {
        let (mut joined, mut shared_ns) = (call, 0);
        while let Some(old) = self.0.pop_if(|old| old.exited_ns > call.entered_ns) {
            let is_inside = call.entered_ns <= old.entered_ns && old.exited_ns <= call.exited_ns;
            let common_ns =
                call.end_ns.min(old.end_ns).saturating_sub(call.start_ns.max(old.start_ns));
            shared_ns += if is_inside { old.covered_ns } else { old.covered_ns.min(common_ns) };
            joined = joined.with(old);
        }
        let shared_ns = shared_ns.min(call.covered_ns);
        if self.0.len() == Self::KEPT {
            let oldest = self.0.drain(..Self::KEPT / 2).reduce(Stretch::with);
            self.0.splice(..0, oldest);
        }
        self.0.push(Stretch { covered_ns: joined.covered_ns - shared_ns, ..joined });
        shared_ns
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Stretch {
    fn with(self, other: Self) -> Self {
        Self {
            entered_ns: self.entered_ns.min(other.entered_ns),
            exited_ns: self.exited_ns.max(other.exited_ns),
            start_ns: self.start_ns.min(other.start_ns),
            end_ns: self.end_ns.max(other.end_ns),
            covered_ns: self.covered_ns.saturating_add(other.covered_ns),
        }
    }
}
