//! Spans that were closed away from the thread or task that had them open.
//!
//! That thread still points at such a span, and only it can change its own pointer. Here it finds
//! the span's parent.

use std::{collections::BTreeMap, sync::Mutex};

use crate::{
    record::{Open, SlotKey, Slots},
    sync::lock,
};

/// The parents, by recorder and stray. Locked after the recorder.
type Parents = BTreeMap<(usize, SlotKey), SlotKey>;

static PARENTS: Mutex<Parents> = Mutex::new(BTreeMap::new());

fn recorder_of(span: Open) -> usize {
    std::ptr::from_ref(span.recorder).addr()
}

/// Notes the parent of `span`, and forgets the strays that no longer lead to an open span.
#[cold]
pub(super) fn add(slots: &Slots, span: Open, parent: SlotKey) {
    let (mut parents, recorder) = (lock(&PARENTS), recorder_of(span));
    parents.insert((recorder, span.key), parent);
    let leads_nowhere = |&(owner, stray): &(usize, SlotKey)| {
        let mut outward =
            std::iter::successors(Some(stray), |&key| parents.get(&(owner, key)).copied());
        owner == recorder && outward.all(|key| key == span.key || slots.open(key).is_none())
    };
    for dead_end in parents.keys().copied().filter(leads_nowhere).collect::<Vec<_>>() {
        parents.remove(&dead_end);
    }
}

/// The nearest open span around the closed `span`. It is given once.
#[cold]
pub(super) fn take_enclosing(slots: &Slots, span: Open) -> Option<Open> {
    let (mut parents, recorder) = (lock(&PARENTS), recorder_of(span));
    let mut key = span.key;
    while slots.open(key).is_none() {
        key = parents.remove(&(recorder, key))?;
    }
    Some(Open { key, ..span })
}
