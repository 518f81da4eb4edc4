//! Unusual signatures and bodies.

use std::{fmt::Debug, panic::Location, pin::Pin, sync::Arc};

use gpu_timed::gpu_timed;

use super::block_on;

#[test]
fn track_caller_sees_the_caller() {
    #[gpu_timed]
    #[track_caller]
    fn line() -> u32 {
        Location::caller().line()
    }
    assert_eq!(line(), line!());
}

#[test]
fn an_extern_function_keeps_its_abi() {
    #[gpu_timed]
    pub(crate) extern "C" fn triple(x: i32) -> i32 {
        3 * x
    }
    let pointer: extern "C" fn(i32) -> i32 = triple;
    assert_eq!(pointer(2), 6);
}

#[test]
fn configured_out_arguments_are_left_alone() {
    struct Shape {
        rows: String,
        #[cfg(any())]
        depth: String,
    }

    macro_rules! both_ways {
        ($name:ident $($asyncness:ident)?) => {
            #[gpu_timed]
            $($asyncness)? fn $name(
                #[cfg(any())] absent: Missing,
                #[cfg(any())] (gone, _): Missing,
                #[cfg(all())] present: String,
                Shape { rows, #[cfg(any())] depth }: Shape,
            ) -> String {
                #[cfg(any())]
                drop((absent, gone, depth));
                present + &rows
            }
        };
    }
    both_ways!(now);
    both_ways!(later async);
    assert_eq!(now("a".into(), Shape { rows: "b".into() }), "ab");
    assert_eq!(block_on(later("a".into(), Shape { rows: "b".into() })), "ab");
}

#[test]
fn generics_may_hold_commas_arrows_and_parentheses() {
    #[gpu_timed]
    async fn apply<F: Fn(u8, u8) -> Result<u8, ()>, const N: usize>(
        map: std::collections::BTreeMap<u8, fn(u8) -> u8>,
        combine: F,
        std::num::Wrapping(x): std::num::Wrapping<u8>,
        &[first, ..]: &[u8; 2],
        whole @ (_, second): (u8, u8),
        (Ok(either) | Err(either)): Result<Box<u8>, Box<u8>>,
    ) -> Result<usize, ()>
    where
        (u8, u8): Debug,
    {
        Ok(usize::from(combine(map[&0](x), first + whole.0 + second + *either)?) + N)
    }
    let map = std::iter::once((0, (|x| x + 1) as fn(u8) -> u8)).collect();
    let (sum, x) = (|a, b| Ok(a + b), std::num::Wrapping(1));
    assert_eq!(block_on(apply::<_, 100>(map, sum, x, &[3, 0], (4, 5), Ok(6.into()))), Ok(120));
}

#[test]
fn a_packed_argument_can_be_taken_apart() {
    #[repr(C, packed)]
    struct Packed {
        _tag: u8,
        size: u32,
    }

    #[gpu_timed]
    async fn size(Packed { size, .. }: Packed) -> u32 {
        size
    }
    assert_eq!(block_on(size(Packed { _tag: 0, size: 9 })), 9);
}

trait Layer {
    type Output;
    const SCALE: u8;

    fn forward(&self) -> Self::Output;

    #[gpu_timed]
    fn twice(&self) -> [Self::Output; 2] {
        [self.forward(), self.forward()]
    }
}

#[gpu_timed]
impl<T: Copy> Layer for [T] {
    #![allow(clippy::indexing_slicing)]
    type Output = T;
    const SCALE: u8 = if true { 2 } else { 3 };

    fn forward(&self) -> T {
        self[0]
    }
}

struct Grid<const N: usize>(u8);

#[gpu_timed(label = self.0)]
impl Grid<{ 1 + 1 }> {
    const MAKE: fn() -> Self = || Self(1);

    const fn constant() -> Self {
        Self(2)
    }

    fn widen() -> Grid<{ 2 + 2 }> {
        Grid(3)
    }

    #[cfg(any())]
    fn absent() -> Missing {}

    async fn shared(self: Arc<Self>) -> u8 {
        self.0
    }

    async fn pinned(mut self: Pin<&mut Self>) {
        self.0 += 1;
    }

    async fn grown(mut self) -> Self {
        self.0 += 1;
        self
    }
}

#[test]
fn impl_blocks_hold_more_than_methods() {
    assert_eq!([7, 8][..].twice(), [7, 7]);
    assert_eq!(<[u8]>::SCALE, 2);
    let mut grid = block_on(const { Grid::constant() }.grown());
    block_on(Pin::new(&mut grid).pinned());
    assert_eq!([(Grid::MAKE)().0, Grid::widen().0, block_on(Arc::new(grid).shared())], [1, 3, 4]);
}

#[test]
fn a_body_may_start_with_items_or_be_one_statement() {
    #[gpu_timed(label = text)]
    fn items_first(text: &str) -> usize {
        //! An inner comment.
        use std::convert::identity;
        macro_rules! one {
            () => {
                1
            };
        }
        #[gpu_timed]
        fn nested() -> usize {
            one!()
        }
        const { assert!(one!() == 1) };
        identity(nested()) + text.len()
    }

    #[gpu_timed]
    fn labelled(stop: bool) -> u8 {
        'block: {
            if stop {
                break 'block 1;
            }
            2
        }
    }
    assert_eq!((items_first("ab"), labelled(true), labelled(false)), (3, 1, 2));
}
