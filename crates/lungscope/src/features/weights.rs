//! Finds an encoder's weights. The one download here is the only use of the network anywhere.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use lungscope_nn::{Architecture, Encoder, EncoderSpec, Weights};
use ureq::tls::{RootCerts, TlsConfig};

use super::provenance::EncoderIdentity;
use crate::context::Context;
use crate::error::{Error, FileContext, Result};
use crate::files;
use crate::recipe::EncoderChoice;

pub(crate) const RESNET50: &str = "timm/resnet50.tv_in1k";
const RESNET50_REVISION: &str = "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa";
const RESNET50_SHA256: &str = "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888";
const RESNET50_BYTES: u64 = 102_469_840;
/// A tiny untrained network that needs no download, for the demo and for trying out a sheet.
pub(crate) const SEEDED: &str = "seeded";
const FILE_NAME: &str = "model.safetensors";
const FILE_LIMIT_MB: u64 = 1000;

/// Says which encoder `choice` names. A local file is copied to the cache, so that it need be named only once.
pub(crate) fn identify(choice: &EncoderChoice, context: &Context) -> Result<EncoderIdentity> {
    let identity =
        |name: &str, sha256: &str| EncoderIdentity { name: name.into(), sha256: sha256.into(), input: choice.input };
    let path = Path::new(&choice.name);
    match choice.name.to_lowercase().as_str() {
        RESNET50 | "resnet50.tv_in1k" | "resnet50" => Ok(identity(RESNET50, RESNET50_SHA256)),
        SEEDED => Ok(identity(SEEDED, &files::sha256(seeded().to_safetensors().reading(path)?))),
        _ if path.exists() => {
            let path = if path.is_dir() { path.join(FILE_NAME) } else { path.into() };
            files::check_size(&path, FILE_LIMIT_MB)?;
            let bytes = fs::read(&path).reading(&path)?;
            let sha256 = files::sha256(&bytes);
            if sha256 != RESNET50_SHA256 {
                // Now is the last time that a fault can be laid at the user's own file.
                let spec = EncoderSpec::imagenet(Architecture::ResNet50Layer3, 32, lungscope_nn::Precision::F32);
                let weights = Weights::from_safetensors(&bytes);
                weights.and_then(|weights| Encoder::new(context.device, &spec, &weights)).map_err(|cause| {
                    Error::file(&path, format!("{cause}. Give ResNet-50 weights in timm's layout, as safetensors"))
                })?;
            }
            let copy = cached(&sha256, context);
            if read_if_whole(&copy, &sha256).is_none() {
                files::write(&copy, &bytes)?;
            }
            Ok(identity(if sha256 == RESNET50_SHA256 { RESNET50 } else { "a local ResNet-50" }, &sha256))
        }
        _ => Err(Error::Request(format!(
            "there is no encoder \"{}\". Give {RESNET50}, {SEEDED}, or the path of ResNet-50 weights",
            choice.name
        ))),
    }
}

/// The encoder, ready to run. Preparing one takes a while, so the prepared form is cached too.
pub(crate) fn load(identity: &EncoderIdentity, context: &Context) -> Result<Encoder> {
    let architecture = if identity.name == SEEDED { Architecture::Tiny } else { Architecture::ResNet50Layer3 };
    let spec = EncoderSpec::imagenet(architecture, identity.input as usize, context.precision);
    let key = files::sha256(format!("{} {}", identity.sha256, spec.cache_key(context.device)));
    let prepared = context.cache.join("encoders").join(&key[..32]);
    if let Some(encoder) =
        fs::read(&prepared).ok().and_then(|bytes| Encoder::from_bytes(context.device, &spec, &bytes).ok())
    {
        return Ok(encoder);
    }
    let refused = |cause| Error::Request(format!("the encoder {} cannot run: {cause}", identity.name));
    let weights = match architecture {
        Architecture::Tiny => seeded(),
        _ => Weights::from_safetensors(&fetch(identity, context)?).map_err(refused)?,
    };
    let encoder = Encoder::new(context.device, &spec, &weights).map_err(refused)?;
    files::write(&prepared, encoder.to_bytes())?;
    Ok(encoder)
}

/// Where the default encoder's weights are on this machine, if they are.
pub(crate) fn default_weights(context: &Context) -> Option<PathBuf> {
    places(RESNET50_SHA256, context).find(|path| path.is_file())
}

fn seeded() -> Weights {
    Architecture::Tiny.seeded_weights(0)
}

fn cached(sha256: &str, context: &Context) -> PathBuf {
    context.cache.join("weights").join(format!("{sha256}.safetensors"))
}

/// Our cache, then Hugging Face's, which timm will have filled.
fn places(sha256: &str, context: &Context) -> impl Iterator<Item = PathBuf> {
    let folder = |variable| env::var_os(variable).map(PathBuf::from);
    let home = folder("HF_HOME").or_else(|| Some(env::home_dir()?.join(".cache/huggingface")));
    let hub = folder("HF_HUB_CACHE").or(home.map(|home| home.join("hub")));
    let snapshot = format!("models--{}/snapshots/{RESNET50_REVISION}/{FILE_NAME}", RESNET50.replace('/', "--"));
    std::iter::once(cached(sha256, context)).chain(hub.map(|hub| hub.join(snapshot)))
}

fn read_if_whole(path: &Path, sha256: &str) -> Option<Vec<u8>> {
    fs::read(path).ok().filter(|bytes| files::sha256(bytes) == sha256)
}

fn fetch(identity: &EncoderIdentity, context: &Context) -> Result<Vec<u8>> {
    let EncoderIdentity { name, sha256, .. } = identity;
    if let Some(bytes) = places(sha256, context).find_map(|path| read_if_whole(&path, sha256)) {
        return Ok(bytes);
    }
    if sha256 != RESNET50_SHA256 {
        let remedy = "Give the file that it was trained with: --encoder FILE";
        return Err(Error::Request(format!("the model needs {name} with SHA-256 {sha256}. {remedy}")));
    }
    let hub = env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let url = format!("{}/{RESNET50}/resolve/main/{FILE_NAME}", hub.trim_end_matches('/'));
    let offline =
        env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()));
    let bytes = match offline {
        true => Err("HF_HUB_OFFLINE is set".into()),
        false => context.stage(&format!("Downloading {name}"), RESNET50_BYTES, || download(&url, context)),
    };
    let bytes = bytes.map_err(|cause| {
        Error::Request(format!("{url} cannot be fetched: {cause}. Try again, or copy it here and give --encoder FILE"))
    })?;
    files::write(&cached(sha256, context), &bytes)?;
    Ok(bytes)
}

fn download(url: &str, context: &Context) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    // Hospitals inspect traffic with their own certificates, which only the system's store has.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which a public, hashed file does not need")]
    let tls = tls.unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let agent = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_recv_body(Some(Duration::from_secs(3600)));
    let mut body = agent.build().new_agent().get(url).call()?.into_body().into_reader().take(RESNET50_BYTES);
    let mut bytes = Vec::new();
    while let received @ 1.. = body.by_ref().take(1 << 20).read_to_end(&mut bytes)? {
        context.progress.advance(received as u64);
    }
    if files::sha256(&bytes) != RESNET50_SHA256 {
        return Err("what arrived is cut short, or is another file".into());
    }
    Ok(bytes)
}
