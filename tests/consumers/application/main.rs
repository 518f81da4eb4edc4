//! An application that knows gpu-timed by another name, and uses an annotated library.

#![deny(warnings)]
#![forbid(unsafe_code)]

struct Job(u32);

#[profiler::gpu_timed(crate = profiler)]
impl Job {
    fn run(&self) -> u32 {
        let _span = profiler::span!("application block");
        library::double(self.0)
    }
}

fn main() {
    profiler::set_enabled(true);
    println!("result {}", Job(21).run());
    println!("sites {}", profiler::snapshot().functions.len());
    profiler::report();
}
