//! Plays a trace on the simulator, and prints each range's stream time beside its work.
//!
//! ```sh
//! cargo simulate cargo run -p gpu-timed-tests --example replay -- TRACE.csv [SLOWDOWN]
//! ```

use std::{path::Path, process::ExitCode};

use gpu_timed_tests::replay::{Comparison, STEADY_SLOWDOWN, Trace, play};

fn run() -> Result<(), String> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (path, slowdown) = match &arguments[..] {
        [path] => (path, STEADY_SLOWDOWN),
        [path, factor] => match factor.parse() {
            Ok(slowdown @ 1..=10_000) => (path, slowdown),
            _ => return Err(format!("the slowdown is from 1 to 10000, not `{factor}`")),
        },
        _ => return Err("the arguments are TRACE.csv [SLOWDOWN]".to_owned()),
    };
    let trace = Trace::read(Path::new(path))?;
    play(&trace, slowdown);
    let comparison = Comparison::new(&trace.launched(), &gpu_timed::snapshot(), slowdown);
    println!("{:>12} {:>12} {:>8}  range (simulator)", "work, µs", "stream, µs", "ratio");
    for row in &comparison.0 {
        let [work_us, stream_us] = [row.work_ns, row.stream_ns].map(|ns| ns as f64 / 1e3);
        println!("{work_us:12.1} {stream_us:12.1} {:8.2}  {}", row.ratio(), row.name);
    }
    println!("{comparison}");
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            eprintln!("replay: {problem}");
            ExitCode::FAILURE
        }
    }
}
