use gpu_timed::gpu_timed;

pub struct Model;

#[gpu_timed(name = "model")]
impl Model {
    pub fn first(&self) {}

    #[gpu_timed(skip)]
    pub fn second(&self) {}
}

#[gpu_timed(skip)]
impl Model {}

#[gpu_timed(stream = self.to_owned())]
impl Model {
    pub fn third(&self) {}
    pub fn fourth(&self) {}
}

fn main() {}
