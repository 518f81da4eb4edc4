//! Loads the library in `tests/plugin`.

use std::fs;

use libloading::Library;

pub struct Plugin {
    library: Library,
    file: &'static str,
}

impl Plugin {
    /// Loads it from a file of this name in the current folder. Each name is a library of its own.
    pub fn load(file: &'static str) -> Self {
        if !fs::exists(file).unwrap() {
            fs::copy(gpu_timed_tests::annotated_plugin().unwrap(), file).unwrap();
        }
        // SAFETY: its initialisers have no preconditions.
        Self { library: unsafe { Library::new(format!("./{file}")) }.unwrap(), file }
    }

    /// Calls a function that takes nothing.
    pub fn call(&self, name: &str) {
        // SAFETY: the tests name only functions of this type.
        (unsafe { self.library.get::<extern "C" fn()>(name) }.unwrap())();
    }

    pub fn on_device(&self, mib: usize, inside: Option<extern "C" fn()>) {
        type OnDevice = extern "C" fn(usize, Option<extern "C" fn()>);
        // SAFETY: that is its type.
        (unsafe { self.library.get::<OnDevice>("on_device") }.unwrap())(mib, inside);
    }

    pub fn set_default_stream(&self, on_drop: extern "C" fn()) {
        type Set = extern "C" fn(extern "C" fn());
        // SAFETY: that is its type.
        (unsafe { self.library.get::<Set>("set_default_stream") }.unwrap())(on_drop);
    }

    /// Calls `dlclose`, and says whether the code has left the process.
    #[must_use]
    pub fn unload(self) -> bool {
        self.library.close().unwrap();
        !fs::read_to_string("/proc/self/maps").unwrap().contains(self.file)
    }
}
