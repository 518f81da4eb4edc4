//! How this driver behaves where CUDA's documentation leaves it open.

use std::time::Duration;

use super::rig::{Answer, MIB, MS, Rig};
use crate::{
    driver::{
        DriverError, Relaxed,
        experiments::{Graph, without_relaxing},
    },
    sync::poll,
};

/// When does an asynchronous free leave the pool's "used" figure?
pub(super) fn free(rig: &Rig) -> Answer {
    let (pool, stream) = (rig.pool()?, rig.stream);
    let (reached, relaxed) = (rig.lab.new_event()?, Relaxed::new()?);
    let buffer = stream.allocate(8 * MIB)?;
    let with_buffer = pool.used(&relaxed)?;
    let has_left = || pool.used(&relaxed).map(|used| used < with_buffer);
    rig.lab.spin(stream, 100 * MS)?;
    drop(buffer);
    let at_once = has_left()?;
    stream.record(&reached)?;
    poll(Duration::from_secs(5), || (reached.is_done(&relaxed) != Ok(false)).then_some(()));
    let when_reached = has_left()?;
    stream.synchronize()?;
    let when = match (at_once, when_reached, has_left()?) {
        (true, ..) => return Ok("a free leaves the pool's figure at once".to_owned()),
        (_, true, _) => "when the stream reaches it",
        (.., true) => "when the host has waited for it",
        _ => "later than a synchronisation",
    };
    Ok(format!(
        "a free leaves the pool's figure only {when}, so peaks and retained bytes can read high"
    ))
}

/// Do `cuEventElapsedTime` and `cuMemGetInfo` break a capture?
pub(super) fn calls_in_a_capture(rig: &Rig) -> Answer {
    let (start, end) = (rig.lab.new_event()?, rig.lab.new_event()?);
    rig.stream.record(&start)?;
    rig.stream.record(&end)?;
    rig.stream.synchronize()?;

    let verdict = |call: &dyn Fn(&Relaxed) -> bool| -> Result<&str, DriverError> {
        let survives = |call: &dyn Fn() -> bool| {
            let mut has_worked = false;
            let graph = Graph::capture(rig.lab.new_stream()?.as_ref(), || {
                has_worked = call();
                Ok(())
            });
            Ok::<bool, DriverError>(has_worked && graph.is_ok())
        };
        let when_relaxed = survives(&|| Relaxed::new().is_ok_and(|relaxed| call(&relaxed)))?;
        Ok(match (when_relaxed, survives(&|| without_relaxing(call))?) {
            (true, true) => "is safe",
            (true, false) => "is safe in relaxed mode only",
            (false, _) => "is unsafe even in relaxed mode",
        })
    };
    let elapsed = verdict(&|relaxed| end.since(&start, relaxed).is_ok())?;
    let memory_info = verdict(&|relaxed| rig.lab.context.memory_info(relaxed).is_ok())?;
    Ok(format!("cuEventElapsedTime {elapsed}; cuMemGetInfo {memory_info}"))
}
