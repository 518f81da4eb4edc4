//! The pointers that callers pass. Only a C caller makes one, and it vouches for the memory.

use std::ffi::{CStr, c_char, c_void};

use crate::status::{INVALID_VALUE, Status, require};

/// Where a call puts a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl Out<c_void> {
    /// For a result whose type depends on another argument.
    pub fn cast<T>(self) -> Out<T> {
        Out(self.0.cast())
    }
}

impl<T: Copy> Out<T> {
    pub fn set(self, value: T) -> Status {
        self.set_all(&[value])
    }

    pub fn set_all(self, values: &[T]) -> Status {
        require(!self.is_null(), INVALID_VALUE)?;
        // SAFETY: the caller passed room for what the call is documented to write.
        unsafe { self.0.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(())
    }

    /// The value that an in-and-out parameter came with.
    pub fn get(self) -> Status<T> {
        In(self.0.cast_const()).get()
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> usize {
        self.0.addr()
    }
}

/// What a call reads.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn get(self) -> Status<T> {
        Ok(self.slice(1)?[0])
    }

    pub fn address(self) -> usize {
        self.0.addr()
    }

    pub fn slice(&self, len: usize) -> Status<&[T]> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the caller passed as many values as the call is documented to read.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }
}

impl In<c_char> {
    pub fn text(self) -> Status<String> {
        require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the caller passed a C string.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned())
    }
}
