//! The report's notes: what a reader must know to trust the figures, and what to do about it.

use std::time::Duration;

use crate::{
    driver::{self, Negative},
    os::copies,
    registry::{MAX_LABELS, OTHER_LABEL},
    report::{Function, Note, Report, StreamChoice, Untimed},
    source::{
        contexts,
        events::MAX_PAIRS,
        incidents::{GUESSED_ROOT, Incidents, UNKNOWN_STREAM_TYPE},
        memory::PoolFacts,
    },
    stats::{MAX_DEPTH, MAX_SHOWN},
};

const NAME_THE_STREAM: &str = "Name it with `stream = …`, pass it as an argument, or call \
                               `gpu_timed::set_default_stream`.";

pub(super) struct Circumstances {
    pub incidents: Incidents,
    pub pools: Vec<(u32, PoolFacts)>,
    pub open_calls: u64,
    pub off_tree_calls: u64,
    pub has_kernels: bool,
    pub is_all_traced: bool,
    /// How long the report has waited for the GPU.
    pub waited: Duration,
}

pub(super) fn write(rows: &[Function], circumstances: &Circumstances) -> Vec<Note> {
    let mut notes = Notes { rows, written: Vec::new() };
    notes.on_missing_times(circumstances);
    // Kernels count whatever the stream, so in that mode these need no cure.
    if !circumstances.is_all_traced {
        notes.on_unusable_streams();
    }
    notes.on_streams(circumstances);
    notes.on_memory(circumstances);
    notes.on_limits(circumstances);
    notes.on_copies();
    notes.written
}

/// Notes work that another thread may have launched outside spans.
pub(super) fn on_threads(report: &Report) -> Vec<Note> {
    let mut notes = Notes { rows: &report.functions, written: Vec::new() };
    let outside_ns = report.outside_spans.map_or(0, |work| work.kernel_ns);
    let is_guessed = |name: &String| {
        notes.rows.iter().any(|row| row.name == *name && row.stream == Some(StreamChoice::Guessed))
    };
    let cause = if outside_ns > report.all_launched().kernel_ns / 2 {
        let adapters = "burn and cubecl need their adapter";
        Some(format!("Most kernel time was launched outside spans ({adapters})"))
    } else {
        let name = GUESSED_ROOT.get().map(|site| site.name()).filter(is_guessed);
        name.map(|name| format!("{name} ran outside every span on another thread"))
    };
    if let Some(cause) = cause {
        let text = format!(
            "{cause}. If a function hands that work to a thread, write \
             `let parent = gpu_timed::Parent::current();` in it, and `parent.scope(|| …)` around the work."
        );
        notes.add("other_threads", text);
    }
    notes.written
}

/// For a `measure` that saw nothing.
pub(super) fn on_empty(report: &Report) -> Option<Note> {
    let text = "No annotated call was made inside `measure`. A future runs only when it is polled, so \
                block on it inside the closure. Work on another thread needs a `gpu_timed::Parent`.";
    let is_empty = report.all_launched().is_empty() && !report.functions.iter().any(Function::ran);
    is_empty.then(|| Note { kind: "no_calls".to_owned(), text: text.to_owned() })
}

struct Notes<'a> {
    rows: &'a [Function],
    written: Vec<Note>,
}

