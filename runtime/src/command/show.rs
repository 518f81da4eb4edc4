//! `gpu-timed show`.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;
use std::{env, fmt};

use super::filter::Filter;
use super::{Failure, inputs, print, tell};
use crate::report::render::formats::{Format, render, render_view};
use crate::report::render::screen::Screen;
use crate::report::render::{tables, terminal, text};
use crate::report::sums::labels::roll_up;
use crate::report::view::{SortKey, View};
use crate::report::{Note, Report};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// JSON reports, or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show only the calls since this earlier report of the same process
    #[arg(long, value_name = "OLD")]
    since: Option<PathBuf>,
    #[command(flatten)]
    look: Look,
}

/// How a report is shown.
#[derive(clap::Args)]
pub(super) struct Look {
    /// What to print
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    format: Shape,
    #[arg(long, value_name = "KEY", help = sort_help())]
    sort: Option<SortKey>,
    /// Keep the rows whose name or label contains one of these globs; a leading `-` excludes
    #[arg(long, value_name = "GLOBS", value_delimiter = ',', allow_hyphen_values = true)]
    filter: Vec<String>,
    /// Keep only the first N rows, and the N longest call paths
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Give each site one row, whatever its labels
    #[arg(long)]
    merge_labels: bool,
}

fn sort_help() -> String {
    let keys = Vec::from_iter(SortKey::NAMES.iter().map(|&(name, _)| name));
    format!("The order of the rows, largest first: {} [default: total]", keys.join(", "))
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shape {
    #[value(alias = "txt")]
    Table,
    Tree,
    #[value(alias = "markdown")]
    Md,
    Csv,
    Json,
    Html,
    #[value(alias = "prometheus")]
    Prom,
}

pub(super) fn show(arguments: Arguments) -> Result<ExitCode, Failure> {
    let mut report = inputs::load(&arguments.paths)?;
    if let Some(path) = &arguments.since {
        report = since(&report, &inputs::load(std::slice::from_ref(path))?)
            .map_err(|why| Failure::at(path, why))?;
    }
    print(&arguments.look.render(&report))?;
    Ok(ExitCode::SUCCESS)
}

fn since(now: &Report, earlier: &Report) -> Result<Report, &'static str> {
    let identity = |report: &Report| {
        let id = report.process.copy.as_ref().map(|copy| copy.process_id.clone());
        (report.machine.host.clone(), report.process.pid, id)
    };
    let time = |report: &Report| (report.process.began_ns, report.process.wall_ns);
    if now.processes.len() > 1 || earlier.processes.len() > 1 {
        Err("--since takes one process's report on each side. For a job, use `gpu-timed top`")
    } else if identity(now) != identity(earlier) {
        Err("it is another process's report. To compare two runs, use `gpu-timed diff`")
    } else if time(earlier) > time(now) {
        Err("it is the later of the two reports")
    } else {
        Ok(now.since(earlier))
    }
}

impl Look {
    /// With no option but `--sort`, the table is fitted to the screen as a program's own is.
    pub fn render_for_screen(&self, report: &Report, lines: Option<usize>) -> String {
        let selects = self.top.is_some() || !self.filter.is_empty() || self.merge_labels;
        if selects || !matches!(self.format, Shape::Table) {
            return self.render(report);
        }
        let sort = self.sort.unwrap_or_else(|| variable("GPU_TIMED_SORT"));
        render(report, Format::Screen(Screen { sort, top: variable("GPU_TIMED_TOP"), lines }))
    }

    fn render(&self, original: &Report) -> String {
        let filter = Filter::new(&self.filter);
        let rolled = self.merge_labels.then(|| roll_up(original, 1));
        let report = rolled.as_ref().unwrap_or(original);
        let top = self.top.map(NonZeroUsize::get);
        let mut view = View::new(report);
        view.original = original;
        view.select(self.sort.unwrap_or_default(), top, |function| filter.keeps(function));
        let selects = self.sort.is_some() || self.top.is_some() || !self.filter.is_empty();
        match self.format {
            Shape::Table => render_view(&view, Format::Text),
            Shape::Tree => {
                view.path_limit = top.unwrap_or(usize::MAX);
                text::page(&view, Vec::from_iter(tables::call_tree(&view).map(terminal::table)))
            }
            Shape::Md => render_view(&view, Format::Markdown),
            Shape::Csv => render_view(&view, Format::Csv),
            Shape::Html => render_view(&view, Format::Html),
            Shape::Prom => render_view(&view, Format::Prometheus),
            Shape::Json if selects => render(&selected_report(&view), Format::Json),
            Shape::Json => render(report, Format::Json),
        }
    }
}

/// A variable's value, or the default if it is unset, blank or bad.
fn variable<T: Default + FromStr<Err: fmt::Display>>(name: &str) -> T {
    let raw = env::var_os(name).unwrap_or_default();
    let text = raw.to_string_lossy();
    text.parse().unwrap_or_else(|expected| {
        if !text.trim().is_empty() {
            tell(format!("warning: ignoring {raw:?} in {name}: expected {expected}"));
        }
        T::default()
    })
}

/// A report of the selected rows, with the call paths that pass through those alone.
fn selected_report(view: &View) -> Report {
    let all = &view.report.functions;
    // A span that was open at a reset has no calls, but the paths below it pass through its row.
    let on_paths = BTreeSet::from_iter(view.paths.0.iter().map(|path| path.node.function));
    let idle = on_paths.into_iter().filter(|&row| view.passed_filter[row] && !all[row].ran());
    let kept = Vec::from_iter(view.rows.iter().map(|row| row.index).chain(idle));
    let mut rows: Vec<Option<usize>> = vec![None; all.len()];
    kept.iter().enumerate().for_each(|(place, &row)| rows[row] = Some(place));
    let functions = kept.iter().map(|&row| all[row].clone()).collect();
    let mut report = view.report.with_rows(functions, &rows);
    if view.hidden_rows > 0 {
        let text = format!("A filter or a cut left {} of the rows out.", view.hidden_rows);
        report.notes.push(Note { kind: "selected".to_owned(), text });
    }
    report
}
