//! The CUPTI stand-in's own rules, through a bare client and with no span involved.

use std::{
    ptr::from_mut,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::{result, sys};
use gpu_timed_tests::{
    Gpu, Graph, Mapped, Pooled, Scenario, Setting, apply, case,
    cupti::{self, DriverCall, Record, Subscriber},
    simulator,
};

/// Of a kernel's record.
const STREAM: usize = 48;

static HEARD: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn recording() -> (Gpu, Subscriber) {
    let (gpu, subscriber) = (Gpu::new(), Subscriber::keeping_records());
    subscriber.set_records(true);
    (gpu, subscriber)
}

fn records_after(gpu: &Gpu, subscriber: Subscriber) -> Vec<Record> {
    gpu.context().synchronize().unwrap();
    subscriber.take_records()
}

fn violations(scenario: Scenario, version: u32) -> String {
    let scenario = scenario.simulated().env("CUPTI_STAND_IN", format!("version={version}"));
    let (outcome, violations) = scenario.spawn().wait_for_violations();
    assert_eq!(outcome.status.success(), violations.is_empty(), "{}", outcome.stderr);
    violations
}

/// Runs `work` while another thread is held inside `call`, by a full queue.
fn while_a_thread_is_in(gpu: &Gpu, call: impl Fn() + Sync, work: impl FnOnce()) {
    simulator::set(Setting::Queue(Some(1)));
    let hold = gpu.hold();
    thread::scope(|scope| {
        scope.spawn(|| (call(), call()));
        simulator::wait_for("stuck_threads", 1);
        work();
        drop(hold);
    });
}

#[apply(case)]
fn a_record_carries_the_id_that_cupti_gives_its_stream() {
    let program = || {
        let (gpu, subscriber) = recording();
        let id_of = |gpu: &Gpu| {
            gpu.spin_us(1);
            let [record] = &records_after(gpu, subscriber)[..] else { panic!("not one record") };
            assert_eq!(record.field::<u32>(STREAM), subscriber.stream_id(&gpu.stream));
            subscriber.stream_id(&gpu.stream)
        };
        let own = gpu.on_per_thread_stream();
        let mut ids =
            [&gpu, &gpu.on_new_stream(), &gpu.on_legacy_stream(), &own].map(id_of).to_vec();
        ids.push(thread::scope(|scope| scope.spawn(|| id_of(&own)).join().unwrap()));
        assert_eq!(std::collections::BTreeSet::from_iter(&ids).len(), 5, "{ids:?}");
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn only_a_graphs_first_branch_carries_the_launching_streams_id() {
    let program = || {
        let (gpu, subscriber) = recording();
        let (side, launcher) = (gpu.on_new_stream(), gpu.on_new_stream());
        let graph = Graph::capture(&gpu, || {
            side.stream.join(&gpu.stream).unwrap();
            [&gpu, &side].iter().for_each(|gpu| gpu.spin_us(1));
            gpu.stream.join(&side.stream).unwrap();
            gpu.spin_us(1);
        });
        graph.launch(&launcher);
        let ids = Vec::from_iter(records_after(&gpu, subscriber).iter().map(|it| it.field(STREAM)));
        let [own, others @ ..] =
            [&launcher, &gpu, &side].map(|it| subscriber.stream_id(&it.stream));
        assert!(ids[0] == own && ids[2] == own && ids[1] != own && !others.contains(&ids[1]));
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn records_have_a_kernels_shape_and_a_copys_kinds_of_memory() {
    let program = || {
        let (gpu, subscriber) = recording();
        gpu.spin_shaped_us(1, [2, 3, 4], [5, 6, 7]);
        let _uploaded = gpu.stream.clone_htod(&[0_u8; 64]).unwrap();
        gpu.read_back(64);
        gpu.read_back_pinned(64);
        let records = records_after(&gpu, subscriber);
        assert_eq!(records[0].field::<[i32; 6]>(52), [2, 3, 4, 5, 6, 7]);
        let kinds = Vec::from_iter(records[1..].iter().map(|copy| copy.field::<[u8; 2]>(5)));
        assert_eq!(kinds, [[1, 3], [3, 1], [3, 2]]);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn one_record_can_be_stamped_early() {
    let program = || {
        let (gpu, subscriber) = recording();
        let hold = gpu.hold();
        gpu.spin_us(1);
        simulator::set(Setting::StampEarly(Duration::from_secs(100)));
        [2, 3].into_iter().for_each(|us| gpu.spin_us(us));
        drop(hold);
        let records = records_after(&gpu, subscriber);
        let times = records
            .iter()
            .map(|it| [it.start_ns(), it.end_ns()].map(|ns| (ns - records[0].start_ns()) / 1_000));
        assert_eq!(
            Vec::from_iter(times),
            [[0, 2], [99_999_999, 100_000_000], [100_000_002, 100_000_005]]
        );
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn an_exit_callback_may_query_the_driver_and_is_entered_again() {
    fn listener(call: &DriverCall) {
        // SAFETY: the slot is this call's, and an allocation's first parameter points to its address.
        unsafe {
            if !call.is_exit() {
                return *call.correlation_data = call.correlation.into();
            }
            if call.name() == "cuMemAllocAsync" {
                let (address, mut device) = (**call.parameters.cast::<*const u64>(), 9_u32);
                let ordinal = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
                sys::cuPointerGetAttribute((&raw mut device).cast(), ordinal, address);
                HEARD.lock().unwrap().push(format!("device {device}"));
            }
            assert_eq!(*call.correlation_data, u64::from(call.correlation));
        }
        HEARD.lock().unwrap().push(format!("{} in context {}", call.name(), call.context != 0));
    }
    let program = || {
        let gpu = Gpu::on_device(1);
        Subscriber::keeping_records().listen(&["cuMemAllocAsync", "cuPointer"], listener);
        thread::scope(|scope| _ = scope.spawn(|| drop(Pooled::mib(&gpu, 1))));
        let heard = [
            "cuPointerGetAttribute in context false",
            "device 1",
            "cuMemAllocAsync in context false",
        ];
        assert_eq!(*HEARD.lock().unwrap(), heard);
    };
    Scenario::new(program).set(Setting::Devices(2)).run();
}

#[apply(case)]
fn no_other_driver_call_may_be_made_in_a_callback() {
    let program = |is_at_exit: bool| {
        let gpu = Gpu::new();
        let query_at_entry =
            |call: &DriverCall| _ = (!call.is_exit()).then(result::ctx::get_current);
        let wait_at_exit = |call: &DriverCall| _ = call.is_exit().then(result::ctx::synchronize);
        let listener = if is_at_exit { wait_at_exit } else { query_at_entry };
        Subscriber::keeping_records().listen(&["cuLaunch"], listener);
        gpu.spin_us(1);
    };
    for (is_at_exit, call) in [(false, "cuCtxGetCurrent"), (true, "cuCtxSynchronize")] {
        let found = violations(Scenario::with(is_at_exit, program), 130_200);
        assert!(found.contains(&format!("{call}: a CUPTI callback may not call CUDA")), "{found}");
    }
}

#[apply(case)]
fn loading_mapping_and_capturing_have_callbacks() {
    let program = || {
        let gpu = Gpu::new();
        let prefixes = ["cuModule", "cuMem", "cuGraph", "cuStreamBegin", "cuStreamEnd"];
        Subscriber::keeping_records().listen(&prefixes, |call| {
            HEARD.lock().unwrap().extend(call.is_exit().then(|| call.name().to_owned()));
        });
        drop(gpu.with_prefix("other_"));
        drop(Mapped::mib(0, 2));
        Graph::capture(&gpu, || ()).launch(&gpu);
        let heard = "cuModuleLoadData cuModuleGetFunction cuModuleUnload cuMemCreate \
            cuMemAddressReserve cuMemMap cuMemUnmap cuMemRelease cuMemAddressFree \
            cuStreamBeginCapture_v2 cuStreamEndCapture cuGraphInstantiateWithFlags cuGraphDestroy \
            cuGraphLaunch cuGraphExecDestroy";
        assert_eq!(HEARD.lock().unwrap().join(" "), heard);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn work_gets_records_if_they_were_on_at_its_launch_however_old_its_graph() {
    let program = || {
        let gpu = Gpu::new();
        let graph = Graph::capture(&gpu, || [2, 3].into_iter().for_each(|us| gpu.spin_us(us)));
        let (subscriber, hold) = (Subscriber::keeping_records(), gpu.hold());
        gpu.spin_us(1);
        subscriber.set_records(true);
        graph.launch(&gpu);
        gpu.spin_us(4);
        subscriber.set_records(false);
        gpu.spin_us(5);
        drop(hold);
        let records = records_after(&gpu, subscriber);
        let lengths_us = records.iter().map(|it| (it.end_ns() - it.start_ns()) / 1_000);
        assert_eq!(Vec::from_iter(lengths_us), [2, 3, 4]);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn subscribing_survives_plain_launches_and_not_graphs() {
    let program = |with_graph: bool| {
        let gpu = Gpu::new();
        let graph = Graph::capture(&gpu, || gpu.spin_us(1));
        let launch = || if with_graph { graph.launch(&gpu) } else { gpu.spin_us(1) };
        while_a_thread_is_in(&gpu, launch, || {
            let subscriber = Subscriber::keeping_records();
            if !with_graph {
                subscriber.set_records(true);
            }
        });
    };
    let found = |with_graph, version| violations(Scenario::with(with_graph, program), version);
    assert!(
        found(true, 130_001).contains("cuptiSubscribe while another thread is in cuGraphLaunch")
    );
    assert_eq!([found(false, 130_001), found(true, 130_500)], ["", ""]);
}

#[apply(case)]
fn records_may_not_be_switched_beside_a_launch_or_a_graph_call() {
    let program = |(with_graph, was_on, is_on): (bool, bool, bool)| {
        let (gpu, subscriber) = (Gpu::new(), Subscriber::keeping_records());
        let graph = Graph::capture(&gpu, || gpu.spin_us(1));
        subscriber.set_records(was_on);
        subscriber.set_records(!is_on);
        let launch = || if with_graph { graph.launch(&gpu) } else { gpu.spin_us(1) };
        while_a_thread_is_in(&gpu, launch, || subscriber.set_records(is_on));
    };
    for (case, text) in [
        ((true, false, true), "enabled while another thread is in cuGraphLaunch"),
        ((false, true, true), "enabled while another thread is in cuLaunchKernel"),
        ((true, true, false), "disabled while another thread is in cuGraphLaunch"),
        ((false, true, false), "disabled while another thread is in cuLaunchKernel"),
    ] {
        let found = violations(Scenario::with(case, program), 130_500);
        assert!(found.contains(text), "{case:?}: {found}");
    }
}

#[apply(case)]
fn records_may_be_switched_while_a_thread_is_held_in_its_entry_callback() {
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    static FENCE: Mutex<()> = Mutex::new(());
    let program = || {
        let (gpu, subscriber) = recording();
        subscriber.set_records(false);
        subscriber
            .listen(&["cuLaunch"], |_| _ = (IS_HELD.store(true, SeqCst), FENCE.lock().is_ok()));
        thread::scope(|scope| {
            let _closed = FENCE.lock();
            scope.spawn(|| gpu.spin_us(1));
            while !IS_HELD.load(SeqCst) {
                thread::yield_now();
            }
            subscriber.set_records(true);
        });
        assert_eq!(records_after(&gpu, subscriber).len(), 1);
    };
    Scenario::new(program).simulated().run();
}

#[apply(case)]
fn some_versions_cannot_disable_their_records_at_all() {
    for (version, can) in [(22, false), (26, false), (27, true), (130_000, false), (130_001, true)]
    {
        let found = violations(Scenario::new(|| recording().1.set_records(false)), version);
        assert_eq!(
            found.contains("disabling kernel records can crash"),
            !can,
            "{version}: {found}"
        );
    }
}

#[apply(case)]
fn versions_before_26_cannot_flush_another_threads_own_buffer() {
    let program = |mut is_per_thread: u8| {
        let (gpu, subscriber) = (Gpu::new(), Subscriber::keeping_records());
        let mut size: usize = 1;
        let (size, value) = (from_mut(&mut size), from_mut(&mut is_per_thread));
        let arguments = [9, size.expose_provenance(), value.expose_provenance()];
        // SAFETY: the attribute is one byte.
        assert_eq!(unsafe { cupti::call("cuptiActivitySetAttribute", &arguments) }, 0);
        subscriber.set_records(true);
        thread::scope(|scope| _ = scope.spawn(|| gpu.spin_us(1)));
        assert_eq!(records_after(&gpu, subscriber).len(), 1);
    };
    let found =
        |is_per_thread, version| violations(Scenario::with(is_per_thread, program), version);
    assert!(found(1, 24).contains("not thread-safe"));
    assert_eq!([found(0, 24), found(1, 26)], ["", ""]);
}

#[apply(case)]
fn one_record_for_a_whole_graph_is_refused() {
    // SAFETY: it takes a kind.
    let program = || _ = (recording(), unsafe { cupti::call("cuptiActivityEnable", &[51]) });
    assert!(violations(Scenario::new(program), 130_200).contains("kind 51"));
}

/// The host's figures are only lower bounds, which no load on the machine can break.
#[apply(case)]
fn tracing_costs_what_it_did_on_an_h100_and_some_of_that_for_good() {
    let program = || {
        let gpu = Gpu::new();
        let graph = Graph::capture(&gpu, || (0..1_000).for_each(|_| gpu.spin_us(10)));
        let check = |launch_ns: u128, node_ns: u128, traced_us: &str| {
            let start = Instant::now();
            (0..1_000).for_each(|_| gpu.spin_us(0));
            assert!(start.elapsed().as_nanos() > 970 * launch_ns);
            gpu.synchronize();
            let start = Instant::now();
            graph.launch(&gpu);
            assert!(start.elapsed().as_nanos() > 970 * node_ns);

            let timing = Some(sys::CUevent_flags::CU_EVENT_DEFAULT);
            let hold = gpu.hold();
            let start = gpu.stream.record_event(timing).unwrap();
            (0..1_000).for_each(|_| gpu.spin_us(10));
            let end = gpu.stream.record_event(timing).unwrap();
            drop(hold);
            assert_eq!(format!("{:.2}", start.elapsed_ms(&end).unwrap()), traced_us);
        };
        let subscriber = Subscriber::try_new().unwrap();
        check(2_900, 200, "11.73");
        subscriber.set_records(true);
        check(3_700, 900, "11.91");
        subscriber.set_records(false);
        check(3_240, 200, "11.73");
    };
    Scenario::new(program).set(Setting::Costs(true)).run();
}
