//! A user's ONNX file as an encoder. It is copied to the cache under its hash, with any external data.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use lungscope_nn::{Architecture, Interpolation, OnnxInterface, OnnxWeights, Preprocessing};
use lungscope_onnx::{Element, NetworkFile, Sample, Signature};

use super::cached;
use crate::base::context::Context;
use crate::base::devices::DeviceChoice;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::encoder::normalisation::{self, Normalisation};
use crate::encoder::{EncoderIdentity, cache, frozen_only};
use crate::recipe::{EncoderChoice, Recipe};

/// The most that a protocol buffer holds. External data has no limit.
const SIZE_LIMIT_MB: u64 = 2048;
const FILE_NAME: &str = "model.onnx";

pub(crate) fn is_named(name: &str) -> bool {
    files::extension(Path::new(name)) == "onnx"
}

/// Says which encoder the recipe's file is under its settings.
pub(crate) fn identify(recipe: &Recipe, context: &Context) -> Result<EncoderIdentity> {
    let choice = &recipe.encoder;
    let path = Path::new(&choice.name);
    let refuse = |cause: String| Error::file(path, format!("cannot be the encoder: {cause}"));
    frozen_only(recipe).map_err(|cause| refuse(cause.into()))?;
    if choice.pooling.is_some() {
        return Err(refuse("its output is used as the features, without pooling. Leave out encoder.pooling".into()));
    }
    let sha256 = keep(path, context)?;
    // What is wrong with the copy is wrong with the user's file.
    let blame = |error| if let Error::File { cause, .. } = error { Error::file(path, cause) } else { error };
    let signature = signature(&sha256, context).map_err(blame)?;
    let preprocessing = preprocessing(&signature, choice).map_err(refuse)?;
    let mut interface = OnnxInterface { preprocessing, features: 1 };
    interface.check().map_err(|cause| refuse(cause.to_string()))?;
    interface.features = open(&sha256, preprocessing, context).map_err(blame)?.1.width();
    interface.check().map_err(|cause| refuse(cause.to_string()))?;
    // One that states how to resize takes tiles as they are cut, as a transformer does.
    let resizes = ["resize", "interpolation"].iter().any(|key| signature.metadata.contains_key(*key));
    let input = if resizes { recipe.tiles.size.clamp(32, 1024) } else { preprocessing.side as u32 };
    if ![input, EncoderChoice::default().input].contains(&choice.input) {
        context.progress.note(
            "encoder.input does not apply to an ONNX file; encoder.side sets the input size if the file does not fix \
             it.",
        );
    }
    Ok(EncoderIdentity { name: "an ONNX file".into(), architecture: Architecture::Onnx(interface), sha256, input })
}

/// Copies the file and its external data to the cache, and gives their hash.
pub(crate) fn keep(path: &Path, context: &Context) -> Result<String> {
    files::check_size(path, SIZE_LIMIT_MB)?;
    let model = fs::read(path).reading(path)?;
    let OnnxWeights { data_files, .. } =
        OnnxWeights::of(&model).map_err(|cause| Error::file(path, format!("is {cause}")))?;
    let mut hashes = vec![files::sha256(&model)];
    for name in &data_files {
        let is_beside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_beside || !path.with_file_name(name).is_file() {
            return Err(Error::file(
                path,
                format!("keeps its weights in {name}, which is not beside it. Copy that too"),
            ));
        }
        hashes.push(files::sha256_of_file(&path.with_file_name(name))?);
    }
    let sha256 = hashes.iter().exactly_one().map_or_else(|_| files::sha256(hashes.concat()), String::clone);
    let copy = copy_of(&sha256, context);
    if !copy.is_file() {
        for name in &data_files {
            let original = path.with_file_name(name);
            let mut data = File::open(&original).reading(&original)?;
            files::write_with(&copy.with_file_name(name), |out| io::copy(&mut data, out).map(drop))?;
        }
        files::write(&copy, model)?;
    }
    Ok(sha256)
}

