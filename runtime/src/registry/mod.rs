//! The annotated sites, collected by inventory.

mod name;

pub use name::SiteName;

/// One attribute or `span!` in the program's source.
pub struct Site {
    name: SiteName,
    pub(crate) file: &'static str,
    pub(crate) line: u32,
}

impl Site {
    pub const fn new(name: SiteName, file: &'static str, line: u32) -> Self {
        Self { name, file, line }
    }
}

/// What an expansion submits to inventory.
pub struct Registered(pub &'static Site);

inventory::collect!(Registered);
