//! Finds a pretrained model's files: in a folder, or by name on the Hugging Face hub.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig},
};

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// `model` itself if it is a folder, or else the cache folder that it is downloaded into.
pub fn model_folder(model: &str) -> Result<PathBuf> {
    let folder = Path::new(model);
    if folder.is_dir() {
        for file in FILES {
            ensure!(folder.join(file).is_file(), "the folder {model} has no {file}");
        }
        return Ok(folder.to_owned());
    }
    ensure!(is_hub_name(model), "`{model}` is neither a folder nor a name like {DEFAULT_MODEL}");
    let folder = cache()?.join("gpu-timed/models").join(model);
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
    for file in FILES.into_iter().filter(|file| !folder.join(file).is_file()) {
        let url = format!("{}/{model}/resolve/main/{file}", hub.trim_end_matches('/'));
        download(&url, &folder, file)
            .with_context(|| format!("`{model}` is not a folder, and {url} cannot be fetched"))?;
    }
    Ok(folder)
}

fn is_hub_name(model: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|symbol| symbol.is_ascii_alphanumeric() || "-_.".contains(symbol))
    };
    model.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}

fn cache() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    named.or_else(|| Some(env::home_dir()?.join(".cache"))).context("there is no home folder")
}

fn download(url: &str, folder: &Path, file: &str) -> Result<()> {
    // The system's certificates, so that a company's proxy works.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let agent: Agent = Agent::config_builder().tls_config(tls).build().into();
    let mut body = agent.get(url).call()?.into_body().into_reader();
    eprintln!("Downloading {file} into {}", folder.display());
    // Under another name until it is whole, so that an interrupted download is done again.
    let partial = folder.join(format!("{file}.{}.part", std::process::id()));
    fs::create_dir_all(folder)?;
    std::io::copy(&mut body, &mut File::create(&partial)?)?;
    Ok(fs::rename(partial, folder.join(file))?)
}
