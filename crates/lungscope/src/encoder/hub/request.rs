//! One request to the hub, with its redirects and its token.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use ureq::Body;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::{SIZE_LIMIT_MB, token};

const MOST_REDIRECTS: usize = 10;

/// Why a file could not be downloaded.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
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
    #[error("what arrived does not have the SHA-256 that the hub states")]
    WrongHash,
    #[error("{host} answered with status {status}")]
    Status { host: String, status: u16, retry_after: Option<Duration> },
    #[error(
        "{host} cannot be reached ({cause}). Behind a proxy, allow that host, and set HTTPS_PROXY and SSL_CERT_FILE"
    )]
    Network { host: String, cause: ureq::Error },
    #[error("what arrived from {host} is cut short ({cause})")]
    Broken { host: String, cause: std::io::Error },
    #[error(transparent)]
    Disk(#[from] crate::base::error::Error),
}

/// A file, or the rest of one, on its way.
pub(super) struct Transfer {
    pub body: Body,
    /// Where it comes from, after any redirects.
    pub host: String,
    /// Where in the file the body starts.
    pub start: u64,
    /// Of the whole file, if the hub states it.
    pub sha256: Option<String>,
}

/// Asks for the file from `offset` on. The token goes only to the `hub` itself, and only once that has asked for it.
pub(super) fn request(url: &str, hub: &str, mut offset: u64) -> Result<Transfer, Failure> {
    if env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase())) {
        return Err(Failure::Offline);
    }
    let agent = agent();
    let mut url = url.to_owned();
    let mut sent_token = None;
    let mut sha256 = None;
    for _ in 0..MOST_REDIRECTS {
        let is_hub = url.starts_with(hub);
        let uri = url.parse::<Uri>().unwrap_or_default();
        let host = uri.host().unwrap_or(&url).to_owned();
        let mut request = agent.get(&url);
        if offset > 0 {
            request = request.header("Range", format!("bytes={offset}-"));
        }
        if let Some(token) = sent_token.as_ref().filter(|_| is_hub) {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let response = request.call().map_err(|cause| Failure::Network { host: host.clone(), cause })?;
        // A store's own tag looks alike, but is another kind of hash.
        sha256 = sha256.or_else(|| stated_sha256(&response).filter(|_| is_hub));
        match (response.status().as_u16(), header(&response, "Location")) {
            (200, _) => return Ok(Transfer { body: response.into_body(), host, start: 0, sha256 }),
            (206, _) => return Ok(Transfer { body: response.into_body(), host, start: offset, sha256 }),
            (300..=399, Some(path)) if path.starts_with('/') => {
                let authority = uri.authority().map_or("", |authority| authority.as_str());
                url = format!("{}://{authority}{path}", uri.scheme_str().unwrap_or_default());
            }
            (300..=399, Some(location)) => url = location.into(),
            (401 | 403, _) if is_hub && sent_token.is_some() => return Err(Failure::Refused),
            (401 | 403, _) if is_hub => sent_token = Some(token().ok_or(Failure::NeedsToken)?),
            (404, _) => return Err(Failure::Missing),
            // The part that is here is no shorter than the file.
            (416, _) if offset > 0 => offset = 0,
            (status, _) => {
                let retry_after = header(&response, "Retry-After").and_then(|seconds| seconds.parse().ok());
                return Err(Failure::Status { host, status, retry_after: retry_after.map(Duration::from_secs) });
            }
        }
    }
    Err(Failure::Network { host: hub.into(), cause: ureq::Error::TooManyRedirects })
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The hub tags a large file with its SHA-256, and a small one with a shorter hash.
fn stated_sha256(response: &Response<Body>) -> Option<String> {
    let tag = header(response, "X-Linked-Etag")?.trim_start_matches("W/").trim_matches('"');
    hex::decode(tag).is_ok_and(|hash| hash.len() == 32).then(|| tag.to_lowercase())
}

fn agent() -> ureq::Agent {
    // Hospitals inspect traffic with their own certificates, which only the system's store has.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which a download does not need")]
    let tls = tls.unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .http_status_as_error(false)
        // The hash is in a header of the redirect itself.
        .max_redirects(0)
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_per_read(Some(Duration::from_secs(300)))
        .build()
        .new_agent()
}
