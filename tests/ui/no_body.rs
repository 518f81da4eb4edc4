pub trait Layer {
    #[gpu_timed::gpu_timed]
    fn forward(&self);
}

unsafe extern "C" {
    #[gpu_timed::gpu_timed]
    pub fn launch();
}

fn main() {}
