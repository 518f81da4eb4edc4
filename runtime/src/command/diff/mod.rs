//! `gpu-timed diff`.

mod compare;
mod render;

use std::path::PathBuf;
use std::process::ExitCode;

use super::{Failure, inputs, print};
use compare::Diff;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The report, or folder of reports, from before the change
    base: PathBuf,
    /// The report, or folder of reports, from after it
    new: PathBuf,
    /// A rise of more than this percentage, in time for each call or in memory peak, is a regression
    #[arg(long, value_name = "PCT", default_value = "5", value_parser = percentage)]
    #[arg(allow_negative_numbers = true)]
    fail_above: f64,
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
    let (base, new) = (inputs::load(&[arguments.base])?, inputs::load(&[arguments.new])?);
    let diff = Diff::new(base, new, arguments.fail_above);
    print(&match arguments.format {
        Shape::Table => render::text(&diff),
        Shape::Md => render::markdown(&diff),
    })?;
    Ok(if diff.regressions() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
