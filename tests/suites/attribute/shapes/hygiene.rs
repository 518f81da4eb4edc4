//! Expansions neither see the user's names nor show their own.

use super::block_on;

#[no_implicit_prelude]
mod without_prelude {
    #[::gpu_timed::gpu_timed(label = text, every = 2, flops = 1.5)]
    pub fn plain(text: &::std::string::String, other: (u8, u8)) -> u8 {
        let _span = ::gpu_timed::span!("no prelude", bytes = 1);
        other.1
    }

    #[::gpu_timed::gpu_timed]
    pub async fn later((first, _): (u8, u8)) -> u8 {
        first
    }
}

#[allow(dead_code, unused_macros, non_camel_case_types, non_upper_case_globals)]
mod hostile {
    use ::gpu_timed::{gpu_timed as timed, span};

    mod core {}
    mod std {}
    mod gpu_timed {}
    mod inventory {}
    struct Option;
    struct Some;
    struct None;
    struct str;
    struct u64;
    const guard: u8 = 1;
    const task: u8 = 2;
    const output: u8 = 3;

    macro_rules! module_path {
        () => {};
    }

    trait Grabby: Sized {
        fn label(self) {}
        fn run(self) {}
        fn offer(self) {}
        fn none(self) {}
    }
    impl<T> Grabby for T {}

    #[timed(name = "hostile", label = "a", skip_first = 1)]
    pub fn plain(__gpu_timed_guard: (u8,), __gpu_timed_named: (u8,)) -> u8 {
        let _span = span!("hostile block", every = 3);
        __gpu_timed_guard.0 + __gpu_timed_named.0 + guard
    }

    #[timed(label = __gpu_timed_task)]
    pub async fn later(__gpu_timed_task: u8, r#type: (u8,), _: u8) -> u8 {
        __gpu_timed_task + r#type.0 + task + output
    }
}

#[test]
fn nothing_comes_from_the_prelude() {
    assert_eq!(without_prelude::plain(&String::new(), (1, 2)), 2);
    assert_eq!(block_on(without_prelude::later((1, 2))), 1);
}

#[test]
fn the_users_names_stay_the_users() {
    assert_eq!(hostile::plain((10,), (20,)), 31);
    assert_eq!(block_on(hostile::later(10, (20,), 0)), 35);
}

mod facade {
    pub use gpu_timed as profiler;
}

#[test]
fn the_crate_can_be_reached_by_another_path() {
    use facade::profiler as renamed;

    #[gpu_timed::gpu_timed(crate = renamed)]
    fn one() -> u8 {
        1
    }
    assert_eq!(one(), 1);
}
