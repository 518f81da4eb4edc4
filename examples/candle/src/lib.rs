//! What the examples share: a device, random or pretrained weights, and a loop that generates tokens.

mod model_folder;

use candle_core::{D, DType, Device, Result, Shape, Tensor};
use candle_nn::{Init, VarBuilder, var_builder::SimpleBackend};
pub use model_folder::{DEFAULT_MODEL, model_folder};

pub const PROMPT_TOKENS: usize = 256;
pub const NEW_TOKENS: usize = 16;

/// The first GPU if the `cuda` feature is on and the command line has no `--cpu`.
pub fn device() -> Result<Device> {
    match &std::env::args().skip(1).collect::<Vec<String>>()[..] {
        [] => Device::cuda_if_available(0),
        [flag] if flag == "--cpu" => Ok(Device::Cpu),
        other => Err(candle_core::Error::msg(format!("expected `--cpu` or nothing: {other:?}"))),
    }
}

/// Makes up each weight that a model asks for.
pub fn random_weights(device: &Device) -> VarBuilder<'static> {
    VarBuilder::from_backend(Box::new(RandomWeights), DType::F32, device.clone())
}

struct RandomWeights;

impl SimpleBackend for RandomWeights {
    fn get(&self, shape: Shape, _: &str, init: Init, dtype: DType, on: &Device) -> Result<Tensor> {
        // All that is computed from a variable stays alive for a backward pass, unless detached.
        Ok(init.var(shape, dtype, on)?.detach())
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("the shape of {name} is unknown")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}

/// A question in the ChatML form that SmolLM2 was tuned on, up to where the answer starts.
pub fn chat_prompt(question: &str) -> String {
    format!("<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
}

/// The label of a step that starts at this position.
pub fn phase(position: usize) -> &'static str {
    if position == 0 { "prefill" } else { "decode" }
}

/// Reads a prompt in one step, then feeds back the likeliest token, one step for each. `step` takes
/// the tokens and their position, and gives the logits of the next.
pub fn generate(
    device: &Device,
    mut step: impl FnMut(&Tensor, usize) -> Result<Tensor>,
) -> Result<()> {
    let mut tokens = Tensor::arange(0, PROMPT_TOKENS as u32, device)?.unsqueeze(0)?;
    let mut position = 0;
    for _ in 0..=NEW_TOKENS {
        let logits = step(&tokens, position)?;
        position += tokens.elem_count();
        tokens = logits.argmax_keepdim(D::Minus1)?;
    }
    device.synchronize()
}
