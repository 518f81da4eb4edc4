//! Lays tables and sentences out within 120 columns.

use std::collections::HashMap;

use tabled::builder::Builder;
use tabled::grid::util::string::{get_char_width, get_string_width as width};
use tabled::settings::object::Columns;
use tabled::settings::{Alignment, Padding, Style};

use super::shared_modules;
use super::sheet::{Column, Name, Room, Sheet};
use super::units::ABSENT;

const WIDTH: usize = 120;
const GAP: usize = 2;
/// The rates move out, and then spare columns go, until names have this much room, if they need it.
const ROOM_FOR_NAMES: usize = 44;
const LONGEST_LEAD: usize = 28;

pub(crate) fn table(sheet: Sheet) -> String {
    let Sheet { mut title, subject, mut names, mut columns } = sheet;
    if names.iter().any(|name| !name.marks.is_empty()) {
        let cells = names.iter().map(|name| name.marks.clone()).collect();
        columns.insert(0, Column { cells, ..Column::default() }.prose());
    }
    let widest =
        |names: &[Name]| names.iter().map(|it| width(&it.indent) + width(&it.whole())).max();
    if Some(room_beside(&columns)) < widest(&names)
        && let paths @ [_, ..] = &shared_modules::strip(&mut names)[..]
    {
        let paths = Vec::from_iter(paths.iter().map(|path| path.trim_end_matches(':')));
        title += &format!(" · names are in {}", paths.join(", "));
    }
    let needed = widest(&names).unwrap_or(0).clamp(subject.len(), ROOM_FOR_NAMES);
    let is_cramped = room_beside(&columns) < needed;
    let moved =
        Vec::from_iter(columns.extract_if(.., |column| is_cramped && column.room == Room::Rate));
    while room_beside(&columns) < needed
        && let Some(first) = columns.iter().map(|it| it.room).min().filter(|&it| it < Room::Always)
    {
        columns.retain(|column| column.room != first);
    }
    let beneath = rates(subject, &names, &moved);

    let mut builder = Builder::new();
    let fitted = fit_names(&names, room_beside(&columns));
    builder.push_column(std::iter::once(subject).chain(fitted.iter().map(String::as_str)));
    for column in &columns {
        builder.push_column(std::iter::once(&column.heading).chain(&column.cells));
    }
    let mut table = builder.build();
    table.with(Style::empty()).with(Padding::new(GAP, 0, 0, 0));
    table.modify(Columns::first(), Padding::zero());
    for (at, _) in columns.iter().enumerate().filter(|(_, column)| !column.is_prose) {
        table.modify(Columns::one(at + 1), Alignment::right());
    }

    let (mut out, table) = (paragraph("", &title), table.to_string());
    let mut lines = table.lines();
    if let Some(headings) = lines.next() {
        out.extend([headings.trim_end(), "\n", &"─".repeat(width(headings)), "\n"]);
    }
    for (name, fitted) in names.iter().zip(&fitted) {
        out.extend(
            lines
                .by_ref()
                .take(fitted.split('\n').count())
                .flat_map(|line| [line.trim_end(), "\n"]),
        );
        out.extend((!name.remark.is_empty()).then(|| paragraph("  ", &name.remark)));
    }
    out + &beneath
}

/// A table of the rows that have one of these rates, or nothing.
fn rates(subject: &'static str, names: &[Name], columns: &[Column]) -> String {
    let has_rate = |&row: &usize| columns.iter().any(|column| column.cells[row] != ABSENT);
    let rows = Vec::from_iter((0..names.len()).filter(has_rate));
    if rows.is_empty() {
        return String::new();
    }
    let names = rows
        .iter()
        .map(|&row| Name { marks: String::new(), remark: String::new(), ..names[row].clone() })
        .collect();
    let cut = |it: &Column| Column::of(&it.heading, &rows, |&row| Some(it.cells[row].clone()));
    let columns = columns.iter().filter_map(cut).collect();
    format!("\n{}", table(Sheet { title: "Throughput".to_owned(), subject, names, columns }))
}

