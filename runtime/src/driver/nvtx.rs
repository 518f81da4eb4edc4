//! NVTX's injection interface, by which a tool such as Nsight Systems receives ranges.
//!
//! NVTX is a C header with no library behind it. The tool names its own library in a variable, and
//! fills in a table of functions that we lend it.

use std::{
    array,
    ffi::{CStr, c_char, c_int, c_void},
    mem, ptr,
    sync::{
        LazyLock,
        atomic::{AtomicPtr, Ordering::Acquire},
    },
};

use libloading::Library;

const VARIABLE: &str = "NVTX_INJECTION64_PATH";
const VERSION: u16 = 3;

const EXPORT_CALLBACKS: u32 = 1;
const EXPORT_VERSION: u32 = 3;
/// Modules are numbered from 1. We call only one, but a tool refuses a client that lacks any it knows.
const MODULES: usize = 6;
const MODULE_DOMAINS: usize = 5;

/// Functions are numbered from 1 within a module.
const FUNCTIONS: usize = 15;
const RANGE_START: usize = 2;
const RANGE_END: usize = 3;
const RANGE_PUSH: usize = 4;
const RANGE_POP: usize = 5;
const REGISTER_STRING: usize = 10;
const CREATE_DOMAIN: usize = 12;

const MESSAGE_IS_TEXT: i32 = 1;
const MESSAGE_IS_REGISTERED: i32 = 3;

type Slot = AtomicPtr<c_void>;
/// A null, a pointer to each slot, and a null.
type SlotList = [Option<&'static Slot>; FUNCTIONS + 2];

static SLOTS: [[Slot; FUNCTIONS]; MODULES] =
    [const { [const { Slot::new(ptr::null_mut()) }; FUNCTIONS] }; MODULES];
static SLOT_LISTS: LazyLock<[SlotList; MODULES]> = LazyLock::new(|| {
    SLOTS.each_ref().map(|slots| array::from_fn(|number| slots.get(number.checked_sub(1)?)))
});

#[repr(C)]
struct CallbacksExport {
    size: usize,
    module_table: unsafe extern "system" fn(c_int, *mut *const SlotList, *mut u32) -> c_int,
}

#[repr(C)]
struct VersionExport {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "system" fn(u32),
}

extern "system" fn export_table(id: u32) -> *const c_void {
    extern "system" fn ignore(_: u32) {}
    static CALLBACKS: CallbacksExport =
        CallbacksExport { size: size_of::<CallbacksExport>(), module_table };
    static VERSIONS: VersionExport = VersionExport {
        size: size_of::<VersionExport>(),
        version: VERSION as u32,
        reserved: 0,
        set_tool_version: ignore,
    };
    match id {
        EXPORT_CALLBACKS => (&raw const CALLBACKS).cast(),
        EXPORT_VERSION => (&raw const VERSIONS).cast(),
        _ => ptr::null(),
    }
}

/// # Safety
/// Each pointer is null or can be written to.
unsafe extern "system" fn module_table(
    module: c_int,
    list: *mut *const SlotList,
    count: *mut u32,
) -> c_int {
    let Some(slots) = SLOT_LISTS.get((module as usize).wrapping_sub(1)) else { return 0 };
    // SAFETY: the tool passes valid pointers, or null for what it does not want.
    unsafe {
        if let Some(list) = list.as_mut() {
            *list = slots;
        }
        if let Some(count) = count.as_mut() {
            *count = FUNCTIONS as u32 + 1;
        }
    }
    1
}

/// The tool's function of this number. A tool may leave any slot empty.
///
/// # Safety
/// `F` is that function's pointer type.
unsafe fn function<F: Copy>(number: usize) -> Option<F> {
    let address = SLOTS[MODULE_DOMAINS - 1][number - 1].load(Acquire);
    // SAFETY: the caller vouches for the type.
    (!address.is_null()).then(|| unsafe { mem::transmute_copy(&address) })
}

/// The name of a range, as the `nvtxEventAttributes_t` that the tool takes. It lives as long as the process.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct RangeName {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_type: i32,
    message: usize,
}

/// A group of ranges in the attached tool.
pub(crate) struct Domain(usize);

impl Domain {
    /// `None` if no tool has asked for ranges, or if it declines. Call it once.
    pub fn attach(name: &CStr) -> Option<Self> {
        type Initialize =
            unsafe extern "system" fn(extern "system" fn(u32) -> *const c_void) -> c_int;
        type Create = unsafe extern "system" fn(*const c_char) -> usize;
        let path = std::env::var_os(VARIABLE).filter(|path| !path.is_empty())?;
        // SAFETY: whoever sets the variable vouches for the library, which is never unloaded. The
        // signatures are those of NVTX's headers.
        unsafe {
            let tool: &Library = Box::leak(Box::new(Library::new(path).ok()?));
            let initialize: Initialize = *tool.get("InitializeInjectionNvtx2").ok()?;
            // The tool keeps pointers to our tables for good.
            crate::os::library::pin();
            (initialize(export_table) != 0).then_some(())?;
            Some(Self(function::<Create>(CREATE_DOMAIN).map_or(0, |create| create(name.as_ptr()))))
        }
    }

    pub fn register(&self, text: &'static CStr) -> RangeName {
        type Register = unsafe extern "system" fn(usize, *const c_char) -> usize;
        // SAFETY: the signature is the header's, and the text is a C string.
        let handle =
            unsafe { function::<Register>(REGISTER_STRING).map(|it| it(self.0, text.as_ptr())) };
        let (message_type, message) = match handle {
            Some(handle @ 1..) => (MESSAGE_IS_REGISTERED, handle),
            _ => (MESSAGE_IS_TEXT, text.as_ptr().expose_provenance()),
        };
        let (size, category_colour_and_payload) = (size_of::<RangeName>() as u16, [0; 7]);
        RangeName { version: VERSION, size, category_colour_and_payload, message_type, message }
    }

    /// Opens a range that this thread pops, after every range that it pushes later.
    pub fn push(&self, name: RangeName) {
        type Push = unsafe extern "system" fn(usize, &RangeName) -> c_int;
        // SAFETY: the signature is the header's.
        unsafe { function::<Push>(RANGE_PUSH).map(|push| push(self.0, &name)) };
    }

    pub fn pop(&self) {
        type Pop = unsafe extern "system" fn(usize) -> c_int;
        // SAFETY: the signature is the header's.
        unsafe { function::<Pop>(RANGE_POP).map(|pop| pop(self.0)) };
    }

    /// Opens a range that any thread may end, in any order. Returns its id.
    pub fn start(&self, name: RangeName) -> Option<u64> {
        type Start = unsafe extern "system" fn(usize, &RangeName) -> u64;
        // SAFETY: the signature is the header's.
        unsafe { function::<Start>(RANGE_START).map(|start| start(self.0, &name)) }
    }

    pub fn end(&self, id: u64) {
        type End = unsafe extern "system" fn(usize, u64);
        // SAFETY: the signature is the header's.
        unsafe { function::<End>(RANGE_END).map(|end| end(self.0, id)) };
    }
}
