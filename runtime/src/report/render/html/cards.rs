//! The few figures that a reader wants first.

use super::super::memory::{self, Peak};
use super::super::{escape::html, sheet::Name, units};
use crate::report::Basis;
use crate::report::sums::total;
use crate::report::view::View;

pub(super) fn render(view: &View) -> String {
    let basis = view.basis;
    let figure = |term: &str, value: &str, detail: &str| {
        let (value, detail) = (html(value), html(detail));
        format!(
            "<div><dt>{term}</dt><dd><b>{value}</b><small title=\"{detail}\">{detail}</small></dd></div>"
        )
    };
    let mut out = String::new();
    let whole = units::time(view.whole_ns(basis));
    if basis == Basis::Kernel {
        let kernels = units::count(view.report.all_launched().kernels);
        out += &figure("Kernel time", &whole, &format!("{kernels} kernels"));
    } else if view.whole_ns(basis) > 0 {
        let calls = units::count(total(view.report.functions.iter().map(|row| row.calls)));
        out +=
            &figure(&format!("{} time in spans", basis.name()), &whole, &format!("{calls} calls"));
    }
    let selves = view.rows.iter().filter_map(|row| Some((row.estimate(basis)?.self_ns?, row)));
    if let Some((self_ns, row)) = selves.max_by_key(|&(self_ns, _)| self_ns)
        && let Some(share) = view.share(basis, self_ns)
    {
        let term = format!("Most {} self time", basis.name());
        out += &figure(
            &term,
            &units::percent(share),
            &Name::among(row.function, &view.namesakes).whole(),
        );
    }
    if let Some(Peak { size, fullness, path, .. }) = memory::peak(view) {
        let innermost = path.rsplit(" > ").next().unwrap_or_default();
        out += &figure("Memory peak", &size, fullness.as_deref().unwrap_or(innermost));
    }
    out
}