fn copy_of(sha256: &str, context: &Context) -> PathBuf {
    cache::folder(context).join(sha256).join(FILE_NAME)
}

fn signature(sha256: &str, context: &Context) -> Result<Signature> {
    let copy = copy_of(sha256, context);
    cached(&copy.with_file_name("signature.json"), || Signature::read(&copy).map_err(|cause| unusable(&copy, cause)))
}

/// The cached file with this hash, and its features for the sample's tiles.
pub(super) fn open(sha256: &str, preprocessing: Preprocessing, context: &Context) -> Result<(NetworkFile, Sample)> {
    let path = copy_of(sha256, context);
    if !path.is_file() {
        let remedy = "Give the file that it was trained with: --encoder FILE.onnx";
        return Err(Error::Request(format!("the model needs an ONNX file with SHA-256 {sha256}. {remedy}")));
    }
    let Preprocessing { side, mean, std, .. } = preprocessing;
    let sample_path = path.with_file_name(format!("sample-{}.json", files::name_for((side, mean, std))));
    let file = NetworkFile { path, signature: signature(sha256, context)?, side, mean, std };
    let sample = cached(&sample_path, || Sample::of_file(&file).map_err(|cause| unusable(&file.path, cause)))?;
    Ok((file, sample))
}

fn unusable(path: &Path, cause: lungscope_onnx::Error) -> Error {
    let remedy = match cause {
        lungscope_onnx::Error::NotInstalled => DeviceChoice::Cpu.how_to_install(),
        _ => "Export it in evaluation mode, with one input of tiles and one output of their features".into(),
    };
    Error::file(path, format!("cannot be the encoder: {cause}. {remedy}"))
}

/// From the file's input and metadata, and the recipe. Fails with the cause and the remedy.
fn preprocessing(signature: &Signature, choice: &EncoderChoice) -> Result<Preprocessing, String> {
    let stated = |key: &str| signature.metadata.get(key).map(|text| text.trim());
    let pixels = |key: &str| {
        let parse = |text: &str| {
            text.parse::<usize>().map_err(|_| format!("its `{key}` is \"{text}\", and not a number of pixels"))
        };
        stated(key).map(parse).transpose()
    };
    let side = match (signature.side, choice.side.map(|side| side as usize)) {
        (Some(fixed), Some(asked)) if fixed != asked => {
            return Err(format!("it takes only tiles of {fixed} px. Leave out encoder.side"));
        }
        (fixed, asked) => {
            fixed.or(asked).ok_or("it takes tiles of any side. Give the one that it was trained at, as encoder.side")?
        }
    };
    let resized = pixels("resize")?.unwrap_or(side);
    let interpolation = match stated("interpolation").map(str::to_lowercase).as_deref() {
        Some("bicubic") => Interpolation::Bicubic,
        Some("bilinear") => Interpolation::Bilinear,
        // Tiles then come at its side, and are not resized again.
        None if stated("resize").is_none() => Interpolation::Bilinear,
        _ => return Err("its metadata must give `interpolation` as bilinear or bicubic".into()),
    };
    let Normalisation { mean, std } = match (signature.element, &choice.normalisation, stated("mean"), stated("std")) {
        (Element::Byte, Some(_), ..) => {
            return Err("it takes bytes, and normalises them itself. Leave out encoder.normalisation".into());
        }
        (Element::Byte, None, ..) => normalisation::NONE,
        (_, Some(setting), ..) => Normalisation::parse(&setting.to_string())?,
        (_, None, Some(mean), Some(std)) => Normalisation::parse(&format!("{mean}, {std}"))
            .map_err(|_| "its `mean` and `std` are not three numbers each. Give encoder.normalisation")?,
        _ => return Err(format!("it does not say how pixels are normalised. {}", normalisation::REMEDY)),
    };
    let margin = pixels("margin")?.unwrap_or(resized.saturating_sub(side) / 2);
    Ok(Preprocessing { resized, interpolation, margin, side, mean, std })
}
