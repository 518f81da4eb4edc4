//! Hands buffers back as awkwardly as CUPTI may: late, newest first, with their records shuffled,
//! and on a thread that the program did not start.

use std::{
    fs::File,
    io::Write,
    sync::{Mutex, Once},
    thread,
    time::Duration,
};

use crate::{
    process::{self, DRIVER, lock},
    record::Record,
    settings::SETTINGS,
    switching,
    tool_interface::Callback,
};

/// The worker leaves a full buffer alone until another has joined it.
const LATENESS: usize = 2;
/// A simulated launch is many times faster than a real one, and could outrun any worker.
const MOST_BEHIND: usize = 4;
const NAP: Duration = Duration::from_micros(500);

pub type Completed = unsafe extern "C" fn(u64, u32, *mut u8, usize, usize);

pub static QUEUE: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
/// Held while buffers are with the client, so that a flush ends after the worker's delivery.
static DELIVERING: Mutex<()> = Mutex::new(());

pub struct Buffer {
    address: usize,
    size: usize,
    most_records: usize,
    completed: Completed,
    pub records: Vec<Record>,
    valid_bytes: usize,
}

impl Buffer {
    pub fn new(memory: *mut u8, size: usize, most_records: usize, completed: Completed) -> Self {
        // A client that says 0 sets no limit.
        let most_records =
            if most_records == 0 { usize::MAX } else { most_records }.min(SETTINGS.buffer_records);
        let address = memory.expose_provenance();
        Self { address, size, most_records, completed, records: Vec::new(), valid_bytes: 0 }
    }

    pub fn has_room_for(&self, record: &Record) -> bool {
        self.valid_bytes + record.size() <= self.size && self.records.len() < self.most_records
    }

    pub fn push(&mut self, record: Record) {
        self.valid_bytes += record.size();
        self.records.push(record);
    }

    pub fn is_complete(&self, now_ns: u64) -> bool {
        self.records.iter().rev().all(|record| record.has_ended(now_ns))
    }

    fn hand_back(mut self, now_ns: u64) {
        let mut random: u64 = 0x9e37_79b9_7f4a_7c15;
        for last in (1..self.records.len()).rev() {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            self.records.swap(last, (random >> 33) as usize % (last + 1));
        }
        let memory: *mut u8 = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the client lent at least this many bytes, and they are set before they are read.
        let bytes = unsafe {
            memory.write_bytes(0, self.valid_bytes);
            std::slice::from_raw_parts_mut(memory, self.valid_bytes)
        };
        let mut at = 0;
        for record in &mut self.records {
            record.work.end = switching::take_end(record, now_ns);
            record.write(&mut bytes[at..at + record.size()], now_ns);
            at += record.size();
        }
        if let Some(path) = &SETTINGS.dump {
            let file = File::options().create(true).append(true).open(path);
            file.and_then(|mut file| file.write_all(bytes)).expect("the dump is written");
        }
        // SAFETY: it is the client's own buffer, which we do not touch again.
        process::call_back(Callback::Other, || unsafe {
            (self.completed)(0, 0, memory, self.size, self.valid_bytes)
        });
    }
}

/// Takes a buffer that gets no more records.
pub fn queue(buffer: Buffer) {
    lock(&QUEUE).push(buffer);
}

pub fn deliver(is_due: impl Fn(&Buffer) -> bool, now_ns: u64) {
    let _delivering = lock(&DELIVERING);
    let due = Vec::from_iter(lock(&QUEUE).extract_if(.., |buffer| is_due(buffer)));
    due.into_iter().rev().for_each(|buffer| buffer.hand_back(now_ns));
}

/// The complete buffers in the queue, and the time. `None` once the driver has shut down.
fn backlog() -> Option<(usize, u64)> {
    let now_ns = (DRIVER.now_ns)()?;
    Some((lock(&QUEUE).iter().filter(|buffer| buffer.is_complete(now_ns)).count(), now_ns))
}

/// Starts the worker if need be, and lets it catch up.
pub fn wait_for_worker() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| drop(thread::spawn(work)));
    while backlog().is_some_and(|(buffers, _)| buffers >= MOST_BEHIND) {
        thread::sleep(NAP);
    }
}

fn work() {
    while let Some((buffers, now_ns)) = backlog() {
        if buffers >= LATENESS {
            deliver(|buffer| buffer.is_complete(now_ns), now_ns);
        } else {
            thread::sleep(NAP);
        }
    }
}
