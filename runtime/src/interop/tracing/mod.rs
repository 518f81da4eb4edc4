//! A `tracing` layer that times the spans which a program already has.

#[cfg(any(test, not(recording)))]
mod off;
#[cfg(recording)]
mod sites;
#[cfg(recording)]
mod timing;

use tracing_core::Subscriber;
use tracing_subscriber::{Layer, registry::LookupSpan};

/// Times every `tracing` span from enter to exit, in a row named `target::name`.
///
/// A span is timed on the stream of the annotated call around it, or else on the thread's
/// [default stream](crate::set_default_stream), or else on a guess that the report marks. Spans and
/// annotated calls nest in one call tree. Each entry is one call, so an instrumented future makes a
/// call for each poll.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(gpu_timed::layer()).init();
///
/// let span = tracing::trace_span!(target: "model", "attention");
/// span.in_scope(|| { /* counted in the row `model::attention` */ });
/// ```
///
/// The layer wants spans of every level, and hides nothing from other layers. A filter on the whole
/// subscriber hides spans from it, so give the logging layer a filter of its own:
///
/// ```
/// use tracing_subscriber::{filter::LevelFilter, prelude::*};
///
/// # let logging = tracing_subscriber::layer::Identity::new();
/// tracing_subscriber::registry()
///     .with(logging.with_filter(LevelFilter::INFO))
///     .with(gpu_timed::layer())
///     .init();
/// ```
///
/// When spans are compiled out, the layer does nothing and enables no span.
pub fn layer<S>() -> impl Layer<S> + Send + Sync
where
    S: Subscriber + for<'lookup> LookupSpan<'lookup>,
{
    #[cfg(recording)]
    return timing::Timing::default();
    #[cfg(not(recording))]
    return off::layer();
}
