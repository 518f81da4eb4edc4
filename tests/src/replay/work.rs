//! The work that each range launched: the truth that a replay's report is compared with.

use std::{collections::BTreeMap, fs, ops::Index, path::Path};

use serde::Deserialize;

use super::trace::{Action, Kind, Operation, Step, Trace};

/// Sums by name: `kernels` and `kernel_ns`; `h2d_count`, `h2d_bytes` and `h2d_ns`, and likewise
/// `d2h_`, `d2d_` and `memset_`; `syncs` and `sync_ns`. Indexing gives 0 for an absent one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Work(pub BTreeMap<String, u64>);

/// The work launched in all calls of one range, on its own thread.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct RangeWork {
    pub calls: u64,
    /// With the ranges inside. A range that is nested in itself counts its work once.
    pub inclusive: Work,
    #[serde(rename = "self")]
    pub own: Work,
}

/// All the work of a trace, in the layout of a `NAME.expected.json` file.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Launched {
    pub total: Work,
    pub outside_ranges: Work,
    /// What ran during the trace but was launched before it. It is not in `total`.
    pub launched_earlier: Work,
    pub ranges: BTreeMap<String, RangeWork>,
}

impl Work {
    /// The summed lengths of its kernels, copies and memsets.
    pub fn device_ns(&self) -> u64 {
        ["kernel_ns", "h2d_ns", "d2h_ns", "d2d_ns", "memset_ns"].iter().map(|name| self[name]).sum()
    }

    fn add(&mut self, name: impl Into<String>, amount: u64) {
        *self.0.entry(name.into()).or_default() += amount;
    }

    fn add_operation(&mut self, operation: &Operation) {
        let kind = operation.kind.name();
        self.add(format!("{kind}_ns"), operation.length_ns);
        if operation.kind == Kind::Kernel {
            self.add("kernels", 1);
        } else {
            self.add(format!("{kind}_count"), 1);
            self.add(format!("{kind}_bytes"), operation.bytes as u64);
        }
    }

    fn add_call(&mut self, call: &Step) {
        call.operations().iter().for_each(|operation| self.add_operation(operation));
        if matches!(call.action, Action::WaitForStream | Action::WaitForDevice) {
            self.add("syncs", 1);
            self.add("sync_ns", call.end_ns - call.begin_ns);
        }
    }
}

impl Index<&str> for Work {
    type Output = u64;

    fn index(&self, name: &str) -> &u64 {
        self.0.get(name).unwrap_or(&0)
    }
}

impl Launched {
    /// Reads the `NAME.expected.json` beside the trace `NAME.csv`.
    pub fn expected_for(trace: &Path) -> Self {
        let path = trace.with_extension("expected.json");
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{path:?}: {error}"))
    }

    fn add_steps<'a>(&mut self, steps: &'a [Step], open: &mut Vec<&'a str>) {
        for step in steps {
            if let Action::Range { name, steps } = &step.action {
                self.range(name).calls += 1;
                open.push(name);
                self.add_steps(steps, open);
                open.pop();
                continue;
            }
            self.total.add_call(step);
            match open.last() {
                Some(innermost) => self.range(innermost).own.add_call(step),
                None => self.outside_ranges.add_call(step),
            }
            for (depth, name) in open.iter().enumerate() {
                if !open[..depth].contains(name) {
                    self.range(name).inclusive.add_call(step);
                }
            }
        }
    }

    fn range(&mut self, name: &str) -> &mut RangeWork {
        self.ranges.entry(name.to_owned()).or_default()
    }
}

impl Trace {
    /// Adds up what each range launched, at the recorded lengths.
    pub fn launched(&self) -> Launched {
        let mut launched = Launched::default();
        for operation in &self.backlog {
            launched.launched_earlier.add_operation(operation);
        }
        for steps in &self.threads {
            launched.add_steps(steps, &mut Vec::new());
        }
        launched
    }
}
