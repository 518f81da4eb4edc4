//! `gpu-timed show`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use wildmatch::WildMatch;

use super::{Failure, inputs, print};
use crate::report::render::{Format, render, render_view, tables, terminal, text};
use crate::report::view::{Selection, SortKey, View};
use crate::report::{Function, Report};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// JSON reports, or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    look: Look,
}

/// How a report is shown.
#[derive(clap::Args)]
pub(super) struct Look {
    /// What to print
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    format: Shape,
    /// The order of the rows, largest first [default: total]
    #[arg(long, value_enum, value_name = "KEY", ignore_case = true)]
    sort: Option<SortKey>,
    /// Keep the rows whose name or label contains one of these globs; a leading `-` excludes
    #[arg(long, value_name = "GLOBS", value_delimiter = ',', allow_hyphen_values = true)]
    filter: Vec<String>,
    /// Keep only the first N rows, and the N longest call paths
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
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
}

pub(super) fn show(arguments: Arguments) -> Result<ExitCode, Failure> {
    print(&arguments.look.render(&inputs::load(&arguments.paths)?))?;
    Ok(ExitCode::SUCCESS)
}

impl Look {
    pub fn render(&self, report: &Report) -> String {
        let filter = Filter::new(&self.filter);
        let selection = Selection {
            sort: self.sort.unwrap_or(SortKey::Total),
            top: self.top.map(NonZeroUsize::get),
            keep: &|function| filter.keeps(function),
        };
        let mut view = View::new(report);
        view.select(&selection);
        let selects = self.sort.is_some() || self.top.is_some() || !self.filter.is_empty();
        match self.format {
            Shape::Table => render_view(&view, Format::Text),
            Shape::Tree => {
                view.path_limit = selection.top.unwrap_or(usize::MAX);
                text::page(&view, Vec::from_iter(tables::call_tree(&view).map(terminal::table)))
            }
            Shape::Md => render_view(&view, Format::Markdown),
            Shape::Csv => render_view(&view, Format::Csv),
            Shape::Html => render_view(&view, Format::Html),
            Shape::Json if selects => render(&view.to_report(), Format::Json),
            Shape::Json => render(report, Format::Json),
        }
    }
}

#[derive(Default)]
struct Filter {
    included: Vec<WildMatch>,
    excluded: Vec<WildMatch>,
}

impl Filter {
    fn new(globs: &[String]) -> Self {
        let mut filter = Self::default();
        for glob in globs.iter().map(|glob| glob.trim()).filter(|glob| !glob.is_empty()) {
            let (list, glob) = match glob.strip_prefix('-') {
                Some(glob) => (&mut filter.excluded, glob.trim_start()),
                None => (&mut filter.included, glob),
            };
            list.push(WildMatch::new(&format!("*{glob}*")));
        }
        filter
    }

    fn keeps(&self, function: &Function) -> bool {
        let text = match &function.label {
            Some(label) => format!("{} [{label}]", function.name),
            None => function.name.clone(),
        };
        let any = |globs: &[WildMatch]| globs.iter().any(|glob| glob.matches(&text));
        (self.included.is_empty() || any(&self.included)) && !any(&self.excluded)
    }
}
