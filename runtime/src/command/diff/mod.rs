//! `gpu-timed diff`.

mod compare;
mod figure;
mod noise;
mod render;

use std::path::PathBuf;
use std::process::ExitCode;

use super::filter::Filter;
use super::{Failure, print, runs};
use compare::Diff;
use figure::Verdict;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The report, or folder of reports, from before the change
    base: PathBuf,
    /// The report, or folder of reports, from after it
    new: PathBuf,
    #[command(flatten)]
    gate: Gate,
    /// Compare only the rows whose name or label contains one of these globs; a leading `-` excludes
    #[arg(long, value_name = "GLOBS", value_delimiter = ',', allow_hyphen_values = true)]
    filter: Vec<String>,
    /// What to print; `md` suits a pull request
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    format: Shape,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shape {
    #[value(alias = "txt")]
    Table,
    #[value(alias = "markdown")]
    Md,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum By {
    /// The time of one call
    Mean,
    /// The time of all calls in a run
    Total,
    /// The time that 95% of the calls stay within
    P95,
    /// The time that 99% stay within
    P99,
}

#[derive(Clone, Copy, clap::Args)]
struct Gate {
    /// A rise of more than this percentage, in time or in memory, is a regression
    #[arg(long = "fail-above", value_name = "PCT", default_value = "5", value_parser = percentage)]
    #[arg(allow_negative_numbers = true)]
    limit_percent: f64,
    /// Which time is gated
    #[arg(long, value_enum, default_value = "mean", ignore_case = true)]
    by: By,
}

impl Gate {
    /// By the limit alone.
    fn verdict(self, [base, new]: [f64; 2]) -> Verdict {
        match (new - base).abs() * 100.0 > base * self.limit_percent {
            true if new > base => Verdict::Worse,
            true => Verdict::Better,
            false => Verdict::WithinLimit,
        }
    }
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    number.filter(|it| it.is_finite() && *it >= 0.0).ok_or("expected 0 or more, such as 5 or 2.5%")
}

pub(super) fn diff(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { base, new, gate, filter, format } = arguments;
    let sides = runs::load_both([&base, &new])?;
    let diff = Diff::new(&sides, gate, &Filter::new(&filter));
    print(&match format {
        Shape::Table => render::text(&diff),
        Shape::Md => render::markdown(&diff),
    })?;
    if let Some(obstacle) = diff.obstacle() {
        let (base, new) = (base.display(), new.display());
        return Err(Failure(format!("cannot compare {base} with {new}: {obstacle}")));
    }
    Ok(if diff.regressions() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
