//! A small decoder with a key-value cache. Each function is timed on its tensor argument's stream.

use candle_core::{D, IndexOp, Module, Result, Tensor};
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder, kv_cache::KvCache};
use gpu_timed::gpu_timed;
use gpu_timed_candle_examples::{NEW_TOKENS, PROMPT_TOKENS, phase};

const HEADS: usize = 8;
const HEAD_WIDTH: usize = 16;
const WIDTH: usize = HEADS * HEAD_WIDTH;
const LAYERS: usize = 2;
const VOCABULARY: usize = 512;
const CONTEXT: usize = PROMPT_TOKENS + NEW_TOKENS;

struct Attention {
    norm: RmsNorm,
    qkv: Linear,
    out: Linear,
    cache: KvCache,
}

impl Attention {
    #[gpu_timed(name = "attention")]
    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let (batch, tokens, _) = x.dims3()?;
        let qkv = x.apply(&self.norm)?.apply(&self.qkv)?;
        let qkv = qkv.reshape((batch, tokens, 3, HEADS, HEAD_WIDTH))?.permute((2, 0, 3, 1, 4))?;
        let part = |index: usize| qkv.i(index)?.contiguous();
        let (keys, values) = self.cache.append(&part(1)?, &part(2)?)?;
        let mixed = scores(&part(0)?, &keys)?.matmul(&values.contiguous()?)?;
        mixed.transpose(1, 2)?.reshape((batch, tokens, WIDTH))?.apply(&self.out)
    }
}

/// How much each token attends to each earlier one: heads × tokens × tokens numbers.
#[gpu_timed(name = "scores")]
fn scores(queries: &Tensor, keys: &Tensor) -> Result<Tensor> {
    let mut scores = (queries / (HEAD_WIDTH as f64).sqrt())?.matmul(&keys.contiguous()?.t()?)?;
    let (new, all) = (queries.dim(D::Minus2)?, keys.dim(D::Minus2)?);
    if new > 1 {
        let is_later = |cell: usize| cell % all > all - new + cell / all;
        let mask = (0..new * all).map(|cell| if is_later(cell) { f32::NEG_INFINITY } else { 0.0 });
        let mask = Tensor::from_iter(mask, scores.device())?.reshape((new, all))?;
        scores = scores.broadcast_add(&mask)?;
    }
    candle_nn::ops::softmax_last_dim(&scores)
}

struct Mlp {
    norm: RmsNorm,
    up: Linear,
    down: Linear,
}

impl Mlp {
    #[gpu_timed(name = "mlp")]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.norm)?.apply(&self.up)?.gelu()?.apply(&self.down)
    }
}

pub struct Model {
    words: Embedding,
    positions: Embedding,
    blocks: Vec<(Attention, Mlp)>,
    head: Linear,
}

impl Model {
    #[gpu_timed(name = "load", stream = weights.device())]
    pub fn load(weights: &VarBuilder) -> Result<Self> {
        let block = |layer: usize| {
            let weights = weights.pp(layer);
            let norm = |name: &str| candle_nn::rms_norm(WIDTH, 1e-5, weights.pp(name));
            let linear = |name: &str, from: usize, to: usize| {
                candle_nn::linear_no_bias(from, to, weights.pp(name))
            };
            let attention = Attention {
                norm: norm("attention_norm")?,
                qkv: linear("qkv", WIDTH, 3 * WIDTH)?,
                out: linear("out", WIDTH, WIDTH)?,
                cache: KvCache::new(2, CONTEXT),
            };
            let mlp = Mlp {
                norm: norm("mlp_norm")?,
                up: linear("up", WIDTH, 4 * WIDTH)?,
                down: linear("down", 4 * WIDTH, WIDTH)?,
            };
            Ok((attention, mlp))
        };
        Ok(Self {
            words: candle_nn::embedding(VOCABULARY, WIDTH, weights.pp("words"))?,
            positions: candle_nn::embedding(CONTEXT, WIDTH, weights.pp("positions"))?,
            blocks: (0..LAYERS).map(block).collect::<Result<_>>()?,
            head: candle_nn::linear_no_bias(WIDTH, VOCABULARY, weights.pp("head"))?,
        })
    }

    /// The label splits the call tree from here down.
    #[gpu_timed(name = "step", label = phase(position))]
    pub fn step(&mut self, tokens: &Tensor, position: usize) -> Result<Tensor> {
        let count = tokens.dim(1)?;
        let positions = self.positions.embeddings().narrow(0, position, count)?;
        let mut x = self.words.forward(tokens)?.broadcast_add(&positions)?;
        for (attention, mlp) in &mut self.blocks {
            x = (attention.forward(&x)? + x)?;
            x = (mlp.forward(&x)? + x)?;
        }
        x.i((.., count - 1))?.contiguous()?.apply(&self.head)
    }
}
