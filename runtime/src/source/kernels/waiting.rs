//! The launches that have no record yet, by correlation id.
//!
//! Ids count up, so in a ring a launch lies next to the one before it, where a hash table would miss
//! the cache twice a launch. A launch that is still there when the ids come round moves to a map.

use super::{launch_log::Launch, recent::Recent};

const RING: usize = 1 << 16;
/// The launches that may wait beyond those in the ring. CUPTI keeps a few thousand waiting.
const MOST_OVERTAKEN: usize = 50_000;

pub(super) struct Waiting {
    ring: Vec<Option<(u32, Launch)>>,
    overtaken: Recent<u32, Launch, MOST_OVERTAKEN>,
}

impl Default for Waiting {
    fn default() -> Self {
        Self { ring: vec![None; RING], overtaken: Recent::default() }
    }
}

impl Waiting {
    /// Calls `forgotten` for each launch that makes room.
    pub fn insert(&mut self, id: u32, launch: Launch, forgotten: impl FnMut(Launch)) {
        let before = self.ring[id as usize % RING].replace((id, launch));
        // The driver calls behind one call of the CUDA runtime share an id.
        if let Some((older_id, older)) = before.filter(|&(older_id, _)| older_id != id) {
            self.overtaken.insert_or_forget(older_id, older, forgotten);
        }
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut Launch> {
        match &mut self.ring[id as usize % RING] {
            Some((found, launch)) if *found == id => Some(launch),
            _ => self.overtaken.get_mut(&id),
        }
    }

    pub fn remove(&mut self, id: u32) -> Option<Launch> {
        let in_ring = self.ring[id as usize % RING].take_if(|(found, _)| *found == id);
        in_ring.map(|(_, launch)| launch).or_else(|| self.overtaken.remove(&id))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Launch> {
        self.ring.iter_mut().flatten().map(|(_, launch)| launch).chain(self.overtaken.values_mut())
    }
}
