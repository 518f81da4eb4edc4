//! `Span` has the same auto traits under every feature set.

use std::panic::{RefUnwindSafe, UnwindSafe};

use gpu_timed::Span;

/// The inherent constant exists only where the bound holds, and then hides the trait's.
macro_rules! span_is {
    ($bound:path) => {{
        struct Check<T>(T);
        #[allow(dead_code)]
        trait Otherwise {
            const HOLDS: bool = false;
        }
        impl<T> Otherwise for Check<T> {}
        #[allow(dead_code)]
        impl<T: $bound> Check<T> {
            const HOLDS: bool = true;
        }
        Check::<Span<'static>>::HOLDS
    }};
}

#[test]
fn its_auto_traits_are_fixed() {
    assert_eq!([span_is!(Send), span_is!(Sync)], [false; 2]);
    assert_eq!([span_is!(Unpin), span_is!(UnwindSafe), span_is!(RefUnwindSafe)], [true; 3]);
    assert!(std::mem::needs_drop::<Span<'static>>());
}
