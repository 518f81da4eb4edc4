//! A trace as a tree: each thread's ranges, the calls inside them, and the work of each call.

use std::{collections::BTreeMap, path::Path};

use super::rows::{self, Row, RowType};

/// What a program did on each thread and on the GPU. Times are in ns from the trace's start.
#[derive(Debug)]
pub struct Trace {
    pub(super) threads: Vec<Vec<Step>>,
    /// Work that was launched before the trace began.
    pub(super) backlog: Vec<Operation>,
}

/// A range or a driver call on one thread.
#[derive(Debug)]
pub(super) struct Step {
    pub begin_ns: u64,
    pub end_ns: u64,
    pub action: Action,
}

#[derive(Debug)]
pub(super) enum Action {
    Range {
        name: String,
        steps: Vec<Step>,
    },
    /// A launch, copy or memset. A memset of no bytes has no operation.
    Queue(Vec<Operation>),
    LaunchGraph(Vec<Operation>),
    WaitForStream,
    WaitForDevice,
}

/// A kernel, copy or memset, as the GPU ran it.
#[derive(Debug)]
pub(super) struct Operation {
    pub kind: Kind,
    pub name: String,
    pub stream: u64,
    pub length_ns: u64,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Kernel,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    Memset,
}

impl Kind {
    const ALL: [Self; 5] =
        [Self::Kernel, Self::HostToDevice, Self::DeviceToHost, Self::DeviceToDevice, Self::Memset];

    /// Its spelling in a trace.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::HostToDevice => "h2d",
            Self::DeviceToHost => "d2h",
            Self::DeviceToDevice => "d2d",
            Self::Memset => "memset",
        }
    }
}

impl Trace {
    /// The error names the file, the line and the problem.
    pub fn read(path: &Path) -> Result<Self, String> {
        let trace = rows::read(path).and_then(|rows| Self::from_rows(&rows));
        trace.map_err(|problem| format!("{}: {problem}", path.display()))
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    /// Every step of every thread, each range before what it holds.
    pub(super) fn steps(&self) -> Vec<&Step> {
        self.threads.iter().flatten().flat_map(Step::with_descendants).collect()
    }

    fn from_rows(rows: &[Row]) -> Result<Self, String> {
        let mut backlog = Vec::new();
        let mut by_correlation: BTreeMap<u64, Vec<Operation>> = BTreeMap::new();
        for row in rows.iter().filter(|row| row.row_type == RowType::Gpu) {
            let list =
                row.correlation.map_or(&mut backlog, |id| by_correlation.entry(id).or_default());
            list.push(Operation::from_row(row)?);
        }
        let mut threads: BTreeMap<u64, Vec<Step>> = BTreeMap::new();
        for row in rows.iter().filter(|row| row.row_type != RowType::Gpu) {
            let action = Action::from_row(row, &mut by_correlation)?;
            let roots = threads.entry(row.required("thread", row.thread)?).or_default();
            let step = Step { begin_ns: row.begin_ns, end_ns: row.end_ns, action };
            siblings_of(row, roots)?.push(step);
        }
        if let Some(id) = by_correlation.keys().next() {
            return Err(format!(
                "no launch, copy or memset has the correlation {id} of a `gpu` row"
            ));
        }
        if threads.is_empty() {
            return Err("it has no `range` or `api` row".to_owned());
        }
        Ok(Self { threads: threads.into_values().collect(), backlog })
    }
}

/// The list that a row goes on the end of: that of the thread's last range with one less depth.
fn siblings_of<'a>(row: &Row, roots: &'a mut Vec<Step>) -> Result<&'a mut Vec<Step>, String> {
    let mut siblings = roots;
    for _ in 0..row.required("depth", row.depth)? {
        siblings = match siblings.last_mut() {
            Some(Step { begin_ns, end_ns, action: Action::Range { steps, .. } })
                if *begin_ns <= row.begin_ns && row.end_ns <= *end_ns =>
            {
                steps
            }
            _ => return Err(row.error("no range with one less `depth` is open around this row")),
        };
    }
    if siblings.last().is_some_and(|previous| row.begin_ns < previous.begin_ns) {
        return Err(row.error("a thread's rows must be in order of `begin_ns`"));
    }
    Ok(siblings)
}

impl Step {
    pub fn with_descendants(&self) -> Vec<&Self> {
        let mut all = vec![self];
        if let Action::Range { steps, .. } = &self.action {
            all.extend(steps.iter().flat_map(Self::with_descendants));
        }
        all
    }

    /// What this step itself puts on the GPU.
    pub fn operations(&self) -> &[Operation] {
        match &self.action {
            Action::Queue(operations) | Action::LaunchGraph(operations) => operations,
            _ => &[],
        }
    }
}

impl Action {
    fn from_row(row: &Row, unclaimed: &mut BTreeMap<u64, Vec<Operation>>) -> Result<Self, String> {
        let mut operations = || -> Result<Vec<Operation>, String> {
            let correlation = row.required("correlation", row.correlation)?;
            Ok(unclaimed.remove(&correlation).unwrap_or_default())
        };
        Ok(match (row.row_type, row.kind.as_str()) {
            (RowType::Range, _) if row.name.is_empty() => return Err(row.error("`name` is empty")),
            (RowType::Range, _) => Self::Range { name: row.name.clone(), steps: Vec::new() },
            (_, "launch" | "copy" | "memset") => Self::Queue(operations()?),
            (_, "graph") => Self::LaunchGraph(operations()?),
            (_, "sync") if row.name.contains("Device") || row.name.contains("Ctx") => {
                Self::WaitForDevice
            }
            (_, "sync") => Self::WaitForStream,
            (_, other) => return Err(row.error(format_args!("`{other}` is no kind of `api` row"))),
        })
    }
}

impl Operation {
    fn from_row(row: &Row) -> Result<Self, String> {
        let kind = Kind::ALL.into_iter().find(|kind| kind.name() == row.kind);
        let kind =
            kind.ok_or_else(|| row.error(format_args!("`{}` is no kind of `gpu` row", row.kind)))?;
        let is_identifier = !row.name.is_empty()
            && row.name.chars().all(|symbol| symbol.is_ascii_alphanumeric() || symbol == '_');
        if kind == Kind::Kernel && !is_identifier {
            return Err(row.error("a kernel's `name` is made of letters, digits and `_`"));
        }
        Ok(Self {
            kind,
            name: row.name.clone(),
            stream: row.required("stream", row.stream)?,
            length_ns: row.end_ns - row.begin_ns,
            bytes: if kind == Kind::Kernel { 0 } else { row.required("bytes", row.bytes)? },
        })
    }
}
