//! Reports with chosen figures, built from `docs/reference/format.md` rather than by the code under test.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub fn percentile(sorted: &[u64], percent: usize) -> u64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

pub fn times(durations: &[u64]) -> Value {
    let mut sorted = durations.to_vec();
    sorted.sort_unstable();
    let mut histogram: BTreeMap<u64, u64> = BTreeMap::new();
    for &ns in &sorted {
        let shift = u64::from(ns.max(64).ilog2() - 6);
        *histogram.entry(64 * shift + (ns >> shift)).or_default() += 1;
    }
    let (count, total) = (sorted.len() as u64, sorted.iter().sum::<u64>());
    json!({
        "count": count, "total_ns": total, "self_ns": total, "mean_ns": total / count,
        "min_ns": sorted[0], "max_ns": percentile(&sorted, 100), "p50_ns": percentile(&sorted, 50),
        "p95_ns": percentile(&sorted, 95), "p99_ns": percentile(&sorted, 99),
        "sum_ns": total, "histogram": Vec::from_iter(histogram),
    })
}

/// A row whose calls took these GPU times, and 1 µs each on the host.
pub fn gpu_row(name: &str, durations: &[u64]) -> Value {
    json!({
        "name": name, "label": null, "file": "src/main.rs", "line": 1, "device": 0,
        "stream": "argument", "calls": durations.len(), "untimed": {},
        "gpu": times(durations), "host": times(&vec![US; durations.len()]), "memory": null,
    })
}

pub fn host_row(name: &str, durations: &[u64]) -> Value {
    gpu_row(name, durations).with(json!({
        "device": null, "stream": null, "untimed": { "no_device": durations.len() },
        "gpu": null, "host": times(durations),
    }))
}

pub fn memory(source: &str, peak_bytes: u64, growth_bytes: u64) -> Value {
    json!({ "memory": {
        "source": source, "count": 1, "peak_bytes": peak_bytes, "growth_bytes": growth_bytes,
        "retained_bytes": -1,
    } })
}

/// A report in which no row calls another.
pub fn report(rows: &[Value]) -> Value {
    nested(&Vec::from_iter(rows.iter().map(|row| (None, row.clone()))))
}

/// A report of rows, each with the index of the one that calls it.
pub fn nested(rows: &[(Option<usize>, Value)]) -> Value {
    let node = |(index, (parent, row)): (usize, &(Option<usize>, Value))| {
        let count = |value: &Value| value.as_u64().unwrap_or(0);
        let left_out = |times: &Value| -> Value {
            let fields = ["startup_ns", "overhead_ns", "self_startup_ns", "self_overhead_ns"];
            fields.into_iter().map(|field| (field, count(&times[field]))).collect()
        };
        json!({
            "function": index, "parent": parent, "calls": row["calls"],
            "sampled_out": count(&row["untimed"]["sampled_out"]),
            "gpu_count": count(&row["gpu"]["count"]), "host_count": count(&row["host"]["count"]),
            "gpu_total_ns": row["gpu"]["total_ns"], "gpu_self_ns": row["gpu"]["self_ns"],
            "host_total_ns": row["host"]["total_ns"], "host_self_ns": row["host"]["self_ns"],
            "peak_bytes": row["memory"]["peak_bytes"],
            "gpu_left_out": left_out(&row["gpu"]), "host_left_out": left_out(&row["host"]),
            "gpu_estimated": row["gpu"]["estimated"], "host_estimated": row["host"]["estimated"],
        })
    };
    json!({
        "format": "gpu-timed", "version": 1,
        "process": { "pid": 7, "rank": null, "program": "app", "wall_ns": 2_000 * MS },
        "machine": { "host": "node", "driver": null, "devices": [], "cuda_visible_devices": null },
        "functions": Vec::from_iter(rows.iter().map(|(_, row)| row)),
        "tree": Vec::from_iter(rows.iter().enumerate().map(node)),
        "notes": [],
    })
}

pub trait Edit {
    /// This value with `changes` laid over it, object by object.
    fn with(self, changes: Value) -> Value;
    fn on_rank(self, rank: usize) -> Value;
    /// The report as a program prints it at exit.
    fn text(&self) -> String;
    fn parsed(&self) -> gpu_timed::Report;
}

impl Edit for Value {
    fn with(mut self, changes: Value) -> Value {
        match changes {
            Value::Object(fields) if self.is_object() => {
                fields.into_iter().for_each(|(key, new)| self[&key] = self[&key].take().with(new));
                self
            }
            other => other,
        }
    }

    fn on_rank(self, rank: usize) -> Value {
        self.with(json!({ "process": { "rank": rank, "pid": 100 + rank } }))
    }

    fn text(&self) -> String {
        self.parsed().to_string()
    }

    fn parsed(&self) -> gpu_timed::Report {
        serde_json::from_value(self.clone()).unwrap()
    }
}

/// A row under a budget: each of `timed` stands for `weight` calls, and the total is good to `error`.
pub fn estimated_row(name: &str, timed: &[(u64, usize)], error: f64) -> Value {
    let all = Vec::from_iter(timed.iter().flat_map(|&(ns, weight)| vec![ns; weight]));
    let mut estimated = times(&all);
    estimated["error_ns"] = json!((all.iter().sum::<u64>() as f64 * error) as u64);
    gpu_row(name, &Vec::from_iter(timed.iter().map(|it| it.0))).with(json!({
        "calls": all.len(), "untimed": { "sampled_out": all.len() - timed.len() },
        "gpu": { "estimated": estimated },
    }))
}

/// The row in the kernels mode, with these kernels of its own, back to back.
pub fn launching(row: Value, kernels: u64, kernel_ns: u64) -> Value {
    let work = json!({ "kernels": kernels, "kernel_ns": kernel_ns });
    row.with(json!({ "launched": work, "self_launched": work, "busy_ns": kernel_ns }))
}

pub fn traced(rows: &[Value]) -> Value {
    report(rows).with(json!({ "kernels": [] }))
}

/// A report that an H100 gave.
pub fn h100(name: &str) -> Value {
    let path = format!("{}/fixtures/h100/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

/// A device's account by cause, in ms. The host was in the first rows for `during`, and else in none.
pub fn account([compute, talk, waiting, queued, unused]: [u64; 5], during: &[u64]) -> Value {
    let entry = |(function, ms): (usize, &u64)| json!({ "function": function, "ns": ms * MS });
    json!({
        "device": 0, "window_ns": (compute + talk + waiting + queued) * MS, "compute_ns": compute * MS,
        "communication_ns": talk * MS, "exposed_communication_ns": talk * MS,
        "idle_ns": (waiting + queued) * MS, "unused_ns": unused * MS,
        "queued_ns": queued * MS, "queued_gaps": queued * 500,
        "idle_outside_ns": (waiting + unused - during.iter().sum::<u64>()) * MS,
        "idle_during": Value::from_iter(during.iter().enumerate().filter(|it| *it.1 > 0).map(entry)),
    })
}
