//! Built with and without `--cfg annotated`, to compare the machine code.

#![deny(warnings)]

use std::{future::pending, hint::black_box, pin::Pin};

use gpu_timed::{Stream, StreamSource};

pub struct Model(pub Vec<f32>);

impl StreamSource for Model {
    fn gpu_stream(&self) -> Option<Stream> {
        black_box(None)
    }
}

#[inline(never)]
#[cfg_attr(annotated, gpu_timed::gpu_timed)]
pub fn plain(model: &Model, scale: f32) -> f32 {
    model.0.iter().map(|weight| weight * scale).sum()
}

#[inline(never)]
#[cfg_attr(annotated, gpu_timed::gpu_timed(name = "all", stream = model, label = name.to_uppercase(), every = 4, skip_first = 1, flops = black_box(2), bytes = name.len(), memory = false))]
pub fn with_options(model: Model, name: String) -> usize {
    black_box(model).0.len() + name.len()
}

#[inline(never)]
pub fn with_a_block(model: &mut Model) {
    #[cfg(annotated)]
    let _span = gpu_timed::span!("block", stream = model, label = black_box(1));
    model.0.push(1.0);
}

#[cfg_attr(annotated, gpu_timed::gpu_timed(label = self.0.len()))]
impl Model {
    /// A borrow of `moved` by the options would keep it in the future, across the `.await`.
    #[cfg_attr(annotated, gpu_timed::gpu_timed(bytes = moved.len()))]
    async fn later(&self, moved: String) -> usize {
        let length = moved.into_bytes().len();
        pending::<()>().await;
        length + self.0.len()
    }
}

#[inline(never)]
pub fn boxed(model: &Model, moved: String) -> Pin<Box<dyn Future<Output = usize> + '_>> {
    Box::pin(model.later(moved))
}

#[async_trait::async_trait]
pub trait Service {
    async fn serve(&self, request: String) -> usize;
}

#[async_trait::async_trait]
#[cfg_attr(annotated, gpu_timed::gpu_timed(label = request))]
impl Service for Model {
    #[inline(never)]
    async fn serve(&self, request: String) -> usize {
        self.later(request).await
    }
}
