//! The standard library, with shuttle deciding which thread runs after each use of a mutex or an
//! atomic. The runtime's unchanged source is compiled against it.
//!
//! Shuttle's threads all run on one real thread, so the driver sees one thread and one context. The
//! clocks count their steps, so no time limit depends on how busy the machine is.

pub mod libloading;
mod locks;
pub mod model;
pub mod time;

pub use std::*;

pub use shuttle::thread_local;

pub mod prelude {
    pub mod rust_2024 {
        pub use std::prelude::rust_2024::*;

        // Being in the prelude lets these modules take the places of the crates.
        pub use crate::{libc, libloading, thread_local, time::quanta};
    }
}

pub mod thread {
    pub use std::thread::*;

    pub use crate::model::sleep;
}

pub mod sync {
    pub use std::sync::*;

    pub use crate::locks::{Condvar, Mutex, MutexGuard};

    /// Unlike shuttle's own, these also work outside a model, as in a hook that runs before `main`.
    pub mod atomic {
        use std::sync::atomic as real;
        pub use std::sync::atomic::*;

        macro_rules! switching_before_each_use {
            ($($name:ident($value:ty)),*) => {$(
                #[derive(Debug, Default)]
                #[repr(transparent)]
                pub struct $name(real::$name);

                impl $name {
                    pub const fn new(value: $value) -> Self {
                        Self(real::$name::new(value))
                    }
                }

                impl std::ops::Deref for $name {
                    type Target = real::$name;

                    fn deref(&self) -> &real::$name {
                        crate::model::may_switch_threads();
                        &self.0
                    }
                }
            )*};
        }

        switching_before_each_use!(
            AtomicBool(bool),
            AtomicU8(u8),
            AtomicU32(u32),
            AtomicU64(u64),
            AtomicUsize(usize)
        );
    }
}

pub mod libc {
    pub use ::libc::*;

    #[cfg(unix)]
    pub use crate::model::pthread::{
        pthread_create, pthread_key_create, pthread_key_delete, pthread_setspecific,
        pthread_tryjoin_np,
    };

    /// Installs nothing: shuttle's thread-locals do not work after the model has ended.
    ///
    /// # Safety
    /// It is unsafe only because the real one is.
    pub unsafe fn atexit(_: extern "C" fn()) -> c_int {
        0
    }
}
