//! A call that `GPU_TIMED_BUDGET=1%` leaves out.

use std::{hint::black_box, sync::Arc, thread, time::Duration};

use cudarc::driver::CudaStream;
use gpu_timed::{gpu_timed, span};
use gpu_timed_tests::Gpu;

use crate::rounds::{Contender, heading, race, row};

#[gpu_timed]
#[inline(never)]
fn inheriting() {
    black_box(());
}

#[gpu_timed]
#[inline(never)]
fn naming(stream: &Arc<CudaStream>) {
    black_box(stream);
}

/// Nearly all of these calls are left out. The few that are timed count against them.
pub fn run() {
    let gpu = Gpu::new();
    let inherits = Contender::whole("left out, inside a span", |calls| {
        let _outer = span!("outer", stream = gpu.stream);
        (0..calls).for_each(|_| inheriting());
    });
    let names = Contender::each("left out, naming its stream", || naming(&gpu.stream));
    // Lets hotpath's own thread catch up, outside anyone's time.
    let settle = || thread::sleep(Duration::from_millis(1));
    #[cfg(feature = "peers")]
    let (timings, ratio, target) = {
        crate::peers::start();
        let hotpath = Contender::each("#[hotpath::measure]", crate::peers::measured);
        (race(301, 4_096, settle, [hotpath, inherits, names]), "× hotpath", Some(1.0))
    };
    #[cfg(not(feature = "peers"))]
    let (timings, ratio, target) = (race(301, 4_096, settle, [inherits, names]), "× first", None);
    heading("One call under a budget of 1%", ratio);
    for (index, timing) in timings.iter().enumerate() {
        row(timing, &timings[0], target.filter(|_| index > 0));
    }
}
