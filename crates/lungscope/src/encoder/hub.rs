//! Files from Hugging Face. The download here is the only use of the network anywhere.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Body, ResponseExt};

use crate::base::context::Context;
use crate::base::error::{Error, Result};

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

/// Why one file could not be downloaded.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("HF_HUB_OFFLINE is set")]
    Offline,
    #[error("there is no such file or model")]
    Missing,
    #[error("the model is gated, private or misspelt. Accept its terms on its page, and set HF_TOKEN to your token")]
    NeedsToken,
    #[error("your token was refused. Accept the model's terms on its page, and check that the token may read it")]
    Refused,
    #[error("it is over the limit of {SIZE_LIMIT_MB} MB")]
    TooLarge,
    #[error("what arrived is cut short, or is another file")]
    Wrong,
    #[error("the hub answered with status {0}")]
    Status(u16),
    #[error(transparent)]
    Network(#[from] ureq::Error),
    #[error("what arrived is cut short ({0})")]
    Broken(#[from] std::io::Error),
}

/// Fetches the first of some `files` of the model `id` that exists and `is_right`.
///
/// Fails with the cause and the `remedy`, which tells how to do without the network.
pub(super) fn download(
    id: &str,
    files: &[&str],
    is_right: impl Fn(&[u8]) -> bool,
    remedy: &str,
    context: &Context,
) -> Result<Vec<u8>> {
    let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let hub = format!("{}/", hub.trim_end_matches('/'));
    let url = |file: &str| format!("{hub}{id}/resolve/main/{file}");
    let mut first_failure = None;
    for &file in files {
        let failure = match request(&url(file), &hub).and_then(|body| receive(body, id, file, context)) {
            Ok(bytes) if is_right(&bytes) => return Ok(bytes),
            Ok(_) => Failure::Wrong,
            Err(Failure::Missing) => continue,
            Err(failure) => failure,
        };
        let may_go_on = matches!(failure, Failure::Wrong);
        first_failure.get_or_insert((file, failure));
        if !may_go_on {
            break;
        }
    }
    let (file, failure) = first_failure.unwrap_or((files[0], Failure::Missing));
    Err(Error::Request(format!("{} cannot be fetched: {failure}. {remedy}", url(file))))
}

/// The token goes only to the `hub` itself, only once that has asked for it, and never with a redirect.
fn request(url: &str, hub: &str) -> Result<Body, Failure> {
    if env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase())) {
        return Err(Failure::Offline);
    }
    let agent = agent();
    let is_refusal = |response: &Response<Body>| [401, 403].contains(&response.status().as_u16());
    let mut response = agent.get(url).call()?;
    let mut authorised_urls = Vec::new();
    // A model that was renamed asks again at its new address.
    while is_refusal(&response) {
        let refusing_url = response.get_uri().to_string();
        if !refusing_url.starts_with(hub) {
            return Err(Failure::Status(response.status().as_u16()));
        }
        if authorised_urls.contains(&refusing_url) || authorised_urls.len() > 2 {
            return Err(Failure::Refused);
        }
        let token = token().ok_or(Failure::NeedsToken)?;
        response = agent.get(&refusing_url).header("Authorization", format!("Bearer {token}")).call()?;
        authorised_urls.push(refusing_url);
    }
    match response.status().as_u16() {
        200 => Ok(response.into_body()),
        404 => Err(Failure::Missing),
        status => Err(Failure::Status(status)),
    }
}

fn agent() -> ureq::Agent {
    // Hospitals inspect traffic with their own certificates, which only the system's store has.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which a download does not need")]
    let tls = tls.unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        .redirect_auth_headers(RedirectAuthHeaders::Never)
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_per_read(Some(Duration::from_secs(300)))
        .build()
        .new_agent()
}

fn receive(body: Body, id: &str, file: &str, context: &Context) -> Result<Vec<u8>, Failure> {
    let length = body.content_length().unwrap_or(0);
    if length > SIZE_LIMIT_MB << 20 {
        return Err(Failure::TooLarge);
    }
    context.stage(&format!("Downloading {file} of {id}"), length, || {
        let mut body = body.into_reader().take(SIZE_LIMIT_MB << 20);
        let mut bytes = Vec::new();
        while let received @ 1.. = body.by_ref().take(1 << 20).read_to_end(&mut bytes)? {
            context.progress.advance(received as u64);
        }
        Ok(bytes)
    })
}
