//! The notes of several reports: each said once, with whose it is unless it is everyone's.

use std::collections::BTreeMap;

use crate::report::model::Member;
use crate::report::ranks::process_name;
use crate::report::{Basis, Note, Report, Times};

/// Notes often hold a count, so that a thousand ranks would give a thousand wordings.
const MOST_OF_A_KIND: usize = 4;

pub(super) fn merge(reports: &[&Report]) -> Vec<Note> {
    let mut kinds: BTreeMap<&str, BTreeMap<&str, Vec<usize>>> = BTreeMap::new();
    for (index, report) in reports.iter().enumerate() {
        for note in &report.notes {
            let holders = kinds.entry(&note.kind).or_default().entry(&note.text).or_default();
            if holders.last() != Some(&index) {
                holders.push(index);
            }
        }
    }
    let members: Vec<Vec<Member>> = reports.iter().map(|report| report.members()).collect();
    let mut notes: Vec<Note> = Vec::new();
    let mut add = |kind: &str, text: String| notes.push(Note { kind: kind.to_owned(), text });
    for (kind, texts) in kinds {
        for (text, holders) in texts.iter().take(MOST_OF_A_KIND) {
            let whose = Vec::from_iter(holders.iter().flat_map(|&index| &members[index]));
            match whose.iter().min().filter(|_| holders.len() < reports.len()) {
                None => add(kind, (*text).to_owned()),
                Some(only) if whose.len() == 1 => {
                    add(kind, format!("{}: {text}", process_name(only)))
                }
                Some(first) => {
                    add(
                        kind,
                        format!("{} and {} more: {text}", process_name(first), whose.len() - 1),
                    );
                }
            }
        }
        if let more @ 1.. = texts.len().saturating_sub(MOST_OF_A_KIND) {
            add(
                kind,
                format!("The processes' own reports have {more} more of the `{kind}` notes."),
            );
        }
    }
    let traced = reports.iter().zip(&members).filter(|(report, _)| report.kernels.is_some());
    let [traced, all] =
        [traced.map(|it| it.1.len()).sum(), members.iter().map(Vec::len).sum::<usize>()];
    if (1..all).contains(&traced) {
        let text = format!("Only {traced} of the {all} processes ran in the kernels mode");
        add(
            "kernels_partial",
            text + ". Its figures are theirs alone, while calls and times are those of all.",
        );
    }

    let rows = reports.iter().flat_map(|report| &report.functions);
    let mut times = rows.flat_map(|row| Basis::CLOCKS.map(|clock| clock.times(row))).flatten();
    let is_approximate = !times.all(Times::has_histogram);
    if is_approximate && notes.iter().all(|note| note.kind != "no_histogram") {
        let text = "Some reports had no histogram, so the merged percentiles are rough.";
        notes.push(Note { kind: "no_histogram".to_owned(), text: text.to_owned() });
    }
    notes
}
