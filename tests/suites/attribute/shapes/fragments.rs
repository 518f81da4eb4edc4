//! `macro_rules` fragments keep their meaning, in bodies, signatures and options.

use gpu_timed::gpu_timed;

use super::block_on;

macro_rules! doubling {
    ($sum:expr, $ty:ty, $pattern:pat, $statement:stmt) => {
        #[gpu_timed(flops = $sum * 2)]
        fn plain($pattern: $ty) -> usize {
            $statement
            $sum * 2
        }

        #[gpu_timed]
        fn after_attributes() -> usize {
            #![allow(dead_code)]
            $sum * 2
        }

        #[gpu_timed]
        fn after_items() -> usize {
            const TWO: usize = 2;
            $sum * TWO
        }

        #[gpu_timed]
        async fn later(array: [u8; $sum * 2], $pattern: $ty) -> usize {
            $sum * array.len()
        }

        struct Holder;

        #[gpu_timed]
        impl Holder {
            const PRODUCT: usize = $sum * 2;

            fn product() -> usize {
                $sum * 2
            }
        }
    };
}
doubling!(1 + 2, (u8, u8), (_, _), let _unused = ());

#[test]
fn an_expression_keeps_its_precedence() {
    assert_eq!([plain((0, 0)), after_attributes(), after_items()], [6; 3]);
    assert_eq!([Holder::PRODUCT, Holder::product()], [6; 2]);
    assert_eq!(block_on(later([0; 6], (0, 0))), 18);
}

macro_rules! from_parts {
    ($(#[$meta:meta])* $visibility:vis $name:ident($argument:ident: $ty:ty) $body:block, $method:item) => {
        #[gpu_timed]
        $(#[$meta])*
        $visibility fn $name($argument: $ty) -> usize $body

        struct Parts;

        #[gpu_timed]
        impl Parts {
            $(#[$meta])*
            $visibility async fn $name($argument: $ty) -> usize $body
            $method
            $visibility const fn constant() -> usize $body
        }
    };
}
from_parts! {
    #[inline] pub(crate) seven(_text: &str) { 7 },
    #[inline] fn eight(&self) -> usize { 8 }
}

#[test]
fn a_function_can_be_made_of_fragments() {
    const SEVEN: usize = Parts::constant();
    assert_eq!([seven(""), block_on(Parts::seven("")), SEVEN, Parts.eight()], [7, 7, 7, 8]);
}

macro_rules! namesakes {
    ($outer:ident) => {
        #[gpu_timed]
        async fn namesakes($outer: String, value: String) -> String {
            $outer + &value
        }
    };
}
namesakes!(value);

#[test]
fn arguments_may_differ_only_in_hygiene() {
    assert_eq!(block_on(namesakes("a".into(), "b".into())), "ab");
}
