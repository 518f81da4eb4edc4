//! Does a span cost more deep in a recursion, or once many streams have been busy together?

use std::{hint::black_box, sync::Arc, thread};

use cudarc::driver::CudaStream;
use gpu_timed::gpu_timed;
use gpu_timed_tests::Gpu;

use crate::{
    events::Floor,
    rounds::{Contender, Timing, heading, race, row_of_ratio},
};

const DEPTH: u32 = 30_000;
const STREAMS: usize = 10_000;

#[gpu_timed]
#[inline(never)]
fn plain(stream: &Arc<CudaStream>) {
    black_box(stream);
}

#[gpu_timed]
fn descend<T>(stream: &Arc<CudaStream>, depth: u32, at_the_bottom: &dyn Fn() -> T) -> T {
    if depth == 0 { at_the_bottom() } else { descend(stream, depth - 1, at_the_bottom) }
}

pub fn run() {
    let with_room = thread::Builder::new().stack_size(256 << 20);
    with_room.spawn(compare).expect("a thread").join().expect("it ends");
}

fn compare() {
    let gpu = Gpu::new();
    let _weights = gpu.alloc_mib(64);
    let floor = Floor::new(&gpu);
    // The cases cannot take turns with each other, so each takes turns with the floor.
    let measure = |name: &'static str| -> (f64, Timing) {
        let contenders = [
            Contender::each("the floor", || floor.call()),
            Contender::each(name, || plain(&gpu.stream)),
        ];
        let [floor, span] = race(61, 384, || gpu.synchronize(), contenders);
        (span.over(&floor), span)
    };
    let (usual, _) = measure("a span");
    let deep = descend(&gpu.stream, DEPTH, &|| measure("a span, 30,000 calls deep"));

    let others: Vec<Gpu> = (0..STREAMS).map(|_| gpu.on_new_stream()).collect();
    let hold = gpu.hold();
    others.iter().for_each(|other| plain(&other.stream));
    drop(hold);
    drop((gpu_timed::snapshot(), others));
    let after_streams = measure("a span, after 10,000 streams were busy together");

    heading("At the extremes", "× usual");
    for (ratio, timing) in [deep, after_streams] {
        row_of_ratio(&timing, ratio / usual, None);
    }
}
