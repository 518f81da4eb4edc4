//! Built with and without `--cfg annotated`, to compare the warnings. Some are meant to fire.

#![warn(unused, unused_results, unused_qualifications, unreachable_pub, rust_2018_idioms)]
#![warn(let_underscore_drop, trivial_casts, unsafe_code, clippy::pedantic)]
#![warn(clippy::unwrap_used, clippy::shadow_unrelated, clippy::undocumented_unsafe_blocks)]

use std::future::ready;

#[cfg_attr(annotated, gpu_timed::gpu_timed)]
pub fn sloppy(unused: String, mut never_changed: String, Loud: u8) -> usize {
    let local = 1;
    "1".parse::<u8>();
    return never_changed.len() + (usize::from(Loud));
}

#[cfg_attr(annotated, gpu_timed::gpu_timed)]
pub async fn sloppy_later(unused: String, mut never_changed: String, (a, b): (String, String)) -> usize {
    ready(());
    ready(never_changed.len() + a.len()).await
}

#[cfg_attr(annotated, gpu_timed::gpu_timed)]
fn dead() {}

#[must_use]
#[cfg_attr(annotated, gpu_timed::gpu_timed(label = *text, flops = (size * 2), bytes = &size, every = 2))]
pub fn items_first(text: &str, size: usize) -> usize {
    use std::cmp::max;
    const LEAST: usize = 4;
    #[cfg(annotated)]
    let _span = gpu_timed::span!("block", label = &text, stream = None::<gpu_timed::Stream>);
    max(text.len() + size, LEAST)
}

pub struct Model(pub String);

#[cfg_attr(annotated, gpu_timed::gpu_timed(label = self.0))]
impl Model {
    pub async fn one_line(&self) -> usize { ready(self.0.len()).await }

    pub async fn nothing(&mut self, _: u8, _ignored: String) {
        const SUFFIX: char = 's';
        self.0.push(ready(SUFFIX).await);
    }

    pub async fn matcher(self) -> impl Fn(&str) -> bool {
        ready(()).await;
        move |text| text == self.0
    }
}

#[async_trait::async_trait]
pub trait Service {
    #[cfg_attr(annotated, gpu_timed::gpu_timed)]
    async fn serve(&self, request: String, unused: &Model) -> usize {
        request.len()
    }
}
