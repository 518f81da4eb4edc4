//! Matches the sites of several reports, which may come from different builds.
//!
//! Lines move, so a site is known by its name. Sites that share a name are told apart by their
//! `impl`, and then by their order in the source. If the reports differ in how many there are, that
//! order means nothing, and only their file and line can match them.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::report::Report;
use crate::report::derived::Site;

/// The same for one site in every report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SiteKey<'a> {
    name: &'a str,
    in_impl: Option<&'a str>,
    position: Position<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Position<'a> {
    Nth(usize),
    At(&'a str, u32),
}

/// For each report, the key of each row's site.
pub(super) fn keys<'a>(reports: &[&'a Report]) -> Vec<Vec<SiteKey<'a>>> {
    let namesakes = Namesakes::among(reports);
    let groups = Vec::from_iter(reports.iter().map(|report| namesakes.groups_in(report)));
    let mut sizes: FxHashMap<Group, BTreeSet<usize>> = FxHashMap::default();
    for (&group, sites) in groups.iter().flatten() {
        sizes.entry(group).or_default().insert(sites.len());
    }
    let keys_in = |(report, groups): (&&'a Report, &FxHashMap<Group<'a>, Vec<Site<'a>>>)| {
        let key = |site: Site<'a>| {
            let group = namesakes.group_of(site);
            let position = match groups.get(&group) {
                None => Position::Nth(0),
                Some(_) if sizes[&group].len() > 1 => Position::At(site.file, site.line),
                Some(sites) => Position::Nth(sites.partition_point(|other| *other < site)),
            };
            SiteKey { name: group.0, in_impl: group.1, position }
        };
        report.functions.iter().map(|row| key(row.site())).collect()
    };
    reports.iter().zip(&groups).map(keys_in).collect()
}

/// A name, and the `impl` if it helps.
type Group<'a> = (&'a str, Option<&'a str>);

/// The names that several sites of some report share, and whether all their sites give an `impl`.
struct Namesakes<'a>(FxHashMap<&'a str, bool>);

impl<'a> Namesakes<'a> {
    fn among(reports: &[&'a Report]) -> Self {
        let mut shared: FxHashMap<&str, bool> = FxHashMap::default();
        for report in reports {
            let mut first: FxHashMap<&str, Site> = FxHashMap::default();
            for site in report.functions.iter().map(|row| row.site()) {
                if *first.entry(site.name).or_insert(site) != site {
                    shared.insert(site.name, true);
                }
            }
        }
        for row in reports.iter().flat_map(|report| &report.functions) {
            if let Some(has_impls) = shared.get_mut(&*row.name) {
                *has_impls &= row.in_impl.is_some();
            }
        }
        Self(shared)
    }

    fn group_of(&self, site: Site<'a>) -> Group<'a> {
        (site.name, site.in_impl.filter(|_| self.0.get(site.name) == Some(&true)))
    }

    /// The sites with a shared name, in the order of the source.
    fn groups_in(&self, report: &'a Report) -> FxHashMap<Group<'a>, Vec<Site<'a>>> {
        let sites = report.functions.iter().map(|row| row.site());
        let mut groups: FxHashMap<Group, Vec<Site>> = FxHashMap::default();
        for site in BTreeSet::from_iter(sites.filter(|site| self.0.contains_key(site.name))) {
            groups.entry(self.group_of(site)).or_default().push(site);
        }
        groups
    }
}
