//! Made-up traces become the right driver calls, rows and stream times.

use gpu_timed_tests::{Rows, apply, case, replay};

use crate::made_up::{EVERYTHING, trace_file};

const MS: u64 = 1_000_000;

#[apply(case)]
fn every_call_of_a_trace_is_made() {
    let outcome = replay::scenario(trace_file(EVERYTHING).path(), 1).run();
    let counters = outcome.counters();
    let expected = [
        // Three, and the one from before the trace.
        ("cuLaunchKernel", 4),
        ("cuGraphLaunch", 1),
        ("cuMemcpyHtoDAsync_v2", 1),
        ("cuMemcpyDtoHAsync_v2", 1),
        ("cuMemcpyDtoDAsync_v2", 1),
        // The second has no work on the GPU.
        ("cuMemsetD8Async", 1),
        ("broken_captures", 0),
    ];
    assert_eq!(expected.map(|(name, _)| (name, counters[name])), expected);

    let report = outcome.report();
    for (name, calls) in [("step", 1), ("load", 1), ("layer", 2), ("backward", 1)] {
        assert_eq!(report.row(name).gpu.as_ref().map(|gpu| gpu.count), Some(calls), "{name}");
    }
    let roots = report.tree.iter().filter(|node| node.parent.is_none() && node.calls > 0);
    let mut roots: Vec<&str> = roots.map(|node| &*report.functions[node.function].name).collect();
    roots.sort_unstable();
    assert_eq!(roots, ["backward", "step"]);
}

/// The first kernel keeps the stream busy while all the rest is queued, so no time is the host's.
#[apply(case)]
fn queued_work_takes_its_recorded_length_times_the_slowdown() {
    let trace = trace_file(
        "range,op,kernel,0,0,,0,10,,
         api,launch,cudaLaunchKernel,0,1,,0,10,1,
         range,op,upload,0,0,,10,20,,
         api,copy,cudaMemcpyAsync,0,1,,10,20,2,
         range,op,graph,0,0,,20,30,,
         api,graph,cudaGraphLaunch,0,1,,20,30,3,
         gpu,kernel,earlier,,,7,0,500000000,,
         gpu,kernel,gemm,,,7,0,1000000,1,
         gpu,h2d,pinned,,,7,0,2000000,2,8
         gpu,memset,memset,,,7,0,3000000,3,8
         gpu,d2d,device,,,7,0,4000000,3,8",
    );
    let outcome = replay::scenario(trace.path(), 2).run();
    for (name, true_us) in [("kernel", 2_000), ("upload", 4_000), ("graph", 14_000)] {
        outcome.assert_time(name, outcome.row(name).gpu.unwrap().total_ns, true_us, 0);
    }
}

#[apply(case)]
fn the_host_keeps_the_traces_pace_and_waits_where_it_waited() {
    let trace = trace_file(
        "range,op,slow_host,0,0,,0,600000000,,
         api,launch,cudaLaunchKernel,0,1,,0,10,1,
         range,op,waits,0,0,,600000000,600000020,,
         api,launch,cudaLaunchKernel,0,1,,600000000,600000010,2,
         api,sync,cudaStreamSynchronize,0,1,,600000010,600000020,3,
         gpu,kernel,short,,,7,0,1000,1,
         gpu,kernel,long,,,9,0,50000000,2,",
    );
    let outcome = replay::scenario(trace.path(), 1).run();
    // A busy machine can only open the first span late, or stretch the second.
    assert!(outcome.row("slow_host").gpu.unwrap().total_ns > 300 * MS);
    let waits = outcome.row("waits");
    assert!(waits.host.unwrap().total_ns > 49 * MS && waits.gpu.unwrap().total_ns > 49 * MS);
}
