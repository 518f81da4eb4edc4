//! The notes of several reports. Each is said once, after its processes' names unless all have it.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::model::Member;
use crate::report::ranks::process_name;
use crate::report::{Basis, Note, Report, Times};

/// Notes often hold a count, so that a thousand ranks would give a thousand wordings.
const MOST_OF_A_KIND: usize = 4;

pub(super) fn merge(reports: &[&Report]) -> Vec<Note> {
    let mut kinds: BTreeMap<&str, BTreeMap<&str, BTreeSet<usize>>> = BTreeMap::new();
    for (index, report) in reports.iter().enumerate() {
        for note in &report.notes {
            kinds.entry(&note.kind).or_default().entry(&note.text).or_default().insert(index);
        }
    }
    let members: Vec<Vec<Member>> = reports.iter().map(|report| report.members()).collect();
    let is_said_to_be_rough = kinds.contains_key("no_histogram");
    let mut notes: Vec<Note> = Vec::new();
    let mut add = |kind: &str, text: String| notes.push(Note { kind: kind.to_owned(), text });
    for (kind, texts) in kinds {
        for (text, holders) in texts.iter().take(MOST_OF_A_KIND) {
            let whose = Vec::from_iter(holders.iter().flat_map(|&index| &members[index]));
            let name = whose.iter().copied().min().filter(|_| holders.len() < reports.len());
            let prefix = match (name.map(process_name), whose.len()) {
                (None, _) => String::new(),
                (Some(name), 1) => format!("{name}: "),
                (Some(name), count) => format!("{name} and {} more: ", count - 1),
            };
            add(kind, prefix + text);
        }
        if let more @ 1.. = texts.len().saturating_sub(MOST_OF_A_KIND) {
            let text =
                format!("The processes' own reports have {more} more of the `{kind}` notes.");
            add(kind, text);
        }
    }
    let traced = reports.iter().zip(&members).filter(|(report, _)| report.kernels.is_some());
    let traced: usize = traced.map(|(_, members)| members.len()).sum();
    let all: usize = members.iter().map(Vec::len).sum();
    if (1..all).contains(&traced) {
        let few = format!("Only {traced} of the {all} processes ran in the kernels mode.");
        let so = "Its figures are theirs alone, while calls and times are those of all.";
        add("kernels_partial", format!("{few} {so}"));
    }

    let rows = reports.iter().flat_map(|report| &report.functions);
    let mut times = rows.flat_map(|row| Basis::CLOCKS.map(|clock| clock.times(row))).flatten();
    if !is_said_to_be_rough && !times.all(Times::has_histogram) {
        add(
            "no_histogram",
            "Some reports had no histogram, so the merged percentiles are rough.".into(),
        );
    }
    notes
}
