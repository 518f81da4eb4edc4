//! The same empty function under hotpath and under tracing.

use std::{
    cell::RefCell,
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use tracing::{Subscriber, span::Id};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

#[hotpath::measure]
#[inline(never)]
pub fn measured() {
    black_box(());
}

#[tracing::instrument]
#[inline(never)]
pub fn instrumented() {
    black_box(());
}

pub fn start() {
    // Dropping the guard would print hotpath's report among ours.
    std::mem::forget(hotpath::HotpathGuardBuilder::new("overhead").build());
    let subscriber = tracing_subscriber::registry().with(Timing::default());
    tracing::subscriber::set_global_default(subscriber).expect("the first subscriber");
}

/// The least that a timing layer can do: one total for all spans.
#[derive(Default)]
struct Timing {
    total_ns: AtomicU64,
}

thread_local! {
    static ENTERED: RefCell<Vec<Instant>> = const { RefCell::new(Vec::new()) };
}

impl<S: Subscriber> Layer<S> for Timing {
    fn on_enter(&self, _: &Id, _: Context<'_, S>) {
        ENTERED.with_borrow_mut(|entered| entered.push(Instant::now()));
    }

    fn on_exit(&self, _: &Id, _: Context<'_, S>) {
        if let Some(entered) = ENTERED.with_borrow_mut(Vec::pop) {
            self.total_ns.fetch_add(entered.elapsed().as_nanos() as u64, Relaxed);
        }
    }
}
