//! Which arguments are asked for their stream. `scenarios/arguments.rs` has the real streams.

use std::{
    borrow::Cow,
    cell::{Cell, Ref, RefCell},
    pin::Pin,
    rc::Rc,
    sync::{Arc, LazyLock, Mutex, MutexGuard, RwLock, RwLockWriteGuard},
};

use gpu_timed::{Stream, StreamSource, gpu_timed};

use crate::shapes::block_on;

thread_local!(static ASKED: Cell<u32> = const { Cell::new(0) });

#[derive(Clone, Debug)]
struct Source;

impl StreamSource for Source {
    fn gpu_stream(&self) -> Option<Stream> {
        ASKED.set(ASKED.get() + 1);
        None
    }
}

fn times_asked<T>(call: impl FnOnce() -> T) -> u32 {
    ASKED.set(0);
    call();
    ASKED.get()
}

/// Asserts how often a function and an async function with this parameter ask `$source`.
macro_rules! assert_asked {
    ($times:literal, $pattern:pat => $source:ident: $ty:ty = $argument:expr) => {{
        #[gpu_timed]
        fn now($pattern: $ty) {
            let _ = &$source;
        }
        #[gpu_timed]
        async fn later($pattern: $ty) {
            let _ = &$source;
        }
        let asked = [times_asked(|| now($argument)), times_asked(|| block_on(later($argument)))];
        assert_eq!(asked, [$times; 2], "{}", stringify!($pattern: $ty));
    }};
}

#[test]
fn pointers_and_guards_are_seen_through() {
    let (mutex, lock, cell) = (Mutex::new(Source), RwLock::new(Source), RefCell::new(Source));
    assert_asked!(1, x => x: Source = Source);
    assert_asked!(1, x => x: &&mut Source = &&mut Source);
    assert_asked!(1, x => x: &Arc<Source> = &Arc::new(Source));
    assert_asked!(1, x => x: Option<&Rc<Source>> = Some(&Rc::new(Source)));
    assert_asked!(1, x => x: Box<dyn StreamSource> = Box::new(Source));
    assert_asked!(1, x => x: Pin<Arc<Source>> = Arc::pin(Source));
    assert_asked!(1, x => x: Cow<'_, Source> = Cow::Owned(Source));
    assert_asked!(1, x => x: &mut MutexGuard<'_, Source> = &mut mutex.lock().unwrap());
    assert_asked!(1, x => x: RwLockWriteGuard<'_, Source> = lock.write().unwrap());
    assert_asked!(1, x => x: Ref<'_, Source> = cell.borrow());
    assert_asked!(1, x => x: &impl StreamSource = &Source);
}

#[test]
fn nothing_is_locked_or_initialised_to_find_a_stream() {
    assert_asked!(0, x => x: &Mutex<Source> = &Mutex::new(Source));
    assert_asked!(0, x => x: &LazyLock<Source> = &LazyLock::new(|| unreachable!()));
    assert_asked!(0, x => x: impl Sized = Source);
}

struct Batch {
    source: Source,
    _size: usize,
}

#[test]
fn the_variables_of_a_pattern_are_asked() {
    let batch = || Batch { source: Source, _size: 0 };
    assert_asked!(1, (_, x) => x: (u8, Source) = (0, Source));
    assert_asked!(1, (x, _) => x: (Source, Source) = (Source, Source));
    assert_asked!(1, [ref x, ..] => x: [Source; 2] = [Source, Source]);
    assert_asked!(1, &(_, x) => x: &(u8, &Source) = &(0, &Source));
    assert_asked!(1, Batch { source, .. } => source: Batch = batch());
    assert_asked!(1, Batch { source: x, .. } => x: &Batch = &batch());
}

#[test]
fn only_what_the_body_mentions_is_asked() {
    #[gpu_timed]
    fn formatted(source: &Source, _unused: &Source) -> String {
        format!("{source:?}")
    }
    assert_eq!(times_asked(|| formatted(&Source, &Source)), 1);
}

#[test]
fn an_option_takes_the_place_of_the_arguments() {
    #[gpu_timed(stream = None::<Stream>)]
    fn explicit(source: Source) -> Source {
        source
    }
    assert_eq!(times_asked(|| explicit(Source)), 0);
}

#[async_trait::async_trait]
trait Model: StreamSource + Sync {
    #[gpu_timed]
    fn by_default(&self) -> usize {
        size_of_val(self)
    }

    #[gpu_timed]
    async fn boxed(&self, other: &Source) -> usize {
        size_of_val(self) + size_of_val(other)
    }
}

impl Model for Source {}

#[test]
fn self_is_asked_in_a_trait() {
    assert_eq!(times_asked(|| (&Source as &dyn Model).by_default()), 1);
    assert_eq!(times_asked(|| block_on(Source.boxed(&Source))), 2);
}

#[test]
fn an_unsafe_function_is_probed_like_any_other() {
    #[gpu_timed]
    async unsafe fn read(source: Source, pointer: *const u8) -> (Source, u8) {
        // SAFETY: the caller's.
        (source, unsafe { *pointer })
    }
    // SAFETY: the byte is a constant.
    assert_eq!(times_asked(|| block_on(unsafe { read(Source, &1) })), 1);
}
