//! Programs that have no driver, no device, or no use for either.

use gpu_timed_tests::{Driver, Gpu, Outcome, Rows, Scenario, Setting, apply, case, tables};

use crate::support::{Figures, kernel, on_host};

fn never_uses_cuda() {
    (0..3).for_each(|_| on_host());
}

fn tries_cuda_first() {
    assert!(cudarc::driver::CudaContext::new(0).is_err());
    never_uses_cuda();
}

#[track_caller]
fn assert_host_times_only(outcome: &Outcome, note: &str) {
    let report = outcome.report();
    let row = report.row("on_host");
    assert_eq!((row.counts(), row.device, row.stream), ((0, vec![("no_device", 3)]), None, None));
    assert!(row.host.as_ref().is_some_and(|host| host.count == 3 && host.min_ns >= 990_000));
    let json = outcome.json("report.json");
    let mut rows = json["functions"].as_array().unwrap().iter();
    assert!(rows.all(|row| ["gpu", "memory"].map(|key| row.get(key)) == [Some(&().into()); 2]));
    assert_eq!(report.notes.iter().map(|note| &note.kind).collect::<Vec<_>>(), [note]);
    assert_eq!(tables(&outcome.stderr), 1);
}

fn folder_in(variable: &str) -> Driver {
    let folder = std::env::var_os(variable);
    Driver::Folder(
        folder
            .unwrap_or_else(|| panic!("set {variable}: see docs/contributing/simulator.md"))
            .into(),
    )
}

#[apply(case)]
fn without_a_driver_there_are_host_times_and_one_note() {
    let outcome = Scenario::new(never_uses_cuda).driver(Driver::Absent).run();
    assert_host_times_only(&outcome, "no_driver");
}

#[apply(case)]
#[ignore = "needs NVIDIA's stub library in NVIDIA_STUB_DIR"]
fn nvidias_stub_counts_as_no_driver() {
    for program in [never_uses_cuda, tries_cuda_first] {
        let outcome = Scenario::new(program).driver(folder_in("NVIDIA_STUB_DIR")).run();
        assert_host_times_only(&outcome, "no_driver");
    }
}

#[apply(case)]
#[ignore = "needs NVIDIA's driver in NVIDIA_DRIVER_DIR, and no GPU"]
fn nvidias_driver_without_a_device_gives_host_times() {
    for program in [never_uses_cuda, tries_cuda_first] {
        let outcome = Scenario::new(program).driver(folder_in("NVIDIA_DRIVER_DIR")).run();
        assert_host_times_only(&outcome, "no_context");
    }
}

#[apply(case)]
fn a_driver_without_a_device_gives_host_times() {
    let outcome = Scenario::new(tries_cuda_first).set(Setting::Devices(0)).run();
    assert_host_times_only(&outcome, "no_context");
}

#[apply(case)]
fn a_program_that_never_uses_cuda_gets_no_context() {
    let outcome = Scenario::new(never_uses_cuda).simulated().run();
    assert_host_times_only(&outcome, "no_context");
    assert_eq!(["cuInit", "contexts_created"].map(|name| outcome.counters()[name]), [0, 0]);
}

#[apply(case)]
fn a_context_that_the_program_released_is_not_brought_back() {
    let outcome = Scenario::new(|| {
        // It stays current on this thread, though it is no longer active.
        drop(Gpu::new());
        never_uses_cuda();
    })
    .simulated()
    .run();
    assert_eq!((outcome.counters()["contexts_created"], outcome.row("on_host").gpu), (1, None));
    assert!(outcome.report().notes_of("driver_error").is_empty());
}

#[apply(case)]
fn cuda_may_start_long_after_the_first_span() {
    let report = Scenario::new(|| {
        (0..3).for_each(|_| on_host());
        let gpu = Gpu::new().on_legacy_stream();
        on_host();
        kernel(&gpu, 100);
    })
    .run()
    .report();
    let mut rows: Vec<_> = report.rows("on_host").iter().map(|row| row.counts()).collect();
    rows.sort();
    assert_eq!(rows, [(0, vec![("no_device", 3)]), (1, vec![])]);
    assert_eq!(report.row("kernel").counts(), (1, vec![]));
}
