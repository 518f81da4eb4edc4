//! A chain of annotated async functions needs about the stack of a bare one, in a debug build too.

use std::hint::black_box;

use gpu_timed::gpu_timed;

use crate::shapes::{block_on, pause};

const STATE: usize = 32 << 10;

/// An address in the caller's frame, near enough.
#[inline(never)]
fn stack_position() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(black_box(&local)).addr()
}

/// Each function awaits the next, and the last holds a large state and returns its stack position.
macro_rules! chain {
    ($(#[$attribute:meta])? $last:ident) => {
        $(#[$attribute])?
        pub async fn $last(_: (String, u8)) -> usize {
            let state = [0_u8; STATE];
            pause().await;
            black_box(&state);
            stack_position()
        }
    };
    ($(#[$attribute:meta])? $first:ident $next:ident $($rest:ident)*) => {
        $(#[$attribute])?
        pub async fn $first(pair: (String, u8)) -> usize {
            $next(pair).await
        }
        chain!($(#[$attribute])? $next $($rest)*);
    };
}

mod bare {
    use super::*;
    chain!(a b c d e f g h i j k l m n);
}

mod timed {
    use super::*;
    chain!(#[gpu_timed] a b c d e f g h i j k l m n);
}

fn stack_bytes<F: Future<Output = usize>>(
    start: impl FnOnce((String, u8)) -> F + Send + 'static,
) -> usize {
    let measure = || {
        let future = Box::pin(start(Default::default()));
        stack_position().abs_diff(block_on(future))
    };
    std::thread::Builder::new().stack_size(32 << 20).spawn(measure).unwrap().join().unwrap()
}

#[test]
fn no_level_holds_another_copy_of_the_state() {
    let bare = stack_bytes(bare::a);
    let timed = stack_bytes(timed::a);
    assert!(timed <= bare + bare / 10 + STATE, "{timed} bytes against {bare}");
}
