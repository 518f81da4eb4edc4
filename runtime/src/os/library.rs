//! The executable or shared library that this copy of the runtime is linked into.

pub(crate) use system::*;

#[cfg(target_os = "linux")]
mod system {
    use std::{
        ffi::{CStr, CString, c_void},
        mem,
        sync::{
            LazyLock,
            atomic::{AtomicBool, Ordering::SeqCst},
        },
    };

    /// Absent for the executable. It is looked up once, since that takes the loader's lock.
    static PATH: LazyLock<Option<CString>> = LazyLock::new(|| {
        // SAFETY: asking for the address of the executable's headers has no precondition.
        let executable = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void)?;
        let own = object_at(pin as *const c_void)?;
        // SAFETY: the loader's name for a loaded object is a C string.
        (own.dli_fbase != executable.dli_fbase)
            .then(|| unsafe { CStr::from_ptr(own.dli_fname) }.into())
    });

    static IS_UNLOADING: AtomicBool = AtomicBool::new(false);

    /// `dlclose` runs this before the library's exit handlers, and `exit` runs it after them.
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static ON_UNLOAD: extern "C" fn() = {
        extern "C" fn note_unloading() {
            IS_UNLOADING.store(true, SeqCst);
        }
        note_unloading
    };

    fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
        // SAFETY: zeros are a valid `Dl_info`, and the address is only compared.
        unsafe {
            let mut object: libc::Dl_info = mem::zeroed();
            (libc::dladdr(address, &raw mut object) != 0).then_some(object)
        }
    }

    /// The library's file name, or `None` in the executable.
    pub fn name() -> Option<String> {
        PATH.as_ref()?.to_string_lossy().rsplit('/').next().map(str::to_owned)
    }

    /// Tells an exit handler that the process will go on without this code.
    pub fn is_unloading() -> bool {
        IS_UNLOADING.load(SeqCst)
    }

    /// Keeps the library loaded for good. It is too late for that once it [`is_unloading`].
    pub fn pin() {
        if let Some(path) = PATH.as_ref().filter(|_| !is_unloading()) {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
            // SAFETY: the library is loaded already, so none of its code runs.
            unsafe { libc::dlopen(path.as_ptr(), flags) };
        }
    }

    /// This thread's name. In a library, `thread::current` would leave a destructor of the library's
    /// own `std` on the host's thread, which crashes if the library is unloaded first.
    pub fn thread_name() -> Option<String> {
        if PATH.is_none() {
            return std::thread::current().name().map(str::to_owned);
        }
        let mut name = [0_u8; 16];
        // SAFETY: a thread's name has at most 16 bytes, with its NUL.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn name() -> Option<String> {
        None
    }

    pub fn is_unloading() -> bool {
        false
    }

    /// Keeps the library loaded for good.
    #[cfg(windows)]
    pub fn pin() {
        use std::ffi::c_void;

        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn GetModuleHandleExW(flags: u32, name: *const u16, module: &mut *mut c_void) -> i32;
        }
        const PIN: u32 = 1;
        const FROM_ADDRESS: u32 = 4;
        // SAFETY: with these flags the name is any address in the module.
        unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, pin as _, &mut std::ptr::null_mut()) };
    }

    /// macOS never unloads a library that has thread-locals.
    #[cfg(not(windows))]
    pub fn pin() {}

    pub fn thread_name() -> Option<String> {
        std::thread::current().name().map(str::to_owned)
    }
}
