//! What the runtime needs of the operating system, done so that the program does not notice.

pub(crate) mod console;
#[cfg(recording)]
pub(crate) mod errno;
pub(crate) mod signals;
