//! Does a span cost more while many async spans are open, as in a busy server?

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    hint::black_box,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use cudarc::driver::CudaStream;
use gpu_timed::gpu_timed;
use gpu_timed_tests::Gpu;

use crate::{
    calls::assert_all_timed,
    events::Floor,
    peek::longest_span,
    rounds::{Contender, Timing, heading, race, row_of_ratio},
};

const FEW: usize = 10;
const MANY: usize = 20_000;
const ROUNDS: usize = 61;
const CALLS: u32 = 384;

#[gpu_timed]
#[inline(never)]
fn plain(stream: &Arc<CudaStream>) {
    black_box(stream);
}

/// Ends when it is polled a second time.
#[gpu_timed]
async fn request(stream: &Arc<CudaStream>) {
    black_box(stream);
    let mut was_polled = false;
    poll_fn(
        |_| if std::mem::replace(&mut was_polled, true) { Poll::Ready(()) } else { Poll::Pending },
    )
    .await;
}

/// Requests that have begun, the oldest first.
struct Requests<'a> {
    stream: &'a Arc<CudaStream>,
    open: VecDeque<Pin<Box<dyn Future<Output = ()> + 'a>>>,
}

impl Requests<'_> {
    fn begin(&mut self) {
        let mut request = Box::pin(request(self.stream));
        assert!(request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        self.open.push_back(request);
    }

    fn end_oldest(&mut self) {
        let mut request = self.open.pop_front().expect("an open request");
        assert!(request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
    }
}

pub fn run() {
    let gpu = Gpu::new();
    let _weights = gpu.alloc_mib(64);
    let floor = Floor::new(&gpu);
    let requests = RefCell::new(Requests { stream: &gpu.stream, open: VecDeque::new() });
    let among = |count: usize| -> [Timing; 3] {
        while requests.borrow().open.len() < count {
            requests.borrow_mut().begin();
        }
        let contenders = [
            Contender::each("the floor", || floor.call()),
            Contender::each("a span", || plain(&gpu.stream)),
            Contender::each("an async span, which replaces the oldest", || {
                requests.borrow_mut().begin();
                requests.borrow_mut().end_oldest();
            }),
        ];
        race(ROUNDS, CALLS, || gpu.synchronize(), contenders)
    };
    // The few come first, so that they inherit no cost from the many. The two cannot take turns, so
    // each takes turns with the floor.
    let [floor_among_few, among_few @ ..] = among(FEW);
    let stall_among_few = longest_span(|| plain(&gpu.stream));
    let [floor_among_many, among_many @ ..] = among(MANY);
    heading("Among 20,000 open async spans", "× among 10");
    for (few, many) in among_few.iter().zip(&among_many) {
        row_of_ratio(many, many.over(&floor_among_many) / few.over(&floor_among_few), Some(2.0));
    }
    let stall = longest_span(|| plain(&gpu.stream));
    row_of_ratio(&stall, stall.ns() / stall_among_few.ns(), None);
    (0..MANY).for_each(|_| requests.borrow_mut().end_oldest());
    assert_all_timed();
}
