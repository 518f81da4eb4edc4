//! The timeline in the Trace Event format, which Perfetto opens. Events are made as they are written.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer, ser::SerializeSeq};

use super::lanes::{Placed, arrange};
use super::launch_links::HostSlices;
use super::{kernel_name, sheet::Name};
use crate::report::Report;
use crate::report::timeline::{DeviceWork, Timeline, Track};

/// Neighbours on a stream may be placed from different anchors, which disagree by a few
/// microseconds. A thread's slices come from one clock, and need none, nor do kernels.
const STREAM_SLACK_NS: u64 = 5_000;
const LONGEST_KERNEL_NAME: usize = 120;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Trace<'a> {
    display_time_unit: &'static str,
    other_data: Dropped,
    #[serde(serialize_with = "write_events")]
    trace_events: &'a Report,
}

#[derive(Serialize)]
struct Dropped {
    dropped_slices: u64,
    dropped_memory_samples: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Event<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    cat: &'static str,
    ph: &'static str,
    /// In microseconds. An `f64` holds those to the nanosecond for 100 days.
    ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    pid: u32,
    tid: u32,
    /// Pairs the two ends of an arrow.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<usize>,
    /// `"e"` ends an arrow at the enclosing slice, where the default is the next one.
    #[serde(skip_serializing_if = "str::is_empty")]
    bp: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Arguments<'a>>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Arguments<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    span: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
}

pub(super) fn of(report: &Report) -> Trace<'_> {
    let timeline = report.timeline.as_deref();
    let other_data = Dropped {
        dropped_slices: timeline.map_or(0, |timeline| timeline.dropped_slices),
        dropped_memory_samples: timeline.map_or(0, |timeline| timeline.dropped_samples),
    };
    Trace { display_time_unit: "ns", other_data, trace_events: report }
}

