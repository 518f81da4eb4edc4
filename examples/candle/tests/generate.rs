//! Runs `generate` beside the bare model: candle-transformers' Llama, which has no attribute.
//!
//! With the `off` feature, the same tests compare the build in which spans are compiled out.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use candle_core::{D, DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::llama::{Cache, Config, Llama, LlamaConfig};
use gpu_timed::{Report, report::Function};
use gpu_timed_candle_examples::{DEFAULT_MODEL, chat_prompt, model_folder};
use serde_json::json;
use tokenizers::Tokenizer;

const QUESTION: &str = "What is the capital of France?";
const TOKENS: u64 = 7;

fn scratch_folder() -> PathBuf {
    let test = std::thread::current().name().expect("the test's name").to_owned();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    fs::create_dir_all(&folder).expect("a scratch folder");
    folder
}

fn config_in(folder: &Path) -> Config {
    let json = fs::read(folder.join("config.json")).unwrap();
    serde_json::from_slice::<LlamaConfig>(&json).unwrap().into_config(false)
}

/// A folder with a model of two layers and random weights, whose tokens are the question's words.
fn tiny_model() -> PathBuf {
    let folder = scratch_folder();
    let config = json!({
        "model_type": "llama", "hidden_size": 32, "intermediate_size": 48, "vocab_size": 64,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5, "max_position_embeddings": 64,
    });
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    let words = ["?", "What", "is", "the", "capital", "of", "France"].into_iter().zip(0..);
    let vocabulary: serde_json::Value = words.collect();
    let tokenizer = json!({
        "pre_tokenizer": { "type": "Whitespace" },
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "?" },
    });
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    let weights = VarMap::new();
    let builder = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
    Llama::load(builder, &config_in(&folder)).unwrap();
    weights.save(folder.join("model.safetensors")).unwrap();
    folder
}

/// The bare model's answer, as tokens and as text.
fn bare_answer(folder: &Path) -> candle_core::Result<(Vec<u32>, String)> {
    let config = config_in(folder);
    let weights = fs::read(folder.join("model.safetensors"))?;
    let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu)?;
    let model = Llama::load(weights, &config)?;
    let mut cache = Cache::new(true, DType::F32, &config, &Device::Cpu)?;
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json")).unwrap();
    let mut all = tokenizer.encode(chat_prompt(QUESTION), false).unwrap().get_ids().to_vec();
    let prompt_length = all.len();
    let mut position = 0;
    for _ in 0..TOKENS {
        let unread = Tensor::new(&all[position..], &Device::Cpu)?.unsqueeze(0)?;
        let logits = model.forward(&unread, position, &mut cache)?;
        position = all.len();
        all.push(logits.squeeze(0)?.argmax(D::Minus1)?.to_scalar()?);
    }
    let answer = all.split_off(prompt_length);
    let text = tokenizer.decode(&answer, true).unwrap();
    Ok((answer, text))
}

fn command(model: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_generate"));
    command.args(["--model", model, "--tokens", &TOKENS.to_string(), "--ids", QUESTION]);
    command
}

/// The program's tokens, and its report if it wrote one.
fn generate(command: &mut Command) -> (Vec<u32>, Option<Report>) {
    let file = scratch_folder().join("report.json");
    let _ = fs::remove_file(&file);
    let Output { status, stdout, stderr } =
        command.env("GPU_TIMED_OUTPUT", &file).output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    let report = fs::read(file).ok().map(|json| serde_json::from_slice(&json).expect("a report"));
    (serde_json::from_slice(&stdout).expect("a list of tokens"), report)
}

fn assert_a_row_for_each_layer(report: &Report, layers: u64) {
    let row = |row: &Function| (row.name.clone(), row.label.clone().unwrap_or_default(), row.calls);
    let mut rows: Vec<(String, String, u64)> = report.functions.iter().map(row).collect();
    rows.sort();
    let expected = [
        ("attend", "", layers * TOKENS),
        ("attention", "", layers * TOKENS),
        ("embedding", "", TOKENS),
        ("logits", "", TOKENS),
        ("mlp", "", layers * TOKENS),
        ("pick", "", TOKENS),
        ("rms_norm", "", (2 * layers + 1) * TOKENS),
        ("rotary", "", layers * TOKENS),
        ("step", "decode", TOKENS - 1),
        ("step", "prefill", 1),
    ];
    assert_eq!(rows, expected.map(|(name, label, calls)| (name.into(), label.into(), calls)));
}

