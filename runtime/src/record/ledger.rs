//! The process's totals for each row and call path, and their form in a report.

use std::sync::{LazyLock, Mutex, MutexGuard};

use rustc_hash::FxHashSet;

use super::{
    clock,
    distribution::Distribution,
    paths::{Path, Paths, RowKey},
    tally::{Fact, Spent},
    watermark::Usage,
};
use crate::{
    registry::{self, Site},
    report::{Function, Memory, StreamChoice, TreeNode, Untimed, Work},
    sync::{lock, lock_or_give_up},
};

static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(Mutex::default);

#[inline]
pub(super) fn open() -> MutexGuard<'static, Ledger> {
    lock(&LEDGER)
}

pub(super) fn open_or_give_up() -> Option<MutexGuard<'static, Ledger>> {
    lock_or_give_up(&LEDGER)
}

#[derive(Default)]
pub(super) struct Ledger {
    paths: Paths,
    rows: Vec<Row>,
    nodes: Vec<TreeNode>,
    pub off_tree_calls: u64,
    pub since_ns: u64,
}

struct Row {
    choice: Option<StreamChoice>,
    untimed: [u64; Untimed::ALL.len()],
    host: Distribution,
    gpu: Option<Distribution>,
    memory: Option<Memory>,
    flops: Option<Work>,
    bytes: Option<Work>,
}

/// A call that is still open, or whose events are not yet done.
pub(super) type Unfinished = (Path, Option<StreamChoice>);

/// The ledger as a report has it.
#[derive(Default)]
pub(super) struct Statement {
    pub functions: Vec<Function>,
    pub tree: Vec<TreeNode>,
    /// For each of the ledger's rows, its place in `functions`.
    pub places: Vec<Option<usize>>,
}

impl Ledger {
    /// Makes the row and the node now, so that no later call allocates.
    pub fn descend(&mut self, from: u32, key: RowKey) -> Path {
        let path = self.paths.descend(from, key);
        self.rows.resize_with(self.paths.rows.len(), || Row::new(key));
        self.nodes.resize_with(self.paths.nodes.len(), TreeNode::default);
        path
    }

    #[inline]
    pub fn enter(&mut self, path: Path, fact: &Fact) {
        self.rows[path.row as usize].enter(path, fact);
        match (self.nodes.get_mut(path.node as usize), fact) {
            (Some(node), _) => enter_in_node(node, path, fact),
            (None, Fact::Exit { .. }) => self.off_tree_calls += 1,
            (None, _) => {}
        }
    }

    pub fn clear(&mut self) {
        self.rows = self.paths.rows.iter().map(|&key| Row::new(key)).collect();
        self.nodes.fill(TreeNode::default());
        self.off_tree_calls = 0;
        self.since_ns = clock::now();
    }

    pub fn statement(&self, unfinished: &[Unfinished]) -> Statement {
        let rows = self.rows.iter().zip(&self.paths.rows);
        let mut rows: Vec<Function> = rows.map(|(row, &key)| row.function(key)).collect();
        let mut nodes = self.nodes.clone();
        for &(path, choice) in unfinished {
            let row = &mut rows[path.row as usize];
            row.calls += 1;
            row.stream = row.stream.max(choice);
            *row.untimed.entry(Untimed::Unfinished.key().to_owned()).or_default() += 1;
            if let Some(node) = nodes.get_mut(path.node as usize) {
                node.calls += 1;
            }
        }

        // After a reset, a node without calls is kept only on the way to one that has some.
        let mut keep_row: Vec<bool> = rows.iter().map(|row| row.calls > 0).collect();
        let mut keep_node: Vec<bool> = nodes.iter().map(|node| node.calls > 0).collect();
        for (index, key) in self.paths.nodes.iter().enumerate().rev() {
            if keep_node[index] {
                keep_row[key.row as usize] = true;
                if let Some(parent) = keep_node.get_mut(key.parent as usize) {
                    *parent = true;
                }
            }
        }

        let mut statement = Statement::default();
        let mut shown: FxHashSet<usize> = FxHashSet::default();
        for ((row, key), keep) in rows.into_iter().zip(&self.paths.rows).zip(keep_row) {
            statement.places.push(keep.then_some(statement.functions.len()));
            if keep {
                shown.insert(key.site.id());
                statement.functions.push(row);
            }
        }
        let mut idle: Vec<Function> =
            registry::sites().filter(|site| !shown.contains(&site.id())).map(blank_row).collect();
        idle.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        statement.functions.extend(idle);

        let mut node_places: Vec<usize> = Vec::with_capacity(nodes.len());
        for ((mut node, key), keep) in nodes.into_iter().zip(&self.paths.nodes).zip(keep_node) {
            node_places.push(statement.tree.len());
            if let (true, Some(function)) = (keep, statement.places[key.row as usize]) {
                node.function = function;
                node.parent = node_places.get(key.parent as usize).copied();
                node.gpu_total_ns = node.gpu_total_ns.max(node.gpu_self_ns);
                node.host_total_ns = node.host_total_ns.max(node.host_self_ns);
                statement.tree.push(node);
            }
        }
        statement
    }
}

