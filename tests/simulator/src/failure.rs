//! Failures that a test has asked for.

use crate::{
    call::Call,
    state::State,
    status::{Status, Stop},
};

#[derive(Clone, Copy, PartialEq)]
enum Lasting {
    Once,
    Always,
    /// Once, and then every call on every context that exists, as after a kernel's fault.
    Sticky,
}

pub struct Failure {
    /// `None` stands for any call.
    call: Option<Call>,
    uses_to_spare: u64,
    code: i32,
    lasting: Lasting,
}

impl Failure {
    /// Reads `CALL:NTH:CODE:once|always|sticky`.
    pub fn parse(text: &str) -> Option<Self> {
        let [call, nth, code, lasting] = text.split(':').collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            call: if call == "*" { None } else { Some(Call::named(call)?) },
            uses_to_spare: nth.parse::<u64>().ok()?.checked_sub(1)?,
            code: code.parse().ok()?,
            lasting: match lasting {
                "once" => Lasting::Once,
                "always" => Lasting::Always,
                "sticky" => Lasting::Sticky,
                _ => return None,
            },
        })
    }
}

impl State {
    #[cold]
    pub fn inject(&mut self, call: Call) -> Status {
        let mut due = None;
        self.failures.retain_mut(|failure| {
            if failure.call.is_some_and(|target| target != call) {
                return true;
            }
            if failure.uses_to_spare > 0 {
                failure.uses_to_spare -= 1;
                return true;
            }
            due = Some((failure.code, failure.lasting));
            failure.lasting == Lasting::Always
        });
        let Some((code, lasting)) = due else { return Ok(()) };
        self.counters.injected_failures += 1;
        if lasting == Lasting::Sticky {
            self.contexts.values().for_each(|context| context.fault_at(0, Stop::Error(code)));
        }
        Err(Stop::Error(code))
    }
}
