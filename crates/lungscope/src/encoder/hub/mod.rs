//! Files from Hugging Face. The download here is the only use of the network anywhere.

mod download;
mod request;

use std::path::PathBuf;
use std::{env, fs};

pub(super) use download::{Download, download};

/// The largest published encoders have 4,600 MB.
pub(super) const SIZE_LIMIT_MB: u64 = 6000;

/// Whether a `name` has the form `owner/model`.
pub(super) fn is_id(name: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model))
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Where Hugging Face's own tools keep their files.
fn home() -> Option<PathBuf> {
    let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// The folder of the model `id` in Hugging Face's own cache, which timm or transformers will have filled.
pub(super) fn cached(id: &str) -> Option<PathBuf> {
    let hub = path_in("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")))?;
    let model = hub.join(format!("models--{}", id.replace('/', "--")));
    let revision = fs::read_to_string(model.join("refs/main")).ok()?;
    Some(model.join("snapshots").join(revision.trim()))
}

/// The user's token: the variable, or else the file that `hf auth login` writes.
fn token() -> Option<String> {
    let trimmed = |text: String| Some(text.trim().to_owned()).filter(|token| !token.is_empty());
    let file = || fs::read_to_string(path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?).ok();
    env::var("HF_TOKEN").ok().and_then(trimmed).or_else(|| trimmed(file()?))
}
