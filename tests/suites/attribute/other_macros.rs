//! The attribute beside macros that rewrite a function.

use std::{future::Future, pin::Pin, rc::Rc, time::Duration};

use async_recursion::async_recursion;
use gpu_timed::gpu_timed;

use crate::{
    calls, rows,
    shapes::{block_on, pause},
};

const WORK: Duration = Duration::from_millis(10);

async fn work() {
    pause().await;
    std::thread::sleep(WORK);
}

/// The shortest call of the function, in this module, that has this name.
#[track_caller]
fn shortest(name: &str) -> Duration {
    let rows = rows(&format!("attribute::other_macros::{name}"));
    let [row] = &rows[..] else { panic!("{name}: {rows:?}") };
    Duration::from_nanos(row.host.as_ref().unwrap().min_ns)
}

#[async_recursion]
#[gpu_timed]
async fn owning(levels: u8) {
    if levels == 0 { work().await } else { owning(levels - 1).await }
}

#[async_recursion]
#[gpu_timed]
async fn borrowing(levels: &[u8]) {
    if levels.is_empty() { work().await } else { borrowing(&levels[1..]).await }
}

#[gpu_timed]
#[async_recursion(?Send)]
async fn attribute_first(levels: Rc<u8>) {
    if *levels == 0 { work().await } else { attribute_first(Rc::new(*levels - 1)).await }
}

/// The block does not capture the `Rc`, so the future is `Send`.
#[async_recursion]
#[gpu_timed]
async fn with_an_unused_argument(_shared: Rc<u8>) {
    work().await;
}

#[gpu_timed]
mod covered {
    #[async_recursion::async_recursion]
    pub async fn owning(levels: u8) {
        if levels == 0 { super::work().await } else { owning(levels - 1).await }
    }
}

#[test]
fn async_recursion_is_timed_to_completion_whatever_it_borrows() {
    block_on(owning(2));
    block_on(borrowing(&[0; 2]));
    block_on(attribute_first(Rc::new(2)));
    block_on(covered::owning(2));
    for name in ["owning", "borrowing", "attribute_first", "covered::owning"] {
        assert_eq!(calls(&format!("attribute::other_macros::{name}")), 3, "{name}");
        assert!(shortest(name) >= WORK, "{name}");
    }
    block_on(with_an_unused_argument(Rc::new(0)));
    assert!(shortest("with_an_unused_argument") >= WORK);
}

#[test]
fn a_future_that_is_boxed_by_hand_is_timed_while_it_is_built() {
    #[gpu_timed(name = "boxed by hand", label = text)]
    fn boxed(text: &str) -> Pin<Box<dyn Future<Output = ()>>> {
        Box::pin(async move { work().await })
    }
    drop(boxed("never polled"));
    assert_eq!(calls("boxed by hand"), 1);
}

#[gpu_timed]
#[bon::builder]
async fn download(
    /// A parameter's documentation is an attribute too.
    #[builder(default = 3)]
    mut attempts: u8,
    #[cfg_attr(test, builder(default = 20), expect(unused_variables))] timeout: u8,
    #[builder(default = 100)] _limit: u8,
    #[builder(name = size)] _size: u8,
) -> u8 {
    work().await;
    attempts += 1;
    attempts + _limit
}

#[test]
fn another_macros_parameter_attributes_stay_on_the_parameters() {
    assert_eq!(block_on(download().size(0).call()), 104);
    assert_eq!(block_on(download().attempts(0).timeout(0).limit(7).size(0).call()), 8);
    assert!(shortest("download") >= WORK);
}

struct Engine;

#[gpu_timed]
#[bon::bon]
impl Engine {
    #[builder]
    fn step(&self, #[builder(default = 1)] times: u32) {
        std::thread::sleep(WORK * times);
    }

    #[builder]
    async fn step_later(&self, #[builder(default)] _priority: u8) {
        work().await;
    }
}

#[test]
fn written_above_a_macro_that_renames_methods_it_keeps_their_names() {
    Engine.step().call();
    block_on(Engine.step_later().call());
    assert!(shortest("Engine::step") >= WORK && shortest("Engine::step_later") >= WORK);
    let all = gpu_timed::snapshot().functions;
    assert_eq!(all.iter().filter(|row| row.name.contains("::Engine")).count(), 2);
}
