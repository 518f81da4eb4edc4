//! Generated trainers with warm-up, caches and batches of varying size, in some of which leaks are planted.

use std::collections::BTreeMap;

use crate::{
    sampler::Random,
    script::{MS, Script, US, stream},
    stats::{Allocator, Change, Levels, MemoryUse, ReadFrom, Record},
};

const TRAINERS: u64 = 400;
const KIB: u64 = 1 << 10;
const FUNCTIONS: [&str; 8] =
    ["load", "embed", "attention", "mlp", "loss", "backward", "optimize", "log"];

/// What a function does with memory, besides its scratch.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    None,
    /// It keeps a batch's worth until the next step.
    Activations,
    /// It allocates in each of the first steps, as an optimiser's state is made.
    WarmsUp(u64),
    /// It keeps one more block in each step, and drops the oldest once it has this many.
    Caches(usize),
    /// It keeps a block in each step, and drops them all after this many.
    Flushes(usize),
    /// It keeps this much in each step, or this much on average if its batch decides.
    Leaks(u64, bool),
}

struct Trainer {
    script: Script,
    now_ns: u64,
    addresses: u64,
    used: u64,
}

impl Trainer {
    fn allocate(&mut self, bytes: u64) -> (u64, u64) {
        (self.addresses, self.used) = (self.addresses + 1, self.used + bytes);
        let (key, node) = (self.addresses, self.script.innermost(0).1);
        self.change(Change::Allocated {
            key,
            bytes,
            device: 0,
            from: Allocator::CurrentPool,
            node,
        });
        (key, bytes)
    }

    fn free(&mut self, (key, bytes): (u64, u64)) {
        self.used -= bytes;
        self.change(Change::Freeing(key));
    }

    fn change(&mut self, change: Change) {
        if self.script.is_traced {
            self.script.write(0, self.now_ns, Record::Allocation(change));
        }
    }

    fn call(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        self.now_ns += 10 * US;
        let (entered_ns, at_entry) = (self.now_ns, self.used);
        self.script.enter(0, entered_ns, name, stream(0, 0));
        body(self);
        self.now_ns += 10 * US;
        if !self.script.is_traced {
            let (call, at_exit) = (self.script.innermost(0).0, self.used);
            let peak = at_entry.max(at_exit);
            let used =
                MemoryUse { at_entry, at_exit, peak, read_from: ReadFrom::Pool, overlapped: false };
            self.script.write(0, self.now_ns, Record::Memory(call, used));
        }
        self.script.exit_timed(0, self.now_ns, (entered_ns, self.now_ns));
    }
}

/// Gives the script, and what each function that leaks keeps in a step.
fn generate(seed: u64, is_traced: bool) -> (Script, BTreeMap<&'static str, u64>, String) {
    let mut random = Random(seed << 32);
    let mut below = |limit: u64| u64::from(random.below(limit as u32));
    let steps = [24, 60, 200, 1_000][below(4) as usize];
    let (has_main, varies) = (below(2) == 1, below(3) > 0);
    let habits = FUNCTIONS.map(|_| match below(12) {
        0..=2 => Habit::Activations,
        3 | 4 => Habit::WarmsUp(1 + below(steps / 4)),
        5 | 6 => Habit::Caches(1 + below(steps / 3) as usize),
        7 => Habit::Flushes(2 + below(steps / 8) as usize),
        8 if seed.is_multiple_of(2) => {
            Habit::Leaks((4 * KIB) << below(12), varies && below(2) == 1)
        }
        _ => Habit::None,
    });
    let script = if is_traced { Script::traced() } else { Script::default() };
    let mut trainer = Trainer { script, now_ns: MS, addresses: 0, used: 0 };
    trainer.script.write(0, MS, Record::DeviceRead(0, Levels::default()));
    let mut kept: [Vec<(u64, u64)>; FUNCTIONS.len()] = Default::default();
    let mut train = |it: &mut Trainer| {
        it.call("load_weights", |it| {
            (0..40).for_each(|_| it.call("layer", |it| _ = it.allocate(4_096 * KIB)))
        });
        for step in 0..steps {
            // In eighths of the mean.
            let batch = if varies { 4 + below(9) } else { 8 };
            it.call("step", |it| {
                for ((name, habit), kept) in FUNCTIONS.iter().zip(habits).zip(&mut kept) {
                    it.call(name, |it| {
                        let scratch = it.allocate(batch * 512 * KIB);
                        kept.extend(match habit {
                            Habit::None => None,
                            Habit::WarmsUp(steps) => {
                                (step < steps).then(|| it.allocate(2_048 * KIB))
                            }
                            Habit::Leaks(bytes, varies) => {
                                Some(it.allocate(bytes * if varies { batch } else { 8 } / 8))
                            }
                            _ => Some(it.allocate(batch * 64 * KIB)),
                        });
                        let dropped = match habit {
                            Habit::Activations => kept.len() - 1,
                            Habit::Caches(most) => kept.len().saturating_sub(most),
                            Habit::Flushes(most) if kept.len() == most => most,
                            _ => 0,
                        };
                        kept.drain(..dropped).chain([scratch]).for_each(|block| it.free(block));
                    });
                }
            });
        }
        // Rust drops it all before the exit.
        kept.iter().flatten().for_each(|&block| it.free(block));
    };
    if has_main {
        trainer.call("main", train)
    } else {
        train(&mut trainer)
    }
    let leaks = FUNCTIONS.iter().zip(habits).filter_map(|(&name, habit)| match habit {
        Habit::Leaks(bytes, _) => Some((name, bytes)),
        _ => None,
    });
    (
        trainer.script,
        leaks.collect(),
        format!("seed {seed}: {steps} steps, varying {varies}, {habits:?}"),
    )
}

#[test]
fn every_planted_leak_is_named_with_its_size_and_nothing_else_is() {
    let mut planted = 0;
    for seed in 0..TRAINERS {
        let (script, leaks, what) = generate(seed, true);
        let report = script.report();
        let found =
            report.functions.iter().filter_map(|row| Some((row.name.as_str(), row.growing_bytes?)));
        let found = BTreeMap::from_iter(found);
        assert!(found.keys().eq(leaks.keys()), "{found:?} in {what}");
        for (name, &bytes) in &leaks {
            let is_steady = what.contains("varying false");
            assert!(
                found[name].abs_diff(bytes) <= if is_steady { 0 } else { bytes / 4 },
                "{found:?} in {what}"
            );
        }
        let mut steps = report.memory[0].growing.iter().map(|it| &report.functions[it.step].name);
        assert!(steps.all(|name| name == "step"), "{what}");
        planted += leaks.len();
    }
    assert!(planted > 100);
}

/// Without records only the device's use is known, in which varying batches can hide a small leak.
#[test]
fn events_find_the_devices_rise_and_never_one_that_is_not_there() {
    for seed in 0..TRAINERS {
        let (script, leaks, what) = generate(seed, false);
        let (growing, bytes) =
            (script.report().memory.remove(0).growing, leaks.values().sum::<u64>());
        if leaks.is_empty() {
            assert_eq!(growing, [], "{what}");
        } else if bytes >= 4_096 * KIB {
            assert!(
                growing.len() == 1 && growing[0].bytes.abs_diff(bytes) <= bytes / 4,
                "{growing:?} in {what}"
            );
        }
    }
}
