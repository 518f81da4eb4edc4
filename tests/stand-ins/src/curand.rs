//! Random fills that take the time of 100 numbers a nanosecond.

use std::mem::MaybeUninit;

use crate::queue::{Handle, Queue, SUCCESS, Status};

const LAUNCH_FAILURE: Status = 201;
const INITIALIZATION_FAILED: Status = 203;
const NUMBERS_PER_NS: u64 = 100;

#[unsafe(no_mangle)]
extern "C" fn curandCreateGenerator(generator: &mut MaybeUninit<Box<Queue>>, _kind: u32) -> Status {
    let Some(queue) = Queue::new() else { return INITIALIZATION_FAILED };
    generator.write(queue);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn curandDestroyGenerator(_generator: Box<Queue>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn curandSetStream(generator: &mut Queue, stream: Handle) -> Status {
    generator.stream = stream;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn curandSetPseudoRandomGeneratorSeed(_generator: &Queue, _seed: u64) -> Status {
    SUCCESS
}

macro_rules! fills {
    ($($name:ident($($parameter:ident: $kind:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            generator: &Queue,
            _output: Handle,
            count: usize,
            $($parameter: $kind),*
        ) -> Status {
            generator.occupy(count as u64 / NUMBERS_PER_NS, LAUNCH_FAILURE)
        }
    )*};
}

fills! {
    curandGenerateUniform();
    curandGenerateUniformDouble();
    curandGenerateNormal(_mean: f32, _deviation: f32);
    curandGenerateNormalDouble(_mean: f64, _deviation: f64);
}
