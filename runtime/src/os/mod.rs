//! What the runtime needs of the operating system, done so that the program does not notice.

pub(crate) mod console;
#[cfg(target_os = "linux")]
mod descriptor;
pub(crate) mod interruption;
pub(crate) mod signals;
pub(crate) mod thread;

cfg_if! {
    if #[cfg(recording)] {
        pub(crate) mod copies;
        pub(crate) mod errno;
        pub(crate) mod exit_handler;
        pub(crate) mod library;
        pub(crate) mod processor;
        pub(crate) mod worker;
    }
}
