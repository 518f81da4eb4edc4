//! For a framework that launches from threads of its own, as burn does. `examples/burn` has an
//! adapter. Other programs need only a [`Parent`](crate::Parent).

use crate::span::control::{self, Owner};

/// Some open spans, as the owners of launches. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spans(Owner);

impl Spans {
    /// The spans that enclose both, for a kernel that does the work of both.
    #[must_use]
    pub fn common(self, other: Self) -> Self {
        Self(control::common(self.0, other.0))
    }
}

/// Carries spans to a framework's threads. Its functions must not panic, and their spans are not recorded.
pub trait Adapter {
    /// Called on a thread whenever its spans may have changed.
    fn spans_changed(spans: Spans);

    /// The owners of the driver call that this thread is in, if not its own spans. It must not call CUDA.
    fn spans_of_driver_call() -> Option<Spans>;

    /// Waits for the launches that the framework has queued. A reset calls it, and so does each report
    /// that waits for the GPU, but for the one at exit.
    fn flush();
}

/// Starts recording as a first span does, and installs the process's one adapter. Gives `false`, and
/// installs nothing, if there is one already or the kernels mode is off.
pub fn install<A: Adapter>() -> bool {
    let of_driver_call = || Some(A::spans_of_driver_call()?.0);
    control::install_adapter(|owner| A::spans_changed(Spans(owner)), of_driver_call, A::flush)
}
