//! The objects behind handles. A handle that names no live object is a violation.

use crate::process::violation;

/// Sixteen bits of generation, four of kind, and an index. Never 0, 1 or 2.
pub type Handle = u64;

const GENERATION: u64 = 1 << 48;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Context = 1,
    Stream,
    Event,
    Pool,
    Module,
    Function,
    Capture,
    Graph,
    GraphExec,
    Block,
}

pub struct Table<T> {
    kind: Kind,
    slots: Vec<(Handle, Option<T>)>,
    vacant: Vec<usize>,
}

impl<T> Table<T> {
    pub const fn new(kind: Kind) -> Self {
        Self { kind, slots: Vec::new(), vacant: Vec::new() }
    }

    fn index(handle: Handle) -> usize {
        (handle >> 4) as u32 as usize
    }

    pub fn len(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub fn insert(&mut self, object: T) -> Handle {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(((self.kind as u64) << 44 | (self.slots.len() as u64) << 4, None));
            self.slots.len() - 1
        });
        self.slots[index].1 = Some(object);
        self.slots[index].0
    }

    #[inline]
    pub fn find(&mut self, handle: Handle) -> Option<&mut T> {
        let (owner, object) = self.slots.get_mut(Self::index(handle))?;
        object.as_mut().filter(|_| *owner == handle)
    }

    #[inline]
    pub fn get(&mut self, handle: Handle) -> &mut T {
        let kind = self.kind;
        self.find(handle).unwrap_or_else(|| dead(kind, handle))
    }

    /// With `reuse`, the next object gets the same handle; without it, a later use is caught.
    pub fn remove(&mut self, handle: Handle, reuse: bool) -> T {
        self.get(handle);
        let index = Self::index(handle);
        self.vacant.push(index);
        if !reuse {
            self.slots[index].0 = handle.wrapping_add(GENERATION);
        }
        self.slots[index].1.take().expect("`get` found it")
    }

    pub fn remove_where(&mut self, reuse: bool, doomed: impl Fn(&T) -> bool) {
        for handle in self.handles_where(doomed) {
            self.remove(handle, reuse);
        }
    }

    pub fn handles_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        let slots = self.slots.iter().filter(|(_, object)| object.as_ref().is_some_and(&wanted));
        slots.map(|&(handle, _)| handle).collect()
    }

    pub fn values(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().filter_map(|(_, object)| object.as_mut())
    }
}

#[cold]
fn dead(kind: Kind, handle: Handle) -> ! {
    violation(format_args!("{kind:?} {handle:#x} is destroyed, or never existed"))
}