fn blank_row(site: &'static Site) -> Function {
    Function {
        name: site.name(),
        file: site.file.to_owned(),
        line: site.line,
        ..Function::default()
    }
}

impl Row {
    fn new(key: RowKey) -> Self {
        Self {
            choice: None,
            untimed: [0; Untimed::ALL.len()],
            host: Distribution::new(),
            gpu: key.device.map(|_| Distribution::new()),
            memory: None,
            flops: None,
            bytes: None,
        }
    }

    #[inline]
    fn enter(&mut self, path: Path, fact: &Fact) {
        match *fact {
            Fact::Exit { choice, host, untimed } => {
                self.choice = self.choice.max(choice);
                if let Some(spent) = host {
                    self.host.add(spent, path.repeats_row);
                }
                if let Some(reason) = untimed {
                    self.untimed[reason as usize] += 1;
                }
            }
            Fact::Timed(spent) => {
                self.gpu.get_or_insert_with(Distribution::new).add(spent, path.repeats_row);
            }
            Fact::Lost(reason) => self.untimed[reason as usize] += 1,
            Fact::Did(work, ns) => {
                add_work(&mut self.flops, work.flops, ns);
                add_work(&mut self.bytes, work.bytes, ns);
            }
            Fact::Used(usage) => self.add_usage(usage),
        }
    }

    #[inline]
    fn add_usage(&mut self, usage: Usage) {
        let source = usage.source.name();
        // Figures from two sources do not add up, so the later source starts afresh.
        let memory = match &mut self.memory {
            Some(memory) if memory.source == source => memory,
            other => other.insert(Memory { source: source.to_owned(), ..Memory::default() }),
        };
        memory.count += 1;
        memory.peak_bytes = memory.peak_bytes.max(usage.peak);
        memory.growth_bytes = memory.growth_bytes.max(usage.growth());
        memory.retained_bytes = memory.retained_bytes.saturating_add(usage.retained());
        memory.overlapped |= usage.overlapped;
    }

    fn function(&self, key: RowKey) -> Function {
        let gpu = self.gpu.as_ref().and_then(Distribution::times);
        let untimed = Untimed::ALL.into_iter().zip(self.untimed).filter(|&(_, calls)| calls > 0);
        Function {
            label: key.site.labels.text(key.label).map(str::to_owned),
            device: key.device,
            stream: self.choice,
            calls: gpu.as_ref().map_or(0, |gpu| gpu.count) + self.untimed.iter().sum::<u64>(),
            untimed: untimed.map(|(reason, calls)| (reason.key().to_owned(), calls)).collect(),
            gpu,
            host: self.host.times(),
            memory: self.memory.clone(),
            flops_per_s: self.flops.and_then(Work::per_second),
            bytes_per_s: self.bytes.and_then(Work::per_second),
            flops: self.flops,
            bytes: self.bytes,
            ..blank_row(key.site)
        }
    }
}

fn add_work(sum: &mut Option<Work>, amount: Option<f64>, ns: u64) {
    // A negative amount means nothing, and JSON has no NaN or infinity.
    let so_far = sum.unwrap_or_default();
    let total = amount.filter(|&amount| amount >= 0.0).map(|amount| so_far.amount + amount);
    if let Some(amount) = total.filter(|total| total.is_finite()) {
        *sum = Some(Work { amount, ns: so_far.ns.saturating_add(ns) });
    }
}

#[inline]
fn enter_in_node(node: &mut TreeNode, path: Path, fact: &Fact) {
    let add = |total: &mut Option<u64>, own: &mut Option<u64>, spent: Spent| {
        let outermost_ns = if path.repeats_node { 0 } else { spent.total_ns };
        *total = Some(total.unwrap_or(0).saturating_add(outermost_ns));
        *own = Some(own.unwrap_or(0).saturating_add(spent.self_ns));
    };
    match *fact {
        Fact::Exit { host, untimed, .. } => {
            node.calls += u64::from(untimed.is_some());
            node.sampled_out += u64::from(untimed == Some(Untimed::SampledOut));
            if let Some(spent) = host {
                node.host_count += 1;
                add(&mut node.host_total_ns, &mut node.host_self_ns, spent);
            }
        }
        Fact::Timed(spent) => {
            node.calls += 1;
            node.gpu_count += 1;
            add(&mut node.gpu_total_ns, &mut node.gpu_self_ns, spent);
        }
        Fact::Lost(_) => node.calls += 1,
        Fact::Used(usage) if usage.growth() > 0 => {
            node.peak_bytes = node.peak_bytes.max(Some(usage.peak));
        }
        Fact::Used(_) | Fact::Did(..) => {}
    }
}
