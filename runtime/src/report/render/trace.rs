//! The timeline in the Trace Event format, which Perfetto opens.

use serde::Serialize;
use serde_json::{Value, json};

use super::lanes::{Placed, arrange};
use super::{json::to_lines, sheet::Name};
use crate::report::Report;
use crate::report::timeline::{Timeline, Track};

/// Neighbours on a stream may be placed from different anchors, which disagree by a few
/// microseconds. A thread's slices come from one clock, and need none.
const STREAM_SLACK_NS: u64 = 5_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Trace<'a> {
    display_time_unit: &'static str,
    other_data: Value,
    trace_events: Vec<Event<'a>>,
}

#[derive(Default, Serialize)]
struct Event<'a> {
    name: std::borrow::Cow<'a, str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    cat: &'static str,
    ph: &'static str,
    /// In microseconds. An `f64` holds those to the nanosecond for 100 days.
    ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    pid: u32,
    tid: u32,
    #[serde(skip_serializing_if = "Value::is_null")]
    args: Value,
}

pub(super) fn render(report: &Report) -> String {
    let empty = Timeline::default();
    let timeline = report.timeline.as_ref().unwrap_or(&empty);
    let names = Vec::from_iter(report.functions.iter().map(|function| Name::of(function).whole()));
    let mut events = vec![metadata("process_name", 0, json!({ "name": title(report, timeline) }))];
    events.extend(tracks(timeline, &names));
    let mut samples = timeline.memory.clone();
    samples.sort_by_key(|sample| sample.at_ns);
    events.extend(samples.iter().map(|sample| Event {
        name: format!("GPU {} memory", sample.device).into(),
        ph: "C",
        ts: micros(sample.at_ns),
        args: json!({ "bytes": sample.used_bytes }),
        ..Event::default()
    }));
    events.iter_mut().for_each(|event| event.pid = report.process.pid);
    let other_data = json!({
        "dropped_slices": timeline.dropped_slices,
        "dropped_memory_samples": timeline.dropped_samples,
    });
    to_lines(&Trace { display_time_unit: "ns", other_data, trace_events: events })
}

/// It says what was dropped, since that is the one text that a viewer always shows.
fn title(report: &Report, timeline: &Timeline) -> String {
    let mut title = report.process.program.clone();
    if let Some(rank) = report.process.rank {
        title += &format!(", rank {rank}");
    }
    let Timeline { dropped_slices: slices, dropped_samples: samples, .. } = *timeline;
    if slices > 0 || samples > 0 {
        title += &format!(" (dropped {slices} slices and {samples} memory samples)");
    }
    title
}

fn tracks<'a>(timeline: &Timeline, names: &'a [String]) -> Vec<Event<'a>> {
    let mut by_track: Vec<Vec<Placed>> = vec![Vec::new(); timeline.tracks.len()];
    for slice in timeline.slices.iter().filter(|slice| slice.function < names.len()) {
        let (function, start_ns) = (slice.function, slice.start_ns);
        let end_ns = start_ns.saturating_add(slice.duration_ns);
        if let Some(slices) = by_track.get_mut(slice.track) {
            slices.push(Placed { function, lane: 0, start_ns, end_ns });
        }
    }
    let mut events: Vec<Event> = Vec::new();
    let mut first_tid: u32 = 1;
    for (track, mut slices) in timeline.tracks.iter().zip(by_track) {
        let (title, cat, slack_ns) = match track {
            Track::Thread { name } => (name.clone(), "host", 0),
            Track::Stream { device, name } => {
                (format!("GPU {device} {name}"), "gpu", STREAM_SLACK_NS)
            }
        };
        arrange(&mut slices, slack_ns);
        let lanes = slices.iter().map(|slice| slice.lane as u32 + 1).max().unwrap_or(0);
        for lane in 0..lanes {
            let name = if lane == 0 { title.clone() } else { format!("{title} ({})", lane + 1) };
            events.push(metadata("thread_name", first_tid + lane, json!({ "name": name })));
        }
        events.extend(slices.iter().map(|slice| Event {
            name: names[slice.function].as_str().into(),
            cat,
            ph: "X",
            ts: micros(slice.start_ns),
            dur: Some(micros(slice.end_ns - slice.start_ns)),
            tid: first_tid + slice.lane as u32,
            ..Event::default()
        }));
        first_tid += lanes;
    }
    events
}

fn metadata(name: &'static str, tid: u32, args: Value) -> Event<'static> {
    Event { name: name.into(), ph: "M", tid, args, ..Event::default() }
}

fn micros(ns: u64) -> f64 {
    ns as f64 / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Function;
    use crate::report::timeline::{MemorySample, Slice};

    #[test]
    fn slices_keep_their_nanoseconds_an_hour_in_and_drops_are_told() {
        const HOUR_NS: u64 = 3_600_000_000_000;
        let slice =
            |track| Slice { function: 0, track, start_ns: HOUR_NS + 1_234, duration_ns: 5_678 };
        let timeline = Timeline {
            tracks: vec![
                Track::Thread { name: "main".into() },
                Track::Stream { device: 1, name: "stream 1".into() },
            ],
            slices: vec![slice(1), slice(0)],
            memory: vec![MemorySample { device: 1, at_ns: 2_000, used_bytes: 64 }],
            dropped_slices: 7,
            dropped_samples: 0,
        };
        let step = Function { name: "step".into(), label: Some("a".into()), ..Function::default() };
        let report =
            Report { functions: vec![step], timeline: Some(timeline), ..Report::default() };

        let trace: Value = serde_json::from_str(&render(&report)).unwrap();
        let of = |phase: &str, fields: &[&str]| -> Value {
            let events = trace["traceEvents"].as_array().unwrap().iter();
            let pick = |event: &Value| Value::from_iter(fields.iter().map(|&it| event[it].clone()));
            events.filter(|event| event["ph"] == phase).map(pick).collect()
        };
        assert_eq!(
            of("X", &["name", "tid", "ts", "dur"]),
            json!([
                ["step [a]", 1, 3_600_000_001.234, 5.678],
                ["step [a]", 2, 3_600_000_001.234, 5.678]
            ])
        );
        assert_eq!(
            of("C", &["name", "ts", "args"]),
            json!([["GPU 1 memory", 2.0, { "bytes": 64 }]])
        );
        let titles = of("M", &["tid", "args"]);
        assert_eq!(titles[2], json!([2, { "name": "GPU 1 stream 1" }]));
        assert!(titles[0].to_string().contains("dropped 7 slices"));
        assert_eq!(trace["otherData"]["dropped_slices"], 7);
    }
}
