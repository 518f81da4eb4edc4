//! An annotated future has the bare one's output, auto traits and, nearly, its size.

use std::{cell::Cell, fmt::Display, hint::black_box, mem::size_of_val, rc::Rc};

use gpu_timed::gpu_timed;

use super::{block_on, pause, twins};

const BIG: usize = 16 << 10;
/// Room for the guard and the wrapper.
const SLACK: usize = 512;

twins! {
    pub async fn big_state() -> u8 {
        let buffer = [1_u8; BIG];
        pause().await;
        black_box(&buffer)[0]
    }

    pub async fn big_argument(buffer: Option<[u8; BIG]>) -> bool {
        pause().await;
        black_box(&buffer).is_some()
    }
}

#[test]
fn the_state_is_not_copied() {
    assert!(size_of_val(&timed::big_state()) <= size_of_val(&bare::big_state()) + SLACK);
}

#[test]
fn the_arguments_are_held_once_more_at_most() {
    let bare = size_of_val(&bare::big_argument(None));
    assert!(size_of_val(&timed::big_argument(None)) <= bare + BIG + SLACK);
}

#[test]
fn a_future_is_send_whatever_its_options_use() {
    #[gpu_timed(label = Rc::new(cell.get()), flops = cell.get())]
    async fn not_sync(cell: Cell<u8>, (other, _): (Cell<u8>, u8)) -> u8 {
        pause().await;
        cell.get() + other.get()
    }

    #[gpu_timed]
    async fn output_is_not_send() -> Rc<u8> {
        pause().await;
        Rc::new(1)
    }

    fn send<T: Send>(future: T) -> T {
        future
    }
    fn sync<T: Sync>(future: T) -> T {
        future
    }
    assert_eq!(block_on(send(not_sync(Cell::new(1), (Cell::new(2), 0)))), 3);
    assert_eq!(*block_on(sync(send(output_is_not_send()))), 1);
}

#[test]
fn the_return_type_guides_the_body() {
    #[gpu_timed]
    async fn boxed(early: bool) -> Box<dyn Display> {
        if early {
            return Box::new(1);
        }
        Box::new("late")
    }

    #[gpu_timed]
    async fn slice(array: &[u8; 2]) -> &[u8] {
        array
    }

    #[gpu_timed]
    async fn closure() -> Box<dyn Fn(&str) -> &str> {
        Box::new(|text| text.trim())
    }

    #[gpu_timed]
    async fn opaque<T: ToString>(suffix: T) -> impl FnOnce(&str) -> (&str, String) {
        pause().await;
        move |text| (text.trim(), suffix.to_string())
    }

    #[gpu_timed]
    async fn nested(text: &str) -> Result<impl Fn(u8) -> u8, Box<dyn std::error::Error>> {
        let step: u8 = text.parse()?;
        Ok(move |x: u8| x.saturating_add(step))
    }

    assert_eq!(format!("{}{}", block_on(boxed(true)), block_on(boxed(false))), "1late");
    assert_eq!(block_on(slice(&[1, 2])), [1, 2]);
    assert_eq!(block_on(closure())(" a "), "a");
    assert_eq!(block_on(opaque(1))(" a "), ("a", "1".into()));
    assert_eq!(block_on(nested("2")).unwrap()(3), 5);
}

#[test]
fn a_future_may_never_return() {
    #[gpu_timed]
    async fn fail() -> ! {
        std::panic::resume_unwind(Box::new(7_u8))
    }
    let payload = std::panic::catch_unwind(|| -> u8 { block_on(fail()) }).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&7_u8));
}

#[async_trait::async_trait(?Send)]
trait Local {
    #[gpu_timed(label = shared)]
    async fn length(&self, shared: Rc<str>, _: u8) -> Box<dyn Display> {
        pause().await;
        Box::new(shared.len())
    }
}

impl Local for () {}

#[test]
fn async_trait_may_be_local() {
    assert_eq!(block_on(().length("abc".into(), 0)).to_string(), "3");
}
