//! Every format gives a row the same figures, and a sum can be taken apart again.

use std::collections::BTreeMap;

use gpu_timed::{__command::merge, Report};
use gpu_timed_tests::{apply, case};
use serde_json::{Value, json};

use crate::desk::{Desk, lines_of};
use crate::generated::{MODES, Mode, for_all, report};
use crate::made_up::{Edit, MS, gpu_row, launching, traced};

/// The cells of the tables of functions, by row and heading.
type Cells = BTreeMap<(String, String), String>;

/// `lines` are those of every table. Only the first line of a row counts.
fn cells(lines: impl IntoIterator<Item = Vec<String>>) -> Cells {
    let (mut headings, mut rows) = (Vec::new(), BTreeMap::new());
    for line in lines.into_iter().filter(|line| line.len() > 3) {
        match line[0].split(' ').next().unwrap().trim_matches('`') {
            "function" => headings = line,
            name if name.starts_with('f') => {
                // From the end, since the marks have a column of their own in some formats.
                let figures = headings[1..].iter().cloned().rev().zip(line.iter().cloned().rev());
                rows.entry(name.to_owned()).or_insert(Vec::from_iter(figures));
            }
            _ => {}
        }
    }
    let all = rows.into_iter().flat_map(|(name, row)| {
        row.into_iter().map(move |(heading, cell)| ((name.clone(), heading), cell))
    });
    all.filter(|(_, cell)| cell != "-").collect()
}

fn without_tags(markup: &str) -> String {
    let pieces = markup.split('<').map(|piece| piece.split_once('>').map_or(piece, |it| it.1));
    String::from_iter(pieces).trim().replace("&lt;", "<")
}

fn tables_for_people(desk: &Desk) -> [Cells; 3] {
    let [text, markdown, page] =
        ["table", "md", "html"].map(|it| desk.stdout(&format!("show r.json --format {it}")));
    let page = page.split("id=\"functions\"").nth(1).unwrap().split("</section>").next().unwrap();
    let page_line = |line: &str| {
        Vec::from_iter(
            line.replace("</th>", "</td>")
                .split("</td>")
                .map(without_tags)
                .filter(|it| !it.is_empty()),
        )
    };
    let markdown_line = |line: &str| {
        Vec::from_iter(line.trim_matches(['|', ' ']).split(" | ").map(|it| it.replace("&lt;", "<")))
    };
    [
        cells(
            lines_of(&text, "")
                .into_iter()
                .map(|line| line.into_iter().map(str::to_owned).collect()),
        ),
        cells(markdown.lines().map(markdown_line)),
        cells(
            page.split("<tr")
                .skip(1)
                .map(|line| page_line(&format!("<tr{}", line.split("</tr>").next().unwrap()))),
        ),
    ]
}

/// In nanoseconds, bytes, or as a fraction.
pub fn number(cell: &str) -> f64 {
    let cell = cell.split(" ±").next().unwrap().replace(',', "").replace('%', " %");
    let (digits, unit) = cell.trim_start_matches('<').split_once(' ').unwrap_or((&cell, ""));
    let units = [
        ("%", 0.01),
        ("µs", 1e3),
        ("ms", 1e6),
        ("s", 1e9),
        ("KiB", 1024.0),
        ("MiB", 1048576.0),
        ("GiB", 1073741824.0),
    ];
    digits.parse::<f64>().unwrap() * units.iter().find(|it| it.0 == unit).map_or(1.0, |it| it.1)
}

/// Where a heading's figure is in the JSON, in the CSV and among the metrics, and its unit there.
fn exported_as(
    heading: &str,
    row: &Value,
    mode: Mode,
) -> Option<(String, String, Option<String>, f64)> {
    let clock = if row["gpu"].is_null() { "host" } else { "gpu" };
    let of_clock = |clock: &str, field: &str, metric: Option<&str>| {
        let is_estimated = row[clock]["estimated"].is_object() && field != "max_ns";
        let metric = metric
            .filter(|_| !is_estimated || field != "self_ns")
            .map(|it| format!("{clock}_{it}"));
        let inner = if is_estimated { "/estimated" } else { "" };
        Some((format!("/{clock}{inner}/{field}"), format!("{clock}_{field}"), metric, 1.0))
    };
    let plain = |pointer: &str, column: &str, metric: Option<&str>, unit: f64| {
        Some((pointer.to_owned(), column.to_owned(), metric.map(str::to_owned), unit))
    };
    match heading.trim_start_matches("stream ") {
        "self" if mode == Mode::Kernels && heading == "self" => {
            plain("/self_launched/kernel_ns", "self_kernel_ns", Some("kernel_seconds_total"), 1.0)
        }
        "calls" => plain("/calls", "calls", Some("calls_total"), 1.0),
        "GPU total" | "time" => of_clock("gpu", "total_ns", Some("seconds_total")),
        "host total" => of_clock("host", "total_ns", Some("seconds_total")),
        "self" => of_clock(clock, "self_ns", Some("self_seconds_total")),
        field @ ("mean" | "p95" | "max") => of_clock(clock, &format!("{field}_ns"), None),
        "kernel time" => plain("/launched/kernel_ns", "kernel_ns", None, 1.0),
        "launches" => plain("/launched/kernels", "kernels", None, 1.0),
        "peak mem" => plain("/memory/peak_bytes", "peak_bytes", Some("memory_peak_bytes"), 1.0),
        "growth" => plain("/memory/growth_bytes", "growth_bytes", Some("memory_growth_bytes"), 1.0),
        "GB/s" => plain("/bytes_per_s", "bytes_per_s", None, 1e9),
        "share" | "busy" | "error" | "untimed" => None,
        _ => panic!("say where `{heading}` is exported"),
    }
}

