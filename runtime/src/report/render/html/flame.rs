//! The call tree as a flame graph, callers on top.

use super::super::{escape::html, sheet::Name, units};
use super::markup::{caption, searchable};
use crate::report::Basis;
use crate::report::paths::Path;
use crate::report::view::View;

const MOST_FRAMES: usize = 5_000;

pub(super) fn render(view: &View) -> String {
    let basis = view.basis;
    let paths = &view.paths.0;
    let (mut chosen, left_out) = view.paths.longest(MOST_FRAMES);
    chosen.retain(|&index| paths[index].weight(basis) > 0);
    let weight = |index: usize| paths[index].weight(basis) as f64;
    let whole: f64 = chosen.iter().filter(|&&at| paths[at].depth == 0).map(|&at| weight(at)).sum();

    // Where the next frame at each depth starts, and the width of its nanosecond.
    let mut next: Vec<(f64, f64)> = vec![(0.0, 1.0 / whole)];
    let mut frames = String::new();
    for &index in &chosen {
        let path = &paths[index];
        next.resize(path.depth + 1, (0.0, 0.0));
        let (left, width) = (next[path.depth].0, next[path.depth].1 * weight(index));
        next[path.depth].0 += width;
        next.push((left, width / (weight(index) + path.overlap_ns(basis) as f64)));
        frames += &frame(view, path, basis, left, width);
    }
    let Some(deepest) = chosen.iter().map(|&index| paths[index].depth).max() else {
        return String::new();
    };
    let measure = basis.name();
    let mut about =
        format!("Width is {measure} time. Click a frame to zoom in, and again to zoom out.");
    if left_out > 0 {
        about += &format!(" Not drawn: the shortest {}.", units::counted(left_out, "path"));
    }
    format!(
        "{}<div class=\"scroll\"><div class=\"flame\" style=\"--rows:{}\">\n{frames}</div></div>\n",
        caption(&about),
        deepest + 1
    )
}

fn frame(view: &View, path: &Path, basis: Basis, left: f64, width: f64) -> String {
    let name = Name::among(path.function, &view.namesakes);
    let mut details = vec![format!("{} calls", units::count(path.node.calls))];
    match path.estimate(basis) {
        Some(estimate) => {
            details.push(format!("{} total", units::time(estimate.total_ns)));
            details.extend(view.share(basis, estimate.total_ns).map(units::percent));
            details.extend(estimate.self_ns.map(|ns| format!("{} self", units::time(ns))));
        }
        None => details.push(format!("no {} time of its own", basis.name())),
    }
    // By name, so that a function has one colour wherever it is called from.
    let hue = name.name.bytes().fold(0, |hash, byte| (hash * 31 + u32::from(byte)) % 1_009) % 8;
    format!(
        "<button type=\"button\" class=\"hue{hue}\" {} \
         style=\"--left:{left:.8};--width:{width:.8};--depth:{}\" title=\"{}: {}\">{}{}</button>\n",
        searchable(view, path.function),
        path.depth,
        html(&name.whole()),
        html(&details.join(", ")),
        html(name.without_modules()),
        html(&name.suffix),
    )
}