pub(super) fn room_beside(columns: &[Column]) -> usize {
    let widest = |column: &Column| {
        column.cells.iter().map(|cell| width(cell)).fold(width(&column.heading), usize::max)
    };
    WIDTH.saturating_sub(columns.iter().map(|column| GAP + widest(column)).sum())
}

/// Shortens the names that are too long, but wraps those that shortening would make look alike.
fn fit_names(names: &[Name], room: usize) -> Vec<String> {
    let room_of = |name: &Name| room.saturating_sub(width(&name.indent));
    let short: Vec<String> = names.iter().map(|name| shorten(name, room_of(name))).collect();
    let mut owners: HashMap<&str, Option<String>> = HashMap::new();
    for (name, short) in names.iter().zip(&short) {
        let owner = owners.entry(short).or_insert_with(|| Some(name.whole()));
        owner.take_if(|owner| *owner != name.whole());
    }
    let fit = |(name, short): (&Name, &String)| match owners[short.as_str()] {
        Some(_) => format!("{}{short}", name.indent),
        None => {
            let hanging = format!("\n{:1$}", "", width(&name.indent) + GAP);
            let whole = name.whole();
            name.indent.clone() + &pieces(&whole, room_of(name).saturating_sub(GAP)).join(&hanging)
        }
    };
    names.iter().zip(&short).map(fit).collect()
}

/// Keeps the end of the name, where the function is, and the start of the label.
fn shorten(name: &Name, room: usize) -> String {
    let whole = name.whole();
    if width(&whole) <= room {
        return whole;
    }
    let for_suffix = room.saturating_sub(width(&name.name)).max(room / 2);
    let mut suffix = name.suffix.clone();
    if width(&suffix) > for_suffix {
        suffix = format!("{}…", head(&suffix, for_suffix.saturating_sub(1)));
    }
    let for_name = room.saturating_sub(width(&suffix));
    if width(&name.name) <= for_name {
        return format!("{}{suffix}", name.name);
    }
    let end = tail(&name.name, for_name.saturating_sub(1));
    format!("…{}{suffix}", end.find("::").map_or(end, |at| &end[at..]))
}

/// Counts generously, since a character can join the one before it into something wider.
fn most_columns(character: char) -> usize {
    get_char_width(character).max(1)
}

fn head(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|&(_, character)| {
        used += most_columns(character);
        used > room
    });
    &text[..over.map_or(text.len(), |(at, _)| at)]
}

fn tail(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().rfind(|&(_, character)| {
        used += most_columns(character);
        used > room
    });
    &text[over.map_or(0, |(at, character)| at + character.len_utf8())..]
}

/// `text` in lines that fit `room`, broken at spaces where there are any.
fn pieces(mut text: &str, room: usize) -> Vec<&str> {
    let mut lines: Vec<&str> = Vec::new();
    while !text.is_empty() {
        let mut line = head(text, room.max(4));
        if line.len() < text.len() && !text[line.len()..].starts_with(' ') {
            line = line.rfind(' ').filter(|&at| at > 0).map_or(line, |at| &line[..at]);
        }
        lines.push(line);
        text = text[line.len()..].trim_start_matches(' ');
    }
    lines
}

/// `text` after `lead`, wrapped so that it hangs clear of it.
pub(crate) fn paragraph(lead: &str, text: &str) -> String {
    // A long lead, which may hold a name, is wrapped with the text.
    if width(lead) > LONGEST_LEAD {
        let indent = &lead[..lead.len() - lead.trim_start().len()];
        let whole = format!("{}{text}", lead.trim_start());
        let lines = pieces(&whole, WIDTH - 2 * GAP).join("\n    ");
        return format!("{indent}{lines}\n");
    }
    let hanging = format!("\n{:1$}", "", width(lead));
    format!("{lead}{}\n", pieces(text, WIDTH - width(lead)).join(&hanging))
}