/// Compares the program on the CPU with the bare model, and returns the answer's text.
fn assert_the_bare_tokens(model: &str) -> String {
    let (tokens, report) = generate(command(model).arg("--cpu"));
    let folder = model_folder(model).unwrap();
    let (bare_tokens, text) = bare_answer(&folder).unwrap();
    assert_eq!(tokens, bare_tokens);
    if cfg!(feature = "off") {
        assert_eq!(report, None);
    } else {
        let layers = config_in(&folder).num_hidden_layers as u64;
        assert_a_row_for_each_layer(&report.expect("a report"), layers);
    }
    text
}

#[test]
fn a_model_from_a_folder_gives_the_bare_models_tokens() {
    assert_the_bare_tokens(tiny_model().to_str().unwrap());
}

#[test]
#[ignore = "downloads 270 MB from the Hugging Face hub"]
fn the_pretrained_model_gives_the_bare_models_tokens() {
    assert_eq!(assert_the_bare_tokens(DEFAULT_MODEL), "The capital of France is Paris.");
}

#[test]
fn a_model_that_cannot_run_is_refused_with_the_cause() {
    let folder = tiny_model();
    let assert_refused = |command: &mut Command, cause: &str| {
        let output = command.arg("--cpu").output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(cause), "{cause}: {stderr}");
    };
    let model = folder.to_str().unwrap();
    assert_refused(&mut command("../no/such/folder"), "neither a folder nor a name");
    assert_refused(command(model).args(["--tokens", "64"]), "the model takes 64");
    assert_refused(command(model).args(["--tokens", "many"]), "--tokens takes a count");
    fs::write(folder.join("model.safetensors"), "version https://git-lfs").unwrap();
    assert_refused(&mut command(model), "model.safetensors");
    fs::write(folder.join("config.json"), r#"{ "model_type": "gpt2" }"#).unwrap();
    assert_refused(&mut command(model), "`model_type` is \"gpt2\"");
    fs::remove_file(folder.join("tokenizer.json")).unwrap();
    assert_refused(&mut command(model), "has no tokenizer.json");
}

#[cfg(all(feature = "cuda", not(feature = "off")))]
mod cuda {
    use super::*;

    /// `weights_bytes` is in the device's type, bf16.
    fn assert_timed_on_the_device(model: &str, layers: u64, weights_bytes: u64) {
        let report = generate(&mut command(model)).1.expect("a report");
        assert_a_row_for_each_layer(&report, layers);
        for row in &report.functions {
            assert_eq!(row.gpu.as_ref().map(|gpu| gpu.count), Some(row.calls), "{row:?}");
            let peak_bytes = row.memory.as_ref().expect("memory figures").peak_bytes;
            assert!((weights_bytes..2 * weights_bytes).contains(&peak_bytes), "{row:?}");
        }
    }

    #[test]
    fn every_layer_of_a_model_from_a_folder_is_timed() {
        let folder = tiny_model();
        let f32_bytes = fs::metadata(folder.join("model.safetensors")).unwrap().len();
        assert_timed_on_the_device(folder.to_str().unwrap(), 2, f32_bytes / 2);
    }

    #[test]
    fn the_kernels_mode_puts_each_kernel_under_its_layer() {
        let mut command = command(tiny_model().to_str().unwrap());
        let report = generate(command.env("GPU_TIMED_KERNELS", "1")).1.expect("a report");
        let kernels = report.kernels.as_ref().unwrap_or_else(|| panic!("no kernels: {report}"));
        for (kernel, layer, count) in [
            ("rmsnorm_bf16", "rms_norm", 5 * TOKENS),
            ("rope_bf16", "rotary", 4 * TOKENS),
            ("softmax_bf16", "attend", 2 * TOKENS),
            ("usilu_bf16", "mlp", 2 * TOKENS),
        ] {
            let found = kernels.iter().filter(|each| each.name == kernel).map(|each| {
                (each.function.map(|row| report.functions[row].name.as_str()), each.count)
            });
            assert_eq!(Vec::from_iter(found), [(Some(layer), count)], "{kernel}: {report}");
        }
    }

    #[test]
    #[ignore = "downloads 270 MB from the Hugging Face hub"]
    fn every_layer_of_the_pretrained_model_is_timed() {
        assert_timed_on_the_device(DEFAULT_MODEL, 30, 2 * 134_515_008);
    }
}
