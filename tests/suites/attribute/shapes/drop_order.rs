//! Arguments, locals and temporaries drop in the bare function's order.

use std::{cell::RefCell, future::Future};

use super::{block_on, pause, poll_once, twins};

thread_local!(static DROPS: RefCell<String> = const { RefCell::new(String::new()) });

pub struct Loud(char);

impl Drop for Loud {
    fn drop(&mut self) {
        DROPS.with_borrow_mut(|drops| drops.push(self.0));
    }
}

pub struct Pair {
    first: Loud,
    _second: Loud,
}

fn pair(first: char, second: char) -> Pair {
    Pair { first: Loud(first), _second: Loud(second) }
}

fn drops(work: impl FnOnce()) -> String {
    work();
    DROPS.take()
}

/// One type for each twin's methods.
pub struct Owner<const TIMED: bool>(Loud);

#[async_trait::async_trait]
trait Boxed {
    async fn boxed(self, a: Loud, _: Loud, c: Loud, pair: (Loud, Loud));
}

twins! {
    pub fn plain(a: Loud, _: Loud, _c: Loud, (d, _): (Loud, Loud), Pair { first, .. }: Pair) -> char {
        let _local = Loud('l');
        assert_eq!([a.0, d.0, first.0], ['a', 'd', 'f']);
        Loud('t').0
    }

    pub async fn waiting(a: Loud, _: Loud, _c: Loud, (d, _): (Loud, Loud), Pair { first, .. }: Pair) -> char {
        let _local = Loud('l');
        pause().await;
        assert_eq!([first.0, d.0, a.0], ['f', 'd', 'a']);
        Loud('t').0
    }

    pub async fn by_reference([ref a, b]: [Loud; 2], mut c: Loud, (_, ref mut e): (Loud, Loud)) {
        c.0 = c.0.to_ascii_uppercase();
        std::mem::swap(&mut c, e);
        drop(b);
        pause().await;
        assert_eq!(a.0, 'a');
    }

    pub fn unwinding(_a: Loud, _b: Loud) {
        let _local = Loud('l');
        std::panic::resume_unwind(Box::new(()));
    }
}

macro_rules! methods {
    ($timed:literal $(, #[$attribute:meta])?) => {
        $(#[$attribute])?
        impl Owner<$timed> {
            async fn unmentioned(self, _b: Loud) {
                pause().await;
            }

            async fn one_field(self, b: Loud) -> bool {
                pause().await;
                b.0 == self.0.0
            }
        }

        $(#[$attribute])?
        #[async_trait::async_trait]
        impl Boxed for Owner<$timed> {
            async fn boxed(self, _a: Loud, _: Loud, c: Loud, (d, _): (Loud, Loud)) {
                pause().await;
                assert_ne!(c.0, d.0);
            }
        }
    };
}
methods!(false);
methods!(true, #[gpu_timed::gpu_timed]);

/// The drops when a future is never polled, cancelled at its pause, and finished.
fn fates<F: Future>(start: impl Fn() -> F) -> [String; 3] {
    [
        drops(|| drop(start())),
        drops(|| assert!(poll_once(Box::pin(start()).as_mut()).is_pending())),
        drops(|| drop(block_on(start()))),
    ]
}

macro_rules! with_five {
    ($function:path) => {
        $function(Loud('a'), Loud('b'), Loud('c'), (Loud('d'), Loud('e')), pair('f', 'g'))
    };
}

#[test]
fn in_a_function() {
    let bare = drops(|| assert_eq!(with_five!(bare::plain), 't'));
    assert_eq!(bare.len(), 9);
    assert_eq!(drops(|| assert_eq!(with_five!(timed::plain), 't')), bare);
}

#[test]
fn while_unwinding() {
    for function in [bare::unwinding, timed::unwinding] {
        let call = || assert!(std::panic::catch_unwind(|| function(Loud('a'), Loud('b'))).is_err());
        assert_eq!(drops(call), "lba");
    }
}

#[test]
fn in_an_async_function() {
    assert_eq!(fates(|| with_five!(timed::waiting)), fates(|| with_five!(bare::waiting)));
    assert_eq!(
        fates(|| timed::by_reference([Loud('a'), Loud('b')], Loud('c'), (Loud('d'), Loud('e')))),
        fates(|| bare::by_reference([Loud('a'), Loud('b')], Loud('c'), (Loud('d'), Loud('e')))),
    );
}

#[test]
fn in_async_methods() {
    macro_rules! all_fates {
        ($timed:literal) => {{
            let owner = || Owner::<$timed>(Loud('s'));
            [
                fates(|| owner().unmentioned(Loud('b'))),
                fates(|| owner().one_field(Loud('b'))),
                fates(|| owner().boxed(Loud('a'), Loud('b'), Loud('c'), (Loud('d'), Loud('e')))),
            ]
        }};
    }
    assert_eq!(all_fates!(true), all_fates!(false));
}
