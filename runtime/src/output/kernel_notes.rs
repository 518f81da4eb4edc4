//! What the kernel figures lack, and the notes that say why.

use crate::{
    driver::cupti,
    record::tracing,
    report::{Note, Report, launched::Unrecorded, render::units},
    source::records,
    stats::{Lacks, MAX_GRAPH_NODES, MAX_NODES},
};

/// Time that the accounts have wrong gets a note only if it is over one part in this many of the idle time.
const SMALLEST_DOUBT: u64 = 100;

pub(super) fn add(report: &mut Report, mut lacks: Lacks, is_last: bool) {
    let mut add =
        |kind: &str, text: String| report.notes.push(Note { kind: kind.to_owned(), text });
    if let Some(cause) = tracing::why_unavailable() {
        add(
            "kernels_unavailable",
            format!("The kernels mode has no figures: {cause}. The other figures are whole."),
        );
    }
    if records::session().is_some_and(|session| session.is_faulty()) {
        let text = "This is CUPTI 13.0 without its update, which NVIDIA lists as able to crash a program \
                    that is traced for long. Update 1 has the fix.";
        add("cupti_faulty", text.to_owned());
    }
    if let Some(error) = cupti::failure() {
        let text = format!(
            "CUPTI stopped with an error: {error}. Kernel figures lack all launches since then, and \
             spans have used events."
        );
        add("kernels_failed", text);
    }
    if is_last {
        lacks.unended += std::mem::take(&mut lacks.late);
    }
    let Lacks { unanswered, dropped, untimed, unended, bad, late, .. } = lacks;
    let missing = unanswered.max(dropped) + untimed + unended;
    if missing + bad > 0 {
        let causes = [
            (dropped, "were dropped by CUPTI"),
            (
                unanswered.saturating_sub(dropped),
                "went unanswered, as when CUPTI has failed or is older than the GPU",
            ),
            (untimed, "came without times, as when the device has no memory left for CUPTI"),
            (unended, "had not ended when tracing did"),
            (bad, "came with times that cannot be true"),
        ];
        let found = causes.into_iter().filter(|&(count, _)| count > 0);
        let causes =
            Vec::from_iter(found.map(|(count, cause)| format!("{} {cause}", units::count(count))));
        let (count, causes) = (launches(missing + bad), causes.join("; "));
        add(
            "kernels_missing",
            format!("{count} got no record: {causes}. Kernel figures are too low."),
        );
    }
    if late > 0 {
        let text = format!(
            "Kernel figures lag: the records of {} have not come, since CUPTI keeps a buffer until all \
             the work in it has ended. A later report can have them.",
            launches(late)
        );
        add("kernels_late", text);
    }
    if lacks.has_lost_callers {
        let most = units::count(MAX_NODES as u64);
        add(
            "kernels_unattributed",
            format!("Past {most} call paths, kernels count only in their innermost rows."),
        );
    }
    if lacks.forgotten > 0 || lacks.has_forgotten_launches {
        let text = format!(
            "The spans of some work had been forgotten: there were over {} graph nodes, or too many \
             launches without a record.",
            units::count(MAX_GRAPH_NODES as u64)
        );
        add("kernels_unattributed", text);
    }
    let doubt_ns = report.gpus.iter().map(|gpu| gpu.parts()[3]).sum::<u64>() / SMALLEST_DOUBT;
    if lacks.uncounted_ns > doubt_ns {
        let text = format!(
            "The records of {} of work came too late for the account, which may show that time as idle. \
             The rows have that work.",
            units::time(lacks.uncounted_ns)
        );
        add("account_late", text);
    }
    if lacks.guessed_ns > doubt_ns {
        let text = format!(
            "The cause of {} of idle time is a guess, the function that launched next: too many spans ran \
             while records were awaited.",
            units::time(lacks.guessed_ns)
        );
        add("account_estimated", text);
    }
    let unrecorded = Unrecorded { missing, late, bad, has_failed: cupti::failure().is_some() };
    report.unrecorded = Some(unrecorded).filter(|it| *it != Unrecorded::default());
}

fn launches(count: u64) -> String {
    format!("{} launch{}", units::count(count), if count == 1 { "" } else { "es" })
}
