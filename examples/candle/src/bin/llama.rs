//! Where does the time go in a model that you cannot annotate? This is candle-transformers' Llama,
//! unmodified, timed through the `tracing` spans that it already has.

use candle_core::{DType, Result};
use candle_transformers::models::llama::{Cache, Config, Llama};
use gpu_timed_candle_examples::{
    NEW_TOKENS, PROMPT_TOKENS, device, generate, phase, random_weights,
};
use tracing_subscriber::prelude::*;

fn main() -> Result<()> {
    // The model makes its spans as it loads, so the subscriber comes first.
    tracing_subscriber::registry().with(gpu_timed::layer()).init();

    let device = device()?;
    let config = Config {
        hidden_size: 128,
        intermediate_size: 352,
        vocab_size: 512,
        num_hidden_layers: 2,
        num_attention_heads: 8,
        num_key_value_heads: 2,
        max_position_embeddings: PROMPT_TOKENS + NEW_TOKENS,
        ..Config::config_7b_v2(false)
    };
    let model = Llama::load(random_weights(&device), &config)?;
    let mut cache = Cache::new(true, DType::F32, &config, &device)?;

    generate(&device, |tokens, position| {
        // The model's spans inherit this one's stream, and the call tree splits by its label.
        let _step = gpu_timed::span!("step", stream = tokens, label = phase(position));
        model.forward(tokens, position, &mut cache)
    })
}
