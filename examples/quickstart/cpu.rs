//! The same pipeline on the CPU. With no stream to time on, its stages get host times.

use gpu_timed::gpu_timed;

use crate::{ACROSS, BLUR_PASSES, DOWN, Direction, FRAMES, LEAST_GRADIENT, SIDE, SLOPE, SMOOTH};

pub fn last_mask() -> Vec<u8> {
    for number in 1..FRAMES {
        std::hint::black_box(frame(number));
    }
    frame(FRAMES)
}

#[gpu_timed]
fn frame(number: usize) -> Vec<u8> {
    let mut image = draw(number);
    for _ in 0..BLUR_PASSES {
        image = blur(&image);
    }
    find_edges(&image)
}

#[gpu_timed]
fn draw(number: usize) -> Vec<f32> {
    image_of(|x, y| {
        let [x, y] = [x + number, y].map(|value| (value % 128) as i32 - 64);
        f32::from(x * x + y * y < 40 * 40)
    })
}

#[gpu_timed]
fn blur(image: &[f32]) -> Vec<f32> {
    filter(&filter(image, ACROSS, SMOOTH), DOWN, SMOOTH)
}

#[gpu_timed]
fn find_edges(image: &[f32]) -> Vec<u8> {
    let (across, down) = (filter(image, ACROSS, SLOPE), filter(image, DOWN, SLOPE));
    let is_edge = |(x, y): (&f32, &f32)| x * x + y * y > LEAST_GRADIENT * LEAST_GRADIENT;
    across.iter().zip(&down).map(is_edge).map(u8::from).collect()
}

#[gpu_timed]
fn filter(image: &[f32], (dx, dy): Direction, [before, middle, after]: [f32; 3]) -> Vec<f32> {
    image_of(|x, y| {
        let previous = y.saturating_sub(dy) * SIDE + x.saturating_sub(dx);
        let next = (y + dy).min(SIDE - 1) * SIDE + (x + dx).min(SIDE - 1);
        before * image[previous] + middle * image[y * SIDE + x] + after * image[next]
    })
}

fn image_of(pixel: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    (0..SIDE * SIDE).map(|index| pixel(index % SIDE, index / SIDE)).collect()
}
