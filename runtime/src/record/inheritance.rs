//! Passes a call's stream on to other calls, for as long as it is sure to be alive.

use std::sync::Weak;

use super::{
    open::{OpenCall, OpenCalls},
    switch,
    target::{Loan, Target},
};
use crate::{
    report::{StreamChoice, Untimed},
    stats::ThreadId,
    stream::{StreamObject, StreamOwner},
};

/// Gives a call the stream of the call around it.
#[inline]
pub(super) fn inherit(call: &mut OpenCall, parent: &OpenCall, open: &OpenCalls) {
    call.owner = parent.owner.clone();
    call.target = parent.target;
    call.target.choice = Some(StreamChoice::Inherited);
    if let Loan::Own { .. } = parent.target.loan {
        call.target.loan = Loan::From(parent.key);
    }
    if !is_alive(call.target.loan, call.thread, open) {
        call.target.stream = Err(Untimed::NoStream);
    }
}

/// A lent stream is sure to be alive only while the call that borrowed it is running on this thread.
#[inline]
pub(super) fn is_alive(loan: Loan, on: ThreadId, open: &OpenCalls) -> bool {
    let lends = |lender: &OpenCall| lender.target.loan == Loan::Own { lent_to: Some(on) };
    match loan {
        Loan::None | Loan::Own { .. } => true,
        Loan::From(lender) => open.get(lender).is_some_and(lends),
        Loan::WhileOpen(parent) => open.get(parent).is_some(),
    }
}

/// What the calls in a scope get of their parent's target.
pub(super) fn for_scope(OpenCall { target, owner, key, .. }: &OpenCall) -> Target {
    let is_raw = owner.is_none() && target.stream.is_ok_and(|id| !id.is_built_in());
    match target.loan {
        _ if !target.is_named() => {
            Target { stays_on_host: target.stays_on_host, ..Target::NO_DEVICE }
        }
        Loan::Own { .. } | Loan::From(_) => {
            Target { stream: Err(Untimed::NoStream), loan: Loan::None, ..*target }
        }
        Loan::None if is_raw => Target { loan: Loan::WhileOpen(*key), ..*target },
        Loan::None | Loan::WhileOpen(_) => *target,
    }
}

/// Gives a call a target that was chosen earlier, whose stream may have gone since.
pub(super) fn regain(call: &mut OpenCall, target: Target, owner: Option<&Weak<dyn StreamObject>>) {
    call.target = target;
    if !switch::is_on() || target.context.is_some_and(|context| context.is_released()) {
        call.target = Target { choice: target.choice, ..Target::NO_DEVICE };
    } else if let (Some(owner), Ok(stream)) = (owner, target.stream) {
        call.owner = owner.upgrade().map(|object| StreamOwner::new(object, stream.context));
        call.target.stream = call.owner.as_ref().map(|_| stream).ok_or(Untimed::NoStream);
    }
}
