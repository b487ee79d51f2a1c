//! Finds a recipe's text, built in or on disk, and the recipes that it `extends`.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use toml_edit::{DocumentMut, Table};

use super::keys::{self, Keys};
use crate::base::error::{Error, Result};
use crate::base::files;

/// The name and the text of each built-in recipe.
pub const BUILT_IN: [(&str, &str); 17] = [
    ("biopsy", include_str!("../../recipes/biopsy.toml")),
    ("biopsy-tiles", include_str!("../../recipes/biopsy-tiles.toml")),
    ("biopsy-scratch-cnn", include_str!("../../recipes/biopsy-scratch-cnn.toml")),
    ("biopsy-resnet152", include_str!("../../recipes/biopsy-resnet152.toml")),
    ("biopsy-vgg19", include_str!("../../recipes/biopsy-vgg19.toml")),
    ("biopsy-xception", include_str!("../../recipes/biopsy-xception.toml")),
    ("biopsy-nasnet-large", include_str!("../../recipes/biopsy-nasnet-large.toml")),
    ("patterns", include_str!("../../recipes/patterns.toml")),
    ("patterns-predominant", include_str!("../../recipes/patterns-predominant.toml")),
    ("patterns-pretrain", include_str!("../../recipes/patterns-pretrain.toml")),
    ("patterns-inception-v3", include_str!("../../recipes/patterns-inception-v3.toml")),
    ("patterns-resnet18", include_str!("../../recipes/patterns-resnet18.toml")),
    ("rose", include_str!("../../recipes/rose.toml")),
    ("rose-hmlcs", include_str!("../../recipes/rose-hmlcs.toml")),
    ("ct", include_str!("../../recipes/ct.toml")),
    ("ct-vgg16", include_str!("../../recipes/ct-vgg16.toml")),
    ("ct-radiomics", include_str!("../../recipes/ct-radiomics.toml")),
];

const SIZE_LIMIT_MB: u64 = 1;
/// A longer chain of `extends` is taken for a circle.
const CHAIN_LIMIT: usize = 16;

/// The keys that one recipe sets itself.
pub(crate) struct RecipeFile {
    /// The file, or a built-in recipe's name.
    pub path: PathBuf,
    pub keys: Keys,
}

/// The text of a built-in recipe. Fails if there is none of that name.
pub(crate) fn built_in(name: &str) -> Result<&'static str> {
    let found = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, text)| *text).ok_or_else(|| {
        let known = BUILT_IN.iter().map(|(name, _)| name).join(", ");
        Error::Request(format!("there is no recipe \"{name}\". Give one of {known}, or the path of a TOML file"))
    })
}

/// The recipes that this one extends, from the first base on, and then the recipe itself.
pub(crate) fn read_with_bases(name_or_path: &str) -> Result<Vec<RecipeFile>> {
    let mut chain = vec![read(name_or_path, Path::new(""))?];
    while let Some(base) = chain[0].keys.remove("extends") {
        let path = &chain[0].path;
        let base = base.as_str().ok_or_else(|| Error::file(path, "`extends` takes one recipe's name or path"))?;
        if chain.len() == CHAIN_LIMIT {
            return Err(Error::file(path, "extends itself, directly or through other recipes. Remove an `extends`"));
        }
        let mut base = read(base, path.parent().unwrap_or(Path::new(""))).map_err(|cause| match cause {
            Error::Request(cause) => Error::file(path, format!("`extends`: {cause}")),
            other => other,
        })?;
        // Reports would otherwise show a study under the name of the recipe that it changed.
        base.keys.retain(|key, _| key != "name" && key != "description");
        chain.insert(0, base);
    }
    Ok(chain)
}

/// A relative path starts from `folder`.
fn read(name_or_path: &str, folder: &Path) -> Result<RecipeFile> {
    let path = folder.join(name_or_path);
    let text = match built_in(name_or_path) {
        Ok(text) => text.to_owned(),
        Err(_) if path.is_file() => files::read_text(&path, SIZE_LIMIT_MB)?,
        Err(unknown) => return Err(unknown),
    };
    let table = text.parse().map_err(|cause| Error::file(&path, cause))?;
    Ok(RecipeFile { path, keys: keys::flatten(table) })
}

/// The built-in recipe `name`, whose `whole` text has no comments, with those of its file and its bases.
pub(crate) fn with_comments(name: &str, whole: &str) -> Result<String> {
    let parse = |text: &str| text.parse::<DocumentMut>().map_err(|cause| Error::file(Path::new(name), cause));
    let mut document = parse(whole)?;
    for file in read_with_bases(name)? {
        copy_comments(&*parse(built_in(&file.path.to_string_lossy())?)?, &mut document);
    }
    Ok(document.to_string())
}

fn copy_comments(from: &Table, to: &mut Table) {
    for (mut key, item) in to.iter_mut() {
        let Some((commented_key, commented)) = from.get_key_value(key.get()) else { continue };
        if let (Some(from), Some(to)) = (commented.as_table(), item.as_table_mut()) {
            *to.decor_mut() = from.decor().clone();
            copy_comments(from, to);
        } else if let (Some(from), Some(to)) = (commented.as_value(), item.as_value_mut()) {
            *key.leaf_decor_mut() = commented_key.leaf_decor().clone();
            *to.decor_mut() = from.decor().clone();
        }
    }
}
