//! Where does a real language model spend its time? This answers a prompt with a pretrained model,
//! and the table has a row for each kind of layer, under `prefill` and `decode`.

mod arguments;
mod model;

use std::{fs, path::Path, time::Instant};

use anyhow::{Context, Error, Result, ensure};
use arguments::Arguments;
use candle_core::Device;
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Config, LlamaConfig, LlamaEosToks};
use gpu_timed_candle_examples::{chat_prompt, model_folder};
use model::Model;
use tokenizers::Tokenizer;

fn main() -> Result<()> {
    let arguments = Arguments::parse()?;
    let device = if arguments.cpu { Device::Cpu } else { Device::cuda_if_available(0)? };
    let folder = model_folder(&arguments.model)?;
    let config = read_config(&folder.join("config.json")).context("config.json")?;
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"));
    let tokenizer = tokenizer.map_err(Error::msg).context("tokenizer.json")?;

    let prompt = tokenizer.encode(chat_prompt(&arguments.prompt), false).map_err(Error::msg)?;
    let prompt = prompt.get_ids();
    let context = prompt.len().saturating_add(arguments.tokens);
    let longest = config.max_position_embeddings;
    ensure!(
        context <= longest,
        "prompt and answer are {context} tokens; the model takes {longest}"
    );

    let weights = fs::read(folder.join("model.safetensors"))?;
    let weights =
        VarBuilder::from_buffered_safetensors(weights, device.bf16_default_to_f32(), &device);
    let model = weights.and_then(|weights| Model::load(&weights, &config, context));
    let mut model = model.context("model.safetensors")?;

    if device.is_cuda() {
        // The first use of each kernel loads it, which takes longer than a whole answer.
        answer(&mut model, &config, prompt, arguments.tokens)?;
        gpu_timed::reset();
    }
    let start = Instant::now();
    let tokens = answer(&mut model, &config, prompt, arguments.tokens)?;
    eprintln!(
        "{} tokens read and {} written in {:.1?}",
        prompt.len(),
        tokens.len(),
        start.elapsed()
    );
    if arguments.ids {
        println!("{tokens:?}");
    } else {
        println!("{}", tokenizer.decode(&tokens, true).map_err(Error::msg)?);
    }
    Ok(())
}

fn read_config(path: &Path) -> Result<Config> {
    let text = fs::read_to_string(path)?;
    let json: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    ensure!(json["model_type"] == "llama", "`model_type` is {}, not \"llama\"", json["model_type"]);
    ensure!(json["rope_scaling"].is_null(), "this example has no `rope_scaling`");
    Ok(serde_json::from_value::<LlamaConfig>(json)?.into_config(false))
}

/// The likeliest token at each step, up to the one that ends the answer or to `most` of them.
fn answer(model: &mut Model, config: &Config, prompt: &[u32], most: usize) -> Result<Vec<u32>> {
    let is_last = |token: &u32| match &config.eos_token_id {
        Some(LlamaEosToks::Single(last)) => token == last,
        Some(LlamaEosToks::Multiple(lasts)) => lasts.contains(token),
        None => false,
    };
    model.forget();
    let mut tokens: Vec<u32> = Vec::new();
    while tokens.len() < most && !tokens.last().is_some_and(is_last) {
        let unread = tokens.last().map_or(prompt, std::slice::from_ref);
        tokens.push(model.step(unread)?);
    }
    Ok(tokens)
}
