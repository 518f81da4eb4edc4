//! The few figures that a reader wants first.

use super::super::findings::{self, Peak};
use super::super::{escape::html, sheet::Name, units};
use super::ranks;
use crate::report::view::View;

pub(super) fn render(view: &View) -> String {
    let clock = view.clock();
    let figure = |term: &str, value: &str, detail: &str| {
        let (value, detail) = (html(value), html(detail));
        format!(
            "<div><dt>{term}</dt><dd><b>{value}</b><small title=\"{detail}\">{detail}</small></dd></div>"
        )
    };
    let mut out = String::new();
    if view.report.is_of_kernels_mode() {
        let work = view.report.all_launched();
        let kernels = format!("{} kernels", units::count(work.kernels));
        out += &figure("Kernel time", &units::time(work.kernel_ns), &kernels);
    }
    if view.whole_ns(clock) > 0 {
        let calls = view.report.functions.iter().map(|row| row.calls).fold(0, u64::saturating_add);
        let (term, total) = (format!("{} time in spans", clock.name()), view.whole_ns(clock));
        out += &figure(&term, &units::time(total), &format!("{} calls", units::count(calls)));
    }
    let selves = view.rows.iter().filter_map(|row| Some((row.estimate(clock)?.self_ns?, row)));
    if let Some((self_ns, row)) = selves.max_by_key(|&(self_ns, _)| self_ns)
        && let Some(share) = view.share(clock, self_ns)
    {
        let term = format!("Most {} self time", clock.name());
        out += &figure(
            &term,
            &units::percent(share),
            &Name::among(row.function, &view.namesakes).whole(),
        );
    }
    if let Some(Peak { size, fullness, path }) = findings::peak(view) {
        let innermost = path.rsplit(" > ").next().unwrap_or_default();
        out += &figure("Memory peak", &size, fullness.as_deref().unwrap_or(innermost));
    }
    if let Some((process, detail)) = ranks::slowest_overall(view) {
        out += &figure("Slowest process", &process, &detail);
    }
    out
}
