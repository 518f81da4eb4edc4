//! The call tree as a flame graph, callers on top.

use std::collections::BTreeSet;

use super::super::{escape::html, sheet::Name, units};
use super::markup::{class, searchable};
use crate::report::Basis;
use crate::report::paths::Path;
use crate::report::view::{Figure, Line, View};

const MOST_FRAMES: usize = 5_000;

/// A graph for the device's time and one for the host's. A radio button shows one without the script.
pub(super) fn render(view: &View) -> String {
    let (chosen, left_out) = view.paths.longest(MOST_FRAMES);
    let bases = BTreeSet::from([view.basis, Basis::Host]).into_iter();
    let (mut choices, mut graphs) = (String::new(), String::new());
    for (basis, graph) in bases.filter_map(|basis| Some((basis, graph(view, &chosen, basis)?))) {
        let checked = if graphs.is_empty() { " checked" } else { "" };
        let (class, measure) = (class(basis), basis.name());
        choices += &format!(
            " <label><input type=\"radio\" name=\"width\" value=\"{class}\"{checked}>{measure} time</label>"
        );
        graphs += &format!("<div class=\"scroll {class}\">{graph}</div>\n");
    }
    if graphs.is_empty() {
        return graphs;
    }
    let mut about = "Click a frame to zoom in, and again to zoom out.".to_owned();
    if left_out > 0 {
        about += &format!(" Not drawn: the shortest {}.", units::counted(left_out, "path"));
    }
    format!("<p class=\"caption\">Width is{choices} {about}</p>\n{graphs}")
}

fn graph(view: &View, chosen: &[usize], basis: Basis) -> Option<String> {
    let paths = &view.paths.0;
    let chosen = chosen.iter().filter(|&&index| paths[index].weight(basis) > 0);
    // The sum of each path's callees, and last that of the roots.
    let mut below: Vec<f64> = vec![0.0; paths.len() + 1];
    for path in chosen.clone().map(|&index| &paths[index]) {
        below[path.parent.unwrap_or(paths.len())] += path.weight(basis) as f64;
    }
    // Where the next frame at each depth starts, and the width of its nanosecond.
    let mut next: Vec<(f64, f64)> = vec![(0.0, 1.0 / below[paths.len()])];
    let mut frames = String::new();
    for &index in chosen.clone() {
        let (path, weight) = (&paths[index], paths[index].weight(basis) as f64);
        next.resize(path.depth + 1, (0.0, 0.0));
        let (left, width) = (next[path.depth].0, next[path.depth].1 * weight);
        next[path.depth].0 += width;
        // Callees that add up to more than their caller are squeezed into its width.
        next.push((left, width / weight.max(below[index])));
        frames += &frame(view, path, basis, left, width);
    }
    let rows = chosen.map(|&index| paths[index].depth).max()? + 1;
    Some(format!("<div class=\"flame\" style=\"--rows:{rows}\">\n{frames}</div>"))
}

fn frame(view: &View, path: &Path, basis: Basis, left: f64, width: f64) -> String {
    let name = Name::among(path.function, &view.namesakes);
    let mut details = vec![format!("{} calls", units::count(path.node.calls))];
    match path.estimate(basis) {
        Some(estimate) => {
            details.push(format!("{} total", units::time(estimate.total_ns)));
            let error = Figure::Error(basis).value(view, Line::Path(path));
            details.extend(error.map(units::value));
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
