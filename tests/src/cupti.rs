//! A bare client of CUPTI, for the stand-in's own tests and as the benchmark's yardstick.

use std::{
    alloc::{Layout, alloc, dealloc},
    ffi::{CStr, c_char},
    ptr,
    sync::{LazyLock, Mutex, Once, OnceLock},
};

use libloading::Library;

/// Those of kernels, copies, peer copies and fills.
const KINDS: [usize; 4] = [10, 1, 22, 2];
const MULTIPLE_SUBSCRIBERS: i32 = 39;
const DRIVER_DOMAIN: usize = 1;
const BUFFER: Layout = Layout::new::<[u64; 1 << 17]>();

// SAFETY: it is CUPTI, and is never unloaded.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe {
    Library::new(std::env::var_os("GPU_TIMED_CUPTI").unwrap_or("libcupti.so.13".into())).ok()
});
static LISTENER: OnceLock<fn(&DriverCall)> = OnceLock::new();
/// `None` while records are discarded.
static RECORDS: Mutex<Option<Vec<Record>>> = Mutex::new(None);

/// `CUpti_CallbackData`
#[repr(C)]
pub struct DriverCall {
    site: u32,
    name: *const c_char,
    pub parameters: *const u64,
    pub result: *const i32,
    symbol: *const c_char,
    pub context: usize,
    pub context_id: u32,
    pub correlation_data: *mut u64,
    pub correlation: u32,
}

impl DriverCall {
    pub fn is_exit(&self) -> bool {
        self.site == 1
    }

    pub fn name(&self) -> &str {
        // SAFETY: CUPTI gives one of its static strings.
        unsafe { CStr::from_ptr(self.name) }.to_str().expect("a name")
    }
}

/// The bytes that every kind of record has room for.
pub struct Record([u8; 88]);

impl Record {
    pub fn field<T: Copy>(&self, offset: usize) -> T {
        // SAFETY: the slice has the field's size, and callers ask for integers only.
        unsafe { self.0[offset..][..size_of::<T>()].as_ptr().cast::<T>().read_unaligned() }
    }

    pub fn start_ns(&self) -> u64 {
        self.field(16)
    }

    pub fn end_ns(&self) -> u64 {
        self.field(24)
    }
}

/// Calls one of CUPTI's functions, and gives its result.
///
/// # Safety
/// It takes up to four integers or pointers, and these are valid for it.
pub unsafe fn call(name: &str, arguments: &[usize]) -> i32 {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> i32;
    let library = LIBRARY.as_ref().expect("CUPTI's library");
    let [a, b, c, d] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: the arguments go in registers, and the caller vouches for them.
    unsafe { library.get::<Function>(name).expect(name)(a, b, c, d) }
}

fn address<T>(place: &mut T) -> usize {
    ptr::from_mut(place).expose_provenance()
}

extern "C" fn on_call(_: usize, _: u32, _: u32, call: &DriverCall) {
    LISTENER.get().inspect(|listener| listener(call));
}

extern "C" fn lend(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    // SAFETY: the layout is not empty.
    (*buffer, *size, *most_records) = (unsafe { alloc(BUFFER) }, BUFFER.size(), 0);
}

/// # Safety
/// `lend` allocated the buffer, and it starts with `valid` bytes of records.
unsafe extern "C" fn take_back(_: usize, _: u32, buffer: *mut u8, _: usize, valid: usize) {
    let mut record: *const [u8; 88] = ptr::null();
    // SAFETY: CUPTI walks its own records, none of which is shorter than that.
    unsafe {
        if let Some(records) = &mut *RECORDS.lock().expect("no panic") {
            let buffer = buffer.expose_provenance();
            while call("cuptiActivityGetNextRecord", &[buffer, valid, address(&mut record)]) == 0 {
                records.push(Record(record.read()));
            }
        }
        dealloc(buffer, BUFFER);
    }
}

/// The process's one subscription. CUDA must have started.
#[derive(Clone, Copy, PartialEq)]
pub struct Subscriber(usize);

impl Subscriber {
    /// One that discards its records. `None` if there is no CUPTI, or if it refuses.
    pub fn try_new() -> Option<Self> {
        LIBRARY.as_ref().and_then(|_| Self::subscribe().ok())
    }

    fn subscribe() -> Result<Self, i32> {
        let (mut handle, on_call) = (0_usize, (on_call as *const ()).expose_provenance());
        // SAFETY: the function has CUPTI's signature.
        match unsafe { call("cuptiSubscribe", &[address(&mut handle), on_call]) } {
            0 => Ok(Self(handle)),
            code => Err(code),
        }
    }

    /// Whether something else in this process has subscribed.
    pub fn is_taken() -> bool {
        LIBRARY.is_some() && Self::subscribe() == Err(MULTIPLE_SUBSCRIBERS)
    }

    /// One that keeps its records for [`Subscriber::take_records`].
    pub fn keeping_records() -> Self {
        *RECORDS.lock().expect("no panic") = Some(Vec::new());
        Self::try_new().expect("CUPTI starts")
    }

    /// Enables the callbacks of the driver calls whose names start with one of `prefixes`.
    pub fn listen(self, prefixes: &[&str], listener: fn(&DriverCall)) {
        LISTENER.set(listener).expect("the first listener");
        for id in 0..2_048 {
            let mut name: *const c_char = ptr::null();
            // SAFETY: the pointer is to a pointer, which CUPTI sets to one of its static strings.
            unsafe {
                if call("cuptiGetCallbackName", &[DRIVER_DOMAIN, id, address(&mut name)]) == 0
                    && !name.is_null()
                    && let name = CStr::from_ptr(name).to_string_lossy()
                    && prefixes.iter().any(|prefix| name.starts_with(prefix))
                {
                    call("cuptiEnableCallback", &[1, self.0, DRIVER_DOMAIN, id]);
                }
            }
        }
    }

    pub fn set_records(self, is_on: bool) {
        static FIRST: Once = Once::new();
        let functions = [lend as *const (), take_back as _].map(|it| it.expose_provenance());
        // SAFETY: the functions have CUPTI's signatures.
        FIRST.call_once(|| unsafe { _ = call("cuptiActivityRegisterCallbacks", &functions) });
        let name = if is_on { "cuptiActivityEnable" } else { "cuptiActivityDisable" };
        // SAFETY: both take a kind.
        KINDS.iter().for_each(|&kind| assert_eq!(unsafe { call(name, &[kind]) }, 0, "{name}"));
    }

    pub fn flush(self) {
        // SAFETY: it takes flags.
        assert_eq!(unsafe { call("cuptiActivityFlushAll", &[0]) }, 0);
    }

    /// Flushes, and gives the records that have come since the last time, by their starts.
    pub fn take_records(self) -> Vec<Record> {
        self.flush();
        let mut records = RECORDS.lock().expect("no panic").replace(Vec::new()).unwrap_or_default();
        records.sort_by_key(Record::start_ns);
        records
    }

    /// The id that the records of a stream carry.
    pub fn stream_id(self, stream: &cudarc::driver::CudaStream) -> u32 {
        let (context, stream) = (stream.context().cu_ctx().addr(), stream.cu_stream().addr());
        let mut id: u32 = 0;
        let arguments = [context, stream, (stream == 2).into(), address(&mut id)];
        // SAFETY: the context and the stream are alive.
        assert_eq!(unsafe { call("cuptiGetStreamIdEx", &arguments) }, 0);
        id
    }
}
