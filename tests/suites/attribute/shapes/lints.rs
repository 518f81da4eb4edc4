//! The lints of the bare function still fire. An `#[expect]` that is not met is a warning.

use gpu_timed::gpu_timed;

use super::block_on;

#[gpu_timed]
#[expect(unused_variables)]
fn unused(text: String) {}

#[gpu_timed]
#[expect(unused_variables)]
fn namesake_field(start: String, range: std::ops::Range<u8>) -> u8 {
    range.start
}

#[gpu_timed]
#[expect(unused_variables)]
async fn unused_later(text: String) {}

#[gpu_timed]
async fn expected_on_the_argument(
    #[expect(unused_variables)] text: String,
    #[expect(unused_variables)] (a, _): (String, u8),
    #[expect(non_snake_case)] Loud: String,
) -> String {
    Loud
}

#[gpu_timed]
#[expect(unused_mut)]
async fn needless_mut(mut text: String) -> String {
    text
}

#[gpu_timed]
#[expect(dead_code)]
fn never_called() {}

#[gpu_timed]
#[expect(unreachable_code)]
async fn unreachable() -> u8 {
    return 1;
    2
}

#[gpu_timed]
#[must_use]
fn important() -> u8 {
    1
}

#[gpu_timed(label = only_here)]
async fn used_by_an_option(only_here: u8, (_, more): (u8, String)) -> String {
    more
}

#[forbid(unused, unreachable_code)]
#[rustfmt::skip]
mod strict {
    #[gpu_timed::gpu_timed]
    pub async fn one_line() -> u8 { 1 }

    #[gpu_timed::gpu_timed]
    pub async fn uninhabited() -> std::convert::Infallible { panic!() }
}

#[test]
fn they_fire_and_no_others_do() {
    let text = String::new;
    unused(text());
    block_on(unused_later(text()));
    assert_eq!(block_on(expected_on_the_argument(text(), (text(), 0), "a".into())), "a");
    assert_eq!(block_on(needless_mut("b".into())), "b");
    assert_eq!(block_on(used_by_an_option(0, (0, "c".into()))), "c");
    assert_eq!(namesake_field(text(), 1..2), block_on(unreachable()));
    assert_eq!(block_on(strict::one_line()), 1);
    drop(strict::uninhabited());
    #[expect(unused_must_use)]
    {
        important();
    }
}
