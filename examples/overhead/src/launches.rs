//! What the kernels mode adds to a launch, and how much of that is CUPTI's own.
//!
//! Three processes launch the same kernels: one bare, one under a subscriber that asks CUPTI for the
//! same callbacks and records and ignores them, and one in the kernels mode. Each counts the time of
//! all its threads, since records are handled on CUPTI's.

use std::{
    alloc::{Layout, alloc, dealloc},
    ffi::c_void,
    ptr,
    time::Instant,
};

use gpu_timed::span;
use gpu_timed_tests::{Driver, Gpu, Rows, Scenario};
use libloading::Library;

use crate::rounds::median;

const TARGET_NS: f64 = 500.0;
const PROCESSES: usize = 11;
/// Few enough that a stream's queue does not fill.
const LAUNCHES_IN_A_STEP: u64 = 500;
const BUFFER: Layout = Layout::new::<[u64; 1 << 17]>();

const BARE: u8 = 0;
const IGNORED: u8 = 1;
const KERNELS_MODE: u8 = 2;

pub fn run(driver: &Driver) {
    let source = if driver.is_simulator() { "the CUPTI stand-in" } else { "NVIDIA's CUPTI" };
    // A real launch is slow, and so is starting CUDA.
    let (processes, steps) = if driver.is_simulator() { (PROCESSES, 1_000) } else { (1, 300) };
    let measure = |variant: u8| -> Option<[f64; 2]> {
        let program = Scenario::with((variant, steps), launch).driver(driver.clone());
        let mode = if variant == KERNELS_MODE { "1" } else { "0" };
        let outcome = program.env("GPU_TIMED_OUTPUT", "none").env("GPU_TIMED_KERNELS", mode).run();
        let (calling, all) = outcome.stdout.trim().split_once(' ')?;
        Some([calling.parse().ok()?, all.parse().ok()?])
    };
    let round = |_| Some([measure(BARE)?, measure(IGNORED)?, measure(KERNELS_MODE)?]);
    let Some(rounds) = (0..processes).map(round).collect::<Option<Vec<_>>>() else {
        return println!(
            "\nThe kernels mode is not measured: set GPU_TIMED_CUPTI to CUPTI's library."
        );
    };
    let row = |name: &str, figure: &dyn Fn([f64; 3]) -> f64| {
        let [calling, all] =
            [0, 1].map(|at| median(rounds.iter().map(|it| figure(it.map(|it| it[at]))).collect()));
        print!("\n  {name:<56} {calling:>11.0} {all:>11.0}");
        all
    };
    print!(
        "\n{:<58} {:>11} {:>11}",
        format!("A launch, on {source}: ns"),
        "in the call",
        "all threads"
    );
    row("bare", &|[bare, ..]| bare);
    row("under a subscriber that ignores everything", &|[_, ignored, _]| ignored);
    row("in the kernels mode", &|[.., ours]| ours);
    let added =
        row("added by our callbacks and record handling", &|[_, ignored, ours]| ours - ignored);
    match driver.is_simulator() {
        true => println!("  target {TARGET_NS}{}", if added > TARGET_NS { "  MISSED" } else { "" }),
        false => println!(),
    }
}

/// Prints the nanoseconds for a launch on the calling thread, and on all threads. It prints nothing
/// if there is no CUPTI.
fn launch((variant, steps): (u8, u64)) {
    let gpu = Gpu::new();
    let flush: Box<dyn Fn()> = match variant {
        IGNORED => match subscribe_and_ignore() {
            Some(flush) => Box::new(flush),
            None => return,
        },
        _ => Box::new(|| drop(gpu_timed::snapshot())),
    };
    let _outer = span!("outer", stream = gpu.stream);
    let step = |_| {
        let inner = span!("step");
        let start = Instant::now();
        (0..LAUNCHES_IN_A_STEP).for_each(|_| gpu.spin_us(0));
        let ns = start.elapsed().as_nanos() as f64 / LAUNCHES_IN_A_STEP as f64;
        drop(inner);
        gpu.synchronize();
        ns
    };
    step(0);
    let before_ns = process_time_ns();
    let calling_ns = median((0..steps).map(step).collect());
    flush();
    let all_ns = (process_time_ns() - before_ns) / (steps * LAUNCHES_IN_A_STEP) as f64;
    // A cheap launch proves nothing if its kernel was lost.
    match gpu_timed::snapshot().row("step").launched {
        Some(work) => assert_eq!(work.kernels, (steps + 1) * LAUNCHES_IN_A_STEP),
        None if variant == KERNELS_MODE => return,
        None => {}
    }
    println!("{calling_ns} {all_ns}");
}

fn process_time_ns() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place to write to.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// Gives the function that flushes.
fn subscribe_and_ignore() -> Option<impl Fn()> {
    const DRIVER_DOMAIN: usize = 1;
    const LAUNCH_KERNEL: usize = 307;
    const KERNEL_RECORDS: usize = 10;

    extern "C" fn ignore(_: *mut c_void, _: u32, _: u32, _: *const c_void) {}
    extern "C" fn lend(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
        // SAFETY: the layout is not empty.
        *buffer = unsafe { alloc(BUFFER) };
        *size = BUFFER.size();
        *most_records = 0;
    }
    unsafe extern "C" fn take_back(_: usize, _: u32, buffer: *mut u8, _: usize, _: usize) {
        // SAFETY: `lend` allocated it.
        unsafe { dealloc(buffer, BUFFER) };
    }

    let file = std::env::var_os("GPU_TIMED_CUPTI").unwrap_or("libcupti.so.13".into());
    // SAFETY: it is CUPTI, and is never unloaded.
    let library: &Library = Box::leak(Box::new(unsafe { Library::new(file) }.ok()?));
    let call = move |name: &str, [a, b, c, d]: [usize; 4]| {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> i32;
        // SAFETY: each of these takes up to four integers or pointers, in registers.
        unsafe { (library.get::<Function>(name).ok()?(a, b, c, d) == 0).then_some(()) }
    };
    let address = |function: *const ()| function.expose_provenance();
    let mut subscriber: usize = 0;
    call(
        "cuptiSubscribe",
        [ptr::from_mut(&mut subscriber).expose_provenance(), address(ignore as _), 0, 0],
    )?;
    call("cuptiEnableCallback", [1, subscriber, DRIVER_DOMAIN, LAUNCH_KERNEL])?;
    call("cuptiActivityRegisterCallbacks", [address(lend as _), address(take_back as _), 0, 0])?;
    call("cuptiActivityEnable", [KERNEL_RECORDS, 0, 0, 0])?;
    Some(move || call("cuptiActivityFlushAll", [0; 4]).expect("the flush"))
}
