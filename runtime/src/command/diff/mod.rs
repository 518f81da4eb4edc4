//! `gpu-timed diff`.

mod compare;
mod kernels;
mod render;
mod side;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;

use super::filter::Filter;
use super::{Failure, print};
use compare::Diff;
use side::Side;
use verdict::{By, Gate};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The report, or folder of reports, from before the change
    base: PathBuf,
    /// The report, or folder of reports, from after it
    new: PathBuf,
    /// A rise of more than this percentage, in time or in memory peak, is a regression
    #[arg(long, value_name = "PCT", default_value = "5", value_parser = percentage)]
    #[arg(allow_negative_numbers = true)]
    fail_above: f64,
    /// Which time is gated
    #[arg(long, value_enum, default_value = "mean", ignore_case = true)]
    by: By,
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

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    number.filter(|it| it.is_finite() && *it >= 0.0).ok_or("expected 0 or more, such as 5 or 2.5%")
}

pub(super) fn diff(arguments: Arguments) -> Result<ExitCode, Failure> {
    let (base, new) = (Side::load(&arguments.base)?, Side::load(&arguments.new)?);
    let gate = Gate { by: arguments.by, limit_percent: arguments.fail_above };
    let diff = Diff::new([&base, &new], gate, &Filter::new(&arguments.filter));
    print(&match arguments.format {
        Shape::Table => render::text(&diff),
        Shape::Md => render::markdown(&diff),
    })?;
    if let Some(obstacle) = diff.obstacle() {
        let [base, new] = [&arguments.base, &arguments.new].map(|path| path.display());
        return Err(Failure(format!("cannot compare {base} with {new}: {obstacle}")));
    }
    Ok(if diff.regressions() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
