//! Weights from Hugging Face. The download here is the only use of the network anywhere.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use ureq::tls::{RootCerts, TlsConfig};

use crate::context::Context;
use crate::error::{Error, Result};

pub(super) const FILE_NAME: &str = "model.safetensors";
pub(super) const SIZE_LIMIT_MB: u64 = 1000;

/// The weights of the model `id` in Hugging Face's own cache, which timm will have filled.
pub(super) fn cached(id: &str) -> Option<PathBuf> {
    let folder = |variable| env::var_os(variable).map(PathBuf::from);
    let home = folder("HF_HOME").or_else(|| Some(env::home_dir()?.join(".cache/huggingface")));
    let hub = folder("HF_HUB_CACHE").or(home.map(|home| home.join("hub")))?;
    let model = hub.join(format!("models--{}", id.replace('/', "--")));
    let revision = fs::read_to_string(model.join("refs/main")).ok()?;
    Some(model.join("snapshots").join(revision.trim()).join(FILE_NAME))
}

/// Fetches the weights of the model `id`, and fails unless what arrives `is_right`.
pub(super) fn download(id: &str, is_right: impl Fn(&[u8]) -> bool, context: &Context) -> Result<Vec<u8>> {
    let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let url = format!("{}/{id}/resolve/main/{FILE_NAME}", hub.trim_end_matches('/'));
    let offline =
        env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()));
    let bytes = if offline { Err("HF_HUB_OFFLINE is set".into()) } else { get(&url, id, context) };
    let bytes = bytes.and_then(|bytes| {
        if is_right(&bytes) { Ok(bytes) } else { Err("what arrived is cut short, or is another file".into()) }
    });
    bytes.map_err(|cause| {
        let remedy = "Try again, or copy it here and give --encoder FILE; encoder.pretrained=false does without it";
        Error::Request(format!("{url} cannot be fetched: {cause}. {remedy}"))
    })
}

fn get(url: &str, id: &str, context: &Context) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    // Hospitals inspect traffic with their own certificates, which only the system's store has.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which a public file does not need")]
    let tls = tls.unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let agent = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_recv_body(Some(Duration::from_secs(3600)));
    let body = agent.build().new_agent().get(url).call()?.into_body();
    context.stage(&format!("Downloading {id}"), body.content_length().unwrap_or(0), || {
        let (mut body, mut bytes) = (body.into_reader().take(SIZE_LIMIT_MB << 20), Vec::new());
        while let received @ 1.. = body.by_ref().take(1 << 20).read_to_end(&mut bytes)? {
            context.progress.advance(received as u64);
        }
        Ok(bytes)
    })
}
