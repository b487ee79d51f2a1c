//! `model.safetensors`: tensors for the heads, and one metadata entry of JSON for everything else.

use std::path::Path;

use itertools::Itertools;
use lungscope_nn::{Device, HeadSpec, Tensor, Weights};
use lungscope_stats::ShrunkGaussian;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Model;
use super::member::{Decider, Member};
use super::register::Register;
use super::scaling::{MarkerScale, Scaling};
use super::scope::Scope;
use crate::error::{Error, FileContext, Result};
use crate::features::provenance::Method;
use crate::recipe::tree::Classes;
use crate::{Recipe, files};

pub(crate) const FILE_NAME: &str = "model.safetensors";
/// Rises with any change to what is written here. Every earlier format must still open.
pub(crate) const FORMAT: u64 = 1;
const METADATA_KEY: &str = "lungscope";
const SIZE_LIMIT_MB: u64 = 4000;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    recipe: Recipe,
    labels_from_sheet: bool,
    classes: Vec<String>,
    method: Option<Method>,
    members: Vec<MemberHeader>,
    scope_limit: f64,
    fewest_tiles: usize,
    register: Register,
    cautions: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct MemberHeader {
    markers: Vec<Option<MarkerScale>>,
    decisions: Vec<DeciderHeader>,
}

#[derive(Serialize, Deserialize)]
struct DeciderHeader {
    head: HeadSpec,
    markers: Vec<usize>,
    temperature: f64,
}

fn head_prefix(member: usize, decision: usize, learner: usize) -> String {
    format!("member.{member}.decision.{decision}.learner.{learner}.")
}

impl Model {
    pub fn save(&self, path: &Path) -> Result<()> {
        let (mut file, width) = (Weights::default(), self.width());
        let mut add = |name: String, shape: &[usize], values: &[f32]| {
            file.tensors.insert(name, Tensor::new(shape.to_vec(), values.to_vec()));
        };
        add("scope.mean".into(), &[width], self.scope.usual.mean());
        add("scope.whitening".into(), &[width, width], self.scope.usual.whitening());
        for (number, member) in self.members.iter().enumerate() {
            add(format!("member.{number}.mean"), &[width], &member.scaling.mean);
            add(format!("member.{number}.gain"), &[width], &member.scaling.gain);
            for (decision, decider) in member.deciders.iter().enumerate() {
                for (learner, weights) in decider.weights.iter().enumerate() {
                    for (name, tensor) in &weights.tensors {
                        add(head_prefix(number, decision, learner) + name, tensor.shape(), tensor.values());
                    }
                }
            }
        }
        let json = serde_json::to_string(&self.header()).expect("a header is plain data");
        file.metadata.insert(METADATA_KEY.into(), json);
        files::write(path, file.to_safetensors().writing(path)?)
    }

    fn header(&self) -> Header {
        let decider = |Decider { spec, markers, temperature, .. }: &Decider| DeciderHeader {
            head: *spec,
            markers: markers.clone(),
            temperature: *temperature,
        };
        let member = |member: &Member| MemberHeader {
            markers: member.scaling.markers.clone(),
            decisions: member.deciders.iter().map(decider).collect(),
        };
        Header {
            format: FORMAT,
            recipe: self.recipe.clone(),
            labels_from_sheet: self.labels_from_sheet,
            classes: self.classes.names(),
            method: self.method.clone(),
            members: self.members.iter().map(member).collect(),
            scope_limit: self.scope.limit,
            fewest_tiles: self.scope.fewest_tiles,
            register: self.register.clone(),
            cautions: self.cautions.clone(),
        }
    }

