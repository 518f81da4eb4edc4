//! The devices, which have the proportions of an RTX 4090.

use crate::{
    call::entry_points,
    context::Context,
    ffi::Out,
    graph_memory::GraphMemory,
    pool::Pool,
    state::State,
    status::{INVALID_DEVICE, INVALID_VALUE, Status, require},
    table::Handle,
};

/// Reports carry the name, so their figures always say where they came from.
const NAME: &str = "CUDA simulator";

#[derive(Default)]
pub struct Device {
    pub primary: Handle,
    pub primary_retains: u64,
    pub default_pool: Handle,
    pub current_pool: Handle,
    /// Its parts of [`crate::device_memory::DeviceMemory`].
    pub direct_bytes: u64,
    pub direct_padding_bytes: u64,
    pub mapped_bytes: u64,
    pub graph_memory: GraphMemory,
    /// Another process has it until then.
    pub occupied_until: u64,
}

impl Device {
    pub fn times(&mut self) -> [&mut u64; 2] {
        [&mut self.occupied_until, &mut self.graph_memory.busy_until]
    }
}

impl State {
    pub fn create_devices(&mut self) {
        for index in 0..self.settings.devices {
            let primary = self.contexts.insert(Context::inactive(index));
            let pool = self.pools.insert(Pool::new(Some(index)));
            let device =
                Device { primary, default_pool: pool, current_pool: pool, ..Device::default() };
            self.devices.push(device);
        }
    }

    pub fn device(&mut self, ordinal: i32) -> Status<&mut Device> {
        self.devices.get_mut(ordinal as usize).ok_or(INVALID_DEVICE)
    }

    pub fn device_of(&mut self, stream: Handle) -> usize {
        self.contexts.get(self.streams.get(stream).context).device
    }

    /// Gives a device to another process, from the end of the work that is queued on it now.
    pub fn occupy(&mut self, index: usize, ns: u64) -> Option<()> {
        let contexts = self.contexts.values().filter(|context| context.device == index);
        let start = contexts.map(|context| context.tail).fold(self.clock.now(), u64::max);
        let device = self.devices.get_mut(index)?;
        device.occupied_until = device.occupied_until.max(start).saturating_add(ns);
        Some(())
    }

    fn uuid(&mut self, ordinal: i32) -> Status<[u8; 16]> {
        self.device(ordinal).map(|_| [ordinal as u8 + 1; 16])
    }
}

entry_points! {
    |state, thread|

    fn cuDeviceGetCount(count: Out<i32>) {
        count.set(state.devices.len() as i32)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) {
        state.device(ordinal)?;
        device.set(ordinal)
    }

    fn cuDeviceGetName(name: Out<u8>, capacity: i32, device: i32) {
        state.device(device)?;
        require(capacity > 0, INVALID_VALUE)?;
        name.set_all(&NAME.bytes().take(capacity as usize - 1).chain([0]).collect::<Vec<u8>>())
    }

    fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: i32) {
        uuid.set(state.uuid(device)?)
    }

    fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) {
        uuid.set(state.uuid(device)?)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) {
        state.device(device)?;
        bytes.set(state.settings.device_bytes)
    }

    fn cuDeviceGetAttribute(value: Out<i32>, attribute: i32, device: i32) {
        state.device(device)?;
        value.set(match attribute {
            1..=3 => 1024,    // threads in a block, and along its x and y
            4 => 64,          // along its z
            5 => i32::MAX,    // blocks along a grid's x
            6 | 7 => 65_535,  // along its y and z
            8 => 48 << 10,    // shared memory in a block
            10 => 32,         // warp size
            16 => 128,        // multiprocessors
            18 => state.settings.is_integrated.into(),
            36 => state.settings.memory_khz,
            37 => state.settings.bus_bits,
            38 => 72 << 20,   // L2 cache
            39 => 1536,       // threads on a multiprocessor
            41 => 1,          // unified addressing
            75 => state.settings.capability / 10, // compute capability, major
            76 => state.settings.capability % 10, // and minor
            97 => 99 << 10,   // shared memory in a block that asks for more
            115 => state.settings.pools.into(),
            _ if (1..=150).contains(&attribute) => 0,
            _ => return Err(INVALID_VALUE),
        })
    }
}
