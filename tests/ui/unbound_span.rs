#[deny(unused_must_use)]
pub fn ends_at_once() {
    gpu_timed::span!("step");
}

fn main() {}
