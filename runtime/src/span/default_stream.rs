//! Each thread's default stream, which a shutdown on any thread can take away.

use std::{
    cell::OnceCell,
    sync::{Arc, Mutex, Weak},
};

use crate::{
    record::{Busy, switch},
    stream::{Stream, release_share},
    sync::lock,
};

type Cell = Mutex<Option<Stream>>;

static EVERY_THREAD: Mutex<Vec<Weak<Cell>>> = Mutex::new(Vec::new());

struct Own(Arc<Cell>);

impl Drop for Own {
    fn drop(&mut self) {
        // Dropping the last share of a stream calls CUDA.
        if switch::is_halted() {
            std::mem::forget(self.0.clone());
        }
    }
}

thread_local! {
    static OWN: OnceCell<Own> = const { OnceCell::new() };
}

pub(super) fn get() -> Option<Stream> {
    OWN.try_with(|own| lock(&own.get()?.0).clone()).ok()?
}

pub(crate) fn set(stream: Option<Stream>) {
    let _busy = Busy::new();
    let _ = OWN.try_with(|own| replace(&own.get_or_init(register).0, stream));
}

pub(crate) fn clear_on_every_thread() {
    let cells: Vec<Arc<Cell>> = lock(&EVERY_THREAD).iter().filter_map(Weak::upgrade).collect();
    cells.iter().for_each(|cell| replace(cell, None));
}

fn register() -> Own {
    let cell = Arc::new(Cell::default());
    let mut every_thread = lock(&EVERY_THREAD);
    every_thread.retain(|cell| cell.strong_count() > 0);
    every_thread.push(Arc::downgrade(&cell));
    Own(cell)
}

fn replace(cell: &Cell, stream: Option<Stream>) {
    let old = std::mem::replace(&mut *lock(cell), stream);
    if let Some(old) = old {
        // SAFETY: it is the owner of a stream of that context.
        unsafe { release_share(old.owner, old.handles.context) };
    }
}