impl Notes<'_> {
    fn add(&mut self, kind: &str, text: impl Into<String>) {
        self.written.push(Note { kind: kind.to_owned(), text: text.into() });
    }

    fn count(&self, reason: Untimed) -> u64 {
        self.rows.iter().map(|row| row.untimed_for(reason)).sum()
    }

    /// Adds "No GPU time for 3 calls: `why`", if there were any.
    fn explain(&mut self, reason: Untimed, why: &str) {
        let count = self.count(reason);
        if count > 0 {
            self.add(reason.key(), format!("No GPU time for {}: {why}", calls(count)));
        }
    }

    fn on_missing_times(&mut self, circumstances: &Circumstances) {
        let without_device = self.count(Untimed::NoDevice);
        match driver::present() {
            _ if without_device == 0 || circumstances.is_all_traced => {}
            Err(missing) => self.add("no_driver", format!("Host times only: {missing}.")),
            Ok(()) if contexts::ever_tracked() == 0 => {
                let text = "Host times only: the thread had no CUDA context when these calls began, and no argument \
                            was on a GPU. If a function starts CUDA itself, as `main` does, annotate the functions that \
                            it calls afterwards.";
                self.add("no_context", text);
            }
            Ok(()) => {
                let why =
                    "the thread had no CUDA context at entry, or the arguments were not on a GPU";
                let text = format!("Host time only for {}: {why}.", calls(without_device));
                self.add("no_context", text);
            }
        }

        if let Some(error) = circumstances.incidents.first_error {
            let later = match circumstances.incidents.errors - 1 {
                0 => String::new(),
                later => format!(", and {later} more of the driver's calls failed after it"),
            };
            let lost = match self.count(Untimed::Error) {
                0 => "No time was lost, but memory figures may be missing.".to_owned(),
                lost => format!("No GPU time for {}.", calls(lost)),
            };
            self.add("driver_error", format!("{error}{later}. {lost}"));
        }

        let devices = circumstances.incidents.negative_times_on.iter().map(u32::to_string);
        let devices = devices.collect::<Vec<String>>().join(" and ");
        let why = format!("{Negative}. The other times of device {devices} are suspect too.");
        self.explain(Untimed::NegativeTime, &why);

        self.explain(Untimed::Switched, "tracing stopped midway.");
        self.explain(
            Untimed::Unrecorded,
            "CUPTI gave no record of the work that their time depends on.",
        );

        let unread = self.count(Untimed::Unfinished).saturating_sub(circumstances.open_calls);
        let mut causes: Vec<String> = Vec::new();
        if circumstances.open_calls > 0 {
            causes.push(format!("{} had not returned", calls(circumstances.open_calls)));
        }
        if unread > 0 {
            let when = match circumstances.waited.as_secs() {
                0 => "yet".to_owned(),
                seconds => format!("after {seconds} s"),
            };
            let what = if circumstances.has_kernels {
                "the records had not come for"
            } else {
                "the GPU had not finished"
            };
            causes.push(format!("{what} {} {when}", calls(unread)));
        }
        if !causes.is_empty() {
            self.add("unfinished", format!("Unfinished: {}.", causes.join("; ")));
        }
    }

    fn on_unusable_streams(&mut self) {
        let why =
            "the stream was being captured into a graph. Annotate the graph's launch instead.";
        self.explain(Untimed::Captured, why);
        let why =
            "a task on the per-thread stream moved to another thread. Give it its own stream.";
        self.explain(Untimed::Migrated, why);
        let why = "no stream was named, and there was no one stream to guess.";
        self.explain(Untimed::NoStream, &format!("{why} {NAME_THE_STREAM}"));
        let why = "no stream was named, and the current context is not a primary one.";
        self.explain(Untimed::Unsupported, &format!("{why} {NAME_THE_STREAM}"));
    }

    fn on_streams(&mut self, Circumstances { incidents, has_kernels, .. }: &Circumstances) {
        let unseen =
            if *has_kernels { "in the kernel time, but not the stream time" } else { "not seen" };
        let is_guess =
            |row: &&Function| row.stream == Some(StreamChoice::Guessed) && row.gpu.is_some();
        if let Some(rows) = names(self.rows.iter().filter(is_guess)) {
            let text = format!(
                "The stream was guessed for {rows}: work on any other stream is {unseen}. {NAME_THE_STREAM}"
            );
            self.add("guessed_stream", text);
        }
        let mut with_two = self.rows.iter().filter(|row| row.other_stream.is_some());
        if let (Some(rows), Some(Function { other_stream: Some(name), .. })) =
            (names(with_two.clone()), with_two.next())
        {
            let text = format!(
                "Two arguments name different streams in {rows}. The first was timed, so work on that \
                 of `{name}` is not seen. Choose with `stream = …`, or put a span around each stream's work."
            );
            self.add("two_streams", text);
        }
        if let Some(name) = UNKNOWN_STREAM_TYPE.get() {
            let text = format!(
                "`stream_of!` does not know `{name}`, and gave no stream. Use `gpu_timed::Stream::from_raw`."
            );
            self.add("unknown_stream", text);
        }
        if let Some(site) = incidents.buffer_disagreed_at {
            let text = format!(
                "{} was timed on the stream that allocated its buffer, which is not the stream of \
                 the enclosing span. If its work goes elsewhere, add `stream = …`.",
                site.name()
            );
            self.add("buffer_stream", text);
        }
    }

    fn on_memory(&mut self, circumstances: &Circumstances) {
        for &(device, facts) in &circumstances.pools {
            if facts.exists == Some(false) && self.rows.iter().any(|row| row.device == Some(device))
            {
                let text = format!(
                    "No memory figures for device {device}: it has no memory pools. Set \
                     GPU_TIMED_MEMORY=device to sample the whole device."
                );
                self.add("no_pool", text);
            }
        }
        if circumstances.incidents.pool_changed {
            let text = "The program changed a device's memory pool. Calls open at the time have no \
                        memory figures, and a few calls after it may show the old pool's.";
            self.add("pool_changed", text);
        }
        if circumstances.incidents.source_panicked {
            let text = "The MemorySource panicked, so later calls have no memory figures.";
            self.add("memory_source", text);
        }
    }

    fn on_copies(&mut self) {
        let Some(own) = copies::own().filter(|own| own.count() > 1) else { return };
        let text = format!(
            "This process has loaded {} copies of gpu-timed. These are only the calls of copy {}, in \
             {}. `gpu-timed run` and `show` join the copies' reports.",
            own.count(),
            own.number,
            own.library.as_deref().unwrap_or("the executable"),
        );
        self.add("copies", text);
    }

    fn on_limits(&mut self, circumstances: &Circumstances) {
        let why = format!(
            "too many were open or waiting for the GPU. Events serve {MAX_PAIRS} in a context, and fewer while the driver makes no more."
        );
        self.explain(Untimed::Overflow, &why);
        let is_shared = |row: &&Function| row.label.as_deref() == Some(OTHER_LABEL);
        if let Some(rows) = names(self.rows.iter().filter(is_shared)) {
            let text = format!(
                "Past {MAX_LABELS} labels, the calls of {rows} share the row {OTHER_LABEL}."
            );
            self.add("labels", text);
        }
        if circumstances.off_tree_calls > 0 {
            let text = format!(
                "The call tree holds {MAX_SHOWN} paths, {MAX_DEPTH} deep. It leaves out {} that the \
                 table counts.",
                calls(circumstances.off_tree_calls)
            );
            self.add("tree_cut", text);
        }
    }
}

fn calls(count: u64) -> String {
    format!("{count} call{}", if count == 1 { "" } else { "s" })
}

/// The first row's name, and how many rows follow it.
fn names<'a>(mut rows: impl Iterator<Item = &'a Function>) -> Option<String> {
    let first = &rows.next()?.name;
    Some(match rows.count() {
        0 => first.clone(),
        more => format!("{first} and {more} more"),
    })
}
