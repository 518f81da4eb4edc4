//! The site of each `tracing` callsite, made when its first span is entered.

use std::{cell::RefCell, collections::BTreeMap, sync::Mutex};

use rustc_hash::FxHashMap;
use tracing_core::Metadata;

use crate::{
    record::Inside,
    registry::{Site, SiteName},
    sync::lock,
};

/// By the address of the callsite's metadata.
static SITES: Mutex<BTreeMap<usize, &'static Site>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// What this thread has looked up, so that threads share no lock on each call.
    static KNOWN: RefCell<FxHashMap<usize, &'static Site>> = RefCell::default();
}

pub(super) fn site_of(metadata: &'static Metadata<'static>) -> Option<&'static Site> {
    let _inside = Inside::enter()?;
    let address = std::ptr::from_ref(metadata).addr();
    let shared = || *lock(&SITES).entry(address).or_insert_with(|| new_site(metadata));
    let known = KNOWN.try_with(|known| *known.borrow_mut().entry(address).or_insert_with(shared));
    Some(known.unwrap_or_else(|_| shared()))
}

/// Leaked, since a callsite too lasts as long as the process.
#[cold]
fn new_site(metadata: &'static Metadata<'static>) -> &'static Site {
    let name = match metadata.target() {
        "" => metadata.name(),
        target => format!("{target}::{}", metadata.name()).leak(),
    };
    let (file, line) = (metadata.file().unwrap_or_default(), metadata.line().unwrap_or_default());
    Box::leak(Box::new(Site::new(SiteName::Given(name), file, line)))
}
