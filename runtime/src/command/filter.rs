//! The `--filter` option.

use wildmatch::WildMatch;

use crate::report::Function;

#[derive(Default)]
pub(super) struct Filter {
    included: Vec<WildMatch>,
    excluded: Vec<WildMatch>,
}

impl Filter {
    pub fn new(globs: &[String]) -> Self {
        let mut filter = Self::default();
        for glob in globs.iter().map(|glob| glob.trim()).filter(|glob| !glob.is_empty()) {
            let (list, glob) = match glob.strip_prefix('-') {
                Some(glob) => (&mut filter.excluded, glob.trim_start()),
                None => (&mut filter.included, glob),
            };
            list.push(WildMatch::new(&format!("*{glob}*")));
        }
        filter
    }

    pub fn keeps(&self, function: &Function) -> bool {
        let texts =
            [function.name.clone(), function.name_with_impl()].map(|name| match &function.label {
                Some(label) => format!("{name} [{label}]"),
                None => name,
            });
        let any =
            |globs: &[WildMatch]| globs.iter().any(|glob| texts.iter().any(|it| glob.matches(it)));
        (self.included.is_empty() || any(&self.included)) && !any(&self.excluded)
    }
}
