//! Looking for a stream in an argument or an option leaves no borrow behind.

use std::sync::Mutex;

use gpu_timed::{Stream, StreamSource, gpu_timed, span};

use super::{block_on, pause};

#[derive(Debug, PartialEq)]
struct Model(String);

impl StreamSource for Model {
    fn gpu_stream(&self) -> Option<Stream> {
        None
    }
}

#[gpu_timed]
impl Model {
    fn name_mut(&mut self) -> &mut String {
        &mut self.0
    }

    async fn name_later(&mut self) -> &mut String {
        pause().await;
        &mut self.0
    }

    #[gpu_timed(stream = self, label = self.0, bytes = self.0.len())]
    fn into_name(self) -> String {
        self.0
    }

    #[gpu_timed(stream = other, label = format_args!("{}-{}", self.0, other.0))]
    async fn replace(&mut self, other: Self) -> Self {
        pause().await;
        std::mem::replace(self, other)
    }
}

#[test]
fn a_source_can_be_changed_moved_and_returned() {
    let mut model = Model("a".into());
    model.name_mut().push('b');
    block_on(model.name_later()).push('c');
    assert_eq!(block_on(model.replace(Model("d".into()))).into_name(), "abc");
    let _span = span!("borrows", stream = model, label = model.0);
    assert_eq!(model.into_name(), "d");
}

#[test]
fn an_options_temporaries_end_before_the_body() {
    #[gpu_timed(stream = model.lock().unwrap())]
    fn relock(model: &Mutex<Model>) -> bool {
        model.try_lock().is_ok()
    }
    let model = Mutex::new(Model(String::new()));
    let _span = span!("relock", label = model.lock().unwrap().0);
    assert!(relock(&model));
}

#[test]
fn the_last_expression_may_borrow_an_argument() {
    #[gpu_timed]
    async fn read(number: Mutex<u8>) -> u8 {
        *number.lock().unwrap()
    }
    assert_eq!(block_on(read(Mutex::new(4))), 4);
}

#[test]
fn an_option_may_use_try_and_await() {
    #[gpu_timed(label = text.parse::<u8>().ok()?, bytes = std::future::ready(1).await)]
    async fn length(text: &str) -> Option<usize> {
        Some(text.len())
    }
    assert_eq!(block_on(length("12")), Some(2));
}
