//! Loads libraries as the crate of this name does, but lets the suite replace their functions.

use std::{ffi::OsStr, sync::OnceLock};

use ::libloading::Error;

/// Gives the function that takes the place of the one with this name, if any does.
pub static REPLACEMENTS: OnceLock<fn(&str) -> Option<*const ()>> = OnceLock::new();

pub struct Library(::libloading::Library);

impl Library {
    /// # Safety
    /// As for the real one.
    pub unsafe fn new(name: impl AsRef<OsStr>) -> Result<Self, Error> {
        // SAFETY: the caller vouches for the library.
        unsafe { ::libloading::Library::new(name.as_ref()) }.map(Self)
    }

    /// # Safety
    /// `T` is the type of the function, and the library is never unloaded.
    pub unsafe fn get<T: Copy>(&self, name: &str) -> Result<Box<T>, Error> {
        // SAFETY: the caller vouches for the type, which a replacement has too.
        Ok(Box::new(unsafe {
            match REPLACEMENTS.get().and_then(|find| find(name)) {
                Some(function) => std::mem::transmute_copy(&function),
                None => *self.0.get(name)?,
            }
        }))
    }
}