    /// Opens a model file, or the one in a folder that `train` wrote.
    pub fn open(path: &Path, device: &dyn Device) -> Result<Self> {
        let path = &if path.is_dir() { path.join(FILE_NAME) } else { path.into() };
        files::check_size(path, SIZE_LIMIT_MB)?;
        let damaged = |cause: Damage| {
            Error::file(path, format!("is not a whole lungscope model ({cause}). Give the file that `train` wrote"))
        };
        let file =
            Weights::from_safetensors(&std::fs::read(path).reading(path)?).map_err(|cause| damaged(cause.into()))?;
        let json = file.metadata.get(METADATA_KEY).ok_or_else(|| damaged("it has no recipe".into()))?;
        let header: serde_json::Value = serde_json::from_str(json).map_err(|cause| damaged(cause.into()))?;
        if let Some(format) = header["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(Error::file(path, format!("has format {format}, from a newer lungscope. Upgrade this one")));
        }
        let header = serde_json::from_value(header).map_err(|cause| damaged(cause.into()))?;
        Self::restore(header, &file, device).map_err(damaged)
    }

    fn restore(header: Header, file: &Weights, device: &dyn Device) -> Result<Self, Damage> {
        let Header { recipe, labels_from_sheet, method, register, cautions, .. } = header;
        let tree = recipe.tree()?;
        let leaves =
            header.classes.iter().map(|name| tree.find(name).ok_or("a class is not in its tree")).try_collect()?;
        let classes = Classes::new(tree, leaves);
        let width = file.tensors.get("scope.mean").map_or(0, |mean| mean.values().len());
        let tensor = |name: &str, shape: &[usize]| file.require(name, shape).map(<[f32]>::to_vec);

        let decider_fits = |(stored, branches): (&DeciderHeader, usize)| {
            let HeadSpec { features, extras, classes, .. } = stored.head;
            (features, extras, classes) == (width, stored.markers.len(), branches)
                && stored.markers.iter().all(|&marker| marker < recipe.markers.len())
                && stored.temperature > 0.0
        };
        let member_fits = |member: &MemberHeader| {
            let branches = classes.decisions.iter().map(|decision| decision.branches.len());
            (member.markers.len(), member.decisions.len()) == (recipe.markers.len(), classes.decisions.len())
                && member.decisions.iter().zip(branches).all(decider_fits)
        };
        let method_fits = method.as_ref().is_none_or(|Method { tiles, encoder }| {
            (tiles, encoder.input) == (&recipe.tiles, recipe.encoder.input) && hex::decode(&encoder.sha256).is_ok()
        });
        let whole = !classes.decisions.is_empty() && !header.members.is_empty() && recipe.problems().is_empty();
        if !(whole && method_fits && header.members.iter().all(member_fits)) {
            return Err("its parts do not fit together".into());
        }

        let member = |(number, member): (usize, MemberHeader)| -> Result<Member, Damage> {
            let decider = |(decision, stored): (usize, DeciderHeader)| {
                let weights =
                    (0..recipe.train.learners).map(|learner| under(file, &head_prefix(number, decision, learner)));
                Decider::new(device, stored.head, stored.markers, stored.temperature, weights.collect())
            };
            let [mean, gain] = ["mean", "gain"].map(|name| tensor(&format!("member.{number}.{name}"), &[width]));
            Ok(Member {
                scaling: Scaling { mean: mean?, gain: gain?, markers: member.markers },
                deciders: member.decisions.into_iter().enumerate().map(decider).try_collect()?,
            })
        };
        let members = header.members.into_par_iter().enumerate().map(member).collect::<Result<_, _>>()?;
        let usual =
            ShrunkGaussian::from_parts(tensor("scope.mean", &[width])?, tensor("scope.whitening", &[width; 2])?)?;
        let scope = Scope { usual, limit: header.scope_limit, fewest_tiles: header.fewest_tiles };
        Ok(Self { recipe, labels_from_sheet, classes, method, members, scope, register, cautions })
    }
}

type Damage = Box<dyn std::error::Error + Send + Sync>;

/// The tensors whose names start with `prefix`, without it.
fn under(file: &Weights, prefix: &str) -> Weights {
    let tensors =
        file.tensors.iter().filter_map(|(name, tensor)| Some((name.strip_prefix(prefix)?.into(), tensor.clone())));
    Weights { tensors: tensors.collect(), ..Weights::default() }
}
