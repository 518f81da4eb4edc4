//! A small histogram of each row's calls.

use super::super::units;
use super::markup::{caption, class, name, searchable};
use crate::report::view::{Row, View};
use crate::report::{Histogram, Times};

const BARS: usize = 40;
const HEIGHT: f64 = 40.0;

pub(super) fn render(view: &View) -> String {
    let figures: String = view.rows.iter().filter_map(|row| figure(view, row)).collect();
    if figures.is_empty() {
        return figures;
    }
    let about = "Calls by duration, from the shortest to the longest, on a logarithmic axis.";
    format!("{}<div class=\"cards scroll\">\n{figures}</div>\n", caption(about))
}

fn figure(view: &View, row: &Row) -> Option<String> {
    let clock = row.clock();
    let times = clock.all_calls(row.function).filter(|times| !times.histogram.0.is_empty())?;
    let counts = bars(&times);
    let tallest = counts.iter().copied().fold(1.0, f64::max);
    let bar = |(at, &count): (usize, &f64)| {
        // A single slow call must stay visible beside a million fast ones.
        let height = (count / tallest * HEIGHT).max(1.5);
        (count > 0.0).then(|| format!("M{at} {HEIGHT}v-{height:.1}h.85V{HEIGHT}z"))
    };
    let outline: String = counts.iter().enumerate().filter_map(bar).collect();
    let [min, p50, p99, max] =
        [times.min_ns, times.p50_ns, times.p99_ns, times.max_ns].map(units::time);
    Some(format!(
        "<figure class=\"{}\" {}><figcaption>{}<small>{} · median {p50} · p99 {p99}</small></figcaption>\
         <svg viewBox=\"0 0 {BARS} {HEIGHT}\" preserveAspectRatio=\"none\" aria-hidden=\"true\">\
         <path d=\"{outline}\"/></svg><div class=\"axis\"><span>{min}</span><span>{max}</span></div></figure>\n",
        class(clock),
        searchable(view, row.function),
        name(view, row.function),
        view.name_of(clock),
    ))
}

/// Shares each bucket's calls among the bars that it covers, so that no false gaps appear.
fn bars(times: &Times) -> [f64; BARS] {
    let first = Histogram::bucket_of(times.min_ns);
    let buckets = Histogram::bucket_of(times.max_ns).saturating_sub(first) + 1;
    let mut counts = [0.0; BARS];
    if buckets == 1 {
        counts[BARS / 2] = times.count as f64;
        return counts;
    }
    let bars_per_bucket = BARS as f64 / buckets as f64;
    for &(bucket, calls) in &times.histogram.0 {
        let start = usize::from(bucket).saturating_sub(first) as f64 * bars_per_bucket;
        let end = start + bars_per_bucket;
        for (at, count) in counts.iter_mut().enumerate() {
            let covered = end.min(at as f64 + 1.0) - start.max(at as f64);
            if covered > 1e-9 {
                *count += calls as f64 * covered / bars_per_bucket;
            }
        }
    }
    counts
}