#[apply(case)]
fn every_format_gives_a_row_the_same_figures() {
    for mode in MODES {
        for_all(12, report(mode), |report| {
            let desk = Desk::new();
            desk.save("r.json", &report);
            let [text, markdown, page] = tables_for_people(&desk);
            assert!(text.len() >= 5 * report["functions"].as_array().unwrap().len(), "{text:?}");
            for (place, cell) in text.iter().chain(&markdown) {
                assert_eq!([markdown.get(place), page.get(place)], [Some(cell); 2], "{place:?}");
            }

            let [csv, metrics] =
                ["csv", "prom"].map(|it| desk.stdout(&format!("show r.json --format {it}")));
            let mut csv = csv::Reader::from_reader(csv.as_bytes());
            let csv: Vec<BTreeMap<String, String>> =
                csv.deserialize().map(Result::unwrap).collect();
            for ((name, heading), cell) in &page {
                let row = &report["functions"][name[1..].parse::<usize>().unwrap()];
                let Some((pointer, column, metric, unit)) = exported_as(heading, row, mode) else {
                    continue;
                };
                let truth = row.pointer(&pointer).unwrap().as_f64().unwrap();
                let is_near = |found: f64, share: f64| (found - truth).abs() <= truth * share;
                assert!(
                    is_near(number(cell) * unit, 0.05) || truth / unit < 0.01,
                    "{name} {heading}: {cell}"
                );
                let line = csv.iter().find(|line| line["name"] == *name).unwrap();
                assert!(is_near(line[&column].parse().unwrap(), 1e-9), "{name} {column}");
                if let Some(metric) = metric {
                    let start = format!("gpu_timed_{metric}{{function=\"{name}\"");
                    let line = metrics.lines().find(|line| line.starts_with(&start)).expect(&start);
                    let value: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
                    assert!(
                        is_near(if metric.contains("seconds") { value * 1e9 } else { value }, 1e-9),
                        "{line}"
                    );
                }
            }
        });
    }
}

/// Without the figures that no sum can give back, and the rows and paths of which nothing is left.
fn what_adds_up(report: &Report) -> Value {
    fn strip(value: &mut Value) {
        const EXTREMES: [&str; 8] = [
            "min_ns",
            "max_ns",
            "p50_ns",
            "p95_ns",
            "p99_ns",
            "peak_bytes",
            "growth_bytes",
            "held_bytes",
        ];
        match value {
            Value::Object(fields) => {
                fields.retain(|key, _| !EXTREMES.contains(&&**key));
                fields.values_mut().for_each(strip);
            }
            Value::Array(items) => {
                items.retain(|item| item["calls"] != 0);
                items.iter_mut().for_each(strip);
            }
            _ => {}
        }
    }
    let mut value = json!(report).with(json!({ "process": null, "notes": null }));
    strip(&mut value);
    // A path's place in the list means nothing.
    let tree = value["tree"].as_array_mut().unwrap();
    tree.iter_mut().for_each(|node| node["parent"] = Value::Null);
    tree.sort_by_key(|node| node["function"].as_u64());
    value
}

#[apply(case)]
fn a_plus_b_minus_b_is_a() {
    for mode in MODES {
        for_all(100, (report(mode), report(mode)), |(a, b)| {
            let [a, b] = [a, b].map(|it| serde_json::from_value::<Report>(it).unwrap());
            let back = merge(&[a.clone(), b.clone()]).since(&b);
            let [back, a] = [back, a].map(|report| format!("{:#}", what_adds_up(&report)));
            for (back, a) in back.lines().zip(a.lines()) {
                // An error is kept as a root, in whole nanoseconds.
                let error = |line: &str| {
                    line.trim()
                        .strip_prefix("\"error_ns\": ")?
                        .trim_end_matches(',')
                        .parse::<f64>()
                        .ok()
                };
                let is_near = error(back)
                    .zip(error(a))
                    .is_some_and(|(back, a)| (back * back - a * a).abs() < 1e10);
                assert!(back == a || is_near, "{back} for {a}");
            }
        });
    }
}

#[apply(case)]
fn the_page_ranks_by_kernel_time_as_the_text_does() {
    let row = |name: &str, kernel_ms: u64, stream_ms: u64| {
        launching(gpu_row(name, &[stream_ms * MS]), 1, kernel_ms * MS)
    };
    let desk = Desk::new();
    desk.save("r.json", &traced(&[row("f0", 1, 100), row("f1", 20, 20)]));
    let share = ("f0".to_owned(), "share".to_owned());
    assert_eq!(tables_for_people(&desk).map(|cells| cells[&share].clone()), ["4.8%"; 3]);
    let page = without_tags(&desk.stdout("show r.json --format html"));
    assert!(page.contains("Most kernel self time95.2%f1") && !page.contains("83.3%"), "{page}");
}
