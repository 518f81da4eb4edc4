//! The text for stderr or stdout, made to fit a screen.

use std::str::FromStr;

use super::text;
use crate::report::Report;
use crate::report::sums::labels::roll_up_to_fit;
use crate::report::view::{SortKey, View};

/// The lines that a screen has beside the rows: headings, the call tree and the notes.
const OTHER_LINES: usize = 30;
const FEWEST_PATHS: usize = 5;
const DETAIL_LINES: usize = 8;
const TO_SEE_ALL: &str = "To see every row, set GPU_TIMED_TOP=all or GPU_TIMED_OUTPUT=report.html.";

/// What `GPU_TIMED_SORT` and `GPU_TIMED_TOP` ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Screen {
    pub sort: SortKey,
    pub top: Top,
}

/// The most rows to show, or `None` for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Top(pub Option<usize>);

impl Top {
    pub const DEFAULT_ROWS: usize = 30;
}

impl Default for Top {
    fn default() -> Self {
        Self(Some(Self::DEFAULT_ROWS))
    }
}

impl FromStr for Top {
    type Err = &'static str;

    /// The error says what is expected.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(rows @ 1..) => Ok(Self(Some(rows))),
            _ if text.trim().eq_ignore_ascii_case("all") => Ok(Self(None)),
            _ => Err("a whole number from 1, or all"),
        }
    }
}

pub(super) fn render(report: &Report, Screen { sort, top: Top(top) }: Screen) -> String {
    let rolled = top.map(|rows| roll_up_to_fit(report, rows));
    let mut view = View::new(rolled.as_ref().unwrap_or(report));
    view.original = report;
    view.select(sort, top, |_| true);
    let Some(rows) = top else { return text::render(&view) };
    view.to_see_all = Some(TO_SEE_ALL);
    view.detail_limit = DETAIL_LINES;
    view.account_limit = DETAIL_LINES;

    // The call tree gets the lines that are left.
    view.path_limit = FEWEST_PATHS;
    let spare =
        rows.saturating_add(OTHER_LINES).saturating_sub(text::render(&view).lines().count());
    view.path_limit = spare.saturating_add(FEWEST_PATHS).min(View::PATH_LIMIT);
    text::render(&view)
}
