//! What a person is shown of a report, whatever the format: rows in order, with shares and
//! marks. A `Report` may come from any JSON, so no index in it is trusted.

mod figure;
pub(crate) mod guesses;
mod marks;
mod namesakes;
mod rows;
mod selection;
mod sort_key;
mod waits;

pub(crate) use figure::{Figure, Line, Value};
pub(crate) use marks::Mark;
pub(crate) use namesakes::{Distinction, Namesakes};
pub(crate) use rows::{Cut, Row, View};
pub(crate) use sort_key::SortKey;
