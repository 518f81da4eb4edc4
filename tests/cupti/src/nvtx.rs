//! A tool for NVTX, which prints each call to stdout as `nvtx THREAD VERB [ID] [DOMAIN NAME]`.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

const EXPORT_CALLBACKS: u32 = 1;
const MODULES: [c_int; 6] = [1, 2, 3, 4, 6, 5];
const MESSAGE_IS_REGISTERED: i32 = 3;

/// `NvtxExportTableCallbacks`
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(c_int, *mut *const *mut *const c_void, *mut u32) -> c_int,
}

/// `nvtxEventAttributes_t`
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    colour_type: i32,
    colour: u32,
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: &'static String,
}

/// # Safety
/// `export_table` is an NVTX client's.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(
    export_table: extern "C" fn(u32) -> *const Callbacks,
) -> c_int {
    let functions: [(usize, *const c_void); 6] = [
        (2, start as _),
        (3, end as _),
        (4, push as _),
        (5, pop as _),
        (10, register as _),
        (12, create_domain as _),
    ];
    let (mut slots, mut count) = (ptr::null(), 0);
    // SAFETY: the client's tables are as NVTX's headers describe them.
    unsafe {
        let callbacks = &*export_table(EXPORT_CALLBACKS);
        assert!(callbacks.size >= size_of::<Callbacks>());
        // A tool may insist on any module, so this one insists on all. The last one's slots are filled.
        if MODULES
            .iter()
            .any(|&module| (callbacks.module_table)(module, &mut slots, &mut count) == 0)
        {
            return 0;
        }
        assert!(count == 16 && (*slots).is_null() && (*slots.add(16)).is_null());
        functions.into_iter().for_each(|(number, function)| **slots.add(number) = function);
    }
    1
}

fn log(call: std::fmt::Arguments) {
    // SAFETY: it has no preconditions.
    println!("nvtx {} {call}", unsafe { libc::gettid() });
}

fn name(attributes: &Attributes) -> &str {
    let header = (attributes.version, attributes.size, attributes.message_type);
    assert_eq!(header, (3, 48, MESSAGE_IS_REGISTERED));
    attributes.message
}

unsafe extern "C" fn create_domain(name: *const c_char) -> &'static String {
    // SAFETY: the client passes a C string.
    Box::leak(Box::new(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned()))
}

unsafe extern "C" fn register(domain: &String, text: *const c_char) -> &'static String {
    // SAFETY: the client passes a C string.
    Box::leak(Box::new(format!("{domain} {}", unsafe { CStr::from_ptr(text) }.to_string_lossy())))
}

extern "C" fn push(_domain: &String, attributes: &Attributes) -> c_int {
    log(format_args!("push {}", name(attributes)));
    0
}

extern "C" fn pop(_domain: &String) -> c_int {
    log(format_args!("pop"));
    0
}

extern "C" fn start(_domain: &String, attributes: &Attributes) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let id = NEXT.fetch_add(1, Relaxed);
    log(format_args!("start {id} {}", name(attributes)));
    id
}

extern "C" fn end(_domain: &String, id: u64) {
    log(format_args!("end {id}"));
}
