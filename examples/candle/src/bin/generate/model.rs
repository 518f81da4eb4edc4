//! The Llama architecture, with a span on each kind of layer. Each function is timed on the stream
//! of its tensor argument.

use candle_core::{D, DType, Device, IndexOp, Module, Result, Tensor};
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder, kv_cache::KvCache, linear_no_bias};
use candle_transformers::models::llama::Config;
use gpu_timed::gpu_timed;
use gpu_timed_candle_examples::phase;

pub struct Model {
    device: Device,
    words: Embedding,
    blocks: Vec<Block>,
    last_norm: RmsNorm,
    head: Linear,
    rotary: Rotary,
    /// How many tokens the caches hold.
    position: usize,
}

struct Block {
    attention_norm: RmsNorm,
    attention: Attention,
    mlp_norm: RmsNorm,
    mlp: Mlp,
}

impl Model {
    /// `context` is the most tokens that it will hold.
    pub fn load(weights: &VarBuilder, config: &Config, context: usize) -> Result<Self> {
        let width = config.hidden_size;
        let norm = |weights| candle_nn::rms_norm(width, config.rms_norm_eps, weights);
        let block = |layer: usize| {
            let weights = weights.pp(format!("model.layers.{layer}"));
            Ok(Block {
                attention_norm: norm(weights.pp("input_layernorm"))?,
                attention: Attention::load(&weights.pp("self_attn"), config, context)?,
                mlp_norm: norm(weights.pp("post_attention_layernorm"))?,
                mlp: Mlp::load(&weights.pp("mlp"), config)?,
            })
        };
        let words =
            candle_nn::embedding(config.vocab_size, width, weights.pp("model.embed_tokens"))?;
        let head = if config.tie_word_embeddings {
            Linear::new(words.embeddings().clone(), None)
        } else {
            linear_no_bias(width, config.vocab_size, weights.pp("lm_head"))?
        };
        Ok(Self {
            device: weights.device().clone(),
            words,
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            last_norm: norm(weights.pp("model.norm"))?,
            head,
            rotary: Rotary::new(config, context, weights.dtype(), weights.device())?,
            position: 0,
        })
    }

    /// Empties the caches, for a new prompt.
    pub fn forget(&mut self) {
        self.position = 0;
        self.blocks.iter_mut().for_each(|block| block.attention.cache.reset());
    }

    /// Reads `tokens` and returns the likeliest next one. The label splits the call tree.
    #[gpu_timed(name = "step", stream = self.device, label = phase(self.position))]
    pub fn step(&mut self, tokens: &[u32]) -> Result<u32> {
        let mut x = self.embed(tokens)?;
        let rotary = self.rotary.at(self.position, tokens.len())?;
        let mask = causal_mask(self.position, tokens.len(), &x)?;
        for block in &mut self.blocks {
            let normalised = rms_norm(&x, &block.attention_norm)?;
            x = (block.attention.forward(&normalised, &rotary, mask.as_ref())? + x)?;
            x = (block.mlp.forward(&rms_norm(&x, &block.mlp_norm)?)? + x)?;
        }
        self.position += tokens.len();
        let last = x.i((.., tokens.len() - 1))?.contiguous()?;
        pick(&self.logits(&rms_norm(&last, &self.last_norm)?)?)
    }

    #[gpu_timed(name = "embedding", stream = self.device)]
    fn embed(&self, tokens: &[u32]) -> Result<Tensor> {
        self.words.forward(&Tensor::new(tokens, &self.device)?.unsqueeze(0)?)
    }

    #[gpu_timed(name = "logits")]
    fn logits(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.head)
    }
}

#[gpu_timed(name = "rms_norm")]
fn rms_norm(x: &Tensor, norm: &RmsNorm) -> Result<Tensor> {
    x.apply(norm)
}

/// Copying the token to the host waits for the whole step.
#[gpu_timed(name = "pick")]
fn pick(logits: &Tensor) -> Result<u32> {
    logits.squeeze(0)?.argmax(D::Minus1)?.to_scalar()
}

/// What to add to the scores so that no token sees a later one. A single token needs none.
fn causal_mask(position: usize, count: usize, like: &Tensor) -> Result<Option<Tensor>> {
    if count == 1 {
        return Ok(None);
    }
    let all = position + count;
    let is_later = |cell: usize| cell % all > position + cell / all;
    let cells = (0..count * all).map(|cell| if is_later(cell) { f32::NEG_INFINITY } else { 0.0 });
    Tensor::from_iter(cells, like.device())?.reshape((count, all))?.to_dtype(like.dtype()).map(Some)
}

