//! The layer when spans are compiled out: it enables nothing, and silences no other layer.

use std::{
    marker::PhantomData,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tracing_core::{Dispatch, LevelFilter, Subscriber};
use tracing_subscriber::{
    Layer,
    layer::{Identity, Layered},
};

/// The `None` tells tracing-subscriber that a level of `OFF` is no filter on the other layers.
pub(super) type Off<S> = Layered<Level<S>, Option<Identity>, S>;

pub(super) fn layer<S: Subscriber>() -> Off<S> {
    let level = Level { stands_alone: AtomicBool::new(false), subscriber: PhantomData };
    Layer::and_then(None, level)
}

/// A bare `None` would not do: on a registry, `logging.and_then(None)` takes the `None`'s level for
/// both, and logs nothing. So `OFF` is given only by a layer that was added with `with`.
pub(super) struct Level<S> {
    stands_alone: AtomicBool,
    subscriber: PhantomData<fn(S)>,
}

impl<S: Subscriber> Layer<S> for Level<S> {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        self.stands_alone.store(dispatch.is::<Layered<Off<S>, S>>(), Relaxed);
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.stands_alone.load(Relaxed).then_some(LevelFilter::OFF)
    }
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::{prelude::*, registry};

    use super::*;

    /// The most verbose level at which the subscriber lets a span or an event be made.
    fn level<S: Subscriber + Send + Sync>(subscriber: S) -> LevelFilter {
        let dispatch = Dispatch::new(subscriber);
        let subscriber = dispatch.downcast_ref::<S>().expect("its own type");
        subscriber.max_level_hint().unwrap_or(LevelFilter::TRACE)
    }

    #[test]
    fn it_enables_nothing() {
        assert_eq!(level(registry().with(layer())), LevelFilter::OFF);
        let first = registry().with(layer()).with(Identity::new().with_filter(LevelFilter::INFO));
        assert_eq!(level(first), LevelFilter::INFO);
        let last = registry().with(Identity::new().with_filter(LevelFilter::INFO)).with(layer());
        assert_eq!(level(last), LevelFilter::INFO);
    }

    #[test]
    fn it_silences_no_other_layer() {
        let other = Identity::new;
        let levels = [
            level(registry().with(layer()).with(other())),
            level(registry().with(other()).with(layer())),
            level(registry().with(other().and_then(layer()))),
            level(registry().with(layer().and_then(other()))),
            level(registry().with(other()).with(other().and_then(layer()))),
            level(registry().with(vec![other().boxed(), layer().boxed()])),
        ];
        assert_eq!(levels, [LevelFilter::TRACE; 6]);
    }
}
