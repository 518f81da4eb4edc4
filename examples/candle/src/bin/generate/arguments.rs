//! The command line.

use anyhow::{Context, Result, bail};
use gpu_timed_candle_examples::DEFAULT_MODEL;

const USAGE: &str = "generate [--model NAME|FOLDER] [--tokens N] [--cpu] [--ids] [PROMPT]";

pub struct Arguments {
    pub model: String,
    pub prompt: String,
    /// The most tokens to generate.
    pub tokens: usize,
    pub cpu: bool,
    /// Whether to print the tokens' numbers instead of their text.
    pub ids: bool,
}

impl Arguments {
    pub fn parse() -> Result<Self> {
        let mut arguments = Self {
            model: DEFAULT_MODEL.to_owned(),
            prompt: "Why is a GPU faster than a CPU at multiplying matrices?".to_owned(),
            tokens: 64,
            cpu: false,
            ids: false,
        };
        let mut has_prompt = false;
        let mut words = std::env::args().skip(1);
        while let Some(word) = words.next() {
            let mut value = || words.next().with_context(|| format!("{word} needs a value"));
            match word.as_str() {
                "--model" => arguments.model = value()?,
                "--tokens" => {
                    arguments.tokens = value()?.parse().context("--tokens takes a count")?
                }
                "--cpu" => arguments.cpu = true,
                "--ids" => arguments.ids = true,
                _ if has_prompt || word.starts_with("--") => {
                    bail!("`{word}`: the usage is {USAGE}")
                }
                _ => {
                    arguments.prompt = word;
                    has_prompt = true;
                }
            }
        }
        Ok(arguments)
    }
}