/// The angles of the rotary position embedding: a row for each position.
struct Rotary {
    cos: Tensor,
    sin: Tensor,
}

impl Rotary {
    fn new(config: &Config, context: usize, dtype: DType, device: &Device) -> Result<Self> {
        let pairs = config.hidden_size / config.num_attention_heads / 2;
        let speed = |pair: usize| 1.0 / config.rope_theta.powf(pair as f32 / pairs as f32);
        let angles = (0..context * pairs).map(|cell| (cell / pairs) as f32 * speed(cell % pairs));
        let angles = Tensor::from_iter(angles, device)?.reshape((context, pairs))?;
        Ok(Self { cos: angles.cos()?.to_dtype(dtype)?, sin: angles.sin()?.to_dtype(dtype)? })
    }

    fn at(&self, position: usize, count: usize) -> Result<Self> {
        let rows = |angles: &Tensor| angles.narrow(0, position, count);
        Ok(Self { cos: rows(&self.cos)?, sin: rows(&self.sin)? })
    }

    #[gpu_timed(name = "rotary")]
    fn rotate(&self, queries: &Tensor, keys: &Tensor) -> Result<(Tensor, Tensor)> {
        let rotate = |x: &Tensor| candle_nn::rotary_emb::rope(x, &self.cos, &self.sin);
        Ok((rotate(queries)?, rotate(keys)?))
    }
}

struct Attention {
    queries: Linear,
    keys: Linear,
    values: Linear,
    out: Linear,
    head_width: usize,
    cache: KvCache,
}

impl Attention {
    fn load(weights: &VarBuilder, config: &Config, context: usize) -> Result<Self> {
        let width = config.hidden_size;
        let head_width = width / config.num_attention_heads;
        let key_width = head_width * config.num_key_value_heads;
        Ok(Self {
            queries: linear_no_bias(width, width, weights.pp("q_proj"))?,
            keys: linear_no_bias(width, key_width, weights.pp("k_proj"))?,
            values: linear_no_bias(width, key_width, weights.pp("v_proj"))?,
            out: linear_no_bias(width, width, weights.pp("o_proj"))?,
            head_width,
            cache: KvCache::new(2, context),
        })
    }

    #[gpu_timed(name = "attention")]
    fn forward(&mut self, x: &Tensor, rotary: &Rotary, mask: Option<&Tensor>) -> Result<Tensor> {
        let (batch, count, width) = x.dims3()?;
        let by_head = |projection: &Linear| {
            let heads = x.apply(projection)?.reshape((batch, count, (), self.head_width))?;
            heads.transpose(1, 2)?.contiguous()
        };
        let (queries, keys) = rotary.rotate(&by_head(&self.queries)?, &by_head(&self.keys)?)?;
        let values = by_head(&self.values)?;
        let (keys, values) = self.cache.append(&keys, &values)?;
        attend(&queries, keys, values, mask)?
            .transpose(1, 2)?
            .reshape((batch, count, width))?
            .apply(&self.out)
    }
}

/// Mixes the values by how well each key matches each query. Several heads share a key's.
#[gpu_timed(name = "attend")]
fn attend(queries: &Tensor, keys: Tensor, values: Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
    let sharing = queries.dim(1)? / keys.dim(1)?;
    let for_each_head = |x| candle_transformers::utils::repeat_kv(x, sharing)?.contiguous();
    let scale = (queries.dim(D::Minus1)? as f64).sqrt();
    let mut scores = (queries.matmul(&for_each_head(keys)?.t()?)? / scale)?;
    if let Some(mask) = mask {
        scores = scores.broadcast_add(mask)?;
    }
    candle_nn::ops::softmax_last_dim(&scores)?.matmul(&for_each_head(values)?)
}

struct Mlp {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Mlp {
    fn load(weights: &VarBuilder, config: &Config) -> Result<Self> {
        let width = config.hidden_size;
        let inner = config.intermediate_size;
        Ok(Self {
            gate: linear_no_bias(width, inner, weights.pp("gate_proj"))?,
            up: linear_no_bias(width, inner, weights.pp("up_proj"))?,
            down: linear_no_bias(inner, width, weights.pp("down_proj"))?,
        })
    }

    #[gpu_timed(name = "mlp")]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (x.apply(&self.gate)?.silu()? * x.apply(&self.up)?)?.apply(&self.down)
    }
}
