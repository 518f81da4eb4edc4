//! What the figures lack, and the notes that say why.

use super::{graphs::MOST_NODES, stacks::MOST_STACKS};
use crate::{
    driver::cupti,
    report::{Note, launched::Unrecorded, render::units},
};

/// Each count only rises.
#[derive(Clone, Copy, Default)]
pub(super) struct Lacks {
    /// The launches that were sure to get a record, and got none.
    pub unanswered: u64,
    /// The records that CUPTI says it dropped. Those of kernels are unanswered launches too.
    pub dropped: u64,
    /// The records without times: those before tracing stopped, and those that it cut short.
    pub untimed: u64,
    pub unended: u64,
    /// The records that came after their launch, or their graph node, had been forgotten.
    pub forgotten: u64,
}

impl Lacks {
    fn missing(&self) -> u64 {
        self.unanswered.max(self.dropped) + self.untimed + self.unended
    }

    pub fn unrecorded(&self, late: u64) -> Option<Unrecorded> {
        let has_failed = cupti::failure().is_some();
        Some(Unrecorded { missing: self.missing(), late, bad: 0, has_failed })
            .filter(|unrecorded| *unrecorded != Unrecorded::default())
    }

    pub fn notes(&self, late: u64, has_lost_callers: bool) -> Vec<Note> {
        let mut notes: Vec<Note> = Vec::new();
        let mut add = |kind: &str, text: String| notes.push(Note { kind: kind.to_owned(), text });
        if let Some(error) = cupti::failure() {
            let text = format!(
                "CUPTI stopped with an error: {error}. Kernel figures lack all launches since then, \
                 and memory figures some allocations. The times from events are whole."
            );
            add("kernels_failed", text);
        }
        if self.missing() > 0 {
            let text = format!(
                "{} got no record: {}. Kernel figures are too low, and the others are whole.",
                launches(self.missing()),
                self.causes().join("; ")
            );
            add("kernels_missing", text);
        }
        if late > 0 {
            let text = format!(
                "Kernel figures lag: the records of {} have not come, since CUPTI keeps a buffer \
                 until all the work in it has ended. A later report can have them.",
                launches(late)
            );
            add("kernels_late", text);
        }
        if has_lost_callers {
            let most = units::count(MOST_STACKS as u64);
            let text =
                format!("Past {most} call paths, kernels count only in their innermost rows.");
            add("kernels_unattributed", text);
        }
        if self.forgotten > 0 {
            let [count, most] = [launches(self.forgotten), units::count(MOST_NODES as u64)];
            let text = format!(
                "Some spans of {count} had been forgotten: there were over {most} graph nodes, or \
                 too many launches without a record."
            );
            add("kernels_unattributed", text);
        }
        notes
    }

    fn causes(&self) -> Vec<String> {
        let unanswered = "went unanswered, as when CUPTI has failed or is older than the GPU";
        let causes = [
            (self.dropped, "were dropped by CUPTI"),
            (self.unanswered.saturating_sub(self.dropped), unanswered),
            (self.untimed, "came without times, as when the device has no memory left for CUPTI"),
            (self.unended, "had not ended when tracing did"),
        ];
        let found = causes.into_iter().filter(|&(count, _)| count > 0);
        found.map(|(count, cause)| format!("{} {cause}", units::count(count))).collect()
    }
}

fn launches(count: u64) -> String {
    format!("{} launch{}", units::count(count), if count == 1 { "" } else { "es" })
}
