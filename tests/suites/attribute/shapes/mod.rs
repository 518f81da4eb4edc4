//! Any function that compiles bare compiles annotated, without a warning, and behaves the same.
//!
//! The consumer crates build these files too: in each edition, and with spans compiled out.

#![forbid(unsafe_code)]

mod borrows;
mod drop_order;
mod fragments;
mod futures;
mod guard;
mod hygiene;
mod lints;
mod signatures;

use std::{
    future::Future,
    pin::pin,
    task::{Context, Poll, Waker},
};

pub fn poll_once<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = poll_once(future.as_mut()) {
            return output;
        }
    }
}

/// Is pending once.
pub fn pause() -> impl Future<Output = ()> + Send {
    let mut polls = 0;
    std::future::poll_fn(move |_| {
        polls += 1;
        if polls == 1 { Poll::Pending } else { Poll::Ready(()) }
    })
}

/// Defines each item twice: as it is in the module `bare`, and annotated in `timed`.
macro_rules! twins {
    ($($item:item)*) => {
        mod bare {
            use super::*;
            $($item)*
        }

        mod timed {
            use super::*;
            $(#[gpu_timed::gpu_timed] $item)*
        }
    };
}
use twins;
