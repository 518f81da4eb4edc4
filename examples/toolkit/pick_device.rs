//! Which GPU of a shared machine should this job take?
//!
//! It takes the emptiest one that has bfloat16. Asking leaves no context on the others.

use gpu_timed::{Error, device, machine_info};

const HAS_BF16: (u32, u32) = (8, 0);

pub fn main() -> Result<(), Error> {
    println!("{}\n", machine_info());
    let mut suitable: Vec<(u64, usize)> = Vec::new();
    for index in 0..device::count() {
        let (info, memory) = (device::info(index)?, device::memory(index)?);
        println!("{index}: {}, {memory}", info.name);
        if info.compute_capability >= HAS_BF16 {
            suitable.push((memory.free, index));
        }
    }
    match (suitable.into_iter().max(), device::info(0)) {
        (Some((_, index)), _) => println!("Take device {index}."),
        (None, Ok(_)) => println!("Take the CPU: no device has bfloat16."),
        (None, Err(error)) => println!("Take the CPU: {error}."),
    }
    Ok(())
}
