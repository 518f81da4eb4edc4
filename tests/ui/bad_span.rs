use gpu_timed::span;

pub fn step(layer: u32) {
    let _span = span!();
    let _span = span!(label = layer);
    let _span = span!("step", name = "other");
    let _span = span!("step", skip);
    let _span = span!("step", stream = layer);
}

fn main() {}
