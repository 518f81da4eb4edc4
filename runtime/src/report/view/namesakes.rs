//! Tells apart the sites that share a name, such as `apply` in `Dense<f32>` and in `Dense<i8>`.

use std::collections::{BTreeSet, HashMap};

use crate::report::Function;

/// By name and label: what tells the sites apart, and whether one of them ran on several devices.
pub(crate) struct Namesakes<'a>(HashMap<(&'a str, Option<&'a str>), (Distinction, bool)>);

/// What a row's name needs beside it, to look like no other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Distinction {
    Nothing,
    Impl,
    FileAndLine,
}

impl<'a> Namesakes<'a> {
    pub fn among(rows: impl IntoIterator<Item = &'a Function>) -> Self {
        let mut sites: HashMap<_, BTreeSet<_>> = HashMap::new();
        for row in rows.into_iter().filter(|row| row.ran()) {
            sites
                .entry((&*row.name, row.label.as_deref()))
                .or_default()
                .insert((row.site(), row.device));
        }
        let distinctions = sites.into_iter().map(|(key, rows)| {
            let sites = BTreeSet::from_iter(rows.iter().map(|(site, _)| site));
            let impls = BTreeSet::from_iter(sites.iter().filter_map(|site| site.in_impl));
            let distinction = match sites.len() {
                1 => Distinction::Nothing,
                count if impls.len() == count => Distinction::Impl,
                _ => Distinction::FileAndLine,
            };
            (key, (distinction, rows.len() > sites.len()))
        });
        Self(distinctions.collect())
    }

    pub fn distinction(&self, row: &Function) -> (Distinction, bool) {
        self.0
            .get(&(&*row.name, row.label.as_deref()))
            .copied()
            .unwrap_or((Distinction::Nothing, false))
    }
}
