//! The layer beside other layers, and under filters.

use gpu_timed_tests::{Driver, Outcome, Scenario, apply, case};
use tracing::{Event, Subscriber, span::Id};
use tracing_subscriber::{
    Layer,
    filter::{LevelFilter, Targets},
    layer::Context,
    prelude::*,
    registry,
    registry::LookupSpan,
};

use crate::paths;

/// Prints all that it is shown.
struct Log;

impl<S: Subscriber + for<'lookup> LookupSpan<'lookup>> Layer<S> for Log {
    fn on_enter(&self, span: &Id, context: Context<'_, S>) {
        println!("enter {:?}", context.metadata(span).map(|span| span.name()));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let span = context.event_span(event).map(|span| span.name());
        println!("{} in {span:?}", event.metadata().level());
    }
}

fn serve() {
    let _request = tracing::info_span!(target: "server", "request").entered();
    let _attention = tracing::trace_span!(target: "model", "attention").entered();
    tracing::info!("done");
    tracing::trace!("detail");
}

fn run(program: fn()) -> Outcome {
    Scenario::new(program).driver(Driver::Absent).run()
}

#[apply(case)]
fn a_filtered_layer_sees_what_it_sees_alone() {
    let alone = run(|| {
        registry().with(Log.with_filter(LevelFilter::INFO)).init();
        serve();
    });
    assert_eq!(alone.stdout, "enter Some(\"request\")\nINFO in Some(\"request\")\n");
    let before = run(|| {
        registry().with(gpu_timed::layer()).with(Log.with_filter(LevelFilter::INFO)).init();
        serve();
    });
    let after = run(|| {
        registry().with(Log.with_filter(LevelFilter::INFO)).with(gpu_timed::layer()).init();
        serve();
    });
    for outcome in [before, after] {
        assert_eq!(outcome.stdout, alone.stdout);
        assert_eq!(paths(&outcome.report()), ["request x1", "request/attention x1"]);
    }
}

#[apply(case)]
fn the_layers_own_filter_hides_nothing_from_others() {
    let outcome = run(|| {
        let model = Targets::new().with_target("model", LevelFilter::TRACE);
        registry().with(Log).with(gpu_timed::layer().with_filter(model)).init();
        serve();
    });
    assert_eq!(outcome.stdout.lines().count(), 4);
    assert_eq!(paths(&outcome.report()), ["attention x1"]);
}

#[apply(case)]
fn a_filter_on_the_whole_subscriber_holds_for_the_layer_too() {
    let outcome = run(|| {
        registry().with(LevelFilter::INFO).with(gpu_timed::layer()).init();
        serve();
    });
    assert_eq!(paths(&outcome.report()), ["request x1"]);
}

#[apply(case)]
fn two_subscribers_share_a_callsites_row() {
    let outcome = run(|| {
        for _ in 0..2 {
            let work =
                || tracing::subscriber::with_default(registry().with(gpu_timed::layer()), serve);
            std::thread::spawn(work).join().expect("no panic");
        }
    });
    assert_eq!(paths(&outcome.report()), ["request x2", "request/attention x2"]);
}
