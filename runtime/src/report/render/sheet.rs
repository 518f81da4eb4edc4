//! A table of finished figures, before a format lays it out.

use super::escape::printable;
use super::units::{counted, or_absent};
use crate::report::Function;
use crate::report::view::{Distinction, Namesakes, View};

pub(super) const OUTSIDE: &str = "(outside spans)";

pub(crate) struct Sheet {
    /// A line above the table.
    pub title: String,
    /// The heading of the first column.
    pub subject: &'static str,
    pub names: Vec<Name>,
    pub columns: Vec<Column>,
}

/// The first cell of a row. Its parts are already printable.
#[derive(Clone, Default)]
pub(crate) struct Name {
    /// The branches of a tree.
    pub indent: String,
    pub name: String,
    /// The label, and whatever else tells the row from its namesakes.
    pub suffix: String,
    pub marks: String,
    /// A line of its own, beneath the name.
    pub remark: String,
}

#[derive(Default)]
pub(crate) struct Column {
    pub heading: String,
    pub cells: Vec<String>,
    pub room: Room,
    pub is_prose: bool,
}

/// When a column is shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Room {
    /// Where room is short these go, the lowest first.
    Spare(u8),
    #[default]
    Always,
    /// Before any of those go, these move to a table of their own.
    Rate,
    /// Only on the page, unless the rows are sorted by it.
    OnPage,
    IfSortedBy,
}

impl Sheet {
    /// `None` if it has no lines. The columns that are `None` are left out.
    pub fn new(
        title: String,
        subject: &'static str,
        names: impl IntoIterator<Item = Name>,
        columns: impl IntoIterator<Item = Option<Column>>,
    ) -> Option<Self> {
        let (names, columns) = (Vec::from_iter(names), columns.into_iter().flatten().collect());
        (!names.is_empty()).then_some(Self { title, subject, names, columns })
    }
}

impl Name {
    pub fn new(name: &str, label: Option<&str>) -> Self {
        let suffix = label.map(|label| format!(" [{}]", printable(label))).unwrap_or_default();
        Self { name: printable(name), suffix, ..Self::default() }
    }

    pub fn of(function: &Function) -> Self {
        let mut name = Self::new(&function.name, function.label.as_deref());
        name.suffix.extend(function.merged_labels.map(|it| format!(" ({})", counted(it, "label"))));
        name
    }

    /// With whatever tells the row from its namesakes, and from its site's rows on other devices.
    pub fn among(function: &Function, namesakes: &Namesakes) -> Self {
        let mut name = Self::beside_device(function, namesakes);
        if let (Some(device), (_, true)) = (function.device, namesakes.distinction(function)) {
            name.suffix += &format!(" (GPU {device})");
        }
        name
    }

    pub fn or_outside(function: Option<&Function>, view: &View) -> Self {
        function.map_or_else(|| Self::new(OUTSIDE, None), |row| Self::among(row, &view.namesakes))
    }

    /// The same as `among`, for a table that has a column for the device.
    pub fn beside_device(function: &Function, namesakes: &Namesakes) -> Self {
        let mut name = Self::of(function);
        match namesakes.distinction(function).0 {
            Distinction::Nothing => {}
            Distinction::Impl => name.name = printable(&function.name_with_impl()),
            Distinction::FileAndLine => {
                let file = function.file.rsplit(['/', '\\']).next().unwrap_or_default();
                name.suffix += &format!(" ({}:{})", printable(file), function.line);
            }
        }
        name
    }

    /// `Type::function` or `function`.
    pub fn without_modules(&self) -> &str {
        let mut starts = self.name.rmatch_indices("::").map(|(at, _)| at + 2).chain([0]);
        let function = starts.next().unwrap_or(0);
        let owner = starts.next().filter(|&at| self.name[at..].starts_with(char::is_uppercase));
        &self.name[owner.unwrap_or(function)..]
    }

    pub fn whole(&self) -> String {
        format!("{}{}", self.name, self.suffix)
    }
}

impl Column {
    /// A column with a figure for each item, or `None` if no item has one.
    pub fn of<T>(
        heading: &str,
        items: &[T],
        figure: impl Fn(&T) -> Option<String>,
    ) -> Option<Self> {
        let figures: Vec<Option<String>> = items.iter().map(figure).collect();
        figures.iter().any(Option::is_some).then(|| Self {
            heading: heading.to_owned(),
            cells: figures.into_iter().map(or_absent).collect(),
            ..Self::default()
        })
    }

    pub fn with(self, room: Room) -> Self {
        Self { room, ..self }
    }

    pub fn spare(self, order: u8) -> Self {
        self.with(Room::Spare(order))
    }

    pub fn prose(self) -> Self {
        Self { is_prose: true, ..self }
    }
}
