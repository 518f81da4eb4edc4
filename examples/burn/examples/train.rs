//! Trains a small network with burn, and shows what each part of a step made the GPU do.
//!
//! `GPU_TIMED_KERNELS=1 cargo run --release --example train [-- --without-adapter]`

use burn::{
    module::Module,
    nn::{Linear, LinearConfig},
    optim::{AdamConfig, GradientsParams, ModuleOptimizer},
    tensor::{Device, Distribution, Tensor, activation::relu},
};
use gpu_timed::gpu_timed;

const STEPS: usize = 20;
const BATCH: usize = 64;
const INPUTS: usize = 32;
const HIDDEN: usize = 128;

#[derive(Module, Debug)]
struct Network {
    hidden: Linear,
    output: Linear,
}

impl Network {
    #[gpu_timed]
    fn forward(&self, inputs: Tensor<2>) -> Tensor<2> {
        self.output.forward(relu(self.hidden.forward(inputs)))
    }
}

/// Random inputs, and their sums for the network to learn.
#[gpu_timed]
fn batch(device: &Device) -> (Tensor<2>, Tensor<2>) {
    let inputs = Tensor::random([BATCH, INPUTS], Distribution::Default, device);
    (inputs.clone(), inputs.sum_dim(1))
}

#[gpu_timed]
fn loss(outputs: Tensor<2>, targets: Tensor<2>) -> Tensor<1> {
    (outputs - targets).powf_scalar(2.0).mean()
}

#[gpu_timed]
fn backward(loss: &Tensor<1>, network: &Network) -> GradientsParams {
    GradientsParams::from_grads(loss.backward(), network)
}

#[gpu_timed]
fn update(optimizer: &mut ModuleOptimizer, network: Network, slopes: GradientsParams) -> Network {
    optimizer.step(0.01, network, slopes)
}

#[gpu_timed]
fn train(device: &Device) -> f32 {
    let mut network = Network {
        hidden: LinearConfig::new(INPUTS, HIDDEN).init(device),
        output: LinearConfig::new(HIDDEN, 1).init(device),
    };
    let mut optimizer = AdamConfig::new().init();
    let mut last_loss = f32::NAN;
    for _ in 0..STEPS {
        let (inputs, targets) = batch(device);
        let loss = loss(network.forward(inputs), targets);
        let slopes = backward(&loss, &network);
        network = update(&mut optimizer, network, slopes);
        last_loss = loss.into_scalar();
    }
    last_loss
}

fn main() {
    let has_adapter = std::env::args().all(|word| word != "--without-adapter");
    let _adapter = has_adapter.then(|| gpu_timed_burn::start([0]));
    println!("loss after {STEPS} steps: {}", train(&Device::cuda(0).autodiff()));
}
