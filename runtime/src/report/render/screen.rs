//! The text for stderr or stdout, made to fit a screen.

use std::str::FromStr;

use super::text;
use crate::report::Report;
use crate::report::sums::{labels::roll_up_to_fit, total};
use crate::report::view::{SortKey, View};

const DEFAULT_LINES: usize = 50;
/// The lines that a screen has beside the rows that were asked for.
const OTHER_LINES: usize = 30;
const DETAIL_LINES: usize = 8;
const TO_SEE_ALL: &str = "To see every row, set GPU_TIMED_TOP=all or GPU_TIMED_OUTPUT=report.html.";

/// What `GPU_TIMED_SORT` and `GPU_TIMED_TOP` ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Screen {
    pub sort: SortKey,
    pub top: Top,
    /// The height to fit, if it is not the usual one.
    pub lines: Option<usize>,
}

/// The rows to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Top {
    #[default]
    AsManyAsFit,
    Rows(usize),
    All,
}

impl Top {
    /// The most that are taken to fit.
    pub const DEFAULT_ROWS: usize = 30;
}

impl FromStr for Top {
    type Err = &'static str;

    /// The error says what is expected.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(rows @ 1..) => Ok(Self::Rows(rows)),
            _ if text.trim().eq_ignore_ascii_case("all") => Ok(Self::All),
            _ => Err("a whole number from 1, or all"),
        }
    }
}

/// The parts of the text that can be made shorter. Each is an index into a list of their lengths.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Rows,
    Paths,
    Details,
    Waits,
    Host,
}

/// While the text is too long, each part in turn is cut, at most to this length.
const CUTS: [(Part, usize); 9] = [
    (Part::Host, 0),
    (Part::Waits, 3),
    (Part::Details, 4),
    (Part::Paths, 8),
    (Part::Rows, 12),
    (Part::Waits, 0),
    (Part::Paths, 0),
    (Part::Rows, 5),
    (Part::Details, 2),
];

pub(super) fn render(report: &Report, Screen { sort, top, lines }: Screen) -> String {
    let (rows, most_lines) = match top {
        Top::AsManyAsFit => (Top::DEFAULT_ROWS, lines.unwrap_or(DEFAULT_LINES)),
        Top::Rows(rows) => (rows, rows.saturating_add(OTHER_LINES)),
        Top::All => {
            let mut view = View::new(report);
            view.select(sort, None, |_| true);
            return text::render(&view);
        }
    };
    let render = |[rows, paths, details, waits, host]: [usize; 5], cuts_slight_rows: bool| {
        let rolled = roll_up_to_fit(report, rows);
        let mut view = View::new(&rolled);
        view.select(sort, None, |_| true);
        view.fit(rows, cuts_slight_rows, top == Top::AsManyAsFit);
        (view.original, view.to_see_all) = (report, Some(TO_SEE_ALL));
        (view.path_limit, view.detail_limit) = (paths, details);
        (view.waits_limit, view.host_limit) = (waits, host);
        text::render(&view)
    };

    let paths = View::PATH_LIMIT.min(report.tree.len());
    let mut lengths = [rows, paths, DETAIL_LINES, DETAIL_LINES, DETAIL_LINES];
    let mut text = render(lengths, false);
    let may_cut_rows = top == Top::AsManyAsFit;
    if may_cut_rows && text.lines().count() > most_lines {
        text = render(lengths, true);
    }
    let is_allowed = |&(part, least): &(Part, usize)| match part {
        Part::Rows => may_cut_rows,
        Part::Waits => least > 0 || !waits_hold_a_tenth(report),
        _ => true,
    };
    for (part, least) in CUTS.into_iter().filter(is_allowed) {
        while let excess @ 1.. = text.lines().count().saturating_sub(most_lines)
            && lengths[part as usize] > least
        {
            lengths[part as usize] = lengths[part as usize].saturating_sub(excess).max(least);
            text = render(lengths, may_cut_rows);
        }
    }
    text
}

fn waits_hold_a_tenth(report: &Report) -> bool {
    let traced_ns = total(report.members().iter().map(|it| it.traced_ns.unwrap_or(it.wall_ns)));
    let work = report.all_launched();
    work.blocked_ns.max(work.transfer_ns()) >= traced_ns / 10
}
