//! The pipeline on a GPU. Each stage is timed on the stream that it is given.

use std::sync::Arc;

use cudarc::{
    driver::{
        CudaContext, CudaFunction, CudaSlice, CudaStream, DriverError, LaunchConfig, PushKernelArg,
    },
    nvrtc::Ptx,
};
use gpu_timed::gpu_timed;

use crate::{ACROSS, BLUR_PASSES, DOWN, Direction, FRAMES, LEAST_GRADIENT, SIDE, SLOPE, SMOOTH};

type Result<T> = std::result::Result<T, DriverError>;
type Image = CudaSlice<f32>;

const PIXELS: usize = SIDE * SIDE;

struct Kernels {
    draw: CudaFunction,
    filter: CudaFunction,
    threshold: CudaFunction,
}

pub fn last_mask(context: &Arc<CudaContext>) -> Result<Vec<u8>> {
    let module = context.load_module(Ptx::from_src(include_str!("../kernels/edges.ptx")))?;
    let kernels = Kernels {
        draw: module.load_function("draw")?,
        filter: module.load_function("filter")?,
        threshold: module.load_function("threshold")?,
    };
    let stream = context.new_stream()?;
    for number in 1..FRAMES {
        frame(&stream, &kernels, number)?;
    }
    stream.clone_dtoh(&frame(&stream, &kernels, FRAMES)?)
}

#[gpu_timed]
fn frame(stream: &Arc<CudaStream>, kernels: &Kernels, number: usize) -> Result<CudaSlice<u8>> {
    let mut image = draw(stream, kernels, number)?;
    for _ in 0..BLUR_PASSES {
        image = blur(stream, kernels, &image)?;
    }
    find_edges(stream, kernels, &image)
}

#[gpu_timed]
fn draw(stream: &Arc<CudaStream>, kernels: &Kernels, number: usize) -> Result<Image> {
    let mut image = stream.alloc_zeros(PIXELS)?;
    let (side, number) = (SIDE as i32, number as i32);
    let mut launch = stream.launch_builder(&kernels.draw);
    launch.arg(&mut image).arg(&side).arg(&number);
    // SAFETY: the arguments are those in `edges.cu`, and the image has `SIDE` × `SIDE` pixels.
    unsafe { launch.launch(every_pixel()) }?;
    Ok(image)
}

#[gpu_timed]
fn blur(stream: &Arc<CudaStream>, kernels: &Kernels, image: &Image) -> Result<Image> {
    let half_done = filter(stream, kernels, image, ACROSS, SMOOTH)?;
    filter(stream, kernels, &half_done, DOWN, SMOOTH)
}

/// Its two gradients are freed before it returns, and the table still shows their peak.
#[gpu_timed]
fn find_edges(stream: &Arc<CudaStream>, kernels: &Kernels, image: &Image) -> Result<CudaSlice<u8>> {
    let across = filter(stream, kernels, image, ACROSS, SLOPE)?;
    let down = filter(stream, kernels, image, DOWN, SLOPE)?;
    let mut mask = stream.alloc_zeros(PIXELS)?;
    let side = SIDE as i32;
    let mut launch = stream.launch_builder(&kernels.threshold);
    launch.arg(&mut mask).arg(&across).arg(&down).arg(&side).arg(&LEAST_GRADIENT);
    // SAFETY: as in `draw`.
    unsafe { launch.launch(every_pixel()) }?;
    Ok(mask)
}

#[gpu_timed]
fn filter(
    stream: &Arc<CudaStream>,
    kernels: &Kernels,
    image: &Image,
    (dx, dy): Direction,
    [before, middle, after]: [f32; 3],
) -> Result<Image> {
    let mut filtered = stream.alloc_zeros(PIXELS)?;
    let [side, dx, dy] = [SIDE, dx, dy].map(|value| value as i32);
    let mut launch = stream.launch_builder(&kernels.filter);
    launch.arg(&mut filtered).arg(image).arg(&side).arg(&dx).arg(&dy);
    launch.arg(&before).arg(&middle).arg(&after);
    // SAFETY: as in `draw`.
    unsafe { launch.launch(every_pixel()) }?;
    Ok(filtered)
}

fn every_pixel() -> LaunchConfig {
    LaunchConfig::for_num_elems(PIXELS as u32)
}