fn write_events<S: Serializer>(report: &&Report, serializer: S) -> Result<S::Ok, S::Error> {
    let empty = Timeline::default();
    let timeline = report.timeline.as_deref().unwrap_or(&empty);
    let names = Vec::from_iter(report.functions.iter().map(|function| Name::of(function).whole()));
    let events = serializer.serialize_seq(None)?;
    let mut writer = Writer { events, pid: report.process.pid, next_tid: 1 };
    writer.name("process_name", 0, &title(report, timeline))?;
    let host_slices = writer.spans(timeline, &names)?;
    writer.device_work(&timeline.work, &names, &host_slices)?;
    writer.memory(timeline)?;
    writer.events.end()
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

struct Writer<S> {
    events: S,
    pid: u32,
    next_tid: u32,
}

impl<S: SerializeSeq> Writer<S> {
    fn write(&mut self, event: Event) -> Result<(), S::Error> {
        self.events.serialize_element(&Event { pid: self.pid, ..event })
    }

    fn name(&mut self, of: &'static str, tid: u32, name: &str) -> Result<(), S::Error> {
        let args = Some(Arguments { name: Some(name), ..Arguments::default() });
        self.write(Event { name: of, ph: "M", tid, args, ..Event::default() })
    }

    /// Sorts a track's slices into lanes, names each lane, and returns the first one's `tid`.
    fn open_track(
        &mut self,
        title: &str,
        slices: &mut [Placed],
        slack_ns: u64,
    ) -> Result<u32, S::Error> {
        arrange(slices, slack_ns);
        let first_tid = self.next_tid;
        let lanes = slices.iter().map(|slice| slice.lane as u32 + 1).max().unwrap_or(0);
        for lane in 0..lanes {
            let name = if lane == 0 { title.to_owned() } else { format!("{title} ({})", lane + 1) };
            self.name("thread_name", first_tid + lane, &name)?;
        }
        self.next_tid += lanes;
        Ok(first_tid)
    }

    fn spans(&mut self, timeline: &Timeline, names: &[String]) -> Result<HostSlices, S::Error> {
        let mut by_track: Vec<Vec<Placed>> = vec![Vec::new(); timeline.tracks.len()];
        for slice in timeline.slices.iter().filter(|slice| slice.function < names.len()) {
            if let Some(slices) = by_track.get_mut(slice.track) {
                slices.push(placed(slice.function, slice.start_ns, slice.duration_ns));
            }
        }
        let mut host_slices = HostSlices::default();
        for (track, mut slices) in timeline.tracks.iter().zip(by_track) {
            let (title, cat, slack_ns) = match track {
                Track::Thread { name, .. } => (name.clone(), "host", 0),
                Track::Stream { device, name } => {
                    (format!("GPU {device} {name}"), "gpu", STREAM_SLACK_NS)
                }
            };
            let first_tid = self.open_track(&title, &mut slices, slack_ns)?;
            for slice in &slices {
                self.write(Event { name: &names[slice.item], cat, ..complete(slice, first_tid) })?;
            }
            if let Track::Thread { id, .. } = track
                && !timeline.work.is_empty()
            {
                host_slices.add(*id, first_tid, &slices);
            }
        }
        host_slices.sort();
        Ok(host_slices)
    }

    fn device_work(
        &mut self,
        work: &[DeviceWork],
        names: &[String],
        host: &HostSlices,
    ) -> Result<(), S::Error> {
        let mut by_stream: BTreeMap<(u32, u32), Vec<Placed>> = BTreeMap::new();
        for (index, it) in work.iter().enumerate() {
            let slice = placed(index, it.start_ns, it.duration_ns);
            by_stream.entry((it.device, it.stream)).or_default().push(slice);
        }
        let short_names =
            kernel_name::shorten(work.iter().map(|it| &*it.name), LONGEST_KERNEL_NAME);
        for ((device, stream), mut slices) in by_stream {
            let title = format!("GPU {device} kernels, stream {stream}");
            let first_tid = self.open_track(&title, &mut slices, 0)?;
            for slice in &slices {
                let DeviceWork { ref name, bytes, function, launch, .. } = work[slice.item];
                let span = function.and_then(|row| names.get(row)).map(String::as_str);
                let event = Event {
                    name: &short_names[&**name],
                    cat: if bytes.is_some() { "copy" } else { "kernel" },
                    args: Some(Arguments { name: None, span, bytes }),
                    ..complete(slice, first_tid)
                };
                self.write(event)?;
                if let Some((tid, at_ns)) = launch.and_then(|launch| host.around(launch)) {
                    let arrow = Event {
                        name: "launch",
                        cat: "launch",
                        id: Some(slice.item),
                        ..Event::default()
                    };
                    self.write(Event { ph: "s", ts: micros(at_ns), tid, ..arrow })?;
                    self.write(Event { ph: "f", bp: "e", ts: event.ts, tid: event.tid, ..arrow })?;
                }
            }
        }
        Ok(())
    }

    fn memory(&mut self, timeline: &Timeline) -> Result<(), S::Error> {
        let mut samples = Vec::from_iter(&timeline.memory);
        samples.sort_by_key(|sample| sample.at_ns);
        samples.iter().try_for_each(|sample| {
            self.write(Event {
                name: &format!("GPU {} memory", sample.device),
                ph: "C",
                ts: micros(sample.at_ns),
                args: Some(Arguments { bytes: Some(sample.used_bytes), ..Arguments::default() }),
                ..Event::default()
            })
        })
    }
}

fn placed(item: usize, start_ns: u64, duration_ns: u64) -> Placed {
    Placed { item, lane: 0, start_ns, end_ns: start_ns.saturating_add(duration_ns) }
}

fn complete(slice: &Placed, first_tid: u32) -> Event<'static> {
    Event {
        ph: "X",
        ts: micros(slice.start_ns),
        dur: Some(micros(slice.end_ns - slice.start_ns)),
        tid: first_tid + slice.lane as u32,
        ..Event::default()
    }
}

fn micros(ns: u64) -> f64 {
    ns as f64 / 1e3
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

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
                Track::Thread { id: 1, name: "main".into() },
                Track::Stream { device: 1, name: "stream 1".into() },
            ],
            slices: vec![slice(1), slice(0)],
            memory: vec![MemorySample { device: 1, at_ns: 2_000, used_bytes: 64 }],
            dropped_slices: 7,
            ..Timeline::default()
        };
        let step = Function { name: "step".into(), label: Some("a".into()), ..Function::default() };
        let report =
            Report { functions: vec![step], timeline: Some(timeline.into()), ..Report::default() };

        let trace: Value = serde_json::to_value(of(&report)).unwrap();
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
