//! The annotated sites, collected by inventory.

mod labels;
mod name;
mod turns;

use std::sync::OnceLock;

pub(crate) use labels::{LabelId, LabelText, Labels, MAX_LABELS, OTHER_LABEL};
pub use name::SiteName;
pub(crate) use turns::GOLDEN;
use turns::Turns;

use crate::config::config;

/// One attribute or `span!` in the program's source.
pub struct Site {
    name: SiteName,
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    pub(crate) labels: Labels,
    pub(crate) turns: Turns,
    admitted: OnceLock<bool>,
    /// The types of the arguments, from the first call in which none named a stream.
    pub(crate) argument_types: OnceLock<Vec<&'static str>>,
}

impl Site {
    pub const fn new(name: SiteName, file: &'static str, line: u32) -> Self {
        Self {
            name,
            file,
            line,
            labels: Labels::new(),
            turns: Turns::new(),
            admitted: OnceLock::new(),
            argument_types: OnceLock::new(),
        }
    }

    /// A site whose calls are never counted, and only enclose others.
    pub(crate) fn uncounted() -> Self {
        Self { admitted: OnceLock::from(false), ..Self::new(SiteName::Given(""), "", 0) }
    }

    pub(crate) fn name(&self) -> String {
        self.name.resolve()
    }

    pub(crate) fn impl_header(&self) -> Option<String> {
        self.name.impl_header()
    }

    /// Tells this site from every other.
    #[inline]
    pub(crate) fn id(&'static self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    /// Whether `GPU_TIMED_FILTER` lets its calls count.
    #[inline]
    pub(crate) fn is_admitted(&self) -> bool {
        *self.admitted.get_or_init(|| config().filter.admits(&self.name()))
    }
}

/// What an expansion submits to inventory.
pub struct Registered(pub &'static Site);

inventory::collect!(Registered);

pub(crate) fn sites() -> impl Iterator<Item = &'static Site> {
    inventory::iter::<Registered>.into_iter().map(|registered| registered.0)
}
