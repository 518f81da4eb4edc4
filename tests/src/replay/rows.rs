//! The lines of a trace file, each checked by itself.

use std::{fs, path::Path};

use serde::Deserialize;

/// One line of the file. Which of the optional columns it needs depends on its type.
#[derive(Debug, Deserialize)]
pub struct Row {
    #[serde(skip)]
    pub line: u64,
    #[serde(rename = "type")]
    pub row_type: RowType,
    pub kind: String,
    pub name: String,
    pub thread: Option<u64>,
    pub depth: Option<usize>,
    pub stream: Option<u64>,
    pub begin_ns: u64,
    pub end_ns: u64,
    pub correlation: Option<u64>,
    pub bytes: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RowType {
    Range,
    Api,
    Gpu,
}

const COLUMNS: &str = "type,kind,name,thread,depth,stream,begin_ns,end_ns,correlation,bytes";

impl Row {
    pub fn error(&self, problem: impl std::fmt::Display) -> String {
        format!("line {}: {problem}", self.line)
    }

    /// The value of a column that this type of row must fill.
    pub fn required<T>(&self, column: &str, value: Option<T>) -> Result<T, String> {
        value.ok_or_else(|| self.error(format_args!("`{column}` is empty")))
    }
}

pub fn read(path: &Path) -> Result<Vec<Row>, String> {
    let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
    let mut reader =
        csv::ReaderBuilder::new().trim(csv::Trim::All).flexible(true).from_reader(text.as_bytes());
    let header = reader.headers().map_err(|error| error.to_string())?;
    let header: csv::StringRecord = header.iter().map(str::to_lowercase).collect();
    if let Some(missing) = COLUMNS.split(',').find(|&name| !header.iter().any(|has| has == name)) {
        return Err(format!("the first line has no column `{missing}`; it should be `{COLUMNS}`"));
    }
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record.map_err(|error| error.to_string())?;
        if record.iter().all(str::is_empty) {
            continue;
        }
        let line = record.position().map_or(0, csv::Position::line);
        if record.len() != header.len() {
            return Err(format!("line {line}: {} columns, not {}", record.len(), header.len()));
        }
        let mut row: Row = record.deserialize(Some(&header)).map_err(|error| error.to_string())?;
        row.line = line;
        if row.end_ns < row.begin_ns {
            return Err(row.error("`end_ns` is before `begin_ns`"));
        }
        rows.push(row);
    }
    Ok(rows)
}
