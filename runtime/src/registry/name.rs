//! The name that a site has in reports.

/// Where a site's name comes from.
pub enum SiteName {
    Given(&'static str),
}

impl SiteName {
    pub(crate) fn resolve(&self) -> String {
        match self {
            Self::Given(name) => (*name).to_owned(),
        }
    }
}
