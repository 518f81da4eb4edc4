// The compiler's own error is the only one, and the function still exists.
#[gpu_timed::gpu_timed]
pub fn mid_edit(x: u32) -> u32 {
    let y = x + ;
    y
}

pub fn caller() -> u32 {
    mid_edit(1)
}

fn main() {}
